import numpy as np
import pytest
from numpy.testing import assert_allclose
from phenokit.data.distances import gower
from scipy.spatial.distance import pdist, squareform

COUNTS = np.random.default_rng(0).poisson(np.geomspace(0.3, 9, 6), (25, 6))
BRAY = squareform(pdist(COUNTS, "braycurtis"))


def test_real_and_imaginary_axes_give_the_distances_back():
    found = gower(BRAY)
    squares = pdist(found.real) ** 2 - pdist(found.imaginary) ** 2
    assert_allclose(squareform(squares), BRAY**2, atol=1e-12)
    centre = np.eye(25) - 1 / 25
    expected = np.linalg.eigvalsh(-centre @ BRAY**2 @ centre / 2)[::-1]
    assert_allclose(found.eigenvalues, expected[np.abs(expected) > 1e-10], atol=1e-12)
    assert_allclose(found.negative_share, -expected[expected < 0].sum() / np.abs(expected).sum())


@pytest.mark.parametrize("correction", ["cailliez", "lingoes"])
def test_a_correction_adds_the_least_constant_that_serves(correction):
    def with_constant(c):
        flat = squareform(BRAY)
        return flat + c if correction == "cailliez" else np.sqrt(flat**2 + 2 * c)

    found = gower(BRAY, correction)
    assert found.imaginary.size == 0
    assert_allclose(pdist(found.real), with_constant(found.constant))
    assert gower(squareform(with_constant(0.999 * found.constant))).imaginary.size


@pytest.mark.parametrize("correction", [None, "cailliez", "lingoes"])
@pytest.mark.parametrize("stored", [np.float64, np.float32, lambda x: x.round(6)])
def test_euclidean_distances_have_the_dimensions_of_their_points(stored, correction):
    points = np.random.default_rng(0).normal(0, [0.1, 0.03, 0.002], (40, 3))
    found = gower(stored(squareform(pdist(points))).astype(float), correction)
    assert (found.real.shape[1], found.imaginary.size, found.constant) == (3, 0, 0)
