"""Outlines from masks and silhouettes."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from phenokit.data import as_floats, check_unique, id_text, in_order_of
from phenokit.errors import InputError, listing, warn
from phenokit.io.files import find_files, naming_file, read_bytes
from phenokit.outline import Tracing, check_pixels
from phenokit.runtime import Job
from phenokit.shape import Landmarks, Records

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_EXTENSION = re.compile(r"\.(png|jpe?g|jfif|tiff?|bmp|gif|webp|p[bgpn]m)$", re.IGNORECASE)
_AS_THEY_ARE = re.compile(r"1|L|LA|RGB|RGBA|F|I(;16.?)?")


def _pixels(image: Any) -> tuple[Any, Any]:
    """A Pillow image as it is shown, and its pixels' places in any palette."""
    from PIL import ImageOps

    check_pixels(image.height, image.width)
    image = ImageOps.exif_transpose(image)
    indices = np.asarray(image) if image.mode == "P" else None
    keyed = "transparency" in image.info and image.mode in ("P", "RGB")
    if keyed or not _AS_THEY_ARE.fullmatch(image.mode):
        image = image.convert("RGBA" if keyed or image.mode in ("PA", "RGBa") else "RGB")
    # Pillow's true is the byte 255, and NumPy's is 1.
    return np.asarray(image.convert("L") if image.mode == "1" else image), indices


def _is_stack(image: Any) -> bool:
    """Whether a second page is as large as the first, and so no thumbnail or preview."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    second = image.size
    image.seek(0)
    return bool(second == size)


def _decoded(path: Path) -> tuple[Any, Any, Any]:
    """A file's pixels, their places in any palette, and the resolution that it states."""
    from PIL import Image, UnidentifiedImageError

    content = read_bytes(path)
    try:
        # Our own limit of size applies, and flaws in the metadata do not touch the pixels.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=_FORMATS) as image,
        ):
            if _is_stack(image):
                raise InputError("it is a stack of images; save each to a file of its own")
            return *_pixels(image), round(float(image.info.get("dpi", [0])[0]), 0)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError("the image is over the limit of size; crop it or scale it down") from None
    except UnidentifiedImageError:
        kinds = ", ".join(_FORMATS)
        raise InputError(f"it is no whole image in {kinds}; save it as PNG") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, OverflowError) as error:
        raise InputError(f"the image is damaged ({error}); copy or save it again") from None


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_one_image(source: Any) -> bool:
    if isinstance(source, list | tuple):
        first = source[0] if source else None
        return isinstance(first, list | tuple | np.ndarray) and any(map(np.isscalar, first[:1]))
    shape = getattr(source, "shape", None)
    if shape is not None and len(shape) > 1:
        return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    return hasattr(source, "getexif") or not isinstance(source, Iterable)


def image_files(source: Any) -> list[Path]:
    """The images that a file, a folder or a pattern names."""
    return find_files(source, _EXTENSION.search, "images")[0]


def _named(source: Any) -> Iterator[tuple[str, Any]]:
    """Each image's id, with its path or its pixels."""
    if isinstance(source, Mapping):
        yield from ((id_text(name), image) for name, image in source.items())
        return
    for row, one in enumerate([source] if _is_path(source) or _is_one_image(source) else source):
        if _is_path(one):
            yield from ((_EXTENSION.sub("", path.name), path) for path in image_files(one))
        else:
            yield str(row), one


def _traced(name: str, image: Any, tracing: Tracing) -> tuple[Any, Any]:
    with naming_file(image if _is_path(image) else f"image {name!r}"):
        if _is_path(image):
            pixels, indices, resolution = _decoded(Path(image))
            return tracing(pixels, indices), resolution
        return tracing(*_pixels(image)) if hasattr(image, "getexif") else tracing(image), 0


def _scales(scale: Any, names: list[str]) -> Any:
    one = np.ndim(scale) == 0 and not isinstance(scale, Mapping)
    given = [scale] * len(names) if one else in_order_of(names, len(names), scale, "scale")
    scales = as_floats(given, "scale")
    if scales.ndim != 1 or not (np.isfinite(scales) & (scales > 0)).all():
        raise InputError("scale must be the units per pixel: one positive number, or one an image")
    return scales


def read_outlines(
    source: Any,
    *,
    scale: Any = None,
    objects: str = "one",
    label: Any = None,
    background: str | None = None,
    threshold: float | None = None,
    min_area: float | None = None,
    diagonals: bool = True,
) -> Landmarks:
    """Trace the outline of the object in each mask or plain silhouette.

    The background is what lies along the border, or what is transparent. Holes are filled, and
    specks left out. An edge is placed between two pixels by their tones, so anti-aliasing adds
    precision. An image may have 100 million pixels.

    Parameters
    ----------
    source : path, array, or a list or dict of them
        A file, a folder, or a pattern such as `"leaves/*.png"`, in PNG, JPEG, TIFF, BMP, GIF, WebP
        or PNM. The ids are the files' names without extension, the keys, or else the positions.
    scale : float, or one for each image, optional
        The units per pixel. A dict or series is matched by id.
    objects : {"one", "largest", "all"}
        `"one"` refuses an image with a second object of 5% of the first's area. `"all"` makes a
        specimen of each, named after the image and its label, or its number from the top.
    label : int, colour such as "#ff0000", or a list of them, optional
        The value of the specimen's pixels in a label image. A list joins several parts.
    background : {"light", "dark"}, optional
        Needed where the object covers much of the border.
    threshold : float, optional
        How far from the background's tone (0) to the object's (1) the edge lies. By default
        halfway, and an image with a faint part or a shadow is refused.
    min_area : float, optional
        The pixels below which an object is a speck. By default 1% of the largest, and at least 10.
    diagonals : bool
        Whether an object's pixels that touch only at a corner are connected.

    Returns
    -------
    Landmarks
        One closed curve a specimen, anticlockwise, with the origin at the centre of the bottom left
        pixel and y upwards. `polylines()` has the points. `table` has the `image`, the `pixels`
        inside the outline and in `holes`, the number of `specks`, and `touches_border`.

    Raises
    ------
    InputError
        If an image is empty, holds several objects, has no plain background or is too large.

    Examples
    --------
    >>> mask = np.pad(np.ones((4, 6), bool), 2)
    >>> read_outlines({"tile": mask}).table.loc["tile", "pixels"].item()
    24
    """
    tracing = Tracing(objects, label, background, threshold, min_area, bool(diagonals))
    # A generator of images is not held in memory at once.
    images: Any = _named(source) if isinstance(source, Iterator) else list(_named(source))
    names: list[str] = []
    found, resolutions, rows = [], set(), []
    with closing(Job()) as job:
        for name, image in images:
            own, resolution = _traced(name, image, tracing)
            file = Path(image).name if _is_path(image) else name
            rows += [(len(names), file, one) for one in own.objects]
            names.append(name)
            found.append(own)
            resolutions.add(resolution)
            job.update(len(names), len(images) if isinstance(images, list) else 0)
    if not names:
        raise InputError("the list of images is empty; check the path or pattern that made it")
    ids = (
        names
        if objects != "all"
        else [x for pair in zip(names, found, strict=True) for x in _ids(*pair)]
    )
    check_unique(ids, "the images' names")
    owners, files, traced = map(list, zip(*rows, strict=True))
    if cut := [name for name, one in zip(ids, traced, strict=True) if one.border]:
        warn(
            f"{listing(cut)} touch the border of their images, along which their outlines were "
            "closed; drop any that are cut off (see the column touches_border of .table)"
        )
    if broken := [name for name, own in zip(names, found, strict=True) if own.lost_a_piece]:
        warn(
            f"in {listing(broken)}, a separate piece of over 1% of the object was left out; "
            "join it on if it belongs to the specimen, or confirm with objects='largest'"
        )
    if thin := [name for name, one in zip(ids, traced, strict=True) if one.is_a_line]:
        warn(
            f"{listing(thin)} are lines a few pixels wide; if they are drawings of outlines, "
            "close their gaps or fill them in"
        )
    scales = None if scale is None else _scales(scale, names)[owners]
    factors = np.ones(len(ids)) if scales is None else scales
    points = [one.points * factor for one, factor in zip(traced, factors, strict=True)]
    stated, problem = sorted(x for x in resolutions if x > 1), None
    if scale is None and len(stated) > 1:
        problem = (
            f"the images state different resolutions, {listing([f'{x:g} dpi' for x in stated])}. "
            "Shape is unaffected. To analyse size, read them with each one's scale=, or with "
            "scale=1 if their pixels are of one size"
        )
    table = {
        "image": files,
        "pixels": [one.area for one in traced],
        "holes": [one.holes for one in traced],
        "specks": [found[owner].specks for owner in owners],
        "touches_border": [one.border > 0 for one in traced],
    }
    records = Records.of([[own[:0], own] for own in points])
    described: dict[str, Any] = {"scale": scales, "size_problem": problem, "table": table}
    return Landmarks(records, ids, closed=True, frame="upright", **described)


def _ids(name: str, found: Any) -> list[str]:
    """Names for all objects of an image: by label if that tells them apart, or else by number."""
    labels = [one.label for one in found.objects]
    distinct = None not in labels and len(set(labels)) == len(labels)
    return [f"{name}_{x}" for x in (labels if distinct else range(1, len(labels) + 1))]
