"""Labels that avoid each other and the points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from phenokit.data import Floats
from phenokit.errors import warn
from phenokit.plot.scene import Text
from phenokit.plot.style import literal

# No panel holds more, and each costs time.
MOST_TRIED = 400
# More labels get a larger figure, and twice as many are smaller.
FEW = 25


def write_apart(layer: Text, obstacles: Floats, ax: Axes) -> None:
    """Place the outermost points' labels first, and leave out those that find no room."""
    import pandas as pd
    import textalloc

    rows = np.flatnonzero([not pd.isna(word) and str(word) != "" for word in layer.words])
    if not len(rows):
        return
    outwards = np.square(layer.coords[rows] - layer.coords.mean(axis=0)).sum(axis=1)
    tried = rows[np.argsort(-outwards, kind="stable")[:MOST_TRIED]]
    note: dict[str, Any] = {"loc": "right", "size": 8, "color": "#555555"}
    # The note takes its room before the labels are measured against the final frame.
    ax.set_title(" ", **note)
    figure: Any = ax.get_figure()
    figure.figure.draw_without_rendering()
    _, leaders, texts, _ = textalloc.allocate(
        ax,
        layer.coords[tried, 0],
        layer.coords[tried, 1],
        [literal(layer.words[row]) for row in tried],
        x_scatter=obstacles[:, 0],
        y_scatter=obstacles[:, 1],
        textsize=8 if len(rows) <= 2 * FEW else 6.5,
        margin=0.004,
        min_distance=0.008,
        max_distance=0.07,
        nbr_candidates=200,
        draw_all=False,
        draw_lines=False,
        in_layout=False,
        path_effects=[withStroke(linewidth=1.8, foreground="white")],
    )
    paths = [np.transpose(line[:2]) for line in leaders if line is not None]
    ax.add_collection(LineCollection(paths, colors="#555555", lw=0.35, zorder=1.9), autolim=False)
    if lost := len(rows) - sum(text is not None for text in texts):
        ax.set_title(f"{lost} of {len(rows)} labels left out", **note)
        warn(
            f"{lost} of {len(rows)} labels were left out, since they would overlap; draw on larger "
            "axes, or use interactive=True and point at a specimen"
        )
