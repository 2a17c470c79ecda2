"""A rate of evolution for every branch, and shifts for whole clades."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, dimensions
from phenokit.errors import InputError, warn, whole_number
from phenokit.evolution.history import in_tree_order, narrowed, tip_noise, unblocked, unit_branches
from phenokit.evolution.metric import effective_dimensions, evened, long_contrasts_first
from phenokit.evolution.species import Species
from phenokit.ordination import Space
from phenokit.resample import Permutations, check_confidence, describe_permutations
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import PaintedTree, Tree, pools_trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Rates mean little if the whole tree adds less variance than this multiple of a tip's error.
LEAST_EVOLVED = 3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BranchRates(Result):
    """Rates of evolution along a tree: the variance that a unit of length adds to a variable.

    Attributes
    ----------
    tree : Tree
    rates : ndarray
        The rate of each node's branch, in the order of `tree.lengths`. The root has the background
        rate. A regime is a clade that shifted, or the background.
    overall : float
        Their mean, weighted by length.
    tip_error : float
        The variance of the error in a variable of a species, on average.
    spread : float
        The SD of the branches' log rates about the rates of their regimes.
    dimensions : float
        The effective number of independent variables.

    References
    ----------
    Venditti, C., Meade, A. and Pagel, M. (2011). Multiple routes to mammalian diversity. Nature
    479, 393–396.

    O'Meara, B. C., Ané, C., Sanderson, M. J. and Wainwright, P. C. (2006). Testing for different
    rates of continuous trait evolution using likelihood. Evolution 60, 922–933.
    """

    tree: Tree
    rates: Floats
    overall: float
    tip_error: float
    spread: float
    dimensions: float
    _space: Space
    _shifts: tuple[tuple[int, float], ...]
    _regimes: Indices
    _log_rates: Floats
    _covariance: Floats
    # Given its regime's rate, each branch's variance and limits.
    _within: Floats
    _by_column: Floats

    @property
    def clades(self) -> tuple[frozenset[str], ...]:
        """The tips below each shift."""
        return tuple(frozenset(self.tree.clade(node)) for node, _ in self._shifts)

    @property
    def shifts(self) -> pd.DataFrame:
        """One row a shift: `node n_tips first last rate ratio lower upper p`.

        The clade runs from the tip `first` to `last`. `ratio` is its rate over that of the regime
        around it. P allows for the search over all clades; the limits do not.
        """
        import pandas as pd

        nodes = np.array([node for node, _ in self._shifts], np.int64)
        own, outer = self._regimes[nodes], self._regimes[self.tree.parents[nodes]]
        ratios, covariance = np.exp(self._log_rates[own] - self._log_rates[outer]), self._covariance
        variances = covariance[own, own] + covariance[outer, outer] - 2 * covariance[own, outer]
        reach = np.exp(np.minimum(self._deviate * np.sqrt(variances), 100))
        columns = clade_columns(self.tree, nodes) | {
            "rate": np.exp(self._log_rates[own]),
            "ratio": ratios,
            "lower": ratios / reach,
            "upper": ratios * reach,
            "p": np.array([p for _, p in self._shifts]),
        }
        return pd.DataFrame(columns, pd.Index(regime_names(len(nodes))[1:], name="shift"))

    @property
    def table(self) -> pd.DataFrame:
        """One row a node: `label regime rate lower upper` of the branch to it."""
        import pandas as pd

        common = self._deviate * np.sqrt(self._covariance.diagonal())[self._regimes]
        reach = np.hypot(np.log(self._within[:, 1:] / self.rates[:, None]), common[:, None])
        limits = self.rates[:, None] * np.exp(np.minimum(reach, 100) * [-1, 1])
        columns = {
            "label": self.tree.labels,
            "regime": np.array(regime_names(len(self._shifts)))[self._regimes],
            "rate": self.rates,
            "lower": limits[:, 0],
            "upper": limits[:, 1],
        }
        return pd.DataFrame(columns, pd.RangeIndex(len(self.rates), name="node"), copy=True)

    @property
    def by_variable(self) -> pd.Series:
        """Each variable's own rate, on average over the tree, without the error at the tips."""
        import pandas as pd

        return pd.Series(self._by_column, list(self._space.columns), name="rate", copy=True)

    @property
    def by_landmark(self) -> pd.Series:
        """Each landmark's rate: the mean of those of its coordinates."""
        import pandas as pd

        if not self._space.has_landmarks:
            raise InputError("x had no landmarks; for traits, see .by_variable")
        rates = self._by_column.reshape(self._space.center.shape).mean(axis=1)
        index = pd.Index(self._space.labels or range(len(rates)), name="landmark")
        return pd.Series(rates, index, name="rate")

    def painted(self) -> PaintedTree:
        """The tree with its regimes."""
        return PaintedTree._by_branch(self.tree, regime_names(len(self._shifts)), self._regimes)

    def through_time(self, points: int = 100) -> pd.DataFrame:
        """The mean rate of the lineages at evenly spaced ages: `lineages rate lower upper`."""
        import pandas as pd

        tree, points = self.tree, whole_number("points", points, 2, 100_000)
        times = (np.arange(points) + 0.5) / points * tree.height
        first, end = np.searchsorted(times, [tree.depths[tree.parents], tree.depths])

        def summed(values: Floats) -> Floats:
            steps = np.bincount(first, values, points + 1) - np.bincount(end, values, points + 1)
            return np.cumsum(steps, dtype=np.float64)[:-1].clip(0)

        counts, totals = summed(np.ones(len(first))), summed(self.rates)
        regimes = range(len(self._log_rates))
        parts = np.column_stack([summed(self.rates * (self._regimes == k)) for k in regimes])
        common = (linalg.product(parts, self._covariance) * parts).sum(axis=1)
        errors = np.sqrt(summed(self._within[:, 0]) + common) / totals
        rates, reach = totals / counts, np.exp(np.minimum(self._deviate * errors, 100))
        columns = {"lineages": counts.astype(np.int64), "rate": rates}
        columns |= {"lower": rates / reach, "upper": rates * reach}
        return pd.DataFrame(columns, pd.Index(tree.height - times, name="age"))

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw the tree, coloured by rate, with its shifts. `style` goes to `Tree.plot`."""
        import pandas as pd

        marks = {node: str(number) for number, (node, _) in enumerate(self._shifts, 1)}
        rates = pd.Series(self.rates, name="Rate")
        style = {"branches": rates, "log": True, "marks": marks, "ages": True, **style}
        return self.tree.plot(ax, **style)

    def plot_through_time(self, ax: Axes | None = None) -> Axes:
        """Draw the mean rate against age, with its band."""
        from phenokit.evolution.plot_history import rate_through_time

        return rate_through_time(self.through_time(200), ax)

    def plot_landmarks(self, ax: Axes | None = None, **style: Any) -> Any:
        """Draw the mean shape with each landmark coloured by its rate, as `plot_shapes` does."""
        from phenokit.shape import plot_shapes

        rates = self.by_landmark.rename("Rate").reset_index(drop=True)
        style = {"links": self._space.links, "values": rates} | style
        return plot_shapes(self._space.center, ax, **style)

    @property
    def _deviate(self) -> float:
        return NormalDist().inv_cdf((1 + self.settings["confidence"]) / 2)

    def _heading(self) -> str:
        count, variables = len(self._shifts), len(self._by_column)
        return (
            f"Rates on the branches of {len(self.tree)} species, from {variables} "
            f"variable{'s' * (variables > 1)} (worth {self.dimensions:.1f} independent)\n"
            f"Mean rate {self.overall:.4g}, from {self.rates[1:].min():.4g} to "
            f"{self.rates[1:].max():.4g}; variance of the tips' error {self.tip_error:.4g}\n"
            f"{count or 'No'} shift{'s' * (count != 1)} of a clade at "
            f"P ≤ {1 - self.settings['confidence']:.3g}; {describe_permutations(self.settings)}"
        )

    def _pooling_table(self) -> pd.DataFrame:
        table = self.table.iloc[self.tree.tip_nodes].set_index("label").rename_axis("id")
        table = table.assign(shifted=(table["regime"] != "root") * 1.0)
        return table.rename(columns={"rate": "estimate"}).sort_index()

    def _summary(self) -> pd.DataFrame | None:
        return self.shifts if self._shifts else None


def regime_names(shifts: int) -> tuple[str, ...]:
    return ("root", *(f"shift {number + 1}" for number in range(shifts)))


def clade_columns(tree: Tree, nodes: Indices) -> dict[str, Any]:
    """What tells a reader which clades these are."""
    first, end = np.searchsorted(tree.tip_nodes, [nodes, tree._clade_ends[nodes]])
    tips = np.array(tree.tips, object)
    return {"node": nodes, "n_tips": end - first, "first": tips[first], "last": tips[end - 1]}


@pools_trees
def branch_rates(
    x: Any,
    tree: Tree,
    *,
    tip_error: Any = True,
    min_tips: int = 5,
    max_shifts: int = 30,
    confidence: float = 0.95,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> BranchRates:
    """Estimate the rate of evolution on every branch, and find the clades whose rate shifted.

    A branch's rate is the rate of its regime (a clade that shifted, or the background), times a
    factor of its own that is shrunk towards 1. All variables share that factor.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id. With more variables than a quarter of the
        species, they must share their units.
    tree : Tree or list of them
        Tips may differ in age. A list gives a `Pooled` table of the rate on each species' own
        branch, with the share of the trees in which it lies in a `shifted` clade.
    tip_error : bool or series
        Whether to estimate error at the tips, which would otherwise pass for fast evolution on
        short branches. A series of standard errors gives its relative size in each species.
    min_tips : int
        The smallest clade that may shift. Single branches show in `rates`.
    max_shifts : int
    confidence : float
        The coverage of limits, and the chance of finding no shift where there is none.
    permutations : int or Permutations
        With 0, no shifts are sought.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    The method is phenokit's own, and is checked by simulation. It has three steps.

    1. Correlated variables repeat each other, so the leading axes of evolution are scaled down
       until the effective number of variables is 60, or until more scaling would magnify error.
       The axes come from contrasts scaled to unit length, so no rate affects them.
    2. The regimes' rates and the error at the tips are fitted by REML, with a slight penalty that
       keeps a rate from vanishing beneath the error. All clades of `min_tips` or more are scanned
       for contrasts that are larger or smaller than the rest of their regime's. The greatest
       statistic is tested by permuting the contrasts, allowing for the branches that they share.
       A significant shift is placed by likelihood, and the scan repeats.
    3. Each branch's factor has a lognormal prior of mean 1 and estimated spread, mixed with a 1%
       chance of a far wider one. Its posterior is computed with the other branches at their means.
       A short branch carries little information, and stays near its regime's rate.

    Confidence limits take the shifts that were found as known.
    """
    species = Species.of(superimposed(x, unaligned), tree, least=5)
    check_confidence(confidence)
    permutations, min_tips = unblocked(permutations), whole_number("min_tips", min_tips, 3, 2**31)
    max_shifts = whole_number("max_shifts", max_shifts, 0, 10_000)
    if permutations.n and (permutations.n + 1) * (1 - confidence) < 1 - 1e-9:
        raise InputError(
            f"{permutations.n} permutations cannot give P ≤ {1 - confidence:.3g}; use more, or 0 "
            "to seek no shifts"
        )
    values, branches = in_tree_order(species), unit_branches(species)
    noise, space = tip_noise(species, tip_error), species.space
    if values.shape[1] <= len(values) / 4:
        scores = dimensions(space.at(values), values, space.names).scores
    else:
        scores = narrowed(values)
    contrasts, scores = evened(long_contrasts_first(branches, scores), scores)
    worth, seed = effective_dimensions(contrasts), permutations.effective_seed % 2**64
    search = worth, min_tips, max_shifts, confidence, permutations.n, seed
    found = _core.branch_rates((branches, scores, noise.tolist()), search)
    shifts, regimes, log_rates, covariance, own, error, spread = found

    rates, errors, doubt = _by_column((branches[0], branches[1] * own[:, 0]), values, noise, error)
    relative = np.average(own[1:, 0], weights=branches[1][1:])
    if relative * branches[1][1:].sum() < LEAST_EVOLVED * error:
        warn("nearly all variation looks like error at the tips, so the rates say little")
    if len(shifts) == max_shifts > 0 and permutations.n:
        warn(f"the search stopped at {max_shifts} shifts; raise max_shifts to look for more")
    unit = max(rates.mean(), 1e-9 * errors.mean()) / tree.height
    own = own * [unit, unit**2, unit, unit]
    own[0, 0] = unit * np.exp(log_rates[0])
    return BranchRates(
        tree=tree,
        rates=own[:, 0].copy(),
        overall=float(unit * relative),
        tip_error=float(errors.mean()),
        spread=spread,
        dimensions=worth,
        _space=space,
        _shifts=tuple(shifts),
        _regimes=regimes,
        _log_rates=log_rates + np.log(unit),
        _covariance=covariance + doubt,
        _within=own[:, 1:],
        _by_column=rates * (unit * relative / (rates.mean() or 1)),
        settings=permutations.settings
        | {"confidence": confidence, "tip_error": bool(noise.any()), "min_tips": min_tips},
    )


def _by_column(
    branches: tuple[Indices, Floats], values: Floats, noise: Floats, error: float
) -> tuple[Floats, Floats, float]:
    """Each column's multiple of the relative rates, and its own error, by one scoring step from
    the common fit; and the variance of the logarithm of those multiples' mean."""
    tips = (branches[0], branches[1] + error * noise), values, noise.tolist()
    contrasts, _, by_error = _core.tree_contrasts(tips)
    design, squares = np.column_stack([1 - error * by_error, by_error * (error > 0)]), contrasts**2
    weights, totals = linalg.pinv(design), squares.sum(axis=1)
    both = linalg.product(weights, squares)
    alone = linalg.product(design.T, squares) / np.square(design).sum(axis=0).clip(1e-300)[:, None]
    rates, errors = np.where((both[::-1] < 0) & (error > 0), alone, both.clip(0))
    misfit = weights[0] * (totals - linalg.product(design, both.sum(axis=1)))
    return rates, errors, float(np.sum(misfit**2) / max(rates.sum() ** 2, np.sum(misfit**2) / 9))
