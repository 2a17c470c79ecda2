"""Folds for cross-validation. Each function gives every row's fold, as a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data import Factor, Indices, canonical_order
from phenokit.errors import InputError, check_seed, listing, whole_number


def deal_folds(order: Indices, count: int, strata: Indices | None = None) -> Factor:
    """Rows dealt to the folds in turn, in this order, and stratum by stratum if there are any."""
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    return Factor(np.argsort(order) % count, tuple(range(count)))


def row_folds(
    rows: int,
    count: Any,
    seed: int,
    ids: Sequence[Any] | None = None,
    strata: Indices | None = None,
) -> Factor:
    """Random folds of equal size. With `ids`, the order of the rows does not matter."""
    order = np.random.default_rng(check_seed(seed)).permutation(canonical_order(ids, rows))
    return deal_folds(order, whole_number("folds", count, 2, rows), strata)


def level_folds(groups: Factor, count: Any, seed: int, fewest: int = 1) -> Factor:
    """Random folds of whole levels, `fewest` or more in each; or each level alone, in order."""
    levels = len(groups.levels)
    count = whole_number("folds", count, 2, max(2, levels // fewest))
    places = np.random.default_rng(check_seed(seed)).permutation(levels)
    folds = deal_folds(np.arange(levels) if count == levels else np.argsort(places), count)
    return folds[groups.codes]


def given_folds(
    folds: Factor, groups: Factor | None = None, fewest: int = 1, unit: str = "levels"
) -> Factor:
    """The user's own folds, if each has `fewest` rows or more and none splits a group."""
    names = None if groups is None else [groups.levels[code] for code in groups.codes.tolist()]
    folds.complete("the fold", names)
    if len(folds.levels) < 2 or folds.counts.min() < fewest:
        raise InputError(f"there must be at least 2 folds, each of {fewest} records or more")
    if groups is not None and not groups.determines(folds):
        split = groups[folds.codes != folds.codes[groups.first_rows][groups.codes]].levels
        raise InputError(f"the {unit} {listing(split)} are in several folds; keep each in one")
    return folds
