"""The default tests of linear models, where the rows are not alike in dispersion or not normal."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import R_SETS, Section, Study, fresh_permutations, markdown_table, replicate


@dataclass(frozen=True)
class Scenario:
    """Groups and a log-normal size. The first group's SD is `sd` times the others'."""

    sizes: tuple[int, ...] = (10, 40)
    sd: float = 1.0
    variables: int = 20
    grows: bool = False
    skewed: bool = False
    steep: bool = False
    covariates: int = 0

    @property
    def groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def noise(self, rng: np.random.Generator, groups: np.ndarray, size: Any = 1.0) -> np.ndarray:
        shape, rank = (len(groups), self.variables), np.arange(1.0, self.variables + 1)
        # Many variables of equal variance show any bias most sharply.
        spread = rank**-0.5 if self.variables <= 20 else np.full(len(rank), len(rank) ** -0.25)
        first = self.sd * spread
        if self.steep:
            first = np.linalg.norm(spread) / np.linalg.norm(1 / rank) / rank
        errors = rng.exponential(size=shape) - 1 if self.skewed else rng.normal(size=shape)
        return errors * np.where(groups[:, None] == 0, first, spread) * (size if self.grows else 1)

    def shift(self, chosen: np.ndarray, length: float) -> np.ndarray:
        return np.outer(chosen, np.full(self.variables, length / np.sqrt(self.variables)))


SCENARIOS = {
    "10 v 40, SD × 1.5": Scenario(sd=1.5),
    "10 v 40, SD × 1.5, 120 variables": Scenario(sd=1.5, variables=120),
    "10, 20 and 40, SD × 2": Scenario((10, 20, 40), 2),
    "3 v 30, SD × 2": Scenario((3, 30), 2),
    "3 v 30, SD × 2, one variable": Scenario((3, 30), 2, 1),
    "3, 15 and 15, SD × 2": Scenario((3, 15, 15), 2),
    "10 v 40, SD ÷ 1.5": Scenario(sd=1 / 1.5),
    "5 v 25, SD × 1.5": Scenario((5, 25), 1.5),
    "10 v 40, SD × 3, eight more covariates": Scenario(sd=3, covariates=8),
    "10 v 40, one skewed variable": Scenario(variables=1, skewed=True),
    "10 v 40, covariances of unlike shape": Scenario(steep=True),
    "20 v 30, SD proportional to size": Scenario((20, 30), grows=True),
    "eight groups of 6, SD proportional to size": Scenario((6,) * 8, grows=True),
    "ten groups of 4, SD proportional to size": Scenario((4,) * 10, grows=True),
    "eight groups of 6, SD proportional to size, 120 variables": Scenario(
        (6,) * 8, variables=120, grows=True
    ),
}
WIDE_OR_TINY = (Scenario(sd=1.5, variables=120), Scenario((3, 30), 2))


def _least(result: Any) -> float:
    return result.table["p_adjusted"].min()


def means(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    groups = scenario.groups
    size = rng.lognormal(0, 0.5, (len(groups), 1))
    y = scenario.noise(rng, groups, size) + scenario.shift(groups == 0, 1.8 * effect)
    data = {"y": y + size, "size": size[:, 0], "group": groups.astype(str)}
    if scenario.covariates:
        data["size"] = np.hstack([size, rng.normal(size=(len(groups), scenario.covariates))])
    fit = pk.lm("y ~ size + group", data)
    tests = {
        "`anova`": fit.anova(2, draws),
        "`manova`, Pillai": fit.manova(2, draws),
        "`test_coefficients`": fit.test_coefficients("group1", 0, draws),
    }
    if len(scenario.sizes) > 2:
        tests["`manova`, Roy"] = fit.manova(2, draws, statistic="roy")
    found = {name: test.table["p"].filter(like="group").iloc[0] for name, test in tests.items()}
    return found | {"`pairwise`, any pair": _least(fit.pairwise("group", permutations=draws))}


def slopes(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    groups = scenario.groups
    size = rng.lognormal(0, 0.5, (len(groups), 1))
    y = scenario.noise(rng, groups, size) + scenario.shift(groups == 0, 2.0)
    data = {"size": size[:, 0], "group": groups.astype(str)}
    flat = pk.lm("y ~ size + group", data | {"y": y + effect * size * 0.25})
    own = scenario.shift(groups == 0, 2.5 * effect) * (-1) ** np.arange(scenario.variables)
    fit = pk.lm("y ~ size * group", data | {"y": y + size * (0.5 + own)})
    found = {
        "`allometry`, common slope": flat.allometry(permutations=draws).table["p"].iloc[0],
        "`allometry`, separate slopes": fit.allometry(permutations=draws).table["p"].iloc[1],
    }
    for name in ("angle", "length")[scenario.variables == 1 :]:
        pairs = fit.pairwise("group", None, draws, slopes="size", statistic=name)
        found[f"`pairwise` slopes, {name}"] = _least(pairs)
    return found


def paths(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    groups = np.repeat(scenario.groups, 3)
    stage = np.arange(len(groups)) % 3
    y = scenario.noise(rng, groups) + scenario.shift(groups == 0, 2.0) + scenario.shift(stage, 2.0)
    y[:, 0] += effect * (groups == 0) * np.array([0, 3, 1.5])[stage]
    data = {"y": y, "group": groups.astype(str), "stage": stage.astype(str)}
    table = pk.lm("y ~ group * stage", data).trajectories("group", "stage", None, draws).table
    names = ("size", "direction", "shape")[: 1 if scenario.variables == 1 else 3]
    return {f"`trajectories`, {name}": table.loc[name, "p_adjusted"].min() for name in names}


def units(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    """The groups are of subjects, each measured three times."""
    subject = np.repeat(np.arange(sum(scenario.sizes)), 3)
    groups, time = scenario.groups[subject], np.arange(len(subject)) % 3
    y = scenario.noise(rng, scenario.groups)[subject] + scenario.noise(rng, groups)
    y += scenario.shift((groups == 0) * (1 + time), 1.1 * effect)
    labels = {"group": groups, "time": time, "subject": subject}
    data = {"y": y, **{name: codes.astype(str) for name, codes in labels.items()}}
    repeated = pk.lm("y ~ group * time", data, subjects="subject").anova(2, draws).table["p"]
    nested = pk.lm("y ~ group / subject", data).anova(1, draws, error={"group": "group:subject"})
    return {
        "`subjects=`, between": repeated["group"],
        "`subjects=`, within": repeated["time"],
        "`subjects=`, interaction": repeated["group:time"],
        "`error=`": nested.table.loc["group", "p"],
    }


def shapes(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    groups, count = scenario.groups, scenario.variables // 2
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    moves = scenario.noise(rng, groups)
    moves[:, 3] += 1.8 * effect * (groups == 0)
    outline = np.column_stack([np.cos(angles), 0.6 * np.sin(angles)])
    aligned = pk.gpa(outline + 0.05 * moves.reshape(-1, count, 2))
    fit = pk.lm("shape ~ group", {"shape": aligned.coords, "group": groups.astype(str)})
    return {"`anova` after `gpa`": fit.anova(1, draws).table.loc["group", "p"]}


def distant(rng: np.random.Generator, effect: bool, draws: Any) -> dict[str, float]:
    groups = (scenario := Scenario((15, 15, 15))).groups
    y = scenario.noise(rng, groups)
    y[:, :2] += np.column_stack([10 * (groups == 2), 1.5 * effect * (groups == 1)])
    pairs = pk.lm("y ~ group", {"y": y, "group": groups.astype(str)}).pairwise("group", None, draws)
    return {"`pairwise`, the near pair": pairs.table["p"].iloc[0]}


def _means_p(method: str, scenario: Scenario, shift: float, rng: np.random.Generator) -> Any:
    groups = scenario.groups
    y = scenario.noise(rng, groups) + scenario.shift(groups == 0, shift)
    data, formula = {"y": y, "group": groups.astype(str)}, "y ~ group"
    if scenario.covariates:
        data["x"], formula = rng.normal(size=(len(y), scenario.covariates)), "y ~ x + group"
    test = getattr(pk.lm(formula, data), method)
    if method == "pairwise":
        return lambda **how: _least(test("group", **how))
    return lambda **how: test(**how).table["p"].filter(like="group").iloc[0]


def _slopes_p(scenario: Scenario, shift: float, rng: np.random.Generator) -> Any:
    groups = scenario.groups
    size = rng.lognormal(0, 0.5, len(groups))
    y = scenario.noise(rng, groups) + scenario.shift((groups == 0) * size, shift)
    fit = pk.lm("y ~ size * group", {"y": y, "size": size, "group": groups.astype(str)})
    return lambda **how: fit.allometry(**how).table["p"].iloc[1]


def _paths_p(scenario: Scenario, shift: float, rng: np.random.Generator) -> Any:
    groups = np.repeat(scenario.groups, 3)
    stage = np.arange(len(groups)) % 3
    y = scenario.noise(rng, groups) + scenario.shift(stage * (2 + shift * (groups == 0)), 1.0)
    data = {"y": y, "group": groups.astype(str), "stage": stage.astype(str)}
    test = partial(pk.lm("y ~ group * stage", data).trajectories, "group", "stage")
    return lambda **how: test(**how).table.loc["size", "p"].iloc[0]


_POWER_TESTS = {
    **{f"`{name}`": partial(_means_p, name) for name in ("anova", "manova", "pairwise")},
    "`allometry`, separate slopes": _slopes_p,
    "`trajectories`, size": _paths_p,
}
# Each shift gives the classical test a power of about 80%.
SHIFTS = {
    "`anova`": {
        Scenario((20, 20)): 0.78,
        Scenario((10, 40)): 0.85,
        Scenario((5, 25)): 1.2,
        Scenario((3, 30)): 1.5,
        Scenario((3, 15, 15)): 1.7,
        Scenario((20, 20), variables=1): 0.9,
        Scenario((10, 40), variables=1): 1.0,
        Scenario((5, 25), variables=1): 1.4,
        Scenario((3, 30), variables=1): 1.75,
    },
    "`manova`": {
        Scenario((20, 20)): 0.62,
        Scenario((10, 40)): 0.64,
        Scenario((10, 40), covariates=8): 0.75,
        Scenario((5, 25)): 1.22,
        Scenario((3, 30)): 1.35,
    },
    "`pairwise`": {Scenario((10, 20, 40)): 0.95, Scenario((3, 15, 15)): 1.6},
    "`allometry`, separate slopes": {Scenario((20, 20)): 1.5, Scenario((12, 40)): 1.6},
    "`trajectories`, size": {Scenario((10, 40)): 0.33, Scenario((5, 25)): 0.46},
}


def _found(test: str, scenario: Scenario, rng: np.random.Generator) -> list[bool]:
    draws = fresh_permutations(rng, 199)
    p = _POWER_TESTS[test](scenario, SHIFTS[test][scenario], rng)
    return [p(permutations=draws, equal_variance=equal) <= 0.05 for equal in (True, False)]


def power_lost() -> str:
    rows = []
    for test, shifts in SHIFTS.items():
        for scenario in shifts:
            sizes = " v ".join(map(str, scenario.sizes))
            sizes += f", {scenario.covariates} covariates" * bool(scenario.covariates)
            row = [test, sizes, str(scenario.variables)]
            found = replicate(partial(_found, test, scenario), " ".join(row), 1000)
            classical, default = 100 * np.mean(found, axis=0)
            rows.append(
                [*row, f"{classical:.1f}%", f"{default:.1f}%", f"{classical - default:.1f}"]
            )
    header = ["Test", "Groups", "Variables", "`equal_variance=True`", "Default", "Points lost"]
    return "\n\n".join(
        [
            "### Power when dispersions are equal",
            "Normal data whose first group is shifted: 1,000 sets, 199 draws. With two groups, "
            "`pairwise` and `test_coefficients` by default have the P of `anova`.",
            markdown_table(header, rows),
        ]
    )


def factorial(
    sizes: tuple[int, ...], rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    """Two factors of two levels, with a first cell whose SD is 2.5 times the others'."""
    cell = np.repeat(np.arange(4), sizes)[:, None]
    y = rng.normal(size=(len(cell), 20)) / np.sqrt(np.arange(1, 21)) * np.where(cell, 1, 2.5)
    data = {
        "y": y + 3 * (cell % 2) + effect * (cell == 3),
        "a": cell[:, 0] > 1,
        "b": cell[:, 0] % 2,
    }
    return {"`anova`, interaction": pk.lm("y ~ a * b", data).anova(2, draws).table["p"].iloc[2]}


def _studies(trial: Any, chosen: Any) -> list[Study]:
    return [Study(name, partial(trial, x)) for name, x in SCENARIOS.items() if chosen(x)]


SECTION = Section(
    "Unequal dispersion",
    "The first group's SD is the stated multiple of the others'. Unless a scenario says otherwise, "
    "there are 20 normal variables with variances 1/*j*. Skewed ones are exponential. Sizes count "
    "the specimens in each cell of a trajectory, and the subjects of `subjects=` and `error=`. "
    f"R's columns are from `like_r=True`, which draws RRPP's permutations from RRPP's nulls, on "
    f"{R_SETS} null data sets; with `subjects=` and `error=` they are our classical test's.",
    [
        *_studies(means, lambda x: len(x.sizes) <= 3),
        *_studies(slopes, lambda x: x.grows or x.skewed or (x.sd == 1.5 and min(x.sizes) > 5)),
        *_studies(paths, lambda x: x.skewed or x in WIDE_OR_TINY),
        *_studies(units, lambda x: x.skewed or x in WIDE_OR_TINY),
        *_studies(shapes, lambda x: x in WIDE_OR_TINY),
        *(
            Study(f"cells of {listing}, SD × 2.5", partial(factorial, sizes))
            for listing, sizes in {"4, 12, 20 and 8": (4, 12, 20, 8), "4 each": (4,) * 4}.items()
        ),
        Study("three groups of 15, one far away", distant),
    ],
    power_lost,
    beside_r=True,
)
