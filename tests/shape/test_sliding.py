import pickle

import numpy as np
import phenokit as pk
import pytest
from digitising import (
    chain,
    ellipsoid,
    ellipsoid_mesh,
    even_directions,
    read,
    rotated_onto,
    scattered,
    semilandmarks,
    spline_inverse,
    standardized,
    total_ss,
)
from numpy.testing import assert_allclose, assert_array_equal
from reference import cases
from scipy.optimize import minimize

either_criterion = pytest.mark.parametrize("criterion", ["bending_energy", "procrustes"])
ARC = chain(range(20))


def wave(t, k=2):
    return np.stack([3 * t, np.sin(np.pi * t) + 0.3 * np.sin(3 * np.pi * t), t * t][:k], axis=-1)


def spacings(n=10, p=20, seed=0):
    """Rising places from 0 to 1, which differ locally and over the whole curve."""
    rng = np.random.default_rng(seed)
    places = np.cumsum(rng.uniform(0.4, 1.6, (n, p)), axis=1)
    places = (places - places[:, :1]) / (places[:, -1:] - places[:, :1])
    return places + rng.uniform(-0.15, 0.15, (n, 1)) * np.sin(np.pi * places)


def varied_waves(n=10):
    return wave(spacings(n)) * np.random.default_rng(1).uniform(0.8, 1.2, (n, 1, 2))


def jittered_surfaces(n=6, p=120):
    """One ellipsoid, on which all but every twentieth landmark is placed anew."""
    sliding = np.arange(p) % 20 > 0
    jitter = np.random.default_rng(0).normal(0, 0.06, (n, p, 3)) * sliding[:, None]
    return ellipsoid(even_directions(p) + jitter), sliding


def off_ellipsoid(coords):
    return np.abs(np.linalg.norm(coords / [1.5, 1.2, 1], axis=-1) - 1).max()


@pytest.mark.parametrize(
    "case",
    [
        f"{name}_{criterion}{passes}"
        for name in ("hummingbirds", "scallops")
        for criterion in ("bending", "procd")
        for passes in ("_one_pass", "", "_tight")
    ]
    + ["larval_tail_bending"],
)
def test_like_r_matches_geomorph(case):
    expected, name = cases("gpa")[case], case.split("_bending")[0].split("_procd")[0]
    options = {"criterion": "procrustes"} if "procd" in case else {}
    if case.endswith("one_pass"):
        options |= {"max_iterations": 1, "project": False, "principal_axes": False}
    if case.endswith("tight"):
        options |= {"max_iterations": 99, "tolerance": 1e-10}
    with pytest.warns(pk.ConvergenceWarning, match="as geomorph does"):
        aligned = pk.gpa(read(name), **semilandmarks(name), like_r=True, **options)
    rows = aligned.coords.reshape(len(aligned), -1)[: len(expected["coords"])]
    assert_allclose(rows, expected["coords"], atol=1e-10)
    mean = standardized(aligned.mean) if case.endswith("one_pass") else aligned.mean
    assert_allclose(mean, expected["consensus"], atol=1e-10)
    assert_allclose(aligned.size, expected["Csize"])
    assert aligned.iterations == expected["iter"] - 2


@pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning")
def test_one_classical_pass_is_generalised_least_squares_along_the_tangents():
    shapes = standardized(varied_waves(4))
    shapes = rotated_onto(shapes, shapes[0])
    mean = shapes.mean(axis=0)
    energy = np.kron(spline_inverse(mean)[:20, :20], np.eye(2))
    bare = {"project": False, "principal_axes": False, "max_iterations": 1}
    aligned = pk.gpa(shapes, ARC, like_r=True, **bare)
    for shape, actual in zip(shapes, aligned.coords, strict=True):
        u = np.zeros((20, 2, 18))
        u[ARC[:, 1], :, range(18)] = shape[ARC[:, 2]] - shape[ARC[:, 0]]
        u = u.reshape(40, 18)
        step = u @ np.linalg.solve(u.T @ energy @ u, u.T @ energy @ (shape - mean).ravel())
        assert_allclose(actual, rotated_onto(shape - step.reshape(20, 2), mean), atol=1e-8)


@either_criterion
@pytest.mark.parametrize("name", ["hummingbirds", "scallops", "larval_tail", "larval_head"])
def test_real_data_converge_without_drift_or_passing(name, criterion):
    raw, sliders = read(name), semilandmarks(name)
    plain, aligned = pk.gpa(raw), pk.gpa(raw, **sliders, criterion=criterion, project=False)
    assert aligned.converged
    assert (np.diff(aligned.objective) < 0).all()
    assert total_ss(aligned) < total_ss(plain)
    assert_allclose(aligned.coords, standardized(aligned.coords), atol=1e-12)
    before, point, after = sliders["curves"].T
    gaps = np.linalg.norm(plain.mean[point] - plain.mean[before], axis=1)
    drift = np.linalg.norm(rotated_onto(aligned.mean, plain.mean) - plain.mean, axis=1)
    assert drift.max() < 0.25 * gaps.mean()

    def straightness(x):
        return np.vecdot(x[:, point] - x[:, before], x[:, after] - x[:, point]) > 0

    assert straightness(aligned.coords).mean() >= straightness(plain.coords).mean() - 0.005


@either_criterion
def test_the_stated_objective_is_what_is_minimised(criterion):
    rng = np.random.default_rng(0)
    line = np.column_stack([np.linspace(0, 3, 6), np.zeros(6)])
    coords = np.array([np.vstack([line, [[1, 1], [2, 1.5]]])] * 5)
    coords[:, 1:5, 0] += rng.normal(0, 0.1, (5, 4))
    coords[:, 6:] += rng.normal(0, 0.1, (5, 2, 2))
    reference = pk.gpa(coords).mean
    weights = np.eye(8)
    if criterion == "bending_energy":
        energy = spline_inverse(reference)[:8, :8]
        weights = energy + 0.5 * np.eye(8) / np.trace(np.linalg.pinv(energy, rtol=1e-9))

    def objective(places, shape):
        shape = shape.copy()
        shape[1:5, 0] = places
        difference = rotated_onto(standardized(shape), reference) - reference
        return np.trace(difference.T @ weights @ difference)

    aligned = pk.gpa(coords, chain(range(6)), criterion=criterion)
    best = [minimize(objective, shape[1:5, 0], (shape,), tol=1e-12) for shape in coords]
    assert_allclose(aligned.objective[0], sum(objective(x[1:5, 0], x) for x in coords))
    assert_allclose(aligned.objective[-1], sum(fit.fun for fit in best))
    assert_allclose(aligned.slid_coords[:, 1:5, 0], [fit.x for fit in best], atol=1e-4)
    assert_allclose(aligned.slid, np.abs(aligned.slid_coords - coords)[..., 0], atol=1e-12)
    assert not aligned.slid[:, [0, 5, 6, 7]].any()


@either_criterion
@pytest.mark.parametrize("k", [2, 3])
def test_spacing_along_a_curve_is_removed(k, criterion):
    coords = scattered(wave(spacings(), k))
    assert total_ss(pk.gpa(coords, ARC, criterion=criterion)) < 1e-3 * total_ss(pk.gpa(coords))


@either_criterion
def test_spacing_round_a_closed_outline_is_removed(criterion):
    angles = 2 * np.pi * spacings(p=31)[:, :-1] + np.linspace(-0.2, 0.2, 10)[:, None]
    coords = np.stack([2 * np.cos(angles), np.sin(angles) + 0.2 * np.cos(2 * angles)], axis=2)
    loop = chain([29, *range(30), 0])
    assert total_ss(pk.gpa(coords, loop, criterion=criterion)) < 1e-3 * total_ss(pk.gpa(coords))


@either_criterion
@pytest.mark.parametrize("direction", [1, -1])
def test_points_stay_on_their_outline(criterion, direction):
    coords = pk.Landmarks(wave(spacings(4)), list("abcd"), sliders=ARC)
    traced = wave(np.linspace(-0.1, 1.1, 2000))[::direction]
    outlines = dict.fromkeys("dcba", (traced + 5, traced))
    aligned = pk.gpa(coords, criterion=criterion, outlines=outlines)
    assert_allclose(aligned.slid_coords, wave(aligned.slid_coords[..., 0] / 3), atol=1e-5)
    assert total_ss(aligned) < 1e-6 * total_ss(pk.gpa(coords, curves=[]))


def test_a_search_that_a_jagged_outline_stops_far_from_the_minimum_has_not_converged():
    def traced(pixel):
        steps = np.round(wave(np.linspace(-0.1, 1.1, 6000)) / pixel) * pixel
        steps = steps[np.r_[True, np.diff(steps, axis=0).any(axis=1)]]
        return [steps * stretch for stretch in stretches]

    stretches = np.random.default_rng(0).uniform(0.8, 1.2, (40, 1, 2))
    coords = wave(spacings(40)) * stretches
    assert pk.gpa(coords, ARC, outlines=traced(0.002)).converged
    with pytest.warns(pk.ConvergenceWarning, match="jagged outline"):
        assert not pk.gpa(coords, ARC, outlines=traced(0.03)).converged


@pytest.mark.parametrize("points", [[29, *range(30), 0], [*range(30), 0], range(12)])
def test_a_curve_may_cross_the_start_of_a_closed_outline(points):
    def ring(angles):
        return np.stack([2 * np.cos(angles), np.sin(angles)], axis=-1)

    coords, traced = ring(2 * np.pi * spacings(4, 31)[:, :-1]), ring(1 - np.arange(628) / 100)
    aligned = pk.gpa(coords, chain(points), outlines=[traced] * 4)
    assert_allclose(np.linalg.norm(aligned.slid_coords / [2, 1], axis=2), 1, atol=1e-4)
    assert aligned.objective[-1] < 0.9 * aligned.objective[0]
    assert (np.diff(np.unwrap(np.angle(aligned.slid_coords @ [1, 1j]))) > 0).all()


@either_criterion
def test_points_that_are_pushed_past_the_end_keep_their_order(criterion):
    coords = np.array([np.vstack([wave(np.linspace(0, 1, 20)), [[0, -1], [3, -1], [1, -2]]])] * 6)
    coords[0, :20] = wave(np.linspace(0.3, 0.6, 20))
    aligned = pk.gpa(coords, ARC, criterion=criterion)
    assert (np.diff(aligned.slid_coords[:, :20, 0]) > 1e-4).all()


@either_criterion
def test_spacing_on_a_surface_is_removed(criterion):
    coords, sliding = jittered_surfaces()
    before = total_ss(pk.gpa(coords))
    interpolated = pk.gpa(coords, surfaces=sliding, criterion=criterion)
    assert total_ss(interpolated) < 0.01 * before
    assert off_ellipsoid(interpolated.slid_coords) < 0.015
    meshed = pk.gpa(coords, surfaces=sliding, criterion=criterion, meshes=[ellipsoid_mesh()] * 6)
    assert total_ss(meshed) < 1e-3 * before
    assert off_ellipsoid(meshed.slid_coords) < 0.002
    assert (np.diff(meshed.objective) < 0).all()


def test_hundreds_of_points_reach_the_minimum_in_a_few_steps():
    """So many that the factor is sparse: a flat patch, a straight curve and fixed landmarks."""
    rng = np.random.default_rng(0)
    patch = np.indices((15, 15, 1)).reshape(3, -1).T
    line = np.linspace([0, -9, 4], [14, -9, 4], 30)
    fixed = [[-5, 0, 6], [20, 3, -5], [7, 20, 5], [3, 22, -6]]
    free = np.repeat([[0, 0, 0], [1, 0, 0], [0, 0, 0], [1, 1, 0]], [1, 28, 5, 225], axis=0)
    noise = rng.normal(0, 0.05, (4, 259, 3)) * free
    noise[:, 30:34] = rng.normal(0, 0.1, (4, 4, 3))
    coords = np.vstack([line, fixed, patch]) + noise
    reference = pk.gpa(coords).mean
    energy = spline_inverse(reference)[:259, :259]
    weights = energy + 0.5 * np.eye(259) / np.trace(np.linalg.pinv(energy, rtol=1e-9))

    def objective(shape):
        difference = rotated_onto(standardized(shape), reference) - reference
        return np.sum(difference * (weights @ difference))

    aligned = pk.gpa(coords, chain(range(30)), range(34, 259))

    assert aligned.iterations < 12
    assert_allclose(aligned.objective[-1], sum(map(objective, aligned.slid_coords)), rtol=1e-6)
    for shape in aligned.slid_coords:
        for nudge in rng.normal(0, 1e-5, (5, 259, 3)) * free:
            assert objective(shape) < min(objective(shape + nudge), objective(shape - nudge))


def test_curve_points_are_kept_on_a_mesh():
    coords = ellipsoid(wave(spacings(4, 7), 3) - [1.5, 0, -1])
    aligned = pk.gpa(coords, chain(range(7)), meshes=[ellipsoid_mesh()] * 4)
    assert off_ellipsoid(aligned.slid_coords) < 0.002
    assert total_ss(aligned) < 0.1 * total_ss(pk.gpa(coords))


def test_order_threads_and_placement_change_nothing():
    coords, sliding = jittered_surfaces()
    with pk.options(threads=1):
        expected = pk.gpa(coords, surfaces=sliding)
    with pk.options(threads=3):
        assert_array_equal(pk.gpa(coords[::-1], surfaces=sliding).coords, expected.coords[::-1])
    moved = pk.gpa(scattered(coords) + 1e6, surfaces=sliding)
    assert_allclose(rotated_onto(moved.coords, expected.mean), expected.coords, atol=1e-6)


@pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning")
@pytest.mark.parametrize("like_r", [False, True])
def test_new_specimens_slide_as_the_old_ones_did(like_r):
    coords = varied_waves()
    aligned = pickle.loads(pickle.dumps(pk.gpa(coords, ARC, like_r=like_r)))
    assert_allclose(aligned.transform(scattered(coords[3:6])), aligned[3:6], atol=1e-7)
    assert aligned[3:6, :4].slid.shape == (3, 4)
    assert "furthest slide" in repr(aligned)


def test_stopping_early_is_reported():
    with pytest.warns(pk.ConvergenceWarning, match="specimens 0, 1"):
        assert not pk.gpa(varied_waves(), ARC, max_iterations=1).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curves": ARC + 1}, "landmark 20 is out of range"),
        ({"curves": [[-1, 0, 1]]}, "landmark -1 is out of range"),
        ({"curves": [[0, 0, 1]]}, "three different"),
        ({"curves": [[0, 1, 2], [0, 1, 3]]}, "landmark 1 already slides"),
        ({"surfaces": [3]}, "need 3D"),
        ({"curves": ARC, "criterion": "bending"}, "criterion must be"),
        ({"curves": ARC, "tolerance": -1}, "tolerance"),
        ({"outlines": [np.eye(2)] * 10}, "no points slide"),
        ({"curves": ARC, "outlines": [np.eye(2)]}, "each of the 10"),
        ({"curves": ARC, "outlines": [np.eye(2)] * 10}, "specimen 0: landmark 1 is far from"),
        ({"curves": ARC, "outlines": [np.ones((3, 2))] * 10}, "different points"),
        ({"curves": ARC, "outlines": [np.eye(2)] * 10, "like_r": True}, "takes no outlines"),
    ],
)
def test_bad_sliders_are_refused(options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.gpa(varied_waves(), **options)


@pytest.mark.parametrize("like_r", [False, True])
def test_coincident_landmarks_are_named(like_r):
    coords = varied_waves(3)
    coords[1, 5] = coords[1, 4]
    with pytest.raises(pk.InputError, match=r"'b'.*landmarks 4 and 5 coincide"):
        pk.gpa(pk.Landmarks(coords, list("abc")), ARC, like_r=like_r)
    coords = varied_waves(3)[:, [*range(20), 9]]
    with pytest.raises(pk.InputError, match="landmarks 9 and 20 coincide"):
        pk.gpa(coords, ARC, like_r=like_r)


def test_a_landmark_far_from_its_mesh_is_named():
    coords, sliding = jittered_surfaces(3)
    coords[2, 7] *= 1.3
    with pytest.raises(pk.InputError, match=r"'c'.*landmark 7 is far from its mesh"):
        pk.gpa(pk.Landmarks(coords, list("abc")), surfaces=sliding, meshes=[ellipsoid_mesh()] * 3)
