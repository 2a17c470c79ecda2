"""Finding badly digitised specimens, and flipping mirrored ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, Indices, check_finite, positions
from phenokit.errors import InputError, naming_specimens
from phenokit.result import Result
from phenokit.shape.inputs import as_specimens, in_form_of
from phenokit.shape.links import drawn_links
from phenokit.shape.matching import reversed_curves
from phenokit.shape.mirrored import flipped, mirrored_rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PRINTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(Result):
    """Specimens screened against the median shape. The arrays are in the specimens' order.

    Attributes
    ----------
    distance : ndarray
        Procrustes distances from the median shape.
    threshold : float
        The upper quartile of the distances, plus 1.5 times their interquartile range.
    causes : tuple of str
        `"mirrored"`, `"reversed"`, `"swapped"`, `"astray"`, or empty where no single error explains
        a specimen.
    landmarks : tuple of tuples
        The positions of the two landmarks that are swapped, the one that is astray, or the first
        and last of each curve that runs backwards.
    median, coords : ndarray
        The median shape, and the specimens superimposed on it.
    ids, labels
        As in the landmarks.
    links : ndarray or None
        The lines of a wireframe.

    References
    ----------
    Dryden, I. L. and Mardia, K. V. (2016). Statistical Shape Analysis, with Applications in R,
    second edition. Wiley.
    """

    distance: Floats
    threshold: float
    causes: tuple[str, ...]
    landmarks: tuple[tuple[int, ...], ...]
    median: Floats
    coords: Floats
    ids: Ids | None
    labels: tuple[str, ...] | None
    links: Indices | None

    @property
    def flagged(self) -> Any:
        """A mask of the specimens that pass the threshold or have a cause."""
        return (self.distance > self.threshold) | (np.array(self.causes) != "")

    @property
    def ranking(self) -> Indices:
        """Positions, from the most suspect: the flagged before the rest, each by distance."""
        return np.lexsort((-self.distance, ~self.flagged))

    @property
    def table(self) -> pd.DataFrame:
        """One row a specimen, from the most suspect: `distance outlier cause landmarks`."""
        import pandas as pd

        names = self.labels or range(len(self.median))
        columns = {
            "distance": self.distance,
            "outlier": self.flagged,
            "cause": self.causes,
            "landmarks": [tuple(names[j] for j in found) for found in self.landmarks],
        }
        index = pd.Index(self.ids or range(len(self.distance)), name="id")
        return pd.DataFrame(columns, index).iloc[self.ranking]

    def plot(self, ax: Axes | None = None, *, specimen: Any = None) -> Axes:
        """Draw the ranked distances, or one specimen, by id or position, against the median."""
        from phenokit.shape.plot_outliers import plot_ranking, plot_specimen

        if specimen is None:
            return plot_ranking(self, ax)
        rows = positions(specimen, len(self.distance), self.ids, "specimen")
        if len(rows) != 1:
            raise InputError(f"choose one specimen to draw; got {len(rows)}")
        return plot_specimen(self, int(rows[0]), ax)

    def _heading(self) -> str:
        return (
            f"{self.flagged.sum()} of {len(self.distance)} specimens deserve a look: further than "
            f"{self.threshold:.4g} from the median shape, or with a likely cause"
        )

    def _summary(self) -> pd.DataFrame:
        table = self.table.head(max(PRINTED, self.flagged.sum()))
        return table.assign(landmarks=[", ".join(map(str, row)) for row in table["landmarks"]])


def outliers(x: Any) -> Outliers:
    """Rank specimens by their distance from the median shape, and name likely errors.

    A specimen may be mirrored, have two landmarks swapped, have one landmark astray, or have one of
    its `curves` or chains of `sliders` digitised backwards, which `Landmarks.anchor_curves` mends.

    Parameters
    ----------
    x : Landmarks, Alignment or array_like of shape (specimens, landmarks, 2 or 3)
        At least three specimens. Screen them before sliding, which hides errors.

    Notes
    -----
    A specimen is flagged if its distance passes the upper quartile by 1.5 interquartile ranges, or
    if one error explains it. Two landmarks are `swapped` if both are far from their places, and
    exchanging them removes most of that error. A landmark is `astray` if, with the specimen fitted
    by all the others, it is about 7 times as far from its place as usual, and stands out from the
    rest. Half those distances suffice in a specimen that passes the threshold anyway.

    **Differences from R.** geomorph measures distances from the mean, which outliers themselves
    move.
    """
    x = as_specimens(x)
    if len(x.coords) < 3:
        raise InputError(f"outliers needs at least 3 specimens to compare; got {len(x.coords)}")
    check_finite(x.coords, "x", x.ids)
    with naming_specimens(x.ids):
        matched, backwards = reversed_curves(x)
        median, coords, threshold, found = _core.screen_specimens(matched)
    for row, ends in backwards.items():
        found[row] = "reversed", list(ends)
    distance = np.linalg.norm(coords - median, axis=(1, 2))
    causes = tuple(cause for cause, _ in found)
    landmarks = tuple(tuple(which) for _, which in found)
    return Outliers(
        distance, threshold, causes, landmarks, median, coords, x.ids, x.labels, drawn_links(x)
    )


def flip_mirrored(x: Any, specimens: Any = None) -> Any:
    """Reflect the specimens that are mirror images of the majority, each about its own centre.

    A specimen counts as mirrored if its reflection is over three times nearer the mean, in squared
    distance. If both sides are equally common, that of the first specimen is kept.

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    specimens : selection, optional
        Flip these, such as all left sides, instead of those that `gpa` would refuse.

    Returns
    -------
    Landmarks or ndarray
        In the form of `x`.
    """
    x = as_specimens(x)
    if specimens is None:
        with naming_specimens(x.ids):
            specimens = mirrored_rows(x.coords)
    return in_form_of(x, flipped(x.coords, positions(specimens, len(x.coords), x.ids, "specimen")))
