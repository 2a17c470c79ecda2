"""Level and power of the tests on linear models, and the choice among models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import Section, Study, fresh_permutations, markdown_table, replicate


@dataclass(frozen=True)
class Scenario:
    """Three groups crossed with two sexes, and a covariate."""

    sizes: tuple[int, ...] = (16, 16, 16)
    variables: int = 8
    slope: float = 0.0
    heavy_tails: bool = False
    correlated_rows: bool = False
    weighted: bool = False

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        # Many variables of equal variance are the hardest case: they show any bias most sharply.
        spread = 1 / np.sqrt(np.arange(1, 9)) if self.variables == 8 else self.variables**-0.25
        errors = rng.normal(size=(rows, self.variables)) * spread
        return errors / np.sqrt(rng.chisquare(3, (rows, 1))) if self.heavy_tails else errors


SCENARIOS = {
    "balanced": Scenario(),
    "unbalanced (6, 12, 36)": Scenario(sizes=(6, 12, 36)),
    "strong covariate that differs by group": Scenario(slope=3.0),
    "heavy tails (t₃)": Scenario(heavy_tails=True),
    "48 specimens, 120 variables": Scenario(variables=120),
    "`cov=`": Scenario(correlated_rows=True),
    "`weights=`": Scenario(weighted=True),
}


def _draw(scenario: Scenario, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    """Data without any effect but the covariate's, and the arguments that describe their errors."""
    group = np.repeat(np.arange(3), scenario.sizes)
    n, errors = len(group), {}
    y, x = scenario.noise(rng, n), rng.normal(size=n) + group * bool(scenario.slope)
    if scenario.correlated_rows:
        place = rng.permutation(n)
        errors = {"cov": 0.8 ** np.abs(place[:, None] - place)}
        y = np.linalg.cholesky(errors["cov"]) @ y
    if scenario.weighted:
        errors = {"weights": rng.uniform(0.2, 1, n) * (1 + 2 * group)}
        y = y / np.sqrt(errors["weights"])[:, None]
    labels = {"group": np.array(list("abc"))[group], "sex": np.array(list("FM"))[np.arange(n) % 2]}
    return {"y": y + scenario.slope * x[:, None] + 10, "x": x, **labels}, errors


def _shift(rng: np.random.Generator, variables: int, length: float) -> np.ndarray:
    direction = rng.normal(size=variables)
    return length * direction / np.linalg.norm(direction)


def questions(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    data, errors = _draw(scenario, rng)
    b, male = (data["group"] == "b")[:, None], (data["sex"] == "M")[:, None]
    shift, x = _shift(rng, scenario.variables, 1.8) * effect, data["x"][:, None]
    others = _shift(rng, scenario.variables, 2.0)

    def fit(formula: str, added: Any) -> Any:
        return pk.lm(formula, data | {"y": data["y"] + added}, **errors)

    means, slopes = fit("y ~ x + group", b * shift), fit("y ~ x * group", (b * shift + others) * x)
    factorial = fit("y ~ x + group * sex", male * (others + b * 1.5 * shift) + b * others[::-1])
    centred = data["y"] - 10 - scenario.slope * x
    spread = fit("y ~ x + group", b * centred * 0.6 * effect + b * others)
    paths = factorial.trajectories("group", "sex", permutations=draws).table["p_adjusted"]
    comparison = pk.compare_models(fit("y ~ x", b * shift), means, permutations=draws)

    def least(result: Any) -> float:
        return result.table["p_adjusted"].min()

    return {
        "`anova`, type I": means.anova(1, draws).table.loc["group", "p"],
        "`anova`, type II, interaction": factorial.anova(2, draws).table.loc["group:sex", "p"],
        "`anova`, type III": fit("y ~ x + group * sex", b * shift)
        .anova(3, draws)
        .table.loc["group", "p"],
        "`manova`, Pillai": means.manova(1, draws).table.loc["group", "p"],
        "`manova`, Roy": means.manova(1, draws, statistic="roy").table.loc["group", "p"],
        "`test_coefficients`": means.test_coefficients("groupb", 0, draws).table["p"].iloc[0],
        "`test_coefficients`, Mahalanobis": means.test_coefficients(
            "groupb", 0, draws, statistic="mahalanobis"
        )
        .table["p"]
        .iloc[0],
        "`pairwise` means, any pair": least(means.pairwise("group", permutations=draws)),
        **{
            f"`pairwise` slopes, {name}, any pair": least(
                slopes.pairwise("group", None, draws, slopes="x", statistic=name)
            )
            for name in ("distance", "angle", "length")
        },
        "`disparity`, any pair": least(spread.disparity("group", draws)),
        "`trajectories`, size, any pair": paths["size"].min(),
        "`trajectories`, direction, any pair": paths["direction"].min(),
        "`allometry`, separate slopes": slopes.allometry(permutations=draws).table.loc[
            "separate slopes", "p"
        ],
        "`compare_models`, nested": comparison.nested["p"].iloc[1],
    }


def paths(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    data, errors = _draw(replace(scenario, variables=4 * max(2, scenario.variables // 4)), rng)
    points = np.zeros((len(data["x"]), 4, data["y"].shape[1] // 4))
    points[:, :, 0], points[:, 1, 1] = [0, 3, 6, 9], 1 + 1.2 * effect * (data["group"] == "b")
    fit = pk.lm("y ~ x + group", data | {"y": data["y"].reshape(points.shape) + points}, **errors)
    table = fit.trajectories("group", permutations=draws).table
    return {"`trajectories`, shape, any pair": table.loc["shape", "p_adjusted"].min()}


def nested(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    """Five families a treatment, which differ among themselves; each has several rows."""
    treatment = np.repeat(np.arange(3), 5)
    members = np.array(scenario.sizes)[treatment] // 4 + 1
    family = np.repeat(np.arange(15), members)
    x, time = rng.normal(size=len(family)), np.concatenate([np.arange(m) % 2 for m in members])
    y = (
        scenario.noise(rng, 15)[family]
        + scenario.noise(rng, len(family))
        + scenario.slope * x[:, None]
    )
    y += effect * np.outer(treatment[family] == 1, _shift(rng, scenario.variables, 3))
    y += effect * np.outer(time, _shift(rng, scenario.variables, 1))
    labels = {"treatment": treatment[family], "family": family, "time": time}
    data = {"y": y, "x": x, **{name: codes.astype(str) for name, codes in labels.items()}}
    fit, error = pk.lm("y ~ x + time + treatment/family", data), "treatment:family"
    repeated = (
        pk.lm("y ~ x + treatment * time", data, subjects="family")
        .anova(permutations=draws)
        .table["p"]
    )
    return {
        "`anova`, named error term": fit.anova(2, draws, error={"treatment": error}).table.loc[
            "treatment", "p"
        ],
        "`pairwise`, named error term": fit.pairwise("treatment", None, draws, error=error)
        .table["p_adjusted"]
        .min(),
        "`subjects=`, between": repeated["treatment"],
        "`subjects=`, within": repeated["time"],
    }


def before_levels(rng: np.random.Generator, effect: bool, draws: Any) -> dict[str, float]:
    """Sixty families of 1 to 4, after a covariate with which the noise grows."""
    family = np.repeat(np.arange(60), rng.integers(1, 5, 60))
    x = rng.lognormal(0, 0.5, (len(family), 1))
    y = x * (rng.standard_t(6, (len(family), 15)) + effect * _shift(rng, 15, 1.5))
    fit = pk.lm("y ~ x + family", {"y": y, "x": x[:, 0], "family": family.astype(str)})
    return {"`manova`, Pillai": fit.manova(1, draws).table.loc["x", "p"]}


def _skull(pairs: int) -> np.ndarray:
    right = np.random.default_rng(0).uniform([1, -5, -3], [4, 5, 3], (pairs, 3))
    return np.vstack([right, right * [-1, 1, 1], [[0, y, y % 3] for y in range(-6, 7, 3)]])


def repeats(
    scenario: Scenario, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    count, pairs = 12, max(3, scenario.variables // 8)
    skull, individual = _skull(pairs), np.repeat(np.arange(count), 2)
    partners = np.column_stack([np.arange(pairs), pairs + np.arange(pairs)])
    swap = np.r_[partners[:, 1], partners[:, 0], 2 * pairs : len(skull)]

    def noise(rows: int, scale: float) -> np.ndarray:
        tails = np.sqrt(rng.chisquare(3, (rows, 1, 1))) if scenario.heavy_tails else 1
        return rng.normal(0, 0.05 * scale, (rows, *skull.shape)) / tails

    def symmetric(rows: int, scale: float) -> np.ndarray:
        return (own := noise(rows, scale)) + own[:, swap] * [-1, 1, 1]

    def objects(variation: np.ndarray) -> Any:
        coords = skull + variation[individual] + noise(2 * count, 1)
        return pk.symmetry(coords, individual, pairs=partners, permutations=draws).table["p"]

    def matching(cells: np.ndarray) -> Any:
        coords = skull + np.repeat(cells, 2, axis=0) + noise(4 * count, 1)
        labels = {"subjects": np.repeat(individual, 2), "side": np.tile([0, 0, 1, 1], count)}
        return pk.symmetry(coords, **labels, permutations=draws).table["p"]

    second, group = np.tile([0, 1], count), individual % 2
    sided = effect * second[:, None, None] * noise(1, 0.6)
    wings = matching(noise(2 * count, 1) + effect * noise(count, 0.7)[individual] + sided)
    skulls = objects(noise(count, 1) + effect * (symmetric(count, 0.6) + noise(1, 0.6)))
    measured = (
        noise(count, 3)[individual] + noise(2 * count, 1) + sided * (1 + 2 * group[:, None, None])
    )
    error = pk.measurement_error(measured, individual, second, group, permutations=draws).table["p"]
    return {
        "`symmetry`, matching, individual": wings["individual"],
        "`symmetry`, matching, directional": wings["side"],
        "`symmetry`, matching, fluctuating": matching(
            noise(count, 3)[individual] + effect * noise(2 * count, 0.5)
        )["individual:side"],
        "`symmetry`, object, individual": skulls["individual"],
        "`symmetry`, object, directional": skulls["side"],
        "`symmetry`, object, fluctuating": objects(
            symmetric(count, 3) + effect * noise(count, 0.6)
        )["individual:side"],
        "`measurement_error`, systematic": error["Systematic error"],
        "`measurement_error`, by group": error["Systematic error:Groups"],
    }


def like_r(rng: np.random.Generator, effect: bool, draws: Any) -> dict[str, float]:
    data, _ = _draw(Scenario(sizes=(6, 12, 36), variables=120), rng)
    draws, b = replace(draws, like_r=True), (data["group"] == "b")[:, None]
    shifted = pk.lm(
        "y ~ x * sex + group", data | {"y": data["y"] + effect * b * _shift(rng, 120, 1.8)}
    )
    spread = pk.lm("y ~ group", data | {"y": data["y"] * (1 + 0.6 * effect * b)})
    tests = {
        "`pairwise` means, any pair": shifted.pairwise("group", "x * sex", draws),
        "`disparity`, any pair": spread.disparity("group", draws),
    }
    return {name: result.table["p_adjusted"].min() for name, result in tests.items()}


CANDIDATES = ("1", "x", "group", "x + group", "x * group", "x * group + sex")


def _choices(variables: int, truth: str, rng: np.random.Generator) -> list[bool]:
    data, _ = _draw(Scenario(sizes=(20, 20, 20), variables=variables), rng)
    b, x = (data["group"] == "b")[:, None], data["x"][:, None]
    parts = {"x": x * 0.8, "group": b * 1.6, "*": b * x * 1.6}
    data["y"] += sum(
        part * _shift(rng, variables, 1) for name, part in parts.items() if name in truth
    )
    fits = {name: pk.lm(f"y ~ {name}", data) for name in CANDIDATES}
    table = pk.compare_models(fits, permutations=fresh_permutations(rng, 199)).table
    return [
        table["aic"].idxmin() == truth,
        table["z"].idxmax() == truth,
        table["loglik"].idxmax() == truth,
    ]


def _covered(scenario: Scenario, rng: np.random.Generator) -> float:
    data, errors = _draw(scenario, rng)
    draws, new = fresh_permutations(rng, 499), {"x": [0.0], "group": ["a"]}
    result = pk.lm("y ~ x + group", data, **errors).predict(
        new, confidence=0.95, permutations=draws
    )
    return float(np.mean((result.lower.to_numpy() < 10) & (result.upper.to_numpy() > 10)))


def extra() -> str:
    choices = [
        [
            truth,
            str(variables),
            *(
                f"{rate:.0%}"
                for rate in np.mean(
                    replicate(partial(_choices, variables, truth), truth, 200), axis=0
                )
            ),
        ]
        for truth in ("1", "x", "x + group", "x * group")
        for variables in (1, 8, 120)
    ]
    coverage = [
        [name, f"{np.mean(replicate(partial(_covered, x), name, 500)):.1%}"]
        for name, x in SCENARIOS.items()
    ]
    return "\n\n".join(
        [
            "### Choosing a model",
            "How often each criterion of `compare_models` picks the true model, in 200 sets of "
            f"60 specimens. The candidates are {', '.join(f'`{name}`' for name in CANDIDATES)}.",
            markdown_table(
                ["True model", "Variables", "Lowest AIC", "Highest Z", "Highest likelihood"],
                [[f"`{row[0]}`", *row[1:]] for row in choices],
            ),
            "### Intervals of predictions",
            "How often the 95% interval of `predict` covers a group's true mean, in 500 data sets.",
            markdown_table(["Scenario", "Coverage"], coverage),
        ]
    )


def _studies(trial: Any, names: Any) -> list[Study]:
    return [Study(name, partial(trial, SCENARIOS[name])) for name in names]


NAMES = list(SCENARIOS)
SECTION = Section(
    "Linear models",
    "Unless a scenario says otherwise, there are three groups of 16 and 8 variables of unequal "
    "variance. Effects that are not under test are present and strong. For `any pair`, a rejection "
    "is an adjusted P ≤ 0.05 in any of the three pairs. Nested designs have 15 families, those of "
    "symmetry and measurement error 12 individuals measured twice; there, a scenario sets the "
    "sizes of the families, the tails and the number of variables. The `like_r` rows show why "
    "R's null distributions are not our defaults.",
    [
        *_studies(questions, NAMES[1:]),
        Study("SD proportional to a covariate, before 60 small families", before_levels),
        *_studies(paths, NAMES[1:5]),
        *_studies(nested, NAMES[1:5]),
        *_studies(repeats, [NAMES[0], *NAMES[3:5]]),
        Study("`like_r=True`; unbalanced, 120 variables", like_r, valid=False),
    ],
    extra,
)
