"""Install phenokit in clean environments outside the checkout, and run the main job in each.

    python packaging/check_installs.py [wheel] [lowest] [sdist] [git]

`wheel` takes the newest dependencies, and `lowest` the oldest that pyproject.toml allows; both also
run the contract suite. `sdist` and `git` compile the core afresh, and `git` takes the last commit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUTES = ("wheel", "lowest", "sdist", "git")
TEST_TOOLS = ("pytest", "hypothesis", "polars")


def run(*command: str | Path, folder: Path) -> None:
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=clean | {"MPLBACKEND": "Agg"}, check=True)


def requirements(route: str, folder: Path) -> list[str]:
    """What to give pip."""
    if route == "git":
        return [f"git+{ROOT.as_uri()}"]
    if route == "sdist":
        run(sys.executable, "-m", "maturin", "sdist", "--out", folder / "dist", folder=ROOT)
        return [str(next((folder / "dist").iterdir()))]
    run("make", "wheel", f"WHEELS={folder / 'dist'}", folder=ROOT)
    (package,) = (folder / "dist").iterdir()
    if "-abi3-" not in package.name:
        sys.exit(f"{package.name} does not use the stable ABI")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [bound.replace(">=", "==") for bound in declared]
    return [str(package), *TEST_TOOLS, *(oldest if route == "lowest" else [])]


def check(route: str, folder: Path) -> None:
    venv.create(folder / "env", with_pip=True)
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip = [scripts / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*pip, *requirements(route, folder), folder=folder)
    shutil.copy(ROOT / "examples" / "main_job.py", folder)
    run(scripts / "python", "main_job.py", ".", folder=folder)
    job = ["skulls.tps", "--data", "specimens.csv", "--formula", "shape ~ log(size) * species"]
    run(scripts / "phenokit", "anova", *job, folder=folder)
    if route in ("wheel", "lowest"):
        run(scripts / "pytest", "--quiet", ROOT / "tests" / "contract", folder=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", default=ROUTES)
    for chosen in parser.parse_args().routes:
        if chosen not in ROUTES:
            parser.error(f"choose from {', '.join(ROUTES)}")
        with tempfile.TemporaryDirectory() as temporary:
            check(chosen, Path(temporary))
        print(f"{chosen}: installed and ran", flush=True)
