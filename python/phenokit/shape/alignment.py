"""Superimposed specimens."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Dataset, Floats, Ids, Indices
from phenokit.data.selection import positions
from phenokit.errors import InputError
from phenokit.result import Result

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Result):
    """Specimens in one frame, as `gpa` gives them.

    It serves as data, with the variables `shape` and `size`. `aligned["size"]` is a variable;
    `aligned[specimens]` and `aligned[specimens, landmarks]` select, without aligning again.

    Attributes
    ----------
    coords : ndarray of shape (specimens, landmarks, dimensions)
    size : ndarray
        Centroid sizes, in the units of the digitised coordinates.
    ids, labels, sliders, surfaces, links, pairs, size_problem
        As in the `Landmarks` that were aligned.
    table : Dataset or None
        The classifiers that came with the landmarks.
    converged : bool
    iterations : int
    """

    coords: Floats
    size: Floats
    ids: Ids | None = None
    labels: tuple[str, ...] | None = None
    sliders: Indices | None = None
    surfaces: Indices | None = None
    links: Indices | None = None
    pairs: Indices | None = None
    size_problem: str | None = None
    table: Dataset | None = None
    converged: bool = True
    iterations: int = 0
    _align: Callable[[Any], Alignment] | None = None

    @property
    def mean(self) -> Floats:
        """The mean shape, of shape (landmarks, dimensions)."""
        return self.coords.mean(axis=0)

    def transform(self, x: Any) -> Alignment:
        """Align new specimens to this alignment's reference, which they do not change.

        Parameters
        ----------
        x : Landmarks or array_like
            One specimen or several, with the same landmarks.
        """
        if self._align is None:
            raise InputError(
                "this selection of landmarks was not aligned on its own; transform the whole "
                "specimens and then select, or run gpa on the selection"
            )
        return self._align(x)

    def to_dataset(self) -> Dataset:
        """The variables `shape` and `size`, and the landmarks' own classifiers."""
        variables = {} if self.table is None else {n: self.table.array(n) for n in self.table}
        variables |= {"shape": self.coords, "size": self.size}
        if self.size_problem is None:
            return Dataset(variables, self.ids)
        del variables["size"]
        return Dataset(variables, self.ids, withheld={"size": self.size_problem})

    def join(self, table: Any, on: str | None = None) -> Dataset:
        """`shape`, `size` and a table's columns, matched by id. See `Dataset.join`."""
        return self.to_dataset().join(table, on)

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw all specimens with their mean. `style` goes to `plot_shapes`."""
        from phenokit.plot.shapes import plot_shapes

        return plot_shapes(self, ax, **style)

    def __len__(self) -> int:
        return len(self.coords)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.coords, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and (key in self.to_dataset() or key not in (self.ids or ())):
            return self.to_dataset()[key]
        if not isinstance(key, tuple):
            return self._specimens(positions(key, len(self), self.ids, "specimen"))
        if len(key) != 2:
            raise InputError("select with [specimens] or [specimens, landmarks]")
        chosen = self._specimens(positions(key[0], len(self), self.ids, "specimen"))
        return chosen._landmarks(positions(key[1], self.coords.shape[1], self.labels, "landmark"))

    def _specimens(self, rows: Indices) -> Alignment:
        return replace(
            self,
            coords=self.coords[rows],
            size=self.size[rows],
            ids=None if self.ids is None else tuple(self.ids[row] for row in rows),
            table=None if self.table is None else self.table[rows],
        )

    def _landmarks(self, kept: Indices) -> Alignment:
        count = self.coords.shape[1]
        if np.array_equal(kept, np.arange(count)):
            return self
        new = np.full(count, -1)
        new[kept] = np.arange(len(kept))

        def renumbered(rows: Indices | None) -> Indices | None:
            if rows is None:
                return None
            return new[rows][(new[rows] >= 0).all(axis=tuple(range(1, rows.ndim)))]

        return replace(
            self,
            coords=self.coords[:, kept],
            labels=None if self.labels is None else tuple(self.labels[j] for j in kept),
            sliders=renumbered(self.sliders),
            surfaces=renumbered(self.surfaces),
            links=renumbered(self.links),
            pairs=renumbered(self.pairs),
            _align=None,
        )

    def _heading(self) -> str:
        n, p, k = self.coords.shape
        lines = [f"Alignment of {n} specimens: {p} landmarks in {k} dimensions"]
        if not self.converged:
            lines.append(f"Not converged after {self.iterations} iterations")
        if self.size_problem is not None:
            lines.append(f"Sizes are withheld: {self.size_problem}")
        return "\n".join(lines)

    def _summary(self) -> pd.DataFrame:
        import pandas as pd

        columns = {"distance to mean": np.linalg.norm(self.coords - self.mean, axis=(1, 2))}
        if self.size_problem is None:
            columns["size"] = self.size
        return pd.DataFrame(columns).describe().loc[["min", "mean", "max"]].T
