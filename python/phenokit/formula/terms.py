"""The algebra of terms, with R's order."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from phenokit.errors import InputError
from phenokit.formula.syntax import Call, Chain, Constant, Name, Node, parse, with_constants
from phenokit.formula.transforms import columns_used

MAX_TERMS = 10_000

Term = tuple[str, ...]
"""The labels of the variables that interact, in their order of appearance in the formula."""

_Terms = list[frozenset[str]]


def term_label(term: Term) -> str:
    return ":".join(term)


def contains(term: Term, other: Term) -> bool:
    return set(other) <= set(term)


@dataclass(frozen=True, eq=False)
class Formula:
    """Responses, and terms ordered by degree. `variables` holds each label's expression."""

    text: str
    responses: tuple[Node, ...]
    terms: tuple[Term, ...]
    variables: dict[str, Node]
    intercept: bool
    random: tuple[RandomTerm, ...] = field(default=(), kw_only=True)
    offsets: tuple[Node, ...] = field(default=(), kw_only=True)
    smooths: tuple[Call, ...] = field(default=(), kw_only=True)
    learnt: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What transforms took from the data before incomplete rows were dropped."""

    def having(self, learnt: Mapping[str, Any]) -> Formula:
        """With these means, knots and levels, in its random terms too."""
        random = (replace(x, effects=x.effects.having(learnt)) for x in self.random)
        return replace(self, learnt=learnt, random=tuple(random))

    @property
    def _predictors(self) -> list[Node]:
        by = [value for call in self.smooths for name, value in call.keywords if name == "by"]
        smoothed = (node for call in self.smooths for node in call.arguments)
        return [*smoothed, *by, *self.variables.values(), *self.offsets]

    @property
    def _random(self) -> list[Node]:
        return [x for term in self.random for x in (*term.effects.variables.values(), *term.by)]

    @property
    def right_side(self) -> list[Node]:
        """Every expression that is evaluated, but for the responses."""
        return [*self._predictors, *self._random]

    @property
    def random_columns(self) -> list[str]:
        return _columns(self._random)

    @property
    def predictor_columns(self) -> list[str]:
        return _columns(self._predictors)

    @property
    def columns(self) -> list[str]:
        fixed = _columns([*self.responses, *self._predictors])
        return list(dict.fromkeys([*fixed, *self.random_columns]))


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """`(effects | by)`: effects that vary among the combinations of some factors."""

    effects: Formula
    by: tuple[Node, ...]
    correlated: bool
    factors: int = 0
    """How many common factors the effects share, in `fa(effects | by, factors)`."""

    @property
    def group(self) -> str:
        return ":".join(map(str, self.by))

    def __str__(self) -> str:
        if self.factors:
            return f"fa({self.effects.text} | {self.group}, {self.factors})"
        return f"({self.effects.text} {'|' if self.correlated else '||'} {self.group})"


def _columns(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in columns_used(node)))


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(f"the formula expands to more than {MAX_TERMS:,} terms; simplify it")


def _interact(left: _Terms, right: _Terms) -> _Terms:
    _check_count(len(left) * len(right) // 10)
    return list(dict.fromkeys(a | b for a in left for b in right))


def _variable(node: Node, known: Container[str]) -> Node:
    """A name by itself is always a column."""
    return node if isinstance(node, Name) else with_constants(node, known)


class _Expansion:
    def __init__(self, others: Collection[str], known: Container[str]) -> None:
        self.others = others
        self.known = known
        self.variables: dict[str, Node] = {}
        self.intercept = True
        self.random: list[RandomTerm] = []
        self.offsets: list[Node] = []
        self.smooths: list[Call] = []

    def expand(self, node: Node, removing: bool = False) -> _Terms:
        match node:
            case Chain(effects, (("|" | "||" as bar, groups),)):
                if removing:
                    raise InputError(f"({node}) cannot be subtracted; leave it out instead")
                self.random += _random_terms(effects, groups, bar == "|", self.known)
                return []
            case Call("fa" | "diag" | "us" | "rr", (Chain(_, (("|" | "||", _),)), *_)):
                if removing:
                    raise InputError(f"{node} cannot be subtracted; leave it out instead")
                self.random += _structured_terms(node, self.known)
                return []
            case Call("offset", arguments, keywords):
                if removing or keywords or len(arguments) != 1:
                    raise InputError(f"add an offset as in + offset(log(effort)); got {node}")
                offset = _variable(arguments[0], self.known)
                self.offsets += [offset] * (offset not in self.offsets)
                return []
            case Call("s" | "te" | "ti" | "t2"):
                if removing:
                    raise InputError(f"{node} cannot be subtracted; leave it out instead")
                smooth = with_constants(node, self.known)
                assert isinstance(smooth, Call)
                self.smooths += [smooth] * (smooth not in self.smooths)
                return []
            case Constant(value=0 | 1):
                self.intercept = bool(node.value) != removing
                return []
            case Constant(value=str(name)):
                return self.expand(Name(name))
            case Constant():
                raise InputError(f"the number {node} is not a term; put arithmetic inside I(...)")
            case Name("."):
                return [
                    term for name in self.others if name != "." for term in self.expand(Name(name))
                ]
            case Call("(" | "+", (inner,)):
                return self.expand(inner, removing)
            case Call("-", (inner,)):
                self.expand(inner, not removing)
                return []
            case Call("!"):
                raise InputError(f"put {node} inside I(...)")
            case Chain():
                terms = self.expand(node.first, removing)
                for operator, operand in node.rest:
                    terms = self.combine(terms, operator, operand, removing)
                    _check_count(len(terms))
                return list(dict.fromkeys(terms))
        self.variables.setdefault(str(node), _variable(node, self.known))
        return [frozenset([str(node)])]

    def combine(self, left: _Terms, operator: str, operand: Node, removing: bool) -> _Terms:
        if operator in ("^", "**"):
            return self.cross(left, operand)
        if operator not in ("+", "-", ":", "*", "/", "%in%"):
            hint = "write (x | group)" if "|" in operator else "put it inside I(...)"
            raise InputError(f"the operator {operator!r} cannot join terms here; {hint}")
        right = self.expand(operand, removing != (operator == "-"))
        match operator:
            case "+":
                return left + right
            case "-":
                return [term for term in left if term not in right]
            case _ if (not left or not right) and self.smooths:
                raise InputError(f"{operator!r} cannot join a smooth; use by=, te() or ti()")
            case _ if not left or not right:
                raise InputError(
                    f"both sides of {operator!r} must be terms; put arithmetic inside I(...)"
                )
            case ":":
                return _interact(left, right)
            case "*":
                return left + right + _interact(left, right)
            case "/":
                return left + _interact([frozenset().union(*left)], right)
        return _interact(left, [frozenset().union(*right)])

    def cross(self, terms: _Terms, order: Node) -> _Terms:
        degree = order.value if isinstance(order, Constant) else None
        if not isinstance(degree, float) or not degree.is_integer() or degree < 1:
            raise InputError(
                f"terms can be crossed to a whole order only; for a power, use I(x^{order})"
            )
        if len(terms) == 1 and degree > 1:
            name = ":".join(sorted(terms[0]))
            raise InputError(
                f"outside I(), {name}^{order} crosses {name} with itself and adds nothing; "
                f"for the power, write I({name}^{order})"
            )
        crossed = terms
        for _ in range(min(int(degree), len(terms)) - 1):
            crossed = _interact(terms, crossed)
        return crossed


def _random_terms(
    effects: Node, groups: Node, correlated: bool, known: Container[str]
) -> list[RandomTerm]:
    """One term for each grouping: `a/b` stands for `a` and `a:b`."""
    left, right = (
        _formula(str(effects), (), effects, (), known),
        _formula("", (), groups, (), known),
    )
    if (
        left.random
        or right.random
        or left.offsets
        or right.offsets
        or left.smooths
        or right.smooths
        or not right.terms
        or not (left.terms or left.intercept)
    ):
        raise InputError(
            f"({effects} | {groups}) is not a random effect; write the effects before the bar "
            "and the grouping after it, as in (1 | site), (time | site) or (1 | site/plot)"
        )
    groupings = (tuple(right.variables[label] for label in term) for term in right.terms)
    return [RandomTerm(left, by, correlated) for by in groupings]


def _structured_terms(call: Call, known: Container[str]) -> list[RandomTerm]:
    """`us` and `diag` are glmmTMB's names for `|` and `||`."""
    bar, others = (
        call.arguments[0],
        [*call.arguments[1:], *(x if k in ("k", "d") else None for k, x in call.keywords)],
    )
    assert isinstance(bar, Chain)
    operator, groups = bar.rest[0]
    if call.function in ("us", "diag") and not others:
        return _random_terms(bar.first, groups, call.function == "us" and operator == "|", known)
    match call.function, operator, others or [Constant(1.0, "1")]:
        case "fa", "|", [Constant(value=float(count))] if count >= 1 and count % 1 == 0:
            terms = _random_terms(bar.first, groups, False, known)
            return [replace(term, factors=int(count)) for term in terms]
    raise InputError(
        f"cannot read {call}; write fa(0 + env | line, 2) for two factors with specific variances, "
        "diag(0 + env | line) for none, or us(0 + env | line) for any covariance"
    )


def _responses(node: Node | None) -> tuple[Node, ...]:
    match node:
        case None:
            return ()
        case Chain(first, rest) if all(operator == "+" for operator, _ in rest):
            return tuple(x for part in (first, *(x for _, x in rest)) for x in _responses(part))
        case Chain(_, rest) if any(operator == "+" for operator, _ in rest):
            raise InputError(f"in the response, + lists variables; write I({node}) for arithmetic")
        case Call("(", (inner,)) if len(_responses(inner)) > 1 and isinstance(inner, Chain):
            raise InputError(f"write I{node} for a sum, or leave out the parentheses for a list")
        case Call("(", (inner,)):
            return _responses(inner)
        case Call("cbind", arguments, keywords):
            if keywords:
                raise InputError(f"the columns of {node} take no names; name them in the data")
            # Here, as in R, + adds.
            return tuple(
                x
                for part in arguments
                for x in ((part,) if isinstance(part, Chain) else _responses(part))
            )
        case Constant(value=str(name)):
            return (Name(name),)
    return (node,)


def parse_formula(
    text: str,
    columns: Collection[str] = (),
    *,
    random: bool = False,
    smooths: bool = False,
    data: Container[str] | None = None,
) -> Formula:
    """Expand a formula. A dot stands for those of `columns` that the response does not use.

    With `random` it may hold terms such as `(x | g)`, whose groupings a dot leaves out as well.
    With `smooths` it may hold `s()`, `te()` and `ti()`. `T`, `F` and `pi` are constants unless
    `data`, or else `columns`, has them.

    >>> [term_label(term) for term in parse_formula("y ~ a/b + (c + d)^2 - d").terms]
    ['a', 'c', 'a:b', 'c:d']
    """
    left, right = parse(text)
    known = set(columns) if data is None else data
    responses = tuple(_variable(node, known) for node in _responses(left))
    formula = _formula(text, responses, right, columns, known)
    if formula.smooths and not smooths:
        raise InputError(f"the smooth {formula.smooths[0]} needs an additive model: gam")
    if not formula.random:
        return formula
    if not random:
        raise InputError(f"the random effect {formula.random[0]} needs a mixed model: lmm or glmm")
    groups = _columns(node for term in formula.random for node in term.by)
    return _formula(text, formula.responses, right, [x for x in columns if x not in groups], known)


def _formula(
    text: str,
    responses: tuple[Node, ...],
    right: Node,
    columns: Collection[str],
    known: Container[str],
) -> Formula:
    taken = set(_columns(responses))
    expansion = _Expansion([name for name in columns if name not in taken], known)
    found = sorted(expansion.expand(right), key=len)
    rank = {label: position for position, label in enumerate(expansion.variables)}
    terms = tuple(tuple(sorted(term, key=rank.__getitem__)) for term in found)
    used = frozenset().union(*found)
    smoothed = {str(node) for call in expansion.smooths for node in call.arguments}
    if both := (used | smoothed).intersection(map(str, responses)):
        raise InputError(f"{min(both)!r} is both the response and a predictor; remove one")
    variables = {label: node for label, node in expansion.variables.items() if label in used}
    formula = Formula(text, responses, terms, variables, expansion.intercept)
    return replace(
        formula,
        random=tuple(expansion.random),
        offsets=tuple(expansion.offsets),
        smooths=tuple(expansion.smooths),
    )
