"""A tree as the covariance among the rows of a linear model."""

from __future__ import annotations

from typing import Any

import numpy as np

from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    as_dataset,
    as_factor,
    as_ids,
    has_row_numbers,
    index_ids,
)
from phenokit.formula import ModelFrame
from phenokit.rrpp.absorbed import columns_of
from phenokit.structure import Individuals, TipCovariance, fit_transform, one_row_a_tip
from phenokit.tree import Tree, check_tree, species_column


def named_by_tips(given: Any, tree: Tree) -> Dataset:
    """The data, with the species as ids if the rows have none, so that order cannot matter."""
    data = as_dataset(given)
    numbered = data.ids is None or (has_row_numbers(given) and data.ids == index_ids(given))
    column = species_column(data, check_tree(tree).tips) if numbered else None
    if column is None:
        return data
    return data.with_ids(data.array(column))


def _tree_of(tree: Tree, given: Any, kept: Any) -> Tree:
    """The tree without the species that were dropped for missing values."""
    if kept is None or len(kept) == len(tree):
        return tree
    tree.tip_of(as_factor(np.array(given, object), "the species").levels)
    return tree.prune([tree.tips[tip] for tip in tree.tip_of(kept, allow_spare=True)])


def tree_whitening(
    tree: Tree,
    transform: Any,
    data: Dataset,
    frame: ModelFrame,
    response: Floats,
    subjects: str | None,
) -> TipCovariance:
    """The whitening of a frame's rows, with the transform estimated if it has no value."""
    species: Factor | None = None
    if subjects is not None:
        species = as_factor(frame.data.array(subjects), subjects)
        given, kept = data.array(subjects), species.levels
    elif (column := species_column(data, check_tree(tree).tips)) is not None:
        given, kept = data.array(column), as_ids(frame.data.array(column))
    else:
        given, kept = data.ids, frame.data.ids  # type: ignore[assignment]
    tree = _tree_of(check_tree(tree), given, kept)
    tips = one_row_a_tip(tree, kept)
    if species is None:
        transform = fit_transform(transform, tree, tips, response, frame.design.matrix())
        return TipCovariance.of(tree, tips, transform)
    design, means = _among_species(frame, species, response)
    transform = fit_transform(transform, tree, tips, means, design)
    return Individuals.of(tree, tips[species.codes], transform)


def _among_species(frame: ModelFrame, species: Factor, response: Floats) -> tuple[Floats, Floats]:
    """The species' means of the response, and of the columns that do not tell all species apart."""
    design = frame.design
    cells = {term: design.grouping(term) for term in design.terms}
    terms = [term for term, cell in cells.items() if cell is None or not cell.determines(species)]
    return species.means(columns_of(design, terms, intercept=design.intercept)), species.means(
        response
    )
