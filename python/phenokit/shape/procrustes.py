"""Generalised Procrustes analysis."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    naming_specimens,
    warn,
    whole_number,
)
from phenokit.shape.alignment import Alignment
from phenokit.shape.inputs import as_specimens, at_coords, matching, named
from phenokit.shape.matching import Path, loops, reordered
from phenokit.shape.mirrored import Mirrored, check_mirrored, flipped, refusal
from phenokit.shape.origin import Origin
from phenokit.shape.sliding import Sliding, carriers, semilandmarks

ROUNDS = 10_000


@dataclass(frozen=True, eq=False)
class _Superimposition:
    """The settings of `gpa`, and once it has run, the references for new specimens."""

    settings: dict[str, Any]
    sliding: Sliding | None
    labels: tuple[str, ...] | None
    reference: Floats | None = None
    slid_against: Floats | None = None
    loops: tuple[Path, ...] = ()
    # The direction in which the meshes face at each landmark, as the first sample voted.
    sides: Floats | None = None

    def __call__(
        self, x: Any, outlines: Any = None, meshes: Any = None, mirrored: Mirrored | None = None
    ) -> Alignment:
        mirrored = self.settings["mirrored"] if mirrored is None else mirrored
        check_mirrored(mirrored)
        if self.reference is not None:
            x = matching(x, self.reference.shape, self.labels)
        sliding, sides, like_r = self.sliding, self.sides, self.settings["like_r"]
        if outlines is not None and (sliding is None or not len(sliding.curves)):
            raise InputError("outlines were given, but no points slide on them; give curves too")
        if meshes is not None and sliding is None:
            raise InputError("meshes were given, but no points slide on them; give surfaces too")
        if like_r and not (outlines is None and meshes is None):
            raise InputError("like_r=True slides along tangents, and takes no outlines or meshes")

        x, settings, fields = self._with_matched_loops(x, mirrored)
        with naming_specimens(x.ids):
            coords, size, reference, iterations, converged, rows = self._fit(x.coords)
            if rows and mirrored == "refuse":
                beside = "the majority" if self.reference is None else "the aligned ones"
                raise refusal(x.ids, rows, len(coords), beside)
            if rows and mirrored == "flip":
                if outlines is not None or meshes is not None:
                    raise InputError(
                        f"specimens {named(x, rows)} look mirrored, but mirrored='flip' does not "
                        "reflect outlines or meshes; negate x in those and in their landmarks"
                    )
                x = at_coords(x, flipped(x.coords, rows))
                coords, size, reference, iterations, converged, _ = self._fit(x.coords)
            details: dict[str, Any] = {"iterations": iterations, "converged": converged}
            against = reference if self.slid_against is None else self.slid_against
            if sliding is None:
                if not converged:
                    warn(
                        f"gpa has not converged in {iterations} iterations; raise max_iterations",
                        ConvergenceWarning,
                    )
            elif like_r:
                coords, against, details = self._passes(x, sliding)
            else:
                carried = carriers(x, sliding, outlines, meshes)
                details, sides = _slide(x, against, sliding, carried, sides)
                coords, _, reference, _, converged, _ = self._fit(details["slid_coords"])
                details["converged"] &= converged
        details |= {"sliders": None, "surfaces": None} if sliding is None else sliding.connections
        # If these landmarks have slid before, keep their original digitised positions.
        details["_origin"] = getattr(x, "_origin", None) or (
            sliding and Origin.of(x.coords, sliding)
        )
        if mirrored == "flip":
            fields["flipped"] = np.isin(np.arange(len(coords)), rows)
        details["_fields"] = {**x._fields, **fields}
        fitted = replace(
            self, settings=settings, reference=reference, slid_against=against, sides=sides
        )
        return Alignment.of(x, coords, size, settings=settings, _align=fitted, **details)

    def _with_matched_loops(
        self, x: Any, mirrored: Mirrored
    ) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The specimens, the settings with what was found of their starts, and new columns."""
        if not self.loops or not np.isfinite(x.coords).all():
            return x, self.settings, {}
        arbitrary = self.settings["starts"] == "arbitrary"
        earlier = None if self.slid_against is None else (self.slid_against, arbitrary)
        order, *_, arbitrary = _core.match_curves(x.coords, self.loops, earlier, mirrored)
        settings = self.settings | {"starts": "arbitrary" if arbitrary else "shared"}
        changed = (order != np.arange(order.shape[1])).any(axis=1)
        if not changed.any():
            return x, settings, {}
        return at_coords(x, reordered(x.coords, order)), settings, {"renumbered": changed}

    def _fit(self, coords: Floats) -> Any:
        axes, project, like_r = (
            self.settings[key] for key in ("principal_axes", "project", "like_r")
        )
        if self.reference is not None:
            return _core.align_to(coords, self.reference, project)
        rounds = ROUNDS if self.sliding else self.settings["max_iterations"]
        return _core.gpa(coords, axes, project, like_r, rounds)

    def _passes(self, x: Any, sliding: Sliding) -> tuple[Floats, Floats, dict[str, Any]]:
        finish = self.settings["principal_axes"], self.settings["project"]
        fit = _core.tangent_passes(x.coords, self.slid_against, sliding.for_core, *finish)
        coords, slid, references, converged = fit
        passes = len(references) - 2
        if not converged and self.slid_against is None:
            warn(
                f"like_r=True stopped after {passes} passes, as geomorph does, without converging; "
                "use it only to reproduce a published analysis",
                ConvergenceWarning,
            )
        return coords, references, {"slid": slid, "iterations": passes, "converged": converged}


def _slide(
    x: Any, reference: Floats, sliding: Sliding, carriers: list[Any], sides: Floats | None
) -> tuple[dict[str, Any], Floats | None]:
    slid = _core.slide(x.coords, reference, sliding.for_core, carriers, sides)
    coords, objective, unconverged, sides = slid
    if unconverged:
        warn(
            f"sliding has not converged for specimens {named(x, unconverged)}; check them with "
            "outliers, smooth any jagged outline or mesh, or raise max_iterations from "
            f"{sliding.max_iterations}",
            ConvergenceWarning,
        )
    return {
        "slid_coords": coords,
        "slid": np.linalg.norm(coords - x.coords, axis=2),
        "objective": np.array(objective),
        "iterations": len(objective) - 1,
        "converged": not unconverged,
    }, sides


def gpa(
    x: Any,
    curves: Any = None,
    surfaces: Any = None,
    criterion: str = "bending_energy",
    *,
    outlines: Any = None,
    meshes: Any = None,
    mirrored: Mirrored = "refuse",
    starts: str = "match",
    principal_axes: bool = True,
    project: bool = True,
    like_r: bool = False,
    max_iterations: int | None = None,
    tolerance: float | None = None,
) -> Alignment:
    """Remove position, size and orientation from landmarks, and slide any semilandmarks.

    Specimens are rotated onto their mean until it moves by less than 1e-12. Their order does not
    affect the result.

    Parameters
    ----------
    x : Landmarks or array_like of shape (specimens, landmarks, 2 or 3)
    curves : array_like of shape (sliders, 3), optional
        Rows of (before, slider, after), counted from 0. By default the landmarks' own `sliders`;
        `[]` slides none.
    surfaces : array_like, optional
        The positions or a mask of the landmarks that slide on a surface. By default their own.
    criterion : {"bending_energy", "procrustes"}
        What sliding minimises, between each specimen and the mean before sliding.
    outlines, meshes : list, or dict by id, optional
        For each specimen, the polyline or polylines of its curves, and the `Mesh` of its surface,
        in the frame of its landmarks; `outlines` may be the `Landmarks` before resampling. Without
        them, and for a curve that is missing there, both are interpolated from the landmarks.
    mirrored : {"refuse", "flip", "keep"}
        What to do with specimens that are clearly mirror images of the majority. `"flip"` reflects
        them, and says which in the column `flipped` of the result's `table`. Outlines and meshes
        cannot be flipped.
    starts : {"match", "keep"}
        `"match"` renumbers the points of closed curves that start at different places or run the
        other way, and says whose in the column `renumbered` of `table`. If a third of the
        specimens share a start, only those that come three times nearer the mean are changed.
        `like_r` keeps the starts.
    principal_axes : bool
        Rotate the mean to its principal axes, pointing as the specimens do on average. Otherwise it
        keeps that average orientation.
    project : bool
        Project onto the space tangent at the mean. Otherwise each specimen has exactly unit size.
    like_r : bool
        Reproduce geomorph's `gpagen`: orient by the first specimen, and slide by nine passes along
        tangents, renewing the mean after each, which does not converge. Its `ProcD=TRUE` is
        `criterion="procrustes"`, and its `max.iter=m` is `max_iterations=max(m - 1, 1)`.
    max_iterations : int, optional
        By default 10,000, or 9 passes of sliding with `like_r`.
    tolerance : float, optional
        Sliding stops when the objective can fall by less than this share, by default 1e-9. With
        `like_r` it is geomorph's `tol`, by default 1e-4.

    Returns
    -------
    Alignment

    Raises
    ------
    InputError
        If a coordinate is missing, a specimen has no size or is mirrored, a slider is out of range,
        landmarks that slide coincide, or they lie further from their outline or mesh than a tenth
        of the specimen's root-mean-square radius.

    Notes
    -----
    **What sliding minimises.** Let M be the mean before sliding, Y a specimen that is superimposed
    on it, and E = Y − M. The Procrustes criterion is ‖E‖². Bending energy is tr(EᵀBE) + ε‖E‖², for
    M's bending-energy matrix B. Affine changes cost no bending energy, so the small term with
    ε = 1/(2 tr B⁺) decides among them. B needs distinct landmarks, at most 10,000, and memory that
    grows with their square. The slid specimens are then superimposed again.

    M stays fixed, because a mean that is renewed lets all specimens creep along their curves
    without end. Every step lowers the objective, towards a local minimum: on rough curves, another
    sample's M can lead to a neighbouring one. At a corner of an outline or mesh, no step may help.
    That counts as convergence only if the step would have moved each point by under a quarter of
    its spacing; otherwise a warning names the specimen.

    **What points slide on.** A curve point follows a smooth curve through the specimen's own
    points, or the nearest of its `outlines`. Without those, `meshes` keeps the curve on the mesh. A
    gap between points resists shrinking below a quarter of its share of the curve in M, and cannot
    close. A surface point moves freely on the mesh. Without one, it moves on a quadratic patch that
    is fitted to the twelve nearest landmarks, and is flat where their curvature could be noise. It
    meets resistance one landmark spacing away, and cannot reach two.

    **Differences from R.** geomorph stops after at most five rounds, slightly short of the
    solution. Its principal axes can reflect 3D data, and take their signs from the first specimen.
    Without projection it scales the mean to unit size, whereas ours is the plain average.

    Examples
    --------
    >>> aligned = gpa([[[0, 0], [6, 0], [0, 3]], [[5, 5], [5, 7], [4, 5]]])
    >>> np.allclose(*aligned.coords), aligned.size.round(3).tolist()
    (True, [5.477, 1.826])
    """
    x = as_specimens(x)
    check_choice("criterion", criterion, ("bending_energy", "procrustes"))
    check_choice("starts", starts, ("match", "keep"))
    curves, surfaces = semilandmarks(x, curves, surfaces)
    slides = len(curves) + len(surfaces) > 0
    if max_iterations is None:
        max_iterations = 9 if like_r and slides else ROUNDS
    max_iterations = whole_number("max_iterations", max_iterations, 1, 10**6)
    if tolerance is None:
        tolerance = 1e-4 if like_r else 1e-9
    if not (isinstance(tolerance, Real) and 0 <= tolerance < 1):
        raise InputError(f"tolerance must be at least 0 and below 1; got {tolerance!r}")
    switches = {"principal_axes": principal_axes, "project": project, "like_r": like_r}
    settings: dict[str, Any] = {name: bool(value) for name, value in switches.items()}
    settings |= {"max_iterations": max_iterations, "mirrored": mirrored}
    sliding = None
    if slides:
        sliding = Sliding(curves, surfaces, criterion, max_iterations, float(tolerance))
        settings |= {"criterion": criterion, "tolerance": tolerance}
    if closed := () if like_r else tuple(loops(x, curves)):
        settings["starts"] = starts
    align = _Superimposition(settings, sliding, x.labels, loops=closed if starts == "match" else ())
    return align(x, outlines, meshes)
