"""Specimen ids: comparing, matching and ordering them.

An id is text or a number. Text equals only the same text, so `01` is not `1`. A number equals the
text that spells it, and also a padded spelling (`007`, `1.10`) where only one id could be meant.
"""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from phenokit.data.arrays import Indices
from phenokit.errors import InputError, listing, nearest

Ids = tuple[Any, ...]

_SHOWN = 8
_FRACTION = re.compile(r"\d{1,12}\.\d{1,12}", re.ASCII)
_PATH_AND_EXTENSION = re.compile(r"^.*[\\/]|\.[a-z][a-z0-9]{1,4}$")
_SEPARATORS_AND_PADDING = re.compile(r"[\W_]+|(?<!\d)0+(?=\d)")


def id_text(label: Any) -> str:
    """The text that an id is compared by."""
    if type(label) is str:
        # macOS spells the accents in file names as separate characters.
        return label.strip() if label.isascii() else unicodedata.normalize("NFC", label.strip())
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    if isinstance(label, np.datetime64):
        label = label.astype("M8[us]").item()
    if isinstance(label, datetime.datetime):
        return str(label).removesuffix(" 00:00:00")
    return str(label).strip()


def id_texts(ids: Iterable[Any]) -> list[str]:
    """The text of each id, without a Python call for each where they are plain."""
    labels = ids if isinstance(ids, list | tuple) else list(ids)
    kinds = set(map(type, labels))
    if kinds == {str} and "".join(labels).isascii():
        return list(map(str.strip, labels))
    return list(map(str if kinds == {int} else id_text, labels))


def as_ids(labels: Iterable[Any]) -> Ids:
    """Ids as a tuple of plain Python values."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "M":
        labels = labels.astype("M8[us]")  # In finer units, NumPy would list integers.
    return tuple(labels.tolist() if hasattr(labels, "tolist") else labels)


def check_unique(ids: Iterable[Any], name: str) -> None:
    """Refuse ids that repeat."""
    texts = id_texts(ids)
    if len(set(texts)) < len(texts):
        repeated = [text for text, count in Counter(texts).items() if count > 1]
        raise InputError(
            f"ids are repeated (duplicates) in {name}: {listing(repeated)}; "
            "rows are matched by id, so give each its own"
        )


def comparable(ids: Sequence[Any], others: Sequence[Any]) -> list[str]:
    """The text of `ids`, with a number spelt as `others` pad it where that is unambiguous."""
    texts = id_texts(ids)
    spellings: dict[str, set[str]] = {}
    for other in others:
        if isinstance(other, str) and other.strip().isdecimal():
            spellings.setdefault(other.strip().lstrip("0") or "0", set()).add(other.strip())
        elif isinstance(other, str) and _FRACTION.fullmatch(other.strip()):
            spellings.setdefault(id_text(float(other)), set()).add(other.strip())
    for label, text in zip(ids, texts, strict=True):
        if len(spellings.get(text, ())) > 1 and "." in text and not isinstance(label, str):
            raise InputError(
                f"the number {text} may stand for any of {listing(sorted(spellings[text]))}; "
                "keep such codes as text, by reading the table with text=[...]"
            )
    padded = {number: found.pop() for number, found in spellings.items() if len(found) == 1}
    return [
        text if isinstance(label, str) else padded.get(text, text)
        for label, text in zip(ids, texts, strict=True)
    ]


def loosely(text: str) -> str:
    return _SEPARATORS_AND_PADDING.sub("", _PATH_AND_EXTENSION.sub("", text.casefold()))


def _near_misses(lacking: Sequence[str], spare: Sequence[str]) -> str:
    by_loose_form = {loosely(text): text for text in spare}
    guesses = {
        text: by_loose_form.get(loosely(text)) or nearest(text, spare[:2000])
        for text in lacking[:_SHOWN]
    }
    pairs = [f"{text!r} ~ {guess!r}" for text, guess in guesses.items() if guess]
    return f" Near misses: {', '.join(pairs)}." if pairs else ""


def match_ids(
    wanted: Sequence[Any],
    available: Sequence[Any],
    names: tuple[str, str],
    *,
    allow_spare: bool = True,
    remedy: str = "Correct the ids, or drop the unmatched specimens.",
) -> Indices:
    """The position in `available` of each id in `wanted`, which may itself repeat ids.

    `names` describe the two sides. Unless `allow_spare`, all of `available` must be wanted.

    >>> match_ids(["2", "1"], [1, 2, 3], ("the specimens", "the table"))
    array([1, 0])
    """
    keys, offered = id_texts(wanted), id_texts(available)
    position = dict(zip(offered, range(len(offered)), strict=True))
    if len(position) < len(offered):
        check_unique(available, names[1])
    if len({*map(type, wanted), *map(type, available)}) > 1:
        keys, offered = comparable(wanted, available), comparable(available, wanted)
        position = dict(zip(offered, range(len(offered)), strict=True))
    rows = np.fromiter(map(position.get, keys, repeat(-1)), np.int64, len(keys))
    if (rows >= 0).all() and (allow_spare or len(set(keys)) == len(offered)):
        return rows
    lacking = list(dict.fromkeys(key for key in keys if key not in position))
    used = set(keys)
    spare = [text for text in offered if text not in used]
    sides = "".join(
        f" Only in {name}: {listing(texts, _SHOWN)}."
        for name, texts in zip(names, (lacking, spare), strict=True)
        if texts and (texts is lacking or not allow_spare or len(spare) <= len(used))
    )
    raise InputError(
        f"the ids of {names[0]} and {names[1]} do not match."
        f"{sides}{_near_misses(lacking, spare)} {remedy}"
    )


def canonical_order(ids: Sequence[Any] | None, n: int) -> Indices:
    """An order of the rows that depends on their ids alone, with whole numbers in numeric order.

    >>> canonical_order(["10", "9", "1"], 3)
    array([2, 1, 0])
    """
    if ids is None:
        return np.arange(n)
    texts = id_texts(ids)
    order = np.array(sorted(range(n), key=texts.__getitem__), dtype=np.int64)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return order[np.argsort(lengths[order], kind="stable")]


def _spaced(text: str) -> str:
    return text.replace("_", " ")


def id_column(
    columns: Mapping[str, Iterable[Any]],
    known: Iterable[Any],
    what: str,
    remedy: str,
    *,
    ids: Iterable[Any] = (),
    sole: bool = False,
) -> str | None:
    """The column that names the most of `known`, if it names more than the rows' own `ids` do.

    Columns that tie are refused, unless they are copies. With `sole`, a column counts if most of
    its values are known, and any two such are refused. Where nothing matches, a text column of
    near misses is chosen, so that matching it fails and shows them.

    >>> id_column({"diet": ["a", "b"], "name": ["C c", "B b"]}, ["B_b", "C_c"], "tips", "")
    'name'
    """
    texts = {name: set(id_texts(values)) for name, values in columns.items()}
    for form in (_spaced, loosely):
        wanted = set(map(form, id_texts(known)))
        by_ids = len(wanted.intersection(map(form, id_texts(ids))))
        counts = {name: len(wanted.intersection(map(form, own))) for name, own in texts.items()}
        best = [name for name, count in counts.items() if count > by_ids]
        if sole or form is loosely:
            best = [name for name in best if 2 * counts[name] > len(texts[name])]
        if not sole:
            best = [name for name in best if counts[name] == max(map(counts.__getitem__, best))]
        if len(best if sole else {as_ids(columns[name]) for name in best}) > 1:
            raise InputError(f"the columns {listing(best)} all name {what}; {remedy}")
        if best or by_ids:
            break
        texts = {x: own for x, own in texts.items() if any(isinstance(v, str) for v in columns[x])}
    return best[0] if best else None
