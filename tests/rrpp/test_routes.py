"""Shortcuts for wide data and many groups give the numbers of the plain routes."""

from dataclasses import replace

import numpy as np
import phenokit as pk
import pytest
from linear_models import simulated
from numpy.testing import assert_allclose
from phenokit import _core
from phenokit.rrpp import explained, problem
from phenokit.rrpp.hypotheses import hypotheses, term_tests


def test_the_scale_of_many_groups_is_the_same_by_cells_by_rows_and_by_quadratic_forms():
    rng, draws = np.random.default_rng(0), pk.Permutations(9)
    data = {"y": rng.normal(size=(300, 3)), "x": rng.normal(size=300), "g": np.arange(300) % 15}
    fit = pk.lm("y ~ x + C(g)", data)._problem
    tests, solution = hypotheses(fit, term_tests(fit, 2, draws), 2), fit.solution
    variances, flips = rng.uniform(1, 3, 300), draws.schedule(300, flips="rows")
    by_cells, by_rows = (
        _core.studentised_test(own, tests, variances, "squares", flips)
        for own in (solution, replace(solution, groupings=solution.groupings[:0]))
    )
    assert_allclose(by_cells, by_rows, rtol=1e-10)
    by_forms = _core.studentised_scales(solution, tests[1:], variances, flips)
    assert_allclose(by_forms[:, 0], by_rows[:, 1, 1], rtol=1e-10)


@pytest.mark.parametrize("equal", [False, True])
def test_wide_data_are_tested_in_the_space_of_their_rows(monkeypatch, equal):
    data, options = simulated(36, 200), {"permutations": 19, "equal_variance": equal}
    who, session = np.divmod(np.arange(36), 3)

    def answers():
        fit = pk.lm("y ~ x + a * b", data)
        pairs, paths = fit.pairwise("a", statistic="angle", **options), fit.trajectories("b", "a")
        error = pk.measurement_error(data["y"], who, session, who % 2, **options)
        tests = [pairs, paths, error, fit.test_coefficients(**options)]
        return [pairs.estimates, paths.paths, *(test.null for test in tests)]

    narrow = answers()
    for module in (explained, problem):
        monkeypatch.setattr(module, "WIDE", 1000)
    for ours, expected in zip(narrow, answers(), strict=True):
        assert_allclose(ours, expected, rtol=1e-8, atol=1e-11)


def test_a_triangular_tail_gives_the_sums_of_its_narrow_parts():
    rng = np.random.default_rng(0)
    data = {f"x{i}": rng.normal(size=700) for i in range(9)}
    y, formula = rng.normal(size=(700, 520)), "y ~ " + " + ".join(data)

    def squares(columns):
        return pk.lm(formula, {**data, "y": columns}).anova(1, 5, equal_variance=True).null_ss

    assert_allclose(squares(y), sum(map(squares, np.split(y, 4, axis=1))), rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x * a + b", "y ~ x"])
def test_tall_data_in_tiles_give_the_sums_of_their_narrow_parts(formula):
    data = simulated(2700, 56)

    def squares(columns):
        return pk.lm(formula, {**data, "y": columns}).anova(2, 20, equal_variance=True).null_ss

    parts = np.split(data["y"], 8, axis=1)
    assert_allclose(squares(data["y"]), sum(map(squares, parts)), rtol=1e-9)
