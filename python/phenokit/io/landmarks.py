"""Reading landmarks from a file, a folder, a pattern or a list."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from phenokit.data import id_texts
from phenokit.errors import DataWarning, InputError, check_choice, listing, warn
from phenokit.io.files import PathLike, as_path, find_files, naming_file, read_bytes
from phenokit.io.formats import FORMATS, read_content
from phenokit.io.reading import Reading
from phenokit.io.request import NotLandmarksError, Request
from phenokit.shape import Landmarks, concatenate

_OWN = "tps|nts|dta|fcsv|mrk\\.json|pts|ckpt|pp|landmarkascii|landmarks|x1y1"
_GENERAL = "txt|csv|tsv|xlsx|xls|ods|json|xml|dat|am|asc"
_EXTENSION = re.compile(rf"(?<=.)\.(?:(?P<own>{_OWN})|{_GENERAL})(\.gz)?$", re.IGNORECASE)
_ANY_EXTENSION = re.compile(r"\.[A-Za-z]\w*~?$")


class RaggedWarning(DataWarning):
    """The specimens were read, but do not yet make one array."""


@dataclass(frozen=True)
class File:
    path: Path
    format: str
    landmarks: Landmarks

    @property
    def stem(self) -> str:
        stem = _EXTENSION.sub("", self.path.name)
        return stem if stem != self.path.name else _ANY_EXTENSION.sub("", stem) or stem


def _may_hold_landmarks(name: str) -> bool:
    return bool(_EXTENSION.search(name) or not _ANY_EXTENSION.search(name))


def _find(source: PathLike) -> list[tuple[Path, bool]]:
    """The files that a path stands for, each with whether it must hold landmarks."""
    paths, named = find_files(source, _may_hold_landmarks, "landmark files")
    kinds = ((one, _EXTENSION.search(one.name)) for one in paths)
    return [(one, named or bool(kind and kind["own"])) for one, kind in kinds]


def files_of(sources: Iterable[PathLike]) -> list[Path]:
    """The files that `read_landmarks` would look at."""
    return [path for source in sources for path, _ in _find(source)]


def _read_files(paths: list[tuple[Path, bool]], format: str | None, request: Request) -> list[File]:
    files, skipped = [], {}
    remarks: dict[str, list[str]] = {}
    for path, required in paths:
        own = replace(request, remarks=[])
        try:
            with naming_file(path):
                files.append(File(path, *read_content(read_bytes(path), format, own)))
        except NotLandmarksError as error:
            if required:
                raise
            skipped[path.name] = error
        for remark in dict.fromkeys(own.remarks):
            remarks.setdefault(remark, []).append(str(path))
    if not files:
        raise next(iter(skipped.values()))
    if any(file.format != "table" for file in files):
        # Among a digitiser's files, a table of numbers is more likely links or results.
        optional = {path for path, required in paths if not required}
        tables = {file.path for file in files if file.format == "table"} & optional
        skipped |= {path.name: NotLandmarksError(f"{path} is a table") for path in sorted(tables)}
        files = [file for file in files if file.path not in tables]
    for remark, names in remarks.items():
        warn(f"{names[0] if len(names) == 1 else listing(names, 3)}: {remark}")
    if skipped:
        reason = next(iter(skipped.values()))
        warn(f"{listing(skipped)} were left out, as they do not seem to be specimens ({reason})")
    return files


def _named(file: File, by_stem: bool, alone: bool, frame: str | None) -> Landmarks:
    landmarks, n = file.landmarks, len(file.landmarks)
    if frame is not None and landmarks.frame is None and landmarks.n_dims == 3:
        table = {**landmarks._fields, "stored_frame": [frame] * n}
        landmarks = landmarks.replace(frame=frame, table=table)
    if n == 1 and (by_stem or landmarks.ids is None):
        landmarks = landmarks.with_ids([file.stem])
    elif landmarks.ids is None:
        prefix = "" if alone else f"{file.stem}_"
        landmarks = landmarks.replace(ids=[f"{prefix}{row + 1}" for row in range(n)])
    if alone:
        return landmarks
    return landmarks.replace(table={"file": [file.path.name] * n} | dict(landmarks._fields))


def _of_markers(markers: list[File]) -> Landmarks:
    points = concatenate([file.landmarks for file in markers])
    if points.size_problem is not None:  # Their units differ.
        points = points.in_units("mm")
    table = {name: values[:1] for name, values in points._fields.items()}
    labels = [file.stem for file in markers]
    return Landmarks(points.coords.transpose(1, 0, 2), labels=labels, table=table)


def _from_markers(files: list[File]) -> list[File]:
    """Amira files of one marker each are the landmarks of one specimen: their folder."""
    if len(files) < 2 or any(
        file.format != "amira" or file.landmarks.coords.size != 3 for file in files
    ):
        return files
    folders: dict[Path, list[File]] = {}
    for file in files:
        folders.setdefault(file.path.absolute().parent, []).append(file)
    return [File(folder, "amira", _of_markers(markers)) for folder, markers in folders.items()]


def _remarks(landmarks: Landmarks) -> Iterable[str]:
    """What deserves a look in the specimens as a whole."""
    ids = landmarks.ids or ()
    if len(set(ids)) < len(ids):
        repeated = [name for name, count in Counter(ids).items() if count > 1]
        remedy = "give each its own with .with_ids()"
        if len(set(landmarks._fields.get("image", ()))) > len(set(ids)):
            remedy = "id_column='image' names the specimens after their images"
        yield f"duplicate IDs: {listing(repeated)}. They were not merged; {remedy}"
    if landmarks.size_problem != landmarks._size_problem:
        yield str(landmarks.size_problem)
    units = landmarks._fields.get("units", ())
    unstated = [name for name, unit in zip(ids, units, strict=False) if not isinstance(unit, str)]
    if 0 < len(unstated) < len(units) and landmarks.size_problem is None:
        yield f"{listing(unstated)} state no unit, unlike the others; check before comparing sizes"


def read_landmarks(
    source: PathLike | Iterable[PathLike],
    *,
    format: str | None = None,
    n_dims: int | None = None,
    id_column: str | None = None,
    landmark_column: str | None = None,
    missing: float | bool | None = None,
    scale: float | bool = True,
    labels: Sequence[str] | None = None,
    frame: str | None = None,
    match: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    quotes: bool | None = None,
    summaries: str | None = None,
) -> Landmarks:
    """Read landmarks from any digitiser, recognising the format by its content.

    Parameters
    ----------
    source : path or list of paths
        A file, a folder, or a pattern such as `"skulls/*.fcsv"`. Where each file holds one
        specimen, its name without the extension is the id.
    format : str, optional
        One of `tps nts morphologika table fcsv slicer stereomorph pts ckpt pp amira`.
    n_dims : {2, 3}, optional
        Needed if the file does not say: NTS without `DIM=`, or MorphoJ's raw coordinates.
    id_column : str, optional
        The column or field that names the specimens. `"image"` takes a TPS file's image names.
    landmark_column : str, optional
        The column of a long table that names the landmarks.
    missing : float or False, optional
        The value that all coordinates of a missing point have, in place of the format's own code
        and the usual ones, such as -999. False keeps every value.
    scale : bool or float
        True applies each specimen's own scale, and False leaves all in pixels. A number is the
        units per pixel of the specimens that have no scale.
    labels : sequence of str, optional
        The landmarks of a wide table, such as `"nasion"` for `nasion_x`, where other pairs of
        columns look like landmarks too.
    frame : {"RAS", "LPS"}, optional
        The frame that Slicer's markups are brought into, by default RAS. Points in 3D that state
        no frame are taken to be in this one.
    match : {"label", "position"}, optional
        How the landmarks of several files correspond. See `concatenate`.
    sheet, decimal, encoding, separator, quotes, summaries
        As in `read_table`.

    Returns
    -------
    Landmarks
        A missing landmark is NaN in all its coordinates. What the file says about each specimen is
        in `table`, and formulas can use it.

    Notes
    -----
    Text may be UTF-8, UTF-16 or Windows-1252, with any line ending, and gzipped if the name ends in
    `.gz`. Every declared count is checked, and an error gives the file, line and specimen.

    ============ ========================= ======================== =============================
    Format       Source                    Read as missing          Also kept
    ============ ========================= ======================== =============================
    tps          tpsDig, 2D and 3D         NA; -1 -1 if no other    Curves, outlines, scale,
                                           value is negative        image, comment, other keys
    nts          NTSYS, Landmark Editor    The header's code        Labels
    morphologika Morphologika              NA, 9999                 Labels, groups, wireframe,
                                                                    polygons
    table        MorphoJ, text, workbooks  Empty cells, NA          Classifiers, centroid size
    fcsv, slicer Slicer's .fcsv, .mrk.json Any status but placed    Labels, curves, frame, units
    stereomorph  StereoMorph               NA, absent names         Labels, curves, scale, units
    pts          Landmark Editor           9999                     Labels, curves
    ckpt         Checkpoint                Flag M, deleted rows     Labels, units
    pp           MeshLab                   active="0"               Labels
    amira        Amira, Avizo (ASCII)      nan                      Units; each set is a specimen
    ============ ========================= ======================== =============================

    **Codes for missing points** are recognised in every format, with a warning. −999, −9999, 9999,
    −999.9 and the like always count, even in one coordinate if it lies far beyond all others. A
    point that is all 999, 99, −99, −9, −1 or 0 is missing if it is out of place beside the same
    landmark in four or more other specimens; except for 0, also if it lies five diameters from its
    own specimen.

    **Scale and units.** If only some specimens have a scale, or files state different units,
    `size_problem` names the specimens, and analyses refuse `size`. Units are in `table["units"]`,
    and `in_units` converts them. They come from Slicer (mm by default), Avizo, Checkpoint,
    StereoMorph, or a header such as `x1 (cm)`. The markups of one file are converted to the unit of
    its first list of points. Procrustes coordinates take their size from a column such as
    `Centroid Size` or `Log Centroid Size`, and without one have no `size`. StereoMorph's scaled
    coordinates are preferred; where a set also needs some in pixels, which are their mirror image,
    those are flipped to match.

    **Ids** are text, so `01` is not `1`. A TPS specimen is named by `ID=`, or else by the name on
    its `LM=` line, or else by its image. Without any, specimens are numbered from 1. Repeated ids
    give a warning, and are never merged or joined on. If `ID=` is a counter and a table names the
    images, with or without folder and extension, `join` matches those. It refuses if the counter
    and the images point at different rows.

    **Several files.** A folder's other files are skipped, with a warning if they are text. Amira
    files of one marker each make one specimen, named by their folder. Landmarks are matched in
    order if their labels are the same, or are counters such as `skull7-1`. They are matched by
    label, with a warning, if the names are reordered or some are absent; StereoMorph's always are,
    without one. If some names differ and the rest are in place, they are matched in order, with a
    warning. Anything else is an error.

    **Frames.** A `.mrk.json` that states no frame is in LPS; so is a `.fcsv` from Slicer 4.11 on,
    and an earlier one is in RAS. Other formats are read unchanged. Points from Landmark Editor,
    Avizo, MeshLab and Checkpoint are in the frame of their mesh.

    **Tables** of coordinates may have these layouts:

    - Wide: `x1, y1`, `LM1x`, `1.X` or `nasion_x`, in any order; MorphoJ's `RawCoord1` or
      `ProcCoord1`; or, once you give `n_dims`, `V1, V2` or no header, read as x, y, x, y.
    - Long: `x, y, z`, with columns such as `specimen` and `landmark`.
    - One specimen: `x, y, z`, Slicer's `l, p, s`, or two or three columns without a header.
    - Transposed: the wide names down the first column, or `X.name, Y.name` or `X1.name, X2.name`
      for each specimen.

    Geographic coordinates are not landmarks. They are recognised by a name such as `utm_x`, `gps_x`
    or `site_x`, or by lying ten diameters from the specimens. A named pair that is near the
    specimens but does not move with them is an error, until `labels` lists the landmarks.

    **Differences from R.** geomorph keeps and scales `-1 -1`, or with `negNA=TRUE` blanks every
    negative value. It mixes pixels and units when only some specimens have a scale, keeps trailing
    spaces and duplicates in ids, and leaves Slicer's markups in each file's own frame.
    """
    check_choice("format", format, [None, *FORMATS])
    reading = Reading(
        sheet, decimal, encoding=encoding, separator=separator, quotes=quotes, summaries=summaries
    )
    request = Request(n_dims, missing, scale, id_column, landmark_column, reading)
    chosen = None if labels is None else id_texts([labels] if isinstance(labels, str) else labels)
    request = replace(request, frame=frame, labels=chosen)
    listed = isinstance(source, Iterable) and not isinstance(source, str | bytes)
    sources: list[PathLike] = list(source) if listed else [source]  # type: ignore[arg-type,list-item]
    paths = [found for one in sources for found in _find(one)]
    if not paths:
        raise InputError("the list of files is empty; check the path or pattern that made it")
    alone = not listed and paths[0][0] == as_path(sources[0])
    files = _from_markers(_read_files(paths, format, request))
    by_stem = not alone and id_column is None and all(len(one.landmarks) == 1 for one in files)
    sets = [_named(file, by_stem, alone, frame) for file in files]
    if all(file.format == "stereomorph" for file in files):
        match = match or "label"
    names = [file.path.name for file in files]
    landmarks = sets[0] if len(sets) == 1 else concatenate(sets, match=match, names=names)
    if id_column is not None and any(file.format != "table" for file in files):
        landmarks = landmarks.with_ids(id_column)
    if landmarks.frame in ("RAS", "LPS"):
        landmarks = landmarks.in_frame(frame or "RAS")
    place = os.fspath(sources[0]) if len(sources) == 1 else f"{len(files)} files"
    for remark in _remarks(landmarks):
        warn(f"{place}: {remark}")
    try:
        _ = landmarks.coords
    except InputError as error:
        warn(f"{place}: {error}", RaggedWarning)
    return landmarks
