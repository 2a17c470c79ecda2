"""Data for the tests of gam, and a slow, obvious additive model to compare with."""

from dataclasses import replace

import numpy as np
import pandas as pd
import phenokit as pk

PHYLO = 'y ~ s(time) + te(step, species, bs=["mrf", "mrf"], k=[6, "full"])'


def as_in_r(fit):
    model = fit._estimation.model
    model = replace(model, specification=replace(model.specification, like_r=True))
    return replace(fit, _estimation=replace(fit._estimation, model=model))


def curves(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.random(n), rng.random(n), rng.integers(0, 12, n)
    eta = np.sin(6 * x) + 4 * (z - 0.5) ** 2 + rng.normal(0, 0.4, 12)[g]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": [f"g{i:02}" for i in g],
            "h": rng.choice(["a", "b", "c"], n),
            "w": rng.integers(1, 5, n),
            "eta": eta,
            "y": rng.normal(eta, 0.3),
            "count": rng.poisson(rng.gamma(4, np.exp(eta + 1) / 4)),
            "amount": rng.gamma(5, np.exp(eta) / 5),
            "binary": rng.random(n) < 1 / (1 + np.exp(-eta)),
        }
    )


def trends(species=10, times=20, seed=0, tree=None):
    tree = tree or pk.simulate_tree(species, seed=seed)
    data = pk.simulate_trends(tree, times, unobserved=[tree.tips[2]], forecast=2, seed=seed)
    data["count"] = np.round(np.exp(data["y"] + 1))
    return data, {"species": tree, "step": pk.random_walk(range(1, times + 1))}


def restricted_fit(x, y, penalties, lambdas):
    """The Gaussian REML criterion, the coefficients and their covariance."""
    penalty = sum(weight * part for weight, part in zip(lambdas, penalties, strict=True))
    rank = np.linalg.matrix_rank(sum(part / np.abs(part).max() for part in penalties))
    left, system = len(y) - x.shape[1] + rank, x.T @ x + penalty
    beta = np.linalg.solve(system, x.T @ y)
    scale = (np.square(y - x @ beta).sum() + beta @ penalty @ beta) / left
    volume = np.linalg.slogdet(system)[1] - np.log(np.linalg.eigvalsh(penalty)[-rank:]).sum()
    return (
        (left * (1 + np.log(2 * np.pi * scale)) + volume) / 2,
        beta,
        scale * np.linalg.inv(system),
    )
