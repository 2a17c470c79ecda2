"""The draws of a sampler, with their summaries and diagnostics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, as_floats
from phenokit.errors import ConvergenceWarning, InputError, listing, unknown, warn
from phenokit.resample import check_confidence
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd

MAX_RHAT = 1.05
MIN_ESS_PER_CHAIN = 100
TRACES_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws from a posterior distribution, by one or more Markov chains.

    `posterior[name]` gives one parameter's draws, one row a chain.

    Attributes
    ----------
    draws : ndarray of shape (chains, draws, parameters)
    names : tuple of str
        The name of each parameter.

    References
    ----------
    Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021).
    Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of
    MCMC. Bayesian Analysis 16, 667-718.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    >>> Posterior(draws, ["a", "b"]).converged
    True
    """

    draws: Floats
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        draws, names = as_floats(self.draws, "draws"), tuple(map(str, self.names))
        if draws.ndim != 3 or draws.shape[2] != len(names) or draws.shape[1] < 4 or not draws.size:
            raise InputError(
                f"draws must have shape (chains, at least 4 draws, {len(names)} parameters); "
                f"got {draws.shape}"
            )
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"several parameters are named {listing(repeated)}; rename them")
        vars(self).update(draws=draws, names=names)
        super().__post_init__()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Floats:
        return self.draws[:, :, self._positions([name])[0]]

    def _positions(self, names: Iterable[str]) -> list[int]:
        position = {name: i for i, name in enumerate(self.names)}
        try:
            return [position[name] for name in ([names] if isinstance(names, str) else names)]
        except KeyError as error:
            raise unknown("parameter", error.args[0], self.names) from None

    def select(self, names: Iterable[str]) -> Posterior:
        """The draws of these parameters alone."""
        kept = self._positions(names)
        chosen = tuple(self.names[i] for i in kept)
        return Posterior(self.draws[:, :, kept], chosen, settings=self.settings)

    def summary(self, confidence: float = 0.95) -> pd.DataFrame:
        """One row a parameter.

        Returns
        -------
        DataFrame
            `mean`, `sd`, the equal-tailed interval `lower` to `upper`, the Monte Carlo error of the
            mean `mcse`, `ess_bulk`, `ess_tail` and `rhat`. A constant has no diagnostics.
        """
        check_confidence(confidence)
        return self.table if confidence == 0.95 else self._summarise(confidence)

    def _summarise(self, confidence: float) -> pd.DataFrame:
        import pandas as pd

        values, columns = _core.summarise_draws(self.draws, confidence)
        return pd.DataFrame(values, pd.Index(self.names, name="parameter"), columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The summary, with 95% intervals."""
        return self._summarise(0.95)

    @property
    def rhat(self) -> pd.Series[float]:
        """The greater of the rank-normalised and the folded split R-hat of each parameter."""
        return self.table["rhat"]

    @property
    def ess_bulk(self) -> pd.Series[float]:
        """The effective sample size for the centre of each parameter's distribution."""
        return self.table["ess_bulk"]

    @property
    def ess_tail(self) -> pd.Series[float]:
        """The lesser effective sample size of each parameter's 5% and 95% quantiles."""
        return self.table["ess_tail"]

    @property
    def converged(self) -> bool:
        """Whether each R-hat is at most 1.05, and each effective size at least 100 a chain."""
        return self._complaint() is None

    def _complaint(self) -> str | None:
        table = self.table
        if len(broken := table.index[table["mean"].isna()]):
            return f"some draws of {listing(broken, 5)} are not finite"
        rhat = table["rhat"][table["rhat"] > MAX_RHAT].sort_values(ascending=False)
        if len(rhat):
            who = "the chains disagree" if len(self.draws) > 1 else "the chain's halves disagree"
            return (
                f"{who} on {listing(rhat.index, 5)} (R-hat up to {rhat.iloc[0]:.2f}), so the "
                "summaries are not to be trusted; see .posterior.plot(), and raise warmup and draws"
            )
        sizes = table[["ess_bulk", "ess_tail"]].min(axis=1)
        needed = MIN_ESS_PER_CHAIN * len(self.draws)
        sizes = sizes[sizes < needed].sort_values()
        if len(sizes):
            return (
                f"the effective sample size of {listing(sizes.index, 5)} is as low as "
                f"{int(sizes.iloc[0])} in all, under the {needed} needed ({MIN_ESS_PER_CHAIN} a "
                "chain); raise draws or thin"
            )
        return None

    def warn_unless_converged(self, advice: str = "") -> None:
        """Give a `ConvergenceWarning` that names the parameters at fault, and ends in `advice`."""
        if complaint := self._complaint():
            warn(f"{complaint}. {advice}".strip(), ConvergenceWarning)

    def to_frame(self) -> pd.DataFrame:
        """One row a draw, indexed by chain and draw, and one column a parameter."""
        import pandas as pd

        counts = [range(count) for count in self.draws.shape[:2]]
        index = pd.MultiIndex.from_product(counts, names=["chain", "draw"])
        return pd.DataFrame(self.draws.reshape(len(index), -1), index, list(self.names), copy=True)

    def to_arviz(self) -> Any:
        """The draws as ArviZ holds them, one variable a parameter. Needs `phenokit[export]`.

        That is a `DataTree` for ArviZ 1, and otherwise `InferenceData`.
        """
        try:
            import arviz
            import xarray
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: pip install 'phenokit[export]'") from error
        # ArviZ keeps variables in a tree, where a slash would start a branch.
        names = [name.replace("/", "\N{DIVISION SLASH}") for name in self.names]
        axes = ("chain", "draw")
        dataset = xarray.Dataset(
            {name: (axes, self.draws[:, :, i].copy()) for i, name in enumerate(names)},
            {axis: np.arange(size) for axis, size in zip(axes, self.draws.shape, strict=False)},
        )
        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(posterior=dataset)
        return xarray.DataTree.from_dict({"posterior": dataset})

    def plot(self, ax: Any = None, *, parameters: Iterable[str] | None = None) -> Any:
        """Draw each chain's trace, with its histogram at the side.

        Parameters
        ----------
        ax : matplotlib axes, optional
            They are divided into one strip a parameter.
        parameters : list of str, optional
            By default, the four with the least effective sample size.
        """
        from phenokit.posterior.plot import plot_traces

        if parameters is None:
            parameters = self.ess_bulk.fillna(np.inf).nsmallest(TRACES_SHOWN).index
        return plot_traces(self.select(parameters), ax)

    def describe(self) -> str:
        """A line on the run and its diagnostics."""
        chains, draws, _ = self.draws.shape
        table = self.table
        least = table[["ess_bulk", "ess_tail"]].min().min()
        return (
            f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws; greatest R-hat "
            f"{table['rhat'].max():.3f}, least effective size {least:,.0f}"
            + ("" if self.converged else "; NOT CONVERGED")
        )

    def _heading(self) -> str:
        return f"Posterior of {len(self.names)} parameters\n{self.describe()}"

    def _summary(self) -> pd.DataFrame:
        return self.table
