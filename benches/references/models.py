"""Permutation tests, correlated errors, limits, classifiers, factors and networks."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method
from benches.references import check
from benches.subjects import (
    anova,
    correlated,
    discriminant,
    gam,
    latent,
    mixed,
    network,
    regression,
    rrpp,
)
from benches.timing import Inputs, R

AS_IN_R = pk.Permutations(199, like_r=True)
SUM_CODED = f"""contrasts(species) <- contr.sum(3); contrasts(sex) <- contr.sum(2)
{anova.R_DATA}"""


def permuted(kind: int) -> Method:
    def ours(x: Inputs) -> Any:
        table = pk.lm(anova.FORMULA, anova.variables(x)).anova(kind, AS_IN_R).table
        return table[["f", "z", "p"]].iloc[:-2].T

    code = f"""m <- lm.rrpp({anova.FORMULA}, data = d, iter = 199, SS.type = '{"I" * kind}')
    head(anova(m)$table, -2)[c("F", "Z", "Pr(>F)")]"""
    inputs = partial(anova.specimens, p=10, species=3)
    return check(f"lm.anova.type{kind}", inputs, 40, ours, R(code, SUM_CODED), 1e-3)


def like_rrpp(name: str, timed: Any, ours: Any) -> Method:
    """The peer's call is that of the benchmark `timed`."""
    peer = R(rrpp.R_CODE[timed], f"{rrpp.R_SETUP}; iter <- 9", ("RRPP", "geomorph"))
    return check(name, rrpp.SPECIMENS, 60, lambda x: ours(rrpp.fit(x)).table["statistic"], peer)


def estimates(fit: Any) -> Any:
    return [fit.loglik, *fit.coef["estimate"], *fit.coef["se"]]


def counted_series(n: int) -> Inputs:
    inputs = correlated.series(n)
    return {**inputs, "y": np.random.default_rng(2).poisson(np.exp(inputs["y"] / 2))}


def counts_in_time(x: Inputs) -> Any:
    residual = pk.ar1("time", "subject")
    return estimates(pk.glmm("y ~ x", dict(x), "poisson", residual=residual, like_r=True))


def ordinal(model: str, formula: str, theirs: str, levels: int) -> Method:
    setup = "d <- transform(data.frame(mget(ls())), y = ordered(y))"
    return check(
        f"{model}.ordinal_slopes",
        partial(regression.ranked, p=2, levels=levels),
        200,
        lambda x: getattr(pk, model)(formula, x, "ordinal").coef["estimate"],
        R(f"{theirs}({formula}, data = d)$beta", setup, ("ordinal",)),
        1e-3,
    )


def smooth_with_levels(x: Inputs) -> Any:
    data = {"y": x["y"], "x": x["x"], "subject": x["subject"].astype(str)}
    return pk.gam('y ~ s(x, bs="cr") + (1 | subject)', data).predict(data)


def weighted_path(x: Inputs) -> Any:
    import networkx as nx

    graph = nx.Graph((i, i + 1, {"weight": 1 / gap}) for i, gap in enumerate(np.diff(x["times"])))
    return nx.laplacian_matrix(graph).toarray()


def laplacian(x: Inputs) -> Any:
    import networkx as nx

    return nx.laplacian_matrix(nx.Graph(x["pairs"]), range(11)).toarray()


def factor_means(x: Inputs) -> Any:
    table = pk.bayesian_cfa(x["model"], x["frame"], standardize=False).parameters
    return table.query("op == '=~'")["estimate"]


def strengths(found: Any) -> Any:
    """The strongest, of which each is listed twice. Adding 1 makes the tolerance absolute."""
    return 1 + np.sort(found.strengths["strength"])[::2][-8:]


def bootstrapped(*algorithms: str) -> R:
    code = f"""m <- lapply(c{algorithms!r}, function(x) boot.strength(d, R = 500, algorithm = x))
    1 + tail(sort(rowMeans(sapply(m, function(x) x$strength[x$from < x$to]))), 8)"""
    return R(code.replace(",)", ")"), network.AS_FRAME, ("bnlearn",))


ROWS = partial(mixed.grouped, subjects=20, items=2)
FIVE = partial(network.traits, count=5)
CHECKS = [
    *map(permuted, (1, 2, 3)),
    like_rrpp("lm.pairwise.like_r", rrpp.pairwise, lambda m: m.pairwise("species", None, AS_IN_R)),
    like_rrpp("lm.manova.like_r", rrpp.manova, lambda m: m.manova(1, AS_IN_R, components=40)),
    check(
        "ar1.with_nugget",
        correlated.series,
        200,
        partial(correlated.fit_series, nugget=True),
        correlated.TMB_SERIES,
    ),
    check(
        "ar1.counts",
        counted_series,
        200,
        counts_in_time,
        R(
            """m <- glmmTMB(y ~ x + ar1(0 + t | subject), d, poisson)
            c(logLik(m), coef(summary(m))$cond[, 1:2])""",
            correlated.SERIES,
            ("glmmTMB",),
        ),
        1e-3,
    ),
    *(
        check(
            f"matern.smoothness_{smoothness}",
            partial(correlated.field, smoothness=smoothness),
            80,
            partial(correlated.fit_field, smoothness=smoothness),
            partial(correlated.gpboost, smoothness=smoothness),
            package="gpboost",
        )
        for smoothness in (1.5, 2.5)
    ),
    ordinal("glm", "y ~ x0 + x1", "clm", 0),
    ordinal("glmm", "y ~ x0 + x1 + (1 | site)", "clmm", 10),
    check(
        "gam.random",
        ROWS,
        200,
        smooth_with_levels,
        R(
            'fitted(gam(y ~ s(x, bs = "cr") + s(subject, bs = "re"), data = d, method = "REML"))',
            "d <- data.frame(y, x, subject = factor(subject))",
            ("mgcv",),
        ),
        1e-3,
    ),
    check(
        "gam.check_basis.index",
        partial(gam.additive, "gaussian"),
        200,
        lambda x: pk.gam(gam.CUBIC, x).check_basis(9).table["k_index"],
        R(f"k.check(gam({gam.CUBIC}, method = 'REML'), n.rep = 9)[, 3]", packages=("mgcv",)),
        1e-3,
    ),
    check(
        "lmm.variance_intervals",
        ROWS,
        200,
        lambda x: pk.lmm(mixed.INTERCEPTS, dict(x), False).variance_intervals()[["lower", "upper"]],
        R(f't(confint(lmer({mixed.INTERCEPTS}, REML = FALSE), "theta_"))', packages=("lme4",)),
        1e-3,
    ),
    check(
        "neighbour_graph.matrix",
        gam.lattice,
        11,
        lambda x: pk.neighbour_graph(x["pairs"]).values,
        laplacian,
        package="networkx",
    ),
    check(
        "random_walk",
        lambda n: {"times": np.random.default_rng(1).uniform(0.5, 2, n).cumsum()},
        6,
        lambda x: pk.random_walk(x["times"]).values,
        weighted_path,
        package="networkx",
    ),
    check(
        "parallel_analysis.null",
        partial(latent.simulated, traits=6, factors=2),
        100,
        lambda x: pk.parallel_analysis(x["frame"], 1000).components[["eigenvalue", "null_mean"]].T,
        R(
            "fa.parallel(y, n.iter = 1000, fa = 'pc', plot = FALSE)[c('pc.values', 'pc.sim')]",
            latent.ONE_CORE,
            ("psych",),
        ),
        0.015,
    ),
    check(
        "bayesian_cfa.means",
        partial(latent.simulated, traits=8, factors=2),
        150,
        factor_means,
        R(
            f"""{latent.JAGS_CHAIN}; update(chain, 1000, progress.bar = "none")
            colMeans(as.matrix(coda.samples(chain, "lambda", 15000, progress.bar = "none")))""",
            latent.JAGS_MODEL,
            ("rjags",),
        ),
        0.03,
    ),
    check(
        "bootstrap_network.strengths",
        FIVE,
        100,
        lambda x: strengths(pk.bootstrap_network(x["x"], "hc", replicates=2000)),
        bootstrapped("hc"),
        0.05,
    ),
    check(
        "consensus_network.strengths",
        FIVE,
        100,
        lambda x: strengths(pk.consensus_network(x["x"], ["hc", "mmhc"], restarts=0)),
        bootstrapped("hc", "mmhc"),
        0.05,
    ),
    check(
        "MultiDA.weights",
        partial(discriminant.wide, 40, classes=3),
        100,
        lambda x: pk.MultiDA(equal_variance=True).fit(x["X"], x["y"]).weights_,
        R(f"{discriminant.FIT}; apply(f$mGamma, 1, max)", packages=("multiDA",)),
    ),
]
