"""The look that all figures share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under the common colour blindnesses.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
LINE_STYLES = ("-", "--", ":", "-.")
MAIN, ACCENT = PALETTE[:2]
MUTED = "#999999"
CONTINUOUS = "viridis"
# For correlations and loadings: blue is positive, as it is in paths and networks.
DIVERGING = "RdBu"
ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
ABOVE |= {"frameon": False, "borderaxespad": 0, "fontsize": "small"}
"""A legend's place where intervals can fill the whole panel."""


def axes(ax: Axes | None, **subplot: Any) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    ax = plt.figure(layout="constrained").add_subplot(**subplot)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """Users' text as a label that shows just as written.

    Matplotlib would typeset what lies between dollar signs, and leave a label that starts with an
    underscore out of the legend.
    """
    label = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def two_decimals(value: float) -> str:
    """A correlation or a coefficient as a label, with a true minus sign, and a dash for NaN."""
    if math.isnan(value):
        return "\N{EN DASH}"
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "\N{MINUS SIGN}")


def line_style(group: int) -> str:
    """What tells a group's line from earlier ones of the same colour."""
    return LINE_STYLES[group // len(PALETTE) % len(LINE_STYLES)]


def group_styles() -> Iterator[tuple[str, str]]:
    """A colour and a marker for each group; no pair comes twice in the first 56."""
    return zip(cycle(PALETTE), cycle(MARKERS))


def scatter(ax: Axes, x: Floats, y: Floats, color: Any = MAIN, **style: Any) -> None:
    """Points that are smaller and paler the more of them there are."""
    size = float(np.clip(20 * (150 / max(len(x), 1)) ** 0.5, 2, 20))
    style = {"alpha": 0.6 if len(x) < 2000 else 0.3, "rasterized": len(x) > 5000} | style
    ax.scatter(x, y, s=size, color=color, linewidths=0, **style)
