"""genDA's two fits: a regularised one that predicts, and one with weak priors that is reported."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.discriminant import variational
from phenokit.discriminant.encoding import Encoding
from phenokit.discriminant.solution import Component
from phenokit.discriminant.variational import Model, StartingValues
from phenokit.errors import ConvergenceWarning, warn

# A class of fewer rows has no correlations of its own, so its reported fit is pooled too.
FEWEST_ROWS = 3


def class_rows(components: list[Component], values: Floats, code: int) -> tuple[Floats, Floats]:
    """The bounds and scores of rows that are taken to be of one class."""
    component = components[code if len(components) > 1 else 0]
    estimates = component.estimates
    bounds, scores = estimates.rows(values, code if component.own is None else component.own)
    scores[:, estimates.model.latent :] *= np.exp(estimates.ln_row_sd)
    return bounds, scores


def rows_by_class(components: list[Component], values: Floats, codes: Indices) -> Floats:
    """Each row's bound, then its scores and its row effect."""
    model = components[0].estimates.model
    found = np.zeros((len(values), 1 + model.latent + (model.row_effect is not None)))
    for code in np.unique(codes).tolist():
        found[codes == code] = np.column_stack(class_rows(components, values[codes == code], code))
    return found


@dataclass(frozen=True, eq=False)
class Report:
    """The fit whose estimates are shown, with its training rows' scores and row effects."""

    components: list[Component]
    scores: Floats
    row_effects: Floats | None


@dataclass(frozen=True, eq=False)
class Reported:
    """What a loaded fit has in place of its training."""

    report: Report
    correlation_roots: list[Floats]


class Sample(NamedTuple):
    model: Model
    values: Floats
    codes: Indices
    weights: Floats
    own: int | None

    def with_latent(self, size: int) -> Sample:
        return self._replace(model=replace(self.model, latent=size))

    @property
    def supported(self) -> int:
        """A class's latent variables may take half of its degrees of freedom."""
        most = self.model.latent if self.own is None else round(self.weights.sum() - 1) // 2
        return min(self.model.latent, most)


def _padded(component: Component, latent: int) -> Component:
    """With loadings of zero on further latent variables."""
    estimates, errors = component.estimates, component.errors
    model = estimates.model
    places = np.full(latent - model.latent, model.classes + model.latent)
    table = np.insert(estimates.table, places, 0, axis=1)
    return replace(
        component,
        estimates=replace(estimates, model=replace(model, latent=latent), table=table),
        errors=None if errors is None else np.insert(errors, places, np.nan, axis=1),
    )


@dataclass(frozen=True, eq=False)
class Training:
    """The data and the settings. Each fit is made when it is first needed.

    `pooling` is None if the classes share a covariance.
    """

    encoding: Encoding
    model: Model
    values: Floats
    codes: Indices
    pooling: float | None
    shrinkage: float
    tolerance: float
    max_cycles: int
    standard_errors: bool
    refit: bool
    automatic_size: bool

    @property
    def _parts(self) -> Iterable[int | None]:
        return [None] if self.pooling is None else range(self.model.classes)

    @cached_property
    def predictive(self) -> list[Component]:
        errors = self.standard_errors and not self.refit
        found = [self._fitted(self._sample(own, True), False, errors) for own in self._parts]
        return self._checked(found, "GenDA")

    @cached_property
    def report(self) -> Report:
        components = self.predictive
        if self.refit:
            samples = (self._sample(own, False) for own in self._parts)
            fits = (
                self._fitted(x.with_latent(x.supported), True, self.standard_errors)
                for x in samples
            )
            components = [_padded(fit, self.model.latent) for fit in fits]
            self._checked(components, "GenDA's fit for its estimates")
        rows, latent = rows_by_class(components, self.values, self.codes), self.model.latent
        row_unit = (1 / self.encoding.link_scale).max()
        effects = None if self.model.row_effect is None else rows[:, -1] / row_unit
        return Report(components, rows[:, 1 : 1 + latent], effects)

    @cached_property
    def correlation_roots(self) -> list[Floats]:
        """For each component, standardised loadings that are enough for its correlations."""
        components = list(self.report.components)
        for place, own in enumerate(self._parts if self.refit else []):
            sample, size = self._sample(own, False), self.model.latent
            if self.automatic_size:
                size = variational.size_for_correlations(sample.model, sample.values, sample.codes)
            if size > sample.supported:
                larger = self._fitted(sample.with_latent(size), True, False)
                (components[place],) = self._checked([larger], "GenDA's fit for its correlations")
        return [it.standardised_loadings for it in components]

    def _checked(self, components: list[Component], name: str) -> list[Component]:
        if not all(it.estimates.converged for it in components):
            remedy = "raise max_iter" + ", or set shrinkage above 0" * (self.shrinkage == 0)
            warn(
                f"{name} did not converge in {self.max_cycles} cycles; {remedy}", ConvergenceWarning
            )
        return components

    def _sample(self, own: int | None, pooled: bool) -> Sample:
        """That of all classes, or of the class `own`. Pooling draws it towards the others."""
        model, values, codes = self.model, self.values, self.codes
        if own is None:
            return Sample(model, values, codes, np.ones(len(codes)), None)
        inside = codes == own
        if self.pooling and (pooled or inside.sum() < FEWEST_ROWS):
            weights = np.where(inside, 1.0, min(1, self.pooling / (~inside).sum()))
            return Sample(model, values, codes, weights, own)
        n = inside.sum()
        return Sample(replace(model, classes=1), values[inside], np.zeros(n, int), np.ones(n), 0)

    def _fitted(self, sample: Sample, weak: bool, with_errors: bool) -> Component:
        model, values = sample.model, sample.values
        initial = StartingValues(model, values, sample.codes, sample.weights)
        problem = initial.problem(model.latent, 1.0 if weak else self.shrinkage)
        start = initial.start(problem)
        if weak:
            problem = variational.with_weak_priors(problem)
        found = variational.maximise(problem, start, self.tolerance, self.max_cycles)
        found, anchors = variational.triangular(found, np.argsort(self.encoding.columns))
        errors = variational.standard_errors(problem, found, anchors) if with_errors else None
        rows = (sample.weights[:, None] * ~np.isnan(values)).sum(axis=0) if weak else None
        return Component(self.encoding, found, errors, sample.own, rows)
