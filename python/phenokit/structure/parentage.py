"""Who descends from whom, read from a table of ids and parents."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from phenokit.data import Ids, Indices, as_dataset, as_ids, check_unique, id_text
from phenokit.errors import InputError, listing, warn

BLANK = {"", "nan", "none", "<na>"}
# Zeros; negative numbers, which breeders' programs use for unknown parents and their groups; signs
# alone; and words. OP is open pollination.
UNKNOWN_PARENT = re.compile(
    r"0+(\.0*)?|[-\u2212]\d+(\.\d*)?|[\W_]+|\W*(n\W?[adnk]|null|nil|none|missing|founder|base|wild"
    r"|op|open(\W?pollinated)?|not\W?(known|recorded|available)|unassigned|u/k"
    r"|(sire|dam)?[\W_]?(unk|unkn|unkown|unknown)[\W_]?(sire|dam|parent|male|female|m|f)?)\W*",
    re.IGNORECASE,
)
PEDIGREE_COLUMNS = {
    "id": ("id", "line", "animal", "individual", "progeny", "offspring"),
    "sire": ("sire", "father", "parent1", "male"),
    "dam": ("dam", "mother", "parent2", "female"),
}


def _is_code(text: str) -> bool:
    return text.casefold() in BLANK or bool(UNKNOWN_PARENT.fullmatch(text))


def _pedigree_columns(pedigree: Any, given: dict[str, str | None]) -> list[Ids]:
    data = as_dataset(pedigree)
    columns = {name: data.array(name) for name in data}
    names = {
        role: given[role] or next((c for a in usual for c in columns if c.casefold() == a), None)
        for role, usual in PEDIGREE_COLUMNS.items()
    }
    spare = [name for name in columns if name not in names.values()]
    roles = [role for role, name in names.items() if name is None]
    if "id" in roles and data.own_ids is not None:
        roles.remove("id")
    # Beside one named parent, a column that names no line is more likely a year or a herd.
    doubtful = roles in (["sire"], ["dam"]) and len(spare) == 1
    if doubtful:
        ids = set(map(id_text, data.own_ids or () if names["id"] is None else columns[names["id"]]))
        doubtful = not any(x in ids or _is_code(x) for x in set(map(id_text, columns[spare[0]])))
    if roles and (len(spare) != len(roles) or doubtful):
        raise InputError(
            f"the pedigree's columns are {listing(columns)}; say which to use with "
            + ", ".join(f"{role}=" for role in roles)
        )
    names |= dict(zip(roles, spare, strict=False))
    return [as_ids(data.own_ids or () if n is None else data.array(n)) for n in names.values()]


def _unpadded(text: str) -> str:
    return text.casefold().lstrip("0")


def _unknown_codes(texts: list[str], listed: dict[str, int]) -> set[str]:
    """Among the sires and dams, in turn, the labels that stand for an unknown parent."""
    parents, pairs = set(texts), list(zip(texts[::2], texts[1::2], strict=True))
    selfed = Counter(sire for sire, dam in pairs if sire == dam)
    codes = {x for x in parents if _is_code(x)}
    for code in (x for x in sorted(codes) if x in listed):
        is_placeholder = code.casefold().startswith("unk") or not re.search(r"\w", code)
        if is_placeholder or code in pairs[listed[code]] or (code in selfed and len(codes) == 1):
            raise InputError(
                f"{code} is both a line and an unknown parent; drop its row or, if it is a line, "
                "give the codes of unknown parents as missing=[...]"
            )
        codes.remove(code)
    unlisted = {x for x in parents - codes if x not in listed}
    # A run of nines is a code where no id comes near it.
    nines = {x for x in unlisted if re.fullmatch(r"9{2,18}", x)}
    numbers = (x for x in (*listed, *(unlisted - nines)) if x.isdecimal() and len(x) < 19)
    highest = max(map(int, numbers), default=0) if nines else 0
    codes |= {x for x in nines if x in selfed or (len(x) > 2 and int(x) > 2 * highest)}
    for label in (x for x in sorted(unlisted - codes) if selfed[x] > 1):
        problem = (
            f"{label!r} has no row, and is both parents of {selfed[label]} lines. If it stands for "
            f"an unknown parent, give missing=[{label!r}]; if it was selfed, give it a row"
        )
        # In a crossed pedigree with no unknown parents, this label is probably their code.
        if not codes and len(pairs) > selfed.total():
            raise InputError(problem)
        warn(problem)
    return codes


def _founders(
    parents: dict[str, Any], listed: dict[str, int], codes: Container[str]
) -> dict[str, Any]:
    """Of the parents' labels by their text, those that are known but have no row."""
    founders = {
        text: int(label) if isinstance(label, float) and label % 1 == 0 else label
        for text, label in parents.items()
        if text not in listed and text not in codes
    }
    similar = {_unpadded(text): text for text in listed} if founders else {}
    for text in founders:
        if _unpadded(text) in similar:
            raise InputError(
                f"the parent {text!r} has no row, but {similar[_unpadded(text)]!r} has; spell "
                "them alike, or give the parent its own row"
            )
    return founders


def read_parentage(
    table: Any, columns: dict[str, str | None], missing: Sequence[Any] | None
) -> tuple[Ids, Indices]:
    """The ids, with parents that lack a row last, and the positions of each one's two parents."""
    own, sires, dams = _pedigree_columns(table, columns)
    names = list(map(id_text, own))
    if blank := [row for row, text in enumerate(names) if text.casefold() in BLANK]:
        raise InputError(f"rows {listing(blank)} of the pedigree have no id; fill in or drop them")
    position = {text: row for row, text in enumerate(names)}
    if len(position) < len(own):
        check_unique(own, "the pedigree")
    given = [parent for pair in zip(sires, dams, strict=True) for parent in pair]
    texts = list(map(id_text, given))
    if missing is None:
        codes = _unknown_codes(texts, position)
    else:
        codes = set(map(id_text, [missing] if np.isscalar(missing) else missing))
        if both := sorted(codes & position.keys()):
            raise InputError(f"{listing(both)} is both a line and in missing=; drop its row")
        codes |= {text for text in set(texts) if text.casefold() in BLANK}
    founders = _founders(dict(zip(texts, given, strict=True)), position, codes)
    position |= {text: row for row, text in enumerate(founders, len(own))}
    rows = [position.get(text, -1) for text in texts] + [-1, -1] * len(founders)
    return (*own, *founders.values()), np.array(rows, np.int64).reshape(-1, 2)
