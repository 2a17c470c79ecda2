import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform
from specimens import assert_equal_up_to_sign

COUNTS = np.random.default_rng(0).poisson(np.geomspace(1, 20, 5), (24, 5)).astype(float)
COUNTS[5] = COUNTS[4]
IDS, GROUPS = [f"plot{i}" for i in range(24)], np.repeat(["a", "b"], 12)
EUCLIDEAN, BRAY = (squareform(pdist(COUNTS, x)) for x in ("euclidean", "braycurtis"))


@pytest.mark.parametrize(
    "distances",
    [
        EUCLIDEAN,
        EUCLIDEAN.tolist(),
        EUCLIDEAN.round(6),
        np.where(np.eye(24), np.nan, EUCLIDEAN),
        pd.DataFrame(EUCLIDEAN, IDS, IDS).iloc[:, ::-1],
        pd.DataFrame(EUCLIDEAN, IDS, [f"X{i}" for i in range(24)]),
        pd.DataFrame(EUCLIDEAN, IDS, IDS).reset_index(),
    ],
)
def test_euclidean_distances_give_the_principal_components(distances):
    found, expected = pk.pca(distances), pk.pca(COUNTS)
    assert_allclose(found.table, expected.table, atol=1e-5)
    assert_allclose(pdist(found.scores), pdist(expected.scores), atol=1e-5)
    assert found.negative_share == 0


def test_new_specimens_are_placed_by_their_distances():
    new = np.random.default_rng(1).normal(9, 3, (3, 5))
    fit = pk.pca(pd.DataFrame(EUCLIDEAN, IDS, IDS))
    placed = fit.transform(pd.DataFrame(cdist(new, COUNTS), columns=IDS).iloc[:, ::-1])
    assert_equal_up_to_sign(placed, pk.pca(COUNTS).transform(new))


@pytest.mark.parametrize("correction", [None, "cailliez", "lingoes"])
def test_negative_eigenvalues_are_reported_or_corrected(correction):
    distances = np.delete(np.delete(BRAY, 5, 0), 5, 1)
    fit = pk.pca(distances, correction=correction)
    assert_allclose(fit.transform(distances), fit.scores, atol=1e-8)
    assert (fit.eigenvalues.min() < 0) == ("not Euclidean" in repr(fit)) == (correction is None)
    assert (fit.constant > 0) == (correction is not None)
    if correction is None:
        assert_allclose(fit.total_variance, np.mean(squareform(distances) ** 2) / 2)
    assert fit.plot().get_xlabel().startswith("PCo1")
    with pytest.raises(pk.InputError, match="no variables"):
        fit.shape_at(0.1)


def blanked(blank):
    return np.where(np.tri(24, k=-1, dtype=bool), BRAY.astype(object), blank)


@pytest.mark.parametrize(
    "triangle",
    [
        np.tril(BRAY),
        np.triu(BRAY),
        np.tril(BRAY)[1:, :-1],
        np.tril(BRAY)[:, :-1],
        blanked(np.nan).astype(float),
        pd.DataFrame(blanked(""), IDS, IDS),
        pd.DataFrame(np.tril(BRAY), IDS, [f"X{i}" for i in range(24)]),
    ],
)
def test_one_triangle_is_never_taken_for_traits(triangle):
    groups = GROUPS[: len(triangle)]
    for analysis in (pk.pca, lambda d: pk.lm("d ~ g", {"d": d, "g": groups})):
        with pytest.raises(pk.InputError, match="only one triangle"):
            analysis(triangle)


@pytest.mark.parametrize(
    "analysis",
    [
        lambda d: pk.cva(d, GROUPS),
        lambda d: pk.between_group_pca(d, GROUPS),
        lambda d: pk.pls(COUNTS, d),
        lambda d: pk.measurement_error(d, np.arange(24) // 2, np.arange(24) % 2),
        lambda d: pk.MultiDA().fit(d, GROUPS),
    ],
)
def test_other_analyses_refuse_distances(analysis):
    with pytest.raises(pk.InputError, match=r"pca\(distances\).scores"):
        analysis(BRAY)


def test_square_tables_of_sparse_traits_stay_traits():
    counts = np.random.default_rng(0).poisson(0.7, (12, 12)) * (1 - np.eye(12))
    assert pk.pca(counts).components[0] == "PC1"
