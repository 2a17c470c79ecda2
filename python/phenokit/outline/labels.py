"""Label images, in which each object or part has a number or a colour of its own."""

import re
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.errors import InputError, listing
from phenokit.outline.tones import as_bytes, border

# Shaded edges are in tones that fill no region. Of a label image's edges, under this share are.
SHADED = 0.25


class Labels:
    """One code a pixel: its number, or its colour as 0xRRGGBB."""

    def __init__(self, pixels: NDArray[Any]) -> None:
        self._coloured = pixels.ndim == 3
        if self._coloured:
            colours = as_bytes(pixels)
            pixels = np.zeros(colours.shape[:2], np.uint32)
            for channel in range(3):
                pixels <<= 8
                pixels |= colours[..., channel]
        self.codes = pixels

    def name(self, code: Any) -> Any:
        """A code as the user gives it."""
        return f"#{int(code):06x}" if self._coloured else int(code) if code % 1 == 0 else code

    def mask(self, labels: Any) -> NDArray[np.bool_]:
        """The pixels that have one of the user's labels."""
        codes: list[Any] = []
        for label in labels:
            colour = isinstance(label, str) and re.fullmatch("#[0-9a-fA-F]{6}", label)
            if self._coloured and colour:
                codes.append(int(label[1:], 16))
            elif not self._coloured and isinstance(label, Real):
                codes.append(label)
        if not (mask := np.isin(self.codes, codes)).any():
            found = [self.name(code) for code in np.unique(self.codes)[:100].tolist()]
            raise InputError(
                f"no pixel has the label {listing(labels)}; the image has {listing(found)}"
            )
        return mask

    def regions(self, light: bool | None) -> tuple[Any, list[Any]] | None:
        """The background's code and those that fill regions; None if this is no label image, or a
        plain mask. `light` says whether the background has the border's highest code or lowest."""
        codes = self.codes
        sample = codes[:: len(codes) // 16 + 1]
        if np.mean(sample[:, 1:] == sample[:, :-1]) < 0.6:
            return None
        values, counts = np.unique(border(codes), return_counts=True)
        background = values[counts.argmax() if light is None else -int(light)]
        if light is None and background != 0 and 2 * counts.max() < counts.sum():
            return None  # The bands of a graded background.
        inner = codes[1:-1, 1:-1]
        filled = inner != background
        own, flat = inner[filled], filled.copy()
        for neighbour in (codes[:-2, 1:-1], codes[2:, 1:-1], codes[1:-1, :-2], codes[1:-1, 2:]):
            flat &= inner == neighbour
        values, flat_counts = np.unique(inner[flat], return_counts=True)
        everything, counts = np.unique(own, return_counts=True)
        counts = counts[np.searchsorted(everything, values)]
        solid = 4 * flat_counts >= counts
        shaded = len(own) - counts[solid].sum()
        edges = len(own) - flat_counts.sum()
        if len(everything) < 2 or not solid.any() or shaded > SHADED * edges:
            return None
        return background, values[solid].tolist()
