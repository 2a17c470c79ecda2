"""Arithmetic on named estimates, with the grammar and the functions of formulas."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.errors import InputError, listing, nearest
from phenokit.formula.syntax import Call, Chain, Constant, Name, Node, parse_expression
from phenokit.formula.transforms import ARITHMETIC, ELEMENTWISE, function_name

_FUNCTIONS: dict[str, Callable[..., Any]] = ELEMENTWISE | {
    "(": np.positive,
    "log": np.log,
    # The modulus of a complex number would lose its derivative.
    "abs": lambda x: x * np.sign(np.real(x)),
}

_Function = Callable[[Mapping[str, Any]], Any]


def _unspaced(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class Expression:
    """A function of some `names`. It takes complex values too, for derivatives by complex steps."""

    text: str
    names: tuple[str, ...]
    function: _Function

    @classmethod
    def of(cls, text: str, known: Collection[str], shown: Collection[str]) -> Expression:
        """Any part of the text may spell one of `known`. An error lists those `shown`."""
        compiler = _Compiler(known, shown)
        function = compiler.compiled(parse_expression(text))
        if not compiler.used:
            raise InputError(f"{text!r} names no estimate; use {listing(shown, 20)}")
        return cls(text, tuple(compiler.used), function)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return self.function(values)


class _Compiler:
    def __init__(self, known: Collection[str], shown: Collection[str]) -> None:
        self.known, self.shown, self.used = known, shown, dict[str, None]()
        self.spellings: dict[str, list[str]] = {}
        for name in known:
            self.spellings.setdefault(_unspaced(name), []).append(name)

    def _name(self, node: Node) -> str | None:
        if isinstance(node, Constant):
            return None
        found = self.spellings.get(_unspaced(text := str(node)), [])
        return text if text in found else found[0] if len(found) == 1 else None

    def compiled(self, node: Node) -> _Function:
        if (name := self._name(node)) is not None:
            self.used[name] = None
            return lambda values: values[name]
        match node:
            case Constant(value=float(number)):
                return lambda _: np.float64(number)
            case Name("pi"):
                return lambda _: np.float64(np.pi)
            case Chain(first, rest) if all(operator in ARITHMETIC for operator, _ in rest):
                return self._chain(first, rest)
            case Call(arguments=[argument], keywords=()) if function_name(node) in _FUNCTIONS:
                function, inner = _FUNCTIONS[function_name(node)], self.compiled(argument)
                return lambda values: function(inner(values))
        close = nearest(str(node), self.known)
        functions = ", ".join(x for x in _FUNCTIONS if x.isalnum())
        raise InputError(
            f"the fit has no estimate {str(node)!r}"
            + (f"; did you mean {close!r}?" if close else ".")
            + f" It has {listing(self.shown, 20)}. Join them by + - * / ^ and {functions}"
        )

    def _chain(self, first: Node, rest: tuple[tuple[str, Node], ...]) -> _Function:
        start = self.compiled(first)
        steps = [(ARITHMETIC[operator], self.compiled(operand)) for operator, operand in rest]

        def function(values: Mapping[str, Any]) -> Any:
            result = start(values)
            for operation, operand in steps:
                result = operation(result, operand(values))
            return result

        return function
