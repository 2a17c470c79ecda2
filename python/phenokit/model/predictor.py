"""A fitted linear predictor, evaluated at some points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from phenokit.data import Floats
from phenokit.errors import check_choice, warn
from phenokit.family import invert_link
from phenokit.formula import Design, ModelFrame
from phenokit.model.estimates import Estimates, Linear
from phenokit.model.points import Grid, NewData, Points

Scale = Literal["response", "link"]


def through_link(link: str, linear: Linear, confidence: float) -> dict[str, Floats]:
    """`fit se lower upper` on the scale of the response. The limits are those of the predictor."""
    mean, slope = invert_link(link, linear.estimate)
    lower, upper = linear.limits(confidence)
    if link in ("sqrt", "inverse"):
        # Beyond zero these links fold back.
        below = linear.estimate < 0
        lower, upper = (
            np.where(below, lower, np.maximum(lower, 0.0)),
            np.where(below, np.minimum(upper, -0.0), upper),
        )
    ends = invert_link(link, lower)[0], invert_link(link, upper)[0]
    se = np.abs(slope) * linear.se
    return {"fit": mean, "se": se, "lower": np.minimum(*ends), "upper": np.maximum(*ends)}


def warn_of_undetermined(estimates: Floats) -> None:
    if unknown := int(np.isnan(estimates).sum()):
        warn(
            f"{unknown} of the estimates are NaN, because the data do not determine them: "
            "they involve an empty cell, an aliased column, or infinite estimates that may cancel"
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """The estimates of a frame's design, and the link from them to the response `y`."""

    frame: ModelFrame
    y: Floats
    estimates: Estimates
    link: str = "identity"

    @property
    def designs(self) -> list[Design]:
        """The designs that the response depends on."""
        return [self.frame.design]

    @property
    def columns(self) -> list[str]:
        """The columns that new data must have."""
        return [name for design in self.designs for name in design.formula.predictor_columns]

    @property
    def label(self) -> str:
        return self.frame.design.formula.text.partition("~")[0].strip()

    @property
    def response_ticks(self) -> dict[float, str]:
        """The labels of the response's values, if it is categories."""
        return {}

    @property
    def caveats(self) -> list[str]:
        """What a comparison of the linear predictor leaves out."""
        return []

    def grid(self, by: Sequence[str], at: Mapping[str, Any] | None) -> Grid:
        return Grid(self.frame.data, self.designs, by, at)

    def functions(self, rows: Any, offset: Floats) -> Linear:
        """Linear functions of the coefficients, one a row."""
        return self.estimates.apply(rows, offset)

    def linear(self, points: Points) -> Linear:
        return self.functions(*points.rows(self.frame.design))

    def response(self, points: Points, confidence: float) -> dict[str, Floats]:
        return through_link(self.link, self.linear(points), confidence)

    def evaluate(self, points: Points, scale: Scale, confidence: float) -> dict[str, Floats]:
        """`fit se lower upper`."""
        check_choice("scale", scale, ("response", "link"))
        if scale == "response":
            columns = self.response(points, confidence)
        else:
            columns = through_link("identity", self.linear(points), confidence)
        warn_of_undetermined(columns["fit"])
        return columns

    def new_data(self, new: Any) -> NewData:
        """The user's new data, or else the fitted rows."""
        if new is None:
            return NewData(self.frame.data, np.arange(len(self.y)), self.frame.index())
        return NewData.of(new, self.columns)
