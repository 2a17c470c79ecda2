"""Models of evolution other than Brownian motion, as new lengths for the branches."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from phenokit import _core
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

    def apply(self, branches: tuple[Indices, Floats], tip_depths: Floats) -> tuple[Floats, Floats]:
        """The new branch lengths, and a factor for each tip's standard deviation."""
        if self.value is None:
            raise InputError(f"give the parameter too, as in transform=({self.model!r}, 0.5)")
        time = {"lambda": 0, "eb": tip_depths.max(), "ou": np.ptp(tip_depths)}[self.model]
        if abs(self.value) * time > MAX_EXPONENT:
            raise InputError(
                f"{self} is too extreme for this tree; it is a rate for one unit of branch length"
            )
        return _core.transform_tree(branches, self.model, self.value)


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
