"""Which terms a test adjusts for, by the type of its sums of squares."""

from __future__ import annotations

from collections.abc import Sequence

from phenokit.errors import InputError
from phenokit.formula.design import Design
from phenokit.formula.terms import Term, contains
from phenokit.result import Result

TYPE_NAMES = {1: "I", 2: "II", 3: "III"}


def as_type(type: object) -> int:
    """The type of sums of squares, from 1, 2, 3 or Roman numerals."""
    if isinstance(type, Result):
        raise InputError("anova tests the terms of one fit; for two, use compare_models(a, b)")
    for number, name in TYPE_NAMES.items():
        if str(type).upper() in (str(number), name):
            return number
    raise InputError(f"type must be 1, 2 or 3; got {type!r}")


def coded_for(design: Design, type: int) -> Design:
    return design.with_sum_coding() if type == 3 and design.factors else design


def adjusted_for(terms: Sequence[Term], term: Term, type: int) -> list[Term]:
    """The terms of the reduced model in the test of `term`."""
    if type == 1:
        return list(terms[: terms.index(term)])
    return [other for other in terms if not (other == term if type == 3 else contains(other, term))]
