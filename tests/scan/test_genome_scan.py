"""The tests against their definitions, and what a scan finds."""

from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from genomes import polygenic, ring, siblings, write_plink
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from phenokit import _core
from phenokit.scan import scanner
from phenokit.scan.outliers import tail_moments
from scipy import stats
from scipy.linalg import hadamard

COUNTS, MAP = siblings(np.random.default_rng(0), 180)
KINSHIP = pk.genomic_relationship(COUNTS)


def traits(size, seed=1, **effects):
    rng = np.random.default_rng(seed)
    y = polygenic(rng, COUNTS, np.resize([0.4, 0.1, 0.3], size))
    y += sum(COUNTS[[marker]].to_numpy() * own for marker, own in effects.items())
    return pk.Dataset({"y": y, "x": rng.normal(size=len(y))}, ids=COUNTS.index)


@pytest.mark.parametrize("size", [1, 4, 40])
def test_unrelated_individuals_get_pillais_exact_test(size):
    data = traits(size)
    found = pk.genome_scan("y ~ x", data, COUNTS, statistic="score")
    design = np.column_stack([np.ones(180), data["x"]])
    y, x = (z - design @ np.linalg.lstsq(design, z)[0] for z in (data["y"], COUNTS.to_numpy()))
    trace = np.sum(x * (y @ np.linalg.lstsq(y, x)[0]), axis=0) / np.sum(x * x, axis=0)
    f = trace / size / ((1 - trace) / (178 - size))
    assert_allclose(found.table["p"], stats.f.sf(f, size, 178 - size), rtol=1e-3)
    slopes = x[:, 5] @ y / (x[:, 5] @ x[:, 5])
    assert_allclose(found.effect("m5"), slopes, atol=1e-5)
    shares = np.outer(x[:, 5], slopes).var(axis=0) / y.var(axis=0)
    assert found.table["explained"]["m5"] == pytest.approx(shares.mean(), rel=1e-3)


@pytest.mark.parametrize("test", ["score", "wald"])
def test_several_traits_of_relatives_get_the_dense_test_at_gblups_variances(test):
    data = traits(3, m9=0.4).assign(marker=COUNTS["m9"].to_numpy())
    fit = pk.gblup("y ~ x" + " + marker" * (test == "wald"), data, KINSHIP)
    inverse = np.linalg.inv(
        np.kron(fit.genetic_covariance, KINSHIP) + np.kron(fit.residual_covariance, np.eye(180))
    )
    design = np.kron(np.eye(3), np.column_stack([np.ones(180), data["x"], data["marker"]]))
    covariance = np.linalg.inv(design.T @ inverse @ design)
    effect = (covariance @ design.T @ inverse @ data["y"].T.ravel())[2::3]

    found = pk.genome_scan("y ~ x", data, COUNTS, KINSHIP, statistic=test, only="m9", exact=True)

    assert_allclose(found.effect(), effect, atol=1e-3)
    expected = effect @ np.linalg.solve(covariance[2::3, 2::3], effect)
    assert found.table["statistic"].item() == pytest.approx(expected, rel=2e-3)


def test_the_tested_chromosome_is_left_out_of_the_kinship():
    data, on = traits(12), (MAP["chr"] == 2).to_numpy()
    found = pk.genome_scan("y ~ x", data, COUNTS, map=MAP.sample(frac=1, random_state=0))
    others = pk.genomic_relationship(COUNTS.loc[:, ~on])
    expected = pk.genome_scan("y ~ x", data, COUNTS.loc[:, on], others)
    assert_allclose(found.table["p"][on], expected.table["p"], rtol=1e-3)
    alone = pk.genome_scan("y ~ x", data, COUNTS, map=MAP, only=["m160", "m3"])
    assert_allclose(alone.table["p"], found.table["p"][["m3", "m160"]], rtol=1e-4)


@pytest.mark.parametrize("size", [2, 12, 100])
def test_units_and_the_counted_allele_do_not_matter(size):
    data, units = traits(size), np.geomspace(1e-6, 1e6, size)
    first = pk.genome_scan("y ~ x", data, COUNTS, KINSHIP)
    second = pk.genome_scan("y ~ x", data.assign(y=data["y"] * units), 2 - COUNTS, KINSHIP * 7)
    assert_allclose(second.table["p"], first.table["p"], rtol=2e-3)
    assert_allclose(second.effect("m1") / units, -first.effect("m1"), atol=1e-4)


@pytest.mark.parametrize("size", [2, 20])
def test_the_tail_moments_are_means_over_pairs(size):
    rows = np.random.default_rng(0).exponential(size=(40, size))
    products, apart = rows @ rows.T, ~np.eye(40, dtype=bool)
    own, pairs = np.diag(products) - np.diag(products).mean(), products - products[apart].mean()
    skewness = (4 * pairs**3 + 6 * own * pairs * own[:, None])[apart].mean()
    assert_allclose(tail_moments(rows), [np.mean(own**2), np.mean(own**3), skewness])


@pytest.mark.parametrize("moments", [None, [1.0, -3.0, 0.0], [9.0, 80.0, 5.0], [900, 2e5, 3e3]])
@pytest.mark.parametrize("carriers", [1, 3, 50])
def test_p_falls_as_the_statistic_rises_and_never_far_below_the_normal_one(moments, carriers):
    statistics = np.linspace(0, 210, 500)
    powers = np.tile(float(carriers) ** -np.array([[0.5], [1], [2]]), 500)
    p = _core.marker_p_values(statistics, np.pad(powers, [(0, 2), (0, 0)]), (3, 200, moments))
    assert p[0] == 1
    assert (np.diff(p) <= 1e-12).all()
    assert (p > 0).all()
    assert (p >= stats.beta.sf(statistics / 200, 1.5, 98.5) / 11).all()


@pytest.mark.parametrize("size", [1, 4, 30, 250])
def test_rare_alleles_do_not_inherit_outliers(size):
    rng = np.random.default_rng(size)
    rare = (rng.random((180, 10_000)) < 0.03).astype(np.int8)
    found = {"robust": [], "score": []}
    for _ in range(3):
        y = polygenic(rng, COUNTS, np.full(size, 0.5)) + rng.standard_t(2, (180, 1)) * rng.normal(
            size=(180, size)
        )
        for test, tables in found.items():
            tables.append(
                pk.genome_scan("y ~ 1", {"y": y}, rare, KINSHIP, statistic=test).table["p"]
            )
    robust, score = (pd.concat(tables).dropna() for tables in found.values())
    assert np.mean(robust < 1e-3) < 1.7e-3 < np.mean(score < 1e-3)
    assert np.median(robust) == pytest.approx(0.5, abs=0.02)


def test_an_allele_of_a_variable_group_is_not_an_effect():
    rng, group = np.random.default_rng(0), np.arange(300) < 60
    private = (rng.random((300, 5000)) < 0.4) * group[:, None]
    data = {"y": rng.normal(size=300) * (1 + 2 * group), "group": group}
    assert pk.genome_scan("y ~ group", data, private, statistic="score").inflation > 2
    assert pk.genome_scan("y ~ group", data, private).inflation == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("test", ["robust", "wald"])
def test_screening_marks_what_is_approximate_and_only_above_a_hundredth(test):
    rng = np.random.default_rng(0)
    counts = siblings(rng, 510, 2200, size=3)[0].to_numpy()
    y = polygenic(rng, counts, [0.3]) + 0.6 * counts[:, [9]]
    given = "y ~ 1", {"y": y}, counts, pk.genomic_relationship(counts)
    quick, exact = (pk.genome_scan(*given, statistic=test, exact=x).table for x in (False, True))
    rough = quick["status"] == "approximate"
    assert rough.mean() > 0.9
    assert quick["p"][rough].min() >= 0.01
    assert (exact["status"] == "exact").all()
    assert_allclose(quick["p"][~rough], exact["p"][~rough], rtol=1e-3)
    assert_allclose(np.log10(quick["p"]), np.log10(exact["p"]), atol=0.2)


def test_peaks_have_their_genes_and_a_conditional_scan_removes_one():
    data = traits(5, m75=np.full(5, 0.7), m380=np.array([1.2, -1.2, 0, 0, 0]))
    found = pk.genome_scan("y ~ x", data, COUNTS, map=MAP)
    peaks = found.peaks(1e-7)
    assert sorted(peaks.index) == ["m380", "m75"]
    assert (peaks["lower"] < peaks["position"]).all()
    assert (peaks["position"] < peaks["upper"]).all()
    assert_allclose(found.effect("m380"), [1.2, -1.2, 0, 0, 0], atol=0.4)
    given = pk.genome_scan("y ~ x", data, COUNTS, map=MAP, given="m75")
    assert given.peaks(1e-7).index.tolist() == ["m380"]
    assert given.table["status"]["m75"] == "determined"
    assert "Given 'm75'" in repr(given)


def test_a_shape_with_more_coordinates_than_individuals_gives_its_change():
    rng, change = np.random.default_rng(0), np.zeros((120, 2))
    change[25:35, 1] = 0.03
    coords = ring(120) + 0.02 * polygenic(rng, COUNTS, np.full(240, 0.2)).reshape(180, 120, 2)
    aligned = pk.gpa(
        pk.Landmarks(coords + COUNTS["m200"].to_numpy()[:, None, None] * change, ids=COUNTS.index)
    )
    found = pk.genome_scan("shape ~ 1", aligned, COUNTS, map=MAP)
    assert (found.dimensions, found.peaks().index[0]) == (59, "m200")
    assert set(np.argsort(-np.linalg.norm(found.effect(), axis=1))[:10]) == set(range(25, 35))
    assert found.plot_effect().get_title().startswith("m200, one copy")
    assert "m200" in [text.get_text() for text in found.plot().texts]
    plt.close("all")
    with pytest.raises(pk.InputError, match="align them with gpa"):
        pk.genome_scan("y ~ 1", {"y": coords + rng.normal(0, 3, (180, 1, 2))}, COUNTS)


def test_plots_draw_few_of_many_points_and_all_of_the_best():
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 3, (20, 200_000), np.int8)
    found = pk.genome_scan("y ~ 1", {"y": rng.normal(size=20)}, counts)
    for ax in (found.plot(), found.plot_qq()):
        heights = np.concatenate([x.get_ydata() for x in ax.lines if x.get_marker() == "o"])
        assert len(heights) < 100_000
        assert heights.max() == -np.log10(found.table["p"].min())
    plt.close("all")


def test_a_large_scan_keeps_the_effects_of_small_p_values(monkeypatch):
    data = traits(5, m75=np.full(5, 0.7))
    whole = pk.genome_scan("y ~ 1", data, COUNTS)
    monkeypatch.setattr(scanner, "MOST_EFFECTS", 100)
    found = pk.genome_scan("y ~ 1", data, COUNTS)
    assert_array_equal(found.effect("m75"), whole.effect("m75"))
    with pytest.raises(pk.InputError, match="only="):
        found.effect(found.table["p"].idxmax())


def test_plink_files_give_what_a_frame_does(tmp_path):
    counts = COUNTS.mask(np.random.default_rng(0).random(COUNTS.shape) < 0.03)
    bed, data = write_plink(tmp_path / "mice", counts[::-1], MAP), traits(3)[:170]
    found = pk.genome_scan("y ~ x", data, bed).table
    assert set(found.pop("allele")) == {"A"}
    assert_frame_equal(found, pk.genome_scan("y ~ x", data, counts, map=MAP).table, rtol=1e-4)
    filled = counts[:170].fillna(counts[:170].mean())
    assert_allclose(found["p"], pk.genome_scan("y ~ x", data, filled, map=MAP).table["p"], 1e-3)
    bed.write_bytes(bed.read_bytes()[:-7])
    with pytest.raises(pk.InputError, match=r"mice\.bed: its size"):
        pk.genome_scan("y ~ x", data, bed)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("kinship", [KINSHIP, False], ids=["related", "unrelated"])
def test_the_threshold_of_unlinked_markers_is_sidaks_and_copies_do_not_move_it(size, kinship):
    counts = np.random.default_rng(0).binomial(2, 0.4, (180, 100))
    data = {"y": traits(size)["y"]}
    once, twice = (
        pk.genome_scan("y ~ 1", data, x, kinship, permutations=499)
        for x in (counts, np.tile(counts, 2))
    )
    assert once.threshold(0.2) == pytest.approx(1 - 0.8**0.01, rel=0.3)
    assert twice.threshold() == pytest.approx(once.threshold(), rel=1e-3)
    for alpha in (0.05, 0.9):
        table = once.table
        assert_array_equal(table["p"] < once.threshold(alpha), table["p_adjusted"] <= alpha)


@pytest.mark.parametrize(("size", "patterns"), [(1, 32), (7, 4), (7, 1)])
def test_each_pattern_of_signs_gives_the_least_p_of_its_own_product(size, patterns):
    rng, schedule = np.random.default_rng(0), pk.Permutations(7).schedule(75, flips="rows")
    markers, residuals = (rng.normal(size=x).astype(np.float32) for x in [(75, 600), (size, 75)])
    precisions = rng.uniform(0.005, 0.01, (size, 600)).astype(np.float32)
    rest = precisions, np.zeros((5, 600)), (size, 75, None)
    found = _core.least_marker_p(schedule, markers, residuals, *rest, patterns)
    for own, signs in zip(found.T, hadamard(patterns)[:, np.arange(75) % patterns], strict=True):
        flipped = (residuals * signs).astype(np.float32)
        assert_allclose(own, _core.least_marker_p(schedule, markers, flipped, *rest, 1)[:, 0], 1e-3)
        greatest = np.sum((flipped @ markers) ** 2 * precisions, axis=0).max()
        assert own[0] == pytest.approx(
            stats.beta.sf(greatest / 75, size / 2, 37.5 - size / 2), 1e-3
        )


def test_permutations_resume_from_a_checkpoint_and_run_in_pieces(tmp_path, monkeypatch):
    def threshold():
        found = pk.genome_scan("y ~ x", traits(2), COUNTS, map=MAP, permutations=59)
        return [found.threshold(alpha) for alpha in (0.05, 0.3, 0.8)]

    expected, path = threshold(), tmp_path / "scan.checkpoint"
    with ThreadPoolExecutor(2) as pool, pk.options(executor=pool, checkpoint=path):
        assert threshold() == expected
    monkeypatch.setattr("phenokit.runtime.pieces._complete", None)
    with pk.options(checkpoint=path):
        assert threshold() == expected


def test_a_family_that_resembles_itself_gives_its_alleles_no_small_p():
    rng, family = np.random.default_rng(0), np.arange(180) // 12
    counts = siblings(rng, 180, 1000, 1000, size=12)[0]
    private = (family[:, None] == rng.integers(15, size=3000)) & (rng.random((180, 3000)) < 0.5)
    y = rng.normal(size=(180, 200)) + rng.normal(size=(15, 200))[family] * (family % 3 / 2)[:, None]
    found = pk.genome_scan("y ~ 1", {"y": y}, private, pk.genomic_relationship(counts).to_numpy())
    assert found.table["p"].min() > 1e-4
    assert np.mean(found.table["p"] < 0.01) < 0.03


@pytest.mark.parametrize("size", [6, 60])
def test_a_kinship_from_few_markers_leaves_no_inflation_in_families(size):
    rng, family = np.random.default_rng(size), np.arange(240) // 6
    counts = siblings(rng, 240, 7000, 7000)[0].to_numpy()
    kinship, found = pk.genomic_relationship(counts[:, :1000]).to_numpy(), []
    for _ in range(3):
        y = rng.normal(size=(240, size)) + 0.6 * rng.normal(size=(40, size))[family]
        found.append(pk.genome_scan("y ~ 1", {"y": y}, counts[:, 1000:], kinship).inflation)
    assert np.mean(found) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("size", [4, 30])
def test_the_differences_of_twins_are_not_unequal_variances(size):
    rng = np.random.default_rng(size)
    common, rare = (rng.binomial(2, x, (80, 8000)).repeat(2, axis=0) for x in (0.3, 0.015))
    y, kinship = polygenic(rng, common, np.full(size, 0.9)), pk.genomic_relationship(common)
    found = pk.genome_scan("y ~ 1", {"y": y}, rare, kinship.to_numpy())
    assert np.mean(found.table["p"] < 0.01) < 0.016


def scan_of_long_haplotypes(seed, *traits):
    rng, family = np.random.default_rng(seed), np.arange(600) // 6
    parents = rng.binomial(1, 0.5, (2, 100, 1500))[:, family]
    counts = 2 * np.where(rng.random((600, 1500)) < 0.5, *parents)
    blocks = np.repeat(counts, 1 + 150 // np.arange(3, 1503) * 3, axis=1)
    y = rng.normal(size=(600, *traits)) + rng.normal(size=(100, *traits))[family]
    y += 0.015 * blocks @ rng.normal(size=(blocks.shape[1], *traits))
    kinship = pk.genomic_relationship(blocks).to_numpy()
    return pk.genome_scan("y ~ 1", {"y": y}, counts, kinship).table


def test_long_haplotypes_make_no_peak_in_many_dimensions():
    assert scan_of_long_haplotypes(3, 400)["p"].min() > 0.05 / 1500


@pytest.mark.parametrize("seed", [1, 2])
def test_long_haplotypes_in_families_get_no_more_than_their_evidence(seed):
    table = scan_of_long_haplotypes(seed)
    wald = (table["effect"] / table["se"]) ** 2
    assert (table["statistic"] / wald)[wald > 1].max() < 1.3
