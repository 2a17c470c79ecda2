"""Estimates of missing landmarks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, check_finite, estimates_in, marked
from phenokit.errors import InputError, check_choice, naming_specimens
from phenokit.shape.inputs import as_specimens, in_form_of, named
from phenokit.shape.matching import loops, order_despite_gaps, reordered
from phenokit.shape.mirroring import reflected

METHODS = ("spline", "tps", "regression", "mirror")


def _from_others(x: Any, coords: Floats, regression: bool) -> Floats:
    """Estimates from the other specimens, whose closed curves may start elsewhere."""
    if not (paths := loops(x, x.sliders)):
        return _core.estimate_from_others(coords, regression)
    order = order_despite_gaps(coords, paths)
    filled = _core.estimate_from_others(reordered(coords, order), regression)
    return reordered(filled, order.argsort(axis=1))


def estimate_missing(
    x: Any, method: str | Sequence[str] = "spline", *, pairs: Any = None, midline: Any = None
) -> Any:
    """Fill in the landmarks that are NaN. All others stay exactly where they are.

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    method : {"spline", "regression", "mirror"}, or several to use in turn
        `"spline"` (or `"tps"`) warps the mean of the complete specimens onto each specimen.
        `"regression"` predicts from the other landmarks, and is better where many specimens are
        complete. `"mirror"` reflects a landmark's partner; `["mirror", "spline"]` also fills those
        that have none.
    pairs : array_like of shape (n, 2), optional
        The landmarks that mirror each other. By default the landmarks' own.
    midline : selection of landmarks, optional
        Those on the plane of symmetry. By default all that have no partner.

    Returns
    -------
    Landmarks or ndarray
        In the form of `x`. It remembers the estimates, so that `disparity` can leave them out.
        That memory survives selection, superimposition, joins and pickling, but not files, frames
        or arithmetic on the array.

    Notes
    -----
    The spline needs 3 landmarks in each specimen, or 4 in 3D. If no specimen is complete, it warps
    the mean of the fragments. Regression also needs 4 complete specimens. It is a ridge regression,
    with all specimens superimposed by the landmarks that are present, and the penalty chosen by
    leave-one-out error. Mirroring uses each specimen's own plane of symmetry, and can restore a
    whole side.

    **Differences from R.** geomorph's regression centres incomplete specimens differently from the
    rest, which biases the estimates, and moves all specimens.

    Examples
    --------
    >>> square = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    >>> broken = np.vstack([3 * square[:3] + 1, [np.nan, np.nan]])
    >>> estimate_missing([square, broken])[1, 3].round(9)
    array([1., 4.])
    """
    x = as_specimens(x)
    methods = list(method) if isinstance(method, list | tuple) and method else [method]
    methods = [name.casefold() if isinstance(name, str) else name for name in methods]
    for name in methods:
        check_choice("method", name, METHODS)
    if "mirror" not in methods and not (pairs is None and midline is None):
        raise InputError("pairs and midline are used only by method='mirror'; name that method")
    check_finite(np.where(np.isnan(x.coords), 0, x.coords), "x", x.ids)
    coords = x.coords.copy()
    with naming_specimens(x.ids):
        for turn, name in enumerate(methods, 1):
            if name == "mirror":
                own = x.pairs if pairs is None else pairs
                coords = reflected(x, coords, own, midline, last=turn == len(methods))
            elif np.isnan(coords).any():
                coords = _from_others(x, coords, name == "regression")
    rows, landmarks = np.nonzero(np.isnan(coords).any(axis=2))
    if rows.size:
        raise InputError(
            f"specimen {named(x, rows[:1])}, landmark {landmarks[0]} ({rows.size} in all) cannot "
            "be mirrored, as it has no partner; use "
            "method=['mirror', 'spline']"
        )
    estimated, earlier = np.isnan(x.coords).any(axis=2), estimates_in(x.coords)
    return in_form_of(x, marked(coords, estimated if earlier is None else estimated | earlier))
