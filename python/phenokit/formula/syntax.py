"""The grammar of formulas: R's operators and precedence, with Python's `**` and lists.

Text is parsed to a tree, and never run as code.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass

from phenokit.errors import InputError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 30

_TOKEN = re.compile(
    r"""\s*(?:
    (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))
    |(?P<name>(?:splines::)?[\w.]+)
    |`(?P<quoted>[^`]+)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||%in%|[<>=!]=|[-+*/:^~|&!<>=(),\[\]])
    |(?P<end>\Z)
    |(?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# From the loosest binding to the tightest.
_LEVELS = (("~",), ("|", "||"), ("&",), COMPARISONS, ("+", "-"), ("*", "/"), ("%in%",), (":",))
_CONSTANTS: dict[str, float] = {"pi": math.pi}
_CONSTANTS |= dict.fromkeys(("TRUE", "True", "T"), True)
_CONSTANTS |= dict.fromkeys(("FALSE", "False", "F"), False)
_UNSPACED = ("/", ":", "^", "**")


@dataclass(frozen=True)
class Name:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Constant:
    value: float | str
    spelling: str

    def __str__(self) -> str:
        return self.spelling


@dataclass(frozen=True)
class Call:
    """A function call. Parentheses are a call of `(`, a list of `[`, and a sign of itself."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    def __str__(self) -> str:
        inner = ", ".join([*map(str, self.arguments), *(f"{k} = {v}" for k, v in self.keywords)])
        special = {"(": f"({inner})", "[": f"[{inner}]"} | {sign: sign + inner for sign in "-+!"}
        return special.get(self.function, f"{self.function}({inner})")


@dataclass(frozen=True)
class Chain:
    """Operands joined from left to right. Being flat, a long sum needs no deep recursion."""

    first: Node
    rest: tuple[tuple[str, Node], ...]

    def __str__(self) -> str:
        parts = (f"{op}{x}" if op in _UNSPACED else f" {op} {x}" for op, x in self.rest)
        return f"{self.first}{''.join(parts)}"


Node = Name | Constant | Call | Chain


def children(node: Node) -> Iterator[Node]:
    if isinstance(node, Chain):
        yield node.first
        yield from (operand for _, operand in node.rest)
    elif isinstance(node, Call):
        yield from node.arguments
        yield from (value for _, value in node.keywords)


def _backticked(node: Node) -> Node:
    match node:
        case Name(name) if not name.replace(".", "_").isidentifier():
            return Name(f"`{name}`")
        case Call(function, arguments, keywords):
            named = tuple((keyword, _backticked(x)) for keyword, x in keywords)
            return Call(function, tuple(map(_backticked, arguments)), named)
        case Chain(first, rest):
            return Chain(_backticked(first), tuple((op, _backticked(x)) for op, x in rest))
    return node


def as_written(node: Node) -> str:
    """As a formula must spell it; `str` leaves out the backticks."""
    return str(_backticked(node))


def with_constants(node: Node, columns: Container[str]) -> Node:
    """An expression with R's constants in place of their names, unless a column has that name."""
    match node:
        case Name(name) if name in _CONSTANTS and name not in columns:
            return Constant(_CONSTANTS[name], name)
        case Call(function, arguments, keywords):
            return Call(
                function,
                tuple(with_constants(x, columns) for x in arguments),
                tuple((keyword, with_constants(x, columns)) for keyword, x in keywords),
            )
        case Chain(first, rest):
            operands = tuple((operator, with_constants(x, columns)) for operator, x in rest)
            return Chain(with_constants(first, columns), operands)
    return node


class _Parser:
    subject = "formula"

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.symbols = [*(token["symbol"] for token in self.tokens), None]
        self.position = 0
        self.depth = 0

    def symbol(self, ahead: int = 0) -> str | None:
        return self.symbols[self.position + ahead]

    def take(self, *symbols: str) -> str | None:
        symbol = self.symbols[self.position]
        if symbol not in symbols:
            return None
        self.position += 1
        return symbol

    def error(self, expected: str) -> InputError:
        token = self.tokens[self.position]
        found = repr(token[0].strip()) if token[0].strip() else "the end"
        start = token.end() - len(token[0].lstrip())
        context = self.text[max(0, start - 60) : start + 60]
        return InputError(
            f"cannot read the {self.subject} {context!r}: expected {expected} at character "
            f"{start + 1}, but found {found}. Put backticks round a `column name` with spaces "
            "or signs"
        )

    def chain(self, level: int = 0) -> Node:
        if level == len(_LEVELS):
            return self.signed()
        first, rest = self.chain(level + 1), []
        while operator := self.take(*_LEVELS[level]):
            rest.append((operator, self.chain(level + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"the formula is nested more than {MAX_DEPTH} deep; simplify it")
        node: Node
        if sign := self.take("-", "+"):
            node = Call(sign, (self.signed(),))
        elif self.take("!"):  # It binds more loosely than a comparison.
            node = Call("!", (self.chain(_LEVELS.index(COMPARISONS)),))
        else:
            node = self.atom()
            if power := self.take("^", "**"):
                node = Chain(node, ((power, self.signed()),))
        self.depth -= 1
        return node

    def atom(self) -> Node:
        if self.take("("):
            inner = self.chain()
            if not self.take(")"):
                raise self.error("')'")
            return Call("(", (inner,))
        if self.take("["):
            return self.call("[", "]")
        token = self.tokens[self.position]
        if token.lastgroup not in ("number", "text", "name", "quoted"):
            raise self.error("a column, a number or '('")
        self.position += 1
        if token["number"]:
            return Constant(float(token["number"]), token["number"])
        if token["text"]:
            return Constant(token["text"][1:-1], token["text"])
        if token["name"] and self.take("("):
            return self.call(token["name"], ")")
        return Name(token["name"] or token["quoted"])

    def call(self, function: str, closing: str) -> Node:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while not self.take(closing):
            if (arguments or keywords) and not self.take(","):
                raise self.error(f"',' or {closing!r}")
            if (keyword := self.tokens[self.position]["name"]) and self.symbol(1) == "=":
                self.position += 2
                keywords.append((keyword, self.chain()))
            else:
                arguments.append(self.chain())
        match function, arguments:
            case "Q", [Constant(value=str(name))]:
                return Name(name)
        return Call(function, tuple(arguments), tuple(keywords))


class _ExpressionParser(_Parser):
    """A name may have subscripts, as in `heritability[height]`."""

    subject = "expression"

    def atom(self) -> Node:
        node = super().atom()
        if self.take("["):
            return Name(f"{node}[{','.join(map(str, children(self.call('[', ']'))))}]")
        return node


def parse_expression(text: str) -> Node:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(f"an expression must be text, of at most {MAX_LENGTH:,} characters")
    parser = _ExpressionParser(text)
    node = parser.chain(1)
    if parser.tokens[parser.position].lastgroup != "end":
        raise parser.error("an operator")
    return node


def parse(text: str) -> tuple[Node | None, Node]:
    """The two sides of a formula; the left may be absent.

    >>> print(*parse("log(y)~a*b+I(x**2)"), sep=" | ")
    log(y) | a * b + I(x**2)
    """
    if not isinstance(text, str):
        raise InputError(f'the formula must be text, such as "y ~ x"; got {type(text).__name__}')
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH:,} characters; use matrices")
    parser = _Parser(text)
    left = None if parser.symbol() == "~" else parser.chain(1)
    if not parser.take("~"):
        raise parser.error("'~' or an operator")
    right = parser.chain(1)
    if parser.tokens[parser.position].lastgroup != "end":
        raise parser.error("an operator")
    return left, right
