"""Linear mixed models of one response and of many."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches import mixed
from benches.correlated import NLME_FIELD, NLME_SERIES, field, fit_field, fit_series, series
from benches.mixed import CROSSED, lme4, one
from benches.survey.method import Method
from benches.survey.subjects.regression import DHARMA
from benches.timing import Inputs, R

INTERCEPTS, SLOPES = "y ~ x + (1 | subject)", "y ~ x + (x | subject)"
TREATED = "y ~ x + diet + (x | subject)"
VARIABLES = 24


def _rows(n: int, variables: int = 1) -> Inputs:
    return mixed.grouped(n, n // 10, 20, variables)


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
    _many("separate", partial(mixed.separate, SLOPES), lme4=mixed.lme4_loop(SLOPES, VARIABLES)),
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
