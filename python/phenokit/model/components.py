"""Variance components as tables, and as quantities whose likelihood can be profiled."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.model.grouping import Grouping
from phenokit.model.residual import RESIDUAL
from phenokit.model.terms import RandomStructure

if TYPE_CHECKING:
    import pandas as pd


def effect_index(structure: RandomStructure, *, residual: bool = True) -> pd.MultiIndex:
    import pandas as pd

    pairs = [(g.name, effect) for g in structure for effect in g.effects]
    columns = list(zip(*pairs, *[(RESIDUAL, "")] * residual, strict=True)) or [(), ()]
    # `from_tuples` would take half as long as a small fit.
    levels = [sorted(set(column)) for column in columns]
    codes = [list(map(own.index, column)) for own, column in zip(levels, columns, strict=True)]
    return pd.MultiIndex(levels, codes, names=["group", "effect"], verify_integrity=False)


def variance_table(
    structure: RandomStructure, covariances: list[Floats], residual: float | None
) -> pd.DataFrame:
    """`variance` and `sd` of each effect of each grouping, and of any residual."""
    import pandas as pd

    variances = np.concatenate([*map(np.diag, covariances), [] if residual is None else [residual]])
    index = effect_index(structure, residual=residual is not None)
    return pd.DataFrame({"variance": variances, "sd": np.sqrt(variances)}, index)


def by_grouping(structure: RandomStructure, matrices: list[Floats]) -> dict[str, pd.DataFrame]:
    """One square table for each grouping."""
    import pandas as pd

    pairs = zip(structure, matrices, strict=True)
    return {g.name: pd.DataFrame(matrix, list(g.effects), list(g.effects)) for g, matrix in pairs}


def by_level(structure: RandomStructure, values: list[Floats]) -> dict[str, pd.DataFrame]:
    """For each grouping, one row a level and one column an effect."""
    import pandas as pd

    return {
        g.name: pd.DataFrame(x, pd.Index(g.labels, name=g.term.group), list(g.effects))
        for g, x in zip(structure, values, strict=True)
    }


def correlations_of(covariance: Floats) -> Floats:
    """NaN where a variance is zero."""
    spread = np.sqrt(np.diag(covariance))
    return np.clip(
        covariance
        / np.where(spread > 0, spread, np.nan)
        / np.where(spread > 0, spread, np.nan)[:, None],
        -1,
        1,
    )


def describe_terms(structure: RandomStructure, covariances: list[Floats]) -> list[str]:
    """A line for each grouping."""
    lines = []
    for g, covariance in zip(structure, covariances, strict=True):
        parts = [
            f"{x} {sd:.4g}" for x, sd in zip(g.effects, np.sqrt(np.diag(covariance)), strict=True)
        ]
        known = f", {g.known.description}" if g.known else ""
        line = f"{g.name} ({len(g.factor.levels)} levels{known}): SD of {', '.join(parts)}"
        if g.sizes == [2] and np.isfinite(correlation := correlations_of(covariance)[0, 1]):
            line += f"; correlation {correlation:.3f}"
        if g.loads:
            line += f"; {len(g.loads)} common factor{'s' * (len(g.loads) > 1)}"
        lines.append(line)
    return lines + (structure.residual.describe() if structure.residual else [])


def correlation_table(structure: RandomStructure, theta: Floats) -> pd.DataFrame:
    """The `estimate` of each parameter of each correlation in time or space."""
    import pandas as pd

    rows = [
        (group, name, float(points.reported(i, theta[places[i]])))
        for group, points, places in structure.correlated
        for i, name in enumerate(points.names)
    ]
    return pd.DataFrame(rows, columns=["group", "parameter", "estimate"]).set_index(
        ["group", "parameter"]
    )


def principal_loadings(grouping: Grouping, factor: Floats) -> Floats:
    """From a grouping's block of Λ: uncorrelated columns, the largest first, with positive sums."""
    raw = (grouping.transform @ factor)[grouping.loaded, len(grouping.effects) :]
    loadings = raw @ linalg.eigh(raw.T @ raw)[1][:, ::-1] / np.sqrt(grouping.scale)
    return np.asarray(loadings * np.where(loadings.sum(axis=0) < 0, -1, 1))


def mean_variances(structure: RandomStructure, theta: Floats) -> Floats:
    """What each grouping adds to the variance of an average row, relative to the residual."""
    each = [np.square(x).sum(axis=(-1, -2)) for x in structure.factors(theta)]
    return np.stack(each, axis=-1) if each else theta[..., :0]


def share_table(groupings: list[str], variances: Floats) -> pd.DataFrame:
    """`variance` and `share`, of the fixed effects, each grouping and the residual."""
    import pandas as pd

    index = pd.Index(["Fixed effects", *groupings, RESIDUAL], name="component")
    return pd.DataFrame({"variance": variances, "share": variances / variances.sum()}, index)


def r_squared(table: pd.DataFrame) -> pd.Series:
    """`marginal` and `conditional`, from a `share_table`."""
    import pandas as pd

    shares = table["share"].to_numpy()
    return pd.Series({"marginal": shares[0], "conditional": 1 - shares[-1]}, name="r2")


@dataclass(frozen=True, eq=False)
class Quantity:
    """a / √(bc) for three quadratic forms in `theta` with a 1 appended; see the core's."""

    forms: Floats
    absolute: bool
    range: tuple[float, float]
    scale: float


class Quantities:
    """The quantities of a fit. A variance is a multiple of the estimated residual variance."""

    def __init__(self, structure: RandomStructure, theta: Floats) -> None:
        self.structure, self.point = structure, np.append(theta, 1)
        self.one = np.diag(np.arange(len(self.point)) == len(theta)).astype(float)
        # Each grouping's Λ for each parameter set to one in turn.
        self.slopes = structure.factors(np.eye(len(self.point), len(theta)))

    def _at_estimate(self, form: Floats) -> float:
        return float(self.point @ form @ self.point)

    def _covariance(self, grouping: int, i: int, j: int) -> Floats:
        own = self.structure.groupings[grouping]
        raw = own.transform @ self.slopes[grouping]
        form = raw[:, i] @ raw[:, j].T / own.scale
        return (form + form.T) / 2

    def _levels(self, grouping: int) -> int:
        return len(self.structure.groupings[grouping].factor.levels)

    def residual(self) -> Quantity:
        return Quantity(np.stack([self.one] * 3), True, (0, np.inf), self.structure.rows**-0.5)

    def variance(self, grouping: int, i: int) -> Quantity:
        form, levels = self._covariance(grouping, i, i), self._levels(grouping)
        sampling = np.diag(form).max() * levels / self.structure.rows
        scale = (self._at_estimate(form) + sampling) / np.sqrt(2 * levels)
        return Quantity(np.stack([form, self.one, self.one]), True, (0, np.inf), scale)

    def correlation(self, grouping: int, i: int, j: int) -> Quantity:
        forms = np.stack([self._covariance(grouping, *pair) for pair in ((i, j), (i, i), (j, j))])
        a, b, c = map(self._at_estimate, forms)
        scale = (1.01 - a * a / (b * c)) / np.sqrt(4 * self._levels(grouping))
        return Quantity(forms, False, (-1, 1), scale)

    def share(self, grouping: int) -> Quantity:
        """A share of the random and residual variance of an average row."""
        forms = [np.einsum("aij,bij->ab", slopes, slopes) for slopes in self.slopes]
        total, levels = sum(forms, self.one), self._levels(grouping)
        share = self._at_estimate(forms[grouping]) / self._at_estimate(total)
        scale = (1 - share) * (share + levels / self.structure.rows) / np.sqrt(4 * levels)
        return Quantity(np.stack([forms[grouping], total, total]), False, (0, 1), scale)

    def parameter(self, position: int, bounds: tuple[float, float]) -> Quantity:
        """An entry of `theta` itself."""
        form = np.zeros(self.one.shape)
        form[position, -1] = form[-1, position] = 0.5
        return Quantity(
            np.stack([form, self.one, self.one]), False, bounds, self.structure.rows**-0.5
        )

    def correlated_pairs(self) -> list[tuple[int, int, int]]:
        return [
            (g, i, j)
            for g, grouping in enumerate(self.structure)
            for run in grouping.runs
            for i, j in combinations(range(run.start, run.stop), 2)
        ]
