"""Simulated breeding populations, and the mixed model by dense algebra."""

import numpy as np
import pandas as pd
import phenokit as pk
from scipy.linalg import block_diag

GENETIC = np.array([[1.0, 0.5, -0.3], [0.5, 0.8, 0.0], [-0.3, 0.0, 0.6]])
RESIDUAL = np.array([[0.8, 0.2, 0.1], [0.2, 1.0, -0.2], [0.1, -0.2, 0.7]])


def population(lines=120, markers=60, seed=0, gaps=0.0):
    """Records of the traits a, b and c, the kinship, and the true breeding values."""
    rng, ids = np.random.default_rng(seed), [f"L{i}" for i in range(lines)]
    counts = rng.binomial(2, rng.uniform(0.1, 0.9, markers), (lines, markers))
    kinship = pk.genomic_relationship(counts, ids=ids)
    spectrum, vectors = np.linalg.eigh(kinship)
    root = vectors * np.sqrt(spectrum.clip(0)) @ vectors.T
    truth = root @ rng.multivariate_normal(np.zeros(3), GENETIC, lines, method="cholesky")
    values = 5 + truth + rng.multivariate_normal(np.zeros(3), RESIDUAL, lines, method="cholesky")
    x, site = rng.normal(size=lines), np.resize(["north", "south"], lines)
    values += (0.5 * x + (site == "south"))[:, None]
    values[rng.random(values.shape) < gaps] = np.nan
    data = pd.DataFrame(values, pd.Index(ids, name="id"), list("abc")).assign(x=x, site=site)
    return data, kinship, pd.DataFrame(truth, data.index, list("abc"))


def dense(values, design, kinship, lines, genetic, residual, permanent=None, further=()):
    """The restricted log-likelihood; breeding values and fixed effects, each with errors.

    `further` pairs each other term's covariance among traits with that among records.
    """
    (n, traits), seen = values.shape, ~np.isnan(values.T.ravel())
    y, x = values.T.ravel()[seen], block_diag(*[design] * traits)[seen]
    x = x[:, x.any(axis=0)]
    v = np.kron(genetic, kinship[np.ix_(lines, lines)]) + np.kron(residual, np.eye(n))
    if permanent is not None:
        v += np.kron(permanent, lines[:, None] == lines)
    v += sum(np.kron(*pair) for pair in further)
    inverse = np.linalg.inv(v[np.ix_(seen, seen)])
    covariance = np.linalg.inv(x.T @ inverse @ x)
    fixed = covariance @ x.T @ inverse @ y
    p = inverse - inverse @ x @ covariance @ x.T @ inverse
    volumes = sum(np.linalg.slogdet(m)[1] for m in (inverse, covariance))
    loglik = -((len(y) - x.shape[1]) * np.log(2 * np.pi) - volumes + y @ p @ y) / 2
    cross = np.kron(genetic, kinship[:, lines])[:, seen]
    left = np.kron(np.diag(genetic), np.diag(kinship)) - (cross @ p * cross).sum(axis=1)
    by_line = [own.reshape(traits, -1).T for own in (cross @ p @ y, np.sqrt(left))]
    return loglik, *by_line, fixed, np.sqrt(np.diag(covariance))
