"""The bases of one variable, or of one group of variables, with their penalties."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any, Protocol

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.fields import flat_directions, level_positions
from phenokit.additive.terms import FULL, RADIAL, MarginSpec, Variables, factor, numbers
from phenokit.data import Floats, Indices, as_floats, match_ids
from phenokit.errors import InputError, listing
from phenokit.formula import Strip
from phenokit.model import group_positions
from phenokit.structure import Penalty
from phenokit.tree import Tree

MAX_KNOTS = 2000
MAX_DENSE_LEVELS = 10_000


class Basis(Protocol):
    @property
    def width(self) -> int:
        """The number of functions."""

    def strip(self, variables: Variables) -> Strip:
        """Their values."""


@dataclass(frozen=True, eq=False)
class Splines:
    label: str
    knots: list[float]
    degree: int
    cyclic: bool

    @property
    def width(self) -> int:
        return len(self.knots) - self.degree - 1

    def strip(self, variables: Variables) -> Strip:
        x = numbers(variables, self.label)
        starts, values = _core.b_splines(x, self.knots, self.degree, self.cyclic)
        return Strip(starts, values.reshape(len(x), -1))


@dataclass(frozen=True, eq=False)
class Radial:
    """Weighted sums of a kernel about some knots, and then monomials, as the core made them."""

    labels: tuple[str, ...]
    width: int
    parts: _core._Radial

    def strip(self, variables: Variables) -> Strip:
        return Strip.dense(_core.radial_columns(self.parts, _points(variables, self.labels)))


@dataclass(frozen=True, eq=False)
class Levels:
    """Indicators of the levels of a fixed factor."""

    label: str
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def strip(self, variables: Variables) -> Strip:
        own, sides = factor(variables, self.label), (repr(self.label), "the fit")
        codes = match_ids(own.labels, self.levels, sides, remedy="Use the fitted levels.")
        return Strip(codes[own.codes], np.ones((len(own), 1)))


@dataclass(frozen=True, eq=False)
class Groups:
    """Indicators of exchangeable levels. The last stands for any that the fit has not seen."""

    labels: tuple[str, ...]
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels) + 1

    def strip(self, variables: Variables) -> Strip:
        own = factor(variables, *self.labels)
        codes = np.array(group_positions(own, self.levels), np.int64)
        return Strip(codes[own.codes], np.ones((len(own), 1)))


@dataclass(frozen=True, eq=False)
class Field:
    """Indicators of all the levels that a penalty knows."""

    label: str
    source: Tree | Penalty

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.source.tips if isinstance(self.source, Tree) else self.source.levels

    @cached_property
    def shared(self) -> Indices:
        """Each level's function. Tips at zero distance share one, and those at the root have -1."""
        if not isinstance(tree := self.source, Tree):
            return np.arange(len(self.levels))
        anchors = _core.tree_anchors((tree.parents, tree.lengths))[tree.tip_nodes]
        _, firsts, groups = np.unique(anchors, return_index=True, return_inverse=True)
        leads = (firsts[groups] == np.arange(len(anchors))) & (anchors > 0)
        return np.where(anchors > 0, (np.cumsum(leads) - 1)[firsts[groups]], -1)

    @property
    def width(self) -> int:
        return int(self.shared.max()) + 1

    def precision(self) -> Floats:
        """The whole penalty, among its functions."""
        if isinstance(self.source, Tree):
            return Margin(self, None, distinct_tips(self.source, self.shared))._matrix()
        return self.source.values

    def positions(self, variables: Variables) -> Indices:
        """Each row's place among the levels."""
        own = factor(variables, self.label)
        return level_positions(own.levels, self.source, self.label)[own.codes]

    def strip(self, variables: Variables) -> Strip:
        codes = self.shared[self.positions(variables)]
        return Strip(np.maximum(codes, 0), (codes >= 0)[:, None].astype(float))


@dataclass(frozen=True, eq=False)
class Margin:
    """A basis times a transform. The penalty is a matrix, its diagonal, or a tree's precision."""

    basis: Basis
    transform: Floats | None
    penalty: Floats | Tree
    null: int = 0

    @property
    def size(self) -> int:
        return self.basis.width if self.transform is None else self.transform.shape[1]

    def values(self, variables: Variables) -> Floats:
        return self.basis.strip(variables).times(self.basis.width, self.transform)

    def _matrix(self) -> Floats:
        if not isinstance(self.penalty, Tree):
            return self.penalty if self.penalty.ndim == 2 else np.diag(self.penalty)
        if self.size > MAX_DENSE_LEVELS:
            raise InputError(
                f"this needs the tree as a matrix, for up to {MAX_DENSE_LEVELS:,} tips; "
                "smooth the species at full rank and without by=, or prune the tree"
            )
        tree = self.penalty
        core = _core.TreeCovariance(
            (tree.parents, tree.lengths), tree.tip_nodes, np.ones(len(tree))
        )
        return core.precision() * tree.height

    @property
    def norm(self) -> float:
        """The penalty's largest absolute column sum."""
        if not isinstance(self.penalty, Tree) and self.penalty.ndim == 1:
            return float(self.penalty.max())
        return float(np.abs(self._matrix()).sum(axis=0).max())

    @property
    def _parts(self) -> _core._MarginIn:
        return self.transform, self._matrix(), self.null, isinstance(self.basis, Radial)

    def diagonalised(self) -> Margin:
        """After the rotation that makes the penalty diagonal, with its null space last."""
        if not isinstance(self.penalty, Tree) and self.penalty.ndim == 1:
            return self
        return Margin(self.basis, *_core.margin_diagonalised(self._parts))

    def centred(self, variables: Variables) -> Margin:
        """Restricted to functions that sum to zero over the rows."""
        sums = self.values(variables).sum(axis=0)
        return Margin(self.basis, *_core.margin_centred(self._parts, sums))

    def by_values(self, label: str, x: Floats) -> Margin:
        """With the values at evenly spaced points as its coefficients, if that is stable."""
        values = self.values({label: np.linspace(x.min(), x.max(), self.size)})
        return Margin(self.basis, *_core.margin_by_values(self._parts, values))

    def whitened(self, variables: Variables, orthogonal: bool) -> Margin:
        """With a unit penalty, on columns that may be made `orthogonal` over the rows."""
        values = self.values(variables)
        return Margin(self.basis, *_core.margin_whitened(self._parts, values, orthogonal))


def _points(variables: Variables, labels: tuple[str, ...]) -> Floats:
    return np.column_stack([numbers(variables, label) for label in labels])


def _size(
    spec: MarginSpec,
    default: int,
    least: int,
    distinct: int,
    term: str,
    what: str = "distinct values",
) -> int:
    size = distinct if spec.size == FULL else int(spec.size or default)
    variable = ", ".join(spec.labels)
    if size > distinct or distinct < least:
        remedy = f"set k={distinct} or less" if distinct >= least else "use it as an ordinary term"
        raise InputError(
            f"{term} has k={size}, but {variable} has only {distinct} {what}; {remedy}"
        )
    if size < least:
        raise InputError(f'{term} has k={size}, but bs="{spec.basis}" needs at least k={least}')
    if size > MAX_KNOTS and not spec.discrete:
        raise InputError(f"{term} has k={size}; a spline has up to {MAX_KNOTS:,} functions")
    return size


def _distinct(x: Floats) -> Floats:
    ordered = np.sort(x)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]


def _spline(spec: MarginSpec, x: Floats, default: int, given: Any, term: str) -> Margin:
    (label,), distinct = spec.labels, _distinct(x)
    knots = np.zeros(0) if given is None else np.sort(as_floats(given, "the knots").ravel())
    if given is not None and not (
        len(knots) > 1 and np.isfinite(knots).all() and np.diff(knots).all()
    ):
        raise InputError(f"the knots of {label!r} must be two or more different, finite numbers")
    if len(knots) == 2 and (knots[0] > distinct[0] or knots[1] < distinct[-1]):
        raise InputError(
            f"{label!r} runs from {distinct[0]:g} to {distinct[-1]:g}, beyond the ends given as "
            "its knots; widen them"
        )
    cyclic = spec.basis in ("cc", "cp")
    if spec.basis in ("ps", "cp"):
        order, differences = map(int, (spec.orders * 2 or (2, 2))[:2])
        spare = 1 if cyclic else order + 2
        default = len(knots) - spare if len(knots) > 2 else default
        k = _size(spec, default, max(order + 2, differences + 1), len(distinct), term)
        low, high = (knots if len(knots) else distinct)[[0, -1]]
        even = _core.even_knots((low, high), k, order + 1, cyclic)
        if len(knots) > 2 and len(knots) != k + spare:
            raise InputError(f"{term} with k={k} needs 2 or {k + spare} knots; got {len(knots)}")
        places = knots.tolist() if len(knots) > 2 else even
        places, parts = _core.p_spline(places, order + 1, differences, cyclic)
        return Margin(Splines(label, places, order + 1, cyclic), *parts)
    if spec.orders not in ((), (2,)):
        raise InputError(f'{term} penalises second derivatives; for another m, use bs="tp" or "ps"')
    distinct = np.union1d(distinct, knots) if len(knots) == 2 else distinct
    k = _size(spec, len(knots) if len(knots) > 2 else default, 3 + cyclic, len(distinct), term)
    if len(knots) > 2 and len(knots) != k:
        raise InputError(f"{term} with k={k} needs 2 or {k} knots; got {len(knots)}")
    places = knots.tolist() if len(knots) > 2 else _core.quantile_knots(distinct, k)
    places, parts = _core.cubic_spline(places, cyclic)
    return Margin(Splines(label, places, 3, cyclic), *parts)


def _given_points(spec: MarginSpec, given: list[Any], term: str) -> Floats:
    columns = [np.zeros(0) if x is None else as_floats(x, "the knots").ravel() for x in given]
    if len({len(x) for x in columns}) > 1 or len(columns[0]) < 3 or not np.isfinite(columns).all():
        raise InputError(
            f"the knots of {term} are points, not ends: give three or more finite numbers, and "
            f"equally many, for each of {listing(spec.labels)}"
        )
    return np.column_stack(columns)


def _radial(
    spec: MarginSpec, variables: Variables, default: int | None, given: list[Any], term: str
) -> Margin:
    points, d = _points(variables, spec.labels), len(spec.labels)
    chosen = spec.basis != "tp" and any(x is not None for x in given)
    knots = _given_points(spec, given, term) if chosen else points
    if d == 1:
        knots = _distinct(knots[:, 0])[:, None]
    else:
        knots = knots[np.lexsort(knots.T)]
        knots = knots[np.append(True, np.diff(knots, axis=0).any(axis=1))]
    order = int(spec.orders[0]) if spec.orders else 0
    if spec.basis == "gp":
        null, usual = 1 + d * (order > 0), d + 1 + (10, 30, 100)[min(d, 3) - 1]
    else:
        if 2 * (order := order or (d + 1) // 2 + 1) <= d:
            raise InputError(f"{term} has {d} variables, so it needs m={d // 2 + 1} or more")
        null = comb(order + d - 1, d)
        usual = null + (8, 27, 100)[min(d, 3) - 1]
    what = "knots" if chosen else "distinct values"
    k = _size(spec, default or usual, null + 1, len(knots), term, what)
    if len(knots) > MAX_KNOTS:
        evenly = np.linspace(0, len(knots) - 1, MAX_KNOTS).round().astype(int)
        sample = np.random.default_rng(0).choice(len(knots), MAX_KNOTS, replace=False)
        knots = knots[evenly if d == 1 else sample]
    try:
        if spec.basis == "gp":
            _, reach, power = spec.orders
            kernel = _correlation(abs(order), power)
            basis, parts = _core.gaussian_process(
                points, knots, k, kernel, reach or None, order > 0
            )
        else:
            basis, parts = _core.thin_plate(points, knots, k, order, spec.basis == "ts")
    except InputError as error:
        raise InputError(f"in {term}, {error}") from None
    return Margin(Radial(spec.labels, k, basis), *parts)


def _correlation(number: int, power: float) -> tuple[str, float]:
    """By mgcv's number. The exponential is the roughest of Matérn's."""
    if number == 1:
        return "spherical", 0
    return ("power exponential", power) if number == 2 and power != 1 else ("matern", number - 2)


def distinct_tips(tree: Tree, shared: Indices) -> Tree:
    """With the first tip of each function alone. Unlike `drop`, this keeps the root in place."""
    if shared[-1] == len(tree) - 1:
        return tree
    anchors = _core.tree_anchors((tree.parents, tree.lengths))
    nodes, (functions, firsts) = np.arange(len(anchors)), np.unique(shared, return_index=True)
    needed, kept = np.isin(nodes, tree.tip_nodes[firsts[functions >= 0]]), np.ones(len(nodes), bool)
    while (bare := kept & ~needed & ~np.isin(nodes, tree.parents[kept])).any():
        kept &= ~bare
    parents, lengths = (np.cumsum(kept) - 1)[tree.parents], tree.lengths * (anchors == nodes)
    return Tree(parents[kept], lengths[kept], tuple(tree.labels[i] for i in nodes[kept]))


def level_counts(margin: Margin, variables: Variables) -> Floats:
    """How many rows each of a field's functions has."""
    codes, values = margin.basis.strip(variables)
    return np.bincount(codes, values[:, 0], margin.basis.width).astype(float)


def _field(
    spec: MarginSpec, basis: Field, variables: Variables, default: int | None, term: str
) -> Margin:
    if isinstance(source := basis.source, Tree):
        if basis.width < 2:
            raise InputError(
                f"the tree of {term} has its tips at zero distance from each other or from the "
                "root; correct its branch lengths"
            )
        margin = Margin(basis, None, distinct_tips(source, basis.shared))
    else:
        flat = flat_directions(source, basis.label)
        margin = Margin(basis, None, source.values, flat.shape[1])
        observed = flat[level_counts(margin, variables) > 0]
        seen, axes = linalg.eigh(observed.T @ observed) if margin.null else (flat[0], flat[:0])
        loose = np.abs(flat @ axes[:, seen < 1e-12]).max(axis=1, initial=0) > 1e-6
        if loose.any():
            names = [basis.levels[i] for i in np.flatnonzero(loose)]
            raise InputError(
                f"the penalty of {basis.label!r} does not tie {listing(names)} to enough observed "
                "levels, so they cannot be predicted; link them, or leave them out"
            )
    whole = min(max(default or basis.width, margin.null + 1), basis.width)
    what = "levels in its penalty" if basis.width == len(basis.levels) else "distinct tips"
    if (k := _size(spec, whole, margin.null + 1, basis.width, term, what)) == basis.width:
        return margin
    return Margin(basis, *_core.margin_reduced(margin._parts, level_counts(margin, variables), k))


def make_margin(
    spec: MarginSpec, variables: Variables, given: list[Any], tensor: bool, term: str
) -> Margin:
    """`given` has each variable's penalty or its knots, if it has any."""
    default = 5 ** len(spec.labels) if tensor else None
    if spec.basis in ("re", "sz"):
        levels = factor(variables, *spec.labels).labels
        if len(levels) < 2:
            raise InputError(f"{term} has only one group, {listing(levels)}; remove it")
        basis = (
            Groups(spec.labels, levels) if spec.basis == "re" else Levels(spec.labels[0], levels)
        )
        return Margin(basis, None, np.ones(basis.width))
    if spec.basis == "mrf":
        return _field(spec, Field(spec.labels[0], given[0]), variables, default, term)
    if spec.basis in RADIAL:
        return _radial(spec, variables, default, given, term)
    return _spline(spec, numbers(variables, spec.labels[0]), default or 10, given[0], term)
