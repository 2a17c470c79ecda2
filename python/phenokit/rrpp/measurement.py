"""Measurement error, from specimens that were digitised more than once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Factor, Floats, as_observations
from phenokit.errors import InputError, listing
from phenokit.formula.terms import term_label
from phenokit.resample import Permutations, as_permutations, describe_permutations, effect_sizes
from phenokit.rrpp.anova import TermTests, anova_table, f_p_values, permuted_terms
from phenokit.rrpp.hypotheses import term_tests
from phenokit.rrpp.labels import factor_of, labelled
from phenokit.rrpp.likelihood import components
from phenokit.rrpp.lm import lm
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import sum_of_squares
from phenokit.shape.landmarks import Landmarks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

NAMES = {
    "subjects": "Subjects",
    "replicates": "Systematic error",
    "groups:replicates": "Systematic error:Groups",
}
ICCS = ("icc", "agreement", "consistency")


@dataclass(frozen=True, eq=False, repr=False)
class MeasurementError(TermTests):
    """How much of the variation is the measuring.

    Attributes
    ----------
    table : DataFrame
        `df ss ms r2`; `share`, each kind of error's part of all error; `snr`, a sum of squares
        over that of random error; and its `z` and `p`.
    icc : Series
        Intraclass correlations: the plain `icc`, that of absolute `agreement`, and that of
        `consistency`, which forgives systematic error.
    icc_by_dimension : DataFrame
        The same as eigenvalues, from the most repeatable combination of variables to the least.

    References
    ----------
    Collyer, M. L. and Adams, D. C. (2024). Interrogating random and systematic measurement error in
    morphometric data. Evolutionary Biology.
    """

    icc: pd.Series
    _plain: Problem

    @property
    def icc_by_dimension(self) -> pd.DataFrame:
        import pandas as pd

        solution = self._plain.solution
        chosen = components(solution.null_residuals(1), True, solution.df_residual)
        products = _mean_products(
            replace(self._plain, solution=solution.in_variables(chosen.projection))
        )
        columns = {}
        for name, (signal, whole) in _icc_parts(self._plain, *(x.T @ x for x in products)).items():
            columns[name] = np.sort(np.linalg.eigvals(np.linalg.solve(whole, signal)).real)[::-1]
        return pd.DataFrame(columns).rename_axis("dimension")

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["replicates", "null"] = "replicates",
        term: str | None = None,
    ) -> Axes:
        """Draw each subject's replicates, joined, on the first principal components; or the null
        distributions."""
        from phenokit.plot.rrpp import plot_replicates

        if kind == "null" or term is not None:
            return super().plot(ax, term=term)
        factors = self._plain.design.factors
        return plot_replicates(
            self._plain.solution.null_residuals(1), factors["subjects"], factors["replicates"], ax
        )

    def _heading(self) -> str:
        iccs = ", ".join(f"{name} {value:.4f}" for name, value in self.icc.items())
        return f"{self._description}\nIntraclass correlations: {iccs}"


def _mean_products(problem: Problem) -> list[Floats]:
    """Roots of the mean cross-products of subjects, replicates and residuals."""
    solution, tests = problem.solution, term_tests(problem, 2)
    terms = [
        _core.matmul(t.hypothesis.term, solution.effects) / np.sqrt(t.hypothesis.df) for t in tests
    ]
    return [*terms, solution.residuals / np.sqrt(solution.df_residual)]


def _icc_parts(
    problem: Problem, between: Any, systematic: Any, random: Any
) -> dict[str, tuple[Any, Any]]:
    """The numerator and denominator of each ICC, from mean squares or mean cross-products."""
    counts, sessions = (
        problem.design.factors["subjects"].counts,
        len(problem.design.factors["replicates"].levels),
    )
    n, subjects, df = counts.sum(), len(counts), problem.solution.df_residual
    # The effective number of replicates, which is their number if all subjects have as many.
    r = (n - np.sum(counts**2) / n) / (subjects - 1)
    within = ((sessions - 1) * systematic + df * random) / (sessions - 1 + df)
    consistent = between + (r - 1) * random
    parts = [
        (between - within, between + (r - 1) * within),
        (between - random, consistent + r * sessions * (systematic - random) / n),
        (between - random, consistent),
    ]
    return dict(zip(ICCS, parts, strict=True))


def _check_design(subjects: Factor, replicates: Factor, groups: Factor | None) -> None:
    cells = subjects.cross(replicates)
    if (repeated := cells.counts > 1).any():
        names = listing([cells.labels[cell] for cell in np.flatnonzero(repeated)])
        raise InputError(
            f"several rows have the same subject and replicate: {names}; correct the labels"
        )
    if subjects.counts.max() == 1 or replicates.counts.max() == 1:
        raise InputError(
            "subjects must be measured more than once, with the replicates labelled alike "
            "for all of them (1, 2, ...)"
        )
    if groups is not None and not subjects.determines(groups):
        mixed = np.unique(
            subjects.codes[groups.codes != groups.codes[subjects.first_rows][subjects.codes]]
        )
        raise InputError(
            f"subjects {listing([subjects.labels[i] for i in mixed])} lie in several groups"
        )


def measurement_error(
    x: Any,
    subjects: Any,
    replicates: Any,
    groups: Any = None,
    *,
    data: Any = None,
    permutations: int | Permutations = 999,
) -> MeasurementError:
    """Split measurement error into its systematic and random parts.

    Parameters
    ----------
    x : Alignment, Dataset, array or str
        Aligned shapes or other measurements, with one row for each time that a subject was
        measured; or their name in `data`.
    subjects, replicates : str or labels
        Which subject each row is, and which session, digitiser or device measured it.
    groups : str or labels, optional
        Groups of subjects, to test whether the systematic error differs among them.
    data : Dataset or frame, optional
        Where names are looked up.
    permutations : int or Permutations
    """
    import pandas as pd

    draws = as_permutations(permutations)
    if isinstance(x, Landmarks):
        raise InputError("these landmarks are not aligned; pass gpa(landmarks)")
    source, table = labelled(x, data)
    values = as_observations(source)
    ids = values.ids or (table.ids if table is not None and isinstance(x, str | Dataset) else None)
    given = {"subjects": subjects, "groups": groups, "replicates": replicates}
    factors = {
        k: factor_of(v, k, source, table, ids, len(values))
        for k, v in given.items()
        if v is not None
    }
    _check_design(factors["subjects"], factors["replicates"], factors.get("groups"))
    columns = {
        k: pd.Categorical.from_codes(v.codes, pd.Index(v.labels)) for k, v in factors.items()
    }
    rows = Dataset({"y": values.matrix, **columns}, ids)
    draws = replace(draws, blocks=draws.block_factor(len(values), ids, table))

    plain = problem = lm("y ~ subjects + replicates", rows, subjects="subjects")._problem
    if groups is not None:
        problem = lm("y ~ subjects + groups * replicates", rows, subjects="subjects")._problem
    solution = problem.solution
    tests = [test for test in term_tests(problem, 2) if test.term != ("groups",)]
    ss, f = permuted_terms(problem, tests, draws)
    df = np.array([test.hypothesis.df for test in tests])
    snr, errors = f * df / solution.df_residual, np.append(ss[0, 1:], solution.rss)
    tested = {"share": np.append(np.nan, errors / errors.sum()), "snr": snr[0]}
    result = anova_table(
        [*(NAMES[term_label(test.term)] for test in tests), "Random error"],
        [*df, solution.df_residual],
        [*ss[0], solution.rss],
        tested | {"z": effect_sizes(snr).z, "p": f_p_values(f)},
        (problem.n - 1, problem.total),
    )
    parts = _icc_parts(plain, *map(sum_of_squares, _mean_products(plain)))
    icc = pd.Series({name: signal / whole for name, (signal, whole) in parts.items()}, name="icc")
    description = (
        f"Measurement error: {len(factors['subjects'].levels)} subjects, "
        f"{len(factors['replicates'].levels)} replicates; {describe_permutations(draws.settings)}"
    )
    return MeasurementError(
        result, snr, "Signal-to-noise ratio", description, icc, plain, settings=draws.settings
    )
