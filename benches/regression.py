"""From a table in memory to coefficients with their standard errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.harness import Workload
from benches.survey.method import SMALL_ROWS
from benches.timing import Inputs, R


def _predictors(n: int, p: int) -> tuple[np.random.Generator, dict[str, Any], np.ndarray]:
    rng = np.random.default_rng(1)
    columns = {f"x{i}": rng.normal(size=n) for i in range(p)}
    return (
        rng,
        columns,
        0.8 + sum((-1) ** i * 0.6 / p**0.5 * x for i, x in enumerate(columns.values())),
    )


def responses(family: str, n: int, p: int) -> Inputs:
    rng, columns, eta = _predictors(n, p)
    draws: dict[str, Callable[[], np.ndarray]] = {
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        "binomial": lambda: rng.random(n) < 1 / (1 + np.exp(-eta)),
        "gamma": lambda: rng.gamma(2, np.exp(eta) / 2),
        "gaussian": lambda: rng.normal(eta, np.exp(0.3 * columns["x0"] - 0.2 * columns["x1"])),
        "large_counts": lambda: rng.poisson(rng.gamma(10, 100 * np.exp(eta))),
        "extra_zeros": lambda: rng.poisson(np.exp(eta)) * (rng.random(n) > 0.3),
        "positive_counts": lambda: 1 + rng.poisson(np.exp(eta)),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(np.exp(2 * eta / 3)), np.exp(eta / 3) / 2),
        "beta": lambda: rng.beta(4 * np.exp(eta / 2), 4 * np.exp(-eta / 2)),
        "ordered_beta": lambda: np.clip(1.2 * draws["beta"]() - 0.15, 0, 1),
        "out_of_twenty": lambda: rng.binomial(20, draws["beta"]()),
    }
    return {"y": draws[family]().astype(float), **columns}


def grouped(n: int, p: int, levels: int, theta: float = 1e9) -> Inputs:
    rng, columns, eta = _predictors(n, p)
    site = rng.permutation(np.arange(n) % levels)
    mean = np.exp(1 + eta + rng.normal(0, 0.5, levels)[site])
    names = np.array([f"s{i:05}" for i in range(levels)], object)
    return {
        "y": rng.poisson(rng.gamma(theta, mean / theta)).astype(float),
        **columns,
        "site": names[site],
    }


def with_extra_zeros(n: int, p: int, levels: int) -> Inputs:
    inputs = grouped(n, p, levels)
    kept = np.random.default_rng(2).logistic(1 + inputs["x0"]) > 0
    return {**inputs, "y": inputs["y"] * kept}


def ranked(n: int, p: int, levels: int) -> Inputs:
    """Five ordered categories, and sites if there are `levels`."""
    rng, columns, latent = _predictors(n, p)
    if levels:
        site = np.arange(n) % levels
        columns["site"] = np.array([f"s{i:05}" for i in site], object)
        latent = latent + rng.normal(0, 0.8, levels)[site]
    return {"y": np.digitize(rng.logistic(latent), (-0.8, 0.3, 1.2, 2.4)).astype(float), **columns}


def _ordinal(model: str, formula: str, inputs: Inputs) -> Any:
    return getattr(pk, model)(formula, inputs, "ordinal").coef["estimate"]


def terms(p: int) -> str:
    return " + ".join(f"x{i}" for i in range(p))


def ours(model: str, formula: str, family: str, p: int, inputs: Inputs, **options: Any) -> Any:
    return getattr(pk, model)(formula, inputs, family, **options).coef["estimate"].iloc[1 : p + 1]


def _matrix(inputs: Inputs) -> np.ndarray:
    return np.array([x for name, x in inputs.items() if name.startswith("x")]).T


def design(inputs: Inputs) -> np.ndarray:
    """Small inputs are compared with peers that also start from a formula."""
    if len(inputs["y"]) > SMALL_ROWS:
        return np.column_stack([np.ones(len(inputs["y"])), _matrix(inputs)])
    from patsy import dmatrix

    return np.asarray(dmatrix(" + ".join(x for x in inputs if x.startswith("x")), inputs))


def glum(family: str, inputs: Inputs) -> Any:
    """Without standard errors, which would take it longer."""
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    x, p = _matrix(inputs), sum(name.startswith("x") for name in inputs)
    if "site" in inputs:
        x = pd.DataFrame(x).rename(columns=str).assign(site=pd.Categorical(inputs["site"]))
    model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
    return model.fit(x, inputs["y"]).coef_[:p]


def statsmodels(model: str, inputs: Inputs, **options: Any) -> Any:
    """`model` names a class that is fitted by its likelihood."""
    import statsmodels.api as sm
    from statsmodels.othermod.betareg import BetaModel

    fitter = BetaModel if model == "BetaModel" else getattr(sm, model)
    x = design(inputs)
    fit = fitter(inputs["y"], x, **options).fit(disp=0, maxiter=200)
    return fit.params[model.startswith("ZeroInflated") :][1 : x.shape[1]]


def in_r(call: str, p: int, *packages: str) -> R:
    return R(f"({call})[2:{p + 1}]", "d <- data.frame(mget(ls()))", packages)


def glmm_tmb(formula: str, arguments: str, p: int) -> R:
    return in_r(f"fixef(glmmTMB({formula}, d, {arguments}))$cond", p, "glmmTMB")


def plain(name: str, family: str, n: int, p: int, peers: dict[str, Any], target: float) -> Workload:
    fit = partial(ours, "glm", f"y ~ {terms(p)}", family, p)
    return Workload(
        f"glm-{name}",
        partial(responses, family, n, p),
        fit,
        peers,
        dict.fromkeys(peers, target),
        2e-3,
    )


def mixed(name: str, n: int, p: int, levels: int, family: str, theirs: str) -> Workload:
    formula = f"y ~ {terms(p)} + (1 | site)"
    inputs = partial(grouped, n, p, levels, 1e9 if family == "poisson" else 2)
    peer = glmm_tmb(formula, theirs, p)
    fit = partial(ours, "glmm", formula, family, p)
    return Workload(f"glmm-{name}", inputs, fit, {"glmmTMB": peer}, {"glmmTMB": 10}, 2e-3)


def ordinal(n: int, p: int, levels: int) -> Workload:
    formula = f"y ~ {terms(p)}" + " + (1 | site)" * bool(levels)
    model, theirs = ("glmm", "clmm") if levels else ("glm", "clm")
    setup = "d <- transform(data.frame(mget(ls())), y = ordered(y))"
    peer = R(f"{theirs}({formula}, data = d)$beta", setup, ("ordinal",))
    inputs, fit = partial(ranked, n, p, levels), partial(_ordinal, model, formula)
    return Workload(f"{model}-ordinal", inputs, fit, {theirs: peer}, {theirs: 5}, 2e-3)


GAULSS = f"coef(gam(list(y ~ {terms(5)}, ~ {terms(5)}), gaulss(b = 0), d))"
WORKLOADS = [
    plain("poisson", "poisson", 1_000_000, 20, {"glum": partial(glum, "poisson")}, 5),
    plain(
        "negative-binomial",
        "negative_binomial",
        200_000,
        10,
        {"statsmodels": partial(statsmodels, "NegativeBinomial")},
        5,
    ),
    Workload(
        "glm-dispersion",
        partial(responses, "gaussian", 100_000, 5),
        partial(ours, "glm", f"y ~ {terms(5)}", "gaussian", 5, dispersion=f"~ {terms(5)}"),
        {"mgcv": in_r(GAULSS, 5, "mgcv")},
        {"mgcv": 5},
        1e-4,
    ),
    plain(
        "binomial",
        "binomial",
        300_000,
        10,
        {"glum": partial(glum, "binomial"), "statsmodels": partial(statsmodels, "Logit")},
        2,
    ),
    plain("gamma", "gamma", 300_000, 10, {"glum": partial(glum, "gamma")}, 2),
    plain(
        "small",
        "poisson",
        200,
        3,
        {"R": in_r(f"coef(summary(glm(y ~ {terms(3)}, poisson, d)))", 3)},
        1,
    ),
    plain("ten-million", "poisson", 10_000_000, 5, {}, 0),
    plain("one-million", "poisson", 1_000_000, 5, {}, 0),
    Workload(
        "glm-3000-levels",
        partial(grouped, 200_000, 5, 3000),
        partial(ours, "glm", f"y ~ {terms(5)} + site", "poisson", 5),
        {"glum": partial(glum, "poisson")},
        {"glum": 2},
        2e-3,
    ),
    mixed("small", 644, 7, 23, "negative_binomial", "nbinom2"),
    Workload(
        "glmm-zero-inflated",
        partial(with_extra_zeros, 644, 7, 23),
        partial(ours, "glmm", f"y ~ {terms(7)} + (1 | site)", "poisson", 7, zero_inflation="~ x0"),
        {"glmmTMB": glmm_tmb(f"y ~ {terms(7)} + (1 | site)", "poisson, ~ x0", 7)},
        {"glmmTMB": 10},
        2e-3,
    ),
    mixed("poisson", 50_000, 5, 500, "poisson", "poisson"),
    mixed("negative-binomial", 50_000, 5, 500, "negative_binomial", "nbinom2"),
    ordinal(50_000, 5, 0),
    ordinal(2000, 5, 50),
]
