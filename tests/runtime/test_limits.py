"""Outsized requests end in an error, soon, and leave the interpreter working."""

import sys

import numpy as np
import phenokit as pk
import pytest
from capped import linux_only, run_capped
from phenokit.formula import size
from phenokit.runtime import check_memory
from phenokit.runtime.memory import memory_limit


@linux_only
def test_requests_beyond_the_memory_are_refused():
    code = """
    data = {"y": rng.poisson(3, 90), "x": rng.normal(size=90), "g": labels(90, 9)}
    traits = pd.DataFrame(rng.normal(size=(90, 4)) + rng.normal(size=(90, 1)), columns=list("abcd"))
    curves = pk.Landmarks(rng.normal(size=(500, 6, 2))).replace(curves=[[0, 1, 2, 3]])
    tall = np.ones((40_000, 1))
    for call in [
        lambda: pk.glm("y ~ 1", data, family="poisson").simulate(10**7),
        lambda: pk.glmm("y ~ (1 | g)", data, family="poisson").simulate(10**7),
        lambda: pk.lmm("y ~ (1 | g)", data).simulate(10**7),
        lambda: pk.lm("y ~ x * g", data).anova(permutations=10**8),
        lambda: pk.bayesian_cfa({"f": list("abcd")}, traits, draws=10**8),
        lambda: curves.resample_curves(10**6).coords,
        lambda: _core.matmul(tall, tall.T),
    ]:
        allow(10)
        print(repr(raised(call, MemoryError)), flush=True)
    """
    assert len(run_capped(code).splitlines()) == 7


@linux_only
def test_a_failed_allocation_anywhere_in_the_core_is_a_memory_error():
    code = """
    from concurrent.futures import ThreadPoolExecutor

    x = rng.random((1_000_000, 10))
    expected = _core.span(x[:5])[0]
    # Wherever the cap falls, some step of the fit is the first to pass it.
    failures, data = 0, {"y": x[:, 0], "m": x[:, 1:]}
    pk.lm("y ~ m", {"y": x[:200, 0], "m": x[:200, 1:]})
    for megabytes in range(20, 400, 90):
        leave(megabytes)
        try:
            pk.lm("y ~ m", data)
            break
        except MemoryError:
            failures += 1
        finally:
            leave(4096)
    assert failures > 1

    # No check precedes this allocation, so it fails in the allocator, beside other work.
    points = np.broadcast_to(np.ones(1), (50_000, 50_000))
    with ThreadPoolExecutor(1) as other:
        beside = other.submit(lambda: [_core.span(x[:5])[0] for _ in range(20)])
        print(raised(lambda: _core.center(points), MemoryError))
        assert all(np.array_equal(one, expected) for one in beside.result())
    assert np.array_equal(_core.span(x[:5])[0], expected)
    """
    assert "20.00 GB" in run_capped(code)


@linux_only
def test_memory_that_would_be_granted_but_cannot_be_filled_is_refused():
    code = """
    from phenokit.runtime import check_memory

    _core.set_memory_limit(100_000_000)
    tall = np.ones((3000, 1))
    held = _core.matmul(tall, tall.T)
    raised(lambda: _core.matmul(tall, tall.T), MemoryError)
    raised(lambda: _core.center(held), MemoryError)
    raised(lambda: check_memory("it", 3000, 3000, remedy=""), pk.InputError)
    del held
    print(_core.matmul(tall, tall.T).shape)
    """
    assert run_capped(code) == "(3000, 3000)\n"


def test_a_refusal_gives_the_size_and_the_remedy():
    with pytest.raises(pk.InputError, match=r"^draws would take 8,000,000\.0 GB .*; use fewer$"):
        check_memory("draws", 10**9, np.int32(10**6), remedy="use fewer")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "5000", "slurm/job/step/memory.max": "max"},
        ),
        ("0::/", {"memory.max": "5000"}),
        ("5:cpu:/a\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "5000"}),
    ],
    ids=["batch job", "container", "version 1"],
)
def test_the_limit_of_a_control_group_is_found(tmp_path, membership, files):
    assert 10**8 < memory_limit(tmp_path) <= sys.maxsize
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n", "ascii")
    assert memory_limit(tmp_path) == 5000


@linux_only
def test_a_command_that_runs_out_of_memory_says_so_in_one_line(tmp_path):
    code = """
    from phenokit.cli import main
    pk.write_table(pd.DataFrame({"y": rng.random(20), "x": range(20), "f": labels(20, 3)}), "a.csv")
    sys.stderr = sys.stdout
    allow(10)
    words = ["anova", "-d", "a.csv", "-f", "y ~ x * f", "-n", "100000000"]
    print(raised(lambda: main(words), SystemExit))
    """
    message, status = run_capped(code, tmp_path).splitlines()
    assert (message.startswith("error:"), "memory" in message, status) == (True, True, "1")


@linux_only
def test_hopeless_requests_are_refused_at_once():
    code = """
    data = {name: rng.normal(size=5000) for name in "xyz"} | {"tag": labels(5000, 5000)}
    data |= {"pair": labels(5000, 2500), "site": labels(5000, 7)}
    few = {name: data[name][:500] for name in "xyz"} | {"markers": rng.random((500, 9000))}
    few |= {f"q{i}": rng.choice(["a", "b"], 500) for i in range(13)}
    crossed = "y ~ " + " * ".join(f"q{i}" for i in range(13))
    many = {"y": rng.normal(size=60_000), "g": labels(60_000, 20_000), "h": labels(60_000, 2)}
    fit = pk.lm("y ~ h", many)
    pk.gam, pk.glm, pk.lmm
    for call, words in [
        (lambda: pk.lm("y ~ x * tag", data), "an id"),
        (lambda: pk.lm("y ~ x * pair", data), "an id"),
        (lambda: pk.glm("y ~ x * tag", data), "an id"),
        (lambda: pk.glm("y ~ x", data, dispersion="~ x * tag"), "an id"),
        (lambda: pk.lmm("y ~ x * tag + (1 | site)", data), "an id"),
        (lambda: pk.lm(crossed, few), "8,191 terms"),
        (lambda: pk.glm("y ~ markers", few), "9,001 columns"),
        (lambda: pk.gam("y ~ te(x, z, k=100)", few), "10,000 coefficients for 500 rows"),
        (lambda: pk.gam("y ~ s(x, by=tag)", data), "50,000 coefficients"),
        (lambda: pk.cva(many["y"][:, None], many["g"]), "20,000 groups"),
        (lambda: fit.pairwise("g"), "199,990,000 pairs"),
        (lambda: fit.disparity("g"), "199,990,000 pairs"),
    ]:
        allow(2)
        assert words in (message := raised(call, pk.InputError)), message
        print(".", end="", flush=True)
    """
    assert run_capped(code) == "." * 12


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_designs_with_many_empty_columns_are_not_taken_for_hopeless(monkeypatch):
    monkeypatch.setattr(size, "QUICK_WORK", 0)
    rng, rows = np.random.default_rng(0), np.arange(47)
    data = {
        name: np.char.add(name, (rows // n).astype(str))
        for name, n in zip("abc", (16, 8, 2), strict=True)
    }
    data |= {"y": rng.normal(size=47), "x": rng.normal(size=47)}
    assert pk.lm("y ~ x + a / b / c", data).df_residual == 47 - 24 - 1
    table = {"a": list("aaabbb"), "b": list("xyzxyz"), "n": [3, 5, 8, 2, 9, 4]}
    assert pk.glm("n ~ a * b", table, family="poisson").deviance == pytest.approx(0, abs=1e-8)


@linux_only
def test_ctrl_c_stops_long_steps_within_a_second_of_work():
    code = """
    def stop(*_):
        raise KeyboardInterrupt

    wide = {"y": rng.normal(size=6000), "x": rng.normal(size=6000), "line": labels(6000, 1500)}
    square = np.broadcast_to(rng.random(6000), (6000, 6000))
    lower = np.broadcast_to(np.ones(1), (30_000, 30_000))
    pk.lm
    signal.signal(signal.SIGPROF, stop)
    for call, seconds in [
        (lambda: pk.lm("y ~ x * line", wide), 0.6),
        (lambda: _core.matmul(square, square), 0.1),
        (lambda: _core.solve_lower(lower, np.zeros((30_000, 128))), 0.1),
    ]:
        allow(2)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        raised(call, KeyboardInterrupt)
    print(_core.matmul(np.eye(2), np.ones((2, 1))).sum())
    """
    assert run_capped(code) == "2.0\n"
