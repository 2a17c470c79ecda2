"""The states of a discrete character, and the changes that a model allows among them."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import SequenceMatcher
from itertools import permutations
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Factor,
    Floats,
    Indices,
    as_factor,
    as_floats,
    columns_of,
    id_text,
    is_frame,
    is_pandas,
    split_ids,
)
from phenokit.errors import InputError, check_choice, listing, unknown, warn
from phenokit.structure import one_row_a_tip
from phenokit.tree import Tree, indexed_by_species

MAX_STATES = 40
# How files say that a state is unknown.
UNKNOWN = ("", "?", "-", "NA", "N/A", "NaN", "nan")
# Names this alike may be one state, if one of them has so few tips.
ALIKE, RARE = 0.8, 2


def tip_likelihoods(states: Any, tree: Tree) -> tuple[tuple[str, ...], Floats]:
    """The states' names, and each tip's likelihood under each, in the tree's order."""
    if is_frame(states):
        import pandas as pd

        states = indexed_by_species(states, tree.tips)
        columns = columns_of(states)
        if keys := [name for name in columns if name.casefold() == "id"]:
            states = pd.DataFrame(columns).set_index(keys[0])
        elif not is_pandas(states):
            states = pd.DataFrame(columns)
        if states.shape[1] == 1:
            states = states.iloc[:, 0]
        elif any(dtype.kind not in "biuf" for dtype in states.dtypes):
            raise InputError(
                f"states has the columns {listing(list(states.columns))}; pass the one character, "
                "indexed by species"
            )
    values, ids = split_ids(states, "states")
    order = np.argsort(one_row_a_tip(tree, ids))
    if is_frame(states):
        names, table = tuple(map(id_text, states.columns)), np.nan_to_num(values[order], nan=1.0)
        if (bad := ~((table >= 0) & (table <= 1)).all(axis=1) | ~table.any(axis=1)).any():
            raise InputError(
                f"a table of states holds probabilities from 0 to 1, not all zero, but that of "
                f"{tree.tips[bad.argmax()]!r} does not; for one character, pass its column"
            )
    else:
        names, table = _indicators(as_factor(values, "states")[order], tree, values)
    if len(names) < 2:
        raise InputError(f"the character needs at least 2 states; got {listing(names) or 'none'}")
    _check_twins(table, tree)
    return names, table


def _indicators(factor: Factor, tree: Tree, values: Any) -> tuple[tuple[str, ...], Floats]:
    known = [code for code, label in enumerate(factor.labels) if label.strip() not in UNKNOWN]
    names = tuple(factor.labels[code] for code in known)
    if len(names) > MAX_STATES or any(isinstance(x, float) and x % 1 for x in factor.levels):
        raise InputError(
            f"there are {len(names)} states, such as {listing(names, 3)}; a discrete character has "
            f"at most {MAX_STATES}, and no fractions. For a measurement, use ancestral_states"
        )
    table = (factor.codes[:, None] == np.array(known)).astype(np.float64)
    if not hasattr(values, "categories"):
        _check_spelling(names, table, tree)
    table[~table.any(axis=1)] = 1
    return names, table


def _check_spelling(names: tuple[str, ...], table: Floats, tree: Tree) -> None:
    counts, folded = table.sum(axis=0), ["".join(x.casefold().split()) for x in names]
    for odd, usual in permutations(range(len(names)), 2):
        if (counts[odd], odd) > (counts[usual], usual):
            continue
        a, b = folded[odd], folded[usual]
        # Single letters and numbered states are codes, which are alike on purpose.
        is_code = names[odd].strip() != names[usual].strip() and min(len(a), len(b)) < 3
        is_code |= list(filter(str.isdigit, a)) != list(filter(str.isdigit, b))
        is_near = sorted(a) == sorted(b) or SequenceMatcher(None, a, b).ratio() >= ALIKE
        if is_code or not (a == b or (is_near and counts[odd] <= RARE < counts[usual])):
            continue
        tips = listing([tree.tips[tip] for tip in np.flatnonzero(table[:, odd])], 3)
        message = (
            f"the state {names[odd]!r} (of {tips}) looks like a misspelling of {names[usual]!r}; "
            "correct it or, if they do differ, pass states.astype('category')"
        )
        if a == b:
            raise InputError(message)
        warn(message)


def _check_twins(table: Floats, tree: Tree) -> None:
    """Tips at no distance from each other must be able to share a state."""
    anchors = _core.tree_anchors(tree._branches)[tree.tip_nodes]
    shared = np.ones((len(tree.parents), table.shape[1]), bool)
    np.logical_and.at(shared, anchors, table > 0)
    if (clashes := np.flatnonzero(~shared.any(axis=1))).size:
        tips = [tree.tips[tip] for tip in np.flatnonzero(anchors == clashes[0])]
        raise InputError(
            f"{listing(tips)} differ in state, but the tree has them at zero distance; correct "
            "their branch lengths, or drop one with tree.drop"
        )


def _positions(given: Any, names: tuple[str, ...]) -> list[int]:
    texts = list(map(id_text, given))
    if strange := [text for text in texts if text not in names]:
        raise unknown("state", strange[0], names)
    return [names.index(text) for text in texts]


def square(frame: Any, names: tuple[str, ...], argument: str) -> Floats:
    """A matrix from state to state, in the order of `names`, with zeros on its diagonal."""
    if not (is_pandas(frame) and frame.ndim == 2):
        raise InputError(f"{argument} must be a frame whose index and columns name the states")
    rows, columns = _positions(frame.index, names), _positions(frame.columns, names)
    if not sorted(rows) == sorted(columns) == list(range(len(names))):
        raise InputError(f"{argument} needs one row and one column for each of {listing(names)}")
    matrix = np.empty((len(names),) * 2)
    matrix[np.ix_(rows, columns)] = as_floats(frame.to_numpy(), argument)
    np.fill_diagonal(matrix, 0)
    if not (np.isfinite(matrix) & (matrix >= 0)).all() or not matrix.any():
        raise InputError(f"off its diagonal, {argument} needs numbers of 0 or more, not all zero")
    return matrix


def rate_pattern(model: Any, names: tuple[str, ...]) -> Indices:
    """The parameter of each change, from 0, or -1 where there is no change."""
    count = len(names)
    if isinstance(model, str):
        check_choice("model", model.lower(), ("er", "sym", "ard"))
        each = 1 + np.arange(count**2).reshape(count, count)
        kinds = {"er": np.ones_like(each), "sym": np.minimum(each, each.T), "ard": each}
        labels = kinds[model.lower()] * (1 - np.eye(count))
    else:
        labels = square(model, names, "model")
    return np.unique(labels, return_inverse=True)[1].reshape(count, count).astype(np.int64) - 1


def root_prior(root: Any, names: tuple[str, ...]) -> list[float] | None:
    """The probability of each state at the root, or None for FitzJohn's."""
    if not (isinstance(root, Mapping) or is_pandas(root)):
        if not isinstance(root, str) or root not in ("equal", "fitzjohn"):
            raise InputError(
                f"root must be 'equal', 'fitzjohn' or probabilities by state, as in "
                f"{{{names[0]!r}: 1}}; got {root!r}"
            )
        return None if root == "fitzjohn" else [1 / len(names)] * len(names)
    prior, given = np.zeros(len(names)), dict(root.items())
    prior[_positions(given, names)] = as_floats(list(given.values()), "root")
    if not ((prior >= 0).all() and abs(prior.sum() - 1) < 0.01):
        raise InputError(f"the probabilities in root must sum to 1; got {given}")
    return list(prior / prior.sum())
