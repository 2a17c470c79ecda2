"""From a table in memory to a fitted classifier, and to its predictions."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.harness import Workload
from benches.timing import Inputs, R

# The Urban Land Cover data have 168 rows in 9 classes, with these columns.
URBAN = ["gaussian"] * 77 + ["log-normal"] * 56 + ["negative-binomial"] * 14


def wide(n: int, p: int, classes: int) -> Inputs:
    """A twentieth of the features put the classes in groups."""
    rng = np.random.default_rng(1)
    y, x = np.arange(n) % classes, rng.standard_normal((n, p))
    x[:, : p // 20] += 0.7 * rng.integers(3, size=(classes, p // 20))[y]
    return {"X": x, "y": np.array([f"c{k:02}" for k in y])}


def with_model(n: int, p: int, classes: int) -> Inputs:
    inputs = wide(n, p, classes)
    return {**inputs, "model": pk.MultiDA(equal_variance=True).fit(inputs["X"], inputs["y"])}


def mixed(n: int, families: list[str], classes: int) -> Inputs:
    """Eight latent variables, so that two leave much unexplained, as in real data."""
    rng, kinds = np.random.default_rng(1), np.array(families)
    y, m = np.arange(n) % classes, len(families)
    loadings = rng.normal(0, 0.4, (8, m)) * 0.8 ** np.arange(8)[:, None]
    eta = rng.normal(0, 0.5, (classes, m))[y] + rng.normal(size=(n, 8)) @ loadings
    x = rng.normal(eta, 0.4)
    x = np.where(kinds == "log-normal", np.exp(x), x)
    x = np.where(kinds == "negative-binomial", rng.poisson(rng.gamma(5, np.exp(5 + eta) / 5)), x)
    x = np.where(kinds == "binomial", rng.logistic(eta) > 0, x)
    return {"X": x, "y": np.array([f"c{k:02}" for k in y]), "family": kinds}


def significant(inputs: Inputs, **settings: Any) -> Any:
    return pk.MultiDA(**settings).fit(inputs["X"], inputs["y"]).n_significant_


def predicted(inputs: Inputs) -> Any:
    return inputs["model"].predict_proba(inputs["X"][:100]).argmax(axis=1) + 1


def latent_variables(inputs: Inputs, **settings: Any) -> Any:
    """The peer stops short of its optimum, so there is no estimate to compare."""
    model = pk.GenDA(inputs["family"], **settings).fit(inputs["X"], inputs["y"])
    return model.n_latent_ if model.converged else np.nan


def estimates(inputs: Inputs, **settings: Any) -> Any:
    return len(pk.GenDA(inputs["family"], **settings).fit(inputs["X"], inputs["y"]).coefficients())


def multida(name: str, size: tuple[int, int, int], target: float = 0, **settings: Any) -> Workload:
    """Beside R, the variances are R's, so that the answers can be compared."""
    settings.setdefault("equal_variance", True if target else "auto")
    equal = str(settings["equal_variance"]).upper()
    code = (
        f'f <- multiDA(X, y, penalty = "EBIC", equal.var = {equal}, set.options = "exhaustive"); '
        'sum(max.col(f$mGamma, "first") != 1)'
    )
    peers = {"multiDA": R(code, packages=("multiDA",))} if target else {}
    ours = partial(significant, **settings)
    return Workload(f"multida-{name}", partial(wide, *size), ours, peers, {"multiDA": target})


def genda_in_r(common: bool) -> R:
    code = (
        "genDA(X, class = y, family = as.character(family), num.lv = 2, "
        f"common.covariance = {str(common).upper()}); 2"
    )
    return R(code, packages=("genDA",))


def genda(name: str, inputs: Any, target: float = 0, **settings: Any) -> Workload:
    peers = {"genDA": genda_in_r(settings.get("common_covariance", True))} if target else {}
    ours = partial(latent_variables, **({"n_latent": 2} | settings))
    return Workload(f"genda-{name}", inputs, ours, peers, {"genDA": target})


FIT = 'f <- multiDA(X, y, penalty = "EBIC", equal.var = TRUE, set.options = "exhaustive")'
WORKLOADS = [
    multida("fit", (500, 20_000, 5), 200),
    Workload(
        "multida-predict",
        partial(with_model, 500, 20_000, 5),
        predicted,
        {"multiDA": R("as.integer(predict(f, X[1:100, ])$y.pred)", FIT, ("multiDA",))},
        {"multiDA": 200},
    ),
    multida("default", (500, 20_000, 5)),
    multida("small", (63, 1586, 4), 2),
    multida("unequal", (200, 5000, 4), 2, equal_variance=False),
    multida("100000", (50, 100_000, 5)),
    multida("million", (50, 1_000_000, 5)),
    multida("15-classes", (168, 147, 15)),
    multida("15-classes-unequal", (168, 147, 15), equal_variance=False),
    genda("common", partial(mixed, 168, URBAN, 9), 10),
    genda("separate", partial(mixed, 168, URBAN, 9), 2, common_covariance=False),
    genda("binary", partial(mixed, 200, ["binomial"] * 40, 2), 2),
    genda("automatic", partial(mixed, 168, URBAN, 9), n_latent="auto"),
    Workload("genda-estimates", partial(mixed, 168, URBAN, 9), partial(estimates, n_latent=2)),
    genda("tall", partial(mixed, 10_000, URBAN[::5], 3)),
]
