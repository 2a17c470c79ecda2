"""Classification."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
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


def multida(name: str, size: tuple[int, int, int], target: float = 0, **settings: Any) -> Method:
    """Beside R, the variances are R's, so that the answers can be compared."""
    settings.setdefault("equal_variance", True if target else "auto")
    equal = str(settings["equal_variance"]).upper()
    code = (
        f'f <- multiDA(X, y, penalty = "EBIC", equal.var = {equal}, set.options = "exhaustive"); '
        'sum(max.col(f$mGamma, "first") != 1)'
    )
    peers = {"multiDA": R(code, packages=("multiDA",))} if target else {}
    ours = partial(significant, **settings)
    return large(f"multida-{name}", partial(wide, *size), ours, peers, {"multiDA": target})


def genda_in_r(common: bool) -> R:
    code = (
        "genDA(X, class = y, family = as.character(family), num.lv = 2, "
        f"common.covariance = {str(common).upper()}); 2"
    )
    return R(code, packages=("genDA",))


def genda(name: str, inputs: Any, target: float = 0, **settings: Any) -> Method:
    peers = {"genDA": genda_in_r(settings.get("common_covariance", True))} if target else {}
    ours = partial(latent_variables, **({"n_latent": 2} | settings))
    return large(f"genda-{name}", inputs, ours, peers, {"genDA": target})


FIT = 'f <- multiDA(X, y, penalty = "EBIC", equal.var = TRUE, set.options = "exhaustive")'

COLUMNS = URBAN[::5]
GAUSSIANS = ["gaussian"] * 60
FEATURES = "100 rows × n features, 4 classes"


def with_holes(n: int) -> Inputs:
    inputs = mixed(n, URBAN[::2], 3)
    inputs["X"][np.random.default_rng(2).random(inputs["X"].shape) < 0.1] = np.nan
    return inputs


def with_genda(n: int) -> Inputs:
    """`n` rows, and a fit to 60 others."""
    inputs = mixed(n + 60, COLUMNS, 3)
    return {**inputs, "model": pk.GenDA(COLUMNS, 2).fit(inputs["X"][:60], inputs["y"][:60])}


def factors(inputs: Inputs) -> Any:
    return pk.GenDA("gaussian", 5, shrinkage=0).fit(inputs["X"]).bound_


def factors_in_sklearn(inputs: Inputs) -> Any:
    from sklearn.decomposition import FactorAnalysis

    return FactorAnalysis(5, svd_method="lapack").fit(inputs["X"]).loglike_[-1]


def of_genda(name: str, question: Any, peers: dict[str, R]) -> Method:
    def ask(inputs: Inputs) -> Any:
        return len(question(inputs["model"], inputs["X"][60:]))

    return Method(f"GenDA.{name}", "n new rows × 30 mixed", (20, 2000), with_genda, ask, peers)


GENDA_PREDICTION = R(
    "length(predict(f, data.frame(X[-(1:60), ]))$class)",
    "f <- genDA(X[1:60, ], class = y[1:60], family = as.character(family), num.lv = 2)",
    ("genDA",),
)

METHODS = [
    Method(
        "MultiDA",
        FEATURES,
        (200, 5000),
        partial(wide, 100, classes=4),
        partial(significant, equal_variance=True),
        {"multiDA": R(f'{FIT}; sum(max.col(f$mGamma, "first") != 1)', packages=("multiDA",))},
    ),
    Method(
        "MultiDA.12_classes",
        "168 rows × n features, 12 classes",
        (20, 200),
        partial(wide, 168, classes=12),
        significant,
    ),
    Method(
        "MultiDA.predict",
        FEATURES,
        (200, 2000),
        partial(with_model, 100, classes=4),
        predicted,
        {"multiDA": R("as.integer(predict(f, X)$y.pred)", FIT, ("multiDA",))},
    ),
    Method(
        "MultiDA.summary",
        FEATURES,
        (200, 5000),
        partial(with_model, 100, classes=4),
        lambda inputs: len(inputs["model"].summary(significant=False).table),
    ),
    Method(
        "MultiDA.partition_weights",
        FEATURES,
        (200, 5000),
        partial(with_model, 100, classes=4),
        lambda inputs: inputs["model"].partition_weights(range(inputs["X"].shape[1])).shape,
    ),
    Method(
        "GenDA",
        "n rows × 30 mixed, 3 classes, 2 latent",
        (60, 500),
        partial(mixed, families=COLUMNS, classes=3),
        partial(latent_variables, n_latent=2),
        {"genDA": genda_in_r(True)},
    ),
    Method(
        "GenDA.automatic",
        "the same, choosing `n_latent`",
        (60, 500),
        partial(mixed, families=COLUMNS, classes=3),
        latent_variables,
    ),
    Method(
        "GenDA.missing",
        "n rows × 74 mixed, 10% missing, 15 latent",
        (60, 300),
        with_holes,
        partial(latent_variables, n_latent=15),
    ),
    Method(
        "GenDA.standard_errors",
        "n rows × 30 mixed, 3 classes, 2 latent",
        (60, 300),
        partial(mixed, families=COLUMNS, classes=3),
        partial(estimates, n_latent=2, standard_errors=True),
    ),
    Method(
        "GenDA.ordination",
        "n rows × 60 Gaussian, 5 latent",
        (100, 2000),
        partial(mixed, families=GAUSSIANS, classes=1),
        factors,
        {"scikit-learn": factors_in_sklearn},
        1e-3,
    ),
    of_genda("predict", pk.GenDA.predict, {"genDA": GENDA_PREDICTION}),
    of_genda("transform", pk.GenDA.transform, {}),
]
METHODS += [
    multida("fit", (500, 20_000, 5), 200),
    large(
        "multida-predict",
        partial(with_model, 500, 20_000, 5),
        predicted,
        {"multiDA": R("as.integer(predict(f, X[1:100, ])$y.pred)", FIT, ("multiDA",))},
        {"multiDA": 200},
    ),
    multida("default", (500, 20_000, 5)),
    multida("million", (50, 1_000_000, 5)),
    multida("15-classes", (168, 147, 15)),
    multida("15-classes-unequal", (168, 147, 15), equal_variance=False),
    genda("common", partial(mixed, 168, URBAN, 9), 10),
    genda("separate", partial(mixed, 168, URBAN, 9), 2, common_covariance=False),
    genda("binary", partial(mixed, 200, ["binomial"] * 40, 2), 2),
    genda("automatic", partial(mixed, 168, URBAN, 9), n_latent="auto"),
    large("genda-estimates", partial(mixed, 168, URBAN, 9), partial(estimates, n_latent=2)),
    genda("tall", partial(mixed, 10_000, URBAN[::5], 3)),
]
