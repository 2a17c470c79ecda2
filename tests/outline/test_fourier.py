"""Elliptic Fourier coefficients, their normalisation, and the way back to outlines."""

import json

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import shared
from silhouettes import anyhow, blob, coverage, distances, turned

KINDS = {
    "long": {},
    "egg": {"stretch": 1.6, "lobes": [(1, 0.2, 0), (3, 0.06, 0)]},
    "nearly round": {"stretch": 1.01, "lobes": [(3, 0.1, 0), (4, 0.08, 1)]},
    "star": {"stretch": 1, "lobes": [(5, 0.3, 0)]},
    "lobed": {"stretch": 1.12, "lobes": [(5, 0.3, 0), (3, 0.05, 1)]},
}


def sample(n=24, stretch=2.0, lobes=((3, 0.15, 0.0), (2, 0.08, 0.7), (1, 0.1, 1.0)), sd=0.01):
    rng = np.random.default_rng(0)
    noise = [[(k, rng.normal(0, sd), rng.uniform(0, 7)) for k in range(2, 6)] for _ in range(n)]
    return [blob(160, stretch, [*lobes, *own]) for own in noise]


def by_quadrature(polygon, harmonics, steps=200_000):
    path = np.vstack([polygon, polygon[:1]])
    length = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
    t = np.arange(steps) / steps
    points = np.column_stack([np.interp(t * length[-1], length, axis) for axis in path.T])
    x, y = 2 * np.fft.rfft(points, axis=0)[1 : harmonics + 1].T / steps
    return np.column_stack([x.real, -x.imag, y.real, -y.imag]), points


@pytest.mark.parametrize("points", [3, 8, 9, 700])
def test_coefficients_centre_and_error_are_the_integrals(points):
    polygon = blob(points) + np.array([1e5, -3])
    expected, path = by_quadrature(polygon, 25)
    repeated = np.vstack([polygon[:2], polygon[1:], polygon[:1]])
    fourier = pk.elliptic_fourier([polygon, repeated], 25, normalize=False)
    assert_allclose(fourier.coefficients, [expected] * 2, atol=1e-8)
    assert_allclose(fourier.centers[0], path.mean(axis=0), atol=1e-8, rtol=0)
    drawn = pk.elliptic_fourier(polygon, 4, normalize=False).outlines(2000)[0]
    error = np.sqrt(np.sum((drawn - path[::100]) ** 2, axis=1).mean() / path.var(axis=0).sum())
    assert fourier.power.loc[4, "error"] == pytest.approx(error, rel=1e-3)


def test_the_peers_numbers():
    known = json.loads(shared("reference", "extensions", "surfaces.json").read_text())
    outlines, cases = known["data"]["outlines"], known["cases"]
    raw = pk.elliptic_fourier(outlines, 6, normalize=False)
    assert_allclose(raw.coefficients, cases["pyefd"]["raw"], atol=1e-10)
    assert_allclose(raw.centers, cases["pyefd"]["centre"], atol=1e-10)
    from_last = pk.elliptic_fourier([np.roll(x, 1, axis=0) for x in outlines], 6, normalize=False)
    assert_allclose(from_last.coefficients, np.array(cases["ktch"]["raw"])[:, 1:], atol=1e-10)
    for own, theirs in zip(from_last.coefficients, cases["momocs"]["raw"], strict=True):
        assert_allclose(own[: len(theirs)], theirs, atol=1e-10)
    odd = np.arange(1, 7)[:, None] % 2
    signs = [
        s * np.array([1, d, 1, d]) * (2 * odd - 1) ** h
        for s in (1, -1)
        for d in (1, -1)
        for h in (0, 1)
    ]
    peers = [cases[x]["normalised"] for x in ("pyefd", "momocs")]
    for normalize in (True, "ellipse"):
        found = pk.elliptic_fourier(outlines, 6, normalize).coefficients
        for peer in [*peers, np.array(cases["ktch"]["normalised"])[:, 1:]]:
            for own, theirs in zip(found, peer, strict=True):
                assert min(np.abs((own * x)[: len(theirs)] - theirs).max() for x in signs) < 1e-9


@pytest.mark.parametrize("kind", KINDS)
def test_pose_start_direction_and_order_change_nothing(kind):
    rng, outlines = np.random.default_rng(1), sample(**KINDS[kind])
    expected = pk.elliptic_fourier(outlines, 12)
    found = pk.elliptic_fourier([anyhow(x, rng) for x in outlines], 12)
    assert_allclose(found.coefficients, expected.coefficients, atol=1e-8)
    assert_array_equal(pk.elliptic_fourier(outlines[::-1], 12).coefficients[::-1], expected)
    assert_allclose(pk.elliptic_fourier(outlines, 3).coefficients, expected.coefficients[:, :3])
    assert_allclose(expected.transform(anyhow(outlines[3], rng)), expected[3], atol=1e-8)
    # As drawn, the outlines share a start and an orientation, and so show the true variance.
    drawn = pk.elliptic_fourier(outlines, 12, normalize=False)
    truth = (drawn.coefficients / drawn.size.mean()).var(axis=0).sum()
    assert found.coefficients.var(axis=0).sum() < 1.6 * truth


def test_what_the_ellipse_fixes_is_exactly_constant():
    assert (pk.elliptic_fourier(sample(), 4).coefficients[:, 0, :3] == [1, 0, 0]).all()


def test_the_first_ellipse_alone_scatters_round_outlines_and_says_so():
    outlines = sample(**KINDS["nearly round"])
    with pytest.warns(pk.DataWarning, match="too nearly round"):
        classical = pk.elliptic_fourier(outlines, 12, "ellipse")
    default = pk.elliptic_fourier(outlines, 12)
    assert default.settings["normalization"] == "mean"
    assert classical.coefficients.var(axis=0).sum() > 5 * default.coefficients.var(axis=0).sum()


def test_a_fit_to_the_mean_is_the_best_of_all_starts_and_turns():
    fourier = pk.elliptic_fourier(sample(8, 1, [(3, 0.1, 0)], sd=0.04), 20, "mean")
    points = fourier.outlines(720) @ [1, 1j]
    for own in points:
        products = np.fft.ifft(np.fft.fft(own) * np.fft.fft(points.mean(axis=0)).conj())
        assert np.abs(products).max() == pytest.approx(products[0].real, rel=1e-9)


def test_circles_and_squares_have_one_answer():
    rng = np.random.default_rng(2)
    for outline in (blob(90, 1, []), np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])):
        found = pk.elliptic_fourier([anyhow(outline, rng) for _ in range(6)], 9).coefficients
        assert np.ptp(found, axis=0).max() < 1e-7


def test_the_angle_to_the_pixels_does_not_count_as_shape():
    triangle = np.array([[-80.0, -20], [80, -20], [-50, 40]])
    angles = np.radians(np.arange(0, 45, 7.5))
    masks = [coverage(turned(triangle, x) + 100.2, (200, 200), 1) for x in angles]
    outlines = pk.read_outlines(masks)
    ours, classical = (pk.elliptic_fourier(outlines, 10, x).coefficients for x in (True, "ellipse"))
    assert ours.var(axis=0).sum() < 0.1 * classical.var(axis=0).sum()


def test_the_default_is_the_fewest_harmonics_that_keep_power_and_variation():
    fourier = pk.elliptic_fourier(sample())
    enough = fourier.power.query("least_power >= 0.9999 and variance >= 0.99")
    assert 3 < fourier.harmonics == enough.index[0] == fourier.coefficients.shape[1]
    assert pk.elliptic_fourier(sample(**KINDS["star"])).harmonics > fourier.harmonics


def test_mirror_images_are_named_and_can_be_flipped():
    outlines = dict(enumerate(sample(lobes=[(3, 0.15, 0), (4, 0.15, 1)])))
    expected = pk.elliptic_fourier(outlines, 8)
    outlines[5] = outlines[5] * [1, -1]
    with pytest.warns(pk.DataWarning, match="outlines 5 look like mirror images"):
        pk.elliptic_fourier(outlines, 8)
    assert_allclose(pk.elliptic_fourier(outlines, 8, flip=[5]), expected, atol=1e-9)


@pytest.fixture(scope="module")
def study():
    rng, tree = np.random.default_rng(3), pk.simulate_tree(24, seed=1)
    plain = sample(12) + sample(24, stretch=2.5)[12:]
    outlines = {name: anyhow(x, rng) for name, x in zip(tree.tips, plain, strict=True)}
    table = pd.DataFrame({"group": np.repeat(["a", "b"], 12), "x": rng.normal(size=24)}, tree.tips)
    return outlines, pk.elliptic_fourier(outlines, 10), table.iloc[::-1], tree


def test_ordinations_lead_back_to_outlines_and_place_new_ones(study, tmp_path):
    outlines, fourier, table, tree = study
    components = pk.pca(fourier)
    back = pk.fourier_outline(components.shape_at(components.scores))
    assert_allclose(back, fourier.outlines(), atol=1e-7)
    assert components.loadings.index[:5].tolist() == ["a1", "b1", "c1", "d1", "a2"]
    name, rng = fourier.ids[4], np.random.default_rng(4)
    new = anyhow(outlines[name], rng)
    others = pk.elliptic_fourier([new, *sample(**KINDS["star"])], 10)[0]
    paired = pk.pls(fourier, table[["x"]], permutations=0).x
    for fit in (components, pk.cva(fourier, table["group"]), pk.pca(fourier, tree), paired):
        fit.save(tmp_path / "fit.zip")
        loaded, expected = pk.load(tmp_path / "fit.zip"), fit.transform(fourier).loc[[name]]
        frame = fourier[[name]].to_frame().iloc[:, ::-1]
        for form in (new, [new], {"new": new}, pk.Landmarks([new]), others, frame):
            assert_allclose(loaded.transform(form), expected, atol=1e-6)
        assert all(len(ax.collections) == 2 for ax in loaded.plot_axis(0))
    for style in ("backdrop", "grid", "vectors", "wireframe"):
        assert len(components.plot(shapes=style).collections) > 4
    assert pk.ancestral_states(fourier, tree).plot().has_data()


def test_a_models_predictions_are_the_groups_outlines(study):
    _, fourier, table, _ = study
    fit = pk.lm("shape ~ group", fourier.join(table))
    predicted, means = fit.predict({"group": ["a", "b"]}), fourier.average(table["group"])
    assert_allclose(pk.fourier_outline(predicted), means.outlines(), atol=1e-12)
    assert_allclose(pk.fourier_outline(means.to_frame().iloc[:, ::-1]), means.outlines())
    assert_allclose(pk.fourier_outline(means.to_frame().loc["b"]), means.outlines()[1])
    drawn = pk.plot_difference(*predicted, magnify=2).collections[1].get_segments()[0]
    assert distances(drawn, pk.fourier_outline(2 * predicted[1] - predicted[0], 900)).max() < 1e-3
    assert fit.anova(permutations=99).table.loc["group", "p"] == 0.01


def test_a_classifier_takes_new_outlines(study, tmp_path):
    outlines, fourier, table, _ = study
    pk.MultiDA().fit(fourier, table["group"]).save(tmp_path / "fit.zip")
    assert pk.load(tmp_path / "fit.zip").predict(outlines).tolist() == ["a"] * 12 + ["b"] * 12


@pytest.mark.parametrize("normalize", [True, False, "mean"])
def test_a_loaded_analysis_transforms_alike(study, normalize, tmp_path):
    fourier = pk.elliptic_fourier(study[0], 7, normalize)
    fourier.save(tmp_path / "fit.zip")
    loaded = pk.load(tmp_path / "fit.zip")
    assert loaded.to_dict() == fourier.to_dict()
    assert_array_equal(loaded.transform(study[0]).coefficients, fourier.coefficients)


def test_figures_draw(study):
    _, fourier, table, _ = study
    drawn = [fourier.plot(color=table[name]) for name in table]
    for ax in [*drawn, fourier.plot_harmonics(), fourier.plot_harmonics(specimen=0)]:
        assert ax.has_data()


def test_the_outline_is_chosen_among_a_files_curves():
    ring, line = blob(40), np.array([[0.0, 0], [1, 1], [2, 1]])
    coords, curves = [np.vstack([[[9, 9]], line, ring])], [range(1, 4), range(4, 44)]
    both = pk.Landmarks(coords, curves=curves, curve_names=["vein", "edge"])
    with pytest.raises(pk.InputError, match="2 curves; name the one"):
        pk.elliptic_fourier(both)
    expected = pk.elliptic_fourier(ring, 5)
    assert_array_equal(pk.elliptic_fourier(both, 5, curve="edge"), expected)
    assert_array_equal(pk.elliptic_fourier(both.replace(closed=[False, True]), 5), expected)


def test_ragged_points_are_refused():
    with pytest.raises(pk.InputError, match="outline 0 must be a regular array"):
        pk.elliptic_fourier([[[0, 0], [1]]])


def test_open_and_scrambled_outlines_are_remarked():
    with pytest.warns(pk.DataWarning, match="end far from where they start"):
        pk.elliptic_fourier(blob()[:150], 5)
    with pytest.warns(pk.DataWarning, match="to and fro"):
        pk.elliptic_fourier(np.random.default_rng(5).permutation(blob()), 5)


@pytest.mark.parametrize(
    ("outline", "message"),
    [
        ([[0, 0], [1, 1]], "'bad'.*fewer than 3"),
        ([[1, 1]] * 5, "'bad'.*coincide"),
        ([[0, 0], [1, 1], [2, 2], [1, 1]], "'bad'.*no area"),
        ([[0, 0], [1, np.nan], [2, 0]], "'bad'.*missing"),
        (np.ones((9, 9)), "read_outlines"),
    ],
)
def test_bad_outlines_are_named(outline, message):
    with pytest.raises(pk.InputError, match=message):
        pk.elliptic_fourier({"good": blob(), "bad": outline})
