"""Observations against their predictions."""

from typing import Any

from matplotlib.axes import Axes

from phenokit.plot import ABOVE, ACCENT, axes, scatter


def plot_scores(rows: Any, ax: Axes | None) -> Axes:
    """The figure of `Scores.plot`."""
    ax, inside = axes(ax), rows["covered"].to_numpy()
    fit, observed = rows["fit"].to_numpy(), rows["observed"].to_numpy()
    ax.vlines(
        fit,
        rows["lower"],
        rows["upper"],
        "#DDDDDD",
        linewidth=0.8,
        zorder=0,
        rasterized=len(fit) > 5000,
    )
    ax.plot(*[[fit.min(), fit.max()]] * 2, color="black", linewidth=0.8)
    scatter(ax, fit[inside], observed[inside], label=f"inside its interval ({inside.mean():.0%})")
    scatter(ax, fit[~inside], observed[~inside], ACCENT, label="outside")
    ax.set(xlabel="Predicted", ylabel="Observed")
    ax.legend(**ABOVE)
    return ax
