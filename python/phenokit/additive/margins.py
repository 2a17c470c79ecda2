"""The bases of one variable, or of one group of variables, with their penalties."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from math import comb
from typing import Any, Protocol

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.fields import Penalty, flat_directions, level_positions
from phenokit.additive.labels import group_positions
from phenokit.additive.matrix import Strip
from phenokit.additive.terms import FULL, MarginSpec, Variables, factor, numbers
from phenokit.data import Floats, Indices, as_floats
from phenokit.errors import InputError, listing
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
    knots: Floats
    degree: int = 3
    cyclic: bool = False

    @property
    def width(self) -> int:
        return len(self.knots) - self.degree - 1

    def strip(self, variables: Variables) -> Strip:
        x, start = numbers(variables, self.label), self.knots[0]
        x = start + (x - start) % (self.knots[-1] - start) if self.cyclic else x
        starts, values = _core.b_splines(x, self.knots.tolist(), self.degree)
        return Strip(starts, values.reshape(len(x), -1))


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Weighted sums of radial functions, and then monomials."""

    labels: tuple[str, ...]
    centre: Floats
    unit: float
    knots: Floats
    power: int
    weights: Floats
    exponents: Indices
    sizes: Floats

    @property
    def width(self) -> int:
        return self.weights.shape[1] + len(self.exponents)

    def strip(self, variables: Variables) -> Strip:
        points = (_points(variables, self.labels) - self.centre) / self.unit
        radial = _core.radial_sums(self.knots, self.power, points, self.weights)
        return Strip.dense(np.hstack([radial, _monomials(points, self.exponents) / self.sizes]))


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
        codes = np.array(group_positions(own.labels, self.levels), np.int64)
        return Strip(codes[own.codes], np.ones((len(own), 1)))


@dataclass(frozen=True, eq=False)
class Field:
    """Indicators of all the levels that a penalty knows."""

    label: str
    source: Tree | Penalty

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.source.tips if isinstance(self.source, Tree) else self.source.levels

    @property
    def width(self) -> int:
        return len(self.levels)

    def strip(self, variables: Variables) -> Strip:
        own = factor(variables, self.label)
        codes = level_positions(own.levels, self.source, self.label)
        return Strip(codes[own.codes], np.ones((len(own), 1)))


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

    def changed(self, change: Any, penalty: Any = None) -> Margin:
        """With new coefficients, which `change` turns into the old."""
        transform = change if self.transform is None else _core.matmul(self.transform, change)
        if penalty is None:
            penalty = _core.matmul(change.T, _core.matmul(self._matrix(), change))
        return replace(self, transform=transform, penalty=penalty)

    def diagonalised(self) -> Margin:
        """After the rotation that makes the penalty diagonal, with its null space last."""
        if not isinstance(self.penalty, Tree) and self.penalty.ndim == 1:
            return self
        strengths, axes = _core.symmetric_eigen(self._matrix())
        strengths = np.maximum(strengths, 1e-16 * strengths[0])
        strengths[self.size - self.null :] = 0
        if self.null > 1:
            # Rounding chose the null space's axes. These start with the constant instead.
            flat, width = axes[:, -self.null :], self.basis.width
            plate = isinstance(self.basis, ThinPlate)
            simplest = np.eye(width)[:, -self.null :] if plate else np.ones((width, 1))
            raw = flat if self.transform is None else self.transform @ flat
            flat[:] = flat @ np.linalg.qr(np.linalg.lstsq(raw, simplest)[0], "complete")[0]
        return self.changed(axes, strengths)

    def centred(self, variables: Variables) -> Margin:
        """Restricted to functions that sum to zero over the rows."""
        sums = self.values(variables).sum(axis=0)
        along = np.linalg.norm(
            self.diagonalised().values(variables).sum(axis=0)[self.size - self.null :]
        )
        complement = linalg.qr(sums[:, None], complete=True)[0][:, 1:]
        lost = bool(along > 1e-8 * np.linalg.norm(sums))
        return replace(self.changed(complement), null=self.null - lost)

    def by_values(self, label: str, x: Floats) -> Margin:
        """With the values at evenly spaced points as its coefficients, if that is stable."""
        values = self.values({label: np.linspace(x.min(), x.max(), self.size)})
        singular = linalg.svd(values)[1]
        return self.changed(linalg.inverse(values)) if singular[0] < 2e10 * singular[-1] else self

    def orthogonal(self, variables: Variables) -> Margin:
        """With a unit penalty on columns that are orthogonal to each other and to the null space,
        whose own columns start with the constant and have a mean square of 1."""
        rotated, rank = self.diagonalised(), self.size - self.null
        assert not isinstance(rotated.penalty, Tree)
        values = rotated.values(variables)
        flat = values[:, rank:]
        unit = np.linalg.inv(np.linalg.qr(flat, "r")) * len(flat) ** 0.5
        change = np.zeros((self.size, self.size))
        change[rank:, rank:] = unit
        change[:rank, :rank] = np.diag(rotated.penalty[:rank] ** -0.5)
        change[rank:, :rank] = (
            -unit @ (flat @ unit).T @ linalg.product(values, change[:, :rank]) / len(flat)
        )
        wiggly = linalg.product(values, change[:, :rank])
        squares, axes = _core.symmetric_eigen(linalg.product(wiggly.T, wiggly) / len(flat))
        change[:, :rank] = change[:, :rank] @ axes / squares[0] ** 0.5
        return rotated.changed(change, 1.0 * (np.arange(self.size) < rank))


def _points(variables: Variables, labels: tuple[str, ...]) -> Floats:
    return np.column_stack([numbers(variables, label) for label in labels])


def _monomials(points: Floats, exponents: Indices) -> Floats:
    columns = np.ones((len(exponents), len(points)))
    for column, powers in zip(columns, exponents.tolist(), strict=True):
        for x, power in zip(points.T, powers, strict=True):
            column *= x**power if power else 1
    return columns.T


def _size(spec: MarginSpec, default: int, least: int, distinct: int, term: str) -> int:
    size = distinct if spec.size == FULL else int(spec.size or default)
    what = "levels in its penalty" if spec.discrete else "distinct values"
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


def _quantiles(ordered: Floats, count: int) -> Floats:
    below, share = np.divmod(np.linspace(0, len(ordered) - 1, count), 1)
    lower, upper = (ordered[np.minimum(below.astype(int) + i, len(ordered) - 1)] for i in (0, 1))
    return lower + share * (upper - lower)


def _cubic(label: str, knots: Floats, cyclic: bool) -> Margin:
    """The natural or periodic cubic spline whose coefficients are its values at the knots."""
    gaps, k = np.diff(knots), len(knots)
    values = np.eye(k - cyclic)[np.arange(k) % (k - cyclic)]
    slopes = np.diff(values, axis=0) / gaps[:, None]
    # The slope is continuous at each inner knot, which determines the second derivatives there.
    inner = np.arange(1 - cyclic, k - 1)
    bends = values[:, inner]
    system = linalg.product(bends[:-1].T * gaps, bends[:-1] / 3 + bends[1:] / 6)
    system += linalg.product(bends[1:].T * gaps, bends[:-1] / 6 + bends[1:] / 3)
    jumps = slopes[inner] - slopes[inner - 1]
    solved = linalg.solve(system, jumps)
    second = linalg.product(bends, solved)
    first = np.vstack(
        [
            slopes - gaps[:, None] * (2 * second[:-1] + second[1:]) / 6,
            slopes[-1] + gaps[-1] * (second[-2] + 2 * second[-1]) / 6,
        ]
    )
    # A B-spline's coefficient is the blossom of the cubic at its three inner knots.
    before, after = np.append(0, gaps)[:, None], np.append(gaps, 0)[:, None]
    blossoms = values + (after - before) / 3 * first - before * after / 6 * second
    basis = Splines(label, np.pad(knots, 3, "edge"), cyclic=cyclic)
    return Margin(
        basis,
        np.vstack([values[0], blossoms, values[-1]]),
        linalg.product(jumps.T, solved),
        2 - cyclic,
    )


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
    if spec.basis == "ps":
        order, differences = (spec.orders * 2 or (2, 2))[:2]
        default = len(knots) - order - 2 if len(knots) > 2 else default
        k = _size(spec, default, max(order + 2, differences + 1), len(distinct), term)
        if len(knots) <= 2:
            low, high = knots if len(knots) else distinct[[0, -1]]
            step = 1.002 * (high - low) / (k - order - 1)
            knots = low - 0.001 * (high - low) + step * np.arange(-order - 1, k + 1)
        if len(knots) != k + order + 2:
            raise InputError(
                f"{term} with k={k} needs 2 or {k + order + 2} knots; got {len(knots)}"
            )
        steps = np.diff(np.eye(k), differences, axis=0)
        return Margin(Splines(label, knots, order + 1), None, steps.T @ steps, differences)
    if spec.orders not in ((), (2,)):
        raise InputError(f'{term} penalises second derivatives; for another m, use bs="tp" or "ps"')
    cyclic = spec.basis == "cc"
    distinct = np.union1d(distinct, knots) if len(knots) == 2 else distinct
    k = _size(spec, len(knots) if len(knots) > 2 else default, 3 + cyclic, len(distinct), term)
    if len(knots) > 2 and len(knots) != k:
        raise InputError(f"{term} with k={k} needs 2 or {k} knots; got {len(knots)}")
    return _cubic(label, knots if len(knots) > 2 else _quantiles(distinct, k), cyclic)


def _thin_plate(spec: MarginSpec, variables: Variables, default: int | None, term: str) -> Margin:
    points, d = _points(variables, spec.labels), len(spec.labels)
    order = spec.orders[0] if spec.orders and spec.orders[0] else (d + 1) // 2 + 1
    if 2 * order <= d:
        raise InputError(f"{term} has {d} variables, so it needs m={d // 2 + 1} or more")
    null, power = comb(order + d - 1, d), 2 * order - d
    if d == 1:
        knots = _distinct(points[:, 0])[:, None]
    else:
        knots = points[np.lexsort(points.T)]
        knots = knots[np.append(True, np.diff(knots, axis=0).any(axis=1))]
    k = _size(spec, default or null + (8, 27, 100)[min(d, 3) - 1], null + 1, len(knots), term)
    if len(knots) > MAX_KNOTS:
        evenly = np.linspace(0, len(knots) - 1, MAX_KNOTS).round().astype(int)
        sample = np.random.default_rng(0).choice(len(knots), MAX_KNOTS, replace=False)
        knots = knots[evenly if d == 1 else sample]
    # A change of units would alter the logarithmic kernels, but only rescales the others.
    centre, unit = points.mean(axis=0), float(np.ptp(knots, axis=0).max()) if d % 2 else 1.0
    knots, points = (knots - centre) / unit, (points - centre) / unit
    exponents = np.array([x for x in product(range(order), repeat=d) if sum(x) < order])
    sizes = np.sqrt(np.square(_monomials(points, exponents)).mean(axis=0))
    flat = _monomials(knots, exponents) / np.where(sizes > 0, sizes, 1)
    if np.linalg.matrix_rank(flat, rtol=1e-9) < null:
        raise InputError(f"the variables of {term} are constant or collinear; smooth fewer of them")
    values, vectors = _core.radial_eigen(knots, power, k)
    free = linalg.qr(vectors.T @ flat, complete=True)[0][:, null:]
    # Of the bases of that space, this one is orthonormal over the knots.
    triangle = linalg.qr(values[:, None] * free)[1]
    free = linalg.product(free, linalg.inverse(triangle)) * len(knots) ** 0.5
    penalty = np.zeros((k, k))
    penalty[:-null, :-null] = linalg.product(free.T * values, free)
    weights = linalg.product(vectors, free)
    basis = ThinPlate(spec.labels, centre, unit, knots, power, weights, exponents, sizes)
    return Margin(basis, None, penalty / np.trace(penalty), null)


def _field(
    spec: MarginSpec, basis: Field, variables: Variables, default: int | None, term: str
) -> Margin:
    source = basis.source
    counts = np.bincount(basis.strip(variables).starts, minlength=basis.width)
    if isinstance(source, Tree):
        margin = Margin(basis, None, source)
    else:
        flat = flat_directions(source, basis.label)
        margin = Margin(basis, None, source.values, flat.shape[1])
        seen, axes = np.linalg.eigh(flat[counts > 0].T @ flat[counts > 0])
        loose = np.abs(flat @ axes[:, seen < 1e-12]).max(axis=1, initial=0) > 1e-6
        if loose.any():
            names = [basis.levels[i] for i in np.flatnonzero(loose)]
            raise InputError(
                f"the penalty of {basis.label!r} does not tie {listing(names)} to enough observed "
                "levels, so they cannot be predicted; link them, or leave them out"
            )
    whole = min(max(default or basis.width, margin.null + 1), basis.width)
    if (k := _size(spec, whole, margin.null + 1, basis.width, term)) == basis.width:
        return margin
    roots = np.sqrt(np.maximum(counts, 1))
    strengths, axes = _core.symmetric_eigen(margin._matrix() / roots / roots[:, None])
    strengths = strengths[-k:] * (np.arange(k) < k - margin.null)
    return margin.changed(axes[:, -k:] / roots[:, None] * np.linalg.norm(roots), strengths)


def make_margin(
    spec: MarginSpec, variables: Variables, given: Any, tensor: bool, term: str
) -> Margin:
    """`given` is the variable's penalty or its knots, if it has any."""
    default = 5 ** len(spec.labels) if tensor else None
    if spec.basis == "re":
        groups = Groups(spec.labels, factor(variables, *spec.labels).labels)
        if len(groups.levels) < 2:
            raise InputError(f"{term} has only one group, {listing(groups.levels)}; remove it")
        return Margin(groups, None, np.ones(groups.width))
    if spec.basis == "mrf":
        return _field(spec, Field(spec.labels[0], given), variables, default, term)
    if spec.basis == "tp":
        return _thin_plate(spec, variables, default, term)
    return _spline(spec, numbers(variables, spec.labels[0]), default or 10, given, term)
