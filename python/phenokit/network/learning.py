"""One network, learnt from the data or given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError
from phenokit.network.result import Network
from phenokit.network.sample import read_sample
from phenokit.network.settings import ALGORITHMS, Criterion, Search, as_marks, check_acyclic


def learn_network(
    data: Any,
    algorithm: str = "tabu",
    *,
    score: str = "bic",
    prior: Mapping[str, float] | None = None,
    required: Any = None,
    forbidden: Any = None,
    max_parents: int | None = None,
    restarts: int = 2000,
    alpha: float = 0.05,
    seed: int = 0,
) -> Network:
    """Learn which traits depend directly on which, as a Gaussian Bayesian network.

    Parameters
    ----------
    data : frame, dict of columns, Dataset or array
        One column a trait. Rows must be independent: for breeding values, pass a fit's
        `decorrelated()`, whose uncertainty every algorithm allows for. Rows with a gap are dropped.
        The order of the columns changes nothing.
    algorithm : {"tabu", "hc", "mmhc", "rsmax2", "pc_stable", "exact"}
        `"hc"` is hill climbing. `"exact"` finds the best network of up to 22 traits.
    score : {"bic", "bge", "aic", "loglik"}
        What the search maximises. BGe depends on the traits' units.
    prior : dict, optional
        BGe's `mean_weight` (1 by default) and `df` (the number of traits plus 2).
    required, forbidden : list of (from, to), optional
        Arcs that must or must not occur. A pair required both ways may point either way.
    max_parents : int, optional
        The most parents of one trait.
    restarts : int
        How often a search starts again from a perturbed graph; 0 for one plain search.
    alpha : float
        The level of the tests of partial correlation in MMHC, RSMAX2 and PC-stable, and for
        breeding values in every algorithm.
    seed : int
        Seeds the perturbations.

    Examples
    --------
    >>> rain, sun, noise = np.random.default_rng(1).normal(size=(3, 200))
    >>> network = learn_network({"rain": rain, "sun": sun, "crop": rain + sun + noise})
    >>> network.parents["crop"]
    ('rain', 'sun')
    """
    sample, _ = read_sample(data)
    search = Search.of(
        sample,
        sample.rows,
        algorithm,
        score=score,
        prior=prior,
        required=required,
        forbidden=forbidden,
        max_parents=max_parents,
        restarts=restarts,
        alpha=alpha,
        seed=seed,
    )
    dag, pattern = _core.network_learn(sample.scatter, sample.rows, search)
    equivalent = search.algorithm != "pc_stable" or np.array_equal(
        pattern, _core.network_class(dag, search.allowed)
    )
    origin = f"by {ALGORITHMS[search.algorithm]}"
    settings = search.settings(sample)
    return Network(sample, search.criterion, dag, pattern, equivalent, origin, settings=settings)


def fit_network(
    edges: Any,
    data: Any,
    *,
    causal: bool = False,
    score: str = "bic",
    prior: Mapping[str, float] | None = None,
) -> Network:
    """Fit and score a network whose arcs are given.

    Parameters
    ----------
    edges : list of (from, to), or a frame with those columns
        The arcs, without a cycle.
    data, score, prior
        As in `learn_network`.
    causal : bool
        Whether the directions are known from outside the data. Otherwise those that an
        equivalent network reverses count as undetermined.
    """
    sample, _ = read_sample(data)
    criterion, dag = Criterion.of(sample, score, prior), as_marks(sample, edges, "edges")
    check_acyclic(sample, dag, "the edges")
    if (counts := dag.sum(axis=0)).max() > sample.rows - 2:
        raise InputError(
            f"{sample.names[counts.argmax()]!r} has {counts.max()} parents, too many for "
            f"{sample.rows} rows; remove some"
        )
    pattern = dag if causal else _core.network_class(dag, np.ones_like(dag))
    settings = {"score": criterion.name, "prior": criterion.prior, "causal": causal}
    return Network(sample, criterion, dag, pattern, True, "as given", settings=settings)
