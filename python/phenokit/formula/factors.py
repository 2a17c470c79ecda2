"""The calls that declare a factor: `C`, `factor`, `ordered` and `relevel`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit.data import Factor, id_text
from phenokit.errors import InputError, listing, unknown
from phenokit.formula.codings import CODINGS, Coding
from phenokit.formula.syntax import Call, Constant, Name, Node

# Each function's arguments after the first: those that R takes by position, and the others.
_CODING = ("coding", "contr", "reference", "ref", "base")
FACTORS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "C": (("contr",), _CODING),
    "factor": (("levels",), ("ordered", *_CODING)),
    "as.factor": ((), _CODING),
    "ordered": (("levels",), ()),
    "as.ordered": ((), ()),
    "relevel": (("ref",), ()),
}


@dataclass(frozen=True, eq=False)
class Coded:
    """A factor, with the coding that the formula gave it."""

    factor: Factor
    coding: Coding | None
    ordered: bool = False


@dataclass(frozen=True)
class Declaration:
    """What a call says of a factor, by label, so that it holds for new data too."""

    first: tuple[str, ...]
    """The levels that come before all others, in order."""
    coding: Coding | None
    ordered: bool

    def apply(self, factor: Factor) -> Coded:
        if self.first:
            rank = {label: position for position, label in enumerate(self.first)}
            order = np.argsort([rank.get(x, len(rank)) for x in factor.labels], kind="stable")
            codes = np.append(np.argsort(order), -1)[factor.codes]
            factor = Factor(codes, tuple(factor.levels[level] for level in order))
        return Coded(factor, self.coding, self.ordered)


def _matched(
    call: Call, given: tuple[Node, ...], by_position: tuple[str, ...], others: tuple[str, ...]
) -> dict[str, Node]:
    """Arguments by name. As in R, those without one fill the places that are left."""
    found = dict(call.keywords)
    for keyword in found.keys() - {*by_position, *others}:
        raise unknown(f"argument of {call.function}()", keyword, {*by_position, *others})
    free = [name for name in by_position if name not in found]
    if len(given) > len(free) or len(found) < len(call.keywords):
        raise InputError(f"wrong arguments in {call}: there are too many")
    return found | dict(zip(free, given, strict=False))


def _value(node: Node) -> Any:
    """A constant, or a bare word as text."""
    match node:
        case Constant(value=value):
            return value
        case Call("-", (Constant(value=float(value)),)):
            return -value
        case Name(name):
            return name
    raise InputError(f"{node} must be a number or quoted text")


def _label(node: Node, labels: tuple[str, ...], *, by_position: bool = False) -> str:
    """The level that a constant names. With `by_position`, a number counts from 1."""
    value = _value(node)
    if by_position and isinstance(value, float):
        if value not in range(1, len(labels) + 1):
            raise InputError(
                f"{node} is a position among the {len(labels)} levels {listing(labels)}, as in "
                f'R; to name a level, quote it: "{node}"'
            )
        return labels[int(value) - 1]
    # An unquoted F may be a sex, not FALSE.
    label = str(node) if isinstance(value, bool) and str(node) in labels else id_text(value)
    if label not in labels:
        raise unknown("level", label, labels)
    return label


def _coding(call: Call, given: dict[str, Node], labels: tuple[str, ...]) -> Coding | None:
    """The coding in `C(x, sum)`, `C(x, base = 2)`, `C(x, contr.treatment(3, 2))` and their like."""
    scheme = given.get("contr", given.get("coding"))
    name = (
        None if scheme is None else scheme.function if isinstance(scheme, Call) else _value(scheme)
    )
    if isinstance(scheme, Call) and scheme.function.startswith("contr."):
        given = given | _matched(scheme, scheme.arguments, ("n", "base"), ())
        if "n" in given and _value(given["n"]) != len(labels):
            raise InputError(
                f"in {call}, {given['n']} must be the number of levels, which is {len(labels)}; "
                "to choose the baseline, write reference="
            )
    elif isinstance(scheme, Call):  # As patsy writes it: Treatment("b").
        given = given | _matched(scheme, scheme.arguments, ("reference",), ())
    baselines = [
        _label(given[keyword], labels, by_position=keyword == "base")
        for keyword in ("reference", "ref", "base")
        if keyword in given
    ]
    if name is None and not baselines:
        return None
    coding = str(name or "treatment").lower().removeprefix("contr.")
    if coding == "sas":
        coding, baselines = "treatment", [*baselines, labels[-1]]
    if coding not in CODINGS:
        raise unknown("coding", coding, (*CODINGS, "SAS"))
    if len(baselines) > (coding == "treatment"):
        raise InputError(f"in {call}, only treatment coding has a baseline, and it has just one")
    return Coding(coding, next(iter(baselines), None), named=name is not None)


def _levels(call: Call, node: Node, labels: tuple[str, ...]) -> tuple[str, ...]:
    if not isinstance(node, Call) or node.function not in ("c", "["):
        raise InputError(f'in {call}, list the levels as c("low", "high"); for a coding, use C()')
    levels = tuple(id_text(_value(level)) for level in node.arguments)
    if len(set(levels)) < len(levels):
        raise InputError(f"{call} lists a level twice")
    if absent := [label for label in labels if label not in levels]:
        raise InputError(f"{call} leaves out {listing(absent)}; list them, or drop their rows")
    return tuple(level for level in levels if level in labels)


def declare(call: Call, labels: tuple[str, ...], ordered: bool) -> Declaration:
    """Read a call on a factor with these levels."""
    given = _matched(call, call.arguments[1:], *FACTORS[call.function])
    if call.function == "relevel":
        if ordered or "ref" not in given:
            raise InputError(f"{call} needs an unordered factor, and its first level as ref=")
        return Declaration((_label(given["ref"], labels, by_position=True),), None, False)
    declared = Declaration((), None, ordered or call.function.endswith("ordered"))
    if "ordered" in given:
        if not isinstance(flag := _value(given["ordered"]), bool):
            raise InputError(f"in {call}, ordered must be TRUE or FALSE")
        declared = replace(declared, ordered=flag)
    if "levels" in given:
        labels = _levels(call, given["levels"], labels)
        declared = replace(declared, first=labels)
    return replace(declared, coding=_coding(call, given, labels))
