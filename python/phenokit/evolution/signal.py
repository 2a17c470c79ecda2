"""Phylogenetic signal: Blomberg's K for many variables, its effect size and its eigenanalysis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, warn
from phenokit.evolution.species import Species, column_squares
from phenokit.ordination import Space, component_count
from phenokit.resample import (
    NullTest,
    Permutations,
    as_permutations,
    describe_permutations,
    effect_sizes,
    p_values,
    resampled,
)
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.structure import TipCovariance
from phenokit.tree import LAMBDA, Transform, Tree, pools_trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Where variables outnumber species by this factor, the species' own coordinates are quicker.
WIDE = 4
# The data sets that are simulated for the standard error of a Z.
REPLICATES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _SignalTest(NullTest):
    _species: Species
    _permutations: Permutations
    # The degrees of freedom of `se`.
    _se_df = REPLICATES - 1

    @cached_property
    def se(self) -> float:
        """The standard error of `z`, from data simulated on the tree with the estimated λ.

        Z has a standard error of 1 only without signal. With signal it varies more, since a few
        deep branches carry much of it.
        """
        species, seed = self._species, self._permutations.effective_seed
        spreads = np.sqrt(_core.principal_axes(species.deviations)[2])
        lengths, _ = species.tree.transformed_lengths(species.fit(LAMBDA, species.deviations))
        on_axes, z = Space(np.zeros(len(spreads))), []
        for own in np.random.SeedSequence(seed % 2**64).generate_state(REPLICATES) >> 1:
            unit = _core.simulate_brownian((species.tree.parents, lengths), len(spreads), int(own))
            values = unit[species.tips] * spreads
            evolved = replace(species, deviations=values - values.mean(axis=0), space=on_axes)
            z.append(self._repeated(_signal(evolved, replace(self._permutations, seed=int(own)))).z)
        return max(1.0, float(np.nanstd(z, ddof=1)))

    def _repeated(self, signal: PhyloSignal) -> NullTest:
        """This analysis of other data."""
        return signal


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignalEffect(_SignalTest):
    """The log likelihood of the data on the tree, against that of permuted data.

    Its `z` measures the strength of signal, and can be compared across data sets.

    Attributes
    ----------
    lambda_ : float
        The value of Pagel's λ that scaled the tree.
    components : int
        How many components of the data the likelihood is of.

    References
    ----------
    Collyer, M. L., Baken, E. K. and Adams, D. C. (2022). A standardized effect size for evaluating
    and comparing the strength of phylogenetic signal. Methods in Ecology and Evolution 13, 367–382.
    """

    lambda_: float
    components: int
    _name = "Log likelihood"

    def _repeated(self, signal: PhyloSignal) -> NullTest:
        return signal._effect(self.settings["lambda"], self.components, self.settings["axes"])

    def _heading(self) -> str:
        how = "estimated" if self.settings["lambda"] is None else "fixed"
        return (
            f"Effect size of phylogenetic signal, on {self.components} {self.settings['axes']} "
            f"components with λ = {self.lambda_:.4g} ({how})\n"
            f"{describe_permutations(self.settings)}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignalEigen(Result):
    """The directions of greatest and least phylogenetic signal (Mitteroecker and others 2024).

    References
    ----------
    Mitteroecker, P., Collyer, M. L. and Adams, D. C. (2024). Exploring phylogenetic signal in
    multivariate phenotypes by maximizing Blomberg's K. Systematic Biology,
    doi:10.1093/sysbio/syae035.
    """

    _species: Species
    _eigenvalues: Floats
    _axes: Floats
    # One row a permutation: the trace and the log determinant.
    _values: Floats

    @property
    def eigenvalues(self) -> pd.Series:
        """Each component's variance among the tips, over its variance once whitened."""
        import pandas as pd

        names = [f"K{i + 1}" for i in range(len(self._eigenvalues))]
        return pd.Series(self._eigenvalues, names, name="eigenvalue", copy=True)

    @property
    def loadings(self) -> pd.DataFrame:
        """One row a variable, and one column of unit length a component."""
        import pandas as pd

        names = list(self._species.space.columns)
        return pd.DataFrame(self._axes, names, self.eigenvalues.index, copy=True)

    @property
    def scores(self) -> pd.DataFrame:
        """One row a species, and one column a component."""
        import pandas as pd

        scores = _core.matmul(self._species.deviations, self._axes)
        return pd.DataFrame(scores, pd.Index(self._species.ids, name="id"), self.eigenvalues.index)

    @property
    def null(self) -> pd.DataFrame:
        """The trace and the determinant in each permutation, the observed first."""
        import pandas as pd

        trace, log_determinant = self._values.T
        with np.errstate(over="ignore"):
            return pd.DataFrame({"trace": trace, "determinant": np.exp(log_determinant)})

    @property
    def table(self) -> pd.DataFrame:
        """Rows `trace` and `determinant`: `statistic z p`."""
        import pandas as pd

        trace, logs = self._values.T
        # A determinant of many eigenvalues can overflow; P and Z do not depend on its scale.
        relative = np.exp((logs - logs.max()) * min(1, 600 / max(np.ptp(logs), 1)))
        values = np.column_stack([trace, relative])
        with np.errstate(over="ignore"):
            observed = [trace[0], np.exp(logs[0])]
        columns = {"statistic": observed, "z": effect_sizes(values).z, "p": p_values(values)}
        return pd.DataFrame(columns, ["trace", "determinant"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the eigenvalues."""
        from phenokit.evolution.plot import by_component

        return by_component(self._eigenvalues, "Component of K", "Eigenvalue", None, ax)

    def _heading(self) -> str:
        leading = ", ".join(f"{value:.4g}" for value in self._eigenvalues[:5])
        return (
            f"Eigenanalysis of K on {len(self._eigenvalues)} components; leading eigenvalues "
            f"{leading}\n{describe_permutations(self.settings)}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PhyloSignal(_SignalTest):
    """Multivariate K, which is near 1 under Brownian motion and smaller with less signal.

    With C the tree's covariance and R the residuals from the GLS mean, `statistic` is
    tr(RᵀR)/tr(RᵀC⁻¹R), divided by its expectation under Brownian motion. The test shuffles species
    among the tips, so its null hypothesis is no signal, not K = 1.

    References
    ----------
    Adams, D. C. (2014). A generalized K statistic for estimating phylogenetic signal from shape and
    other high-dimensional multivariate data. Systematic Biology 63, 685–697.
    """

    _name = "K"

    @cached_property
    def by_component(self) -> pd.Series:
        """K of the first one, two, ... phylogenetically aligned components."""
        import pandas as pd

        tips = self._species.covariance()
        scores = self._aligned_scores()
        residuals = scores - tips.core.ancestors(scores)[0][0]
        whitened = column_squares(tips.core.whiten(residuals))
        ratios = np.cumsum(column_squares(residuals)) / np.cumsum(whitened)
        counts = pd.RangeIndex(1, len(ratios) + 1, name="components")
        return pd.Series(ratios / _brownian_ratio(self._species.tree, tips), counts, name="K")

    def plot_components(self, ax: Axes | None = None) -> Axes:
        """Draw `by_component`, which shows signal that is concentrated in a few directions."""
        from phenokit.evolution.plot import by_component

        return by_component(self.by_component.to_numpy(), "Aligned components", "K", 1, ax)

    def effect_size(
        self,
        lambda_: float | None = None,
        *,
        components: int | None = None,
        axes: str = "principal",
    ) -> SignalEffect:
        """The strength of signal, as the Z of the log likelihood (Collyer and others 2022).

        Parameters
        ----------
        lambda_ : float, optional
            Pagel's λ, by default that of maximum likelihood.
        components : int, optional
            How many components to use. By default all, but at most half as many as species: with
            as many dimensions as species, every permutation has the same likelihood.
        axes : {"principal", "aligned"}
            The kind of components. geomorph takes aligned ones, but choosing some of those
            favours signal, so P is then too small.
        """
        check_choice("axes", axes, ("principal", "aligned"))
        effect = self._effect(lambda_, components, axes)
        if axes == "aligned" and effect.components < len(self._principal[2]):
            warn("aligned components are chosen for their signal, so this P and Z overstate it")
        return effect

    def _effect(self, lambda_: float | None, components: int | None, axes: str) -> SignalEffect:
        species, n = self._species, len(self._species)
        scores = self._aligned_scores() if axes == "aligned" else self._principal[0]
        count = self._count(components, scores.shape[1])
        basis, triangle = linalg.qr(scores[:, :count])
        transform = species.fit(("lambda", lambda_), basis, restricted=False)
        tips = species.covariance(transform).core
        scatter = 2 * linalg.log_determinant(triangle) - self._matrices(tips, basis)[:, 1]
        each = n * (np.log(2 * np.pi / n) + 1) + tips.log_determinant()
        return SignalEffect(
            null=-(count * each + n * scatter) / 2,
            lambda_=_lambda_of(transform),
            components=count,
            _species=species,
            _permutations=self._permutations,
            settings={**self.settings, "lambda": lambda_, "components": components, "axes": axes},
        )

    def eigen(self, *, components: int | None = None, blomberg: bool = False) -> SignalEigen:
        """Find the directions of greatest and least signal, and test their sum and product.

        The tree is scaled to a height of 1.

        Parameters
        ----------
        components : int, optional
            How many principal components to use, as in `effect_size`.
        blomberg : bool
            Take the tips' variance about the root, as K does, and not about their mean.
        """
        species, (scores, axes, squares) = self._species, self._principal
        count = self._count(components, len(squares))
        lengths = np.sqrt(squares[:count])
        basis, tips = scores[:, :count] / lengths, species.covariance().core
        residuals = basis - tips.ancestors(basis)[0][0]
        height = species.tree.height
        _, turn, rates = _core.principal_axes(tips.whiten(residuals) * np.sqrt(height))
        unit = turn / np.sqrt(rates)
        _, directions, eigenvalues = _core.principal_axes((residuals if blomberg else basis) @ unit)
        loadings = (axes[:, :count] / lengths) @ unit @ directions
        largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
        trace, log_determinant = self._matrices(tips, basis).T[
            slice(2, 4) if blomberg else slice(2)
        ]
        return SignalEigen(
            _species=species,
            _eigenvalues=eigenvalues,
            _axes=loadings * np.sign(largest) / np.linalg.norm(loadings, axis=0),
            _values=np.column_stack([trace / height, log_determinant - count * np.log(height)]),
            settings={**self.settings, "components": components, "blomberg": blomberg},
        )

    @cached_property
    def _principal(self) -> tuple[Floats, Floats, Floats]:
        deviations = self._species.deviations
        rank = self._species.space.rank(deviations)
        scores, axes, squares = _core.principal_axes(deviations, rank)
        return scores, axes, squares[:rank]

    def _aligned_scores(self) -> Floats:
        scores = self._principal[0]
        axes = _core.principal_axes(self._species.covariance().core.multiply(scores))[1]
        return _core.matmul(scores, axes)

    def _count(self, components: int | None, available: int) -> int:
        freedom = len(self._species) - 1
        count = component_count(freedom // 2 if components is None else components, available)
        if count >= freedom:
            raise InputError(
                f"{count} components of {freedom + 1} species fit every permutation equally well; "
                "use fewer components"
            )
        return count

    def _matrices(self, tips: _core.TreeCovariance, basis: Floats) -> Floats:
        schedule = self._permutations.schedule(len(basis), self._species.ids)
        return resampled(_core.signal_null, tips, basis, True, schedule)

    def _heading(self) -> str:
        return (
            f"Phylogenetic signal of {self._species.describe()}\n"
            f"{describe_permutations(self.settings)}"
        )


def _lambda_of(transform: Transform | None) -> float:
    return 1.0 if transform is None or transform.value is None else transform.value


def _brownian_ratio(tree: Tree, tips: TipCovariance) -> float:
    """The ratio of raw to whitened squares that Brownian motion leads one to expect."""
    n = len(tree)
    precision = np.square(tips.core.whiten(np.ones((n, 1)))).sum()
    return float(tree.depths[tree.tip_nodes].sum() - n / precision) / (n - 1)


@pools_trees
def phylo_signal(
    x: Any, tree: Tree, *, permutations: int | Permutations = 999, unaligned: Unaligned = "refuse"
) -> PhyloSignal:
    """Test whether related species resemble each other, by multivariate K (Adams 2014).

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id.
    tree : Tree
    permutations : int or Permutations
        Species are shuffled among the tips.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    **Differences from R.** For the effect size, geomorph finds λ by a coarse search, and shows a
    wrong K unless the rows are in the tree's order. For the eigenvalues, it scales the covariance
    to a unit diagonal, which differs from ours only if tips differ in age; its "Kmult" there is not
    K.

    Examples
    --------
    >>> from phenokit import simulate_tree
    >>> tree = simulate_tree(64, "balanced")
    >>> phylo_signal(tree.simulate(20), tree).p
    0.001
    """
    x = superimposed(x, unaligned)
    return _signal(Species.of(x, tree), as_permutations(permutations))


def _signal(species: Species, permutations: Permutations) -> PhyloSignal:
    tips, deviations = species.covariance(), species.deviations
    if deviations.shape[1] > WIDE * len(species):
        deviations = _core.principal_axes(deviations)[0]
    schedule = permutations.schedule(len(species), species.ids)
    ratios = resampled(_core.signal_null, tips.core, deviations, False, schedule)[:, 0]
    return PhyloSignal(
        null=ratios / _brownian_ratio(species.tree, tips),
        _species=species,
        _permutations=permutations,
        settings=permutations.settings,
    )
