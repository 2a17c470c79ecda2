"""A correlation in time or space among the levels of a grouping."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Factor, Floats, as_factor
from phenokit.errors import InputError
from phenokit.runtime import check_memory
from phenokit.structure.correlation import Correlation
from phenokit.structure.known import Structure
from phenokit.structure.points import Points


@dataclass(frozen=True, eq=False)
class CorrelatedLevels(Structure):
    """Its nodes are the levels that have rows. Others are kriged."""

    source: Points
    parameters: Floats = field(kw_only=True)

    @classmethod
    def of(cls, given: Correlation, factor: Factor, name: str, data: Dataset) -> CorrelatedLevels:
        for column in given.columns:
            values = data.array(column)
            if not factor.determines(
                values if values.ndim > 1 else as_factor(values, repr(column))
            ):
                raise InputError(
                    f"{given!r} places each level of {name}, but {column!r} varies within one; "
                    "correct that, or give the structure as residual="
                )
        points = Points.of(given, data[factor.first_rows], latent=True)
        own, start = np.arange(len(factor.levels)), np.array(points.core.start)
        return cls(factor.labels, own, points, 1.0, points.core, parameters=start)

    def at(self, parameters: Floats) -> CorrelatedLevels:
        return replace(self, parameters=parameters)

    def fixed(self) -> Structure:
        count = len(self.labels)
        check_memory("the levels' correlations", 4, count, count, remedy="give them as residual=")
        matrix = self.source.product("correlation", self.parameters, np.eye(count))
        return Structure(self.labels, self.observed, matrix, 1.0, _core.Structure(matrix))

    @property
    def description(self) -> str:
        return self.source.describe(self.parameters)

    @property
    def relatedness(self) -> None:
        return None

    def observed_root(self) -> Floats:
        return self.source.product("colour", self.parameters, np.eye(len(self.labels)))

    def draw(self, rng: np.random.Generator, columns: int) -> Floats:
        noise = rng.standard_normal((len(self.labels), columns))
        return self.source.product("colour", self.parameters, noise)
