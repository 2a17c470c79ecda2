"""Limits of evolvabilities and of the similarities of covariance matrices, and their tests."""

from functools import cache, partial

import numpy as np
import pandas as pd
import phenokit as pk

from validation.derived import herd, quietly
from validation.genomics import relatives, short_run, simulate
from validation.harness import Section, markdown_table, replicate

SETS, SLOW_SETS = 1000, 300
Rates = dict[str, float]


@cache
def matrix(size: int, decay: float, turn: float = 0) -> np.ndarray:
    """Each eigenvalue is `decay` times the last. `turn` rotates the axes, by about that angle."""
    from scipy.linalg import expm

    rng = np.random.default_rng(size)
    axes, step = np.linalg.qr(rng.normal(size=(size, size)))[0], rng.normal(size=(size, size))
    axes = axes @ expm(turn * (step - step.T) / np.sqrt(2 * size))
    return axes * decay ** np.arange(size) @ axes.T


def normal(rng: np.random.Generator, covariance: np.ndarray, count: int) -> np.ndarray:
    values, axes = np.linalg.eigh(covariance)
    return rng.normal(size=(count, len(values))) @ (axes * np.sqrt(values.clip(0))).T


def sample(df: int, truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    return np.cov(normal(rng, truth, df + 1).T), df


def sampled(lines: int, truth: np.ndarray, rng: np.random.Generator) -> tuple:
    data, kinship, _ = simulate(rng, lines, truth / 2, np.eye(len(truth)) / 2, 0)
    return short_run(rng, data | {"y": data["y"] * 2**0.5}, kinship), None


def wide(design: str, truth: np.ndarray, rng: np.random.Generator) -> tuple:
    """The residual covariance is `noise`."""
    if design == "lines":
        line = np.arange(25).repeat(np.resize([3, 4, 5, 6, 7], 25))
        values, kinship = normal(rng, truth, 25)[line], None
    else:
        kinship, root = relatives(100) if design == "kinship" else herd()[::2]
        line = np.arange(len(root)) + (design == "pedigree")
        values = root @ normal(rng, truth, len(root))
    y = values + normal(rng, noise(len(truth)), len(line))
    return pk.gblup("y ~ 1", {"y": y, "line": line}, kinship, id="line"), None


def noise(size: int) -> np.ndarray:
    return 0.6 * matrix(size, 0.85, 0.5) + 0.01 * np.eye(size)


def inside(table: pd.DataFrame, truths: pd.Series) -> pd.Series:
    truths = truths.reindex(table.index)
    covered = (table["lower"] <= truths + 1e-9) & (truths - 1e-9 <= table["upper"])
    return covered.astype(float).where(table["estimate"].notna())


def evolving(source, truth: np.ndarray, components: int | None, rng: np.random.Generator) -> Rates:
    (given, df), gradient = source(truth, rng), rng.normal(size=len(truth))
    options = {"df": df, "draws": 99, "seed": int(rng.integers(2**31))}
    found = pk.evolvability(given, gradient, components=components, **options)
    if components:
        axes = found._estimate.basis
        truth, gradient = axes.T @ truth @ axes, gradient @ axes
    covered = inside(found.table, pk.evolvability(truth, gradient).table["estimate"])
    rates = {
        f"{'Mean' if x == 'mean' else 'Along β,'} `{name}`": v for (x, name), v in covered.items()
    }
    if isinstance(given, pk.WideGblup) and not components:
        total = np.trace(truth)
        truths = pd.Series(
            [total, total / (total + np.trace(noise(len(truth))))], given.parameters.index
        )
        rates |= {f"`{name}`": x for name, x in inside(given.parameters, truths).items()}
    return rates


def comparing(sources, truths, rng: np.random.Generator) -> Rates:
    given, dfs = zip(
        *(source(x, rng) for source, x in zip(sources, truths, strict=True)), strict=True
    )
    options = {"skewers": 500, "seed": int(rng.integers(2**31))}
    found = pk.compare_covariances(*given, df=dfs, draws=99, **options)
    if found.settings["components"]:
        axes = np.linalg.qr(found.relative_axes)[0]
        truths = [axes.T @ x @ axes for x in truths]
    true = pk.compare_covariances(*truths, **options)
    rates = {f"`{k}`": x for k, x in inside(found.table, true.table["estimate"]).dropna().items()}
    rates["Relative eigenvalues"] = inside(
        found.relative_eigenvalues, true.relative_eigenvalues["estimate"]
    ).mean()
    rates["Subspace eigenvalues"] = inside(found.subspace, true.subspace["estimate"]).mean()
    return rates | {f"P ≤ 0.05, `{k}`": float(p <= 0.05) for k, p in found.table["p"].items()}


LINES, KINSHIP, PEDIGREE = (partial(wide, x) for x in ("lines", "kinship", "pedigree"))
EVOLVING = {
    "6 traits, 20 df": (partial(sample, 20), matrix(6, 0.55), None, SLOW_SETS),
    "4 independent traits, 50 df": (partial(sample, 50), np.eye(4), None, SLOW_SETS),
    "30 traits, 20 df, 3 components": (partial(sample, 20), matrix(30, 0.7), 3, SLOW_SETS),
    "GBLUP, 3 traits": (partial(sampled, 150), matrix(3, 0.4), None, SLOW_SETS),
    "Wide, 25 lines": (LINES, matrix(60, 0.7), None, SETS),
    "Wide, kinship": (KINSHIP, matrix(120, 0.7), None, SLOW_SETS),
    "Wide, pedigree": (PEDIGREE, matrix(40, 0.7), None, SLOW_SETS),
    "Wide, 25 lines, 3 components": (LINES, matrix(60, 0.7), 3, 200),
}
UNEQUAL = partial(sample, 20), partial(sample, 60)
SAMPLED = partial(sampled, 150), partial(sampled, 300)
COMPARING = {
    "Equal, 20 and 60 df": (UNEQUAL, [matrix(6, 0.55)] * 2, SETS),
    "Equal, nearly round": (UNEQUAL, [matrix(6, 0.9)] * 2, SLOW_SETS),
    "Different, 20 and 60 df": (UNEQUAL, [matrix(6, 0.55), matrix(6, 0.55, 0.8)], SLOW_SETS),
    "Equal, GBLUP": (SAMPLED, [matrix(3, 0.4)] * 2, 200),
    "Different, GBLUP": (SAMPLED, [matrix(3, 0.4), 0.16 * matrix(3, 2.5)], 200),
    "Equal, wide": ((LINES, LINES), [matrix(60, 0.7)] * 2, SLOW_SETS),
    "Different, wide": ((LINES, LINES), [matrix(60, 0.7), matrix(60, 0.7, 0.8)], SLOW_SETS),
}


def rates(function, scenarios: dict[str, tuple]) -> str:
    columns = {}
    for name, (*arguments, sets) in scenarios.items():
        trial = partial(quietly, partial(function, *arguments))
        columns[name] = pd.DataFrame(replicate(trial, f"covariances {name}", sets)).mean()
    order = dict.fromkeys(x for own in columns.values() for x in own.index)
    table = pd.DataFrame(columns).loc[list(order)]
    rows = [[k, *("" if np.isnan(x) else f"{x:.1%}" for x in own)] for k, own in table.iterrows()]
    rows.append(["Data sets", *(f"{own[-1]:,}" for own in scenarios.values())])
    print(text := markdown_table(["Quantity", *scenarios], rows), flush=True)
    return text


def tables() -> str:
    return "\n\n".join(
        [
            "Coverage of the 95% limits of `evolvability`, with a random β, and of a `WideGblup`'s "
            "`parameters`.",
            rates(evolving, EVOLVING),
            "Coverage of the limits of `compare_covariances`, and the share of its tests that "
            "reject, with 99 draws. Different matrices have the same eigenvalues, on turned axes, "
            "or for GBLUP in reverse order. The GBLUPs have 150 and 300 lines, and the wide fits "
            "25 each.",
            rates(comparing, COMPARING),
        ]
    )


SECTION = Section(
    "Genetic covariances",
    "Each true eigenvalue is 0.55 of the last in a sample covariance, 0.4 in a GBLUP and 0.7 in a "
    "wide one. GBLUPs are Bayesian, with one chain of 400 draws of 150 lines. Wide fits have 60 "
    "variables for 25 lines of 3 to 7 records, 120 for a kinship of 100 lines, and 40 for a "
    "pedigree of 300. Within components, the truth is the true matrix along the chosen axes.",
    [],
    tables,
)
