"""Where each term's coefficients and penalties lie among those of the whole model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phenokit.additive.margins import Groups
from phenokit.additive.matrix import Block, Matrix, Strip
from phenokit.additive.smooths import Smooth, SmoothSpec, construct_smooth
from phenokit.additive.terms import Variables
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Columns
from phenokit.runtime import check_memory
from phenokit.tree import Tree

LEAST_FOREST = 60
"""With fewer coefficients, dense algebra is as quick."""
MAX_FREE = 12_000
MAX_CHANNELS = 1000
MAX_MIXED = 200_000_000


@dataclass(frozen=True, eq=False)
class Strengths:
    """The penalties and constraints, as the core reads them."""

    diagonal: Floats
    ridge: Floats
    branch: Floats
    parents: Indices
    stiffness: Floats
    is_level: NDArray[np.bool_]
    constraints: Floats


@dataclass(frozen=True, eq=False)
class Part:
    """A smooth, or its copy for one level of `by`: one row of the summary."""

    name: str
    smooth: Smooth
    copy: int
    columns: Indices
    """Its coefficients; in a forest those of the levels, without their ancestors."""
    penalties: range
    flat: Indices
    """Those of `columns` that no penalty reaches."""

    @property
    def unseen(self) -> Indices:
        """Those of `columns` that stand for the groups which the fit has not seen."""
        sizes = [margin.size for margin in self.smooth.margins]
        spare = np.zeros(sizes, bool)
        for axis, margin in enumerate(self.smooth.margins):
            spare.swapaxes(0, axis)[-1] |= isinstance(margin.basis, Groups)
        spare = np.moveaxis(spare, -1, 0) if self.smooth.storage == "forest" else spare
        return self.columns[np.flatnonzero(spare)]

    @property
    def size(self) -> int:
        return len(self.columns) - len(self.unseen) - len(self.smooth.constraints)


@dataclass(frozen=True, eq=False)
class Layout:
    """The dense columns come first, the parametric ones leading; then strips; then the forest."""

    smooths: tuple[Smooth, ...]
    centres: Floats
    """Taken from the dense parametric columns, which keeps a year and its square apart."""
    nodes: Indices
    """The node of each level of the forest."""
    strengths: Strengths
    parametric: Indices
    """The coefficient of each parametric column."""
    parts: tuple[Part, ...]

    @property
    def width(self) -> int:
        return self.strengths.constraints.shape[1]

    @property
    def flat(self) -> list[int]:
        """The unpenalised coefficients, in the order of the formula."""
        return np.concatenate([self.parametric, *(part.flat for part in self.parts)]).tolist()

    def matrix(self, columns: Columns, variables: Variables) -> Matrix:
        return self._assemble(columns, [smooth.block(variables) for smooth in self.smooths])

    def _assemble(self, columns: Columns, blocks: Sequence[Block]) -> Matrix:
        rows, k = columns.rows, self.strengths.ridge.shape[1]
        dense = [
            (x - centre)[:, None]
            for (_, x), centre in zip(columns.dense, self.centres, strict=True)
        ]
        sparse = [
            Block([Strip(np.maximum(codes, 0), (values * (codes >= 0))[:, None])], width, None)
            for _, width, codes, values in columns.coded
        ]
        grouped: list[Strip] = []
        for smooth, block in zip(self.smooths, blocks, strict=True):
            if smooth.storage == "forest":
                grouped += block.strips
            elif _is_dense(smooth):
                dense.append(block.strips[0].values)
            else:
                sparse.append(block)
        forest = Strip.dense(np.zeros((rows, 0)))
        if grouped:
            values = np.ascontiguousarray(np.hstack([strip.values for strip in grouped]))
            forest = Strip(self.nodes[grouped[0].starts] * k, values)
        own = Strip.dense(np.hstack([np.zeros((rows, 0)), *dense]))
        return Matrix(own, sparse, forest, len(self.strengths.parents) * k)


def _is_dense(smooth: Smooth) -> bool:
    return smooth.storage == "dense" and not smooth.spec.by_levels


def _forest_members(specs: Sequence[SmoothSpec]) -> list[SmoothSpec]:
    """The terms on the one factor that has the most coefficients."""
    sharing: dict[tuple[object, ...], list[SmoothSpec]] = {}
    for spec in specs:
        if (levels := spec.levels) and spec.size <= MAX_CHANNELS * levels.size:
            margin_spec = spec.term.margins[spec.margins.index(levels)]
            sharing.setdefault((margin_spec.labels, margin_spec.basis), []).append(spec)
    best = max(sharing.values(), key=lambda members: sum(x.size for x in members), default=[])
    return best if sum(spec.size for spec in best) >= LEAST_FOREST else []


def _forest(members: Sequence[SmoothSpec]) -> tuple[Indices, Floats, Indices]:
    """Each node's parent and stiffness, and the node of each level."""
    levels = members[0].levels if members else None
    if levels is None or not isinstance(tree := levels.penalty, Tree):
        count = levels.size if levels else 0
        return np.full(count, -1, np.int64), np.zeros(count), np.arange(count)
    # A branch of no length joins its ends, and the root is zero.
    kept = np.append(False, tree.lengths[1:] > 0)
    same = np.where(kept, np.arange(len(kept)), tree.parents)
    while (same != same[same]).any():
        same = same[same]
    number = (np.cumsum(kept) - 1)[same]
    return number[tree.parents[kept]], tree.height / tree.lengths[kept], number[tree.tip_nodes]


def _selecting(smooth: Smooth) -> Smooth:
    """With one more penalty, on whatever the others leave free."""
    flat = 1.0 * ~smooth.strengths.any(axis=0)
    if smooth.storage == "forest" or smooth.spec.term.fixed or not flat.any():
        return smooth
    strengths = np.vstack([smooth.strengths, flat])
    return replace(smooth, strengths=strengths, branch=0 * strengths)


def _check_size(
    specs: Sequence[SmoothSpec], members: Sequence[SmoothSpec], columns: Columns
) -> None:
    sizes = {x: x.size * len(x.names) for x in specs if x not in members}
    free, in_forest = columns.width + sum(sizes.values()), sum(x.size for x in members)
    if free > MAX_FREE or free * in_forest > MAX_MIXED:
        raise InputError(
            f"the model has {free:,} coefficients beside the {in_forest:,} of its largest tree or "
            f"random effect; the limits are {MAX_FREE:,}, and {MAX_MIXED:,} for the product"
        )
    # The cross-products, the Hessian, its factor and its inverse.
    check_memory(f"{free:,} coefficients", 4, free, free + in_forest, remedy="lower a smooth's k")


def lay_out(
    columns: Columns,
    intercept: bool,
    specs: Sequence[SmoothSpec],
    variables: Variables,
    select: bool,
) -> tuple[Layout, Matrix]:
    """The layout, and the matrix of the rows that it is fitted to."""
    members = _forest_members(specs)
    parents, stiffness, nodes = _forest(members)
    _check_size(specs, members, columns)
    constructed = [
        construct_smooth(spec, variables, columns.rows, spec in members) for spec in specs
    ]
    smooths = tuple(_selecting(smooth) if select else smooth for smooth, _ in constructed)
    parametric = np.zeros(columns.width, np.int64)
    parametric[[position for position, _ in columns.dense]] = np.arange(len(columns.dense))
    firsts, free, k = {}, len(columns.dense), 0
    for smooth in filter(_is_dense, smooths):
        firsts[smooth], free = free, free + smooth.width
    for first, width, _, _ in columns.coded:
        parametric[first : first + width], free = free + np.arange(width), free + width
    for smooth in (x for x in smooths if not _is_dense(x)):
        if smooth.storage == "forest":
            firsts[smooth], k = k, k + smooth.width
        else:
            firsts[smooth], free = free, free + smooth.width * len(smooth.spec.names)
    count = sum(len(smooth.strengths) * len(smooth.spec.names) for smooth in smooths)
    diagonal, (ridge, branch) = np.zeros((count, free)), np.zeros((2, count, k))
    parts, constraints, done = [], [np.zeros((0, free + len(parents) * k))], 0
    for smooth in smooths:
        for copy, name in enumerate(smooth.spec.names):
            own = firsts[smooth] + copy * smooth.width + np.arange(smooth.width)
            rows = slice(done, done := done + len(smooth.strengths))
            if smooth.storage == "forest":
                ridge[rows, own], branch[rows, own] = smooth.strengths, smooth.branch
                own, flat = (free + nodes[:, None] * k + own).ravel(), own[:0]
            else:
                diagonal[rows, own], flat = smooth.strengths, own[~smooth.strengths.any(axis=0)]
            constraints.append(np.zeros((len(smooth.constraints), constraints[0].shape[1])))
            constraints[-1][:, own] = smooth.constraints
            parts.append(Part(name, smooth, copy, own, range(rows.start, rows.stop), flat))
    is_level = np.bincount(nodes, minlength=len(parents)) > 0
    strengths = Strengths(
        diagonal, ridge, branch, parents, stiffness, is_level, np.vstack(constraints)
    )
    centres = np.array(
        [x.mean() if intercept and position else 0.0 for position, x in columns.dense]
    )
    layout = Layout(smooths, centres, nodes, strengths, parametric, tuple(parts))
    return layout, layout._assemble(columns, [block for _, block in constructed])
