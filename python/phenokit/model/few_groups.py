"""Inference that allows for variances which few groups determine.

Near its maximum, a mixed model is a linear one of a working response, with the covariance
V = W⁻¹ + Σ ψₐVₐ. One step of Fisher scoring on that model's restricted likelihood gives what the
coefficients' covariance lacks under maximum likelihood, and its expected information gives
Satterthwaite's degrees of freedom. For G balanced groups and k columns that are constant within
them, that is a variance times G / (G − k), and t on G − k. The models of the zeros and of the
dispersion are each treated likewise, with their own random effects.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, Indices
from phenokit.family import DISPERSION, MEAN
from phenokit.formula import Columns
from phenokit.model.laplace import Conditional, MixedLikelihood
from phenokit.model.likelihood import Likelihood, Solution
from phenokit.model.satterthwaite import Satterthwaite
from phenokit.model.terms import SINGULAR, Combinations

FEW_LEVELS, LEVELS_A_COLUMN, MOST_EFFECTS = 100, 25, 1500
"""With more levels than both of the first allow, a grouping's adjustment is slight, and its count
of levels stands in for its information."""
STEP = 1e-4
ONE_STEP = 0.05
"""Up to this relative bias of a variance, one step reaches the restricted estimates."""


class _Stratum(NamedTuple):
    """One grouping's variances ψ, in coordinates where the coefficients' covariance is I."""

    slopes: Floats
    """Of that covariance, in each ψ."""
    information: Floats
    """tr(P Vₐ P Vᵦ), for the restricted likelihood's P."""
    traces: Floats
    """tr(P Vₐ)."""
    scores: Floats
    """Twice the slope of the likelihood, which is zero but on a boundary."""


def _counted(levels: int, share: Floats) -> _Stratum:
    """A variance on the log scale, which accounts for that `share` of the covariance."""
    df = np.array([max(levels - np.trace(share), 1)])
    return _Stratum((share + share.T)[None] / 2, df[None], df, np.zeros(1))


def _exact(given: Conditional, g: int, apart: Floats, residuals: Floats | None) -> _Stratum:
    structure, own = given.weighted, given.structure.groupings[g]
    numbers = structure.numbers(g, own.positions)
    (levels, width), count = numbers.shape, numbers.size
    each = Combinations(np.arange(count + 1), numbers.ravel(), np.ones(count))
    inner = given.information_on(each)
    z = structure.on(None, given.theta, [g])[0]
    beside = np.zeros(len(apart)) if residuals is None else residuals
    sums = z.gather(np.column_stack([apart, beside]))[numbers.ravel()]
    if own.known:
        root = np.kron(own.known.observed_root(), np.eye(width)).astype(float)
        inner, sums = linalg.product(root.T, inner, root), linalg.product(root.T, sums)
    left = inner - linalg.product(sums[:, :-1], sums[:, :-1].T)
    inner, left = (x.reshape(levels, width, levels, width) for x in (inner, left))

    units: Floats = np.einsum("ik,jk->kij", *own.directions(structure.factors(given.theta)[g]))
    units = units + units.mT
    units[np.equal(*own.free)] /= 2
    units = units.reshape(len(units), -1)
    by_level = sums.reshape(levels, -1)
    products: Floats = linalg.product(by_level.T, by_level).reshape(width, sums.shape[1], width, -1)
    products = linalg.product(units, products.transpose(0, 2, 1, 3).reshape(width**2, -1))
    products = products.reshape(len(units), sums.shape[1], -1)
    pairs = left.transpose(1, 3, 0, 2).reshape(width**2, -1)
    squares = linalg.product(pairs, pairs.T).reshape((width,) * 4).transpose(0, 2, 1, 3)
    information = linalg.product(units, squares.reshape(width**2, -1), units.T)
    full, restricted = (units @ np.einsum("lilj->ij", x).ravel() for x in (inner, left))
    # If the fixed effects saturate a grouping, its remaining information is rounding error.
    information *= (restricted @ restricted) > 1e-12 * (full @ full)
    scores = np.zeros(len(units)) if residuals is None else products[:, -1, -1] - full
    return _Stratum(products[:, :-1, :-1], information, restricted, scores)


@dataclass(frozen=True, eq=False)
class FewGroups:
    """For one predictor's coefficients, whose covariance at known variances is `root @ root.T`."""

    first: int
    """The position of the first of them among all the model's."""
    root: Floats
    slopes: Floats
    """As `Satterthwaite`'s, in the coordinates of the root's columns; as are the next two."""
    bias: Floats
    """What the covariance lacks on average, for a variance that is not zero."""
    lacking: Floats
    """A root of what it lacks in these data."""

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        solution: Solution,
        columns: Floats,
        kept: Indices | None = None,
        root: Floats | None = None,
        slot: int = MEAN,
    ) -> FewGroups:
        """From the predictor's `columns`, and either those `kept` in the fit or else the `root`."""
        given = Conditional.of(likelihood, solution)
        assert given
        own, given = given.structure.within(slot), given if slot == MEAN else given.alone(slot)
        roots = np.sqrt(given.weights)
        if root is None:
            basis, triangle = linalg.qr(columns[:, kept] * roots[:, None])
            apart = given.apart(basis)
            values, axes = linalg.eigh(linalg.product(basis.T, apart))
            turn = axes / np.sqrt(values.clip(1e-14))
            rooted, apart = linalg.product(basis, turn), linalg.product(apart, turn)
            root = np.zeros((columns.shape[1], len(turn)))
            root[kept] = linalg.solve(triangle, turn)
        else:
            apart = given.apart(rooted := linalg.product(columns, root) * roots[:, None])

        if slot == MEAN and given.structure.correlated:
            each = _observed_slopes(likelihood, solution, given, rooted, apart)
            bias = np.tensordot(np.einsum("aii->a", each), each, 1)
            return cls(0, root, each, bias, linalg.positive_root(bias))

        def scores() -> Floats:
            return likelihood.at(solution).score()[slot] * likelihood.responses.weight

        strata = _strata(given, own, rooted, apart, scores)

        def combined(sums: list[Floats]) -> Floats:
            """Of the slopes, by a step of Fisher scoring along each stratum's `sums`."""
            steps = (
                linalg.lstsq(x.information, y, 1e-9) for x, y in zip(strata, sums, strict=True)
            )
            return np.tensordot(np.hstack(list(steps)), np.vstack([x.slopes for x in strata]), 1)

        if slot == MEAN and likelihood.columns[DISPERSION].width:
            noise = linalg.product(rooted.T, apart) - combined([x.traces for x in strata])
            share, n = linalg.positive_root(noise), int(likelihood.responses.used.sum())
            groupings = (given.structure.groupings[g] for g in own)
            within = n - sum(len(g.positions) * len(g.effects) for g in groupings)
            strata.append(_counted(max(within, n // 2), linalg.product(share, share.T)))
        slopes = [
            np.tensordot(linalg.positive_root(linalg.pinv(x.information, 1e-9)).T, x.slopes, 1)
            for x in strata
        ]
        used = [np.einsum("aii->a", x.slopes) for x in strata]
        lacking = combined([y + x.scores for x, y in zip(strata, used, strict=True)])
        parts = np.concatenate(slopes), combined(used), linalg.positive_root(lacking)
        return cls(likelihood.spans[slot].start, root, *parts)

    @classmethod
    def of_correlated(
        cls, likelihood: MixedLikelihood, solution: Solution, columns: Floats, kept: Indices
    ) -> FewGroups:
        """Maximum likelihood underestimates the correlation of a short series or a small field by
        more than one step makes up, so the restricted likelihood is then maximised in full."""
        few = cls.of(likelihood, solution, columns, kept)
        if likelihood.restricted or linalg.eigvalsh(few.bias)[-1] < ONE_STEP:
            return few
        mean, own = likelihood.columns[MEAN], columns[:, kept]
        dense = [(j, np.ascontiguousarray(x)) for j, x in enumerate(own.T)]
        fewer = likelihood.with_columns(MEAN, Columns(mean.rows, len(kept), dense, [], mean.offset))
        fewer = replace(fewer, restricted=True)
        assert isinstance(fewer, MixedLikelihood)
        start = np.append(solution.coefficients[kept], solution.coefficients[mean.width :])
        found = fewer.local_maximum_with_covariance(start, np.ones(len(start), bool))
        if not found.converged:
            return few
        restricted = cls.of(fewer, found, own, np.arange(len(kept)))
        root, turn = np.zeros(few.root.shape), linalg.solve(restricted.root, few.root[kept])
        root[kept], unit, smaller = restricted.root, np.eye(len(kept)), linalg.product(turn, turn.T)
        bias, lacking = linalg.inverse(smaller) - unit, linalg.positive_root(unit - smaller)
        return cls(0, root, restricted.slopes, bias, lacking)

    @classmethod
    def of_rows(cls, rows: float, kept: Indices, width: int) -> FewGroups:
        """Where the dispersion is the only variance, and the rows are the groups. Every function
        then has the same degrees of freedom, so any root serves; the caller scales the errors."""
        unit, df = np.eye(len(kept)), max(rows - len(kept), 1)
        slopes, bias = unit[None] / np.sqrt(df), unit * len(kept) / df
        return cls(0, np.eye(width)[:, kept], slopes, bias, unit[:, :0])

    @property
    def lacking_root(self) -> Floats:
        """`lacking`, for the coefficients themselves."""
        return linalg.product(self.root, self.lacking)

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        return Satterthwaite(np.eye(self.root.shape[1]), self.slopes, np.inf)

    def df(self, rows: Floats) -> Floats:
        """Of linear functions of the predictor's coefficients, one a row."""
        return self.satterthwaite.df(linalg.product(rows, self.root))

    def _ratio_scale(self, positions: Indices) -> tuple[float, float]:
        """The df, and the G for which a likelihood ratio is G log(1 + F q / df), as it is for q
        of the coefficients of a regression on G means."""
        rows = self.root[positions]
        if not rows.any():
            return np.inf, np.inf
        axes = linalg.qr(rows[rows.any(axis=1)].T)[0]
        mean = linalg.product(axes, axes.T) / axes.shape[1]
        inverse = float(np.square(np.tensordot(self.slopes, mean)).sum())
        df = 1 / inverse if inverse > 1e-9 else np.inf
        return df, df * (1 + max(float(np.tensordot(self.bias, mean)), 0))

    def ratio_test(self, positions: Indices, df: int, ratio: float) -> tuple[float, float]:
        """F and its denominator's df, from the likelihood `ratio` of some coefficients."""
        error, size = self._ratio_scale(positions)
        gain = ratio if np.isinf(error) else np.expm1(min(ratio / size, 700)) * error
        return float(gain / df), error

    def cutoff(self, positions: Indices, confidence: float) -> float:
        """The likelihood ratio that bounds the confidence region of some coefficients."""
        from scipy.special import chdtri, fdtri

        own, count = positions - self.first, len(positions)
        error, size = self._ratio_scale(own[(own >= 0) & (own < len(self.root))])
        if np.isinf(error):
            return float(chdtri(count, 1 - confidence))
        return float(size * np.log1p(fdtri(count, error, confidence) * count / error))


def _observed_slopes(
    likelihood: Likelihood, solution: Solution, given: Conditional, rooted: Floats, apart: Floats
) -> Floats:
    """`FewGroups.slopes` from the observed information, for covariances that are not linear in
    their parameters. A Gaussian's dispersion counts among those."""
    first, noise = likelihood.width - len(given.theta), likelihood.spans[DISPERSION]
    noise = noise if likelihood.family.is_normal else noise[:0]
    rows = np.nan_to_num(solution.root[[*noise, *range(first, likelihood.width)]])
    lengths = np.linalg.norm(rows, axis=1).clip(1e-300)[:, None]
    root = lengths * linalg.positive_root(linalg.product(rows / lengths, (rows / lengths).T) / 2)
    sizes = given.structure.units(float(np.median(given.weights)) ** -0.5)
    spread, before = (
        likelihood.columns[DISPERSION].matrix()[:, : len(noise)],
        linalg.product(rooted.T, apart),
    )
    slopes = [np.zeros(before.shape)]
    for direction in root.T[root.any(axis=0)]:
        log_sd, change = np.asarray(spread @ direction[: len(noise)]), direction[len(noise) :]
        step = STEP / max(np.abs(log_sd).max(), np.abs(change / sizes).max(), 1)
        theta, scales = given.theta + step * change, np.exp(-step * log_sd)[:, None]
        if len(noise):
            moved = replace(given, theta=theta, information=given.weights * scales[:, 0] ** 2)
            after = moved.apart(rooted * scales) * scales
        else:
            after = given.weighted.core.residuals(rooted.T[:0], theta.tolist(), rooted)
        slopes.append((before - linalg.product(rooted.T, after)) / step)
    found = np.array(slopes)
    # Where the likelihood is flat the expansion fails, and one degree of freedom is left.
    largest = np.square(found).sum(axis=(0, 1)).max()
    return (found + found.mT) / (2 * max(np.sqrt(largest), 1))


def _strata(
    given: Conditional,
    groupings: list[int],
    rooted: Floats,
    apart: Floats,
    scores: Callable[[], Floats],
) -> list[_Stratum]:
    """`rooted` is the weighted design times the root, and `apart` what the effects leave of it."""
    strata, effects, factors = [], None, given.structure.factors(given.theta)
    for g in groupings:
        own, factor = given.structure.groupings[g], factors[g]
        levels = len(own.positions)
        few = levels <= max(FEW_LEVELS, LEVELS_A_COLUMN * rooted.shape[1])
        if few and levels * len(factor) <= MOST_EFFECTS:
            residuals = None
            if np.diag(factor).min() < SINGULAR / np.sqrt(given.weights.mean()):
                residuals = scores() / np.sqrt(given.weights)
            strata.append(_exact(given, g, apart, residuals))
        else:
            effects = given.predicted(rooted) if effects is None else effects
            explained = given.weighted.on(None, given.theta, [g])[0].apply(effects)
            strata.append(_counted(levels, linalg.product(explained.T, apart)))
    return strata
