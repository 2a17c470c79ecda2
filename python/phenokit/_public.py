"""The names that `phenokit` offers."""

from phenokit.data import Dataset
from phenokit.errors import ConvergenceWarning, DataWarning, InputError
from phenokit.runtime import options
from phenokit.shape.alignment import Alignment
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.procrustes import gpa
from phenokit.shape.spline import warp

__all__ = [
    "Alignment",
    "ConvergenceWarning",
    "DataWarning",
    "Dataset",
    "InputError",
    "Landmarks",
    "gpa",
    "options",
    "warp",
]
