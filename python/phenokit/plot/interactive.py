"""Scenes, drawn by plotly."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.plot.scene import Arrows, Layer, Lines, Points, Region, Scale, Scene, Surface, Text
from phenokit.plot.style import MARKERS
from phenokit.plot.views import Angles, camera

try:
    import plotly.graph_objects as go
    from plotly.subplots import make_subplots
except ImportError as error:
    raise ImportError("interactive figures need plotly: pip install 'phenokit[3d]'") from error

# Plotly has few symbols that also exist in 3D.
_SHAPES = ("circle", "square", "diamond", "cross", "x", "circle-open", "square-open")
SYMBOLS = dict(zip(MARKERS, _SHAPES, strict=True))
PIXELS_PER_POINT = 4 / 3
# Where matplotlib looks from, so that both kinds of figure open on the same view.
EYE = np.array([0.433, -0.75, 0.5])
# From near the viewer, whichever way the mesh is turned.
LIGHT = {
    "lightposition": {"x": -2e4, "y": 3e4, "z": -1e5},
    "lighting": {"ambient": 0.6, "diffuse": 0.45},
}


def _literal(text: object) -> str:
    """Plotly would read tags as HTML, and what lies between dollar signs as TeX."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def figure(scenes: Sequence[Scene], titles: Sequence[str] = (), view: Angles | None = None) -> Any:
    """One figure with the scenes in a row, at one scale and with one colour bar."""
    spatial = scenes[0].dimensions == 3
    drawn = make_subplots(
        cols=len(scenes),
        specs=[[{"type": "scene" if spatial else "xy"}] * len(scenes)],
        subplot_titles=[_literal(title) for title in titles],
    )
    corners = np.concatenate([scene.bounds() for scene in scenes])
    for column, scene in enumerate(scenes, start=1):
        for layer in scene.layers:
            trace = _trace(layer, column == len(scenes))
            label = getattr(layer, "label", None)
            trace.update(name=_literal(label or ""), showlegend=label is not None and column == 1)
            drawn.add_trace(trace, row=1, col=column)
        _frame(drawn, scene, column, corners, len(scenes))
    if view is not None:
        _, up, eye = (dict(zip("xyz", 3.8 * row, strict=True)) for row in camera(view))
        drawn.update_scenes(camera={"eye": eye, "up": up})
    title = _literal(scenes[0].legend_title or "")
    margin = {"l": 20, "r": 20, "t": 50 if titles else 30, "b": 20}
    legend = {"title": {"text": title}, "itemsizing": "constant"}
    return drawn.update_layout(template="simple_white", legend=legend, margin=margin)


def _frame(drawn: Any, scene: Scene, column: int, corners: Floats, panels: int) -> None:
    low, high = corners.min(axis=0), corners.max(axis=0)
    margin = 0.05 * (high - low).max()
    labels = [_literal(label) for label in scene.axis_labels] or [""] * scene.dimensions
    sides = [
        {"title": label, "visible": bool(scene.axis_labels), "range": [start, end]}
        for label, start, end in zip(labels, low - margin, high + margin, strict=True)
    ]
    if scene.dimensions == 3:
        spans = high - low + 2 * margin
        ratio = dict(
            zip("xyz", 2.4 / panels**0.7 * spans / (np.linalg.norm(spans) or 1), strict=True)
        )
        # Shapes are drawn without perspective, but then plotly would print labels over the ticks.
        projection = {"type": "perspective" if scene.axis_labels else "orthographic"}
        camera = {"eye": dict(zip("xyz", 3.8 * EYE, strict=True)), "projection": projection}
        x, y, z = (side | {"showgrid": True, "nticks": 5} for side in sides)
        view = {"aspectmode": "manual", "aspectratio": ratio, "camera": camera}
        drawn.update_scenes(xaxis=x, yaxis=y, zaxis=z, **view, row=1, col=column)
        return
    if scene.equal_scales:
        sides[1]["scaleanchor"] = "x" if column == 1 else f"x{column}"
    if scene.rows is not None:
        count, names = len(scene.rows), [_literal(row) for row in scene.rows]
        sides[0]["range"] = None
        sides[1] |= {"tickvals": list(range(count)), "ticktext": names, "range": [count, -1]}
    drawn.update_xaxes(sides[0], row=1, col=column)
    drawn.update_yaxes(sides[1], row=1, col=column)


def _scatter(coords: Floats, **style: Any) -> Any:
    kind = go.Scatter3d if coords.shape[1] == 3 else go.Scatter
    return kind(**dict(zip("xyz", coords.T, strict=False)), **style)


def _paths(coords: Floats, color: str, width: float, **style: Any) -> Any:
    """One trace for all paths, broken between them by NaN."""
    broken = np.concatenate([coords, np.full_like(coords[:, :1], np.nan)], axis=1)
    line = {"color": color, "width": width * PIXELS_PER_POINT * (coords.shape[2] - 1)}
    style = {"mode": "lines", "line": line, "hoverinfo": "skip"} | style
    return _scatter(broken.reshape(-1, coords.shape[2]), **style)


def _with_heads(arrows: Floats) -> Floats:
    """Each arrow as a path out to its head and along both barbs."""
    tails, heads = arrows[:, 0], arrows[:, 1]
    back = 0.25 * (tails - heads)
    aside = 0.4 * (np.cross(back, EYE) if back.shape[1] == 3 else back[:, ::-1] * [-1, 1])
    return np.stack([tails, heads, heads + back + aside, heads, heads + back - aside], axis=1)


def _scale(scale: Scale, with_bar: bool) -> dict[str, Any]:
    low, high = scale.limits
    bar = {"title": {"text": _literal(scale.label), "side": "right"}, "len": 0.7}
    shown = {"colorbar": bar, "showscale": with_bar}
    return {"colorscale": scale.colormap, "cmin": low, "cmax": high, **shown}


def _trace(layer: Layer, with_bar: bool) -> Any:
    match layer:
        case Points(coords, color, size, alpha, marker, _, names):
            pixels = size * PIXELS_PER_POINT / (coords.shape[1] - 1)
            marks = {"size": pixels, "opacity": alpha, "symbol": SYMBOLS[marker], "color": color}
            if isinstance(color, Scale):
                marks |= _scale(color, with_bar) | {"color": color.values}
            hover = None if names is None else [_literal(name) for name in names]
            return _scatter(coords, mode="markers", marker=marks, hovertext=hover)
        case Lines(coords, color, width):
            return _paths(coords, color, width)
        case Arrows(coords, color, width):
            return _paths(_with_heads(coords), color, width)
        case Region(coords, color):
            closed = np.concatenate([coords, coords[:1]])[np.newaxis]
            return _paths(closed, color, 0.8, fill="toself", opacity=0.4)
        case Surface(coords, faces, color):
            paint: dict[str, Any] = {"color": color}
            if isinstance(color, Scale):
                paint = _scale(color, with_bar) | {"intensity": color.values}
            columns = dict(zip("xyzijk", [*coords.T, *faces.T], strict=True))
            return go.Mesh3d(**columns, **paint, **LIGHT)
        case Text(coords, words):
            texts = [_literal(word) for word in words]
            return _scatter(coords, mode="text", text=texts, textposition="top right")
