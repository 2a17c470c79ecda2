"""Shapes for the tests of ordinations, figures and covariation."""

import numpy as np
import pandas as pd
import phenokit as pk
from numpy.testing import assert_allclose
from reference import morphometrics


def reference_coords(name):
    return pk.read_landmarks(morphometrics(f"{name}.tps"))


def aligned_reference(name):
    return pk.gpa(reference_coords(name))


def two_species(dimensions=2, n=30):
    """Digitised rings of eight landmarks, their alignment, and the species of each."""
    rng = np.random.default_rng(0)
    angles = np.arange(8) * np.pi / 4
    ring = np.column_stack([2 * np.cos(angles), np.sin(angles), 0.5 * np.cos(2 * angles)])
    coords = ring[:, :dimensions] + rng.normal(0, 0.04, (n, 8, dimensions))
    ids = tuple(f"s{i}" for i in range(n))
    species = pd.Series(np.resize(["a", "b"], n), ids, name="species")
    coords[species == "b", 2, 1] += 0.3
    coords = coords * rng.uniform(1, 2, (n, 1, 1)) + rng.normal(0, 5, (n, 1, dimensions))
    links = np.column_stack([np.arange(8), np.roll(np.arange(8), 1)])
    raw = pk.Landmarks(coords, ids, links=links)
    return raw, pk.gpa(raw), species


def assert_equal_up_to_sign(actual, expected, tolerance=1e-7):
    """Compare vectors, or matrices column by column."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    signs = np.sign(np.sum(actual * expected, axis=0))
    assert_allclose(actual * signs, expected, atol=tolerance * np.abs(expected).max())
