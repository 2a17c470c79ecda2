"""Shifts of the optimum, found without regimes given."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, dimensions
from phenokit.errors import InputError, warn, whole_number
from phenokit.evolution.branches import clade_columns, regime_names
from phenokit.evolution.history import in_tree_order, tip_noise, unit_branches
from phenokit.evolution.metric import effective_dimensions, evened, long_contrasts_first
from phenokit.evolution.optimum_search import START, OptimumSearch
from phenokit.evolution.species import Species
from phenokit.ordination import Space
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import PaintedTree, Tree, pools_trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_SHIFTS = 50
# With fewer species than this for each dimension, only the leading components are searched.
SPECIES_PER_DIMENSION, COMPONENTS = 5, 10
# Only dominant axes are scaled down first: scaling minor ones would create false shifts.
EVENED = 10
# Components are chosen as if error added this much to a tip's variance. Where it fills the minor
# axes, close relatives would otherwise choose them, and then look shifted along them.
LEAST_ERROR = 0.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimumShifts(Result):
    """The clades that evolve towards optima of their own, under Ornstein-Uhlenbeck.

    Other sets of shifts can divide the tips into the same `groups`, and then fit just as well. The
    set with the fewest tips is shown.

    Attributes
    ----------
    tree : Tree
    alpha : float
        The strength of the pull, for a unit of branch length.
    alpha_limits : tuple of float
        By profile likelihood, given the shifts. They may be 0 and infinite.
    loglik : float
        The variables covary freely, unless they are too many or collinear: then they count as
        independent.

    References
    ----------
    Bastide, P., Ané, C., Robin, S. and Mariadassou, M. (2018). Inference of adaptive shifts for
    multivariate correlated traits. Systematic Biology 67, 662–680.
    """

    tree: Tree
    alpha: float
    alpha_limits: tuple[float, float]
    loglik: float
    _space: Space
    _nodes: Indices
    _regimes: Indices
    # The root's deviation from the centre, and then each shift; and their covariance at rate 1.
    _coefficients: Floats
    _unscaled: Floats
    _rates: Floats
    _error: float

    @property
    def half_life(self) -> float:
        """The time in which a lineage goes half of the way to a new optimum."""
        return float(np.log(2) / self.alpha)

    @property
    def clades(self) -> tuple[frozenset[str], ...]:
        """The tips below each shift."""
        return tuple(frozenset(self.tree.clade(node)) for node in self._nodes.tolist())

    @property
    def table(self) -> pd.DataFrame:
        """One row a shift: `node n_tips first last age distance reached`.

        The clade runs from the tip `first` to `last`, and its branch starts at `age`. The optimum
        moved by `distance`, of which a living species has `reached` this share.
        """
        import pandas as pd

        ages = self.tree.height - self.tree.depths[self.tree.parents[self._nodes]]
        columns = clade_columns(self.tree, self._nodes) | {
            "age": ages,
            "distance": np.sqrt(np.square(self._coefficients[1:]).sum(axis=1)),
            "reached": -np.expm1(-self.alpha * ages),
        }
        return pd.DataFrame(columns, pd.Index(self._names[1:], name="shift"), copy=True)

    @property
    def groups(self) -> pd.Series:
        """Each tip's regime."""
        return self.painted().tip_states.rename("regime")

    @property
    def coords(self) -> Floats:
        """The optima in the form of the data: `(regimes, landmarks, dimensions)` for shapes."""
        return self._space.at(linalg.product(self._paths, self._coefficients))

    @property
    def optima(self) -> pd.DataFrame:
        """One row a regime, the root's first, and one column a variable."""
        return self._by_regime(self.coords.reshape(self._coefficients.shape))

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `optima`, given the shifts and α."""
        factors = (linalg.product(self._paths, self._unscaled) * self._paths).sum(axis=1)
        return self._by_regime(np.sqrt(np.outer(factors, self._rates)))

    @property
    def variances(self) -> pd.DataFrame:
        """One row a variable: its `rate`, and its `stationary` and `tip_error` variances."""
        import pandas as pd

        columns = {"rate": self._rates, "stationary": self._rates / (2 * self.alpha)}
        columns["tip_error"] = self._rates * self._error
        return pd.DataFrame(columns, list(self._space.columns), copy=True)

    def painted(self) -> PaintedTree:
        """The tree with its regimes."""
        return PaintedTree._by_branch(self.tree, self._names, self._regimes)

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw the tree with its regimes. `style` goes to `Tree.plot`."""
        marks = {node: str(number) for number, node in enumerate(self._nodes.tolist(), 1)}
        style = {"marks": marks, "ages": True, **style}
        return self.painted().plot(ax, **style)

    @property
    def _names(self) -> tuple[str, ...]:
        return regime_names(len(self._nodes))

    @property
    def _paths(self) -> Floats:
        """Which coefficients add up to each regime's optimum."""
        tops = np.append(0, self._nodes)
        return ((tops <= tops[:, None]) & (tops[:, None] < self.tree._clade_ends[tops])) * 1.0

    def _by_regime(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        index = pd.Index(self._names, name="regime")
        return pd.DataFrame(values, index, list(self._space.columns), copy=True)

    def _heading(self) -> str:
        count, variables, (low, high) = len(self._nodes), len(self._rates), self.alpha_limits
        lines = [
            f"{count or 'No'} shift{'s' * (count != 1)} of the optimum among {len(self.tree)} "
            f"species, from {variables} variable{'s' * (variables > 1)}",
            f"α = {self.alpha:.4g} ({low:.4g} to {high:.4g}), half-life {self.half_life:.4g}; "
            f"log likelihood {self.loglik:.3f}",
        ]
        if self.settings["components"] < variables:
            lines.append(f"Sought in {self.settings['components']} phylogenetic components")
        if count and not low:
            lines.append(
                "α may be 0, so the clades' trends are known, but not how far their optima lie"
            )
        return "\n".join(lines)

    def _pooling_table(self) -> pd.DataFrame:
        import pandas as pd

        regimes, optima = self._regimes[self.tree.tip_nodes], self.optima.to_numpy()
        distances = np.sqrt(np.square(optima - optima[0]).sum(axis=1))
        columns = {"shifted": (regimes > 0) * 1.0, "distance": distances[regimes]}
        return pd.DataFrame(columns, pd.Index(self.tree.tips, name="id")).sort_index()

    def _summary(self) -> pd.DataFrame | None:
        return self.table if len(self._nodes) else None


@pools_trees
def optimum_shifts(
    x: Any,
    tree: Tree,
    *,
    tip_error: Any = True,
    n_shifts: int | None = None,
    max_shifts: int | None = None,
    min_tips: int = 1,
    components: int | None = None,
    confidence: float = 0.95,
    unaligned: Unaligned = "refuse",
) -> OptimumShifts:
    """Find the branches on which the optimum of an Ornstein-Uhlenbeck process shifted.

    All variables shift on the same branches, and the root is at its optimum. A shift is kept if it
    gains more likelihood than the best of all branches would by chance.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id.
    tree : Tree or list of them
        Tips may differ in age. A list gives a `Pooled` table, with the share of the trees in which
        each species lies in a `shifted` clade.
    tip_error : bool or series
        Whether to estimate error at the tips, which would otherwise pass for a strong pull or for
        shifts. A series of standard errors gives its relative size in each species.
    n_shifts : int, optional
        Find the best set of this many shifts, without a test.
    max_shifts : int, optional
        By default a quarter of the species, up to 50.
    min_tips : int
        The smallest clade that may shift.
    components : int, optional
        Search this many phylogenetic principal components. By default all, if there are five
        species for each, and else up to ten. The optima are of all variables either way.
    confidence : float
        The coverage of α's limits, and the chance of finding no shift where there is none.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    Shifts are added and swapped by likelihood, with α and the error refitted each time. Each must
    pass Wilks' test with a Bonferroni correction for the number of branches. It must pass again
    with a separate α and error for each direction, because a mixture of noisy and Brownian traits
    would otherwise turn clades into shifts.

    The model has one rate, so a branch that merely evolved fast can pass for a shift, most often at
    a single tip. If `branch_rates(...).spread` is large, raise `min_tips` to 3 or more.

    **Differences from R.** PhylogeneticEM takes α from a grid. Here it is optimised, so the
    likelihood is higher.
    """
    species = Species.of(superimposed(x, unaligned), tree, least=8)
    check_confidence(confidence)
    values, branches, space = in_tree_order(species), unit_branches(species), species.space
    (n, p), noise = values.shape, tip_noise(species, tip_error)
    if n_shifts is not None and max_shifts is not None:
        raise InputError("give n_shifts or max_shifts, but not both")
    most = min(n // 4, MOST_SHIFTS) if max_shifts is None else max_shifts
    name, most = ("max_shifts", most) if n_shifts is None else ("n_shifts", n_shifts)
    most, min_tips = whole_number(name, most, 0, n // 3), whole_number("min_tips", min_tips, 1, n)
    search = OptimumSearch(branches, noise.tolist())

    real = dimensions(space.at(values), values, space.names)
    if components is not None:
        count = min(whole_number("components", components, 1, n // 2), len(real))
    elif (count := len(real)) > n // SPECIES_PER_DIMENSION:
        count = min(n // SPECIES_PER_DIMENSION, COMPONENTS)
    scores = real.scores if count == len(real) else _leading(search, species, real.scores, count)
    nodes, start = search.shifts(scores, most, min_tips, confidence if n_shifts is None else None)
    if n_shifts is None and len(nodes) == most > 0:
        warn(f"the search stopped at {most} shifts; raise max_shifts to look for more")
    if n_shifts is not None and len(nodes) < most:
        raise InputError(f"the tree has room for {len(nodes)} shifts; lower n_shifts or min_tips")

    rise = NormalDist().inv_cdf((1 + confidence) / 2) ** 2
    if count < p:
        rise *= p / effective_dimensions(long_contrasts_first(branches, values))
    fit = search.fit(values, nodes, start, rise, covarying=count == p)
    alpha, low, high = (value / tree.height for value in fit.alpha)
    if np.isinf(high):
        warn(
            "α cannot be told from the rate: any stronger pull fits as well, with a faster rate. "
            "The shifts and the sum of the variances hold, but α and the rates do not"
        )
    regimes = np.zeros(len(tree.parents), np.int64)
    for regime, node in enumerate(nodes, 1):
        regimes[node : tree._clade_ends[node]] = regime
    return OptimumShifts(
        tree=tree,
        alpha=alpha,
        alpha_limits=(low, high),
        loglik=-fit.deviance / 2,
        _space=space,
        _nodes=np.array(nodes, np.int64),
        _regimes=regimes,
        _coefficients=fit.coefficients,
        _unscaled=fit.unscaled * tree.height,
        _rates=fit.squares / (n - len(nodes) - 1) / tree.height,
        _error=fit.error * tree.height,
        settings={
            "tip_error": bool(noise.any()),
            "n_shifts": n_shifts,
            "min_tips": min_tips,
            "components": count,
            "confidence": confidence,
        },
    )


def _leading(search: OptimumSearch, species: Species, values: Floats, count: int) -> Floats:
    """Scores on the principal axes of contrasts under the model without shifts. Chosen so, they
    leave the test of a shift its null distribution (Läuter 1996); ordinary components would not."""
    values = evened(long_contrasts_first(search.branches, values), values, EVENED)[1]
    tree, fit = species.tree, search.fit(values, [], START, covarying=False)
    lengths, scales = _core.transform_tree(search.branches, "ou", fit.alpha[0])
    error = max(fit.error, LEAST_ERROR * -np.expm1(-2 * fit.alpha[0]) / (2 * fit.alpha[0]))
    lengths[tree.tip_nodes] += error * np.array(search.noise)[tree.tip_nodes] / scales**2
    residuals = (values - fit.coefficients) / scales[:, None]
    contrasts = _core.tree_contrasts(((tree.parents, lengths), residuals, search.noise))[0]
    return linalg.product(values, _core.principal_axes(contrasts, count)[1])
