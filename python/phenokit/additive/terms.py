"""What `s()`, `te()`, `ti()` and `t2()` ask for, and their variables on some data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from phenokit.additive.labels import check_numbers
from phenokit.data import Dataset, Factor, Floats, as_factor, as_floats, as_quantity, check_finite
from phenokit.errors import InputError, check_choice, unknown
from phenokit.formula import Call, Coded, Constant, Evaluator, Name, Node, columns_used
from phenokit.model import CROSS

RADIAL = ("tp", "ts", "gp")
CURVES = (*RADIAL, "cr", "cc", "ps", "cp")
BASES = (*CURVES, "re", "fs", "sz", "mrf")
TENSORS = ("te", "ti", "t2")
FULL = "full"
MAX_BASIS = 1_000_000

_ARGUMENTS = {
    "s": ("k", "bs", "by", "m", "fx", "sp", "xt"),
    **dict.fromkeys(TENSORS, ("k", "bs", "by", "m", "fx", "sp", "d")),
}
_WORDS = {"NA": None, "None": None}

Variables = Mapping[str, Factor | Floats]
"""By label. A variable that serves as a factor is there as `levels_of(label)`."""


def levels_of(label: str) -> str:
    return f"levels of {label}"


@dataclass(frozen=True)
class MarginSpec:
    """One margin of a smooth."""

    labels: tuple[str, ...]
    basis: str
    size: int | str | None = None
    orders: tuple[float, ...] = ()
    """`m`. For a Gaussian process: the signed correlation, the range or 0, and the power."""

    @property
    def discrete(self) -> bool:
        return self.basis not in CURVES


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """`kind` is s, te, ti, t2, re, fs or sz. The columns are multiplied by the `slopes`."""

    name: str
    kind: str
    nodes: dict[str, Node]
    margins: tuple[MarginSpec, ...]
    slopes: tuple[str, ...] = ()
    by: str | None = None
    by_factor: bool = False
    fixed: bool = False
    given: tuple[float, ...] = ()

    @property
    def multipliers(self) -> tuple[str, ...]:
        return self.slopes if self.by is None or self.by_factor else (*self.slopes, self.by)

    @property
    def roles(self) -> list[tuple[str, bool]]:
        """Each variable's label, and whether it is a factor."""
        own = [(label, margin.discrete) for margin in self.margins for label in margin.labels]
        own += [(label, False) for label in self.slopes]
        return own if self.by is None else [*own, (self.by, self.by_factor)]

    def column(self, label: str) -> str:
        """The column behind a variable such as `C(x)`."""
        return next(columns_used(self.nodes[label]), label)


def _setting(node: Node, call: Call) -> Any:
    match node:
        case Constant(value=value):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        case Name(name) if name in _WORDS:
            return _WORDS[name]
        case Call("-", (Constant(value=float(value)),)):
            return -int(value) if value.is_integer() else -value
        case Call("[" | "c", items, ()):
            return [_setting(item, call) for item in items]
    raise InputError(
        f"in {call}, {node} must be a number, quoted text or a list of them; a formula cannot "
        "see Python's variables. Penalties go in penalties=, and knots in knots="
    )


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _each(settings: Mapping[str, Any], name: str, count: int, call: Call) -> list[Any]:
    values = _listed(settings.get(name)) or [None]
    if len(values) not in (1, count):
        raise InputError(f"in {call}, {name} needs one value{f' or {count}' * (count > 1)}")
    return values * (count // len(values))


def _size(value: Any, call: Call) -> int | str | None:
    if value in (None, -1, FULL):
        return None if value == -1 else value
    if type(value) is not int or not 2 <= value <= MAX_BASIS:
        raise InputError(f"in {call}, k must be a whole number from 2 to {MAX_BASIS:,}")
    return value


def _process(given: list[Any], call: Call) -> tuple[float, ...]:
    defaults = zip_longest(given, (3, 0, 1))
    number, reach, power, *rest = (usual if x is None else x for x, usual in defaults)
    valid = not rest and all(type(x) in (int, float) for x in (number, reach, power))
    if not (valid and abs(number) in range(1, 6) and np.isfinite(reach) and 0 < power <= 2):
        raise InputError(
            f"in {call}, m must be [correlation, range, power], or the first one or two of them. "
            "The correlation is 1 (spherical), 2 (power exponential) or 3 to 5 (Matérn), and "
            "negative for no trend; the power is above 0 and at most 2"
        )
    return number, max(reach, 0), power


def _orders(value: Any, basis: str, call: Call) -> tuple[float, ...]:
    orders = _listed(value)
    if basis == "gp":
        return _process(orders, call)
    if len(orders) > 2 or not all(type(order) is int and 0 <= order <= 6 for order in orders):
        raise InputError(f"in {call}, m must be one or two whole numbers from 0 to 6")
    return tuple(orders)


def _is_factor(value: Any) -> bool:
    value = as_quantity(value, "a smooth's variable")
    if isinstance(value, Coded) or hasattr(value, "categories"):
        return True
    if np.asarray(value).dtype != object:
        return np.asarray(value).dtype.kind not in "iuf"
    return not all(isinstance(x, float | int) and not isinstance(x, bool) for x in value.flat)


def _groups(labels: list[str], values: Mapping[str, Any], call: Call) -> tuple[str, ...]:
    """The factors of a random smooth: those that are not numbers, or else the last."""
    if factors := tuple(label for label in labels if _is_factor(values[label])):
        return factors
    last = values[labels[-1]]
    if as_quantity(last, labels[-1]) is last and (as_floats(last, labels[-1]) % 1 != 0).any():
        raise InputError(
            f"{call} needs a grouping factor, but its variables are numbers; put the group last, "
            "or write it as C(group)"
        )
    return (labels[-1],)


def _basis(
    given: Any, default: str, labels: list[str], values: Mapping[str, Any], linked: Collection[str]
) -> str:
    factor = next((label for label in labels if _is_factor(values[label])), None)
    labelled = (x for x in labels if x == factor or values[x].dtype.kind not in "iuf")
    basis = given or ("mrf" if next(labelled, None) in linked else default)
    check_choice("bs", basis, BASES)
    if factor and basis in CURVES:
        check_numbers(factor, values[factor], could_be_ids=False)
        raise InputError(
            f'{factor!r} is not numeric, so it has no spline. For a factor use bs="re", bs="fs", '
            f'by={factor}, or bs="mrf" with a penalty; convert numbers held as text'
        )
    if len(labels) > 1 and basis not in (*RADIAL, "re", "fs", "sz"):
        raise InputError(
            f'bs="{basis}" takes one variable; for more, write te({", ".join(labels)})'
        )
    return basis


def read_term(call: Call, evaluate: Evaluator, linked: Collection[str]) -> SmoothTerm:
    """`linked` names the columns that have a penalty."""
    keywords = dict(call.keywords)
    for keyword in keywords.keys() - set(_ARGUMENTS[call.function]):
        if keyword == "xt":
            raise InputError(f'{call.function}() takes no xt; give penalties={{"variable": ...}}')
        raise unknown(f"argument of {call.function}() called", keyword, _ARGUMENTS[call.function])
    labels = [str(node) for node in call.arguments]
    if not labels or len(set(labels)) < len(labels) or len(keywords) < len(call.keywords):
        raise InputError(f"{call} needs one or more different variables, and each option once")
    nodes = dict(zip(labels, call.arguments, strict=True))
    by = keywords.pop("by", None)
    nodes |= {} if by is None else {str(by): by}
    with np.errstate(all="ignore"):
        values = {label: evaluate(node) for label, node in nodes.items()}
    for label in (x for x in nodes if not isinstance(values[x], Coded) and np.ndim(values[x]) != 1):
        raise InputError(f"in {call}, {label} must be one column; name options, as in k=10")
    settings = {keyword: _setting(node, call) for keyword, node in keywords.items()}
    given = _listed(settings.get("sp"))
    if not all(isinstance(x, int | float) and x != 0 and np.isfinite(x) for x in given):
        raise InputError(
            f"in {call}, sp must be positive, or -1 to estimate it; for 0, use fx=True"
        )
    check_choice(f"in {call}, fx", settings.get("fx", False), (True, False))
    term = SmoothTerm(
        f"{call.function}({','.join(labels)})",
        call.function,
        nodes,
        (),
        by=None if by is None else str(by),
        by_factor=by is not None and _is_factor(values[str(by)]),
        fixed=bool(settings.get("fx")),
        given=tuple(map(float, given)),
    )
    linked = [label for label in labels if label in linked or term.column(label) in linked]
    if call.function != "s":
        return replace(term, margins=_tensor(call, labels, settings, values, linked))
    basis = _basis(_each(settings, "bs", 1, call)[0], "tp", labels, values, linked)
    size, m = _size(_each(settings, "k", 1, call)[0], call), settings.get("m")
    if "xt" in settings and (basis not in ("fs", "sz") or settings["xt"] not in CURVES):
        raise InputError(
            f'in {call}, xt can only name the curves of bs="fs" or "sz", as xt="cr" does'
        )
    if basis not in ("re", "fs", "sz"):
        margin = MarginSpec(tuple(labels), basis, size, _orders(m, basis, call))
        return replace(term, margins=(margin,))
    groups = _groups(labels, values, call)
    numbers = tuple(label for label in labels if label not in groups)
    orders = _orders(m, settings.get("xt", basis), call)
    if basis == "re":
        return replace(term, kind="re", margins=(MarginSpec(groups, "re"),), slopes=numbers)
    if not numbers:
        raise InputError(
            f'{call} needs a number and a factor, as in s(time, species, bs="{basis}")'
        )
    curve = _basis(settings.get("xt"), "tp", list(numbers), values, ())
    factors = (
        [MarginSpec((x,), "sz") for x in groups] if basis == "sz" else [MarginSpec(groups, "re")]
    )
    return replace(term, kind=basis, margins=(MarginSpec(numbers, curve, size, orders), *factors))


def _tensor(
    call: Call,
    labels: list[str],
    settings: Mapping[str, Any],
    values: Mapping[str, Any],
    linked: Collection[str],
) -> tuple[MarginSpec, ...]:
    counts = _listed(settings.get("d")) or [1] * len(labels)
    if not all(type(count) is int and count > 0 for count in counts) or sum(counts) != len(labels):
        raise InputError(f"in {call}, d must share the {len(labels)} variables among the margins")
    each = (_each(settings, name, len(counts), call) for name in ("bs", "k", "m"))
    margins, rest = [], labels
    for count, given, size, orders in zip(counts, *each, strict=True):
        own, rest = rest[:count], rest[count:]
        basis = _basis(given, "cr" if count == 1 else "tp", own, values, linked)
        if basis in ("fs", "sz"):
            raise InputError(f'in {call}, "{basis}" cannot be a margin; use "re" for the factor')
        margins.append(
            MarginSpec(tuple(own), basis, _size(size, call), _orders(orders, basis, call))
        )
    return tuple(margins)


def smooth_variables(
    terms: Iterable[SmoothTerm], data: Dataset, learnt: dict[str, Any]
) -> Variables:
    """On data without missing values."""
    evaluate = Evaluator(data, learnt)
    variables: dict[str, Factor | Floats] = {}
    for term in terms:
        for label, discrete in term.roles:
            if (key := levels_of(label) if discrete else label) in variables:
                continue
            with np.errstate(all="ignore"):
                value = (
                    evaluate(term.nodes[label]) if discrete else evaluate.numbers(term.nodes[label])
                )
            if discrete:
                factor = value.factor if isinstance(value, Coded) else as_factor(value, repr(label))
                variables[key] = factor.complete(repr(label), data.ids)
            else:
                check_finite(value, label, data.ids)
                variables[key] = np.ascontiguousarray(value)
    return variables


def numbers(variables: Variables, label: str) -> Floats:
    values = variables[label]
    assert not isinstance(values, Factor)
    return values


def factor(variables: Variables, *labels: str) -> Factor:
    """The combinations of some factors."""
    first, *others = (as_factor(variables[levels_of(label)], label) for label in labels)
    for other in others:
        first = first.cross(other, CROSS)
    return first
