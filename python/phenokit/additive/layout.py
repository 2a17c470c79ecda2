"""Where each term's coefficients and penalties lie among those of the whole model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phenokit.additive.margins import Groups
from phenokit.additive.matrix import Matrix
from phenokit.additive.smooths import Smooth, SmoothSpec, construct_smooth
from phenokit.additive.terms import Variables
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Block, Columns, Strip
from phenokit.model import MAX_COEFFICIENTS, Penalties
from phenokit.runtime import check_memory
from phenokit.tree import Tree

LEAST_FOREST = 60
"""With fewer coefficients, dense algebra is as quick."""
MAX_FREE = 12_000
MAX_CHANNELS = 1000
MAX_MIXED = 200_000_000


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
    def groups(self) -> list[str]:
        """The columns whose levels it is a random effect of."""
        bases = (x.basis for x in self.smooth.margins if isinstance(x.basis, Groups))
        return [self.smooth.spec.term.column(label) for basis in bases for label in basis.labels]

    @property
    def grouping(self) -> str | None:
        """Their name as one factor, if there are any."""
        return ":".join(self.groups) or None

    @property
    def size(self) -> int:
        return len(self.columns) - len(self.unseen) - len(self.smooth.constraints)


@dataclass(frozen=True, eq=False)
class Layout:
    """The parametric columns come first, then the smooths in the formula's order, then a forest."""

    smooths: tuple[Smooth, ...]
    centres: Floats
    """Taken from the parametric columns, which keeps a year and its square apart."""
    nodes: Indices
    """The node of each level of the forest."""
    penalties: Penalties
    parts: tuple[Part, ...]

    @property
    def width(self) -> int:
        return self.penalties.constraints.shape[1]

    @property
    def parametric(self) -> Indices:
        return np.arange(len(self.centres))

    @property
    def flat(self) -> list[int]:
        """The unpenalised coefficients, in the order of the formula."""
        return np.concatenate([self.parametric, *(part.flat for part in self.parts)]).tolist()

    def matrix(
        self,
        columns: Columns,
        variables: Variables,
        excluded: Collection[Part] = (),
        factors: Mapping[Smooth, Floats] | None = None,
    ) -> Matrix:
        """The columns of the `excluded` parts are zero, and need no variables. `factors` multiply
        the rows of some smooths."""
        blocks: list[Block | None] = []
        for smooth in self.smooths:
            kept = np.array([part not in excluded for part in self.parts if part.smooth is smooth])
            block = smooth.block(variables) if kept.any() else None
            if block and factors and smooth in factors:
                strips = [
                    x._replace(values=x.values * factors[smooth][:, None]) for x in block.strips
                ]
                block = block._replace(strips=strips)
            blocks.append(
                block.masked(kept.repeat(smooth.width)) if block and not kept.all() else block
            )
        return self._assemble(columns, blocks)

    def _assemble(self, columns: Columns, blocks: Sequence[Block | None]) -> Matrix:
        free, k = self.penalties.diagonal.shape[1], self.penalties.ridge.shape[1]
        dense = [(at, x - self.centres[at] if self.centres[at] else x) for at, x in columns.dense]
        placed, first, channels, levels = list(columns.blocks), columns.width, [], None
        for smooth, block in zip(self.smooths, blocks, strict=True):
            if smooth.storage != "forest":
                placed += [(first, block)] if block else []
                first += smooth.width * len(smooth.spec.names)
            elif block:
                levels = block.strips[0].starts
                channels += [strip.values for strip in block.strips]
            else:
                channels.append(np.zeros((columns.rows, smooth.width)))
        if levels is not None:
            forest = Strip(self.nodes[levels] * k, np.ascontiguousarray(np.hstack(channels)))
            placed.append((free, Block([forest], self.width - free, None)))
        return Matrix(Columns(columns.rows, self.width, dense, placed, columns.offset), free)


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
    specs: Sequence[SmoothSpec], members: Sequence[SmoothSpec], columns: Columns, mixed: bool
) -> None:
    sizes = {x: x.size * len(x.names) for x in specs if x not in members}
    free, in_forest = columns.width + sum(sizes.values()), sum(x.size for x in members)
    if mixed and free > MAX_COEFFICIENTS:
        raise InputError(
            f"the model has {free:,} coefficients, and the limit beside terms such as (1 | g) is "
            f"{MAX_COEFFICIENTS:,}; write the smooths of factors as such terms too, with cov= for "
            'a tree, or write all of them as s(g, bs="re")'
        )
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
    mixed: bool,
) -> tuple[Layout, Matrix]:
    """The layout, and the matrix of the rows that it is fitted to.

    The solver of a model that is `mixed`, with random terms, has no forest.
    """
    members = [] if mixed else _forest_members(specs)
    _check_size(specs, members, columns, mixed)
    constructed = [
        construct_smooth(spec, variables, columns.rows, spec in members) for spec in specs
    ]
    smooths = tuple(_selecting(smooth) if select else smooth for smooth, _ in constructed)
    centres = np.zeros(columns.width)
    for position, values in columns.dense[1:] if intercept else ():
        centres[position] = values.mean()
    layout = arranged(smooths, centres)
    return layout, layout._assemble(columns, [block for _, block in constructed])


def arranged(smooths: tuple[Smooth, ...], centres: Floats) -> Layout:
    """The layout of some smooths, after the parametric columns that have these centres."""
    parents, stiffness, nodes = _forest([x.spec for x in smooths if x.storage == "forest"])
    firsts, free, k = {}, len(centres), 0
    for smooth in smooths:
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
    penalties = Penalties(
        diagonal, ridge, branch, parents, stiffness, is_level, np.vstack(constraints)
    )
    return Layout(smooths, centres, nodes, penalties, tuple(parts))
