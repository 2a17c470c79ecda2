"""Covariances among a model's rows, or among levels, in a saved fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit.result import Entries, Record
from phenokit.structure.individuals import Individuals
from phenokit.structure.matrices import Covariance, Penalty, kind_of
from phenokit.structure.pedigree import Pedigree
from phenokit.structure.tips import TipCovariance
from phenokit.structure.whitening import IDENTITY, DenseWhitening, Weights, Whitening
from phenokit.tree import Tree, restore_transform, restore_tree, store_transform, store_tree


def store_known(given: Any) -> Entries:
    """A tree, a pedigree, a labelled matrix, or a mapping of those by name."""
    if given is None:
        return {"kind": "independent"}
    if isinstance(given, Pedigree):
        return {"kind": "pedigree", "levels": given.ids, "parents": given.parents}
    if isinstance(given, Tree):
        return {"kind": "tree", "tree": store_tree(given)}
    if isinstance(given, Mapping):
        items = [{"name": name, **store_known(x)} for name, x in given.items()]
        return {"kind": "by name", "items": items}
    kind = kind_of(given) or "covariance"
    own = (Penalty if kind == "precision" else Covariance)._read(given, f"the {kind}")
    parts = {"levels": own.levels, "matrix": own.values, "description": own.description}
    return {"kind": kind, **parts}


def restore_known(record: Record) -> Any:
    kind = record.kind(("tree", "covariance", "precision", "by name", "pedigree", "independent"))
    if kind == "independent":
        return None
    if kind == "tree":
        return restore_tree(record.part("tree"))
    if kind == "by name":
        return {item.text("name"): restore_known(item) for item in record.parts("items")}
    levels = record.labels("levels")
    if kind == "pedigree":
        parents = record.indices("parents", len(levels), 2, below=len(levels), least=-1)
        return Pedigree._of(levels, parents)
    matrix = record.floats("matrix", len(levels), len(levels))
    marked = Penalty if kind == "precision" else Covariance
    return marked._of(levels, matrix, record.text("description"))


def store_whitening(whitening: Whitening) -> Entries:
    if isinstance(whitening, TipCovariance):
        return {
            "kind": "individuals on a tree" if isinstance(whitening, Individuals) else "tree",
            "tree": store_tree(whitening.tree),
            "tips": whitening.tips,
            "transform": store_transform(whitening.transform),
        }
    if isinstance(whitening, DenseWhitening):
        return {"kind": "matrix", "matrix": whitening.matrix, "order": whitening.order}
    if isinstance(whitening, Weights):
        return {"kind": "weights", "weights": whitening.weights}
    assert whitening is IDENTITY
    return {"kind": "independent"}


def restore_whitening(record: Record, rows: int) -> Whitening:
    kind = record.kind(("independent", "weights", "matrix", "tree", "individuals on a tree"))
    if kind == "independent":
        return IDENTITY
    if kind == "weights":
        return Weights(record.floats("weights", rows, positive=True))
    if kind == "matrix":
        covariance = DenseWhitening.checked(record.floats("matrix", rows, rows), None)
        return replace(covariance, order=record.indices("order", rows, below=rows, unique=True))
    tree = restore_tree(record.part("tree"))
    tips = record.indices("tips", rows, below=len(tree), unique=kind == "tree")
    record.require(len(np.unique(tips)) == len(tree), "tips", "name every tip")
    transform = record.optional("transform", restore_transform)
    return (TipCovariance if kind == "tree" else Individuals).of(tree, tips, transform)
