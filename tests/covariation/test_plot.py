import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from specimens import two_species

MODULES = ["$a"] * 3 + ["_b$"] * 5


@pytest.fixture(scope="module")
def aligned():
    return two_species()[1]


def test_paired_scores_and_the_shapes_at_their_ends(aligned):
    result = pk.pls(aligned, aligned.size, permutations=9)

    points = result.plot().collections[-1].get_offsets()
    _, high = result.x.plot_axis(kind="wireframe")

    assert_allclose(points, np.column_stack([result.x_scores, result.y_scores]))
    assert_allclose(high.collections[-1].get_offsets(), result.x.extremes()[1])


def test_modules_are_drawn_on_the_mean_shape(aligned):
    result = pk.integration(aligned, MODULES, permutations=9)

    assert_allclose(
        result.plot_modules().collections[-1].get_offsets(), aligned.mean[3:], atol=1e-12
    )
    low, _ = result.plot_axis(kind="wireframe")
    assert_allclose(low.collections[-1].get_offsets(), result.extremes()[0])


def test_the_null_is_drawn_against_the_observed_covariances(aligned):
    null = pk.spatial_null(aligned)
    for marks, matrix in zip(null.plot().collections, (null.observed, null.expected), strict=True):
        first_pair = (matrix.loc["x0", "x1"] + matrix.loc["y0", "y1"]) / 2
        assert marks.get_offsets()[0, 1] == pytest.approx(first_pair)


def test_the_map_leaves_the_lowest_bins_blank(aligned):
    result = pk.module_map(aligned, MODULES)
    (image,) = result.plot().images
    middles = (result.edges[1:] + result.edges[:-1]) / 2
    assert (image.to_rgba(middles) == 1).all(axis=1).tolist() == [True] * 2 + [False] * 8


@pytest.mark.parametrize(
    "analysis",
    [
        lambda x: pk.modularity(x, MODULES, permutations=19),
        lambda x: pk.k_modules(x, MODULES, permutations=19),
        lambda x: pk.k_modules(x, 2, permutations=19),
        lambda x: pk.module_eigenanalysis(x, MODULES),
        lambda x: pk.module_map(x, MODULES),
        lambda x: pk.compare_effects({name: pk.eigenvalue_variance(x) for name in MODULES}),
        pk.eigenvalue_variance,
        pk.geometric_null,
        pk.global_integration,
    ],
)
def test_every_result_prints_and_draws(aligned, analysis):
    result = analysis(aligned)
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.has_data()
    assert repr(result).splitlines()[0] in result._repr_html_()
