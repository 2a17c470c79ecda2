"""Figures of integration and modularity."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenokit.data import Factor
from phenokit.errors import InputError
from phenokit.plot import (
    ACCENT,
    MAIN,
    MANY,
    MUTED,
    Layer,
    Lines,
    Points,
    Scene,
    axes,
    color_groups,
    group_styles,
    literal,
    variable_name,
)
from phenokit.shape import GRID, dot_size

if TYPE_CHECKING:
    from phenokit.covariation.axes import PairedAxes
    from phenokit.covariation.compare import EffectComparison
    from phenokit.covariation.models import NullCovariance
    from phenokit.covariation.overall import EigenvalueVariance, GlobalIntegration
    from phenokit.covariation.structure import ModuleEigenanalysis, ModuleMap
    from phenokit.ordination import Space

BLANK_BINS = 2


def paired_scores(pls: PairedAxes, ax: Axes | None, component: int | str, color: Any) -> Axes:
    """The scores of one pair of axes, with their reduced major axis."""
    (chosen,) = pls.x._chosen([component])
    scores = np.column_stack([block[:, chosen] for block in pls._scores])
    spread = scores.std(axis=0)
    standard = scores[:, 0] / spread[0]
    line = np.outer([standard.min(), standard.max()], spread)[np.newaxis]
    groups = color_groups(color, pls.x.ids, len(scores))
    layers: list[Layer] = [Lines(line, MUTED), *(g.points(scores, pls.x.ids) for g in groups)]
    labels = [f"{pls.x.components[chosen]} of {name}" for name in pls._names]
    ax = Scene(layers, labels, variable_name(color), equal_scales=False).draw(ax)
    assert ax is not None
    ax.text(0.03, 0.97, f"r = {pls.axes['r'].iloc[chosen]:.3f}", va="top", transform=ax.transAxes)
    return ax


def modules(space: Space, factor: Factor) -> Scene:
    """The mean shape, coloured by module."""
    if not space.has_landmarks:
        raise InputError("only landmarks can be drawn as shapes; for traits, see module_map")
    shape, size = space.center, 1.3 * dot_size(len(space.center))
    layers: list[Layer] = [] if space.links is None else [Lines(shape[space.links], GRID)]
    for code, (label, (color, marker)) in enumerate(
        zip(factor.labels, group_styles(), strict=False)
    ):
        own = np.flatnonzero(factor.codes == code)
        layers.append(Points(shape[own], color, size, 1, marker, label, own.tolist()))
    return Scene(layers)


def decay(null: NullCovariance, ax: Axes | None) -> Axes:
    """The covariance of each two landmarks, averaged over the dimensions."""
    sample, (shown, observed, expected) = null._sample, null._compared()
    pairs, shape = np.triu_indices(len(shown), 1), null._model.shape[shown]
    apart = np.linalg.norm(shape[pairs[0]] - shape[pairs[1]], axis=1)
    ax = axes(ax)
    ax.axhline(0, color=MUTED, lw=0.6)
    size = float(np.clip(2500 / len(apart), 2, 18))
    name = f"{null.model.replace('_', '-').capitalize()} null"
    for matrix, style in (
        (observed, {"label": "Observed", "color": MAIN, "marker": "o"}),
        (expected, {"label": name, "color": ACCENT, "marker": "D"}),
    ):
        blocks = matrix.reshape(len(shown), sample.width, len(shown), sample.width)
        values = np.trace(blocks, axis1=1, axis2=3)[pairs] / sample.width
        marks: dict[str, Any] = style | {"s": size, "alpha": 0.6, "linewidths": 0}
        ax.scatter(apart, values, rasterized=len(apart) > MANY, **marks)
    ax.set(xlabel="Distance between landmarks (share of the greatest)", ylabel="Covariance")
    ax.legend(frameon=False, loc="upper right", markerscale=np.sqrt(25 / size))
    return ax


def eigenvalue_shares(result: EigenvalueVariance, ax: Axes | None) -> Axes:
    shares = result.eigenvalues / result.eigenvalues.sum()
    ax = axes(ax)
    ax.bar(
        np.arange(1, len(shares) + 1), shares, color=MAIN, label=f"Vrel = {result.statistic:.3g}"
    )
    ax.axhline(1 / len(shares), color=ACCENT, lw=1.2, label="No integration")
    ax.set(xlabel="Eigenvalue", ylabel="Share of variance", xlim=(0.3, len(shares) + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def bending_spectrum(result: GlobalIntegration, ax: Axes | None) -> Axes:
    energies, variances = result.warps.to_numpy().T
    middle, ends = np.log(energies).mean(), np.log(energies[[0, -1]])
    ax = axes(ax)
    ax.loglog(energies, variances, "o", color=MAIN, ms=5, mec="white", mew=0.4)
    for slope, name, color, dashes in (
        (result.slope, "Fitted", MAIN, "-"),
        (result.self_similar, "Self-similar", ACCENT, "--"),
    ):
        heights = result.intercept + result.slope * middle + slope * (ends - middle)
        label = f"{name}, slope {slope:.2f}".replace(" -", " \N{MINUS SIGN}")
        ax.plot(np.exp(ends), np.exp(heights), dashes, color=color, label=label)
    ax.set(xlabel="Bending energy", ylabel="Variance of the partial warp")
    ax.legend(frameon=False)
    return ax


def heat_map(result: ModuleMap, ax: Axes | None) -> Axes:
    sizes = result.matrix.to_numpy(copy=True)
    np.fill_diagonal(sizes, np.nan)
    colors = colormaps["viridis_r"](np.linspace(0, 1, len(result.edges) - 1 - BLANK_BINS))
    palette = ListedColormap([*[(1, 1, 1, 1)] * BLANK_BINS, *colors]).with_extremes(bad="#DDDDDD")
    edges = result.edges
    if edges[0] == edges[-1]:
        edges = np.linspace(0, edges[-1] or 1, len(edges))
    ax = axes(ax)
    image = ax.imshow(sizes, palette, BoundaryNorm(edges, palette.N), interpolation="nearest")
    counts = result.matrix.groupby(level="module", sort=False).size()
    starts = np.cumsum(counts) - counts - 0.5
    for start, count in zip(starts, counts, strict=True):
        ax.add_patch(Rectangle((start, start), count, count, fill=False, lw=1, clip_on=False))
    names = [literal(name) for name in counts.index]
    ax.set_xticks(starts + counts / 2, names)
    ax.set_yticks(starts + counts / 2, names)
    ax.tick_params(length=0)
    ax.spines[:].set(visible=True, color=MUTED)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="Absolute covariance", format="%.2g")
    return ax


def spectra(result: ModuleEigenanalysis, ax: Axes | None, components: int) -> Axes:
    values = result.leading(components)
    ax = axes(ax)
    ax.axvspan(0.5, result.relevant + 0.5, color="#EEEEEE", lw=0, label="Relevant")
    for (name, own), (color, marker) in zip(values.items(), group_styles(), strict=False):
        ax.plot(own, color=color, marker=marker, ms=4, lw=1.2, label=str(name).capitalize())
    ax.set(xlabel="Dimension", ylabel="Eigenvalue", xlim=(0.5, len(values) + 0.5))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def effects(result: EffectComparison, ax: Axes | None) -> Axes:
    table = result.effects
    rows = np.arange(len(table))
    ax = axes(ax)
    ax.axvline(0, color=MUTED, lw=0.6)
    ax.errorbar(table["z"], rows, xerr=1.96 * table["se"], fmt="o", color=MAIN, capsize=3)
    ax.set_yticks(rows, [literal(name) for name in table.index])
    ax.set(xlabel=f"Effect size Z of {result._name}", ylim=(len(table) - 0.5, -0.5))
    return ax
