"""Figures of shapes, and of the differences between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, as_floats, match_ids, split_ids
from phenokit.errors import InputError, check_choice
from phenokit.geometry import Mesh, as_mesh, check_placement, surface_layer
from phenokit.plot import (
    MAIN,
    MUTED,
    Layer,
    Lines,
    Points,
    Scale,
    Scene,
    Surface,
    Text,
    color_groups,
    draw_panels,
    variable_name,
)
from phenokit.shape.alignment import Alignment
from phenokit.shape.harmonics import is_fourier
from phenokit.shape.links import drawn_links
from phenokit.shape.plot_curves import outline_change, outlines_scene
from phenokit.shape.plot_layers import as_links, difference_layers, dot_size, wireframe
from phenokit.shape.spline import one_shape, warp, warp_mesh

if TYPE_CHECKING:
    from matplotlib.axes import Axes


INK = "#222222"
MAX_CELLS = 200


def plot_shapes(
    x: Any,
    ax: Axes | None = None,
    *,
    color: Any = None,
    values: Any = None,
    links: Any = None,
    labels: Any = False,
    mesh: Any = None,
    view: Any = None,
    interactive: bool = False,
) -> Any:
    """Draw all specimens with their mean, or one shape. Missing landmarks are left out.

    Parameters
    ----------
    x : Alignment, Landmarks or array_like
        Of shape `(specimens, landmarks, dimensions)` or `(landmarks, dimensions)`. Four columns
        are elliptic Fourier coefficients, and are drawn as outlines.
    ax : matplotlib axes, optional
        For 3D landmarks, they must be made with `projection="3d"`; `ax.view_init` rotates them.
    color : one value a specimen, or the name of a colour, optional
        Groups or numbers, matched by id. A missing value is grey. Groups get both a marker and one
        of Okabe and Ito's colours, and beyond 54 groups there is no legend.
    values : one number a landmark, or "variance", optional
        Draw the mean shape alone, with its landmarks coloured by these, such as their rates. A
        series is matched by the landmarks' labels or positions.
    links : array_like of shape (n_links, 2), optional
        The landmarks to join. By default, the links and curves that `x` carries.
    labels : bool or one text a landmark
        True writes the landmarks' names, or else their positions.
    mesh : Mesh, optional
        A surface in the coordinates of `x`. It hides the landmarks that are behind it.
    view : str, (elevation, azimuth) or a list of these, optional
        Draw a 3D shape on flat axes, as seen from the `"top"`, `"bottom"`, `"left"`, `"right"`,
        `"front"` or `"back"` of an animal that faces along x, with z upwards, or that lies as
        its frame, RAS or LPS, says. A list gives an array of axes at one scale.
    interactive : bool
        Return a plotly figure instead of matplotlib axes.
    """
    given, ids = split_ids(x, "x")
    coords = as_floats(given, "x")
    coords = coords[np.newaxis] if coords.ndim == 2 else coords
    if coords.ndim == 3 and is_fourier(coords):
        if not (values is links is mesh is view is None and labels is False):
            raise InputError("outlines have no landmarks, and take only color=")
        return outlines_scene(coords, ids, color).draw(ax, interactive)
    if coords.ndim != 3 or coords.shape[2] not in (2, 3) or not np.isfinite(coords).any():
        raise InputError(f"x must hold landmarks in 2 or 3 dimensions; got shape {np.shape(given)}")
    n, landmarks, _ = coords.shape
    links = as_links(drawn_links(x) if links is None else links, landmarks)
    present: Any = np.isfinite(coords).all(axis=2)
    mean = np.ma.masked_invalid(coords).mean(axis=0).filled(np.nan)
    layers: list[Layer] = [] if mesh is None else [surface_layer(_mesh(mesh, coords.shape[2]))]
    groups = color_groups(MUTED if color is None and n > 1 else color, ids, n)
    for group in groups if n > 1 and values is None else ():
        rows, points = np.nonzero(present[group.rows])
        paint, specimens = group.color, group.rows[rows]
        if isinstance(paint, Scale):
            paint = replace(paint, values=paint.values[rows])
        names = specimens.tolist() if ids is None else [ids[row] for row in specimens]
        size = 0.55 * dot_size(landmarks)
        layers.append(Points(coords[specimens, points], paint, size, 0.6, "o", group.label, names))
    own = groups[0].color
    if values is None:
        layers += wireframe(mean, links, own if n == 1 and isinstance(own, str) else INK)
    else:
        scale = _landmark_scale(values, coords, getattr(x, "labels", None))
        layers += wireframe(mean, links, MUTED)[:-1]
        layers.append(Points(mean, scale, 1.8 * dot_size(landmarks), names=range(landmarks)))
    if labels is not False and labels is not None:
        words = (getattr(x, "labels", None) or range(landmarks)) if labels is True else list(labels)
        if len(words) != landmarks:
            raise InputError(f"labels has {len(words)} entries for {landmarks} landmarks")
        seen = np.flatnonzero(present.any(axis=0))
        layers.append(Text(mean[seen], [words[point] for point in seen]))
    scene = Scene(layers, legend_title=variable_name(color))
    frame = None if isinstance(x, Alignment) else getattr(x, "frame", None)
    return draw_panels([scene], None, ax, view, interactive, frame or getattr(mesh, "frame", None))


def _landmark_scale(values: Any, coords: Floats, labels: Sequence[str] | None) -> Scale:
    count = coords.shape[1]
    if isinstance(values, str):
        check_choice("values", values, ["variance"])
        if len(coords) < 2:
            raise InputError("values='variance' needs several superimposed specimens")
        variances = np.ma.masked_invalid(coords).var(axis=0, ddof=1).sum(axis=1)
        return Scale(variances.filled(0), "Variance")
    plain, ids = split_ids(values, "values")
    if ids is not None and (labels or all(isinstance(x, Integral) for x in ids)):
        own = (
            range(count) if labels is None or all(isinstance(x, Integral) for x in ids) else labels
        )
        plain = plain[match_ids(list(own), ids, ("the landmarks", "values"), remedy="")]
    elif ids is not None:
        raise InputError("values is indexed by names, but the landmarks have none; pass an array")
    numbers = as_floats(plain, "values")
    if numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise InputError(f"values needs one finite number for each of the {count} landmarks")
    return Scale(numbers, variable_name(values) or "")


def plot_difference(
    reference: Any,
    target: Any,
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    magnify: float = 1,
    links: Any = None,
    outline: Any = None,
    mesh: Any = None,
    template: Any = None,
    signed: bool = False,
    cells: int = 20,
    plane: str = "xy",
    names: tuple[str, str] = ("Reference", "Target"),
    view: Any = None,
    interactive: bool = False,
) -> Any:
    """Draw the change from one shape to another.

    Parameters
    ----------
    reference, target : array_like of shape (n_landmarks, 2 or 3)
        Two shapes of one superimposition. An `Alignment` stands for its mean. Elliptic Fourier
        coefficients, of shape (harmonics, 4), are drawn as outlines. A dict of targets gives a
        panel under each key, with one scale and one colour bar, and an array of axes.
    ax : matplotlib axes, optional
    kind : {"grid", "vectors", "wireframe", "mesh"}, optional
        By default a deformation grid in 2D, and in 3D the mesh if there is one, or else vectors.
    magnify : float
        Multiply the difference by this.
    links : array_like of shape (n_links, 2), optional
        The landmarks to join. By default, the links and curves that `reference` carries.
    outline : array_like of shape (n_points, 2 or 3), or a list of them, optional
        Lines to carry along by the thin-plate spline.
    mesh : Mesh, optional
        A surface to carry to the target, coloured by how far it moves before magnification.
    template : array_like of shape (n_landmarks, 2 or 3), optional
        The landmarks of the specimen that `outline` or `mesh` was taken from, in the same
        coordinates as they. By default `reference`.
    signed : bool
        Colour the mesh by its movement outwards (red) or inwards (blue), instead of by distance.
    cells : int
        The number of cells along the grid's longer side.
    plane : {"xy", "xz", "yz"}
        The plane of a grid in 3D.
    names : pair of str
        What the legend calls the two wireframes.
    view : str, (elevation, azimuth) or a list of these, optional
        As in `plot_shapes`. Each view is a row of panels.
    interactive : bool
        Return a plotly figure instead of matplotlib axes.
    """
    several = isinstance(target, Mapping)
    if several and not target:
        raise InputError("target is an empty dict; give it a shape for each panel")
    return plot_differences(
        reference,
        list(target.values()) if several else [target],
        list(target) if several else None,
        ax,
        view=view,
        interactive=interactive,
        kind=kind,
        magnify=magnify,
        links=links,
        outline=outline,
        mesh=mesh,
        template=template,
        signed=signed,
        cells=cells,
        plane=plane,
        names=names,
    )


def plot_differences(
    reference: Any,
    targets: Sequence[Any] | Floats,
    titles: Sequence[str] | None,
    ax: Any = None,
    *,
    view: Any = None,
    interactive: bool = False,
    **style: Any,
) -> Any:
    """Draw `plot_difference` for several targets in a row, at one scale."""
    style = {"names": (None, None)} | style
    scenes = [difference_scene(reference, target, **style) for target in targets]
    return draw_panels(scenes, titles, ax, view, interactive)


def difference_scene(
    reference: Any,
    target: Any,
    *,
    kind: str | None = None,
    magnify: float = 1,
    links: Any = None,
    outline: Any = None,
    mesh: Any = None,
    template: Any = None,
    signed: bool = False,
    cells: int = 20,
    plane: str = "xy",
    names: Any = (None, None),
) -> Scene:
    """The scene of `plot_difference`."""
    if not isinstance(magnify, Real) or not np.isfinite(magnify):
        raise InputError(f"magnify must be a number; got {magnify!r}")
    if not isinstance(cells, Integral) or not 1 <= cells <= MAX_CELLS:
        raise InputError(f"cells must be a whole number from 1 to {MAX_CELLS}; got {cells!r}")
    if (outlines := outline_change(reference, target, magnify)) is not None:
        check_choice("kind", kind, (None, "grid", "vectors", "wireframe"))
        if not (links is outline is mesh is None):
            raise InputError("outlines have no landmarks, and take no links=, outline= or mesh=")
        return Scene(difference_layers(*outlines, kind or "wireframe", None, cells, names=names))
    start = _one_shape(reference, "reference")
    end = _one_shape(target, "target", start)
    links = as_links(drawn_links(reference) if links is None else links, len(start))
    flat = start.shape[1] == 2
    kind = kind or ("mesh" if mesh is not None else "grid" if flat else "vectors")
    check_choice("kind", kind, ("grid", "vectors", "wireframe", "mesh"))
    check_choice("plane", plane, ("xy",) if flat else ("xy", "xz", "yz"))
    if (kind == "mesh") != (mesh is not None):
        raise InputError("kind='mesh' and mesh= go together")
    shown = start + magnify * (end - start)
    source = start if template is None else _one_shape(template, "template", start)
    if mesh is not None:
        mesh = _mesh(mesh, start.shape[1])
        check_placement(mesh, source, _remedy(template))
        before = Mesh(*warp_mesh(mesh, source, start))
        change = warp(mesh.vertices, source, end) - before.vertices
        scale = _displacement(before, change, signed)
        return Scene([Surface(before.vertices + magnify * change, before.faces, scale)])
    layers = difference_layers(start, shown, kind, links, cells, None, plane, names)
    if outline is not None:
        paths = outline if np.ndim(outline[0]) == 2 else [outline]
        paths = [as_floats(path, "outline") for path in paths]
        before, after = _carried(np.concatenate(paths), source, start, shown, _remedy(template))
        breaks = np.cumsum([len(path) for path in paths])[:-1]
        if kind != "grid":
            layers += [Lines(path[np.newaxis], MUTED) for path in np.split(before, breaks)]
        if kind != "vectors":
            layers += [Lines(path[np.newaxis], MAIN, 1.3) for path in np.split(after, breaks)]
    return Scene(layers)


def _one_shape(x: Any, name: str, like: Floats | None = None) -> Floats:
    if like is not None and getattr(x, "shape", None) == (like.size,):
        x = np.asarray(x).reshape(like.shape)
    shape = one_shape(x.mean if isinstance(x, Alignment) else x, name)
    if like is not None and shape.shape != like.shape:
        raise InputError(f"{name} has shape {shape.shape}, but the reference has {like.shape}")
    return shape


def _mesh(mesh: Any, dimensions: int) -> Mesh:
    if dimensions != 3 or not hasattr(mesh, "faces") or not len(mesh.faces):
        raise InputError("mesh must be a mesh with faces, from read_mesh, and the landmarks 3D")
    return as_mesh(mesh, "mesh")


def _remedy(template: Any) -> str:
    if template is None:
        return "pass the landmarks that were digitised on it as template="
    return (
        "check that the template is the same specimen as it was digitised, in the same units and "
        "frame (Slicer's RAS or LPS; in 2D, with y up or down)"
    )


def _carried(
    outline: Floats, source: Floats, reference: Floats, target: Floats, remedy: str
) -> tuple[Floats, Floats]:
    """An outline that lies among the landmarks `source`, as it lies among two other shapes."""
    if outline.shape[1:] != source.shape[1:]:
        raise InputError(f"outline must be (points, {source.shape[1]}); got shape {outline.shape}")
    extents = [np.linalg.norm(np.ptp(cloud, axis=0)) for cloud in (outline, source)]
    gap = np.linalg.norm(outline.mean(axis=0) - source.mean(axis=0))
    if gap > max(extents) or max(extents) > 10 * min(extents):
        raise InputError(f"the outline is far from the landmarks in place or in size; {remedy}")
    return warp(outline, source, reference), warp(outline, source, target)


def _displacement(before: Mesh, change: Floats, signed: bool) -> Scale:
    if not signed:
        return Scale(np.linalg.norm(change, axis=1), "Displacement")
    # Faces that are wound inside out enclose a negative volume.
    outward = -1 if before.volume < 0 else 1
    return Scale(outward * np.vecdot(change, before.normals), "Outward displacement", True)
