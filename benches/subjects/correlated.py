"""Series and fields. Each peer gives its log-likelihood."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk
from scipy.signal import lfilter

from benches.method import large
from benches.timing import Inputs, R

XY = ["east", "north"]
WAVES = 500


def series(rows: int, length: int = 20) -> Inputs:
    rng, (subject, time) = np.random.default_rng(1), np.divmod(np.arange(rows), length)
    process = lfilter([0.8], [1, -0.6], rng.normal(size=(rows // length, length + 20)))[:, 20:]
    x, levels = rng.normal(size=rows), rng.normal(0, 0.8, rows // length)
    y = rng.normal(1 + 0.5 * x + levels[subject] + process.ravel(), 0.4)
    return {"subject": subject, "time": time, "x": x, "y": y}


def field(sites: int, length: float = 0.2, smoothness: float = 0.5) -> Inputs:
    """A sum of waves whose frequencies have the Matérn's spectrum, and a nugget."""
    rng = np.random.default_rng(1)
    points, x, y = rng.uniform(size=(sites, 2)), rng.normal(size=sites), rng.normal(0, 0.5, sites)
    for _ in range(WAVES):
        frequency = rng.normal(size=2) / length / np.sqrt(rng.gamma(smoothness) / smoothness)
        y += np.sqrt(2 / WAVES) * np.cos(points @ frequency + rng.uniform(0, 2 * np.pi))
    return {"east": points[:, 0], "north": points[:, 1], "x": x, "y": 1 + 0.5 * x + y}


def fit_series(inputs: Inputs, nugget: bool = False, terms: str = " + (1 | subject)") -> Any:
    fit = pk.lmm(f"y ~ x{terms}", dict(inputs), residual=pk.ar1("time", "subject", nugget))
    return fit.loglik


def fit_field(inputs: Inputs, smoothness: float = 0.5) -> Any:
    return pk.lmm("y ~ x", dict(inputs), False, residual=pk.matern(XY, smoothness, True)).loglik


def gpboost(inputs: Inputs, smoothness: float = 0.5, **options: Any) -> Any:
    from gpboost import GPModel

    points = np.column_stack([inputs[name] for name in XY])
    model = GPModel(gp_coords=points, cov_function="matern", cov_fct_shape=smoothness, **options)
    model.fit(inputs["y"], np.column_stack([np.ones(len(points)), inputs["x"]]))
    return -model.get_current_neg_log_likelihood()


SERIES = "d <- data.frame(y, x, time, t = factor(time), subject = factor(subject))"
NLME_SERIES = R(
    "logLik(lme(y ~ x, d, ~ 1 | subject, corAR1(form = ~ time | subject)))", SERIES, ("nlme",)
)
TMB_SERIES = R(
    "logLik(glmmTMB(y ~ x + (1 | subject) + ar1(0 + t | subject), d, REML = TRUE))",
    SERIES,
    ("glmmTMB",),
)
FIELD = "d <- data.frame(y, x, east, north, all = factor(1))"
NLME_FIELD = R(
    'logLik(gls(y ~ x, d, corExp(c(.2, .2), ~ east + north, nugget = TRUE), method = "ML"))',
    FIELD,
    ("nlme",),
)
TMB_FIELD = R(
    "logLik(glmmTMB(y ~ x + exp(0 + at | all), d))",
    f"{FIELD}; d$at <- numFactor(east, north)",
    ("glmmTMB",),
)
METHODS = [
    large("ar1-20000", partial(series, 20_000), fit_series, {"nlme": NLME_SERIES}, {"nlme": 50}),
    large(
        "ar1-nugget",
        partial(series, 20_000),
        partial(fit_series, nugget=True),
        {"glmmTMB": TMB_SERIES},
        {"glmmTMB": 200},
    ),
    large("ar1-1000000", partial(series, 10**6, 10**6), partial(fit_series, nugget=True, terms="")),
    large(
        "matern-400",
        partial(field, 400),
        fit_field,
        {"GPBoost": gpboost, "nlme": NLME_FIELD, "glmmTMB": TMB_FIELD},
        {"GPBoost": 3, "nlme": 15, "glmmTMB": 120},
        1e-6,
    ),
    # The two approximations order the sites differently.
    large(
        "matern-10000",
        partial(field, 10_000, 0.05, 1.5),
        partial(fit_field, smoothness=1.5),
        {"GPBoost": partial(gpboost, smoothness=1.5, gp_approx="vecchia", num_neighbors=20)},
        {"GPBoost": 5},
        3e-3,
    ),
    large("matern-100000", partial(field, 100_000, 0.05, 1.5), partial(fit_field, smoothness=1.5)),
]
