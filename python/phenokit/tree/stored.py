"""Trees and their transforms in a saved fit.

A tree has each node's `parents`, `lengths` and `labels`, its `name`, and whether it is `rooted`. A
transform has its `kind`, its `value`, and whether that was `estimated`.
"""

from dataclasses import replace

from phenokit.result import Entries, Record
from phenokit.tree.transforms import MODELS, Transform, as_transform
from phenokit.tree.tree import Tree


def store_tree(tree: Tree) -> Entries:
    nodes = {"parents": tree.parents, "lengths": tree.lengths, "labels": tree.labels}
    return nodes | {"name": tree.name, "rooted": tree.is_rooted}


def restore_tree(record: Record) -> Tree:
    labels = record.texts("labels")
    parents = record.indices("parents", len(labels), below=len(labels))
    lengths = record.floats("lengths", len(labels), finite=False)
    return Tree(parents, lengths, labels, record.text("name"), record.flag("rooted"))


def store_transform(transform: Transform | None) -> Entries | None:
    if transform is None:
        return None
    return {"kind": transform.model, "value": transform.value, "estimated": transform.estimated}


def restore_transform(record: Record) -> Transform:
    transform = as_transform((record.kind(MODELS), record.number("value")))
    assert transform is not None
    return replace(transform, estimated=record.flag("estimated"))
