"""A model's rows, and what its formula learnt from them, in a saved fit.

A model frame has the dataset as `data`, the rows' `positions` in the user's data, the
`design_columns`, and the `principal_coordinates` of any distances. `learnt` has what each `term`
took from the data, by kind:

- `scaling`: `center` and `scale`.
- `polynomial`: `center`, `constant` and `recurrence`.
- `spline`: `knots`, `degree`, the `combinations` of B-splines, and whether it is `natural`.
- `factor`: the `first` levels, whether it is `ordered`, and `contrasts` with their kind, their
  `reference` and whether they were `explicit`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from phenokit.data import (
    Dataset,
    Floats,
    restore_dataset,
    restore_gower,
    store_dataset,
    store_gower,
    store_variable,
)
from phenokit.formula.codings import CODINGS, Coding, Polynomials
from phenokit.formula.factors import Declaration
from phenokit.formula.frame import ModelFrame, model_frame
from phenokit.formula.splines import Splines
from phenokit.formula.terms import Formula
from phenokit.result import Entries, Record

_COLUMNS = "columns of `"


def _store_term(learnt: Any) -> Entries:
    match learnt:
        case Declaration(first, coding, ordered):
            contrasts = coding and {
                "kind": coding.name,
                "reference": coding.baseline,
                "explicit": coding.named,
            }
            return {"kind": "factor", "first": first, "ordered": ordered, "contrasts": contrasts}
        case Polynomials(center, constant, recurrence):
            parts = {"center": center, "constant": constant, "recurrence": recurrence}
            return {"kind": "polynomial", **parts}
        case Splines(knots, degree, combinations, natural):
            basis = {"knots": knots, "degree": degree, "combinations": combinations}
            return {"kind": "spline", "natural": natural, **basis}
    means, scales = (np.array(x, np.float64, ndmin=1) for x in learnt)
    return {"kind": "scaling", "center": means, "scale": scales}


def _restore_contrasts(record: Record) -> Coding:
    reference = record.maybe(record.text, "reference")
    return Coding(record.kind(CODINGS), reference, record.flag("explicit"))


def _restore_term(record: Record) -> Any:
    kind = record.kind(("factor", "polynomial", "spline", "scaling"))
    if kind == "factor":
        coding = record.optional("contrasts", _restore_contrasts)
        return Declaration(record.texts("first"), coding, record.flag("ordered"))
    if kind == "polynomial":
        recurrence = record.floats("recurrence", None, None)
        record.check_shape("recurrence", recurrence.shape, (recurrence.shape[1] + 1, None))
        return Polynomials(record.number("center"), record.number("constant"), recurrence)
    if kind == "spline":
        knots, degree = record.floats("knots", None), record.whole("degree", 1, 10)
        combinations = record.floats("combinations", len(knots) - degree - 1, None)
        return Splines(knots, degree, combinations, record.flag("natural"))
    return record.floats("center", None), record.floats("scale", None)


def store_learnt(learnt: Mapping[str, Any]) -> list[Entries]:
    """Means, knots and levels, by the text of their term. A matrix's labels go with the data."""
    terms = (term for term in learnt if not term.startswith(_COLUMNS))
    return [{"term": term, **_store_term(learnt[term])} for term in terms]


def restore_learnt(records: list[Record]) -> dict[str, Any]:
    return {record.text("term"): _restore_term(record) for record in records}


def store_frame(frame: ModelFrame) -> Entries:
    """The fitted rows, in the columns that the formula uses."""
    formula, axes = frame.design.formula, frame.response.distances
    data = store_dataset(frame.data, formula.columns)
    if axes is not None:
        # Axes are not unique where eigenvalues tie, so they are kept in place of the distances.
        name = formula.columns[0]
        points = {"name": name, "columns": frame.response.columns, **store_variable(axes.real)}
        data["variables"] = [points if x["name"] == name else x for x in data["variables"]]
    return {
        "data": data,
        "learnt": store_learnt(frame.design.learnt),
        "principal_coordinates": axes and store_gower(axes),
        "positions": frame.kept,
        "dropped": frame.dropped,
        "design_columns": frame.design.columns,
    }


def restore_frame(record: Record, parse: Callable[[Dataset], Formula]) -> tuple[ModelFrame, Floats]:
    """The frame and the response, as `model_frame` gives them. `parse` makes the formula."""
    data = restore_dataset(record.part("data"))
    formula = replace(parse(data), learnt=restore_learnt(record.parts("learnt")))
    frame, response = model_frame(formula, data, sparse=True)
    record.require(not frame.dropped, "data", "be complete")
    same = record.texts("design_columns") == frame.design.columns
    record.require(same, "design_columns", "be those that the formula gives")
    axes = record.optional("principal_coordinates", lambda part: restore_gower(part, len(data)))
    same = axes is None or np.array_equal(axes.real, response)
    record.require(same, "principal_coordinates", "be the response")
    dropped = record.labels("dropped")
    given = len(data) + len(dropped)
    kept = record.indices("positions", len(data), below=given, unique=True)
    described = replace(frame.response, distances=axes)
    return replace(frame, response=described, kept=kept, given=given, dropped=dropped), response
