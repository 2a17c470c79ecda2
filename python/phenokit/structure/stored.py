"""The covariance among a model's rows in a saved fit."""

from dataclasses import replace

import numpy as np

from phenokit.result import Entries, Record
from phenokit.structure.individuals import Individuals
from phenokit.structure.tips import TipCovariance
from phenokit.structure.whitening import IDENTITY, DenseWhitening, Weights, Whitening
from phenokit.tree import restore_transform, restore_tree, store_transform, store_tree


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
