"""Trees and phylogenetic tests."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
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
) -> Method:
    peer, package = R(code, setup, ("geomorph", "ape")), "ape" if ours is read else "geomorph"
    return large(name, inputs, ours, {package: peer}, {package: target}, tolerance=1e-5)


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

ABOUT, SPECIES, SIZES = "n tips × 24", partial(species, p=24), (60, 500)
TIPS = (100, 5000)
R_TREE = "phy <- ape::read.tree(text = newick)"


def geomorph(name: str, ours: Any, code: str, tolerance: float | None = 1e-5) -> Method:
    peers = {"geomorph": R(code, R_DATA, ("geomorph", "ape"))}
    return Method(name, ABOUT, SIZES, SPECIES, ours, peers, tolerance)


def tree(n: int) -> Inputs:
    """With a file of it, which lasts as long as these inputs do."""
    inputs, folder = species(n, 1), tempfile.TemporaryDirectory()
    path = Path(folder.name, "tree.nwk")
    pk.write_tree(inputs["tree"], path)
    some = inputs["tips"][: n // 2]
    return {**inputs, "folder": folder, "path": str(path), "some": some, "n": n}


def posterior(n: int) -> Inputs:
    inputs = tree(200)
    Path(inputs["path"]).write_text(f"{inputs['newick']}\n" * n, "utf-8")
    return inputs


def on_tree(
    name: str,
    ours: Any,
    sizes: tuple[int, int] = TIPS,
    tolerance: float | None = 1e-6,
    order: int = 1,
    **code: str,
) -> Method:
    setup = f"{R_TREE}; some <- as.character(some); y <- as.matrix(y)"
    setup += "; rownames(y) <- as.character(tips)"
    peers = {package: R(text, setup, (package,)) for package, text in code.items()}
    return Method(name, "n tips", sizes, tree, ours, peers, tolerance, order)


def length(phylogeny: pk.Tree) -> Any:
    return phylogeny.lengths[1:].sum()


def written(inputs: Inputs) -> Any:
    pk.write_tree(inputs["tree"], inputs["path"])
    return 0


def with_transform(inputs: Inputs) -> Any:
    data = {"y": inputs["frame"].iloc[:, 0] + inputs["noise"], "size": inputs["size"]}
    return pk.lm("y ~ size", data, tree=inputs["tree"], transform="lambda").coef


def noisy(n: int) -> Inputs:
    return {**species(n, 1), "noise": np.random.default_rng(3).normal(0, 0.5, n)}


def with_gaps(n: int) -> Inputs:
    inputs = species(n, 4)
    frame = inputs["frame"].mask(np.arange(4 * n).reshape(n, 4) % 5 == 0)
    return {**inputs, "frame": frame, "y": frame.to_numpy()}


def pooled_signal(inputs: Inputs) -> Any:
    signal = partial(pk.phylo_signal, inputs["frame"])
    return pk.over_trees(signal, [inputs["tree"]] * 10).table["statistic"]


def signal_of(inputs: Inputs) -> pk.PhyloSignal:
    return pk.phylo_signal(inputs["frame"], inputs["tree"])


METHODS = [
    geomorph("lm.tree", pgls, PGLS),
    Method(
        "lm.tree.lambda",
        "n tips, one trait",
        SIZES,
        noisy,
        with_transform,
        {
            "phylolm": R(
                "coef(phylolm(y ~ size, d, phy, 'lambda', REML = TRUE))",
                f"{R_TREE}; d <- data.frame(y = c(y) + noise, size, row.names = tips)",
                ("phylolm",),
            )
        },
        1e-2,
    ),
    Method(
        "lm.tree.subjects",
        "n tips × 24, 5 individuals each",
        (12, 100),
        partial(individuals, p=24, each=5),
        extended,
        {"geomorph": R(EXTENDED, R_INDIVIDUALS, ("geomorph", "ape"))},
        1e-5,
    ),
    Method(
        "trait_models",
        ABOUT,
        SIZES,
        SPECIES,
        lambda inputs: pk.trait_models(inputs["frame"], inputs["tree"], "eb", reml=False).table[
            "loglik"
        ],
        {
            "phylolm": R(
                "apply(y, 2, function(x) phylolm(x ~ 1, data.frame(x), phy, 'EB')$logLik)",
                f"{R_TREE}; rownames(y) <- as.character(tips)",
                ("phylolm",),
            )
        },
        1e-3,
    ),
    Method(
        "phylo_impute",
        "n tips × 4, a fifth missing",
        SIZES,
        with_gaps,
        lambda inputs: (
            pk.phylo_impute(inputs["frame"], inputs["tree"], transform="brownian").loglik
        ),
        {
            "Rphylopars": R(
                "phylopars(data.frame(species = as.character(tips), y), phy)$logLik",
                R_TREE,
                ("Rphylopars",),
            )
        },
        1e-4,
    ),
    Method("over_trees", f"{ABOUT}, K on 10 trees", SIZES, SPECIES, pooled_signal),
    geomorph("phylo_signal", signal, SIGNAL),
    geomorph(
        "phylo_signal.by_component",
        lambda inputs: signal_of(inputs).by_component.iloc[-1],
        "tail(physignal(y, phy)$K.by.p, 1)",
    ),
    geomorph("phylo_signal.effect_size", effect, EFFECT),
    geomorph("phylo_signal.eigen", eigen, EIGEN),
    *(
        geomorph(f"evolutionary_rates.{null}", partial(rates, null=null), r_rates(null))
        for null in ("permutation", "simulation")
    ),
    geomorph("evolutionary_rates.modules", module_rates, MODULE_RATES),
    Method(
        "ancestral_states",
        ABOUT,
        SIZES,
        SPECIES,
        lambda inputs: pk.ancestral_states(inputs["frame"], inputs["tree"]).states.iloc[0],
        {
            "castor": R(
                "apply(y[phy$tip.label, ], 2, function(x) asr_squared_change_parsimony(phy, x)"
                "$ancestral_states)[1, ]",
                f"{R_TREE}; rownames(y) <- as.character(tips)",
                ("castor",),
            )
        },
    ),
    on_tree(
        "read_tree",
        lambda inputs: length(pk.read_tree(inputs["path"])),
        ape="sum(read.tree(path)$edge.length)",
        castor="sum(read_tree(file = path)$edge.length)",
    ),
    Method(
        "read_trees",
        "n trees of 200 tips",
        (10, 100),
        posterior,
        lambda inputs: length(pk.read_trees(inputs["path"])[-1]),
        {"ape": R("x <- read.tree(path); sum(x[[length(x)]]$edge.length)", packages=("ape",))},
    ),
    on_tree(
        "write_tree",
        written,
        ape="write.tree(phy, path, digits = 17); 0",
        castor="write_tree(phy, path, digits = 17); 0",
    ),
    on_tree(
        "simulate_tree",
        lambda inputs: len(pk.simulate_tree(inputs["n"])),
        castor="length(generate_random_tree(list(birth_rate_factor = 1), n)$tree$tip.label)",
    ),
    on_tree(
        "Tree.prune",
        lambda inputs: length(inputs["tree"].prune(inputs["some"])),
        ape="sum(keep.tip(phy, some)$edge.length)",
        castor="sum(get_subtree_with_tips(phy, some)$subtree$edge.length)",
    ),
    on_tree(
        "Tree.drop",
        lambda inputs: length(inputs["tree"].drop(inputs["some"])),
        ape="sum(drop.tip(phy, some)$edge.length)",
        castor="sum(get_subtree_with_tips(phy, omit_tips = some)$subtree$edge.length)",
    ),
    on_tree(
        "Tree.match",
        lambda inputs: length(inputs["tree"].match(inputs["frame"].iloc[5:])[0]),
        ape="x <- y[-(1:5), , drop = FALSE]; both <- intersect(rownames(x), phy$tip.label);"
        "x <- x[both, , drop = FALSE]; sum(keep.tip(phy, both)$edge.length)",
    ),
    on_tree(
        "Tree.common_ancestor",
        lambda inputs: inputs["tree"].common_ancestor(inputs["some"][:5]),
        tolerance=None,
        ape="getMRCA(phy, some[1:5])",
        castor="get_mrca_of_set(phy, some[1:5])",
    ),
    on_tree(
        "Tree.transform",
        lambda inputs: length(inputs["tree"].transform("lambda", 0.5)),
        phylolm="sum(transf.branch.lengths(phy, 'lambda', list(lambda = 0.5))$tree$edge.length)",
    ),
    on_tree(
        "Tree.covariance",
        lambda inputs: inputs["tree"].covariance().iloc[1, 1:3],
        (60, 300),
        order=2,
        ape="vcv(phy)[2, 2:3]",
    ),
    on_tree(
        "Tree.precision",
        lambda inputs: inputs["tree"].precision().iloc[1, 1],
        (60, 300),
        order=2,
        ape="chol2inv(chol(vcv(phy)))[2, 2]",
    ),
    on_tree(
        "Tree.simulate",
        lambda inputs: inputs["tree"].simulate(24).shape,
        castor="rev(dim(simulate_bm_model(phy, sigma = 1, include_nodes = FALSE,"
        "Nsimulations = 24)$tip_states))",
    ),
]
METHODS += [
    workload("pgls", LARGE, pgls, PGLS, 150),
    workload("signal", LARGE, signal, SIGNAL, 300),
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
    large("pgls-lambda", LARGE, partial(pgls, transform="lambda")),
    large("rates-lambda", LARGE, partial(rates, null="permutation", transform="lambda")),
    large("signal-comparison", MEDIUM, compared),
    *(
        large(f"tips-{n}-{name}", partial(species, n, 100), ours)
        for name, ours in [
            ("pgls", pgls),
            ("signal", signal),
            ("rates", partial(rates, null="permutation")),
        ]
        for n in (5000, 50_000)
    ),
    large("tips-50000-ladder-signal", partial(species, 50_000, 100, "ladder"), signal),
]
