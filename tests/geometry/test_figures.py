"""Pictures of meshes, checked by their pixels."""

import matplotlib.pyplot as plt
import numpy as np
import phenokit as pk
import pytest
from digitising import outward_ellipsoid
from matplotlib import colormaps
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.geometry import draw_mesh

EGG = outward_ellipsoid(800)
# Front, left, top, back, right and bottom.
POLES = np.vstack([np.diag([1.5, 1.2, 1]), -np.diag([1.5, 1.2, 1])])
NAMES = ["front", "left", "top", "back", "right", "bottom"]


def pixels(figure):
    figure.canvas.draw()
    return np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] / 255


def colour_at(ax, point):
    image = pixels(ax.figure)
    x, y = ax.transData.transform(point).astype(int)
    return image[y, x]


def reds(ax):
    image = pixels(ax.figure)
    return int((image[..., 0] - image[..., 1] > 0.6).sum())


@pytest.mark.parametrize("pole", range(6))
def test_a_view_shows_the_near_pole_and_hides_the_far_one(pole):
    # Just under the surface, as digitised points often are.
    ax = pk.plot_shapes(0.98 * POLES, mesh=EGG, view=NAMES[pole], labels=NAMES)
    shown = {text.get_text(): text.xy for text in ax.texts}
    assert_allclose(shown[NAMES[pole]], 0, atol=1e-12)
    assert NAMES[(pole + 3) % 6] not in shown


@pytest.mark.parametrize(("frame", "front", "left"), [("RAS", 1, 3), ("LPS", 4, 0)])
def test_views_follow_an_anatomical_frame(frame, front, left):
    mesh = pk.Mesh(EGG.vertices, EGG.faces, frame)
    axes = pk.plot_shapes(POLES, mesh=mesh, view=["front", "left"], labels=True)
    for ax, pole in zip(axes, (front, left), strict=True):
        assert [x.get_text() for x in ax.texts if np.allclose(x.xy, 0)] == [str(pole)]


def test_turning_3d_axes_changes_what_is_hidden():
    under = EGG.vertices[EGG.vertices[:, 2] < -0.8][::6]
    ax = pk.plot_shapes(under, mesh=EGG, color="red", labels=True, links=[[0, 1], [1, 2]])
    ax.view_init(80, 0)
    assert reds(ax) == 0
    assert not any(text.get_visible() for text in ax.texts)
    ax.view_init(-80, 0)
    assert reds(ax) > 50
    assert all(text.get_visible() for text in ax.texts)


@pytest.mark.parametrize("view", [None, "top", [(60, 20), "top"]])
def test_missing_and_wholly_hidden_landmarks_are_left_out(view):
    coords = np.tile(EGG.vertices[EGG.vertices[:, 2] < -0.95][:5], (3, 1, 1))
    coords[:, 1] = coords[0, 2] = np.nan
    for style in ({"color": "red"}, {"values": range(5)}, {"color": [0.1, 0.5, 2.5]}):
        axes = pk.plot_shapes(coords, mesh=EGG, view=view, labels=True, links=[[0, 3]], **style)
        ax = np.ravel(axes)[-1]
        assert reds(ax) == 0
        assert not any(text.get_visible() and text.get_text() != "Top" for text in ax.texts)


@pytest.mark.parametrize("kind", ["vectors", "grid", "wireframe"])
def test_a_view_needs_no_mesh_and_turns_3d_axes(kind):
    flat = pk.plot_difference(POLES, 1.2 * POLES, kind=kind, view="right")
    (dots, *_) = (x for x in flat.collections if len(x.get_offsets()) == 6)
    assert_allclose(
        dots.get_offsets(), POLES[:, [0, 2]] * (1.2 if kind == "grid" else 1), atol=1e-9
    )
    given = plt.figure().add_subplot(projection="3d")
    assert pk.plot_difference(POLES, 1.2 * POLES, given, kind=kind, view="left") is given
    assert (given.elev, given.azim) == (0, 90)


def test_the_nearest_surface_gives_each_pixel_its_colour():
    # Two sheets that cross, so that no order of whole faces is right.
    sheet = np.array([[-1, -1, -1], [1, -1, 1], [1, 1, 1], [-1, 1, -1]])
    faces = np.array([[0, 1, 2], [0, 2, 3]])
    mesh = pk.Mesh(np.vstack([sheet, sheet * [1, 1, -1]]), np.vstack([faces, faces + 4]))
    values = np.r_[3 + sheet[:, 1], 1 + sheet[:, 1]]
    ax = mesh.plot(values=values, view="top")
    for point, value in [((0.5, 0.6), 3.6), ((0.5, -0.6), 2.4), ((-0.5, 0.6), 1.6)]:
        found, expected = colour_at(ax, point), np.array(colormaps["viridis"](value / 4)[:3])
        assert_allclose(found / found.max(), expected / expected.max(), atol=0.03)


@pytest.mark.parametrize("suffix", ["pdf", "svg"])
def test_a_vector_file_holds_the_surface_as_an_image(tmp_path, suffix):
    EGG.plot().figure.savefig(path := tmp_path / f"egg.{suffix}", dpi=150, bbox_inches="tight")
    assert b"image" in path.read_bytes().lower()
    assert 5_000 < path.stat().st_size < 500_000


def test_a_set_of_heat_maps_has_one_colour_bar_and_one_scale():
    targets = {"small": 0.9 * POLES, "large": 1.3 * POLES}
    axes = pk.plot_difference(POLES, targets, mesh=EGG, signed=True, view=["top", "front"])
    (bar,) = set(axes[0, 0].figure.axes) - set(axes.ravel())
    axes[0, 0].figure.canvas.draw()

    assert [ax.get_title() for ax in axes[0]] == ["small", "large"]
    assert_allclose(bar.get_ylim(), [-0.45, 0.45], atol=0.01)
    units = [ax.transData.get_matrix()[0, 0] for ax in axes.ravel()]
    assert_allclose(units, units[0], rtol=0.01)
    small, large = (colour_at(ax, (0, 0)) for ax in axes[0])
    assert small[2] > small[0]
    assert large[0] > large[2]
    traces = pk.plot_difference(POLES, targets, mesh=EGG, view="top", interactive=True).data
    assert [trace.showscale for trace in traces] == [False, True]


def test_a_mirrored_template_changes_no_sign():
    mirrored = pk.Mesh(EGG.vertices * [-1, 1, 1], EGG.faces[:, ::-1])
    style = {"mesh": mirrored, "template": POLES * [-1, 1, 1], "signed": True, "interactive": True}
    assert pk.plot_difference(POLES, 1.1 * POLES, **style).data[0].intensity.min() > 0


def test_a_small_picture_keeps_no_mesh():
    ax = draw_mesh(
        plt.figure().add_subplot(), EGG, POLES[[2, 5]], colors=["red", "blue"], pixels=90
    )
    image = ax.images[0].get_array()
    assert image.shape[1] == 90
    assert_allclose(image[..., 3].mean() / 255, np.pi / 4, rtol=0.03)
    assert_array_equal(ax.collections[0].get_facecolors(), [[1, 0, 0, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EGG.plot(view="dorsal"), "'top', 'bottom'"),
        (lambda: EGG.plot(values=[1, 2]), "each of the 800 vertices"),
        (lambda: EGG.plot(plt.gca(), view=["top", "left"]), "2 panels"),
        (lambda: EGG.plot(view=["top", "left"], interactive=True), "single view"),
        (lambda: pk.plot_shapes(POLES[:, :2], view="top"), "in 3D"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()
