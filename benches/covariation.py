"""Integration and modularity, with 999 permutations."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.harness import Workload
from benches.timing import Inputs, R

QUIET = "print.progress = FALSE"
# geomorph keeps specimens on the last axis.
SHAPES = "A <- aperm(coords, c(2, 3, 1))"


def blocks(n: int, p: int, q: int) -> Inputs:
    rng = np.random.default_rng(1)
    return {"x": rng.normal(size=(n, p)), "y": rng.normal(size=(n, q))}


def shapes(n: int, landmarks: int, dimensions: int, modules: int) -> Inputs:
    rng = np.random.default_rng(1)
    mean = rng.normal(size=(landmarks, dimensions))
    coords = pk.gpa(mean + rng.normal(0, 0.05, (n, landmarks, dimensions))).coords
    labels = np.argsort(np.argsort(mean[:, 0])) * modules // landmarks
    return {"coords": np.array(coords), "modules": labels.astype(str)}


def species(n: int, landmarks: int, dimensions: int, modules: int) -> Inputs:
    tree = pk.simulate_tree(n, seed=1)
    tips = {"newick": tree.to_newick(), "tips": np.array(tree.tips)}
    return {**shapes(n, landmarks, dimensions, modules), **tips}


def pls(inputs: Inputs) -> Any:
    return pk.pls(inputs["x"], inputs["y"]).statistic


def among_modules(test: str, null: str, inputs: Inputs, transform: str = "brownian") -> Any:
    x, tree = inputs["coords"], None
    if "newick" in inputs:
        x, tree = pk.Landmarks(x, inputs["tips"]), pk.Tree.from_newick(inputs["newick"])
    return getattr(pk, test)(
        x, inputs["modules"], tree=tree, transform=transform, null=null
    ).statistic


def parts(inputs: Inputs) -> Any:
    first = inputs["modules"] < "2"
    return pk.pls(inputs["coords"][:, first], inputs["coords"][:, ~first]).statistic


def interval(inputs: Inputs) -> Any:
    draws = pk.Permutations(like_r=True)
    return pk.modularity(inputs["coords"], inputs["modules"], permutations=draws).interval()


def pca(inputs: Inputs) -> Any:
    return pk.pca(inputs["x"]).variance[:10]


def numpy_pca(inputs: Inputs) -> Any:
    left, values, _ = np.linalg.svd(inputs["x"] - inputs["x"].mean(axis=0), full_matrices=False)
    return (left * values).var(axis=0, ddof=1)[:10]


def workload(
    name: str, inputs: Any, ours: Any, code: str, target: float, setup: str = ""
) -> Workload:
    peer = R(code, setup, ("geomorph", "ape"))
    return Workload(name, inputs, ours, {"geomorph": peer}, {"geomorph": target})


TYPICAL, SPECIES = partial(shapes, 300, 100, 3, 4), partial(species, 300, 50, 3, 2)
ON_TREE = f"{SHAPES}; dimnames(A)[[3]] <- as.character(tips); phy <- read.tree(text = newick)"
PLS = f"two.b.pls(x, y, {QUIET})$r.pls"
CR = f"modularity.test(A, modules, {QUIET})$CR"
INTERVAL = f"modularity.test(A, modules, CI = TRUE, {QUIET})$CInterval"
CORRELATION = f"integration.test(A, partition.gp = modules, {QUIET})$r.pls"
SHUFFLED_CR = partial(among_modules, "modularity", "permutation")
SHUFFLED_R = partial(among_modules, "integration", "permutation")
WORKLOADS = [
    workload("pls", partial(blocks, 300, 150, 150), pls, PLS, 20),
    workload("pls-small", partial(blocks, 60, 24, 16), pls, PLS, 2),
    workload("pls-wide", partial(blocks, 100, 1000, 600), pls, PLS, 30),
    workload("modularity", TYPICAL, SHUFFLED_CR, CR, 300, SHAPES),
    workload(
        "modularity-spatial",
        TYPICAL,
        partial(among_modules, "modularity", "spatial"),
        CR,
        10,
        SHAPES,
    ),
    workload("modularity-interval", TYPICAL, interval, INTERVAL, 30, SHAPES),
    workload(
        "modularity-tree",
        SPECIES,
        SHUFFLED_CR,
        f"phylo.modularity(A, modules, phy, {QUIET})$CR",
        30,
        ON_TREE,
    ),
    workload("integration", TYPICAL, SHUFFLED_R, CORRELATION, 30, SHAPES),
    workload(
        "integration-tree",
        SPECIES,
        SHUFFLED_R,
        f"phylo.integration(A, phy = phy, partition.gp = modules, {QUIET})$r.pls",
        30,
        ON_TREE,
    ),
    Workload("pls-parts", TYPICAL, parts),
    Workload("integration-lambda", SPECIES, partial(SHUFFLED_R, transform="lambda")),
    Workload("pca-tall", partial(blocks, 20_000, 300, 1), pca, {"NumPy": numpy_pca}, {"NumPy": 2}),
    Workload("pca-wide", partial(blocks, 300, 30_000, 1), pca, {"NumPy": numpy_pca}, {"NumPy": 2}),
]
