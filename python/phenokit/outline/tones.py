"""From an image of any type to one tone a pixel, and the tone at which objects end."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.errors import InputError

Bytes = NDArray[np.uint8]
MAX_PIXELS = 100_000_000
EMPTY = "the mask is empty: every pixel is alike. Check that it was saved with its object"
# Object and background differ by at least so many of the background's median deviations.
CONTRAST = 8
# Transparency outlines an object only if this share of the pixels has it.
TRANSPARENT = 0.005


def check_pixels(height: int, width: int) -> None:
    """Refuse an image by its size, before it is decoded."""
    if height * width > MAX_PIXELS:
        raise InputError(
            f"the image has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS:,}; "
            "crop it or scale it down"
        )


def _of_two_values(pixels: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Where the higher value is, if there are just two."""
    first = pixels[0, 0]
    others = pixels != first
    second = pixels.flat[others.argmax()]
    if np.count_nonzero(pixels == second) != np.count_nonzero(others):
        return None
    return others if second > first else ~others if second < first else None


def as_image(image: Any, simplify: bool) -> NDArray[Any]:
    """Rows and columns, with a third axis only for colour or transparency.

    With `simplify`, wide numbers of two values become booleans, which are much quicker.
    """
    try:
        pixels = np.asarray(image)
    except ValueError:
        raise InputError("the rows of an image must be equally long") from None
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not shaped or pixels.dtype.kind not in "biuf" or min(pixels.shape[:2]) < 3:
        raise InputError(
            "an image must be numbers of shape (rows, columns) or (rows, columns, up to 4 "
            f"channels), at least 3 each way; got {pixels.dtype} of shape {pixels.shape}"
        )
    check_pixels(*pixels.shape[:2])
    wide = simplify and pixels.ndim == 2 and pixels.itemsize > 1
    if wide and (mask := _of_two_values(pixels)) is not None:
        return mask
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError("some pixels are NaN or infinite; give them the background's value")
    return pixels


def as_bytes(pixels: NDArray[Any]) -> Bytes:
    """The same image in 256 tones, with contiguous rows."""
    if pixels.dtype.kind == "b":
        return np.ascontiguousarray(pixels).view(np.uint8)
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    low, high = float(pixels.min()), float(pixels.max())
    tones = np.subtract(pixels, low, dtype=np.float64 if pixels.itemsize > 2 else np.float32)
    tones *= 255 / (high - low or 1)
    return np.rint(tones, out=tones).astype(np.uint8, order="C")


def border(pixels: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([pixels[0], pixels[-1], pixels[1:-1, 0], pixels[1:-1, -1]])


def is_pictured(pixels: NDArray[Any], alpha: Bytes) -> bool:
    """Whether the opaque part has more than one colour."""
    return bool(np.ptp(pixels[alpha == alpha.max()].astype(np.float32), axis=0).any())


def split_alpha(pixels: NDArray[Any]) -> tuple[NDArray[Any], Bytes | None]:
    """Grey or colour, and the opacity if part of the image is transparent."""
    if pixels.ndim == 2:
        return pixels, None
    alpha = None
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], as_bytes(pixels[..., -1])
        if np.count_nonzero(alpha < alpha.max() / 2) < TRANSPARENT * alpha.size:
            alpha = None
        elif (border(alpha) == alpha.max()).all() and is_pictured(pixels, alpha):
            alpha = None  # A gap in an opaque picture.
    grey = all(np.array_equal(pixels[..., 0], pixels[..., i]) for i in range(1, pixels.shape[2]))
    return pixels[..., 0] if grey else pixels, alpha


def from_background(colours: Bytes, background: str | None) -> Bytes:
    """How far each pixel is from the border's colour, in the channel where it differs most."""
    edge = border(colours)
    if background is not None:
        light = edge.sum(axis=1, dtype=np.int64) * (1 if background == "light" else -1)
        edge = edge[2 * light >= light.min() + light.max()]
    usual = edge[np.abs(edge - np.median(edge, axis=0)).sum(axis=1).argmin()]
    tones = np.zeros(colours.shape[:2], np.uint8)
    for channel, own in enumerate(usual):
        plane = np.ascontiguousarray(colours[..., channel])
        np.maximum(tones, np.maximum(plane, own) - np.minimum(plane, own), out=tones)
    return tones


def _median(counts: NDArray[np.int64]) -> int:
    return int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))


def _otsu(counts: NDArray[np.int64]) -> int:
    """The highest tone of the darker class, where the variance between two classes is greatest."""
    below, sums = np.cumsum(counts, dtype=float), np.cumsum(counts * np.arange(256.0))
    sizes = np.maximum(below * (below[-1] - below), 1)
    return int(np.argmax((sums[-1] * below - sums * below[-1]) ** 2 / sizes))


def _has_light_background(tones: Bytes, split: float) -> bool | None:
    """What the border and the corners show, if they agree."""
    edge = border(tones)
    share = np.count_nonzero(edge > split) / len(edge)
    if not 0.1 < share < 0.9:
        return bool(share > 0.5)
    # An object that was cropped tightly can cover much of the border, but not its corners.
    corners = sum(int(tones[row, column] > split) for row in (0, -1) for column in (0, -1))
    if corners in (0, 4):
        return corners == 4
    if abs(share - 0.5) > 1 / 6 and (share - 0.5) * (corners - 2) >= 0:
        return bool(share > 0.5)
    return None


@dataclass(frozen=True, eq=False)
class Tones:
    """An image with the usual tones of its background and of its objects."""

    pixels: Bytes
    background: int
    foreground: int
    graded: bool
    """Whether there are other tones too."""

    @classmethod
    def of(cls, pixels: Bytes, counts: NDArray[np.int64], light: bool | None) -> "Tones":
        """`light` says whether the background is the lighter of the two, if that is known."""
        present = np.flatnonzero(counts).tolist()
        if len(present) < 2:
            raise InputError(EMPTY)
        graded = len(present) > 2
        # Otsu's threshold splits the noise itself where the object is very small.
        for split in [_otsu(counts), (present[0] + present[-1]) // 2] if graded else present[:1]:
            pair = present
            if graded:
                pair = [_median(counts[: split + 1]), split + 1 + _median(counts[split + 1 :])]
            own = _has_light_background(pixels, sum(pair) / 2) if light is None else light
            if own is None:
                continue
            tones = cls(pixels, pair[own], pair[not own], graded)
            if not graded or tones._stands_out(counts, split):
                return tones
        if light is None and _has_light_background(pixels, sum(pair) / 2) is None:
            raise InputError(
                "light and dark both reach far along the border, so either could be the object. "
                "Give background='light' or 'dark'; if the background is uneven, make a mask first"
            )
        raise InputError(
            "no object stands out from a plain background: the image is empty, unevenly lit or a "
            "photograph. Make a mask of it first"
        )

    def _stands_out(self, counts: NDArray[np.int64], split: int) -> bool:
        own = np.arange(split + 1, 256) if self.background > split else np.arange(split + 1)
        deviation = _median(np.bincount(np.abs(own - self.background), counts[own]).astype(int))
        return abs(self.foreground - self.background) > CONTRAST * max(deviation, 0.5)

    def trace(self, share: float, diagonals: bool) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The points of all objects, and for each its number of points, area, holes and border.

        The edge lies this `share` of the way from the background's tone to the objects'.
        """
        level = self.background + (self.foreground - self.background) * (
            share if self.graded else 0.5
        )
        dark = self.foreground < self.background
        points, rows = _core.trace_objects(self.pixels, level, dark, diagonals, self.graded)
        return points.reshape(-1, 2), rows.reshape(-1, 4)
