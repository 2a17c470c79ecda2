"""GBLUP: calibration of the sampler, coverage of limits, and networks of breeding values."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from warnings import catch_warnings

import numpy as np
import pandas as pd
import phenokit as pk

from validation.calibration import BINS, DRAWS, rank_checks
from validation.harness import Section, markdown_table, replicate

SETS = 1000
GENETIC, RESIDUAL = np.array([[0.5, 0.25], [0.25, 0.5]]), np.array([[1, -0.3], [-0.3, 1]])
CHAIN = 0.5 * 0.6 ** np.abs(np.arange(3)[:, None] - np.arange(3))
ALGORITHMS = ("tabu", "hc", "mmhc", "rsmax2", "pc_stable", "exact")

Rates = dict[str, float]


@cache
def relatives(lines: int) -> tuple[np.ndarray, np.ndarray]:
    """The kinship of inbred lines in families of ten, and a root of it."""
    rng = np.random.default_rng(lines)
    markers = 2 * (rng.random((lines, 500)) < rng.beta(1, 1, (lines // 10, 500)).repeat(10, axis=0))
    kinship = pk.genomic_relationship(markers).to_numpy()
    spectrum, vectors = np.linalg.eigh(kinship)
    return kinship, vectors * np.sqrt(spectrum.clip(0))


def simulate(
    rng: np.random.Generator, lines: int, genetic: np.ndarray, residual: np.ndarray, gaps: float
) -> tuple[dict, np.ndarray, np.ndarray]:
    """The data, the kinship and the breeding values. With gaps, line 0 has no record at all."""
    (kinship, root), zeros = relatives(lines), np.zeros(len(genetic))
    truth, x = root @ rng.multivariate_normal(zeros, genetic, lines), rng.normal(size=lines)
    y = truth + rng.multivariate_normal(zeros, residual, lines) + x[:, None]
    y[rng.random(y.shape) < gaps] = np.nan
    y[: bool(gaps)] = np.nan
    return {"y": y, "x": x}, kinship, truth


def exchangeable(traits: int, variance: float, correlation: float) -> np.ndarray:
    return variance * np.where(np.eye(traits), 1, correlation)


def true_parameters(genetic: np.ndarray, *others: np.ndarray) -> Rates:
    """`others` are the residual covariance and any permanent one."""
    truths = {"heritability[0]": genetic[0, 0] / (genetic + sum(others))[0, 0]}
    for part, matrix in zip(("genetic", "residual", "permanent"), (genetic, *others), strict=False):
        truths[f"{part}_covariance[1,1]"] = matrix[1, 1]
        truths[f"{part}_correlation[0,1]"] = matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1])
    return truths


def covers(fit: pk.Gblup | pk.BayesianGblup, truths: Rates) -> Rates:
    """NaN where there is no estimate, as for the correlation of a variance of 0."""
    rows = fit.parameters.loc[list(truths)].itertuples()
    return {
        f"`{x.Index}`": np.nan if np.isnan(x.estimate) else x.lower <= truths[x.Index] <= x.upper
        for x in rows
    }


def within_errors(fit: pk.Gblup | pk.BayesianGblup, truth: np.ndarray) -> np.ndarray:
    values, errors = (
        np.reshape(np.asarray(own), truth.shape)
        for own in (fit.breeding_values, fit.breeding_value_se)
    )
    return np.abs(values - truth) < 1.96 * errors


def short_run(
    rng: np.random.Generator, data: dict, kinship: np.ndarray, draws: int = 400, thin: int = 1
) -> pk.BayesianGblup:
    options = {"chains": 1, "warmup": 100, "seed": int(rng.integers(2**31))}
    with catch_warnings(action="ignore", category=pk.ConvergenceWarning):
        return pk.bayesian_gblup("y ~ x", data, kinship, draws=draws, thin=thin, **options)


def rates(corner: str, trials: Mapping[str, Callable[[np.random.Generator], Rates]]) -> str:
    columns = {name: pd.DataFrame(replicate(trial, name, SETS)) for name, trial in trials.items()}
    table = pd.DataFrame({name: own.astype(float).mean() for name, own in columns.items()})
    order = dict.fromkeys(name for own in columns.values() for name in own)
    rows = [[k, *("" if np.isnan(x) else f"{x:.1%}" for x in table.loc[k])] for k in order]
    print(text := markdown_table([corner, *trials], rows), flush=True)
    return text


def calibrated(gaps: float, rng: np.random.Generator) -> tuple[dict[str, int], Rates]:
    shares = rng.random(2)
    genetic, residual = (
        exchangeable(2, 1, rng.uniform(-1, 1)) * np.sqrt(np.outer(own, own))
        for own in (shares / np.diag(relatives(40)[0]).mean(), 1 - shares)
    )
    data, kinship, truth = simulate(rng, 40, genetic, residual, gaps)
    fit = short_run(rng, data, kinship, DRAWS, 4)
    ranks = {k: (fit.posterior[k] < x).sum() for k, x in true_parameters(genetic, residual).items()}
    inside = within_errors(fit, truth)
    return ranks, {"breeding values": inside.mean(), "those of line 0": inside[0].mean()}


def calibration() -> str:
    columns = []
    for gaps in (0, 0.25):
        ranks, covered = zip(
            *replicate(partial(calibrated, gaps), f"gblup {gaps}", SETS), strict=True
        )
        checks = zip(ranks[0], *rank_checks(np.array([[*x.values()] for x in ranks])), strict=True)
        column = {f"`{name}`": f"{share:.1%}, P = {p:.2f}" for name, share, p in checks}
        column |= {f"{k}, 95%": f"{np.mean([own[k] for own in covered]):.1%}" for k in covered[0]}
        columns.append(column)
    return (
        "Simulation-based calibration of `bayesian_gblup`: 40 lines and two traits, with shares "
        "and correlations drawn from the default priors. The truth should lie within the middle "
        f"90% of {DRAWS} draws in 90% of the sets, and P tests its rank for uniformity in {BINS} "
        "bins. With gaps, line 0 has no record.\n\n"
        + markdown_table(
            ["Quantity", "Complete", "25% of cells missing"],
            [[name, *(column[name] for column in columns)] for name in columns[0]],
        )
    )


def sampled(traits: int, heritability: float, unit: float, rng: np.random.Generator) -> Rates:
    genetic = exchangeable(traits, heritability * unit**2, 0.6)
    residual = exchangeable(traits, (1 - heritability) * unit**2, 0)
    data, kinship, truth = simulate(rng, 150, genetic, residual, 0)
    fit = short_run(rng, data, kinship)
    found = covers(fit, true_parameters(genetic, residual))
    return found | {"breeding values": within_errors(fit, truth).mean()}


def posterior_coverage() -> str:
    trials = {
        "h² 0.05": partial(sampled, 2, 0.05, 1),
        "h² 0.2, in units of 0.2": partial(sampled, 2, 0.2, 0.2),
        "h² 0.2, five traits": partial(sampled, 5, 0.2, 1),
    }
    return (
        "Coverage of the 95% intervals of `bayesian_gblup`, from one chain of 400 draws. There are "
        "150 lines and, unless stated, two traits. The genetic correlations are 0.6.\n\n"
        + rates("Quantity", trials)
    )


def estimated(lines: int, gaps: float, records: int, rng: np.random.Generator) -> Rates:
    data, kinship, truth = simulate(rng, lines, GENETIC, RESIDUAL, gaps)
    data["id"], parts = np.arange(lines), [GENETIC, RESIDUAL]
    if records > 1:
        parts.append(permanent := np.eye(2) / 2)
        rows = np.flatnonzero(rng.random(lines * records) > 0.1) % lines
        y = truth + rng.multivariate_normal([0, 0], permanent, lines)
        y = y[rows] + rng.multivariate_normal([0, 0], RESIDUAL, len(rows))
        data = {"y": y, "x": rng.normal(size=len(rows)), "id": rows}
    model = partial(pk.gblup, "y ~ x", kinship=kinship, id="id")
    fit, alone = model(data), model(data | {"y": data["y"][:, :1]})
    inside, of_r = within_errors(fit, truth), model(data, like_r=True)
    genetic = GENETIC[0, 0] * np.diag(kinship).mean()
    share = genetic / (genetic + sum(parts[1:])[0, 0])
    return {
        "fits that converged": fit.converged,
        "breeding values": inside.mean(),
        "those of line 0": inside[0].mean(),
        "those of one trait fitted alone": within_errors(alone, truth[:, :1]).mean(),
        "breeding values, with `like_r=True`": within_errors(of_r, truth).mean(),
    } | covers(fit, {"genetic_share[0]": share} | true_parameters(*parts))


def coverage() -> str:
    trials = {
        "60 lines": partial(estimated, 60, 0, 1),
        "200 lines": partial(estimated, 200, 0, 1),
        "200 lines, 10% missing": partial(estimated, 200, 0.1, 1),
        "60 lines, repeated": partial(estimated, 60, 0, 3),
    }
    return (
        "Coverage of the 95% intervals of `gblup`; for breeding values, of 1.96 "
        "`breeding_value_se`. Two traits have genetic variances of 0.5 and residual ones of 1, "
        "with correlations of 0.5 and −0.3. Repeated lines have three records, of which 10% are "
        "lost, and permanent variances of 0.5. A correlation counts where it is estimated.\n\n"
        + rates("Quantity", trials)
    )


def one_trait(heritability: float, permanent: float, rng: np.random.Generator) -> Rates:
    (kinship, root), lines = relatives(60), np.tile(np.arange(60), 3 if permanent else 1)
    truth = root @ rng.normal(0, heritability**0.5, 60)
    y = (truth + rng.normal(0, permanent**0.5, 60))[lines]
    y += rng.normal(0, (1 - heritability - permanent) ** 0.5, len(lines))
    data = {"y": y, "id": lines}
    fit, of_r = (pk.gblup("y ~ 1", data, kinship, id="id", like_r=x) for x in (False, True))
    return {
        "mean heritability": fit.heritability,
        "mean heritability, with `like_r=True`": of_r.heritability,
        **covers(fit, {"heritability[y]": heritability}),
        "breeding values": within_errors(fit, truth).mean(),
        "breeding values, with `like_r=True`": within_errors(of_r, truth).mean(),
    }


def heritabilities() -> str:
    trials = {f"h² of {x:.0%}": partial(one_trait, x, 0) for x in (0.05, 0.5, 0.85)}
    trials["h² of 17%, repeated"] = partial(one_trait, 0.17, 0.28)
    return (
        "The mean estimate, and the same coverage, for one trait in 60 lines. Repeated lines have "
        "three records, and 28% of their variance is permanent.\n\n" + rates("Quantity", trials)
    )


def with_a_term(kind: str, rng: np.random.Generator) -> Rates:
    """Blocks that cross the lines, the lines' own families, or each line in each environment."""
    lines, records = (100, 1) if kind == "family" else (60, 4)
    (kinship, root), rows = relatives(lines), np.arange(lines * records)
    truth, line, site = (
        root @ rng.multivariate_normal([0, 0], GENETIC, lines),
        rows % lines,
        rows // 120,
    )
    groups = {"block": rng.permutation(rows % 8), "family": line // 10, "site": line + lines * site}
    group, shared = groups[kind], np.eye(2) / 2
    y = truth[line] + rng.multivariate_normal([0, 0], shared, group.max() + 1)[group]
    y += rng.multivariate_normal([0, 0], RESIDUAL, len(rows))
    data = {"y": y, "x": rng.normal(size=lines)[line], "id": line, "group": group}
    model = partial(pk.gblup, "y ~ x + (1 | group)", kinship=kinship, id="id", permanent=False)
    fit, alone = model(data), model(data | {"y": y[:, :1]})
    truths = {
        "heritability[0]": GENETIC[0, 0] / (GENETIC + RESIDUAL + shared)[0, 0],
        "genetic_covariance[0,0]": GENETIC[0, 0],
        "genetic_correlation[0,1]": GENETIC[0, 1] / GENETIC[0, 0],
        "group_covariance[0,0]": shared[0, 0],
    }
    return {
        "fits that converged": fit.converged and alone.converged,
        "breeding values": within_errors(fit, truth).mean(),
        "those of one trait fitted alone": within_errors(alone, truth[:, :1]).mean(),
        **covers(fit, truths),
        "a null slope, by `anova`": alone.anova().table.loc["x", "p"] > 0.05,
    }


def random_terms() -> str:
    trials = {
        "8 blocks": partial(with_a_term, "block"),
        "10 families": partial(with_a_term, "family"),
        "Lines in 2 sites": partial(with_a_term, "site"),
    }
    return (
        "The same traits with a random term of variance 0.5. The families are the kinship's own, "
        "of 100 lines with one record; otherwise 60 lines have four.\n\n"
        + rates("Quantity", trials)
    )


def joined(lines: int, is_chain: bool, residual: float, rng: np.random.Generator) -> dict[str, set]:
    genetic = CHAIN if is_chain else np.eye(3) / 2
    data, kinship, _ = simulate(rng, lines, genetic, exchangeable(3, 1, residual), 0)
    fit = short_run(rng, data, kinship)
    table = fit.decorrelated()
    networks = {f"`{name}`": pk.learn_network(table, name, restarts=20) for name in ALGORITHMS} | {
        "bootstrap": pk.bootstrap_network(table, replicates=100),
        "consensus": pk.consensus_network(table, replicates=50, restarts=2),
        "`tabu`, with `like_r=True`": pk.learn_network(fit.decorrelated(like_r=True), restarts=20),
    }
    return {k: {*map(frozenset, x.edges[["from", "to"]].values)} for k, x in networks.items()}


def networks() -> str:
    pairs = [frozenset(pair) for pair in ("02", "01", "12")]
    cases = {"independent": (200, False, 0), "residual": (200, False, 0.5), "chain": (400, True, 0)}
    apart, tied, chain = (replicate(partial(joined, *x), name, SETS) for name, x in cases.items())
    columns = {
        "Independent": (apart, pairs),
        "Independent, residual correlations 0.5": (tied, pairs),
        "Ends of a chain": (chain, pairs[:1]),
        "Links of the chain (power)": (chain, pairs[1:]),
    }

    def share(name: str, found: list[dict[str, set]], chosen: list[frozenset]) -> str:
        return f"{np.mean([[pair in own[name] for pair in chosen] for own in found]):.1%}"

    rows = [[name, *(share(name, *own) for own in columns.values())] for name in apart[0]]
    return (
        "Pairs of traits that networks of `decorrelated()` join. Three traits have heritabilities "
        "of 1/3. They are genetically independent in 200 lines, or form a chain with correlations "
        "of 0.6 in 400 lines.\n\n" + markdown_table(["Network", *columns], rows)
    )


def tables() -> str:
    parts = calibration, posterior_coverage, coverage, heritabilities, random_terms, networks
    return "\n\n".join(part() for part in parts)


SECTION = Section(
    "Genomic prediction",
    f"Inbred lines in families of ten, with 500 markers. Each column is of {SETS:,} sets.",
    [],
    tables,
)
