"""Networks. Unless restarts are named, searches are plain, as bnlearn's are."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, R

AS_FRAME = "d <- as.data.frame(x)"
BOOTSTRAPS_IN_R = 50


def traits(rows: int, count: int) -> Inputs:
    """A random DAG with an average of two parents a trait."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, count))
    for trait in range(1, count):
        parents = np.flatnonzero(rng.random(trait) < 4 / count)
        slopes = rng.choice([-1, 1], len(parents)) * rng.uniform(0.3, 0.8, len(parents))
        x[:, trait] += x[:, parents] @ slopes
    return {"x": x[:, rng.permutation(count)]}


def learn(algorithm: str, options: dict[str, Any], inputs: Inputs) -> float:
    return pk.learn_network(inputs["x"], algorithm, **options).score


def bootstrap(inputs: Inputs) -> float:
    return pk.bootstrap_network(inputs["x"], "tabu", replicates=500).strengths["strength"].sum()


def _large_search(name: str, algorithm: str, size: tuple[int, int], target: float) -> Method:
    # Searches end on different local optima, and PC's graph need not have a score.
    peer = R(f"score({algorithm}(d), d)", AS_FRAME, ("bnlearn",))
    ours = partial(learn, algorithm, {"restarts": 0})
    return large(name, partial(traits, *size), ours, {"bnlearn": peer}, {"bnlearn": target}, 0.01)


def pc_edges(inputs: Inputs) -> int:
    return len(pk.learn_network(inputs["x"], "pc_stable").edges)


ABOUT, ROWS, REPLICATES, R_REPLICATES = "n × 20", (100, 1000), 500, 3
twenty = partial(traits, count=20)
CHAIN = "g <- empty.graph(names(d)); arcs(g) <- cbind(names(d)[-ncol(d)], names(d)[-1])"


def bnlearn(code: str, setup: str = "", scale: float = 1) -> dict[str, R]:
    return {"bnlearn": R(code, f"{AS_FRAME}; {setup}", ("bnlearn",), scale)}


def _search(algorithm: str) -> Method:
    ours, peer = partial(learn, algorithm, {"restarts": 0}), bnlearn(f"score({algorithm}(d), d)")
    # Searches end on different local optima.
    return Method(f"learn_network.{algorithm}", ABOUT, ROWS, twenty, ours, peer, 0.05)


def _bootstraps(*algorithms: str) -> dict[str, R]:
    calls = (f"boot.strength(d, R = {R_REPLICATES}, algorithm = '{own}')" for own in algorithms)
    return bnlearn(f"{'; '.join(calls)}; 0", scale=REPLICATES / R_REPLICATES)


def chain(inputs: Inputs) -> pk.Network:
    edges = [(trait, trait + 1) for trait in range(inputs["x"].shape[1] - 1)]
    return pk.fit_network(edges, inputs["x"], causal=True)


def with_chain(n: int) -> Inputs:
    inputs = traits(1000, n)
    return {**inputs, "network": chain(inputs)}


def intervene(inputs: Inputs) -> Any:
    # A copy has not yet fitted its regressions.
    return replace(inputs["network"]).intervene("0", 5).table["after"]


METHODS = [
    *map(_search, ("hc", "tabu", "mmhc", "rsmax2")),
    Method(
        "learn_network.pc_stable",
        ABOUT,
        ROWS,
        twenty,
        pc_edges,
        bnlearn("narcs(pc.stable(d))"),
        None,
    ),
    Method(
        "learn_network.restarts",
        "n × 20, 2,000 restarts",
        ROWS,
        twenty,
        partial(learn, "hc", {}),
        bnlearn("score(hc(d, restart = 20), d)", scale=100),
        0.05,
    ),
    Method(
        "learn_network.traits",
        "2,000 × n",
        (10, 30),
        partial(traits, 2000),
        partial(learn, "tabu", {"restarts": 0}),
        bnlearn("score(tabu(d), d)"),
        0.05,
        order=3,
    ),
    Method(
        "learn_network.exact",
        "n × 15",
        ROWS,
        partial(traits, count=15),
        partial(learn, "exact", {}),
    ),
    Method(
        "bootstrap_network",
        f"n × 20, {REPLICATES} of tabu",
        ROWS,
        twenty,
        bootstrap,
        _bootstraps("tabu"),
        None,
    ),
    Method(
        "consensus_network",
        f"n × 12, {REPLICATES} of 4 searches",
        ROWS,
        partial(traits, count=12),
        lambda inputs: len(pk.consensus_network(inputs["x"]).edges),
        _bootstraps("hc", "tabu", "mmhc", "rsmax2"),
        None,
    ),
    Method(
        "fit_network",
        ABOUT,
        ROWS,
        twenty,
        lambda inputs: np.sort(chain(inputs).edges["coefficient"]),
        bnlearn("sort(sapply(coef(bn.fit(g, d))[-1], `[`, 2))", CHAIN),
    ),
    Method(
        "fit_network.intervene",
        "1,000 × n",
        (10, 30),
        with_chain,
        intervene,
        bnlearn("gbn2mvnorm(mutilated(bn.fit(g, d), list(V1 = 5)))$mu", CHAIN),
        order=3,
    ),
]
METHODS += [
    _large_search("network-hc", "hc", (2000, 50), 50),
    _large_search("network-tabu", "tabu", (2000, 50), 50),
    _large_search("network-mmhc", "mmhc", (2000, 50), 2),
    _large_search("network-rsmax2", "rsmax2", (2000, 50), 2),
    large(
        "network-pc",
        partial(traits, 2000, 50),
        pc_edges,
        {"bnlearn": R("narcs(pc.stable(d))", AS_FRAME, ("bnlearn",))},
        {"bnlearn": 2},
        0.02,
    ),
    large(
        "network-bootstrap",
        partial(traits, 413, 20),
        bootstrap,
        {
            "bnlearn": R(
                f"sum(boot.strength(d, R = {BOOTSTRAPS_IN_R}, algorithm = 'tabu')$strength)",
                AS_FRAME,
                ("bnlearn",),
                500 / BOOTSTRAPS_IN_R,
            )
        },
        {"bnlearn": 100},
        0.05,
    ),
    large("network-restarts", partial(traits, 2000, 50), partial(learn, "tabu", {})),
    large("network-500-traits", partial(traits, 2000, 500), partial(learn, "tabu", {})),
    large("network-exact", partial(traits, 413, 20), partial(learn, "exact", {})),
]
