"""What a GBLUP may have beyond one kinship and independent levels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phenokit.data import Factor, Indices, is_frame
from phenokit.errors import InputError
from phenokit.formula import Formula, Name, RandomTerm, parse_formula
from phenokit.genomics.kinship import Kinship
from phenokit.genomics.lines import Matching
from phenokit.genomics.parameters import PARTS
from phenokit.genomics.terms import Component
from phenokit.model import Grouping
from phenokit.structure import (
    Correlation,
    as_covariance,
    correlated_columns,
    known_by_name,
    relationship_frame,
)
from phenokit.tree import Tree


def split_kernels(given: Any) -> tuple[Any, dict[str, Any]]:
    """The kinship of the breeding values, and any others by name."""
    values = list(given.values()) if isinstance(given, Mapping) else []
    is_column = (isinstance(x, list | tuple) or getattr(x, "ndim", 2) == 1 for x in values)
    if not values or any(is_column):
        return given, {}
    if values[0] is None:
        raise InputError("the first kernel gives the breeding values, so it must be a kinship")
    return values[0], {str(name): x for name, x in list(given.items())[1:]}


def _without_trees(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _without_trees(x) for name, x in given.items()}
    return as_covariance(given, "the tree") if isinstance(given, Tree) else given


def _labelled(name: str, given: Any, matching: Matching) -> Any:
    """A kernel without labels is in the order of a first one that has none."""
    if not (isinstance(given, np.ndarray) or is_frame(given)):
        return _without_trees(given)
    first = matching.kinship
    if is_frame(given) and first.ids is not None and first.ids != tuple(range(len(first))):
        return given
    own = Kinship.of(given)
    is_numbered = first.ids is None or first.ids == tuple(range(len(first)))
    if own.ids is not None:
        return given
    if not is_numbered or len(own) != len(first):
        raise InputError(f"the kernel {name!r} has no labels to match; label all kernels by line")
    return relationship_frame(own.matrix, matching.names)


@dataclass(frozen=True, eq=False)
class Kernels:
    of_lines: Mapping[str, Any] = field(default_factory=dict)
    """The lines' further covariances, with None for independence."""
    cov: Mapping[str, Any] = field(default_factory=dict)
    """Those of the formula's other groupings."""
    residual: Correlation | None = None
    dispersion: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dispersion, str | None):
            raise InputError(
                f'dispersion must be a formula, such as "~ env"; got {self.dispersion!r}'
            )
        if not isinstance(self.residual, Correlation | None):
            raise InputError(
                f"residual must come from ar1 or matern; got {type(self.residual).__name__}"
            )

    def __bool__(self) -> bool:
        return bool(self.of_lines or self.cov or self.residual or self.dispersion)

    @property
    def columns(self) -> list[str]:
        """The columns that the model of the residuals reads."""
        text = self.dispersion or "1"
        side = parse_formula(text if "~" in text else f"~ {text}", random=True)
        return [*correlated_columns(self.residual), *side.columns]

    def matched(
        self, of_lines: Mapping[str, Any], cov: Any, formula: Formula, matching: Matching
    ) -> Kernels:
        """With the user's covariances."""
        groups = list(dict.fromkeys(term.group for term in formula.random))
        if cov is not None and not set(groups) - {matching.column}:
            raise InputError("cov= belongs to a random term beside the lines', such as (1 | dam)")
        if isinstance(cov, Mapping) and matching.column in cov:
            raise InputError(
                f"{matching.column} has the kinship; for more kernels, give kinship as "
                '{"additive": A, "dominance": D}'
            )
        for name in of_lines:
            if name in (*PARTS, "heritability", matching.column, *formula.columns):
                raise InputError(
                    f"the model already has something called {name!r}; rename that kernel"
                )
        if correlated_columns(cov):
            raise InputError(
                "gblup takes ar1 and matern only as residual=; use lmm for one in cov="
            )
        known = known_by_name(cov, [x for x in groups if x != matching.column])
        labelled = {name: _labelled(name, x, matching) for name, x in of_lines.items()}
        return replace(self, of_lines=labelled, cov=_without_trees(known))

    def components(self, lines: Indices) -> list[Component]:
        """One for all the effects of each of the lines' kernels."""
        recorded, codes = np.unique(lines, return_inverse=True)
        factor, effects = Factor(codes, tuple(recorded.tolist())), parse_formula("~ 1")
        terms = (RandomTerm(effects, (Name(name),), True) for name in self.of_lines)
        return [Component(Grouping.of_intercepts(x, factor), slice(None)) for x in terms]


def regrouped(term: RandomTerm, name: str) -> str:
    """The text of a term, for another grouping."""
    return str(replace(term, by=(Name(f"`{name}`"),)))
