"""Users' data at the door: arrays, frames, and the ids that tie their rows together."""

from phenokit.data.arrays import Floats, Indices, as_floats, check_finite
from phenokit.data.dataset import Dataset, as_dataset
from phenokit.data.factors import Factor, as_factor
from phenokit.data.ids import Ids, canonical_order, check_unique, match_ids
from phenokit.data.variables import Observations, as_observations, in_order_of

__all__ = [
    "Dataset",
    "Factor",
    "Floats",
    "Ids",
    "Indices",
    "Observations",
    "as_dataset",
    "as_factor",
    "as_floats",
    "as_observations",
    "canonical_order",
    "check_finite",
    "check_unique",
    "in_order_of",
    "match_ids",
]
