"""The parameters of a linear model's model of evolution, with their intervals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.rrpp.phylogenetic import AmongSpecies
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.runtime import check_memory
from phenokit.structure import (
    Individuals,
    Likelihood,
    Maximum,
    Process,
    TipCovariance,
    effective_variables,
    maximise,
    too_little_left,
)
from phenokit.tree import MODELS, Transform

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

LIMITS = ["estimate", "lower", "upper"]
CURVE_POINTS = 25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EvolutionModel(Result):
    """How the residuals of a linear model evolved, from `LinearModel.evolution`.

    Attributes
    ----------
    table : DataFrame
        `estimate lower upper` by profile likelihood, for the transform's parameter, the rates and
        any error at the tips. A rate or an error is a variance, averaged over the variables. Rates
        by regime add `p`, for the likelihood-ratio test that all are equal.
    coefficients : DataFrame
        `estimate se lower upper` for each column of the design and each variable.
    optima : DataFrame or None
        The same for each regime's optimum, with any covariates at 0. Their limits allow for the
        error of α.
    loglik : float
        What was maximised: the restricted likelihood unless `reml=False`, and under
        `penalised=True` that of each contrast given the others.
    shrinkage : float or None
        The penalty γ, from 0 for the sample's covariance to 1 for independent variables.

    Notes
    -----
    **Estimation.** One parameter serves all variables. On a tree of height T, the search covers 0
    to 1 for λ and κ, −12/T to 0 for an early burst, and 0.01 to 3 for δ. For α it runs from 0 to a
    pull that erases the resemblance of the closest relatives, but not beyond 250 over the oldest
    fossil's age. `lm` estimates it from its own residuals, and other methods from the deviations
    about the root; `pls` first scales its blocks to the same total variance. With fewer than two
    residual degrees of freedom, the default is Brownian motion. A result's `transform` can be
    passed on as `transform=`. Time and memory are linear in the number of tips.

    **Many variables.** Variables covary freely while their dimensions number at most half the
    residual degrees of freedom. Beyond that they count as independent with a common variance, which
    gives consistent estimates whatever their true covariance. With `penalised=True` their
    covariance is (1 − γ)S + γtI, for the sample covariance S and its mean variance t. Each contrast
    is then scored under the covariance of all the others, and γ is chosen with the tree's
    parameters. That takes time cubic in the lesser of tips and variables, and at a polytomy the
    contrasts follow the order of the children.

    Both approaches count correlated variables too often, so their deviances vary more than χ² does.
    The *dispersion* c measures by how much: it is the variance of the contrasts' squared lengths
    over twice their mean. Intervals, tests of rates and `compare_models` all allow for it.

    **Intervals.** The limits in `table` are where the profile deviance has risen by ct², for the
    quantile t of Student's distribution. Those of coefficients take the model of evolution as
    known. Under a strong pull only the ratio of the rate to 2α can be estimated. If the strongest
    pull fits as well at the 5% level, `lm` warns, and α and the rate have no upper limit. It also
    names optima whose α is near 0, because they describe trends.

    **Comparing models.** When `compare_models` uses the penalised likelihood, it estimates each
    model of evolution again under it. Traits are standardised, unless `equal_variance=True`; shapes
    are not. The fits may differ in their terms too. Each coefficient counts as one parameter, and
    each parameter of evolution as c log(np)/2 for n species and p variables, with the best model's
    c. That is BIC's cost; at AIC's, a needless parameter wins too often. `aic` is
    2(`parameters` − `loglik`), and `weight` is proportional to exp(−`delta_aic`/2c).

    **Tests of terms.** Sums of squares, F and coefficients are those at the estimated transform.
    Unless `equal_variance=True` or `subjects` is given, the tests allow for two imperfections:

    - If the model is wrong, whitened relatives still covary. So the signs of the contrasts between
      sister clades are flipped too, and the larger P is kept. This needs an effect that rests on
      about five contrasts or more, and no blocks.
    - The variance of an effect among deep clades depends on λ, which is only an estimate. So each
      draw takes a λ from the normal approximation to its likelihood, and is scaled up by the
      effect's variance under it. This applies up to 1,000 species, also to an estimated
      `tip_error`, but not to a fixed λ.

    **Several individuals a species.** With `subjects`, the sums of squares are those of extended
    PGLS (Adams and Collyer 2024), and the transform is estimated from the species' means. Two
    individuals of species s and t have the covariance C[s, t] exp(−δ√n[s] − δ√n[t]), with
    δ = 0.001, but the tests do not rely on δ. A term that is constant within species is tested on
    their means, whitened by the tree at its REML rate plus each mean's sampling error. That error
    lowers the fit's λ, so these tests estimate the transform again beside it. The test of the
    species themselves permutes individuals freely. It asks whether species differ more than the
    tree predicts, so P is often 1; to ask whether they differ at all, fit without the tree.

    **Error at the tips** adds its variance to each tip's own. With several variables it has the
    same correlations as their evolution, and its standard error is the root mean square over the
    variables. It cannot be combined with `subjects`, whose individuals show the error themselves.

    **Regimes** each need a tip with data. A regime's rate multiplies the whole rate matrix. Rates
    are fitted beside λ by default, and the variance that λ moves to the tips belongs to no regime,
    so error does not pass for a fast regime of short branches. Optima share one α, and the root is
    at its regime's optimum. In `coef`, the intercept is the optimum of the first regime by name,
    and the others are differences from it. `predict({"regime": [...]})` gives the optima's shapes.

    **Differences from R.** mvMORPH's `mvgls` has the same likelihood, but reports each optimum
    moved towards the root's by the share exp(−αT). Ours are the optima themselves, as in OUwie. Its
    `manova.gls` permutes residuals and tunes γ in each draw; we tune γ once, under the null, and
    allow for unequal dispersion.

    References
    ----------
    Hansen, T. F. (1997). Stabilizing selection and the comparative analysis of adaptation.
    Evolution 51, 1341–1351.

    Clavel, J., Aristide, L. and Morlon, H. (2019). A penalized likelihood framework for
    high-dimensional phylogenetic comparative methods and an application to New-World monkeys brain
    evolution. Systematic Biology 68, 93–116.
    """

    table: pd.DataFrame
    coefficients: pd.DataFrame
    optima: pd.DataFrame | None
    loglik: float
    shrinkage: float | None
    _maximum: Maximum
    _likelihood: Likelihood
    _residuals: Floats
    _variables: tuple[str, ...]
    _height: float
    _description: str

    def rate_matrix(self) -> pd.DataFrame:
        """The covariance that a unit of branch length adds to the variables, at the mean rate."""
        import pandas as pd

        count, gamma = len(self._variables), self.shrinkage or 0.0
        check_memory(f"a matrix of {count:,} variables", count, count, remedy="use fewer")
        matrix = _core.matmul(self._residuals.T, self._residuals)
        matrix *= (1 - gamma) * count / np.trace(matrix)
        matrix.flat[:: count + 1] += gamma
        names = list(self._variables)
        return pd.DataFrame(matrix * self._maximum.process.rate, names, names, copy=False)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profile likelihood of the transform's parameter, with its interval. With rates
        by regime, or no such parameter, draw the rates with theirs."""
        from phenokit.rrpp.plot import plot_limits, plot_profile

        process, table = self._maximum.process, self.table
        if process.rates_differ or process.transform is None or not process.estimates_transform:
            return plot_limits(table[table.index.str.startswith(("rate", "tip"))], ax)
        model = MODELS[process.transform.model]
        estimate, lower, upper = table.iloc[0][LIMITS]
        low, high = _core.process_range(process.core)
        if np.isinf(upper):
            # Show the start of the plateau: all of it would squeeze the peak against the axis.
            upper = max(3 * estimate, 100 / process.tree.height)
        ends = max(low, 1.7 * lower - 0.7 * estimate), min(high, 1.7 * upper - 0.7 * estimate)
        values = np.unique(np.append(np.linspace(*ends, CURVE_POINTS), estimate))
        rises = _core.process_curve(process.core, self._likelihood, process.parameters, values)
        return plot_profile(values, -np.array(rises) / 2, -self._height / 2, model.name, ax)

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


def among_species(problem: Problem) -> tuple[Process, AmongSpecies]:
    """A fit's model of evolution, and the rows that it was estimated from."""
    covariance = problem.whitening
    if not isinstance(covariance, TipCovariance):
        raise InputError("a model of evolution needs a tree; fit with lm(..., tree=tree)")
    process, means = covariance.process, isinstance(covariance, Individuals)
    rows = (problem.design, problem.response(), covariance.tips)
    return process, AmongSpecies.of(*rows, means=means, optima=process.optima_differ)


def _solved(process: Process, model: AmongSpecies) -> Solution:
    """With optima, their weights come first, and stand in for the intercept."""
    design = model.design
    if process.optima_differ:
        design = np.hstack([process.weights(), design[:, 1:]])
    covariance = TipCovariance.of_process(process, np.arange(len(design)))
    return Solution.of(design, model.response, covariance, intercept=False)


def _coefficients(solution: Solution, count: int) -> Floats:
    """The estimates and their standard errors, as (2, columns, variables); NaN where aliased."""
    found = np.full((2, count, solution.effects.shape[1]), np.nan)
    variances = np.sum(solution.residuals**2, axis=0) / solution.df_residual
    lengths = np.sum(solution.combinations(np.eye(count)[solution.kept]) ** 2, axis=1)
    found[:, solution.kept] = solution.coefficients, np.sqrt(np.outer(lengths, variances))
    return found


def _long(values: Floats, names: Any, what: str, variables: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    index = pd.MultiIndex.from_product([list(names), list(variables)], names=[what, "variable"])
    return pd.DataFrame(values.reshape(4, -1).T, index, ["estimate", "se", "lower", "upper"])


def coefficient_tables(
    process: Process,
    model: AmongSpecies,
    variables: tuple[str, ...],
    confidence: float,
    pulls: tuple[float, ...] = (),
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The coefficients and any optima, whose limits widen by how far they move under `pulls`."""
    from scipy.special import stdtrit

    states = process.painted.states if process.optima_differ else ()
    columns = model.columns[bool(states) :]
    solution, count = _solved(process, model), len(states) + len(columns)
    estimates, errors = _coefficients(solution, count)
    margin = errors * stdtrit(solution.df_residual, (1 + confidence) / 2)
    others = (_solved(replace(process, transform=Transform("ou", x)), model) for x in pulls)
    moves = np.array([estimates, *(_coefficients(x, count)[0] for x in others)]) - estimates
    below, above = np.hypot(margin, moves.min(axis=0)), np.hypot(margin, moves.max(axis=0))
    values = np.array([estimates, errors, estimates - below, estimates + above])
    optima = _long(values[:, : len(states)], states, "regime", variables) if states else None
    return _long(values[:, len(states) :], columns, "term", variables), optima


def _parameters(process: Process, lower: Any, upper: Any) -> dict[str, list[float]]:
    """Each parameter's estimate and limits."""
    points: list[Any] = [process.parameters, lower, upper]
    values, errors, rates = zip(*points, strict=True)
    rows: dict[str, list[float]] = {}
    if process.transform is not None:
        found = list(values) if process.estimates_transform else [values[0], np.nan, np.nan]
        rows[MODELS[process.transform.model].symbol] = found
    unbounded = False
    if process.model == "ou":
        if process.estimates_transform:
            # The ends of the search stand for no pull at all, and for an infinite one.
            weakest, strongest = _core.process_range(process.core)
            unbounded = process.pull_is_confounded or values[2] >= strongest
            rows["alpha"][1:] = (
                values[1] * (values[1] > weakest),
                np.inf if unbounded else values[2],
            )
        with np.errstate(divide="ignore"):
            rows["half-life"] = list(np.log(2) / np.array(rows["alpha"])[[0, 2, 1]])
    names = [f"rate[{x}]" for x in process.painted.states] if process.rates_differ else ["rate"]
    for name, (rate, least, most) in zip(names, zip(*rates, strict=True), strict=True):
        rows[name] = [rate, least, np.inf if unbounded else most]
    if process.estimates_error:
        rows["tip error"] = list(errors)
    return rows


def _equal_rates(found: Maximum, likelihood: Likelihood, freedom: int) -> float:
    """P of the likelihood ratio against one rate for all regimes."""
    from scipy.special import fdtrc

    process = found.process
    simpler = replace(process, by_regime="optima" if process.optima_differ else None)
    ratio = 2 * (found.loglik - maximise(simpler, likelihood).loglik) / found.dispersion
    df = len(process.rates) - 1
    return float(fdtrc(df, freedom, max(ratio, 0) / df))


def evolution_model(problem: Problem, heading: str, confidence: float) -> EvolutionModel:
    import pandas as pd
    from scipy.special import stdtrit

    check_confidence(confidence)
    process, model = among_species(problem)
    if (likelihood := model.likelihood(process)) is None:
        raise too_little_left()
    found = maximise(process, likelihood)
    process, solution = found.process, _solved(found.process, model)
    if process.known_errors is None and likelihood.scatter != "pooled":
        weight = effective_variables(solution.residuals) * found.dispersion
        likelihood = replace(likelihood, scale_weight=weight)
    # t in place of the normal allows for few species, and for the error of the dispersion.
    height = found.dispersion * stdtrit(solution.df_residual, (1 + confidence) / 2) ** 2
    lower, upper = _core.process_limits(process.core, likelihood, process.parameters, height)
    table = pd.DataFrame.from_dict(_parameters(process, lower, upper), "index", columns=LIMITS)
    if process.rates_differ:
        p = _equal_rates(found, likelihood, solution.df_residual)
        table["p"] = np.where(table.index.str.startswith("rate"), p, np.nan)

    variables, loglik = problem.frame.response.columns, found.loglik
    pulls = (lower[0], upper[0]) if process.optima_differ else ()
    coefficients, optima = coefficient_tables(process, model, variables, confidence, pulls)
    if process.reml and not process.optima_differ:
        # Other programs' restricted likelihoods depend on the design's own scale.
        lengths = np.sum(likelihood.design * model.design[:, solution.kept], axis=0)
        loglik -= likelihood.variables * float(np.log(np.abs(lengths)).sum())
    method = "Restricted" if process.reml else "Maximum"
    method = f"Leave-one-out (γ = {process.shrinkage or 0:.3g})" if process.penalised else method
    pooled = ", taking the variables as independent" * (likelihood.scatter == "pooled")
    lines = [heading, f"{method} log likelihood {loglik:.6g}{pooled}"]
    return EvolutionModel(
        table=table.rename_axis("parameter"),
        coefficients=coefficients,
        optima=optima,
        loglik=loglik,
        shrinkage=process.shrinkage,
        _maximum=found,
        _likelihood=likelihood,
        _residuals=solution.residuals,
        _variables=variables,
        _height=height,
        _description="\n".join([*lines, f"{100 * confidence:g}% profile intervals"]),
        settings={"formula": problem.design.formula.text, "confidence": confidence}
        | process.settings,
    )
