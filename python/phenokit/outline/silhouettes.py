"""The objects of an image, and which of them are specimens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, listing, number_from, number_within
from phenokit.outline.labels import Labels
from phenokit.outline.tones import (
    EMPTY,
    Tones,
    as_bytes,
    as_image,
    border,
    from_background,
    is_pictured,
    split_alpha,
)

# Beside the largest object, another is a speck below the first share of its area, and a rival from
# the second. One between them is left out with a warning.
SPECK, RIVAL = 0.01, 0.05
# So many pixels are no outline; and beside an object ten times as large, three times as many.
FEWEST_PIXELS = 10
# An outline is in doubt if, at this threshold, it gains a band so wide and this share of its area.
FAINT, BAND, GAIN = 0.2, 2.5, 0.05
MAX_LABELS = 1000
# The width of a drawn line, in pixels.
STROKE = 4


@dataclass(frozen=True, eq=False)
class Traced:
    """One object's outline. Its area, holes and stretch of the image's border are in pixels."""

    points: Floats
    area: int
    holes: int
    border: int
    label: Any = None

    @property
    def is_a_line(self) -> bool:
        """Whether it is long and about as thin as a pen's stroke."""
        return len(self.points) > 200 and 2 * self.area < STROKE * len(self.points)


@dataclass(frozen=True, eq=False)
class Found:
    """Objects, and the number of specks that were passed over."""

    objects: list[Traced]
    specks: int = 0
    lost_a_piece: bool = False


def _is_rectangle(points: Floats, area: float) -> bool:
    angles = np.radians(np.arange(0, 180, 0.5))
    spans = np.ptp(points[:: len(points) // 2000 + 1] @ [np.cos(angles), np.sin(angles)], axis=0)
    return bool(area > 0.97 * (spans[:180] * spans[180:]).min())


@dataclass(frozen=True)
class Tracing:
    """The choices of `read_outlines`."""

    objects: str = "one"
    label: Any = None
    background: str | None = None
    threshold: float | None = None
    min_area: float | None = None
    diagonals: bool = True

    def __post_init__(self) -> None:
        check_choice("objects", self.objects, ("one", "largest", "all"))
        check_choice("background", self.background, (None, "light", "dark"))
        if self.threshold is not None:
            number_within("threshold", self.threshold, 0, 1)
        if self.min_area is not None:
            number_from("min_area", self.min_area, 0, np.inf)

    def __call__(self, image: Any, indices: NDArray[Any] | None = None) -> Found:
        """The specimens in an image. `indices` are its pixels' places in a palette."""
        pixels, alpha = split_alpha(as_image(image, simplify=self.label is None))
        found = self._chosen(self._found(pixels, alpha, indices))
        first = found.objects[0]
        if first.area > 0.4 * pixels.shape[0] * pixels.shape[1] and self.label is None:
            pictured = alpha is not None and is_pictured(pixels, alpha)
            if (pictured or first.holes > 0.002 * first.area) and _is_rectangle(
                first.points, first.area
            ):
                raise InputError(
                    "the outline is a rectangle with something inside, so it may be a frame or a "
                    "card around the specimen; crop that off, or fill the object in if it is meant"
                )
        return found

    def _found(self, pixels: NDArray[Any], alpha: Any, indices: Any) -> Found:
        codes = pixels if indices is None else indices
        if self.label is not None:
            wanted = self.label if np.ndim(self.label) else [self.label]
            return self._of_mask(Labels(codes).mask(wanted))
        if alpha is not None:
            # In a stencil, it is the object that is transparent.
            stencil = bool((border(alpha) == alpha.max()).all())
            return self._of_tones(Tones.of(alpha, _core.tone_counts(alpha), stencil))
        light = None if self.background is None else self.background == "light"
        if pixels.ndim == 3:
            tones = from_background(as_bytes(pixels), self.background)
        else:
            tones = as_bytes(pixels)
        counts = _core.tone_counts(tones)
        # Where several values were made one tone, the tones cannot show that there are only two.
        exact = pixels.ndim == 2 and pixels.itemsize == 1 and indices is None
        if self.threshold is None and (np.count_nonzero(counts) > 2 or not exact):
            labels = Labels(codes)
            if regions := labels.regions(light):
                return self._of_labels(labels, *regions)
        # In colour, a tone is a distance from the background.
        return self._of_tones(Tones.of(tones, counts, light and pixels.ndim == 2))

    def _of_mask(self, mask: NDArray[np.bool_]) -> Found:
        return self._of_tones(Tones(as_bytes(mask), 0, 1, False))

    def _of_tones(self, tones: Tones) -> Found:
        points, rows = tones.trace(self.threshold or 0.5, self.diagonals)
        if not len(rows):
            raise InputError(EMPTY)
        counts, areas = rows[:, :2].T
        largest = int(areas.argmax())
        if tones.graded and self.threshold is None:
            gain = tones.trace(FAINT, self.diagonals)[1][:, 1].max() - areas[largest]
            if gain > max(BAND * counts[largest], GAIN * areas[largest]):
                raise InputError(
                    f"a faint part or a shadow would add {gain / areas[largest]:.0%} to the "
                    f"object; give threshold={FAINT} to take it in, or 0.5 to leave it out"
                )
        ends = counts.cumsum()
        kept = np.flatnonzero(areas >= self._least_area(int(areas[largest]))).tolist()
        objects = [
            Traced(points[ends[i] - counts[i] : ends[i]], *rows[i, 1:].tolist()) for i in kept
        ]
        return Found(objects, len(rows) - len(kept))

    def _least_area(self, largest: int) -> float:
        if self.min_area is not None:
            return self.min_area
        return max(FEWEST_PIXELS, SPECK * largest, min(3 * FEWEST_PIXELS, largest / 10))

    def _of_labels(self, labels: Labels, background: Any, codes: Sequence[Any]) -> Found:
        whole = self._of_mask(labels.codes != background)
        if len(codes) == 1:
            return whole
        if len(codes) > (8 if self.objects == "one" else MAX_LABELS):
            raise self._several_labels([labels.name(code) for code in codes])
        each = {labels.name(code): self._of_mask(labels.codes == code) for code in codes}
        parts = [replace(x, label=name) for name, own in each.items() for x in own.objects]
        largest, entire = (max((x.area for x in xs), default=0) for xs in (parts, whole.objects))
        # Markings within an object leave its outline as it is.
        if self.objects != "all" and len(whole.objects) == 1 and largest >= (1 - SPECK) * entire:
            return whole
        kept = [part for part in parts if part.area >= self._least_area(largest)]
        return Found(kept, sum(x.specks for x in each.values()) + len(parts) - len(kept))

    def _several_labels(self, names: Sequence[Any]) -> InputError:
        every = "" if len(names) > MAX_LABELS else ", or take objects='largest' or 'all'"
        return InputError(
            f"the image holds several objects, with the labels {listing(names)}; choose with "
            f"label={names[0]!r} or a list of the parts of one specimen{every}"
        )

    def _chosen(self, found: Found) -> Found:
        if not found.objects:
            raise InputError(
                f"the mask is empty but for {found.specks} speck{'s' * (found.specks > 1)}; check "
                "that it was saved with its object, or lower min_area="
            )
        if self.objects == "all" or len(found.objects) == 1:
            return found
        first, *others = sorted(found.objects, key=lambda x: -x.area)
        rivals = [first, *(x for x in others if x.area >= RIVAL * first.area)]
        if self.objects == "one" and len(rivals) > 1:
            if len(names := list(dict.fromkeys(x.label for x in rivals))) > 1:
                raise self._several_labels(names)
            raise InputError(
                f"the image holds several objects: {len(rivals)}, of "
                f"{listing([x.area for x in rivals], 4)} pixels. Erase all but the specimen, or "
                "take objects='largest' or objects='all'"
            )
        return Found([first], found.specks + len(others), self.objects == "one")
