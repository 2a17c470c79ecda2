"""Refusing a design that no fit could make use of, before its matrix is built."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import prod

import numpy as np

from phenokit.data import Factor, Floats
from phenokit.errors import InputError
from phenokit.formula.terms import Term, term_label

# Rows times columns squared. A smaller design is fitted at once, and the fit can say what is wrong.
QUICK_WORK = 200_000_000
# With twice as many columns as rows, the share of the rows that the coefficients may use up.
MAX_RANK_SHARE = 0.7


def _occupied_cells(factors: Iterable[Factor], rows: int) -> int:
    codes, count = np.zeros(rows, np.int64), 1
    for factor in factors:
        cells, codes = np.unique(codes * len(factor.levels) + factor.codes, return_inverse=True)
        count = len(cells)
    return count


def _greatest_rank(
    widths: Mapping[Term, int], variables: Mapping[str, Factor | Floats], rows: int
) -> int:
    """A bound on the rank. A nested term has many columns, but adds only its occupied cells."""
    factors = {label: x for label, x in variables.items() if isinstance(x, Factor)}
    by_covariates: dict[frozenset[str], list[Term]] = defaultdict(list)
    for term in widths:
        by_covariates[frozenset(term).difference(factors)].append(term)
    rank = 1
    for covariates, terms in by_covariates.items():
        slopes = prod(x.shape[1] for k in covariates if not isinstance(x := variables[k], Factor))
        levels = [factors[k] for k in {k for term in terms for k in term} - covariates]
        cells = _occupied_cells(levels, rows) - (not covariates)
        rank += min(sum(widths[term] for term in terms), slopes * cells)
    return rank


def check_coefficients(
    terms: tuple[Term, ...],
    width: Callable[[Term], int],
    variables: Mapping[str, Factor | Floats],
    rows: int,
) -> None:
    """Refuse a large design whose coefficients leave next to no rows to estimate the error from."""
    if len(terms) > rows and rows * len(terms) ** 2 > QUICK_WORK:
        raise InputError(
            f"the formula expands to {len(terms):,} terms, for only {rows:,} rows; use fewer "
            "variables, or keep to low orders of interaction, as in (a + b + c)^2"
        )
    widths = {term: width(term) for term in terms}
    columns = 1 + sum(widths.values())
    if columns < rows or rows * columns**2 <= QUICK_WORK:
        return
    share = MAX_RANK_SHARE if columns >= 2 * rows else 1
    # A complete contingency table has a cell a row, and its saturated model is a usual baseline.
    is_table = columns <= rows + 1 and all(
        isinstance(x, Factor) and len(x.levels) < rows for x in variables.values()
    )
    if not is_table and _greatest_rank(widths, variables, rows) >= share * rows:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"the design would have {columns:,} columns, {widths[widest]:,} of them for "
            f"{term_label(widest)}, which leaves next to no residual degrees of freedom in "
            f"{rows:,} rows. Is a factor there an id, or a number held as text? If not, remove "
            "an interaction, or make it a random effect"
        )
