"""Coefficients with their uncertainty, and Wald inference on linear functions of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.resample import check_confidence

if TYPE_CHECKING:
    import pandas as pd

BLOCK_ENTRIES = 4_000_000

NullVector = Sequence[tuple[int, float]]
"""A direction in which the data say nothing, as (position, value). The last is the aliased one."""


def critical_value(df: Floats | float, confidence: float) -> Floats:
    """The two-sided quantile of t, which is the normal's where `df` is infinite."""
    from scipy.special import stdtrit

    check_confidence(confidence)
    return stdtrit(df, (1 + confidence) / 2)


@dataclass(frozen=True, eq=False)
class Linear:
    """Estimates of some linear functions, each with a standard error and degrees of freedom."""

    estimate: Floats
    se: Floats
    df: Floats | float

    def tests(self) -> dict[str, Floats]:
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = self.estimate / self.se
        return {"statistic": statistic, "p": 2 * stdtr(self.df, -np.abs(statistic))}

    def limits(self, confidence: float) -> tuple[Floats, Floats]:
        return self.within(critical_value(self.df, confidence))

    def within(self, critical: Floats) -> tuple[Floats, Floats]:
        """The limits of the values that a test with this critical t would not reject."""
        margin = critical * self.se
        return self.estimate - margin, self.estimate + margin


@dataclass(frozen=True, eq=False)
class Estimates:
    """Coefficients, whose covariance is `root @ root.T` plus `diagonal`.

    In that form a factor of many levels takes linear memory, and nearly collinear columns lose
    no digits.
    """

    names: tuple[str, ...]
    values: Floats
    """Zero where aliased."""
    root: Floats
    df: float | Callable[[Floats], Floats] = np.inf
    """A number, or a function from linear functions, one a row, to their degrees of freedom."""
    diagonal: Floats | float = 0.0
    null: Sequence[NullVector] = ()
    infinite: dict[int, float] = field(default_factory=dict)
    """The limit of each coefficient that has no finite estimate."""

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        values: Floats,
        covariance: Floats,
        df: float | Callable[[Floats], Floats] = np.inf,
        null: Sequence[NullVector] | None = None,
    ) -> Estimates:
        """From a covariance matrix. An aliased coefficient is NaN.

        Without `null`, whatever involves an aliased coefficient counts as not estimable.
        """
        aliased = np.isnan(values)
        covariance = np.where(aliased | aliased[:, None], 0, covariance)
        spread = np.sqrt(np.diag(covariance))
        root = np.full((len(values), 1), np.nan)
        if len(values) and np.isfinite(covariance).all():
            unit = np.where(spread > 0, spread, 1)
            variances, axes = _core.symmetric_eigen(covariance / unit / unit[:, None])
            root = spread[:, None] * axes * np.sqrt(np.maximum(variances, 0))
        null = [[(int(i), 1.0)] for i in np.flatnonzero(aliased)] if null is None else null
        return cls(tuple(names), np.where(aliased, 0, values), root, df, null=null)

    @property
    def aliased(self) -> list[int]:
        return sorted(vector[-1][0] for vector in self.null)

    @property
    def covariance(self) -> Floats:
        """The coefficients' covariance, with NaN for those that have no estimate."""
        matrix = _core.matmul(self.root, self.root.T)
        matrix[np.diag_indices_from(matrix)] += self.diagonal
        lacking = [*self.aliased, *self.infinite]
        matrix[lacking] = matrix[:, lacking] = np.nan
        return matrix

    def part(self, span: range) -> Estimates:
        """Some consecutive coefficients alone."""
        own = slice(span.start, span.stop)
        null = [[(i - span.start, x) for i, x in v] for v in self.null if v[-1][0] in span]
        return replace(
            self,
            names=self.names[own],
            values=self.values[own],
            root=self.root[own],
            diagonal=np.broadcast_to(self.diagonal, len(self.values))[own],
            null=null,
            infinite={i - span.start: x for i, x in self.infinite.items() if i in span},
        )

    def estimable(self, rows: Any) -> Any:
        """Whether the data determine each linear function."""
        known = np.ones(rows.shape[0], bool)
        if self.null:
            from scipy.sparse import csc_array

            entries = [(x, i, k) for k, vector in enumerate(self.null) for i, x in vector]
            values, *where = zip(*entries, strict=True)
            null = csc_array((values, where), shape=(len(self.values), len(self.null)))
            known[(abs(rows @ null) > 1e-6 * (abs(rows) @ abs(null))).nonzero()[0]] = False
        return known

    def variances(self, rows: Any) -> Floats:
        """The variances of linear functions, given as the rows of a dense or sparse array."""
        variances = np.zeros(rows.shape[0])
        step = max(1, BLOCK_ENTRIES // max(1, self.root.shape[1]))
        for start in range(0, len(variances), step):
            rooted = linalg.product(rows[start : start + step], self.root)
            variances[start : start + step] = np.einsum("ij,ij->i", rooted, rooted)
        return variances + rows**2 @ self.diagonal if np.any(self.diagonal) else variances

    def at(self, rows: Any, offset: Floats | float = 0.0) -> Floats:
        """Linear functions, which are NaN where the data do not determine them."""
        values = np.asarray(rows @ self.values + offset)
        values[~self.estimable(rows)] = np.nan
        return values

    def degrees_of_freedom(self, rows: Any) -> Floats | float:
        if not callable(self.df):
            return self.df
        return self.df(rows if isinstance(rows, np.ndarray) else rows.toarray())

    def apply(self, rows: Any, offset: Floats | float = 0.0) -> Linear:
        """The same, with their errors."""
        values, df = self.at(rows, offset), self.degrees_of_freedom(rows)
        return Linear(values, np.where(np.isnan(values), np.nan, np.sqrt(self.variances(rows))), df)

    def each(self) -> Linear:
        """The coefficients themselves."""
        values = self.values.copy()
        unit = np.maximum(np.abs(self.root).max(axis=1, initial=0), np.finfo(float).tiny)
        length = unit * np.linalg.norm(self.root / unit[:, None], axis=1)
        se = np.hypot(length, np.sqrt(self.diagonal))
        values[list(self.infinite)] = list(self.infinite.values())
        values[self.aliased] = se[[*self.aliased, *self.infinite]] = np.nan
        return Linear(values, se, self.df(np.eye(len(values))) if callable(self.df) else self.df)

    def table(self) -> pd.DataFrame:
        """`estimate se statistic p`, and `df` too where each coefficient has its own."""
        import pandas as pd

        each = self.each()
        columns = {"estimate": each.estimate, "se": each.se, **each.tests()}
        columns |= {"df": np.asarray(each.df)} if callable(self.df) else {}
        return pd.DataFrame(
            np.array(list(columns.values())).T, self.index(), list(columns), copy=False
        )

    def intervals(self, confidence: float) -> pd.DataFrame:
        """Wald limits, `lower` and `upper`."""
        import pandas as pd

        lower, upper = self.each().limits(confidence)
        return pd.DataFrame({"lower": lower, "upper": upper}, self.index())

    def index(self, positions: Indices | None = None) -> pd.Index:
        import pandas as pd

        index = pd.Index(self.names, name="term")
        return index if positions is None else index[positions]
