"""Models of evolution other than Brownian motion, as new lengths for the branches."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice

TransformSpec = str | tuple[str, float] | None


class _Parameter(NamedTuple):
    name: str
    symbol: str
    low: float
    high: float
    rule: str


MODELS = {
    "lambda": _Parameter("Pagel's λ", "lambda", 0, 1, "a number from 0 to 1"),
    "ou": _Parameter("Ornstein-Uhlenbeck α", "alpha", 0, np.inf, "a number that is not negative"),
    "eb": _Parameter("early-burst rate", "r", -np.inf, np.inf, "a finite number"),
    "kappa": _Parameter("Pagel's κ", "kappa", 0, 10, "a number from 0 to 10"),
    "delta": _Parameter("Pagel's δ", "delta", 0.001, 100, "a number from 0.001 to 100"),
}
TRANSFORMS = ("brownian", *MODELS)
# Beyond this exponent, squares of the scale factors overflow.
MAX_EXPONENT = 300.0


class _Default(str):
    """A name that can be told from the same name given by the user."""


LAMBDA: str = _Default("lambda")


@dataclass(frozen=True)
class Transform:
    """A model and its parameter, which is None while it is still to be estimated."""

    model: str
    value: float | None
    estimated: bool = False

    def __str__(self) -> str:
        return f"{MODELS[self.model].name} = {self.value:.4g}"

    def apply(self, branches: tuple[Indices, Floats], tip_depths: Floats) -> tuple[Floats, Floats]:
        """The new branch lengths, and a factor for each tip's standard deviation."""
        if self.value is None:
            raise InputError(f"give the parameter too, as in transform=({self.model!r}, 0.5)")
        time = {"eb": tip_depths.max(), "ou": np.ptp(tip_depths)}.get(self.model, 0)
        if abs(self.value) * time > MAX_EXPONENT:
            raise InputError(
                f"{self} is too extreme for this tree; it is a rate for one unit of branch length"
            )
        return _core.transform_tree(branches, self.model, self.value)


def as_transform(spec: Any) -> Transform | None:
    """Accept a model's name, or a pair of the name and the parameter. None is Brownian motion."""
    if spec is None or isinstance(spec, Transform):
        return spec
    model, value = spec if isinstance(spec, tuple | list) and len(spec) == 2 else (spec, None)
    model = model.lower() if isinstance(model, str) else model
    check_choice("the transform", model, TRANSFORMS)
    if model == "brownian":
        if value is not None:
            raise InputError("Brownian motion has no parameter; give transform='brownian'")
        return None
    if value is None:
        return Transform(model, None)
    name, _, low, high, rule = MODELS[model]
    if not (isinstance(value, Real) and low <= float(value) <= high and np.isfinite(float(value))):
        raise InputError(f"{name} must be {rule}; got {value!r}")
    return Transform(model, float(value))


def is_default(spec: Any) -> bool:
    """Whether the user left `transform=` out."""
    return isinstance(spec, _Default)


def check_has_tree(spec: Any, tree: object) -> None:
    """Refuse a transform that has no tree to change."""
    if tree is None and not is_default(spec) and as_transform(spec) is not None:
        raise InputError("transform= changes a tree; pass tree= too")


def as_pair(transform: Transform | None) -> tuple[str, float] | None:
    """What a result shows of its transform, in a form that `transform=` takes."""
    if transform is None or transform.value is None:
        return None
    return transform.model, transform.value


def tree_settings(tree: object, transform: Transform | None) -> dict[str, Any]:
    """What a result records of its tree and transform."""
    used = None if tree is None else as_pair(transform) or "brownian"
    return {"tree": tree is not None, "transform": used}


def describe_transform(transform: Transform | None) -> str:
    """The model of evolution, for a heading."""
    if transform is None:
        return "Brownian motion"
    return f"{transform}, {'estimated' if transform.estimated else 'fixed'}"


def published_tables_note(transform: Transform | None, like_r: bool) -> str:
    """A further line for the heading of a result that was meant to reproduce R's, and cannot."""
    if not (like_r and transform is not None and transform.estimated):
        return ""
    return '\nR assumes Brownian motion: published tables also need transform="brownian"'
