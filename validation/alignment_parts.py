"""Parts of one alignment, and modules after sliding by bending energy."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation import geomorph, shapes
from validation.harness import R_SETS, Section, Study, markdown_table, replicate
from validation.shapes import Scenario

_ANGLES = np.linspace(0, np.pi, 20)
ARCH = np.column_stack([3 * np.cos(_ANGLES), np.sin(_ANGLES)])
_U, _V = (
    axis.ravel()
    for axis in np.meshgrid(np.linspace(-2, 2, 6), np.linspace(-1, 1, 4), indexing="ij")
)
DOME = np.column_stack([_U, _V, -0.15 * _U**2 - 0.3 * _V**2])
SLIDING: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
    "a curve of 20 points": (ARCH, {"curves": np.arange(18)[:, None] + np.arange(3)}),
    "a surface of 24 points": (DOME, {"surfaces": (np.abs(_U) < 2) | (np.abs(_V) < 1)}),
}


def _sides(case: Scenario) -> np.ndarray:
    """A cut along the long axis, across which superimposition induces most covariance."""
    return shapes.template(case.shape, False)[0][:, 1] > 0


def parts(case: Scenario, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    aligned, _ = case.sample(rng, "integrated" if effect else None)
    first, second = (np.flatnonzero(_sides(case) == side) for side in (0, 1))
    blocks = {
        "PLS of two halves": (aligned[:, first], aligned[:, second]),
        "PLS of two quarters, as arrays": (
            aligned.coords[:, first[::2]],
            aligned.coords[:, second[::2]],
        ),
    }
    return {name: pk.pls(*pair, permutations=draws).p for name, pair in blocks.items()}


def few(case: Scenario, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    coords = case.sample(rng, "integrated" if effect else None)[0].coords
    x, y = coords[:, [0, 3, 6]], coords[:, [8, 11, 14]]
    blocks: dict[str, Any] = {"PLS of two sets of three landmarks": (x, y)}
    # Separate shapes are tested for independence, which spatially correlated noise breaks.
    if case.noise is shapes.isotropic:
        blocks["PLS of the same, each aligned on its own"] = (pk.gpa(x), pk.gpa(y))
    return {name: pk.pls(*pair, permutations=draws).p for name, pair in blocks.items()}


def scores(case: Scenario, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    aligned, _ = case.sample(rng, "integrated" if effect else None)
    halves = [aligned[:, np.flatnonzero(_sides(case) == side)] for side in (0, 1)]
    x, y = (pk.pca(half).scores for half in halves)
    blocks = {
        "PLS of three components of each half": (x.iloc[:, :3], y.iloc[:, :3]),
        "PLS of the first component of each half": (x["PC1"], y["PC1"]),
        "PLS of two halves, as flat columns": [h.coords.reshape(case.n, -1) for h in halves],
    }
    return {name: pk.pls(*pair, permutations=draws).p for name, pair in blocks.items()}


def slid(name: str, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    shape, sliding = SLIDING[name]
    modules, results = (shape[:, 0] > 0).astype(int), {}
    for test, factors in ((pk.modularity, modules), (pk.integration, 0 * modules)):
        if effect or not results:
            moves = rng.normal(size=(40, 2))[:, factors, None] * rng.normal(size=shape.shape)
            noise = rng.normal(size=moves.shape) + 0.8 * effect * moves
            aligned = pk.gpa(shape + 0.02 * noise, **sliding)
            null = None if draws.like_r else pk.spatial_null(aligned)
        results[f"{test.__name__.capitalize()} after sliding"] = test(
            aligned, modules, null=null, permutations=draws
        ).p
    return results


CASES = [Scenario("ellipse", noise) for noise in (shapes.isotropic, shapes.exponential)]
_QUIET = "iter = iter, print.progress = FALSE"
_HALVES = "A[modules == 0, , ], A[modules == 1, , ]"
R_TESTS = {
    "`two.b.pls` of halves": f"two.b.pls({_HALVES}, {_QUIET})$P.value",
    "`modularity.test`": f"modularity.test(A, modules, opt.rot = FALSE, {_QUIET})$P.value",
}


def _aligned(case: Scenario | str, rng: np.random.Generator) -> dict[str, Any]:
    if isinstance(case, Scenario):
        aligned, modules = case.sample(rng)[0], _sides(case)
    else:
        shape, sliding = SLIDING[case]
        aligned = pk.gpa(shape + rng.normal(0, 0.02, (40, *shape.shape)), **sliding)
        modules = shape[:, 0] > 0
    return {"A": np.moveaxis(aligned.coords, 0, 2), "modules": modules}


def classical() -> str:
    rows = []
    for case in [*CASES, *SLIDING]:
        sets = replicate(partial(_aligned, case), str(case), geomorph.SETS)
        rows.append([str(case), *geomorph.rejections(sets, R_TESTS).values()])
    table = markdown_table(["Scenario", *R_TESTS], rows)
    return f"False positives of geomorph itself, in {geomorph.SETS} data sets:\n\n{table}"


SECTION = Section(
    "Parts of one alignment",
    f"""The ellipse and its noise are those of the modules of landmarks; it is cut into its upper
and lower half, and a quarter is every other landmark of a half. On the curve and the surface, 40
specimens have isotropic noise, and all points but the ends or corners slide by bending energy.
For power, a factor with random loadings moves each half (modularity) or the whole
(integration and PLS). R's columns are from `like_r=True`, which shuffles as geomorph does, on
{R_SETS} null data sets.""",
    [
        *(Study(str(case), partial(parts, case)) for case in CASES),
        *(Study(str(case), partial(trial, case)) for trial in (few, scores) for case in CASES),
        *(Study(name, partial(slid, name)) for name in SLIDING),
    ],
    classical,
    beside_r=True,
)
