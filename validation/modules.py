"""The nulls of modularity and integration, on superimposed landmarks."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation import shapes
from validation.harness import (
    LEVEL,
    NULL_SETS,
    POWER_SETS,
    Section,
    Study,
    fresh_permutations,
    markdown_table,
    replicate,
)
from validation.shapes import Scenario

TESTS = {"modular": pk.modularity, "integrated": pk.integration}


def spatial(case: Scenario, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    results = {}
    for truth, test in TESTS.items():
        if effect or not results:
            aligned, tree = case.sample(rng, truth if effect else None)
            common = {"tree": tree, "null": pk.spatial_null(aligned, tree=tree)}
        for separate in (False, True):
            name = test.__name__.capitalize() + ", aligned separately" * separate
            found = test(aligned, case.labels, separate=separate, permutations=draws, **common)
            results[name] = found.p
    return results


def search(case: Scenario, rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> Any:
    aligned, _ = case.sample(rng, "modular" if effect else None)
    return {"Search for modules": pk.k_modules(aligned, 2, permutations=draws).p}


SHUFFLES = {
    "CR, shuffle": partial(pk.modularity, null="permutation"),
    "CR, separate, shuffle": partial(pk.modularity, null="permutation", separate=True),
    "PLS, shuffle": partial(pk.integration, null="permutation"),
    "PLS, separate, shuffle": partial(pk.integration, null="permutation", separate=True),
}
OTHERS = {
    "CR, geometric": partial(pk.modularity, null="geometric"),
    "PLS, geometric": partial(pk.integration, null="geometric"),
    "CR, self-similar": partial(pk.modularity, null="self_similar"),
    "PLS, self-similar": partial(pk.integration, null="self_similar"),
    "CR, contiguous": partial(pk.modularity, null="contiguous"),
}


def _rejected(
    tests: Any, case: Scenario, truth: str | None, rng: np.random.Generator
) -> list[bool]:
    aligned, tree = case.sample(rng, truth)
    given = {"tree": tree, "permutations": fresh_permutations(rng)}
    return [test(aligned, case.labels, **given).p <= LEVEL for test in tests.values()]


def _rates(tests: Any, cases: list[Scenario]) -> str:
    rows = []
    for case, truth in [*((case, None) for case in cases), *((cases[0], t) for t in TESTS)]:
        name, sets = (f"{case}, {truth}", POWER_SETS) if truth else (str(case), NULL_SETS)
        rejected = replicate(partial(_rejected, tests, case, truth), name, sets)
        rows.append([name, *(f"{rate:.1%}" for rate in np.mean(rejected, axis=0))])
    return markdown_table(["Scenario", *tests], rows)


def other_nulls() -> str:
    return "\n\n".join(
        [
            "Rejections by the classical shuffle. A modular or integrated row has an effect.",
            _rates(SHUFFLES, [PLAIN[0], PLAIN[1], PLAIN[5], *REAL[:1]]),
            "Rejections by the other nulls, each of which asks a narrower question.",
            _rates(OTHERS, [PLAIN[0], PLAIN[5]]),
        ]
    )


PLAIN = [Scenario("ellipse", noise) for noise in shapes.NOISES]
VARIED = [
    Scenario("ellipse", shapes.gaussian, 300),
    Scenario("helix", shapes.unequal_decay, 20, modules=3),
    Scenario("helix", shapes.gaussian),
    Scenario("ellipse", shapes.exponential, 32, tree="balanced"),
    Scenario("ellipse", shapes.unequal, 32, tree="ladder"),
    Scenario("ellipse", shapes.directed, 32, tree="random"),
]
REAL = [
    Scenario("plethodon", shapes.directed, 15),
    Scenario("plethodon", shapes.gaussian),
    Scenario("hummingbirds", shapes.isotropic, 40, "bending_energy"),
    Scenario("scallops", shapes.unequal, 30, "bending_energy"),
    Scenario("hummingbirds", shapes.exponential, 30, "bending_energy"),
    Scenario("hummingbirds", shapes.unequal, 30, "procrustes"),
    Scenario("scallops", shapes.exponential, 30),
] * shapes.REAL.exists()
_dense = partial(Scenario, n=40, share=0.1)
DENSE = [
    _dense("dome of 240", shapes.gaussian),
    _dense("dome of 240", shapes.faint),
    _dense("dome of 240", shapes.two_ranges, modules=4),
    _dense("dome of 240", shapes.unequal_decay),
    _dense("dome of 240", shapes.exponential, criterion="bending_energy"),
    _dense("curve of 150", shapes.decay_and_errors, criterion="procrustes"),
]

SECTION = Section(
    "Modules of landmarks",
    f"""
Noise without modules is added to a mean shape, the specimens go through `gpa`, and the shape is cut
into equal modules along its length. The tests use the spatial null. The ellipse (2D) and the helix
(3D) have 16 landmarks. The other shapes are the means of geomorph's data sets `plethodon` (12
landmarks), `hummingbirds` (25) and `scallops` (46, in 3D), whose rows appear only where those data
are at hand. Power is against a factor with random loadings for each module (modularity), or one for
the whole shape (integration), with {shapes.EFFECT_SHARE:.0%} of the variance.

The dome (240 landmarks in 3D) and the curve (150 in 2D) are dense enough for the composite
likelihood and the sparse factor, and their factors have only 10% of the variance. Where they slide,
all but 12 points of the dome do so, and all but every twentieth of the curve.
""",
    [
        *(Study(str(case), partial(spatial, case)) for case in [*PLAIN, *VARIED, *REAL, *DENSE]),
        *(Study(str(case), partial(search, case)) for case in (PLAIN[1], PLAIN[5])),
    ],
    other_nulls,
)
