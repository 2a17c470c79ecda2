"""Imports point down the layers of docs/architecture.md."""

import ast
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON, CORE = ROOT / "python" / "phenokit", ROOT / "rust" / "core" / "src"
ROWS = re.findall(
    r"^\| (?:Front|Methods|Foundations) \| (.*) \|$",
    (ROOT / "docs" / "architecture.md").read_text("utf-8"),
    re.MULTILINE,
)
DEPTH = {name: depth for depth, row in enumerate(ROWS) for name in re.findall(r"`(\w+)`", row)}
ENTRY_POINTS = {"__init__", "lib"}


def files_by_subject(folder, suffix):
    for path in sorted(folder.rglob(f"*{suffix}")):
        if (subject := path.relative_to(folder).parts[0].removesuffix(suffix)) not in ENTRY_POINTS:
            yield subject, path


def imported(node, on_call=False):
    """Each subject that a piece of Python imports, and whether only inside a function."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "imports are absolute"
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            package, subject, *_ = f"{prefix}{alias.name}.".split(".")
            if package == "phenokit" and subject != "_core":
                # The package itself, and its public names, are what the front is built on.
                yield subject if subject in DEPTH else "__init__", on_call
    for child in ast.iter_child_nodes(node):
        yield from imported(child, on_call or isinstance(node, ast.FunctionDef))


def python_imports():
    for subject, path in files_by_subject(PYTHON, ".py"):
        for target, on_call in imported(ast.parse(path.read_text("utf-8"))):
            yield path, subject, target, on_call


def rust_imports():
    for subject, path in files_by_subject(CORE, ".rs"):
        for used in re.findall(r"\bcrate::(\{[^;]*|\w+)", path.read_text("utf-8")):
            for target in set(re.findall(r"(?:^|[{ ])(\w+)", used)) & set(DEPTH):
                yield path, subject, target, False


@pytest.mark.parametrize(("folder", "suffix"), [(PYTHON, ".py"), (CORE, ".rs")])
def test_every_subject_is_on_the_map(folder, suffix):
    assert {subject for subject, _ in files_by_subject(folder, suffix)} <= set(DEPTH)


@pytest.mark.parametrize("imports", [python_imports, rust_imports])
def test_imports_point_down(imports):
    upward = [
        f"{path.relative_to(ROOT)} imports {target}"
        for path, subject, target, on_call in imports()
        if DEPTH.get(target, 0) < DEPTH[subject] and not (target == "plot" and on_call)
    ]
    assert upward == []


@pytest.mark.parametrize("imports", [python_imports, rust_imports])
def test_subjects_load_without_cycles(imports):
    sorter = TopologicalSorter()
    for _, subject, target, on_call in imports():
        if target != subject and not on_call:
            sorter.add(subject, target)
    assert "runtime" in list(sorter.static_order())


def test_the_core_knows_no_python():
    assert not re.search("pyo3|numpy", (CORE.parent / "Cargo.toml").read_text("utf-8"))


EACH_NAME_FIRST = """
import sys, phenokit

for name in sorted(set(phenokit.__all__) - {"GenDA", "MultiDA"}):
    for module in [m for m in sys.modules if m.startswith("phenokit") and "_core" not in m]:
        del sys.modules[module]
    getattr(__import__("phenokit"), name)
print(*{"pandas", "scipy", "matplotlib", "sklearn", "polars", "dask"} & set(sys.modules))
"""


def test_any_public_name_can_be_the_first_and_loads_no_heavy_library(tmp_path):
    compiling_once = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    command = [sys.executable, "-c", EACH_NAME_FIRST]
    assert subprocess.check_output(command, env=os.environ | compiling_once).split() == []
