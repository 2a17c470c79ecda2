"""The tests of smooths, the coverage of their bands, and the prediction of unobserved species."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk
from phenokit.additive import significance
from scipy.stats import chi2

from validation.harness import Section, Study, markdown_table, replicate

PHYLO = 'y ~ s(time, k=10) + te(step, species, bs=["mrf", "mrf"], k=[8, "full"])'
EXCHANGEABLE = 'y ~ s(time, k=10) + s(time, species, bs="fs", k=8)'
SHARED = 'y ~ s(time, bs="cr", k=6)'
SETS = 200


def _fit(formula: str, data: Any, family: str = "gaussian", **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return pk.gam(formula, data, family, **options)


def _data(rng: np.random.Generator, family: str, effect: float) -> dict[str, Any]:
    x, z, g = rng.random(200), rng.random(200), np.arange(200) % 20
    eta = np.sin(6 * x) + effect * (np.cos(2 * np.pi * z) + rng.normal(size=20)[g])
    means = {"gaussian": eta, "poisson": np.exp(eta), "binomial": 1 / (1 + np.exp(-eta))}
    draws = {"gaussian": rng.normal, "poisson": rng.poisson, "binomial": partial(rng.binomial, 1)}
    return {"x": x, "z": z, "g": g, "mean": means[family], "y": draws[family](means[family])}


def smooths(
    family: str, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    data = _data(rng, family, 0.4 * effect)
    p = _fit('y ~ s(x, bs="cr") + s(z, bs="cr") + s(g, bs="re")', data, family).smooths["p"]
    return {"gam: a spline": p["s(z)"], "gam: a random effect": p["s(g)"]}


def basis(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data = _data(rng, "gaussian", 0)
    data["y"] += 0.8 * effect * np.sin(50 * data["x"])
    return {
        "gam: basis size": _fit('y ~ s(x, bs="cr")', data).check_basis(draws).table["p"].iloc[0]
    }


def _tensor(rng: np.random.Generator, effect: bool) -> tuple[Any, Any]:
    seed = int(rng.integers(2**31))
    tree = pk.simulate_tree(20, seed=seed)
    processes = {"shared": (1, 3), "heritable": (1.0 * effect, 5)}
    data = pk.simulate_trends(tree, 10, noise=1, seed=seed, **processes)
    return _fit(f'{SHARED} + te(time, species, k=[4, "full"])', data, tree=tree), data


def tensor(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    estimation = _tensor(rng, effect)[0]._estimation
    # The test of large smooths, on one that is small enough to repeat.
    near = significance.by_moments(
        estimation, estimation.layout.parts[-1], estimation.freedoms[-1, 0]
    )
    exact = significance.smooth_tests(estimation)[-1]
    return {"gam: a tensor on a tree": exact.p, "gam: the same, by two moments": near.p}


def ratio(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    fit, data = _tensor(rng, effect)
    return {
        "gam: the same, by REML ratio": chi2.sf(
            2 * (_fit(SHARED, data).criterion - fit.criterion), 1
        )
    }


def _bands(family: str, rng: np.random.Generator) -> list[float]:
    data = _data(rng, family, 0.4)
    fit = _fit('y ~ s(x) + s(z) + s(g, bs="re")', data, family)
    bands = [fit.predict(se=True, unconditional=x) for x in (False, True)]
    return [((x["lower"] <= data["mean"]) & (data["mean"] <= x["upper"])).mean() for x in bands]


def _species(rng: np.random.Generator) -> list[float]:
    seed = int(rng.integers(2**31))
    tree, hidden = pk.simulate_tree(12, seed=seed), ["t3", "t7"]
    data = pk.simulate_trends(tree, unobserved=hidden, forecast=5, seed=seed)
    fit = _fit(PHYLO, data, penalties={"step": pk.random_walk(range(1, 51)), "species": tree})
    rows = data[data["species"].isin(hidden)]
    scores = [fit.score(rows, truth="truth", unconditional=x) for x in (False, True)]
    share = scores[0].crps / _fit(EXCHANGEABLE, data).score(rows, truth="truth").crps
    return [scores[0].coverage, scores[1].coverage, share]


def coverage() -> str:
    found = {
        f"Two splines and a random effect, {family}": replicate(
            partial(_bands, family), f"bands {family}", SETS
        )
        for family in ("gaussian", "poisson", "binomial")
    }
    found["Two unobserved species of 12"] = species = replicate(_species, "species", SETS)
    rows = [
        [name, *(f"{x:.1%}" for x in np.mean(values, axis=0)[:2])] for name, values in found.items()
    ]
    ratios = np.array(species)[:, 2]
    return (
        f"The share of true means inside their 95% bands, over {SETS} data sets:\n\n"
        + markdown_table(["Model", "Default", "`unconditional=True`"], rows)
        + "\n\nThe species' trends come from `simulate_trends` on random trees. On the unobserved "
        f"ones, the tree's CRPS is {np.median(ratios):.2f} of an `fs` smooth's at the median, and "
        f"lower in {(ratios < 1).mean():.0%} of the data sets."
    )


SECTION = Section(
    "Additive models",
    "Each data set has 200 rows, and a true smooth beside the ones that are tested. The P values\n"
    "of `.smooths` assume that the smoothness is known. For a tensor on a tree, that doubles the\n"
    "false positives; the [ratio of REML likelihoods](gam.md#fitting) does not assume it.",
    [
        *(Study(f"gam, {x}", partial(smooths, x)) for x in ("gaussian", "poisson", "binomial")),
        Study("gam, 20 species, `s(time) + te()`", tensor, valid=False),
        Study("gam, 20 species, with and without `te()`", ratio),
        Study("gam, one spline", basis),
    ],
    coverage,
)
