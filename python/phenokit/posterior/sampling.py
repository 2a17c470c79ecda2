"""How many chains to run, for how long, and from which seed."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from phenokit.data import Floats
from phenokit.errors import whole_number
from phenokit.runtime import check_memory, distribute

_LIMITS = {
    "chains": (1, 1024),
    "draws": (4, 10**8),
    "warmup": (0, 10**9),
    "thin": (1, 10**6),
    "seed": (0, 2**64 - 1),
}


@dataclass(frozen=True)
class Sampling:
    """Each of `chains` discards `warmup` sweeps, then keeps `draws`, one every `thin` sweeps."""

    chains: int
    draws: int
    warmup: int
    thin: int
    seed: int

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), *limits))

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def run(
        self, sampler: Callable[..., Floats], parameters: int, *arguments: Any
    ) -> tuple[Floats, Floats]:
        """The draws `(chains, draws, parameters)`, and one row of each chain's other means.

        `sampler(*arguments, chains)` is a function of the core that ends in `run_chains`.
        """
        kept = self.draws * parameters
        what = f"{self.chains} chains of {self.draws:,} draws of {parameters:,} parameters"
        # The draws are held twice: as sampled, and as reported.
        check_memory(what, 2, self.chains, kept, remedy="lower draws and raise thin")
        rows = distribute(self._run_range, self.chains, sampler, arguments)
        return rows[:, :kept].reshape(self.chains, self.draws, parameters), rows[:, kept:]

    def _run_range(
        self, sampler: Callable[..., Floats], arguments: tuple[Any, ...], start: int, stop: int
    ) -> Floats:
        return sampler(*arguments, (self.seed, start, stop, self.warmup, self.draws, self.thin))
