"""Several individuals a species (Adams and Collyer 2024)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.structure.process import Process
from phenokit.structure.tips import TipCovariance
from phenokit.structure.transforms import Likelihood, maximise
from phenokit.structure.whitening import (
    LARGEST_SYMMETRIC_ROOT,
    DenseWhitening,
    Whitening,
    with_shared_part,
)

DELTA = 0.001


@dataclass(frozen=True, eq=False)
class _InTurn(Whitening):
    first: Whitening
    second: Whitening
    keeps_cells = False

    def apply(self, x: Floats) -> Floats:
        return self.second.apply(self.first.apply(x))


def _best_rate(deviances: Callable[[Floats], Floats]) -> float:
    """The rate of least deviance, on a coarse grid of its logarithm and then on a fine one."""
    coarse = np.arange(-10.0, 41, 2)
    fine = coarse[deviances(np.exp(coarse)).argmin()] + np.linspace(-2, 2, 21)
    return float(np.exp(fine[deviances(np.exp(fine)).argmin()]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Individuals(TipCovariance):
    """Two individuals of species s and t have covariance C_st exp(−δ√n_s − δ√n_t).

    That is a tree again, with a short branch from each species to each of its individuals.
    """

    species: TipCovariance
    """The covariance among the species, in the order of the tips."""
    dense_root: Whitening | None = None

    @classmethod
    def of_process(cls, process: Process, tips: Indices) -> Individuals:
        """The covariance of rows that are individuals of these tips."""
        species = TipCovariance.of_process(process, np.arange(len(process.tree)))
        decay = DELTA * np.sqrt(np.bincount(tips))[tips]
        nodes = species.nodes[tips]
        depths = _core.tree_depths((species.parents, species.lengths))[nodes]
        return cls(
            process,
            tips,
            np.append(species.parents, nodes),
            np.append(species.lengths, depths * np.expm1(2 * decay)),
            len(species.parents) + np.arange(len(tips)),
            species.scales[tips] * np.exp(-decay),
            species=species,
        )

    def apply(self, x: Floats) -> Floats:
        return super().apply(x) if self.dense_root is None else self.dense_root.apply(x)

    def like_r(self) -> Whitening:
        return replace(self, dense_root=super().like_r())

    def of_means(
        self, rows: Indices, means: Floats, own: Floats, shared: Floats, design: Floats
    ) -> Whitening:
        """The whitening of the species' means: the tree at its REML rate, plus sampling error.

        `rows` has one row of each species. The sampling covariance, summed over the variables, is
        diag(own) + shared sharedᵀ.
        """
        tips, basis = self.tips[rows], _core.span(design.T)[0].T
        means = means - _core.matmul(basis, _core.matmul(basis.T, means))
        species = self._apart_from_error(tips, means, own, np.hstack([basis, shared]))
        if len(tips) > LARGEST_SYMMETRIC_ROOT and own.all():
            return self._of_many_means(species, tips, means, own, shared, basis)
        sampling = np.diag(own) + _core.matmul(shared, shared.T)
        among = species.matrix()[np.ix_(tips, tips)]
        if not np.trace(sampling) > 0:
            return DenseWhitening.checked(among, None)
        among *= np.trace(sampling) / np.trace(among)
        # One basis makes both covariances diagonal, and so every mixture of them.
        root = _core.covariance_root(sampling, True)
        ratios, axes = _core.symmetric_eigen(root @ among @ root)
        turn = axes.T @ root
        design, means = turn @ basis, _core.matmul(turn, means)
        squares = np.einsum("ij,ij->i", means, means)

        def deviances(rates: Floats) -> Floats:
            spreads = np.sqrt(1 + np.outer(rates, np.maximum(ratios, 0)))
            span, triangle = linalg.qr(design / spreads[..., None])
            fitted = np.square((span / spreads[..., None]).mT @ means).sum(axis=(1, 2))
            left = np.sum(squares / spreads**2, axis=1) - fitted
            return np.asarray(
                2 * (np.log(spreads).sum(axis=1) + linalg.log_determinant(triangle)) + left
            )

        return DenseWhitening.checked(_best_rate(deviances) * among + sampling, None)

    def _apart_from_error(
        self, tips: Indices, means: Floats, own: Floats, design: Floats
    ) -> TipCovariance:
        """The covariance of the species' true values, with the process estimated beside `own`.

        The fit's λ or α has taken the means' sampling error for a lack of signal. Adding that error
        to it would count it twice, and make relatives seem too independent.
        """
        process, order = self.process, np.argsort(tips)
        if not process.estimated or not own.any():
            return self.species
        # The variables count as they do in a sum of squares, and `design` already has any optima.
        if (likelihood := Likelihood.of(means[order], design[order], pooled=True)) is None:
            return self.species
        by_regime = "rates" if process.rates_differ else None
        process = replace(process, known_errors=own[order] / means.shape[1], by_regime=by_regime)
        process = replace(maximise(process, likelihood).process, known_errors=None)
        return TipCovariance.of_process(process, self.species.tips)

    @staticmethod
    def _of_many_means(
        tree: TipCovariance,
        tips: Indices,
        means: Floats,
        own: Floats,
        shared: Floats,
        design: Floats,
    ) -> Whitening:
        """The same covariance without its matrix: each species' own error lengthens its branch."""
        count = shared.shape[1]
        nodes, scales = tree.nodes[tips], tree.scales[tips]
        depths = _core.tree_depths((tree.parents, tree.lengths))[nodes]
        unit = (own.sum() + np.sum(shared**2)) / np.sum(depths * scales**2)

        def at(rate: float) -> TipCovariance:
            lengths = tree.lengths * rate * unit
            lengths[nodes] += own / scales**2
            return replace(tree, tips=tips, lengths=lengths, nodes=nodes, scales=scales)

        def deviance(rate: float) -> float:
            # The shared errors are random effects of variance 1, whose prior is a few more rows.
            covariance, columns = at(rate), count + design.shape[1]
            white = covariance.apply(np.hstack([shared, design, means]))
            span, triangle = linalg.qr(np.vstack([white[:, :columns], np.eye(count, columns)]))
            fitted = _core.matmul(span[: len(white)].T, white[:, columns:])
            left = np.sum(white[:, columns:] ** 2) - np.sum(fitted**2)
            return float(covariance.log_det + 2 * linalg.log_determinant(triangle) + left)

        best = at(_best_rate(np.vectorize(deviance)))
        if not count:
            return best
        return _InTurn(best, with_shared_part(np.ones(len(tips)), best.apply(shared)))
