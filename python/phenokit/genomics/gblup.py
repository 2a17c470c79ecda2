"""`gblup`: from a formula, records and a kinship to a fit, by the solver that suits them."""

from typing import Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records
from phenokit.genomics.reml import Gblup, maximise, parameter_table
from phenokit.genomics.specification import AnimalModel, SparseReml
from phenokit.genomics.univariate import UnivariateGblup, needs_sparse_solver
from phenokit.resample import check_confidence


def fit_records(records: Records, confidence: float, like_r: bool) -> Gblup:
    problem, model, alone = Problem.of(records), AnimalModel(records), len(records.traits) == 1
    if not alone:
        records.refuse_correlated_slopes()
        if problem.is_too_large:
            raise InputError(
                f"{problem.unknowns:,} missing cells, lacking replicates and random levels among "
                f"{records.values.size:,} cells are too many for REML; use bayesian_gblup, or fit "
                "fewer traits at once"
            )
    problem = problem.checked(records)
    mixed = model.fitted() if alone and needs_sparse_solver(problem) else None
    found: _core.GblupReml | SparseReml = model.reml(mixed) if mixed else maximise(problem)
    table, at_boundary = parameter_table(records, problem, found, confidence, like_r)
    errors = np.sqrt(found.variances)
    fields = (
        table,
        found.converged,
        records,
        problem,
        found.means,
        errors,
        found.loglik,
        at_boundary,
    )
    settings = {
        "formula": records.formula.text,
        "permanent": records.permanent,
        "confidence": confidence,
        "like_r": like_r,
    }
    if not alone:
        return Gblup(*fields, settings=settings)
    theta = mixed._theta if mixed else model.theta(found.covariances.ravel())
    return UnivariateGblup(*fields, theta, settings=settings)


def gblup(
    formula: str,
    data: Any,
    kinship: Any,
    *,
    id: str | None = None,
    permanent: bool | None = None,
    confidence: float = 0.95,
    like_r: bool = False,
) -> Gblup:
    """Predict breeding values from records and relationships, with variances by REML.

    Parameters
    ----------
    formula : str
        The traits, the fixed effects and any random terms beside the kinship's, as in
        `"height + yield ~ trial + (1 | block)"`. Any cell of a trait may be missing, and so may a
        trait in a whole trial.
    data : frame, dict or Dataset
        One row a record. A line may have several, or none.
    kinship : frame or array
        From `genomic_relationship`, or a `Pedigree`. It may be singular. Its labels are
        matched to the records' ids, and every one of its lines gets a prediction.
    id : str, optional
        The column that names each record's line. By default, the index or the column `id`.
    permanent : bool, optional
        Whether a line's records share an effect that its relatives do not: a permanent environment,
        or genes that the kinship misses. By default they do wherever a trait is repeated.
    confidence : float
        The level of the intervals.
    like_r : bool
        As rrBLUP: no permanent effect by default, and `breeding_value_se` takes the variances as
        known, which is far too optimistic for a few dozen lines. Limits are then symmetric.

    Returns
    -------
    Gblup
        For one trait a `UnivariateGblup`, which answers all that other regressions do.

    Examples
    --------
    >>> from phenokit import genomic_relationship
    >>> rng = np.random.default_rng(0)
    >>> markers = rng.binomial(2, 0.3, (300, 100))
    >>> height = markers @ rng.normal(0, 0.15, 100) + rng.normal(size=300)
    >>> fit = gblup("height ~ 1", {"height": height}, genomic_relationship(markers))
    >>> fit.converged, fit.breeding_values.shape
    (True, (300,))
    """
    check_confidence(confidence)
    permanent = False if like_r and permanent is None else permanent
    return fit_records(Records.read(formula, data, kinship, id, permanent), confidence, like_r)
