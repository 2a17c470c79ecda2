"""Putting sets of specimens together, landmark by landmark."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.shape.connections import WIDTHS
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.records import Records

Labels = tuple[str, ...]

# What digitisers number by themselves, so that a gap cannot be located by it.
_AUTOMATIC = re.compile(r"[scp]?[\d.-]+")


def _keys(labels: Labels) -> Labels:
    """Labels as they are compared. Slicer numbers them after each specimen's own name."""
    if labels and all(label[-1:].isdecimal() for label in labels):
        stems = {label.rstrip("0123456789") for label in labels}
        if len(stems) == 1:
            return tuple(label[len(min(stems)) :].lstrip("0") or "0" for label in labels)
        prefix = re.match(r".*[-_ ]|", os.path.commonprefix(labels))  # noqa: RUF071
        labels = tuple(label[prefix.end() if prefix else 0 :] for label in labels)
    return tuple(label.casefold() for label in labels)


def _are_counts(keys: Labels) -> bool:
    """Whether labels only count upward, and so say nothing that the order does not."""
    numbers = [(len(key), key) for key in keys]
    return all(map(str.isdecimal, keys)) and numbers == sorted(numbers)


def _common_order(
    labelled: dict[int, Labels], names: Sequence[str], by_name: bool
) -> tuple[Labels, dict[int, list[int]]]:
    """The labels of the whole, and the slots among them of each set that needs rearranging."""
    keys = {part: labels if by_name else _keys(labels) for part, labels in labelled.items()}
    votes = Counter(keys.values())
    usual = max(votes, key=lambda one: (len(one) if by_name else 0, all(one), votes[one], len(one)))
    model = next(part for part in keys if keys[part] == usual)
    slots, labels = {key: slot for slot, key in enumerate(usual)}, list(labelled[model])
    moved, doubtful = {}, []
    for part, own in keys.items():
        if len(own) == len(usual) and not all(own):
            own = tuple(a or ("" if b in own else b) for a, b in zip(own, usual, strict=True))
        if own == usual or (not by_name and _are_counts(own) and _are_counts(usual)):
            continue
        distinct = len(set(own)) == len(own) and len(set(usual)) == len(usual)
        numbers = any(all(map(_AUTOMATIC.fullmatch, one)) for one in (own, usual))
        nested = set(own) <= set(usual) or set(own) >= set(usual)
        if distinct and (by_name or set(own) == set(usual) or (nested and not numbers)):
            for key, label in zip(own, labelled[part], strict=True):
                if slots.setdefault(key, len(labels)) == len(labels):
                    labels.append(label)
            moved[part] = [slots[key] for key in own]
        elif len(own) != len(usual) and not by_name:
            continue  # The counts differ, of which building the array complains.
        elif not by_name and (
            numbers or all(a == b or a not in slots for a, b in zip(own, usual, strict=True))
        ):
            doubtful.append(part)
        else:
            differing = [a for a, b in zip(labelled[part], labels, strict=False) if a != b]
            raise InputError(
                f"the landmarks of {names[part]} cannot be matched by label with those of "
                f"{names[model]}: {listing(differing)} differ or repeat. Correct the labels, or "
                "give match='position' if the order is right"
            )
    if moved and not by_name:
        warn(
            f"the landmarks of {listing([names[part] for part in moved])} differ in order or "
            f"number from those of {names[model]}, and were matched by label"
        )
    if doubtful:
        pairs = zip(labelled[doubtful[0]], keys[doubtful[0]], labels, usual, strict=False)
        own_label, label = next((a, b) for a, x, b, y in pairs if x != y)
        warn(
            f"the labels of {listing([names[part] for part in doubtful])} differ from those of "
            f"{names[model]}, as {own_label!r} from {label!r}; their order was trusted"
        )
    if len(labels) > len(usual):
        moved = {part: list(range(len(usual))) for part in keys} | moved
    if len({labelled[part] for part in keys if keys[part] == usual}) > 1 and _are_counts(usual):
        labels[: len(usual)] = usual
    return tuple(labels), moved


def _in_one_frame(parts: list[Landmarks]) -> list[Landmarks]:
    frames = {part.frame for part in parts}
    if len(frames) == 1:
        return parts
    upright = [part.in_frame("upright") if part.frame == "image" else part for part in parts]
    return [part.in_frame("RAS") if part.frame == "LPS" else part for part in upright]


def _column(parts: Sequence[Any], counts: Sequence[int]) -> Any:
    """The values of each set, end to end, with gaps for the sets that have none."""
    given = [np.asarray(values) for values in parts if values is not None]
    if not given:
        return None
    numeric = all(values.dtype.kind in "iuf" for values in given)
    gap = np.nan if numeric else None
    return np.concatenate(
        [
            np.full(n, gap) if values is None else np.asarray(values, None if numeric else object)
            for values, n in zip(parts, counts, strict=True)
        ]
    )


def _shared(parts: Sequence[Landmarks], name: str) -> Any:
    given = [value for part in parts if (value := getattr(part, name)) is not None]
    if not all(np.array_equal(value, given[0]) for value in given):
        warn(f"the sets of specimens differ in their {name}, which were left out")
        return None
    return given[0] if given else None


def _is_among_fixed(part: Landmarks, count: int) -> bool:
    """Whether a set has so many fixed landmarks, and its connections tie only those."""
    given = (rows for name in WIDTHS if (rows := getattr(part, name)) is not None)
    fixed = part._as_stored().usual_layout[0]
    return fixed == count and all(rows.max(initial=0) < count for rows in given)


def _placed(points: Floats, slots: list[int] | None, n: int) -> Floats:
    if slots is None or len(slots) != len(points):
        return points
    placed = np.full((n, points.shape[1]), np.nan)
    placed[slots] = points
    return placed


def _points(parts: list[Landmarks], names: Sequence[str], match: str | None) -> dict[str, Any]:
    """The coordinates of the whole, with its labels and curves."""
    first = parts[0]
    layouts = {
        (part.labels, part.curve_names, int(part.counts[0]), *map(np.ndarray.tobytes, part.curves))
        for part in parts
    }
    if len(layouts) == 1 and not any(part.ragged for part in parts):
        kept = {
            name: getattr(first, name) for name in ("labels", "curves", "curve_names", "closed")
        }
        return {"coords": np.concatenate([part.coords for part in parts])} | kept
    split = [part._as_stored() for part in parts]
    labelled = {
        i: part.labels[: max(layout[0] for layout in split[i].layouts)]
        for i, part in enumerate(parts)
        if part.labels is not None and match != "position"
    }
    labels, moved = _common_order(labelled, names, match == "label") if labelled else ((), {})
    with_curves = [i for i, one in enumerate(split) if max(map(len, one.layouts)) > 1]
    own_names = [parts[i].curve_names or () for i in with_curves]
    named = (
        match != "position"
        and all(own and len(set(own)) == len(own) for own in own_names)
        and (match == "label" or len(set(map(frozenset, own_names))) == 1)
    )
    fullest_first = sorted(own_names, key=len, reverse=True)
    curve_names = list(dict.fromkeys(name for own in fullest_first for name in own))
    specimens = []
    closed: dict[Any, bool] = {}
    for i, (part, records) in enumerate(zip(parts, split, strict=True)):
        keys = part.curve_names if named and part.curve_names else range(len(part.closed))
        closed |= dict(zip(keys, part.closed, strict=False))
        for fixed, *curves in records.parts():
            if named:
                own = dict(zip(part.curve_names or (), curves, strict=False))
                curves = [own.get(name, fixed[:0]) for name in curve_names]
            specimens.append([_placed(fixed, moved.get(i), len(labels)), *curves])
    records = Records.of(specimens)
    n_curves = {len(layout) - 1 for layout in records.layouts if sum(layout)}
    loops = [closed.get(key, False) for key in (curve_names if named else range(max(n_curves)))]
    return {
        "coords": records,
        "labels": labels if len(labels) == records.usual_layout[0] and labels else None,
        "curve_names": curve_names or None if named else None,
        "closed": loops if len(n_curves) == 1 else False,
    }


def concatenate(
    sets: Iterable[Landmarks], *, match: str | None = None, names: Sequence[str] | None = None
) -> Landmarks:
    """Put sets of landmarks together, one after another.

    Labels are compared first. Where they are the same names in another order, or some are absent,
    the landmarks are matched by them. Slicer's LPS is turned to RAS if the frames differ.

    Parameters
    ----------
    sets : sequence of Landmarks
    match : {"label", "position"}, optional
        Match landmarks and curves by label alone, leaving absent ones missing, or by order alone.
    names : sequence of str, optional
        What to call each set in a message.
    """
    check_choice("match", match, [None, "label", "position"])
    parts = list(sets)
    if not parts or not all(isinstance(part, Landmarks) for part in parts):
        raise InputError("concatenate takes a list of Landmarks; align them after joining them")
    names = names or [f"set {number + 1}" for number in range(len(parts))]
    for name, part in zip(names, parts, strict=True):
        if part.n_dims != parts[0].n_dims:
            raise InputError(
                f"{name} is in {part.n_dims}D, but {names[0]} is in {parts[0].n_dims}D; "
                "analyse them apart"
            )
        if (part.ids is None) != (parts[0].ids is None):
            raise InputError(f"only one of {names[0]} and {name} has ids; give both ids")
    parts, counts = _in_one_frame(parts), [len(part) for part in parts]
    columns = dict.fromkeys(name for part in parts for name in part._fields)
    size = _column([part.size for part in parts], counts)
    problem = next((part._size_problem for part in parts if part._size_problem), None)
    if size is not None and np.isnan(size).any():
        size, problem = None, "only some of the joined sets state their centroid sizes"
    frames, points = {part.frame for part in parts}, _points(parts, names, match)
    # Positions in a set no longer hold once its landmarks have been rearranged.
    labels, coords = points["labels"], points["coords"]
    ragged = isinstance(coords, Records) and len(coords.layouts) > 1
    unmoved = [
        part
        for part in parts
        if any(getattr(part, name) is not None for name in WIDTHS)
        and (not ragged or _is_among_fixed(part, coords.usual_layout[0]))
        and (
            None in (labels, part.labels)
            or match == "position"
            or _keys((part.labels or ())[: len(labels)]) == _keys(labels)
        )
    ]
    return Landmarks(
        ids=None if parts[0].ids is None else [one for part in parts for one in part.ids or ()],
        size=size,
        scale=_column([part.scale for part in parts], counts),
        size_problem=problem,
        frame=frames.pop() if len(frames) == 1 else None,
        table={name: _column([p._fields.get(name) for p in parts], counts) for name in columns},
        **points,
        **{name: _shared(unmoved, name) for name in WIDTHS},
    )
