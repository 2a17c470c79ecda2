"""A smooth as a product of margins, rotated so that all its penalties are diagonal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.margins import (
    Field,
    Groups,
    Levels,
    Margin,
    Splines,
    level_counts,
    make_margin,
)
from phenokit.additive.matrix import Matrix, row_products
from phenokit.additive.terms import TENSORS, SmoothTerm, Variables, factor, numbers
from phenokit.data import Floats, Indices, match_ids
from phenokit.errors import InputError
from phenokit.formula import MAX_ENTRIES, Block, Strip
from phenokit.tree import Tree

SMALL_MATRIX = 100_000
"""With fewer entries, dense columns are quicker than strips."""
NARROW = 100
"""Up to this many columns, one product is quicker than picking them apart."""

Storage = Literal["dense", "sparse", "forest"]


@dataclass(frozen=True, eq=False)
class SmoothSpec:
    """A term's margins, in the parameters that define its penalties."""

    term: SmoothTerm
    margins: tuple[Margin, ...]
    by_levels: tuple[str, ...]
    baseline: bool
    """Whether the first level of `by` goes without a smooth, as an ordered factor's does."""
    centred: bool = True
    """False lifts any constraint that it sum to zero."""

    @classmethod
    def of(
        cls,
        term: SmoothTerm,
        variables: Variables,
        fields: Mapping[str, Any],
        knots: Mapping[str, Any],
        ordered: bool,
    ) -> SmoothSpec:
        margins, tensor = [], term.kind in TENSORS
        for margin_spec in term.margins:
            label, source = margin_spec.labels[0], fields if margin_spec.discrete else knots
            given = [source.get(x, source.get(term.column(x))) for x in margin_spec.labels]
            if margin_spec.basis == "mrf" and given[0] is None:
                raise InputError(
                    f'{term.name} needs a penalty, as in penalties={{"{label}": tree}} '
                    f'or {{"{label}": pk.random_walk(levels)}}'
                )
            margin = make_margin(margin_spec, variables, given, tensor, term.name)
            if term.kind == "ti" and not can_be_forest(margin):
                margin = margin.centred(variables)
            curve = len(margin_spec.labels) == 1 and not margin_spec.discrete
            if term.kind in ("te", "ti") and curve and margin_spec.basis not in ("cr", "cc"):
                margin = margin.by_values(label, numbers(variables, label))
            if term.kind in ("fs", "t2") and not can_be_forest(margin):
                margin = margin.whitened(variables, orthogonal=term.kind == "fs")
            margins.append(margin)
        if term.fixed and any(x.basis in ("re", "mrf") for x in term.margins):
            raise InputError(f"{term.name} needs its penalty; without one, use an ordinary factor")
        levels = factor(variables, str(term.by)).labels if term.by_factor else ()
        return cls(term, tuple(margins), levels, ordered and len(levels) > 1)

    @property
    def size(self) -> int:
        return prod(margin.size for margin in self.margins)

    @property
    def names(self) -> list[str]:
        """One for each level of a factor `by`."""
        name = self.term.name if self.term.by is None else f"{self.term.name}:{self.term.by}"
        return [name + level for level in self.by_levels[self.baseline :] or [""]]

    @property
    def levels(self) -> Margin | None:
        """The margin whose levels could be the nodes of a forest."""
        found = [margin for margin in self.margins if can_be_forest(margin)]
        return max(found, key=lambda x: x.size) if found and not self.by_levels else None

    @property
    def sums_to_zero(self) -> bool:
        random = any(margin_spec.basis == "re" for margin_spec in self.term.margins)
        # A t2 gives up an unpenalised direction, if it has one.
        flat = self.term.kind == "t2" and all(margin.null for margin in self.margins)
        free = random or self.term.multipliers or not self.centred
        return (flat or self.term.kind in ("s", "te")) and not free

    @property
    def is_known_covariance(self) -> bool:
        """Whether, uncentred, it is `(1 | g)` with a tree or kinship."""
        first, *others = self.margins
        return isinstance(first.basis, Field) and not (first.null or others)

    def divisors(self, variables: Variables) -> list[float]:
        """For each penalty, what mgcv divides it by: ‖S‖₁ / ‖X‖∞²."""
        sums: Any = prod(np.abs(numbers(variables, label)) for label in self.term.slopes)
        for margin in self.margins:
            if not can_be_forest(margin):
                sums = sums * np.abs(margin.values(variables)).sum(axis=1)
        norms = [margin.norm for margin in self.margins]
        each = penalty_factors(self.term, self.margins)
        return [prod(norms[i] for i in factors) / np.max(sums) ** 2 for factors in each]


def penalty_factors(term: SmoothTerm, margins: Sequence[Margin]) -> list[dict[int, Floats | Tree]]:
    """Each is a Kronecker product of these factors, with identities for the other margins."""
    first, *others = margins
    if term.kind == "fs":
        return [{0: x} for x in (first.penalty, *np.eye(first.size)[first.size - first.null :])]
    if term.kind == "sz":
        if all(x.size == 2 for x in others):
            # The curves differ only in sign, so their smoothing parameters could not be told apart.
            return [{0: first.penalty}]
        cells = product(*(np.eye(x.size) for x in others))
        return [dict(enumerate((first.penalty, *cell))) for cell in cells]
    if term.kind == "t2":
        # Each margin gives its penalised part or its null space; the first varies fastest.
        spaces = [
            [x.penalty, 1.0 * (np.arange(x.size) >= x.size - x.null)][: 1 + bool(x.null)]
            for x in reversed(margins)
        ]
        blocks = [dict(enumerate(reversed(block))) for block in product(*spaces)]
        return blocks[:-1] if all(x.null for x in margins) else blocks
    return [{i: margin.penalty} for i, margin in enumerate(margins)]


def can_be_forest(margin: Margin) -> bool:
    return isinstance(margin.basis, Groups) or isinstance(margin.penalty, Tree)


@dataclass(frozen=True, eq=False)
class Centring:
    """A sum to zero, kept by giving up the one unpenalised direction that has a sum.

    That is the first column of `rotation`, and the others are those that remain. The penalised
    coefficients stay as they are, and so their penalties stay diagonal.
    """

    penalised: Indices
    flat: Indices
    rotation: Floats
    shift: Floats

    def __call__(self, columns: Floats) -> Floats:
        if len(columns) > columns.shape[1] <= NARROW:
            return _core.matmul(columns, self(np.eye(columns.shape[1])))
        rotated = columns[:, self.flat] @ self.rotation
        return np.hstack([columns[:, self.penalised] - rotated[:, :1] * self.shift, rotated[:, 1:]])


@dataclass(frozen=True, eq=False)
class Smooth:
    """In a forest the last margin is the levels, and the strengths are those of one level."""

    spec: SmoothSpec
    storage: Storage
    margins: tuple[Margin, ...]
    strengths: Floats
    """One row a penalty, and one column a coefficient."""
    branch: Floats
    """The same along the branches of a forest."""
    constraints: Floats
    centring: Centring | None = None
    transform: Floats | None = None

    @property
    def width(self) -> int:
        return self.strengths.shape[1]

    def _raw(self, variables: Variables) -> Block:
        """Before centring, slopes and `by`."""
        if self.storage != "sparse":
            inner = self.margins[: -1 if self.storage == "forest" else None]
            levels = self.margins[-1].basis.strip(variables) if inner != self.margins else None
            parts = [margin.values(variables) for margin in inner]
            values = row_products(parts, len(parts[0] if levels is None else levels.values))
            if levels is not None and not levels.values.all():
                values = values * levels.values
            strip = Strip.dense(values) if levels is None else Strip(levels.starts, values)
            return Block([strip], values.shape[1], None)
        *outer, (last, raw) = (_strip(margin, variables) for margin in self.margins)
        strips = [last]
        for own, width in reversed(outer):
            strips = [
                Strip((own.firsts + i) * raw + strip.firsts, own.values[:, [i]] * strip.values)
                for i in range(own.values.shape[1])
                for strip in strips
            ]
            raw *= width
        return Block(strips, raw, None)

    def _with_by(self, raw: Block, variables: Variables) -> Block:
        spec, strips, width, transform = self.spec, raw.strips, raw.raw, self.transform
        if self.storage == "dense" and self.centring:
            strips, width = [Strip.dense(self.centring(strips[0].values))], self.width
        factors = [numbers(variables, label) for label in spec.term.multipliers]
        if spec.by_levels:
            own, sides = factor(variables, str(spec.term.by)), (repr(spec.term.by), "the fit")
            known = match_ids(own.labels, spec.by_levels, sides, remedy="Use the fitted levels.")
            codes, copies = known[own.codes] - spec.baseline, len(spec.names)
            factors += [(codes >= 0).astype(float)] * spec.baseline
            strips = [Strip(x.firsts + np.maximum(codes, 0) * width, x.values) for x in strips]
            width *= copies
            transform = (
                None if transform is None else np.kron(np.eye(copies), transform).astype(float)
            )
        for values in factors:
            strips = [Strip(x.starts, x.values * values[:, None]) for x in strips]
        return Block(strips, width, transform)

    def block(self, variables: Variables) -> Block:
        """Its columns. In a forest, the starts are the rows' levels."""
        return self._with_by(self._raw(variables), variables)


def _is_wide(margin: Margin) -> bool:
    """Whether it keeps only a few combinations of its functions."""
    return margin.basis.width > margin.size + 4


def _strip(margin: Margin, variables: Variables) -> tuple[Strip, int]:
    if _is_wide(margin):
        return Strip.dense(margin.values(variables)), margin.size
    return margin.basis.strip(variables), margin.basis.width


def sparse_transform(margins: Sequence[Margin]) -> Floats | None:
    """From the product of the margins' strips to the product of the margins."""
    if all(x.transform is None or _is_wide(x) for x in margins):
        return None
    parts: list[Any] = [
        np.eye(x.size) if x.transform is None or _is_wide(x) else x.transform for x in margins
    ]
    return np.asarray(reduce(np.kron, parts))


def _entries(margin: Margin) -> int:
    """How many a row has."""
    if isinstance(margin.basis, Splines):
        return margin.basis.degree + 1
    narrow = isinstance(margin.basis, Groups | Field | Levels) and not _is_wide(margin)
    return 1 if narrow else margin.size


def _strengths(spec: SmoothSpec, margins: list[Margin], order: list[int]) -> tuple[Floats, Floats]:
    """On the squares of the coefficients, and along branches. `order` may leave out the levels."""
    each = [] if spec.term.fixed else penalty_factors(spec.term, margins)
    strengths, branch = np.zeros((2, len(each), prod(margins[i].size for i in order)))
    for row, factors in enumerate(each):
        parts: list[Any] = [factors.get(i, np.ones(margins[i].size)) for i in order]
        values = reduce(np.multiply.outer, parts, np.ones(1)).ravel()
        on_tree = any(isinstance(x, Tree) for x in factors.values())
        (branch if on_tree else strengths)[row] = values
    return strengths, branch


def _in_forest(spec: SmoothSpec, variables: Variables) -> tuple[Smooth, Block]:
    levels = spec.levels
    assert levels is not None
    margins = [x if x is levels else _diagonalised(spec, x, variables) for x in spec.margins]
    order = [i for i, margin in enumerate(margins) if margin is not levels]
    strengths, branch = _strengths(spec, margins, order)
    ordered, k = (*(margins[i] for i in order), levels), strengths.shape[1]
    smooth = Smooth(spec, "forest", ordered, strengths, branch, np.zeros((0, levels.size * k)))
    raw = smooth._raw(variables)
    ((codes, values),) = raw.strips
    if spec.sums_to_zero:
        sums = Matrix.of(Block([Strip(codes * k, values)], levels.size * k, None)).column_sums()
        smooth = replace(smooth, constraints=sums[None])
    elif spec.term.kind == "ti" and isinstance(levels.penalty, Tree):
        counts = level_counts(levels, variables)
        smooth = replace(smooth, constraints=np.kron(counts, np.eye(k)).astype(float))
    return smooth, smooth._with_by(raw, variables)


def _diagonalised(spec: SmoothSpec, margin: Margin, variables: Variables) -> Margin:
    uncentred = spec.term.kind == "ti" and isinstance(margin.penalty, Tree)
    return (margin.centred(variables) if uncentred else margin).diagonalised()


def _centred(smooth: Smooth, sums: Floats) -> Smooth:
    penalised = smooth.strengths.any(axis=0)
    kept, flat = np.flatnonzero(penalised), np.flatnonzero(~penalised)
    if np.linalg.norm(sums[flat]) <= 1e-8 * np.linalg.norm(sums):
        return replace(smooth, constraints=(sums * penalised)[None])
    # Each other direction is centred in turn, so that one which an earlier term has can go whole.
    pivot, axes = np.abs(sums[flat]).argmax(), np.eye(len(flat))
    axes[pivot] -= sums[flat] / sums[flat[pivot]]
    rotation, length = linalg.qr(np.column_stack([sums[flat], np.delete(axes, pivot, axis=1)]))
    centring = Centring(kept, flat, rotation, sums[kept] / length[0, 0])
    return _restricted(smooth, centring, np.zeros((0, len(kept))))


def _deviations(smooth: Smooth) -> Smooth:
    """With curves that sum to zero over each factor's levels: by contrasts in their unpenalised
    parts, and elsewhere by constraints, under which the penalties stay diagonal."""
    *factors, curve = smooth.margins
    each: list[Any] = [np.vstack([np.eye(x.size - 1), -np.ones(x.size - 1)]) for x in factors]
    contrasts, penalised = reduce(np.kron, each), np.asarray(smooth.strengths.any(axis=0))
    kept, flat, rank = (
        np.flatnonzero(penalised),
        np.flatnonzero(~penalised),
        penalised[: curve.size].sum(),
    )
    sums = linalg.qr(contrasts, complete=True)[0][:, contrasts.shape[1] :].T
    rotation = np.column_stack([np.zeros(len(flat)), np.kron(contrasts, np.eye(curve.size - rank))])
    centring = Centring(kept, flat, rotation, np.zeros(len(kept)))
    return _restricted(smooth, centring, np.kron(sums, np.eye(rank)))


def _restricted(smooth: Smooth, centring: Centring, constraints: Any) -> Smooth:
    """`constraints` are on the penalised coefficients, which now come first."""
    flat, transform = centring.rotation.shape[1] - 1, smooth.transform
    strengths, constraints = (
        np.hstack([x, np.zeros((len(x), flat))])
        for x in (smooth.strengths[:, centring.penalised], constraints)
    )
    if smooth.storage == "sparse":
        transform = centring(np.eye(smooth.width) if transform is None else transform)
    parts = strengths, 0 * strengths, constraints, centring, transform
    return Smooth(smooth.spec, smooth.storage, smooth.margins, *parts)


def construct_smooth(
    spec: SmoothSpec, variables: Variables, rows: int, forest: bool
) -> tuple[Smooth, Block]:
    """The smooth, and its columns on the rows that it is fitted to."""
    sparse = 2 * prod(map(_entries, spec.margins)) <= spec.size and rows * spec.size > SMALL_MATRIX
    entries = prod(map(_entries, spec.margins)) if sparse else spec.size
    if rows * (spec.size // spec.levels.size if forest and spec.levels else entries) > MAX_ENTRIES:
        raise InputError(f"{spec.term.name} would have over {MAX_ENTRIES:,} entries; lower its k")
    if forest:
        return _in_forest(spec, variables)
    margins = [_diagonalised(spec, margin, variables) for margin in spec.margins]
    order = sorted(range(len(margins)), key=lambda i: _entries(margins[i]))
    strengths, branch = _strengths(spec, margins, order)
    ordered = tuple(margins[i] for i in order)
    transform = sparse_transform(ordered) if sparse else None
    none = np.zeros((0, strengths.shape[1]))
    smooth = Smooth(
        spec, "sparse" if sparse else "dense", ordered, strengths, branch, none, None, transform
    )
    raw = smooth._raw(variables)
    if spec.sums_to_zero:
        sums = Matrix.of(raw).column_sums()
        smooth = _centred(
            smooth, sums if transform is None else _core.matmul(sums[None], transform)[0]
        )
    elif spec.term.kind == "sz":
        smooth = _deviations(smooth)
    return smooth, smooth._with_by(raw, variables)
