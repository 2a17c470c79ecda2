"""Factor analysis."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
from benches.subjects.genomics import effective_draws, least_size
from benches.timing import Inputs, R

JAGS_DRAWS = 1500


def simulated(rows: int, traits: int, factors: int, gaps: float = 0) -> Inputs:
    rng = np.random.default_rng(1)
    own, loadings = np.arange(traits) * factors // traits, rng.uniform(0.4, 0.9, traits)
    scores = rng.normal(size=(rows, factors)) @ np.linalg.cholesky(0.3 + 0.7 * np.eye(factors)).T
    y = scores[:, own] * loadings + rng.normal(size=(rows, traits)) * np.sqrt(1 - loadings**2)
    y[rng.random(y.shape) < gaps] = np.nan
    return with_model(y, own, np.ones(traits))


def with_model(y: Any, own: Any, signs: Any) -> Inputs:
    frame = pd.DataFrame(y, columns=[f"V{j + 1}" for j in range(len(own))])
    model = "\n".join(f"f{k} =~ {' + '.join(frame.columns[own == k])}" for k in np.unique(own))
    return {
        "y": y,
        "frame": frame,
        "model": model,
        "own": own,
        "signs": signs,
        "q": int(own[-1] + 1),
    }


def explore(inputs: Inputs) -> Any:
    return np.append(pk.parallel_analysis(inputs["frame"]).n_components, efa("minres", inputs))


def efa(method: str, inputs: Inputs) -> Any:
    return pk.efa(inputs["frame"], inputs["q"], method).uniquenesses


def cfa(inputs: Inputs) -> Any:
    fit = pk.cfa(inputs["model"], inputs["frame"])
    return np.append(fit.loglik, fit.parameters["se"].iloc[1:3])


def sample(inputs: Inputs) -> float:
    start = dict(zip(inputs["frame"], inputs["signs"], strict=True))
    return least_size(pk.bayesian_cfa(inputs["model"], inputs["frame"], start=start).posterior)


PSYCH = R(
    "c(fa.parallel(y, n.iter = 100, plot = FALSE)$ncomp, fa(y, q)$uniquenesses)",
    "options(mc.cores = 1)  # Forked workers fight the BLAS threads, and are slower.",
    packages=("psych", "GPArotation"),
)
FACTANAL = R(
    "factanal(y, q, rotation = 'oblimin', scores = 'regression')$uniquenesses",
    packages=("GPArotation",),
)
LAVAAN = R(
    """fit <- cfa(model, d, missing = if (anyNA(d)) "ml" else "listwise")
    c(logLik(fit), parTable(fit)$se[2:3])""",
    "y[is.nan(y)] <- NA; d <- as.data.frame(y)",
    ("lavaan",),
)
JAGS_MODEL = """y[is.nan(y)] <- NA
    code <- sprintf("model {
      for (i in 1:%d) {
        f[i, 1:length(zero)] ~ dmnorm(zero, K)
        for (j in 1:length(own)) { y[i, j] ~ dnorm(nu[j] + lambda[j] * f[i, own[j]], tau[j]) }
      }
      for (j in 1:length(own)) {
        nu[j] ~ dnorm(0, 0.001); lambda[j] ~ dnorm(0, 0.01); tau[j] ~ dgamma(1, 0.5)
      }
      K ~ dwish(I, length(zero) + 1)
    }", nrow(y))"""
JAGS_CHAIN = """free <- duplicated(own)
    given <- list(y = y, own = own + 1, lambda = ifelse(free, NA, 1), I = diag(q), zero = rep(0, q))
    start <- list(lambda = ifelse(free, signs, NA), tau = rep(2, ncol(y)),
      .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
    chain <- jags.model(textConnection(code), given, start, n.adapt = 0, quiet = TRUE)"""
JAGS = R(
    f"""{JAGS_CHAIN}
    update(chain, 200, progress.bar = "none")
    watched <- c("lambda", "nu", "tau", "K")
    as.matrix(coda.samples(chain, watched, {JAGS_DRAWS}, progress.bar = "none"))""",
    JAGS_MODEL,
    ("rjags",),
)


def _beside(name: str, size: tuple[Any, ...], ours: Any, peer: R, target: float) -> Method:
    title = {PSYCH: "psych", FACTANAL: "factanal", LAVAAN: "lavaan"}[peer]
    return large(name, partial(simulated, *size), ours, {title: peer}, {title: target}, 2e-3)


ABOUT, SIZES = "n × 48, 6 factors", (150, 500)
SWEEPS, JAGS_SWEEPS = 4 * 1500, 4
ONE_CORE = "options(mc.cores = 1)"
traits = partial(simulated, traits=48, factors=6)


def psych(code: str) -> dict[str, R]:
    return {"psych": R(code, ONE_CORE, ("psych", "GPArotation"))}


def clustered(inputs: Inputs) -> Any:
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    correlation = inputs["frame"].corr()
    distances = squareform(1 - correlation.abs().to_numpy(), checks=False)
    order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    return np.sort(correlation.iloc[order, order], axis=None)


def adequacy(inputs: Inputs) -> Any:
    found = pk.kmo(inputs["frame"])
    return found.overall, found.statistic


def too_few_factors(n: int) -> Inputs:
    return {**traits(n), "q": 3}


def fitted(fit: Any, n: int) -> Inputs:
    inputs = traits(n)
    return {**inputs, "fit": fit(inputs["model"], inputs["frame"][:150])}


def explored(n: int) -> Inputs:
    return fitted(lambda _, frame: pk.efa(frame, 6, "ml"), n)


def scores(inputs: Inputs) -> Any:
    return inputs["fit"].predict(inputs["frame"]).abs().sum().sum()


def draws(n: int) -> Inputs:
    from scipy.signal import lfilter

    noise = np.random.default_rng(1).normal(size=(4, 1000, n))
    return {"x": np.ascontiguousarray(lfilter([1], [1, -0.6], noise, axis=1))}


def diagnostics(inputs: Inputs) -> Any:
    return pk.Posterior(inputs["x"], range(inputs["x"].shape[2])).table[["rhat", "ess_bulk"]].T


def by_arviz(inputs: Inputs) -> Any:
    import arviz
    import xarray

    dataset = xarray.Dataset({"x": (("chain", "draw", "parameter"), inputs["x"])})
    return arviz.summary(dataset, round_to="none")[["r_hat", "ess_bulk"]].T


METHODS = [
    Method(
        "correlation_map",
        "n × 48",
        SIZES,
        traits,
        lambda inputs: np.sort(pk.correlation_map(inputs["frame"]).correlation, axis=None),
        {"pandas and SciPy": clustered},
    ),
    Method(
        "kmo",
        "n × 48",
        SIZES,
        traits,
        adequacy,
        psych("c(KMO(y)$MSA, cortest.bartlett(cor(y), nrow(y))$chisq)"),
    ),
    Method(
        "parallel_analysis",
        "n × 48, 100 simulations",
        SIZES,
        traits,
        lambda inputs: pk.parallel_analysis(inputs["frame"]).n_components,
        psych("fa.parallel(y, n.iter = 100, plot = FALSE)$ncomp"),
        None,
    ),
    Method(
        "efa", ABOUT, SIZES, traits, partial(efa, "minres"), psych("fa(y, q)$uniquenesses"), 2e-3
    ),
    Method("efa.ml", ABOUT, SIZES, traits, partial(efa, "ml"), {"factanal": FACTANAL}, 2e-3),
    Method(
        "efa.ml.poor",
        "n × 48, 3 factors of 6",
        SIZES,
        too_few_factors,
        partial(efa, "ml"),
        {"factanal": FACTANAL},
        # The peer's one start can end on a worse optimum.
        None,
    ),
    Method(
        "efa.predict",
        ABOUT,
        (150, 5000),
        explored,
        scores,
        {
            "psych": R(
                "sum(abs(predict(fit, y, y[1:150, ])))",
                "fit <- fa(y[1:150, ], q, fm = 'ml')",
                ("psych", "GPArotation"),
            )
        },
        2e-3,
    ),
    Method("cfa", ABOUT, SIZES, traits, cfa, {"lavaan": LAVAAN}, 2e-3),
    Method(
        "cfa.gaps",
        "n × 24, 4 factors, 5% missing",
        SIZES,
        partial(simulated, traits=24, factors=4, gaps=0.05),
        cfa,
        {"lavaan": LAVAAN},
        2e-3,
    ),
    Method(
        "cfa.predict",
        ABOUT,
        (150, 5000),
        partial(fitted, pk.cfa),
        scores,
        {
            "lavaan": replace(
                LAVAAN,
                code="sum(abs(lavPredict(fit, d)))",
                setup=f"{LAVAAN.setup}; fit <- cfa(model, d[1:150, ], meanstructure = TRUE)",
            )
        },
        2e-3,
    ),
    Method(
        "bayesian_cfa",
        "n × 24, 4 factors, 4,000 draws",
        (100, 250),
        partial(simulated, traits=24, factors=4),
        sample,
        {
            "JAGS": R(
                f"update(chain, {JAGS_SWEEPS}, progress.bar = 'none'); 0",
                f"{JAGS_MODEL}\n{JAGS_CHAIN}",
                ("rjags",),
                SWEEPS / JAGS_SWEEPS,
            )
        },
        None,
    ),
    Method("bayesian_cfa.predict", ABOUT, SIZES, partial(fitted, pk.bayesian_cfa), scores),
    Method(
        "Posterior",
        "4 × 1,000 draws of n parameters",
        (5, 25),
        draws,
        diagnostics,
        {
            "ArviZ": by_arviz,
            "posterior": R(
                "summarise_draws(d)[c('rhat', 'ess_bulk')]",
                "d <- as_draws_array(aperm(x, c(2, 1, 3)))",
                ("posterior",),
            ),
        },
        5e-3,
    ),
]
METHODS += [
    _beside("efa-parallel", (413, 48, 6), explore, PSYCH, 20),
    _beside("efa-ml-large", (5000, 200, 10), partial(efa, "ml"), FACTANAL, 2),
    _beside("cfa-48-traits", (413, 48, 6), cfa, LAVAAN, 20),
    _beside("cfa-gaps", (413, 48, 6, 0.05), cfa, LAVAAN, 2),
    _beside("cfa-large", (20_000, 150, 10), cfa, LAVAAN, 2),
    large("cfa-bayesian-tall", partial(simulated, 20_000, 48, 6), sample),
    large(
        "cfa-bayesian",
        partial(simulated, 413, 48, 6),
        sample,
        {"JAGS": JAGS},
        {"JAGS": 500},
        None,
        about="413 × 48, 6 factors, for 1,000 effective draws; JAGS has not converged",
        effective_draws=partial(effective_draws, JAGS_DRAWS),
    ),
]
