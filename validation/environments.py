"""Lines in several environments, and GBLUP on a sparse pedigree or with several kernels."""

from functools import cache, partial

import numpy as np
import pandas as pd
import phenokit as pk

from validation.genomics import Rates, covers, rates, relatives, within_errors
from validation.harness import Section, Study

ENVIRONMENTS = 6
LOADINGS = np.array([np.linspace(0.5, 1.5, ENVIRONMENTS), np.linspace(0.8, -0.8, ENVIRONMENTS)])
TERMS = {
    "`fa`, 2 factors": "fa(0 + env | line, 2)",
    "`us`": "us(0 + env | line)",
    "`(1 \\| line)`": "(1 | line)",
}


def trial(rng: np.random.Generator, lines: int, effect: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two plots in each of 75% of the cells, and all the cells. Half the lines have an allele."""
    line, env = np.divmod(np.arange(lines * ENVIRONMENTS), ENVIRONMENTS)
    own = rng.normal(size=(lines, 2)) @ LOADINGS + rng.normal(0, 0.5, (lines, ENVIRONMENTS))
    truth = own.ravel() + env + effect * (line % 2) * (0.6 + 0.6 * (env % 2))
    cells = pd.DataFrame({"line": line, "env": env.astype(str), "allele": line % 2, "truth": truth})
    cells["grown"] = rng.random(len(cells)) < 0.75
    plots = pd.concat([cells[cells["grown"]]] * 2, ignore_index=True)
    return plots.assign(y=rng.normal(plots["truth"], 0.7)), cells


def tests(
    terms: str, lines: int, rng: np.random.Generator, effect: bool, _: pk.Permutations
) -> dict[str, float]:
    p = pk.lmm(f"y ~ env * allele + {terms}", trial(rng, lines, effect)[0]).anova().table["p"]
    return {"F, among lines": p["allele"], "F, its interaction": p["env:allele"]}


def cell_coverage(lines: int, rng: np.random.Generator) -> Rates:
    plots, cells = trial(rng, lines, 0)
    fit = pk.lmm("y ~ env + fa(0 + env | line, 2)", plots)
    found = fit.predict(cells, se=True)
    inside = (found["lower"] <= cells["truth"]) & (cells["truth"] <= found["upper"])
    return {
        "fits that converged": fit.converged,
        "cells with plots": inside[cells["grown"]].mean(),
        "cells without": inside[~cells["grown"]].mean(),
    }


@cache
def herd() -> tuple[pk.Pedigree, np.ndarray]:
    """Three generations of 340, each from ten sires; and a root of their relationships."""
    rng, before = np.random.default_rng(0), np.arange(1020) // 340 * 340 - 340
    sire, dam = before + rng.integers(10, size=1020), before + rng.integers(10, 120, size=1020)
    parents = {"sire": (sire + 1) * (before >= 0), "dam": (dam + 1) * (before >= 0)}
    pedigree = pk.Pedigree({"id": np.arange(1020) + 1, **parents})
    return pedigree, np.linalg.cholesky(pedigree.relationship())


def checked(fit: pk.Gblup, truth: np.ndarray, genetic: float, total: float) -> Rates:
    truths = {"heritability[y]": genetic / total, "genetic_covariance[y,y]": genetic}
    return covers(fit, truths) | {"breeding values": within_errors(fit, truth).mean()}


def on_pedigree(genetic: float, rng: np.random.Generator) -> Rates:
    (pedigree, root), animal = herd(), np.arange(620, 1020).repeat(2)
    truth = root @ rng.normal(0, genetic**0.5, len(root))
    y = rng.normal((truth + rng.normal(0, 0.5**0.5, len(root)))[animal])
    fit = pk.gblup("y ~ 1", {"y": y, "id": animal + 1}, pedigree)
    return checked(fit, truth, genetic, genetic + 1.5)


def with_kernels(rng: np.random.Generator) -> Rates:
    (additive, root), line = relatives(150), np.arange(150).repeat(2)
    epistatic = additive**2 / np.diag(additive**2).mean()
    truth = root @ rng.normal(0, 0.5**0.5, 150)
    own = truth + rng.multivariate_normal(np.zeros(150), epistatic / 2, method="cholesky")
    kernels, data = {"a": additive, "aa": epistatic}, {"y": rng.normal(own[line]), "id": line}
    return checked(pk.gblup("y ~ 1", data, kernels, id="id", permanent=False), truth, 0.5, 2)


def coverage() -> str:
    cells = {f"{lines} lines": partial(cell_coverage, lines) for lines in (30, 100)}
    breeding = {
        "Pedigree, h² 0.1": partial(on_pedigree, 1 / 6),
        "Pedigree, h² 0.4": partial(on_pedigree, 1.0),
        "Two kernels": with_kernels,
    }
    return (
        "Coverage of the 95% limits of `predict` for a line's mean in an environment, by `fa` with "
        f"two factors.\n\n{rates('Quantity', cells)}\n\n"
        "Coverage of the 95% intervals of `gblup`; for breeding values, of 1.96 "
        "`breeding_value_se`. The pedigree has 1,020 animals, of which 400 have two records and a "
        "permanent effect. The kernels are additive and epistatic, among 150 lines of two records."
        f"\n\n{rates('Quantity', breeding)}"
    )


SECTION = Section(
    "Environments, pedigrees and kernels",
    f"Lines are grown in {ENVIRONMENTS} environments, with two plots in each of 75% of the cells. "
    "Their effects have two factors and specific variances. `lmm` tests an allele that half the "
    "lines have, and its interaction with the environment.",
    [
        Study(f"{name}, {lines} lines", partial(tests, terms, lines), terms != "(1 | line)")
        for name, terms in TERMS.items()
        for lines in ((30, 100) if "fa" in terms else (30,))
    ],
    coverage,
)
