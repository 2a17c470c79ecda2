"""Several individuals a species (Adams and Collyer 2024)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.structure.process import Process
from phenokit.structure.tips import TipCovariance
from phenokit.structure.whitening import DenseWhitening, Whitening

DELTA = 0.001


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

    def of_means(self, rows: Indices, means: Floats, sampling: Floats, design: Floats) -> Whitening:
        """The whitening of the species' means: the tree at its REML rate, plus sampling error.

        `rows` has one row of each species, and `sampling` is summed over the variables.
        """
        tips = self.tips[rows]
        among = self.species.matrix()[np.ix_(tips, tips)]
        if not np.trace(sampling) > 0:
            return DenseWhitening.checked(among, None)
        among *= np.trace(sampling) / np.trace(among)
        # One basis makes both covariances diagonal, and so every mixture of them.
        root = _core.covariance_root(sampling, True)
        ratios, axes = _core.symmetric_eigen(root @ among @ root)
        turn, basis = axes.T @ root, _core.span(design.T)[0].T
        design, means = turn @ basis, _core.matmul(turn, means - basis @ (basis.T @ means))

        squares = np.einsum("ij,ij->i", means, means)

        def best(log_rates: Floats) -> float:
            spreads = np.sqrt(1 + np.outer(np.exp(log_rates), np.maximum(ratios, 0)))
            span, triangle = linalg.qr(design / spreads[..., None])
            fitted = np.square((span / spreads[..., None]).mT @ means).sum(axis=(1, 2))
            left = np.sum(squares / spreads**2, axis=1) - fitted
            deviance = 2 * (np.log(spreads).sum(axis=1) + linalg.log_determinant(triangle)) + left
            return float(log_rates[deviance.argmin()])

        rate = np.exp(best(best(np.arange(-10.0, 41, 2)) + np.linspace(-2, 2, 21)))
        return DenseWhitening.checked(rate * among + sampling, None)
