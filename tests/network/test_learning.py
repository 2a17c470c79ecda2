import pickle
import signal
import threading
from itertools import pairwise

import networks as slow
import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import arcs_of, random_data, simulate, skeleton
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

ALGORITHMS = ["hc", "tabu", "mmhc", "rsmax2", "pc_stable", "exact"]
ARCS = {("a", "c"): 0.8, ("b", "c"): -0.7, ("c", "d"): 0.6, ("a", "e"): 0.9}
SEEDS = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def data():
    return simulate(ARCS, "abcdef", seed=2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_true_class_is_recovered(data, algorithm):
    network = pk.learn_network(data, algorithm, alpha=0.01)
    assert arcs_of(network.cpdag) == {*ARCS, ("e", "a")}
    assert network.edges["directed"].sum() == 3
    assert_allclose(network.score, slow.bic(data, ARCS), rtol=1e-12)
    assert "1 of undetermined direction" in repr(pickle.loads(pickle.dumps(network)))


def test_scores_and_regressions_match_their_definitions(data):
    for options in ({}, {"mean_weight": 5, "df": 20}):
        network = pk.fit_network(ARCS, data, score="bge", prior=options)
        assert_allclose(network.score, slow.bge(data, ARCS, *options.values()), rtol=1e-12)
    fit = pk.glm("c ~ a + b", data)
    into = network.edges.query("to == 'c'")
    assert_allclose(into[["coefficient", "se"]], fit.coef[["estimate", "se"]][1:], rtol=1e-8)
    assert_allclose(network.node_table.loc["c", "intercept"], fit.coef["estimate"].iloc[0])
    residuals = slow.regress(data, "c", ARCS)[1]
    assert_allclose(network.node_table.loc["c", "sd"], residuals.std(ddof=3))
    assert_allclose(network.node_table.loc["c", "r2"], 1 - residuals.var() / data["c"].var(ddof=0))


@pytest.mark.parametrize("score", ["bic", "bge"])
@pytest.mark.parametrize("constrained", [False, True])
def test_searches_find_the_best_of_all_dags(score, constrained):
    data = random_data(4, 40, seed=5, density=0.7)
    dags, options = slow.all_dags(list(data)), {}
    if constrained:
        either = [("t0", "t1"), ("t1", "t0")]
        options = {"required": [("t3", "t0"), *either], "forbidden": [("t1", "t2")]}
        options["max_parents"] = 2
        dags = [d for d in dags if ("t3", "t0") in d and d & {*either} and ("t1", "t2") not in d]
        dags = [d for d in dags if pd.Series([b for _, b in d]).value_counts().max() <= 2]
    best = max(pk.fit_network(dag, data, score=score).score for dag in dags)
    for algorithm in ("exact", "hc", "tabu"):
        found = pk.learn_network(data, algorithm, score=score, **options)
        assert arcs_of(found.edges) in dags
        assert_allclose(found.score, best, rtol=1e-12)


@pytest.mark.parametrize("score", ["bic", "bge"])
def test_a_plain_climb_leaves_no_edge_worth_deleting(score):
    data = random_data(7, 60, seed=1)
    network = pk.learn_network(data, "hc", restarts=0, score=score)
    arcs = arcs_of(network.edges)
    for arc in arcs:
        assert pk.fit_network(arcs - {arc}, data, score=score).score < network.score + 1e-6
    assert pk.learn_network(data, "tabu", restarts=0, score=score).score >= network.score - 1e-6


def test_restarts_close_the_gap_to_the_exact_optimum():
    gains = []
    for seed in range(6):
        data = random_data(12, 200, seed)
        best = pk.learn_network(data, "exact").score
        assert -1e-8 < best - pk.learn_network(data, "hc").score < 0.5
        gains.append(best - pk.learn_network(data, "hc", restarts=0).score)
    assert max(gains) > 5


@given(SEEDS)
def test_cpdag_is_the_union_of_the_equivalent_dags(seed):
    data, rng = random_data(6, 30, 0), np.random.default_rng(seed)
    names = rng.permutation(data.columns)
    arcs = {(names[a], names[b]) for a, b in np.sort(rng.integers(6, size=(9, 2))) if a != b}
    dags = slow.equivalent_dags(arcs)
    assert arcs_of(pk.fit_network(arcs, data).cpdag) == set().union(*dags)
    # Knowing some directions settles others, by all four of Meek's rules.
    known = {arc for arc in sorted(arcs) if rng.random() < 0.3}
    either = {(b, a) for a, b in arcs - known}
    rest = {(a, b) for a in names for b in names if a != b} - arcs - either
    found = pk.learn_network(data, "hc", required=arcs | either, forbidden=rest, restarts=0)
    dags = [dag for dag in slow.equivalent_dags(arcs_of(found.edges)) if known <= dag]
    assert arcs_of(found.cpdag) == set().union(*dags)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_order_names_units_and_threads_change_nothing(algorithm):
    data, rng = random_data(10, 80, seed=3), np.random.default_rng(0)
    for restarts in (0, 50):
        expected = pk.learn_network(data, algorithm, restarts=restarts)
        order = rng.permutation(10)
        with pk.options(threads=1):
            shuffled = pk.learn_network(data.iloc[:, order], algorithm, restarts=restarts)
        assert_frame_equal(shuffled.edges, expected.edges, check_exact=True)
        assert shuffled.nodes == tuple(data.columns[order])
        scaled = (data.iloc[::-1, order] * 10.0 ** rng.integers(-9, 9, 10)).to_numpy()
        found = arcs_of(pk.learn_network(scaled, algorithm, restarts=restarts).edges)
        assert {(f"t{order[int(a)]}", f"t{order[int(b)]}") for a, b in found} == arcs_of(
            expected.edges
        )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_required_and_forbidden_edges_are_obeyed(data, algorithm):
    forbidden = pd.DataFrame({"to": ["e", "d", "c"], "from": ["a", "c", "d"]})
    network = pk.learn_network(data, algorithm, required=[("f", "b")], forbidden=forbidden)
    arcs = arcs_of(network.cpdag)
    assert {("f", "b"), ("e", "a")} <= arcs
    assert not arcs & {("b", "f"), *arcs_of(forbidden)}
    assert network.settings["required"] == [("f", "b")]


def test_more_than_64_traits_and_more_traits_than_rows():
    names = [f"t{i}" for i in range(70)]
    chain = dict.fromkeys(pairwise(names), 0.8)
    data = simulate(chain, names, 500)
    found = arcs_of(pk.learn_network(data, restarts=20).edges)
    assert slow.is_acyclic(found)
    assert skeleton(chain) <= skeleton(found)
    with pytest.raises(pk.InputError, match=r"singular.*max_parents"):
        pk.learn_network(data[:40])
    for options in ({"max_parents": 2}, {"algorithm": "mmhc"}, {"algorithm": "pc"}):
        network = pk.learn_network(data[:40], restarts=20, **options)
        assert len(skeleton(chain) & skeleton(arcs_of(network.edges))) > 50


def test_any_table_gives_the_same_network(data):
    expected = pk.learn_network(data).edges
    labelled = {"id": [f"line{i}" for i in range(len(data))], **data.to_dict("list")}
    for table in (labelled, pl.DataFrame(labelled), pd.DataFrame(labelled), pk.Dataset(data)):
        assert_frame_equal(pk.learn_network(table).edges, expected)
    gappy = pd.DataFrame(labelled)
    gappy.loc[3, "c"] = np.nan
    with pytest.warns(pk.DataWarning, match="line3"):
        network = pk.learn_network(gappy)
    assert (network.n, network.dropped) == (len(data) - 1, ("line3",))
    assert_allclose(network.score, pk.learn_network(data.drop(3)).score)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"g": 0.1}, {}, "'g' are constant"),
        ({"g": lambda d: d.a - 2 * d.e}, {}, "singular: one of 'a', 'e', 'g' is"),
        ({"a": lambda d: d.a * 1e100}, {}, "'a' are too extreme"),
        ({"g": "text"}, {}, "'g' are not"),
        ({"g": np.nan}, {}, "'g' have no values"),
        ({"g": np.inf}, {}, "'g' is infinite in row 0"),
        ({}, {"required": [("a", "cc")]}, "no trait 'cc'; did you mean 'c'"),
        ({}, {"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle, . → . → . → ."),
        ({}, {"required": [("a", "b")], "forbidden": [("a", "b")]}, "both required and forbidden"),
        ({}, {"required": ("a", "b")}, "pairs"),
        ({}, {"forbidden": [("a", "a")]}, "itself"),
        ({}, {"required": [("a", "c"), ("b", "c")], "max_parents": 1}, "max_parents"),
        ({}, {"algorithm": "greedy"}, "algorithm must be"),
        ({}, {"score": "bge", "prior": {"df": 7}}, "above 7"),
        ({}, {"prior": {"df": 70}}, "bge"),
        ({}, {"alpha": 5}, "alpha"),
        ({}, {"restarts": -1}, "restarts"),
    ],
)
def test_bad_input_is_named(data, change, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.learn_network(data.assign(**change), **options)


def test_sizes_out_of_reach_are_refused(data):
    with pytest.raises(pk.InputError, match="at most 22 traits"):
        pk.learn_network(random_data(23, 100, 0, 0.05), "exact")
    with pytest.raises(pk.InputError, match="at least 4 complete rows"):
        pk.learn_network(data[:3])
    with pytest.raises(pk.InputError, match="2 to 2,000 traits"):
        pk.learn_network(data[["a"]])


def test_ctrl_c_stops_a_search(data):
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        pk.learn_network(data, restarts=10**8)


def test_export_and_drawing(data):
    network = pk.learn_network(data.rename(columns={"a": "$a_$"}))
    graph = network.to_networkx()
    assert (list(graph), set(graph.edges)) == (list(network.nodes), arcs_of(network.edges))
    assert_allclose(graph.edges["c", "d"]["coefficient"], 0.6, atol=0.05)
    assert set(network.to_networkx(cpdag=True).edges) == arcs_of(network.cpdag)
    for drawn in (network, pk.fit_network([], data), pk.learn_network(random_data(12, 300, 0))):
        ax = drawn.plot()
        ax.figure.canvas.draw()
        boxes = [text.get_window_extent() for text in ax.texts]
        assert (len(boxes), len(ax.patches)) == (len(drawn.nodes), len(drawn.edges))
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert len(network.plot(labels="coefficient").texts) == 10
