"""Series and fields with a known truth, and their models by dense algebra."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist


def matern(a, b, length, smoothness=0.5):
    d = cdist(a, b) / length
    if np.isinf(smoothness):
        return np.exp(-d * d / 2)
    d = d * np.sqrt(2 * smoothness)
    return np.exp(-d) * {0.5: 1, 1.5: 1 + d, 2.5: 1 + d + d * d / 3}[smoothness]


def same(a, b):
    return np.asarray(a, object)[:, None] == np.asarray(b, object)


def correlation(given, estimates, a, b=None):
    """Between two tables' rows. The nugget is there only if they are one table."""
    own, b = b is None, a if b is None else b
    total = np.zeros((len(a), len(b)))
    for level in a[given.by].unique() if given.by else [None]:
        suffix, axes = f"[{level}]" if given.by else "", list(given.axes)
        if given.kind == "matern":
            part = matern(a[axes], b[axes], estimates[f"range{suffix}"], given.smoothness)
        else:
            gaps = (np.abs(a[x].to_numpy()[:, None] - b[x].to_numpy()) for x in axes)
            each = (
                estimates[f"correlation({x}){suffix}"] ** gap
                for x, gap in zip(axes, gaps, strict=True)
            )
            part = np.prod(list(each), axis=0)
        for name in given.blocks:
            part = part * same(a[name], b[name])
        nugget = estimates.get(f"nugget{suffix}", 0)
        part = (1 - nugget) * part + (nugget * np.eye(len(a)) if own else 0)
        total += part * ((a[given.by] == level).to_numpy()[:, None] if given.by else 1)
    return total


def gls(y, x, covariance, reml):
    """The log-likelihood, the coefficients and their covariance."""
    inverse = np.linalg.inv(covariance)
    information = x.T @ inverse @ x
    beta = np.linalg.solve(information, x.T @ inverse @ y)
    left = y - x @ beta
    deviance = np.linalg.slogdet(covariance)[1] + left @ inverse @ left
    deviance += (len(y) - reml * x.shape[1]) * np.log(2 * np.pi)
    deviance += reml * np.linalg.slogdet(information)[1]
    return -deviance / 2, beta, np.linalg.inv(information)


def autoregression(rng, shape, rho):
    """Stationary along the second axis, with a variance of one."""
    noise = rng.normal(size=shape)
    for t in range(1, shape[1]):
        noise[:, t] = rho * noise[:, t - 1] + np.sqrt(1 - rho**2) * noise[:, t]
    return noise


def series(seed, sites=12, years=12, rho=0.6, nugget=0.0, kept=1.0):
    """In shuffled rows, with no trend. `day` is an irregular time."""
    rng = np.random.default_rng(seed)
    site, year = np.divmod(np.arange(sites * years), years)
    noise = np.sqrt(1 - nugget) * autoregression(rng, (sites, years), rho).ravel()
    noise += np.sqrt(nugget) * rng.normal(size=len(site))
    x = rng.normal(size=len(site))
    mean = 1 + 0.5 * x + rng.normal(0, 0.7, sites)[site]
    table = {
        "site": [f"s{i}" for i in site],
        "year": 2000 + year,
        "day": 365 * (year + rng.uniform(-0.4, 0.4, len(site))),
        "arm": np.array(["a", "b"])[site % 2],
        "observer": rng.choice(list("pqrst"), len(site)),
        "x": x,
        "w": rng.uniform(0.5, 2, len(site)),
        "noise": noise,
        "y": mean + noise,
        "count": rng.poisson(np.exp(mean + 0.6 * noise)),
    }
    return pd.DataFrame(table).sample(frac=kept, random_state=seed).reset_index(drop=True)


def field(seed, sites=90, length=0.25, smoothness=0.5, nugget=0.2):
    """`wide` is a covariate that varies as slowly as the field, and has no effect."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(size=(sites, 2))
    root = np.linalg.cholesky(matern(points, points, length, smoothness) + 1e-9 * np.eye(sites))
    process, wide = (root @ rng.normal(size=(sites, 2))).T
    x, noise = rng.normal(size=(2, sites))
    noise = np.sqrt(1 - nugget) * process + np.sqrt(nugget) * noise
    table = {"east": points[:, 0], "north": points[:, 1], "x": x, "wide": wide}
    table |= {"observer": rng.choice(list("pqrst"), sites), "y": 1 + 0.5 * x + noise}
    return pd.DataFrame(table | {"count": rng.poisson(np.exp(1 + 0.3 * x + 0.6 * process))})


def trial(seed, rows=9, columns=8, kept=1.0):
    """Two fields of plots, with lines in them."""
    rng = np.random.default_rng(seed)
    place, row, column = np.indices((2, rows, columns)).reshape(3, -1)
    noise = autoregression(rng, (2, rows, columns), 0.6)
    for j in range(1, columns):
        noise[:, :, j] = 0.4 * noise[:, :, j - 1] + np.sqrt(1 - 0.16) * noise[:, :, j]
    line, x = rng.permutation(len(row)) % 24, rng.normal(size=len(row))
    y = x + rng.normal(size=24)[line] + noise.ravel() + rng.normal(0, 0.3, len(row))
    table = {"place": np.array(["A", "B"])[place], "row": row, "column": column, "x": x, "y": y}
    table["line"] = [f"g{i}" for i in line]
    return pd.DataFrame(table).sample(frac=kept, random_state=seed).reset_index(drop=True)
