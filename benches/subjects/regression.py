"""Generalised linear and mixed models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, R

SMALL_ROWS = 1000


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


def plain(name: str, family: str, n: int, p: int, peers: dict[str, Any], target: float) -> Method:
    fit = partial(ours, "glm", f"y ~ {terms(p)}", family, p)
    return large(
        f"glm-{name}",
        partial(responses, family, n, p),
        fit,
        peers,
        dict.fromkeys(peers, target),
        2e-3,
    )


def mixed(name: str, n: int, p: int, levels: int, family: str, theirs: str) -> Method:
    formula = f"y ~ {terms(p)} + (1 | site)"
    inputs = partial(grouped, n, p, levels, 1e9 if family == "poisson" else 2)
    peer = glmm_tmb(formula, theirs, p)
    fit = partial(ours, "glmm", formula, family, p)
    return large(f"glmm-{name}", inputs, fit, {"glmmTMB": peer}, {"glmmTMB": 10}, 2e-3)


def ordinal(n: int, p: int, levels: int) -> Method:
    formula = f"y ~ {terms(p)}" + " + (1 | site)" * bool(levels)
    model, theirs = ("glmm", "clmm") if levels else ("glm", "clm")
    setup = "d <- transform(data.frame(mget(ls())), y = ordered(y))"
    peer = R(f"{theirs}({formula}, data = d)$beta", setup, ("ordinal",))
    inputs, fit = partial(ranked, n, p, levels), partial(_ordinal, model, formula)
    return large(f"{model}-ordinal", inputs, fit, {theirs: peer}, {theirs: 5}, 2e-3)


GAULSS = f"coef(gam(list(y ~ {terms(5)}, ~ {terms(5)}), gaulss(b = 0), d))"

P = 5
FIXED = f"y ~ {terms(P)}"
FACTOR, RANDOM = f"{FIXED} + site", f"{FIXED} + (1 | site)"
FRAME = "d <- data.frame(mget(ls()))"
TWENTY = f"cbind(y, 20 - y) ~ {terms(P)}"


def _family(
    name: str,
    drawn: str,
    usual: int,
    peers: dict[str, Any],
    family: str | None = None,
    formula: str = FIXED,
    **options: Any,
) -> Method:
    fit = partial(ours, "glm", formula, family or name, P, **options)
    inputs = partial(responses, drawn, p=P)
    return Method(f"glm.{name}", f"n × {P}", (300, usual), inputs, fit, peers, 1e-2)


def _least_squares(transform: Callable[[Any], Any], inputs: Inputs) -> Any:
    import statsmodels.api as sm

    fit = sm.OLS(transform(inputs["y"]), design(inputs)).fit(method="qr")
    return np.array([fit.params, fit.bse])[0, 1:]


def _linear(name: str, drawn: str, response: str, transform: Callable[[Any], Any]) -> Method:
    lm = in_r(f"coef(summary(lm({response} ~ {terms(P)}, d)))", P)
    peers = {"statsmodels": partial(_least_squares, transform), "R": lm}
    return replace(_family(name, drawn, 20_000, peers), one_call=True)


def _exponential(name: str, drawn: str, theirs: str, model: str | None = None) -> Method:
    peers = {
        "glum": partial(glum, drawn),
        "R": in_r(f"coef(summary(glm({FIXED}, {theirs}, d)))", P),
    }
    if model:
        peers["statsmodels"] = partial(statsmodels, model)
    return _family(name, drawn, 20_000, peers)


def _with_statsmodels(name: str, drawn: str, model: str, **options: Any) -> Method:
    return _family(name, drawn, 3000, {"statsmodels": partial(statsmodels, model, **options)})


def _with_glmm_tmb(name: str, drawn: str, theirs: str, **options: Any) -> Method:
    peer = glmm_tmb(options.get("formula", FIXED), theirs, P)
    return _family(name, drawn, 1200, {"glmmTMB": peer}, **options)


FAMILIES = [
    _linear("gaussian", "gaussian", "y", np.asarray),
    _linear("lognormal", "gamma", "log(y)", np.log),
    _exponential("gamma", "gamma", 'Gamma("log")'),
    _exponential("poisson", "poisson", "poisson", "Poisson"),
    _exponential("binomial", "binomial", "binomial", "Logit"),
    _exponential("quasipoisson", "poisson", "quasipoisson"),
    _exponential("quasibinomial", "binomial", "quasibinomial"),
    _with_statsmodels("negative_binomial", "negative_binomial", "NegativeBinomial"),
    _with_statsmodels("nbinom1", "negative_binomial", "NegativeBinomial", loglike_method="nb1"),
    _with_statsmodels("truncated_poisson", "positive_counts", "TruncatedLFPoisson"),
    _with_statsmodels("beta", "beta", "BetaModel"),
    _with_glmm_tmb("beta_binomial", "out_of_twenty", "betabinomial", formula=TWENTY),
    _with_glmm_tmb("ordered_beta", "ordered_beta", "ordbeta"),
    _with_glmm_tmb("com_poisson", "poisson", "compois"),
    _with_glmm_tmb("com_poisson.large", "large_counts", "compois", family="com_poisson"),
    _with_glmm_tmb("tweedie", "tweedie", "tweedie"),
    _with_glmm_tmb(
        "hurdle", "extra_zeros", "truncated_poisson, ~ 1", family="poisson", hurdle="~ 1"
    ),
    _family(
        "zero_inflation",
        "extra_zeros",
        3000,
        {"statsmodels": partial(statsmodels, "ZeroInflatedPoisson")},
        "poisson",
        zero_inflation="~ 1",
    ),
    _family(
        "dispersion",
        "gaussian",
        5000,
        {"mgcv": in_r(GAULSS, P, "mgcv")},
        "gaussian",
        dispersion=f"~ {terms(P)}",
    ),
]


def _counts(n: int, mixed: bool, **options: Any) -> Inputs:
    import pandas as pd

    inputs = grouped(n, P, n // 20 if mixed else 8)
    # R is given a factor too.
    data = {**inputs, "site": pd.Categorical(inputs["site"])}
    fit = pk.glmm(RANDOM, data, "poisson", **options) if mixed else pk.glm(FACTOR, data, "poisson")
    return {**inputs, "data": data, "fit": fit}


def _asking(
    name: str,
    usual: int,
    question: Callable[[Any, Any], Any],
    code: str | None = None,
    package: str = "stats",
    tolerance: float | None = 1e-3,
    **options: Any,
) -> Method:
    """A question to a fit, given it and its data, beside the same to `m` in R."""
    mixed = name.startswith("glmm")
    about = f"Poisson, n × {P}, " + ("n / 20 levels" if mixed else "and a factor")
    fit, packages = (
        (f"glmer({RANDOM}", ("lme4", package)) if mixed else (f"glm({FACTOR}", (package,))
    )
    setup = f"{FRAME}; m <- {fit}, family = poisson, data = d)"
    peer = "lme4" if mixed and package == "stats" else "R" if package == "stats" else package
    return Method(
        name,
        about,
        (200, usual),
        partial(_counts, mixed=mixed, **options),
        lambda inputs: question(inputs["fit"], inputs["data"]),
        {peer: R(code, setup, packages)} if code else {},
        tolerance,
    )


def _predictions(fit: Any, data: Any) -> Any:
    return fit.predict(data).iloc[:5]


def _errors(fit: Any, data: Any) -> Any:
    return fit.predict(data, se=True)["se"].iloc[:5]


def _simulations(fit: Any, _: Any) -> Any:
    return fit.simulate(100).shape


def _diagnosis(fit: Any, _: Any) -> Any:
    return fit.diagnose().table["p"]


PREDICT = 'predict(m, d, type = "response")[1:5]'
# With 250 simulations, where `diagnose` has 999.
DHARMA = """s <- simulateResiduals(m); tests <- c(testUniformity, testDispersion, testZeroInflation)
sapply(tests, function(test) test(s, plot = FALSE)$p.value)"""
QUESTIONS = [
    _asking("glm.confint", 1500, lambda fit, _: fit.confint().iloc[1:6], "t(confint(m)[2:6, ])"),
    _asking(
        "glm.profile",
        2000,
        lambda fit, _: fit.profile("x0").cutoff,
        'length(profile(m, "x0"))',
        tolerance=None,
    ),
    _asking("glm.surface", 2000, lambda fit, _: fit.surface("x0", "x1").cutoff),
    _asking(
        "glm.anova", 3000, lambda fit, _: fit.anova().table["deviance"], "anova(m)$Deviance[-1]"
    ),
    _asking(
        "glm.drop1",
        3000,
        lambda fit, _: fit.drop1().table["deviance"],
        'drop1(m, test = "LRT")$LRT[-1]',
    ),
    _asking(
        "glm.marginal_means",
        3000,
        lambda fit, _: fit.marginal_means("site").table["se"],
        'summary(emmeans(m, "site", type = "response"))$SE',
        "emmeans",
    ),
    _asking(
        "glm.contrasts",
        3000,
        lambda fit, _: 1 + fit.contrasts("site", adjust="tukey").table["p_adjusted"],
        '1 + summary(pairs(emmeans(m, "site")))$p.value',
        "emmeans",
    ),
    _asking("glm.predict", 10_000, _predictions, PREDICT),
    _asking(
        "glm.predict.se", 10_000, _errors, 'predict(m, d, "response", se.fit = TRUE)$se.fit[1:5]'
    ),
    _asking("glm.simulate", 3000, _simulations, "dim(simulate(m, 100))"),
    _asking("glm.diagnose", 2000, _diagnosis, DHARMA, "DHARMa", None),
    _asking("glmm.confint", 1000, lambda fit, _: fit.confint(terms="x0"), 'confint(m, "x0")'),
    _asking(
        "glmm.variance_intervals",
        1000,
        lambda fit, _: fit.variance_intervals()[["lower", "upper"]],
        'confint(m, "theta_")',
        like_r=True,
    ),
    _asking(
        "glmm.drop1",
        1000,
        lambda fit, _: fit.drop1().table["deviance"],
        'drop1(m, test = "Chisq")$LRT[-1]',
    ),
    _asking(
        "glmm.random_tests",
        1000,
        lambda fit, _: fit.random_tests().table["statistic"],
        f"2 * (logLik(m) - logLik(glm({FIXED}, poisson, d)))",
    ),
    _asking("glmm.predict", 1000, _predictions, PREDICT),
    _asking("glmm.simulate", 1000, _simulations, "dim(simulate(m, 100))"),
    _asking("glmm.diagnose", 1000, _diagnosis, DHARMA, "DHARMa", None),
]


def _mixed(name: str, inputs: Callable[..., Inputs], theirs: str, **options: Any) -> Method:
    return Method(
        name,
        f"n × {P}, n / 20 levels",
        (300, 3000),
        lambda n: inputs(n, P, n // 20),
        partial(ours, "glmm", RANDOM, "poisson", P, **options),
        {"glmmTMB": glmm_tmb(RANDOM, theirs, P)},
        2e-3,
    )


def _lifetimes(n: int) -> Inputs:
    return {"y": 40 * np.random.default_rng(1).weibull(2.5, n)}


def _weibull(y: Any, shape: float, scale: float) -> Any:
    z = shape * np.log(y / scale)
    return np.log(shape / y) + z - np.exp(z)


def _mle(inputs: Inputs) -> Any:
    return pk.mle(partial(_weibull, inputs["y"]), {"shape": 1, "scale": 30})


def _minuit(inputs: Inputs, limits: bool) -> Any:
    from iminuit import Minuit

    with np.errstate(all="ignore"):
        fit = Minuit(lambda shape, scale: -2 * _weibull(inputs["y"], shape, scale).sum(), 1, 30)
        if not limits:
            return fit.migrad().hesse().values
        errors = fit.migrad().minos(cl=0.95).merrors.values()
    return [[x.min + x.lower, x.min + x.upper] for x in errors]


MLE = """m <- mle(function(shape = 1, scale = 30) -sum(dweibull(y, shape, scale, log = TRUE)))"""


def _own(name: str, answer: Callable[[Any], Any], code: str, limits: bool) -> Method:
    peers = {
        "stats4": R(f"{MLE}; {code}", "", ("stats4",)),
        "iminuit": partial(_minuit, limits=limits),
    }
    about = "a Weibull of n values" + ", with the fit" * limits
    return Method(name, about, (200, 10_000), _lifetimes, lambda x: answer(_mle(x)), peers, 2e-3)


METHODS = [
    *FAMILIES,
    _mixed("glmm", grouped, "poisson"),
    _mixed("glmm.zero_inflation", with_extra_zeros, "poisson, ~ x0", zero_inflation="~ x0"),
    *QUESTIONS,
    _own("mle", lambda fit: fit.coef["estimate"], "coef(m)", False),
    _own("mle.confint", lambda fit: fit.confint(), "t(confint(m))", True),
]
METHODS += [
    plain("poisson", "poisson", 1_000_000, 20, {"glum": partial(glum, "poisson")}, 5),
    plain(
        "negative-binomial",
        "negative_binomial",
        200_000,
        10,
        {"statsmodels": partial(statsmodels, "NegativeBinomial")},
        5,
    ),
    large(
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
    plain("ten-million", "poisson", 10_000_000, 5, {}, 0),
    large(
        "glm-3000-levels",
        partial(grouped, 200_000, 5, 3000),
        partial(ours, "glm", f"y ~ {terms(5)} + site", "poisson", 5),
        {"glum": partial(glum, "poisson")},
        {"glum": 2},
        2e-3,
    ),
    large(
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
