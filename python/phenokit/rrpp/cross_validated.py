"""Likelihoods that can compare covariances among the rows, however many variables there are.

The ordinary likelihood cannot. As the variables near the rows in number, their free covariance
absorbs any pattern among the rows, and what is left depends on the tree alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.rrpp.comparison import rows_in
from phenokit.rrpp.penalised import Penalty, real_variables
from phenokit.rrpp.phylogenetic import AmongSpecies
from phenokit.rrpp.problem import Problem
from phenokit.structure import IDENTITY, Likelihood, Process, TipCovariance, maximise


def differ_in_covariance(problems: Mapping[str, Problem]) -> bool:
    """Whether the models' rows covary in different ways, other than by a factor."""
    first, *others = problems.values()
    if any(problem.whitening.estimated for problem in problems.values()):
        return True
    probes = np.cos(np.outer(np.arange(first.n), [1.0, 2.3, 4.1]) ** 2)

    def shape(problem: Problem) -> Floats:
        whitened = problem.whitening.apply(probes[rows_in(problem, first)])
        return np.log(np.sum(whitened**2, axis=0)) + problem.whitening.log_det / first.n

    return any(not np.allclose(shape(first), shape(x), rtol=0, atol=1e-8) for x in others)


def _spans_constant(matrix: Floats) -> bool:
    both = np.vstack([matrix.T, np.ones(len(matrix))])
    return len(both) - 1 not in _core.span(both)[1]


def _star(problem: Problem, other: Problem) -> TipCovariance:
    """Independent rows, as contrasts on the other's tree, so that both leave out the same ones."""
    assert isinstance(other.whitening, TipCovariance)
    tree = other.whitening.tree
    lengths = np.zeros(len(tree.parents))
    lengths[tree.tip_nodes] = 1
    tips = other.whitening.tips[rows_in(problem, other)]
    return TipCovariance.of_process(Process(tree.with_lengths(lengths)), tips)


def cross_validated(
    problems: Mapping[str, Problem], classical: bool
) -> tuple[list[dict[str, float]], float, int]:
    """Each model's `parameters loglik aic`, the dispersion of their differences, and the number
    of variables.

    A likelihood is that of the rows' differences from their mean, with the model of evolution
    estimated again under it. Each parameter of that model counts as the dispersion times
    log(values) / 2, as in BIC. At AIC's cost of 1, one of several needless parameters would win
    too often.
    """
    first = next(iter(problems.values()))
    penalty = Penalty(*real_variables(first, classical))
    count, scatter = penalty.variables, "standardised" if penalty.standardised else "penalised"
    on_trees = [x for x in problems.values() if type(x.whitening) is TipCovariance]
    centred = all(_spans_constant(x.design.matrix()) for x in problems.values())

    def likelihood(design: Floats, response: Floats) -> Likelihood:
        ones = np.ones((int(centred), len(design)))
        basis = _core.span(np.vstack([ones, design.T]))[0].T
        response = response - _core.matmul(basis, _core.matmul(basis.T, response))
        response = penalty.select(response)
        return Likelihood(basis, response, scatter, "mean" if centred else "none", count, count)

    scores = []
    for name, problem in problems.items():
        covariance = problem.whitening
        if covariance is IDENTITY and on_trees:
            covariance = _star(problem, on_trees[0])
        try:
            if type(covariance) is TipCovariance:
                process, rows = covariance.process, (problem.response(), covariance.tips)
                model = AmongSpecies.of(
                    problem.design, *rows, means=False, optima=process.optima_differ
                )
                found = maximise(process, likelihood(model.design, model.response))
                scores.append((found.loglik, found.dispersion))
            else:
                own = likelihood(problem.design.matrix(), problem.response())
                design, response = covariance.apply(own.design), covariance.apply(own.response)
                own = replace(own, design=design, response=response)
                deviance, _, dispersion, _ = _core.whitened_score(own, covariance.log_det)
                scores.append((-deviance / 2, dispersion))
        except InputError:
            raise InputError(
                f"{name!r} leaves too little unexplained to cross-validate, or fits a variable "
                "exactly; remove terms or that variable"
            ) from None
    # The design's first column was scaled to length 1.
    logliks = np.array([loglik for loglik, _ in scores]) - centred * count * np.log(first.n) / 2
    coefficients = count * np.array([x.fit.rank for x in problems.values()])
    # A wrong model inflates the dispersion, so it is that of the best.
    dispersion = scores[int(np.argmax(logliks - coefficients))][1]
    estimated = np.array([x.whitening.estimated for x in problems.values()])
    parameters = coefficients + estimated * dispersion * np.log(first.n * count) / 2
    table = [
        {"parameters": k, "loglik": loglik, "aic": 2 * (k - loglik)}
        for k, loglik in zip(parameters, logliks, strict=True)
    ]
    return table, dispersion, count
