"""Recognising a landmark file by its content, and reading it."""

import re
from collections.abc import Callable

import numpy as np

from phenokit.errors import InputError
from phenokit.io import digitisers, morphologika, nts, slicer, stereomorph, tps
from phenokit.io.coordinate_tables import read_grid_landmarks
from phenokit.io.files import as_utf8, with_newlines
from phenokit.io.grid import text_grid
from phenokit.io.request import NotLandmarksError, Request
from phenokit.io.workbooks import is_workbook, workbook_grid
from phenokit.shape import LOST_SIZE, Landmarks, centroid_sizes

_SNIFFED = 20_000
_SIZE = re.compile(
    r"(?P<log>log|ln)?[\s._]*((?P<full>centroid[\s._]*size)|(?P<short>csize|cs)|size)",
    re.IGNORECASE,
)


def _read_table(text: bytes, request: Request) -> Landmarks:
    try:
        grid = text_grid(text, request.reading)
    except InputError as error:
        raise NotLandmarksError(
            f"{error} (it was read as a table, being in no other format)"
        ) from None
    return read_grid_landmarks(grid, request)


_DIGITISED: dict[str, tuple[re.Pattern[str], Callable[[str, Request], Landmarks]]] = {
    "slicer": (slicer.JSON_SIGNATURE, slicer.read_json),
    "stereomorph": (stereomorph.SIGNATURE, stereomorph.read_stereomorph),
    "amira": (digitisers.AMIRA_SIGNATURE, digitisers.read_amira),
    "pts": (digitisers.PTS_SIGNATURE, digitisers.read_pts),
    "tps": (tps.SIGNATURE, tps.read_tps),
    "fcsv": (slicer.FCSV_SIGNATURE, slicer.read_fcsv),
    "pp": (digitisers.MESHLAB_SIGNATURE, digitisers.read_meshlab),
    "ckpt": (digitisers.CHECKPOINT_SIGNATURE, digitisers.read_checkpoint),
    "morphologika": (morphologika.SIGNATURE, morphologika.read_morphologika),
    "nts": (nts.SIGNATURE, nts.read_nts),
}
FORMATS = (*_DIGITISED, "table")


@np.errstate(over="ignore", invalid="ignore")
def _with_stated_size(landmarks: Landmarks) -> Landmarks:
    """Coordinates that have lost their size take it from a field, where there is one."""
    fields = landmarks._fields
    found = [match for name in fields if (match := _SIZE.fullmatch(name))]
    if not found or landmarks.ragged:
        return landmarks
    best = min(found, key=lambda match: (bool(match["log"]), not match["full"], not match["short"]))
    try:
        values = np.array(fields[best[0]], dtype=np.float64)
        size = np.exp(values) if best["log"] else values
    except (TypeError, ValueError):
        return landmarks
    own = centroid_sizes(landmarks.coords)
    centred = (np.abs(landmarks.coords.mean(axis=1)) < 1e-3).all()
    lost = (
        landmarks._size_problem == LOST_SIZE
        or (centred and (np.abs(own - 1) < 0.2).all())
        # As we write it, the field is there only because the coordinates cannot give it.
        or (best[0] == "centroid_size" and not np.allclose(own, size, rtol=1e-3, atol=0))
    )
    if not lost or not (np.isfinite(size) & (size > 0)).all():
        return landmarks
    table = {name: column for name, column in fields.items() if name != best[0] or best["log"]}
    return landmarks.replace(size=size, size_problem=None, table=table)


def _recognised(text: bytes) -> str:
    # The cut may fall inside a character.
    head = with_newlines(text[:_SNIFFED].decode(errors="ignore"))
    # The comments of NTS can be of any length.
    commented = head.lstrip()[:1] in ("", '"', "'") and not nts.SIGNATURE.match(head)
    if commented and nts.SIGNATURE.match(text.decode()):
        return "nts"
    return next((name for name, (sign, _) in _DIGITISED.items() if sign.search(head)), "table")


def read_content(content: bytes, format: str | None, request: Request) -> tuple[str, Landmarks]:
    """The format of a file, unless it is given, and its landmarks."""
    if is_workbook(content):
        format = "table"
        landmarks = read_grid_landmarks(workbook_grid(content, request.reading), request)
    else:
        # The first line of a binary Amira file is text, and says so.
        text = as_utf8(
            content[:40] if b" BINARY" in content[:40] else content, request.reading.encoding
        )
        format = format or _recognised(text)
        if format == "table":
            landmarks = _read_table(text, request)
        else:
            landmarks = _DIGITISED[format][1](text.decode(), request)
    if request.labels is not None and format != "table":
        raise InputError(
            "labels= chooses the columns of a table; here, select landmarks[:, labels]"
        )
    if request.n_dims not in (None, landmarks.n_dims):
        raise InputError(f"the file is in {landmarks.n_dims}D, not n_dims={request.n_dims}")
    return format, _with_stated_size(landmarks)
