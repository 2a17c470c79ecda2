"""A tree and data, cut down to the species that both have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Dataset, as_dataset, as_ids, id_texts, is_frame, split_ids
from phenokit.errors import InputError, listing, warn
from phenokit.tree.names import species_column

if TYPE_CHECKING:
    from phenokit.tree.tree import Tree


def required_ids(ids: Sequence[Any] | None) -> Sequence[Any]:
    if ids is None:
        raise InputError(
            "rows are matched to the tree's tips by name, but the data have no ids; index them by "
            "species, as in frame.set_index('species') or pd.DataFrame(array, index=names)"
        )
    return ids


def match_species(tree: Tree, data: Any) -> tuple[Tree, Any]:
    """The work of `Tree.match`."""
    if isinstance(data, Mapping | Dataset) or is_frame(data):
        table = as_dataset(data)
        column = species_column(table, tree.tips)
        ids = table.ids if column is None else as_ids(table.array(column))
    else:
        ids = split_ids(data, "the data")[1]
    texts, respelt = id_texts(required_ids(ids)), tree
    tips = tree._found(texts)
    if spelling := {x.replace("_", " "): x for x in compress(texts, (tips < 0).tolist())}:
        spare = compress(
            tree.tips, (np.bincount(tips + 1, minlength=len(tree) + 1)[1:] == 0).tolist()
        )
        loose = {tip: spelling.get(tip.replace("_", " ")) for tip in spare}
        if changes := {tip: text for tip, text in loose.items() if text}:
            respelt = tree.rename(changes)
            tips = respelt._found(texts)
    rows = np.flatnonzero(tips >= 0)
    if len(rows) < 2:
        tree.tip_of(ids)
    kept = np.bincount(tips[rows], minlength=len(tree)) > 0
    lost = {
        "tips": respelt._labels[respelt.tip_nodes[~kept]].tolist(),
        "rows": [texts[row] for row in np.flatnonzero(tips < 0).tolist()],
    }
    if notes := [f"{len(v)} {kind} ({listing(v)})" for kind, v in lost.items() if v]:
        warn(f"left out because they have no match: {' and '.join(notes)}")
    source = as_dataset(data) if isinstance(data, Mapping) else data
    return respelt._joining(kept), getattr(source, "iloc", source)[rows]
