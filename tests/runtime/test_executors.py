import ast
import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import phenokit as pk
import pytest
import runs
from numpy.testing import assert_array_equal
from phenokit.cli import main
from phenokit.runtime import distribute, parcel, workers
from public_methods import CASES, Study

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="signals differ")


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@contextmanager
def local_dask():
    distributed = pytest.importorskip("distributed")
    patient = {f"distributed.comm.timeouts.{name}": "1h" for name in ("connect", "tcp")}
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        pytest.importorskip("dask").config.set(
            patient | {"distributed.scheduler.worker-ttl": None}
        ),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **private
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def dask():
    with local_dask() as client:
        yield client


@pytest.fixture
def doomed_dask():
    """A cluster for one test alone, so that no other waits for its workers to restart."""
    with local_dask() as client:
        yield client


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", runs.TESTS)
def test_every_test_gives_the_bits_of_one_machine(name, executor, monkeypatch):
    # R's stream is cut up alike for every executor, and Dask's round trips are slow.
    both = isinstance(executor, Executor) and name != "mixed strata"
    generators = [False, True] if both else [False]
    expected = [runs.single_machine(name, like_r) for like_r in generators]
    submitted, submit = [], executor.submit
    monkeypatch.setattr(executor, "submit", lambda *a, **k: submitted.append(1) or submit(*a, **k))
    with pk.options(executor=executor):
        assert [runs.numbers(name, like_r) for like_r in generators] == expected
    assert len(submitted) > 2


@pytest.mark.parametrize("name", ["bayesian_cfa", "parallel_analysis"])
def test_factor_models_run_on_processes_and_resume(name, processes, tmp_path):
    expected = CASES[name](Study()).to_dict()
    for executor in (processes, None):
        with pk.options(executor=executor, checkpoint=tmp_path / "run.npz"):
            assert CASES[name](Study()).to_dict() == expected
        assert (tmp_path / "run.npz").exists()


def test_no_call_with_a_schedule_bypasses_the_executor():
    package = Path(pk.__file__).parent
    scheduled = {
        node.name
        for node in ast.walk(ast.parse((package / "_core.pyi").read_text("utf-8")))
        if isinstance(node, ast.FunctionDef) and "Schedule" in ast.unparse(node.args)
    }
    direct = [
        f"{path.name}:{node.lineno}: use resampled({ast.unparse(node.func)}, ...)"
        # Its calls are made within a function that is itself resampled.
        for path in set(package.rglob("*.py")) - {package / "rrpp" / "absorbed.py"}
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", None) in scheduled
        and "core" in ast.unparse(node.func)
    ]
    assert "anova" in scheduled
    assert not direct


@pytest.mark.parametrize("executor", ["processes", "dask"], indirect=True)
def test_data_reach_each_worker_once(executor, tmp_path):
    with pk.options(executor=executor):
        rows = distribute(runs.shared_squares, 100_000, runs.Traveller(tmp_path))
    assert_array_equal(rows, runs.squares(0, 100_000))
    assert len(runs.notes(tmp_path, "worked")) > 4
    assert sorted(runs.notes(tmp_path, "arrived")) == sorted(set(runs.notes(tmp_path, "worked")))


def test_dask_cannot_drop_the_data_between_pieces(dask, tmp_path, monkeypatch):
    def dropping_replicas(job, done, total):
        runs.wait_for(lambda: not any(dask.processing().values()))
        dask.amm.run_once()

    monkeypatch.setattr("phenokit.runtime.Job.update", dropping_replicas)
    with pk.options(executor=dask):
        distribute(runs.shared_squares, 1000, runs.Traveller(tmp_path))
    assert len(runs.notes(tmp_path, "arrived")) == 2


def test_large_data_raise_no_warning_from_dask(dask, recwarn):
    with pk.options(executor=dask):
        assert len(distribute(runs.strides_of, 3, [np.ones((1500, 1000))])) == 3
    assert not [warning for warning in recwarn if "large graph" in str(warning.message)]


class Elsewhere(Executor):
    """Stands for a worker on another machine, which has none of this one's files."""

    def __init__(self):
        self.sizes = []

    def submit(self, function, path, *arguments):
        self.sizes.append(len(pickle.dumps(arguments)))
        future = Future()
        future.set_result(function(f"{path}-elsewhere", *arguments))
        return future


def test_a_worker_without_the_file_asks_for_the_data_once():
    with pk.options(executor=(elsewhere := Elsewhere())):
        assert len(distribute(runs.strides_of, 5000, [np.ones((100, 100))])) == 5000
    assert sum(size > 80_000 for size in elsewhere.sizes) == 1


def test_arrays_keep_their_layout(processes):
    matrix = np.arange(60.0).reshape(6, 10)
    arrays = [matrix, matrix.T[2:], matrix[::-2, 1:4], matrix[:1].T]
    arrays.append(np.broadcast_to(matrix[0], (3, 10)))
    with pk.options(executor=processes):
        assert_array_equal(distribute(runs.strides_of, 2, arrays), runs.strides_of(arrays, 0, 2))


@posix_only
@pytest.mark.parametrize(("like_r", "all_die"), [(True, False), (False, True)])
def test_workers_killed_in_mid_run_change_nothing(
    doomed_dask, like_r, all_die, tmp_path, monkeypatch
):
    others = list(doomed_dask.run(os.getpid).values()) if all_die else []

    def with_a_death(work, count, *arguments):
        return distribute(
            runs.killing_once, count, tmp_path, 3000, others, partial(work, *arguments)
        )

    fit, draws = runs.inputs().fit, pk.Permutations(9999, like_r=like_r)
    expected = fit.anova(permutations=draws).null
    monkeypatch.setattr("phenokit.resample.draws.distribute", with_a_death)
    with pk.options(executor=doomed_dask):
        assert_array_equal(fit.anova(permutations=draws).null, expected)
    assert len(runs.notes(tmp_path, "killed")) == 1


@posix_only
def test_ctrl_c_stops_the_workers_too(executor, tmp_path):
    def interrupt():
        runs.wait_for(lambda: runs.notes(tmp_path, "started"))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pk.options(executor=executor):
        with pytest.raises(KeyboardInterrupt):
            distribute(runs.endless, 1000, tmp_path)
        runs.wait_for(
            lambda: len(runs.notes(tmp_path, "stopped")) == len(runs.notes(tmp_path, "started"))
        )
        assert_array_equal(distribute(runs.squares, 9), runs.squares(0, 9))


def test_a_workers_error_reaches_the_caller(executor):
    with pk.options(executor=executor), pytest.raises(pk.InputError, match="will not do"):
        distribute(runs.refusing, 10)


def test_one_bar_counts_the_whole_run(executor, monkeypatch):
    reports = []
    monkeypatch.setattr("phenokit.runtime.Job.update", lambda job, *step: reports.append(step))
    with pk.options(executor=executor):
        distribute(runs.squares, 10_000)
    done, totals = zip(*reports, strict=True)
    assert set(totals) == {10_000}
    assert list(done) == sorted(done)
    assert done[-1] > done[0] == 0


def test_the_limit_on_values_holds_for_the_whole_run(threads):
    with pk.options(executor=threads), pytest.raises(pk.InputError, match="GB of memory"):
        distribute(runs.squares, 10**15)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pool_forked_inside_the_block_does_not_use_itself():
    expected = runs.single_machine("anova", False)
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context) as pool, pk.options(executor=pool):
        assert pool.submit(runs.numbers, "anova").result(120) == expected
        assert runs.numbers("anova") == expected


def test_a_worker_with_another_version_is_refused(monkeypatch):
    packed = parcel.pack(runs.squares)
    monkeypatch.setattr(parcel, "__version__", "0.0.0")
    with pytest.raises(pk.InputError, match="same version"):
        workers._compute_in_pool("", packed, range(2), 1, 0)


@pytest.mark.parametrize("wrong", [4, "dask", ThreadPoolExecutor])
def test_anything_else_is_no_executor(wrong):
    with pytest.raises(pk.InputError, match="executor must be"), pk.options(executor=wrong):
        pass


def test_python_threads_can_run_every_test_at_once_on_shared_inputs():
    def run(number, name):
        with pk.options(threads=1 + number % 3):
            return runs.numbers(name)

    names = [name for name in runs.TESTS for _ in range(2)]
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(run, range(len(names)), names))
    assert results == [runs.single_machine(name, False) for name in names]


def test_python_threads_can_share_an_executor(executor):
    def run(name):
        with pk.options(executor=executor):
            return runs.numbers(name)

    names = ["anova", "pairwise", "signal", "pls"]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(run, names)) == [runs.single_machine(x, False) for x in names]


def test_the_command_uses_a_scheduler_by_address_or_file(dask, tmp_path, monkeypatch, capsys):
    def run(*options):
        with pytest.raises(SystemExit) as exit:
            main(["anova", "--data", "table.csv", "--formula", "x ~ a", *options])
        return exit.value.code, *capsys.readouterr()

    def transitions():
        return dask.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_counter)

    monkeypatch.chdir(tmp_path)
    rows = zip(runs.inputs().table["x"], runs.inputs().table["a"], strict=True)
    Path("table.csv").write_text("x,a\n" + "".join(f"{x},{a}\n" for x, a in rows), "utf-8")
    Path("scheduler.json").write_text(json.dumps({"address": dask.scheduler.address}), "utf-8")
    expected = run()
    for scheduler in (dask.scheduler.address, "scheduler.json"):
        before = transitions()
        assert run("--scheduler", scheduler)[:2] == (0, expected[1])
        assert transitions() > before + 10
    assert "neither a scheduler's file" in run("--scheduler", "absent.json")[2]
