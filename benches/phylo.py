"""From a tree and traits in memory to the finished test."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.harness import Workload
from benches.timing import Inputs, R

R_DATA = """phy <- read.tree(text = newick); rownames(y) <- names(diet) <- as.character(tips)
d <- geomorph.data.frame(y = y, size = size, diet = diet)"""
QUIET = "print.progress = FALSE"


def species(n: int, p: int, shape: str = "random") -> Inputs:
    tree, rng = pk.simulate_tree(n, shape, seed=1), np.random.default_rng(1)
    y = tree.simulate(p, seed=1).iloc[rng.permutation(n)]
    diet = np.array(["fish", "fruit", "insects", "leaves"])[rng.integers(4, size=n)]
    shared = {"size": rng.normal(size=n), "diet": diet, "modules": np.arange(p) % 3}
    for_r = {"y": y.to_numpy(), "tips": y.index.to_numpy(str), "newick": tree.to_newick()}
    return {"tree": tree, "frame": y, **shared, **for_r}


def individuals(n: int, p: int, each: int) -> Inputs:
    inputs, rng = species(n, p), np.random.default_rng(2)
    rows = np.repeat(np.arange(n), each)
    y = inputs["y"][rows] + rng.normal(size=(len(rows), p))
    sex = np.array(["F", "M"])[rng.integers(2, size=len(rows))]
    return {**inputs, "y": y, "species": inputs["tips"][rows], "sex": sex}


def pgls(inputs: Inputs, transform: str = "brownian") -> Any:
    data = {"y": inputs["frame"], "size": inputs["size"], "diet": inputs["diet"]}
    fit = pk.lm("y ~ size + diet", data, tree=inputs["tree"], transform=transform)
    return fit.anova().table["f"].iloc[:-2]


def extended(inputs: Inputs) -> Any:
    data = {name: inputs[name] for name in ("y", "species", "sex")}
    fit = pk.lm(
        "y ~ species + sex", data, tree=inputs["tree"], subjects="species", transform="brownian"
    )
    return fit.anova().table["f"].iloc[:-2]


def signal(inputs: Inputs) -> Any:
    return pk.phylo_signal(inputs["frame"], inputs["tree"]).table["statistic"]


def effect(inputs: Inputs) -> Any:
    return pk.phylo_signal(inputs["frame"], inputs["tree"]).effect_size(1).table["statistic"]


def compared(inputs: Inputs) -> Any:
    y, half = inputs["frame"], inputs["y"].shape[1] // 2
    halves = [pk.phylo_signal(x, inputs["tree"]) for x in (y.iloc[:, :half], y.iloc[:, half:])]
    return pk.compare_effects(halves).table["z"]


def eigen(inputs: Inputs) -> Any:
    return pk.phylo_signal(inputs["frame"], inputs["tree"]).eigen().table["statistic"].iloc[0]


def rates(inputs: Inputs, null: str, among: str = "groups", transform: str = "brownian") -> Any:
    labels = {among: inputs["diet" if among == "groups" else among]}
    result = pk.evolutionary_rates(
        inputs["frame"], inputs["tree"], null=null, transform=transform, **labels
    )
    return pd.concat([result.table, result.pairwise])["statistic"].iloc[0]


module_rates = partial(rates, null="simulation", among="modules")


def r_rates(null: str) -> str:
    return f"compare.evol.rates(y, phy, diet, method = '{null}', {QUIET})$sigma.d.ratio"


def components(inputs: Inputs) -> Any:
    return pk.pca(inputs["frame"], inputs["tree"], gls=True).variance.iloc[:5]


def read(inputs: Inputs) -> Any:
    return pk.Tree.from_newick(inputs["newick"]).lengths[1:].sum()


def workload(
    name: str, inputs: Any, ours: Any, code: str, target: float, setup: str = R_DATA
) -> Workload:
    peer = R(code, setup, ("geomorph", "ape"))
    return Workload(name, inputs, ours, {"R": peer}, {"R": target}, tolerance=1e-5)


LARGE, MEDIUM, SMALL = (
    partial(species, 1000, 150),
    partial(species, 300, 40),
    partial(species, 40, 24),
)
PGLS = f"na.omit(anova(procD.pgls(y ~ size + diet, phy = phy, data = d, {QUIET}))$table$F)"
SIGNAL = "physignal(y, phy)$phy.signal"
EFFECT = "physignal.z(y, phy, lambda = 1)$rand.logL[1]"
EIGEN = "Re(physignal.eigen(y, phy)$traceK[1])"
MODULE_RATES = f"compare.multi.evol.rates(y, modules, phy, {QUIET})$sigma.d.ratio"
EXTENDED = (
    "na.omit(anova(extended.pgls(y ~ species + sex, phy = phy, species = 'species', data = d, "
    f"turbo = TRUE, {QUIET}))$table$F)"
)
R_INDIVIDUALS = (
    "phy <- read.tree(text = newick); d <- geomorph.data.frame(y=y, species=species, sex=sex)"
)
WORKLOADS = [
    workload("pgls", LARGE, pgls, PGLS, 150),
    workload("pgls-small", SMALL, pgls, PGLS, 30),
    workload("signal", LARGE, signal, SIGNAL, 300),
    workload("signal-small", SMALL, signal, SIGNAL, 30),
    workload("signal-effect", MEDIUM, effect, EFFECT, 30),
    workload("signal-eigen", MEDIUM, eigen, EIGEN, 30),
    *(
        workload(f"rates-{null}", MEDIUM, partial(rates, null=null), r_rates(null), 30)
        for null in ("permutation", "simulation")
    ),
    workload("rates-modules", MEDIUM, module_rates, MODULE_RATES, 30),
    workload(
        "pgls-individuals", partial(individuals, 30, 40, 15), extended, EXTENDED, 30, R_INDIVIDUALS
    ),
    workload(
        "phylo-pca",
        MEDIUM,
        components,
        "gm.prcomp(y, phy, GLS = TRUE, unit.tree = FALSE)$d[1:5]",
        2,
    ),
    workload(
        "tree-read",
        partial(species, 50_000, 1),
        read,
        "sum(read.tree(text = newick)$edge.length)",
        2,
    ),
    Workload("pgls-lambda", LARGE, partial(pgls, transform="lambda")),
    Workload("rates-lambda", LARGE, partial(rates, null="permutation", transform="lambda")),
    Workload("signal-comparison", MEDIUM, compared),
    *(
        Workload(f"tips-{n}-{name}", partial(species, n, 100), ours)
        for name, ours in [
            ("pgls", pgls),
            ("signal", signal),
            ("rates", partial(rates, null="permutation")),
        ]
        for n in (12_500, 50_000)
    ),
    Workload("tips-50000-ladder-signal", partial(species, 50_000, 100, "ladder"), signal),
]
