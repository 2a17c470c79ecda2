"""Disparity, fluctuating asymmetry and measurement error, where specimens scatter unequally."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import LEVEL, Section, Study, fresh_permutations, markdown_table, replicate

ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
ELLIPSE = np.column_stack([np.cos(ANGLES), 0.6 * np.sin(ANGLES)])
PAIRS = [(j, 12 - j) for j in range(1, 6)]
RANKS = np.arange(1, 21)
SPECTRA = {
    "even": np.ones(20),
    "1/j": 1 / RANKS,
    "1/j²": 1 / RANKS**2,
    "one axis": np.where(RANKS == 1, 76, 1),
}
SETS_AS_IN_R = 300
Sample = Callable[[np.random.Generator, bool], dict[str, Any]]


def traits(
    sizes: tuple[int, int], spectra: tuple[str, str], skewed: bool, rng: Any, effect: bool
) -> dict[str, Any]:
    """Two groups with the same total variance, shared among 20 axes as `spectra` say."""
    group = np.repeat([0, 1], sizes)
    variances = np.array([SPECTRA[name] / SPECTRA[name].sum() for name in spectra])
    variances[0] *= 1.3**2 if effect else 1
    noise = (rng.exponential if skewed else rng.normal)(size=(len(group), 20))
    return {"y": (noise - skewed) * np.sqrt(variances)[group], "g": group.astype(str)}


def fossils(method: str, alike: bool, rng: Any, effect: bool) -> dict[str, Any]:
    """15 of 50 specimens lack three landmarks: at random, or all the same, variable ones."""
    group = np.repeat([0, 1], (15, 35))
    noise = rng.normal(0, 0.03, (50, 12, 2))
    if alike:
        noise[:, :3] *= 2
        noise += rng.normal(0, 0.03, (50, 1, 1)) * ELLIPSE[:, ::-1]
    noise[:15] *= 1.25 if effect else 1
    coords = ELLIPSE + noise
    coords[:15, 6, 0] -= 0.15 * alike
    for specimen in coords[:15]:
        specimen[np.arange(3) if alike else rng.choice(12, 3, replace=False)] = np.nan
    return {"y": pk.gpa(pk.estimate_missing(coords, method)), "g": group.astype(str)}


def disparity(sample: Sample, rng: Any, effect: bool, draws: Any) -> dict[str, float]:
    fit = pk.lm("y ~ g", sample(rng, effect))
    return {"`disparity`": fit.disparity("g", draws).table["p"].iloc[0]}


def digitised(kind: str, spread: float, rng: Any, effect: bool) -> dict[str, Any]:
    """20 individuals, each measured twice with an error whose log SD has this `spread`."""
    sides = 2 if kind == "matching" else 1
    who, side, _ = np.indices((20, sides, 2)).reshape(3, -1)
    own = rng.normal(0, 0.03, (20, 12, 2))
    if kind == "object":
        own = (own + own[:, -np.arange(12)] * [1, -1]) / 2
    asymmetry = rng.normal(0, 0.004 * effect, (20, sides, 12, 2)) + rng.normal(
        0, 0.005, (sides, 12, 2)
    )
    error = rng.normal(0, 0.01, (len(who), 12, 2)) * rng.lognormal(0, spread, 20)[who, None, None]
    coords = (ELLIPSE + own[who] + asymmetry[who, side] + error)[..., ::-1]
    return {"x": coords, "subjects": who} | ({"side": side} if sides == 2 else {"pairs": PAIRS})


def fluctuating(kind: str, spread: float, rng: Any, effect: bool, draws: Any) -> dict[str, float]:
    table = pk.symmetry(**digitised(kind, spread, rng, effect), permutations=draws).table
    return {"`symmetry`, fluctuating": table.loc["individual:side", "p"]}


def repeats(rng: Any, effect: bool) -> dict[str, Any]:
    """20 subjects in two sessions. Errors differ among subjects, and are larger in a group of 5."""
    who, session = np.indices((20, 2)).reshape(2, -1)
    group = (who < 5).astype(int)
    sds = rng.lognormal(0, 0.7, 20)[who] * (1 + group)
    y = rng.normal(size=(40, 20)) * sds[:, None] / np.sqrt(RANKS)
    y += effect * (rng.normal(0, 0.4, (20, 20))[who] + (session * (0.15 + 0.8 * group))[:, None])
    return {"x": y, "subjects": who, "replicates": session, "groups": group}


def measurement(rng: Any, effect: bool, draws: Any) -> dict[str, float]:
    p = pk.measurement_error(**repeats(rng, effect), permutations=draws).table["p"].iloc[:3]
    return {f"`measurement_error`, {term.lower()}": value for term, value in p.items()}


DISPARITIES: dict[str, Sample] = {
    **{
        f"{sizes[0]} v {sizes[1]}, variances {' v '.join(spectra)}{', skewed' * skewed}": partial(
            traits, sizes, spectra, skewed
        )
        for sizes, spectra, skewed in [
            ((10, 40), ("1/j", "1/j"), False),
            ((10, 40), ("1/j²", "1/j"), False),
            ((10, 40), ("1/j", "1/j²"), False),
            ((10, 40), ("one axis", "even"), False),
            ((20, 20), ("1/j²", "even"), False),
            ((5, 25), ("1/j²", "1/j"), False),
            ((10, 40), ("1/j²", "1/j"), True),
        ]
    },
    **{
        f"estimated by {method}, {'the same' if alike else 'random'} landmarks": partial(
            fossils, method, alike
        )
        for method in ("spline", "regression")
        for alike in (False, True)
    },
}
STUDIES = [
    *(Study(name, partial(disparity, sample)) for name, sample in DISPARITIES.items()),
    *(
        Study(f"{kind}, {errors} errors", partial(fluctuating, kind, spread))
        for kind in ("matching", "object")
        for errors, spread in (("equal", 0.0), ("unequal", 0.7))
    ),
    Study("unequal errors", measurement),
]


def as_in_r(study: Study, rng: Any) -> Any:
    return study.trial(rng, False, replace(fresh_permutations(rng), like_r=True))


def beside_r() -> str:
    rows = []
    for study in STUDIES:
        results = replicate(partial(as_in_r, study), study.scenario, SETS_AS_IN_R)
        for test in results[0]:
            rate = np.mean([p[test] <= LEVEL for p in results])
            rows.append([test, study.scenario, f"{rate:.1%}"])
    heading = (
        f"With geomorph's and RRPP's permutations (`like_r=True`), on {SETS_AS_IN_R} data sets:"
    )
    return f"{heading}\n\n{markdown_table(['Test', 'Scenario', 'False positives'], rows)}"


SECTION = Section(
    "Unequal scatter",
    """
For `disparity`, two groups have the same total variance, shared differently among 20 axes; the
effect multiplies the first group's SD by 1.3. In the other scenarios 15 of 50 specimens lack 3 of
12 landmarks, at random or always the three most variable; the effect is a factor of 1.25. For
`symmetry` and `measurement_error`, 20 individuals are measured twice, with errors whose SDs are
equal or log-normal.
""",
    STUDIES,
    beside_r,
)
