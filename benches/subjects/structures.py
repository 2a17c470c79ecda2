"""Pedigrees, kernels and environments."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import large
from benches.subjects.genomics import reml, trial
from benches.timing import Inputs, R, Recorded

GENERATIONS = 5


def herd(animals: int, sires: int) -> Inputs:
    """Each generation has so many sires. Animals after the first have two records each."""
    rng, size = np.random.default_rng(1), animals // GENERATIONS
    sire, dam = np.zeros((2, animals), np.int64)
    values = np.append(0, rng.normal(size=animals))
    for start in range(size, animals, size):
        own, before = slice(start, start + size), start - size + 1
        sire[own] = before + rng.integers(sires, size=size)
        dam[own] = before + rng.integers(size // 2, size, size=size)
        inherited = (values[sire[own]] + values[dam[own]]) / 2
        values[1:][own] = inherited + 0.5**0.5 * values[1:][own]
    animal = np.arange(size + 1, animals + 1).repeat(2)
    mother, x = dam[animal - 1], rng.normal(size=len(animal))
    permanent, maternal = rng.normal(0, 0.6, (2, animals + 1))
    y = rng.normal(x + values[animal] + permanent[animal] + maternal[mother])
    return {"sire": sire, "dam": dam, "animal": animal, "mother": mother, "x": x, "y": y}


def animal_model(inputs: Inputs) -> Any:
    ids = np.arange(len(inputs["sire"])) + 1
    pedigree = pk.Pedigree({"id": ids, "sire": inputs["sire"], "dam": inputs["dam"]})
    data = {name: inputs[name] for name in ("animal", "mother", "x", "y")}
    cov = {"animal": {"additive": pedigree, "permanent": None}}
    return pk.lmm("y ~ x + (1 | animal) + (1 | mother)", data, cov=cov).variances["variance"]


def by_eigenvectors(inputs: Inputs) -> Any:
    """The genetic and the residual variance. All but `eigh` takes a few milliseconds."""
    from scipy.optimize import minimize_scalar

    spectrum, vectors = np.linalg.eigh(inputs["G"])
    y, ones = inputs["y"][:, 0] @ vectors, vectors.sum(axis=0)

    def fitted(share: float) -> tuple[float, float]:
        weights = 1 / (share * spectrum + 1 - share)
        total = weights @ y**2 - (weights @ (ones * y)) ** 2 / (information := weights @ ones**2)
        deviance = (len(y) - 1) * np.log(total) - np.log(weights).sum() + np.log(information)
        return deviance, total / (len(y) - 1)

    share = minimize_scalar(lambda x: fitted(x)[0], bounds=(0, 1), options={"xatol": 1e-8}).x
    return fitted(share)[1] * np.array([[share, 1 - share]])


def breeding_values(inputs: Inputs) -> Any:
    ids = np.arange(len(inputs["sire"])) + 1
    pedigree = pk.Pedigree({"id": ids, "sire": inputs["sire"], "dam": inputs["dam"]})
    data = {name: inputs[name] for name in ("animal", "mother", "x", "y")}
    fit = pk.gblup("y ~ x + (1 | mother)", data, pedigree, id="animal")
    return np.column_stack([fit.breeding_values, fit.reliability])


def panel(lines: int, traits: int, records: int) -> Inputs:
    """Additive, dominance and epistatic kernels, and records with an effect from each."""
    rng = np.random.default_rng(1)
    counts = rng.binomial(2, rng.beta(2, 2, (lines // 10, 500)).repeat(10, axis=0))
    a, d = ((x - x.mean(axis=0)) @ (x - x.mean(axis=0)).T for x in (counts, counts == 1))
    kernels = {"A": a, "D": d, "E": a * a}
    kernels = {k: x / np.diag(x).mean() + 1e-4 * np.eye(lines) for k, x in kernels.items()}
    own = sum(np.linalg.cholesky(x) @ rng.normal(0, 0.8, (lines, traits)) for x in kernels.values())
    line = np.arange(lines).repeat(records)
    return kernels | {"line": line + 1, "y": rng.normal(own[line])}


def _labelled(inputs: Inputs, name: str) -> pd.DataFrame:
    ids = pd.Index(np.arange(len(inputs[name])) + 1, name="id")
    return pd.DataFrame(inputs[name], ids, ids, copy=False)


def three_kernels(inputs: Inputs) -> Any:
    cov = {"line": {name: _labelled(inputs, name) for name in "ADE"}}
    data = {"y": inputs["y"][:, 0], "line": inputs["line"]}
    return pk.lmm("y ~ (1 | line)", data, cov=cov).variances["variance"]


def three_traits(inputs: Inputs) -> Any:
    data = {"y": inputs["y"], "id": inputs["line"]}
    return np.diag(pk.gblup("y ~ 1", data, _labelled(inputs, "A")).residual_covariance)


def trials(lines: int, environments: int) -> Inputs:
    """Two plots in each of 70% of the cells."""
    rng = np.random.default_rng(1)
    loadings = np.array([rng.uniform(0.7, 1.3, environments), np.linspace(-0.8, 0.8, environments)])
    own = rng.normal(rng.normal(size=(lines, 2)) @ loadings, 0.5)
    line, env = (x.repeat(2) for x in np.nonzero(rng.random(own.shape) < 0.7))
    return {"line": line.astype(str), "env": env.astype(str), "y": rng.normal(own[line, env], 0.7)}


def two_factors(inputs: Inputs) -> Any:
    return [pk.lmm("y ~ 0 + env + fa(0 + env | line, 2)", dict(inputs)).loglik]


GASTON = R(
    """fit <- lmm.aireml(c(y), K = list(A, D, E), verbose = FALSE)
    c(fit$tau, fit$sigma2)""",
    packages=("gaston",),
)
GLMMTMB = R(
    """c(logLik(glmmTMB(y ~ 0 + env + rr(0 + env | line, d = 2) + diag(0 + env | line),
    data.frame(y, env, line), REML = TRUE)))""",
    packages=("glmmTMB",),
)
METHODS = [
    large(
        "pedigree-5000",
        partial(herd, 5000, 50),
        animal_model,
        {"gremlin": Recorded("C5", "gremlin")},
        {"gremlin": 4},
        1e-3,
    ),
    large("pedigree-200000-gblup", partial(herd, 200_000, 400), breeding_values),
    large(
        "kernels-three",
        partial(panel, 1000, 1, 1),
        three_kernels,
        {"gaston": GASTON},
        {"gaston": 1.5},
        1e-2,
    ),
    large(
        "kernels-traits",
        partial(panel, 200, 3, 2),
        three_traits,
        {"sommer": Recorded("C4", "sommer")},
        {"sommer": 500},
        1e-2,
    ),
    large(
        "environments-fa",
        partial(trials, 300, 12),
        two_factors,
        {"glmmTMB": GLMMTMB},
        {"glmmTMB": 60},
        1e-6,
    ),
    large(
        "gblup-5000", partial(trial, 5000, 1), reml, {"eigh": by_eigenvectors}, {"eigh": 3}, 1e-5
    ),
]
