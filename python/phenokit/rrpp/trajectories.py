"""Trajectory analysis: do groups change by the same amount, in the same direction and manner?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing, whole_number
from phenokit.formula import Formula
from phenokit.resample import Permutations, check_confidence, pairwise_table
from phenokit.result import Result
from phenokit.rrpp.contrasts import contrasts, terms_telling_apart
from phenokit.rrpp.pairs import pair_draws
from phenokit.rrpp.problem import Problem
from phenokit.runtime import check_pairs

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

ATTRIBUTES = ("size", "direction", "shape")


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories(Result):
    """Pairwise tests of the groups' paths.

    Attributes
    ----------
    table : DataFrame
        As in `Pairwise`, for each attribute and pair. `table.loc["size"]` has the differences in
        path length, `"direction"` the angles in radians, and `"shape"` the Procrustes distances
        between paths of three or more points.
    size : Series
        The length of each group's path.
    paths : ndarray of shape (groups, points, variables)
    groups, points : tuple of str
    null : DataFrame
        Each row of the table in each permutation; row 0 is observed.

    Notes
    -----
    A path's size is the sum of the lengths of its steps. Its direction is its first principal axis,
    pointing away from the first point. Shapes are compared after the paths are centred, scaled and
    rotated onto the mean path. By default, each pair is tested against the hypothesis that its two
    paths are parallel.

    References
    ----------
    Adams, D. C. and Collyer, M. L. (2009). A general framework for the analysis of phenotypic
    trajectories in evolutionary studies. Evolution 63, 1143–1154.
    """

    table: pd.DataFrame
    size: pd.Series
    paths: Floats
    groups: tuple[str, ...]
    points: tuple[str, ...]
    _null: Floats
    _specimens: Floats
    _codes: Indices
    _description: str

    @property
    def null(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._null, columns=self.table.index, copy=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the paths among the specimens, on the paths' first two principal components."""
        from phenokit.rrpp.plot import plot_trajectories

        return plot_trajectories(
            self.paths, self._specimens, self._codes, self.groups, self.points, ax
        )

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


def _cells(groups: Factor, points: Factor) -> Factor:
    cells, wanted = groups.cross(points), len(groups.levels) * len(points.levels)
    if len(points.levels) < 2:
        raise InputError(f"a path needs two points, but there is only {listing(points.labels)}")
    if len(cells.levels) < wanted:
        present = set(cells.labels)
        empty = [
            f"{a}:{b}"
            for a, b in product(groups.labels, points.labels)
            if f"{a}.{b}" not in present
        ]
        raise InputError(f"the cells {listing(empty)} are empty; drop that group or that point")
    return cells


def trajectories(
    problem: Problem,
    heading: str,
    groups: Any,
    points: Any,
    null: str | Formula | None,
    permutations: Permutations,
    confidence: float,
    classical: bool,
) -> Trajectories:
    import pandas as pd

    check_confidence(confidence)
    problem, response = problem.whitened_for(permutations), problem.frame.response
    factor, specimens = problem.factor(groups, "groups", modelled=True), problem.response()
    check_pairs(len(factor.levels), permutations.n)
    differing, count = terms_telling_apart(problem, factor), len(factor.levels)
    if points is None and not response.is_shape:
        raise InputError(
            "points must name the factor along the paths, or give their number of points"
        )
    if np.ndim(points) == 0 and not isinstance(points, str):
        steps = whole_number(
            "points", response.shape[0] if points is None else points, 2, specimens.shape[1]
        )
        if specimens.shape[1] % steps:
            raise InputError(
                f"the {specimens.shape[1]} variables do not divide into {steps} points"
            )
        in_variables: Callable[[Floats], Floats] = np.asarray
        cells, names = factor, tuple(str(step + 1) for step in range(steps))
        specimens, codes = specimens.reshape(problem.n * steps, -1), np.repeat(factor.codes, steps)
    else:
        problem, in_variables = problem.narrowed()
        along = problem.factor(points, "points", modelled=True)
        cells, names, codes = _cells(factor, along), along.labels, factor.codes
        differing = [term for term in terms_telling_apart(problem, along) if term in differing]
    if count < 2:
        raise InputError(
            f"there is only one group, {listing(factor.labels)}, so no pair to compare"
        )
    means = contrasts(problem, cells, None, "path", differing, null, None, permutations)
    measure = (count, len(names))
    values, settings, method = pair_draws(means, measure, factor.labels, classical)
    tested = np.split(values, 3, axis=1)[: 2 + (len(names) > 2)]
    tables = [
        pairwise_table(part, factor.labels, confidence, min_p=not classical) for part in tested
    ]
    settings["confidence"] = confidence
    return Trajectories(
        pd.concat(tables, keys=ATTRIBUTES[: len(tables)], names=["attribute"]),
        pd.Series(
            means.measured(measure)[-count:], pd.Index(factor.labels, name="group"), name="size"
        ),
        in_variables(means.observed).reshape(count, len(names), -1),
        factor.labels,
        names,
        np.hstack(tested),
        specimens,
        codes,
        f"{heading}\nPaths through {listing(names)}\n{method}",
        settings=settings,
    )
