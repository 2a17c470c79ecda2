"""Contrasts among marginal means: their adjustments, and groups that are all zeros."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import NULL_SETS, Section, markdown_table, replicate

ADJUSTMENTS = ("holm", "tukey", "bonferroni")
SPARSE = {
    "`glm`, Poisson": (pk.glm, "y ~ g + x", "poisson"),
    "`glm`, binary": (pk.glm, "y ~ g + x", "binomial"),
    "`glm`, negative binomial": (pk.glm, "y ~ g + x", "negative_binomial"),
    "`glmm`, Poisson, four sites a group": (pk.glmm, "y ~ g + x + (1 | site)", "poisson"),
    "`gam`, Poisson": (pk.gam, "y ~ g + s(x, k=5)", "poisson"),
}
TREATED = {
    "`glm` of `log(y)`, transformed back": (pk.glm, "log(y) ~ g + x", "gaussian"),
    "`glm`, with sites nested in groups": (pk.glm, "log(y) ~ g / C(site) + x", "gaussian"),
    "`glm`, negative binomial": (pk.glm, "y ~ g + x", "negative_binomial"),
    "`lmm`, three sites a group": (pk.lmm, "log(y) ~ g + x + (1 | site)", "gaussian"),
    "`glmm`, Poisson, three sites a group": (pk.glmm, "y ~ g + x + (1 | site)", "poisson"),
    "`gam`, Poisson": (pk.gam, "y ~ g + s(x, k=5)", "poisson"),
}


def _covers(table: Any, truth: Any) -> Any:
    return ~((table["lower"] > truth) | (table["upper"] < truth)).to_numpy()


def pairs(means: tuple[float, ...], rng: np.random.Generator) -> list[bool]:
    """For each adjustment: whether a true null is rejected, and whether all limits cover."""
    group = np.repeat(np.arange(len(means)), 8)
    fit = pk.glm("y ~ C(g)", {"g": group, "y": rng.normal(np.array(means)[group])})
    truth = np.subtract.outer(means, means)[np.triu_indices(len(means), 1)]
    found = []
    for adjust in ADJUSTMENTS:
        table = fit.contrasts("g", adjust=adjust).table  # type: ignore[arg-type]
        found += [(table["p_adjusted"][truth == 0] <= 0.05).any(), _covers(table, truth).all()]
    return found


def treated(name: str, rng: np.random.Generator) -> list[float]:
    model, formula, family = TREATED[name]
    x, site = rng.uniform(-1, 1, 72), np.arange(72) // 6
    mean = 6 * np.exp(0.4 * x + rng.normal(0, 0.4, 12)[site] * ("|" in formula))
    is_logged = family == "gaussian"
    if is_logged:
        y = rng.lognormal(np.log(mean), 0.5)
    else:
        y = rng.poisson(mean * (1 if family == "poisson" else rng.gamma(2, 0.5, 72)))
    data = {"y": y, "x": x, "g": np.repeat(list("abcd"), 18), "site": site}
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        fit = model(formula, data, *[family] * (not is_logged))
    table = fit.marginal_means(
        "g", at={"x": 0}, back_transform=is_logged, letters=True, adjust="tukey"
    ).table
    return [(table["letters"] != "a").any(), _covers(table, 6).mean()]


def sparse(name: str, rng: np.random.Generator) -> list[bool]:
    """Groups a and b expect 2.4 events each, and c expects 8."""
    model, formula, family = SPARSE[name]
    x, site = rng.uniform(-1, 1, 48), np.arange(48) // 4
    level = np.log(np.repeat([0.15, 0.15, 0.5], 16))
    mean = np.exp(level + 0.4 * x + rng.normal(0, 0.4, 12)[site] * ("site" in formula))
    if family == "binomial":
        y = rng.binomial(1, mean / (1 + mean))
    else:
        y = rng.poisson(mean * (1 if family == "poisson" else rng.gamma(2, 0.5, 48)))
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        fit = model(
            formula, {"y": y, "x": x, "g": np.repeat(list("abc"), 16), "site": site}, family
        )
        table = fit.contrasts("g", adjust="none").table
        means = fit.marginal_means("g", at={"x": 0}, scale="link").table
    return [
        not y[:16].any() or not y[16:32].any(),
        table.loc["a - b", "p"] <= 0.05,
        _covers(table, level[0] - level[-1])[1],
        _covers(means, level[0])[0],
    ]


def _row(name: str, trial: Any) -> list[str]:
    rates = np.mean(replicate(trial, f"effects: {name}", NULL_SETS), axis=0)
    return [name, *(f"{rate:.1%}" for rate in rates)]


def rates() -> str:
    settings = {"All equal": (0,) * 6, "Three and three, 1.5 SD apart": (0, 0, 0, 1.5, 1.5, 1.5)}
    settings["Steps of 1 SD, one tie"] = (0, 0, 1, 2, 3, 4)
    header = [f"{x.title()}: {y}" for x in ADJUSTMENTS for y in ("any false", "all covered")]
    adjusted = [_row(name, partial(pairs, means)) for name, means in settings.items()]
    columns = ["Model", "a or b all zeros", "a - b rejected", "a - c covered", "Mean of a covered"]
    return "\n\n".join(
        [
            f"Each row is of {NULL_SETS:,} sets. All pairs of six Gaussian groups of eight:",
            markdown_table(["Means", *header], adjusted),
            "Four equal groups of 18 rows, with Tukey's letters:",
            markdown_table(
                ["Model", "Letters differ", "Means covered"],
                [_row(name, partial(treated, name)) for name in TREATED],
            ),
            "Three groups of 16 rows, of which a and b expect 2.4 events and c expects 8. Tests "
            "and 95% limits are unadjusted; a contrast that is NaN neither rejects nor misses.",
            markdown_table(columns, [_row(name, partial(sparse, name)) for name in SPARSE]),
        ]
    )


SECTION = Section(
    "Marginal means and contrasts", "The methods are in [effects.md](effects.md).", [], rates
)
