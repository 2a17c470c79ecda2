"""A linear model in a saved fit.

Its tests need the rows, so those are kept and solved again. The saved coefficients check that.

A `linear model` has `formula`, `subjects`, a model frame, the `covariance` among rows, and
`coefficients`, whose fitted values loading must reproduce. With `optima`, the data's matrix
`regime` is a further term.
"""

import numpy as np

from phenokit.data import Dataset, Floats
from phenokit.errors import InputError
from phenokit.formula import (
    Formula,
    Term,
    dot_columns,
    model_frame,
    parse_formula,
    restore_frame,
    store_frame,
)
from phenokit.result import Entries, Record, provenance
from phenokit.rrpp.fit import LinearModel
from phenokit.rrpp.lm import _check_testable, _with_subjects
from phenokit.rrpp.phylogenetic import with_optima
from phenokit.rrpp.problem import REGIME, Problem
from phenokit.structure import restore_whitening, store_whitening

# Fitted values may differ by this share of the response's range, on another processor or release.
AGREEMENT = 1e-6
ROUNDING = 1e-11


def _reproduces(problem: Problem, coefficients: Floats) -> bool:
    """Whether these coefficients, NaN where aliased, give the problem's fitted values."""
    fitted = problem.rows() @ np.nan_to_num(coefficients)
    misses = np.abs(fitted - problem.fitted()).max(axis=0)
    return bool((misses <= _slack(problem, AGREEMENT)).all())


def _slack(problem: Problem, share: float) -> Floats:
    """For each variable, a share of its range, and the rounding error of its fitted values."""
    sizes = abs(problem.rows()) @ np.abs(np.nan_to_num(problem.coefficients()))
    rounding = ROUNDING * sizes.max(axis=0)
    return np.asarray(share * np.ptp(problem.response(), axis=0) + rounding)


def _is_unchanged(problem: Problem) -> bool:
    """Whether the response and the matrices, which a fit does not copy, are as they were fitted."""
    design, data = problem.design, problem.frame.data
    try:
        if problem.frame.response.distances is None:
            frame, response = model_frame(design.formula, data, sparse=True)
            if frame.dropped:
                return False
            changes = np.abs(frame.less_offset(response) - problem.response()).max(axis=0)
            if (changes > _slack(problem, ROUNDING)).any():
                return False
        now, then = problem.rows(design.variables_of(data)), problem.rows()
        return np.array_equal(now.values, then.values) and bool(np.all(now.ones == then.ones))
    except InputError:
        return False


def store_linear_model(fit: LinearModel) -> Entries:
    problem = fit._problem
    if not _is_unchanged(problem):
        raise InputError(
            f"the data of {fit.formula!r} were changed in place after the fit, so it cannot be "
            "saved with them; fit it again, or change only copies"
        )
    return {
        "kind": "linear model",
        "formula": fit.formula,
        "subjects": fit.settings["subjects"],
        "optima": fit.settings.get("by_regime") in ("optima", "both") or None,
        **store_frame(problem.frame),
        "covariance": store_whitening(problem.whitening),
        "coefficients": fit.coef.to_numpy(),
        **provenance(fit),
    }


def restore_linear_model(record: Record) -> LinearModel:
    subjects = record.maybe(record.text, "subjects")
    optima = record.maybe(record.flag, "optima")
    term: Term | None = None

    def parse(data: Dataset) -> Formula:
        nonlocal term
        columns = [name for name in dot_columns(data) if not (optima and name == REGIME)]
        formula = parse_formula(record.text("formula"), columns)
        if subjects is not None:
            formula, term = _with_subjects(formula, subjects)
        return with_optima(formula) if optima else formula

    frame, response = restore_frame(record, parse)
    response = frame.less_offset(response)
    whitening = restore_whitening(record.part("covariance"), len(response))
    problem = Problem.of(frame, response, whitening, term)
    _check_testable(problem, response)
    shape = len(frame.design.columns), response.shape[1]
    agrees = _reproduces(problem, record.floats("coefficients", *shape, finite=False))
    record.require(agrees, "coefficients", "be those that the formula and the data give")
    return LinearModel(problem, **record.provenance(subjects=str | None))
