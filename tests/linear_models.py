"""Slow, obvious definitions of the linear-model tests, and the data sets that check them."""

import numpy as np
import pandas as pd
import phenokit as pk
from numpy.testing import assert_allclose
from reference import morphometrics

LIKE_R = pk.Permutations(like_r=True)


def like_r(n=999, **settings):
    return pk.Permutations(n, like_r=True, **settings)


def hat(x):
    return x @ np.linalg.pinv(x, rcond=1e-10) if x.size else np.zeros((len(x), len(x)))


def inverse_root(cov):
    values, vectors = np.linalg.eigh(cov)
    return vectors / np.sqrt(values) @ vectors.T


def permuted_data(y, null, draws):
    fitted = hat(null) @ y
    return [fitted + (y - fitted)[rows] for rows in draws]


def slow_f(y, reduced, full, complete, draws, null=None):
    """SS and F in each draw, by refitting every model."""
    effect, residual = hat(full) - hat(reduced), np.eye(len(y)) - hat(complete)
    samples = permuted_data(y, reduced if null is None else null, draws)
    ss = np.array([np.sum((effect @ sample) ** 2) for sample in samples])
    rss = np.array([np.sum((residual @ sample) ** 2) for sample in samples])
    return ss, (ss / np.trace(effect)) / (rss / np.trace(residual))


def simulated(n=40, p=5, levels=3, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.permutation(np.arange(n) % levels)
    b = rng.permutation(np.arange(n) % 2)
    x = rng.normal(size=n)
    y = rng.normal(size=(n, p)) + np.outer(x, rng.normal(size=p)) + rng.normal(size=(levels, p))[a]
    labels = np.array([f"g{level:02}" for level in range(levels)])
    return {"y": y, "x": x, "z": rng.normal(size=n), "a": labels[a], "b": np.array(["F", "M"])[b]}


def random_covariance(n, seed=0):
    root = np.random.default_rng(seed).normal(size=(n, 2 * n))
    return root @ root.T / n


def table(name):
    return pd.read_csv(morphometrics(f"{name}.csv"), index_col="id")


def landmarks(name):
    return pk.read_landmarks(morphometrics(f"{name}.tps"))


def flat(name):
    coords = landmarks(name).coords
    return coords.reshape(len(coords), -1)


def dataset(name, **matrices):
    frame = table(name)
    return pk.Dataset({**{column: frame[column] for column in frame}, **matrices})


def snakes():
    return dataset("snakeHS", Y=table("snakeHS").filter(like="RW").to_numpy())


def assert_table(ours, theirs, skip=(), rtol=1e-8):
    """Compare an ANOVA table with a reference one, row by row in order."""
    names = {"Df": "df", "SS": "ss", "MS": "ms", "Rsq": "r2", "F": "f", "SNR": "snr", "P": "p"}
    assert len(ours) == len(theirs)
    for (term, row), expected in zip(ours.iterrows(), theirs.values(), strict=True):
        for name, column in names.items():
            if expected.get(name) is not None and not (term in skip and name == "P"):
                assert_allclose(row[column], expected[name], rtol=rtol, err_msg=f"{term} {name}")
        if expected.get("Z") is not None and term not in skip:
            assert_allclose(row["z"], expected["Z"], atol=1e-3, err_msg=term)


def assert_test(row, null, expected, rtol=1e-8):
    assert_allclose(row["statistic"], expected["observed"], rtol=rtol)
    assert_allclose(np.asarray(null)[1:6], expected["random"], rtol=rtol)
    assert_allclose(row["p"], expected["P"])
    assert_allclose(row["z"], expected["Z"], atol=1e-3)
