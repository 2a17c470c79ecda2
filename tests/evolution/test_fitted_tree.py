"""The default test of a linear model allows for a fitted model of evolution."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.rrpp.fitted_tree import FittedTree, _plausible_steps

TREE = pk.simulate_tree(20, seed=4)
CLADE = np.isin(TREE.tips, TREE.clade(1)).astype(str)


def fit_of(seed, p=3, **options):
    y = TREE.simulate(p, transform=("lambda", 0.5), seed=seed)
    return pk.lm("y ~ clade", {"y": y, "clade": CLADE}, tree=TREE, **options)


def test_the_factors_are_ratios_of_expected_mean_squares_under_plausible_lambdas():
    fit = fit_of(1)
    problem, estimate, x = fit._problem, fit.transform[1], fit.design_matrix.to_numpy()
    inverse = TREE.precision(fit.transform).to_numpy()
    slope = (TREE.covariance() - TREE.covariance(("lambda", 0))).to_numpy()

    def residual_maker(x):
        return inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)

    left, term = residual_maker(x), residual_maker(x[:, :1]) - residual_maker(x)
    information = 3 * (np.trace(left @ slope @ left @ slope) - np.trace(left @ slope) ** 2 / 18) / 2
    truths = [
        TREE.covariance(("lambda", estimate + step)).to_numpy()
        for step in _plausible_steps(estimate, information**-0.5)
    ]
    expected = [max(1, 18 * np.trace(term @ truth) / np.trace(left @ truth)) for truth in truths]

    factors = FittedTree.of(problem).inflation(problem.solution, [np.array([[0.0, 1]])], 3, 32)

    assert max(expected) > 1.1
    assert_allclose(factors[:, 0], [1, *expected])


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.anova(permutations=199).table["p"].iloc[0],
        lambda fit: fit.manova(permutations=199).table["p"].iloc[0],
        lambda fit: fit.test_coefficients(permutations=199).table["p"].iloc[0],
        lambda fit: fit.pairwise("clade", permutations=199).table["p"].iloc[0],
    ],
)
def test_an_estimated_lambda_is_trusted_less_than_a_known_one(ask):
    fits = [fit_of(seed) for seed in range(4)]
    known = [fit_of(seed, transform=fit.transform) for seed, fit in enumerate(fits)]
    gaps = np.array([ask(a) - ask(b) for a, b in zip(fits, known, strict=True)])
    assert gaps.min() >= 0
    assert gaps.max() > 0.01
    tables = [x[0].anova(permutations=99, equal_variance=True).table for x in (fits, known)]
    pd.testing.assert_frame_equal(*tables)


def test_flipping_contrasts_keeps_the_table_and_can_only_raise_p():
    tree, model, gaps = pk.simulate_tree(40), ("lambda", 0.7), []
    for seed in range(8):
        traits = tree.simulate(11, transform=("ou", 2), seed=seed)
        data = {"y": traits.iloc[:, 1:], "x": traits["trait1"]}
        fitted, taken = (
            pk.lm("y ~ x", data, tree=own, transform=how).anova(1, 99).table.loc["x"]
            for own, how in ((tree, model), (tree.transform(*model), "brownian"))
        )
        assert fitted["f"] == pytest.approx(taken["f"])
        gaps.append(fitted["p"] - taken["p"])
    assert min(gaps) >= 0
    assert max(gaps) > 0.01


def test_reproducing_r_says_what_else_it_needs():
    like_r, note = pk.Permutations(9, like_r=True), 'transform="brownian"'
    assert note in repr(fit_of(0).anova(permutations=like_r))
    assert note in repr(fit_of(0).pairwise("clade", permutations=like_r))
    assert note not in repr(fit_of(0).anova(permutations=9))
    assert note not in repr(fit_of(0, transform="brownian").anova(permutations=like_r))
