"""Traces of Markov chains."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from phenokit.errors import InputError
from phenokit.plot import PALETTE, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phenokit.posterior.draws import Posterior

MAX_STRIPS = 24
MAX_POINTS = 2000
TRACE_WIDTH = 0.86


def plot_traces(posterior: Posterior, ax: Axes | None) -> Axes:
    """One strip a parameter, inside the axes."""
    count = len(posterior.names)
    if count > MAX_STRIPS:
        raise InputError(f"one figure shows at most {MAX_STRIPS} traces; got {count} parameters")
    frame = axes(ax)
    if ax is None:
        frame.figure.set_size_inches(7, 0.6 + 1.3 * count)  # type: ignore[union-attr]
    frame.set_axis_off()
    for row, (name, line) in enumerate(posterior.table.iterrows()):
        bottom, height = 1 - (row + 1) / count, 0.78 / count
        trace = frame.inset_axes((0, bottom, TRACE_WIDTH, height))
        side = frame.inset_axes((TRACE_WIDTH + 0.01, bottom, 0.13, height), sharey=trace)
        side.set_axis_off()
        draws = posterior[str(name)]
        shown = np.arange(0, draws.shape[1], -(-draws.shape[1] // MAX_POINTS))
        edges = np.histogram_bin_edges(draws[np.isfinite(draws)], 30)
        for chain, color in zip(draws, cycle(PALETTE)):
            trace.plot(shown, chain[shown], color=color, linewidth=0.5, alpha=0.7)
            side.stairs(np.histogram(chain, edges)[0], edges, orientation="horizontal", color=color)
        trace.set_title(literal(name), loc="left", fontsize="medium", pad=3)
        if np.isfinite(line["ess_bulk"]):
            note = f"R-hat {line['rhat']:.2f}, ESS {line['ess_bulk']:,.0f}"
            trace.set_title(note, loc="right", fontsize="small", color="0.35", pad=3)
        trace.spines[["top", "right"]].set_visible(False)
        trace.margins(x=0)
        trace.tick_params(labelbottom=row == count - 1, labelsize="small")
    trace.set_xlabel("Draw")
    return frame
