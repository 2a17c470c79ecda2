"""Posterior draws in a saved fit.

A posterior has the parameters' `names`, and their `draws`.
"""

from phenokit.posterior.draws import Posterior
from phenokit.result import Entries, Record, provenance


def store_posterior(posterior: Posterior) -> Entries:
    return {"names": posterior.names, "draws": posterior.draws, **provenance(posterior)}


def restore_posterior(record: Record) -> Posterior:
    draws = record.floats("draws", None, None, None, finite=False)
    return Posterior(draws, record.texts("names"), **record.provenance())
