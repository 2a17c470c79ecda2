"""The likelihood of a model with smooths, and the search for its maximum."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from phenokit import linalg
from phenokit.additive.layout import Layout, Part
from phenokit.additive.margins import Groups
from phenokit.additive.matrix import Matrix
from phenokit.additive.terms import Variables, factor
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.family import DISPERSION, MEAN
from phenokit.formula import Columns, RandomTerm, parse_formula
from phenokit.model import (
    Conditional,
    Grouping,
    Likelihood,
    MixedLikelihood,
    Model,
    RandomStructure,
    Separation,
    Solution,
    flat_rows,
    group_positions,
)

INFINITE_ERROR = 1e4
DENSE_EFFECTS = 60
"""With more effects outside its forest, the solver for smooths is slower than the sparse one."""
LEAST_VARIANCE = 1e-12
"""Relative to that of a typical effect. It keeps each λ finite."""


def is_least_squares(model: Model) -> bool:
    return model.family.is_normal and DISPERSION not in model.designs


def _scale_power(model: Model) -> float:
    """The power of the dispersion parameter that is the scale; 0 if there is no one scale."""
    traits = model.family.traits
    scaled = traits.scaled or model.family.name == "tweedie"
    return 1 / traits.power if scaled and DISPERSION not in model.designs else 0.0


def penalty_divisors(layout: Layout, variables: Variables, given_only: bool) -> Floats:
    divisors, known = np.ones(len(layout.penalties.diagonal)), {}
    for part in layout.parts:
        spec = part.smooth.spec
        if part.penalties and (spec.term.given or not given_only):
            if spec not in known:
                known[spec] = spec.divisors(variables)
            divisors[part.penalties[: len(known[spec])]] = known[spec]
    return divisors


def given_lambdas(layout: Layout, variables: Variables) -> list[tuple[float, bool]]:
    """Each λ, or NaN, and whether it is estimated."""
    given = np.full(len(layout.penalties.diagonal), np.nan)
    for part in layout.parts:
        if values := part.smooth.spec.term.given:
            if len(values) != len(part.penalties):
                raise InputError(
                    f"{part.name} needs {len(part.penalties)} values of sp; got {len(values)}"
                )
            given[part.penalties] = [x if x >= 0 else np.nan for x in values]
    return [
        (x, bool(np.isnan(x))) for x in (given / penalty_divisors(layout, variables, True)).tolist()
    ]


def with_smooths(model: Model, layout: Layout, matrix: Matrix) -> Likelihood:
    """The model's likelihood, with the smooths' columns and penalties."""
    return replace(
        model.likelihood.with_columns(MEAN, matrix.columns),
        penalties=None if model.is_mixed and not layout.smooths else layout.penalties,
        restricted=model.specification.restricted,
        scale_power=_scale_power(model),
    )


def maximum(model: Model, likelihood: Likelihood, lambdas: list[tuple[float, bool]]) -> Solution:
    free = np.ones(likelihood.width, bool)
    if not isinstance(likelihood, MixedLikelihood):
        start = np.zeros(len(free)) if is_least_squares(model) else likelihood.constant_start()
        return likelihood.solve(start, free, lambdas=lambdas)
    if likelihood.penalties is None:
        return likelihood.maximise()
    start = np.append(likelihood.constant_start(), likelihood.theta_start)
    return likelihood.solve(start, free, lambdas=lambdas, unit=likelihood.unit)


def holding_infinite(
    likelihood: Likelihood, solution: Solution, parametric: int, lambdas: list[tuple[float, bool]]
) -> Solution:
    """Where some of the first, `parametric` coefficients run off, the fit with them held.

    Beside random terms, the rounding in their information would swamp the restricted likelihood
    and the errors of the finite estimates.
    """
    if not (isinstance(likelihood, MixedLikelihood) and np.isfinite(solution.loglik)):
        return solution
    rows, aliased = likelihood.at(solution), [vector[-1][0] for vector in solution.null]
    if not (flat := flat_rows(rows)).any():
        return solution
    values = solution.coefficients[:parametric]
    found = Separation.of(likelihood, MEAN, rows, flat, values, aliased, lambda _: np.nan)
    if not found:
        return solution
    (rest, pivots), padding = found.held(), ((0, likelihood.width - parametric), (0, 0))
    start = np.append(solution.coefficients[: likelihood.fixed.width], likelihood.theta_start)
    start[pivots] = 0
    try:
        held = rest.solve(start, np.ones(len(start), bool), lambdas=lambdas, unit=likelihood.unit)
    except InputError:  # The estimates ran too far to start from, and no error can be trusted.
        return replace(solution, root=np.full(solution.root.shape, np.nan))
    directions = np.pad(found.directions.toarray(), padding)
    coefficients = held.coefficients.copy()
    coefficients[pivots] = values[pivots]
    return replace(
        held,
        coefficients=coefficients,
        null=solution.null,
        root=np.hstack([held.root, INFINITE_ERROR * directions]),
        sensitivity=np.pad(held.sensitivity, ((0, 0), (0, directions.shape[1]))),
    )


def _is_random_intercept(part: Part) -> bool:
    term = part.smooth.spec.term
    return term.kind == "re" and not (term.multipliers or term.by or term.given)


def _as_grouping(part: Part, variables: Variables) -> Grouping:
    term = part.smooth.spec.term
    labels = term.margins[0].labels
    random = RandomTerm(parse_formula("~ 1"), tuple(term.nodes[x] for x in labels), True)
    return Grouping.of_intercepts(random, factor(variables, *labels))


def _as_mixed(
    model: Model, layout: Layout, variables: Variables
) -> tuple[Columns, RandomStructure]:
    """The fixed columns and the random terms, where every smooth is a random intercept."""
    fixed, parts = model.likelihood, layout.parts
    parametric = layout.matrix(fixed.columns[MEAN], variables, parts).columns
    structure = RandomStructure(fixed.rows, tuple(_as_grouping(x, variables) for x in parts))
    return replace(parametric, width=len(layout.centres)), structure


def lacks_curvature(solution: Solution) -> bool:
    """Without random terms, whether it is from `sparse_maximum`."""
    return len(solution.bounded) < len(solution.lambdas)


def sparse_information(
    model: Model, layout: Layout, variables: Variables, lambdas: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """After `sparse_maximum`, at unit scale: the parametric covariance and the hat's diagonal."""
    parametric, structure = _as_mixed(model, layout, variables)
    given = Conditional(structure, lambdas**-0.5, np.zeros(0), weights)
    columns = Matrix(parametric, parametric.width).times(np.eye(parametric.width)).T
    columns = columns * np.sqrt(weights)[:, None]
    apart = given.apart(columns)
    covariance = linalg.inverse(linalg.product(columns.T, apart))
    return covariance, given.hat(apart, covariance)


def sparse_maximum(
    model: Model, layout: Layout, likelihood: Likelihood, variables: Variables
) -> Solution | None:
    """If the smooths are several large random intercepts, from the solver of mixed models.

    That has no use for the criterion's curvature, which `with_curvature` adds.
    """
    fixed, parts = model.likelihood, layout.parts
    outside = sum(len(x.columns) for x in parts if x.smooth.storage != "forest")
    plain = not (model.is_mixed or model.family.quasi) and fixed.columns[MEAN].width
    if not (plain and outside > DENSE_EFFECTS and all(map(_is_random_intercept, parts))):
        return None
    parametric, structure = _as_mixed(model, layout, variables)
    fixed = fixed.with_columns(MEAN, parametric)
    try:
        mixed = MixedLikelihood.around(fixed, structure)
    except InputError:
        return None
    mixed = replace(mixed, restricted=likelihood.restricted, scale_power=likelihood.scale_power)
    start = np.append(fixed.maximise().coefficients, mixed.theta_start)
    found = mixed.local_maximum(start, np.ones(mixed.width, bool))
    if not found.converged or found.null or found.edge:
        return None
    own, others, theta = np.split(found.coefficients, [len(layout.centres), fixed.width])
    mean = np.pad(own, (0, layout.width - len(own)))
    for number, (part, grouping) in enumerate(zip(parts, structure, strict=True)):
        basis = part.smooth.margins[0].basis
        assert isinstance(basis, Groups)
        places = group_positions(grouping.factor, basis.levels)
        mean[part.columns[places]] = found.modes[
            structure.numbers(number, grouping.positions)[:, 0]
        ]
    scale = np.exp(found.predictors[DISPERSION][0] * likelihood.scale_power)
    return replace(
        found,
        coefficients=np.append(mean, others),
        lambdas=scale / np.maximum(theta**2, LEAST_VARIANCE * mixed.unit**2),
        weights=found.weights * scale,
        modes=np.zeros(0),
    )


def with_curvature(likelihood: Likelihood, solution: Solution) -> Solution:
    """With what the solver for smooths knows of the criterion at the maximum."""
    if isinstance(likelihood, MixedLikelihood) or not lacks_curvature(solution):
        return solution
    lambdas = [(x, True) for x in solution.lambdas.tolist()]
    again = likelihood.solve(
        solution.coefficients, np.ones(likelihood.width, bool), lambdas=lambdas
    )
    kept = ("coefficients", "loglik", "predictors", "lambdas", "iterations", "converged")
    return replace(again, **{name: getattr(solution, name) for name in kept})
