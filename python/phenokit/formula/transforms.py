"""Evaluation of a formula's variables. These functions and operators are all that it can call."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from phenokit.data import (
    Dataset,
    Distances,
    Factor,
    Floats,
    as_factor,
    as_floats,
    as_quantity,
    match_ids,
)
from phenokit.errors import InputError, listing
from phenokit.formula.codings import Polynomials
from phenokit.formula.factors import FACTORS, Coded, declare
from phenokit.formula.logic import LOGIC, as_logical, negation, text_codes
from phenokit.formula.splines import Splines, place_knots
from phenokit.formula.syntax import COMPARISONS, Call, Chain, Constant, Name, Node, children

MAX_DEGREE = 30
MAX_SPLINES = 1000

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "-": np.negative,
    "+": np.positive,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "**": np.power,
}
_signature = cache(inspect.signature)
_ALIASES = {"arcsin": "asin", "centre": "center", "[": "c"}
_LEARNING = (*FACTORS, "center", "scale", "poly", "ns", "bs")
FUNCTIONS = ("I", "log", "cbind", *_LEARNING, *(name for name in ELEMENTWISE if name.isalnum()))


def function_name(call: Call) -> str:
    name = call.function.removeprefix("np.").removeprefix("splines::")
    return _ALIASES.get(name, name)


def _parts(node: Node) -> Iterator[Node]:
    """An expression and all within it, but for the words that choose a factor's coding."""
    yield node
    declares = isinstance(node, Call) and node.function in FACTORS
    for child in node.arguments[:1] if isinstance(node, Call) and declares else children(node):
        yield from _parts(child)


def columns_used(node: Node) -> Iterator[str]:
    """The names of the data's columns in an expression."""
    return (part.name for part in _parts(node) if isinstance(part, Name))


def learns(node: Node) -> bool:
    """Whether a row's value depends on the other rows."""
    return any(isinstance(part, Call) and function_name(part) in _LEARNING for part in _parts(node))


def has_logic(node: Node) -> bool:
    """Whether a value can be unknown though its columns are known, or the reverse."""
    return any(isinstance(part, Chain) and part.rest[0][0] in LOGIC for part in _parts(node))


def _is_text(value: Any) -> bool:
    if isinstance(value, Coded | str) or hasattr(value, "categories"):
        return True
    kind = np.asarray(value).dtype.kind
    return kind in "US" or (
        kind == "O" and not all(x is None or isinstance(x, Real | np.bool_) for x in value.flat)
    )


def _whole(call: Call, name: str, value: Any, least: int, greatest: int) -> int:
    if np.ndim(value) or float(value) not in range(least, greatest + 1):
        raise InputError(f"in {call}, {name} must be a whole number from {least} to {greatest:,}")
    return int(value)


class Evaluator:
    """Evaluates expressions on data.

    `learnt` keeps what a transform takes from the first data that it sees, such as the mean in
    `scale(x)`, so that new data are transformed in the same way.
    """

    def __init__(self, data: Dataset, learnt: dict[str, Any]) -> None:
        self.data = data
        self.learnt = learnt

    def __call__(self, node: Node) -> Any:
        match node:
            case Constant():
                return node.value
            case Name(name):
                return self._variable(name)
            case Call():
                return self._call(node)
        return self._chain(node)

    def _variable(self, name: str) -> Any:
        """A variable, with any labelled columns in the order in which they were first seen."""
        values, columns = self.data.array(name), self.data.column_names(name)
        if values.ndim != 2 or isinstance(values, Distances):
            return values
        first = self.learnt.setdefault(f"columns of `{name}`", columns)
        if first is None or columns is None or first == columns:
            return values
        sides = (f"the fitted columns of {name!r}", "the new ones")
        return values[:, match_ids(first, columns, sides, remedy="Label both alike.")]

    def numbers(self, node: Node) -> Floats:
        return self._as_numbers(node, self(node))

    def _as_numbers(self, node: Node, value: Any) -> Floats:
        if isinstance(value, Distances):
            raise InputError(
                f"the distance matrix {node} must be the whole response; transform it beforehand"
            )
        if isinstance(value, Coded) or hasattr(value, "categories"):
            raise InputError(f"{node} is a factor, but a number is needed here")
        value = as_quantity(np.array(value) if isinstance(value, str) else value, repr(str(node)))
        return as_floats(value, repr(str(node))).reshape(np.shape(value))

    def _factor(self, node: Node, value: Any) -> Factor:
        if isinstance(value, Coded):
            return value.factor
        return as_factor(np.array([value], object) if np.ndim(value) == 0 else value, str(node))

    def _compared(self, chain: Chain) -> list[Floats]:
        """The two sides of a comparison, as numbers."""
        (operator, operand), *more = chain.rest
        if more:
            raise InputError(f"comparisons cannot be chained, as in {chain}; join two with &")
        sides = [(node, self(node)) for node in (chain.first, operand)]
        if operator in ("==", "!=") and any(_is_text(value) for _, value in sides):
            return text_codes(*(self._factor(*side) for side in sides))
        sides = [
            (x, as_quantity(np.array(v) if isinstance(v, str) else v, str(x))) for x, v in sides
        ]
        if any(_is_text(value) for _, value in sides):
            raise InputError(f"{chain} needs numbers; compare text and factors with == or !=")
        return [self._as_numbers(*side) for side in sides]

    def _chain(self, chain: Chain) -> Any:
        operators = [operator for operator, _ in chain.rest]
        compares = operators[0] in COMPARISONS
        operands = iter(self._compared(chain) if compares else map(self.numbers, children(chain)))
        result = next(operands)
        for operator in operators:
            if (function := ARITHMETIC.get(operator) or LOGIC.get(operator)) is None:
                raise InputError(f"the operator {operator!r} has no meaning in {chain}")
            other = next(operands)
            try:
                # Transposing pairs a column with a matrix row by row.
                result = function(result.T, other.T).T
            except ValueError:
                raise InputError(f"the variables in {chain} differ in shape") from None
        return as_logical(result) if operators[0] in LOGIC else result

    def _declared(self, call: Call) -> Coded:
        values = self(call.arguments[0]) if call.arguments else 0
        if not isinstance(values, Coded) and np.ndim(values) == 0:
            raise InputError(f"{call} needs a column")
        factor = self._factor(call, values)
        if str(call) not in self.learnt:
            ordered = bool(getattr(values, "ordered", False))
            self.learnt[str(call)] = declare(call, factor.labels, ordered)
        return self.learnt[str(call)].apply(factor)

    def _argument(self, node: Node) -> Any:
        """Numbers; but TRUE and FALSE stay apart from 1 and 0."""
        if isinstance(node, Constant) and isinstance(node.value, bool):
            return node.value
        if isinstance(node, Call) and function_name(node) == "c":
            values = [self.numbers(item) for item in children(node)]
            if any(map(np.ndim, values)):
                raise InputError(f"{node} must list numbers; for columns, use cbind()")
            return np.array(values)
        return self.numbers(node)

    def _call(self, call: Call) -> Any:
        name = function_name(call)
        if name not in (*FUNCTIONS, "(", "+", "-", "!"):
            raise InputError(
                f"a formula cannot call {call.function!r}; "
                f"add the result to the data, or use {listing(FUNCTIONS, 30)}"
            )
        if call.function in FACTORS:
            return self._declared(call)
        if name in ("I", "(") and len(call.arguments) == 1 and not call.keywords:
            return self(call.arguments[0])
        if name == "!":
            return as_logical(negation(self.numbers(call.arguments[0])))
        n_columns = len(call.arguments) if name == "cbind" else 1
        arguments = [*map(self.numbers, call.arguments[:n_columns])]
        arguments += map(self._argument, call.arguments[n_columns:])
        keywords = {key.lower().replace(".", "_"): self._argument(x) for key, x in call.keywords}
        function: Any = getattr(self, f"_{name}", self._elementwise)
        try:
            _signature(function.__func__).bind(self, call, *arguments, **keywords)
            dimensions = min(map(np.ndim, arguments[:n_columns]), default=0)
            if name in (*_LEARNING, "cbind") and not dimensions:
                raise TypeError("it needs a column")
            if name in ("poly", "ns", "bs") and arguments[0].size != len(self.data):
                raise TypeError("it takes one column")
            return function(call, *arguments, **keywords)
        except (TypeError, IndexError, KeyError) as error:
            raise InputError(f"wrong arguments in {call}: {error}") from None

    def _elementwise(self, call: Call, x: Floats) -> Floats:
        return ELEMENTWISE[function_name(call)](x)

    def _log(self, call: Call, x: Floats, base: float | None = None) -> Floats:
        return np.log(x) if base is None else np.log(x) / np.log(float(base))

    def _cbind(self, call: Call, *columns: Floats) -> Floats:
        return np.hstack([column.reshape(len(self.data), -1) for column in columns])

    def _center(self, call: Call, x: Floats) -> Floats:
        return self._scale(call, x, scale=False)

    def _scale(self, call: Call, x: Floats, center: Any = True, scale: Any = True) -> Floats:
        if str(call) not in self.learnt:
            if any(np.shape(given) not in ((), x.shape[1:] or (1,)) for given in (center, scale)):
                raise TypeError("center and scale are TRUE, FALSE or a number for each column")
            known = np.isfinite(x)
            count = known.sum(axis=0)
            if center is True:
                center = np.where(known, x, 0).sum(axis=0) / count
            if scale is True:
                scale = np.sqrt((np.where(known, x - center, 0) ** 2).sum(axis=0) / (count - 1))
            self.learnt[str(call)] = center, 1.0 if scale is False else scale
        mean, spread = self.learnt[str(call)]
        if np.any(spread == 0):
            raise InputError(f"{call} divides by 0: the column is constant, or scale is not FALSE")
        return (x - mean) / spread

    def _poly(self, call: Call, x: Floats, degree: Any = 1, raw: Any = False) -> Floats:
        x, degree = x.reshape(-1), _whole(call, "the degree", degree, 1, MAX_DEGREE)
        if float(raw):
            return x[:, None] ** np.arange(1, degree + 1)
        if str(call) not in self.learnt:
            known = x[np.isfinite(x)]
            if (distinct := len(np.unique(known))) <= degree:
                raise InputError(f"{call} has only {distinct} distinct values; lower the degree")
            self.learnt[str(call)] = Polynomials.fit(known, degree)
        return self.learnt[str(call)](x)

    def _ns(
        self,
        call: Call,
        x: Floats,
        df: Any = None,
        knots: Any = None,
        intercept: Any = False,
        boundary_knots: Any = None,
    ) -> Floats:
        return self._bs(call, x, df, knots, 3, intercept, boundary_knots)

    def _bs(
        self,
        call: Call,
        x: Floats,
        df: Any = None,
        knots: Any = None,
        degree: Any = 3,
        intercept: Any = False,
        boundary_knots: Any = None,
    ) -> Floats:
        x, natural = x.reshape(-1), function_name(call) == "ns"
        if str(call) not in self.learnt:
            degree, intercept = _whole(call, "the degree", degree, 1, 10), bool(float(intercept))
            least = (1 if natural else degree) + intercept
            df = least if df is None else _whole(call, "df", df, least, MAX_SPLINES)
            given = (None if k is None else np.ravel(k) for k in (knots, boundary_knots))
            interior, ends = place_knots(str(call), x, df - least, *given)
            _whole(call, "the number of knots", len(interior), 0, MAX_SPLINES)
            splines = Splines.of(interior, ends, degree, intercept=intercept, natural=natural)
            self.learnt[str(call)] = splines
        return self.learnt[str(call)](x)
