import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import phenokit as pk
import pytest
import runs
from linear_models import simulated
from numpy.testing import assert_array_equal
from phenokit.cli import main
from phenokit.runtime import distribute, workers
from phenokit.runtime.fingerprint import fingerprint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.fixture
def computed(monkeypatch):
    """The pieces that are computed from now on."""
    pieces, compute = [], workers.compute

    def noting(task, piece, *how):
        pieces.append(piece)
        return compute(task, piece, *how)

    monkeypatch.setattr(workers, "compute", noting)
    return pieces


def python(code, **environment):
    folders = [str(Path(runs.__file__).parent), str(Path(pk.__file__).parents[1])]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment)


def rows_kept(path):
    if not path.exists():
        return []
    with np.load(path, allow_pickle=False) as archive:
        return [len(archive[run]) for run in json.loads(archive["manifest.json"])["runs"]]


def anova(data=None, formula="y ~ x + a", type=1, n=99, **how):
    fit = pk.lm(formula, data or simulated())
    return fit.anova(type, pk.Permutations(n, **how)).null


STALLING = """
import time, runs, phenokit as pk
from phenokit.runtime import checkpoint, workers
compute, checkpoint.WRITING_SHARE = workers.compute, 1

def stalling(task, piece, *how):
    if piece.start > 2000:
        time.sleep(300)
    return compute(task, piece, *how)

workers.compute = stalling
with pk.options(checkpoint={path!r}, threads=1):
    runs.numbers("mixed")
    runs.inputs().fit.anova(permutations=pk.Permutations(20_000, like_r=True))
"""


def test_a_killed_run_resumes_where_it_was(path, computed):
    def block():
        first = runs.numbers("mixed")
        return first, runs.inputs().fit.anova(permutations=pk.Permutations(20_000, like_r=True))

    with python(STALLING.format(path=str(path)), PYTHONHASHSEED="1") as process:
        try:
            runs.wait_for(lambda: max(rows_kept(path), default=0) > 2000)
        finally:
            process.kill()
    kept = rows_kept(path)[-1]
    with pk.options(checkpoint=path):
        first, second = block()
    assert 2000 < kept < 20_000
    assert [n for piece in computed for n in piece] == list(range(kept, 20_001))
    expected = block()
    assert first == expected[0]
    assert_array_equal(second.null, expected[1].null)


def test_another_process_recognises_every_test_of_a_block(path, computed):
    code = f"import runs, phenokit as pk\nwith pk.options(checkpoint={str(path)!r}):\n"
    with python(code + "    list(map(runs.numbers, runs.TESTS))", PYTHONHASHSEED="2") as process:
        assert process.wait() == 0
    expected = {name: runs.single_machine(name, False) for name in runs.TESTS}
    with pk.options(checkpoint=path, threads=3):
        assert {name: runs.numbers(name) for name in reversed(runs.TESTS)} == expected
    assert not computed


def one_value_changed():
    data = simulated()
    data["y"][7, 2] += 1e-9
    return data


@pytest.mark.parametrize(
    "change",
    [
        {"data": one_value_changed()},
        {"formula": "y ~ z + a"},
        {"type": 2},
        {"n": 199},
        {"seed": 1},
        {"like_r": True},
        {"blocks": "b"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_data_or_settings_are_refused(path, change):
    with pk.options(checkpoint=path):
        anova()
    before = path.read_bytes()
    with pk.options(checkpoint=path), pytest.raises(pk.InputError, match="other data or settings"):
        anova(**change)
    assert path.read_bytes() == before


def test_a_block_may_grow_at_its_end_but_not_change(path, computed):
    with pk.options(checkpoint=path):
        anova(), anova(seed=1)
    with pk.options(checkpoint=path):
        anova()
        with pytest.raises(pk.InputError, match="other data"):
            anova(seed=2)
    computed.clear()
    with ThreadPoolExecutor(2) as pool, pk.options(checkpoint=path, executor=pool):
        nulls = [anova(seed=seed) for seed in (0, 1, 2, 2)]
    assert sum(map(len, computed)) == 100
    assert_array_equal(nulls, [anova(seed=seed) for seed in (0, 1, 2, 2)])


def test_changing_a_returned_array_does_not_change_the_checkpoint(path, monkeypatch):
    monkeypatch.setattr("phenokit.runtime.checkpoint.WRITING_SHARE", 1e-9)
    for _ in range(2):
        with pk.options(checkpoint=path):
            rows = distribute(runs.squares, 500)
            assert_array_equal(rows, runs.squares(0, 500), strict=True)
            rows[:] = 0


def test_a_nested_block_shares_the_file(path):
    with pk.options(checkpoint=path):
        anova()
        with pk.options(checkpoint=str(path), threads=1):
            anova(seed=1)
        anova(seed=2)
    assert rows_kept(path) == [100] * 3


def test_a_failed_write_leaves_the_last_checkpoint(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    def block():
        with pk.options(checkpoint=path):
            anova(), anova(seed=1)

    with pk.options(checkpoint=path):
        anova()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(pk.InputError, match="No space"):
        block()
    assert rows_kept(path) == [100]
    assert list(path.parent.iterdir()) == [path]


def rewrite(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def from_a_release_with_other_numbers(path):
    with np.load(path) as archive:
        manifest = json.loads(archive["manifest.json"]) | {"phenokit": "0.0.1"}
        changed = {run: 1.001 * archive[run] for run in manifest["runs"]}
    with path.open("wb") as file:
        np.savez(file, **changed)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))


def test_another_releases_file_resumes_if_its_numbers_are_ours(path, computed):
    with pk.options(checkpoint=path):
        expected = anova()
    rewrite(path, phenokit="0.0.1")
    computed.clear()
    with pk.options(checkpoint=path):
        assert_array_equal(anova(), expected)
    assert computed == []


def as_another_release_prepared_them(path):
    with np.load(path) as archive:
        manifest = json.loads(archive["manifest.json"])
        halves = {run[::-1]: archive[run][: count // 2] for run, count in manifest["runs"].items()}
    with path.open("wb") as file:
        np.savez(file, **halves)
    runs = {run[::-1]: count for run, count in manifest["runs"].items()}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(
            "manifest.json", json.dumps(manifest | {"phenokit": "0.0.1", "runs": runs})
        )


def test_another_releases_runs_are_known_by_their_rows(path, computed):
    with pk.options(checkpoint=path):
        expected = anova(), anova(seed=2)
    as_another_release_prepared_them(path)
    computed.clear()
    with pk.options(checkpoint=path):
        assert_array_equal((anova(), anova(seed=2), anova()), (*expected, expected[0]))
    assert sum(map(len, computed)) == 100
    assert rows_kept(path) == [100, 100]


@pytest.mark.parametrize("other", [{"seed": 5}, {"blocks": "a"}, {"type": 2}, {"n": 49}])
def test_another_releases_run_with_other_settings_is_refused(path, other):
    with pk.options(checkpoint=path):
        anova()
    as_another_release_prepared_them(path)
    with pytest.raises(pk.InputError, match="other data or settings"), pk.options(checkpoint=path):
        anova(**other)


def test_another_releases_networks_count_only_if_all_are_ours(path):
    def strength(traits):
        return pk.bootstrap_network(traits, replicates=40).edges["strength"]

    traits = np.random.default_rng(1).normal(size=(200, 3)).cumsum(axis=1)
    with pk.options(checkpoint=path):
        expected = strength(traits)
    as_another_release_prepared_them(path)
    with pytest.raises(pk.InputError, match="other data"), pk.options(checkpoint=path):
        strength(traits[::-1].cumsum(axis=0))
    with pk.options(checkpoint=path):
        assert_array_equal(strength(traits), expected)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)


def hide_a_pickle(path):
    with np.load(path) as archive:
        manifest = archive["manifest.json"]
    with path.open("wb") as file:
        np.savez(file, **dict.fromkeys(json.loads(manifest)["runs"], np.array([print])))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("manifest.json", manifest)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: rewrite(path, version=2), "format version 2"),
        (from_a_release_with_other_numbers, r"phenokit 0\.0\.1"),
        (lambda path: rewrite(path, runs=3), "not a checkpoint"),
        (lambda path: path.write_text("id,sex\na,F\n"), "not a checkpoint"),
        (lambda path: np.savez(path, mine=np.ones(3)), "not a checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
        (flip_a_bit, "damaged"),
        (hide_a_pickle, "damaged"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_kept(path, spoil, message):
    with pk.options(checkpoint=path):
        anova()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(pk.InputError, match=message), pk.options(checkpoint=path):
        anova()
    assert path.read_bytes() == before


def test_an_empty_file_is_a_new_checkpoint_and_a_bad_place_fails_at_once(path):
    path.touch()
    with pk.options(checkpoint=path):
        anova()
    assert rows_kept(path) == [100]
    for place in (path.parent, path.parent / "absent" / "run.npz", 3):
        with pytest.raises(pk.InputError), pk.options(checkpoint=place):
            pass


def test_a_fingerprint_follows_values_and_nothing_else():
    matrix, word = np.arange(6.0).reshape(2, 3), "a" * 20
    assert fingerprint([matrix, matrix, word, word]) == fingerprint(
        [matrix, np.asfortranarray(matrix), word, "".join(list(word))]
    )
    others = [matrix, matrix.reshape(3, 2), matrix.view(np.int64), matrix.astype(object), -matrix]
    assert len(set(map(fingerprint, others))) == len(others)


def test_the_command_keeps_a_checkpoint(tmp_path, monkeypatch, capsys, computed):
    def run(*options):
        with pytest.raises(SystemExit) as exit:
            main(["anova", "--data", "table.csv", "--formula", "x ~ a", *options])
        return exit.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text(
        "x,a\n" + "".join(f"{i * i % 7},{'FM'[i % 2]}\n" for i in range(9)), "utf-8"
    )
    assert run("--checkpoint", "run.npz") == run("--checkpoint", "run.npz") == run()
    assert sum(map(len, computed)) == 2000, "one run of flips, and one of permutations"
    assert "other data or settings" in run("--checkpoint", "run.npz", "--seed", "4")[2]
    assert "overwritten" in run("--checkpoint", "table.csv")[2]
