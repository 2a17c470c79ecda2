"""The checks of `.diagnose()`, the tests of terms, and the coverage of intervals."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import NULL_SETS, Section, Study, markdown_table, replicate

ANY = "diagnose: any check"
FAMILIES = ("poisson", "negative_binomial", "binomial", "gamma", "ordinal")


def _data(
    rng: np.random.Generator, n: int, level: float = 1.2, slope: float = 0.5
) -> tuple[dict[str, Any], Any]:
    x = rng.normal(size=n)
    return {"x": x, "g": np.array(list("abc"))[np.arange(n) % 3]}, level + slope * x


def _clumped(rng: np.random.Generator, mean: Any, theta: float) -> Any:
    return rng.poisson(rng.gamma(theta, mean / theta))


def few_rows(
    family: str, rng: np.random.Generator, effect: bool, _: pk.Permutations
) -> dict[str, float]:
    group = np.arange(24) % 4
    mean = 5 * 2.5 ** (effect * (group == 1))
    y = rng.beta(mean / 2, 10 - mean / 2) if family == "beta" else _clumped(rng, mean, 2)
    fit = _fit("y ~ g", {"y": y, "g": group.astype(str)}, family)
    return {"analysis of deviance": fit.anova().table["p"].iloc[0], "coef": fit.coef["p"].iloc[1]}


def _fit(formula: str, data: dict[str, Any], family: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return (pk.glmm if "|" in formula else pk.glm)(formula, data, family)


def _checks(fit: Any, permutations: pk.Permutations, *tests: str) -> dict[str, float]:
    table = fit.diagnose(simulations=299, seed=permutations.effective_seed).table
    return {ANY: table["p_adjusted"].min()} | {f"diagnose: {x}": table.loc[x, "p"] for x in tests}


def poisson(
    fault: str, n: int, level: float, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    data, eta = _data(rng, n, level)
    y = rng.poisson(np.exp(eta - 0.15 * data["x"] ** 2 * (effect and fault == "curvature")))
    if effect and fault == "dispersion":
        y = _clumped(rng, np.exp(eta), 2 * np.exp(level))
    if effect and fault == "zeros":
        y *= rng.random(n) > 0.1
    if effect and fault == "outliers":
        y[0] += 15
    tests = [fault, "uniformity"] if fault == "dispersion" else [fault]
    return _checks(_fit("y ~ x + g", data | {"y": y}, "poisson"), draws, *tests)


def negative_binomial(
    rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    data, eta = _data(rng, 200, 2.5)
    y = _clumped(rng, np.exp(eta), 4) * (rng.random(200) > 0.1 * effect)
    return _checks(_fit("y ~ x + g", data | {"y": y}, "negative_binomial"), draws, "zeros")


def binomial(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data, eta = _data(rng, 100, 0)
    k = rng.binomial(10, 1 / (1 + np.exp(-eta - effect * rng.normal(0, 0.5, 100))))
    return _checks(
        _fit("cbind(k, 10 - k) ~ x + g", data | {"k": k}, "binomial"), draws, "dispersion"
    )


def gaussian(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data, eta = _data(rng, 100)
    y = rng.normal(eta, np.exp(0.3 * effect * data["x"]))
    return _checks(_fit("y ~ x + g", data | {"y": y}, "gaussian"), draws, "spread")


def _sites(rng: np.random.Generator, slope: float = 0.5) -> tuple[dict[str, Any], Any]:
    (data, eta), site = _data(rng, 200, slope=slope), np.arange(200) // 8
    return data | {"site": site}, eta + rng.normal(0, 0.6, 25)[site]


def mixed(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data, eta = _sites(rng)
    y = _clumped(rng, np.exp(eta), 7) if effect else rng.poisson(np.exp(eta))
    return _checks(
        _fit("y ~ x + (1 | site)", data | {"y": y}, "poisson"), draws, "dispersion", "uniformity"
    )


def _responses(family: str, rng: np.random.Generator, eta: Any) -> Any:
    if family == "binomial":
        return rng.random(len(eta)) < 1 / (1 + np.exp(1.2 - eta))
    if family == "ordinal":
        return np.digitize(rng.logistic(eta), (-0.5, 0.8, 1.6, 3))
    if family == "gamma":
        return rng.gamma(3, np.exp(eta) / 3)
    return rng.poisson(np.exp(eta)) if family == "poisson" else _clumped(rng, np.exp(eta), 3)


def term(
    truth: str, family: str, rng: np.random.Generator, effect: bool, _: pk.Permutations
) -> dict[str, float]:
    data, eta = _data(rng, 100)
    size = 1.2 if family in ("binomial", "ordinal") else 0.4
    y = _responses(truth, rng, eta + effect * size * (data["g"] == "b"))
    return {
        "analysis of deviance": _fit("y ~ x + g", data | {"y": y}, family)
        .anova()
        .table.loc["g", "p"]
    }


def _covers(family: str, random: bool, rng: np.random.Generator) -> list[bool]:
    data, eta = _sites(rng) if random else _data(rng, 50)
    fit = _fit(
        "y ~ x" + " + (1 | site)" * random, data | {"y": _responses(family, rng, eta)}, family
    )
    limits = [fit.confint(terms="x", method=method).iloc[0] for method in ("profile", "wald")]
    return [bool(lower < 0.5 < upper) for lower, upper in limits]


def coverage() -> str:
    models = [(x, False) for x in FAMILIES] + [("poisson", True), ("ordinal", True)]
    rows = []
    for family, random in models:
        name = f"{family}, " + ("25 sites of 8 rows" if random else "50 rows")
        shares = np.mean(replicate(partial(_covers, family, random), name, NULL_SETS), axis=0)
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    table = markdown_table(["Model", "Profile", "Wald"], rows)
    return f"Coverage of 95% intervals for a slope, in {NULL_SETS:,} data sets:\n\n{table}"


SECTION = Section(
    "Generalised linear models",
    """
The mean depends on a covariate and, without random effects, a factor of three levels is fitted too.
"Any check" is the verdict of `.diagnose()`, after its adjustment for the number of checks. Each
scenario names the fault that the power is for. Checks that ignore the fitting of parameters reject
less often than their level.
""",
    [
        Study(
            "Poisson, 100 rows; variance 1.5 times the mean",
            partial(poisson, "dispersion", 100, 1.2),
        ),
        Study(
            "Poisson, 25 rows; variance 1.5 times the mean", partial(poisson, "dispersion", 25, 1.2)
        ),
        Study(
            "Poisson of mean 0.4, 200 rows; variance 1.5 times the mean",
            partial(poisson, "dispersion", 200, -1.0),
        ),
        Study("Poisson, 100 rows; 10% extra zeros", partial(poisson, "zeros", 100, 1.2)),
        Study("Poisson, 100 rows; one count 15 too high", partial(poisson, "outliers", 100, 1.2)),
        Study("Poisson, 100 rows; a missing square", partial(poisson, "curvature", 100, 1.2)),
        Study("Negative binomial, 200 rows; 10% extra zeros", negative_binomial),
        Study("Binomial of 10 trials, 100 rows; noise of SD 0.5 in the logit", binomial),
        Study("Gaussian, 100 rows; SD rising with the covariate", gaussian),
        Study("Poisson, 25 sites of 8 rows; θ = 7", mixed),
        *(Study(f"{x}, 100 rows", partial(term, x, x)) for x in FAMILIES),
        *(
            Study(f"{x}, four groups of 6", partial(few_rows, x))
            for x in ("negative_binomial", "nbinom1", "beta")
        ),
        Study(
            "quasipoisson for θ = 3, 100 rows",
            partial(term, "negative_binomial", "quasipoisson"),
            valid=False,
        ),
        Study(
            "poisson for θ = 3, 100 rows",
            partial(term, "negative_binomial", "poisson"),
            valid=False,
        ),
    ],
    coverage,
)
