"""Comparisons among marginal means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, as_floats, id_text
from phenokit.errors import InputError, check_choice, unknown
from phenokit.model.estimates import Linear
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor
from phenokit.model.tukey import range_p

if TYPE_CHECKING:
    import pandas as pd

MAX_CONTRASTS = 100_000
RATIOS = {"log": "ratio", "logit": "odds_ratio"}


def _weights(
    levels: Sequence[str], reference: Any, custom: Mapping[str, Any] | None
) -> tuple[list[str], Any]:
    """A name for each contrast, and a sparse row of weights on the levels."""
    from scipy import sparse

    def position(level: Any) -> int:
        if id_text(level) not in levels:
            raise unknown("level", level, levels)
        return levels.index(id_text(level))

    if custom is not None:
        matrix = np.zeros((len(custom), len(levels)))
        for row, (name, given) in zip(matrix, custom.items(), strict=True):
            if not isinstance(given, Mapping):
                raise InputError(
                    f"the contrast {name!r} must give a weight by level, as {{'a': 1, 'b': -1}}"
                )
            row[[position(level) for level in given]] = as_floats(list(given.values()), repr(name))
        return [str(name) for name in custom], sparse.csr_array(matrix)
    if len(levels) < 2:
        raise InputError("contrasts need two values or more; give those of a number with at=")
    if reference is not None:
        first = np.delete(np.arange(len(levels)), position(reference))
        second = np.full_like(first, position(reference))
    elif len(levels) ** 2 > 2 * MAX_CONTRASTS:
        raise InputError(f"{len(levels):,} levels make too many pairs; name a reference= level")
    else:
        first, second = np.triu_indices(len(levels), 1)
    unit = sparse.eye_array(len(levels), format="csr")
    names = [
        f"{levels[a]} - {levels[b]}" for a, b in zip(first.tolist(), second.tolist(), strict=True)
    ]
    return names, unit[first] - unit[second]


def holm(p: Floats) -> Floats:
    """Holm's adjustment of a set of P values. A NaN is no test."""
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)


def _adjusted(linear: Linear, method: str, sets: int, levels: int) -> Floats:
    tests = linear.tests()
    if method == "tukey":
        return range_p(np.abs(tests["statistic"]) * np.sqrt(2), levels, linear.df)
    return np.concatenate([holm(p) for p in tests["p"].reshape(sets, -1)])


def contrast_table(
    predictor: Predictor,
    grid: Grid,
    reference: Any,
    custom: Mapping[str, Any] | None,
    adjust: str,
    confidence: float,
) -> pd.DataFrame:
    """Contrasts in the grid's last column, within each combination of the others."""
    import pandas as pd
    from scipy import sparse

    check_choice("adjust", adjust, ("holm", "tukey"))
    if adjust == "tukey" and not (reference is None and custom is None):
        raise InputError(
            'Tukey\'s method is for all pairs; with reference= or weights=, use adjust="holm"'
        )
    *within, column = grid.by
    levels = [id_text(level) for level in grid.values[column].tolist()]
    names, weights = _weights(levels, reference, custom)
    rows, offset = grid.rows(predictor.frame.design)
    sets = len(offset) // len(levels)
    weights = sparse.kron(sparse.eye_array(sets), weights, "csr")
    linear = predictor.estimates.apply(weights @ rows, weights @ offset)
    lower, upper = linear.limits(confidence)
    columns = {"estimate": linear.estimate, "se": linear.se, "lower": lower, "upper": upper}
    if np.isfinite(linear.df).any():
        columns["df"] = np.broadcast_to(linear.df, len(lower))
    columns |= linear.tests() | {"p_adjusted": _adjusted(linear, adjust, sets, len(levels))}
    if ratio := RATIOS.get(predictor.link):
        with np.errstate(over="ignore"):
            columns[ratio] = np.exp(linear.estimate)
            columns |= {f"{ratio}_lower": np.exp(lower), f"{ratio}_upper": np.exp(upper)}
    values = [*(grid.values[name].tolist() for name in within), names]
    index = pd.MultiIndex.from_product(values, names=[*within, "contrast"])
    return pd.DataFrame(columns, index if within else index.get_level_values(0))
