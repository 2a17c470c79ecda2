"""Data for the classifiers' tests, and multiDA by its definition."""

import json
from functools import cache

import numpy as np
import pandas as pd
from reference import shared
from scipy.special import softmax
from scipy.stats import norm


@cache
def table(name):
    return pd.read_csv(shared("data", "discriminant", name))


def labelled(name):
    data = table(name)
    return data.drop(columns=["class", "sample"], errors="ignore"), data["class"]


@cache
def references(name):
    text = shared("reference", "discriminant", f"{name}.json").read_text("utf-8")
    return {case["name"]: case for case in json.loads(text)["cases"]}


def grouped(classes, rows, features, seed=0, effect=1.5):
    """Features that each put the classes in up to three groups, with spreads of their own."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.r_[np.arange(3 * classes) % classes, rng.integers(classes, size=rows)])
    groups = rng.integers(3, size=(classes, features)) * (rng.random(features) < 0.7)
    return rng.normal(effect * groups[y], 1 + 0.3 * groups[y]), y


def all_partitions(classes):
    if classes == 1:
        return [[0]]
    return [[*p, g] for p in all_partitions(classes - 1) for g in range(max(p) + 2)]


def multida_by_definition(x, y, new, partitions, penalty, equal):
    """The weights (partitions × features), and the probabilities of the new rows."""
    scores, densities = [], []
    for partition in map(np.array, partitions):
        parts = [x[partition[y] == g] for g in range(partition.max() + 1)]
        sizes = np.array([len(part) for part in parts])[:, None]
        means = np.array([part.mean(0) for part in parts])
        variances = np.array([part.var(0) for part in parts])
        if equal:
            variances = np.broadcast_to((sizes * variances).sum(0) / len(x), means.shape)
        else:
            variances = variances + 1e-8 * x.var(0, ddof=1)
        extra = (len(parts) - 1) * (1 if equal else 2)
        scores.append(-(sizes * np.log(variances)).sum(0) / 2 - penalty * extra / 2)
        densities.append((means[partition], np.sqrt(variances[partition])))
    weights = softmax(scores, axis=0)
    means, spreads = np.moveaxis(densities, 1, 0)
    logs = [np.einsum("vj,vkj->k", weights, norm.logpdf(row, means, spreads)) for row in new]
    return weights, softmax(logs + np.log(np.bincount(y)), axis=1)


def mixed_columns(families, rows, classes=2, latent=1, seed=0, loading=0.6, row_sd=0):
    """A frame from genDA's model, its classes, and the true means and loadings."""
    rng = np.random.default_rng(seed)
    y, width = np.arange(rows) % classes, len(families)
    means = rng.normal(0, 0.5, (classes, width)) + [name != "bernoulli" for name in families]
    loadings = (
        rng.choice([-1, 1], (width, latent)) * rng.uniform(0.6, 1.4, (width, latent)) * loading
    )
    effects = rng.normal(0, row_sd, rows)
    etas = means[y] + rng.normal(size=(rows, latent)) @ loadings.T + effects[:, None]
    draws = {
        "gaussian": lambda eta: rng.normal(eta, 0.5),
        "lognormal": lambda eta: rng.lognormal(eta, 0.5),
        "poisson": lambda eta: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda eta: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        "zip": lambda eta: rng.poisson(np.exp(eta)) * (rng.random(rows) > 0.3),
        "bernoulli": lambda eta: rng.random(rows) < 1 / (1 + np.exp(-eta)),
    }
    columns = {f"{name}{j}": draws[name](etas[:, j]) for j, name in enumerate(families)}
    return pd.DataFrame(columns, dtype=float), y, (means, loadings, effects)
