import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from specimens import two_species


@pytest.fixture(scope="module")
def study():
    _, aligned, species = two_species()
    return pk.pca(aligned), species


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_groups_are_matched_by_id_and_axes_give_the_variance(study):
    result, species = study

    ax = result.plot(color=species[::-1])

    assert legend(ax) == ["a", "b"]
    assert_allclose(ax.collections[1].get_offsets(), result.scores[species == "b"].iloc[:, :2])
    assert ax.get_xlabel() == f"PC1 ({result.proportion['PC1']:.1%})"
    assert ax.get_aspect() == 1


def test_numbers_get_a_scale_and_missing_ones_are_grey(study):
    result, species = study
    mass = pd.Series(np.linspace(0, 1, 30), species.index, name="mass")
    mass.iloc[3] = np.nan

    ax = result.plot(color=mass[::-1])

    assert ax.figure.axes[1].get_ylabel() == "mass"
    expected = plt.get_cmap("viridis")(mass.dropna())
    assert_allclose(ax.collections[0].get_facecolors()[:, :3], expected[:, :3])
    assert legend(ax) == ["missing"]
    assert legend(result.plot(color=np.arange(30) % 2)) == ["0", "1"]


def test_hulls_hold_their_group_and_ellipses_hold_95_percent():
    result = pk.pca(np.random.default_rng(0).normal(size=(4000, 2)) * [3, 1])
    for enclose, share in (("hull", 1), ("ellipse", 0.95)):
        (region,) = result.plot(enclose=enclose).patches
        inside = region.get_path().contains_points(result.scores.to_numpy())
        assert inside.mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("shapes", ["grid", "wireframe", "vectors", "backdrop"])
def test_shapes_are_drawn_along_the_axes(shapes, dimensions):
    result = pk.pca(two_species(dimensions)[1])
    ax = result.plot(shapes=shapes)
    ax.figure.canvas.draw()
    assert sum(len(marks.get_offsets()) == 8 for marks in ax.collections) >= 4


def test_the_shape_at_the_end_of_an_axis_is_the_extreme_one(study):
    result, _ = study
    ax = result.plot(shapes="grid")
    drawn = next(c.get_offsets() for c in ax.collections if len(c.get_offsets()) == 8)
    shape = result.extremes("PC1")[0]

    assert drawn[:, 0].max() < 0
    assert drawn[:, 1].max() < result.scores["PC2"].min()
    assert_allclose((drawn - drawn.mean(axis=0)) / np.ptp(drawn[:, 0]), shape / np.ptp(shape[:, 0]))
    low, high = result.plot_axis("PC1", kind="wireframe")
    assert_allclose(low.collections[-1].get_offsets(), shape)
    assert low.get_xlim() == high.get_xlim()


def test_group_ordinations_show_cross_validated_scores():
    _, aligned, species = two_species()
    result = pk.cva(aligned, species)

    ax = result.plot()

    assert_allclose(ax.collections[0].get_offsets()[:, 0], result.cv_scores["CV1"][species == "a"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    assert result.plot(interactive=True).layout.yaxis.ticktext == ("a", "b")


def test_three_components_static_and_interactive(study):
    result, species = study
    style = {"color": species, "components": ["PC3", 0, 1], "labels": True}

    assert result.plot(**style).get_xlabel().startswith("PC3")
    trace = result.plot(**style, interactive=True).data[0]
    assert_allclose(trace.x, result.scores["PC3"][species == "a"])
    assert trace.hovertext[:2] == ("s0", "s2")


def test_scree_shows_the_proportions(study):
    result, _ = study
    bars = result.plot_scree(components=5).patches
    assert_allclose([bar.get_height() for bar in bars], result.proportion[:5])


def test_labels_stay_text(study):
    result, species = study
    awkward = species.map({"a": "_$\\oops$", "b": "<b>x</b>"})

    ax = result.plot(color=awkward, labels=awkward)
    ax.figure.canvas.draw()

    assert len(legend(ax)) == 2
    figure = result.plot(color=awkward, enclose="hull", shapes="vectors", interactive=True)
    assert "&lt;b&gt;x&lt;/b&gt;" in [trace.name for trace in figure.data]


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ({"color": "species"}, "pass its values"),
        ({"color": [1, 2]}, "2 rows"),
        ({"color": {"s0": 1}}, "do not match"),
        ({"components": [0, 99]}, "no component"),
        ({"components": [0, 1, 2], "enclose": "hull"}, "two components"),
        ({"enclose": "circle"}, "'hull'"),
        ({"shapes": "grid", "links": [(1, 8)]}, "count from 1"),
    ],
)
def test_bad_settings_are_explained(study, style, message):
    with pytest.raises(pk.InputError, match=message):
        study[0].plot(**style)
