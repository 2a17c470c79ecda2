"""Predictions that depend on more than the mean's predictor."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, as_dataset
from phenokit.errors import InputError, check_choice
from phenokit.family import DISPERSION, MEAN, SLOTS, ZERO, Rows, apply_link, invert_link
from phenokit.formula import Design, ModelFrame
from phenokit.model.estimates import Linear
from phenokit.model.estimation import Estimation
from phenokit.model.points import NewData, Points
from phenokit.model.predictor import Predictor, Scale, through_link, warn_of_undetermined
from phenokit.model.specification import GIVEN_OFFSET

if TYPE_CHECKING:
    import pandas as pd

Part = Literal["mean", "conditional", "zero", "dispersion"]


@dataclass(frozen=True, eq=False)
class FamilyPredictor(Predictor):
    estimation: Estimation = field(kw_only=True)

    @classmethod
    def of(cls, estimation: Estimation) -> FamilyPredictor:
        model = estimation.model
        y = model.likelihood.responses.y
        return cls(model.frame, y, estimation.part(MEAN), model.family.link, estimation=estimation)

    @property
    def designs(self) -> list[Design]:
        return list(self.estimation.model.designs.values())

    @property
    def label(self) -> str:
        counted = len(self.frame.response.columns) == 2
        return f"proportion of {self.frame.response.columns[0]}" if counted else super().label

    @property
    def caveats(self) -> list[str]:
        zeros = ZERO in self.estimation.model.designs
        return ["The model of the zeros is left out; marginal_means() includes it"] * zeros

    @property
    def _is_inverse_link(self) -> bool:
        """Whether the expected response depends on the mean's predictor alone."""
        family = self.estimation.model.family
        return family.zeros == "plain" and family.name not in ("lognormal", "ordered_beta")

    def location(self, points: Points) -> Floats:
        """The mean's predictor."""
        design, estimates = self.frame.design, self.estimates
        if isinstance(points, NewData) and not estimates.null:
            return points.predictor(design, estimates.values)
        return estimates.at(*points.rows(design))

    def _distributions(self, points: Points, location: Floats) -> tuple[Rows, dict[int, Any]]:
        """Those at the points, and the matrix of each other predictor that has coefficients."""
        estimation, matrices = self.estimation, {}
        predictors = [location, *estimation.rows.predictors[1:]]
        for slot in (slot for slot in range(1, SLOTS) if estimation.likelihood.spans[slot]):
            matrices[slot], offset = self._rows(slot, points, len(location))
            predictors[slot] = matrices[slot] @ estimation.part(slot).values + offset
        return Rows.of(estimation.model.family, *predictors), matrices

    def values(self, points: Points, scale: Scale, conditional: bool) -> Floats:
        """Predictions without their errors, which would take several times as long."""
        location = self.location(points)
        warn_of_undetermined(location)
        if scale == "link":
            return location
        if conditional or self._is_inverse_link:
            return invert_link(self.link, location)[0]
        return self._distributions(points, location)[0].mean

    def response(self, points: Points, confidence: float) -> dict[str, Floats]:
        """The expected response, zeros included."""
        if self._is_inverse_link:
            return super().response(points, confidence)
        family, linear = self.estimation.model.family, self.linear(points)
        rows, matrices = self._distributions(points, linear.estimate)
        slopes = rows.mean_slopes()
        rooted, variance = self._errors(points)
        rooted, variance = slopes[MEAN, :, None] * rooted, slopes[MEAN] ** 2 * variance
        for slot, matrix in matrices.items():
            part = self.estimation.part(slot)
            rooted += slopes[slot, :, None] * linalg.product(matrix, part.root)
            variance += slopes[slot] ** 2 * (matrix**2 @ part.diagonal)
        se = np.sqrt(variance + np.square(rooted).sum(axis=1))
        # The limits are set on the scale of the link, which keeps them in range.
        link = family.link if family.zeros == "plain" or family.name != "gaussian" else "identity"
        centre = apply_link(link, rows.mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = se / np.abs(invert_link(link, centre)[1])
        limits = through_link(link, Linear(centre, spread, linear.df), confidence)
        return limits | {"fit": rows.mean, "se": se}

    def _errors(self, points: Points) -> tuple[Floats, Floats]:
        """The mean's predictor's errors along the covariance's root, and its remaining variance."""
        matrix = points.rows(self.frame.design)[0]
        return linalg.product(matrix, self.estimates.root), matrix**2 @ self.estimates.diagonal

    def _rows(self, slot: int, points: Points, count: int) -> tuple[Any, Floats]:
        designs = self.estimation.model.designs
        return points.rows(designs[slot]) if slot in designs else (np.ones((count, 1)), np.zeros(1))

    def side(
        self, slot: int, points: Points, count: int, on_link: bool, confidence: float
    ) -> dict[str, Floats]:
        """The dispersion parameter, or the probability of a zero from the model of the zeros."""
        linear = self.estimation.part(slot).apply(*self._rows(slot, points, count))
        direct = on_link or (slot == DISPERSION and self.estimation.model.family.linear_dispersion)
        return through_link(
            "identity" if direct else "logit" if slot == ZERO else "log", linear, confidence
        )


def with_offset(frame: ModelFrame, new: Any, offset: Any) -> Any:
    """New data, with the offset that a fit was given as an array."""
    needs_offset = new is not None and GIVEN_OFFSET in frame.data
    if needs_offset != (offset is not None):
        raise InputError(
            "give offset= when the fit had an array as its offset, and there are new data"
        )
    if needs_offset:
        data = as_dataset(new)
        values = np.full(len(data), offset) if np.isscalar(offset) else offset
        new = data.assign(**{GIVEN_OFFSET: data.variable(values, "offset")})
    return new


def prediction_table(
    predictor: FamilyPredictor,
    new: Any,
    se: bool,
    scale: Scale,
    part: Part,
    confidence: float,
    offset: Any,
) -> pd.DataFrame | pd.Series:
    """What the `predict` of a fit returns."""
    check_choice("scale", scale, ("response", "link"))
    sides = {
        name: slot
        for name, slot in (("zero", ZERO), ("dispersion", DISPERSION))
        if predictor.estimation.part(slot).names
    }
    check_choice("part, for this model,", part, ("mean", "conditional", *sides))
    points = predictor.new_data(with_offset(predictor.frame, new, offset))
    if part in sides:
        columns = predictor.side(sides[part], points, len(points.data), scale == "link", confidence)
    elif not se:
        columns = {"fit": predictor.values(points, scale, part == "conditional")}
    elif part == "conditional" and scale == "response":
        columns = Predictor.response(predictor, points, confidence)
    else:
        columns = predictor.evaluate(points, scale, confidence)
    table = points.frame(columns)
    return table if se else table["fit"]
