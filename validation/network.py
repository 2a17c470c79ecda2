"""Networks: false edges, recovery of a known graph, and the coverage of predicted effects."""

from functools import partial

import numpy as np
import phenokit as pk

from validation.harness import Section, Study, markdown_table, replicate

SETS, TRAITS = 100, 12
LEARNERS = {
    "hc, no restarts": partial(pk.learn_network, algorithm="hc", restarts=0),
    "tabu, no restarts": partial(pk.learn_network, algorithm="tabu", restarts=0),
    "tabu": pk.learn_network,
    "exact": partial(pk.learn_network, algorithm="exact"),
    "mmhc": partial(pk.learn_network, algorithm="mmhc", restarts=200),
    "rsmax2": partial(pk.learn_network, algorithm="rsmax2", restarts=200),
    "pc_stable": partial(pk.learn_network, algorithm="pc_stable"),
    "100 bootstraps of tabu": partial(pk.bootstrap_network, replicates=100),
}


def chain(rng: np.random.Generator, effect: bool, _: pk.Permutations) -> dict[str, float]:
    a, b, c = rng.normal(size=(3, 100))
    b += a
    c += b + 0.4 * effect * a
    found = {}
    for algorithm in ("pc_stable", "exact"):
        network = pk.learn_network(
            {"a": a, "b": b, "c": c}, algorithm, required=[("a", "b"), ("b", "c")]
        )
        found[f"an edge, by {algorithm}"] = float("a" not in network.parents["c"])
    return found


def _pairs(network: pk.Network, directed: bool) -> set:
    edges = network.edges
    arcs = zip(edges["from"], edges["to"], edges["directed"], strict=True)
    return {(a, b) for a, b, sure in arcs if sure} if directed else {frozenset(x[:2]) for x in arcs}


def recovered(rng: np.random.Generator) -> list[list[float]]:
    slopes = np.triu(rng.random((TRAITS, TRAITS)) < 3 / TRAITS, 1) * rng.uniform(
        0.3, 0.8, (TRAITS, TRAITS)
    )
    slopes *= rng.choice([-1, 1], slopes.shape)
    x = rng.normal(size=(400, TRAITS)) @ np.linalg.inv(np.eye(TRAITS) - slopes)
    truth = pk.fit_network(np.argwhere(slopes), x, causal=True)
    edges, arcs = _pairs(truth, False), _pairs(truth, True)
    networks = {name: learn(x) for name, learn in LEARNERS.items()}
    rows = []
    for network in networks.values():
        found, directed = _pairs(network, False), _pairs(network, True)
        best = network.score > networks["exact"].score - 1e-6
        counts = [found & edges, edges, found - edges, found, directed - arcs, directed]
        rows.append([*map(len, counts), best])
    return rows


def covered(rng: np.random.Generator) -> list[bool]:
    a, b, c = rng.normal(size=(3, 100))
    b += 0.8 * a
    c += 0.7 * b - 0.3 * a
    network = pk.fit_network(
        [("a", "b"), ("b", "c"), ("a", "c")], {"a": a, "b": b, "c": c}, causal=True
    )
    effects = [network.intervene("a"), network.intervene("b", how="select")]
    truths = [0.8 * 0.7 - 0.3, 0.7 - 0.3 * 0.8 / 1.64]
    rows = [effect.table.loc["c"] for effect in effects]
    return [
        abs(r["change"] - truth) < 1.96 * r["se"] for r, truth in zip(rows, truths, strict=True)
    ]


def recovery() -> str:
    totals = np.sum(replicate(recovered, "network recovery", SETS), axis=0)
    rows = [
        [name, *(f"{x:.1%}" for x in own[0:6:2] / own[1:6:2]), f"{own[6] / SETS:.0%}"]
        for name, own in zip(LEARNERS, totals, strict=True)
    ]
    header = ["Search", "True edges found", "Found edges false", "Directed edges wrong", "Best BIC"]
    setting, selecting = np.mean(replicate(covered, "network effects", 1000), axis=0)
    return (
        f"{SETS} random networks of {TRAITS} traits and about 16 edges, each with 400 rows. "
        "A directed edge is wrong if it is false or reversed.\n\n"
        + markdown_table(header, rows)
        + "\n\nOn 1,000 sets of 100 rows with the graph known, 95% intervals of `intervene` "
        f"covered the effect of setting a trait in {setting:.1%}, and of selecting on one in "
        f"{selecting:.1%}."
    )


SECTION = Section(
    "Networks",
    "A chain of three traits in 100 rows, with or without an edge from the first to the last. BIC "
    "is no test, but at this size it amounts to one at about 3.5%.",
    [Study("a chain", chain)],
    recovery,
)
