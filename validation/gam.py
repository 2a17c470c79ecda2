"""The tests of smooths, the coverage of their bands, and the prediction of unobserved species."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk
from scipy.special import expit

from validation.harness import NULL_SETS, Section, Study, markdown_table, replicate

PHYLO = 's(time, k=10) + te(step, species, bs=["mrf", "mrf"], k=[8, "full"])'
SPLINE = 's(time, k=10) + te(time, species, k=[8, "full"])'
EXCHANGEABLE = 's(time, k=10) + s(time, species, bs="fs", k=8)'
FEWER_SETS = 200
FAMILIES = ("gaussian", "poisson", "binomial")

Bands = dict[str, tuple[Any, Any]]
"""By name, the bands of some rows and their true values, on the scale of the link."""


def _fit(terms: str, data: Any, family: str = "gaussian", **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return pk.gam(f"y ~ {terms}", data, family, **options)


def _responses(rng: np.random.Generator, family: str, eta: Any) -> Any:
    if family == "gaussian":
        return rng.normal(eta)
    if family == "binomial":
        return rng.binomial(1, expit(eta))
    return rng.poisson(np.exp(eta) * (1 if family == "poisson" else rng.gamma(3, 1 / 3, len(eta))))


def _data(rng: np.random.Generator, family: str, effect: float) -> dict[str, Any]:
    x, z, g = rng.random(200), rng.random(200), np.arange(200) % 20
    eta = np.sin(6 * x) + effect * (np.cos(2 * np.pi * z) + rng.normal(size=20)[g])
    return {"x": x, "z": z, "g": g, "eta": eta, "y": _responses(rng, family, eta)}


def smooths(
    family: str, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    data = _data(rng, family, 0.4 * effect)
    terms = 's(x, bs="cr") + s(z, bs="cr") + s(g, bs="re")'
    p = _fit(terms, data, family, like_r=draws.like_r).smooths["p"]
    return {"gam: a spline": p["s(z)"], "gam: a random effect": p["s(g)"]}


def several(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data = _data(rng, "gaussian", 0)
    data["f"] = data["g"] % 5
    waves = np.sin(5 * data["x"] + 1.3 * data["f"]) + np.sin(5 * data["z"]) * (1.5 - data["x"])
    data["y"] += effect * (0.45 * waves + 0.6 * np.sin(5 * data["z"]) * np.cos(3 * data["x"]))
    terms = {
        "`fs`": ('s(x, C(f), bs="fs", k=5, xt="cr")', False),
        "`sz`": ('s(x, C(f), bs="sz", k=5, xt="cr")', False),
        "`ti`": ('s(z, bs="cr") + ti(x, z)', False),
        "a spline under `select=True`": ('s(z, bs="cr")', True),
    }
    fit = partial(_fit, data=data, like_r=draws.like_r)
    return {
        f"gam: {name}": fit(f's(x, bs="cr") + {term}', select=select).smooths["p"].iloc[-1]
        for name, (term, select) in terms.items()
    }


def few_groups(
    family: str, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    x, g = rng.random(90), np.arange(90) % 6
    eta = 0.5 + np.sin(6 * x) + rng.normal(0, 0.7, 6)[g] + 2 * effect * (g % 2)
    data = {"x": x, "g": g, "t": g % 2, "y": _responses(rng, family, eta)}
    fit = partial(_fit, data=data, family=family, like_r=draws.like_r)
    return {
        f"gam: a treatment of six groups in {name}": fit(f't + s(x, bs="cr") + {term}').coef.p["t"]
        for name, term in (("`re`", 's(g, bs="re")'), ("a random term", "(1 | g)"))
    }


def basis(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    data = _data(rng, "gaussian", 0)
    data["y"] += 0.8 * effect * np.sin(50 * data["x"])
    return {"gam: basis size": _fit('s(x, bs="cr")', data).check_basis(draws).table["p"].iloc[0]}


def tensor(
    family: str, margin: str, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    tree = pk.simulate_tree(12, seed=int(rng.integers(2**31)))
    processes = {"shared": (1, 3), "heritable": (1.0 * effect, 5)}
    data = pk.simulate_trends(tree, 12, seed=int(rng.integers(2**31)), **processes)
    data["y"] = _responses(rng, family, data["truth"] + 0.5)
    terms = f's(time, bs="cr", k=6) + te(step, species, bs=["{margin}", "mrf"], k=[5, "full"])'
    walk = {"step": pk.random_walk(range(1, 13))} if margin == "mrf" else {}
    fit = _fit(terms, data, family, tree=tree, penalties=walk, like_r=draws.like_r)
    return {"gam: a tensor on a tree": fit.smooths["p"].iloc[-1]}


def _splines(family: str, group: str, like_r: bool, rng: np.random.Generator) -> Bands:
    data = _data(rng, family, 0.4)
    fit = _fit(f"s(x) + s(z) + {group}", data, family, like_r=like_r)
    return {"fitted rows": (fit.predict(se=True, scale="link"), data["eta"])}


def _typical(group: str, like_r: bool, rng: np.random.Generator) -> Bands:
    x, g = rng.random(120), np.arange(120) % 12
    data = {"x": x, "g": g, "y": rng.normal(np.sin(6 * x) + rng.normal(size=12)[g])}
    at = np.array([0.2, 0.5, 0.8])
    means = _fit(f"s(x) + {group}", data, like_r=like_r).marginal_means("x", at={"x": at}).table
    return {"marginal means": (means.set_axis(["fit", *means.columns[1:]], axis=1), np.sin(6 * at))}


def _trends(rng: np.random.Generator, species: int) -> tuple[Any, pk.Tree, Any]:
    tree = pk.simulate_tree(species, seed=int(rng.integers(2**31)))
    hidden = list(rng.choice(tree.tips, 2, replace=False))
    data = pk.simulate_trends(tree, unobserved=hidden, forecast=5, seed=int(rng.integers(2**31)))
    return data, tree, data["species"].isin(hidden)


def _penalties(terms: str, tree: pk.Tree) -> dict[str, Any]:
    walk = {"step": pk.random_walk(range(1, 51))} if terms == PHYLO else {}
    return {} if terms == EXCHANGEABLE else walk | {"species": tree}


def _species(terms: str, count: int, family: str, like_r: bool, rng: np.random.Generator) -> Bands:
    data, tree, unseen = _trends(rng, count)
    if family != "gaussian":
        data["truth"] += 1
        data["y"] = np.where(data["y"].isna(), np.nan, _responses(rng, family, data["truth"]))
    fit = _fit(terms, data, family, penalties=_penalties(terms, tree), like_r=like_r)
    bands, later = fit.predict(se=True, scale="link"), data["time"] > 45
    rows = {"fitted rows": ~unseen & ~later, "forecasts": ~unseen & later}
    rows["unobserved species"] = unseen
    return {name: (bands[own], data["truth"][own]) for name, own in rows.items()}


def _series(like_r: bool, rng: np.random.Generator) -> Bands:
    data = _trends(rng, 3)[0].groupby("species").filter(lambda rows: rows["y"].count() > 0)
    bands, later = _fit("s(time)", data, like_r=like_r).predict(se=True), data["time"] > 45
    return {"forecasts": (bands[later.to_numpy()], data["truth"][later])}


def _measures(bands: Callable[..., Bands], like_r: bool, rng: np.random.Generator) -> Any:
    """The coverage, the mean variance and the mean squared error."""
    return {
        name: [
            np.mean((x["lower"].to_numpy() <= truth) & (truth <= x["upper"].to_numpy())),
            np.mean(x["se"] ** 2),
            np.mean((x["fit"].to_numpy() - truth) ** 2),
        ]
        for name, (x, truth) in bands(like_r, rng).items()
    }


def _share_of_crps(rng: np.random.Generator) -> float:
    data, tree, unseen = _trends(rng, 12)
    fits = (_fit(x, data, penalties=_penalties(x, tree)) for x in (PHYLO, EXCHANGEABLE))
    ours, rival = (fit.score(data[unseen], truth="truth").crps for fit in fits)
    return float(ours / rival)


BANDS: dict[str, Callable[..., Bands]] = {
    **{f"Two splines and `re`, {x}": partial(_splines, x, 's(g, bs="re")') for x in FAMILIES},
    "Two splines and a random term, binomial": partial(_splines, "binomial", "(1 | g)"),
    "A spline and `re`, 12 groups": partial(_typical, 's(g, bs="re")'),
    **{f"Walk × tree, {x} species": partial(_species, PHYLO, x, "gaussian") for x in (7, 12, 36)},
    "Walk × tree, 12 species, poisson": partial(_species, PHYLO, 12, "poisson"),
    "Spline × tree, 12 species": partial(_species, SPLINE, 12, "gaussian"),
    "`fs`, 12 species": partial(_species, EXCHANGEABLE, 12, "gaussian"),
    "`s(time)`, one species": _series,
}


def coverage() -> str:
    rows = []
    for name, bands in BANDS.items():
        ours, of_r = (
            replicate(partial(_measures, bands, like_r), f"bands {name}", sets)
            for like_r, sets in ((False, NULL_SETS), (True, FEWER_SETS))
        )
        for part in ours[0]:
            (covered, variance, error), (in_r, *_) = (
                np.mean([x[part] for x in found], axis=0) for found in (ours, of_r)
            )
            rows.append(
                [name, part, f"{covered:.1%}", f"{(variance / error) ** 0.5:.2f}", f"{in_r:.1%}"]
            )
            print(*rows[-1], sep=" | ", flush=True)
    ratios = np.array(replicate(_share_of_crps, "species", FEWER_SETS))
    return (
        f"The share of true means inside their 95% bands, over {NULL_SETS:,} data sets, and over "
        f"{FEWER_SETS} with `like_r=True`. The width is the root mean square of `se` over that of "
        "the true error.\n\n"
        + markdown_table(["Model", "Rows", "Coverage", "Width", "R's coverage"], rows)
        + "\n\nThe species' trends come from `simulate_trends` on random trees, at 45 times. Five "
        "more times are forecast, and two species are unobserved. On those two of 12, the tree's "
        f"CRPS is {np.median(ratios):.2f} of an `fs` smooth's at the median, and lower in "
        f"{(ratios < 1).mean():.0%} of {FEWER_SETS} data sets."
    )


TENSORS = [(x, "mrf") for x in ("gaussian", "poisson", "negative_binomial")] + [("gaussian", "cr")]
SECTION = Section(
    "Additive models",
    "Each data set has a true smooth beside the ones that are tested, and 200 rows, or 12 species\n"
    "at 12 times. R's columns are from `like_r=True`.",
    [
        *(Study(f"gam, {x}", partial(smooths, x)) for x in FAMILIES),
        *(Study(f"gam, {x}, `{bs}` in time", partial(tensor, x, bs)) for x, bs in TENSORS),
        *(Study(f"gam, {x}, 90 rows", partial(few_groups, x)) for x in FAMILIES),
        Study("gam, several penalties", several),
        Study("gam, one spline", basis),
    ],
    coverage,
    beside_r=True,
)
