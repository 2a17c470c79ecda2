"""The main job. From data in memory to the finished type I table."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches import tuned_numpy
from benches.method import Method, large
from benches.timing import Inputs, R

FORMULA = "y ~ size * species + sex"
R_DATA = "d <- rrpp.data.frame(y = y, size = size, species = species, sex = sex)"


def specimens(n: int, p: int, species: int = 10, permutations: int = 999) -> Inputs:
    rng = np.random.default_rng(1)
    group, size = rng.permutation(np.arange(n) % species), rng.normal(3, 0.5, n)
    y = rng.normal(size=(n, p))
    for row in range(0, n, 1000):  # In pieces, so that making the input sets no memory peak.
        y[row : row + 1000] += 0.1 * np.cos(np.outer(group[row : row + 1000], np.arange(p)))
    names = np.array([f"sp{i:03}" for i in range(species)])
    sex = np.array(["F", "M"])[rng.integers(2, size=n)]
    return {"y": y, "size": size, "species": names[group], "sex": sex, "permutations": permutations}


def covariates(n: int, p: int, count: int) -> Inputs:
    rng = np.random.default_rng(1)
    columns = {f"x{i}": rng.normal(size=n) for i in range(count)}
    return {"y": rng.normal(size=(n, p)), **columns, "permutations": 999}


def variables(inputs: Inputs) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name != "permutations"}


def ours(inputs: Inputs, formula: str = FORMULA, classical: bool = False) -> Any:
    fit = pk.lm(formula, variables(inputs))
    table = fit.anova(1, inputs["permutations"], equal_variance=classical).table
    return table["f"].iloc[:-2]


def rrpp(permutations: int = 999, formula: str = FORMULA, setup: str = R_DATA) -> R:
    fit = (
        f"lm.rrpp({formula}, data = d, iter = {permutations}, turbo = TRUE, print.progress = FALSE)"
    )
    return R(f"na.omit(anova({fit})$table$F)", setup, scale=1000 / (permutations + 1))


def workload(name: str, inputs: Any, peer: R | None = None, **targets: float) -> Method:
    peers = {"NumPy": tuned_numpy.anova, **({"RRPP": peer} if peer else {})}
    return large(f"anova-{name}", inputs, ours, peers, targets or {"NumPy": 2})


def communities(n: int, groups: int) -> Inputs:
    from scipy.spatial.distance import pdist, squareform

    rng = np.random.default_rng(1)
    distances = squareform(pdist(rng.poisson(3, (n, 30)) + 0.1, "braycurtis"))
    return {"d": distances, "group": rng.integers(groups, size=n).astype(str), "permutations": 999}


def permanova(inputs: Inputs) -> Any:
    from skbio.stats import distance

    found = distance.permanova(distance.DistanceMatrix(inputs["d"]), inputs["group"])
    return np.array([found["test statistic"]])


def repeated(units: int, p: int) -> Inputs:
    """Four rows of each unit, which has one treatment and several doses."""
    rng, unit = np.random.default_rng(1), np.repeat(np.arange(units), 4)
    y = rng.normal(size=(units, p))[unit] + rng.normal(size=(len(unit), p))
    dose, treatment = rng.choice(list("abc"), len(unit)), np.array(list("uv"))[unit % 2]
    return {"y": y, "unit": unit.astype(str), "dose": dose, "treatment": treatment}


def subject_pairs(inputs: Inputs) -> Any:
    return pk.lm("y ~ dose", inputs, subjects="unit").pairwise("dose").table["statistic"]


def subject_coefficients(inputs: Inputs) -> Any:
    return pk.lm("y ~ dose", inputs, subjects="unit").coef


def subject_manova(inputs: Inputs) -> Any:
    return pk.lm("y ~ dose", inputs, subjects="unit").manova().table["statistic"]


def subject_weights(inputs: Inputs) -> Any:
    weights = 1 + np.arange(len(inputs["y"])) % 3
    return pk.lm("y ~ dose", inputs, subjects="unit", weights=weights).anova().table["f"].iloc[:-2]


def nested(inputs: Inputs) -> Any:
    fit = pk.lm("y ~ treatment / unit", inputs)
    return fit.anova(error={"treatment": "treatment:unit"}).table["f"].iloc[:-2]


def wide_pairs(inputs: Inputs) -> Any:
    return pk.lm(FORMULA, variables(inputs)).pairwise("species").table["statistic"]


TEN = "y ~ " + " + ".join(f"x{i}" for i in range(10))
METHODS = [
    workload("typical", partial(specimens, 500, 300), rrpp(), NumPy=6),
    workload("wide", partial(specimens, 300, 3000), rrpp(), NumPy=4),
    workload("tall", partial(specimens, 20_000, 60), rrpp(99), NumPy=8),
    large(
        "anova-covariates",
        partial(covariates, 500, 300, 10),
        partial(ours, formula=TEN),
        {"NumPy": tuned_numpy.anova},
        {"NumPy": 2},
    ),
    workload("100-species", partial(specimens, 1000, 300, 100)),
    workload("5000-rows", partial(specimens, 5000, 300)),
    *(
        large(
            f"anova-classical-{name}",
            inputs,
            partial(ours, formula=formula, classical=True),
            {"NumPy": tuned_numpy.anova},
            {"NumPy": target},
        )
        for name, inputs, formula, target in [
            ("typical", partial(specimens, 500, 300), FORMULA, 10),
            ("wide", partial(specimens, 300, 3000), FORMULA, 6),
            ("tall", partial(specimens, 20_000, 60), FORMULA, 12),
            ("covariates", partial(covariates, 500, 300, 10), TEN, 4),
        ]
    ),
    large(
        "anova-distances",
        partial(communities, 3000, 4),
        partial(ours, formula="d ~ group"),
        {"scikit-bio": permanova},
        {"scikit-bio": 3},
    ),
    large("anova-2000-families", partial(repeated, 2000, 40), nested),
    large("pairwise-2000-subjects", partial(repeated, 2000, 40), subject_pairs),
    large("coefficients-2000-subjects", partial(repeated, 2000, 40), subject_coefficients),
    large("anova-2000-weighted-subjects", partial(repeated, 2000, 40), subject_weights),
    large("manova-2000-subjects", partial(repeated, 2000, 40), subject_manova),
    large("pairwise-3000-landmarks", partial(specimens, 300, 9000), wide_pairs),
    large("anova-100000-permutations", partial(specimens, 500, 300, 10, 99_999), ours),
    large("anova-million-rows", partial(specimens, 1_000_000, 60, 10, 99), ours),
]
