"""Specimens as digitised, whose numbers of points may differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import listing

# The number of fixed landmarks, and then of the points on each curve.
Layout = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Records:
    """The points of all specimens, one after another, and the layout of each specimen."""

    points: Floats
    layouts: Sequence[Layout]
    layout_of: Indices

    @classmethod
    def of(cls, specimens: Sequence[Sequence[Floats]]) -> Records:
        """From each specimen's fixed landmarks followed by its curves."""
        known: dict[Layout, int] = {}
        layout_of = [known.setdefault(tuple(map(len, parts)), len(known)) for parts in specimens]
        points = np.concatenate([part for parts in specimens for part in parts])
        return cls(points, list(known), np.array(layout_of))

    def __len__(self) -> int:
        return len(self.layout_of)

    @property
    def counts(self) -> Indices:
        """Each specimen's number of points."""
        return np.array([sum(layout) for layout in self.layouts])[self.layout_of]

    @property
    def fixed_counts(self) -> Indices:
        return np.array([layout[0] for layout in self.layouts])[self.layout_of]

    @property
    def usual_layout(self) -> Layout:
        """The commonest layout of the specimens that have been digitised."""
        return self.layouts[int(np.argmax(np.bincount(self.layout_of, self.counts > 0)))]

    @property
    def starts(self) -> Indices:
        """Where each specimen's points begin."""
        counts = self.counts
        return np.cumsum(counts) - counts

    def spans(self) -> Indices:
        """The first row and the number of rows of each specimen's fixed landmarks and curves.

        All specimens must have as many curves.
        """
        lengths = np.array(self.layouts)[self.layout_of]
        return np.stack([np.cumsum(lengths).reshape(lengths.shape) - lengths, lengths], axis=2)

    def parts(self) -> list[list[Floats]]:
        """Each specimen's fixed landmarks followed by its curves."""
        layouts = [self.layouts[position] for position in self.layout_of]
        ends = np.cumsum([count for layout in layouts for count in layout])
        pieces = iter(np.split(self.points, ends[:-1]))
        return [[next(pieces) for _ in layout] for layout in layouts]

    def take(self, rows: Indices) -> Records:
        counts = self.counts[rows]
        shifts = self.starts[rows] - (np.cumsum(counts) - counts)
        used, layout_of = np.unique(self.layout_of[rows], return_inverse=True)
        points = self.points[np.repeat(shifts, counts) + np.arange(counts.sum())]
        return Records(points, [self.layouts[position] for position in used], layout_of)

    def regular(self) -> tuple[Floats, list[Indices]] | None:
        """One array and the positions of its curves, if all specimens have the same layout."""
        if len(self.layouts) > 1:
            return None
        ends = np.cumsum(self.layouts[0])
        coords = self.points.reshape(len(self), ends[-1], self.points.shape[1])
        return coords, np.split(np.arange(ends[-1]), ends[:-1])[1:]

    def irregularity(self, ids: Sequence[str] | None) -> str:
        """Which specimens differ from the rest, and what to do about it."""

        def named(rows: Indices) -> str:
            shown = [
                f"specimen {row + 1}" + ("" if ids is None else f" (ID {ids[row]})")
                for row in rows[:8]
            ]
            return ", ".join(shown) + (f" and {len(rows) - 8} more" if len(rows) > 8 else "")

        def have(rows: Indices, what: str) -> str:
            return f"{named(rows)} {'has' if len(rows) == 1 else 'have'} {what}"

        def contrast(values: Indices, what: Sequence[str] | dict[int, str]) -> str:
            found, first, counts = np.unique(
                values[digitised], return_index=True, return_counts=True
            )
            usual, *odd = (
                (digitised[values[digitised] == found[i]], what[found[i]])
                for i in np.lexsort((first, -counts))[:4]
            )
            others = have(*usual) if len(usual[0]) < 3 else f"{len(usual[0])} have {usual[1]}"
            more = f"; {len(found) - 4} more counts occur" if len(found) > 4 else ""
            return f"{others}, but {'; '.join(have(*group) for group in odd)}{more}"

        fixed, problems = self.fixed_counts, []
        digitised, empty = np.flatnonzero(self.counts), np.flatnonzero(self.counts == 0)
        if len(empty):
            problems.append(
                f"{len(empty)} of {len(self)} records are empty, not yet digitised: "
                f"{have(empty, '0 landmarks')}. Digitise them, or drop them with .drop_empty()"
            )
        if len(set(fixed[digitised].tolist())) > 1:
            counted = {layout[0]: f"{layout[0]} landmarks" for layout in self.layouts}
            problems.append(
                f"the numbers of landmarks differ: {contrast(fixed, counted)}. "
                "Digitise the odd specimens again, or .drop() them"
            )
        elif len({len(self.layouts[i]) for i in set(self.layout_of[digitised].tolist())}) > 1:
            n_curves = np.array([len(layout) - 1 for layout in self.layouts])
            counted = {n: f"{n} curves" for n in n_curves.tolist()}
            problems.append(
                f"the numbers of curves differ: {contrast(n_curves[self.layout_of], counted)}. "
                "Digitise the odd specimens again, .drop() them, or use .without_curves()"
            )
        elif len(set(self.layout_of[digitised].tolist())) > 1:
            curves = [
                f"curves of {listing(layout[1:])} points" if layout[1:] else "no curves"
                for layout in self.layouts
            ]
            problems.append(
                f"the curves or outlines differ in their numbers of points: "
                f"{contrast(self.layout_of, curves)}. "
                "Resample them to a common count before alignment, with .resample_curves(n)"
            )
        return "; also, ".join(problems)
