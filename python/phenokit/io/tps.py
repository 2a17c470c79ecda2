"""TPS files, as tpsDig and its many imitators write them."""

import re
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.io.names import ONE_LINE, as_text, fitted
from phenokit.io.request import Request
from phenokit.shape import Landmarks, Records, image_stem

SIGNATURE = re.compile(r"^[ \t]*LM3?[ \t]*=", re.IGNORECASE | re.MULTILINE)

_SIZE = "CentroidSize="


def _blank_skipped(points: Floats, request: Request) -> None:
    """tpsDig writes -1 for a skipped point, which only a file without real negatives can mean."""
    coded = points == -1
    if not coded.any() or not (n_skipped := int((skipped := coded.all(axis=1)).sum())):
        return
    spelt = " ".join(["-1"] * points.shape[1])
    if (points < 0).sum() == n_skipped * points.shape[1]:
        points[skipped] = np.nan
        request.remarks.append(f"{n_skipped} landmarks at {spelt} were read as missing")
    else:
        request.remarks.append(
            f"{n_skipped} landmarks at {spelt} were kept, as the file has other negative values; "
            "read it with missing=-1 if they are missing, or missing=False if they are real"
        )


def _fields(parsed: dict[str, Any]) -> dict[str, Any]:
    """Each key's values, with those of a key that a record repeats run together."""
    later: dict[tuple[int, int], list[str]] = defaultdict(list)
    for field, record, value in parsed["repeats"]:
        later[field, record].append(value)
    for (field, record), more in later.items():
        key, values = parsed["fields"][field]
        values[record] = more[-1] if key == "image" else "; ".join([values[record], *more])
    return dict(parsed["fields"])


def _ids(fields: dict[str, Any], n: int, request: Request) -> list[str] | None:
    """ID=, or else the name on the opening line, or else that of the image."""
    ids = fields.pop("id", None) or fields.pop("lm", None)
    if ids is not None and None not in ids:
        return ids
    if ids is None and "image" not in fields:
        return None
    absent = [None] * n
    sources = zip(ids or absent, fields.get("lm", absent), fields.get("image", absent), strict=True)
    names = [own or name or (image and image_stem(image)) for own, name, image in sources]
    if unnamed := [record + 1 for record, name in enumerate(names) if not name]:
        request.remarks.append(
            f"specimens {listing(unnamed)} have neither ID= nor IMAGE=, unlike the others, and "
            "were named 'specimen_' and their number; check that the file is complete"
        )
    return [name or f"specimen_{record + 1}" for record, name in enumerate(names)]


def _closed(kinds: list[list[bool]], n_curves: int, request: Request) -> list[bool]:
    """Whether each of the usual number of curves is an outline, in all the records."""
    usual = [kind for kind in kinds if len(kind) == n_curves]
    if len(usual) > 1:
        request.remarks.append(
            "the specimens differ in which blocks are CURVES= and which OUTLINES=, so those were "
            "read as open; check their order, and give closed= when resampling or sliding"
        )
    return list(map(all, zip(*usual, strict=True)))


def read_tps(text: str, request: Request) -> Landmarks:
    parsed = _core.parse_tps(text)
    if not parsed["dims"]:
        raise InputError(
            "there are no coordinates: every record is LM=0, as in a list of images that has not "
            "been digitised; digitise them first"
            if len(parsed["scales"])
            else "there is no LM= line, so it is not a TPS file"
        )
    points = parsed["values"].reshape(-1, parsed["dims"])
    records = Records(points, list(map(tuple, parsed["layouts"])), parsed["layout_of"])
    regular = records.regular()
    request.blank(points if regular is None else regular[0])
    if request.missing is None:
        _blank_skipped(points, request)
    scale = parsed["scales"]
    if request.scale is not True:
        scale[np.isnan(scale) | (request.scale is False)] = request.scale or np.nan
    if not np.isnan(scale).all():
        with np.errstate(over="ignore"):
            points *= np.repeat(np.nan_to_num(scale, nan=1.0), records.counts)[:, None]
    fields = _fields(parsed)
    ids = _ids(fields, len(records), request)
    table = {key: np.array(values, dtype=object) for key, values in fields.items()}
    if np.isinf(points).any():
        raise InputError("a SCALE is so large that coordinates overflow; correct it")
    if all(str(text).startswith(_SIZE) for text in table.get("variables", [""])):
        table["centroid_size"] = np.array([text[len(_SIZE) :] for text in table.pop("variables")])
    closed = _closed(parsed["closed"], len(records.usual_layout) - 1, request)
    return Landmarks(records, ids, closed=closed, scale=scale, table=table)


def _in_pixels(records: Records, scale: Floats) -> tuple[Floats, Floats]:
    """The points as digitised where that loses no digit, and the scales that restore them."""
    factors = np.repeat(np.nan_to_num(scale, nan=1.0), records.counts)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        pixels = np.round(records.points / factors, 6)
        exact = (pixels * factors == records.points) | np.isnan(pixels)
    if exact.all():
        return pixels, scale
    return records.points, np.where(np.isnan(scale), np.nan, 1.0)


def tps_text(landmarks: Landmarks) -> str:
    records, fields = landmarks._as_stored(), landmarks._fields
    points, scale = records.points, np.full(len(records), np.nan)
    if landmarks.scale is not None:
        points, scale = _in_pixels(records, landmarks.scale)
    keys = {
        name.upper(): fields[name] for name in ("image", "comment", "variables") if name in fields
    }
    if "centroid_size" in fields:
        keys["VARIABLES"] = [f"{_SIZE}{size}" for size in fields["centroid_size"]]
    keys = {key: [ONE_LINE.sub(" ", as_text(value)) for value in keys[key]] for key in keys}
    if landmarks.ids is not None:
        keys["ID"] = fitted(landmarks.ids, ONE_LINE, "TPS")
    keys["SCALE"] = _core.format_blocks(scale[:, None], [1] * len(scale), "")
    opening = "LM3" if landmarks.n_dims == 3 else "LM"
    closed = landmarks.closed
    layouts = [records.layouts[layout] for layout in records.layout_of.tolist()]
    counts = [count for layout in layouts for count in layout if count]
    blocks, lines = iter(_core.format_blocks(points, counts, "NA")), []
    for record, (n_fixed, *curves) in enumerate(layouts):
        lines += [f"{opening}={n_fixed}", next(blocks)] if n_fixed else [f"{opening}=0"]
        own = closed if len(curves) == len(closed) else [any(closed) and all(closed)] * len(curves)
        for loops, run in groupby(zip(own, curves, strict=True), lambda curve: curve[0]):
            sizes = [count for _, count in run]
            lines.append(f"{'OUTLINES' if loops else 'CURVES'}={len(sizes)}")
            for count in sizes:
                lines += [f"POINTS={count}", next(blocks)] if count else ["POINTS=0"]
        lines += [f"{key}={values[record]}" for key, values in keys.items() if values[record]]
    return "\n".join([*lines, ""])
