"""Factor analysis: tests of fit, intervals, the number of factors, and the sampler."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk
from scipy.stats import invgamma, invwishart

from validation.calibration import DRAWS, calibration_table
from validation.harness import Section, Study, markdown_table, replicate

TRAITS = [f"y{j}" for j in range(12)]
MODEL = {f"f{k}": TRAITS[4 * k : 4 * k + 4] for k in range(3)}
LOADINGS = np.kron(np.eye(3), [[0.8], [0.7], [-0.6], [0.5]])
SETS, COVERAGE_SETS = 400, 1000
MILD = pk.FactorPriors(
    loading_variance=1, intercept_variance=1, residual_shape=3, residual_rate=2, factor_df=6
)


def traits(
    rng: np.random.Generator, n: int, gaps: float, loadings: np.ndarray, between: float = 0.3
) -> pd.DataFrame:
    """The last trait is always seen; the others go missing where it is above its mean."""
    q = loadings.shape[1]
    covariance = loadings @ (between + (1 - between) * np.eye(q)) @ loadings.T
    np.fill_diagonal(covariance, 1)
    values = rng.normal(size=(n, len(TRAITS))) @ np.linalg.cholesky(covariance).T
    values[:, :-1][(rng.random((n, len(TRAITS) - 1)) < 2 * gaps) & (values[:, -1:] > 0)] = np.nan
    return pd.DataFrame(values, columns=TRAITS)


def fit_tests(n: int, gaps: float, rng: np.random.Generator, effect: bool, _: Any) -> dict:
    warnings.simplefilter("ignore", pk.DataWarning)
    extra = np.isin(np.arange(12), [2, 3, 6, 7, 10])[:, None] * 0.4 * effect
    data = traits(rng, n, gaps, np.hstack([LOADINGS, extra]))
    return {
        "cfa, exact fit": pk.cfa(MODEL, data).fit_indices["p"],
        "efa by ML, exact fit": pk.efa(data, 3, "ml", "none").fit_indices["p"],
    }


def harder_fit_tests(
    n: int, factors: int, width: int, tails: bool, rng: np.random.Generator, effect: bool, _: Any
) -> dict:
    """Heavy tails are a multivariate t's, on 6 degrees of freedom."""
    warnings.simplefilter("ignore", pk.DataWarning)
    loadings = np.kron(np.eye(factors), np.resize([0.8, 0.7, -0.6, 0.5], (width, 1)))
    extra = np.isin(np.arange(len(loadings)), [2, 3, 6, 7, 10]) * 0.4 * effect
    covariance = loadings @ (0.3 + 0.7 * np.eye(factors)) @ loadings.T
    np.fill_diagonal(covariance, 1)
    values = rng.normal(size=(n, len(loadings))) @ np.linalg.cholesky(covariance).T
    values += rng.normal(size=(n, 1)) * extra
    if tails:
        values /= np.sqrt(rng.chisquare(6, (n, 1)))
    data = pd.DataFrame(values).add_prefix("y")
    model = {f"f{k}": list(data.columns[width * k : width * (k + 1)]) for k in range(factors)}
    return {"cfa, exact fit": pk.cfa(model, data).fit_indices["p"]}


def nested_tests(n: int, tails: bool, rng: np.random.Generator, effect: bool, _: Any) -> dict:
    warnings.simplefilter("ignore", pk.DataWarning)
    data = traits(rng, n, 0, LOADINGS, 0.3 * effect)
    if tails:
        data /= np.sqrt(rng.chisquare(6, (n, 1)))
    fits = [pk.cfa(MODEL, data, orthogonal=x) for x in (True, False)]
    return {"cfa, nested: uncorrelated factors": pk.compare_models(fits).nested["p"].iloc[1]}


def plain_ratio(rng: np.random.Generator, effect: bool, _: Any) -> dict:
    warnings.simplefilter("ignore", pk.DataWarning)
    extra = np.isin(np.arange(12), [2, 3, 6, 7, 10])[:, None] * 0.4 * effect
    data = traits(rng, 100, 0, np.hstack([LOADINGS, extra]))
    return {"cfa, exact fit": pk.cfa(MODEL, data, like_r=True).fit_indices["p"]}


def noise_tests(gaps: float, rng: np.random.Generator, effect: bool, _: Any) -> dict:
    data = traits(rng, 200, gaps, np.full((12, 1), 0.3 * effect))
    found = pk.parallel_analysis(data, seed=int(rng.integers(2**31)))
    return {
        "parallel_analysis, any factor": float(found.n_factors == 0),
        "parallel_analysis, any component": float(found.n_components == 0),
        "kmo, Bartlett's test": pk.kmo(data).p,
    }


def recovery(gaps: float, between: float, rng: np.random.Generator) -> list[float]:
    warnings.simplefilter("ignore", pk.DataWarning)
    data = traits(rng, 300, gaps, LOADINGS, between)
    table, counted = pk.cfa(MODEL, data).parameters.iloc[:12], pk.parallel_analysis(data)
    truth, free = LOADINGS.sum(axis=1), table["se"] > 0
    raw = ((table["lower"] < truth / 0.8) & (truth / 0.8 < table["upper"]))[free]
    standard = abs(table["standardized"] - truth) < 1.96 * table["standardized_se"]
    return [raw.mean(), standard.mean(), counted.n_factors == 3, counted.n_components == 3]


def calibrate(
    priors: pk.FactorPriors, identify: str, rich: bool, rng: np.random.Generator
) -> dict[str, tuple[float, np.ndarray]]:
    """Two factors of three traits each, in 60 rows. Signs are aligned in the draws, so loadings
    and the factors' covariance are multiplied by the first loadings, which undoes any reversal."""
    warnings.simplefilter("ignore", pk.DataWarning)
    pattern = np.kron(np.eye(2), np.ones((3, 1)))
    pattern[2, 1] = rich
    loadings = rng.normal(0, priors.loading_variance**0.5, (6, 2)) * pattern
    factor = invwishart(priors.factor_df or 3, np.eye(2)).rvs(random_state=rng)
    if identify == "marker":
        loadings[0, 0] = loadings[3, 1] = 1
    else:
        factor /= np.sqrt(np.outer(np.diag(factor), np.diag(factor)))
    shape, rate = priors.residual_shape, priors.residual_rate
    residual = np.diag(invgamma(shape, scale=rate).rvs(6, rng))
    if rich:
        residual[1::3, 1::3] = invwishart(2 * shape + 1, 2 * rate * np.eye(2)).rvs(random_state=rng)
    mean = rng.normal(0, priors.intercept_variance**0.5, 6)
    values = rng.multivariate_normal(mean, loadings @ factor @ loadings.T + residual, 60)
    values[rng.random(values.shape) < 0.1 * rich] = np.nan
    draws = pk.bayesian_cfa(
        "f =~ y0 + y1 + y2; g =~ y3 + y4 + y5" + " + y2; y1 ~~ y4" * rich,
        pd.DataFrame(values, columns=TRAITS[:6]),
        priors=priors,
        standardize=False,
        identify=identify,
        chains=1,
        draws=DRAWS,
        thin=40,
        seed=int(rng.integers(2**31)),
    ).posterior
    first = [(loadings[0, 0], draws["f=~y0"]), (loadings[3, 1], draws["g=~y3"])]
    found = {
        "f~~g": (
            factor[0, 1] * first[0][0] * first[1][0],
            draws["f~~g"] * first[0][1] * first[1][1],
        )
    }
    for j, k in np.argwhere(pattern):
        name = f"{'fg'[k]}=~y{j}"
        found[name] = (loadings[j, k] * first[k][0], draws[name] * first[k][1])
    found |= {
        f"{name}~~{name}": (factor[k, k], draws[f"{name}~~{name}"]) for k, name in enumerate("fg")
    }
    for i, j in np.argwhere(np.triu(residual)):
        found[f"y{i}~~y{j}"] = (residual[i, j], draws[f"y{i}~~y{j}"])
    found |= {f"y{j}~1": (mean[j], draws[f"y{j}~1"]) for j in range(6)}
    return {name: pair for name, pair in found.items() if np.ptp(pair[1]) > 0}


def extra() -> str:
    rows = []
    for gaps, between in ((0, 0.3), (0.15, 0.3), (0, 0.6)):
        scenario = f"Factors correlate by {between}, {gaps:.0%} missing"
        rates = np.mean(
            replicate(partial(recovery, gaps, between), scenario, COVERAGE_SETS), axis=0
        )
        rows.append([scenario, *(f"{rate:.1%}" for rate in rates)])
    header = ["Scenario", "Loadings", "Standardised", "`n_factors` is 3", "`n_components` is 3"]
    simulations = {
        "Default priors": partial(calibrate, pk.FactorPriors(), "marker", False),
        "Mild priors": partial(calibrate, MILD, "marker", False),
        "Mild priors, rich": partial(calibrate, MILD, "marker", True),
        "Mild priors, rich, unit variances": partial(calibrate, MILD, "variance", True),
    }
    return f"""The coverage of `cfa`'s 95% intervals, and how often `parallel_analysis` finds the
three factors, in {COVERAGE_SETS:,} data sets of 300 rows:

{markdown_table(header, rows)}

Simulation-based calibration of `bayesian_cfa`: {SETS} times, parameters are drawn from the prior
and 60 rows from two factors of three traits, and each true value is ranked among {DRAWS} draws, one
every 40 sweeps. P is the least of the quantities' chi-square tests, times their number. Mild priors
have unit variances, a Gamma(3, 2) and 6 degrees of freedom. A rich model adds a cross-loading, a
residual covariance and 10% missing cells.

{calibration_table(simulations, SETS)}"""


SECTION = Section(
    "Factor analysis",
    """Twelve traits measure three factors, with loadings of 0.8, 0.7, −0.6 and 0.5. Cells go
missing according to an observed trait. For the tests of fit, the effect is a further factor,
or for nested tests a correlation of 0.3. For the others, the traits are independent, and the
effect is one factor with loadings of 0.3.""",
    [
        Study("500 rows", partial(fit_tests, 500, 0)),
        Study("500 rows, 15% missing", partial(fit_tests, 500, 0.15)),
        Study("100 rows", partial(fit_tests, 100, 0)),
        Study("100 rows, `like_r=True`", plain_ratio, valid=False),
        Study("100 rows, 15% missing", partial(fit_tests, 100, 0.15)),
        Study("40 rows", partial(harder_fit_tests, 40, 3, 4, False)),
        Study("60 rows, 2 factors of 3 traits", partial(harder_fit_tests, 60, 2, 3, False)),
        Study("100 rows, 5 factors of 6 traits", partial(harder_fit_tests, 100, 5, 6, False)),
        Study("100 rows, multivariate t on 6 df", partial(harder_fit_tests, 100, 3, 4, True)),
        Study("100 rows", partial(nested_tests, 100, False)),
        Study("100 rows, multivariate t on 6 df", partial(nested_tests, 100, True)),
        Study("200 rows", partial(noise_tests, 0)),
        Study("200 rows, 15% missing", partial(noise_tests, 0.15)),
    ],
    extra,
)
