"""Coverage of `derive`, with few groups, variances near zero and correlations near one."""

from functools import cache, partial
from warnings import catch_warnings

import numpy as np
import pandas as pd
import phenokit as pk

from validation.genomics import exchangeable, relatives, simulate
from validation.harness import Section, markdown_table, replicate

SETS, SLOW_SETS = 1000, 400
SHARE = "g / (g + Residual)"

Covered = dict[str, tuple[bool, bool]]


def covers(fit, truths: dict[str, float]) -> Covered:
    """By the limits, and by 1.96 standard errors. A missing limit does not cover."""
    rows = fit.derive(list(truths)).itertuples()
    return {
        x.Index: (x.lower <= true <= x.upper, abs(x.estimate - true) <= 1.96 * x.se)
        for x, true in zip(rows, truths.values(), strict=True)
    }


def one_way(groups: int, variance: float, rng: np.random.Generator) -> Covered:
    g = np.arange(groups).repeat(rng.integers(3, 10, groups))
    y = rng.normal(rng.normal(0, variance**0.5, groups)[g])
    fit = pk.lmm("y ~ 1 + (1 | g)", {"y": y, "g": g})
    return covers(fit, {"var(g)": variance, SHARE: variance / (1 + variance)})


def nested(rng: np.random.Generator) -> Covered:
    """Q_ST of 5 populations, each with 6 families of 4."""
    site, family = np.arange(120) // 24, np.arange(120) // 4
    y = rng.normal(rng.normal(0, 0.5, 5)[site] + rng.normal(0, 0.5, 30)[family])
    fit = pk.lmm("y ~ 1 + (1 | site) + (1 | family)", {"y": y, "site": site, "family": family})
    return covers(fit, {"site / (site + 4 * family)": 0.2})


def slopes(groups: int, correlation: float, rng: np.random.Generator) -> Covered:
    g, x = np.arange(groups).repeat(8), np.tile(np.linspace(-1, 1, 8), groups)
    effects = rng.multivariate_normal([0, 0], exchangeable(2, 1, correlation), groups)[g]
    y = rng.normal(effects[:, 0] + effects[:, 1] * x, 0.5)
    fit = pk.lmm("y ~ x + (x | g)", {"y": y, "x": x, "g": g})
    return covers(fit, {"cor((Intercept), x | g)": correlation})


@cache
def herd() -> tuple[pk.Pedigree, np.ndarray, np.ndarray]:
    """Three generations of 100, with 10 sires in each; their dams; and a root of A."""
    rng, before = np.random.default_rng(1), np.arange(200) // 100 * 100 + 1
    sire, dam = (
        np.append(np.zeros(100, int), before + rng.integers(*own, 200))
        for own in ((0, 10), (50, 100))
    )
    pedigree = pk.Pedigree({"id": np.arange(1, 301), "sire": sire, "dam": dam})
    return pedigree, dam, np.linalg.cholesky(pedigree.relationship(np.arange(1, 301)))


def animal_model(heritability: float, maternal: float, rng: np.random.Generator) -> Covered:
    pedigree, dam, root = herd()
    y = root @ rng.normal(0, heritability**0.5, 300) + rng.normal(0, maternal**0.5, 301)[dam]
    y = rng.normal(y, (1 - heritability - maternal) ** 0.5)
    data = pd.DataFrame({"y": y, "animal": np.arange(1, 301), "dam": dam})[100 * bool(maternal) :]
    formula = "y ~ 1 + (1 | animal)" + " + (1 | dam)" * bool(maternal)
    fit = pk.lmm(formula, data, cov={"animal": pedigree})
    return covers(fit, {f"animal / (animal{' + dam' * bool(maternal)} + Residual)": heritability})


def genomic(heritability: float, rng: np.random.Generator) -> Covered:
    kinship, root = relatives(60)
    y = rng.normal(root @ rng.normal(0, heritability**0.5, 60), (1 - heritability) ** 0.5)
    return covers(pk.gblup("y ~ 1", {"y": y}, kinship), {"heritability": heritability})


def two_traits(correlation: float, rng: np.random.Generator) -> Covered:
    data, kinship, _ = simulate(rng, 100, exchangeable(2, 0.5, correlation), np.eye(2), 0)
    truths = {
        "cor(0, 1 | genetic)": correlation,
        "cov(0, 1 | genetic) / var(0 | genetic)": correlation,
    }
    return covers(pk.gblup("y ~ x", data, kinship), truths)


def generalised(family: str, groups: int, rng: np.random.Generator) -> Covered:
    g = np.arange(groups).repeat(12)
    link = rng.normal(0, 0.5**0.5, groups)[g]
    if family == "poisson":
        y, noise = rng.poisson(np.exp(1 + link)), np.log1p(np.exp(-1.25))
    else:
        y, noise = (rng.logistic(link) > 0).astype(int), np.pi**2 / 3
    return covers(
        pk.glmm("y ~ 1 + (1 | g)", {"y": y, "g": g}, family), {SHARE: 0.5 / (0.5 + noise)}
    )


def additive(rng: np.random.Generator) -> Covered:
    g, x = np.arange(6).repeat(15), rng.random(90)
    y = rng.normal(np.sin(6 * x) + rng.normal(size=6)[g])
    return covers(pk.gam("y ~ s(x, k=8) + (1 | g)", {"y": y, "x": x, "g": g}), {SHARE: 0.5})


def phylogenetic(rng: np.random.Generator) -> Covered:
    tree = pk.simulate_tree(50, seed=1)
    shared = tree.covariance().loc[list(tree.tips), list(tree.tips)].to_numpy()
    root = np.linalg.cholesky(0.6 * shared / shared[0, 0] + 0.4 * np.eye(50))
    y = rng.normal((root @ rng.normal(size=50)).repeat(3), 0.5)
    data = {"y": y, "species": np.repeat(tree.tips, 3)}
    fit = pk.lmm("y ~ 1 + (1 | species)", data, cov={"species": tree}, transform="lambda")
    return covers(fit, {"lambda": 0.6})


def serial(sites: int, years: int, rng: np.random.Generator) -> Covered:
    site, year = np.divmod(np.arange(sites * years), years)
    root = np.linalg.cholesky(0.7 ** np.abs(np.arange(years) - np.arange(years)[:, None]))
    data = {"y": (rng.normal(size=(sites, years)) @ root.T).ravel(), "site": site, "year": year}
    fit = pk.lmm("y ~ year", data, residual=pk.ar1("year", within="site"))
    return covers(fit, {"correlation(year)": 0.7, "Residual": 1})


def spatial(rng: np.random.Generator) -> Covered:
    east, north = np.random.default_rng(1).random((2, 60))
    distances = np.hypot(east - east[:, None], north - north[:, None])
    y = np.linalg.cholesky(np.exp(-distances / 0.15)) @ rng.normal(size=60)
    data = {"y": y, "east": east, "north": north}
    return covers(pk.lmm("y ~ 1", data, residual=pk.matern(["east", "north"])), {"range": 0.15})


TRIALS = {
    "`lmm`, 4 groups, variance 1": (partial(one_way, 4, 1), SETS),
    "`lmm`, 8 groups, variance 0.02": (partial(one_way, 8, 0.02), SETS),
    "`lmm`, 5 sites of 6 families": (nested, SETS),
    "`lmm`, 8 groups, correlation 0.5": (partial(slopes, 8, 0.5), SETS),
    "`lmm`, 15 groups, correlation 0.95": (partial(slopes, 15, 0.95), SETS),
    "`lmm`, λ 0.6 among 50 species": (phylogenetic, SLOW_SETS),
    "`lmm`, AR(1) of 0.7 in 40 years": (partial(serial, 1, 40), SLOW_SETS),
    "`lmm`, a field of 60 sites": (spatial, SLOW_SETS),
    "`lmm`, pedigree of 300, h² 0.05": (partial(animal_model, 0.05, 0), SETS),
    "`lmm`, pedigree of 300, h² 0.4": (partial(animal_model, 0.4, 0), SETS),
    "`lmm`, pedigree of 300, h² 0.3, maternal 0.2": (partial(animal_model, 0.3, 0.2), SLOW_SETS),
    "`gblup`, 60 lines, h² 0.05": (partial(genomic, 0.05), SETS),
    "`gblup`, 60 lines, h² 0.5": (partial(genomic, 0.5), SETS),
    "`gblup`, 60 lines, h² 0.9": (partial(genomic, 0.9), SETS),
    "`gblup`, 100 lines, correlation 0.95": (partial(two_traits, 0.95), SLOW_SETS),
    "`glmm`, Poisson, 6 groups": (partial(generalised, "poisson", 6), SLOW_SETS),
    "`glmm`, binary, 15 groups": (partial(generalised, "binomial", 15), SLOW_SETS),
    "`gam`, 6 groups": (additive, SLOW_SETS),
}


def quietly(trial, rng: np.random.Generator):
    with catch_warnings(action="ignore", category=pk.DataWarning):
        return trial(rng)


def coverage() -> str:
    rows = []
    for scenario, (trial, sets) in TRIALS.items():
        found = replicate(partial(quietly, trial), f"derive {scenario}", sets)
        for name in found[0]:
            rates = (f"{x:.1%}" for x in np.mean([own[name] for own in found], axis=0))
            rows.append([scenario, f"`{name}`".replace("|", r"\|"), f"{sets:,}", *rates])
            print(*rows[-1], sep=" | ", flush=True)
    return markdown_table(["Model", "Expression", "Sets", "Limits", "1.96 `se`"], rows)


SECTION = Section(
    "Functions of variances",
    "Coverage of the 95% limits of `derive`, beside that of the delta method. The residual "
    "variance is 1, or with slopes and species 0.25; where h² is given, all sum to 1.",
    [],
    coverage,
)
