"""Relationship matrices and GBLUP. The sampler is judged by its least effective size a second.

`python -m benches.genomics [FOLDER]` compares the samplers, on a folder with `wheat_pheno.csv` and
`wheat_markers.csv.gz`, or else on simulated lines.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk

from benches.harness import Workload, time_apart
from benches.timing import Inputs, R, time_r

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


def centred(lines: int, markers: int) -> Inputs:
    return centre(genotypes(lines, markers))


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


def wheat(folder: str) -> Inputs:
    markers = pk.read_table(Path(folder, "wheat_markers.csv.gz"), id="id")
    y = pk.read_table(Path(folder, "wheat_pheno.csv"), id="id").filter(like="env").to_numpy()
    return {"y": y, "G": pk.genomic_relationship(2 * markers.select_dtypes("number")).to_numpy()}


def reml(inputs: Inputs) -> Any:
    return pk.gblup("y ~ 1", {"y": inputs["y"]}, inputs["G"]).variances[["genetic", "residual"]]


def least_size(posterior: pk.Posterior) -> float:
    return posterior.table[["ess_bulk", "ess_tail"]].min(axis=None)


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
A_MAT = R("A.mat(x - 1, min.MAF = 0)[1:3, 1:3]", packages=("rrBLUP",))

WORKLOADS = [
    Workload("relationship-large", partial(genotypes, 5000, 50_000), relationship),
    Workload("relationship-large-gaps", partial(with_gaps, 5000, 50_000), relationship),
    Workload("relationship-large-dosages", partial(dosages, 5000, 50_000), relationship),
    Workload("relationship-large-blas", partial(centred, 5000, 50_000), product),
    Workload(
        "relationship",
        partial(genotypes, 600, 10_000),
        relationship,
        {"rrBLUP": A_MAT},
        {"rrBLUP": 2},
    ),
    Workload("gblup-600", partial(trial, 600, 1), reml, {"rrBLUP": RRBLUP}, {"rrBLUP": 2}, 1e-3),
    Workload("gblup-2000", partial(trial, 2000, 1), reml, {"rrBLUP": RRBLUP}, {"rrBLUP": 2}, 1e-3),
    Workload("gblup-traits", partial(trial, 600, 6), reml),
    Workload("gblup-gaps", partial(trial, 600, 4, 0.1), reml),
    Workload("gblup-bayesian-gaps", partial(trial, 600, 4, 0.1), sample),
]


def compare_samplers(inputs: Any) -> None:
    """Under the same inverse-Wishart priors."""
    ours, theirs = time_apart(partial(sample, priors={}), inputs), time_r(BGLR, inputs())
    rate = ours.answer[0] / ours.seconds
    print(f"phenokit: least effective size {ours.answer[0]:.0f} in {ours.seconds:.2f} s")
    if theirs is not None:
        draws = theirs.answer.reshape(-1, BGLR_KEPT).T[None]
        size = least_size(pk.Posterior(draws, range(draws.shape[2])))
        ratio = rate * theirs.seconds / size
        print(f"BGLR: {size:.0f} in {theirs.seconds:.2f} s; {ratio:.0f}× (target 100×)")


if __name__ == "__main__":
    compare_samplers(partial(wheat, sys.argv[1]) if sys.argv[1:] else partial(trial, 599, 4))
