"""Nothing is overwritten, left stale or lost to a lock."""

import errno
import os
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
import runs
from capped import linux_only, run_capped
from phenokit.cli import main
from phenokit.io.folders import RECORD
from phenokit.runtime import distribute, paths

TABLE = pd.DataFrame({"mass": [1.5]})
SKULLS = pk.Landmarks(np.random.default_rng(0).normal(size=(3, 4, 3)), ["a", "b", "c"])
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))

    def run(*words):
        with pytest.raises(SystemExit) as ending:
            main(words)
        return ending.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("raw.csv", lambda path: pk.write_table(TABLE, path)),
        ("raw.xlsx", lambda path: pk.write_table(TABLE, path)),
        ("raw.tps", lambda path: pk.write_landmarks(SKULLS, path)),
        ("raw.ply", lambda path: pk.write_mesh(pk.Mesh(np.eye(3), [[0, 1, 2]]), path)),
        ("raw.nwk", lambda path: pk.write_tree(pk.simulate_tree(4), path)),
    ],
)
def test_a_write_protected_file_is_not_replaced(tmp_path, name, write):
    (path := tmp_path / name).write_bytes(b"original")
    path.chmod(0o444)
    with pytest.raises(pk.InputError, match="write-protected"):
        write(path)
    assert contents(tmp_path) == {name: b"original"}


@linux_only
def test_a_closed_folder_is_refused(tmp_path):
    code = """
    import ctypes
    os.mkdir("closed", 0)
    os.mkdir("shelf", 0o555)
    write, table = pk.write_table, pd.DataFrame({"mass": [1.5]})
    if os.getuid() == 0:  # Without its capabilities, root is bound by permissions as any owner is.
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    for folder in ("closed", "shelf"):
        print(raised(lambda: write(table, f"{folder}/table.csv"), pk.InputError))
        os.rmdir(folder)
    """
    assert run_capped(code, tmp_path).count("its folder is read-only") == 2


def test_a_command_refuses_a_protected_output_before_reading_anything(command, tmp_path):
    (tmp_path / "out.csv").touch(0o444)
    status, errors = command("glm", "absent.csv", "-f", "y ~ x", "-o", "out.csv")
    assert (status, "write-protected" in errors) == (1, True)


@posix_only
@pytest.mark.parametrize(
    "spelling", ["./in.tps", "sub/../in.tps", "~/in.tps", "soft.tps", "hard.tps", "here/in.tps"]
)
def test_an_input_is_not_overwritten_under_another_spelling(command, tmp_path, spelling):
    pk.write_landmarks(SKULLS, source := tmp_path / "in.tps")
    before = source.read_bytes()
    (tmp_path / "sub").mkdir()
    (tmp_path / "soft.tps").symlink_to(source)
    (tmp_path / "hard.tps").hardlink_to(source)
    (tmp_path / "here").symlink_to(tmp_path)
    for first, second in [("in.tps", spelling), (spelling, "in.tps")]:
        status, errors = command("gpa", first, "-o", second)
        assert (status, "would be overwritten" in errors) == (1, True)
    assert source.read_bytes() == before


def test_two_new_outputs_do_not_share_a_file(command, monkeypatch):
    monkeypatch.setattr(paths, "WINDOWS", True)
    words = ["anova", "-d", "in.csv", "-f", "y ~ x", "-o", "Out.csv", "--checkpoint", "~/out.CSV"]
    assert "would be overwritten" in command(*words)[1]


@pytest.mark.parametrize("source", ["set", "set/*.json", "~/set/a.mrk.json"])
def test_a_folder_of_inputs_is_not_overwritten(command, tmp_path, source):
    pk.write_landmarks(SKULLS, tmp_path / "set", "slicer")
    assert "would be overwritten" in command("convert", source, "-o", "./set/", "--to", "slicer")[1]


@posix_only
def test_a_link_and_a_device_are_written_through(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    (tmp_path / "void.csv").symlink_to(os.devnull)
    for name in ("link.csv", "void.csv"):
        pk.write_table(TABLE, tmp_path / name)
        assert (tmp_path / name).is_symlink()
    assert (tmp_path / "real.csv").read_bytes() == b"mass\n1.5\n"


@pytest.mark.parametrize("name", ["folder.csv", "a\0.csv", "x" * 300 + ".csv"], ids=len)
def test_an_impossible_path_is_an_input_error(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(pk.InputError):
        pk.write_table(TABLE, tmp_path / name)
    assert os.listdir(tmp_path) == ["folder.csv"]


def test_a_rewritten_folder_loses_dropped_specimens_and_nothing_else(tmp_path):
    pk.write_landmarks(SKULLS, tmp_path, "slicer")
    (tmp_path / "c.ply").write_bytes(b"a mesh")
    with pytest.warns(pk.DataWarning, match="'c.mrk.json' were removed"):
        pk.write_landmarks(SKULLS.drop("c"), tmp_path, "slicer")
    assert set(contents(tmp_path)) == {RECORD, "a.mrk.json", "b.mrk.json", "c.ply"}
    assert pk.read_landmarks(tmp_path).ids == ("a", "b")


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_bytes(file.read_bytes() + b"\n"),
        lambda file: file.rename(file.with_name("template.mrk.json")),
        lambda file: file.chmod(0o444),
        lambda file: file.with_name(RECORD).unlink(),
        lambda file: file.with_name(RECORD).write_bytes(b"[1"),
    ],
    ids=["edited", "the user's own", "protected", "no record", "damaged record"],
)
def test_a_specimen_that_may_be_the_users_work_stops_the_rewriting(tmp_path, change):
    pk.write_landmarks(SKULLS, tmp_path, "slicer")
    change(tmp_path / "c.mrk.json")
    before = contents(tmp_path)
    with pytest.raises(pk.InputError, match="also holds"):
        pk.write_landmarks(pk.Landmarks(2 * SKULLS.coords[:2], ["a", "b"]), tmp_path, "slicer")
    assert contents(tmp_path) == before


def test_a_second_batch_does_not_remove_the_first(tmp_path):
    pk.write_landmarks(SKULLS.drop("c"), tmp_path, "slicer")
    with pytest.raises(pk.InputError, match="To add a specimen"):
        pk.write_landmarks(SKULLS[["c"]], tmp_path, "slicer")
    pk.write_landmarks(SKULLS[["c"]], tmp_path / "c.mrk.json")
    assert pk.read_landmarks(tmp_path).ids == SKULLS.ids


def test_one_protected_specimen_leaves_the_whole_folder_as_it_was(tmp_path):
    pk.write_landmarks(SKULLS, tmp_path, "slicer")
    (tmp_path / "c.mrk.json").chmod(0o444)
    before = contents(tmp_path)
    with pytest.raises(pk.InputError, match="write-protected"):
        pk.write_landmarks(pk.Landmarks(2 * SKULLS.coords, SKULLS.ids), tmp_path, "slicer")
    assert contents(tmp_path) == before


def test_no_specimen_gets_a_name_that_windows_reserves(tmp_path):
    reserved, ordinary = ["COM1", "Aux", "con.left", "nul ", "LPT²"], ["COM10", "CONTROL", "a.aux"]
    landmarks = pk.Landmarks(np.ones((9, 1, 3)), [*reserved, *ordinary, "~$a"])
    with pytest.warns(pk.DataWarning, match="underscores"):
        pk.write_landmarks(landmarks, tmp_path, "slicer")
    stems = {path.name.removesuffix(".mrk.json") for path in tmp_path.glob("*.mrk.json")}
    assert stems == {*(f"_{name}" for name in landmarks.ids[:5]), *ordinary, "_$a"}


@pytest.mark.parametrize("ids", [["a", "A"], ["\xe9", "e\u0301"], ["a", "b" * 250]], ids=range(3))
def test_ids_that_cannot_name_distinct_files_are_refused(tmp_path, ids):
    with pytest.raises(pk.InputError):
        pk.write_landmarks(pk.Landmarks(SKULLS.coords[:2], ids), tmp_path, "slicer")
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", ["aux.csv", "Con.2.csv", "a?b.csv"])
def test_windows_refuses_its_reserved_names(tmp_path, monkeypatch, name):
    monkeypatch.setattr(paths, "WINDOWS", True)
    with pytest.raises(pk.InputError, match="Windows reserves"):
        pk.write_table(TABLE, tmp_path / name)


@pytest.fixture
def lock(monkeypatch):
    """Make a function fail some times, as it does on Windows while another program has the file."""

    def lock(times, name="os.replace"):
        module, _, function = name.partition(".")
        real, refusals = getattr(sys.modules[module], function), iter(range(times))

        def locked(path, *arguments, **options):
            if isinstance(path, os.PathLike) and next(refusals, None) is not None:
                raise PermissionError(errno.EACCES, "Access is denied")
            return real(path, *arguments, **options)

        monkeypatch.setattr(name, locked)

    return lock


def test_a_locked_file_is_waited_for_and_then_named(tmp_path, lock, monkeypatch):
    lock(3)
    pk.write_table(TABLE, tmp_path / "a.csv")
    monkeypatch.setattr(paths, "LOCK_SECONDS", 0)
    lock(1)
    with pytest.raises(pk.InputError, match="another program has it open"):
        pk.write_table(2 * TABLE, tmp_path / "a.csv")
    assert contents(tmp_path) == {"a.csv": b"mass\n1.5\n"}


@pytest.mark.parametrize(
    ("name", "times"),
    [("os.replace", 1), ("os.replace", 7), ("zipfile.ZipFile", 7), ("os.replace", 10**9)],
)
def test_a_locked_checkpoint_does_not_end_the_run(tmp_path, lock, monkeypatch, name, times):
    path, brief = tmp_path / "run.npz", times < 100
    if not brief:
        monkeypatch.setattr(paths, "LOCK_SECONDS", 0)
    with pk.options(checkpoint=path):
        distribute(runs.squares, 20)
    outcome = nullcontext() if brief else pytest.warns(pk.DataWarning, match="lacks the latest")
    with outcome, pk.options(checkpoint=path):
        distribute(runs.squares, 20)
        lock(times, name)
        rows = distribute(runs.squares, 100)
    monkeypatch.undo()
    assert np.array_equal(rows, runs.squares(0, 100))
    with np.load(path) as archive:
        kept = sorted(len(archive[run]) for run in archive if run != "manifest.json")
    assert kept == [20, 100][: 1 + brief]
    assert os.listdir(tmp_path) == ["run.npz"]
