"""Each statistic and classical null against its slow definition."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, sqrtm
from specimens import two_species

HALVES = list("aaaabbbb")


def slow_correlation(x, y):
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    left, _, right = np.linalg.svd(x.T @ y, full_matrices=False)
    return np.corrcoef(x @ left[:, 0], y @ right[0])[0, 1]


def slow_ratio(x, labels):
    flat = x.reshape(len(x), -1)
    labels = np.repeat(labels, flat.shape[1] // len(labels))
    s = np.cov(flat.T)
    np.fill_diagonal(s, 0)

    def norm(a, b):
        return np.linalg.norm(s[np.ix_(labels == a, labels == b)])

    pairs = combinations(np.unique(labels), 2)
    return np.mean([norm(a, b) / np.sqrt(norm(a, a) * norm(b, b)) for a, b in pairs])


def assert_pls(n, p, q, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, p)), rng.normal(size=(n, q))
    result = pk.pls(x, y, permutations=4)
    expected = [slow_correlation(x[rows], y) for rows in pk.Permutations(4).draws(n)]
    assert_allclose(result.null, expected, rtol=1e-9)
    assert result.axes["r"].iloc[0] == pytest.approx(result.statistic)


@given(st.integers(4, 40), st.integers(1, 50), st.integers(1, 50), st.integers(0, 99))
def test_pls(n, p, q, seed):
    assert_pls(n, p, q, seed)


@pytest.mark.parametrize("shape", [(300, 150, 140), (230, 400, 300)])
def test_pls_of_large_blocks(shape):
    assert_pls(*shape, seed=0)


@given(st.integers(4, 40), st.integers(2, 4), st.sampled_from([(), (2,), (3,)]), st.integers(0, 99))
def test_ratio_shuffle_and_bootstrap(n, count, dimensions, seed):
    labels = np.arange(11) % count
    x = np.random.default_rng(seed).normal(size=(n + 6, 11, *dimensions))
    draws = pk.Permutations(3)

    result = pk.modularity(x, labels, rotate=False, permutations=draws)

    assert_allclose(result.null, [slow_ratio(x, labels[units]) for units in draws.draws(11)])
    resamples = draws.draws(len(x), bootstrap=True)
    assert_allclose(result.bootstrap(), [slow_ratio(x[rows], labels) for rows in resamples])


def test_ratio_of_thousands_of_variables():
    x, labels = np.random.default_rng(0).normal(size=(6, 4002)), np.arange(4002) % 2
    result = pk.modularity(x, labels, permutations=1)
    assert_allclose(result.null[1], slow_ratio(x, labels[pk.Permutations(1).draws(4002)[1]]))


def test_the_turn_gives_the_average_ratio():
    coords = two_species()[1].coords
    turns = [[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in np.arange(18) * np.pi / 36]
    ratios = [slow_ratio(coords @ turn, HALVES) for turn in turns]
    assert np.ptp(ratios) > 0.01
    for turn in turns[:3]:
        result = pk.modularity(coords @ turn, HALVES, null="permutation", permutations=0)
        assert result.statistic == pytest.approx(np.mean(ratios), abs=1e-3)


def test_a_tree_whitens_by_its_symmetric_root():
    tree = pk.Tree.from_newick("((a:1,b:2):1,((c:1,d:1):2,(e:0.5,f:3):1):1,g:2);")
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 6)), list("gfedcba"))
    root = np.linalg.inv(sqrtm(tree.covariance().loc[x.index, x.index].to_numpy()))
    weights = root @ root @ np.ones(7)
    whitened = root @ (x - weights @ x / weights.sum()).to_numpy()
    labels = [0, 0, 0, 1, 1, 1]

    assert_allclose(
        pk.modularity(x, labels, tree=tree, transform="brownian").statistic,
        slow_ratio(whitened, labels),
    )
    result = pk.pls(x.iloc[:, :3], x.iloc[:, 3:], tree=tree, transform="brownian")
    assert_allclose(result.statistic, slow_correlation(whitened[:, :3], whitened[:, 3:]))
    assert_allclose(result.x.shape_at(result.x.scores), x.iloc[:, :3])
    assert_allclose(pk.integration(x, labels, tree=tree, transform="brownian").null, result.null)


@pytest.mark.parametrize("null", ["permutation", "spatial", "geometric"])
@pytest.mark.parametrize("test", [pk.modularity, pk.integration])
def test_row_order_threads_and_units_change_nothing(test, null):
    raw, aligned, _ = two_species()
    expected = test(aligned, HALVES, null=null, permutations=49)

    with pk.options(threads=3):
        assert_array_equal(test(aligned, HALVES, null=null, permutations=49).null, expected.null)
    tiny = pk.Landmarks(aligned.coords * 1e-100, aligned.ids)
    for other in (pk.gpa(raw[::-1]), tiny):
        assert_allclose(test(other, HALVES, null=null, permutations=49).null, expected.null, 1e-5)
    assert repr(pickle.loads(pickle.dumps(expected))) == repr(expected)


def test_modules_are_matched_by_name():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), columns=list("wxyz"))
    expected = pk.modularity(x, [1, 1, 2, 2]).statistic
    assert pk.modularity(x, [(1, "a"), (1, "a"), (2, "b"), (2, "b")]).statistic == expected
    assert pk.modularity(x, {"w": 1, "y": 2, "x": 1, "z": 2}).statistic == expected
    assert pk.modularity(x.to_numpy(), pd.Series([1, 2, 1, 2], [0, 2, 1, 3])).statistic == expected


def test_shapes_at_the_ends_of_an_axis():
    _, aligned, species = two_species()
    result = pk.pls(aligned, (species == "b") * 1.0)
    difference = aligned[species == "b"].mean - aligned[species == "a"].mean

    low, high = result.x.extremes()

    assert abs(np.corrcoef((high - low).ravel(), difference.ravel())[0, 1]) == pytest.approx(1)
    parts = pk.integration(aligned, HALVES, permutations=0)
    assert_allclose(parts.extremes("b", "a")[:, 4:], parts.axes("b", "a").x.extremes())


@pytest.mark.parametrize("noise", [0.5, 1e-6])
def test_eigenvalue_variance_up_to_perfect_integration(noise):
    rng = np.random.default_rng(0)
    common = np.outer(rng.normal(size=20), [1, 2, 3, 4])
    x = common + rng.normal(0, noise, (20, 4))
    values = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2

    result = pk.eigenvalue_variance(x)

    assert result.statistic == pytest.approx(values.var(ddof=1) / (4 * values.mean() ** 2))
    assert 0 < result.z < 20
    assert pk.eigenvalue_variance(common).statistic == 1


@pytest.mark.parametrize("dimensions", [2, 3])
def test_global_integration_of_noise_and_of_self_similar_change(dimensions):
    rng = np.random.default_rng(0)
    shape = np.stack(np.meshgrid(*[np.arange(9.0 - 3 * (dimensions - 2))] * dimensions), -1)
    shape = shape.reshape(-1, dimensions)
    apart = np.linalg.norm(shape[:, None] - shape, axis=2)
    affine = np.column_stack([np.ones(len(shape)), shape])
    rest = np.eye(len(shape)) - affine @ np.linalg.pinv(affine)
    values, vectors = np.linalg.eigh(rest @ (apart**2 * np.log(apart + (apart == 0))) @ rest)
    noise = rng.normal(0, 0.002, (100, *shape.shape))

    smooth = pk.global_integration(pk.gpa(shape + vectors * np.sqrt(np.abs(values)) @ noise))

    assert smooth.slope == pytest.approx(smooth.self_similar, abs=0.05)
    assert pk.global_integration(pk.gpa(shape + noise)).slope == pytest.approx(0, abs=0.05)


def test_module_map_and_eigenanalysis():
    x = np.random.default_rng(0).normal(size=(30, 5)) @ np.triu(np.ones((5, 5)))
    s, order = np.cov(x.T), [1, 3, 0, 2, 4]

    mapped, analysed = pk.module_map(x, list("babab")), pk.module_eigenanalysis(x, list("babab"))

    s = s[np.ix_(order, order)]
    assert_allclose(mapped.matrix, np.abs(s))
    assert_allclose(mapped.table.loc["a"], [abs(s[0, 1]), np.abs(s[:2, 2:]).mean()])
    assert mapped.edges[-1] == pytest.approx(np.abs(np.triu(s, 1)).max())
    values, vectors = np.linalg.eigh(block_diag(s[:2, :2], s[2:, 2:]))
    cosine = abs(vectors[:, -1] @ np.linalg.eigh(s)[1][:, -1])
    assert analysed.relevant == 1
    assert_allclose(analysed.eigenvalues["within"], values[::-1])
    assert_allclose(analysed.eigenvalues.sum(), np.trace(s))
    assert_allclose(analysed.cosines["within"], cosine)
    assert_allclose(analysed.table.loc["within", "krzanowski"], cosine**2)


@pytest.mark.parametrize("fixed_sizes", [False, True])
@pytest.mark.parametrize("n", [5, 40])
def test_k_modules_scores_each_partition(n, fixed_sizes):
    aligned = two_species(n=n)[1]
    s = np.cov(aligned.coords.reshape(n, -1).T)

    result = pk.k_modules(aligned, list("aaabbbbb"), fixed_sizes=fixed_sizes, permutations=30)

    for score, labels in zip(result.null, np.repeat(result.partitions, 2, axis=1), strict=True):
        within = np.linalg.eigvalsh(s * (labels[:, None] == labels))
        assert score == pytest.approx(within[-result.relevant :].sum())
    sizes = set(result.partitions.sum(axis=1))
    assert sizes == {5} if fixed_sizes else {3, 4, 5} <= sizes <= {2, 3, 4, 5, 6}
    assert result.relevant == pk.module_eigenanalysis(aligned, HALVES).relevant
    assert result.rank == np.sum(result.null >= result.statistic * (1 - 1e-10))


def test_compare_effects_takes_results_in_any_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    weak, strong = pk.pls(x, rng.normal(size=(60, 3))), pk.pls(x, x + rng.normal(0, 0.3, x.shape))

    result = pk.compare_effects(weak=weak, strong=strong, again=weak)

    gap = (strong.z - weak.z) / np.hypot(strong.se, weak.se)
    assert_allclose(result.table["z"], np.array([1, 0, 1]) * gap)
    assert result.table.loc["weak:strong", "p_adjusted"] == 3 * result.table["p"].min() < 0.05
    for other in (pk.compare_effects(weak, strong), pk.compare_effects([weak, strong])):
        assert other.table["p"].item() == result.table["p"].iloc[0]
    first, second = pk.eigenvalue_variance(x), pk.eigenvalue_variance(x[:20].cumsum(axis=1))
    expected = abs(first.z - second.z) / np.sqrt(1 / 57 + 1 / 17)
    assert_allclose(pk.compare_effects(first, second).table["z"], expected)


def test_the_error_of_a_pls_effect_covers_its_spread_among_samples():
    def sample(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(100, 2))
        return pk.pls(x, 0.5 * x + rng.normal(size=x.shape), permutations=199)

    results = [sample(seed) for seed in range(30)]
    assert min(result.se for result in results) >= 1
    assert np.mean([result.se for result in results]) > 0.9 * np.std([r.z for r in results])


def test_pls_pairs_two_frames_of_one_table_by_their_row_numbers():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)).cumsum(axis=1))
    x, y = table[[0, 1]], table[[2, 3]]
    assert pk.pls(x, y.sort_values(2)).statistic == pytest.approx(pk.pls(x, y).statistic)
    assert pk.pls(x.sort_values(0), y).statistic == pytest.approx(pk.pls(x, y).statistic)


X = np.random.default_rng(0).normal(size=(8, 4))
FRAME = pd.DataFrame(X, list("abcdefgh"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.pls(X, X[:5]), "8 specimens, but y has 5"),
        (lambda: pk.pls(FRAME, FRAME[1:]), "Only in x: 'a'"),
        (lambda: pk.pls(X, np.ones(8)), "y does not vary"),
        (lambda: pk.pls(X[:2], X[:2]), "at least 3"),
        (lambda: pk.pls([1, -1, 1, -1], [1, 1, -1, -1]), "no covariance"),
        (lambda: pk.integration(X, "aabb"), "one label for each of the 4 variables"),
        (lambda: pk.integration(X, [1, 2]), "got 2"),
        (lambda: pk.integration(X, [1, 1, 1, 1]), "at least 2 modules"),
        (lambda: pk.integration(X, [1, 1, None, 2]), "variables 2 have no module"),
        (lambda: pk.integration(X, [1, 1, 2, 2]).axes(1, 3), "no module 3"),
        (lambda: pk.modularity(X, [1, 1, 1, 2]), "modules 2 need at least 2"),
        (lambda: pk.modularity(X, [1, 1, 2, 2], null="spatial"), "superimposed"),
        (lambda: pk.modularity(X, [1, 1, 2, 2], null="shuffle"), "'permutation'"),
        (
            lambda: pk.modularity(X, [1, 1, 2, 2], permutations=pk.Permutations(blocks=[1] * 8)),
            "blocks",
        ),
        (lambda: pk.global_integration(X), "superimposed"),
        (lambda: pk.k_modules(X, 2), "superimposed"),
        (lambda: pk.k_modules(two_species()[1], 5), "from 2 to 4"),
        (lambda: pk.compare_effects(pk.pls(X, X)), "at least 2"),
        (lambda: pk.compare_effects(pk.pls(X, X), pk.pca(X)), "Ordination"),
        (lambda: pk.compare_effects(pk.pls(X, X), pk.modularity(X, [1, 1, 2, 2])), "one statistic"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.InputError, match=message):
        call()


@pytest.mark.parametrize("rates", [np.ones(15), 1 / np.arange(1, 16) ** 1.5])
def test_a_sample_of_trees_does_not_spread_the_simulated_eigenvalues(rates, monkeypatch):
    centre, rng, simulated = pk.simulate_tree(40), np.random.default_rng(0), []
    orders = [np.argsort(np.arange(40) + rng.normal(0, 1, 40)) for _ in range(6)]
    truth, *trees = (
        centre.rename(dict(zip(centre.tips, np.array(centre.tips)[x], strict=True))) for x in orders
    )
    x, y = (truth.simulate(rate=rates, seed=seed) for seed in (0, 1))

    def record(test, spectra, trees, number):
        simulated[:] = spectra
        return np.array(float(number))

    monkeypatch.setattr("phenokit.covariation.uncertain_tree._null_excess", record)
    pk.pls(x, y, tree=trees, permutations=19)

    concentration = np.mean([np.sum(shares**2) for shares in simulated])
    # Eigenvalues that are too even make the test conservative, and uneven ones make it liberal.
    assert 0.5 < concentration / np.sum((rates / rates.sum()) ** 2) < 1.3
