"""multiDA must not select noise; genDA must near the best possible error, with honest limits."""

from functools import partial

import numpy as np
import phenokit as pk

from validation.harness import Section, markdown_table, replicate

SELECTION_SETS, ERROR_SETS, COVERAGE_SETS = 200, 25, 200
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
        false, found, right = np.mean(replicate(partial(selection, *case), name, SELECTION_SETS), 0)
        rows.append([name, f"{false:.2f}", f"{found:.0%}", f"{right:.0%}"])
    return (
        f"`MultiDA` on {SELECTION_SETS} sets of 80 rows in four classes. Of 2,000 features, 20 put "
        "two classes two units above the others, in noise of unit scale.\n\n"
        + markdown_table(["Settings", "False features a set", "Found", "Grouped rightly"], rows)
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


def covered(rng: np.random.Generator) -> np.ndarray:
    x, y, means, loadings = simulate(MIXED * 2, 200, 2, 1, rng)
    table = pk.GenDA(MIXED * 2, 1, standard_errors=True).fit(x, y).coefficients()
    truths = {
        "class1": means[1] - means[0],
        "LV1": loadings[:, 0] * np.sign(loadings[0, 0]),
        "dispersion": np.tile([0.5, 0.5, np.nan, 3, 0.3, np.nan], 2),
    }
    hits = []
    for term, truth in truths.items():
        limits = table.xs(term, level="term").reindex(range(12))
        inside = (limits["lower"] < truth) & (truth < limits["upper"])
        hits.append(np.where(np.isnan(truth), np.nan, inside).reshape(2, 6).mean(axis=0))
    return np.transpose(hits)


def coverage_table() -> str:
    shares = np.mean(replicate(covered, "genDA coverage", COVERAGE_SETS), axis=0)
    rows = [
        [f"`{name}`", *("" if np.isnan(x) else f"{x:.0%}" for x in row)]
        for name, row in zip(MIXED, shares, strict=True)
    ]
    return (
        f"The coverage of `GenDA`'s 95% limits, on {COVERAGE_SETS} sets of 200 rows in two "
        "classes, with one latent variable and two columns of each family.\n\n"
        + markdown_table(["Family", "Class effect", "Loading", "Dispersion"], rows)
    )


def tables() -> str:
    return "\n\n".join([selection_table(), error_table(), coverage_table()])


SECTION = Section(
    "Classification",
    "The classifiers give no P values, so they are judged by selection, error and coverage.",
    [],
    tables,
)
