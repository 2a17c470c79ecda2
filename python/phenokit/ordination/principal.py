"""Principal component analysis."""

import operator
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Correction,
    Distances,
    Floats,
    Observations,
    real_components,
    recognise_distances,
)
from phenokit.errors import InputError, listing
from phenokit.ordination.distances import principal_coordinates
from phenokit.ordination.result import Ordination
from phenokit.ordination.source import ScoredPart
from phenokit.ordination.space import Space, observe
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import Tree

# Beyond these, squares overflow or vanish.
LEAST_SPREAD, GREATEST_SPREAD = 1e-140, 1e140


def centered(data: Observations, name: str = "x") -> tuple[Floats, Floats]:
    """The mean and the deviations from it, of data that vary."""
    if len(data) < 2:
        raise InputError(f"{name} needs at least 2 specimens; got {len(data)}")
    center, deviations = _core.center(data.matrix)
    spread = max(deviations.max(), -deviations.min())
    if spread == 0:
        raise InputError(f"{name} does not vary: all specimens are the same")
    if not LEAST_SPREAD < spread < GREATEST_SPREAD:
        raise InputError(f"the values of {name} vary by {spread:.1e}; change their units")
    return center, deviations


def standard_deviations(deviations: Floats, data: Observations) -> Floats:
    """Those of each column, none of which may be constant."""
    spread = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / (len(deviations) - 1))
    if not spread.all():
        constant = [data.columns[i] for i in np.flatnonzero(spread == 0)]
        raise InputError(
            f"columns {listing(constant)} are constant and cannot be scaled; drop them"
        )
    return spread


def component_count(components: Any, available: int) -> int:
    """How many components to keep: those asked for, as far as there are any."""
    if components is None:
        return available
    if not hasattr(components, "__index__") or operator.index(components) < 1:
        raise InputError(f"components must be a whole number from 1 up; got {components!r}")
    return min(operator.index(components), available)


def pca(
    x: Any,
    tree: Tree | None = None,
    *,
    components: int | None = None,
    scale: bool = False,
    gls: bool = False,
    align: bool = False,
    root: str = "symmetric",
    correction: Correction | None = None,
    unaligned: Unaligned = "refuse",
) -> Ordination:
    """Find the principal components of shapes or traits, or the principal coordinates of distances.

    Parameters
    ----------
    x : Alignment, frame or array_like
        One row a specimen. A symmetric matrix with a zero diagonal is distances: see
        `PrincipalCoordinates`.
    tree : Tree, optional
        Matched to the rows by id. Alone, it leaves the components as they are, and adds the
        ancestors and branches of a phylomorphospace: see `TreeOrdination`.
    components : int, optional
        How many to keep. By default, all whose standard deviation exceeds 1e-8 of the first's
        and, for coordinates, what their rounding would make.
    scale : bool
        Give each variable unit variance first. For traits in different units, never for shapes.
    gls : bool
        Centre on the root, and take the axes of the evolutionary rate matrix (Revell 2009).
    align : bool
        Take the axes that covary most with the phylogeny (Collyer and Adams 2021).
    root : {"symmetric", "cholesky"}
        The root of the tree's covariance behind whitened scores and aligned GLS components.
        geomorph uses Cholesky's, which depends on the order of the rows.
    correction : {"cailliez", "lingoes"}, optional
        Make distances Euclidean by adding the smallest constant c that does so: Cailliez's adds c
        to each distance, and Lingoes' adds 2c to each squared distance.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    Ordination
        The largest loading of each component is positive.

    Notes
    -----
    A column of row numbers is refused, here and in `cva` and the response of `lm`: one called
    `Unnamed: 0`, or one that counts the rows from 0 or 1, if there are 30 or more or it has a name
    such as `X` or `index`. So is one triangle of a distance matrix with nothing in the other.

    **Differences from R.** geomorph scales the tree to a height of 1; we keep its height, as
    `unit.tree = FALSE` does. The signs of axes may differ.

    Examples
    --------
    >>> pca([[0, 0], [1, 1], [2, 2]]).variance.round(6).to_dict()
    {'PC1': 2.0}
    """
    x = superimposed(x, unaligned)
    if tree is None and isinstance(distances := recognise_distances(x, "x"), Distances):
        if scale or gls or align:
            raise InputError("x is a distance matrix, which takes no scale=, gls= or align=")
        settings = {"components": components, "correction": correction}
        count = component_count(components, len(distances))
        return principal_coordinates(distances, count, correction, settings)
    if correction is not None:
        raise InputError("correction= is for a distance matrix, without a tree; leave it out")
    if tree is not None:
        from phenokit.ordination.phylogenetic import tree_pca

        chosen = {"components": components, "scale": scale, "gls": gls, "align": align}
        return tree_pca(x, tree, chosen | {"root": root})
    if gls or align:
        raise InputError("gls= and align= need a tree; pass tree=")
    data = observe(x)
    center, deviations = centered(data)
    if scale:
        spread = standard_deviations(deviations, data)[:, np.newaxis]
        deviations /= spread.T
    scores, axes, squares = _core.principal_axes(deviations, component_count(components, len(data)))
    if not scale:
        kept = real_components(data.values, deviations, scores, axes)
        scores, axes = (np.ascontiguousarray(x[:, :kept]) for x in (scores, axes))
    variance = squares / (len(data) - 1)
    weights = axes / spread if scale else axes
    return Ordination(
        method="Principal components",
        ids=data.ids,
        total_variance=float(variance.sum()),
        settings={"components": components, "scale": scale},
        _prefix="PC",
        _space=Space.of(x, data, center),
        _scores=scores,
        _variance=variance[: axes.shape[1]],
        _axes=weights,
        _part=ScoredPart.of(x, data, center, weights),
        _patterns=axes * spread if scale else axes,
    )
