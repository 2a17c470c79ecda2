"""Simulated and real data for the factor models."""

import json
from functools import cache

import numpy as np
import pandas as pd
from reference import shared

MODEL = {"f": ["a", "b", "c", "d"], "g": ["w", "x", "y", "z"]}
TEXT = "f =~ a + b + c + d\ng =~ w + x + y + z"
LOADINGS = np.zeros((8, 2))
LOADINGS[:4, 0], LOADINGS[4:, 1] = [0.8, 0.7, -0.6, 0.7], [0.8, 0.6, 0.7, 0.5]
HOLZINGER = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"


def simulate(n=300, gaps=0.0, seed=0, loadings=LOADINGS):
    """Traits of unit variance, from two factors that correlate by 0.4."""
    rng = np.random.default_rng(seed)
    between = np.array([[1, 0.4], [0.4, 1]])
    unique = 1 - np.diag(loadings @ between @ loadings.T)
    values = rng.normal(size=(n, 2)) @ np.linalg.cholesky(between).T @ loadings.T
    values += rng.normal(size=values.shape) * np.sqrt(unique)
    values[rng.random(values.shape) < gaps] = np.nan
    return pd.DataFrame(values, [f"line{i}" for i in range(n)], list("abcdwxyz"))


def reference(topic, case):
    return _cases(topic)[case]["results"]


@cache
def _cases(topic):
    return json.loads(shared("reference", "latent", f"{topic}.json").read_text("utf-8"))


def real(name):
    """The reference cases' data; a name that ends in `_na` has missing cells."""
    if name.startswith("bfi"):
        items = pd.read_csv(shared("data", "latent", "bfi.csv")).iloc[:, 1:26]
        return items if name == "bfi_na" else items.dropna()
    tests = (
        pd.read_csv(shared("data", "latent", "holzinger.csv")).filter(like="x").drop(columns="sex")
    )
    row, column = np.indices(tests.shape) + 1
    return tests.mask((row + 3 * column) % 11 == 0) if name == "hs_na" else tests


def rice():
    """The model, the standardised traits and their published loadings."""
    traits = pd.read_csv(shared("data", "latent", "rice_traits.csv"), index_col="code")
    traits = traits[traits["available"]]
    lines = pd.read_csv(shared("data", "latent", "rice_pheno.csv"), index_col="id")
    values = lines.loc[lines["in_paper"] == 1, traits.index]
    model = {name: list(own.index) for name, own in traits.groupby("factor", sort=False)}
    return model, (values - values.mean()) / values.std(), traits["published_loading"]
