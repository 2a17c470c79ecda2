"""A likelihood with random effects, by Laplace's approximation, and those given the data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.family import DISPERSION, MEAN, ZERO
from phenokit.formula import Columns
from phenokit.model.identifiability import are_plainly_separable, check_separable
from phenokit.model.likelihood import FAR, Likelihood, Mask, Solution
from phenokit.model.terms import Combinations, RandomStructure

MAX_COEFFICIENTS = 1000
LEAST_WEIGHT = 1e-10
FIRST_SD = 0.26**0.5
"""Not a round number, from which steps of round lengths could land on the stationary point 0."""
FEW_ROWS = 200
"""So few can give a likelihood several peaks, without any sign of that."""
FEW_ZEROS = 20


def _dense(columns: Columns) -> Floats:
    matrix = columns.matrix()
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _check_identifiable(fixed: Likelihood, structure: RandomStructure) -> None:
    family = fixed.family
    binary = family.traits.support in ("trials", "categories") and fixed.responses.size.max() == 1
    noisy = {MEAN: binary or family.name in ("gaussian", "lognormal"), ZERO: True}
    if family.linear_dispersion and DISPERSION in structure.slots:
        raise InputError(
            "random effects could make a variance negative; leave out dispersion_link, to model "
            "its log"
        )
    for grouping in (g for g in structure if g.known is None):
        if len(grouping.factor.levels) == structure.rows and noisy.get(grouping.slot):
            raise InputError(
                f"{grouping.name!r} has one row a level, so its variance cannot be told from the "
                f"{family.title} family's own; remove {grouping.term}"
            )
    for grouping in structure:
        if (columns := fixed.columns[grouping.slot]).width >= len(grouping.factor.levels):
            grouping.check_unsaturated(_core.span(_dense(columns).T)[0])
    for slot in structure.slots:
        own = [g for g in structure if g.slot == slot]
        if are_plainly_separable(own, fixed.rows, fixed.columns[slot].width):
            continue
        noise = np.ones((fixed.rows, int(bool(noisy.get(slot)))))
        if slot == MEAN and noisy[MEAN] and not binary:
            spread = _dense(fixed.columns[DISPERSION])
            noise = _core.span((spread / fixed.responses.size[:, None].clip(1e-300)).T)[0].T
        if (residual := structure.residual) and not residual.variance_directions.size:
            noise = noise[:, :0]
        check_separable(own, _core.span(_dense(fixed.columns[slot]).T)[0], noise)


def _typical_effect(fixed: Likelihood) -> float:
    """One on a logarithmic scale, and otherwise the SD of a row."""
    if fixed.family.link not in ("identity", "sqrt", "inverse"):
        return 1.0
    weights = fixed.at(fixed.maximise()).working_weight()
    return float(np.nan_to_num(np.median(weights[fixed.responses.used]), nan=1) or 1) ** -0.5


@dataclass(frozen=True, eq=False)
class MixedLikelihood(Likelihood):
    """The random terms' `theta` follows the coefficients, on the scale of the link."""

    structure: RandomStructure
    unit: float
    """A typical size of a random effect."""

    @staticmethod
    def around(fixed: Likelihood, structure: RandomStructure) -> MixedLikelihood:
        if fixed.width > MAX_COEFFICIENTS:
            raise InputError(
                f"the model has {fixed.width:,} fixed coefficients, and the limit with random "
                f"effects is {MAX_COEFFICIENTS:,}; make a factor of many levels a random effect"
            )
        _check_identifiable(fixed, structure)
        noisy = fixed.family.name in ("gaussian", "lognormal")
        parts = fixed.family, fixed.rows, fixed.responses, fixed.columns
        return MixedLikelihood(*parts, structure.beside_noise(noisy), _typical_effect(fixed))

    @property
    def effects(self) -> _core.RandomEffects:
        return self.structure.core

    @property
    def theta_start(self) -> Floats:
        return self.structure.scaled(
            self.structure.start * self.structure.units(self.unit), FIRST_SD
        )

    @property
    def has_spikes(self) -> bool:
        """Whether the Laplace approximation can be unbounded, which would make a search fail.

        Where the log density is not concave in the effects, their curvature can vanish.
        """
        return self.family.zeros == "inflated" or DISPERSION in self.structure.slots

    @cached_property
    def fixed(self) -> Likelihood:
        return Likelihood(self.family, self.rows, self.responses, self.columns)

    @cached_property
    def spans(self) -> list[range]:
        return [
            *self.fixed.spans,
            range(self.fixed.width, self.fixed.width + len(self.structure.start)),
        ]

    @property
    def other_names(self) -> list[str]:
        entries = [
            f"cholesky({g.name})[{i}, {j}]"
            for g in self.structure
            for i, j in zip(*g.free, strict=True)
        ]
        own = [
            f"transform({g.name})" for g in self.structure if g.known for _ in g.known.core.start
        ]
        names = entries + own + [""] * (len(self.structure.start) - len(entries + own))
        for group, points, places in self.structure.correlated:
            names[places.start : places.stop] = (f"{x} | {group}" for x in points.names)
        return names

    def local_maximum(
        self, start: Floats, free: Mask, *, restart: bool = False, expected: bool = False
    ) -> Solution:
        """Without a covariance, which would take as long again."""
        if restart:
            count = self.fixed.width
            fixed = self.fixed.local_maximum(start[:count], free[:count], restart=True)
            start = np.append(fixed.coefficients, start[count:])
        try:
            return self._local_maximum(start, free, False)
        except InputError:
            # No mode was found there, which a profile takes for an impossible point.
            return Solution.impossible(start)

    def local_maximum_with_covariance(self, start: Floats, free: Mask) -> Solution:
        try:
            return self._local_maximum(start, free, True)
        except InputError:
            return Solution.impossible(start)

    def _local_maximum(self, start: Floats, free: Mask, covariance: bool) -> Solution:
        start, count = start.copy(), self.fixed.width
        # A variance of zero is a stationary point, which a search should not start from.
        least = FIRST_SD / 25 * self.structure.units(self.unit)
        stuck = free[count:] & self.structure.diagonal & (np.abs(start[count:]) < least)
        start[count:][stuck] = least[stuck]
        found = self.solve(start, free, covariance=covariance, unit=self.unit)
        if found.edge and not found.converged:
            # The search can stall along a boundary of the mean; restarting from there finishes it.
            return self.solve(found.coefficients, free, covariance=covariance, unit=self.unit)
        return found

    def maximise(self, held: dict[int, float] | None = None, *, expected: bool = False) -> Solution:
        held, count = held or {}, self.fixed.width
        without = self.fixed.maximise({i: value for i, value in held.items() if i < count})
        if np.isnan(without.loglik):
            return without
        start = np.append(without.coefficients, self.theta_start)
        free = np.ones(self.width, bool)
        start[list(held)], free[list(held)] = list(held.values()), False
        best = self._peak(start, free, not held)
        for other in self._other_starts(start, free, best):
            other = np.where(free, other, start)
            if self._is_better(found := self._peak(other, free, False), best):
                # From the same start, since the effects too can have several modes.
                found = found if held else self._peak(other, free, True)
                best = found if self._is_better(found, best) else best
        # If every start fails, repeat the first so that the core raises its error.
        return best if held or np.isfinite(best.loglik) else self._local_maximum(start, free, True)

    def _peak(self, start: Floats, free: Mask, covariance: bool) -> Solution:
        local_maximum = self.local_maximum_with_covariance if covariance else self.local_maximum
        if self.family.name != "tweedie" or not free[power := self.fixed.width - 1]:
            return local_maximum(start, free)
        # The fit without random effects can push Tweedie's power to a bound; restart inside.
        start, free = start.copy(), free.copy()
        start[power] = np.clip(start[power], -2, 2)
        solution = local_maximum(start, free)
        if abs(solution.coefficients[power]) <= FAR:
            return solution
        start[power], free[power] = np.copysign(FAR + 2, solution.coefficients[power]), False
        return local_maximum(start, free)

    def _is_better(self, found: Solution, best: Solution) -> bool:
        gain = found.loglik - np.nan_to_num(best.loglik, nan=-np.inf)
        if found.converged != best.converged and self.has_spikes:
            return found.converged
        return bool(gain > (-1e-4 if found.converged > best.converged else 1e-4))

    def _is_doubtful(self, solution: Solution) -> bool:
        """Whether the likelihood may have a higher peak."""
        if self.rows <= FEW_ROWS or not solution.converged:
            return True
        logs = self.family.discrete and not self.family.linear_dispersion
        if any(np.abs(solution.predictors[x]).max() > FAR for x in [ZERO] + [DISPERSION] * logs):
            return True
        # A level of a few zeros has either a low mean or extra zeros.
        return self.family.zeros == "inflated" and any(
            (x.counts[np.bincount(x.codes, self.responses.y) == 0] <= FEW_ZEROS).any()
            for x in (g.factor for g in self.structure)
        )

    def _other_starts(self, start: Floats, free: Mask, found: Solution) -> Iterator[Floats]:
        """The first start gives the variation among levels to the dispersion or the zeros. These
        give it to the random effects."""
        family, count, mean = self.family, self.fixed.width, self.spans[MEAN]
        plain = family.is_normal and self.columns[DISPERSION].width == 1
        if (plain and self.structure.slots == [MEAN]) or self.structure.residual:
            return
        if not self._is_doubtful(found):
            return
        if count > len(mean) and not family.categories:
            alone = self._rough(apart := family.zeros == "hurdle")
            parts = alone.family, alone.rows, alone.responses, alone.columns
            own = np.r_[: len(mean), count : self.width]
            rough = MixedLikelihood(*parts, self.structure, self.unit)
            if np.isfinite(
                (fit := rough.local_maximum(start[own], free[own], restart=True)).loglik
            ):
                coefficients, theta = np.split(fit.coefficients, [len(mean)])
                least = np.where(self.structure.diagonal, self.theta_start / 2, -np.inf)
                others = self._others(alone.at(fit), apart)
                yield np.concatenate([coefficients, others, np.maximum(theta, least)])
        if family.zeros == "inflated" or any(g.loads or max(g.sizes) > 1 for g in self.structure):
            yield np.append(start[:count], self.structure.scaled(self.theta_start, 4))


@dataclass(frozen=True, eq=False)
class Conditional:
    """The random effects given the data, as the Gaussian that the approximation takes them for."""

    structure: RandomStructure
    theta: Floats
    modes: Floats
    information: Floats
    """As a `Solution`'s weights."""

    @classmethod
    def of(cls, likelihood: Likelihood, solution: Solution) -> Conditional | None:
        if not isinstance(likelihood, MixedLikelihood):
            return None
        theta = solution.coefficients[likelihood.fixed.width :]
        structure = likelihood.structure.at(theta)
        return cls(structure, theta, solution.modes, solution.weights)

    @property
    def _pairs(self) -> Floats:
        """A row for each pair of the predictors that have random effects."""
        return self.information.reshape(-1, self.structure.rows)

    def _weights_of(self, slot: int) -> Floats:
        place = self.structure.slots.index(slot)
        own = self._pairs[place * (place + 3) // 2]
        return np.maximum(own, LEAST_WEIGHT * np.abs(own).max())

    @cached_property
    def weights(self) -> Floats:
        """The information on the mean's predictor, made positive."""
        return self._weights_of(MEAN)

    def design(self, slot: int) -> Combinations:
        """One predictor's random design on the fitted rows."""
        return self.structure.on(None, self.theta, self.structure.within(slot))[0]

    @cached_property
    def fitted(self) -> Combinations:
        """That of the mean."""
        return self.design(MEAN)

    def alone(self, slot: int, weights: Floats | None = None) -> Conditional:
        """For one predictor's effects with the others known, and perhaps with other weights. That
        predictor takes the place of the mean."""
        structure = self.structure.weighted(np.ones(self.structure.rows), slot)
        weights = self._weights_of(slot) if weights is None else weights
        return replace(self, structure=structure, information=weights)

    @cached_property
    def weighted(self) -> RandomStructure:
        return self.structure.weighted(np.sqrt(self.weights))

    @cached_property
    def covariances(self) -> list[Floats]:
        """Of the user's effects, as (label, effect, effect) for each grouping."""
        return self.structure.conditional_covariances(self.theta, self._pairs)

    @property
    def _no_columns(self) -> Floats:
        return np.zeros((0, self.structure.rows))

    def variances(self, z: Combinations) -> Floats:
        return self.structure.core.conditional_variances(self.theta.tolist(), self._pairs, z)[1]

    def leverage(self, columns: Floats, weights: Floats) -> Floats:
        """The diagonal of the hat matrix of a weighted regression on the mean's effects, and on
        some fixed columns, given as rows."""
        weighted, theta = self.structure.weighted(roots := np.sqrt(weights)), self.theta.tolist()
        basis = _core.span(columns * roots)[0]
        if weighted.residual:
            given = replace(self, information=weights)
            apart = given.apart(basis.T)
            return given.hat(apart, linalg.inverse(linalg.product(basis, apart)))
        z = weighted.on(None, self.theta, weighted.within(MEAN))[0]
        return np.minimum(weighted.core.prediction_variances(basis, theta, basis.T, z), 1)

    @cached_property
    def _common_root(self) -> float | None:
        """Of the weight, if all rows share it. The fit's own factorisations then serve again."""
        is_common = self.structure.slots == [MEAN] and np.ptp(self.weights) == 0
        return (
            float(np.sqrt(self.weights[0])) if is_common and not self.structure.residual else None
        )

    def apart(self, columns: Floats) -> Floats:
        """V⁻¹ times some weighted columns: with independent residuals, what the effects leave."""
        if self._common_root and columns.shape[1]:
            return columns - self._common_root * self.fitted.apply(self.predicted(columns))
        return self.weighted.core.residuals(self._no_columns, self.theta.tolist(), columns)

    def hat(self, apart: Floats, covariance: Floats) -> Floats:
        """The diagonal of the hat matrix beside fixed columns, from what is `apart` of those and
        from their coefficients' covariance."""
        own = self.weighted.core.conditional_variances(self.theta.tolist())[1]
        left = self.residual_product("correlation", apart)
        return np.asarray(own + (linalg.product(left, covariance) * apart).sum(axis=1))

    def residual_product(self, kind: str, columns: Floats) -> Floats:
        """Of some weighted columns with the residuals' correlation, as `Points.product`."""
        own = self.structure.residual
        return own.product(kind, columns) if own else columns

    def information_on(self, z: Combinations) -> Floats:
        """ZᵀV⁻¹Z for some combinations of the effects, where V is the working covariance."""
        return self.weighted.core.information(self._no_columns, self.theta.tolist(), z)

    def predicted(self, columns: Floats) -> Floats:
        """The effects that some weighted responses would give, one vector a row."""
        root, ends = self._common_root, [0, columns.shape[1]]
        core = (self.structure if root else self.weighted).core
        theta = self.structure.scaled(self.theta, root or 1).tolist()
        return core.fit(self._no_columns, columns, False, ends, theta, "fixed").random / (root or 1)

    def errors(self, count: int, order: Indices, rng: np.random.Generator) -> Floats:
        """Draws of the effects less their modes, one a row.

        The error in predicting simulated effects has the distribution wanted (Matheron's rule).
        """
        noise = np.empty((self.structure.rows, count))
        noise[order] = rng.standard_normal(noise.shape)
        effects, noise = (
            self.structure.draw(self.theta, count, rng),
            self.residual_product("colour", noise),
        )
        simulated = np.sqrt(self.weights)[:, None] * self.fitted.apply(effects) + noise
        return effects - self.predicted(simulated)
