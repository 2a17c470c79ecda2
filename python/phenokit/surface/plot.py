"""Figures for checking placed landmarks."""

from __future__ import annotations

import textwrap
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Indices, match_ids, positions
from phenokit.errors import InputError, whole_number
from phenokit.geometry import Mesh, as_mesh, draw_mesh
from phenokit.linalg import determinant_sign, svd
from phenokit.plot import ACCENT, MAIN, MUTED, axes, literal
from phenokit.surface.inputs import as_meshes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from phenokit.surface.placement import Placement

VIEWS = ("top", "bottom", "left")
ACROSS, MOST_ON_A_SHEET, MOST_LABELS = 2, 60, 60
# A picture shows what lies within this many times the extent of the points.
DISTANT = 3


def plot_doubt(placed: Placement, ax: Axes | None, style: dict[str, Any]) -> Axes:
    import pandas as pd

    ax, doubt = axes(ax), placed.doubt
    landmarks = np.broadcast_to(np.arange(doubt.shape[1]), doubt.shape)
    dots: dict[str, Any] = {
        "s": 10,
        "color": MUTED,
        "linewidths": 0,
        "rasterized": doubt.size > 10_000,
    }
    ax.scatter(landmarks.ravel(), doubt.ravel(), **(dots | style))
    medians = pd.DataFrame(doubt).median()
    ax.plot(landmarks[0], medians, "_", color=MAIN, markersize=7, markeredgewidth=2, label="Median")
    if placed.labels is not None and len(placed.labels) <= MOST_LABELS:
        ax.set_xticks(landmarks[0], map(literal, placed.labels), rotation=90, fontsize="x-small")
    ax.set(xlabel="Landmark", ylabel="Doubt", ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def _frames(placed: Placement, rows: Indices) -> list[Floats | None]:
    """For each specimen, the turn that lays it as the most certain one lies on its own axes."""
    points = placed._attempts - placed._attempts.mean(axis=1, keepdims=True)

    def rotation(products: Floats) -> Floats:
        left, _, right = svd(products)
        return (left * [1, 1, determinant_sign(left @ right.T)]) @ right.T

    best = points[(placed.ids or ()).index(placed.worst_first[-1])]
    if np.isnan(best).any() or len(best) < 3:
        return [None] * len(rows)
    first, second, _ = svd(best.T @ best)[0].T
    best = best @ np.array([first, second, np.cross(first, second)]).T
    return [None if np.isnan(points[row]).any() else rotation(best.T @ points[row]) for row in rows]


def _around(mesh: Mesh, points: Floats) -> Mesh:
    """Without distant loose parts, beside which the specimen would be a speck."""
    reach = DISTANT * np.ptp(points, axis=0).max()
    near = (np.abs(mesh.vertices - points.mean(axis=0)) < reach).all(axis=1)
    if near.all():
        return mesh
    faces = mesh.faces[near[mesh.faces].all(axis=1)]
    return Mesh(mesh.vertices[near], (np.cumsum(near) - 1)[faces]) if len(faces) else mesh


def _caption(name: str, row: Any) -> str:
    if row.problem:
        return textwrap.fill(f"{name} FAILED: {row.problem.partition(';')[0]}", 80, max_lines=2)
    missing = f", {row.missing} missing" if row.missing else ""
    return f"{name}: doubt {row.doubt:.3g}{missing}{', mirrored' * bool(row.mirrored)}"


def plot_sheet(placed: Placement, meshes: Any, specimens: Any) -> Figure:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

    ids, meshes, quality = placed.ids or (), as_meshes(meshes), placed.quality
    if isinstance(specimens, Integral):
        specimens = placed.worst_first[: whole_number("specimens", specimens, 1, MOST_ON_A_SHEET)]
    if not 0 < len(rows := positions(specimens, len(ids), ids, "specimen")) <= MOST_ON_A_SHEET:
        raise InputError(f"a sheet holds 1 to {MOST_ON_A_SHEET} specimens; got {len(rows)}")
    keys = list(meshes)
    found = match_ids([ids[row] for row in rows], keys, ("the specimens", "the meshes"))
    doubt = placed._relative_doubt()
    highest = np.nanquantile(doubt, 0.98) if np.isfinite(doubt).any() else 1
    scale = ScalarMappable(Normalize(0, highest or 1), "plasma")

    lines, across = -(-len(rows) // ACROSS), min(ACROSS, len(rows))
    figure = Figure(figsize=(6 * across + 1, 1.7 * lines + 0.3), layout="constrained")
    cells = figure.subplots(lines, across * len(VIEWS), squeeze=False).reshape(-1, len(VIEWS))
    for ax in cells.flat:
        ax.set_axis_off()
    for row, key, frame, panels in zip(rows, found, _frames(placed, rows), cells, strict=False):
        facts = quality.iloc[row]
        title = literal(_caption(ids[row], facts))
        color = ACCENT if facts.problem else "black"
        panels[0].set_title(title, loc="left", fontsize="small", color=color).set_in_layout(False)
        # The title may run over all views; an empty one keeps room for it.
        panels[1].set_title(" ", fontsize="small")
        try:
            given = meshes[keys[key]]
        except InputError:
            continue
        mesh, shown = as_mesh(given, f"meshes[{keys[key]!r}]"), np.isfinite(doubt[row])
        points, colors = placed.coords[row, shown], scale.to_rgba(doubt[row, shown])
        mesh = _around(mesh, placed._attempts[row]) if shown.sum() > 3 else mesh
        for ax, view in zip(panels, VIEWS, strict=True):
            if len(mesh.faces) and shown.any():
                draw_mesh(ax, mesh, points, view=view, frame=frame, colors=colors)
            elif len(mesh.faces):
                draw_mesh(ax, mesh, view=view, frame=frame)
    label = "Doubt, % of radius"
    figure.colorbar(scale, ax=cells, label=label, extend="max", shrink=min(1, 2 / lines), pad=0.01)
    return figure
