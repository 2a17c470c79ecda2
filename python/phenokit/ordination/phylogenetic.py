"""Ordinations of species on a tree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, real_components
from phenokit.errors import InputError, check_choice
from phenokit.ordination.principal import centered, component_count, standard_deviations
from phenokit.ordination.result import Ordination
from phenokit.ordination.source import ScoredPart
from phenokit.ordination.space import Space, observe
from phenokit.structure import TipCovariance, one_row_a_tip
from phenokit.tree import Tree, check_tree, indexed_by_species

if TYPE_CHECKING:
    import pandas as pd

METHODS = {
    (False, False): "Principal components",
    (True, False): "Phylogenetic (GLS) principal components",
    (False, True): "Phylogenetically aligned components",
    (True, True): "Phylogenetically aligned GLS components",
}
COLUMNS_AT_ONCE = 256


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeOrdination(Ordination):
    """An ordination of species, whose figure is a phylomorphospace.

    Scores are always in the units of the data, and still carry the phylogeny. With `gls=True` they
    are centred on the root, and the axes are those of the evolutionary rate matrix RᵀC⁻¹R/(n − 1),
    for the tree's covariance C and the residuals R. With `align=True` the axes are those that
    covary most with C; with both, they are those of the whitened data that do.

    The variances of aligned components are their squared covariances with the phylogeny, rescaled
    to sum to the total variance.

    Attributes
    ----------
    tree : Tree

    References
    ----------
    Revell, L. J. (2009). Size-correction and principal components for interspecific comparative
    studies. Evolution 63, 3258–3268.

    Collyer, M. L. and Adams, D. C. (2021). Phylogenetically aligned component analysis. Methods in
    Ecology and Evolution 12, 359–372.
    """

    tree: Tree
    _tips: Indices
    _root: str
    _ancestor_scores: Floats
    # For aligned components, the numerator of RV over the norm of the data's cross-products.
    _alignment: Floats | None

    @property
    def ancestor_scores(self) -> pd.DataFrame:
        """The Brownian estimate of each ancestor's scores, indexed by node, the root first."""
        import pandas as pd

        nodes = pd.Index(self.tree.ancestor_nodes, name="node")
        return pd.DataFrame(self._ancestor_scores, nodes, list(self.components), copy=True)

    @property
    def whitened_scores(self) -> pd.DataFrame:
        """The scores, freed of the covariance among species. Under GLS they have `variance`."""
        covariance = TipCovariance.of(self.tree, self._tips)
        residuals = self._scores - self._ancestor_scores[0]
        return self._by_specimen(_whiten(covariance, residuals, self._root), self.ids)

    @property
    def rv(self) -> pd.Series:
        """Each aligned component's part of the RV coefficient between data and phylogeny."""
        import pandas as pd

        if self._alignment is None:
            raise InputError("RV belongs to aligned components; use pca(x, tree=, align=True)")
        multiply, n = TipCovariance.of(self.tree, self._tips).core.multiply, len(self.tree)
        firsts = range(0, n, COLUMNS_AT_ONCE)
        blocks = (multiply(multiply(np.eye(n, COLUMNS_AT_ONCE, -first))) for first in firsts)
        norm = np.sqrt(sum(np.square(block).sum() for block in blocks))
        return pd.Series(self._alignment / norm, list(self.components), name="rv")

    def _branches(self) -> Floats:
        tree = self.tree
        nodes = np.empty((len(tree.parents), self._scores.shape[1]))
        nodes[tree.tip_nodes[self._tips]] = self._scores
        nodes[tree.ancestor_nodes] = self._ancestor_scores
        return np.stack([nodes[tree.parents[1:]], nodes[1:]], axis=1)


def _whiten(covariance: TipCovariance, values: Floats, root: str) -> Floats:
    return covariance.like_r().apply(values) if root == "cholesky" else covariance.symmetric(values)


def _product_norm(values: Floats) -> float:
    tall = values if len(values) >= values.shape[1] else values.T
    return float(np.sqrt(np.square(_core.matmul(tall.T, tall)).sum()))


def tree_pca(x: Any, tree: Tree, settings: dict[str, Any]) -> TreeOrdination:
    """`pca` with a tree, given its other arguments as `settings`."""
    gls, align, root = bool(settings["gls"]), bool(settings["align"]), settings["root"]
    check_choice("root", root, ("symmetric", "cholesky"))
    x = indexed_by_species(x, check_tree(tree).tips)
    data = observe(x)
    tips = one_row_a_tip(tree, data.ids)
    covariance = TipCovariance.of(tree, tips)
    center, deviations = centered(data)
    analysed = deviations
    if gls:
        shift = covariance.core.ancestors(deviations)[0][0]
        center, deviations = center + shift, deviations - shift
        # Principal axes are the same under every root; aligned ones are not.
        analysed = _whiten(covariance, deviations, root) if align else covariance.apply(deviations)
    spread = np.ones(len(center))
    if settings["scale"]:
        spread = standard_deviations(analysed, data)
        deviations, analysed = deviations / spread, analysed / spread
    total = float(np.einsum("ij,ij->", analysed, analysed)) / (len(data) - 1)

    _, axes, squares = _core.principal_axes(
        covariance.core.multiply(analysed) if align else analysed,
        component_count(settings["components"], len(data)),
    )
    scores, kept = _core.matmul(deviations, axes), axes.shape[1]
    if not settings["scale"]:
        kept = real_components(data.values, deviations, scores, axes)
        scores, axes = (np.ascontiguousarray(x[:, :kept]) for x in (scores, axes))
    weights = axes / spread[:, np.newaxis]
    return TreeOrdination(
        method=METHODS[gls, align],
        ids=data.ids,
        total_variance=total,
        tree=tree,
        settings=settings,
        _prefix="C" if align else "PC",
        _space=Space.of(x, data, center),
        _scores=scores,
        _variance=total * squares[:kept] / squares.sum(),
        _axes=weights,
        _part=ScoredPart.of(x, data, center, weights),
        _patterns=axes * spread[:, np.newaxis],
        _tips=tips,
        _root=root,
        _ancestor_scores=covariance.core.ancestors(scores)[0],
        _alignment=squares[:kept] / _product_norm(analysed) if align else None,
    )
