"""Copies of a linear model's data in which the response's missing cells are drawn."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats, as_floats, column_labels
from phenokit.errors import InputError, quietly
from phenokit.formula import Formula, Name, model_frame
from phenokit.rrpp.phylogenetic import matched_tips
from phenokit.structure import GappedFit, Process

IMPUTATIONS = 20


def _with_response(data: Dataset, names: list[str], values: Floats) -> Dataset:
    widths = np.cumsum(
        [data.array(name)[0].size if data.array(name).ndim > 1 else 1 for name in names]
    )
    blocks = zip(names, np.split(values, widths[:-1], axis=1), strict=True)
    new = data.assign(**{name: x.reshape(data.array(name).shape) for name, x in blocks})
    new._column_names = data._column_names
    return new


def imputations(
    formula: Formula, data: Dataset, process: Process, subjects: str | None, count: int, seed: int
) -> list[Dataset]:
    """So many copies, drawn under the model itself. The formula lacks the subjects' term.

    A row that lacks a predictor keeps its gaps, as does a species that has no response at all.
    """
    names = [node.name for node in formula.responses if isinstance(node, Name)]
    if len(names) < len(formula.responses) or any(data.array(x).ndim > 2 for x in names):
        raise InputError(
            'missing="impute" needs a response of plain columns or a matrix; transform them in the '
            "table first, and for landmarks use estimate_missing"
        )
    given = np.hstack([as_floats(data.array(x), x).reshape(len(data), -1) for x in names])
    unknown = np.isnan(given).all(axis=1, keepdims=True)
    stand_in = np.where(np.isnan(given) & ~unknown, 0.0, given)
    also = [] if subjects is None else [data.array(subjects)]
    with quietly():
        frame, _ = model_frame(formula, _with_response(data, names, stand_in), also)
    values = frame.less_offset(given[frame.kept])
    gaps = np.isnan(values)
    if not gaps.any():
        return [data]
    tree, tips = matched_tips(process.tree, data, frame, subjects)
    design = frame.design.matrix()
    design = design[:, _core.span(design.T)[1]]
    labels = frame.response.labels or column_labels(frame.response.shape)
    within = "full" if len(tips) > len(tree) else None
    fit = GappedFit.of(replace(process, tree=tree), tips, values, labels, within, design)
    copies = []
    for drawn in fit.draws(count, seed) + frame.offset:
        filled = given.copy()
        filled[frame.kept] = np.where(gaps, drawn, given[frame.kept])
        copies.append(_with_response(data, names, filled))
    return copies
