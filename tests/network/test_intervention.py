from itertools import pairwise

import networks as slow
import numpy as np
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import random_data, simulate
from numpy.testing import assert_allclose

ARCS = {("a", "c"): 0.8, ("b", "c"): -0.7, ("c", "d"): 0.6, ("a", "e"): 0.9}


@pytest.fixture(scope="module")
def data():
    return simulate(ARCS, "abcde", seed=2)


def test_setting_moves_descendants_and_selecting_moves_parents_too(data):
    network = pk.learn_network(data)
    table = network.intervene({"c": 5}).table
    shift = 5 - data["c"].mean()
    assert_allclose(table["change"], [0, 0, shift, 0.6 * shift, 0], rtol=0.05)
    assert table.loc["c", "after"] == pytest.approx(5)
    selected = network.intervene("c", 5, how="select").table
    slope = pk.glm("a ~ c", data).coef.loc["c"]
    assert_allclose(selected.loc["a", ["change", "se"]].tolist(), shift * slope[["estimate", "se"]])


def test_an_open_direction_leaves_the_effect_undetermined(data):
    effect = pk.learn_network(data).intervene("a")
    assert (effect.undetermined, effect.open_edges) == (("e",), (("a", "e"),))
    assert np.isnan(effect.table.loc["e", "change"])
    assert_allclose(effect.table.loc["e", ["lowest", "highest"]].tolist(), [0, 0.9], atol=0.05)
    assert "'e' is undetermined" in repr(effect)
    assert len(effect.plot().get_legend().get_texts()) == 3
    for known in (
        pk.learn_network(data, required=[("a", "e")]),
        pk.fit_network(ARCS, data, causal=True),
    ):
        assert_allclose(known.intervene("a").table["change"], [1, 0, 0.8, 0.48, 0.9], atol=0.05)


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_ranges_span_all_equivalent_dags(seed, targets):
    data, rng = random_data(5, 50, 0), np.random.default_rng(seed)
    names = rng.permutation(data.columns)
    arcs = {(names[a], names[b]) for a, b in np.sort(rng.integers(5, size=(8, 2))) if a != b}
    shifts = {name: rng.normal() for name in data.columns[:targets]}
    values = {name: data[name].mean() + shift for name, shift in shifts.items()}
    table = pk.fit_network(arcs, data).intervene(values).table
    effects = np.array([slow.changes(data, dag, shifts) for dag in slow.equivalent_dags(arcs)])
    assert_allclose(table[["lowest", "highest"]].T, [effects.min(0), effects.max(0)], atol=1e-10)
    assert list(table["determined"]) == list(np.ptp(effects, axis=0) < 1e-9)


def test_standard_errors_match_the_spread_over_samples():
    arcs = {("a", "b"): 0.8, ("b", "c"): 0.7, ("a", "c"): -0.3, ("c", "d"): 0.5}
    samples = (simulate(arcs, "abcd", 200, seed) * [1, 100, 0.01, 1] for seed in range(120))
    tables = [pk.fit_network(arcs, d, causal=True).intervene("a").table[1:] for d in samples]
    spread = np.std([table["change"] for table in tables], axis=0)
    assert_allclose(np.mean([table["se"] for table in tables], axis=0), spread, rtol=0.2)


def test_an_averaged_network_doubts_every_undirected_edge_downstream():
    names = [f"t{i}" for i in range(16)]
    data = simulate(dict.fromkeys(pairwise(names), 0.8), names, 3000)
    for traits, complete in ((5, True), (16, False)):
        network = pk.bootstrap_network(data.iloc[:, :traits], "exact", replicates=3, max_parents=1)
        effect = network.intervene("t0")
        assert effect.settings["complete"] == complete
        assert effect.undetermined == tuple(names[1:traits])
        assert_allclose(effect.table["highest"][:4], 0.8 ** np.arange(4), atol=0.06)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["aa"], "did you mean 'a'"),
        (["a", np.nan], "finite"),
        ([{}], "dict"),
        ([{"a": 1}, 2], "dict"),
    ],
)
def test_bad_requests(data, arguments, message):
    with pytest.raises(pk.InputError, match=message):
        pk.fit_network(ARCS, data).intervene(*arguments)
