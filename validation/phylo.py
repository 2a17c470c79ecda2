"""Tests on trees, and the estimates of their parameters."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from validation.harness import Section, Study, markdown_table, replicate

TIPS = 32
TRAITS = (("balanced", 50), ("ladder", 5), ("ladder", 50), ("random", 5))
SPREADS = (("balanced", 0.1), ("ladder", 0.1), ("ladder", 1), ("random", 1))


def _tree(rng: np.random.Generator, shape: str, n: int = TIPS) -> pk.Tree:
    return pk.simulate_tree(n, shape, seed=int(rng.integers(2**31)))


def _evolve(rng: np.random.Generator, tree: pk.Tree, p: int, transform: Any = None) -> pd.DataFrame:
    """Neighbouring traits correlate at 0.5."""
    rate = 0.5 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return tree.simulate(rate=rate, transform=transform, seed=int(rng.integers(2**31)))


def _clumped(rng: np.random.Generator, tree: pk.Tree) -> np.ndarray:
    """Two equal groups that follow the tree."""
    liability = _evolve(rng, tree, 1)["trait1"].to_numpy()
    return liability > np.median(liability)


def pgls(shape: str, p: int, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    tree = _tree(rng, shape)
    size, diet = _evolve(rng, tree, 1)["trait1"].to_numpy(), _clumped(rng, tree)
    shift = effect * 0.5 * p**-0.25 * (size + diet)[:, None]
    results = {}
    for name, truth, fitted in [
        ("PGLS, Brownian", None, "brownian"),
        ("PGLS, λ estimated", ("lambda", 0.6), "lambda"),
    ]:
        data = {"y": _evolve(rng, tree, p, truth) + shift, "size": size, "diet": diet}
        table = pk.lm("y ~ size + diet", data, tree=tree, transform=fitted).anova(2, draws).table
        results |= {f"{name}: {term}": table.loc[term, "p"] for term in ("size", "diet")}
    return results


def individuals(
    shape: str, within: float, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> Any:
    tree = _tree(rng, shape)
    rows = np.repeat(np.arange(TIPS), rng.integers(2, 12, TIPS))
    diet, sex = _clumped(rng, tree)[rows], rng.random(len(rows)) < 0.5
    y = _evolve(rng, tree, 5).to_numpy()[rows] + rng.normal(0, within, (len(rows), 5))
    y += effect * (0.6 * diet + 0.2 * within * sex)[:, None]
    data = {"y": y, "species": np.array(tree.tips)[rows], "diet": diet, "sex": sex}
    table = pk.lm("y ~ diet + sex", data, tree=tree, subjects="species").anova(2, draws).table
    return {f"Several individuals: {term}": table.loc[term, "p"] for term in ("diet", "sex")}


def signal(
    shape: str, p: int, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> Any:
    tree = _tree(rng, shape)
    k = pk.phylo_signal(_evolve(rng, tree, p, ("lambda", 0.5 * effect)), tree, permutations=draws)
    eigen = {f"Eigenvalues of K: {name}": p for name, p in k.eigen().table["p"].items()}
    return {"K": k.p, "Effect size of signal": k.effect_size().p, **eigen}


def rates(
    shape: str, p: int, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> Any:
    tree = _tree(rng, shape)
    groups, modules, y = _clumped(rng, tree), np.arange(p) < 0.4 * p, _evolve(rng, tree, p)
    faster = tree.lengths.copy()
    faster[tree.tip_nodes[groups]] *= 1 + 2 * effect
    inputs = {
        "groups": (_evolve(rng, tree.with_lengths(faster), p), groups),
        "modules": (y * np.sqrt(1 + 0.6 * effect * modules), modules),
    }
    return {
        f"Rates of {among}, by {null}": pk.evolutionary_rates(
            x, tree, null=null, permutations=draws, **{among: labels}
        ).p
        for among, (x, labels) in inputs.items()
        for null in ("permutation", "simulation")
    }


TRUTHS = (("lambda", 0.6), ("ou", 2.0), ("eb", -2.0))


def _estimates(shape: str, p: int, rng: np.random.Generator) -> list[float]:
    tree = _tree(rng, shape)
    fits = (
        pk.lm("y ~ 1", {"y": _evolve(rng, tree, p, truth)}, tree=tree, transform=truth[0])
        for truth in TRUTHS
    )
    return [fit.transform[1] for fit in fits]


def estimates() -> str:
    rows = []
    for shape, p in TRAITS:
        found = replicate(partial(_estimates, shape, p), f"estimates {shape} {p}", 100)
        quartiles = np.quantile(found, [0.5, 0.25, 0.75], axis=0).T
        cells = [f"{mid:.2f} ({low:.2f} to {high:.2f})" for mid, low, high in quartiles]
        rows.append([f"{shape} tree, {p} traits", *cells])
    header = ["Median estimate (quartiles) of 100", "λ = 0.6", "α = 2", "Early burst, −2"]
    return markdown_table(header, rows)


SECTION = Section(
    "Phylogenetic methods",
    f"""Trees have {TIPS} tips and height 1; a random tree is new in each data set. Traits are
Brownian, and neighbouring ones correlate at 0.5. Size is Brownian too, and diet and the groups are
a Brownian trait cut at its median. Where λ is estimated, it is truly 0.6. Signal is absent under
the null, and has λ = 0.5 otherwise. A faster group has tip branches three times as long, and a
faster module 1.6 times the rate. The effect size of signal rarely rejects,
since without signal λ is mostly estimated as 0.
With several individuals, a species has 2 to 11, and 5 traits.""",
    [
        *(
            Study(f"{shape} tree, {p} traits", partial(trial, shape, p))
            for trial in (pgls, signal, rates)
            for shape, p in TRAITS
        ),
        *(
            Study(f"{shape} tree, sd {sd} within species", partial(individuals, shape, sd))
            for shape, sd in SPREADS
        ),
    ],
    estimates,
)
