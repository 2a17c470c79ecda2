"""The classifiers: fits, predictions and tables."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.discriminant import (
    FIT,
    URBAN,
    estimates,
    genda_in_r,
    latent_variables,
    mixed,
    predicted,
    significant,
    wide,
    with_model,
)
from benches.survey.method import Method
from benches.timing import Inputs, R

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
