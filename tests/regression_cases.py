"""The shared regression data and the peers' results on them."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
from reference import shared

FACTORS = {"insurance.csv": ["District"], "cbpp.csv": ["herd", "period"]}


@cache
def reference(topic):
    return json.loads(shared("reference", "regression", f"{topic}.json").read_text("utf-8"))


def table(name):
    data = pk.read_table(shared("data", "regression", name))
    return data.astype(dict.fromkeys(FACTORS.get(name, []), "category"))


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return function(*arguments, **options)


def close(ours, theirs, tolerance):
    np.testing.assert_allclose(
        np.asarray(ours, float), np.asarray(theirs, float), tolerance, tolerance
    )


def counts(seed=0, n=200, theta=None):
    """Counts that depend on a covariate and a factor; Poisson, or else negative binomial."""
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=n), rng.permutation(np.arange(n) % 3)
    mean = np.exp(1 + 0.5 * x + 0.3 * group)
    y = rng.poisson(mean if theta is None else rng.gamma(theta, mean / theta))
    return pd.DataFrame(
        {"y": y, "x": x, "z": rng.normal(size=n), "g": np.array(list("abc"))[group]}
    )
