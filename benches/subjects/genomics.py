"""Genomic prediction."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.subjects import scans
from benches.timing import Inputs, R

BGLR_SWEEPS, BGLR_WARMUP = 5000, 500
BGLR_KEPT = BGLR_SWEEPS - BGLR_WARMUP


def genotypes(lines: int, markers: int) -> Inputs:
    return {"x": np.random.default_rng(1).integers(3, size=(lines, markers), dtype=np.int8)}


def with_gaps(lines: int, markers: int) -> Inputs:
    x = genotypes(lines, markers)["x"].astype(np.float32)
    rng = np.random.default_rng(2)
    for line in x:
        line[rng.random(markers) < 0.05] = np.nan
    return {"x": x}


def dosages(lines: int, markers: int) -> Inputs:
    return {"x": 2 * np.random.default_rng(1).random((lines, markers), np.float32)}


def centre(inputs: Inputs) -> Inputs:
    w = inputs["x"].astype(float)
    w[gaps := np.isnan(w)] = 0
    w -= (means := w.sum(axis=0) / (len(w) - gaps.sum(axis=0)))
    w[gaps] = 0
    return {"w": w, "divisor": means @ (1 - means / 2)}


def relationship(inputs: Inputs) -> Any:
    return pk.genomic_relationship(inputs["x"]).iloc[:3, :3]


def product(inputs: Inputs) -> Any:
    """Only the product is timed: the centred doubles are ready beforehand."""
    return (inputs["w"] @ inputs["w"].T)[:3, :3] / inputs["divisor"]


def trial(lines: int, traits: int, gaps: float = 0) -> Inputs:
    rng = np.random.default_rng(1)
    families = rng.beta(1, 1, (30, 1200))
    x = 2.0 * (rng.random((lines, 1200)) < families[rng.integers(30, size=lines)])
    y = x @ rng.normal(0, 0.025, (1200, traits)) + rng.normal(0, 0.7, (lines, traits))
    y = y @ (np.eye(traits) + 0.2)
    y[rng.random(y.shape) < gaps] = np.nan
    return {"y": y, "G": pk.genomic_relationship(x).to_numpy()}


def reml(inputs: Inputs) -> Any:
    return pk.gblup("y ~ 1", {"y": inputs["y"]}, inputs["G"]).variances[["genetic", "residual"]]


def least_size(posterior: pk.Posterior) -> float:
    return posterior.table[["ess_bulk", "ess_tail"]].min(axis=None)


def effective_draws(kept: int, answer: np.ndarray) -> float:
    """Our answer is that number; a peer's is the `kept` draws of each parameter."""
    if len(answer) == 1:
        return answer[0]
    draws = answer.reshape(-1, kept).T[None]
    return least_size(pk.Posterior(draws, range(draws.shape[2])))


def sample(inputs: Inputs, priors: dict | None = None) -> float:
    fit = pk.bayesian_gblup("y ~ 1", {"y": inputs["y"]}, inputs["G"], priors=priors)
    return least_size(fit.posterior)


BGLR = R(
    f"""at <- tempfile(); prior <- list(type = "UN", df0 = ncol(y), S0 = diag(ncol(y)))
    Multitrait(y, list(list(K = G, model = "RKHS", Cov = prior)), resCov = prior, thin = 1,
      nIter = {BGLR_SWEEPS}, burnIn = {BGLR_WARMUP}, saveAt = at, verbose = FALSE)
    kept <- function(name) tail(as.matrix(read.table(paste0(at, name))), {BGLR_KEPT})
    cbind(kept("Omega_1.dat"), kept("R.dat"))""",
    "set.seed(1)",
    ("BGLR",),
)
RRBLUP = R("unlist(mixed.solve(y, K = G, SE = TRUE)[c('Vu', 'Ve')])", packages=("rrBLUP",))


MARKERS, LINES, FOLDS = 5000, (100, 200), 5
one_trait = partial(trial, traits=1)


def _relationships(name: str, about: str, markers: Any) -> Method:
    peers = {"NumPy": lambda inputs: product(centre(inputs))}
    about, inputs = f"n × {MARKERS:,} {about}", partial(markers, markers=MARKERS)
    return Method(name, about, (100, 300), inputs, relationship, peers, order=2, one_call=True)


def pedigree(n: int) -> Inputs:
    """Ten generations, in which odd numbers are male."""
    rng, size = np.random.default_rng(1), n // 10
    before = (np.arange(n) // size - 1) * size
    sire, dam = ((before >= 0) * (before + 2 * rng.integers(size // 2, size=n) + i) for i in (1, 2))
    return {"id": np.arange(1, n + 1), "sire": sire, "dam": dam}


def replicated(n: int) -> Inputs:
    """Five records of each line."""
    inputs, line = one_trait(n // 5), np.arange(n) // 5
    noise = np.random.default_rng(2).normal(size=n)
    return {"y": inputs["y"][line, 0] + noise, "G": inputs["G"], "line": line}


def reml_by_line(inputs: Inputs) -> Any:
    records = {"y": inputs["y"], "line": inputs["line"]}
    fit = pk.gblup("y ~ 1", records, inputs["G"], id="line", permanent=False)
    return fit.variances[["genetic", "residual"]]


def fitted(traits: int, n: int) -> Inputs:
    inputs = trial(n, traits)
    fit = pk.gblup("y ~ 1", {"y": inputs["y"]}, inputs["G"])
    return {**inputs, "fit": fit, "fold": np.arange(n) % FOLDS}


def limits(inputs: Inputs) -> Any:
    # A copy has not yet worked out its limits.
    return replace(inputs["fit"]).ranking("0")["lower"]


def predicted_values(n: int) -> Inputs:
    """For fewer lines than markers, so that centring alone makes the kinship singular."""
    kinship = pk.genomic_relationship(genotypes(n, 2 * n)["x"]).to_numpy()
    y = kinship @ np.random.default_rng(1).normal(size=(n, 2)) + trial(n, 2)["y"]
    fit = pk.gblup("y ~ 1", {"y": y}, kinship)
    return {"G": kinship, "u": fit.breeding_values.to_numpy(), "fit": fit}


def many_traits(n: int) -> Inputs:
    rng, line = np.random.default_rng(1), np.arange(n) // 5
    return {"y": rng.normal(rng.normal(size=(n, 100))[line]), "line": line}


def covariances(n: int) -> Inputs:
    a, b = map(np.cov, np.random.default_rng(1).normal(size=(2, n, 10 * n + 1)).cumsum(axis=1))
    return {"a": a, "b": b, "df": 10 * n}


def inverse_root(inputs: Inputs) -> Any:
    values, vectors = np.linalg.eigh(inputs["G"])
    return vectors[:, 1:] @ ((inputs["u"].T @ vectors)[:, 1:] / np.sqrt(values[1:])).T


GASTON = R(
    """fit <- lmm.diago(y, eigenK = eigen(G, symmetric = TRUE), verbose = FALSE)
    c(fit$tau, fit$sigma2)""",
    packages=("gaston",),
)

METHODS = [
    _relationships("genomic_relationship", "calls", genotypes),
    _relationships("genomic_relationship.gaps", "calls, 5% missing", with_gaps),
    _relationships("genomic_relationship.dosages", "dosages", dosages),
    Method(
        "pedigree_relationship",
        "n in 10 generations",
        (100, 600),
        pedigree,
        lambda inputs: pk.pedigree_relationship(inputs).iloc[-1],
        {"kinship2": R("2 * kinship(id, sire, dam)[length(id), ]", packages=("kinship2",))},
        order=2,
    ),
    Method(
        "gblup",
        "n lines",
        LINES,
        one_trait,
        reml,
        {"rrBLUP": RRBLUP, "gaston": GASTON},
        5e-3,
        order=3,
    ),
    Method(
        "gblup.replicated",
        "n records, 5 a line",
        (200, 500),
        replicated,
        reml_by_line,
        {
            "rrBLUP": R(
                "unlist(mixed.solve(y, Z, G, SE = TRUE)[c('Vu', 'Ve')])",
                "Z <- diag(nrow(G))[line + 1, ]",
                ("rrBLUP",),
            )
        },
        5e-3,
        order=3,
    ),
    Method(
        "gblup.traits",
        "n × 4, 5% missing",
        (60, 120),
        partial(trial, traits=4, gaps=0.05),
        reml,
        order=3,
    ),
    Method("gblup.ranking", "n lines", LINES, partial(fitted, 1), limits, order=2),
    Method("gblup.ranking.traits", "n × 4", LINES, partial(fitted, 4), limits, order=2),
    Method(
        "gblup.cross_validate",
        f"n lines, {FOLDS} folds",
        LINES,
        partial(fitted, 1),
        lambda inputs: inputs["fit"].cross_validate(inputs["fold"]).predicted.abs().sum(),
        {
            "rrBLUP": R(
                """sum(sapply(unique(fold), function(k)
                  sum(abs(mixed.solve(ifelse(fold == k, NA, y), K = G)$u[fold == k]))))""",
                packages=("rrBLUP",),
            )
        },
        5e-3,
        order=3,
    ),
    Method(
        "gblup.decorrelated",
        "n × 2",
        LINES,
        predicted_values,
        lambda inputs: inputs["fit"].decorrelated(like_r=True),
        {"NumPy": inverse_root},
        order=3,
        one_call=True,
    ),
    Method(
        "decorrelate",
        "n × 2",
        LINES,
        predicted_values,
        lambda inputs: pk.decorrelate(inputs["u"], inputs["G"]),
        {"NumPy": inverse_root},
        order=3,
        one_call=True,
    ),
    Method(
        "gblup.wide",
        "n records × 100, 5 a line",
        (100, 300),
        many_traits,
        lambda inputs: pk.gblup("y ~ 1", inputs, id="line").variances,
        order=3,
    ),
    Method("genome_scan", "n × 5,000 markers, 5 traits", LINES, scans.inputs, scans.scan, order=3),
    Method(
        "evolvability",
        "n traits, with limits",
        (4, 10),
        covariances,
        lambda inputs: pk.evolvability(inputs["a"], df=inputs["df"]).table,
        order=2,
    ),
    Method(
        "compare_covariances",
        "n traits, with limits",
        (4, 6),
        covariances,
        lambda inputs: pk.compare_covariances(inputs["a"], inputs["b"], df=inputs["df"]).table,
        order=3,
    ),
    Method(
        "bayesian_gblup",
        "n × 4, 4,000 draws",
        (60, 100),
        partial(trial, traits=4),
        sample,
        {"BGLR": BGLR},
        None,
        order=3,
    ),
]
METHODS += [
    large("relationship-large", partial(genotypes, 5000, 50_000), relationship),
    large("relationship-large-gaps", partial(with_gaps, 5000, 50_000), relationship),
    large("relationship-large-dosages", partial(dosages, 5000, 50_000), relationship),
    large("gblup-2000", partial(trial, 2000, 1), reml, {"rrBLUP": RRBLUP}, {"rrBLUP": 2}, 1e-3),
    large("gblup-traits", partial(trial, 600, 6), reml),
    large("gblup-gaps", partial(trial, 600, 4, 0.1), reml),
    large("gblup-bayesian-gaps", partial(trial, 600, 4, 0.1), sample),
    large(
        "bayesian-gblup",
        partial(trial, 599, 4),
        partial(sample, priors={}),  # BGLR's inverse-Wishart priors.
        {"BGLR": BGLR},
        {"BGLR": 100},
        None,
        about="599 lines × 4 traits, for 1,000 effective draws",
        effective_draws=partial(effective_draws, BGLR_KEPT),
    ),
]
