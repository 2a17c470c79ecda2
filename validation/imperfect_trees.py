"""Tests on trees, when traits did not evolve by Brownian motion exactly."""

from dataclasses import dataclass
from functools import partial
from math import erfc
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from validation.harness import Section, Study, fresh_permutations

TRAITS = 10
MODULES = np.arange(TRAITS) < 4
NEIGHBOURS = 0.5 ** np.abs(np.subtract.outer(np.arange(TRAITS), np.arange(TRAITS)))
SAME_MODULE = MODULES[:, None] == MODULES


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@dataclass(frozen=True)
class Evolution:
    """A model on a pure-birth tree, and error at the tips as a share of its variance."""

    tips: int
    name: str
    error: float = 0
    transform: tuple[str, float] | None = None

    def __str__(self) -> str:
        return f"{self.tips} tips, {self.name}"

    def traits(self, rng: np.random.Generator, tree: pk.Tree, rate: Any) -> pd.DataFrame:
        y = tree.simulate(rate=rate, transform=self.transform, seed=_seed(rng))
        return y + rng.normal(0, np.sqrt(self.error), y.shape)

    def data(self, rng: np.random.Generator, effect: bool = False) -> dict[str, Any]:
        """A tree, and what each test analyses."""
        tree = pk.simulate_tree(self.tips, seed=_seed(rng))
        clades = (tree.clade(node) for node in tree.ancestor_nodes)
        clade = max((tips for tips in clades if len(tips) <= self.tips // 2), key=len)
        node = tree.common_ancestor(clade)
        inside = np.zeros(len(tree.lengths), bool)
        inside[node : node + 2 * len(clade) - 1] = True
        size = 50 / self.tips
        evolve = partial(self.traits, rng, tree)
        x, y = evolve(1.0)["trait1"], evolve(NEIGHBOURS)
        member = pd.Series(np.isin(tree.tips, clade), y.index)
        faster = tree.with_lengths(tree.lengths * (1 + effect * size * inside))
        within = np.where(SAME_MODULE, NEIGHBOURS, 0)
        return {
            "phy": tree,
            "x": x,
            "y": y.add(effect * 0.3 * size**0.5 * x, axis=0),
            "clade": member,
            "shifted": y.add(effect * member, axis=0),
            "clade_rates": self.traits(rng, faster, NEIGHBOURS) if effect else y,
            "module_rates": y * np.sqrt(1 + effect * size * MODULES),
            "blocks": evolve(within + effect * 0.3 * size**0.5),
            "even": evolve(0.8 * np.eye(TRAITS) + 0.2 + effect * 0.4 * size**0.5 * SAME_MODULE),
            "modules": MODULES,
        }


def _tests(data: dict[str, Any], draws: pk.Permutations, **model: Any) -> dict[str, float]:
    given = {"tree": data["phy"], **model}
    test, blocks = {"permutations": draws, **given}, data["blocks"]
    rates = partial(pk.evolutionary_rates, **test)

    def pgls(response: Any, term: str) -> float:
        fit = pk.lm(f"y ~ {term}", {"y": response, term: data[term]}, **given)
        return fit.anova(1, draws).table.loc[term, "p"]

    return {
        "PGLS, slope": pgls(data["y"], "x"),
        "PGLS, slope of one trait": pgls(data["y"].iloc[:, :1], "x"),
        "PGLS, a clade's mean": pgls(data["shifted"], "clade"),
        "PLS": pk.pls(blocks.loc[:, MODULES], blocks.loc[:, ~MODULES], **test).p,
        "Integration": pk.integration(blocks, MODULES, **test).p,
        "Modularity": pk.modularity(data["even"], MODULES, **test).p,
        "Rates of a clade": rates(data["clade_rates"], groups=data["clade"]).p,
        "Rates of modules": rates(data["module_rates"], modules=MODULES).p,
    }


def traits(case: Evolution, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    return _tests(case.data(rng, effect), draws, transform="brownian" if draws.like_r else "lambda")


MODELS: list[tuple[Any, ...]] = [
    ("2% error", 0.02),
    ("10% error", 0.1),
    ("λ = 0.5", 0, ("lambda", 0.5)),
    ("OU, α = 2", 0, ("ou", 2.0)),
]
CASES = [*(Evolution(20, *model) for model in MODELS), Evolution(50, *MODELS[0])]


def signals(
    tips: int, p: int, first: float, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> Any:
    tree = pk.simulate_tree(tips, seed=_seed(rng))
    pair = [
        pk.phylo_signal(
            tree.simulate(p, transform=("lambda", value), seed=_seed(rng)),
            tree,
            permutations=fresh_permutations(rng),
        )
        for value in (first, first * (1 - 0.7 * effect))
    ]
    if draws.like_r:
        return {"Compare signals": erfc(abs(pair[0].z - pair[1].z) / 2)}
    return {"Compare signals": pk.compare_effects(pair).table["p"].item()}


SECTION = Section(
    "Imperfect trees",
    f"""Every test runs with its default, which estimates λ. A pure-birth tree of height 1 is new in
each data set. The {TRAITS} traits and the predictor all follow the scenario's model; error is
independent at each tip, as a share of the Brownian variance. Neighbouring traits correlate at 0.5,
and the modules have 4 and 6 traits. The clade is the largest with at most half of the tips. Effects
are larger on the smaller trees. Signals are compared between two sets of traits on one tree; for
power, the second has 0.3 times the λ of the first. R's columns are from geomorph's methods, as
`transform="brownian"` and `like_r=True` give them; for signals, z is |Z₁ − Z₂| / √2.""",
    [
        *(Study(str(case), partial(traits, case)) for case in CASES),
        *(
            Study(f"{tips} tips, {p} traits, λ = {value}", partial(signals, tips, p, value))
            for tips, p, value in [(50, 5, 1.0)]
        ),
    ],
    beside_r=True,
)
