"""A generalised linear model in a saved fit.

A `generalised linear model` is a regression with `estimates`, as `model/stored.py` describes. A
quasi-likelihood's model of the dispersion is `quasi_dispersion`. It has `names`, `coefficients`,
their covariance, and the `weights` that it gives the rows.
"""

from phenokit.model import restore_estimation, store_estimation
from phenokit.regression.fit import GeneralizedLinearModel
from phenokit.result import Entries, Record, provenance


def store_generalized_model(fit: GeneralizedLinearModel) -> Entries:
    return {
        "kind": "generalised linear model",
        **store_estimation(fit._estimation),
        **provenance(fit),
    }


def restore_generalized_model(record: Record) -> GeneralizedLinearModel:
    return GeneralizedLinearModel(restore_estimation(record, random=False), **record.provenance())
