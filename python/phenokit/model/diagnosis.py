"""Checks of any fit with a family, by randomised quantile residuals (Dunn and Smyth 1996)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices, canonical_order
from phenokit.errors import InputError, check_choice, whole_number
from phenokit.family import MEAN, Family, Responses, Rows, generator
from phenokit.formula import ModelFrame
from phenokit.model.advice import OVERALL, Adviser, Check
from phenokit.model.contrasts import holm
from phenokit.model.dependence import Dependence
from phenokit.result import Result
from phenokit.runtime import distribute, printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL = 0.05
LEAST_SIMULATIONS, MAX_SIMULATIONS = 299, 1_000_000
"""With fewer, no simulated P could pass the adjustment for seven tests."""
MANY_ROWS = 50_000
MAX_REPEATED_ROWS = 10_000_000
SMALLEST_TAIL = 1e-15

Kind = Literal[
    "qq", "residuals", "leverage", "variance", "rootogram", "autocorrelation", "variogram"
]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """The checks of a fit, from `.diagnose()`.

    Attributes
    ----------
    table : DataFrame
        One row a test, with `statistic p p_adjusted`. Tests that do not apply are left out.
    residuals : DataFrame
        For each row: `fitted`, the `quantile` residual, which is uniform if the model is right,
        its `normal` score, the range `cdf_below` to `cdf_at` that it was drawn from, `leverage`,
        and whether it is an `outlier`. With many responses, the residual's `length` alone.
    verdict : str
        What is wrong, and which model to try.

    Notes
    -----
    A quantile residual is the place of a response in its own fitted distribution. A count covers a
    range of places, from which one is drawn uniformly. A quasi-likelihood is checked through a
    distribution with the same mean and variance, so it needs whole counts. The tests are:

    - `uniformity`: the Kolmogorov-Smirnov distance from the uniform distribution.
    - `dispersion`: Pearson's χ² over its degrees of freedom, against simulated data sets.
    - `zeros`: the number of zeros over the number expected, against the same simulations.
    - `outliers`: rows beyond the two-sided 0.05 / n tail, by Bonferroni's rule on exact tails.
    - `curvature`: the strongest correlation of the normal scores with the square of the fit or of a
      covariate, by a t test.
    - `spread`: the same for the size of the scores against the fit or a covariate. It can miss
      noise that peaks midway, so look at the residuals too.
    - `autocorrelation`: the correlation between successive residuals, or between each site and its
      four nearest, with rows at one point pooled. The z test is one-sided, with Bonferroni's
      correction for the directions that were tried.

    The verdict covers the tests that fail at 0.05 after Holm's adjustment. It chooses among other
    families by the AIC of quick fits around the present means. Add the arguments that it names to
    your call, and keep the others.

    References
    ----------
    Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational and
    Graphical Statistics 5, 236–244.
    """

    table: pd.DataFrame
    residuals: pd.DataFrame
    verdict: str
    _rows: Rows | None
    _title: str
    _dependences: tuple[Dependence, ...]

    @property
    def problems(self) -> tuple[str, ...]:
        """The tests that fail, after adjustment for their number."""
        return tuple(self.table.index[self.table["p_adjusted"] <= LEVEL])

    @property
    def ok(self) -> bool:
        """Whether every test passes, after adjustment for their number."""
        return not self.problems

    def _dependence(self, serial: bool) -> Dependence:
        if not (own := [x for x in self._dependences if x.is_serial == serial]):
            example = '"year", within="site"' if serial else '["east", "north"]'
            raise InputError(f"name the columns to look along, as in diagnose(along={example})")
        return own[0]

    def autocorrelation(self) -> pd.DataFrame:
        """The residuals' `correlation`, its `se` if they are independent, and the count of `pairs`,
        at each lag in steps along the time that shows most of it."""
        return self._dependence(True).table

    def variogram(self) -> pd.DataFrame:
        """The residuals' `semivariance`, as a share of their variance, and the count of `pairs`, in
        bins of distance."""
        return self._dependence(False).table

    @property
    def _kinds(self) -> list[Kind]:
        own: list[Kind] = ["qq", "residuals", "leverage", "variance"] if self._rows else []
        shown = not self._rows or "autocorrelation" in self.problems or self.settings["along"]
        for found in self._dependences[:1] if shown else ():
            own.append("autocorrelation" if found.is_serial else "variogram")
        return own

    def plot(self, ax: Axes | None = None, *, kind: Kind | None = None) -> Axes:
        """Draw one check of the residuals.

        `kind` is "qq" (the default), "residuals", "leverage", "variance", "rootogram",
        "autocorrelation" or "variogram". In the plot of the variance against the mean, a straight
        line favours the quasi-Poisson and a parabola the negative binomial. A rootogram hangs each
        count's frequency from the expected one, so its bars end at zero if the family is right.
        """
        from phenokit.model.plot_diagnosis import plot_dependence, plot_diagnosis

        kind = kind or self._kinds[0]
        if self._rows and kind not in ("autocorrelation", "variogram"):
            return plot_diagnosis(self.residuals, self._rows, kind, ax)
        check_choice("kind", kind, ("autocorrelation", "variogram"))
        return plot_dependence(self._dependence(kind == "autocorrelation"), ax)

    def figure(self) -> Figure:
        """The first four plots, and that of any correlation which was found or asked about."""
        import matplotlib.pyplot as plt

        kinds = self._kinds
        rows, columns = (len(kinds) + 1) // 2, min(len(kinds), 2)
        figure = plt.figure(figsize=(4.5 * columns, 3.75 * rows), layout="constrained")
        for place, kind in enumerate(kinds, 1):
            ax = figure.add_subplot(rows, columns, place)
            self.plot(ax, kind=kind).spines[["top", "right"]].set_visible(False)
        return figure

    def _heading(self) -> str:
        return self._title

    def _summary(self) -> pd.DataFrame:
        return self.table

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{printable(self.verdict)}"

    def _repr_html_(self) -> str:
        from html import escape

        return super()._repr_html_().removesuffix("</div>") + f"<p>{escape(self.verdict)}</p></div>"


def centred_draw(drawn: Floats, fitted: Floats, roots: Floats) -> Floats:
    """A draw of a mixed model's predictor, moved so that it shifts the standardised residuals by
    nothing on average. `roots` are the roots of the rows' weights.

    A shift that all rows share comes from the seed alone, and would decide the test of uniformity.
    """
    return drawn - np.average(drawn - fitted, weights=roots)


def _stand_in(rows: Rows, scale: float) -> Rows:
    """A distribution with the mean and variance of a quasi-likelihood."""
    (y, size), link = (rows.responses.y, rows.responses.size), rows.family.link
    phi = scale / rows.responses.weight
    counts, trials = np.broadcast_arrays(y * size, size)
    if not np.allclose([counts, trials], np.rint([counts, trials]), rtol=0, atol=1e-6):
        raise InputError(
            "quantile residuals of a quasi-likelihood need whole counts; for amounts use "
            'family="tweedie", and for proportions without trials "ordered_beta"'
        )
    if rows.family.name == "quasibinomial":
        correlation = np.clip((phi - 1) / np.maximum(size - 1, 1), 1e-9, 0.99)
        name, parameter = "beta_binomial", 1 / correlation - 1
    else:
        name, parameter = ("nbinom1", phi - 1) if (phi > 1).all() else ("com_poisson", phi)
    return Rows.of(
        Family(name, link), rows.predictors[MEAN], np.log(parameter), responses=Responses(y, size)
    )


def _simulated_p(observed: float, simulated: Floats) -> float:
    tail = min((simulated <= observed).sum(), (simulated >= observed).sum())
    return min(1.0, 2 * (1 + int(tail)) / (1 + len(simulated)))


def _uniformity(quantiles: Floats) -> Check:
    from scipy.special import kolmogorov

    n = len(quantiles)
    distance = float(np.abs(np.sort(quantiles) - (np.arange(n) + 0.5) / n).max() + 0.5 / n)
    # Stephens's allowance for the sample size.
    return Check(distance, kolmogorov(distance * (n**0.5 + 0.12 + 0.11 / n**0.5)))


def _simulated_checks(
    rows: Rows, df: float, quasi: bool, simulations: int, seed: int
) -> dict[str, Check]:
    family, size, checks = rows.family, rows.responses.size, {}
    binary = family.traits.support == "trials" and size.max() == 1
    tests_spread = (
        not (quasi or binary or family.name in ("gaussian", "lognormal")) and rows.count - df >= 1
    )
    tests_zeros = (
        not binary
        and family.zeros in ("plain", "inflated")
        and (family.discrete or family.name == "tweedie")
    )
    if family.categories or not (tests_spread or tests_zeros):
        return {}
    inverse_sd = np.divide(
        1,
        np.sqrt(rows.variance),
        out=np.zeros(rows.count),
        where=rows.variance > 1e-9 * family.discrete,
    )
    # Taking out the part of r² that is linear in r frees it from the estimated means
    # (Farrington 1996).
    skew = np.zeros(1)
    if family.traits.dispersion is None and family.zeros == "plain":
        skew = inverse_sd * (1 if family.name == "poisson" else (1 - 2 * rows.mean) / size)
    moments = [rows.mean, inverse_sd, skew]
    spread, zeros = distribute(_core.family_summaries, simulations, rows, moments, seed).T
    if tests_spread:
        residuals = (rows.responses.y - rows.mean) * inverse_sd
        left = rows.count - df
        # Where the dispersion was fitted, it has already absorbed the loss of freedom.
        observed = (residuals * (residuals - skew)).sum() / (
            rows.count if family.traits.dispersion else left
        )
        p = _simulated_p(observed, spread / rows.count)
        above = observed > np.median(spread) / rows.count
        checks["dispersion"] = Check(np.square(residuals).sum() / left, p, bool(above))
    if tests_zeros:
        seen, expected = (
            int((rows.responses.y == 0).sum()),
            np.exp(rows.with_response(0.0).log_density()).sum(),
        )
        ratio = seen / max(expected, 1e-300)
        checks["zeros"] = Check(
            ratio,
            _simulated_p(seen, zeros),
            ratio > 1,
            f"{seen} zeros where the model expects {expected:.3g}",
        )
    return checks


def _slope_test(values: Floats, x: Floats, degree: int) -> tuple[float, float] | None:
    """The partial correlation of `values` with the highest power of `x`, and its P."""
    from scipy.special import stdtr

    df = len(x) - degree - 1
    if df < 2 or np.ptp(x) <= 1e-9 * np.abs(x).max():
        return None
    powers = np.vander((x - x.mean()) / x.std(), degree + 1, increasing=True)
    basis, triangle = linalg.qr(powers)
    along = values @ basis
    noise = np.sqrt(np.square(values - basis @ along).sum() / df)
    if abs(triangle[-1, -1]) < 1e-6 * len(x) ** 0.5 or not noise > 0:
        return None
    t = along[-1] * np.sign(triangle[-1, -1]) / noise
    return float(t / np.sqrt(t * t + df)), float(2 * stdtr(df, -abs(t)))


def _pattern(values: Floats, against: dict[str, Floats], degree: int) -> Check | None:
    """The strongest of several trends, with Bonferroni's allowance for the choice."""
    tests = {name: test for name, x in against.items() if (test := _slope_test(values, x, degree))}
    if not tests:
        return None
    name = min(reversed(tests), key=lambda name: round(tests[name][1] ** 0.01, 9))
    correlation, p = tests[name]
    return Check(correlation, min(1.0, p * len(tests)), correlation > 0, name)


def _strongest(found: list[Dependence]) -> Check | None:
    """With Bonferroni's allowance for the choice. Negative correlation does not count: fitting
    makes some, and it leaves tests on the safe side."""
    from scipy.special import ndtr

    if not (found and (test := found[0].test)):
        return None
    return Check(test[0], min(1.0, len(found) * ndtr(-test[1])), True, found[0])


def _tabled(checks: dict[str, Check | None]) -> tuple[pd.DataFrame, dict[str, Check]]:
    """The table of the checks that apply, and those that fail."""
    import pandas as pd

    done = {name: check for name, check in checks.items() if check is not None}
    table = pd.DataFrame(
        [(x.statistic, x.p) for x in done.values()], pd.Index(done, name="test"), ["statistic", "p"]
    )
    table["p_adjusted"] = holm(table["p"].to_numpy())
    return table, {name: done[name] for name in table.index[table["p_adjusted"] <= LEVEL]}


def diagnose_many(
    residuals: Floats,
    frame: ModelFrame,
    found: list[Dependence],
    title: str,
    advise: Callable[[Dependence], str],
) -> Diagnosis:
    """The check of many responses, whose residuals have these dependences."""
    import pandas as pd

    if not found:
        raise InputError(
            'the model has no covariate to look along; name one, as in diagnose(along="year", '
            'within="site") or diagnose(along=["east", "north"])'
        )
    table, failed = _tabled({"autocorrelation": _strongest(found)})
    verdict = advise(found[0]) if failed else "No check finds correlation among the residuals."
    lengths = pd.DataFrame({"length": np.linalg.norm(residuals, axis=1)}, frame.index())
    return Diagnosis(table, lengths, verdict, None, title, tuple(found), settings={})


def _counted_rows(rows: Rows, frame: ModelFrame) -> Indices:
    """The rows that count, in an order that depends on their ids alone, each once per frequency."""
    order = canonical_order(frame.data.ids, rows.count)
    weight = np.broadcast_to(rows.responses.weight, rows.count)[order]
    frequencies = (
        not rows.family.quasi and (weight % 1 == 0).all() and weight.sum() <= MAX_REPEATED_ROWS
    )
    return np.repeat(order, (weight if frequencies else weight > 0).astype(np.int64))


def diagnose(
    rows: Rows,
    frame: ModelFrame,
    leverage: Floats,
    df: float,
    title: str,
    adviser: Adviser,
    dependent: Callable[[Indices, Floats], list[Dependence]],
    *,
    along: Any = None,
    scale: float = 1.0,
    simulations: int | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Check the fitted distributions of a frame's rows.

    `df` is the degrees of freedom that fitting the means has used, and `scale` a
    quasi-likelihood's dispersion. `dependent` takes some rows and their residuals.
    """
    import pandas as pd
    from scipy.special import ndtri

    if simulations is None:
        simulations = 999 if rows.count <= MANY_ROWS else LEAST_SIMULATIONS
    simulations = whole_number("simulations", simulations, LEAST_SIMULATIONS, MAX_SIMULATIONS)
    family, chosen = rows.family, _counted_rows(rows, frame)
    rows = rows.take(chosen)
    rows = (
        _stand_in(rows, scale)
        if family.quasi
        else replace(rows, responses=replace(rows.responses, weight=np.ones(1)))
    )
    below, through = rows.cdf()
    quantiles = below + generator(seed, "quantiles").random(rows.count) * (through - below)
    normal = ndtri(np.clip(quantiles, SMALLEST_TAIL, 1 - SMALLEST_TAIL))
    tails = 2 * rows.count * np.minimum(through, 1 - below)
    outlier, index = tails <= LEVEL, frame.index()
    checks: dict[str, Check | None] = {"uniformity": _uniformity(quantiles)}
    checks |= _simulated_checks(rows, df, family.quasi, simulations, seed)
    worst = index[chosen[outlier][np.argsort(tails[outlier])]].unique().tolist()
    checks["outliers"] = Check(int(outlier.sum()), min(1.0, tails.min()), True, worst)
    against = {
        OVERALL: rows.predictors[MEAN]
        - np.broadcast_to(frame.design.offset(frame.data), len(index))[chosen]
    }
    variables = frame.design.variables.items()
    against |= {
        name: x[chosen, 0] for name, x in variables if isinstance(x, np.ndarray) and x.shape[1] == 1
    }
    checks["curvature"], checks["spread"] = (
        _pattern(normal, against, 2),
        _pattern(np.abs(normal), against, 1),
    )
    own, first = np.unique(chosen, return_index=True)
    found = dependent(own, normal[first, None])
    table, failed = _tabled(checks | {"autocorrelation": _strongest(found)})
    columns = {
        "fitted": rows.mean,
        "quantile": quantiles,
        "normal": normal,
        "cdf_below": below,
        "cdf_at": through,
        "leverage": leverage[chosen],
        "outlier": outlier,
    }
    residuals = pd.DataFrame({name: values[first] for name, values in columns.items()}, index[own])
    verdict = adviser.verdict(rows, failed)
    settings = {"simulations": simulations, "seed": seed, "along": along}
    return Diagnosis(table, residuals, verdict, rows, title, tuple(found), settings=settings)
