"""Factor models in a saved fit.

Every factor model has `traits`, `factors`, `ids`, `scores` and `converged`. The kinds add:

- `exploratory factors`: `loadings`, `uniquenesses`, `factor_correlation`, `fit_indices` and
  `heywood`. `scoring` has the traits' `center` and `scale`, and in those units `loadings`,
  `factor_covariance`, `covariance` and `implied_covariance`.
- `confirmatory factors`: `fit_indices`, `heywood` and `scoring` as above, `residuals` and `faults`.
  `parameters` gives each one's `matrix` (`loading`, `residual`, `factor` or `intercept`), `row`,
  `column`, `free_parameter` (−1 if it is fixed at `value`) and `estimates`.
- `bayesian factors`: `parameters`, `score_sd` and a `posterior`. `scoring` has `center`, `scale`
  and the standardised `draws`.
"""

from typing import Any

import numpy as np
import pandas as pd

from phenokit.data import Floats
from phenokit.latent.bayesian import BayesianFactors, PosteriorScorer
from phenokit.latent.confirmatory import ConfirmatoryFactors
from phenokit.latent.exploratory import ExploratoryFactors
from phenokit.latent.model import FACTOR, INTERCEPT, LOADING, RESIDUAL, Model
from phenokit.latent.result import SCORES, FactorFit, Scorer, Solution, labelled
from phenokit.latent.solution import ConfirmatoryFit, solution_of
from phenokit.posterior import restore_posterior, store_posterior
from phenokit.result import Entries, Record, provenance

MATRICES = {"loading": LOADING, "residual": RESIDUAL, "factor": FACTOR, "intercept": INTERCEPT}
INDICES = ("chisq", "df", "p", "cfi", "tli", "rmsea", "rmsea_lower", "rmsea_upper", "srmr", "bic")
ESTIMATES = ("estimate", "lower", "upper", "standardized")


def _store_scorer(scorer: Scorer) -> Entries:
    return {
        "center": scorer.centre,
        "scale": scorer.unit,
        "loadings": scorer.loadings,
        "factor_covariance": scorer.factor_covariance,
        "covariance": scorer.covariance,
        "implied_covariance": scorer.implied,
    }


def _restore_scorer(record: Record) -> Scorer:
    return Scorer(
        record.floats("center", "traits"),
        record.floats("scale", "traits", positive=True),
        record.floats("loadings", "traits", "factors"),
        record.floats("factor_covariance", "factors", "factors"),
        record.floats("covariance", "traits", "traits"),
        record.floats("implied_covariance", "traits", "traits"),
    )


def _store_parameters(fit: ConfirmatoryFit) -> Entries:
    model, names = fit._model, {part: name for name, part in MATRICES.items()}
    return {
        "matrix": [names[part] for part in model.part.tolist()],
        "row": model.row,
        "column": model.column,
        "free_parameter": model.parameter,
        "value": model.value,
        "estimates": fit._columns,
    }


def _restore_model(record: Record, traits: tuple[str, ...], factors: tuple[str, ...]) -> Model:
    p, q = len(traits), len(factors)
    part = np.array([MATRICES[x] for x in record.texts("matrix", "parameters", MATRICES)])
    row, column = (record.indices(x, "parameters", below=max(p, q)) for x in ("row", "column"))
    record.require((row < np.where(part == FACTOR, q, p)).all(), "row", "lie in its matrix")
    inside = column < np.where(np.isin(part, (LOADING, FACTOR)), q, p)
    record.require(inside.all(), "column", "lie in its matrix")
    free = record.indices("free_parameter", "parameters", below="parameters", least=-1)
    value = record.floats("value", "parameters")
    model = Model(traits, factors, part, row, column, free, value, np.full(len(part), np.nan))
    counts = len(model.variances(RESIDUAL)), len(model.variances(FACTOR)), len(set(model.names))
    whole = counts == (p, q, len(part)) and (part[-p:] == INTERCEPT).all()
    record.require(whole, "matrix", "list each cell once, with all variances, and intercepts last")
    return model


def store_factors(fit: FactorFit) -> Entries:
    own = fit._solution
    entries = {
        "traits": own.traits,
        "factors": own.factors,
        "ids": own.index,
        "scores": own.scores,
        "dropped": fit.dropped,
        "converged": fit.converged,
        "description": fit._data,
        **provenance(fit),
    }
    if isinstance(fit, BayesianFactors):
        scorer = fit._scorer
        return entries | {
            "kind": "bayesian factors",
            "parameters": _store_parameters(fit),
            "score_sd": fit.score_sd.to_numpy(),
            "posterior": store_posterior(fit.posterior),
            "scoring": {"center": scorer.centre, "scale": scorer.sd, "draws": scorer.draws},
        }
    assert isinstance(fit, ExploratoryFactors | ConfirmatoryFactors)
    entries |= {"fit_indices": fit._indices, "heywood": fit.heywood}
    entries |= {"scoring": _store_scorer(fit._scorer)}
    if isinstance(fit, ExploratoryFactors):
        estimates = {"loadings": own.loadings, "uniquenesses": own.uniquenesses}
        estimates["factor_correlation"] = own.correlation
        return {"kind": "exploratory factors"} | entries | estimates
    details = {"residuals": fit._residuals, "faults": fit._faults}
    return (
        {"kind": "confirmatory factors", "parameters": _store_parameters(fit)} | entries | details
    )


def _columns(record: Record, *needed: str) -> dict[str, Floats]:
    names, estimates = record.value("estimates", dict), record.part("estimates")
    return {x: estimates.floats(x, "parameters", finite=False) for x in [*names, *needed]}


def _by_likelihood(record: Record, *needed: str) -> dict[str, Any]:
    """What exploratory and confirmatory fits share."""
    names, indices = record.value("fit_indices", dict), record.part("fit_indices")
    return {
        "heywood": record.texts("heywood"),
        "_indices": {x: indices.value(x, int | float) for x in [*names, *INDICES, *needed]},
        "_scorer": _restore_scorer(record.part("scoring")),
    }


def _bayesian(record: Record, model: Model, index: pd.Index) -> dict[str, Any]:
    scoring, sd = record.part("scoring"), record.floats("score_sd", "rows", "factors")
    center, scale = scoring.floats("center", "traits"), scoring.floats("scale", "traits")
    scoring.require((scale > 0).all(), "scale", "be positive")
    standard, _, units = model.in_standard_units(scale)
    draws = scoring.floats("draws", "draws", "parameters")
    return {
        "score_sd": labelled(sd, index, model.factors),
        "posterior": restore_posterior(record.part("posterior")),
        "_scorer": PosteriorScorer(standard, draws, center, scale, units),
        **record.provenance(id=object, standardize=bool),
    }


def restore_factors(record: Record) -> FactorFit:
    traits, factors = record.texts("traits", "traits"), record.texts("factors", "factors")
    index, kind = record.value("ids", pd.Index), record.text("kind")
    record.check_shape("ids", index.shape, ("rows",))
    scores = record.floats("scores", "rows", "factors", finite=False)
    shared: dict[str, Any] = {"dropped": record.labels("dropped")}
    shared |= {"converged": record.flag("converged"), "_data": record.text("description")}
    if kind == "exploratory factors":
        loadings = record.floats("loadings", "traits", "factors")
        unique = record.floats("uniquenesses", "traits")
        between = record.floats("factor_correlation", "factors", "factors")
        solution = Solution(traits, factors, loadings, loadings, unique, between, scores, index)
        shared |= record.provenance(id=object, scores=SCORES, method=str, rotation=str)
        return ExploratoryFactors(_solution=solution, **shared | _by_likelihood(record))
    parameters, is_bayesian = record.part("parameters"), kind == "bayesian factors"
    model = _restore_model(parameters, traits, factors)
    columns = _columns(parameters, *ESTIMATES, *(("sd", "rhat") if is_bayesian else ("se", "p")))
    shared |= {"_model": model, "_columns": columns}
    shared["_solution"] = solution_of(model, columns, scores, index)
    if is_bayesian:
        return BayesianFactors(**shared | _bayesian(record, model, index))
    shared |= _by_likelihood(record, "loglik", "saturated_loglik", "aic", "n_parameters")
    return ConfirmatoryFactors(
        _measures=shared.pop("_indices"),
        _correction=None,
        _residuals=record.floats("residuals", "traits", "traits", finite=False),
        _faults=record.texts("faults"),
        **shared,
        **record.provenance(id=object, scores=SCORES),
    )
