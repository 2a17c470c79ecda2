from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from specimens import two_species

CORNERS = np.concatenate([np.eye(3), -np.eye(3)])
FACES = np.array(
    [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]]
)
OCTAHEDRON = SimpleNamespace(vertices=CORNERS, faces=FACES)


@pytest.fixture(scope="module")
def aligned():
    return two_species()[1]


def test_all_specimens_lie_beneath_their_mean(aligned):
    ax = aligned.plot(labels=True)
    specimens, links, mean = ax.collections

    assert_allclose(specimens.get_offsets(), aligned.coords.reshape(-1, 2))
    assert_allclose(mean.get_offsets(), aligned.mean)
    assert len(links.get_segments()) == 8
    assert [text.get_text() for text in ax.texts] == list("01234567")


def test_missing_landmarks_are_left_out(aligned):
    coords = aligned.coords.copy()
    coords[0, 1] = coords[:, 5] = np.nan
    ax = pk.Landmarks(coords).plot(color=np.linspace(0, 1, 30), links=aligned.links, labels=True)
    ax.figure.canvas.draw()
    assert len(ax.collections[0].get_offsets()) == 30 * 7 - 1


def test_curves_are_joined(aligned):
    ax = pk.Landmarks(aligned.coords, sliders=np.array([[0, 1, 2], [1, 2, 3]])).plot()
    assert_allclose(ax.collections[1].get_segments(), aligned.mean[[[0, 1], [1, 2], [2, 3]]])


def test_a_shear_shears_the_grid_and_the_outline(aligned):
    shear = np.array([[1, 0], [0.2, 1]])
    outline = 0.9 * aligned.mean
    plain = pk.plot_difference(aligned, aligned.mean).collections[1].get_segments()

    ax = pk.plot_difference(aligned, aligned.mean @ shear, magnify=2, outline=outline)

    twice = 2 * shear - np.eye(2)
    assert_allclose(ax.collections[1].get_segments(), np.array(plain) @ twice, atol=1e-12)
    assert_allclose(ax.collections[-1].get_segments()[0], outline @ twice, atol=1e-12)


def test_vectors_and_wireframes_are_magnified(aligned):
    change = 3 * (aligned.coords[0] - aligned.mean)

    arrows = pk.plot_difference(aligned, aligned[[0]], kind="vectors", magnify=3).collections[-1]
    ax = pk.plot_difference(aligned, aligned.coords[0], kind="wireframe", magnify=3, names="FM")

    assert_allclose(np.column_stack([arrows.U, arrows.V]), change)
    assert_allclose(ax.collections[-1].get_offsets(), aligned.mean + change)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["F", "M"]


@pytest.mark.parametrize("kind", ["grid", "vectors", "wireframe"])
def test_3d_is_static_or_interactive(kind):
    aligned = two_species(3)[1]
    pair = aligned, aligned.coords[0]

    ax = pk.plot_difference(*pair, kind=kind, plane="xz")
    ax.figure.canvas.draw()
    figure = pk.plot_difference(*pair, kind=kind, interactive=True)

    assert ax.name == "3d"
    assert np.isin(aligned.coords[0, :, 2].round(9), np.round(figure.data[-1].z, 9)).all()


@pytest.mark.parametrize("faces", [FACES, FACES[:, ::-1]])
def test_a_mesh_is_coloured_by_its_true_displacement(faces):
    scanned = SimpleNamespace(vertices=50 * CORNERS + 300, faces=faces)
    style = {"mesh": scanned, "template": scanned.vertices, "magnify": 2, "interactive": True}

    (plain,) = pk.plot_difference(CORNERS, 0.9 * CORNERS, **style).data
    (signed,) = pk.plot_difference(CORNERS, 0.9 * CORNERS, signed=True, **style).data

    assert_allclose(plain.x, 0.8 * CORNERS[:, 0], atol=1e-12)
    assert_allclose(plain.intensity, 0.1)
    assert_allclose(signed.intensity, -0.1)


def test_the_ends_of_an_axis_share_one_colour_scale():
    result = pk.pca(CORNERS + np.random.default_rng(0).normal(0, 0.05, (9, 6, 3)))

    low, high = result.plot_axis(mesh=OCTAHEDRON, interactive=True).data
    panels = result.plot_axis(mesh=OCTAHEDRON)
    panels[0].figure.canvas.draw()

    assert low.cmax == high.cmax == max(low.intensity.max(), high.intensity.max())
    assert pk.plot_shapes(CORNERS, mesh=OCTAHEDRON, interactive=True).data[0].type == "mesh3d"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.plot_difference(CORNERS, CORNERS[:5]), "the reference has"),
        (lambda: pk.plot_difference(CORNERS, CORNERS, kind="mesh"), "go together"),
        (lambda: pk.plot_difference(CORNERS + 90, CORNERS, mesh=OCTAHEDRON), "template="),
        (lambda: pk.plot_difference(CORNERS, CORNERS, magnify=np.nan), "magnify"),
        (lambda: pk.plot_difference(CORNERS, CORNERS, plt.gca()), "projection='3d'"),
        (lambda: pk.plot_shapes(CORNERS, links=[(0, 1, 2)]), "pairs"),
        (lambda: pk.plot_shapes(np.eye(5)), "2 or 3 dimensions"),
        (lambda: pk.pca(np.eye(5)).plot_axis(), "loadings"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()


@pytest.mark.parametrize("kind", ["vectors", "grid", "wireframe"])
def test_a_difference_fits_in_its_figure(kind):
    shape = np.random.default_rng(0).normal(0, 0.1, (8, 2))
    figure = pk.plot_difference(shape, 1.1 * shape[:, ::-1], kind=kind, links=[[0, 1]]).figure
    figure.canvas.draw()
    assert (figure.get_tightbbox().size <= 1.1 * figure.get_size_inches()).all()
