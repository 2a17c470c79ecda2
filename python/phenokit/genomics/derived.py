"""A GBLUP's covariances and their likelihood, as `derive` takes them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.genomics.parameters import Parameters, below
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records
from phenokit.genomics.solved import Solved
from phenokit.model import (
    RESIDUAL,
    Named,
    Profiled,
    Surface,
    Vocabulary,
    lower_factor,
    parameter_units,
)

LEAST_UNIT = 0.1
"""Of a part's SD, as a share of the trait's."""


def _reported(layout: Parameters, count: int, position: int, components: Any) -> Any:
    return layout.values(components[..., :count])[..., position]


def vocabulary(records: Records) -> Vocabulary:
    """For components that start with the lower triangle of each part's covariance."""
    layout, words, traits = records.parameters, Vocabulary(), records.traits
    (rows, columns), lines = below(len(traits)), len(np.unique(records.lines))
    df = [lines - 1, len(records.lines) - records.design.shape[1], *[lines - 1] * records.permanent]
    df += [own.grouping.nodes - 1 for own in records.further]
    positions = np.zeros((len(traits), len(traits)), np.int64)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    for k, part in enumerate(layout.parts):
        spellings = [part, *[RESIDUAL] * (part == "residual")]
        words.add_covariance(spellings, traits, positions + k * len(rows), df[k])
    value = partial(_reported, layout, len(rows) * len(layout.parts))
    for position, (name, ratio) in enumerate(zip(layout.names, layout.ratios, strict=True)):
        weights = np.add(ratio.numerator, ratio.denominator or 0)
        parts = (part for part, weight in zip(layout.parts, weights, strict=True) if weight)
        used = frozenset((part, traits[a]) for part in parts for a in ratio.traits)
        kind, (a, b) = name.partition("[")[0], ratio.traits
        spellings = [kind] * (len(traits) == 1) + [name]
        spellings += [f"{kind}[{traits[a]},{traits[b]}]"] * (a != b)
        words.add(
            spellings,
            Named(partial(value, position), used),
            shown=a == 0 and kind == "heritability",
        )
    return words


def spectral_profiled(problem: Problem, layout: Parameters, entries: Floats) -> Profiled:
    """The parameters are the entries of each part's Cholesky factor."""
    size, (rows, columns) = len(layout.traits), below(len(layout.traits))

    def matrices(x: Floats) -> Floats:
        full = np.zeros((*x.shape[:-1], len(layout.parts), size, size))
        full[..., rows, columns] = x.reshape(*x.shape[:-1], len(layout.parts), -1)
        return full

    covariances = matrices(np.nan_to_num(entries))
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    least = LEAST_UNIT**2 * (layout.diagonals @ variances) / layout.diagonals[:, None]
    spreads = np.sqrt(np.maximum(variances, least))
    shares = covariances / spreads[..., None] / spreads[:, None]
    start = np.concatenate([lower_factor(linalg.positive_root(x))[rows, columns] for x in shares])
    units = spreads[:, rows].ravel()

    def deviance(x: Floats) -> tuple[float, Floats]:
        value, slopes = problem.basis.deviance(problem, factors := matrices(x * units))
        return value, 2 * (slopes @ factors)[:, rows, columns].ravel() * units

    def components(x: Floats) -> Floats:
        factors = matrices(x * units)
        return (factors @ factors.mT)[..., rows, columns].reshape(len(x), -1)

    bounds = np.tile([-np.inf, np.inf], (len(start), 1))
    return Profiled(
        entries, Surface(start, bounds, np.ones(len(start), bool), deviance), components
    )


def engine_profiled(solved: Solved, entries: Floats) -> Profiled:
    """For several traits. The parameters are the engine's, whose own noise stays where it is."""
    stacked, theta, variance = solved.stacked, solved.theta, solved.variance
    structure, (rows, columns) = stacked.structure, below(stacked.count)
    units = parameter_units(structure, theta, np.full(len(theta), 2 * LEAST_UNIT))

    def deviance(x: Floats) -> tuple[float, Floats]:
        arrays = stacked.basis, stacked.residuals
        value, slopes = structure.core.deviance(*arrays, (x * units).tolist(), variance)
        return value, slopes[:-1] * units

    def components(x: Floats) -> Floats:
        matrices = [variance * own @ own.mT for own in structure.factors(x * units)]
        matrices[-1] += np.eye(stacked.count) * variance / stacked.multiplier**2
        return solved.reported(matrices, None)[..., rows, columns].reshape(len(x), -1)

    bounds, is_entry = np.array(structure.core.bounds()), np.arange(len(theta)) < structure.entries
    return Profiled(entries, Surface(theta / units, bounds, is_entry, deviance), components)
