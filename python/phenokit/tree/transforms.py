"""Models of evolution other than Brownian motion, as new lengths for the branches."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice

MODELS = {"lambda": "Pagel's λ", "ou": "Ornstein-Uhlenbeck α", "eb": "early-burst rate"}
# Beyond this exponent, squares of the scale factors overflow.
MAX_EXPONENT = 300.0


@dataclass(frozen=True)
class Transform:
    """A model and its parameter, which is None while it is still to be estimated."""

    model: str
    value: float | None

    def __str__(self) -> str:
        return f"{MODELS[self.model]} = {self.value:.4g}"

    def apply(
        self, parents: Indices, lengths: Floats, depths: Floats, tips: Indices
    ) -> tuple[Floats, Floats]:
        """The new branch lengths, and a factor for each tip's standard deviation.

        The factors differ from 1 only under Ornstein-Uhlenbeck, for tips that end early.
        """
        value, starts, height = self.value, depths[parents], depths.max()
        if value is None:
            raise InputError(f"give the parameter too, as in transform=({self.model!r}, 0.5)")
        scales = np.ones(len(tips))
        if self.model == "lambda":
            new = value * lengths
            new[tips] = lengths[tips] + (1 - value) * starts[tips]
        elif value == 0:
            new = lengths.copy()
        elif self.model == "eb":
            _check_exponent(abs(value) * height, self)
            new = np.exp(value * starts) * np.expm1(value * lengths) / value
        else:
            _check_exponent(value * (height - depths[tips].min()), self)
            decay = np.exp(-2 * value * (height - depths))
            new = decay * -np.expm1(-2 * value * lengths) / (2 * value)
            scales = np.exp(value * (height - depths[tips]))
        new[0] = np.nan
        return new, scales


def _check_exponent(exponent: float, transform: Transform) -> None:
    if exponent > MAX_EXPONENT:
        raise InputError(
            f"{transform} is too extreme for this tree; it is a rate for one unit of branch length"
        )


def as_transform(spec: Any) -> Transform:
    """Accept a model's name, or a pair of the name and the parameter."""
    if isinstance(spec, Transform):
        return spec
    model, value = spec if isinstance(spec, tuple | list) and len(spec) == 2 else (spec, None)
    model = model.lower() if isinstance(model, str) else model
    check_choice("the transform", model, MODELS)
    if value is None:
        return Transform(model, None)
    low, high, rule = {
        "lambda": (0, 1, "a number from 0 to 1"),
        "ou": (0, np.inf, "a number that is not negative"),
        "eb": (-np.inf, np.inf, "a finite number"),
    }[model]
    if not (isinstance(value, Real) and low <= float(value) <= high and np.isfinite(float(value))):
        raise InputError(f"{MODELS[model]} must be {rule}; got {value!r}")
    return Transform(model, float(value))
