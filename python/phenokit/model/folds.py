"""The rows that each fold of a regression's cross-validation fits, and those that it scores."""

from typing import Any

import numpy as np

from phenokit.data import Dataset, Indices, as_factor, id_text
from phenokit.errors import InputError, whole_number
from phenokit.resample import level_folds, row_folds

MOST_FOLDS, USUAL_FOLDS = 20, 10

Fold = tuple[Indices, Indices]
"""The rows to fit, and the rows to score."""


def random_folds(data: Dataset, rows: Indices, count: int | None, seed: int) -> list[Fold]:
    ids = None if data.ids is None else [data.ids[row] for row in rows.tolist()]
    folds = row_folds(len(rows), min(USUAL_FOLDS, len(rows)) if count is None else count, seed, ids)
    return [(rows[folds.codes != i], rows[folds.codes == i]) for i in range(len(folds.levels))]


def group_folds(
    data: Dataset, rows: Indices, by: str, count: int | None, seed: int, within: str | None = None
) -> tuple[list[Fold], Any]:
    """Folds that each leave out whole levels; and the level of each row that they score. With
    `within`, they leave out the cells of the two columns, and its level is the one given."""
    shown = groups = as_factor(data.array(by), repr(by))[rows].complete(repr(by))
    if within is not None:
        shown = as_factor(data.array(within), repr(within))[rows].complete(repr(within))
        groups = shown.cross(groups, ":")
    levels = len(groups.levels)
    if levels < 3:
        raise InputError(f"{by!r} has {levels} levels with a response; leaving some out needs 3")
    count = (levels if levels <= MOST_FOLDS else USUAL_FOLDS) if count is None else count
    fold = level_folds(groups, count, seed).codes
    order = np.argsort(groups.codes, kind="stable")
    scored = [order[fold[order] == i] for i in range(count)]
    labels = np.array(shown.labels, object)[shown.codes[np.concatenate(scored)]]
    return [(rows[fold != i], rows[own]) for i, own in enumerate(scored)], labels


def forward_folds(
    data: Dataset, rows: Indices, time: str, horizon: int | None, count: int | None
) -> tuple[list[Fold], Any]:
    """Folds that each predict the next times from all earlier ones; and each scored row's fold."""
    values = data.array(time)
    values = values if values.dtype.kind == "M" else data.quantity(time)
    if values.dtype.kind not in "iufM" and not getattr(values, "ordered", False):
        raise InputError(
            f"{time!r} must hold numbers, dates or ordered categories to say what is later"
        )
    times = as_factor(values, repr(time))[rows].complete(repr(time))
    total = len(times.levels)
    horizon = whole_number(
        "horizon", max(1, total // 10) if horizon is None else horizon, 1, max(1, total - 2)
    )
    most = max(1, (total - 2) // horizon)
    count = whole_number("folds", min(3, most) if count is None else count, 1, most)
    folds, labels = [], []
    for start in range(total - count * horizon, total, horizon):
        later = (times.codes >= start) & (times.codes < start + horizon)
        folds.append((rows[times.codes < start], rows[later]))
        labels += [f"after {id_text(times.levels[start - 1])}"] * int(later.sum())
    return folds, labels
