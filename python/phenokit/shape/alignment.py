"""Superimposed specimens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Ids,
    Indices,
    check_finite,
    marked_like,
    positions,
)
from phenokit.errors import InputError
from phenokit.result import Result, Saveable, Stored
from phenokit.shape.connections import CONNECTIONS, renumbered
from phenokit.shape.mirrored import Mirrored
from phenokit.shape.origin import Origin
from phenokit.shape.specimens import Specimens

if TYPE_CHECKING:
    import pandas as pd

LOST_SIZE = (
    "these Procrustes coordinates have lost their size, and the file has no column of centroid "
    "sizes; export it with one, or take the sizes from a column of your table"
)
# The share of their variation that aligned specimens may have in position, size and orientation.
UNALIGNED = 1e-3


def is_aligned(x: Any) -> bool:
    """Whether specimens are superimposed at unit size, and projected onto a tangent space."""
    coords = x.coords
    if not (np.abs(coords) < 2).all():
        return False
    mean = coords.mean(axis=0)
    if abs(np.sum(mean**2) - 1) > 0.05 or np.abs(mean.mean(axis=0)).max() > 1e-3:
        return False
    axes = np.eye(mean.shape[1])
    movements = [mean, *(np.broadcast_to(axis, mean.shape) for axis in axes)]
    movements += [mean @ (np.outer(a, b) - np.outer(b, a)) for a, b in combinations(axes, 2)]
    basis = linalg.qr(np.reshape(movements, (len(movements), -1)).T)[0]
    deviations = (coords - mean).reshape(len(coords), -1)
    variation = np.sum(deviations**2)
    # Projection adds a specimen's squared distance from the pole to its squared size.
    projected = np.sum(coords**2) - len(coords) > variation / 2
    return bool(projected and np.sum((deviations @ basis) ** 2) < UNALIGNED * variation)


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Specimens, Saveable, Result):
    """Specimens in one frame, as `gpa` gives them.

    It serves as data, with the variables `shape` and `size`. `aligned["size"]` is a variable;
    `aligned[specimens]` and `aligned[specimens, landmarks]` select, without aligning again.

    Attributes
    ----------
    coords : ndarray of shape (specimens, landmarks, dimensions)
    size : ndarray
        Centroid sizes, in the units of the digitised coordinates.
    ids, labels, curves, sliders, surfaces, links, polygons, pairs, size_problem
        As in the `Landmarks` that were aligned.
    converged : bool
    iterations : int
    slid : ndarray of shape (specimens, landmarks), or None
        How far each landmark slid, in the units of the digitised coordinates.
    slid_coords : ndarray or None
        The landmarks after sliding, in each specimen's digitised frame.
    objective : ndarray or None
        What sliding minimised, at the start and after each iteration.

    References
    ----------
    Rohlf, F. J. and Slice, D. (1990). Extensions of the Procrustes method for the optimal
    superimposition of landmarks. Systematic Zoology 39, 40–59.

    Bookstein, F. L. (1997). Landmark methods for forms without landmarks: morphometrics of group
    differences in outline shape. Medical Image Analysis 1, 225–243.
    """

    coords: Floats
    size: Floats
    ids: Ids | None = None
    labels: tuple[str, ...] | None = None
    curves: tuple[Indices, ...] = ()
    sliders: Indices | None = None
    surfaces: Indices | None = None
    links: Indices | None = None
    polygons: Indices | None = None
    pairs: Indices | None = None
    size_problem: str | None = None
    converged: bool = True
    iterations: int = 0
    slid: Floats | None = None
    slid_coords: Floats | None = None
    objective: Floats | None = None
    _fields: Mapping[str, Any] = field(default_factory=dict)
    _align: Callable[..., Alignment] | None = None
    _origin: Origin | None = None

    @classmethod
    def of(cls, x: Any, coords: Floats, size: Floats, **details: Any) -> Alignment:
        """The landmarks `x` at aligned coordinates. Sizes that `x` carries take precedence."""
        carried = ("ids", "labels", *CONNECTIONS, "size_problem", "_fields")
        details = {name: getattr(x, name) for name in carried} | details
        return cls(marked_like(coords, x.coords), size if x.size is None else x.size, **details)

    @classmethod
    def as_given(cls, landmarks: Any) -> Alignment:
        """Take `Landmarks` that are superimposed already, such as a saved alignment, as they are.

        `gpa` would scale them to unit size and project them a second time, which shrinks each
        squared distance from the mean by that same share of itself.
        """
        check_finite(landmarks.coords, "the landmarks", landmarks.ids)
        if landmarks.size is not None:
            return cls.of(landmarks, landmarks.coords, landmarks.size)
        unknown = np.full(len(landmarks), np.nan)
        return cls.of(landmarks, landmarks.coords, unknown, size_problem=LOST_SIZE)

    @property
    def mean(self) -> Floats:
        """The mean shape, of shape (landmarks, dimensions)."""
        return self.coords.mean(axis=0)

    def transform(self, x: Any, **carriers: Any) -> Alignment:
        """Align new specimens to this alignment's reference, which they do not change.

        Parameters
        ----------
        x : Landmarks or array_like
            One specimen or several, with the same landmarks. They slide as the originals did.
        **carriers
            The new specimens' `outlines` or `meshes`, as in `gpa`; and `mirrored`, if mirror
            images are to be treated otherwise than the originals' were.
        """
        if self._align is None:
            raise InputError(
                "this set of landmarks was not aligned on its own, but selected or taken as given; "
                "transform the whole specimens and then select, or run gpa on this set"
            )
        return self._align(x, **carriers)

    def _has_another_reference(self, align: Callable[..., Alignment]) -> bool:
        """Whether these specimens are known to be fitted to another shape than `align` fits to."""
        own, other = (
            getattr(getattr(x, "ordinary", x), "reference", None) for x in (self._align, align)
        )
        return own is not None and not np.array_equal(own, other)  # type: ignore[arg-type]

    def _variables(self) -> Dataset:
        if self.size_problem is None:
            return Dataset({"shape": self.coords, "size": self.size}, self.ids)
        return Dataset({"shape": self.coords}, self.ids, withheld={"size": self.size_problem})

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw all specimens with their mean. `style` goes to `plot_shapes`."""
        from phenokit.shape.plot import plot_shapes

        return plot_shapes(self, ax, **style)

    def __len__(self) -> int:
        return len(self.coords)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and (key in self.to_dataset() or key not in (self.ids or ())):
            return self.to_dataset()[key]
        if not isinstance(key, tuple):
            return self._specimens(positions(key, len(self), self.ids, "specimen"))
        if len(key) != 2:
            raise InputError("select with [specimens] or [specimens, landmarks]")
        chosen = self._specimens(positions(key[0], len(self), self.ids, "specimen"))
        return chosen._landmarks(positions(key[1], self.coords.shape[1], self.labels, "landmark"))

    def _points(self, key: Any) -> dict[str, Any]:
        """A selection from each array that has a row a specimen and a column a landmark."""
        arrays = {"coords": self.coords, "slid": self.slid, "slid_coords": self.slid_coords}
        return {name: values[key] for name, values in arrays.items() if values is not None}

    def _specimens(self, rows: Indices) -> Alignment:
        if not len(rows):
            raise InputError("the selection leaves no specimens")
        return replace(
            self,
            **self._points(rows),
            size=self.size[rows],
            ids=None if self.ids is None else tuple(self.ids[row] for row in rows),
            _fields={name: values[rows] for name, values in self._fields.items()},
            _origin=self._origin and self._origin.after(rows),
        )

    def _landmarks(self, kept: Indices) -> Alignment:
        count = self.coords.shape[1]
        if np.array_equal(kept, np.arange(count)):
            return self
        return replace(
            self,
            **self._points((slice(None), kept)),
            **renumbered({name: getattr(self, name) for name in CONNECTIONS}, kept, count),
            labels=None if self.labels is None else tuple(self.labels[j] for j in kept),
            _align=None,
            _origin=self._origin and self._origin.keeping(kept),
        )

    def _averaged(self, groups: Factor, columns: dict[str, Any], mirrored: Mirrored) -> Alignment:
        means = groups.means(self.coords.reshape(len(self), -1))
        return replace(
            self,
            coords=self._marked_means(means.reshape(-1, *self.coords.shape[1:]), groups),
            size=groups.means(self.size[:, None])[:, 0],
            ids=groups.labels,
            slid=None,
            slid_coords=None,
            _fields=columns,
            _origin=self._origin and self._origin.after(groups),
        )

    def _stored(self) -> Stored:
        from phenokit.shape.stored import restore_alignment, store_alignment

        return store_alignment(self), restore_alignment

    def _heading(self) -> str:
        n, p, k = self.coords.shape
        lines = [f"Alignment of {n} specimens: {p} landmarks in {k} dimensions"]
        if self.slid is not None:
            criterion = self.settings["criterion"].replace("_", " ")
            lines.append(f"Slid by the {criterion} criterion, in {self.iterations} iterations")
        if "renumbered" in self._fields:
            changed = np.count_nonzero(self._fields["renumbered"])
            lines.append(f"The closed curves of {changed} were given another start or direction")
        if not self.converged:
            lines.append("Not converged")
        if self.size_problem is not None:
            lines.append(f"Sizes are withheld: {self.size_problem}")
        return "\n".join(lines)

    def _summary(self) -> pd.DataFrame:
        import pandas as pd

        columns = {"distance to mean": np.linalg.norm(self.coords - self.mean, axis=(1, 2))}
        if self.size_problem is None:
            columns["size"] = self.size
        if self.slid is not None:
            columns["furthest slide"] = self.slid.max(axis=1)
        return pd.DataFrame(columns).describe().loc[["min", "mean", "max"]].T
