"""Models of evolution in `lm`, against their dense definitions."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phylogenies import gls_residuals, ragged_tree, shuffled, slow_covariance
from scipy import optimize, stats

TREE, FOSSILS = pk.simulate_tree(40, seed=3), ragged_tree(40)
pytestmark = pytest.mark.filterwarnings("ignore:α .*cannot be told")


def painted(tree, seed=0):
    """Each branch in two segments, of states that change now and then."""
    rng, states = np.random.default_rng(seed), np.zeros((len(tree.parents), 2), int)
    for node in range(1, len(states)):
        states[node] = states[tree.parents[node], 1]
        states[node, 1] = rng.integers(3) if rng.random() < 0.3 else states[node, 0]
    nodes, lengths = np.arange(1, len(states)), np.outer(tree.lengths[1:], [0.3, 0.7])
    names = np.array(list("abc"))[states[1:].ravel()]
    return pk.PaintedTree.from_segments(tree, nodes.repeat(2), names, lengths.ravel())


def slow_ou(tree, alpha, rates):
    """The covariance and the optima's weights, summed over the segments above each tip."""
    ends = tree.depths[tree.parents[tree.segment_nodes]] + (
        tree.segments.groupby("node")["length"].cumsum().to_numpy()
    )
    above = np.array([np.isin(tree.tips, tree.clade(node)) for node in tree.segment_nodes]).T
    decay = above * np.exp(-alpha * np.clip(tree.depths[tree.tip_nodes, None] - ends, 0, None))
    added = np.take(rates, tree.segment_states) * -np.expm1(-2 * alpha * tree.segment_lengths)
    weights = (decay * -np.expm1(-alpha * tree.segment_lengths)) @ np.eye(3)[tree.segment_states]
    weights[:, tree.node_states[0]] += 1 - weights.sum(axis=1)
    return (decay * added / (2 * alpha)) @ decay.T, weights


def slow_loglik(y, design, covariance):
    weighted = np.linalg.solve(covariance, design)
    fitted = design @ np.linalg.solve(design.T @ weighted, weighted.T @ y)
    return stats.multivariate_normal(fitted, covariance).logpdf(y)


def wide(tree, p=90, seed=0, **options):
    scales = np.arange(1, p + 1) ** -0.5
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(p, p)))[0]
    return (tree.simulate(p, seed=seed, **options) * scales) @ turn


def test_optima_rates_and_known_errors_with_fossils_maximise_the_dense_likelihood():
    tree, rng = painted(FOSSILS), np.random.default_rng(1)
    covariance, weights = slow_ou(tree, 0.8, [1, 3, 0.5])
    se = rng.uniform(0.05, 0.3, 40)
    y = rng.multivariate_normal(weights @ [0, 2, -2], covariance + np.diag(se**2))
    data = shuffled(pd.DataFrame({"y": y, "se": se}, tree.tips))

    fit = pk.lm("y ~ 1", data, regimes=tree, by_regime="both", tip_error="se", reml=False)
    model = fit.evolution()

    def loglik(logs):
        covariance, weights = slow_ou(tree, np.exp(logs[0]), np.exp(logs[1:]))
        return slow_loglik(y, weights, covariance + np.diag(se**2))

    logs = np.log(model.table["estimate"].drop("half-life").to_numpy())
    assert_allclose([model.loglik, fit.loglik], loglik(logs))
    assert np.abs(optimize.approx_fprime(logs, loglik, 1e-6)).max() < 1e-3
    assert fit.n_parameters == 3 + 3 + 1
    optima = model.optima["estimate"].to_numpy()
    assert_allclose(fit.predict({"regime": list("abc")})["y"], optima)
    assert_allclose(
        fit.fitted["y"][list(tree.tips)], slow_ou(tree, fit.transform[1], [1] * 3)[1] @ optima
    )
    assert fit.anova(permutations=99).table.loc["regime", ["df", "p"]].tolist() == [2, 0.01]


@pytest.mark.parametrize("strength", [3, 30, 100, 250])
def test_a_strong_pull_on_fossils_loses_no_digits(strength):
    y = FOSSILS.simulate(transform=("ou", 1)).iloc[:, 0]
    model = {"transform": ("ou", strength / FOSSILS.height), "reml": False}
    covariance = FOSSILS.covariance(model["transform"]).to_numpy()
    left = gls_residuals(covariance, y.to_numpy())
    rate = left @ np.linalg.solve(covariance, left) / 40
    expected = slow_loglik(y, np.ones((40, 1)), rate * covariance)
    fit = pk.lm("y ~ 1", {"y": y}, tree=FOSSILS, **model)
    each = pk.trait_models(y, FOSSILS, [model["transform"]], reml=False).table["loglik"].item()
    gapped = pk.phylo_impute(y, FOSSILS, **model).loglik
    assert_allclose([fit.evolution().loglik, fit.loglik, each, gapped], expected)


def test_limits_are_where_the_dense_profile_falls_by_half_of_t_squared():
    y = FOSSILS.simulate(seed=2).iloc[:, 0] + np.random.default_rng(0).normal(0, 0.8, 40)
    table = pk.lm("y ~ 1", {"y": y}, tree=FOSSILS, tip_error=True, reml=False).evolution().table
    shared = slow_covariance(FOSSILS)

    def deviance(rate, error):
        return -2 * slow_loglik(y, np.ones((40, 1)), rate * shared + error * np.eye(40))

    least = deviance(*table["estimate"])
    for side in ("lower", "upper"):
        rate, error = table[side]
        for profile in (lambda x, r=rate: deviance(r, x), lambda x, e=error: deviance(x, e)):
            found = optimize.minimize_scalar(profile, bounds=(1e-9, 20), method="bounded")
            assert found.fun - least == pytest.approx(stats.t.ppf(0.975, 39) ** 2, rel=1e-3)


def test_the_penalised_likelihood_leaves_each_contrast_out():
    tree = pk.Tree.from_newick("(((a:1,b:1):1,(c:1,d:1):1):1,((e:1,f:1):1,(g:1,h:1):1):1);")
    y = wide(tree, 12)
    model = pk.lm("y ~ 1", {"y": y}, tree=tree, transform="brownian", penalised=True).evolution()
    # On a balanced tree, contrasts are Haar's wavelets.
    signs = np.vstack([np.kron(np.eye(k), np.repeat([1, -1], 4 // k)) for k in (1, 2, 4)])
    covariance = slow_covariance(tree)
    contrasts = signs @ y.to_numpy() / np.sqrt(np.diag(signs @ covariance @ signs.T))[:, None]

    def loglik(gamma):
        target, total = gamma * np.mean(contrasts**2) * np.eye(12), 0
        for i, row in enumerate(contrasts):
            others = np.delete(contrasts, i, axis=0)
            total += stats.multivariate_normal(
                cov=(1 - gamma) * others.T @ others / 6 + target
            ).logpdf(row)
        return total - 6 * (
            np.linalg.slogdet(covariance)[1] + np.log(np.linalg.inv(covariance).sum())
        )

    assert model.loglik == pytest.approx(loglik(model.shrinkage))
    assert model.loglik > max(loglik(model.shrinkage * x) for x in (0.98, 1.02))


@pytest.mark.parametrize("p", [6, 30, 90])
def test_the_true_model_is_chosen_however_many_the_variables(p):
    tree = TREE.with_lengths(TREE.lengths / TREE.height)
    truths = {"none": ("lambda", 0), "brownian": None, "lambda": ("lambda", 0.5)}
    for truth, transform in (truths | {"ou": ("ou", 3), "eb": ("eb", -4)}).items():
        data = {"y": wide(tree, p, seed=1, transform=transform)}
        names = ("brownian", "lambda", "ou", "eb")
        fits = {name: pk.lm("y ~ 1", data, tree=tree, transform=name) for name in names}
        fits["none"] = pk.lm("y ~ 1", {"y": shuffled(data["y"])})
        assert pk.compare_models(fits, permutations=0).best == truth
        if p == 90:
            assert min(fits, key=lambda name: fits[name].aic) == truth


def test_the_comparison_is_free_of_units_and_judges_predictors_and_matrices():
    y, rng = wide(TREE), np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 40))

    def gaps(y, tree=TREE):
        data = {"y": y + np.outer(x, y.iloc[0] - y.iloc[-1]) / 5, "x": x * 1e4, "noise": noise}
        fits = [pk.lm(f"y ~ {right}", data, tree=tree) for right in ("1", "x", "x + noise")]
        fits += [pk.lm("y ~ x", data, cov=tree.covariance(("lambda", value))) for value in (0, 1)]
        return pk.compare_models(fits, permutations=0).table["delta_aic"].to_numpy()

    found = gaps(y)
    assert found[1] < min(found[0], found[2])
    assert found[4] < found[3]
    longer = TREE.with_lengths(1e3 * TREE.lengths)
    assert_allclose(gaps(y * rng.lognormal(0, 3, 90), longer), found, atol=1e-3)


@pytest.mark.parametrize("statistic", ["pillai", "wilks", "roy", "hotelling-lawley"])
def test_the_penalised_manova_has_the_roots_of_the_shrunk_covariance(statistic):
    y, group = wide(TREE, 60), np.resize(list("abc"), 40)
    fit = pk.lm("y ~ group", {"y": y, "group": group}, tree=TREE, penalised=True)
    precision = TREE.precision(fit.transform).to_numpy()
    centred = fit.fitted - precision.sum(axis=0) @ fit.fitted.to_numpy() / precision.sum()
    between = centred.T.to_numpy() @ precision @ centred.to_numpy()
    roots = np.linalg.eigvals(np.linalg.solve(37 * fit.evolution().rate_matrix(), between)).real
    expected = {"pillai": np.sum(roots / (1 + roots)), "wilks": np.prod(1 / (1 + roots))}
    expected |= {"roy": roots.max(), "hotelling-lawley": roots.sum()}
    row = fit.manova(statistic=statistic, permutations=19).table.loc["group"]
    assert_allclose(row[["components", "statistic"]], [60, expected[statistic]], rtol=1e-6)


@pytest.mark.parametrize("design", ["covariates", "classical", "subjects"])
def test_the_penalised_manova_holds_its_level_and_sees_a_minor_axis(design):
    rng, scales, p = np.random.default_rng(0), np.append([30.0] * 5, np.ones(75)), []
    turn = np.linalg.qr(rng.normal(size=(80, 80)))[0]
    for effect in [0] * 60 + [1]:
        data = {"group": np.resize([0.0, 1], 36), "x": rng.normal(size=(36, 4))}
        data["who"] = np.repeat(list("abcdefghijkl"), 3)
        y = rng.normal(size=(36, 80)) * scales + effect * data["group"][:, None]
        subjects = "who" if design == "subjects" else None
        fit = pk.lm("y ~ x + group", data | {"y": y @ turn}, subjects=subjects)
        result = fit.manova(permutations=99, penalised=True, equal_variance=design == "classical")
        p.append(result.table.loc["group", "p"])
    assert 0.38 < np.mean(p[:-1]) < 0.65
    assert np.mean(np.array(p[:-1]) <= 0.05) < 0.12
    assert p[-1] == 0.01 < 0.05 < fit.anova(permutations=99).table.loc["group", "p"]


def test_a_pull_that_leaves_no_signal_is_named():
    y = pd.Series(np.random.default_rng(0).normal(size=40), TREE.tips)
    with pytest.warns(pk.DataWarning, match="α cannot be told from the rate"):
        fit = pk.lm("y ~ 1", {"y": y}, tree=TREE, transform="ou")
    assert "α cannot be told" in repr(fit.anova(permutations=9))
    assert fit.evolution().table.loc[["alpha", "rate"], "upper"].tolist() == [np.inf] * 2
    assert "α cannot be told from the rate for 'y'" in repr(pk.trait_models(y.to_frame("y"), TREE))
    clear = pk.lm(
        "y ~ 1", {"y": TREE.simulate(4, transform=("ou", 0.5))}, tree=TREE, transform="ou"
    )
    assert "cannot" not in repr(clear)


@pytest.mark.parametrize("reml", [True, False])
def test_each_trait_has_the_fit_that_lm_gives_it_alone(reml):
    traits = FOSSILS.simulate(3, transform=("lambda", 0.8), root=100) * [1, 1e-6, 1e6]
    models = ["brownian", "lambda", "ou", "eb", "kappa", "delta"]
    table = pk.trait_models(shuffled(traits), FOSSILS, models, reml=reml).table
    for (trait, name), row in table.iterrows():
        fit = pk.lm(f"{trait} ~ 1", traits, tree=FOSSILS, transform=name, reml=reml)
        model = fit.evolution()
        assert_allclose(row["loglik"], model.loglik, atol=1e-6)
        assert_allclose(
            row[["rate", "root"]], [model.rate_matrix().iloc[0, 0], fit.coef.iloc[0, 0]], 1e-3
        )
        if name != "brownian":
            assert_allclose(row[["estimate", "lower", "upper"]], model.table.iloc[0], 2e-3, 1e-4)


def test_individuals_take_the_model_of_their_species_means():
    tree, rng = painted(TREE), np.random.default_rng(0)
    means = tree.simulate(2, transform=("ou", 1))
    rows = means.loc[np.repeat(tree.tips, 3)] + rng.normal(0, 0.1, (120, 2))
    data = {"y": rows.to_numpy(), "species": rows.index.to_numpy()}
    options = {"regimes": tree, "by_regime": "both"}
    fit = pk.lm("y ~ 1", data, subjects="species", **options)
    expected = pk.lm("y ~ 1", {"y": rows.groupby(level=0).mean()}, **options).evolution()
    assert_allclose(fit.evolution().table, expected.table, rtol=1e-4)
    assert_allclose(fit.evolution().optima, expected.optima, rtol=1e-4)
    assert 0 < fit.anova(permutations=19).table.loc["regime", "p"] <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"tip_error": True, "reml": False},
        {"tip_error": "se", "root": "stationary"},
        {"regimes": painted(TREE), "penalised": True},
        {"regimes": painted(TREE), "by_regime": "both"},
    ],
)
def test_a_saved_fit_keeps_its_model_of_evolution(options, tmp_path):
    data = {"y": wide(TREE, 5, transform=("ou", 0.5)), "se": np.linspace(0.01, 0.1, 40)}
    fit = pk.lm("y ~ se", data, tree=TREE, **options)
    fit.save(tmp_path / "fit.zip")
    loaded = pk.load(tmp_path / "fit.zip")
    assert (repr(loaded), loaded.settings, loaded.aic) == (repr(fit), fit.settings, fit.aic)
    for ask in (lambda x: x.evolution().table, lambda x: x.manova(permutations=19).table):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit))


def test_optima_are_neither_groups_nor_a_term_s_effects():
    tree = TREE.paint({"in": TREE.clade(1)}, background="out")
    data, options = {"y": TREE.simulate(2), "state": tree.tip_states}, {"regimes": tree}
    with pytest.raises(pk.InputError, match="already tells the regimes apart"):
        pk.lm("y ~ state", data, transform="ou", **options)
    with pytest.raises(pk.InputError, match="weights of the optima"):
        pk.lm("y ~ 1", data, transform=("ou", 1), **options).pairwise("regime")


def inner_regime():
    nodes = np.arange(1, len(TREE.parents))
    states = np.where(nodes == TREE.ancestor_nodes[3], "extinct", np.where(nodes % 2, "a", "b"))
    return pk.PaintedTree.from_segments(TREE, nodes, states, TREE.lengths[1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regimes": inner_regime()}, "no tip with data is in the regime 'extinct'"),
        ({"regimes": "diet"}, "painted tree"),
        ({"regimes": painted(pk.simulate_tree(40))}, "another tree"),
        ({"regimes": painted(TREE), "by_regime": "optima", "transform": "eb"}, 'transform="ou"'),
        ({"by_regime": "rates"}, "needs regimes="),
        ({"tip_error": True, "transform": "lambda"}, "same parameter"),
        ({"tip_error": -np.ones(40)}, "not negative"),
        ({"tip_error": np.ones((40, 2))}, "one standard error a species"),
        ({"penalised": True, "reml": False}, "restricted"),
        ({"tree": None, "tip_error": True}, "pass tree="),
        ({"tree": None, "missing": "impute"}, "pass tree="),
        ({"tree": [TREE, TREE.drop(["t7"])]}, "tree 1 lacks 't7'"),
        ({"tree": []}, "one or more"),
    ],
)
def test_bad_models_are_named(options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lm("y ~ 1", {"y": TREE.simulate(2)}, **{"tree": TREE} | options)


def young_radiation():
    """Most species arose in the last hundredth of the tree's height."""
    recent = pk.simulate_tree(80, seed=5)
    crown = recent.with_lengths(recent.lengths / recent.height).to_newick().rstrip(";\n")
    return pk.Tree.from_newick(f"({crown}:99,(old:50,older:50):50);")


@pytest.mark.parametrize("alpha", [8, 40])
def test_a_pull_that_only_close_relatives_outlast_is_found(alpha):
    tree = young_radiation()
    y = tree.simulate(transform=("ou", alpha), seed=1).iloc[:, 0]

    def deviance(log):
        covariance = tree.covariance(("ou", np.exp(log))).to_numpy()
        left = gls_residuals(covariance, y.to_numpy())
        rate = left @ np.linalg.solve(covariance, left) / len(y)
        return -2 * slow_loglik(y, np.ones((len(y), 1)), rate * covariance)

    best = optimize.minimize_scalar(deviance, bounds=(0, 6), method="bounded")
    assert np.exp(best.x) * tree.height > 500
    fit = pk.lm("y ~ 1", {"y": y}, tree=tree, transform="ou", reml=False)
    each = pk.trait_models(y, tree, ["ou"], reml=False).table.iloc[0]
    assert_allclose([fit.loglik, each["loglik"]], -best.fun / 2, atol=1e-5)
    limits = fit.evolution().table.loc["alpha"]
    assert_allclose([limits["estimate"], each["estimate"]], np.exp(best.x), rtol=1e-2)
    assert_allclose(each[["lower", "upper"]], limits[["lower", "upper"]], rtol=1e-2)
    assert limits["lower"] < alpha < limits["upper"]
    with_error = pk.lm("y ~ 1", {"y": y}, tree=tree, transform="ou", tip_error=True, reml=False)
    assert with_error.loglik > fit.loglik - 1e-4


def test_a_delta_at_the_end_of_its_range_is_announced():
    noise = pd.Series(np.random.default_rng(0).normal(size=40), TREE.tips)
    with pytest.warns(pk.DataWarning, match="estimate of 3 is the end of the range"):
        pk.lm("y ~ 1", {"y": noise}, tree=TREE, transform="delta")


def test_every_method_finds_that_pull_too():
    tree = young_radiation()
    y = tree.simulate(transform=("ou", 20), seed=1).iloc[:, 0]
    alpha = pk.lm("y ~ 1", {"y": y}, tree=tree, transform="ou").transform[1]
    assert alpha * tree.height > 1000
    noise = np.random.default_rng(0).normal(0, 0.01 * y.std(), 2 * len(y))
    rows = {"y": y.to_numpy().repeat(2) + noise, "species": y.index.repeat(2)}
    mixed = pk.lmm("y ~ 1 + (1 | species)", rows, tree=tree, transform="ou")
    assert mixed.transform[1] == pytest.approx(alpha, rel=0.1)
    assert pk.phylo_impute(y, tree, transform="ou").transform[1] == pytest.approx(alpha, rel=0.01)
    shifts = pk.optimum_shifts(y, tree, max_shifts=0, tip_error=False)
    assert shifts.alpha == pytest.approx(alpha, rel=0.1)
