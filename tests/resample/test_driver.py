import multiprocessing
import multiprocessing.dummy
import os
import signal
import sys
import threading
from collections import Counter

import numpy as np
import phenokit as pk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_models import like_r, simulated
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.resample.draws import effect_sizes, p_values
from phenokit.runtime.progress import Job
from reference import cases
from scipy import stats


@pytest.mark.parametrize(
    ("case", "rows", "permutations"),
    [
        ("perm_n7_default_seed", 7, like_r()),
        ("perm_n7_seed_1", 7, like_r(9, seed=1)),
        ("perm_n16_seed_negative", 16, like_r(9, seed=-5)),
        ("perm_n107_default_seed", 107, like_r()),
        ("perm_n107_seed_42", 107, like_r(99, seed=42)),
        ("perm_blocked", 12, like_r(blocks=list("bacabbcacbab"))),
        ("bootstrap_n7", 7, like_r()),
    ],
)
def test_draws_equal_those_of_r(case, rows, permutations):
    draws = permutations.draws(rows, bootstrap="bootstrap" in case) + 1
    assert_array_equal(draws[1:4], cases("rng")[case]["draws"])
    assert_array_equal(draws[-1], cases("rng")[case]["last"])


def test_draws_of_more_than_16_bits_equal_those_of_r():
    draws = like_r(2, seed=999).draws(70_000)[1:] + 1
    checksums = [x["checksum"] for x in cases("rng")["perm_n70000_seed_999"].values()]
    assert (draws @ np.arange(1, 70_001) % 1_000_000_007).tolist() == checksums


def test_p_and_z_equal_those_of_r():
    for case in (results for name, results in cases("rng").items() if name.startswith("z_")):
        values = np.array(case["input"], float)
        assert p_values(values) == case["P"]
        assert_allclose(effect_sizes(values).z, case["Z"], atol=1e-6)


def test_z_is_the_deviate_after_the_most_likely_box_cox_transform():
    values = np.random.default_rng(0).chisquare(3, 500)
    transformed = stats.boxcox(values, stats.boxcox_normmax(values[1:], method="mle"))
    assert_allclose(effect_sizes(values).z, stats.zscore(transformed)[0], atol=1e-3)


def test_adjusted_p_compares_with_the_standardised_maximum():
    values = np.random.default_rng(0).normal(size=(400, 5)) * [1, 2, 3, 4, 50]
    scores = stats.zscore(values)
    assert_array_equal(
        p_values(values, adjusted=True), np.mean(scores.max(axis=1)[:, None] >= scores[0], axis=0)
    )


def test_every_arrangement_is_equally_likely():
    counts = Counter(map(tuple, pk.Permutations(12_000).draws(4)[1:]))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_the_default_draws_stay_the_same_between_releases():
    assert pk.Permutations(2).draws(6).tolist() == [
        [0, 1, 2, 3, 4, 5],
        [4, 3, 1, 2, 5, 0],
        [0, 1, 5, 2, 4, 3],
    ]


@given(st.lists(st.integers(0, 4), min_size=6, max_size=30), st.integers(0, 10**6), st.booleans())
def test_draws_are_permutations_within_their_blocks(blocks, seed, as_r):
    draws = pk.Permutations(5, seed=seed, blocks=blocks, like_r=as_r).draws(len(blocks))
    assert (np.sort(draws) == draws[0]).all()
    assert (np.array(blocks)[draws] == blocks).all()


def null(threads=2):
    with pk.options(threads=threads):
        return pk.lm("y ~ a", simulated()).anova().null.to_numpy()


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_forked_child_can_run_tests():
    expected = null()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(null).get(120), expected)


def test_python_threads_can_run_tests_at_once():
    with multiprocessing.dummy.Pool(4) as pool:
        assert all((values == null()).all() for values in pool.map(null, [1, 2, 3, 2]))


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_ctrl_c_stops_a_run_of_hours_and_the_next_one_works():
    fit = pk.lm("y ~ x * a", simulated(20_000, 100))
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        fit.anova(permutations=20_000_000)
    assert fit.anova(permutations=9).table.loc["x", "p"] == 0.1


@pytest.mark.parametrize(
    ("progress", "notebook", "shown"),
    [(True, False, True), (None, True, True), (None, False, False), (False, True, False)],
)
def test_the_progress_bar_shows_where_someone_watches(
    progress, notebook, shown, capsys, monkeypatch
):
    monkeypatch.setattr("phenokit.runtime.progress.QUIET_SECONDS", -1)
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with pk.options(progress=progress):
        job = Job()
    job.update(5, 10)
    job.close()
    assert ("50%" in capsys.readouterr().err) == shown


def test_work_without_a_count_shows_its_time_and_nested_jobs_share_a_line(capsys, monkeypatch):
    monkeypatch.setattr("phenokit.runtime.progress.QUIET_SECONDS", -1)
    with pk.options(progress=True):
        outer = Job()
        Job().close()
        assert "working" in capsys.readouterr().err
        inner = Job()
        inner.update(1, 4)
        assert "25%" in capsys.readouterr().err
        outer.update(3, 5)
        inner.update(2, 4)
        inner.close()
        outer.close()
    shown = capsys.readouterr().err
    assert "60%" in shown
    assert "50%" not in shown
    assert "\n" not in shown


@pytest.mark.parametrize(
    "call",
    [
        lambda data: pk.glm("y ~ x", data, "poisson"),
        lambda data: pk.evolvability(np.cov([data["x"], data["y"]]), df=39, draws=99),
    ],
)
def test_a_series_of_short_calls_is_seen_to_run(call, capsys, monkeypatch):
    monkeypatch.setattr("phenokit.runtime.progress.QUIET_SECONDS", -1)
    with pk.options(progress=True):
        call({"x": np.arange(40.0), "y": np.arange(40) % 7})
    assert "working" in capsys.readouterr().err


def test_a_long_run_reports_its_progress(monkeypatch):
    def stop_at_first_report(job, done, total):
        if total > 1000:  # On a busy machine, the steps before the draws report too.
            raise InterruptedError(total)

    fit = pk.lm("y ~ a", simulated(5000, 50))
    monkeypatch.setattr("phenokit.runtime.Job.update", stop_at_first_report)
    with pytest.raises(InterruptedError, match="10000001"):
        fit.anova(permutations=10_000_000)
