"""Linear mixed models.

The multivariate peer is RRPP's development version; `RRPP_DEV` names the library that holds it.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.subjects.correlated import (
    NLME_FIELD,
    NLME_SERIES,
    field,
    fit_field,
    fit_series,
    series,
)
from benches.subjects.regression import DHARMA
from benches.timing import Inputs, R

CROSSED = "y ~ x + (1 | subject) + (1 | item)"
LOOPED = 20


def grouped(rows: int, subjects: int, items: int, variables: int = 1) -> Inputs:
    rng = np.random.default_rng(1)
    subject, item = rng.integers(subjects, size=rows), rng.integers(items, size=rows)
    x, own = rng.normal(size=(rows, 1)), rng.normal(size=(2, subjects, variables))
    y = 1 + 0.5 * x + own[0, subject] * rng.uniform(0.5, 2, variables) + 0.4 * own[1, subject] * x
    y += 0.6 * rng.normal(size=(items, variables))[item] + rng.normal(size=y.shape)
    return {"y": y[:, 0] if variables == 1 else y, "x": x[:, 0], "subject": subject, "item": item}


def one(formula: str, inputs: Inputs) -> Any:
    return pk.lmm(formula, dict(inputs)).coef[["estimate", "se"]]


def separate(formula: str, inputs: Inputs) -> Any:
    return pk.lmm(formula, dict(inputs), estimator="separate").coef.iloc[1, :LOOPED]


def anova(estimator: str, inputs: Inputs) -> Any:
    fit = pk.lmm("y ~ x + (1 | subject)", dict(inputs), estimator=estimator)
    return fit.anova().table["df"].iloc[:3]


def lme4(formula: str) -> R:
    code = f"t(coef(summary(lmer({formula}, d)))[, 1:2])"
    return R(
        code, "d <- data.frame(y, x, subject = factor(subject), item = factor(item))", ("lme4",)
    )


def lme4_loop(formula: str, variables: int) -> R:
    code = f"sapply(1:{LOOPED}, function(j) fixef(lmer({formula}, cbind(d, y = y[, j])))[2])"
    setup = "d <- data.frame(x, subject = factor(subject), item = factor(item))"
    return R(code, setup, ("lme4",), variables / LOOPED)


def rrpp(draws: int) -> R:
    setup = f"""library(RRPP, lib.loc = {os.environ.get("RRPP_DEV", "")!r})
    d <- rrpp.data.frame(y = y, x = x, subject = factor(subject))"""
    code = f"""anova(lmm.rrpp(y ~ x, subjects = "subject", type = "intercepts", estimation = "REML",
    data = d, iter = {draws - 1}, print.progress = FALSE))$table$Df[1:3]"""
    return R(code, setup, (), 1000 / draws, alone=True)


def _one(name: str, formula: str, size: tuple[int, int, int], target: float) -> Method:
    peers = {"lme4": lme4(formula)}
    return large(
        name, partial(grouped, *size), partial(one, formula), peers, {"lme4": target}, 1e-3
    )


def _separate(name: str, formula: str) -> Method:
    inputs, peers = partial(grouped, 2000, 200, 20, 1000), {"lme4": lme4_loop(formula, 1000)}
    return large(name, inputs, partial(separate, formula), peers, {"lme4": 200}, 1e-4)


def _anova(name: str, estimator: str, size: tuple[int, ...]) -> Method:
    peers = {"RRPP": rrpp(100 if size[0] > 200 else 1000)} if "RRPP_DEV" in os.environ else {}
    return large(name, partial(grouped, *size), partial(anova, estimator), peers, {"RRPP": 100})


INTERCEPTS, SLOPES = "y ~ x + (1 | subject)", "y ~ x + (x | subject)"
TREATED = "y ~ x + diet + (x | subject)"
VARIABLES = 24


def _rows(n: int, variables: int = 1) -> Inputs:
    return grouped(n, n // 10, 20, variables)


def _fit(name: str, formula: str, about: str) -> Method:
    peers = {"lme4": lme4(formula)}
    return Method(name, about, (200, 3000), _rows, partial(one, formula), peers, 1e-3)


def _relatives(n: int) -> Inputs:
    import pandas as pd

    rng = np.random.default_rng(1)
    markers = rng.normal(size=(n, 2 * n)) / np.sqrt(2 * n)
    y = markers @ rng.normal(size=2 * n) + rng.normal(size=n)
    ids, matrix = [f"a{i}" for i in range(n)], markers @ markers.T
    return {"y": y, "animal": ids, "K": matrix, "kinship": pd.DataFrame(matrix, ids, ids)}


def _animal_model(inputs: Inputs) -> Any:
    data = {"y": inputs["y"], "animal": inputs["animal"]}
    return pk.lmm("y ~ 1 + (1 | animal)", data, cov=inputs["kinship"]).variances["variance"]


def _species(n: int) -> Inputs:
    tree, rng = pk.simulate_tree(n, seed=1), np.random.default_rng(1)
    y = np.repeat(tree.simulate(1, seed=1).to_numpy()[:, 0], 3) + rng.normal(size=3 * n)
    data = {"y": y, "x": rng.normal(size=3 * n), "species": np.repeat(tree.tips, 3)}
    return {"data": data, "tree": tree}


def _on_tree(inputs: Inputs) -> Any:
    return pk.lmm("y ~ x + (1 | species)", inputs["data"], tree=inputs["tree"]).coef["se"]


def _fitted(n: int, variables: int = 1, **options: Any) -> Inputs:
    data = dict(_rows(n, variables))
    data["diet"] = np.array(list("abcd"))[data["subject"] % 4]
    return {**data, "data": data, "fit": pk.lmm(TREATED, data, **options)}


def _asking(
    name: str,
    question: Callable[[Any, Any], Any],
    code: str | None = None,
    package: str = "lme4",
    tolerance: float | None = 2e-3,
    **options: Any,
) -> Method:
    """A question to a fit, given it and its data, beside the same to `m` in R."""
    setup = f"d <- data.frame(y, x, diet, subject = factor(subject)); m <- lme4::lmer({TREATED}, d)"
    many = f" × {VARIABLES}" if options else ""
    return Method(
        f"lmm.{name}",
        f"n{many}, n / 10 subjects with slopes",
        (200, 1000 if options else 2000),
        partial(_fitted, **options),
        # A copy has none of the answers that a fit keeps.
        lambda inputs: question(replace(inputs["fit"]), inputs["data"]),
        {package: R(code, setup, ("lme4", package))} if code else {},
        tolerance,
    )


def _many(estimator: str, ours: Callable[[Inputs], Any] | None = None, **peers: R) -> Method:
    def coefficients(inputs: Inputs) -> Any:
        return pk.lmm(SLOPES, dict(inputs), estimator=estimator).coef  # type: ignore[arg-type]

    about, inputs = (
        f"n × {VARIABLES}, n / 10 subjects with slopes",
        partial(_rows, variables=VARIABLES),
    )
    return Method(f"lmm.{estimator}", about, (200, 2000), inputs, ours or coefficients, peers, 2e-3)


SATTERTHWAITE = 'emmeans(m, "diet", lmer.df = "satterthwaite", lmerTest.limit = Inf)'
METHODS = [
    _fit("lmm", INTERCEPTS, "n / 10 subjects"),
    _fit("lmm.slopes", SLOPES, "n / 10 subjects with slopes"),
    _fit("lmm.crossed", CROSSED, "n / 10 subjects × 20 items"),
    Method(
        "lmm.kinship",
        "n relatives",
        (50, 150),
        _relatives,
        _animal_model,
        {"rrBLUP": R('mixed.solve(y, K = K)[c("Vu", "Ve")]', "", ("rrBLUP",))},
        2e-3,
        order=3,
    ),
    Method("ar1", "n / 20 series", (200, 2000), series, fit_series, {"nlme": NLME_SERIES}),
    Method("matern", "n sites", (50, 200), field, fit_field, {"nlme": NLME_FIELD}, order=3),
    Method("lmm.tree", "n species × 3", (50, 2000), _species, _on_tree),
    _asking(
        "anova",
        lambda fit, _: fit.anova().table["f"],
        "anova(as_lmerModLmerTest(m), type = 1)[, 5]",
        "lmerTest",
    ),
    _asking(
        "anova.lr",
        lambda fit, _: fit.anova(2, statistic="lr").table["statistic"],
        'drop1(m, test = "Chisq")$LRT[-1]',
    ),
    _asking("anova.permutations", lambda fit, _: fit.anova(permutations=999).table["df"]),
    _asking(
        "random_tests",
        lambda fit, _: fit.random_tests().table["statistic"],
        "ranova(m)$LRT[-1]",
        "lmerTest",
    ),
    _asking("confint", lambda fit, _: fit.confint(), 'confint(m, "theta_")', tolerance=None),
    _asking("repeatability", lambda fit, _: fit.repeatability()),
    _asking(
        "random_effects_sd",
        lambda fit, _: fit.random_effects_sd["subject"].iloc[0],
        'sqrt(diag(attr(ranef(m, condVar = TRUE)$subject, "postVar")[, , 1]))',
    ),
    _asking("leverage", lambda fit, _: fit.leverage.iloc[:5], "hatvalues(m)[1:5]"),
    _asking(
        "marginal_means",
        lambda fit, _: fit.marginal_means("diet").table["se"],
        f"summary({SATTERTHWAITE})$SE",
        "emmeans",
    ),
    _asking(
        "contrasts",
        lambda fit, _: fit.contrasts("diet", adjust="tukey").table["p_adjusted"],
        f"summary(pairs({SATTERTHWAITE}))$p.value",
        "emmeans",
    ),
    _asking("predict", lambda fit, data: fit.predict(data).iloc[:5], "predict(m, d)[1:5]"),
    _asking(
        "predict.se",
        lambda fit, data: fit.predict(data, se=True)["se"].iloc[:5],
        "predict(m, d, se.fit = TRUE)$se.fit[1:5]",
    ),
    _asking("simulate", lambda fit, _: fit.simulate(100).shape, "dim(simulate(m, 100))"),
    _asking("diagnose", lambda fit, _: fit.diagnose().table["p"], DHARMA, "DHARMa", None),
    _many("pooled"),
    _many("components"),
    _many("surrogate"),
    _many("separate", partial(separate, SLOPES), lme4=lme4_loop(SLOPES, VARIABLES)),
    _asking("pooled.anova", lambda fit, _: fit.anova().table["df"], variables=VARIABLES),
    _asking(
        "pooled.trajectories",
        lambda fit, _: fit.trajectories("x").values.shape,
        variables=VARIABLES,
    ),
    _asking(
        "separate.variable_tests",
        lambda fit, _: fit.variable_tests()["df"],
        variables=VARIABLES,
        estimator="separate",
    ),
]
METHODS += [
    _one("lmm-crossed", CROSSED, (100_000, 2000, 200), 10),
    _one("lmm-slopes", "y ~ x + (x | subject)", (50_000, 5000, 2), 2),
    large("lmm-million", partial(grouped, 1_000_000, 20_000, 500), partial(one, CROSSED)),
    _separate("lmm-separate", "y ~ x + (1 | subject)"),
    _separate("lmm-separate-slopes", "y ~ x + (x | subject)"),
    _separate("lmm-separate-crossed", CROSSED),
    _anova("lmm-anova", "surrogate", (500, 50, 2, 100)),
    _anova("lmm-anova-default", "pooled", (500, 50, 2, 100)),
]
