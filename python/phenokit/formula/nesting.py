"""Which of a design's factors are nested in others."""

from functools import reduce
from math import prod

from phenokit.data import Factor
from phenokit.formula.design import Design
from phenokit.formula.terms import Term


def _cells(factors: list[Factor]) -> int:
    return len(reduce(Factor.cross, factors).levels)


def outer_factors(design: Design) -> dict[str, list[str]]:
    """For each nested factor, those that it is nested in.

    Either its labels are unique to a level of theirs, or the formula has it only within them, as
    `a/b` does, and some combinations have no rows.
    """
    factors = design.factors
    terms = {x: own for x in factors if (own := {term for term in design.terms if x in term})}

    def is_within(inner: str, outer: str) -> bool:
        a, b = factors[inner], factors[outer]
        if len(a.levels) > len(b.levels) and a.determines(b):
            return True
        return (
            terms[inner] < terms[outer]
            and not b.determines(a)
            and _cells([a, b]) < len(a.levels) * len(b.levels)
        )

    found = {inner: [outer for outer in terms if is_within(inner, outer)] for inner in terms}
    return {inner: outers for inner, outers in found.items() if outers}


def nested_terms(design: Design) -> list[Term]:
    """The terms that have aliased columns through nesting alone, and so through no fault."""
    outers, factors, found = outer_factors(design), design.factors, []
    numbers = [x for x in design.variables.values() if not isinstance(x, Factor)]
    for term in design.terms:
        nest = {label for x in term if x in outers for label in (x, *outers[x])}
        if not nest:
            continue
        cells = reduce(Factor.cross, (factors[label] for label in sorted(nest)))
        crossed = [factors[label] for label in term if label in factors.keys() - nest]
        full = len(cells.levels) * prod(len(x.levels) for x in crossed)
        if _cells([cells, *crossed]) == full and not any(map(cells.determines, numbers)):
            found.append(term)
    return found


def unexpected_aliases(design: Design, aliased: list[int]) -> list[int]:
    """Of some aliased columns, those that nesting does not explain."""
    spans = [design.span(term) for term in nested_terms(design)] if aliased else []
    return [column for column in aliased if not any(column in span for span in spans)]
