"""The figures of a matrix among levels, and of a pedigree."""

import numpy as np
from matplotlib.axes import Axes

from phenokit.data import Floats, Ids, id_text
from phenokit.plot import axes, literal

MAX_TICKS = 20


def plot_matrix(levels: Ids, values: Floats, kind: str, ax: Axes | None) -> Axes:
    ax, reach = axes(ax), float(np.abs(values).max())
    image = ax.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach)
    shown = range(0, len(levels), -(-len(levels) // MAX_TICKS))
    names = [literal(id_text(levels[i])) for i in shown]
    ax.set_xticks(shown, names, rotation=90, size="small")
    ax.set_yticks(shown, names, size="small")
    ax.figure.colorbar(image, ax=ax, label=kind.title())
    return ax


def plot_inbreeding(coefficients: Floats, ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.hist(coefficients, bins=30, range=(0, max(coefficients.max(), 0.05)), log=True)
    ax.set(xlabel="Inbreeding coefficient", ylabel="Lines")
    return ax
