import io
import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from breeding import population
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import norm

ALGORITHMS = ["tabu", "hc", "mmhc", "rsmax2", "pc_stable", "exact"]


@pytest.fixture(scope="module")
def fitted():
    data, kinship, _ = population(300, 60, seed=2)
    return pk.bayesian_gblup("a + b + c ~ x + site", data[:280], kinship), kinship


@pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning")
def test_independent_traits_stay_apart():
    _, kinship, _ = population(100, 200)
    rng, root = np.random.default_rng(0), np.linalg.cholesky(kinship + 1e-9 * np.eye(100))
    edges, as_data = [], []
    for _ in range(12):
        y = root @ rng.normal(size=(100, 3)) + rng.normal(size=(100, 3))
        fit = pk.bayesian_gblup("y ~ 1", {"y": y}, kinship.to_numpy(), chains=1, draws=400)
        table = fit.decorrelated()
        found = [pk.learn_network(table, name, restarts=5) for name in ALGORITHMS]
        found += [pk.bootstrap_network(table, replicates=50)]
        found += [pk.consensus_network(table, replicates=20)]
        edges.append([len(network.edges) for network in found])
        as_data.append(len(pk.learn_network(fit.decorrelated(like_r=True)).edges))
    assert np.mean(edges, axis=0).max() / 3 < 0.1 < 0.4 < np.mean(as_data) / 3


def test_an_edge_has_the_test_and_the_error_of_the_posterior(fitted):
    fit, _ = fitted
    table = fit.decorrelated()[["a", "c"]]
    shared, own = (fit.posterior[f"genetic_covariance[{pair}]"] for pair in ("a,c", "a,a"))
    z = abs(shared.mean()) / shared.std()
    for factor, edges in ((0.9, 1), (1.1, 0)):
        assert (
            len(pk.learn_network(table, "pc_stable", alpha=2 * norm.sf(factor * z)).edges) == edges
        )
    network = pk.fit_network([("a", "c")], table, causal=True)
    slopes = [(shared / own).mean(), (shared / own).std()]
    assert_allclose(network.edges.loc[0, ["coefficient", "se"]].astype(float), slopes, rtol=0.1)
    assert_allclose(network.intervene("a").table.loc["c", "se"], slopes[1], rtol=0.1)


def test_the_uncertainty_follows_the_table(fitted):
    fit, kinship = fitted
    table, columns = fit.decorrelated(), ["from", "to", "coefficient", "se"]
    expected = pk.learn_network(table).edges[columns]
    assert len(expected)
    for same in (
        table[["c", "a", "b"]].iloc[::-1],
        pickle.loads(pickle.dumps(table)),
        fit.breeding_values,
        pk.decorrelate(fit.breeding_values[:280], kinship),
    ):
        assert_frame_equal(pk.learn_network(same).edges[columns], expected)
    renamed = pk.learn_network((table * 3).rename(columns=str.upper)).edges
    assert_allclose(renamed["se"], expected["se"], rtol=1e-4)


def test_a_table_that_has_lost_it_is_refused(fitted):
    table = fitted[0].decorrelated()
    for lost, message in [
        (table.to_numpy(), "lost the uncertainty"),
        (pd.read_csv(io.StringIO(table.to_csv()), index_col=0), "lost the uncertainty"),
        (table[:40], "rests on all"),
        (table.assign(a=table.a + table.b), "'a'.*not one fit's predictions"),
        (pickle.loads(pickle.dumps(fitted[0].breeding_values)), "taken for data"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.learn_network(lost)


def test_a_saved_network_keeps_it(fitted, tmp_path):
    network = pk.consensus_network(fitted[0].decorrelated(), replicates=20)
    network.save(tmp_path / "network")
    loaded = pk.load(tmp_path / "network")
    assert repr(loaded) == repr(network)
    assert_frame_equal(loaded.edges, network.edges)
