"""A linear model's tests, pooled by Rubin's rule for several degrees of freedom.

The mean P would not do. Whatever a wrong tree or an imputation adds to an effect lengthens it in
every variant, so with many variables all of them would be significant together. The effects'
spread among the variants is therefore taken out of the statistic and added to its null (Li,
Raghunathan and Rubin 1991).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.formula import Design, coded_for
from phenokit.resample import Permutations, Pooled, effect_sizes, p_values, pooled_from, under_each
from phenokit.rrpp.fit import LinearModel
from phenokit.rrpp.hypotheses import term_tests
from phenokit.rrpp.penalised import PARTS
from phenokit.rrpp.strata import stratum_of


def _effects(fit: LinearModel, settings: Mapping[str, Any]) -> list[Floats]:
    """Each term's effect, scaled so that a row's squares sum to 1 under its null, on average."""
    problem, type, none = fit._problem, settings.get("type", 2), Permutations(0)
    design, effects = coded_for(problem.design, type), []
    for test in term_tests(problem, type, none, settings.get("error")):
        stratum = stratum_of(problem, test, none, design)
        assert stratum is not None
        solution, term = stratum.solution, stratum.hypothesis(*test.positions(design)).term
        noise = np.sqrt(solution.rss / solution.df_residual)
        effects.append(_core.matmul(term, solution.effects) / noise)
    return effects


def _parts(test: Callable[[LinearModel], Any], fit: LinearModel) -> tuple[Any, list[Floats]]:
    """A test's result, and as arrays its table, its draws and each term's effect."""
    found = test(fit)
    table = found.table.select_dtypes("number").to_numpy(np.float64)
    return found, [table, found._null, *_effects(fit, found.settings)]


def _flat(answer: Callable[[Any], tuple[Any, list[Floats]]], variant: Any) -> Floats:
    return np.concatenate(answer(variant)[1], axis=None)


def _spreads(name: str, found: Any, design: Design, effects: list[Floats]) -> Floats:
    """For each tested row, the variance of its effect among the variants, over that within."""
    df = np.array([x.shape[1] for x in effects])
    spreads = np.array([x.var(axis=0).sum() for x in effects]) / df.clip(1)
    if name == "test_coefficients":
        terms = zip(design.terms, spreads, strict=True)
        of_column = {design.columns[i]: x for term, x in terms for i in design.span(term)}
        return np.array([of_column.get(row, spreads.max(initial=0)) for row in found.table.index])
    if name == "pairwise":
        grouped = [any(x in design.factors for x in term) for term in design.terms]
        return np.full(len(found.table), (spreads[grouped] if any(grouped) else spreads).max())
    return np.append(spreads, spreads @ df / max(df.sum(), 1)) if name == "manova" else spreads


def _as_squares(name: str, found: Any, draws: Floats) -> Floats:
    """The draws on a scale that grows as the square of the effect."""
    if name != "manova":
        return draws if name == "anova" else draws**2
    statistic, table = found.settings["statistic"], found.table
    roots = 1 if statistic == "roy" else np.minimum(table["df"], table["components"]).to_numpy()
    return PARTS[statistic][1]((-np.log(draws) if statistic == "wilks" else draws) / roots)


def pooled_test(
    answer: Callable[..., Any],
    variants: Sequence[Any],
    noun: str,
    first: LinearModel,
    name: str,
    test: Callable[[LinearModel], Any],
) -> Pooled:
    """The `test` that is a fit's method `name`. `answer(question, variant)` asks another fit."""
    found, parts = _parts(test, first)
    measure = partial(_flat, partial(answer, partial(_parts, test)))
    rows = under_each(measure, variants, noun, np.concatenate(parts, axis=None))
    blocks = np.split(rows, np.cumsum([x.size for x in parts])[:-1], axis=1)
    tables, draws, *effects = (
        block.reshape(len(rows), *x.shape) for block, x in zip(blocks, parts, strict=True)
    )
    pooled, count = pooled_from(found, tables, noun), len(variants)
    of_variances = name == "pairwise" and "null" not in found.settings
    if count == 1 or draws.shape[1] == 1 or not effects or of_variances:
        return pooled
    spreads = _spreads(name, found, first._problem.design, effects)
    with np.errstate(divide="ignore", invalid="ignore"):
        squares = _as_squares(name, found, draws)
        squares = squares / squares[:, 1:].mean(axis=1, keepdims=True)
    observed = squares[:, 0].mean(axis=0)
    growth = 1 + spreads * (count + 1) / (count - 1)
    squares[:, 0] = np.maximum(observed - spreads, 1e-3 * observed) / growth
    measures: dict[str, Callable[[Floats], Floats]] = {
        "z": lambda x: effect_sizes(x).z,
        "p": p_values,
        "p_adjusted": partial(p_values, adjusted=True),
    }
    table, tested = pooled.table, np.flatnonzero(np.isfinite(squares).all(axis=(0, 1)))
    for column in (x for x in measures if x in table and tested.size):
        values = np.mean([measures[column](x[:, tested]) for x in squares], axis=0)
        table.iloc[tested, list(table).index(column)] = values
    return replace(pooled, table=table)
