"""Rates of evolution, compared among groups of species or among modules."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation import Sample, as_modules
from phenokit.data import Factor, Floats, as_factor, canonical_order, following_rows, in_order_of
from phenokit.errors import InputError, check_choice, listing
from phenokit.evolution.species import Species, column_squares
from phenokit.resample import (
    NullTest,
    Permutations,
    as_permutations,
    describe_permutations,
    p_values,
    pairwise_table,
    resampled,
)
from phenokit.runtime import check_pairs
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import (
    LAMBDA,
    Transform,
    TransformSpec,
    Tree,
    as_pair,
    describe_transform,
    pools_trees,
    published_tables_note,
    tree_settings,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EvolutionaryRates(NullTest):
    """Rates of evolution. The statistic is the ratio of the fastest to the slowest.

    Attributes
    ----------
    overall : float
        The rate of all species and variables together.

    References
    ----------
    Adams, D. C. (2014). Quantifying and comparing phylogenetic evolutionary rates for shape and
    other high-dimensional phenotypic data. Systematic Biology 63, 166–177.
    """

    overall: float
    _subject: str
    _names: tuple[str, ...]
    # One row a draw, the observed first, and one column a group or a module.
    _rates: Floats
    # The same under Ornstein-Uhlenbeck, where the test allows for that model too.
    _rival: Floats | None
    _transform: Transform | None
    _name = "Ratio of rates"

    @property
    def transform(self) -> tuple[str, float] | None:
        """The tree's transform and its parameter, or None under Brownian motion."""
        return as_pair(self._transform)

    @property
    def rates(self) -> pd.Series:
        """The variance that a unit of branch length adds to a variable, on average."""
        import pandas as pd

        return pd.Series(self._rates[0], list(self._names), name="rate", copy=True)

    @property
    def pairwise(self) -> pd.DataFrame:
        """One row a pair, for the ratio of its greater rate: `statistic upper z p p_adjusted`."""
        check_pairs(len(self._names), len(self._rates) - 1)
        return pairwise_table(_cautious(_pair_ratios, self._rates, self._rival), self._names)

    def plot_rates(self, ax: Axes | None = None) -> Axes:
        """Draw each rate, over the range that 95% of its values take when rates are equal."""
        from phenokit.evolution.plot import rates

        return rates(self._rates, self._names, ax)

    def _pooling_table(self) -> pd.DataFrame:
        import pandas as pd

        rates = self.rates.rename(lambda name: f"rate[{name}]").to_frame("statistic")
        return pd.concat([self.table, rates])

    def _heading(self) -> str:
        draws = describe_permutations(self.settings)
        if self.settings["null"] == "simulation":
            draws = draws.replace("permutations", "simulations")
        if self._rival is not None:
            draws += "; the larger P of this model and Ornstein-Uhlenbeck"
        rates = [
            f"{name} {rate:.4g}" for name, rate in zip(self._names, self._rates[0], strict=True)
        ]
        more = ", ..." if len(rates) > 8 else ""
        return (
            f"Evolutionary rates of {self._subject}: {', '.join(rates[:8])}{more}\n"
            f"{describe_transform(self._transform)}; {draws}"
            + published_tables_note(self._transform, self.settings["like_r"])
        )


def _ratio(greater: Floats, lesser: Floats) -> Floats:
    # A permutation can gather rows that are all exactly zero.
    return greater / np.maximum(lesser, 1e-100 * greater.max())


def _pair_ratios(rates: Floats) -> Floats:
    first, second = (rates[:, side] for side in np.triu_indices(rates.shape[1], 1))
    return _ratio(np.maximum(first, second), np.minimum(first, second))


def _greatest_ratio(rates: Floats) -> Floats:
    return _ratio(rates.max(axis=1), rates.min(axis=1))[:, np.newaxis]


def _cautious(measure: Callable[[Floats], Floats], rates: Floats, rival: Floats | None) -> Floats:
    """Ratios in each draw, from whichever model gives the larger P.

    The rival's are raised to the power that makes their first value the observed ratio.
    """
    own = measure(rates)
    if rival is None:
        return own
    other = measure(rival)
    logs = np.log(other) / np.log(other[0]).clip(1e-12) * np.log(own[0])
    # A ratio near 1 under the rival would stretch its draws beyond any use.
    raised = np.exp(np.minimum(logs, np.log(own.max(axis=0))))
    raised[0] = own[0]
    return np.where(p_values(other) > p_values(own), raised, own)


@pools_trees
def evolutionary_rates(
    x: Any,
    tree: Tree,
    groups: Any = None,
    *,
    modules: Any = None,
    transform: TransformSpec = LAMBDA,
    null: str | None = None,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> EvolutionaryRates:
    """Compare net rates of evolution among groups of species, or among modules.

    A rate is the variance that a unit of branch length adds to the average variable. It is the mean
    square of C^(−1/2)R, where R holds the residuals from the root and C is the covariance of the
    transformed tree (Adams 2014; Denton and Adams 2015). Under λ it includes any error at the tips.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id. Variables must share their units.
    tree : Tree
    groups : series, dict or sequence
        One label a species, by id or else in the order of `x`.
    modules : sequence
        Instead of `groups`: one label for each landmark, or for each column.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    null : {"permutation", "simulation"}, optional
        By default, permutation for groups and simulation for modules.
    permutations : int or Permutations
        The number of draws, of either kind.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    Permutation shuffles the whitened species among the groups, allowing for each one's leverage on
    the root; or it shuffles each species' own rates among the modules. Simulation evolves traits on
    the transformed tree, with equal rates and the variables' observed correlations. For groups it
    is conservative with many variables, because the observed correlations are then overstated.

    A pull towards an optimum makes a young clade look fast under any λ. So when λ is estimated,
    groups are also tested under an estimated Ornstein-Uhlenbeck model, and the larger P is
    reported, for the whole test and for each pair. The rates shown are those under λ.

    **Differences from R.** geomorph's permutation test counts the observed value twice, and ignores
    leverage. Its simulation equalises the diagonal of the rate matrix, which changes the
    correlations, and its simulated rates of modules grow with their number of variables.
    `like_r=True` ignores leverage too, and simulates geomorph's null from other random numbers.
    """
    x = superimposed(x, unaligned)
    if (groups is None) == (modules is None):
        raise InputError("give either groups=, one label a species, or modules=, one a landmark")
    null = ("permutation" if modules is None else "simulation") if null is None else null
    check_choice("null", null, ("permutation", "simulation"))
    species, permutations = Species.of(x, tree), as_permutations(permutations)
    if permutations.blocks is not None and (null == "simulation" or groups is None):
        raise InputError("blocks apply only where species are permuted among groups")
    if modules is None:
        kind = "groups"
        labels = in_order_of(species.ids, len(species), following_rows(x, groups), kind)
        factor = as_factor(labels, kind).complete(kind, species.ids)
    else:
        kind, sample = "modules", Sample.unwhitened(x, tree)
        factor = as_modules(modules, sample)[np.repeat(np.arange(sample.units), sample.width)]
    if len(factor.levels) < 2:
        raise InputError(f"comparing rates needs at least 2 {kind}; got {listing(factor.labels)}")
    blocks = permutations.block_factor(len(species), species.ids)
    if permutations.n and blocks is not None and blocks.determines(factor):
        raise InputError(
            "no block holds two groups, so permuting within blocks cannot compare them; leave out "
            "blocks="
        )

    fitted = species.fit(transform, species.deviations)
    whitened, leverages = _whitened_residuals(species, fitted)
    if modules is None:
        sums = _group_sums(species, whitened, leverages, factor, null, permutations)
    else:
        sums = _module_sums(species, whitened, factor, null, permutations)
    rates = sums / factor.counts * (len(factor) / whitened.size)
    constant = [factor.labels[i] for i in np.flatnonzero(rates[0] <= 1e-20 * rates[0].max())]
    if constant:
        raise InputError(
            f"nothing changes in {listing(constant)}, so there is no ratio of rates; leave it out"
        )
    rival = None
    estimates_lambda = fitted is not None and fitted.estimated and fitted.model == "lambda"
    if modules is None and estimates_lambda and permutations.n and not permutations.like_r:
        # A pull towards an optimum makes a young clade look fast under any λ. Tips at zero distance
        # rule that model out.
        with suppress(InputError):
            pulled = _whitened_residuals(species, species.fit("ou", species.deviations))
            rival = _group_sums(species, *pulled, factor, null, permutations) / factor.counts
    return EvolutionaryRates(
        null=_cautious(_greatest_ratio, rates, rival)[:, 0],
        _rival=rival,
        overall=float(sums[0].sum() / whitened.size),
        _subject=f"{len(factor.levels)} {kind}, from {species.describe()}",
        _names=factor.labels,
        _rates=rates,
        _transform=fitted,
        settings={**permutations.settings, "null": null, **tree_settings(tree, fitted)},
    )


def _whitened_residuals(species: Species, transform: Transform | None) -> tuple[Floats, Floats]:
    """The whitened residuals from the root, and each species' leverage on the root."""
    both = np.column_stack([np.ones(len(species)), species.deviations])
    both = species.covariance(transform).symmetric(both)
    direction, whitened = both[:, :1] / np.linalg.norm(both[:, 0]), both[:, 1:]
    return whitened - direction * _core.matmul(direction.T, whitened), direction[:, 0] ** 2


def _group_sums(
    species: Species,
    whitened: Floats,
    leverages: Floats,
    groups: Factor,
    null: str,
    permutations: Permutations,
) -> Floats:
    n, squares = len(species), column_squares(whitened.T)
    if null == "permutation":
        # A species that weighs heavily on the root has small residuals even at equal rates.
        expected = np.ones(n) if permutations.like_r else 1 - leverages
        order = np.argsort(species.tips) if permutations.like_r else None
        schedule = permutations.schedule(n, species.ids, order=order)
        return resampled(_core.permuted_rates, squares / expected, expected, groups.codes, schedule)
    factor = _equalised(whitened) if permutations.like_r else whitened
    eigenvalues = _core.principal_axes(factor)[2] / (n - 1)
    shares = np.bincount(groups.codes, leverages).astype(np.float64)
    sums = resampled(
        _core.simulated_group_rates, groups.counts, shares, eigenvalues, permutations.schedule(1)
    )
    sums[0] = np.bincount(groups.codes, squares)
    return sums


def _module_sums(
    species: Species, whitened: Floats, modules: Factor, null: str, permutations: Permutations
) -> Floats:
    n, count, sizes = len(species), len(modules.levels), modules.counts
    whitened = whitened[canonical_order(species.ids, n)]
    squares = _core.matmul(whitened**2, np.eye(count)[modules.codes])
    if null == "permutation":
        rows, labels = np.divmod(np.arange(n * count), count)
        schedule = replace(permutations, blocks=Factor(rows, tuple(range(n)))).schedule(n * count)
        return resampled(
            _core.permuted_rates,
            (squares / sizes).ravel(),
            sizes[labels].astype(np.float64),
            labels,
            schedule,
        )
    observed = squares.sum(axis=0)
    if permutations.like_r:
        factor = _equalised(whitened)
    else:
        equal = observed.sum() * sizes / sizes.sum()
        factor = whitened * np.sqrt(equal / np.where(observed > 0, observed, 1))[modules.codes]
    _, axes, variances = _core.principal_axes(factor)
    factor = (axes * np.sqrt(variances / (n - 1))).T
    blocks = [_narrowed(factor[:, modules.codes == module]) for module in range(count)]
    labels = np.repeat(np.arange(count), [block.shape[1] for block in blocks])
    sums = resampled(
        _core.simulated_module_rates, np.hstack(blocks), labels, n - 1, permutations.schedule(1)
    )
    if permutations.like_r:
        # geomorph's simulated rates grow with the size of the module; its observed ones do not.
        sums *= sizes / sizes.mean()
    sums[0] = observed
    return sums


def _narrowed(block: Floats) -> Floats:
    """No more columns than rows, with the same cross-products among the rows."""
    return block if block.shape[1] <= len(block) else _core.principal_axes(block)[0]


def _equalised(whitened: Floats) -> Floats:
    """A factor of geomorph's null: the cross-products, with their diagonal set to its mean."""
    products = _core.matmul(whitened.T, whitened)
    np.fill_diagonal(products, products.diagonal().mean())
    values, vectors = _core.symmetric_eigen(products)
    return (vectors * np.sqrt(np.maximum(values, 0))).T
