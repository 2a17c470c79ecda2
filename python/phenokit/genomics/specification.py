"""The model of one trait as the regression engine takes it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data import Dataset, Floats, Indices
from phenokit.errors import DataWarning
from phenokit.formula import columns_used
from phenokit.genomics.kernels import regrouped
from phenokit.genomics.records import DOT, Records
from phenokit.genomics.terms import Component
from phenokit.mixed import MixedModel
from phenokit.mixed import Problem as MixedProblem
from phenokit.model import RandomStructure, Specification

LEAST_RESIDUAL = 1e-9
"""The engine's variances are relative to the residual one, so that is at least this share."""


@dataclass(frozen=True, eq=False)
class AnimalModel:
    """The user's formula, with any `(1 | genetic)`, `(1 | permanent)` and further kernels added."""

    records: Records
    like_r: bool = False

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self.records.data else name

    @property
    def genetic(self) -> str:
        return self.records.genetic.name if self.records.genetic else self._unused("genetic")

    @property
    def added(self) -> list[str]:
        """The groupings by line that stand apart from `further`."""
        is_added = self.records.permanent and not self.records.own_permanent
        return [self.genetic] + [self._unused("permanent")] * is_added

    @property
    def of_lines(self) -> list[str]:
        """The columns that hold the lines' names."""
        return [*self.added, *self.records.kernels.of_lines]

    def with_lines(self, data: Dataset, names: Any) -> Dataset:
        return data.assign(**dict.fromkeys(self.of_lines, names))

    @property
    def data(self) -> Dataset:
        matching = self.records.matching
        return self.with_lines(self.records.data, matching.named(matching.lines))

    @cached_property
    def specification(self) -> Specification:
        import pandas as pd

        records, matching, text = self.records, self.records.matching, self.records.formula.text
        spare = [*self.of_lines, *[matching.column] * (matching.column in list(records.data))]
        if len(records.traits) > 1:
            spare += [x for node in records.formula.responses for x in columns_used(node)]
            text = f"{self._unused('probe')} ~{text.partition('~')[2]}"
        if DOT.search(text.partition("~")[2]):
            text += "".join(f" - `{name}`" for name in dict.fromkeys(spare))
        text += "".join(f" + (1 | {name})" for name in self.added[bool(records.genetic) :])
        terms = [x for x in records.formula.random if records.genetic and x.group == self.genetic]
        for name in records.kernels.of_lines:
            text += "".join(f" + {regrouped(x, name)}" for x in terms) or f" + (1 | `{name}`)"
        kinship: Any = matching.kinship.pedigree
        if kinship is None:
            names = pd.Index(matching.names, name="id")
            kinship = pd.DataFrame(matching.kinship.matrix, names, names, copy=False)
        cov = {self.genetic: kinship, **records.kernels.of_lines, **records.kernels.cov}
        residual, dispersion = records.kernels.residual, records.kernels.dispersion
        return Specification(
            text,
            cov=cov,
            restricted=True,
            residual=residual,
            dispersion=dispersion,
            like_r=self.like_r,
        )

    def problem(self, rows: Indices | None = None) -> MixedProblem:
        """Of all the records, or of some rows. Haphazard values stand in for several traits."""
        data, records = self.data, self.records
        if len(records.traits) > 1:
            probe = np.full(len(data), np.nan)
            probe[records.rows] = np.cos(records.rows**2.0)
            data = data.assign(**{self._unused("probe"): probe})
        is_all = rows is None or len(rows) == len(records.rows)
        # Rows without a record are expected, and any others that are dropped have been named.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return MixedProblem.of(self.specification, data if is_all else data[rows])

    def fitted(self, theta: Floats) -> MixedModel:
        problem = self.problem()
        settings = problem.settings | {"method": "newton"}
        estimate = problem.completed(problem.estimate(start=theta, method="fixed"))
        return MixedModel(problem.at(theta), estimate, settings=settings)

    def theta(self, variances: Floats) -> Floats:
        """From the genetic, the residual and any permanent variance, where there is no other."""
        records = self.records
        scale = records.kinship.diagonal[np.unique(records.lines)].mean()
        random = np.array([variances[0] * scale, *variances[2:]])
        theta = np.sqrt(random / max(variances[1], LEAST_RESIDUAL * random.sum()))
        return theta[::-1].copy() if records.own_permanent else theta

    def parts(self, structure: RandomStructure) -> list[tuple[int, slice, float]]:
        """The grouping, the effects and the divisor of each variance but the residual one."""
        records = self.records
        own: list[Component] = [*filter(None, [records.own_permanent]), *records.further]
        places = [(name, slice(None)) for name in self.added]
        places += [(x.grouping.name, x.run) for x in own]
        scales = [structure.groupings[structure.find(self.genetic)].scale] + [1.0] * len(places)
        return [
            (structure.find(name), run, x) for (name, run), x in zip(places, scales, strict=False)
        ]
