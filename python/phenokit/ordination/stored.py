"""Ordinations in a saved fit.

A space has its `center`, the names of its `variables`, and the landmarks' `labels`, `links` and
`superimposition`, or the outlines' `normalization`. The kinds of fit are:

- `ordination`: a space, with `method`, the `prefix` of the components' names, `ids`, `scores`,
  `variance` and `total_variance`. `loadings` lead from variables to scores, and `patterns` from
  scores to variables.
- `principal coordinates`: an ordination, and its principal `axes`.
- `phylogenetic ordination`: an ordination, with the `tree`, each specimen's place in `tips`,
  `ancestor_scores`, and the `rv_numerators` of aligned components.
- `group ordination`: an ordination, with `groups` (a factor with its `name`), their `means`,
  `fitted_scores`, `cross_validated`, `cv_scores` and `cv_distances`.
"""

from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Observations, restore_factor, restore_gower, store_factor, store_gower
from phenokit.ordination.distances import PrincipalCoordinates
from phenokit.ordination.groups import GroupOrdination
from phenokit.ordination.phylogenetic import TreeOrdination
from phenokit.ordination.result import Ordination
from phenokit.ordination.source import ScoredPart
from phenokit.ordination.space import Space
from phenokit.outline import restore_normalization, store_normalization
from phenokit.result import Entries, Record, provenance
from phenokit.shape import restore_superimposition, store_superimposition
from phenokit.tree import restore_tree, store_tree

SCORES = ("specimens", "components")


def store_space(space: Space) -> Entries:
    named: Entries = {"center": space.center, "variables": space.names, "labels": space.labels}
    named["normalization"] = space.fourier and store_normalization(space.fourier)
    return named | {"links": space.links, "superimposition": store_superimposition(space.align)}


def restore_space(record: Record) -> Space:
    is_shape = record.value("center", np.ndarray).ndim > 1
    center = record.floats("center", *(("landmarks", "dimensions") if is_shape else ("variables",)))
    record.sizes["variables"] = center.size
    return Space(
        center,
        record.maybe(record.texts, "variables", "variables"),
        record.maybe(record.indices, "links", None, 2, below=len(center)),
        record.optional("superimposition", restore_superimposition),
        record.maybe(record.texts, "labels", len(center)),
        record.optional("normalization", restore_normalization),
    )


def store_ordination(x: Ordination) -> Entries:
    entries = {
        "kind": "ordination",
        "method": x.method,
        "prefix": x._prefix,
        "ids": x.ids,
        **store_space(x._space),
        "scores": x._scores,
        "variance": x._variance,
        "total_variance": x.total_variance,
        "loadings": x._axes,
        "patterns": x._patterns,
        **provenance(x),
    }
    if isinstance(x, PrincipalCoordinates):
        return entries | {"kind": "principal coordinates", "axes": store_gower(x._gower)}
    if isinstance(x, TreeOrdination):
        return entries | {
            "kind": "phylogenetic ordination",
            "tree": store_tree(x.tree),
            "tips": x._tips,
            "ancestor_scores": x._ancestor_scores,
            "rv_numerators": x._alignment,
        }
    if isinstance(x, GroupOrdination):
        return entries | {
            "kind": "group ordination",
            "groups": store_factor(x._groups) | {"name": x._groups_name},
            "cross_validated": x.cross_validated,
            "means": x._means,
            "fitted_scores": x._fitted_scores,
            "cv_scores": x._cv_scores,
            "cv_distances": x._cv_distances,
        }
    return entries


def _restore_on_tree(record: Record, shared: dict[str, Any]) -> TreeOrdination:
    tree = restore_tree(record.part("tree"))
    record.check_shape("tree", (len(tree),), ("specimens",))
    return TreeOrdination(
        **shared,
        tree=tree,
        _tips=record.indices("tips", "specimens", below=len(tree), unique=True),
        _root=record.settings(root=("symmetric", "cholesky"))["root"],
        _ancestor_scores=record.floats("ancestor_scores", len(tree.ancestor_nodes), "components"),
        _alignment=record.maybe(record.floats, "rv_numerators", "components"),
    )


def _restore_of_groups(record: Record, shared: dict[str, Any]) -> GroupOrdination:
    groups = record.part("groups")
    return GroupOrdination(
        **shared,
        cross_validated=record.flag("cross_validated"),
        _groups=restore_factor(groups, "specimens", "groups"),
        _groups_name=groups.maybe(groups.value, "name"),
        _means=record.floats("means", "groups", "components"),
        _fitted_scores=record.floats("fitted_scores", *SCORES),
        _cv_scores=record.floats("cv_scores", *SCORES, finite=False),
        _cv_distances=record.floats("cv_distances", "specimens", "groups", finite=False),
    )


def _restore_part(shared: dict[str, Any]) -> ScoredPart | None:
    """What the scores show of their coordinates, which a file does not hold."""
    space = shared["_space"]
    values = space.at(_core.matmul(shared["_scores"], shared["_patterns"].T))
    data = Observations(values, shared["ids"], space.names)
    return ScoredPart.of(None, data, space.center.ravel(), None)


def restore_ordination(record: Record) -> Ordination:
    shared = {
        "method": record.text("method"),
        "ids": record.maybe(record.labels, "ids", "specimens"),
        "total_variance": record.number("total_variance", 0),
        "_prefix": record.text("prefix"),
        "_space": restore_space(record),
        "_scores": record.floats("scores", *SCORES),
        "_variance": record.floats("variance", "components"),
        "_axes": record.floats("loadings", "variables", "components"),
        "_patterns": record.floats("patterns", "variables", "components"),
        **record.provenance(),
    }
    match record.text("kind"):
        case "principal coordinates":
            record.check_shape("center", shared["_space"].center.shape, ("specimens",))
            axes = restore_gower(record.part("axes"), "specimens")
            return PrincipalCoordinates(**shared, _gower=axes)
        case "phylogenetic ordination":
            return _restore_on_tree(record, shared | {"_part": _restore_part(shared)})
        case "group ordination":
            return _restore_of_groups(record, shared)
    return Ordination(**shared, _part=_restore_part(shared))
