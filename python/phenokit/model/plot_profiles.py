"""Likelihood profiles and surfaces."""

import numpy as np
from matplotlib.axes import Axes
from scipy.interpolate import RectBivariateSpline

from phenokit.model.profiles import Profile
from phenokit.plot import ACCENT, MAIN, MUTED, axes, literal

LOSS = "Twice the log-likelihood lost"


def plot_profile(profile: Profile, ax: Axes | None) -> Axes:
    x, _, deviance = profile.table.to_numpy().T
    ax = axes(ax)
    ax.plot(x, deviance, color=MAIN, linewidth=2)
    cutoff = f"{100 * profile.settings['confidence']:g}% limits"
    ax.axhline(profile.cutoff, color=ACCENT, linestyle="--", linewidth=1, label=cutoff)
    gap = deviance - profile.cutoff
    for i in np.flatnonzero(gap[:-1] * gap[1:] < 0):
        crossing = x[i] + (x[i + 1] - x[i]) * gap[i] / (gap[i] - gap[i + 1])
        ax.vlines(crossing, 0, profile.cutoff, color=ACCENT, linestyle=":", linewidth=1)
    if np.isfinite(estimate := profile.estimate.iloc[0]):
        ax.plot(estimate, 0, "o", color=MAIN, clip_on=False)
    ax.set(xlabel=literal(profile.estimate.index[0]), ylabel=LOSS, ylim=(0, None))
    ax.legend(frameon=False, loc="upper center")
    return ax


def plot_surface(profile: Profile, ax: Axes | None) -> Axes:
    side = round(len(profile.table) ** 0.5)
    x, y, _, deviance = profile.table.to_numpy().T.reshape(4, side, side)
    if side > 3 and np.isfinite(deviance).all():
        # The deviance is nearly quadratic, so a spline gives smooth contours from a coarse grid.
        spline = RectBivariateSpline(x[:, 0], y[0], deviance)
        fine = [np.linspace(axis.min(), axis.max(), 150) for axis in (x, y)]
        (x, y), deviance = np.meshgrid(*fine, indexing="ij"), spline(*fine)
    root, ax = np.ma.masked_invalid(np.sqrt(np.maximum(deviance, 0))), axes(ax)
    levels = np.arange(7.0)
    filled = ax.contourf(x, y, root, levels, cmap="Blues_r", extend="max")
    ax.contour(x, y, root, levels[1:], colors=MUTED, linewidths=0.4)
    ax.contour(x, y, root, [profile.cutoff**0.5], colors=ACCENT, linewidths=2)
    region = f"{100 * profile.settings['confidence']:g}% region"
    ax.plot([], [], color=ACCENT, linewidth=2, label=region)
    ax.plot(*profile.estimate, "+", color="white", markersize=10, markeredgewidth=2)
    bar = ax.figure.colorbar(filled, ax=ax, label=LOSS)
    bar.set_ticks(levels.tolist(), labels=[f"{level**2:g}" for level in levels])
    ax.set(xlabel=literal(profile.estimate.index[0]), ylabel=literal(profile.estimate.index[1]))
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return ax
