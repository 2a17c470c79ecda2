"""What a fit reports of its terms such as `(1 | g)`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.model.components import (
    by_grouping,
    by_level,
    correlation_table,
    correlations_of,
    describe_terms,
    principal_loadings,
    variance_table,
)
from phenokit.model.derived import Derives
from phenokit.model.estimation import Estimated
from phenokit.model.grouping import Grouping
from phenokit.model.laplace import Conditional, MixedLikelihood

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def _factor_names(grouping: Grouping) -> list[str]:
    return [f"factor{j + 1}" for j in range(len(grouping.loads))]


class RandomTerms(Derives):
    """Variances and predicted effects, for a `Fitted`."""

    if TYPE_CHECKING:

        @property
        def _estimation(self) -> Estimated: ...

    @property
    def _conditional(self) -> Conditional:
        if (given := self._estimation.conditional) is None:
            raise AttributeError("the model has no random term such as (1 | group)")
        return given

    @property
    def _covariances(self) -> list[Floats]:
        return self._conditional.structure.covariances(self._conditional.theta)

    @property
    def singular(self) -> bool:
        """Whether an estimate is on the boundary: a variance of 0, or a correlation of ±1."""
        given, likelihood = self._conditional, self._estimation.model.likelihood
        assert isinstance(likelihood, MixedLikelihood)
        return bool(
            given.structure.is_singular(given.theta / given.structure.units(likelihood.unit))
        )

    @property
    def transform(self) -> Any:
        """The model of evolution on the tree and its parameter, such as `("lambda", 0.8)`; None
        for Brownian motion. With several trees, a dict by grouping."""
        return self._conditional.structure.transform

    @property
    def variances(self) -> pd.DataFrame:
        """`variance` and `sd` of each random effect, on the scale of the link."""
        return variance_table(self._conditional.structure, self._covariances, None)

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping's effects."""
        return by_grouping(self._conditional.structure, self._covariances)

    @property
    def correlations(self) -> dict[str, pd.DataFrame]:
        matrices = list(map(correlations_of, self._covariances))
        return by_grouping(self._conditional.structure, matrices)

    @property
    def correlation_parameters(self) -> pd.DataFrame:
        """The `estimate` of each parameter of an `ar1` or a `matern`: the correlation at one unit
        of time, the range in the units of the coordinates, and the nugget's share of variance."""
        return correlation_table(self._conditional.structure, self._conditional.theta)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, each level's conditional modes (BLUPs), one column an effect."""
        structure, modes = self._conditional.structure, self._conditional.modes[None]
        values = [structure.by_level(g, modes)[0] for g in structure.chosen(True)]
        return by_level(structure, values)

    @property
    def random_effects_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SD of each of `random_effects`."""
        blocks = self._conditional.covariances
        spreads = [np.sqrt(np.einsum("lii->li", x).clip(0)) for x in blocks]
        return by_level(self._conditional.structure, spreads)

    def _common_factors(self) -> Iterator[tuple[int, Grouping, Floats, Floats]]:
        """Each grouping that has any, with its position, loadings and specific variances."""
        structure, theta = self._conditional.structure, self._conditional.theta
        for g, (own, factor) in enumerate(zip(structure, structure.factors(theta), strict=True)):
            if own.loads:
                specific = np.diag(own.transform @ factor)[own.loaded] ** 2 / own.scale
                yield g, own, principal_loadings(own, factor), specific

    @property
    def factor_loadings(self) -> dict[str, pd.DataFrame]:
        """The loadings of each factor-analytic term `fa()`, with one row for each environment.

        The covariance among environments is ΛΛᵀ + Ψ. The columns `factor1 ...` are the loadings Λ,
        rotated to principal axes. `specific` is the diagonal of Ψ, and `explained` the share of the
        environment's variance that is due to the factors.

        A specific variance may be 0, and the fit counts as singular only if there are more such
        zeros than factors. The likelihood can have several peaks, so the search starts from the
        principal components of the levels' effects, and again from any later component that rivals
        the last one.
        """
        import pandas as pd

        tables = {}
        for _, own, loadings, specific in self._common_factors():
            common = np.square(loadings).sum(axis=1)
            explained = common / np.where(common + specific > 0, common + specific, np.nan)
            table = pd.DataFrame(loadings, list(own.effects[own.loaded]), _factor_names(own))
            tables[own.name] = table.assign(specific=specific, explained=explained)
        return tables

    @property
    def factor_scores(self) -> dict[str, pd.DataFrame]:
        """Each level's predicted score on the factors of `factor_loadings`."""
        import pandas as pd

        structure, tables = self._conditional.structure, {}
        for g, own, loadings, specific in self._common_factors():
            effects = structure.by_level(g, self._conditional.modes[None])[0][:, own.loaded]
            covariance = loadings @ loadings.T + np.diag(specific)
            scores = effects @ linalg.lstsq(covariance, loadings, 1e-12)
            levels = pd.Index(own.labels, name=own.term.group)
            tables[own.name] = pd.DataFrame(scores, levels, _factor_names(own))
        return tables

    def plot_random_effects(
        self, group: str | None = None, effect: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw one effect of each level of a grouping in order, with 95% intervals."""
        from phenokit.model.plot_effects import plot_caterpillar

        structure = self._conditional.structure
        name = structure.groupings[structure.find(group)].name
        return plot_caterpillar(self.random_effects[name], self.random_effects_sd[name], effect, ax)

    def _describe_terms(self) -> list[str]:
        lines = describe_terms(self._conditional.structure, self._covariances)
        return (
            lines + ["The fit is singular: a variance is 0, or a correlation is ±1"] * self.singular
        )
