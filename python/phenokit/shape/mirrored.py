"""Specimens that are mirror images of the others: refusing, flipping and averaging them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from phenokit import _core
from phenokit.data import Factor, Floats, Ids
from phenokit.errors import InputError, check_choice, listing, naming_specimens

Mirrored = Literal["refuse", "flip", "keep"]


def check_mirrored(mirrored: Any) -> None:
    check_choice("mirrored", mirrored, ("refuse", "flip", "keep"))


def refusal(ids: Ids | None, rows: Sequence[int], count: int, beside: str) -> InputError:
    names = listing([int(row) if ids is None else ids[row] for row in rows], 20)
    return InputError(
        f"{len(rows)} of {count} specimens look mirrored beside {beside}: {names}. If they are, "
        "as left and right sides would be, reflect them with mirrored='flip'; to analyse them as "
        "they are, pass mirrored='keep' (on the command line, --mirrored flip or keep)"
    )


def flipped(coords: Floats, rows: Any) -> Floats:
    """A copy with some specimens reflected, each about its own centre."""
    coords = coords.copy()
    across = np.ma.masked_invalid(coords[rows, :, 0])
    coords[rows, :, 0] = 2 * np.ma.filled(across.mean(axis=1), 0)[:, None] - coords[rows, :, 0]
    return coords


def mirrored_rows(coords: Floats) -> list[int]:
    """The mirror images of the majority, judged by the landmarks that all specimens have."""
    shared = np.asarray(np.isfinite(coords).all(axis=(0, 2)))
    usable = coords.compress(shared, axis=1) if shared.sum() > coords.shape[2] else coords
    return _core.mirrored_specimens(np.asarray(usable))


def mean_specimens(coords: Floats, ids: Ids | None, groups: Factor, mirrored: Mirrored) -> Floats:
    """Each group's mean shape, at its mean size and place."""
    split = np.split(np.argsort(groups.codes, kind="stable"), np.cumsum(groups.counts)[:-1])
    members = [rows.tolist() for rows in split]
    with naming_specimens(ids):
        means, rows = _core.mean_specimens(coords, members)
        if not rows or mirrored == "keep":
            return means
        if mirrored == "refuse":
            raise refusal(ids, sorted(rows), len(coords), "the rest of their groups")
        # A group takes the side of the whole sample, which also settles a tie of left and right.
        mixed = np.isin(groups.codes, groups.codes[rows])
        coords = flipped(coords, [row for row in mirrored_rows(coords) if mixed[row]])
        coords = flipped(coords, _core.mean_specimens(coords, members)[1])
        return _core.mean_specimens(coords, members)[0]
