"""Animal models: on a pedigree, beside gremlin with the inverse from nadiv; and on a dense kinship,
beside the one eigendecomposition that the quickest peers make."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.genomics import reml, trial
from benches.harness import Workload
from benches.timing import Inputs, R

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


GREMLIN = R(
    """fit <- gremlin(y ~ x, random = ~ animal + pe + mother, data = d, v = 0,
    ginverse = list(animal = makeAinv(ped)$Ainv))
    summary(fit)$varcompSummary[, "Estimate"]""",
    """ped <- data.frame(id = seq_along(sire), dam = replace(dam, dam == 0, NA),
    sire = replace(sire, sire == 0, NA))
    d <- data.frame(y, x, animal = factor(animal, ped$id), pe = factor(animal),
    mother = factor(mother))""",
    ("gremlin", "nadiv"),
)
WORKLOADS = [
    Workload(
        "pedigree-5000",
        partial(herd, 5000, 50),
        animal_model,
        {"gremlin": GREMLIN},
        {"gremlin": 4},
        1e-3,
    ),
    Workload("pedigree-200000", partial(herd, 200_000, 400), animal_model),
    Workload(
        "gblup-5000", partial(trial, 5000, 1), reml, {"eigh": by_eigenvectors}, {"eigh": 3}, 1e-5
    ),
]
