"""Imports point down the layers of docs/architecture.md."""

import ast
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON, CORE = ROOT / "python" / "phenokit", ROOT / "rust" / "core" / "src"
ROWS = re.findall(
    r"^\| (?:Front|Methods|Engine|Foundations) \| (.*) \|$",
    (ROOT / "docs" / "architecture.md").read_text("utf-8"),
    re.MULTILINE,
)
DEPTH = {name: depth for depth, row in enumerate(ROWS) for name in re.findall(r"`(\w+)`", row)}
ENTRY_POINTS = {"__init__", "lib"}


def files_by_subject(folder, suffix):
    for path in sorted(folder.rglob(f"*{suffix}")):
        if (subject := path.relative_to(folder).parts[0].removesuffix(suffix)) not in ENTRY_POINTS:
            yield subject, path


@cache
def parsed(path):
    return ast.parse(path.read_text("utf-8"))


def imported(path):
    """The dotted name of everything that a file imports from the package, in functions too."""
    for node in ast.walk(parsed(path)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *inside = f"{prefix}{alias.name}".split(".")
                if package == "phenokit" and inside[:1] != ["_core"]:
                    yield inside or ["__init__"]


def python_imports():
    for subject, path in files_by_subject(PYTHON, ".py"):
        for target, *_ in imported(path):
            # The package itself, and its public names, are what the front is built on.
            yield path, subject, target if target in DEPTH else "__init__"


def rust_imports():
    for subject, path in files_by_subject(CORE, ".rs"):
        for used in re.findall(r"\bcrate::(\{[^;]*|\w+)", path.read_text("utf-8")):
            for target in set(re.findall(r"(?:^|[{ ])(\w+)", used)) & set(DEPTH):
                yield path, subject, target


@pytest.mark.parametrize(("folder", "suffix"), [(PYTHON, ".py"), (CORE, ".rs")])
def test_every_subject_is_on_the_map(folder, suffix):
    assert {subject for subject, _ in files_by_subject(folder, suffix)} <= set(DEPTH)


@pytest.mark.parametrize("imports", [python_imports, rust_imports])
def test_imports_point_down(imports):
    upward = [
        f"{path.relative_to(ROOT)} imports {target}"
        for path, subject, target in imports()
        if DEPTH.get(target, 0) < DEPTH[subject]
    ]
    assert upward == []


@pytest.mark.parametrize("imports", [python_imports, rust_imports])
def test_no_import_circle_joins_subjects(imports):
    sorter = TopologicalSorter()
    for _, subject, target in imports():
        if target != subject:
            sorter.add(subject, target)
    assert "runtime" in list(sorter.static_order())


def face(subject):
    """The names that a subject offers to the others."""
    lines = parsed(PYTHON / subject / "__init__.pyi").body
    return {alias.name for line in lines for alias in line.names}


def test_subjects_import_only_each_others_faces():
    behind = [
        f"{path.relative_to(ROOT)} imports {'.'.join([target, *name])}"
        for subject, path in files_by_subject(PYTHON, ".py")
        for target, *name in imported(path)
        if target != subject
        and (PYTHON / target).is_dir()
        and not (len(name) == 1 and name[0] in face(target))
    ]
    assert behind == []


def test_every_result_class_is_exported():
    import phenokit

    for module in pkgutil.walk_packages(phenokit.__path__, "phenokit."):
        if ".cli" not in module.name:
            importlib.import_module(module.name)

    def kinds(base):
        for kind in base.__subclasses__():
            yield from (kind, *kinds(kind))

    own = {x for x in kinds(phenokit.Result) if re.match(r"phenokit\.(?!cli)", x.__module__)}
    hidden = [kind for kind in own if getattr(phenokit, kind.__name__, None) is not kind]
    # A base that only shares members is never what a user receives.
    assert [kind for kind in hidden if not kind.__subclasses__()] == []


def test_the_core_knows_no_python():
    assert not re.search("pyo3|numpy", (CORE.parent / "Cargo.toml").read_text("utf-8"))


EACH_NAME_FIRST = """
import sys, phenokit

for name in sorted(set(phenokit.__all__) - {"GenDA", "MultiDA", "FeatureRanking", "LatentSummary"}):
    for module in [m for m in sys.modules if m.startswith("phenokit") and "_core" not in m]:
        del sys.modules[module]
    getattr(__import__("phenokit"), name)
print(*{"pandas", "scipy", "matplotlib", "sklearn", "polars", "dask"} & set(sys.modules))
"""


def test_any_public_name_can_be_the_first_and_loads_no_heavy_library(tmp_path):
    compiling_once = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    command = [sys.executable, "-c", EACH_NAME_FIRST]
    assert subprocess.check_output(command, env=os.environ | compiling_once).split() == []


MODULES_OF_A_COMMAND = """
import atexit, sys
from phenokit.cli import run

atexit.register(lambda: print(*sys.modules, file=sys.stderr))
run()
"""


def test_a_command_imports_only_what_it_uses(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{i},{i * i % 7}\n" for i in range(20)))
    command = [sys.executable, "-c", MODULES_OF_A_COMMAND, "glm", tmp_path / "a.csv", "-f", "y~x"]
    loaded = set(subprocess.run(command, check=True, capture_output=True).stderr.decode().split())
    assert "phenokit.regression" in loaded
    unused = {"phenokit.shape", "phenokit.rrpp", "scipy.optimize", "scipy.stats", "matplotlib"}
    assert not loaded & {*unused, "sklearn", "numpy.f2py.f2py2e"}
