"""Simulation-based calibration of a sampler (Talts et al. 2018).

If parameters are drawn from the prior and data from them, each true value ranks uniformly among
the draws from its posterior.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.stats import chisquare

from validation.harness import markdown_table, replicate

DRAWS, BINS = 99, 10

Simulation = Callable[[np.random.Generator], Mapping[str, tuple[float, np.ndarray]]]


def _ranks(simulation: Simulation, rng: np.random.Generator) -> list[int]:
    return [int(np.sum(draws < truth)) for truth, draws in simulation(rng).values()]


def rank_checks(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of ranks, the share within the middle 90%, and P for their uniformity."""
    bins = ranks * BINS // (DRAWS + 1)
    p = chisquare([(bins == i).sum(axis=0) for i in range(BINS)]).pvalue
    return ((ranks >= 5) & (ranks <= DRAWS - 5)).mean(axis=0), p


def calibration_table(simulations: Mapping[str, Simulation], sets: int) -> str:
    """Each simulation gives, by name, a true value and its `DRAWS` nearly independent draws."""
    rows = []
    for scenario, simulation in simulations.items():
        ranks = np.array(replicate(partial(_ranks, simulation), scenario, sets))
        covered, p = rank_checks(ranks)
        coverage = f"{covered.mean():.1%} ({covered.min():.1%} to {covered.max():.1%})"
        rows.append([scenario, str(len(p)), coverage, f"{min(1, p.min() * len(p)):.2f}"])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Scenario", "Quantities", "Coverage of 90% intervals", "Uniform ranks: adjusted P"]
    return markdown_table(header, rows)
