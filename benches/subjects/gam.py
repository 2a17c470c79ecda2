"""Additive models."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, R

TIMES = 50


def trends(species: int) -> Inputs:
    tree = pk.simulate_tree(species, seed=1)
    data = pk.simulate_trends(tree, TIMES, unobserved=["t3", "t7"], forecast=5, seed=1).dropna()
    columns = {name: data[name].to_numpy() for name in ("y", "time", "step")}
    return columns | {"species": data["species"].to_numpy(object), "newick": tree.to_newick()}


def phylogenetic(inputs: Inputs) -> Any:
    data = {name: values for name, values in inputs.items() if name != "newick"}
    tree, walk = pk.Tree.from_newick(inputs["newick"]), pk.random_walk(range(1, TIMES + 1))
    formula = 'y ~ s(time, k=10) + te(step, species, bs=["mrf", "mrf"], k=[8, "full"])'
    fit = pk.gam(formula, data, penalties={"step": walk, "species": tree})
    return [fit.scale, fit.smooths["edf"].sum()]


def phylogenetic_in_r(function: str, method: str) -> R:
    setup = f"""
    omega <- solve(vcv(read.tree(text = newick)))
    rw <- crossprod(diff(diag({TIMES}))); dimnames(rw) <- list(1:{TIMES}, 1:{TIMES})
    d <- data.frame(y, time, step = factor(step, 1:{TIMES}),
                    species = factor(species, rownames(omega)))"""
    code = f"""
    m <- {function}(y ~ s(time, k = 10) + te(step, species, bs = c("mrf", "mrf"),
                        k = c(8, nrow(omega)),
                        xt = list(list(penalty = rw), list(penalty = omega))),
                    data = d, method = "{method}", drop.unused.levels = FALSE)
    c(m$sig2, sum(m$edf) - 1)"""
    return R(code, setup, ("mgcv", "ape"))


def additive(family: str, n: int) -> Inputs:
    rng = np.random.default_rng(1)
    x = rng.random((4, n))
    eta = np.sin(np.pi * x[0]) + np.exp(2 * x[1]) / 4 + np.cos(9 * x[2]) * x[2] + (x[3] - 0.5) ** 2
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta - 1)).astype(float)
    return {"y": y} | {f"x{i}": column for i, column in enumerate(x)}


def ours(formula: str, family: str, inputs: Inputs) -> Any:
    fit = pk.gam(formula, inputs, family)
    return [fit.deviance, fit.n_observations - fit.smooths["edf"].sum()]


def in_mgcv(peer: str, formula: str, family: str) -> R:
    call = {
        "gam": f'gam({formula}, {family}, d, method = "REML")',
        "bam": f"bam({formula}, {family}, d)",
        "bam, discrete": f"bam({formula}, {family}, d, discrete = TRUE)",
    }[peer]
    answer, setup = "c(deviance(m), m$df.residual + 1)", "d <- data.frame(mget(ls()))"
    return R(f"m <- {call}; {answer}", setup, ("mgcv",))


def splines(name: str, formula: str, family: str, n: int, peers: dict[str, float]) -> Method:
    in_r = {peer: in_mgcv(peer, formula, family) for peer in peers}
    inputs, fit = partial(additive, family, n), partial(ours, formula, family)
    return large(f"gam-{name}", inputs, fit, in_r, peers, 5e-3)


def tree_workload(species: int, target: float | None) -> Method:
    peers = {} if target is None else {"bam": phylogenetic_in_r("bam", "fREML")}
    inputs = partial(trends, species)
    return large(
        f"gam-species-{species}", inputs, phylogenetic, peers, dict.fromkeys(peers, target), 1e-3
    )


CUBIC = "y ~ " + " + ".join(f's(x{i}, bs="cr")' for i in range(4))
PLATES = "y ~ " + " + ".join(f"s(x{i})" for i in range(4))
SURFACE = "y ~ s(x0) + te(x1, x2, k=c(12, 12))"

FITTED_ROWS = 1000
IN_R = """
d <- data.frame(y, x0, x1, x2, x3)
m <- gam({formula}, {family}, d[seq_len(min(nrow(d), {rows})), ], method = "REML")"""


def fitting(name: str, about: str, formula: str, family: str) -> Method:
    peers = {"discrete bam": in_mgcv("bam, discrete", formula, family)}
    fit = partial(ours, formula, family)
    return Method(name, about, (300, 20_000), partial(additive, family), fit, peers, 2e-2)


def crossed(n: int) -> Inputs:
    rng, tree = np.random.default_rng(1), pk.simulate_tree(n, seed=1)
    x, site = rng.random(n), rng.permutation(n) % (n // 6)
    y = rng.normal(np.sin(4 * x) + rng.normal(size=n // 6)[site] + tree.simulate(1).iloc[:, 0])
    return {"data": {"y": y, "x": x, "species": np.array(tree.tips), "site": site}, "tree": tree}


def crossed_fit(inputs: Inputs) -> Any:
    formula = 'y ~ s(x) + s(species, bs="mrf") + s(site, bs="re")'
    return pk.gam(formula, inputs["data"], tree=inputs["tree"]).edf


def with_fit(family: str, rows: int, n: int, like_r: bool = False) -> Inputs:
    """`n` rows, and a fit to the first of them."""
    data = additive(family, n)
    fit = pk.gam(CUBIC, {name: x[:rows] for name, x in data.items()}, family, like_r=like_r)
    return {**data, "data": data, "fit": fit}


def asking(
    name: str,
    question: Any,
    sizes: tuple[int, int],
    code: str | None = None,
    *,
    family: str = "gaussian",
    new: bool = True,
    tolerance: float | None = 1e-3,
) -> Method:
    """`question` takes the fit and the data. Unless the rows are `new`, all were fitted."""
    rows = FITTED_ROWS if new else 10**9
    setup = IN_R.format(formula=CUBIC, family=family, rows=rows)
    setup = setup if new else setup.replace("gam(", "bam(").replace('"REML"', '"fREML"')
    return Method(
        f"gam.{name}",
        f"n {'new ' * new}rows, four `cr`, {family}",
        sizes,
        partial(with_fit, family, rows, like_r=code is not None),
        lambda inputs: question(inputs["fit"], inputs["data"]),
        {"mgcv": R(code, setup, ("mgcv",))} if code else {},
        tolerance,
    )


def grouped(n: int) -> Inputs:
    data = {**additive("gaussian", n), "site": np.arange(n) % 5}
    return {**data, "fit": pk.gam(CUBIC, data)}


def lattice(n: int) -> Inputs:
    """Regions in rows of ten, each touching the next and the one below."""
    return {"pairs": [(i, i + step) for step in (1, 10) for i in range(n - step)]}


def laplacian(inputs: Inputs) -> Any:
    import networkx as nx

    return nx.laplacian_matrix(nx.Graph(inputs["pairs"])).astype(float).toarray().trace()


def traits(n: int) -> Inputs:
    rng = np.random.default_rng(1)
    return {"x": rng.normal(size=(n, 10)), "diet": rng.choice(["seed", "fish", "leaf"], n)}


def dendrogram(inputs: Inputs) -> Any:
    ids = [f"sp{i}" for i in range(len(inputs["x"]))]
    return np.nansum(pk.trait_dendrogram({"id": ids, **inputs}).lengths)


def forecasts(n: int) -> Inputs:
    rng = np.random.default_rng(1)
    return {"y": rng.normal(size=n), "mu": rng.normal(size=n), "sigma": rng.uniform(1, 2, n)}


def crps_in_properscoring(inputs: Inputs) -> Any:
    from properscoring import crps_gaussian

    return crps_gaussian(*inputs.values()).mean()


CROSS_VALIDATION = f"""
d <- data.frame(y, x0, x1, x2, x3)
errors <- sapply(0:4, function(k) {{
  p <- predict(bam({CUBIC}, data = d[site != k, ], discrete = TRUE), d[site == k, ], se.fit = TRUE)
  mean((p$fit - y[site == k])^2)
}})
sqrt(mean(errors))"""
DENDROGRAM = """
h <- hclust(daisy(data.frame(x, diet), "gower"), "average")
2 * sum(as.phylo(h)$edge.length) / max(h$height)"""

METHODS = [
    fitting("gam", "n rows, four `cr`", CUBIC, "gaussian"),
    fitting("gam.poisson", "n counts, four `cr`", CUBIC, "poisson"),
    fitting("gam.thin_plate", "n rows, four `tp`", PLATES, "gaussian"),
    Method(
        "gam.species",
        "n species × 50 times, a tensor on the tree",
        (12, 30),
        trends,
        phylogenetic,
        {"bam": phylogenetic_in_r("bam", "fREML")},
        1e-3,
    ),
    # The sites' coefficients are dense once the tree is eliminated.
    Method("gam.crossed", "n tips in n / 6 sites", (60, 400), crossed, crossed_fit, order=3),
    asking(
        "predict",
        lambda fit, data: fit.predict(data, se=True)["se"].mean(),
        (100, 10_000),
        "mean(predict(m, d, se.fit = TRUE)$se.fit)",
    ),
    asking(
        "predict_terms",
        lambda fit, data: fit.predict_terms(data, se=True)["se"].mean(),
        (100, 10_000),
        'colMeans(predict(m, d, "terms", se.fit = TRUE)$se.fit)',
    ),
    asking(
        "predict.interval",
        lambda fit, data: fit.predict(data, interval="prediction")["upper"].mean(),
        (50, 300),
        family="poisson",
    ),
    asking(
        "sample",
        lambda fit, data: fit.sample(1000, data).shape,
        (100, 1000),
        'dim(tcrossprod(predict(m, d, "lpmatrix"), rmvn(1000, coef(m), vcov(m))))',
    ),
    asking("score", lambda fit, data: fit.score(data).crps, (100, 10_000)),
    asking("score.poisson", lambda fit, data: fit.score(data).crps, (50, 300), family="poisson"),
    asking(
        "simulate",
        lambda fit, _: fit.simulate(100).shape,
        (300, 5000),
        "dim(replicate(100, fix.family.rd(m$family)$rd(fitted(m), m$prior.weights, m$sig2)))",
        new=False,
    ),
    asking(
        "check_basis",
        lambda fit, _: fit.check_basis().table["k_index"],
        (300, 2000),
        "k.check(m, subsample = Inf, n.rep = 999)[, 3]",
        new=False,
        tolerance=None,
    ),
    asking("diagnose", lambda fit, _: len(fit.diagnose().table), (300, 5000), new=False),
    asking(
        "marginal_means",
        lambda fit, _: fit.marginal_means(at={"x0": [0.2, 0.8]}).table.shape,
        (300, 20_000),
        new=False,
    ),
    Method(
        "gam.cross_validate",
        "n rows, four `cr`, 5 folds",
        (300, 5000),
        grouped,
        lambda inputs: inputs["fit"].cross_validate("site").rmse,
        {"bam": R(CROSS_VALIDATION, packages=("mgcv",))},
        1e-2,
    ),
    Method(
        "random_walk",
        "n times",
        (50, 300),
        lambda n: {"n": n},
        lambda inputs: pk.random_walk(range(inputs["n"])).values.trace(),
        order=2,
    ),
    Method(
        "neighbour_graph",
        "n regions",
        (50, 300),
        lattice,
        lambda inputs: pk.neighbour_graph(inputs["pairs"]).values.trace(),
        {"networkx": laplacian},
        order=2,
    ),
    Method(
        "trait_dendrogram",
        "n species, 11 traits",
        (30, 300),
        traits,
        dendrogram,
        {"cluster": R(DENDROGRAM, packages=("cluster", "ape"))},
        order=2,
    ),
    Method(
        "crps",
        "n predictions",
        (1000, 100_000),
        forecasts,
        lambda inputs: pk.crps(*inputs.values()).mean(),
        {"properscoring": crps_in_properscoring},
    ),
    Method(
        "simulate_trends",
        "n species × 50 times",
        (12, 1000),
        lambda n: {"tree": pk.simulate_tree(n, seed=1)},
        lambda inputs: len(pk.simulate_trends(inputs["tree"])),
    ),
]
METHODS += [
    tree_workload(12, 5),
    tree_workload(60, 10),
    tree_workload(500, None),
    tree_workload(5000, None),
    splines("cubic", CUBIC, "gaussian", 100_000, {"bam, discrete": 3}),
    splines("cubic-poisson", CUBIC, "poisson", 100_000, {"bam, discrete": 2}),
    splines("thin-plate", PLATES, "gaussian", 100_000, {"bam, discrete": 2}),
    splines("tensor", SURFACE, "gaussian", 50_000, {"bam, discrete": 2}),
]
