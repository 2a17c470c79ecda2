"""Tables of predicted breeding values, whose network is that of the genetic covariance.

Predictions are shrunken and borrow from each other, so their own correlations mislead. Such a table
carries posterior draws of the covariance in its `attrs`, as text, which pandas keeps through
selection, renaming, arithmetic, sorting, pickling and Parquet. CSV files and arrays lose that.
So the values also bear a mark in bits below their ninth digit, by which the loss is noticed.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phenokit import linalg
from phenokit.data import Floats, is_pandas
from phenokit.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

PREDICTED, POSTERIOR = "predicted_breeding_values", "genetic_posterior"
MAX_DRAWS = 1000
MARK, MARK_SHIFT = 0xA5, 12
"""A byte of each value's mantissa. The bits below it take the rounding of a text file."""
ROUNDING = 0.01
"""How far a column may have moved, in standard deviations."""
REMEDY = (
    "pass the frame from decorrelated() of one fit of all the traits; you may select, rename and "
    "rescale its columns, and keep it with to_pickle or to_parquet"
)


class _Link(str):
    """From predictions to their fit, which draws only when asked. In a file it is mere text."""

    values: Floats
    lines: pd.Index
    recorded: NDArray[np.bool_]
    draws: Callable[[], Floats]

    def __deepcopy__(self, memo: Any) -> _Link:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def as_predictions(table: Any, recorded: NDArray[np.bool_], draws: Callable[[], Floats]) -> Any:
    """A fit's breeding values, of which the `recorded` rows tell of the covariance in `draws`."""
    link = _Link("GBLUP")
    link.values = table.to_numpy(copy=True).reshape(len(table), -1)
    link.lines, link.recorded, link.draws = table.index, recorded, draws
    table.attrs[PREDICTED] = link
    return table


def hand_on(source: Any, values: Floats, independent: pd.DataFrame) -> pd.DataFrame:
    """The decorrelated `values` of `source`, with what is known of them if they are predictions."""
    if not is_pandas(source) or PREDICTED not in source.attrs:
        return independent
    with suppress(InputError):
        names = list(independent.columns)
        if len(names) > 1 and (draws := genetic_draws(source, values, names)) is not None:
            return with_posterior(independent, draws)
    independent.attrs[PREDICTED] = str(source.attrs[PREDICTED])
    return independent


def _encode(values: Floats) -> str:
    return b64encode(values.astype("<f8").tobytes()).decode()


def _decode(text: str, *shape: int) -> Floats:
    return np.frombuffer(b64decode(text), "<f8").reshape(-1, *shape)


def _thinned(draws: Floats) -> Floats:
    return draws[np.linspace(0, len(draws) - 1, min(len(draws), MAX_DRAWS), dtype=int)]


def with_posterior(table: pd.DataFrame, draws: Floats) -> pd.DataFrame:
    """Decorrelated predictions, with draws of their traits' genetic covariance."""
    kept = MARK_SHIFT + 8
    bits = table.to_numpy(np.float64).view(np.int64) >> kept << kept
    marked = table.copy()
    marked[:] = (bits | (2 * MARK + 1) << (MARK_SHIFT - 1)).view(np.float64)
    rows = _encode(marked.to_numpy())
    posterior = {"traits": table.shape[1], "rows": rows, "draws": _encode(_thinned(draws))}
    marked.attrs[POSTERIOR] = posterior
    return marked


def _refuse_marked(values: Floats, names: list[str]) -> None:
    first = np.sort(values[:32], axis=0)
    is_new = np.diff(first, axis=0, prepend=np.nan) != 0
    marked = (is_new & ((first.view(np.int64) >> MARK_SHIFT) & 0xFF == MARK)).sum(axis=0)
    if len(columns := np.flatnonzero(marked > max(4, len(first) / 2))):
        raise InputError(
            f"the columns {listing([names[j] for j in columns])} come from decorrelated(), but "
            "have lost the uncertainty of their genetic covariance, as in a CSV file, an array or "
            f"a merge, and without it most edges would be false; {REMEDY}"
        )


def _matching(values: Floats, names: list[str], original: Floats) -> Floats:
    """The matrix that takes the `original` columns to these, which are known by their values."""
    if len(values) != len(original):
        raise InputError(
            f"the genetic covariance rests on all {len(original)} rows of the fit, and "
            f"{len(values)} are here; to leave lines out, fit the model without their records"
        )
    new, old = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (values, original))
    either = np.hstack([old, -old])
    ranked = np.sort(either, axis=0)
    gaps = np.array([np.abs(ranked.T - np.sort(column)).max(axis=1) for column in new.T])
    chosen = gaps.argmin(axis=1)
    strange = gaps.min(axis=1) > ROUNDING
    if not strange.any():
        moved = new.T @ new - either[:, chosen].T @ either[:, chosen]
        strange = np.abs(moved).max(axis=0) > 2 * ROUNDING * len(new)
    if strange.any():
        raise InputError(
            f"the columns {listing([names[j] for j in np.flatnonzero(strange)])} are not one "
            f"fit's predictions, so their genetic covariance is unknown; {REMEDY}"
        )
    scales = np.diag(1 / original.std(axis=0))
    return np.hstack([scales, -scales])[:, chosen] * values.std(axis=0)


def genetic_draws(data: Any, values: Floats, names: list[str]) -> Floats | None:
    """The draws of these columns' genetic covariance; None for ordinary data."""
    attrs = data.attrs if is_pandas(data) else {}
    if isinstance(link := attrs.get(PREDICTED), _Link) and link.values.shape[1] > 1:
        rows = link.recorded | link.lines.isin(data.index)
        change = _matching(values, names, link.values[rows])
        return change.T @ _thinned(link.draws()) @ change
    if link is not None:
        raise InputError(
            "these are predicted breeding values, which join most pairs of independent traits if "
            f"they are taken for data; {REMEDY}"
        )
    if (stored := attrs.get(POSTERIOR)) is None:
        _refuse_marked(values, names)
        return None
    traits = stored["traits"]
    change = _matching(values, names, _decode(stored["rows"], traits))
    return change.T @ _decode(stored["draws"], traits, traits) @ change


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The uncertainty of a scatter matrix that is the mean of `draws`."""

    lines: int
    rows: int
    """The independent rows that would give the best known covariance its precision."""
    draws: Floats

    @classmethod
    def of(cls, covariances: Floats, lines: int) -> Uncertainty:
        mean, size = covariances.mean(axis=0), covariances.shape[1]
        wishart = np.outer(mean.diagonal(), mean.diagonal()) + mean**2
        best = (wishart / covariances.var(axis=0))[np.tril_indices(size, -1)].max()
        rows = max(round(min(best + 1, lines)), size + 3)
        return cls(lines, rows, covariances * (rows - 1))

    @cached_property
    def errors(self) -> Floats:
        """The error is a sum of these matrices, each times an independent standard normal."""
        down, across = np.tril_indices(self.draws.shape[1])
        deviations = (self.draws - self.draws.mean(axis=0))[:, down, across]
        triangle = linalg.qr(deviations / np.sqrt(len(self.draws) - 1))[1]
        errors = np.empty((len(triangle), *self.draws.shape[1:]))
        errors[:, down, across] = errors[:, across, down] = triangle
        return errors

    def standard_errors(self, function: Callable[[Floats], Floats]) -> Floats:
        """Standard errors of a function of the scatter matrix, by the delta method."""
        scatter, step = self.draws.mean(axis=0), 1e-6
        centre = function(scatter)
        squares = ((function(scatter + step * error) - centre) ** 2 for error in self.errors)
        return np.sqrt(sum(squares, np.zeros_like(centre))) / step
