"""What a benchmark holds: an input, our call, its peers and its targets."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benches.timing import Inputs, R, Recorded

Peer = R | Recorded | Callable[[Inputs], Any]


@dataclass(frozen=True)
class Method:
    """`ours` and each peer go from the inputs to numbers, which must agree to `tolerance`."""

    name: str
    """The public name, and then anything that tells its cases apart: `lm.anova`, `gpa.sliding`."""
    about: str
    """The input in a few words, with `n` for its size."""
    sizes: tuple[int, ...]
    """The small `n` and the usual one. Empty where the input is one `large` study."""
    inputs: Callable[[int], Inputs]
    ours: Callable[[Inputs], Any]
    peers: Mapping[str, Peer] = field(default_factory=dict)
    tolerance: float | None = 1e-6
    """None where the peers estimate something else, or draw other random numbers."""
    order: int = 1
    """The job grows as this power of `n`: 2 for a distance matrix, 3 for its eigenvectors."""
    one_call: bool = False
    """The work is one call of BLAS or LAPACK, so parity is enough."""
    targets: Mapping[str, float] = field(default_factory=dict)
    """The least ratio of a peer's time to ours, where it is not the usual one."""
    effective_draws: Callable[[np.ndarray], float] | None = None
    """Of a sampler's answer. Samplers are compared by their times for 1,000 effective draws."""


def large(
    name: str,
    inputs: "partial[Inputs]",
    ours: Callable[[Inputs], Any],
    peers: Mapping[str, Peer] | None = None,
    targets: Mapping[str, float] | None = None,
    tolerance: float | None = 1e-7,
    **more: Any,
) -> Method:
    """One large study, which the arguments of `inputs` describe."""
    given = inspect.signature(inputs.func).bind(*inputs.args, **inputs.keywords).arguments
    about = ", ".join(
        f"{argument.replace('_', ' ')} = {value:,}"
        for argument, value in given.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    )
    more = {"about": about, "peers": peers or {}, "targets": targets or {}} | more
    return Method(name, sizes=(), inputs=lambda _: inputs(), ours=ours, tolerance=tolerance, **more)
