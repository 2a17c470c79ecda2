"""Satterthwaite's degrees of freedom, beside random effects of few groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.additive.layout import Part
from phenokit.additive.margins import Field, Groups
from phenokit.data import Floats
from phenokit.model import FEW_LEVELS, FewGroups

if TYPE_CHECKING:
    from phenokit.additive.estimation import Estimation

LEAST_EDF = 1e-3
"""Below this a variance counts as zero, and its information is rounding."""
MOST_DF = 1e9
BLOCK_ENTRIES = 4_000_000


def _has_few_groups(part: Part) -> bool:
    sizes = [x.size for x in part.smooth.margins if isinstance(x.basis, Groups | Field)]
    estimated = all(value < 0 for value in part.smooth.spec.term.given)
    return bool(sizes) and max(sizes) <= FEW_LEVELS and estimated


def _from_smooths(estimation: Estimation, parts: list[Part]) -> Callable[[Floats], Floats]:
    """One over the df. Each part has one variance, and any scale multiplies all the others."""
    posterior = estimation.posterior
    ranks, lost, pairs = posterior.traces
    member = np.array([[j in x.penalties for j in range(len(ranks))] for x in parts], float)
    member = member[member @ (ranks - lost) > LEAST_EDF]
    edf = member @ (ranks - lost)
    information = np.diag(member @ (ranks - 2 * lost)) + linalg.product(member, pairs, member.T)
    if scaled := np.isfinite(estimation.df):
        across = edf - information.sum(axis=1)
        own = estimation.n - len(estimation.layout.flat) - edf.sum() - across.sum()
        information = np.block([[information, across[:, None]], [across, own]])
    units = np.sqrt(information.diagonal().clip(1e-300))
    covariance = linalg.pinv(information / units / units[:, None], 1e-9)

    def inverse_df(rows: Floats) -> Floats:
        solved = posterior.inverse.solve(np.ascontiguousarray(rows.T)).T
        sizes = np.array([posterior.inverse.penalty_sizes(x.copy()) for x in solved]) @ member.T
        shares = sizes / (solved * rows).sum(axis=1, keepdims=True).clip(1e-300)
        shares = (np.column_stack([shares, 1 - shares.sum(axis=1)]) if scaled else shares) / units
        return np.asarray((shares @ covariance * shares).sum(axis=1))

    return inverse_df


def _from_terms(estimation: Estimation) -> Callable[[Floats], Floats]:
    """The same for terms such as `(1 | g)`."""
    root = linalg.positive_root(estimation.posterior.conditional[0])
    columns = estimation.matrix.times(np.eye(estimation.layout.width)).T
    few = FewGroups.of(estimation.likelihood, estimation.solution, columns, root=root)
    return lambda rows: 1 / few.df(rows)


def few_groups_df(estimation: Estimation) -> Callable[[Any], Floats] | None:
    """For linear functions of the coefficients, one a row; None without such random effects."""
    parts, width = list(filter(_has_few_groups, estimation.layout.parts)), estimation.layout.width
    if not (width and (parts or estimation.conditional)):
        return None
    sources = [_from_smooths(estimation, parts)] if parts else []
    sources += [_from_terms(estimation)] if estimation.conditional else []

    def df(rows: Floats) -> Floats:
        step = max(1, BLOCK_ENTRIES // width)
        blocks = (rows[start : start + step, :width] for start in range(0, len(rows), step))
        inverse = np.concatenate([np.zeros(0), *(sum(f(x) for f in sources) for x in blocks)])
        return np.clip(1 / inverse.clip(1 / MOST_DF), 1, max(estimation.df, 1))

    return df
