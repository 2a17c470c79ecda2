"""The names that `phenokit` offers."""

from phenokit.data import Dataset
from phenokit.errors import ConvergenceWarning, DataWarning, InputError
from phenokit.runtime import options
from phenokit.shape.landmarks import Landmarks

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "Dataset",
    "InputError",
    "Landmarks",
    "options",
]
