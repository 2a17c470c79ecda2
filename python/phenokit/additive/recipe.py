"""From a formula, data and penalties to a fitted model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from phenokit.additive.estimation import Estimation
from phenokit.additive.labels import check_numbers
from phenokit.additive.layout import lay_out
from phenokit.additive.smooths import SmoothSpec
from phenokit.additive.terms import (
    FULL,
    SmoothTerm,
    Variables,
    factor,
    read_term,
    smooth_variables,
)
from phenokit.data import Dataset, as_factor, id_column, refuse_quantities
from phenokit.errors import InputError, listing, warn
from phenokit.family import MEAN
from phenokit.formula import Coded, Evaluator
from phenokit.model import Model, Specification, specify
from phenokit.tree import Tree

# Time is cubic in the coefficients, so above this number their count is checked against the rows.
QUICK_COEFFICIENTS = 1000


def estimate(given: Specification, data: Dataset, *, as_random: bool = False) -> Estimation:
    """With `as_random`, an `mrf` of a tree or kinship need not sum to zero."""
    model = specify(given, data, smooths=True)
    if model.family.categories:
        raise InputError("for a curve in an ordinal model, use ns(x, 4) in glm or glmm")
    design, rows = model.frame.design, model.frame.data
    evaluate = Evaluator(rows, design.learnt)
    terms = [read_term(call, evaluate, given.penalties) for call in design.formula.smooths]
    _check_used("penalties", given.penalties, terms, ("mrf",))
    _check_used("knots", given.knots, terms, ("cr", "cc", "ps", "cp", "ts", "gp"))
    variables = smooth_variables(terms, rows, design.learnt)
    _check_coefficients(terms, variables, design.rows)
    specs = []
    for term in terms:
        _check_factors(term, terms, evaluate)
        ordered = term.by_factor and getattr(evaluate(term.nodes[str(term.by)]), "ordered", False)
        spec = SmoothSpec.of(term, variables, given.penalties, given.knots, ordered)
        specs.append(replace(spec, centred=not (as_random and spec.is_known_covariance)))
    _check_repeated(specs, model)
    columns = model.likelihood.columns[MEAN]
    layout, matrix = lay_out(
        columns, design.intercept, specs, variables, given.select, model.is_mixed
    )
    counts = Counter(part.name for part in layout.parts)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"the formula has {listing(repeated)} more than once; to smooth a column in two "
            "ways, write it as I(x), or as C(x) for a factor, in one of them"
        )
    return Estimation.of(model, layout, matrix, variables)


def _check_coefficients(terms: Sequence[SmoothTerm], variables: Variables, rows: int) -> None:
    """Refuse curves with far more coefficients than rows, before any basis is made."""
    sizes = {
        term.name: prod(
            int(margin.size or (10 if term.kind == "s" else 5)) for margin in term.margins
        )
        * (len(factor(variables, str(term.by)).levels) if term.by_factor else 1)
        for term in terms
        # Levels without rows are there to be predicted, and may outnumber the rows.
        if not any(margin.discrete or margin.size == FULL for margin in term.margins)
    }
    if (count := sum(sizes.values())) > max(QUICK_COEFFICIENTS, 2 * rows):
        widest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"the smooths have {count:,} coefficients for {rows:,} rows, most of all in {widest}; "
            "lower its k. A tensor has the product of its margins' k, and by= repeats a smooth "
            "for each level"
        )


def _check_factors(term: SmoothTerm, terms: Sequence[SmoothTerm], evaluate: Evaluator) -> None:
    """Whether a variable is a factor follows from its values, which a slip can change."""
    groups = [
        label for margin in term.margins if margin.basis in ("re", "sz") for label in margin.labels
    ]
    by = [str(term.by)] if term.by_factor else []
    for label in groups + by:
        values = evaluate(term.nodes[label])
        if isinstance(values, Coded) or hasattr(values, "categories"):
            continue
        if values.dtype.kind not in "iufbM":
            if label in by:
                refuse_quantities(label, as_factor(values, repr(label)).labels)
            as_factor(values, repr(label)).check_spellings(label)
            if label in by or len(groups) > 1:
                check_numbers(label, values, could_be_ids=True)
        elif term.kind in ("re", "fs") and label in groups and values.dtype.kind in "iuf":
            curved = {x for other in terms for x, discrete in other.roles if not discrete}
            others = (x for x, discrete in term.roles if not discrete and x != term.by)
            whole = [x for x in others if not (evaluate.numbers(term.nodes[x]) % 1).any()]
            if label in curved and whole:
                warn(
                    f"{term.name} takes its last variable, {label}, as the group; write "
                    f"C({whole[0]}) if that is the group, or C({label}) to confirm it"
                )


def _check_repeated(specs: Sequence[SmoothSpec], model: Model) -> None:
    """A Gaussian's noise is already a random effect of each row."""
    rows = model.likelihood.rows
    if model.family.name in ("gaussian", "lognormal") and len(model.likelihood.responses.size) == 1:
        for spec in specs:
            if spec.term.kind == "re" and not spec.term.multipliers and spec.size > rows:
                raise InputError(
                    f"{spec.term.name} has a level for each row, so it cannot be told from the "
                    "noise; remove it"
                )


def _check_used(
    argument: str, given: Mapping[str, Any], terms: Sequence[SmoothTerm], bases: tuple[str, ...]
) -> None:
    margins = ((term, x) for term in terms for x in term.margins if x.basis in bases)
    names = dict.fromkeys(y for term, x in margins for z in x.labels for y in (z, term.column(z)))
    if spare := [name for name in given if name not in names]:
        raise InputError(
            f"{argument} has {listing(spare)}, which no smooth with bs={listing(bases)} uses"
            + (f"; those use {listing(names)}" if names else "")
        )


def field_levels(formula: Any, data: Dataset, given: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """The levels of each variable that is an mrf, or could be one, in all the rows."""
    evaluate, levels = Evaluator(data, {}), {}
    for term in (read_term(call, evaluate, data.keys()) for call in formula.smooths):
        for label in (margin.labels[0] for margin in term.margins if margin.basis == "mrf"):
            with np.errstate(all="ignore"):
                value = evaluate(term.nodes[label])
            own = value.factor if isinstance(value, Coded) else as_factor(value, repr(label))
            levels[label if label in given else term.column(label)] = own.levels
    return levels


def tip_variable(levels: Mapping[str, tuple[Any, ...]], tree: Tree) -> str:
    """The variable whose levels a tree is about."""
    found = id_column(levels, tree.tips, "tips", "give the tree as a penalty of one", sole=True)
    texts = [name for name, own in levels.items() if isinstance(own[0], str)]
    best = [found] if found else texts or list(levels)
    if len(best) != 1:
        raise InputError(
            'a tree needs one smooth of the species with bs="mrf"; '
            + (
                f"it could belong to {listing(best)}, so give it as a penalty"
                if best
                else "there is none"
            )
        )
    return best[0]
