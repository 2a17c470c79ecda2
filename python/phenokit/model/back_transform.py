"""From the scale of a transformed response, such as `log(y + 1)`, back to that of y."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from phenokit.data import Dataset, Floats
from phenokit.errors import InputError
from phenokit.formula import Call, Chain, Evaluator, Formula, ModelFrame, Node, columns_used


@dataclass(frozen=True)
class Inverse:
    """What undoes one operation, which gives values from `low` to `high` only."""

    function: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    low: float = -np.inf
    high: float = np.inf


def _logistic(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


def _exponential(rate: float, shift: float = 0) -> Inverse:
    return Inverse(lambda x: np.exp(rate * x) + shift, lambda x: rate * np.exp(rate * x))


def _linear(slope: float, shift: float = 0) -> Inverse:
    return Inverse(lambda x: slope * x + shift, lambda x: np.full_like(x, slope))


def _power(power: float, factor: float = 1) -> Inverse:
    return Inverse(lambda x: factor * x**power, lambda x: factor * power * x ** (power - 1), 0)


LOGARITHMS = {"log": 1.0, "log1p": 1.0, "log2": np.log(2), "log10": np.log(10)}
"""The natural log of each one's base."""
FUNCTIONS = {name: _exponential(rate) for name, rate in LOGARITHMS.items()} | {
    "log1p": Inverse(np.expm1, np.exp),
    "sqrt": _power(2),
    "asin": Inverse(np.sin, np.cos, -np.pi / 2, np.pi / 2),
    "logit": Inverse(_logistic, lambda x: _logistic(x) * _logistic(-x)),
    "-": _linear(-1),
}
FUNCTIONS["arcsin"] = FUNCTIONS["asin"]


def _number(node: Node) -> float | None:
    if next(columns_used(node), None) is not None:
        return None
    return float(Evaluator(Dataset({"": np.zeros(1)}), {}).numbers(node).item())


def _bare(node: Node) -> Node:
    while isinstance(node, Call) and node.function in ("I", "(") and len(node.arguments) == 1:
        node = node.arguments[0]
    return node


def _log_base(node: Node) -> float | None:
    """The natural log of the base, for a logarithm."""
    if not (isinstance(node, Call) and node.arguments):
        return None
    given = [*node.arguments[1:], *(value for _, value in node.keywords)]
    rate = LOGARITHMS.get(node.function.removeprefix("np."))
    if rate is None or not given:
        return rate
    return float(np.log(base)) if (base := _number(given[0])) else None


def _last_operation(node: Node) -> tuple[Inverse, Node] | None:
    """What undoes it, and what it was applied to."""
    if isinstance(node, Call) and node.arguments:
        inverse = FUNCTIONS.get(node.function.removeprefix("np."))
        if len(node.arguments) > 1 or node.keywords:
            inverse = _exponential(rate) if (rate := _log_base(node)) else None
        return (inverse, node.arguments[0]) if inverse else None
    if not isinstance(node, Chain):
        return None
    *earlier, (operator, right) = node.rest
    left = Chain(node.first, tuple(earlier)) if earlier else node.first
    if c := _number(right):
        inverses = {"+": _linear(1, -c), "-": _linear(1, c), "*": _linear(1 / c), "/": _linear(c)}
        inverses |= dict.fromkeys(("^", "**"), _power(1 / c))
        return (inverses[operator], left) if operator in inverses else None
    if c := _number(left):
        inverses = {"+": _linear(1, -c), "-": _linear(-1, c), "*": _linear(1 / c)}
        inverses |= {"/": _power(-1, c)} if c > 0 else {}
        return (inverses[operator], right) if operator in inverses else None
    return None


def log_response(formula: Formula) -> tuple[float, str] | None:
    """If the response is a logarithm: the natural log of its base, and what it is the log of."""
    node = _bare(formula.responses[0])
    if len(formula.responses) > 1 or not (rate := _log_base(node)):
        return None
    assert isinstance(node, Call)
    return rate, f"{node.arguments[0]}{' + 1' * node.function.endswith('log1p')}"


@dataclass(frozen=True)
class BackTransform:
    """The inverses of a response's operations, the last first, and the name of what is left."""

    inverses: list[Inverse]
    label: str

    @classmethod
    def of(cls, frame: ModelFrame, y: Floats) -> BackTransform:
        responses = frame.design.formula.responses
        node, inverses = _bare(responses[0]), []
        while len(responses) == 1 and (step := _last_operation(node)):
            node = _bare(step[1])
            inverses.append(step[0])
        if not inverses:
            raise InputError(
                "back_transform undoes a logarithm, sqrt, a power, asin or logit that is written "
                f"in the formula, as in log(y) ~ x, and the response is {node}; leave it out"
            )
        back, original = cls(inverses, str(node)), Evaluator(frame.data, {}).numbers(node).ravel()
        if not np.allclose(back.values(y), original, 1e-6, 1e-6 * np.abs(original).max()):
            raise InputError(
                f"{responses[0]} cannot be undone over all the values of {node}, such as negative "
                "ones; leave back_transform out"
            )
        return back

    def values(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            for step in self.inverses:
                values = step.function(np.clip(values, step.low, step.high))
        return values

    def columns(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        """`fit se lower upper`. The limits are transformed, and `se` is by the delta method."""
        fit, se = columns["fit"], columns["se"]
        with np.errstate(all="ignore"):
            for step in self.inverses:
                fit = np.clip(fit, step.low, step.high)
                fit, se = step.function(fit), se * np.abs(step.slope(fit))
        ends = self.values(columns["lower"]), self.values(columns["upper"])
        return {"fit": fit, "se": se, "lower": np.minimum(*ends), "upper": np.maximum(*ends)}
