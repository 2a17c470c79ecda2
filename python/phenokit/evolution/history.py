"""Species' traits in the form that passes along the tree take."""

from __future__ import annotations

from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, as_floats, in_order_of
from phenokit.errors import InputError
from phenokit.evolution.species import Species
from phenokit.resample import Permutations, as_permutations
from phenokit.structure import Likelihood, Process, maximise
from phenokit.tree import Transform, Tree, as_transform

# Beyond this many species, reducing wide data costs more than it saves.
MOST_REDUCED = 1000
# Null histories split the components at these positions, and estimate a λ for each block.
BLOCKS = (1, 4, 12)

Model = tuple[tuple[Indices, Floats], list[float], int]


def in_tree_order(species: Species) -> Floats:
    species.tree.check_rooted()
    if not species.tree.height:
        raise InputError("the tree's branches have no length; give some with tree.with_lengths")
    if not species.deviations.any():
        raise InputError("x does not vary: all species are the same")
    return species.deviations[np.argsort(species.tips)]


def narrowed(values: Floats) -> Floats:
    """The same distances among the rows, in no more columns than rows if that saves work."""
    if len(values) > MOST_REDUCED or values.shape[1] < 1.5 * len(values):
        return values
    return linalg.positive_root(linalg.product(values, values.T))


def unit_branches(species: Species) -> tuple[Indices, Floats]:
    """Those of the tree at a height of 1."""
    return species.tree.parents, species.tree.lengths / species.tree.height


def tip_noise(species: Species, tip_error: Any) -> Floats:
    """Each node's share of the error, with a mean of 1 over the tips, or all zero."""
    tree, noise = species.tree, np.zeros(len(species.tree.parents))
    if tip_error is None or isinstance(tip_error, bool | np.bool_):
        noise[tree.tip_nodes] = bool(tip_error)
    else:
        given = in_order_of(species.ids, len(species), tip_error, "tip_error")
        errors = as_floats(given, "tip_error")
        if errors.ndim != 1 or not (np.isfinite(errors) & (errors >= 0)).all() or not errors.any():
            raise InputError(
                "tip_error must be True, False or one standard error a species, none negative or "
                "missing and not all zero"
            )
        noise[tree.tip_nodes[species.tips]] = errors**2 / np.mean(errors**2)
    tree.check_invertible(tree.lengths + tree.height * noise)
    return noise


def unblocked(permutations: int | Permutations) -> Permutations:
    permutations = as_permutations(permutations)
    if permutations.blocks is not None:
        raise InputError("this test rearranges the tree's contrasts, not species; leave out blocks")
    return permutations


def _fitted(transform: Transform | None, tree: Tree, values: Floats) -> Transform | None:
    """The statistics are of plain distances, so the model must fit those, not whitened ones."""
    if transform is None or transform.value is not None:
        return transform
    (n, p), values = values.shape, values / np.abs(values).max()
    likelihood = Likelihood(np.full((n, 1), n**-0.5), values, "pooled", "design", p, p)
    return maximise(Process(tree, transform), likelihood).process.transform


def _model(transform: Transform | None, tree: Tree, columns: int) -> Model:
    lengths, scales = tree.transformed_lengths(transform)
    tree.check_invertible(lengths)
    return (tree.parents, lengths), scales.tolist(), columns


def null_histories(
    species: Species, transform: Any, permutations: Permutations
) -> tuple[Transform | None, tuple[list[Model], Floats], _core.Schedule]:
    """The fitted model; the core's models and the deviations from the root; and the draws."""
    values, tree = narrowed(in_tree_order(species)), species.tree
    fitted = _fitted(as_transform(transform), tree, values)
    models = [_model(fitted, tree, values.shape[1])]
    branches, scales, _ = models[0]
    if fitted is not None and fitted.model == "ou":
        covariance = _core.TreeCovariance(branches, tree.tip_nodes, np.array(scales))
        both = covariance.whiten(np.column_stack([np.ones(len(values)), values]))
        values = values - linalg.lstsq(both[:, :1], both[:, 1:])
    elif fitted is not None and fitted.estimated and fitted.model == "lambda" and fitted.value != 1:
        # Error has a covariance of its own, and is a small part of the leading axes of evolution
        # but most of the last. One λ for all would make every lineage wander too little.
        contrasts = _core.tree_contrasts((branches, values, [0] * len(tree.parents)))[0]
        values = linalg.product(values, _core.principal_axes(contrasts)[1])
        blocks = np.split(values, [x for x in BLOCKS if x < values.shape[1]], axis=1)
        free = Transform("lambda", None)
        models = [_model(_fitted(free, tree, x), tree, x.shape[1]) for x in blocks]
    return fitted, (models, values), permutations.schedule(len(species) - 1)
