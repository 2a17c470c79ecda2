import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import cases
from specimens import aligned_reference, assert_equal_up_to_sign, reference_coords, two_species


@pytest.mark.parametrize("case", ["plethodon", "pupfish_wide"])
def test_matches_the_reference(case):
    expected = cases("pca")[case]
    x = aligned_reference("plethodon") if case == "plethodon" else reference_coords("pupfish")

    result = pk.pca(x)

    assert_allclose(result.variance, expected["eigenvalues"], rtol=1e-7)
    assert_allclose(result.center.ravel(), expected["center"], atol=1e-9)
    assert_equal_up_to_sign(result.loadings.iloc[:, :3], np.transpose(expected["vectors"]))
    assert_equal_up_to_sign(result.scores.iloc[:, :3], expected["scores"])


@given(st.integers(2, 40), st.integers(1, 40), st.integers(0, 99))
def test_matches_the_singular_value_decomposition(n, p, seed):
    x = np.random.default_rng(seed).normal(size=(n, p))
    values = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[: min(n - 1, p)]

    result = pk.pca(x)

    axes = result.loadings.to_numpy()
    assert_allclose(result.variance, values**2 / (n - 1), rtol=1e-8)
    assert_allclose(result.scores.var(), result.variance, rtol=1e-8)
    assert_allclose(axes.T @ axes, np.eye(len(values)), atol=1e-9)
    assert (axes.max(axis=0) > -axes.min(axis=0) * (1 - 1e-6)).all()
    assert_allclose(result.shape_at(result.scores), x, atol=1e-9)
    assert_allclose(result.transform(x), result.scores, atol=1e-9)
    assert_allclose(result.table["cumulative"].iloc[-1], 1)


@pytest.mark.parametrize("shape", [(50, 8), (9, 50)])
def test_components_seven_orders_of_magnitude_apart_are_accurate(shape):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(shape[0], 8))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    values = 10.0 ** -np.arange(8)
    x = left * values @ np.linalg.qr(rng.normal(size=(shape[1], 8)))[0].T

    assert_allclose(pk.pca(x).variance * (shape[0] - 1), values**2, rtol=1e-6)


def test_a_large_mean_and_the_layout_cost_no_accuracy():
    x = np.random.default_rng(1).integers(0, 100, size=(30, 5))
    expected = pk.pca(x).scores

    assert_allclose(pk.pca(x + 1e12).scores, expected, atol=1e-10)
    assert_array_equal(pk.pca(np.asfortranarray(x, np.float32)).scores, expected)


def test_threads_do_not_change_a_bit():
    x = np.random.default_rng(2).normal(size=(500, 230))
    with pk.options(threads=1):
        one = pk.pca(x).scores
    with pk.options(threads=3):
        assert_array_equal(pk.pca(x).scores, one)


def test_scaling_gives_the_correlation_matrix_and_maps_back_to_the_units():
    x = np.random.default_rng(3).normal(size=(20, 3)) * [1, 100, 1e-3]

    result = pk.pca(x, scale=True)

    assert_allclose(result.variance, np.linalg.eigvalsh(np.corrcoef(x.T))[::-1])
    assert_allclose(result.shape_at(result.transform(x)), x, atol=1e-10)


def test_fewer_components_keep_their_share_of_all_variance():
    x = np.random.default_rng(4).normal(size=(20, 6))
    assert_allclose(pk.pca(x, components=2).proportion, pk.pca(x).proportion[:2])


def test_rows_and_columns_are_matched_by_name():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(rng.normal(size=(6, 3)), list("uvwxyz"), list("abc"))
    result = pk.pca(frame)

    assert_allclose(pk.pca(frame[::-1]).scores.loc[frame.index], result.scores)
    assert_allclose(result.transform(frame[["c", "a", "b"]]), result.scores)
    assert_allclose(result.transform(frame.loc["w", ::-1]), result.scores.loc[["w"]])
    with pytest.raises(pk.InputError, match="'b'"):
        result.transform(frame[["a", "c"]])


def test_a_point_can_be_given_in_several_ways():
    result = pk.pca(two_species()[1])
    expected = result.center + 0.1 * result.loadings["PC2"].to_numpy().reshape(-1, 2)

    assert_allclose(result.shape_at([0, 0.1]), expected)
    assert_allclose(result.shape_at(0, 0.1), expected)
    assert_allclose(result.shape_at(PC2=0.1), expected)
    assert_allclose(result.shape_at(pd.Series({"PC2": 0.1, "PC1": 0})), expected)
    assert_allclose(result.shape_at(), result.center)
    ends = result.transform(result.extremes("PC2"))["PC2"]
    assert_allclose(ends, result.scores["PC2"].agg(["min", "max"]))


def test_new_specimens_are_superimposed_first():
    raw, aligned, _ = two_species()
    result = pickle.loads(pickle.dumps(pk.pca(aligned)))

    for new in (raw, raw.coords, aligned, -aligned.coords):
        assert_allclose(result.transform(new), result.scores, atol=1e-4)
    assert_allclose(result.transform(aligned), result.scores, atol=1e-14)
    assert list(result.transform(raw).index) == list(raw.ids)


def test_landmarks_that_were_never_aligned_are_refused():
    with pytest.raises(pk.InputError, match="gpa"):
        pk.pca(two_species()[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.pca(pk.Dataset({"a": [1, 2]})), "whole dataset"),
        (lambda: pk.pca([[1, 2]]), "at least 2 specimens"),
        (lambda: pk.pca([[0.1, 2]] * 3), "does not vary"),
        (lambda: pk.pca([[1, 2], [np.nan, 3]]), "specimen 1, column 0"),
        (lambda: pk.pca([[1e200], [0]]), "units"),
        (lambda: pk.pca([[1, 2], [1, 3]], scale=True), "constant"),
        (lambda: pk.pca(np.eye(3), components=0.9), "whole number"),
        (lambda: pk.pca(np.eye(3)).shape_at([1, 2, 3]), "at most 2"),
        (lambda: pk.pca(np.eye(3)).shape_at(PC7=1), "PC7"),
        (lambda: pk.pca(np.eye(3)).transform(np.eye(4)), "must have shape"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()


def test_new_landmarks_are_matched_by_label():
    rng = np.random.default_rng(3)
    coords = rng.normal(size=(6, 2)) + rng.normal(0, 0.05, (20, 6, 2))
    landmarks = pk.Landmarks(coords, labels=list("abcdef"))
    aligned = pk.gpa(landmarks)
    ordination = pk.pca(aligned)
    for new in (landmarks, aligned):
        assert_allclose(ordination.transform(new[:, list("bacdef")]), ordination.scores, atol=1e-9)


@pytest.mark.parametrize("shape", [(9000, 40), (40, 9000)])
def test_data_in_several_blocks_agree_with_the_svd(shape):
    x = np.random.default_rng(4).normal(100, 1, shape)
    left, values, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    signs = np.sign(right[np.arange(40), np.abs(right).argmax(axis=1)])
    ordination = pk.pca(x, components=5)
    assert_allclose(ordination.scores, (left * values * signs)[:, :5], atol=1e-8)
    assert_allclose(ordination.total_variance, x.var(axis=0, ddof=1).sum())


@pytest.mark.parametrize("stored", [np.float32, lambda x: x.round(6)])
def test_rounding_adds_no_component_to_aligned_shapes(stored):
    rng, tree = np.random.default_rng(0), pk.simulate_tree(40, seed=0)
    coords = stored(pk.gpa(rng.normal(size=(6, 2)) + rng.normal(0, 0.02, (40, 6, 2))).coords)
    shapes = pk.Landmarks(coords, tree.tips)
    for result in (pk.pca(coords.reshape(40, -1)), pk.pca(shapes), pk.pca(shapes, tree, gls=True)):
        assert len(result.components) == 8


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("gls", [False, True])
def test_correlations_are_those_of_variables_with_scores(scale, gls):
    tree = pk.simulate_tree(30, seed=1)
    x = tree.simulate(3, seed=2) * [1, 20, 0.05]
    result = pk.pca(x, tree, gls=True, scale=scale) if gls else pk.pca(x, scale=scale)
    weights = tree.precision().to_numpy() if gls else np.eye(30)
    both = np.column_stack([x, result.scores])
    both -= weights.sum(axis=0) @ both / weights.sum()
    products = both.T @ weights @ both
    spreads = np.sqrt(products.diagonal())
    assert_allclose(result.correlations, (products / np.outer(spreads, spreads))[:3, 3:], atol=1e-9)


def test_correlations_need_every_component_and_some_variation():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3))).assign(still=0.1)
    assert pk.pca(x).correlations.isna().all(axis=1).tolist() == [False, False, False, True]
    with pytest.raises(pk.InputError, match="without components="):
        _ = pk.pca(x, components=2).correlations
