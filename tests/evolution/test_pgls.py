import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from phenokit.cli.anova import anova as anova_command
from phylogenies import awkward_tree, plethodon_traits, ragged_tree, shuffled
from reference import cases, morphometrics
from scipy.optimize import minimize_scalar
from specimens import aligned_reference

LIKE_R = pk.Permutations(like_r=True)


def assert_table(anova, expected, rtol=1e-7):
    table = pd.DataFrame(expected["anova"], dtype=float).T
    assert_allclose(
        anova.table[["df", "ss", "r2", "f"]].iloc[:-1], table[["Df", "SS", "Rsq", "F"]][:-1], rtol
    )
    assert_allclose(anova.table["ss"].iloc[-1], table["SS"].iloc[-1], rtol)
    assert_allclose(anova.table["z"], table["Z"], atol=1e-3)
    assert_allclose(anova.table["p"], table["P"])
    assert_allclose(anova.null[1:6].T, list(expected["random_F"].values()), rtol)


def species_table(tree, p=3, seed=0):
    table = tree.simulate(p, seed=seed)
    table["size"] = tree.simulate(seed=seed + 1000)
    table["diet"] = np.resize(["a", "b", "b", "c"], len(tree))
    return table


def individuals(tree, seed, among=1.0):
    """Four to eight individuals a species, whose diet follows the tree and has no effect."""
    rng = np.random.default_rng(seed)
    evolved = tree.simulate(4, seed=seed).to_numpy()
    rows = np.repeat(np.arange(len(tree)), rng.integers(4, 9, len(tree)))
    return {
        "y": among * evolved[rows, 1:] + rng.normal(0, 0.5, (len(rows), 3)),
        "species": np.array(tree.tips)[rows],
        "diet": np.where(evolved[:, 0] > np.median(evolved[:, 0]), "a", "b")[rows],
        "sex": np.resize(["F", "M"], len(rows)),
    }


def test_traits_match_the_reference():
    tree, table, traits = plethodon_traits()
    data = {"L": traits, **table}
    for case, formula, type, transform in [
        ("pgls_traits", "L ~ log(SVL) * group", 2, "brownian"),
        ("pgls_lambda_half", "L ~ log(SVL) + group", 1, ("lambda", 0.5)),
    ]:
        fit, expected = pk.lm(formula, data, tree=tree, transform=transform), cases("phylo")[case]
        assert_table(fit.anova(type, LIKE_R), expected)
        assert_allclose(fit.coef, list(expected["coefficients"].values()), rtol=1e-7)


def test_more_variables_than_species_match_the_correct_reference():
    tree = pk.read_tree(morphometrics("plethspecies.nwk"))
    fit = pk.lm("shape ~ size", aligned_reference("plethspecies"), tree=tree, transform="brownian")
    assert_table(fit.anova(permutations=LIKE_R), cases("phylo")["pgls_shape"], 1e-6)
    expected = cases("phylo")["pgls_shape_peer_fault"]["coefficients"]
    assert_allclose(fit.coef, list(expected.values()), atol=1e-5)


def test_individuals_match_the_reference():
    data = pk.read_landmarks(morphometrics("pupfish_ws.tps"))
    table = pk.read_table(morphometrics("pupfish_ws.csv"))
    data = {"coords": data.coords, **{name: table[name].to_numpy() for name in ("Species", "Sex")}}
    tree = pk.read_tree(morphometrics("pupfish_ws.nwk"))
    fit = pk.lm("coords ~ Species * Sex", data, tree=tree, subjects="Species", transform="brownian")
    anova = fit.anova(permutations=pk.Permutations(199, like_r=True))
    # The peer's sum of squares for species is 3e-4 from exact GLS on its own covariance.
    assert anova.table.loc["Species", "ss"] == pytest.approx(2.783901e-4, rel=1e-5)
    assert_table(anova, cases("repeated")["extended_pgls"], 4e-4)


@pytest.mark.parametrize(
    "transform", [None, ("lambda", 0.4), ("ou", 0.5), ("eb", -0.3), ("kappa", 0.5), ("delta", 2)]
)
@pytest.mark.parametrize("p", [2, 40])
def test_a_tree_is_its_covariance(transform, p):
    tree = awkward_tree()
    table = shuffled(species_table(tree, p))
    data = {"y": table.iloc[:, :p], "size": table["size"], "diet": table["diet"]}
    fit = pk.lm("y ~ size + diet", data, tree=tree, transform=transform)
    dense = pk.lm("y ~ size + diet", data, cov=tree.covariance(transform))
    assert_allclose(fit.coef, dense.coef, atol=1e-10)
    assert_allclose(fit.anova(2).table.iloc[:, :5], dense.anova(2).table.iloc[:, :5])
    assert_allclose(fit.anova(2, LIKE_R).null, dense.anova(2, LIKE_R).null)
    assert pickle.loads(pickle.dumps(fit)).transform == transform


def test_row_order_rotation_and_where_the_names_are_change_nothing():
    table, formula = species_table(ragged_tree()), "trait1 + trait2 ~ size * diet"
    expected = pk.lm(formula, table, tree=ragged_tree()).anova().null
    listed = table.rename_axis("species").reset_index()
    for data in (shuffled(table), listed, shuffled(listed), shuffled(listed).to_dict("list")):
        assert_allclose(pk.lm(formula, data, tree=ragged_tree(rotation=2)).anova().null, expected)


def test_a_species_with_a_missing_value_leaves_the_tree():
    tree, table = ragged_tree(), species_table(ragged_tree())
    table.loc["s3", "size"] = np.nan
    with pytest.warns(pk.DataWarning, match="s3"):
        fit = pk.lm("trait1 ~ size", table, tree=tree)
    pruned = pk.lm("trait1 ~ size", table.drop("s3"), tree=tree.drop(["s3"]))
    assert_allclose(fit.anova().null, pruned.anova().null)


def test_refusals():
    tree, table = ragged_tree(), species_table(ragged_tree())
    named = table.rename_axis("species").reset_index()
    for data, options, message in [
        (table.drop("s3"), {}, "Only in the tree: 's3'.*prune"),
        (named.replace("s3", "S3"), {}, "'S3' ~ 's3'"),
        (table.reset_index(drop=True), {}, "no ids"),
        (pd.concat([named, named[:1]]), {}, "repeated.*subjects="),
        (named.assign(sister=np.roll(tree.tips, 1)), {}, "all name tips"),
        (table, {"weights": np.ones(30)}, "only one"),
        (table, {"transform": "drift"}, "one of"),
        (table, {"transform": ("brownian", 1)}, "no parameter"),
        (table, {"tree": None, "transform": "lambda"}, "pass tree="),
        (table, {"tree": "tree.nwk"}, "must be a Tree"),
        (table, {"tree": tree.with_lengths(np.nan), "transform": "lambda"}, "no branch lengths"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.lm("trait1 ~ size", data, **{"tree": tree} | options)


@pytest.mark.parametrize(
    ("truth", "bounds"),
    [(("lambda", 0.6), (0, 1)), (("ou", 1), (0.01, 9)), (("eb", -0.7), (-3, 0))],
)
def test_the_estimate_maximises_the_restricted_likelihood(truth, bounds):
    tree = ragged_tree(60)
    y, x = tree.simulate(rate=[[1, 5], [5, 90]], transform=truth), tree.simulate(seed=9)
    design = np.column_stack([np.ones(60), x])
    contrasts = np.linalg.svd(design)[0][:, 2:]

    def deviance(value):
        covariance = contrasts.T @ tree.covariance((truth[0], value)).to_numpy() @ contrasts
        left = contrasts.T @ y.to_numpy()
        scatter = left.T @ np.linalg.solve(covariance, left)
        return 2 * np.linalg.slogdet(covariance)[1] + 58 * np.linalg.slogdet(scatter)[1]

    fit = pk.lm("y ~ x", {"y": y, "x": x}, tree=tree, transform=truth[0])
    assert fit.transform[1] == pytest.approx(minimize_scalar(deviance, bounds=bounds).x, abs=1e-4)
    assert "estimated" in repr(fit.anova())


@pytest.mark.parametrize("truth", [("lambda", 0.6), ("ou", 2), ("eb", -2)])
def test_the_estimate_is_right_when_variables_outnumber_species(truth):
    tree = pk.simulate_tree(30)
    y = tree.simulate(rate=np.geomspace(1, 10, 1000), transform=truth)
    fit = pk.lm("y ~ 1", {"y": y}, tree=tree, transform=truth[0])
    assert fit.transform[1] == pytest.approx(truth[1], rel=0.1)


def test_a_difference_between_clades_is_not_taken_for_an_effect():
    tree = pk.simulate_tree(32, "balanced")
    clade = np.repeat(["a", "b"], 16)

    def rejected(**options):
        tables = ({"y": tree.simulate(5, seed=seed), "clade": clade} for seed in range(200))
        fits = (pk.lm("y ~ clade", table, **options) for table in tables)
        return np.mean([fit.anova(permutations=99).table["p"].iloc[0] <= 0.05 for fit in fits])

    assert 0.01 < rejected(tree=tree) < 0.09
    assert rejected() > 0.5


def test_individuals_do_not_replicate_their_species():
    tree = pk.simulate_tree(24)
    fits = (
        pk.lm("y ~ diet + sex", individuals(tree, seed), tree=tree, subjects="species")
        for seed in range(150)
    )
    p = pd.DataFrame([fit.anova(permutations=99).table["p"] for fit in fits])[["diet", "sex"]]
    assert ((p <= 0.05).mean() < 0.1).all()
    assert_allclose(p.mean(), 0.5, atol=0.08)


def test_effects_among_and_within_species_are_found():
    tree = pk.simulate_tree(40)
    data = individuals(tree, 0)
    data["y"] += (1.5 * (data["diet"] == "a") + 0.3 * (data["sex"] == "F"))[:, None]
    fit = pk.lm("y ~ diet + sex", data, tree=tree, subjects="species", transform="lambda")
    assert (fit.anova().table.loc[["diet", "sex"], "p"] < 0.005).all()
    assert fit.transform[1] > 0.7


def test_the_sampling_error_of_species_means_is_not_counted_twice():
    tree, rng = pk.simulate_tree(80), np.random.default_rng(0)
    rows = np.repeat(np.arange(80), rng.integers(1, 5, 80))
    values = tree.simulate(30, seed=0).to_numpy()
    y = values[rows] + np.sqrt(tree.height) * rng.normal(size=(len(rows), 30))
    data = {"y": y, "species": np.array(tree.tips)[rows], "clade": rows < 30}
    fit = pk.lm("y ~ clade", data, tree=tree, subjects="species")
    truth = pk.lm("y ~ clade", data, tree=tree, subjects="species", transform="brownian")
    assert fit.transform[1] < 0.75
    ours, expected = (x.pairwise("clade", permutations=99).null[1:].mean() for x in (fit, truth))
    assert_allclose(ours, expected, rtol=0.03)


def test_the_command_line_takes_a_tree(tmp_path):
    tree, table = ragged_tree(), species_table(ragged_tree())
    pk.write_tree(tree, tmp_path / "tree.nwk")
    table.rename_axis("species").to_csv(tmp_path / "traits.csv")
    files = ["--data", tmp_path / "traits.csv", "--tree", tmp_path / "tree.nwk"]
    options = ["-f", "trait1 ~ size", "--transform", "ou", "-o", tmp_path / "anova.csv"]
    assert CliRunner().invoke(anova_command, list(map(str, files + options))).exit_code == 0
    expected = pk.lm("trait1 ~ size", table, tree=tree, transform="ou").anova().table
    assert_allclose(pd.read_csv(tmp_path / "anova.csv")[expected.columns], expected, rtol=1e-6)


def test_every_question_of_a_fit_has_the_answer_of_the_dense_covariance():
    tree, table = ragged_tree(), species_table(ragged_tree())
    table["stage"] = np.repeat(["p", "q", "r"], 10)
    formula, draws = "trait1 + trait2 ~ size + diet * stage", pk.Permutations(49, like_r=True)
    fit = pk.lm(formula, table, tree=tree, transform="brownian")
    dense = pk.lm(formula, table, cov=tree.covariance())
    assert (fit.loglik, fit.aic) == pytest.approx((dense.loglik, dense.aic))
    for ask in [
        lambda fit, draws: fit.manova(permutations=draws).table,
        lambda fit, draws: fit.test_coefficients(permutations=draws).table,
        lambda fit, draws: fit.pairwise("diet", permutations=draws).table,
        lambda fit, draws: fit.disparity("diet", permutations=draws).table,
        lambda fit, draws: fit.trajectories("diet", "stage", permutations=draws).table,
        lambda fit, draws: fit.predict(table[:2], confidence=0.9, permutations=draws).table,
    ]:
        expected = ask(dense, draws)
        pd.testing.assert_frame_equal(ask(fit, draws), expected, rtol=1e-4)
        assert_allclose(ask(fit, 49).iloc[:, 0], ask(dense, 49).iloc[:, 0], rtol=1e-6)


def test_an_estimated_transform_costs_a_parameter():
    tree = ragged_tree()
    table = species_table(tree.transform("lambda", 0.3))
    estimated = pk.lm("trait1 ~ size", table, tree=tree, transform="lambda")
    fixed = pk.lm("trait1 ~ size", table, tree=tree, transform=estimated.transform)
    assert estimated.aic == pytest.approx(fixed.aic + 2)


def test_variances_within_species_are_not_weighed_by_their_sample_sizes():
    tree, rng = pk.simulate_tree(4), np.random.default_rng(0)
    species = np.repeat(tree.tips, [10, 20, 200, 400])
    data = {"y": rng.normal(size=(630, 20)), "species": species, "many": species > "t2"}
    tables = [
        pk.lm("y ~ 1", data, tree=t, subjects="species")
        .disparity("many", equal_variance=True)
        .table
        for t in (tree, None)
    ]
    pd.testing.assert_frame_equal(*tables)
