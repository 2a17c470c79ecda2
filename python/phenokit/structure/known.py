"""A known covariance among the levels of a grouping, matched to the data and ready for the core."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, id_text, is_frame, match_ids
from phenokit.errors import InputError, listing, unknown
from phenokit.structure.correlation import Correlation
from phenokit.structure.matrices import (
    LabelledMatrix,
    as_covariance,
    check_semidefinite,
    read_square,
)
from phenokit.structure.pedigree import Pedigree
from phenokit.tree import Transform, Tree, as_transform, describe_transform


def _symmetric_root(covariance: Floats) -> Floats:
    variances, axes = _core.symmetric_eigen(covariance)
    return linalg.product(axes * np.sqrt(variances.clip(0)), axes.T)


@dataclass(frozen=True, eq=False)
class Structure:
    """The covariance divided by `scale`, its mean variance among the `observed` levels.

    The core's nodes are the `labels` and then, for a tree, their ancestors.
    """

    labels: tuple[str, ...]
    observed: Indices
    """The position among `labels` of each of the data's levels."""
    source: Any
    """A tree, a pedigree or the matrix."""
    scale: float
    core: _core.Structure
    transform: Transform | None = None

    @classmethod
    def of_tree(cls, tree: Tree, observed: Indices, transform: Transform | None) -> Structure:
        model, value = (transform.model, transform.value) if transform else (None, None)
        if value is not None:
            tree.transformed_lengths(transform)
        core = _core.Structure(tree._branches, observed.tolist(), model, value)
        return cls(tree.tips, observed, tree, core.evolution(core.start)[1], core, transform)

    def at(self, parameters: Floats) -> Structure:
        """With its estimated parameters, for reporting and drawing. The core's stay free."""
        if not len(parameters) or self.transform is None:
            return self
        value, scale = self.core.evolution(parameters.tolist())
        return replace(self, scale=scale, transform=Transform(self.transform.model, value, True))

    @property
    def estimates(self) -> dict[str, float]:
        """The parameters that were estimated, by the names that `derive` knows them by."""
        own = self.transform
        if not (own and own.estimated and own.value is not None):
            return {}
        return {{"ou": "alpha", "eb": "rate"}.get(own.model, own.model): own.value}

    def fixed(self) -> Structure:
        """A copy with its parameters held fixed."""
        if not (self.core.start and isinstance(self.source, Tree)):
            return self
        return self.of_tree(self.source, self.observed, self.transform)

    @property
    def description(self) -> str:
        if isinstance(self.source, Pedigree):
            return f"in a pedigree of {len(self.source):,}"
        if self.transform is None:
            return "known covariance"
        return f"on a tree, with {describe_transform(self.transform)}"

    @cached_property
    def _root(self) -> Floats:
        return _symmetric_root(np.asarray(self.source))

    @property
    def relatedness(self) -> Floats | None:
        """Each label's mean covariance with all of them, unless they are a tree's tips."""
        if isinstance(self.source, Pedigree):
            return self.times(np.full((len(self.labels), 1), 1 / len(self.labels)))[:, 0]
        return None if isinstance(self.source, Tree) else self.source.mean(axis=1)

    @property
    def multiplies(self) -> bool:
        """Whether the covariance is fixed, and `times` can apply it."""
        return isinstance(self.source, Pedigree | np.ndarray)

    def times(self, x: Floats) -> Floats:
        """A matrix's or a pedigree's covariance times `x`, which has a row for each label."""
        if isinstance(self.source, Pedigree):
            return self.core.root_times(self.core.root_times(x, True), False)
        return linalg.product(np.asarray(self.source), x)

    def observed_root(self) -> Floats:
        """A root of the covariance among the observed levels."""
        if isinstance(self.source, Pedigree):
            return _symmetric_root(self.source._among(self.observed) / self.scale)
        if not isinstance(self.source, Tree):
            return _symmetric_root(self.source[np.ix_(self.observed, self.observed)])
        lengths, factors = self.source.transformed_lengths(self.transform)
        tree, tips = self.source.with_lengths(lengths), [self.labels[i] for i in self.observed]
        shared = tree.prune(tips).covariance().loc[tips, tips].to_numpy()
        stem = tree.depths[tree.tip_nodes[self.observed[0]]] - shared[0, 0]
        return factors[self.observed, None] * _symmetric_root((shared + stem) / self.scale)

    def draw(self, rng: np.random.Generator, columns: int) -> Floats:
        """Normal values with this covariance, one row a label."""
        if not isinstance(self.source, Tree):
            noise = rng.standard_normal((len(self.labels), columns))
            if isinstance(self.source, Pedigree):
                return self.core.root_times(noise, False)
            return linalg.product(self._root, noise)
        lengths, factors = self.source.transformed_lengths(self.transform)
        values = self.source.with_lengths(lengths).simulate(columns, seed=int(rng.integers(2**31)))
        return values.to_numpy() * factors[:, None] / np.sqrt(self.scale)


def as_structure(given: Any, levels: Sequence[Any], name: str, transform: Any = None) -> Structure:
    """From a tree, a pedigree or a matrix, for the `levels` of the grouping `name`."""
    if isinstance(given, Tree):
        given.check_rooted()
        given.check_lengths()
        tips = given.tip_of(levels, allow_spare=True)
        return Structure.of_tree(given, tips, as_transform(transform))
    if isinstance(given, Pedigree):
        remedy = "Give each a row in the pedigree, with empty parents if those are unknown."
        names = f"the levels of {name}", "the pedigree"
        rows = match_ids(levels, given.ids, names, remedy=remedy)
        scale = 1 + float(given._inbreeding[rows].mean())
        labels = tuple(map(id_text, given.ids))
        return Structure(labels, rows, given, scale, given._structure(scale))
    what = f"the covariance of {name}"
    given = as_covariance(given, what)
    matrix, ids, _ = read_square(given, what) if is_frame(given) else (None,) * 3
    if matrix is None or ids is None:
        raise InputError(f"{what} is matched to the levels by name; give it as a labelled frame")
    rows = match_ids(levels, ids, (f"the levels of {name}", what))
    check_semidefinite(matrix, ids, what)
    if not (scale := float(np.diag(matrix)[rows].mean())) > 0:
        raise InputError(f"{what} gives no variance to the levels that have rows; check it")
    matrix /= scale
    return Structure(tuple(map(id_text, ids)), rows, matrix, scale, _core.Structure(matrix))


def kernels_of(given: Any, name: str) -> dict[str | None, Any]:
    """A grouping's covariances by their names. One by itself has none."""
    if isinstance(given, Correlation) and given.nugget:
        return {given.kind: given, "nugget": None}
    if not isinstance(given, Mapping):
        return {None: given}
    if any(isinstance(x, Correlation) and x.nugget for x in given.values()):
        raise InputError(f'among the kernels of {name}, give a nugget as "nugget": None')
    kinds = (Tree, Pedigree, LabelledMatrix, Correlation, type(None))
    if not given or not all(is_frame(x) or isinstance(x, kinds) for x in given.values()):
        raise InputError(
            f'the kernels of {name} must be labelled matrices, as in {{"additive": A, '
            '"dominance": D}; for a table of parents, pass pk.Pedigree(table)'
        )
    return {str(kernel): x for kernel, x in given.items()}


def correlated_columns(given: Any) -> list[str]:
    """Those that any correlations in a `cov=` or a `residual=` read."""
    if isinstance(given, Mapping):
        return [name for x in given.values() for name in correlated_columns(x)]
    return list(given.columns) if isinstance(given, Correlation) else []


def known_by_name(cov: Any, names: Sequence[str]) -> dict[str, Any]:
    """The user's covariances by name of grouping. With one grouping, the name is optional."""
    if cov is None:
        return {}
    if not isinstance(cov, Mapping):
        if len(names) > 1:
            raise InputError(
                f"say which of {listing(names)} has the known covariance, "
                f"as in cov={{{names[0]!r}: matrix_or_tree}}"
            )
        return {names[0]: cov}
    for name in cov:
        if name not in names:
            raise unknown("grouping", name, names)
    return dict(cov)
