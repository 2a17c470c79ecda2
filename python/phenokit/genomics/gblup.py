"""`gblup`: from a formula, records and a kinship to a fit, by the solver that suits them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError
from phenokit.genomics.kernels import Kernels
from phenokit.genomics.lines import unrelated_lines
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records, WideResponseError
from phenokit.genomics.reml import Gblup, maximise, parameter_table
from phenokit.genomics.solved import Solved
from phenokit.genomics.specification import AnimalModel
from phenokit.genomics.stacked import Stacked
from phenokit.genomics.univariate import UnivariateGblup, needs_sparse_solver
from phenokit.genomics.wide import WideGblup
from phenokit.resample import check_confidence
from phenokit.runtime import one_job
from phenokit.structure import Correlation


def fit_records(records: Records, confidence: float, like_r: bool) -> Gblup:
    problem, alone = Problem.of(records), len(records.traits) == 1
    is_general = records.needs_engine or (not alone and problem.is_too_large)
    if not is_general:
        problem = problem.checked(records)
    found: _core.GblupReml | Solved
    if is_general or (alone and needs_sparse_solver(problem)):
        found = Solved.of(Stacked.of(records))
    else:
        found = maximise(problem)
    design = found if isinstance(found, Solved) and is_general else problem
    table, at_boundary = parameter_table(records, design, found, confidence, like_r)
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
    theta = found.theta if isinstance(found, Solved) else None
    if not alone:
        return Gblup(*fields, theta, settings=settings)
    theta = AnimalModel(records).theta(found.covariances.ravel()) if theta is None else theta
    return UnivariateGblup(*fields, theta, settings=settings)


@one_job
def gblup(
    formula: str,
    data: Any,
    kinship: Any = None,
    *,
    id: str | None = None,
    permanent: bool | None = None,
    cov: Any = None,
    residual: Correlation | None = None,
    dispersion: str | None = None,
    confidence: float = 0.95,
    like_r: bool = False,
) -> Gblup | WideGblup:
    """Predict breeding values from records and relationships, with variances by REML.

    The model is Y = XB + U + E, where the breeding values U have the covariance Σu ⊗ G, for the
    kinship G, and the residuals E have Σe ⊗ I.

    Parameters
    ----------
    formula : str
        The traits, the fixed effects and any random terms beside the kinship's, as in
        `"height + yield ~ trial + (1 | block)"`. Any cell of a trait may be missing, and so may a
        trait in a whole trial. A term that gives the lines more than an intercept, such as
        `fa(0 + env | line, 2)`, follows the kinship, and is the genetic effect.
    data : frame, dict or Dataset
        One row a record. A line may have several, or none.
    kinship : frame, array, Pedigree or dict
        From `genomic_relationship`, or a `Pedigree`. It may be singular. Its labels are
        matched to the records' ids, and every one of its lines gets a prediction. Of several, as
        in `{"additive": A, "dominance": D}`, the first gives the breeding values. Without
        any, the lines are unrelated, and need several records each.
    id : str, optional
        The column that names each record's line. By default, the index, the column `id`, or else a
        text column that holds the kinship's labels.
    permanent : bool, optional
        Whether a line's records share an effect that its relatives do not: a permanent environment,
        or genes that the kinship misses. By default they do wherever a trait is repeated. An
        intercept for each line in the formula means the same.
    cov : mapping, optional
        Known covariances of the formula's other groupings, as `{"dam": pedigree}` for a maternal
        genetic effect that is independent of the direct one. For a maternal environment too, write
        `{"dam": {"genetic": pedigree, "environment": None}}`.
    residual : Correlation, optional
        For one trait: correlation among the plots, as `ar1(["column", "row"], by="site")`.
    dispersion : str, optional
        For one trait: a formula for the log of the residual SD, such as `"~ env"`. The residual
        variance that is reported is then the records' geometric mean.
    confidence : float
        The level of the intervals.
    like_r : bool
        As rrBLUP: no permanent effect by default, and `breeding_value_se` takes the variances as
        known, which is far too optimistic for a few dozen lines. Limits are then symmetric.

    Returns
    -------
    Gblup or WideGblup
        For one trait a `UnivariateGblup`, which answers all that other regressions do. Aligned
        landmarks, or more traits than 30 or than the records, are fitted by moments, and give a
        `WideGblup`.

    Notes
    -----
    **Matching records to lines.** A line that the kinship lacks is an error, which lists near
    misses. So is a text column that could name the lines but does not match.

    - Records with ids are matched by id to a labelled kinship, or to a frame numbered 0 to n − 1 if
      the ids are among those numbers.
    - Records are matched in order if the kinship has no labels (an error with `id`), or if they are
      plain arrays. Where only one side has labels, the printed fit says so.
    - A frame without ids is refused beside a labelled kinship. If its rows are in order, use
      `.set_axis(G.index)`.
    - An integer index without a name may be only the row numbers left by a sort or a filter. It
      counts as ids if it has just the kinship's labels, if those include 0, or if its numbers are
      too high for row numbers. Otherwise, name it with `.rename_axis("id")`.

    **Missing values.** The restricted likelihood is exact with missing cells. If a trait is missing
    in a whole environment, that environment's effect on it is NaN. If that is the reference level,
    so are the intercept and the other environments' effects; choose another with `relevel()`. A row
    that lacks a predictor is dropped, and one with neither an id nor a trait is ignored.

    **The kinship** may be a tree or any labelled matrix. A negative eigenvalue is an error, unless
    single precision or rounding to three or more decimals explains it. Relationships between two
    lines without records are never used, and may go unchecked.

    **Random terms** each have their own positive semidefinite covariance among the traits. A term's
    variance is what it adds to an average record, and it counts in the denominator of the
    heritability. `(1 | line:trial)` is an interaction that relatives do not share.

    A term such as `fa(0 + env | line, 2)` replaces the single breeding value, and each further
    kernel gets the same term. The breeding values and the genetic variance are then means over the
    environments, weighted by their records. With several traits, each trait in each environment is
    an effect: `diag` correlates the traits within an environment, and `fa` shares its factors among
    them all.

    **Solvers and size.** With a kinship matrix there may be 20,000 records, and time grows with the
    cube of the number of lines that have any; with an effect for each environment, of the number of
    cells.

    - One kinship matrix, or a pedigree of up to 1,000, takes one eigendecomposition. Unknown cells
      × records × traits may be 200 million. A missing value is one such cell; a random level, or a
      line with fewer records than the most, is one for each trait.
    - One trait with one record for each of 1,000 lines or more is faster: the kinship is reduced to
      a band, and the eigendecomposition waits until reliabilities or errors of breeding values are
      wanted.
    - The solvers of `lmm`, with a row for each recorded cell, take anything larger; one trait with
      random terms or very unequal replication; and any larger pedigree, further kernel, `cov` or
      correlated slopes. Their limit is 15,000 cells, or as many effects of dense kernels or of
      densely crossed levels.

    **Differences from R.** rrBLUP's log-likelihood is larger by ½ ln det(XᵀX); ours has lme4's
    constant. A network of `decorrelated()` values is learnt from the uncertainty of the genetic
    covariance; `decorrelated(like_r=True)` gives the plain rows that bnlearn would take for data.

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
    if like_r and permanent is None and not isinstance(kinship, Mapping):
        permanent = False
    noise = Kernels(residual=residual, dispersion=dispersion or None)
    if kinship is None:
        (kinship, id), permanent = unrelated_lines(data, id), permanent or False

    def read(text: str, table: Any) -> Records:
        return Records.read(text, table, kinship, id, permanent, cov, noise)

    try:
        records = read(formula, data)
    except WideResponseError as wide:
        from phenokit.genomics.wide_fit import fit_wide

        if residual or dispersion:
            raise InputError(
                "residual= and dispersion= are for one trait; for shapes, use lmm"
            ) from None
        return fit_wide(wide, formula, data, read, confidence)
    return fit_records(records, confidence, like_r)
