"""Predictions of any regression: its random effects, its zeros and its dispersion included."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_dataset
from phenokit.errors import InputError, check_choice, unknown
from phenokit.family import (
    DISPERSION,
    MEAN,
    SHAPE,
    SLOTS,
    ZERO,
    OrdinalRows,
    Rows,
    apply_link,
    invert_link,
)
from phenokit.formula import Design, ModelFrame
from phenokit.model.estimates import Linear
from phenokit.model.estimation import Estimated, Estimation
from phenokit.model.kriging import Kriging, precisions_of
from phenokit.model.ordinal import mean_score, weighted_probability
from phenokit.model.points import NewData, Points
from phenokit.model.predictor import Predictor, Scale, through_link, warn_of_undetermined
from phenokit.model.residual import RESIDUAL
from phenokit.model.separation import Separation
from phenokit.model.specification import GIVEN_OFFSET
from phenokit.model.terms import Combinations, Random

if TYPE_CHECKING:
    import pandas as pd

Part = Literal["mean", "conditional", "zero", "dispersion", "probabilities"]


@dataclass(frozen=True, eq=False)
class FamilyPredictor(Predictor):
    """Predicts with the random effects of the groupings `used`."""

    estimation: Estimated = field(kw_only=True)
    used: Sequence[int] = field(default=(), kw_only=True)
    kriges: bool = field(default=False, kw_only=True)
    """Whether new rows get what correlated residuals tell of their own."""

    @classmethod
    def of(cls, estimation: Estimated) -> Self:
        model = estimation.model
        y = model.likelihood.responses.y
        return cls(model.frame, y, estimation.part(MEAN), model.family.link, estimation=estimation)

    def choosing(self, random: Random, exclude: Sequence[str], unconditional: bool) -> Self:
        """With the terms and the uncertainty that `predict` was asked for."""
        model = self.estimation.model
        if not (given := model.specification.residual):
            return self._with_terms(random, exclude, unconditional)
        latent = [] if model.structure.residual else list(model.structure)[-1 - given.nugget :]

        def spelt(names: Sequence[str]) -> list[str]:
            return [y for x in names for y in ([g.name for g in latent] if x == RESIDUAL else [x])]

        named = [random] if isinstance(random, str) else random
        kriges = RESIDUAL not in exclude and (
            RESIDUAL in named if isinstance(named, list | tuple) else named
        )
        if isinstance(named, list | tuple):
            random = spelt(named)
        terms = self._with_terms(random, spelt(exclude), unconditional)
        return replace(terms, kriges=bool(kriges) and not latent)

    def on_rows(self, *, new: bool) -> Self:
        """Only new rows are kriged, and only fitted rows have a nugget of their own."""
        groupings = self.estimation.model.structure.groupings
        used = [g for g in self.used if groupings[g].term.by or not new]
        return replace(self, used=used, kriges=self.kriges and new)

    def _with_terms(self, random: Random, exclude: Sequence[str], unconditional: bool) -> Self:
        structure = self.estimation.model.structure
        names = [name for g in structure for name in (g.name, g.term.group) if name]
        for name in (x for x in exclude if x not in names):
            raise unknown("smooth or grouping", name, names)
        dropped = structure.chosen(list(exclude))
        return replace(self, used=[g for g in structure.chosen(random) if g not in dropped])

    def new_data(self, new: Any) -> NewData:
        if new is None or not (self.used or self.kriges):
            return super().new_data(new)
        return self.estimation.model.structure.new_data(new, self.columns, self.used, self.kriges)

    @cached_property
    def _krigings(self) -> dict[Points, Kriging]:
        return {}

    def kriging(self, points: Points) -> Kriging:
        """The kriging of the residuals, in the units of the response."""
        if points not in self._krigings:
            given, name = self.estimation.conditional, self.estimation.model.specification.weights
            assert given
            assert given.structure.residual
            assert isinstance(points, NewData)
            data = points.data
            size = precisions_of(data, name, self.estimation.rows.responses.size)
            sd = np.sqrt(self.distributions(points, np.zeros(len(data))).variance / size)
            weights, variances, nuggets = given.structure.residual.kriged(data)
            weights = (weights * sd[:, None] * np.sqrt(given.weights)).tocsr()
            self._krigings[points] = Kriging(weights, variances * sd**2, nuggets)
        return self._krigings[points]

    @property
    def designs(self) -> list[Design]:
        return list(self.estimation.model.designs.values())

    @property
    def label(self) -> str:
        counted = len(self.frame.response.columns) == 2
        return f"proportion of {self.frame.response.columns[0]}" if counted else super().label

    @property
    def response_ticks(self) -> dict[float, str]:
        categories = self.estimation.model.family.categories
        return dict(zip(categories.scores, categories.labels, strict=True)) if categories else {}

    @property
    def caveats(self) -> list[str]:
        zeros = ZERO in self.estimation.model.designs
        return ["The model of the zeros is left out; marginal_means() includes it"] * zeros

    @property
    def is_inverse_link(self) -> bool:
        """Whether the expected response depends on the mean's predictor alone."""
        family = self.estimation.model.family
        return family.zeros == "plain" and family.name not in (
            "lognormal",
            "ordered_beta",
            "ordinal",
        )

    def _random(self, points: Points, slopes: Floats | int = MEAN) -> tuple[Combinations, Floats]:
        """The random design, and the variance of unseen levels: of one predictor, or of a function
        with some slopes in all of them."""
        given = self.estimation.conditional
        assert given
        assert isinstance(points, NewData)
        data = None if points.data is self.frame.data else points.data
        if isinstance(slopes, int):
            return given.structure.on(data, given.theta, given.structure.within(slopes, self.used))
        return given.structure.on(data, given.theta, self.used, slopes)

    def _effects(self, points: Points, slot: int) -> Floats | float:
        """What the predicted random effects add to one predictor."""
        given = self.estimation.conditional
        if not (given and given.structure.within(slot, self.used)):
            return 0.0
        return self._random(points, slot)[0].apply(given.modes[None])[:, 0]

    def _with_effects(
        self, points: Points, slopes: Floats | int, rooted: Floats, variance: Floats
    ) -> tuple[Floats, Floats]:
        """Errors along the covariance's root and a remaining variance, with the effects' added."""
        if not ((given := self.estimation.conditional) and (self.used or self.kriges)):
            return rooted, variance
        z, unseen = self._random(points, slopes)
        if self.kriges:
            # The residuals have the errors of the fitted values, with the opposite sign.
            weights, variances, _ = self.kriging(points)
            rooted = rooted - weights @ self._fixed_errors(super().new_data(None))[0]
            z, unseen = z.less(weights, given.fitted, len(given.modes)), unseen + variances
        rooted = rooted + z.apply(self._sensitivity.T)
        return rooted, variance + unseen + given.variances(z)

    def _fixed_location(self, points: Points) -> Floats:
        design, estimates = self.frame.design, self.estimates
        if isinstance(points, NewData) and not estimates.null:
            return points.predictor(design, estimates.values)
        return estimates.at(*points.rows(design))

    def _fixed_errors(self, points: Points) -> tuple[Floats, Floats]:
        matrix = points.rows(self.frame.design)[0]
        diagonal = np.broadcast_to(self.estimates.diagonal, matrix.shape[1])
        return linalg.product(matrix, self.estimates.root), matrix**2 @ diagonal

    def _fixed_linear(self, points: Points) -> Linear:
        return self.estimates.apply(*points.rows(self.frame.design))

    def location(self, points: Points) -> Floats:
        """The mean's predictor."""
        location = self._fixed_location(points) + self._effects(points, MEAN)
        if self.kriges:
            location = location + self.kriging(points).weights @ (
                self.y - self.estimation.rows.mean
            )
        return location

    @property
    def _sensitivity(self) -> Floats:
        """How the random effects move with each column of the fixed errors' root."""
        return self.estimation.sensitivity

    def _errors(self, points: Points) -> tuple[Floats, Floats]:
        """The mean's predictor's errors along the covariance's root, and its remaining variance."""
        return self._with_effects(points, MEAN, *self._fixed_errors(points))

    def _df(self, points: Points) -> Floats | float:
        df = self.estimates.df
        return self._fixed_linear(points).df if callable(df) else df

    def separation(self, slot: int = MEAN) -> Separation | None:
        """If any of one predictor's coefficients are infinite."""
        return self.estimation.separation(slot) if isinstance(self.estimation, Estimation) else None

    def _matrix(self, points: Points) -> Any:
        """The rows of the mean's linear functions."""
        return points.rows(self.frame.design)[0]

    def _smooth_variances(self, rows: Any) -> Floats | float:
        """The variances of the smooths' part of some linear functions."""
        return 0.0

    def functions(self, rows: Any, offset: Floats) -> Linear:
        linear = super().functions(rows, offset)
        if not (separation := self.separation()):
            return linear
        return separation.mend(linear, rows, lambda: np.sqrt(self._smooth_variances(rows)))

    def linear(self, points: Points) -> Linear:
        linear = self._wald_linear(points)
        if not (separation := self.separation()):
            return linear
        rows, given = self._matrix(points), self.estimation.conditional

        def held_se() -> Floats:
            variances = self._smooth_variances(rows)
            if given and self.used:
                z, unseen = self._random(points)
                variances = variances + unseen + given.variances(z)
            return np.sqrt(variances)

        return separation.mend(linear, rows, held_se)

    def _wald_linear(self, points: Points) -> Linear:
        if not (self.used or self.kriges):
            return self._fixed_linear(points)
        location, (rooted, variance) = self.location(points), self._errors(points)
        se = np.sqrt(variance + np.einsum("ij,ij->i", rooted, rooted))
        df = self._df(points)
        if self.estimation.model.structure.correlated:
            # Only the coefficients' share of the error rests on their few degrees of freedom.
            share = 1 - variance / np.maximum(se**2, 1e-300)
            df = 1 / (share**2 / df + (1 - share) ** 2 / len(self.y))
        return Linear(location, np.where(np.isnan(location), np.nan, se), df)

    def left_out(self, points: NewData) -> Floats | float:
        """The variance that the random effects which are not predicted add to a new response."""
        given = self.estimation.conditional
        return given.structure.left_out(points.data, given.theta, self.used) if given else 0.0

    def side_spreads(self, points: NewData, *, new: bool) -> dict[int, Floats]:
        """The SD of the random part of each predictor but the mean, where it has one. For a `new`
        response, that includes the groupings which are not predicted."""
        given, spreads = self.estimation.conditional, {}
        for slot in given.structure.slots[1:] if given else ():
            assert given
            z, unseen = self._random(points, slot)
            left_out = given.structure.left_out(points.data, given.theta, self.used, slot)
            spreads[slot] = np.sqrt(given.variances(z) + unseen + new * left_out)
        return spreads

    def distributions(self, points: Points, location: Floats, *, new: bool = False) -> Rows:
        """Those at the points. For `new` responses, the residual variance is unbiased."""
        estimation = self.estimation
        fitted = estimation.unbiased if new else estimation.rows
        predictors = [location, *(values[:1] for values in fitted.predictors[1:])]
        for slot in estimation.model.designs.keys() - {MEAN}:
            matrix, offset = self._rows(slot, points, len(location))
            fixed = matrix @ estimation.part(slot).values + offset
            predictors[slot] = fixed + self._effects(points, slot)
        rows = Rows.of(estimation.model.family, *predictors)
        return replace(
            fitted, count=rows.count, responses=rows.responses, predictors=rows.predictors
        )

    def means(self, points: Points, locations: Floats) -> Floats:
        """The expected responses, for several values of each point's predictor."""
        if self.is_inverse_link and self.link == "identity":
            return locations
        count, each = locations.shape
        rows = self.distributions(points, locations[:, 0]).take(np.repeat(np.arange(count), each))
        return rows.with_predictor(MEAN, locations.ravel()).mean.reshape(count, each)

    def values(self, points: Points, scale: Scale, conditional: bool) -> Floats:
        """Predictions without their errors, which would take several times as long."""
        location = self.location(points)
        if separation := self.separation():
            location = location + separation.ends(self._matrix(points))
        if scale == "link":
            values = location
        elif conditional or self.is_inverse_link:
            values = invert_link(self.link, location)[0]
        else:
            values = self._expected(points, location)
            if separation := self.separation(ZERO):
                values[separation.ends(self._rows(ZERO, points, len(values))[0]) == np.inf] = 0
        warn_of_undetermined(values)
        return values

    def _expected(self, points: Points, location: Floats, zero: Floats | None = None) -> Floats:
        """The expected response at values of its predictors that may be infinite."""
        rows = self.distributions(points, np.nan_to_num(location, posinf=30, neginf=-700))
        mean = (rows if zero is None else rows.with_predictor(ZERO, zero.clip(-700, 700))).mean
        known = ~np.isnan(location) & ((location < np.inf) | (self.link != "log"))
        return np.where(known, np.where(mean < 1e-290, 0, mean), location)

    def response(self, points: Points, confidence: float) -> dict[str, Floats]:
        """The expected response, zeros included."""
        if self.is_inverse_link:
            return self._in_range(super().response(points, confidence))
        columns = self._by_delta_method(points, confidence)
        if not (self.separation() or self.separation(ZERO)):
            return columns
        linear = self.linear(points)
        (lower, upper), edge = linear.limits(confidence), ~np.isfinite(linear.estimate)
        ends = {"fit": linear.estimate, "lower": lower, "upper": upper}
        found = {name: self._expected(points, values) for name, values in ends.items()}
        if self.separation(ZERO):
            zero = self._side_linear(ZERO, points, len(edge))
            if (always := zero.estimate == np.inf).any():
                upper = np.where(np.isnan(upper), np.inf, upper)
                most = self._expected(points, upper, zero.limits(confidence)[0])
                found["fit"][always] = found["lower"][always] = 0
                found["upper"][always] = most[always]
                edge |= always
        return {name: np.where(edge, found.get(name, np.nan), x) for name, x in columns.items()}

    def _by_delta_method(self, points: Points, confidence: float) -> dict[str, Floats]:
        family = self.estimation.model.family
        if family.categories:
            scores = np.array(family.categories.scores)
            [logit] = self._weighted_probabilities(points, [(scores - scores[0]) / np.ptp(scores)])
            return mean_score(scores, logit, confidence)
        linear = self._wald_linear(points)
        rows = self.distributions(points, linear.estimate)
        slopes = rows.mean_slopes()
        rooted, variance = self._fixed_errors(points)
        rooted, variance = slopes[MEAN, :, None] * rooted, slopes[MEAN] ** 2 * variance
        df = linear.df
        for slot in range(1, SLOTS):
            if not (part := self.estimation.part(slot)).names:
                continue
            matrix = self._rows(slot, points, rows.count)[0]
            # Further columns, from averaging over the smoothness, are the mean's alone.
            shared = rooted[:, : part.root.shape[1]]
            shared += slopes[slot, :, None] * linalg.product(matrix, part.root)
            variance += slopes[slot] ** 2 * (matrix**2 @ part.diagonal)
            if callable(part.df) and slopes[slot].any():
                df = np.minimum(df, part.degrees_of_freedom(matrix))
        rooted, variance = self._with_effects(points, slopes, rooted, variance)
        se = np.sqrt(variance + np.square(rooted).sum(axis=1))
        # The limits are set on the scale of the link, which keeps them in range.
        link = family.link if family.zeros == "plain" or family.name != "gaussian" else "identity"
        centre = apply_link(link, rows.mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = se / np.abs(invert_link(link, centre)[1])
        limits = through_link(link, Linear(centre, spread, df), confidence)
        return self._in_range(limits | {"fit": rows.mean, "se": se})

    def _in_range(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        """With limits that stop at the edge of the mean's range, unless the fit is beyond it."""
        family, fit = self.estimation.model.family, columns["fit"]
        if family.name == "gaussian" or self.link not in ("identity", "log"):
            return columns
        low, high = invert_link(self.link, np.array(family.predictor_range))[0]
        lower = np.maximum(columns["lower"], np.minimum(low, fit))
        return columns | {
            "lower": lower,
            "upper": np.minimum(columns["upper"], np.maximum(high, fit)),
        }

    def _weighted_probabilities(self, points: Points, weights: Iterable[Floats]) -> list[Linear]:
        rows, errors = self.distributions(points, self.location(points)), self._errors(points)
        assert isinstance(rows, OrdinalRows)
        root, df = threshold_root(self.estimation), self._df(points)
        return [weighted_probability(rows, x, errors, root, df) for x in weights]

    def probabilities(self, points: NewData, se: bool, confidence: float) -> pd.DataFrame:
        """Of each category of an ordinal response; with `se`, in four blocks of columns."""
        import pandas as pd

        if not (categories := self.estimation.model.family.categories):
            raise InputError('part="probabilities" is for family="ordinal"; leave it out')
        warn_of_undetermined(location := self.location(points))
        if not se:
            rows = self.distributions(points, location)
            assert isinstance(rows, OrdinalRows)
            return points.frame(dict(zip(categories.labels, rows.probabilities.T, strict=True)))
        logits = self._weighted_probabilities(points, np.eye(len(categories.labels)))
        each = {
            label: through_link("logit", logit, confidence)
            for label, logit in zip(categories.labels, logits, strict=True)
        }
        names = ("fit", "se", "lower", "upper")
        blocks = {x: points.frame({label: own[x] for label, own in each.items()}) for x in names}
        return pd.concat(blocks, axis=1)

    def _rows(self, slot: int, points: Points, count: int) -> tuple[Any, Floats]:
        designs = self.estimation.model.designs
        return points.rows(designs[slot]) if slot in designs else (np.ones((count, 1)), np.zeros(1))

    def _side_linear(self, slot: int, points: Points, count: int) -> Linear:
        part, (rows, offset) = self.estimation.part(slot), self._rows(slot, points, count)
        linear = part.apply(rows, offset + self._effects(points, slot))
        if self.estimation.model.structure.within(slot, self.used):
            fixed = linalg.product(rows, part.root), np.zeros(count)
            rooted, variance = self._with_effects(points, slot, *fixed)
            linear = replace(linear, se=np.sqrt(variance + np.square(rooted).sum(axis=1)))
        separation = self.separation(slot) if slot == ZERO else None
        return separation.mend(linear, rows, lambda: 0.0) if separation else linear

    def side(
        self, slot: int, points: Points, count: int, on_link: bool, confidence: float
    ) -> dict[str, Floats]:
        """The dispersion parameter, or the probability of a zero from the model of the zeros."""
        linear = self._side_linear(slot, points, count)
        direct = on_link or (slot == DISPERSION and self.estimation.model.family.linear_dispersion)
        return through_link(
            "identity" if direct else "logit" if slot == ZERO else "log", linear, confidence
        )


def threshold_root(estimation: Estimated) -> Floats:
    """Of the covariance of all of an ordinal model's thresholds, of which the first is zero."""
    categories = estimation.model.family.categories
    assert categories
    return categories.thresholds(np.vstack([estimation.part(x).root for x in (SHAPE, SHAPE + 1)]))


def with_offset(frame: ModelFrame, new: Any, offset: Any) -> Any:
    """New data, with the offset that a fit was given as an array."""
    needs_offset = new is not None and GIVEN_OFFSET in frame.data
    if needs_offset != (offset is not None):
        raise InputError(
            "give offset= if, and only if, you pass new data to a fit whose offset was an array"
        )
    if needs_offset:
        data = as_dataset(new)
        values = np.full(len(data), offset) if np.isscalar(offset) else offset
        new = data.assign(**{GIVEN_OFFSET: data.variable(values, "offset")})
    return new


def prediction_columns(
    predictor: FamilyPredictor,
    points: NewData,
    se: bool,
    scale: Scale,
    part: Part,
    confidence: float,
) -> dict[str, Floats]:
    """`fit`, and if `se` also `se lower upper`."""
    check_choice("scale", scale, ("response", "link"))
    sides = {
        name: slot
        for name, slot in (("zero", ZERO), ("dispersion", DISPERSION))
        if predictor.estimation.part(slot).names
    }
    own = "probabilities" if predictor.estimation.model.family.categories else "conditional"
    check_choice("part, for this model,", part, ("mean", own, *sides))
    if part in sides:
        return predictor.side(sides[part], points, len(points.data), scale == "link", confidence)
    if not se:
        return {"fit": predictor.values(points, scale, part == "conditional")}
    if part == "conditional" and scale == "response":
        return Predictor.response(predictor, points, confidence)
    return predictor.evaluate(points, scale, confidence)
