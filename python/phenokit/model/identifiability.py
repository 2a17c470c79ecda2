"""Variances that no data of this design could tell apart.

The rows' covariance moves along one matrix for each parameter. The parameters are separable if
those matrices, freed of the fixed effects, are linearly independent. So are then their products
with a few haphazard vectors, which need no matrix among the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.formula import INTERCEPT
from phenokit.model.grouping import Grouping

DEPENDENT = 1e-11
"""Of the least eigenvalue, among products of length one."""
FIRST_ROWS = 1500
RESIDUAL = "the residual variance"


def are_plainly_separable(groupings: Sequence[Grouping], rows: int, fixed: int) -> bool:
    """For independent intercepts, the ranks of the matrices often prove it."""
    if len(groupings) > 2 or any(g.known or g.effects != (INTERCEPT,) for g in groupings):
        return False
    levels = sorted(g.nodes for g in groupings)
    return sum(levels) + fixed < rows and bool((np.diff([0, *levels]) > fixed).all())


def _involved(grouping: Grouping, change: Floats) -> Iterator[str]:
    """The names of the entries that move in a change of the core's covariance."""
    sizes = np.linalg.norm(grouping.inverse_transform, axis=0)[:, None] * grouping.transform
    moves, effects = np.abs(sizes @ change @ sizes.T), grouping.effects
    rows, columns = np.nonzero(np.tril(moves) > 1e-4 * moves.max())
    if effects == (INTERCEPT,):
        yield f"the variance of {grouping.name}"
    elif (own := [effects[i] for i in rows[rows == columns]]) and (rows == columns).all():
        yield f"the variance of {listing(own, 3)} in {grouping.name}"
    else:
        i, j = rows[rows != columns][0], columns[rows != columns][0]
        others = f" and {len(rows) - 1} more of its entries" * (len(rows) > 1)
        yield f"the covariance of {effects[j]!r} and {effects[i]!r} in {grouping.name}{others}"


def _refusal(names: list[str], groupings: list[Grouping]) -> InputError:
    fault = (
        f"{', '.join(names[:-1])} and {names[-1]} cannot be told apart in these data"
        if len(names) > 1
        else f"these data cannot determine {names[0]}"
    )
    remedy = "remove one of them" if len(names) > 1 else "remove it"
    for g in (g for g in groupings if len(g.effects) > 1):
        group = g.term.group
        remedy = f"give {group} fewer effects or fewer correlations, as in (1 | {group})"
        if RESIDUAL in names:
            remedy += ", or add replicates"
        elif len(groupings) > 1:
            remedy = f"remove one of those terms, or {remedy}"
    return InputError(f"{fault}; {remedy}")


def check_separable(
    groupings: Sequence[Grouping],
    basis: Floats,
    noise: Floats,
    others: Mapping[str, Callable[[Floats], Floats]] | None = None,
) -> None:
    """`basis` has orthonormal rows that span the fixed effects, and `noise` a column for each way
    in which the rows' own variances can move. `others` multiply a vector by further covariances.

    A covariance with parameters of its own, or a tree's, is taken to differ from all others.
    """
    if not others and noise.shape[1] < 2 and are_plainly_separable(groupings, *basis.shape[::-1]):
        return
    groupings = [g for g in groupings if g.known is None or g.known.multiplies]
    if not groupings:
        return
    if len(noise) > 4 * FIRST_ROWS and not (others or any(g.known for g in groupings)):
        # If a subset of the rows identifies the variances, so do all the rows.
        rows = slice(FIRST_ROWS)
        some = [replace(g, factor=g.factor[rows], values=g.values[rows]) for g in groupings]
        with suppress(InputError):
            return check_separable(some, _core.span(basis[:, rows])[0], noise[rows])
    others, rng = others or {}, np.random.default_rng(0)
    directions = [g.directions(rng.normal(size=(len(g.effects), g.width))) for g in groupings]
    products, lengths = np.zeros(1), np.zeros(1)
    for _ in range(
        3 + max(len(g.effects) // max(len(g.factor.levels) - 1, 1) for g in groupings) * 2
    ):
        probe = rng.random(len(noise)) - 0.5
        probe -= linalg.product(linalg.product(probe[None], basis.T), basis)[0]
        own = [g.covariance_times(probe, x) for g, x in zip(groupings, directions, strict=True)]
        further = [times(probe) for times in others.values()]
        columns = np.column_stack([*own, *further, noise * probe[:, None]])
        whole, along = linalg.product(columns.T, columns), linalg.product(basis, columns)
        products, lengths = products + whole - along.T @ along, lengths + np.diag(whole)
        sizes = np.sqrt(np.maximum(lengths, 1e-18 * np.max(lengths) + 1e-300))
        values, axes = linalg.eigh(products / sizes / sizes[:, None])
        if values[0] > DEPENDENT:
            return
    # The projection of one parameter on the flat directions leaves out unrelated ones.
    flat = axes[:, values <= DEPENDENT]
    shares = np.square(flat).sum(axis=1)
    null = flat @ flat[np.argmax(shares > shares.max() / 2)]
    null[np.abs(null) < 1e-4 * np.abs(null).max()] = 0
    *parts, rest = np.split(null / sizes, np.cumsum([x.shape[1] for x in own]))
    moving = [x for x in zip(groupings, directions, parts, strict=True) if x[2].any()]
    names = [x for g, (a, b), part in moving for x in _involved(g, a * part @ b.T + b * part @ a.T)]
    further_names = [*others, *[RESIDUAL] * noise.shape[1]]
    names += dict.fromkeys(name for name, x in zip(further_names, rest, strict=True) if x)
    raise _refusal(names, [g for g, *_ in moving])
