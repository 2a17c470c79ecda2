"""One definition of each distribution and link, for every model that has a likelihood."""

from phenokit.family.definition import DISPERSION, MEAN, SHAPE, SLOTS, ZERO, Family, as_family
from phenokit.family.responses import Responses, as_responses
from phenokit.family.rows import Rows, apply_link, invert_link

__all__ = [
    "DISPERSION",
    "MEAN",
    "SHAPE",
    "SLOTS",
    "ZERO",
    "Family",
    "Responses",
    "Rows",
    "apply_link",
    "as_family",
    "as_responses",
    "invert_link",
]
