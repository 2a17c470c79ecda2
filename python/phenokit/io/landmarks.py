"""Reading landmarks from any digitiser."""

from collections import Counter

from phenokit.errors import InputError, listing, warn
from phenokit.io.files import PathLike, as_path, naming_file, read_text
from phenokit.io.request import Request
from phenokit.io.tps import read_tps
from phenokit.shape.landmarks import Landmarks


def read_landmarks(
    source: PathLike,
    *,
    id: str | None = None,
    missing: float | bool | None = None,
    scale: float | bool = True,
) -> Landmarks:
    """Read a TPS file."""
    path, request = as_path(source), Request(missing=missing, scale=scale)
    with naming_file(path):
        landmarks = read_tps(read_text(path), request)
        if landmarks.ids is None:
            n = len(landmarks)
            landmarks = landmarks.replace(ids=[path.stem] if n == 1 else range(1, n + 1))
        if id is not None:
            landmarks = landmarks.with_ids(id)
    remarks = request.remarks
    if repeated := [name for name, count in Counter(landmarks.ids).items() if count > 1]:
        remarks.append(f"duplicate IDs: {listing(repeated)}; id='image' takes the images' names")
    if landmarks.size_problem:
        remarks.append(landmarks.size_problem)
    try:
        _ = landmarks.coords
    except InputError as error:
        remarks.append(str(error))
    for remark in remarks:
        warn(f"{path}: {remark}")
    return landmarks
