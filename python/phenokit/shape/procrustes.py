"""Generalised Procrustes analysis."""

from functools import partial
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, as_dataset, as_floats
from phenokit.errors import ConvergenceWarning, InputError, listing, naming_specimens, warn
from phenokit.shape.alignment import Alignment
from phenokit.shape.landmarks import Landmarks


def _specimens(x: Any) -> Any:
    if isinstance(x, Landmarks | Alignment):
        return x
    coords = as_floats(x, "x")
    if coords.ndim != 3 or coords.shape[2] not in (2, 3):
        raise InputError(
            f"x must have shape (specimens, landmarks, 2 or 3); got shape {coords.shape}"
        )
    return Landmarks(coords)


def _alignment(x: Any, fit: Any, settings: dict[str, Any]) -> Alignment:
    coords, size, reference, iterations, converged, mirrored = fit
    if mirrored:
        names = mirrored if x.ids is None else [x.ids[row] for row in mirrored]
        warn(f"specimens {listing(names)} look like mirror images of the others")
    if not converged:
        warn(f"gpa did not converge in {iterations} iterations", ConvergenceWarning)
    table, given_size = getattr(x, "table", None), getattr(x, "size", None)
    return Alignment(
        coords,
        size if given_size is None else np.array(given_size),
        x.ids,
        x.labels,
        x.sliders,
        x.surfaces,
        x.links,
        x.pairs,
        x.size_problem,
        None if table is None else as_dataset(table),
        converged,
        iterations,
        partial(_transform, reference, settings),
        settings=settings,
    )


def _transform(reference: Floats, settings: dict[str, Any], x: Any) -> Alignment:
    if not isinstance(x, Landmarks | Alignment) and as_floats(x, "x").ndim == 2:
        x = [x]
    x = _specimens(x)
    with naming_specimens(x.ids):
        return _alignment(x, _core.align_to(x.coords, reference, settings["project"]), settings)


def gpa(
    x: Any,
    *,
    principal_axes: bool = True,
    project: bool = True,
    like_r: bool = False,
    max_iterations: int = 10_000,
) -> Alignment:
    """Remove position, size and orientation from landmarks, leaving shape."""
    x = _specimens(x)
    settings = {"principal_axes": principal_axes, "project": project, "like_r": like_r}
    with naming_specimens(x.ids):
        fit = _core.gpa(x.coords, principal_axes, project, like_r, max_iterations)
    return _alignment(x, fit, settings)
