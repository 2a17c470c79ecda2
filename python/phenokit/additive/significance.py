"""Tests that a smooth is zero: Wood's (2013, Biometrika 100: 221 and 1005), or a ratio."""

from __future__ import annotations

from math import comb
from typing import NamedTuple

import numpy as np

from phenokit import _core, linalg
from phenokit.additive.estimation import Estimation
from phenokit.additive.layout import Part, lay_out
from phenokit.data import Floats, Indices
from phenokit.family import MEAN

MAX_EXACT = 1000
"""A fully penalised smooth with more coefficients is tested by two moments of its statistic."""
NEGLIGIBLE_WEIGHT, CERTAIN_WEIGHT = 3e-13, 1e-7
NO_GAIN = 1e-4
"""A ratio statistic that the tolerance of the two fits can make by itself."""


class Test(NamedTuple):
    ref_df: float
    statistic: float
    p: float


def _tail(estimation: Estimation, x: float, weights: Floats, count: float = 1) -> float:
    """P(Σ w χ²(count) > x), where x rests on the estimate of the scale if there is one."""
    return _core.weighted_tail(x, weights.tolist(), count, max(1.0, np.rint(estimation.df)))


def _partly_penalised(estimation: Estimation, part: Part, rank: float) -> Test:
    posterior, own = estimation.posterior, np.ix_(part.columns, part.columns)
    squares, axes = _core.symmetric_eigen(posterior.cross[0][own])
    root = (axes * np.sqrt(np.maximum(squares, 0))).T
    covariance = _core.matmul(root, _core.matmul(posterior.conditional[0][own], root.T))
    variances, axes = _core.symmetric_eigen(covariance)
    usable = int(np.count_nonzero(variances > 1e-14 * variances[0]))
    z = (axes.T @ (root @ estimation.coefficients[part.columns]))[:usable]
    z /= np.sqrt(variances[:usable])
    if not usable:
        return Test(0, np.nan, np.nan)
    rank = min(max(rank, 1.0), usable)
    whole, rest = int(rank), rank % 1
    total, crossed, weights = float(z[:whole] @ z[:whole]), 0.0, np.ones(whole)
    if rest:
        total += rest * z[whole] ** 2
        crossed = np.sqrt(2 * rest * (1 - rest)) * abs(z[whole - 1] * z[whole])
        weights = np.append(weights[1:], (1 + rest + np.array([1, -1]) * np.sqrt(1 - rest**2)) / 2)
    # The sign of the cross term is arbitrary: P averages both, and the statistic is the larger.
    p = sum(_tail(estimation, total + side, weights) for side in (crossed, -crossed)) / 2
    return Test(rank, total + crossed, p)


def _unconstrained(part: Part, variances: Floats) -> Indices:
    """Positions among the part's columns of those that determine the others."""
    constraints, kept = part.smooth.constraints * np.sqrt(variances), np.ones(len(variances), bool)
    for row in constraints:
        kept[np.abs(row).argmax()] = False
    return np.flatnonzero(kept)


def _without(estimation: Estimation, parts: list[Part]) -> _core.AdditivePosterior:
    """The inverse when some fully penalised smooths are left out."""
    lambdas = estimation.solution.lambdas.copy()
    lambdas[[j for part in parts for j in part.penalties]] *= 1e24
    return estimation.posterior.at(lambdas)


def _exactly(estimation: Estimation, part: Part, random: list[Part]) -> Test:
    posterior = estimation.posterior
    own = part.columns[
        _unconstrained(part, np.maximum(posterior.variances(False)[part.columns], 0))
    ]
    columns = posterior.columns(own)
    weighted = posterior.inverse.weighted(columns)
    sampling, inverse = posterior.inverse.solve(weighted)[own], columns[own]
    if random:
        # The other random effects are left out, and their variance joins that of the data.
        effects = np.concatenate([other.columns for other in random])
        lambdas = [np.full(len(x.columns), posterior.lambdas[x.penalties[0]]) for x in random]
        spreads = np.concatenate(lambdas)[:, None] ** -0.5
        sampling += _core.matmul((weighted[effects] * spreads).T, weighted[effects] * spreads)
        rest = np.setdiff1d(_visible(estimation), effects)
        unit = np.zeros((len(columns), len(rest)))
        unit[rest, np.arange(len(rest))] = 1
        links = posterior.inverse.weighted(unit)[effects] * spreads
        alone, where = _without(estimation, random).solve(unit)[rest], np.searchsorted(rest, own)
        system = np.eye(len(rest)) + _core.matmul(alone, _core.matmul(links.T, links))
        inverse = linalg.solve(system, alone[:, where])[where]
    root = _core.covariance_root((inverse + inverse.T) / 2, False)
    z = _core.solve_lower(root, estimation.coefficients[own, None])[:, 0]
    weights = linalg.eigvalsh(_core.solve_lower(root, _core.solve_lower(root, sampling).T))
    # Rounding in a direction that the unpenalised terms absorb can pass for a small weight.
    rank = max(_rank(estimation, part), int((weights > CERTAIN_WEIGHT * weights[-1]).sum()))
    weights = weights[weights > NEGLIGIBLE_WEIGHT * weights[-1]][-rank:]
    total = float(z @ z) / max(estimation.scale, 1e-300)
    return Test(len(weights), total, _tail(estimation, total, weights))


def _visible(estimation: Estimation) -> Indices:
    """All coefficients but those of ancestors."""
    layout = estimation.layout
    return np.concatenate([layout.parametric, *(part.columns for part in layout.parts)])


def _rank(estimation: Estimation, part: Part) -> int:
    """The rank of the part's columns, beside the unpenalised ones."""
    free, mixed, blocks = estimation.posterior.cross
    flat = estimation.estimable(estimation.layout.flat)
    if part.smooth.storage == "forest":
        own = part.columns.reshape(-1, part.smooth.width) - len(free)
        squares, across = blocks[own][:, :, own[0] % blocks.shape[1]], mixed[:, flat][own]
    else:
        squares, across = (
            free[np.ix_(part.columns, part.columns)][None],
            free[np.ix_(part.columns, flat)][None],
        )
        if np.count_nonzero(squares) == np.count_nonzero(squares[0].diagonal()):
            squares, across = squares[0].diagonal()[:, None, None], across[0][:, None]
    values, axes = linalg.eigh(squares)
    seen = values > 1e-12 * values.max()
    along = (axes.transpose(0, 2, 1) @ across)[seen] / np.sqrt(values[seen])[:, None]
    sizes = np.sqrt(free[flat, flat])
    left = linalg.eigh(
        (free[np.ix_(flat, flat)] - linalg.product(along.T, along)) / np.outer(sizes, sizes)
    )[0]
    absorbed = max(int((left < 1e-8).sum()), len(part.smooth.constraints))
    return max(int(seen.sum()) - absorbed, 1)


def by_moments(estimation: Estimation, part: Part, edf: float) -> Test:
    """The statistic is the fall in penalised deviance. With the other smooths taken as random,
    its weights are the eigenvalues of the part's block of F."""
    posterior, coefficients = estimation.posterior, estimation.coefficients
    ranks, lost, pairs = posterior.traces
    own = np.array(part.penalties)
    squares = ranks[own].sum() - 2 * lost[own].sum() + pairs[np.ix_(own, own)].sum()
    without, direction = _without(estimation, [part]), np.zeros((len(coefficients), 1))
    direction[part.columns, 0] = coefficients[part.columns]
    total = posterior.inverse.penalty_sizes(coefficients)[own].sum()
    pull = posterior.inverse.weighted(direction)
    total += float((pull * (direction - without.solve(pull))).sum())
    total /= max(estimation.scale, 1e-300)
    p = 1.0
    if edf > 1e-4 and squares > 1e-9:
        p = _tail(estimation, total, np.array([squares / edf]), edf**2 / squares)
    return Test(_rank(estimation, part), total, p)


def is_tested_by_ratio(estimation: Estimation, part: Part) -> bool:
    """Wood's test takes the balance of several penalties as given. Estimated, it aims the test at
    the noise, unless the unpenalised main effects of a `te` or `t2` steady it. It also takes
    a correlation in time or space as given, though a curve can stand in for that."""
    term, model = part.smooth.spec.term, estimation.model
    estimated = bool(part.penalties) and all(value < 0 for value in term.given)
    unsteady = len(part.penalties) > 1 and (not len(part.flat) or term.kind in ("ti", "sz"))
    rivalled = bool(model.structure.correlated)
    return estimated and (unsteady or rivalled) and not model.specification.like_r


def _refitted(estimation: Estimation, part: Part) -> Estimation:
    """Without the part's penalised coefficients. A smaller layout is quicker, if one serves."""
    model, layout, variables = estimation.model, estimation.layout, estimation.variables
    columns = model.likelihood.columns[MEAN]
    specs = [smooth.spec for smooth in layout.smooths if smooth is not part.smooth]
    if len(part.flat) or len(part.smooth.spec.names) > 1 or not (specs or columns.width):
        return estimation.without(part)
    options = model.specification.select, bool(estimation.conditional)
    smaller = lay_out(columns, model.frame.design.intercept, specs, variables, *options)
    return Estimation.of(model, *smaller, variables)


def _wald(estimation: Estimation, own: Indices) -> float:
    """For some unpenalised coefficients. An F is given as the χ² that has its P."""
    from scipy.special import chdtri, fdtrc

    values, df = estimation.coefficients[own], max(estimation.df, 1)
    if estimation.model.structure.correlated and (few := estimation.few_groups):
        df = few.of_functions(np.eye(estimation.layout.width)[own]).min()
    total = values @ linalg.solve(estimation.posterior.columns(own)[own], values)
    total /= max(estimation.scale, 1e-300)
    if np.isfinite(df):
        total = chdtri(len(own), max(fdtrc(len(own), df, total / len(own)), 1e-300))
    return float(total)


def _by_ratio(estimation: Estimation, part: Part) -> Test:
    """Each variance is estimated as zero half of the time, so the ratio follows a binomial mixture
    of χ² distributions (Self and Liang 1987). Unpenalised coefficients add their own χ²."""
    from scipy.special import chdtrc

    count, flat = len(part.penalties), estimation.estimable(part.flat)
    edf, total, null = estimation.freedoms[estimation.layout.parts.index(part), 0], 0.0, estimation
    if edf > len(flat) + NO_GAIN:
        null = _refitted(estimation, part)
        total = max(2 * (estimation.solution.loglik - null.solution.loglik), 0)
    total += _wald(null, flat) if len(flat) else 0
    if total < NO_GAIN:
        return Test(count + len(flat), 0.0, 1.0)
    positive = np.arange(0 if len(flat) else 1, count + 1)
    p = np.array([comb(count, i) / 2**count for i in positive]) @ chdtrc(
        positive + len(flat), total
    )
    return Test(count + len(flat), total, float(p))


def smooth_tests(estimation: Estimation) -> list[Test]:
    """A Wald statistic is F where the scale is estimated, and otherwise χ²."""
    parts, tests = estimation.layout.parts, []
    for part, (edf, rank) in zip(parts, estimation.freedoms, strict=True):
        if is_tested_by_ratio(estimation, part):
            tests.append(_by_ratio(estimation, part))
            continue
        random = [x for x in parts if x.smooth.spec.term.kind == "re" and x is not part]
        others = len(_visible(estimation)) - sum(len(x.columns) for x in random)
        if len(part.flat):
            test = _partly_penalised(estimation, part, rank)
        elif (others if random else len(part.columns)) <= MAX_EXACT:
            test = _exactly(estimation, part, random)
        else:
            test = by_moments(estimation, part, edf)
        divisor = test.ref_df if np.isfinite(estimation.df) and test.ref_df else 1
        tests.append(test._replace(statistic=test.statistic / divisor))
    return tests
