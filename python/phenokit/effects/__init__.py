"""From estimates and their covariance to tables, predictions, marginal means and contrasts."""

from phenokit.effects.estimates import Estimates, Linear, critical_value
from phenokit.effects.points import Grid, NewData, Points
from phenokit.effects.predictor import Predictor, Scale
from phenokit.effects.results import Effects, Table

__all__ = [
    "Effects",
    "Estimates",
    "Grid",
    "Linear",
    "NewData",
    "Points",
    "Predictor",
    "Scale",
    "Table",
    "critical_value",
]
