"""Covariation among traits, and comparisons of effects."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import Section, Study, fresh_permutations

MODULES = np.repeat([0, 1, 2], 4)


def _traits(
    rng: np.random.Generator, n: int, within: float, between: float, tree: Any = None
) -> Any:
    rate = np.where(MODULES[:, None] == MODULES, within, between)
    np.fill_diagonal(rate, 1)
    if tree is None:
        return rng.normal(size=(n, len(rate))) @ np.linalg.cholesky(rate).T
    return tree.simulate(rate=rate, seed=int(rng.integers(2**31)))


def traits(
    shape: str | None, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> Any:
    tree = shape and pk.simulate_tree(32, shape, seed=int(rng.integers(2**31)))
    given: dict[str, Any] = {"tree": tree, "permutations": draws}
    blocks = _traits(rng, 32, 0.5, 0.3 * effect, tree)
    modular = _traits(rng, 32, 0.2 + 0.3 * effect, 0.2, tree)
    x, y = (blocks.iloc[:, :4], blocks.iloc[:, 4:]) if tree else np.split(blocks, [4], axis=1)
    return {
        "PLS": pk.pls(x, y, **given).p,
        "Integration of traits": pk.integration(blocks, MODULES, **given).p,
        "Modularity of traits": pk.modularity(modular, MODULES, **given).p,
    }


def comparisons(
    between: float, like_r: bool, rng: np.random.Generator, effect: bool, _: Any
) -> Any:
    samples = [_traits(rng, 50, 0.6, between + shift) for shift in (0, 0.3 * effect)]
    results = {}
    if not like_r:
        results["Compare Vrel"] = pk.compare_effects(*map(pk.eigenvalue_variance, samples))
    for test in (pk.integration,) if like_r else (pk.integration, pk.modularity):
        draws = [replace(fresh_permutations(rng), like_r=like_r) for _ in samples]
        found = [test(x, MODULES, permutations=d) for x, d in zip(samples, draws, strict=True)]
        results[f"Compare {test.__name__}"] = pk.compare_effects(found)
    return {name: result.table["p"].item() for name, result in results.items()}


SECTION = Section(
    "Covariation of traits",
    """
Twelve traits lie in three modules. On a tree they evolve by Brownian motion. A comparison has two
samples of 50 from one population, with correlation 0.6 within modules; for power, the correlation
between modules is 0.3 higher in the second. Once modules are integrated, Z varies by more than
geomorph's comparison assumes.
""",
    [
        Study("32 specimens", partial(traits, None)),
        *(
            Study(f"32 tips, {s} tree", partial(traits, s))
            for s in ("balanced", "ladder", "random")
        ),
        *(
            Study(f"correlation {r} between modules", partial(comparisons, r, False))
            for r in (0.0, 0.25)
        ),
        Study("correlation 0.25, `like_r=True`", partial(comparisons, 0.25, True), valid=False),
    ],
)
