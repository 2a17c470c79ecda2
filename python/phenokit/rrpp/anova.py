"""Analysis of variance by randomised residuals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.formula import TYPE_NAMES, Term, coded_for, term_label
from phenokit.resample import Effect, Permutations, effect_sizes, p_values
from phenokit.result import Result
from phenokit.rrpp.draws import term_draws
from phenokit.rrpp.explained import ROUNDING
from phenokit.rrpp.hypotheses import TermTest, term_tests
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.squares import Squares, squares_of
from phenokit.rrpp.strata import blocks_refusal, describe_partly_held, describe_strata
from phenokit.rrpp.studentised import anchored, describe_test

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

STATISTICS = {"f": "F", "ss": "SS", "ms": "MS", "r2": "R²", "cohen_f": "Cohen's f²"}


@dataclass(frozen=True, eq=False, repr=False)
class TermTests(Result):
    """Permutation tests, one for each row of a table.

    Attributes
    ----------
    table : DataFrame
    null : DataFrame
        The statistic behind P and Z, with one column a test and one row a permutation. Row 0 is
        the observed arrangement.

    References
    ----------
    Collyer, M. L., Sekora, D. J. and Adams, D. C. (2015). A method for analysis of phenotypic
    change for phenotypes described by high-dimensional data. Heredity 115, 357–365.

    De Santis, R., Goeman, J. J., Hemerik, J., Davenport, S. and Finos, L. (2025). Inference in
    generalized linear models with robustness to misspecified variances. Journal of the American
    Statistical Association.
    """

    table: pd.DataFrame
    _null: Floats
    _statistic: str
    _description: str

    def _by_term(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(values, columns=self.table.index[: values.shape[1]], copy=True)
        return frame.rename_axis("permutation")

    @property
    def null(self) -> pd.DataFrame:
        return self._by_term(self._null)

    def plot(self, ax: Axes | None = None, *, term: str | None = None) -> Axes:
        """Draw the null distribution and the observed value of every test, or of one."""
        from phenokit.resample import plot_nulls

        return plot_nulls(self.null, self.table["p"], self._statistic, ax, only=term)

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


@dataclass(frozen=True, eq=False, repr=False)
class Anova(TermTests):
    """An analysis of variance.

    Attributes
    ----------
    table : DataFrame
        One row a term, then Residuals and Total; the columns are `df ss ms r2 f z p`.
    null, null_ss : DataFrame
        The tested statistic and the sum of squares of each term in each permutation.

    Notes
    -----
    **The default test.** Classical RRPP permutes the residuals of the term's reduced model, and
    takes P and Z from F. The default keeps every effect but the tested one in its null model, and
    gives the rows of the residuals random signs. Its statistic is the sum of squares divided by its
    expectation, given each row's own variance. `null` is rescaled to the units of the observed F,
    so it grows with the effect.

    Sign flips cannot give a small P from very few rows, and skewness misleads them when there are
    few variables. So each test counts its effective rows (Kish's effective sample size, which is 4
    for groups of 3 and 30, and 15 for groups of 10 and 40), and the residuals' effective variables,
    tr(Σ)² / tr(Σ²).

    - With 4 or more effective variables, it permutes below 5 effective rows, and otherwise flips
      signs.
    - With fewer variables, it permutes below 2 effective rows, and flips signs from 60 on. In
      between it does both, and keeps the larger P.
    - It only permutes if the signs have too few patterns for an adjusted P of 0.01, as with six
      specimens, or a pair among many groups of five.
    - It also does both if a small, noisy cell holds most of the variance: that is, if weighting the
      rows by their variances takes the effective rows below 12, and below 60% of what they were.

    **High leverage.** A small group with a slope of its own nearly fits its largest and smallest
    specimens, whose residuals then hide their noise. So if any row's leverage exceeds 0.5, the test
    borrows from a smaller model. Some terms are said to crowd a test if such rows have over a tenth
    of its weight, and those terms take over a fifth of the residuals that inform it.

    - Terms that the test is not adjusted for count as error, if they take over 5% of those
      residuals and have under twice their expected sum of squares. If they have more, and crowd the
      test, the rows' variances come from the model without them. This also holds in `allometry`,
      `compare_models` and `manova`, where a strong effect of theirs in one direction is left out
      of the error.
    - If the tested effect itself crowds the test, the variances come from the null model; for one
      degree of freedom they may rise threefold at most. This also holds in `manova`,
      `test_coefficients` and `pairwise` of slopes.

    **Limits.** In a term of several groups, a group of two or three is hard to tell from a noisy
    one, so `anova` and `manova` can miss even a large shift of it; use `pairwise`. Permutations
    assume that covariances differ in size alone, and a group of one is given the pooled variance.
    With over 64 coefficients and hundreds of independent variables, the default test is
    conservative.
    """

    _null_ss: Floats

    @property
    def null_ss(self) -> pd.DataFrame:
        return self._by_term(self._null_ss)


def anova_table(
    labels: list[str], df: Any, ss: Any, tested: Mapping[str, Floats], total: tuple[int, float]
) -> pd.DataFrame:
    """The table, from the rows of the terms and the residuals, and the terms' own columns."""
    import pandas as pd

    df, ss = np.array([*df, total[0]]), np.append(ss, total[1])
    columns = {"df": df, "ss": ss, "ms": ss / np.where(df > 0, df, np.nan), "r2": ss / total[1]}
    columns["ms"][-1] = columns["r2"][-1] = np.nan
    for name, values in tested.items():
        columns[name] = np.append(values, np.full(len(df) - len(values), np.nan))
    return pd.DataFrame(columns, index=pd.Index([*labels, "Total"], name="term"))


def f_p_values(f: Floats) -> Floats:
    """P from F, compared on a bounded scale, where a near-perfect fit's ties still look alike."""
    with np.errstate(divide="ignore"):
        return p_values(np.sign(f) / (1 + 1 / np.abs(f)))


def _error_mean_square(problem: Problem, error: Term, squares: Squares) -> float:
    terms = problem.design.terms
    position = terms.index(error)
    if error == problem.subjects:
        after_all = TermTest(error, [term for term in terms if term != error], None, False)
        squares, position = squares_of(problem, [after_all], 1), 0
    if squares.df[position] == 0:
        raise InputError(f"the error term {term_label(error)} has no degrees of freedom")
    return squares.observed(position) / squares.df[position]


def warn_of_untestable(tests: list[TermTest], df: list[int]) -> None:
    if empty := [term_label(test.term) for test, own in zip(tests, df, strict=True) if own == 0]:
        warn(
            f"{listing(empty)} cannot be tested: other terms already explain its effects (aliased)"
        )


def untested_terms(tests: list[TermTest], df: list[int], observed: Floats) -> list[Term]:
    """The terms that the blocks leave without a test. That must not be all of them."""
    pairs = zip(tests, df, np.isnan(observed), strict=False)
    untested = [test.term for test, own, lacking in pairs if own and lacking]
    if untested and len(untested) == np.count_nonzero(df):
        raise blocks_refusal(listing(list(dict.fromkeys(map(term_label, untested)))))
    return untested


def analyse_variance(
    problem: Problem,
    heading: str,
    type: int,
    permutations: Permutations,
    error: Mapping[str, str] | None,
    randomize: str,
    statistic: str,
    effect: Effect,
    classical: bool,
) -> Anova:
    check_choice("randomize", randomize, ("residuals", "raw"))
    check_choice("statistic", statistic, STATISTICS)
    check_choice("effect", effect, ("box-cox", "log"))
    problem, raw = problem.whitened_for(permutations), randomize == "raw"
    tests = term_tests(problem, type, permutations, error)
    problem = problem.signed if any(test.among_units for test in tests) else problem.for_squares
    fit = problem.fit
    squares = squares_of(problem, tests, type, raw=raw)
    df, variant = np.array(squares.df, np.int64), raw or statistic != "f"
    if variant and any(test.error for test in tests):
        raise InputError(
            'a term with its own error term needs statistic="f" and permuted residuals'
        )
    warn_of_untestable(tests, squares.df)

    classical, design = classical or variant, coded_for(problem.design, type)
    draws = term_draws(problem, design, tests, squares, permutations, classical)
    untested = untested_terms(tests, squares.df, draws.ss[0])
    ss, f = draws.ss, draws.f
    # Beside a perfect fit, a term without any effect would be tested on rounding errors.
    void = np.abs(ss[0]) < (0 if classical else ROUNDING**2 * problem.total)
    ss[:, void] = f[:, void] = 0
    table_ss, table_f = np.nan_to_num(ss[0]), f[0].copy()
    for i, test in enumerate(tests):
        if df[i] and (test.among_units or not classical):
            table_ss[i] = 0 if ss[0, i] == 0 else squares.observed(i)
            noise = fit.rss / fit.df_residual
            noise = _error_mean_square(problem, test.error, squares) if test.error else noise
            with np.errstate(divide="ignore", invalid="ignore"):
                table_f[i] = table_ss[i] / df[i] / noise
            ss[:, i] *= table_ss[i] / (ss[0, i] or 1)

    null = f if statistic == "f" else ss / (df.clip(1) if statistic == "ms" else 1)
    if statistic == "r2":
        null = ss / problem.total
    elif statistic == "cohen_f" and type == 1:
        null = ss / (problem.total - np.nancumsum(ss, axis=1))
    elif statistic == "cohen_f":
        null = f * df / fit.df_residual
    labels = [term_label(test.term) for test in tests]
    table = anova_table(
        [*labels, "Residuals"],
        [*df, fit.df_residual],
        [*table_ss, fit.rss],
        {
            "f": table_f,
            "z": effect_sizes(null, effect).z,
            "p": f_p_values(f) if null is f else p_values(null),
        },
        (problem.n - problem.design.intercept, problem.total),
    )
    settings = {"type": type, "randomize": randomize, "statistic": statistic, "effect": effect}
    settings |= {"formula": problem.design.formula.text, "error": error, **permutations.settings}
    settings["equal_variance"] = classical
    method = (
        describe_test(settings, zip(labels, draws.methods, strict=True))
        + (" of the raw values" if raw else "")
        + ("" if statistic == "f" else f"; P and Z from {STATISTICS[statistic]}")
    )
    lines = [f"Type {TYPE_NAMES[type]} sums of squares", method, *describe_strata(tests, untested)]
    lines += describe_partly_held(problem, tests, permutations, design)
    null = null if classical else anchored(null, table_f)
    description = "\n".join([heading, *lines])
    return Anova(table, null, STATISTICS[statistic], description, ss, settings=settings)
