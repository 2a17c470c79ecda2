"""Writing landmarks."""

import os
import re
from typing import Any

import numpy as np

from phenokit.data import check_finite
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.io.coordinate_tables import coordinate_table
from phenokit.io.files import as_path, write_text
from phenokit.io.folders import write_folder
from phenokit.io.morphologika import morphologika_text
from phenokit.io.names import fitted
from phenokit.io.nts import nts_text
from phenokit.io.slicer import json_text
from phenokit.io.table_writing import table_text, write_table
from phenokit.io.tps import tps_text
from phenokit.shape import LOST_SIZE, Alignment, Landmarks, centroid_sizes

_TEXTS = {"tps": tps_text, "nts": nts_text, "morphologika": morphologika_text, "slicer": json_text}
WRITTEN_FORMATS = (*_TEXTS, "morphoj", "wide", "long")
_BY_EXTENSION = {".tps": "tps", ".nts": "nts", ".dta": "nts", ".json": "slicer"}
_BY_EXTENSION |= {".csv": "wide", ".tsv": "wide", ".xlsx": "wide"}
# MorphoJ splits a row at any of these, and knows no quoting.
_MORPHOJ_LABEL = re.compile(r'[,;"\t\r\n]')
_PROVENANCE = ("file", "image", "stored_id", "units")


def _for_morphoj(x: Landmarks) -> Landmarks:
    """A label and coordinates, which is all that MorphoJ takes. These must carry the sizes."""
    if classifiers := [name for name in x._fields if name not in _PROVENANCE]:
        warn(
            f"MorphoJ's file of coordinates cannot hold {listing(classifiers)}; save them with "
            "write_table(landmarks.table, ...) and import them there, or write a wide table"
        )
    ids = None if x.ids is None else fitted(x.ids, _MORPHOJ_LABEL, "MorphoJ")
    if x.size is None:
        return x.replace(ids=ids, table={})
    return Landmarks(x.coords * (x.size / centroid_sizes(x.coords))[:, None, None], ids)


def _as_written(x: Any, format: str) -> Landmarks:
    """Landmarks whose centroid sizes, if their coordinates have lost them, are a field."""
    if isinstance(x, Alignment):
        size, problem = x.size if x.size_problem is None else None, x.size_problem
        x = Landmarks(x.coords, x.ids, labels=x.labels, links=x.links, size=size, table=x._fields)
        if size is None:
            if problem != LOST_SIZE:
                warn(f"centroid sizes were not written, because {problem}")
            x = x.replace(size_problem=LOST_SIZE)
    elif not isinstance(x, Landmarks):
        x = Landmarks(x)
    if not x.ragged:
        check_finite(np.where(np.isnan(x.coords), 0, x.coords), "the landmarks", x.ids)
    mixed_units = len({unit for unit in x._fields.get("units", ()) if isinstance(unit, str)}) > 1
    recorded = ("slicer", "morphologika", "wide", "long") if mixed_units else ("tps",)
    if x.size_problem not in (None, LOST_SIZE) and format not in recorded:
        warn(f"the file will not record that {x.size_problem}")
    fields = {k: v for k, v in x._fields.items() if k != "stored_frame" or format == "slicer"}
    if format == "morphoj":
        return _for_morphoj(x.replace(table=fields))
    if x.size is None:
        return x.replace(table=fields)
    return x.replace(table=fields | {"centroid_size": x.size}, size_problem=LOST_SIZE)


def landmarks_text(x: Any, format: str) -> str:
    """What a file of that format holds, with commas between the cells of a plain table."""
    landmarks = _as_written(x, format)
    if format in _TEXTS:
        return _TEXTS[format](landmarks)
    return table_text(coordinate_table(landmarks, format), "\t" if format == "morphoj" else ",")


def write_landmarks(landmarks: Any, path: Any, format: str | None = None) -> None:
    """Write landmarks, with every digit, replacing the file only once all is written.

    Parameters
    ----------
    landmarks : Landmarks, Alignment or array_like
    path : path
        For `slicer`, a folder or a name without extension gets one file a specimen. Writing it
        again removes the specimens that were dropped since.
    format : {"tps", "nts", "morphologika", "morphoj", "slicer", "wide", "long"}, optional
        By default, as the extension says: `.tps`, `.nts` or `.dta`, `.mrk.json`, and for a wide
        table `.csv`, `.tsv` or `.xlsx`.

    Notes
    -----
    An alignment's centroid sizes are written in every format, and `read_landmarks` restores them.
    Besides ids and coordinates, the formats keep:

    - `tps`: curves, also of unequal lengths; scale, image and comment.
    - `nts`: nothing more. Spaces and commas in ids become underscores.
    - `morphologika`: classifiers, links and polygons.
    - `morphoj`: nothing more, so aligned shapes are scaled to their centroid sizes. Save the
      classifiers with `write_table(landmarks.table, path)`.
    - `slicer` (3D only): labels, curves and units, converted to mm unless they are µm.
    - `wide` and `long`: labels and classifiers.

    Slicer's files are written in LPS. Points in RAS, or with no known frame, are turned into it.
    Points in the frame of their mesh are unchanged, since Slicer takes a plain mesh to be in LPS.

    After writing a folder, its `.mrk.json` files are exactly these specimens; files of other kinds
    are never touched. The hidden file `.phenokit.json` records what was written. Another markup is
    removed, with a warning, only if an earlier write made it, it is unchanged and writable, and the
    two writes share a specimen. Otherwise `InputError` is raised and nothing changes. To add a
    specimen, write it to its own file in the folder. An id that Windows reserves, such as `COM1` or
    `Aux`, gets an underscore in front, with a warning.

    A replaced file keeps its permissions, and a symbolic link is written through. A write-protected
    file is refused, even for root. On Windows, so is a reserved name such as `aux.csv`, and a file
    that another program keeps open for over five seconds.
    """
    if isinstance(landmarks, str | os.PathLike):
        landmarks, path = path, landmarks
    suffix = as_path(path).suffix.lower()
    format = format or _BY_EXTENSION.get(suffix)
    if format is None:
        raise InputError(
            f"cannot tell the format of {path}; end it in {', '.join(_BY_EXTENSION)}, "
            f"or give format= as one of {', '.join(WRITTEN_FORMATS)}"
        )
    check_choice("format", format, WRITTEN_FORMATS)
    if format == "slicer" and (not suffix or as_path(path).is_dir()):
        specimens = _as_written(landmarks, format)
        ids = specimens.ids or map(str, range(1, len(specimens) + 1))
        write_folder(path, ids, [json_text(specimen) for specimen in specimens], ".mrk.json")
    elif format in _TEXTS or (format == "morphoj" and suffix not in (".csv", ".xlsx")):
        write_text(path, landmarks_text(landmarks, format))
    else:
        write_table(coordinate_table(_as_written(landmarks, format), format), path)
