"""Whether a linear model's residuals are correlated in time or space."""

from functools import partial

from phenokit.errors import InputError
from phenokit.model import (
    Diagnosis,
    Names,
    correlation_advice,
    dependences,
    diagnose_many,
    own_directions,
)
from phenokit.rrpp.problem import Problem


def diagnose(problem: Problem, along: Names, within: Names, title: str) -> Diagnosis:
    if not problem.whitening.keeps_cells:
        raise InputError(
            "the rows are already correlated by a tree or cov=; to check them, fit lmm with that "
            "covariance in a term such as (1 | species)"
        )
    frame, residuals = problem.frame, problem.whitening.apply(problem.residuals())
    directions = own_directions(frame.data, frame.design)
    centred = [x.within for x in directions if x.within]
    found = dependences(frame.data, residuals, directions, along, within, centred)
    advise = partial(correlation_advice, fitted=None, gaussian=True, call="lmm with ")
    return diagnose_many(residuals, frame, found, title, advise)
