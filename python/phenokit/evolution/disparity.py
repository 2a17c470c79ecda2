"""The disparity of groups, with bootstrap limits and rarefaction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Factor, Floats, as_factor, canonical_order, following_rows, in_order_of
from phenokit.errors import InputError, check_choice, listing, warn, whole_number
from phenokit.evolution.history import narrowed
from phenokit.ordination import centered, observe
from phenokit.resample import (
    Permutations,
    as_permutations,
    check_confidence,
    describe_permutations,
    resampled,
)
from phenokit.result import Result
from phenokit.runtime import check_memory, one_job
from phenokit.shape import Unaligned, superimposed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METRICS = {"variance": "Sum of variances", "distance": "Mean distance", "range": "Sum of ranges"}
# Smaller groups have too few different bootstrap samples.
FEWEST = 5
CURVE_POINTS = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDisparity(Result):
    """How widely each group spreads.

    Attributes
    ----------
    table : DataFrame
        One row a group: `n disparity lower upper rarefied`. The limits are of a studentised
        bootstrap, and `rarefied` is the mean of subsamples of one size.
    rarefaction : DataFrame
        One row a group and size: the `mean` of subsamples, and the `lower upper` of their spread.

    References
    ----------
    Foote, M. (1992). Rarefaction analysis of morphological and taxonomic diversity. Paleobiology
    18, 1–16.
    """

    table: pd.DataFrame
    rarefaction: pd.DataFrame

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each group's disparity with its limits."""
        from phenokit.evolution.plot_history import group_disparity

        return group_disparity(self.table, METRICS[self.settings["metric"]], ax)

    def plot_rarefaction(self, ax: Axes | None = None) -> Axes:
        """Draw each group's disparity against the size of the subsample."""
        from phenokit.evolution.plot_history import rarefaction_curves

        return rarefaction_curves(self.rarefaction, METRICS[self.settings["metric"]], ax)

    def _heading(self) -> str:
        settings = self.settings
        limits = f"{settings['confidence']:.0%} limits"
        if settings["metric"] == "range":
            limits = "no limits, since a range grows with its sample"
        return (
            f"{METRICS[settings['metric']]}, with {limits}; rarefied to {settings['rarefy']}\n"
            f"{describe_permutations(settings, 'samples')}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


@one_job
def disparity(
    x: Any,
    groups: Any = None,
    *,
    metric: str = "variance",
    rarefy: int | None = None,
    confidence: float = 0.95,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> GroupDisparity:
    """Measure each group's spread, with bootstrap limits and at a common sample size.

    The rows count as a random sample of their group. To test differences, or to remove covariates
    or a tree first, use `lm(...).disparity`.

    Parameters
    ----------
    x : Alignment, frame or array_like
        One row a specimen or species. Variables must share their units.
    groups : one label a row, optional
        Matched by id.
    metric : {"variance", "distance", "range"}
        The sum of variances, with divisor n − 1; the mean distance between two rows; or the sum of
        ranges along the principal axes of all rows. Only the last depends on the sample's size.
    rarefy : int, optional
        The common size. By default, that of the smallest group.
    confidence : float
    permutations : int or Permutations
        The number of bootstrap samples, and of subsamples.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    A bootstrap sample never pairs a row with its own copy, which with many variables would put the
    whole interval below the estimate. The sum of ranges has no limits: compare its `rarefied`
    values. Rarefaction draws subsamples without replacement, at up to 30 sizes.
    """
    import pandas as pd

    check_choice("metric", metric, METRICS)
    check_confidence(confidence)
    x, permutations = superimposed(x, unaligned), as_permutations(permutations)
    if permutations.blocks is not None or not permutations.n:
        raise InputError(
            "disparity draws samples of whole groups; give a number of them, no blocks"
        )
    data = observe(x)
    factor = Factor.single(len(data))
    if groups is not None:
        labels = in_order_of(data.ids, len(data), following_rows(x, groups), "groups")
        factor = as_factor(labels, "groups").complete("the group", data.ids)
    counts, names = factor.counts, np.array(factor.labels, object)
    if (counts < 2).any():
        raise InputError(f"{listing(names[counts < 2])} have one row and no spread; drop them")
    if (counts < FEWEST).any() and metric != "range":
        warn(f"{listing(names[counts < FEWEST])} have fewer than {FEWEST} rows, and get no limits")
    rarefy = whole_number("rarefy", counts.min() if rarefy is None else rarefy, 2, counts.max())
    order = canonical_order(data.ids, len(data))
    values = centered(data)[1][order]
    values = _core.principal_axes(values)[0] if metric == "range" and values.any() else values

    rows, curves = [], []
    tails = (1 - confidence) / 2, (1 + confidence) / 2
    for code, count in enumerate(counts.tolist()):
        own = _prepared(values[factor.codes[order] == code], metric)
        # Groups of one size must not share their samples.
        draws = replace(permutations, seed=(permutations.effective_seed + code) % 2**31)
        spaced = np.geomspace(2, count, CURVE_POINTS).round().astype(int)
        sizes = sorted({*spaced.tolist(), min(rarefy, count)})
        found = resampled(_core.resampled_disparity, own, metric, sizes, draws.schedule(count))
        lower, upper = np.quantile(found[1:], tails, axis=0)
        means = pd.Series(found[1:].mean(axis=0), pd.Index(sizes, name="size"))
        curves.append(pd.DataFrame({"mean": means, "lower": lower, "upper": upper}))
        limits = _limits(own, metric, draws, tails)
        rows.append([count, found[0, -1], *limits, means.get(rarefy, np.nan)])
    columns = ["n", "disparity", "lower", "upper", "rarefied"]
    return GroupDisparity(
        table=pd.DataFrame(rows, pd.Index(names, name="group"), columns),
        rarefaction=pd.concat(curves, keys=list(names), names=["group"]),
        settings=permutations.settings
        | {"metric": metric, "rarefy": rarefy, "confidence": confidence},
    )


def _prepared(values: Floats, metric: str) -> Floats:
    """A group's centred rows or, for their mean distance, all their distances."""
    values = _core.center(values)[1]
    if metric != "distance":
        return values if metric == "range" else narrowed(values)
    n = len(values)
    check_memory(f"the distances among {n:,} rows", 3, n, n, remedy="use metric='variance'")
    products = linalg.product(values, values.T)
    return np.sqrt((np.add.outer(products.diagonal(), products.diagonal()) - 2 * products).clip(0))


def _limits(own: Floats, metric: str, draws: Permutations, tails: tuple[float, float]) -> Floats:
    """By the bootstrap of the studentised logarithm."""
    if metric == "range" or len(own) < FEWEST or not own.any():
        return np.full(2, np.nan)
    schedule = draws.schedule(len(own), bootstrap=True)
    estimates, errors = resampled(_core.resampled_disparity, own, metric, None, schedule).T
    usable = np.isfinite(errors) & (estimates > 1e-9 * estimates[0]) & (errors > 1e-9 * estimates)
    if not usable[0] or usable.sum() < 2:
        return np.full(2, estimates[0])
    estimates, errors = estimates[usable], errors[usable] / estimates[usable]
    pivots = np.log(estimates[1:] / estimates[0]) / errors[1:]
    return estimates[0] * np.exp(-np.quantile(pivots, tails[::-1]) * errors[0])
