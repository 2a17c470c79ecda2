"""Registration by chosen landmarks: a baseline, or the angle of a joint."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, check_finite, positions
from phenokit.errors import InputError, naming_specimens
from phenokit.shape.alignment import Alignment
from phenokit.shape.inputs import as_specimens, at_coords, in_form_of, matching, named
from phenokit.shape.mirrored import Mirrored, check_mirrored, flipped, mirrored_rows, refusal


def _landmarks(x: Any, selection: Any) -> Indices:
    return positions(selection, x.coords.shape[1], x.labels, "landmark")


def _in_space(points: Floats) -> Floats:
    spatial = np.zeros((len(points), 3))
    spatial[:, : points.shape[1]] = points
    return spatial


def _directions(x: Any, vectors: Floats, problem: str) -> Floats:
    """Each specimen's vector at unit length, unless it is missing or lost in rounding."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    sides = [np.fmax.reduce(axis, axis=1) - np.fmin.reduce(axis, axis=1) for axis in x.coords.T.mT]
    unusable = np.flatnonzero(~(lengths > 1e-9 * np.max(sides, axis=0)))
    if unusable.size:
        raise InputError(f"in specimens {named(x, unusable)}, {problem}")
    return vectors / lengths[:, None]


def _across(vectors: Floats, axes: Floats) -> Floats:
    return vectors - axes * np.vecdot(vectors, axes)[..., None]


def bookstein(x: Any, baseline: Any = None, *, mirrored: Mirrored = "refuse") -> Alignment:
    """Register specimens by a baseline, which is put from (0, 0) to (1, 0) (Bookstein 1986).

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    baseline : sequence of int or str, optional
        Two landmarks. In 3D a third is turned into the xy plane, with y positive. By default the
        first two, or three.
    mirrored : {"refuse", "flip", "keep"}
        As in `gpa`.

    Returns
    -------
    Alignment
        Its `size` is still centroid size.

    Examples
    --------
    >>> bookstein([[[1, 1], [1, 3], [0, 2]]]).coords[0, 2].tolist()
    [0.5, 0.5]
    """
    x = as_specimens(x)
    k = x.coords.shape[2]
    chosen = _landmarks(x, np.arange(k) if baseline is None else baseline)
    if len(set(chosen.tolist())) != k or len(chosen) != k:
        raise InputError(
            f"in {k}D the baseline needs {k} different landmarks; got {chosen.tolist()}"
        )
    check_mirrored(mirrored)
    register = partial(_register, tuple(chosen.tolist()), x.coords.shape[1:], x.labels)
    registered = register(x)
    if mirrored == "keep" or not (rows := mirrored_rows(x.coords)):
        return registered
    if mirrored == "refuse":
        raise refusal(x.ids, rows, len(x.coords), "the majority")
    return register(at_coords(x, flipped(x.coords, rows)))


def _register(baseline: tuple[int, ...], shape: tuple[int, int], labels: Any, x: Any) -> Alignment:
    x = matching(x, shape, labels)
    check_finite(x.coords, "x", x.ids)
    coords, remedy = x.coords - x.coords[:, [baseline[0]]], "choose another baseline"
    span = coords[:, baseline[1]]
    along = _directions(x, span, f"landmarks {baseline[0]} and {baseline[1]} coincide; {remedy}")
    if shape[1] == 2:
        axes = [along, along[:, ::-1] * [-1, 1]]
    else:
        side = _across(coords[:, baseline[2]], along)
        side = _directions(x, side, f"landmarks {baseline} lie on one line; {remedy}")
        axes = [along, side, np.cross(along, side)]
    registered = coords @ np.stack(axes, axis=2) / np.linalg.norm(span, axis=1)[:, None, None]
    # Rounding noise in these constants would pass for variables.
    registered[:, baseline[1]], registered[:, baseline, 2:] = np.eye(shape[1])[0], 0
    size = np.linalg.norm(coords - coords.mean(axis=1, keepdims=True), axis=(1, 2))
    align = partial(_register, baseline, shape, labels)
    return Alignment.of(x, registered, size, settings={"baseline": baseline}, _align=align)


def _hinges(x: Any, joint: Indices, arms: list[Floats]) -> Floats:
    """Each specimen's axis of turning."""
    if x.coords.shape[2] == 2:
        return np.tile([0.0, 0.0, 1.0], (len(x.coords), 1))
    if len(joint) == 2:
        hinges = x.coords[:, joint[1]] - x.coords[:, joint[0]]
        return _directions(x, hinges, "the ends of the joint coincide or are missing")
    first = _directions(x, arms[0], "an arm is missing or lies on the joint")
    problem = "the arms are missing or in line, so the joint needs two landmarks"
    return _directions(x, np.cross(first, arms[1]), problem)


def fix_angle(x: Any, joint: Any, arms: Any, moving: Any, angle: float | None = None) -> Any:
    """Turn a jointed part, such as a jaw, to the same angle in every specimen (Adams 1999).

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    joint : int or str, or in 3D also two of them
        The pivot, or the ends of the hinge. About one pivot, a 3D part turns in the arms' plane.
    arms : pair
        A landmark on the part that stays and one on the part that moves, between which the angle
        is measured. Either may be a list, which stands for its centroid.
    moving : selection of landmarks
        The part that turns, together with the second arm.
    angle : float, optional
        In degrees, positive towards the side to which the part usually opens. By default the mean.

    Returns
    -------
    Landmarks or ndarray
        In the form of `x`. Only the moving part has changed.
    """
    x = as_specimens(x)
    k, joint = x.coords.shape[2], _landmarks(x, joint)
    if not 1 <= len(joint) < k:
        raise InputError("joint must be one landmark, or in 3D the two ends of a hinge")
    if isinstance(arms, str) or not np.iterable(arms) or len(arms := list(arms)) != 2:
        raise InputError("arms must be a pair: a landmark that stays, and one that moves")
    if angle is not None and not (isinstance(angle, Real) and np.isfinite(angle)):
        raise InputError(f"angle must be a number of degrees; got {angle!r}")
    stays, moves = (_landmarks(x, arm) for arm in arms)
    moving = np.union1d(_landmarks(x, moving), moves)
    if not (len(stays) and len(moves)) or np.isin(stays, moving).any():
        raise InputError("the first arm needs landmarks that stay, and the second ones that move")
    whole = np.isfinite(x.coords).all(axis=0).all(axis=1)
    if whole.sum() > k:
        with naming_specimens(x.ids):
            mirrored = _core.mirrored_specimens(x.coords.compress(whole, axis=1))
        if mirrored:
            raise InputError(
                f"specimens {named(x, mirrored)} look mirrored, and would be turned the wrong way; "
                "use flip_mirrored first"
            )

    pivots = x.coords[:, joint[:1]]
    ends = [_in_space((x.coords[:, arm] - pivots).mean(axis=1)) for arm in (stays, moves)]
    hinges = _hinges(x, joint, ends)
    problem = "the joint or an arm is missing, or an arm lies on the joint"
    first, second = (_directions(x, _across(end, hinges), problem) for end in ends)
    angles = np.arctan2(np.vecdot(np.cross(first, second), hinges), np.vecdot(first, second))
    usual = np.angle(np.exp(1j * angles).sum())
    usual += np.angle(np.exp(1j * (angles - usual))).mean()
    wanted = usual if angle is None else np.radians(angle) * np.copysign(1, usual)

    # Each row of a specimen's matrix is how the turn moves one axis.
    turns, axes, hinges = (wanted - angles)[:, None, None], np.eye(3)[:k], hinges[:, None]
    shifts = (np.cos(turns) - 1) * _across(axes, hinges) + np.sin(turns) * np.cross(hinges, axes)
    fixed = x.coords.copy()
    part = fixed.take(moving, axis=1)
    fixed[:, moving] = part + (part - pivots) @ shifts[..., :k]
    return in_form_of(x, fixed)
