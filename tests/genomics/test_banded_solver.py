"""The solver for one trait of many lines, against the spectral one."""

import numpy as np
import phenokit as pk
import pytest
from breeding import population
from numpy.testing import assert_allclose
from phenokit import _core
from phenokit.genomics import problem


@pytest.fixture
def banded(monkeypatch):
    def fit(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(problem, "BANDED_LINES", 1)
            return pk.gblup(*arguments)

    return fit


@pytest.mark.parametrize(
    ("lines", "formula"), [(60, "a ~ 0"), (75, "a ~ 1"), (430, "a ~ x + site")]
)
def test_agrees_with_the_spectral_solver(banded, lines, formula):
    records, kinship, _ = population(lines)
    records = records.assign(a=records["a"] - 5).iloc[1 : lines - lines // 50]
    ours, slow = banded(formula, records, kinship), pk.gblup(formula, records, kinship)

    assert isinstance(ours._problem.solver, _core.BandedBasis)
    assert ours.loglik == pytest.approx(slow.loglik, abs=1e-8)
    assert_allclose(ours._parameters[:, :2], slow._parameters[:, :2], rtol=1e-5)
    assert_allclose(ours._parameters[:, 2:], slow._parameters[:, 2:], atol=0.02)
    assert_allclose(ours._means, slow._means, atol=1e-5)
    assert_allclose(ours._errors[lines:], slow._errors[lines:], rtol=1e-5)
    assert "basis" not in vars(ours._problem)
    assert_allclose(ours.ranking().sort_index(), slow.ranking().sort_index(), atol=1e-5)


def test_a_loaded_fit_finds_its_reliabilities(banded, tmp_path):
    records, kinship, _ = population()
    fit = banded("a ~ x", records, kinship)
    fit.save(tmp_path / "fit")
    assert_allclose(pk.load(tmp_path / "fit").reliability, fit.reliability)


def test_reaches_both_boundaries(banded):
    rng = np.random.default_rng(1)
    kinship = np.kron(np.eye(50), np.ones((2, 2)) + np.eye(2)) / 2
    within, among = np.tile([1.0, -1.0], 50), rng.normal(size=50).repeat(2)
    for y, share in [(within + among / 10, 0), (among + within / 10, 1)]:
        fit = banded("y ~ 1", {"y": y}, kinship)
        assert fit.at_boundary
        assert fit.heritability == pytest.approx(share, abs=1e-7)


@pytest.mark.parametrize("recorded", [True, False])
def test_refuses_an_indefinite_kinship(banded, recorded):
    records, kinship, _ = population()
    kinship.iloc[0, 1] = kinship.iloc[1, 0] = 3
    with pytest.raises(pk.InputError, match="indefinite"):
        banded("a ~ 1", records if recorded else records.drop("L0"), kinship)


def test_refuses_lines_that_are_equally_related(banded):
    with pytest.raises(pk.InputError, match="equally related"):
        banded("y ~ 1", {"y": np.arange(90.0) % 7}, np.eye(90) + 1)
