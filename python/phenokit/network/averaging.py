"""Networks averaged over bootstrap replicates, and over algorithms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError, listing, number_from, whole_number
from phenokit.network.result import Network
from phenokit.network.sample import Sample, read_sample
from phenokit.network.settings import ALGORITHMS, Marks, Search, algorithm_name, as_marks
from phenokit.runtime import distribute

if TYPE_CHECKING:
    import pandas as pd

MAX_REPLICATES = 10**7
CONSENSUS_RESTARTS = 20
DISTINCT_SHARE = 0.632
DIRECTED = 0.75
"""As undirected edges count half, above this most replicates that have an edge direct it so."""


@dataclass(frozen=True, eq=False, repr=False)
class AveragedNetwork(Network):
    """The edges that bootstrap replicates, or several algorithms, agree on.

    `edges` also has `strength`, the share of replicates with the edge, and `direction`, the share
    of those in which it points this way, an undirected edge counting half. An edge is `directed`
    if its direction exceeds 0.75.

    Attributes
    ----------
    networks : tuple of Network
        For a consensus, the networks that were compared. Its strengths and directions are their
        means, and an edge is directed if all that have it direct it alike.

    References
    ----------
    Friedman, N., Goldszmidt, M. and Wyner, A. (1999). Data analysis with Bayesian networks: a
    bootstrap approach. Proceedings of the 15th Conference on Uncertainty in Artificial
    Intelligence, 196-205.

    Scutari, M. and Nagarajan, R. (2013). Identifying significant edges in graphical models of
    molecular networks. Artificial Intelligence in Medicine 57, 207-217.
    """

    _strength: Floats
    _direction: Floats
    networks: tuple[Network, ...] = ()

    @property
    def strengths(self) -> pd.DataFrame:
        """`from to strength direction` for every ordered pair of traits, kept or not."""
        import pandas as pd

        starts, ends, columns = self._pairs(~np.eye(len(self._dag), dtype=bool))
        return pd.DataFrame(columns | {k: x[starts, ends] for k, x in self._support().items()})

    def at_threshold(self, threshold: float) -> AveragedNetwork:
        """The same replicates, keeping the edges whose strength exceeds another threshold."""
        if self.networks:
            if not all(isinstance(network, AveragedNetwork) for network in self.networks):
                raise InputError("only a consensus of bootstrapped networks has a threshold")
            again = [n.at_threshold(threshold) for n in self.networks if isinstance(n, type(self))]
            return _consensus(again, self.settings["agreement"])
        threshold = number_from("threshold", threshold, 0, 1)
        barred = as_marks(self._sample, self.settings["forbidden"], "forbidden")
        dag, pattern = _average(self._strength, self._direction, threshold, barred)
        settings = {**self.settings, "threshold": threshold}
        return replace(self, _dag=dag, _pattern=pattern, settings=settings)

    def _support(self) -> dict[str, Floats]:
        return {"strength": self._strength, "direction": self._direction}

    def _heading(self) -> str:
        if self.networks:
            return super()._heading()
        return f"{super()._heading()}\nEdges of strength above {self.settings['threshold']:g}"


def _assemble(
    kept: Marks, directed: Marks, strength: Floats, direction: Floats, barred: Marks
) -> tuple[Marks, Marks]:
    """A DAG and its pattern. An edge whose usual direction would close a cycle with stronger edges
    is turned round and left undirected, since the replicates do not doubt the edge itself; or is
    dropped, if that other direction is `barred`."""
    usual = (direction > direction.T) | np.triu(direction == direction.T)
    arcs = np.argwhere(kept & (directed | (usual & ~directed.T)))
    dag, pattern = np.zeros_like(kept), kept & ~directed.T
    leads = np.eye(len(kept), dtype=bool)
    for a, b in sorted(map(tuple, arcs), key=lambda x: (~directed[x], -strength[x], -direction[x])):
        if leads[b, a] and barred[b, a]:
            pattern[a, b] = False
            continue
        if leads[b, a]:
            pattern[b, a] = True
            a, b = b, a
        dag[a, b] = True
        leads[leads[:, a]] |= leads[b]
    return dag, pattern


def _average(
    strength: Floats, direction: Floats, threshold: float, barred: Marks
) -> tuple[Marks, Marks]:
    kept = (strength > threshold) | (strength == 1)
    return _assemble(kept, direction > DIRECTED, strength, direction, barred)


def _in_order_of_values(rows: Floats) -> Floats:
    order = np.argsort(rows[:, -1])
    has_ties = not np.diff(rows[order, -1]).all()
    return np.ascontiguousarray(rows[np.lexsort(rows.T) if has_ties else order])


def _replicates(source: Floats, rows: int, search: Search, start: int, stop: int) -> Floats:
    return _core.network_bootstrap(source, rows, search, start, stop)


def _tally(packed: Floats, traits: int) -> tuple[Floats, Floats]:
    """Strengths and directions, from the core's two bits for each pair in each replicate."""
    words, below = packed.astype(np.uint32), np.tril_indices(traits, -1)
    counts = np.zeros((2, words.shape[1], _core.NETWORK_PAIRS_PER_VALUE, 2))
    for place in range(_core.NETWORK_PAIRS_PER_VALUE):
        codes = words >> 2 * place & 3
        for way in (0, 1):
            counts[0, :, place, way] = np.count_nonzero(codes, axis=0)
            counts[1, :, place, way] = (codes == way + 1).sum(axis=0) + (codes == 3).sum(axis=0) / 2
    present, pointing = matrices = np.zeros((2, traits, traits))
    for matrix, own in zip(matrices, counts.reshape(2, -1, 2)[:, : len(below[0])], strict=True):
        matrix[below], matrix.T[below] = own.T
    return present / len(packed), pointing / np.maximum(present, 1)


def bootstrap_network(
    data: Any,
    algorithm: str = "tabu",
    *,
    replicates: int = 500,
    threshold: float = 0.5,
    score: str = "bic",
    prior: Mapping[str, float] | None = None,
    required: Any = None,
    forbidden: Any = None,
    max_parents: int | None = None,
    restarts: int = 0,
    alpha: float = 0.05,
    seed: int = 0,
) -> AveragedNetwork:
    """Learn a network from each of many resamples of the rows, and keep the edges that recur.

    For breeding values, a replicate is a posterior draw of their genetic covariance instead.

    Parameters
    ----------
    data, algorithm, score, prior, required, forbidden, max_parents, alpha
        As in `learn_network`.
    replicates : int
        The number of resamples.
    threshold : float
        Edges are kept if their strength exceeds this. The default keeps the same edges as
        Scutari and Nagarajan's estimated threshold.
    restarts : int
        For each replicate. None are made by default, because each replicate breaks ties in its own
        random order, so the strengths already average over local optima. A plain search often
        misses a collider, so 20 restarts settle more directions, at several times the cost.
    seed : int
        Seeds the resamples. The order of the rows and of the columns changes nothing.

    Notes
    -----
    **Differences from R.** bnlearn estimates the threshold by an inexact optimiser, which often
    drops the weakest edge above 0.5; we keep all strengths above 0.5, the exact solution. It draws
    an arrow wherever the direction exceeds 0.5, whereas `directed` needs 0.75. It drops an edge
    that would close a cycle; we keep it, undirected, unless its other direction is forbidden.
    """
    sample, values = read_sample(data)
    search = Search.of(
        sample,
        sample.rows if sample.uncertainty else round(DISTINCT_SHARE * sample.rows),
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
    replicates = whole_number("replicates", replicates, 1, MAX_REPLICATES)
    threshold = number_from("threshold", threshold, 0, 1)
    if sample.uncertainty:
        source = sample.uncertainty.draws
    else:
        source = _in_order_of_values(values[:, np.argsort(sample.shown)]) - sample.means
    packed = distribute(_replicates, replicates, source, sample.rows, search)
    strength, direction = _tally(packed, len(sample.names))
    return AveragedNetwork(
        sample,
        search.criterion,
        *_average(strength, direction, threshold, ~search.allowed),
        False,
        f"averaged over {replicates} bootstraps of {ALGORITHMS[search.algorithm]}",
        strength,
        direction,
        settings=search.settings(sample) | {"replicates": replicates, "threshold": threshold},
    )


def _check_same_data(first: Sample, other: Sample) -> None:
    if odd := sorted(set(first.names) ^ set(other.names)):
        raise InputError(f"the networks must have the same traits, but some lack {listing(odd)}")
    unit = np.outer(first.spreads, first.spreads) * first.rows
    if first.names != other.names or np.abs((first.scatter - other.scatter) / unit).max() > 1e-9:
        raise InputError("the networks were learnt from different data; learn all from one table")


def _consensus(networks: Sequence[Network], agreement: float) -> AveragedNetwork:
    first = networks[0]
    for network in networks:
        _check_same_data(first._sample, network._sample)
    marks = np.array([network._pattern for network in networks])
    joined = marks | marks.transpose(0, 2, 1)
    plain = {"strength": joined, "direction": marks / np.maximum(marks + 1.0 * marks.mT, 1)}
    strengths, directions = (
        np.array([n._support().get(name, own) for n, own in zip(networks, values, strict=True)])
        for name, values in plain.items()
    )
    strength = strengths.mean(axis=0)
    direction = (strengths * directions).mean(axis=0) / np.where(strength > 0, strength, 1)
    kept = joined.any(axis=0) & (joined.mean(axis=0) >= agreement)
    somewhere = marks.sum(axis=0) > 0
    dag, pattern = _assemble(kept, somewhere & ~somewhere.T, strength, direction, ~somewhere)
    share = "all" if agreement == 1 else f"at least {agreement:.0%}"
    names = [network.settings.get("algorithm", "given") for network in networks]
    return AveragedNetwork(
        first._sample,
        first._criterion,
        dag,
        pattern,
        False,
        f"as shared by {share} of {len(networks)} networks ({', '.join(names)})",
        strength,
        direction,
        tuple(networks),
        settings={"agreement": agreement, "networks": [n.settings for n in networks]},
    )


def consensus_network(
    data: Any, algorithms: Iterable[str] | None = None, *, agreement: float = 1.0, **options: Any
) -> AveragedNetwork:
    """The edges that several algorithms agree on.

    Parameters
    ----------
    data : table, or a list or dict of networks
        A table is bootstrapped with each algorithm. Networks, bootstrapped or not, are compared as
        they are, and must come from the same data.
    algorithms : list of str, optional
        By default hill climbing, tabu search, MMHC and RSMAX2.
    agreement : float
        The least share of the networks that must have an edge.
    **options
        Passed to `bootstrap_network`, such as `replicates`, `threshold` and `seed`. Here
        `restarts` is 20 by default, so that the weakest search does not hide clear directions.
    """
    agreement = number_from("agreement", agreement, 0, 1)
    if "algorithm" in options:
        raise InputError(
            'a consensus takes several algorithms, as in algorithms=["hc", "mmhc"]; '
            "for a single algorithm=, use bootstrap_network"
        )
    items = list(data.values()) if isinstance(data, Mapping) else data
    items = [items] if isinstance(items, Network) else items
    if isinstance(items, list | tuple) and any(isinstance(item, Network) for item in items):
        if not all(isinstance(item, Network) for item in items):
            raise InputError("give a table of traits, or a list of networks and nothing else")
        if unused := [*options, *(["algorithms"] if algorithms is not None else [])]:
            raise InputError(f"the networks are already learnt, so {listing(unused)} cannot apply")
        return _consensus(items, agreement)
    algorithms = ("hc", "tabu", "mmhc", "rsmax2") if algorithms is None else algorithms
    if isinstance(algorithms, str) or not (names := [*map(algorithm_name, algorithms)]):
        raise InputError('algorithms must be a list of names, such as ["tabu", "mmhc"]')
    options = {"restarts": CONSENSUS_RESTARTS} | options
    return _consensus([bootstrap_network(data, name, **options) for name in names], agreement)
