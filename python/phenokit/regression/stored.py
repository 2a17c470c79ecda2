"""A generalised linear model in a saved fit."""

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
