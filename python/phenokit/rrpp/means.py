"""Least-squares means, as rows of a design matrix."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from phenokit.data import Factor, Floats, Indices
from phenokit.formula import Design, Term


def _linked(design: Design, free: list[str]) -> list[list[str]]:
    """The free factors, in sets whose levels are averaged over jointly: they interact or nest."""
    factors, sets = design.factors, list[list[str]]()

    def together(a: str, b: str) -> bool:
        nested = factors[a].determines(factors[b]) or factors[b].determines(factors[a])
        return nested or any(a in term and b in term for term in design.terms)

    for label in free:
        met = [own for own in sets if any(together(label, other) for other in own)]
        sets = [own for own in sets if own not in met] + [[*(x for own in met for x in own), label]]
    return sets


def _parent(design: Design, groups: Factor, fixed: list[str], labels: list[str]) -> Factor:
    """What the groups fix of the factors that `labels` are nested in, by data or by formula."""
    factors = design.factors
    parents = [groups for label in labels if factors[label].determines(groups)]
    parents += [
        factors[outer]
        for outer in fixed
        for label in labels
        if factors[label].determines(factors[outer])
        or all(outer in term for term in design.terms if label in term)
    ]
    return reduce(Factor.cross, parents, Factor.single(design.rows))


def _cells(parent: Factor, factors: list[Factor]) -> tuple[Indices, Floats]:
    """A row of each cell that occurs, and its weight. Each level shares its weight out equally."""
    cells, weights = parent, np.ones(len(parent))
    for factor in sorted(factors, key=lambda factor: len(factor.levels)):
        finer = cells.cross(factor)
        weights /= np.bincount(cells.codes[finer.first_rows])[cells.codes]
        cells = finer
    return cells.first_rows, weights[cells.first_rows]


def _weighted_sums(
    design: Design, term: Term, variables: Any, group: Indices, weights: Floats
) -> Floats:
    """A term's columns, one a row, summed within each of the ascending `group`s."""
    count = group[-1] + 1
    if (coded := design.coded(term, variables)) is None:
        starts = np.searchsorted(group, np.arange(count))
        return np.add.reduceat(design.block(term, variables) * weights, starts, axis=1)
    (columns, values), size = coded, (len(design.span(term)) + 1) * count
    sums = np.bincount((columns + 1) * count + group, values * weights, size)
    return np.asarray(sums.reshape(-1, count)[1:], np.float64)


def _held(values: Floats, held: Any, rows: int) -> Floats:
    return np.broadcast_to(values.mean(axis=0) if held is None else held, (rows, values.shape[1]))


def averaged_rows(design: Design, groups: Factor, rows: Indices, held: Mapping[str, Any]) -> Floats:
    """The plain mean of each group's `rows`, with covariates at their means or as `held`."""
    order = np.argsort(groups.codes, kind="stable")
    rows, group = rows[order], groups.codes[order]
    variables = {
        label: Factor(x.codes[rows], x.levels)
        if isinstance(x, Factor)
        else _held(x, held.get(label), len(rows))
        for label, x in design.variables.items()
    }
    weights = 1 / groups.counts[group]
    blocks = (_weighted_sums(design, term, variables, group, weights) for term in design.terms)
    return np.vstack([np.ones((int(design.intercept), len(groups.levels))), *blocks]).T


def adjusted_rows(design: Design, groups: Factor, held: Mapping[str, float]) -> Floats:
    """For each group, with covariates at their means or as `held`, and other factors balanced.

    A factor that is nested in the groups is averaged over the group's own levels.
    """
    factors, count, own_rows = design.factors, len(groups.levels), groups.first_rows
    fixed = [label for label, factor in factors.items() if groups.determines(factor)]
    # For each free factor, the cells to average: their group, a row that they hold, their weight.
    averaged: dict[str, tuple[Indices, Indices, Floats]] = {}
    for labels in _linked(design, [label for label in factors if label not in fixed]):
        parent = _parent(design, groups, fixed, labels)
        rows, weights = _cells(parent, [factors[label] for label in labels])
        group, cell = np.nonzero(parent.codes[own_rows, None] == parent.codes[rows])
        averaged |= dict.fromkeys(labels, (group, rows[cell], weights[cell]))
    single = (np.arange(count), own_rows, np.ones(count))
    blocks = [np.ones((int(design.intercept), count))]
    for term in design.terms:
        group, rows, weights = next((averaged[x] for x in term if x in averaged), single)
        variables = {
            label: Factor(x.codes[own_rows[group] if label in fixed else rows], x.levels)
            if isinstance(x := design.variables[label], Factor)
            else _held(x, held.get(label), len(rows))
            for label in term
        }
        blocks.append(_weighted_sums(design, term, variables, group, weights))
    return np.vstack(blocks).T
