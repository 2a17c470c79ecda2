"""Traits of species, matched to a tree."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit.data import Floats, Ids, Indices, is_pandas
from phenokit.errors import InputError
from phenokit.ordination import Space, centered, observe
from phenokit.structure import TipCovariance, fit_transform, one_row_a_tip
from phenokit.tree import Transform, Tree, check_tree, indexed_by_species


@dataclass(frozen=True, eq=False)
class Species:
    """One row a species, in the data's order, as deviations from the ordinary mean."""

    tree: Tree
    ids: Ids
    tips: Indices
    space: Space
    deviations: Floats

    @classmethod
    def of(cls, x: Any, tree: Tree, least: int = 3) -> Species:
        x = indexed_by_species(x, check_tree(tree).tips)
        data = observe(x)
        if is_pandas(x) and x.ndim == 1 and isinstance(x.name, str):
            data = replace(data, names=(x.name,))
        tips = one_row_a_tip(tree, data.ids)
        if len(tips) < least:
            raise InputError(f"this needs at least {least} species; got {len(tips)}")
        center, deviations = centered(data)
        return cls(tree, data.ids or (), tips, Space.of(x, data, center), deviations)

    def __len__(self) -> int:
        return len(self.tips)

    def fit(self, transform: Any, values: Floats, *, restricted: bool = True) -> Transform | None:
        """The transform, with its parameter estimated from these variables unless it is given."""
        return fit_transform(transform, self.tree, self.tips, values, restricted=restricted)

    def covariance(self, transform: Any = None) -> TipCovariance:
        return TipCovariance.of(self.tree, self.tips, transform)

    def describe(self) -> str:
        count = self.deviations.shape[1]
        return f"{len(self)} species and {count} variable{'s' if count > 1 else ''}"


def column_squares(values: Floats) -> Floats:
    return np.einsum("ij,ij->j", values, values)
