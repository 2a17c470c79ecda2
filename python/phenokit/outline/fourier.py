"""Elliptic Fourier analysis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phenokit import _core
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Ids,
    Indices,
    as_floats,
    column_labels,
    column_names,
    is_frame,
    is_pandas,
    match_ids,
    positions,
)
from phenokit.errors import InputError, check_choice, listing, naming_specimens, warn, whole_number
from phenokit.outline.normalization import Normalization
from phenokit.outline.polygons import Polygons
from phenokit.result import Result, Saveable, Stored
from phenokit.runtime import check_memory
from phenokit.shape import Mirrored, SpecimenTable, outline_points

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_HARMONICS, MAX_POINTS = 1000, 1_000_000
# The default is the fewest of so many harmonics that keep these shares of every outline's power,
# and of the variation among them.
CANDIDATES, POWER, VARIATION = 64, 0.9999, 0.99
# Points in order around an object have more of their power than this in the leading harmonics.
ORDERLY = 0.9
_METHODS = {
    "none": "Not normalised",
    "ellipse": "Normalised by the first ellipse",
    "mean": "Normalised by the best fit of each whole outline to the mean",
}


def _kept(series: Floats, powers: Floats) -> Floats:
    """Each outline's cumulative share of power, by Parseval's theorem."""
    return np.einsum("nhc,nhc->nh", series, series).cumsum(axis=1) / (2 * powers[:, None])


def _variation(series: Floats) -> Floats:
    """The cumulative share of the variance among outlines; 1 if they are all alike."""
    variance = series.var(axis=0).sum(axis=1).cumsum()
    varies = variance[-1] > 1e-16 * np.sum(series[0] ** 2)
    return variance / variance[-1] if varies else np.ones(len(variance))


@dataclass(frozen=True, eq=False, repr=False)
class EllipticFourier(SpecimenTable, Saveable, Result):
    """Closed outlines as sums of ellipses: x(t) = Σ aₖ cos kt + bₖ sin kt, and y(t) with cₖ, dₖ.

    It serves as data like an alignment, with the variables `shape` and `size`. `fourier["size"]`
    is a variable, and `fourier[specimens]` selects without normalising again. Any shape that an
    ordination or a model of it gives is an array of (harmonics, 4), which `plot_shapes` and
    `plot_difference` draw, and `fourier_outline` turns into points.

    Attributes
    ----------
    coefficients : ndarray of shape (specimens, harmonics, 4)
        a, b, c and d of each harmonic.
    size : ndarray
        The semi-major axis of each first ellipse, in the units of the outlines.
    centers : ndarray of shape (specimens, 2)
        The mean of each outline over its length, as it was given.
    ids, size_problem
        As in the `Landmarks` that held the outlines.

    References
    ----------
    Kuhl, F. P. and Giardina, C. R. (1982). Elliptic Fourier features of a closed contour. Computer
    Graphics and Image Processing 18, 236–258.
    """

    size: Floats
    centers: Floats
    ids: Ids | None
    size_problem: str | None
    _fields: Mapping[str, Any]
    # At least the harmonics by which outlines are compared, and the power of all in their units.
    _series: Floats
    _powers: Floats
    _normalization: Normalization

    @property
    def harmonics(self) -> int:
        """The number of harmonics."""
        return self._normalization.harmonics

    @property
    def coefficients(self) -> Floats:
        return np.ascontiguousarray(self._series[:, : self.harmonics])

    @property
    def mean(self) -> Floats:
        """The mean coefficients, of shape (harmonics, 4)."""
        return self.coefficients.mean(axis=0)

    @property
    def power(self) -> pd.DataFrame:
        """A guide to the number of harmonics, with one row for each up to 20 or more.

        `power` is the share of the median outline's power that is kept, and `least_power` that of
        the worst. `error` and `worst_error` are their root-mean-square distances from the true
        outline, as shares of its radius. `variance` is the share that is kept of the variation
        among the outlines, out of that in all the rows.
        """
        import pandas as pd

        kept = _kept(self._series, self._powers).clip(max=1)
        usual, least = np.median(kept, axis=0), kept.min(axis=0)
        columns = {"power": usual, "least_power": least}
        columns |= {"error": np.sqrt(1 - usual), "worst_error": np.sqrt(1 - least)}
        index = pd.RangeIndex(1, len(usual) + 1, name="harmonics")
        return pd.DataFrame(columns | {"variance": _variation(self._series)}, index)

    def outlines(self, points: int = 200) -> Floats:
        """The outlines that the coefficients describe, as (specimens, points, 2).

        Without normalisation, they lie where the given ones did.
        """
        drawn = fourier_outline(self.coefficients, points)
        return drawn + self.centers[:, None] if self._normalization.method == "none" else drawn

    def transform(self, new: Any, *, flip: Any = None) -> EllipticFourier:
        """Describe new outlines with the same harmonics, in the same frame, which they leave as is.

        `new` and `flip` are as in `elliptic_fourier`. `new` may also be another analysis.
        """
        return transformed(self._normalization, new, flip)

    def to_frame(self) -> pd.DataFrame:
        """One row a specimen, indexed by id, with the columns `a1, b1, c1, d1, a2, ...`."""
        flat = self.coefficients.reshape(len(self), -1).copy()
        return self._frame(flat, column_labels((self.harmonics, 4)))

    def drop(self, specimens: Any) -> Self:
        """Without some specimens."""
        dropped = positions(specimens, len(self), self.ids, "specimen")
        return self._specimens(np.delete(np.arange(len(self)), dropped))

    def plot(self, ax: Axes | None = None, *, color: Any = None, interactive: bool = False) -> Any:
        """Draw all outlines and their mean, with a dot at each start. `color` is matched by id."""
        from phenokit.shape import plot_shapes

        return plot_shapes(self, ax, color=color, interactive=interactive)

    def plot_harmonics(self, ax: Axes | None = None, *, specimen: Any = None) -> Axes:
        """Draw the error against the number of harmonics, or one specimen with more and more."""
        from phenokit.outline.plot import plot_errors, plot_series

        if specimen is None:
            return plot_errors(self.power, self.harmonics, ax)
        rows = positions(specimen, len(self), self.ids, "specimen")
        if len(rows) != 1:
            raise InputError(f"choose one specimen to draw; got {len(rows)}")
        return plot_series(self._series[rows[0]], self.harmonics, ax)

    def __len__(self) -> int:
        return len(self._series)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.coefficients, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and (key in self.to_dataset() or key not in (self.ids or ())):
            return self.to_dataset()[key]
        return self._specimens(positions(key, len(self), self.ids, "specimen"))

    def _specimens(self, rows: Indices) -> Self:
        if not len(rows):
            raise InputError("the selection leaves no specimens")
        arrays: dict[str, Any] = {
            name: getattr(self, name)[rows] for name in ("size", "centers", "_series", "_powers")
        }
        ids = None if self.ids is None else tuple(self.ids[row] for row in rows)
        fields = {name: values[rows] for name, values in self._fields.items()}
        return replace(self, ids=ids, _fields=fields, **arrays)

    def _averaged(self, groups: Factor, columns: dict[str, Any], mirrored: Mirrored) -> Self:
        flat = self._series.reshape(len(self), -1)
        # A mean is taken to lack as much power as its members do.
        lost = self._powers - np.sum(flat**2, axis=1) / 2
        means, others = groups.means(flat), groups.means(np.c_[self.size, lost, self.centers])
        return replace(
            self,
            size=others[:, 0],
            centers=others[:, 2:],
            ids=groups.labels,
            _fields=columns,
            _series=means.reshape(len(means), -1, 4),
            _powers=np.sum(means**2, axis=1) / 2 + others[:, 1],
        )

    def _variables(self) -> Dataset:
        if self.size_problem is None:
            return Dataset({"shape": self.coefficients, "size": self.size}, self.ids)
        return Dataset({"shape": self.coefficients}, self.ids, withheld={"size": self.size_problem})

    def _stored(self) -> Stored:
        from phenokit.outline.stored import restore_fourier, store_fourier

        return store_fourier(self), restore_fourier

    def _heading(self) -> str:
        n, count = len(self), self.harmonics
        lines = [
            f"Elliptic Fourier analysis of {n} outline{'s' * (n > 1)}: "
            f"{count} harmonic{'s' * (count > 1)}",
            _METHODS[self._normalization.method],
        ]
        if self.size_problem is not None:
            lines.append(f"Sizes are withheld: {self.size_problem}")
        return "\n".join(lines)

    def _summary(self) -> pd.DataFrame:
        shown = [count for count in (1, 2, 4, 8, 16, 32) if count < self.harmonics]
        return self.power.loc[[*shown, self.harmonics]]


def _some(ids: Ids | None, rows: Any) -> str:
    return listing([int(row) if ids is None else ids[row] for row in rows])


def _raw(x: Any, frame: Normalization, settings: Mapping[str, Any]) -> EllipticFourier:
    """The series of outlines as they lie."""
    given = Polygons.of(x, frame.curve)
    count, true_lengths = max(frame.harmonics, _core.LEADING_HARMONICS), not frame.classical
    with naming_specimens(given.ids):
        series, centers, powers, gaping = _core.fourier_series(
            given.points, given.spans, count, true_lengths and frame.method != "none"
        )
    if gaping:
        warn(
            f"the outlines {_some(given.ids, gaping)} end far from where they start, and were "
            "closed by a straight line; for open curves, use sliding semilandmarks"
        )
    if (
        tangled := np.flatnonzero(np.einsum("nhc,nhc->n", series, series) < 2 * ORDERLY * powers)
    ).size:
        warn(
            f"the outlines {_some(given.ids, tangled)} jump to and fro; give each one's points in "
            "order around it, or trace its mask with read_outlines"
        )
    a, b, c, d = series[:, 0].T
    size = (np.hypot(a + d, c - b) + np.hypot(a - d, c + b)) / 2
    known = given.ids, given.size_problem, given.fields
    return EllipticFourier(size, centers, *known, series, powers, frame, settings=settings)


def _normalized(x: EllipticFourier, frame: Normalization, flip: Any) -> EllipticFourier:
    """`x` in a frame, which takes its reference and its method from `x` if it has none yet."""
    series = x._series
    if flip is not None:
        series = series.copy()
        series[positions(flip, len(x), x.ids, "specimen"), :, :2] *= -1
    if frame.method == "none":
        return replace(x, _series=series, _normalization=frame)
    method = "automatic" if frame.method == "ellipse" and not frame.classical else frame.method
    with naming_specimens(x.ids):
        series, sizes, mean, rounded, mirrored = _core.normalize_series(
            series, method, frame.reference
        )
    if frame.reference is None:
        by_mean = rounded and method == "automatic"
        frame = replace(frame, reference=mean, method="mean" if by_mean else frame.method)
    if rounded and frame.classical:
        warn(
            f"the first ellipses of {_some(x.ids, rounded)} are too nearly round to orient them; "
            "use normalize=True"
        )
    if mirrored and (len(x) > 4 or frame.reference is not mean):
        warn(
            f"the outlines {_some(x.ids, mirrored)} look like mirror images of the others; if they "
            "are, as left and right sides would be, name them in flip="
        )
    return replace(x, _series=series, _powers=x._powers / sizes**2, _normalization=frame)


def transformed(frame: Normalization, new: Any, flip: Any = None) -> EllipticFourier:
    """See `EllipticFourier.transform`."""
    if not isinstance(new, EllipticFourier):
        # Bare points have no curves to choose among.
        own = frame if hasattr(new, "curves") else replace(frame, curve=None)
        return _normalized(_raw(new, own, _settings(frame)), frame, flip)
    if flip is None and frame.is_like(new._normalization):
        return new
    scaled = frame.method == "none" and new._normalization.method != "none"
    if scaled or new._series.shape[1] < frame.harmonics:
        raise InputError(
            "the new analysis has lost harmonics or sizes that this one keeps; pass its outlines"
        )
    return _normalized(replace(new, settings=_settings(frame)), frame, flip)


def _settings(frame: Normalization) -> dict[str, Any]:
    return {"harmonics": frame.harmonics, "normalization": frame.method}


def elliptic_fourier(
    outlines: Any,
    harmonics: int | None = None,
    normalize: bool | str = True,
    *,
    curve: int | str | None = None,
    flip: Any = None,
) -> EllipticFourier:
    """Describe closed outlines by their elliptic Fourier coefficients.

    Parameters
    ----------
    outlines : Landmarks, or an array, list or dict of arrays of shape (points, 2)
        From `read_outlines` or `read_landmarks`, or each outline's points in order around it.
    harmonics : int, optional
        By default the fewest, up to 64, that keep 99.99% of every outline's power and 99% of the
        variation among them. See the result's `power`.
    normalize : bool or {"mean", "ellipse"}
        True removes size, orientation, start and direction. Each outline runs anticlockwise from
        the end of its first ellipse's long axis that brings it nearer the mean. If any ellipse is
        too round for that, every outline is instead turned and started where it best fits the
        mean, which `"mean"` always does. Both discount the steps of pixels in measuring length.
        `"ellipse"` does neither, and gives the numbers of Momocs and pyefd up to their signs.
        With False the coefficients start at the first point, as pyefd's do.
    curve : int or str, optional
        The outline, where the landmarks have several curves.
    flip : selection of specimens, optional
        Those to reflect first, such as all left sides.

    Returns
    -------
    EllipticFourier

    Examples
    --------
    >>> box = [[0, 0], [4, 0], [4, 2], [0, 2]]
    >>> turned = [[5, 5], [5, 7], [6, 7], [6, 5]]
    >>> fourier = elliptic_fourier([box, turned], harmonics=5)
    >>> np.allclose(*fourier.coefficients), fourier.size.round(2).tolist()
    (True, [2.11, 1.05])
    """
    check_choice("normalize", normalize, (True, False, "mean", "ellipse"))
    count = CANDIDATES if harmonics is None else harmonics
    method = normalize if isinstance(normalize, str) else "ellipse" if normalize else "none"
    count = whole_number("harmonics", count, 1, MAX_HARMONICS)
    frame = Normalization(count, method, None, normalize == "ellipse", curve)
    fit = _normalized(_raw(outlines, frame, {}), frame, flip)
    frame = fit._normalization
    if harmonics is None:
        enough = _kept(fit._series, fit._powers).min(axis=0) >= POWER
        enough &= _variation(fit._series) >= VARIATION
        frame = replace(frame, harmonics=int(enough.argmax()) + 1 if enough.any() else count)
    return replace(fit, _normalization=frame, settings=_settings(frame))


def fourier_outline(coefficients: Any, points: int = 200) -> Floats:
    """The outline that elliptic Fourier coefficients describe, around the origin.

    Parameters
    ----------
    coefficients : array_like of shape (..., harmonics, 4), frame or series
        Such as a shape from `shape_at`, `extremes` or `predict`. The columns of a frame, and the
        index of a series, are matched to `a1, b1, c1, d1, a2, ...` in either case.
    points : int
        The number of points. They are at equal steps of t, so they correspond among outlines.

    Returns
    -------
    ndarray of shape (..., points, 2)

    Examples
    --------
    >>> fourier_outline([[2, 0, 0, 1]], points=4).round(9) + 0
    array([[ 2.,  0.],
           [ 0.,  1.],
           [-2.,  0.],
           [ 0., -1.]])
    """
    points, given = whole_number("points", points, 3, MAX_POINTS), coefficients
    if is_frame(given) or is_pandas(given):
        names = column_names(given) if is_frame(given) else list(map(str, given.index))
        own = [name for name in names if name.casefold() != "id"]
        if [name.casefold() for name in own] != list("abcd"):
            wanted = column_labels((-(-len(own) // 4), 4))
            sides = ("the coefficients", "the columns")
            order = match_ids(wanted, [name.casefold() for name in own], sides, remedy="")
            given = np.stack([np.asarray(given[own[j]]) for j in order], axis=-1)
            given = given.reshape(*given.shape[:-1], -1, 4)
    values = as_floats(given, "coefficients")
    if values.ndim < 2 or values.shape[-1] != 4 or not values.size:
        raise InputError(f"coefficients must have shape (..., harmonics, 4); got {values.shape}")
    if not np.isfinite(values).all():
        raise InputError("the coefficients must be finite")
    count = values.shape[-2]
    rows = values.size / (4 * count)
    check_memory("the outlines", points, 2 * rows + 5 * count, remedy="ask for fewer points")
    return outline_points(values, points)
