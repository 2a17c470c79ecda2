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
        "hc" is hill climbing: it makes the best addition, deletion or reversal until none gains.
        "tabu" goes on through worse graphs, avoids the last 10, and stops after 10 steps without a
        new best. "mmhc" and "rsmax2" climb within the skeleton of MMPC or of semi-interleaved
        HITON-PC. "pc_stable" uses tests of independence alone. "exact" finds the best of all
        networks of up to 22 traits; its time and memory double with each trait.
    score : {"bic", "bge", "aic", "loglik"}
        What the search maximises. The log-likelihood is taken at the unbiased residual variances;
        BIC subtracts ln(n)/2 for each parameter, and AIC subtracts 1. BGe is a marginal likelihood
        that depends on the units, so standardise traits that are not comparable.
    prior : dict, optional
        BGe's `mean_weight` (1 by default) and `df` (the number of traits plus 2).
    required, forbidden : list of (from, to), optional
        Arcs that must or must not occur. A pair required both ways may point either way, and a pair
        forbidden both ways is absent. Directions that follow from these count as determined.
    max_parents : int, optional
        The most parents of one trait. With fewer rows than traits, set this or use an algorithm
        with tests.
    restarts : int
        How often the first four algorithms start again from a graph that is perturbed around one
        trait; 0 for one plain search.
    alpha : float
        The level of the tests of partial correlation in MMHC, RSMAX2 and PC-stable, and for
        breeding values in every algorithm.
    seed : int
        Seeds the perturbations.

    Notes
    -----
    There may be 2,000 traits. A column `id` is never a trait, nor are saved row numbers such as
    `Unnamed: 0`, and any other column that seems to number the rows is refused. Repeated ids give a
    warning. A constant trait, or one that is a linear combination of others, is an error. Ties are
    broken by the traits' correlations, so the columns' names and order do not matter.

    Tests are t tests of partial correlation. They condition on every subset of a trait's candidate
    neighbours, if there are up to 16. Beyond that they use the smaller subsets, at most 65,536,
    which can leave extra edges. Among the smallest sets that separate two traits, PC-stable keeps
    the one with the greatest P. Where colliders conflict, the one with the stronger evidence wins.

    **Differences from R.** bnlearn's result can depend on the order of the columns, and it refuses
    integer columns. Where colliders conflict in PC-stable, we keep the one with the stronger
    evidence.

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
