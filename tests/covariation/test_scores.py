"""Scores and bare columns of two parts of one alignment, and parts of a few landmarks."""

import pickle

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose

ANGLES = (np.arange(12) + 0.5) * np.pi / 6
OVAL = np.column_stack([3 * np.cos(ANGLES), np.sin(ANGLES)])
IDS = [f"s{i}" for i in range(40)]
FEW = {"permutations": 19}


def digitised(seed=0, factor=0.0, n=40):
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(n, 1, 1)) * rng.normal(size=OVAL.shape)
    coords = OVAL + 0.05 * (rng.normal(size=moves.shape) + factor * moves)
    return pk.Landmarks(coords, [f"s{i}" for i in range(n)])


def halves(aligned):
    return aligned[:, :6], aligned[:, 6:]


def flat(part):
    return part.coords.reshape(len(part), -1)


@pytest.fixture(scope="module")
def aligned():
    return pk.gpa(digitised())


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.coords, lambda x: x.to_frame(), flat])
def test_all_scores_get_the_test_of_the_parts(aligned, form):
    x, y = map(form, halves(aligned))
    expected = pk.pls(x, y, **FEW)
    for pair in [(pk.pca(x), pk.pca(y)), (pk.pca(x).scores, y), (x, pk.pca(y).scores[::1])]:
        found = pk.pls(*pair, **FEW)
        assert found.settings["null"] == "spatial"
        assert_allclose(found.null, expected.null, rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.iloc[:, :3],
        lambda x: x[["PC3", "PC1", "PC2"]].add_prefix("head "),
        lambda x: 100 * x.iloc[:, :3] + 1,
        lambda x: pickle.loads(pickle.dumps(x.iloc[:, :3])),
    ],
)
def test_leading_scores_are_followed_through_pandas(aligned, change):
    x, y = halves(aligned)
    expected = pk.pls(pk.pca(x, components=3), pk.pca(y, components=3), **FEW)
    found = pk.pls(change(pk.pca(x).scores), change(pk.pca(y).scores)[::-1], **FEW)
    assert_allclose(found.null, expected.null, rtol=1e-6)
    assert not np.allclose(found.null, pk.pls(x, y, **FEW).null, rtol=1e-2)


def test_scores_keep_their_null_in_other_rows_and_on_a_tree(aligned):
    tree = pk.simulate_tree(40)
    x, y = (pk.pca(part.coords).scores for part in halves(aligned))
    for pair, options in [
        ((x[5:], y[5:]), {}),
        ((x["PC1"], y["PC2"]), {}),
        ((x.set_axis(tree.tips), y.set_axis(tree.tips)), {"tree": tree}),
    ]:
        assert pk.pls(*pair, **options, **FEW).settings["null"] == "spatial"
    named = pk.gpa(pk.Landmarks(aligned.coords, tree.tips))
    x, y = (pk.pca(part, tree=tree, gls=True, components=3) for part in halves(named))
    assert pk.pls(x, y, tree=tree, **FEW).settings["null"] == "spatial"


def test_other_scores_are_shuffled(aligned):
    points, rng = digitised(), np.random.default_rng(0)
    part, traits = pk.pca(aligned[:, :6]).scores, pd.DataFrame(rng.normal(size=(40, 6)), IDS)
    for x, y in [
        (pk.pca(pk.gpa(points[:, :6])), pk.pca(pk.gpa(points[:, 6:]))),
        (part, pk.pca(pk.gpa(digitised(1))[:, 6:])),
        (part, traits),
        (part.abs(), traits),
        (part.groupby(np.arange(40) // 2).mean(), traits[:20].to_numpy()),
        (part.assign(mass=traits[0])[["mass"]], pk.pca(aligned[:, 6:])),
    ]:
        assert pk.pls(x, y, **FEW).settings["null"] == "permutation"
    assert not pk.pca(aligned).scores.attrs


def test_parts_that_hide_their_landmarks_are_refused(aligned, tmp_path):
    x, y = (pk.pca(part) for part in halves(aligned))
    x.save(tmp_path / "x")
    means = [own.scores.groupby(np.arange(40) // 2).mean() for own in (x, y)]
    bare = flat(aligned[:, :4]), flat(aligned[:, 7:])
    for pair, message in [
        (means, "not as pca gave it"),
        ((x.scores.abs(), y), "x is not as pca gave it"),
        ((y, pk.load(tmp_path / "x")), "y is not as pca gave it"),
        ((x.scores.to_numpy(), y.scores.to_numpy()), "exact linear constraints"),
        (bare, "look like Procrustes coordinates"),
        ([pk.pca(own) for own in bare], "look like Procrustes coordinates"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.pls(*pair, **FEW)
        assert pk.pls(*pair, null="permutation", **FEW).settings["null"] == "permutation"


def rejections(blocks, sets, **given):
    found = []
    for seed in range(sets):
        pair = blocks(pk.gpa(digitised(seed, **given)))
        found.append(pk.pls(*pair, permutations=pk.Permutations(39, seed=seed)).p <= 0.05)
    return np.mean(found)


def test_leading_scores_hold_their_level():
    def scores(aligned):
        return [pk.pca(part, components=3) for part in halves(aligned)]

    assert "model leaves" in repr(pk.pls(*scores(pk.gpa(digitised())), **FEW))
    assert rejections(scores, 60) <= 0.12
    assert rejections(scores, 20, factor=1) >= 0.6


def test_a_few_landmarks_are_tested_on_the_covariance_that_the_model_leaves():
    def few(aligned):
        return aligned[:, [0, 2, 4]], aligned[:, [6, 8, 10]]

    assert "model leaves" in repr(pk.pls(*few(pk.gpa(digitised())), **FEW))
    assert "model leaves" not in repr(pk.pls(*halves(pk.gpa(digitised())), **FEW))
    assert rejections(few, 60, n=100) <= 0.05
    assert rejections(few, 30, n=100, factor=1) >= 0.4
