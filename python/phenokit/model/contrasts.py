"""Comparisons among marginal means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Floats, Indices, as_floats, comparable, id_text
from phenokit.errors import InputError, check_choice, unknown
from phenokit.model.back_transform import log_response
from phenokit.model.estimates import Linear
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor, warn_of_undetermined
from phenokit.model.tukey import range_p, range_quantile
from phenokit.resample import check_confidence, letter_display

if TYPE_CHECKING:
    import pandas as pd

MAX_CONTRASTS = 100_000
RATIOS = {"log": "ratio", "logit": "odds_ratio"}

Adjust = Literal["holm", "tukey", "bonferroni", "none"]


def _weights(
    levels: Sequence[str], reference: Any, custom: Mapping[str, Any] | None
) -> tuple[list[str], Any]:
    """A name for each contrast, and a sparse row of weights on the levels."""
    from scipy import sparse

    def position(level: Any) -> int:
        if (label := comparable([level], levels)[0]) not in levels:
            raise unknown("level", level, levels)
        return levels.index(label)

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
        raise InputError(
            f"{len(levels):,} levels make too many pairs; choose some with at=, or ask contrasts() "
            "for a reference= level"
        )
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


def _by_counting(p: Floats, method: Adjust, level: float) -> tuple[Floats, Floats]:
    """The adjusted P of one set of tests, and the error rate that each one's limits get.

    Holm's method has no limits of its own. They are Bonferroni's, but where only a later step
    rejects, they have that step's rate.
    """
    count = 1 if method == "none" else max(int(np.isfinite(p).sum()), 1)
    single, rates = np.minimum(p * count, 1), np.full(len(p), level / count)
    if method != "holm":
        return single, rates
    adjusted = holm(p)
    later = (adjusted < level) & (single >= level)
    rates[later] = level / (count - np.searchsorted(np.sort(p), p[later]))
    return adjusted, rates


def _adjusted(
    linear: Linear, method: Adjust, sets: Indices, confidence: float
) -> tuple[Floats, Floats]:
    """Each contrast's adjusted P among those of its set, and the t at which its limits lie."""
    from scipy.special import stdtrit

    tests, df = linear.tests(), np.broadcast_to(linear.df, len(sets))
    if method != "tukey":
        each = np.split(tests["p"], np.flatnonzero(np.diff(sets)) + 1)
        adjusted, rates = np.hstack([_by_counting(p, method, 1 - confidence) for p in each])
        return adjusted, -stdtrit(df, rates / 2)
    # The means that can be compared, from the number of their pairs.
    pairs = np.bincount(sets, np.isfinite(tests["p"]))[sets]
    means = np.maximum(np.ceil(0.5 + np.sqrt(0.25 + 2 * pairs)), 2).astype(np.int64)
    adjusted, critical = np.full((2, len(sets)), np.nan)
    for count in np.unique(means).tolist():
        own = (means == count) & np.isfinite(tests["p"])
        adjusted[own] = range_p(np.abs(tests["statistic"][own]) * 2**0.5, count, df[own])
        critical[own] = range_quantile(1 - confidence, count, df[own]) / 2**0.5
    return adjusted, critical


def ratio_of(predictor: Predictor) -> tuple[str, float] | None:
    """The name of the ratio that a contrast is the logarithm of, and the log of the base."""
    if predictor.link in RATIOS:
        return RATIOS[predictor.link], 1.0
    logged = predictor.link == "identity" and log_response(predictor.frame.design.formula)
    return ("ratio", logged[0]) if logged else None


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Contrasts in a grid's last column, in one set for each combination of the others."""

    grid: Grid
    names: list[str]
    sets: Indices
    weights: Any
    """On the grid's rows."""
    linear: Linear
    adjusted: Floats
    critical: Floats
    confidence: float

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        grid: Grid,
        adjust: Adjust,
        confidence: float,
        reference: Any = None,
        custom: Mapping[str, Any] | None = None,
    ) -> Comparisons:
        from scipy import sparse

        check_choice("adjust", adjust, ("holm", "tukey", "bonferroni", "none"))
        check_confidence(confidence)
        if reference is not None and custom is not None:
            raise InputError("give reference= or weights=, not both")
        if adjust == "tukey" and not (reference is None and custom is None):
            raise InputError(
                'Tukey\'s method is for all pairs; with reference= or weights=, use adjust="holm"'
            )
        levels = [id_text(level) for level in grid.values[grid.by[-1]].tolist()]
        names, weights = _weights(levels, reference, custom)
        count = len(grid.present) // len(levels)
        if count * len(names) > 20 * MAX_CONTRASTS:
            raise InputError(f"that makes {count * len(names):,} contrasts; choose levels with at=")
        weights = sparse.kron(sparse.eye_array(count), weights, "csr")
        kept = np.flatnonzero(abs(weights) @ ~grid.present == 0)
        if not len(kept):
            raise InputError(
                f"those levels of {grid.by[-1]!r} never occur together, because the factors are "
                "nested; leave the inner one out of by= and at="
            )
        weights = weights[kept][:, np.flatnonzero(grid.present)]
        rows, offset = grid.rows(predictor.frame.design)
        linear = predictor.functions(weights @ rows, weights @ offset)
        sets, own = np.divmod(kept, len(names))
        found = _adjusted(linear, adjust, sets, confidence)
        return cls(grid, [names[i] for i in own], sets, weights, linear, *found, confidence)

    def table(self, ratio: tuple[str, float] | None) -> pd.DataFrame:
        import pandas as pd

        linear, grid = self.linear, self.grid
        warn_of_undetermined(linear.estimate)
        lower, upper = linear.within(self.critical)
        columns = {"estimate": linear.estimate, "se": linear.se, "lower": lower, "upper": upper}
        if np.isfinite(linear.df).any():
            columns["df"] = np.broadcast_to(linear.df, len(lower))
        columns |= linear.tests() | {"p_adjusted": self.adjusted}
        if ratio:
            name, rate = ratio
            with np.errstate(over="ignore"):
                ends = np.sort(np.exp(rate * np.array([lower, upper])), axis=0)
                columns[name] = np.exp(rate * linear.estimate)
            columns |= {f"{name}_lower": ends[0], f"{name}_upper": ends[1]}
        if not (within := grid.by[:-1]):
            return pd.DataFrame(columns, pd.Index(self.names, name="contrast"))
        places = zip(within, np.unravel_index(self.sets, grid.shape[:-1]), strict=True)
        values = [*(grid.values[name][own].tolist() for name, own in places), self.names]
        return pd.DataFrame(columns, pd.MultiIndex.from_arrays(values, names=[*within, "contrast"]))

    def letters(self) -> list[str]:
        """For each of the grid's rows, given all pairs. A mean that has no test gets none."""
        pairs = self.weights.nonzero()[1].reshape(-1, 2)
        tested = np.isfinite(self.adjusted)
        marks = np.full(self.weights.shape[1], "a", object)
        marks[pairs.ravel()] = ""
        for own in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(self.sets)) + 1):
            means = np.unique(pairs[own[tested[own]]])
            among = own[np.isin(pairs[own], means).all(axis=1)]
            marks[means] = letter_display(len(means), ~(self.adjusted[among] < 1 - self.confidence))
        return list(marks)
