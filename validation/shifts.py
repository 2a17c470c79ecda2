"""Searches along a tree: shifts of rate and of optimum, convergence, and disparity through time."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from validation.harness import Section, Study, markdown_table, replicate

CLADE, FASTER = 15, 4


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def tree_with_clade(rng: np.random.Generator, tips: int = 100) -> tuple[pk.Tree, int]:
    """A pure-birth tree that has a clade of 15, and that clade's node."""
    while True:
        tree = pk.simulate_tree(tips, seed=_seed(rng))
        nodes = [int(node) for node in tree.ancestor_nodes if len(tree.clade(node)) == CLADE]
        if nodes:
            return tree, nodes[0]


@dataclass(frozen=True)
class Traits:
    """Correlated traits, with independent error as a share of the variance that evolution gives."""

    name: str
    count: int = 20
    correlation: float = 0.6
    error: float = 0.05
    transform: tuple[str, float] | None = None
    spread: float = 0
    """The SD of the branches' own log rates."""
    fossils: bool = False
    decay: float = 1
    """Each trait's SD over the last one's, before the error."""

    def tree(self, rng: np.random.Generator) -> tuple[pk.Tree, int]:
        tree, node = tree_with_clade(rng)
        lengths = tree.lengths.copy()
        if self.fossils:
            lengths[tree.tip_nodes] *= rng.uniform(0.2, 1, len(tree))
            lengths[1:] *= rng.uniform(0.5, 1, len(lengths) - 1)
        return tree.with_lengths(lengths), node

    def evolve(self, rng: np.random.Generator, tree: pk.Tree, rates: Any = 1) -> pd.DataFrame:
        own = rng.lognormal(-(self.spread**2) / 2, self.spread, len(tree.lengths))
        model = tree.transform(*self.transform) if self.transform else tree
        true = tree.with_lengths(model.lengths * rates * own)
        y = true.simulate(self.count + 1, seed=_seed(rng)).to_numpy()
        y = np.sqrt(self.correlation) * y[:, :1] + np.sqrt(1 - self.correlation) * y[:, 1:]
        y *= self.decay ** np.arange(self.count)
        variance = 1 / (2 * self.transform[1]) if self.transform else 1
        return pd.DataFrame(y + rng.normal(0, np.sqrt(self.error * variance), y.shape), tree.tips)


def _true_rates(tree: pk.Tree, node: int, ratio: float) -> np.ndarray:
    rates = np.ones(len(tree.lengths))
    rates[node : node + 2 * CLADE - 1] = ratio
    return rates


def _is_found(result: Any, tree: pk.Tree, node: int) -> bool:
    true = set(tree.clade(node))
    return any(len(clade & true) >= 0.7 * len(clade | true) for clade in result.clades)


def _decision(result: Any, tree: pk.Tree, node: int, effect: bool) -> float:
    """A P of 0 for any shift where there is none, and for the true one where there is."""
    return 1.0 - (_is_found(result, tree, node) if effect else bool(result.clades))


def rate_shift(traits: Traits, rng: np.random.Generator, effect: bool, draws: Any) -> dict:
    tree, node = traits.tree(rng)
    y = traits.evolve(rng, tree, _true_rates(tree, node, FASTER if effect else 1))
    found = pk.branch_rates(y, tree, permutations=draws)
    return {"`branch_rates`": _decision(found, tree, node, effect)}


def optimum_shift(traits: Traits, rng: np.random.Generator, effect: bool, _: Any) -> dict:
    tree, node = traits.tree(rng)
    y = traits.evolve(rng, tree)
    if effect:
        alpha = traits.transform[1] if traits.transform else 3
        times = tree.depths[tree.tip_nodes] - tree.depths[tree.parents[node]]
        reached = np.isin(tree.tips, tree.clade(node)) * -np.expm1(-alpha * times)
        y += np.outer(reached, 3 * y.std() * rng.choice([-1, 1], traits.count))
    with warnings.catch_warnings(action="ignore"):
        return {"`optimum_shifts`": _decision(pk.optimum_shifts(y, tree), tree, node, effect)}


def spread(traits: Traits, rng: np.random.Generator, effect: bool, draws: Any) -> dict:
    tree = traits.tree(rng)[0]
    y, tips = traits.evolve(rng, tree), list(rng.choice(tree.tips, 4, replace=False))
    early = traits.evolve(rng, tree, 4 * np.exp(-4 * tree.depths)) if effect else y
    curve = pk.disparity_through_time(early, tree, permutations=draws)
    if effect:
        y.loc[tips] += 0.7 * (y.loc[tips].mean() + y.std() - y.loc[tips])
    p = pk.convergence(y, tree, tips, permutations=draws).table["p"]
    tests = {"`disparity_through_time`, envelope": curve.p, "The same, MDI": curve.mdi_p}
    return tests | {f"`convergence`, {name}": p[name] for name in ("C1", "C4", "Ct1")}


def _rate_limits(traits: Traits, rng: np.random.Generator) -> list[float]:
    tree, node = traits.tree(rng)
    rates = _true_rates(tree, node, FASTER)
    rates *= rng.lognormal(-(traits.spread**2) / 2, traits.spread, len(rates))
    y = Traits("", traits.count, traits.correlation, traits.error).evolve(rng, tree, rates)
    found = pk.branch_rates(y, tree, permutations=199)
    table, shift = found.table[1:], found.shifts.query(f"node == {node}")
    covered = (shift["lower"] <= FASTER) & (shift["upper"] >= FASTER)
    return [
        np.mean((table["lower"] <= rates[1:]) & (rates[1:] <= table["upper"])),
        covered.mean(),
        shift["ratio"].mean(),
    ]


def _discrete_limits(rng: np.random.Generator) -> list[float]:
    from scipy.linalg import expm

    tree, rates = pk.simulate_tree(200, seed=_seed(rng)), np.array([[-1.0, 1], [2, -2]])
    chances = expm(rates * tree.lengths[1:, None, None])
    states = [int(rng.integers(2))]
    for chance, parent in zip(chances, tree.parents[1:], strict=True):
        states.append(int(rng.random() < chance[states[parent], 1]))
    tips = pd.Series(np.array(states)[tree.tip_nodes], tree.tips)
    table = pk.fit_discrete(tips, tree, "ard").table
    return [np.mean((table["lower"] <= [1, 2]) & (table["upper"] >= [1, 2]))]


def _disparity_limits(rows: int, variances: Any, rng: np.random.Generator) -> list[float]:
    y = rng.normal(size=(rows, len(variances))) * np.sqrt(variances)
    limits = pk.disparity(y, permutations=pk.Permutations(499, seed=_seed(rng))).table.iloc[0]
    return [limits["lower"] <= sum(variances) <= limits["upper"]]


def _any_optimum(traits: Traits, rng: np.random.Generator) -> list[float]:
    return [1 - p for p in optimum_shift(traits, rng, False, None).values()]


def further_tables(sets: int = 200) -> str:
    def mean(name: str, function: Any, *arguments: Any) -> np.ndarray:
        return np.nanmean(replicate(partial(function, *arguments), name, sets), axis=0)

    rows = []
    for traits in (PLAIN, UNEVEN):
        branches, ratio, estimate = mean(traits.name, _rate_limits, traits)
        rows.append(["A branch's rate", traits.name, f"{branches:.1%}"])
        rows.append([f"A shift's ratio (mean {estimate:.2f}, true 4)", traits.name, f"{ratio:.1%}"])
    rows.append(["`fit_discrete`'s rates", "200 tips", f"{mean('Mk', _discrete_limits)[0]:.1%}"])
    spectra = {"1 variable": [1], "50 equal": np.ones(50), "50 unequal": 0.7 ** np.arange(50)}
    for count in (10, 40):
        for name, variances in spectra.items():
            share = mean(f"{count} {name}", _disparity_limits, count, variances)[0]
            rows.append(["`disparity`", f"{count} rows, {name}", f"{share:.1%}"])
    table = markdown_table(["Limits of", "Scenario", "Coverage"], rows)
    false = [[x.name, f"{mean(x.name, _any_optimum, x)[0]:.1%}"] for x in HARD_PULLS]
    harder = markdown_table(["`optimum_shifts`", "False positives"], false)
    return f"In {sets} data sets each, with limits of 95%:\n\n{harder}\n\n{table}"


PLAIN = Traits("20 traits")
UNEVEN = Traits("20 traits, branch rates that vary twofold", spread=0.7)
WIDE = Traits("300 traits", 300)
NOISY = Traits("20 traits, correlation 0.9, 20% error", correlation=0.9, error=0.2)
FOSSILS = Traits("20 traits, fossil tips", fossils=True)
FEW = Traits("5 traits", 5)
PULLED = Traits("5 traits, OU with α = 3", 5, transform=("ou", 3))
PULLS = [PULLED, FEW, Traits("5 traits, fossil tips", 5, fossils=True)]
HARD_PULLS = [
    Traits("5 traits, correlation 0.9, 20% error", 5, 0.9, 0.2),
    Traits("100 traits", 100),
    Traits("30 axes of falling variance, a little error", 30, 0, 1e-4, decay=0.75),
    Traits("30 axes of falling variance, of which error fills 20", 30, 0, 3e-3, decay=0.75),
    Traits("5 traits, branch rates that vary twofold (assumptions broken)", 5, spread=0.7),
]

SECTION = Section(
    "Shifts, convergence and disparity",
    """
Trees have 100 tips and height 1. Unless a row says otherwise, traits are Brownian, every two have a
correlation of 0.6, and independent error at the tips adds 5% to their variance. A false positive is
any shift. Power is finding a clade of 15, to a Jaccard index of 0.7, that evolves four times as
fast, or whose optimum moves by three SDs; an early burst of rate −4; or four species that have gone
70% of the way to one point.
""",
    [
        *(
            Study(x.name, partial(rate_shift, x))
            for x in (PLAIN, FEW, WIDE, NOISY, FOSSILS, UNEVEN)
        ),
        Study(PULLED.name, partial(rate_shift, PULLED), valid=False),
        *(Study(x.name, partial(optimum_shift, x)) for x in PULLS),
        *(Study(x.name, partial(spread, x)) for x in (PLAIN, NOISY, WIDE, FOSSILS)),
    ],
    further_tables,
)
