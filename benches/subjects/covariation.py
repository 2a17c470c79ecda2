"""Integration and modularity."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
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


def skulls(n: int, landmarks: int, modules: int) -> Inputs:
    """Points on a dome that bend smoothly at three ranges, with a little error."""
    rng, steps = np.random.default_rng(1), np.arange(landmarks) + 0.5
    u, v = np.sqrt(steps / landmarks) * [2 * np.cos(2.4 * steps), np.sin(2.4 * steps)]
    mean = np.column_stack([u, v, -0.15 * u**2 - 0.4 * v**2])
    angles = mean @ (rng.normal(size=(3, 600)) / np.tile([0.3, 0.6, 1.2], 200))
    waves = np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(600)
    noise = waves @ rng.normal(size=(n, 1200, 3)) + rng.normal(0, 0.2, (n, landmarks, 3))
    labels = np.argsort(np.argsort(u)) * modules // landmarks
    return {"coords": np.array(pk.gpa(mean + 0.02 * noise).coords), "modules": labels.astype(str)}


def eigenanalysis(inputs: Inputs) -> Any:
    return pk.module_eigenanalysis(inputs["coords"], inputs["modules"]).relevant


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
    """From other resamples than geomorph's, so the limits agree to about 1%."""
    return pk.modularity(inputs["coords"], inputs["modules"], null="permutation").interval()


def pca(inputs: Inputs) -> Any:
    return pk.pca(inputs["x"]).variance[:10]


def numpy_pca(inputs: Inputs) -> Any:
    left, values, _ = np.linalg.svd(inputs["x"] - inputs["x"].mean(axis=0), full_matrices=False)
    return (left * values).var(axis=0, ddof=1)[:10]


def workload(
    name: str, inputs: Any, ours: Any, code: str, target: float, setup: str = ""
) -> Method:
    peer = R(code, setup, ("geomorph", "ape"))
    return large(name, inputs, ours, {"geomorph": peer}, {"geomorph": target})


TYPICAL, MANY_SPECIES = partial(shapes, 300, 100, 3, 4), partial(species, 300, 50, 3, 2)
DENSE = {"dense": partial(skulls, 200, 1000, 4), "crocodiles": partial(skulls, 43, 1291, 10)}
ON_TREE = f"{SHAPES}; dimnames(A)[[3]] <- as.character(tips); phy <- read.tree(text = newick)"
PLS = f"two.b.pls(x, y, {QUIET})$r.pls"
CR = f"modularity.test(A, modules, {QUIET})$CR"
INTERVAL = f"modularity.test(A, modules, CI = TRUE, {QUIET})$CInterval"
CORRELATION = f"integration.test(A, partition.gp = modules, {QUIET})$r.pls"
SHUFFLED_CR = partial(among_modules, "modularity", "permutation")
SHUFFLED_R = partial(among_modules, "integration", "permutation")

ABOUT, SIZES = "n × 40 × 3, 3 modules", (40, 200)
SKULLS = partial(shapes, landmarks=40, dimensions=3, modules=3)
SPECIES = partial(species, landmarks=40, dimensions=3, modules=3)


def geomorph(code: str, setup: str = SHAPES) -> dict[str, R]:
    return {"geomorph": R(code, setup, ("geomorph", "ape"))}


def of_skulls(name: str, ours: Any, code: str = "", tolerance: float | None = 1e-6) -> Method:
    return Method(name, ABOUT, SIZES, SKULLS, ours, geomorph(code) if code else {}, tolerance)


def on_tree(test: str, code: str) -> Method:
    ours = partial(among_modules, test, "permutation")
    return Method(f"{test}.tree", ABOUT, SIZES, SPECIES, ours, geomorph(code, ON_TREE))


def call(name: str, attribute: str, *arguments: str) -> Any:
    def ours(inputs: Inputs) -> Any:
        result = getattr(pk, name)(inputs["coords"], *(inputs[key] for key in arguments))
        return getattr(result, attribute)

    return ours


def tested(n: int) -> Inputs:
    inputs = blocks(n, 60, 60)
    halves = np.array_split(np.arange(n), 2)
    return {**inputs, "tests": [pk.pls(inputs["x"][rows], inputs["y"][rows]) for rows in halves]}


METHODS = [
    Method(
        "pls",
        "n × (60 + 60)",
        SIZES,
        partial(blocks, p=60, q=60),
        pls,
        geomorph(PLS, ""),
    ),
    Method(
        "pls.wide",
        "100 × (n + n)",
        (150, 600),
        lambda n: blocks(100, n, n),
        pls,
        geomorph(PLS, ""),
    ),
    of_skulls("integration", partial(among_modules, "integration", "spatial"), CORRELATION),
    of_skulls("integration.shuffled", SHUFFLED_R, CORRELATION),
    on_tree(
        "integration", f"phylo.integration(A, phy = phy, partition.gp = modules, {QUIET})$r.pls"
    ),
    of_skulls("modularity", partial(among_modules, "modularity", "spatial"), CR),
    of_skulls("modularity.shuffled", SHUFFLED_CR, CR),
    of_skulls("modularity.contiguous", partial(among_modules, "modularity", "contiguous"), CR),
    of_skulls("modularity.interval", interval, INTERVAL, 0.01),
    on_tree("modularity", f"phylo.modularity(A, modules, phy, {QUIET})$CR"),
    Method(
        "compare_effects",
        "two tests by `pls` of n / 2 × (60 + 60)",
        SIZES,
        tested,
        lambda inputs: pk.compare_effects(inputs["tests"]).table["z"],
    ),
    of_skulls(
        "eigenvalue_variance",
        call("eigenvalue_variance", "statistic"),
        "integration.Vrel(A)$Re.obs",
    ),
    of_skulls(
        "global_integration",
        call("global_integration", "slope"),
        "globalIntegration(A, ShowPlot = FALSE)",
        None,
    ),
    of_skulls("geometric_null", call("geometric_null", "scale")),
    of_skulls("spatial_null", call("spatial_null", "converged")),
    of_skulls("module_map", call("module_map", "table", "modules")),
    of_skulls("module_eigenanalysis", call("module_eigenanalysis", "relevant", "modules")),
    of_skulls("k_modules.rank", call("k_modules", "statistic", "modules")),
    of_skulls("k_modules.search", lambda inputs: pk.k_modules(inputs["coords"], 3).statistic),
]
METHODS += [
    workload("pls-150", partial(blocks, 300, 150, 150), pls, PLS, 30),
    workload("pls-wide", partial(blocks, 100, 1000, 600), pls, PLS, 30),
    workload("modularity-shuffled", TYPICAL, SHUFFLED_CR, CR, 300, SHAPES),
    workload(
        "modularity-spatial",
        TYPICAL,
        partial(among_modules, "modularity", "spatial"),
        CR,
        10,
        SHAPES,
    ),
    replace(
        workload("modularity-interval", TYPICAL, interval, INTERVAL, 30, SHAPES), tolerance=0.01
    ),
    workload(
        "modularity-tree",
        MANY_SPECIES,
        SHUFFLED_CR,
        f"phylo.modularity(A, modules, phy, {QUIET})$CR",
        30,
        ON_TREE,
    ),
    workload("integration-shuffled", TYPICAL, SHUFFLED_R, CORRELATION, 30, SHAPES),
    workload(
        "integration-tree",
        MANY_SPECIES,
        SHUFFLED_R,
        f"phylo.integration(A, phy = phy, partition.gp = modules, {QUIET})$r.pls",
        30,
        ON_TREE,
    ),
    *(
        large(f"{test}-{name}", inputs, partial(among_modules, test, "spatial"))
        for test in ("modularity", "integration")
        for name, inputs in DENSE.items()
    ),
    large("module-eigenanalysis", DENSE["dense"], eigenanalysis),
    large("pls-parts", TYPICAL, parts),
    large("integration-lambda", MANY_SPECIES, partial(SHUFFLED_R, transform="lambda")),
    large("pca-tall", partial(blocks, 20_000, 300, 1), pca, {"NumPy": numpy_pca}, {"NumPy": 2}),
    large("pca-wide", partial(blocks, 300, 30_000, 1), pca, {"NumPy": numpy_pca}, {"NumPy": 2}),
]
