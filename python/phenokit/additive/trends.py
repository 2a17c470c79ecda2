"""Simulated trends whose shapes follow a phylogeny."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import as_floats, match_ids
from phenokit.errors import InputError, check_seed, whole_number
from phenokit.family import generator
from phenokit.tree import Tree, check_tree

if TYPE_CHECKING:
    import pandas as pd

MAX_TIMES, MAX_ROWS = 5000, 50_000_000


def _standardised(values: Any) -> Any:
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)


def simulate_trends(
    tree: Tree,
    n_times: int = 50,
    *,
    unobserved: Sequence[Any] = (),
    forecast: int = 0,
    noise: float = 0.35,
    shared: tuple[float, float] = (1, 8),
    heritable: tuple[float, float] = (2, 20),
    seed: int = 0,
) -> pd.DataFrame:
    """A time series for each tip, more alike the closer the tips are related.

    A species' trend is one shared Gaussian process, plus two others weighted by traits that have
    evolved by Brownian motion. It is then scaled to mean 0 and standard deviation 1.

    Parameters
    ----------
    tree : Tree
    n_times : int
    unobserved : list of str
        Species that get no `y`.
    forecast : int
        The number of last times that get no `y`.
    noise : float
        The standard deviation of the observations round the trend.
    shared, heritable : (float, float)
        The standard deviation and the length scale of the squared-exponential processes.
    seed : int
        Its random numbers are its own, so traits from `tree.simulate` with the same seed are
        unrelated to the trends.

    Returns
    -------
    DataFrame
        `species`, `time` from 1, its copy `step`, the trend `truth`, the observations `y_all`,
        and `y`, which is those with the hidden ones missing.

    Examples
    --------
    >>> tree = Tree.from_newick("((a:1,b:1):2,c:3);")
    >>> int(simulate_trends(tree, 10, unobserved=["b"], forecast=2)["y"].count())
    16
    """
    import pandas as pd

    tips = check_tree(tree).tips
    n = whole_number("n_times", n_times, 3, min(MAX_TIMES, MAX_ROWS // len(tips)))
    forecast, seed = (
        whole_number("forecast", forecast, 0, n - 1),
        check_seed(seed),
    )
    names = [unobserved] if isinstance(unobserved, str) else list(unobserved)
    hidden = match_ids(names, tips, ("unobserved", "the tree"), remedy="Name tips of the tree.")
    settings = [as_floats(x, "a process") for x in (shared, heritable, heritable)]
    valid = all(x.shape == (2,) and np.isfinite(x).all() and x[0] >= 0 < x[1] for x in settings)
    if not (
        valid
        and settings[0][0] + settings[1][0] > 0
        and 0 <= float(as_floats(noise, "noise")) < np.inf
    ):
        raise InputError(
            "shared and heritable each need a standard deviation and a positive length scale, and "
            "no standard deviation, nor noise, may be negative"
        )
    random, times = generator(seed, "trends"), np.arange(1, n + 1)
    curves = []
    for spread, length in settings:
        kernel = np.exp(-0.5 * ((times - times[:, None]) / length) ** 2) + 1e-9 * np.eye(n)
        curves.append(spread * linalg.cholesky(kernel) @ random.standard_normal(n))
    # With `seed` itself, a user's own `tree.simulate` would repeat the traits behind the trends.
    traits = _standardised(tree.simulate(2, seed=int(random.integers(2**63))).to_numpy())
    truth = _standardised(curves[0][:, None] + np.transpose(curves[1:]) @ traits.T).T
    noisy = truth + random.normal(0, noise, truth.shape)
    y = noisy.copy()
    y[hidden] = y[:, n - forecast :] = np.nan
    time = np.tile(times, len(tips))
    columns = {"species": np.repeat(np.array(tips, object), n), "time": time, "step": time}
    return pd.DataFrame(columns | {"truth": truth.ravel(), "y_all": noisy.ravel(), "y": y.ravel()})
