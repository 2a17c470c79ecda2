"""The variances of a model with random terms, and their likelihood, as `derive` takes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.family import DISPERSION, MEAN, Family, Responses, Rows
from phenokit.formula import Design
from phenokit.model.components import mean_variances
from phenokit.model.derived import Named, Profiled, Variances, Vocabulary
from phenokit.model.few_groups import FEW_LEVELS
from phenokit.model.laplace import Conditional, MixedLikelihood
from phenokit.model.likelihood import Likelihood, Mask, Solution
from phenokit.model.residual import RESIDUAL
from phenokit.model.terms import RandomStructure
from phenokit.model.variance_profile import TINY, Surface

THRESHOLD_NOISE = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
"""The variance of the latent noise that decides one trial."""
STEP = 1e-4


def _has_threshold(family: Family) -> bool:
    return family.traits.support in ("trials", "categories") and family.link in THRESHOLD_NOISE


def latent_noise(likelihood: Likelihood, predictors: Sequence[Floats], random: float) -> float:
    """The family's own variance on the scale of the link, given the fixed part of each predictor
    and the random terms' variance. After Nakagawa, Johnson and Schielzeth (2017)."""
    family = likelihood.family
    if _has_threshold(family):
        return THRESHOLD_NOISE[family.link]
    centre = predictors[MEAN].mean() + (family.link == "log") * random / 2
    sizes = Responses(np.zeros(1), likelihood.responses.size)
    rows = Rows.of(family, centre, *predictors[1:], responses=sizes)
    if family.link == "log":
        return float(np.log1p(rows.variance / rows.mean**2).mean())
    return float((rows.variance / rows.mean_slopes()[MEAN] ** 2).mean())


def _endless(structure: RandomStructure) -> list[int]:
    return [i for *_, places in structure.correlated for i in places]


def term_components(structure: RandomStructure, theta: Floats) -> Floats:
    """For a stack of `theta`: the groupings' matrices, the trees' parameters, and then those of
    the correlations in time and space."""
    if any(g.known.estimates for g in structure if g.known):
        # A tree's parameter changes its scale.
        each = [(structure.at(own), own) for own in theta]
        trees = [[x for g in at if g.known for x in g.known.estimates.values()] for at, _ in each]
        matrices = list(map(np.array, zip(*(at.covariances(own) for at, own in each), strict=True)))
    else:
        trees, matrices = [[]] * len(theta), structure.covariances(theta)
    others = [
        (points.reported if np.isfinite(theta).all() else points.reported_limits)(
            i, theta[:, place]
        )
        for _, points, places in structure.correlated
        for i, place in enumerate(places)
    ]
    return np.column_stack([*(x.reshape(len(theta), -1) for x in matrices), trees, *others])


def term_vocabulary(likelihood: Likelihood, structure: RandomStructure) -> Vocabulary:
    """For `term_components`, followed by the residual variance."""
    words, first, matrices = Vocabulary(), 0, dict[int, Floats]()
    for g in structure:
        size, df = len(g.effects), len(g.factor.levels)
        if df < FEW_LEVELS and (columns := likelihood.columns[g.slot]).width < 10 * FEW_LEVELS:
            if g.slot not in matrices:
                matrix = columns.matrix()
                matrices[g.slot] = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            df -= sum(map(g.factor.determines, matrices[g.slot].T))
        words.add_covariance([g.name], g.effects, first + np.arange(size**2).reshape(size, -1), df)
        first += size**2
    parameters = [
        (x, g.name, len(g.factor.levels)) for g in structure if g.known for x in g.known.estimates
    ]
    parameters += [
        (x, group, len(own.order)) for group, own, _ in structure.correlated for x in own.names
    ]
    names = [name for name, *_ in parameters]
    for position, (name, group, levels) in enumerate(parameters, first):
        words.add_parameter(
            [name] * (names.count(name) == 1) + [f"({name} | {group})", f"{name} | {group}"],
            position,
            levels,
        )
    df = likelihood.rows - likelihood.columns[MEAN].width
    words.add_covariance([RESIDUAL, RESIDUAL.lower()], [""], np.array([[first + len(names)]]), df)
    words.add(["sigma"], words.names[f"sd({RESIDUAL})"])
    words.count = first + len(names) + 1
    return words


def add_dispersion(words: Vocabulary, design: Design, *, of_sd: bool) -> None:
    """Its coefficients are the next components. If they are those `of_sd`, on the log scale and by
    one factor, each level has a residual variance."""
    own, used = slice(words.count, words.count + len(design.columns)), frozenset([(RESIDUAL, "")])

    def linear(weights: Floats, function: Callable[[Any], Any], x: Any) -> Any:
        return function(x[..., own] @ weights)

    for name, row in zip(design.columns, np.eye(len(design.columns)), strict=True):
        words.add(
            [f"dispersion({name})"], Named(partial(linear, row, np.positive), used), shown=True
        )
    factors, matrix = list(design.factors.values()), design.matrix()
    if not (of_sd and len(factors) == 1 and all(map(factors[0].determines, matrix.T))):
        return
    for level, row, count in zip(
        factors[0].labels, factors[0].first_rows, factors[0].counts, strict=True
    ):
        words.df[inside := f"{level} | {RESIDUAL}"] = count - 1
        for name, power in ("var", 2), ("sd", 1):
            named = Named(partial(linear, power * matrix[row], np.exp), used | {(inside, "")})
            words.add([f"{name}({inside})"], named, shown=power == 2)


def parameter_units(structure: RandomStructure, theta: Floats, noise: Floats) -> Floats:
    """The scale of each of `theta`: its effect's SD, or else one that could be told from zero.

    `noise` is the SD of one row, for each of `theta`.
    """
    spreads, least = [], []
    for g, factor in zip(structure, structure.factors(theta), strict=True):
        spreads += list(np.linalg.norm(factor, axis=1)[g.free[0]])
        least += [(len(g.factor.levels) / structure.rows) ** 0.5 / 2] * len(g.free[0])
    units = np.maximum(spreads, noise[: structure.entries] * least)
    return np.append(units, np.ones(len(theta) - structure.entries))


def _signs(structure: RandomStructure, theta: Floats) -> Floats:
    """The core turns each column of Λ so that its diagonal entry is positive."""
    signs = []
    for g, factor in zip(structure, structure.factors(theta), strict=True):
        signs += [-1 if j < len(factor) and factor[j, j] < 0 else 1 for j in g.free[1]]
    return np.array(signs)


def gaussian_profiled(
    structure: RandomStructure,
    theta: Floats,
    sd: float,
    deviance: Callable[[list[float], float], tuple[float, Floats]],
    components: Callable[[Floats, Floats], Floats],
) -> Profiled:
    """`theta` is relative to the residual SD, as `deviance` takes it with the variance.

    The surface's parameters are absolute, as `components` takes them, so that a residual variance
    of zero is a point like any other.
    """
    count, absolute = structure.entries, structure.scaled(theta, sd)
    total = sd * float(np.sqrt(1 + mean_variances(structure, theta).sum()))

    def in_own_units(point: Floats) -> tuple[float, Floats]:
        relative = structure.scaled(point[:-1], 1 / point[-1])
        value, slopes = deviance(relative.tolist(), point[-1] ** 2)
        slopes[-1] = (2 * slopes[-1] - slopes[:count] @ relative[:count]) / point[-1]
        slopes[:count] /= point[-1]
        return value, slopes

    point, unit = np.append(absolute, sd), sd
    if sd < total / 10:
        here, doubled = (in_own_units(np.append(absolute, x))[0] for x in (sd, 2 * sd))
        unit = total / 10 if doubled - here < 0.5 else sd
    units = np.append(parameter_units(structure, absolute, np.full(len(theta), unit)), unit)

    def scaled(x: Floats) -> tuple[float, Floats]:
        value, slopes = in_own_units(x * units)
        return value, slopes * units

    bounds = np.array([*structure.core.bounds(), (0.9 * TINY, np.inf)])
    entries = np.append(np.arange(len(theta)) < count, True)
    reported = np.append(absolute, sd * (sd > TINY * unit))[None]
    return Profiled(
        components(reported[:, :-1], reported[:, -1])[0],
        Surface(point / units, bounds, entries, scaled, _endless(structure)),
        lambda x: components((x * units)[:, :-1], x[:, -1] * unit),
    )


@dataclass(frozen=True, eq=False)
class LaplaceVariances:
    """The coefficients and any smoothing parameters are refitted at each `theta`.

    Where the family's own variance is wanted, the dispersion's coefficients follow `theta` among
    the parameters, and then a shift of the mean's predictor, in standard errors.
    """

    likelihood: MixedLikelihood
    """The one to profile, which may be the restricted form of the fit's."""
    solution: Solution
    """The fit's own."""
    dispersion: Design | None
    lambdas: Sequence[tuple[float, bool]] = ()
    restrictions: Sequence[Callable[[Floats], float]] = ()
    """What to add to the deviance, as a function of `theta`."""

    @cached_property
    def _given(self) -> Conditional:
        given = Conditional.of(self.likelihood, self.solution)
        assert given
        return given

    @cached_property
    def _fixed_predictors(self) -> list[Floats]:
        given, predictors = self._given, list(self.solution.predictors)
        for slot in (x for x in given.structure.slots if given.structure.within(x)):
            predictors[slot] = predictors[slot] - given.design(slot).apply(given.modes[None])[:, 0]
        return predictors

    @property
    def _mean_se(self) -> float:
        """The standard error of the average of the mean's fixed predictor."""
        columns, root = self.likelihood.columns[MEAN], self.solution.root
        average = np.ravel(columns.matrix().mean(axis=0))
        return float(np.nan_to_num(np.linalg.norm(average @ root[: columns.width])))

    def model(self) -> Variances:
        words, family = (
            term_vocabulary(self.likelihood, self._given.structure),
            self.likelihood.family,
        )
        if self.dispersion:
            add_dispersion(
                words, self.dispersion, of_sd=family.is_normal and not family.linear_dispersion
            )
        return Variances(words, self._profiled)

    def _refitted(
        self, start: Floats, free: Mask, lambdas: list[tuple[float, bool]]
    ) -> _core.ModelFit:
        flags = {"restart": False, "expected": False, "covariance": False}
        own = self.likelihood
        return _core.fit_model(own, start, free, lambdas=lambdas, unit=own.unit, **flags)

    def _deviance(self, held: Indices, values: Floats, steps: Floats) -> tuple[float, Floats]:
        """With its slopes in the `held` parameters: `theta`, and then some coefficients."""
        structure, start = self.likelihood.structure, self.solution.coefficients.copy()
        free, theta = np.ones(len(start), bool), values[: len(structure.start)]
        start[held], free[held] = values, False
        free[[vector[-1][0] for vector in self.solution.null]] = False

        def slope(k: int) -> float:
            moved, lambdas = np.tile(fit.coefficients, (2, 1)), [(x, False) for x in fit.lambdas]
            moved[:, held] = values
            moved[:, held[k]] = np.clip(values[k] + steps[k] * np.array([-1, 1]), *bounds[k])
            below, above = (self._refitted(x, free, lambdas).loglik for x in moved)
            return float((above - below) / np.ptp(moved[:, held[k]]))

        bounds = structure.core.bounds() + [(-np.inf, np.inf)] * len(held)
        try:
            fit = self._refitted(start, free, list(self.lambdas))
            # Some solvers return no derivatives in theta; compute the missing ones here.
            slopes = -2 * np.append(fit.slopes, list(map(slope, range(len(fit.slopes), len(held)))))
        except InputError:
            return np.inf, np.zeros(len(held))
        if len(fit.slopes):
            slopes[: structure.entries] *= _signs(structure, theta)
        for added, k in product(self.restrictions, range(len(theta))):
            step = steps[k] * np.eye(len(theta))[k]
            slopes[k] += (added(theta + step) - added(theta - step)) / (2 * steps[k])
        return sum(added(theta) for added in self.restrictions) - 2 * fit.loglik, slopes

    def _profiled(self, wanted: set[str]) -> Profiled:
        likelihood, theta, structure = self.likelihood, self._given.theta, self._given.structure
        family, count, noisy = likelihood.family, len(theta), RESIDUAL in wanted
        varies = noisy and not _has_threshold(family)
        aliased = [vector[-1][0] for vector in self.solution.null]
        held = np.setdiff1d(list(likelihood.spans[DISPERSION]) * varies, aliased).astype(np.int64)
        shifts = int(varies and not family.is_normal)
        columns = likelihood.columns[DISPERSION].matrix() if len(held) else np.zeros((1, 0))
        columns = columns if isinstance(columns, np.ndarray) else columns.toarray()
        columns = columns[:, held - likelihood.spans[DISPERSION].start]
        size = np.abs(self._fixed_predictors[DISPERSION]).mean() if family.linear_dispersion else 1
        # Rows that are alike count once, as they all do where the dispersion is constant.
        columns = columns[:1] if (columns == columns[0]).all() else columns
        units = np.concatenate(
            [
                parameter_units(structure, theta, structure.units(likelihood.unit)),
                size / np.sqrt(np.square(columns).mean(axis=0)),
                [self._mean_se] if shifts else [],
            ]
        )
        origin = np.concatenate([0 * theta, self.solution.coefficients[held], np.zeros(shifts)])
        others, fixed = slice(count, count + len(held)), self._fixed_predictors
        fixed = [fixed[MEAN].mean(keepdims=True), *fixed[1:]]

        places = np.append(likelihood.fixed.width + np.arange(count), held)

        def deviance(x: Floats) -> tuple[float, Floats]:
            point, shift = origin + units * x, x[others.stop :]
            value, slopes = self._deviance(places, point[: others.stop], STEP * units)
            return value + float(shift @ shift), np.append(slopes * units[: others.stop], 2 * shift)

        def noise(change: Floats) -> float:
            predictors = list(fixed)
            predictors[MEAN] = fixed[MEAN] + change[others.stop :].sum()
            predictors[DISPERSION] = fixed[DISPERSION] + columns @ change[others]
            random = mean_variances(structure, change[:count])[structure.within(MEAN)].sum()
            return latent_noise(likelihood, predictors, random)

        def components(x: Floats) -> Floats:
            own = list(map(noise, x * units)) if noisy else np.zeros(len(x))
            coefficients = np.tile(self.solution.coefficients, (len(x), 1))
            coefficients[:, held] += (x * units)[:, others]
            terms = term_components(structure, (x * units)[:, :count])
            return np.column_stack([terms, own, coefficients[:, likelihood.spans[DISPERSION]]])

        start = np.append(theta, np.zeros(len(units) - count)) / units
        bounds = np.array(structure.core.bounds() + [(-np.inf, np.inf)] * (len(units) - count))
        entries = np.arange(len(units)) < structure.entries
        surface = Surface(start, bounds, entries, deviance, _endless(structure))
        return Profiled(components(start[None])[0], surface, components)
