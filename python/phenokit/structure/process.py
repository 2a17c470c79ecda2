"""A model of evolution in full: a transform, error at the tips, and regimes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.tree import PaintedTree, Transform, Tree, describe_transform

BY_REGIME = ("rates", "optima", "both")


class CoreProcess(NamedTuple):
    """A process as the core reads it."""

    branches: tuple[Indices, Floats]
    model: str | None
    fixed: float | None
    stationary: bool
    estimates_error: bool
    known_errors: Floats | None
    segments: tuple[Indices, Indices, Floats, int] | None
    rates_differ: bool
    optima_differ: bool


@dataclass(frozen=True, eq=False)
class Process:
    """What is assumed of evolution on a tree, how that is estimated, and the estimates."""

    tree: Tree
    """Painted, if anything differs `by_regime`."""
    transform: Transform | None = None
    stationary: bool = False
    """Whether the root of an Ornstein-Uhlenbeck process is a draw from its equilibrium."""
    estimates_error: bool = False
    known_errors: Floats | None = None
    """Variances, in the order of the tips."""
    by_regime: str | None = None
    reml: bool = True
    penalised: bool = False
    rates: tuple[float, ...] = (1.0,)
    """One, or one for each regime."""
    error: float = 0.0
    shrinkage: float | None = None
    """γ, under a penalised likelihood."""
    pull_is_confounded: bool = False
    """Whether the data fit as well with no signal at all, so that only rate / 2α is known."""

    @property
    def painted(self) -> PaintedTree:
        assert isinstance(self.tree, PaintedTree)
        return self.tree

    @property
    def model(self) -> str | None:
        return None if self.transform is None else self.transform.model

    @property
    def estimates_transform(self) -> bool:
        transform = self.transform
        return transform is not None and (transform.estimated or transform.value is None)

    @property
    def rates_differ(self) -> bool:
        return self.by_regime in ("rates", "both")

    @property
    def optima_differ(self) -> bool:
        return self.by_regime in ("optima", "both")

    @property
    def has_errors(self) -> bool:
        return self.estimates_error or self.known_errors is not None

    @property
    def is_plain(self) -> bool:
        """Whether the transform alone gives the covariance."""
        return not (self.stationary or self.has_errors or self.rates_differ)

    @property
    def is_brownian(self) -> bool:
        """Whether the tree is taken as it is."""
        return self.is_plain and self.transform is None

    @property
    def estimated(self) -> int:
        """How many parameters were estimated, beside the overall rate."""
        rates = len(self.painted.states) - 1 if self.rates_differ else 0
        return self.estimates_transform + self.estimates_error + rates

    @cached_property
    def core(self) -> CoreProcess:
        segments, transform = None, self.transform
        if self.by_regime:
            # A first segment of length zero passes the root's state to the core.
            tree = self.painted
            nodes = np.append(1, tree.segment_nodes)
            states = np.append(tree.node_states[0], tree.segment_states)
            segments = nodes, states, np.append(0.0, tree.segment_lengths), len(tree.states)
        return CoreProcess(
            self.tree._branches,
            self.model,
            None if transform is None or self.estimates_transform else transform.value,
            self.stationary,
            self.estimates_error,
            self.known_errors,
            segments,
            self.rates_differ,
            self.optima_differ,
        )

    @property
    def parameters(self) -> tuple[float, float, list[float]]:
        """The estimates, as the core reads them."""
        value = None if self.transform is None else self.transform.value
        return value or 0.0, self.error, list(self.rates)

    @property
    def rate(self) -> float:
        """The rate averaged over all branches."""
        if not self.rates_differ:
            return self.rates[0]
        return float(np.average(self.rates, weights=self.painted.times.sum(axis=0)))

    def branches(self) -> tuple[Floats, Floats]:
        """At a mean rate of 1, the variance that each branch adds and, first, the root's own; and
        a factor for each tip's deviations."""
        variances, scales = _core.process_branches(self.core, self.parameters)
        return variances / self.rate, scales

    def weights(self) -> Floats:
        """For each tip, the share of its expected value that each regime's optimum has."""
        return _core.optimum_weights(self.core, self.parameters[0])

    def describe(self) -> str:
        parts = [describe_transform(self.transform)]
        if self.stationary:
            parts.append("stationary root")
        if self.has_errors:
            parts.append(f"{'estimated' if self.estimates_error else 'known'} error at the tips")
        if self.by_regime:
            what = "optima and rates" if self.by_regime == "both" else self.by_regime
            parts.append(f"{what} of {len(self.painted.states)} regimes")
        if self.optima_differ:
            parts[-1] += f", beside {min(self.painted.states)!r}"
        return "; ".join(parts + ["penalised likelihood"] * self.penalised)

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of the choices, other than the transform."""
        known = self.known_errors is not None
        return {
            "tip_error": "known" if known else self.estimates_error,
            "by_regime": self.by_regime,
            "root": "stationary" if self.stationary else "fixed",
            "reml": self.reml,
            "penalised": self.penalised,
        }
