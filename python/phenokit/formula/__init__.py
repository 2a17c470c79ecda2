"""From a formula and data to matrices, terms and predictions."""

from phenokit.formula.columns import Columns
from phenokit.formula.design import Design
from phenokit.formula.frame import ModelFrame, Response, model_frame
from phenokit.formula.terms import Formula, Term, parse_formula

__all__ = [
    "Columns",
    "Design",
    "Formula",
    "ModelFrame",
    "Response",
    "Term",
    "model_frame",
    "parse_formula",
]
