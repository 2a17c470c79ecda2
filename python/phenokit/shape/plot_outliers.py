"""Figures of the screening for outliers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from phenokit.plot import ACCENT, MAIN, MUTED, Arrows, Scene, Text, axes, literal
from phenokit.shape.plot_layers import wireframe
from phenokit.shape.screening import Outliers

MAX_LABELS = 8
# The height of a line of text, as a share of the axes.
LINE = 0.05


def _landmark_names(found: Outliers, row: int) -> list[str]:
    return [str(j) if found.labels is None else found.labels[j] for j in found.landmarks[row]]


def _caption(found: Outliers, row: int) -> str:
    name = row if found.ids is None else found.ids[row]
    cause, landmarks = found.causes[row], _landmark_names(found, row)
    if cause == "reversed":
        more = f" (and {len(landmarks) // 2 - 1} more)" * (len(landmarks) > 2)
        cause = f"curve from {landmarks[0]} to {landmarks[1]} reversed{more}"
    elif landmarks:
        cause = f"landmark{'s' * (len(landmarks) > 1)} {' and '.join(landmarks)} {cause}"
    return literal(f"{name}: {cause}" if cause else name)


def plot_ranking(found: Outliers, ax: Axes | None) -> Axes:
    """Distances from the largest down, with the suspects named."""
    ax = axes(ax)
    order = np.argsort(-found.distance, kind="stable")
    ranks, flagged = np.argsort(order) + 1, found.flagged
    for chosen, color, marker in ((~flagged, MAIN, "o"), (flagged, ACCENT, "D")):
        ax.scatter(ranks[chosen], found.distance[chosen], 20, color, marker=marker, linewidths=0)
    ax.axhline(found.threshold, color=MUTED, linestyle="--", linewidth=1, zorder=0)
    room = LINE * (min(flagged.sum(), MAX_LABELS) + 1)
    top = max(1.06 * found.distance.max(), found.threshold / (1 - room))
    ax.set(xlabel="Rank", ylabel="Procrustes distance from the median shape", ylim=(0, top))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))

    suspects = sorted(
        np.flatnonzero(flagged).tolist(), key=lambda row: (not found.causes[row], ranks[row])
    )
    shown = sorted(suspects[:MAX_LABELS], key=lambda row: -ranks[row])
    height = found.threshold / top
    for below, row in enumerate(shown):
        # Each label sits level with its point, or else just above the one before.
        height = min(max(found.distance[row] / top, height + LINE), 1 - LINE * (len(shown) - below))
        ax.annotate(
            _caption(found, row),
            (float(ranks[row]), found.distance[row]),
            (min(0.14 + ranks[shown[0]] / len(ranks), 0.5), height),
            textcoords="axes fraction",
            fontsize="small",
            va="center",
            arrowprops={
                "arrowstyle": "-",
                "color": MUTED,
                "lw": 0.6,
                "relpos": (0, 0.5),
                "shrinkB": 4,
            },
        )
    return ax


def plot_specimen(found: Outliers, row: int, ax: Axes | None) -> Axes:
    """One specimen over the median shape, with arrows to the landmarks at fault."""
    shape, at_fault = found.coords[row], list(found.landmarks[row])
    layers = wireframe(found.median, found.links, MUTED, "Median")
    layers += wireframe(shape, found.links, MAIN, "Specimen")
    if at_fault:
        layers.append(Arrows(np.stack([found.median, shape], axis=1)[at_fault], ACCENT))
        layers.append(Text(shape[at_fault], _landmark_names(found, row)))
    drawn = Scene(layers).draw(ax)
    drawn.set_title(_caption(found, row))
    return drawn
