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
from phenokit.structure.matrices import as_covariance, check_semidefinite, read_square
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
    source: Tree | Floats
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

    def fixed(self) -> Structure:
        """With those parameters held."""
        if not (self.core.start and isinstance(self.source, Tree)):
            return self
        return self.of_tree(self.source, self.observed, self.transform)

    @property
    def description(self) -> str:
        if self.transform is None:
            return "known covariance"
        return f"on a tree, with {describe_transform(self.transform)}"

    @cached_property
    def _root(self) -> Floats:
        return _symmetric_root(np.asarray(self.source))

    def observed_root(self) -> Floats:
        """A root of the covariance among the observed levels."""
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
            return linalg.product(self._root, rng.standard_normal((len(self.labels), columns)))
        lengths, factors = self.source.transformed_lengths(self.transform)
        values = self.source.with_lengths(lengths).simulate(columns, seed=int(rng.integers(2**31)))
        return values.to_numpy() * factors[:, None] / np.sqrt(self.scale)


def as_structure(given: Any, levels: Sequence[Any], name: str, transform: Any = None) -> Structure:
    """From a tree or a matrix, for the `levels` of the grouping `name`."""
    if isinstance(given, Tree):
        given.check_rooted()
        given.check_lengths()
        tips = given.tip_of(levels, allow_spare=True)
        return Structure.of_tree(given, tips, as_transform(transform))
    what = f"the covariance of {name}"
    given = as_covariance(given, what)
    matrix, labels, _ = read_square(given, what) if is_frame(given) else (None,) * 3
    if matrix is None or labels is None:
        raise InputError(f"{what} is matched to the levels by name; give it as a labelled frame")
    rows = match_ids(levels, labels, (f"the levels of {name}", what))
    check_semidefinite(matrix, labels, what)
    if not (scale := float(np.diag(matrix)[rows].mean())) > 0:
        raise InputError(f"{what} gives no variance to the levels that have rows; check it")
    matrix /= scale
    return Structure(tuple(map(id_text, labels)), rows, matrix, scale, _core.Structure(matrix))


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
