"""multiDA must not select noise; genDA must near the best possible error, with honest limits."""

from functools import partial

import numpy as np
import pandas as pd
import phenokit as pk

from validation.harness import Section, markdown_table, replicate

SETS, CORRELATION_SETS, ERROR_SETS = 1000, 100, 25
MIXED = ["gaussian", "lognormal", "poisson", "negative_binomial", "zip", "bernoulli"]
SCENARIOS = {
    "Gaussian": ["gaussian"] * 24,
    "Poisson": ["poisson"] * 24,
    "all six families": MIXED * 4,
}


def selection(settings: dict[str, object], tails: float, rng: np.random.Generator) -> list[float]:
    y = np.arange(80) % 4
    x = rng.standard_t(tails, (80, 2000))
    x[:, :20] += 2.0 * (y >= 2)[:, None]
    fit = pk.MultiDA(**settings).fit(x, y)  # type: ignore[arg-type]
    found = fit.get_support()
    return [found[20:].sum(), found[:20].mean(), (fit.groups_[:20] == [0, 0, 1, 1]).all(1).mean()]


def selection_table() -> str:
    cases = {
        "EBIC": ({}, 1e6),
        "EBIC, unequal variances": ({"equal_variance": False}, 1e6),
        "BIC": ({"penalty": "bic"}, 1e6),
        "EBIC; t noise, 4 df": ({}, 4),
        "EBIC, unequal variances; t noise, 4 df": ({"equal_variance": False}, 4),
    }
    rows = []
    for name, case in cases.items():
        false, found, right = np.mean(replicate(partial(selection, *case), name, SETS), 0)
        rows.append([name, f"{false:.2f}", f"{found:.0%}", f"{right:.0%}"])
    return (
        f"`MultiDA` on {SETS:,} sets of 80 rows in four classes. Of 2,000 features, 20 put "
        "two classes two units above the others, in noise of unit scale.\n\n"
        + markdown_table(["Settings", "False features a set", "Found", "Grouped rightly"], rows)
    )


def noisy(sizes: list[int], sd: float, share: float, rng: np.random.Generator) -> list[float]:
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(y), 2000))
    x[y == 0] *= np.where(rng.random(2000) < share, sd, 1)
    x[y == 0, :20] += 2.5
    x[y == 1, 20:40] += 2
    selected = (pk.MultiDA(equal_variance=it).fit(x, y).get_support() for it in ("auto", True))
    return [it for s in selected for it in (s[40:].sum(), s[:20].mean(), s[20:40].mean())]


def noise_table() -> str:
    rows, usual = [], [8, 24, 24, 24]
    designs = [(usual, 1, 1), (usual, 1.5, 1), (usual, 3, 1), (usual, 2, 0.2), ([3, 30, 30], 2, 1)]
    for sizes, sd, share in designs:
        found = np.mean(replicate(partial(noisy, sizes, sd, share), f"{sizes} {sd}", SETS), axis=0)
        cells = [f"{x:.2f}; {a:.0%}; {b:.0%}" for x, a, b in found.reshape(2, 3)]
        rows.append([", ".join(map(str, sizes)), f"× {sd}, in {share:.0%} of features", *cells])
    header = ["Class sizes", "The first's SD", "Default", "`equal_variance=True`"]
    return (
        f"`MultiDA` beside a small, noisy class, on {SETS:,} sets of 2,000 features. Twenty raise "
        "that class by 2.5, and twenty the next by 2. Each cell gives the false features a set, "
        "then the shares found of those two kinds.\n\n" + markdown_table(header, rows)
    )


def simulate(
    families: list[str], rows: int, classes: int, latent: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The data, the classes, the true means and the true loadings."""
    y, width = np.arange(rows) % classes, len(families)
    means = rng.normal(0, 0.3, (classes, width)) + [name != "bernoulli" for name in families]
    loadings = rng.choice([-1, 1], (width, latent)) * rng.uniform(0.3, 0.8, (width, latent))
    etas = means[y] + rng.normal(size=(rows, latent)) @ loadings.T
    draws = {
        "gaussian": lambda eta: rng.normal(eta, 0.5),
        "lognormal": lambda eta: rng.lognormal(eta, 0.5),
        "poisson": lambda eta: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda eta: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        "zip": lambda eta: rng.poisson(np.exp(eta)) * (rng.random(rows) > 0.3),
        "bernoulli": lambda eta: rng.logistic(eta) > 0,
    }
    x = np.column_stack([draws[name](eta) for name, eta in zip(families, etas.T, strict=True)])
    return x.astype(float), y, means, loadings


def errors(families: list[str], rng: np.random.Generator) -> list[float]:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y, _, _ = simulate(families, 2520, 3, 2, rng)
    small, large, test = slice(120), slice(120, 2120), slice(2120, None)
    holed = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    lda = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", "auto"))
    default = pk.GenDA().fit(x[small], y[small])
    scores = [
        pk.GenDA(families, 2).fit(x[large], y[large]).score(x[test], y[test]),
        default.score(x[test], y[test]),
        pk.GenDA().fit(holed[small], y[small]).score(holed[test], y[test]),
        lda.fit(x[small], y[small]).score(x[test], y[test]),
    ]
    return [*(1 - np.array(scores)), 1 - default.predict_proba(x[test]).max(axis=1).mean()]


def error_table() -> str:
    rows = [
        [name, *(f"{x:.1%}" for x in np.mean(replicate(partial(errors, it), name, ERROR_SETS), 0))]
        for name, it in SCENARIOS.items()
    ]
    header = ["Columns", "True model, 2,000 rows", "Defaults", "Defaults, 10% of cells missing"]
    return (
        f"The error of `GenDA` on 400 new rows, over {ERROR_SETS} sets with three classes, 24 "
        "columns and two latent variables. All but the first fit have 120 rows. The last column is "
        "the error that the default fit's own probabilities imply.\n\n"
        + markdown_table([*header, "Shrinkage LDA", "Implied"], rows)
    )


def inside(table: pd.DataFrame, term: str, truth: np.ndarray | float) -> np.ndarray:
    """Whether each column's limits hold the truth. Absent limits do not."""
    limits = table.xs(term, level="term").reindex(range(12))
    return np.where(np.isnan(truth), np.nan, (limits["lower"] < truth) & (truth < limits["upper"]))


def covered(rows: int, rng: np.random.Generator) -> np.ndarray:
    x, y, means, loadings = simulate(MIXED * 2, rows, 2, 1, rng)
    table = pk.GenDA(MIXED * 2, 1, standard_errors=True).fit(x, y).coefficients()
    # The first loading is positive by convention.
    truths = {
        "class1": means[1] - means[0],
        "LV1": loadings[:, 0] * np.sign(loadings[0, 0]),
        "dispersion": np.tile([0.5, 0.5, np.nan, 3, 0.3, np.nan], 2),
    }
    return np.transpose([inside(table, *it).reshape(2, 6).mean(axis=0) for it in truths.items()])


def coverage_table() -> str:
    shares = [
        np.mean(replicate(partial(covered, n), f"genDA coverage {n}", SETS), axis=0)
        for n in (200, 50)
    ]
    rows = [
        [
            f"`{name}`",
            *("" if np.isnan(a) else f"{a:.1%}; {b:.1%}" for a, b in zip(*x, strict=True)),
        ]
        for name, *x in zip(MIXED, *shares, strict=True)
    ]
    return (
        f"The coverage of `GenDA`'s 95% limits in 200; 50 rows, on {SETS:,} sets of two classes, "
        "with one latent variable and two columns of each family.\n\n"
        + markdown_table(["Family", "Class effect", "Loading", "Dispersion"], rows)
    )


def clumped(rows: int, r: float, rng: np.random.Generator) -> list[float]:
    y, means = np.arange(rows) % 2, rng.normal(2, 0.3, (2, 12))
    loadings = rng.choice([-1, 1], (2, 12)) * rng.uniform(0.3, 0.8, (2, 12))
    x = rng.poisson(rng.gamma(r, np.exp(means[y] + rng.normal(size=(rows, 2)) @ loadings) / r))
    table = pk.GenDA("negative_binomial", standard_errors=True).fit(x, y).coefficients()
    lower = table.xs("dispersion", level="term")["lower"].median()
    effects = inside(table, "class1", means[1] - means[0])
    return [inside(table, "dispersion", r).mean(), effects.mean(), lower]


def dispersion_table() -> str:
    rows = []
    for n, r in ((100, 40), (100, 10), (100, 0.7), (40, 10)):
        found = np.array(replicate(partial(clumped, n, r), f"genDA r {n} {r}", SETS))
        shares = [f"{x:.1%}" for x in found[:, :2].mean(axis=0)]
        rows.append([str(n), str(r), *shares, f"{np.nanmedian(found[:, 2]):.2f}"])
    return (
        "The same for 12 negative binomial columns with two latent variables, where `GenDA` "
        "chooses their number.\n\n"
        + markdown_table(["Rows", "r", "r covered", "Class effect", "r's median lower limit"], rows)
    )


def chained(rows: int, columns: int, kind: str, rng: np.random.Generator) -> list[float]:
    truth, y = 0.85 ** abs(np.arange(columns)[:, None] - np.arange(columns)), np.arange(rows) % 3
    x = rng.normal(0, 0.5, (3, columns))[y]
    x = x + rng.normal(size=(rows, columns)) @ np.linalg.cholesky(truth).T
    if kind == "half Poisson":
        x[:, ::2] = rng.poisson(np.exp(1.5 + x[:, ::2]))
    found = []
    for refit in (True, False):
        r = pk.GenDA(refit=refit).fit(x > 0 if kind == "binary" else x, y).correlations().to_numpy()
        found += [np.diag(r, 1).mean(), np.sqrt(((r - truth) ** 2).mean())]
    return found


def correlation_table() -> str:
    rows = []
    designs = [(60, 30, "Gaussian"), (100, 60, "Gaussian"), (30, 100, "Gaussian")]
    for design in [*designs, (100, 20, "half Poisson"), (100, 20, "binary")]:
        name = "{} × {}, {}".format(*design)
        found = np.mean(replicate(partial(chained, *design), name, CORRELATION_SETS), axis=0)
        rows.append([name, *(f"{x:.2f}" for x in found)])
    header = ["Rows × columns", "Neighbours", "RMSE", "Neighbours, `refit=False`", "Its RMSE"]
    return (
        f"`GenDA.correlations` on {CORRELATION_SETS} sets of three classes, in which columns i and "
        "j correlate by 0.85 to the power |i − j|. Binary columns are the signs of such columns."
        "\n\n" + markdown_table(header, rows)
    )


def tables() -> str:
    parts = selection_table, noise_table, error_table, correlation_table, coverage_table
    return "\n\n".join(part() for part in (*parts, dispersion_table))


SECTION = Section(
    "Classification",
    "The classifiers give no P values, so they are judged by selection, error and coverage.",
    [],
    tables,
)
