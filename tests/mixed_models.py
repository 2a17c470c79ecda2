"""Simulated grouped data, and the mixed model by its definition, with dense matrices."""

from types import SimpleNamespace

import numpy as np
import pandas as pd


def grouped(seed=0, subjects=12, items=5, keep=0.8):
    """Subjects within sites, crossed with items, with random intercepts and slopes."""
    rng = np.random.default_rng(seed)
    subject, item = np.divmod(np.arange(subjects * items * 2) // 2, items)
    x = rng.normal(size=len(subject))
    y = 3 + 0.5 * x + rng.normal(size=len(x)) + rng.normal(size=items)[item]
    y += rng.normal(size=subjects)[subject] + 0.7 * rng.normal(size=subjects)[subject] * x
    y += rng.normal(size=subjects)[subject // 3]
    table = {
        "y": y,
        "x": x,
        "w": rng.uniform(0.5, 4, len(x)),
        "arm": np.where(subject % 2, "a", "b"),
    }
    names = {"subject": subject, "item": item, "site": subject // 3}
    table |= {name: [f"{name}{i:02}" for i in codes] for name, codes in names.items()}
    table = pd.DataFrame(table, [f"row{i}" for i in range(len(x))])
    return table[rng.random(len(x)) < keep]


def repeated(seed=0, subjects=20, times=4, variables=6, slope_sd=0.0):
    """A balanced design, whose response variables differ in their subject variance."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * times), times)
    y = rng.normal(size=(len(time), variables)) + 0.1 * time[:, None]
    y += (rng.normal(size=(subjects, variables)) * np.geomspace(0.5, 3, variables))[subject]
    y += slope_sd * rng.normal(size=(subjects, variables))[subject] * time[:, None]
    arm = np.where(subject % 2, "a", "b")
    return {"Y": y, "time": time * 1.0, "subject": subject, "arm": arm}


def random_design(data, group, effects, levels):
    indicators = (data[group].to_numpy()[:, None] == np.array(levels)).astype(float)
    columns = np.column_stack(
        [np.ones(len(data)) if x == "(Intercept)" else data[x] for x in effects]
    )
    return (indicators[:, :, None] * columns[:, None]).reshape(len(data), -1)


def by_definition(fit, data, x, *, weights=1.0, known=None, covariances=None, sigma=None):
    """The likelihood, GLS and BLUPs at the fit's variances, or at others."""
    from scipy.linalg import block_diag

    covariances, sigma = covariances or fit.covariances, sigma or fit.sigma
    designs, blocks = [], []
    for group, covariance in covariances.items():
        levels = fit.random_effects[group].index
        among = (
            known[group].loc[levels, levels] if known and group in known else np.eye(len(levels))
        )
        designs.append(random_design(data, group, covariance.index, levels))
        blocks.append(np.kron(among, covariance))
    z, g, y = np.hstack(designs), block_diag(*blocks), data["y"].to_numpy()
    v = z @ g @ z.T + np.diag(sigma**2 / np.broadcast_to(weights, len(y)))
    inverse = np.linalg.inv(v)
    vcov = np.linalg.inv(x.T @ inverse @ x)
    beta = vcov @ x.T @ inverse @ y
    r = y - x @ beta
    deviance = np.linalg.slogdet(v)[1] + r @ inverse @ r + len(y) * np.log(2 * np.pi)
    if fit.reml:
        deviance -= np.linalg.slogdet(vcov)[1] + x.shape[1] * np.log(2 * np.pi)
    gain = g @ z.T @ inverse
    return SimpleNamespace(
        loglik=-deviance / 2,
        beta=beta,
        vcov=vcov,
        blups=gain @ r,
        conditional=g - gain @ z @ g,
        gain=gain,
        z=z,
    )
