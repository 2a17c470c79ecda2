"""Matching the groups of new rows to those that a fit has seen."""

from collections.abc import Sequence

from phenokit.errors import listing, warn

CROSS = "\N{RATIO}"
"""Joins the labels of crossed factors in a smooth."""


def _trimmed(label: str) -> str:
    return CROSS.join(part.strip() for part in label.split(CROSS))


def _loose(label: str) -> str:
    return _trimmed(label).casefold().replace("_", " ")


def group_positions(labels: Sequence[str], fitted: Sequence[str]) -> list[int]:
    """Where each label is among the fitted ones, but for outer spaces; past them if it is new."""
    unseen, position = len(fitted), {x: i for i, x in enumerate(fitted)}
    if all(x in position for x in labels):
        return [position[x] for x in labels]
    trimmed = {_trimmed(x): i for x, i in position.items()}
    if len(trimmed) < len(position):
        trimmed = {}
    found = [position.get(x, trimmed.get(_trimmed(x), unseen)) for x in labels]
    loose = {_loose(x): x for x in fitted}
    if near := [
        x for x, i in zip(labels, found, strict=True) if i == unseen and _loose(x) in loose
    ]:
        warn(
            f"the fit has not seen {listing(near)}, and predicts each as a new group; did you mean "
            f"{listing([loose[_loose(x)] for x in near])}?"
        )
    return found
