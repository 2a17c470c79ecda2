import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from phenokit.data.rank import dimensions

GROUPS = np.repeat(list("abc"), 20)
STORED = {
    "float32": lambda x: x.astype(np.float32),
    "six decimals": lambda x: x.round(6),
    "five decimals": lambda x: x.round(5),
    "six digits": lambda x: np.char.mod("%.6g", x).astype(float),
    "float32 as text": lambda x: x.astype(np.float32).astype(str).astype(float),
    "six decimals in float32": lambda x: x.round(6).astype(np.float32),
    "six decimals in other units": lambda x: x.round(6) / 25.4,
    "float32 in other units": lambda x: x.astype(np.float32).astype(float) / 25.4,
}
however_stored = pytest.mark.parametrize("stored", STORED.values(), ids=list(STORED))


def aligned(landmarks=6, k=2, sd=0.1):
    rng = np.random.default_rng(0)
    coords = 3 * rng.normal(size=(landmarks, k)) + rng.normal(0, sd, (60, landmarks, k))
    coords[GROUPS == "b", 0, 0] += sd
    return pk.gpa(coords).coords


def traits(p):
    rng = np.random.default_rng(1)
    return rng.normal(5, 1, (60, p)) + rng.normal(size=(60, 1)) + 0.7 * (GROUPS == "b")[:, None]


def answers(y, **errors):
    fit, mean = (pk.lm(x, {"y": y, "g": GROUPS}, **errors) for x in ("y ~ g", "y ~ 1"))
    return [
        fit.manova(permutations=19).table,
        fit.test_coefficients(permutations=19, statistic="mahalanobis").table,
        pk.compare_models(mean, fit, permutations=19).table[["parameters", "delta_aic", "p"]],
        pk.cva(y, GROUPS).distances,
        pk.cva(y, GROUPS, components=3).distances,
    ]


@however_stored
@pytest.mark.parametrize(("landmarks", "k", "rank"), [(6, 2, 8), (8, 3, 17)])
@pytest.mark.parametrize("sd", [0.1, 0.01])
def test_rounded_shapes_have_the_dimensions_of_shape_space(stored, landmarks, k, rank, sd):
    values = stored(aligned(landmarks, k, sd)).astype(float)
    assert len(dimensions(values)) == len(dimensions(values.reshape(60, -1))) == rank


@however_stored
def test_rounded_proportions_lose_one_dimension_and_their_total_adds_none(stored):
    shares = np.random.default_rng(0).dirichlet([2, 5, 9, 30], 60)
    values = stored(shares).astype(float)
    assert len(dimensions(values)) == len(dimensions(values * [1e9, 1, 1e-7, 3])) == 3
    assert len(dimensions(np.column_stack([values[:, :2], np.full(60, 0.1)]))) == 2


def test_a_constant_with_rounding_error_is_no_trait():
    noise = np.random.default_rng(0).normal(size=60)
    for constant in (1 + 2e-16 * noise, (1 + 5e-7 * noise).round(6), np.float32(3 + 1e-7 * noise)):
        assert len(dimensions(np.column_stack([traits(3), constant]))) == 3


def test_slight_dimensions_that_are_real_are_kept():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 60))
    counts = rng.poisson(3, 60)
    for pair in [
        (a, a + 1e-5 * b),
        (1e9 + a, 1e-12 * b),
        ((a + 20).round(6), (a + 20 + 1e-4 * b).round(6)),
        (counts, counts + (b > 1.5)),
        (a.round(1), (a + 0.05 * b).round(1)),
        (20200101 + (a > 0), b),
    ]:
        assert len(dimensions(np.column_stack(pair).astype(float))) == 2


@pytest.mark.parametrize("errors", [{}, {"weights": np.geomspace(1e-3, 1e3, 60)}])
@pytest.mark.parametrize("kind", ["few", "dependent", "wide"])
def test_no_answer_depends_on_the_units_of_one_trait(kind, errors):
    y = traits(90 if kind == "wide" else 5)
    if kind == "dependent":
        y[:, 4] = y[:, 0] + y[:, 1]
    expected = answers(y, **errors)
    for unit in (1e9, 1e-9):
        found = answers(y * np.where(np.arange(y.shape[1]), 1, unit), **errors)
        for ours, theirs in zip(found, expected, strict=True):
            assert_frame_equal(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("errors", [{}, {"weights": np.geomspace(1, 1e3, 60)}])
@pytest.mark.parametrize("name", ["float32", "six decimals"])
def test_no_answer_depends_on_how_shapes_were_stored(name, errors):
    exact, stored = aligned(), STORED[name](aligned())
    for ours, theirs in zip(answers(stored, **errors), answers(exact, **errors), strict=True):
        assert_frame_equal(ours, theirs, atol=1e-2)
    fits = (pk.lm("y ~ g", {"y": y, "g": GROUPS}, **errors) for y in (exact, stored))
    assert_allclose(*(fit.loglik for fit in fits), rtol=1e-5)


@pytest.mark.parametrize("name", ["float32", "six decimals"])
def test_rounding_adds_no_eigenvalue_to_integration_or_signal(name):
    tree = pk.simulate_tree(60, seed=0)
    shapes = pk.Landmarks(STORED[name](aligned()), tree.tips)
    assert len(pk.eigenvalue_variance(shapes).eigenvalues) == 8
    assert len(pk.phylo_signal(shapes, tree, permutations=0).by_component) == 8


def test_the_likelihood_of_dependent_traits_is_the_density_in_their_span():
    y = traits(3) @ [[1, 0, 0, 40], [0, 1, 0, 2], [0, 0, 0.01, 0]]
    fits = (pk.lm("y ~ g", {"y": x, "g": GROUPS}) for x in (y, pk.pca(y).scores))
    assert_allclose(*(fit.loglik for fit in fits), rtol=1e-10)


def test_coordinates_and_scores_keep_their_leading_components():
    shapes = aligned(40)
    scores, flat = pk.pca(shapes).scores, shapes.reshape(60, -1)
    expected = pk.cva(shapes, GROUPS).distances
    for x in (scores, scores.to_numpy(), flat, pd.DataFrame(shapes.mT.reshape(60, -1))):
        assert_frame_equal(pk.cva(x, GROUPS).distances, expected)
    assert_frame_equal(*(pk.cva(x[5:], GROUPS[5:]).distances for x in (scores, shapes)))


def test_like_r_takes_the_leading_components_in_the_traits_own_units():
    y, draws = traits(90) * np.geomspace(1, 10, 90), pk.Permutations(0, like_r=True)
    fits = (pk.lm("y ~ g", {"y": x, "g": GROUPS}) for x in (y, pk.pca(y, components=28).scores))
    assert_frame_equal(*(fit.manova(permutations=draws).table for fit in fits))
