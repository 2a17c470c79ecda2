"""Matching the groups of new rows to those that a fit has seen."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from phenokit.data import Factor, comparable, id_text
from phenokit.errors import listing, warn

CROSS = "\N{RATIO}"
"""Joins the labels of crossed factors in a smooth."""
MOST_SPELT = 5000
"""Among more labels, slips of the keyboard are not looked for."""

_JOINT = re.compile(rf"\s*([:{CROSS}])\s*")
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+(?![\d.])|[\u0300-\u036f]")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_LONG_WORD = re.compile(r"[^\W\d_]{5,}")


def _trimmed(label: str) -> str:
    return _JOINT.sub(r"\1", id_text(label))


def _tokens(label: str) -> list[str]:
    return _TOKEN.findall(_PADDING.sub("", unicodedata.normalize("NFKD", label.casefold())))


def _loose(label: str) -> str:
    """Without case, accents, separators or the padding of numbers."""
    return "".join(f"{x} " if x.isdigit() else x for x in _tokens(label))


def _slips(label: str) -> set[str]:
    """Its loose form, and that without each letter of a long word. Labels that share one differ by
    one slip. Last letters stay, since they often number the groups."""
    text = " ".join(_tokens(label))
    inner = (i for word in _LONG_WORD.finditer(text) for i in range(word.start(), word.end() - 1))
    return {_loose(text), *(_loose(text[:i] + text[i + 1 :]) for i in inner)}


def _meant(unseen: Sequence[str], fitted: Sequence[str]) -> dict[str, str]:
    """The fitted label that each of some others may misspell."""
    loose, slips = {_loose(x): x for x in fitted}, {}
    if max(len(fitted), len(unseen)) <= MOST_SPELT:
        pairs = [(slip, x) for x in fitted for slip in _slips(x)]
        # Suggest nothing if several fitted labels are one typing error from the same text.
        counts = Counter(slip for slip, _ in pairs)
        slips = {slip: x for slip, x in pairs if counts[slip] == 1}

    def guess(label: str) -> str | None:
        near = (slips[x] for x in sorted(_slips(label)) if x in slips) if slips else iter(())
        return loose.get(_loose(label) or label) or next(near, None)

    return {label: meant for label in unseen if (meant := guess(label))}


def group_positions(groups: Factor, fitted: Sequence[str]) -> list[int]:
    """Where each level is among the fitted labels, compared as ids are; past them if it is new."""
    labels, unseen, position = groups.labels, len(fitted), {x: i for i, x in enumerate(fitted)}
    if all(x in position for x in labels):
        return [position[x] for x in labels]
    trimmed = {_trimmed(x): i for x, i in position.items()}
    if len(trimmed) < len(position):
        trimmed = {}
    spelt = zip(labels, comparable(groups.levels, fitted), strict=True)
    found = [position.get(x, trimmed.get(_trimmed(text), unseen)) for x, text in spelt]
    new = [x for x, i in zip(labels, found, strict=True) if i == unseen]
    if new and (meant := _meant(new, fitted)):
        warn(
            f"the fit has not seen {listing(meant)}, and predicts each as a new group; did you "
            f"mean {listing(meant.values())}?"
        )
    return found
