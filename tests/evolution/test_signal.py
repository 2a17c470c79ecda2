import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phylogenies import (
    assert_same_test,
    awkward_tree,
    gls_residuals,
    plethodon_traits,
    ragged_tree,
    shuffled,
    slow_covariance,
)
from reference import cases, morphometrics
from specimens import aligned_reference

LIKE_R = pk.Permutations(like_r=True)


def reference_signal(data):
    if data == "traits":
        tree, _, x = plethodon_traits()
    else:
        tree, x = pk.read_tree(morphometrics("plethspecies.nwk")), aligned_reference("plethspecies")
    return pk.phylo_signal(
        x.to_dataset()["size"] if data == "univariate" else x, tree, permutations=LIKE_R
    )


@pytest.mark.parametrize("data", ["shape", "traits", "univariate"])
def test_k_matches_the_reference(data):
    signal, expected = reference_signal(data), cases("phylo")[f"K_{data}"]
    assert_same_test(signal, expected)
    if expected["K_by_component"]:
        assert_allclose(signal.by_component, expected["K_by_component"][:8], rtol=1e-6)


def test_effect_size_matches_the_reference():
    signal, expected = reference_signal("traits"), cases("phylo")
    assert_same_test(signal.effect_size(1), expected["signal_z_fixed_lambda"])
    estimated = signal.effect_size()
    assert estimated.lambda_ == pytest.approx(expected["signal_z_ml_lambda"]["lambda"], abs=1e-4)
    assert_same_test(estimated, expected["signal_z_ml_lambda"], rtol=1e-4)
    with pytest.warns(pk.DataWarning, match="overstate"):
        aligned = reference_signal("shape").effect_size(1, components=4, axes="aligned")
    assert_same_test(aligned, expected["signal_z_shape"])


@pytest.mark.parametrize("blomberg", [False, True])
def test_eigenanalysis_matches_the_reference(blomberg):
    result = reference_signal("traits").eigen(blomberg=blomberg)
    expected = cases("phylo")["signal_eigen" + "_blomberg" * blomberg]
    assert_allclose(result.eigenvalues, expected["eigenvalues"], rtol=1e-8)
    for name, row in result.table.iterrows():
        assert row["statistic"] == pytest.approx(expected[name]["observed"], rel=1e-8)
        assert row["z"] == pytest.approx(expected[name]["Z"], abs=1e-3)
        assert row["p"] == expected[name]["P"]
        assert_allclose(result.null[name][1:6], expected[name]["random"], rtol=1e-8)


@pytest.mark.parametrize("tree", [awkward_tree(), ragged_tree(), pk.simulate_tree(20, "ladder")])
@pytest.mark.parametrize("p", [1, 5, 19, 150])
def test_every_permutation_follows_the_definition(tree, p):
    traits, covariance, n = tree.simulate(p, root=1e3), slow_covariance(tree), len(tree)
    precision, permutations = np.linalg.inv(covariance), pk.Permutations(5, like_r=True)
    expected = []
    for rows in permutations.draws(n):
        residuals = gls_residuals(covariance, traits.to_numpy()[rows])
        scatter = residuals.T @ precision @ residuals
        k = np.sum(residuals**2) / np.trace(scatter)
        k /= (np.trace(covariance) - n / precision.sum()) / (n - 1)
        volume = p * np.linalg.slogdet(covariance)[1] + n * np.linalg.slogdet(scatter / n)[1]
        expected.append([k, -(n * p * (np.log(2 * np.pi) + 1) + volume) / 2])
    k, loglik = np.transpose(expected)

    signal = pk.phylo_signal(traits, tree, permutations=permutations)

    assert_allclose(signal.null, k, rtol=1e-9)
    if p <= 5:
        effect = signal.effect_size(1)
        assert_allclose(effect.null, loglik, rtol=1e-9)


def test_row_order_rotation_and_threads_change_nothing():
    tree = ragged_tree()
    traits = tree.transform("lambda", 0.2).simulate(4)
    first = pk.phylo_signal(traits, tree, permutations=99)
    with pk.options(threads=1):
        assert_array_equal(pk.phylo_signal(traits, tree, permutations=99).null, first.null)
    other = pk.phylo_signal(shuffled(traits), ragged_tree(rotation=1), permutations=99)
    assert_allclose(other.null, first.null, rtol=1e-11)
    assert_allclose(other.effect_size().null, first.effect_size().null, rtol=1e-6)
    assert_allclose(other.eigen().table, first.eigen().table, rtol=1e-6)


def test_signal_is_found_in_the_one_trait_that_has_it():
    tree = pk.simulate_tree(300)
    traits = tree.transform("lambda", 0).simulate(4)
    traits["trait3"] = tree.simulate(seed=5)
    eigen = pk.phylo_signal(traits, tree, permutations=99).eigen()
    assert eigen.loadings.loc["trait3", "K1"] > 0.99
    assert eigen.scores["K1"].corr(traits["trait3"]) > 0.99
    assert (eigen.table["p"] == 0.01).all()


def test_wide_data_keep_an_informative_test():
    tree = pk.simulate_tree(20)
    signal = pk.phylo_signal(tree.simulate(200), tree, permutations=99)
    assert signal.statistic == pytest.approx(1, abs=0.2)
    assert (signal.effect_size().components, signal.effect_size().p) == (9, 0.01)
    with pytest.raises(pk.InputError, match="fewer components"):
        signal.eigen(components=19)


def test_results_pickle_print_and_draw():
    tree = ragged_tree()
    signal = pk.phylo_signal(tree.simulate(3), tree, permutations=19)
    for result in (signal, signal.effect_size(), signal.eigen()):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert result.plot().has_data()
    assert_allclose(signal.plot_components().lines[0].get_ydata(), signal.by_component)
    assert np.isnan(pk.phylo_signal(tree.simulate(3), tree, permutations=0).p)


@pytest.mark.parametrize("library", [pd, pl])
def test_species_may_be_a_column(library):
    tree = ragged_tree()
    traits = tree.simulate(2)
    frame = library.DataFrame(shuffled(traits).rename_axis("taxon").reset_index().to_dict("list"))
    assert_allclose(pk.phylo_signal(frame, tree).null, pk.phylo_signal(traits, tree).null)
    assert_allclose(pk.pca(frame, tree).scores.loc[traits.index], pk.pca(traits).scores)
