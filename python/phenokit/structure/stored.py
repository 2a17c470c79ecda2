"""Covariances among a model's rows, or among levels, in a saved fit.

A covariance among rows is of one of these kinds:

- `independent`, or `weights`.
- `matrix`, with the `order` in which it is factorised.
- `tree`, or `individuals on a tree`: the `tree`, each row's place in `tips`, a `transform` with its
  kind, its `value` and whether it was `estimated`, and any `process`.

A process holds what a model of evolution has beyond its transform. That is the flags `stationary`,
`estimates_error`, `reml`, `penalised` and `pull_is_confounded`; the `rates`; the variance `error`;
the tips' variances `known_errors`; and `shrinkage`. Its `regimes` have a `kind` (`rates`, `optima`
or `both`), the `states`, the `root`'s state, and each segment's `nodes`, `codes` and `lengths`.

Covariances among levels are listed with the specification in `docs/saved-format.md`.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from phenokit.result import Entries, Record
from phenokit.structure.correlation import Correlation
from phenokit.structure.individuals import Individuals
from phenokit.structure.matrices import Covariance, Penalty, kind_of
from phenokit.structure.pedigree import Pedigree
from phenokit.structure.process import BY_REGIME, Process
from phenokit.structure.tips import TipCovariance
from phenokit.structure.whitening import IDENTITY, DenseWhitening, Weights, Whitening
from phenokit.tree import (
    PaintedTree,
    Tree,
    restore_transform,
    restore_tree,
    store_transform,
    store_tree,
)

PROCESS_FLAGS = ("stationary", "estimates_error", "reml", "penalised", "pull_is_confounded")


def store_known(given: Any) -> Entries:
    """A tree, a pedigree, a labelled matrix, a correlation, or a mapping of those by name."""
    if given is None:
        return {"kind": "independent"}
    if isinstance(given, Correlation):
        return asdict(given) | {"smoothness": float(given.smoothness), "nugget": bool(given.nugget)}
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
    given = ("tree", "covariance", "precision", "by name", "pedigree", "independent")
    kind: Any = record.kind((*given, "ar1", "matern"))
    if kind not in given:
        order: Any = record.kind(("spread", "given"), "order")
        return Correlation(
            kind,
            record.texts("axes"),
            record.texts("within"),
            record.value("smoothness", float, "be a number"),
            record.flag("nugget"),
            record.maybe(record.text, "by"),
            record.flag("geographic"),
            record.maybe(record.whole, "neighbours"),
            order,
        )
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


def _store_process(process: Process) -> Entries | None:
    """What a model of evolution has beyond its transform, if anything."""
    usual = process.settings == Process(process.tree).settings
    if usual and not process.pull_is_confounded:
        return None
    regimes = None
    if process.by_regime:
        tree = process.painted
        regimes = {
            "kind": process.by_regime,
            "states": tree.states,
            "root": int(tree.node_states[0]),
        }
        regimes |= dict(zip(("nodes", "codes", "lengths"), tree._segments, strict=True))
    return {name: getattr(process, name) for name in PROCESS_FLAGS} | {
        "known_errors": process.known_errors,
        "rates": np.array(process.rates),
        "error": process.error,
        "shrinkage": process.shrinkage,
        "regimes": regimes,
    }


def _restore_paint(record: Record, tree: Tree) -> PaintedTree:
    states = record.texts("states")
    nodes = record.indices("nodes", None, below=len(tree.parents), least=1)
    codes = record.indices("codes", len(nodes), below=len(states))
    lengths, root = record.floats("lengths", len(nodes)), record.whole("root", 0, len(states) - 1)
    record.require((np.diff(nodes) >= 0).all(), "nodes", "ascend")
    PaintedTree.from_segments(tree, nodes, codes, lengths)  # Refuses paint that does not fit.
    return PaintedTree._over(tree, states, root, nodes, codes, lengths)


def _restore_process(record: Record, process: Process) -> Process:
    if "regimes" in record:
        regimes = record.part("regimes")
        tree = _restore_paint(regimes, process.tree)
        process = replace(process, tree=tree, by_regime=regimes.kind(BY_REGIME))
    count = len(process.painted.states) if process.rates_differ else 1
    known = record.maybe(record.floats, "known_errors", len(process.tree))
    record.require(known is None or (known >= 0).all(), "known_errors", "not be negative")
    flags: dict[str, Any] = {name: record.flag(name) for name in PROCESS_FLAGS}
    return replace(
        process,
        known_errors=known,
        rates=tuple(record.floats("rates", count, positive=True).tolist()),
        error=record.number("error", 0),
        shrinkage=record.maybe(record.number, "shrinkage", 0),
        **flags,
    )


def store_whitening(whitening: Whitening) -> Entries:
    if isinstance(whitening, TipCovariance):
        return {
            "kind": "individuals on a tree" if isinstance(whitening, Individuals) else "tree",
            "tree": store_tree(whitening.tree),
            "tips": whitening.tips,
            "transform": store_transform(whitening.transform),
            "process": _store_process(whitening.process),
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
    process = Process(tree, record.optional("transform", restore_transform))
    if "process" in record:
        process = _restore_process(record.part("process"), process)
    return (TipCovariance if kind == "tree" else Individuals).of_process(process, tips)
