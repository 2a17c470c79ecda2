"""Disparity through time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.evolution.history import null_histories, unblocked
from phenokit.evolution.species import Species
from phenokit.resample import (
    Permutations,
    check_confidence,
    describe_permutations,
    p_values,
    resampled,
)
from phenokit.result import Result
from phenokit.runtime import check_memory
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import (
    LAMBDA,
    Transform,
    TransformSpec,
    Tree,
    describe_transform,
    pools_trees,
    tree_settings,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Splits this close, as a share of the tree's height, are at one time.
SIMULTANEOUS = 1e-9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DisparityThroughTime(Result):
    """The mean disparity of the clades alive at each time, as a share of the whole tree's.

    A curve below the null's means that clades divided the morphospace early.

    Attributes
    ----------
    table : DataFrame
        One row before the root's split and one after each: `time` as a share of the height, `age`,
        `disparity`, the null's `expected` median, and its global envelope `lower upper`.
    p : float
        The global envelope test of the whole curve, by extreme rank length.
    mdi, mdi_p : float
        The area between the curve and the null's median, and its two-sided P.

    References
    ----------
    Harmon, L. J., Schulte, J. A., Larson, A. and Losos, J. B. (2003). Tempo and mode of
    evolutionary radiation in iguanian lizards. Science 301, 961–964.

    Murrell, D. J. (2018). A global envelope test to detect non-random bursts of trait evolution.
    Methods in Ecology and Evolution 9, 1739–1748.
    """

    table: pd.DataFrame
    p: float
    mdi: float
    mdi_p: float
    _subject: str
    _transform: Transform | None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve against age, over the null's median and envelope."""
        from phenokit.evolution.plot_history import disparity_curve

        return disparity_curve(self.table, self.settings["confidence"], ax)

    def _heading(self) -> str:
        return (
            f"Disparity through time of {self._subject}\n{describe_transform(self._transform)}; "
            f"{describe_permutations(self.settings, 'simulations')}"
        )

    def _pooling_table(self) -> pd.DataFrame:
        return self._summary()

    def _summary(self) -> pd.DataFrame:
        import pandas as pd

        columns = {"statistic": [np.nan, self.mdi], "p": [self.p, self.mdi_p]}
        return pd.DataFrame(columns, ["Whole curve", "MDI"])


@pools_trees
def disparity_through_time(
    x: Any,
    tree: Tree,
    *,
    transform: TransformSpec = LAMBDA,
    confidence: float = 0.95,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> DisparityThroughTime:
    """Follow how disparity is shared within and among clades, and test the whole curve.

    A clade's disparity is the sum of the variances of its tips, living or fossil. Lineages with a
    single tip do not count.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id. Variables must share their units.
    tree : Tree or list of them
    transform : str or (str, float)
        The model of the null, as in `lm`. By default it allows for error at the tips, which raises
        the recent part of any curve. geiger's is `"brownian"`.
    confidence : float
        The chance that a curve of the null stays inside the envelope at all times.
    permutations : int or Permutations
        The number of simulated histories.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    Histories are simulated by shuffling the standardised contrasts, drawing their signs at random,
    and rebuilding the tips. That needs no covariance matrix, so there may be more variables than
    species. Error makes up more of the minor axes than of the leading ones. So if λ is estimated
    below 1, components 1, 2 to 4, 5 to 12 and the rest each get their own λ.

    **Differences from R.** geiger's envelope is pointwise, and ours is global.
    """
    import pandas as pd

    species, permutations = Species.of(superimposed(x, unaligned), tree, 4), unblocked(permutations)
    check_confidence(confidence)
    remedy = "use fewer permutations"
    check_memory("the simulated curves", 3, permutations.n + 1, len(tree), remedy=remedy)
    fitted, evolved, schedule = null_histories(species, transform, permutations)
    depths = tree.depths / tree.height
    splits = np.sort(depths[tree.ancestor_nodes])
    # Column 0 is the whole tree, before its first split.
    starts, ends = 1 + np.searchsorted(
        splits, np.array([depths[tree.parents], depths]) - SIMULTANEOUS
    )
    starts[0] = 0
    times = np.append(0, splits)
    curves = resampled(_core.disparity_curves, evolved, [starts, ends], schedule)[:, : len(times)]
    table = {"time": times, "age": tree.height * (1 - times), "disparity": curves[0]}
    null, p, mdi, mdi_p = _tested(curves, times, confidence)
    return DisparityThroughTime(
        table=pd.DataFrame(table | null),
        p=p,
        mdi=mdi,
        mdi_p=mdi_p,
        _subject=species.describe(),
        _transform=fitted,
        settings=permutations.settings | tree_settings(tree, fitted) | {"confidence": confidence},
    )


def _tested(
    curves: Floats, times: Floats, confidence: float
) -> tuple[dict[str, Any], float, float, float]:
    if len(curves) == 1:
        return dict.fromkeys(["expected", "lower", "upper"], np.nan), np.nan, np.nan, np.nan
    expected, shares = np.median(curves[1:], axis=0), _core.curve_p_values(curves)
    usual = curves[shares > 1 - confidence + 1e-12]
    areas = np.asarray(np.trapezoid(curves - expected, times, axis=1))
    tails = p_values(np.column_stack([areas, -areas]))
    null = {"expected": expected, "lower": usual.min(axis=0), "upper": usual.max(axis=0)}
    return null, float(shares[0]), float(areas[0]), min(2 * float(tails.min()), 1.0)
