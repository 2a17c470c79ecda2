from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import networks as slow
import numpy as np
import phenokit as pk
import pytest
from networks import arcs_of, random_data, simulate, skeleton
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from phenokit import _core

ARCS = {("a", "c"): 0.8, ("b", "c"): -0.7, ("c", "d"): 0.6, ("a", "e"): 0.9}


def test_strengths_count_the_networks_of_the_resamples():
    data = random_data(7, 60, seed=4)
    averaged = pk.bootstrap_network(data, "exact", replicates=30, seed=3)
    ordered = data.sort_values(averaged._sample.names[-1])
    draws = _core.Schedule(np.arange(60), [60], 30, 3, False, "bootstrap").draws()[1:].astype(int)
    present, pointing = Counter(), Counter()
    for rows in draws:
        arcs = arcs_of(pk.learn_network(ordered.iloc[rows].to_dict("list"), "exact").cpdag)
        present.update(skeleton(arcs))
        pointing.update({(a, b): 0.5 if (b, a) in arcs else 1 for a, b in arcs})
    assert len(averaged.strengths) == 42
    for a, b, strength, direction in averaged.strengths.itertuples(index=False):
        count = present[frozenset((a, b))]
        assert_allclose([strength, direction], [count / 30, pointing[a, b] / max(count, 1)])
    for threshold in (0, 0.5, 0.9):
        arcs = arcs_of(averaged.at_threshold(threshold).edges)
        assert skeleton(arcs) == {edge for edge, n in present.items() if n / 30 > threshold}
        assert slow.is_acyclic(arcs)


@pytest.mark.parametrize("algorithm", ["hc", "tabu", "mmhc", "rsmax2", "pc_stable"])
def test_only_the_seed_changes_the_strengths(algorithm):
    data, options = random_data(8, 70, seed=1), {"algorithm": algorithm, "replicates": 40}
    expected = pk.bootstrap_network(data, **options).strengths
    with pk.options(threads=1):
        assert_frame_equal(
            pk.bootstrap_network(data.iloc[::-1, ::-1], **options).strengths, expected
        )
    assert not pk.bootstrap_network(data, seed=1, **options).strengths.equals(expected)


def test_a_trait_that_is_constant_in_some_resamples():
    data = simulate(ARCS, "abcde", 60).assign(rare=np.eye(60)[0])
    data.loc[0, "d"] += 30
    strengths = pk.bootstrap_network(data, "hc").strengths.set_index(["from", "to"])["strength"]
    assert strengths["rare", "d"] == pytest.approx(0.635, abs=0.07)


def test_consensus_keeps_what_all_share():
    data = simulate(ARCS, "abcdef", seed=2)
    consensus = pk.consensus_network(data, replicates=100, threshold=0.85)
    assert arcs_of(consensus.cpdag) == {*ARCS, ("e", "a")}
    assert_frame_equal(pk.consensus_network(consensus.networks).edges, consensus.edges)
    assert len(consensus.at_threshold(0).edges) > 4
    assert "hc, tabu, mmhc, rsmax2" in repr(consensus)
    assert consensus.intervene("a").undetermined == ("e",)
    assert len(consensus.plot(labels="strength").texts) == 10

    given = [
        [("a", "c"), ("c", "d"), ("a", "e")],
        [("a", "c"), ("d", "c")],
        [("a", "c"), ("c", "d")],
    ]
    networks = [pk.fit_network(arcs, data, causal=True) for arcs in given]
    edges = pk.consensus_network(networks).edges
    assert edges[["from", "to", "directed"]].to_numpy().tolist() == [
        ["a", "c", True],
        ["c", "d", False],
    ]
    assert_allclose(edges["direction"], [1, 2 / 3])
    assert len(pk.consensus_network(networks, agreement=0.3).edges) == 3


def test_bad_requests():
    data = simulate(ARCS, "abcde", 100)
    network = pk.learn_network(data)
    for call, message in [
        (lambda: pk.bootstrap_network(data, threshold=85), "from 0 to 1"),
        (lambda: pk.bootstrap_network(data, replicates=0), "replicates"),
        (lambda: pk.bootstrap_network(data[:8]), "max_parents"),
        (lambda: pk.consensus_network(data, "tabu"), "list of names"),
        (lambda: pk.consensus_network([network], threshold=0.85), "'threshold' cannot apply"),
        (lambda: pk.consensus_network([network, pk.learn_network(data[1:])]), "different data"),
        (lambda: pk.consensus_network([network, pk.learn_network(data[["a", "b"]])]), "'c', 'd'"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            call()


def test_averaging_never_turns_an_edge_the_forbidden_way():
    forbidden = {("b", "a"), ("c", "b"), ("a", "c")}
    data = simulate({("a", "b"): 0.5, ("b", "c"): 0.5, ("a", "c"): 0.3}, "abc", 60)
    averaged = pk.bootstrap_network(data, forbidden=forbidden, threshold=0, replicates=50)
    assert (averaged.strengths["strength"] > 0).all()
    for network in (averaged, averaged.at_threshold(0)):
        assert len(network.edges) == 2
        assert not arcs_of(network.cpdag) & forbidden


def test_an_executor_gives_the_same_strengths():
    data = random_data(6, 50, seed=1)
    with ThreadPoolExecutor(2) as pool, pk.options(executor=pool):
        found = pk.bootstrap_network(data, replicates=60).strengths
    assert_frame_equal(found, pk.bootstrap_network(data, replicates=60).strengths)
