"""The expected traits of new rows, from a fit's effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Floats
from phenokit.errors import unknown
from phenokit.genomics.records import Records, fixed_columns
from phenokit.genomics.specification import LEAST_RESIDUAL, AnimalModel
from phenokit.model import NewData, Random, chosen_groupings, warn_of_undetermined

if TYPE_CHECKING:
    import pandas as pd

    from phenokit.genomics.result import GenomicModel


def with_lines(records: Records, new: Any) -> NewData:
    """All the new rows, with their lines in the columns that the engine groups by."""
    given = NewData.of(new, ())
    names = records.matching.names_in(new, given.data, fixed_columns(records.formula))
    return replace(given, data=AnimalModel(records).with_lines(given.data, names))


def _permanent_effects(fit: GenomicModel) -> Floats:
    """Each line's, from what all the other effects leave of its records."""
    records, size = fit._records, len(fit.traits)
    left = records.values - records.design @ fit._means[records.fixed] - fit._means[records.lines]
    first = records.fixed.stop
    for term in records.terms:
        left -= term.values * fit._means[first + term.codes]
        first += term.nodes
    residual, permanent = (fit._matrix(f"{x}_covariance") for x in ("residual", "permanent"))
    spreads = np.sqrt(np.diag(residual + permanent))
    residual, permanent = (
        np.nan_to_num(x / spreads / spreads[:, None]) for x in (residual, permanent)
    )
    patterns, codes = np.unique(~np.isnan(left), axis=0, return_inverse=True)
    together = patterns[:, None] & patterns[:, :, None]
    padded = np.where(together, residual + LEAST_RESIDUAL * np.eye(size), np.eye(size))
    precisions = linalg.inverse(padded) * together
    totals = np.zeros((records.fixed.start, size, size + 1))
    for code, precision in enumerate(precisions):
        own = codes == code
        np.add.at(totals[..., :-1], records.lines[own], precision @ permanent)
        np.add.at(
            totals[..., -1], records.lines[own], np.nan_to_num(left[own] / spreads) @ precision
        )
    solved = linalg.solve(totals[..., :-1] + np.eye(size), totals[..., -1:])
    return solved[..., 0] @ permanent * spreads


def _fixed_part(fit: GenomicModel, data: Dataset) -> Floats:
    """NaN where a trait's records do not determine it."""
    records, design = fit._records, fit._records.frame.design
    matrix = design.matrix(design.variables_of(data), len(data))
    values = matrix @ fit._means[records.fixed] + design.offset(data)[:, None]
    lengths = np.linalg.norm(records.design, axis=0)
    for a in np.flatnonzero(np.isnan(fit._errors[records.fixed]).any(axis=0)):
        span, rows = (
            _core.span(records.design[~np.isnan(records.values[:, a])] / lengths)[0],
            matrix / lengths,
        )
        beyond = np.linalg.norm(rows - rows @ span.T @ span, axis=1)
        values[beyond > 1e-7 * np.linalg.norm(rows, axis=1), a] = np.nan
    warn_of_undetermined(values)
    return values


def predict(fit: GenomicModel, new: Any, random: Random, exclude: Sequence[str]) -> pd.DataFrame:
    records, model = fit._records, AnimalModel(fit._records)
    own = records.own_permanent
    of_lines = model.added + ([own.grouping.name] if own else []) + [*records.kernels.of_lines]
    names = list(dict.fromkeys(of_lines + [x.grouping.name for x in records.further]))
    for name in (x for x in exclude if x not in names):
        raise unknown("grouping", name, names)
    used = [names[g] for g in chosen_groupings(random, names) if names[g] not in exclude]
    needs_lines = not set(used).isdisjoint(of_lines)
    if new is None:
        points = NewData(model.data[records.frame.kept], np.arange(fit.n), records.frame.index())
    else:
        given = with_lines(records, new) if needs_lines else NewData.of(new, ())
        groupings = [x.grouping for x in records.further if x.grouping.name in used]
        groupings += [records.genetic] if records.genetic and needs_lines else []
        columns = [name for grouping in groupings for name in grouping.columns]
        columns += records.formula.predictor_columns + model.of_lines * needs_lines
        columns += own.grouping.columns if own and fit._solved and own.grouping.name in used else []
        points = replace(NewData.of(given.data, columns), index=given.index)
    values, none = _fixed_part(fit, points.data), np.zeros((1, len(fit.traits)))
    if fit._solved:
        values += fit._solved.random_part(points.data, used)
        return points.frame(dict(zip(fit.traits, values.T, strict=True)))
    if needs_lines:
        position = {name: i for i, name in enumerate(records.matching.names)}
        lines = [position.get(name, -1) for name in points.data.array(model.genetic)]
        if model.genetic in used:
            values += np.vstack([fit._means[: records.fixed.start], none])[lines]
        if records.permanent and of_lines[1] in used:
            values += np.vstack([_permanent_effects(fit), none])[lines]
    first = records.fixed.stop
    for grouping, run in records.further:
        effects = np.vstack([fit._means[first : first + grouping.nodes], none])
        if grouping.name in used:
            values += (
                grouping.values_of(points.data)[:, run] * effects[grouping.locate(points.data)]
            )
        first += grouping.nodes
    return points.frame(dict(zip(fit.traits, values.T, strict=True)))
