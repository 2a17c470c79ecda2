"""Allometry: how shape changes with size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Factor, Floats, Ids, as_floats
from phenokit.errors import InputError, listing, unknown
from phenokit.formula import Evaluator, columns_used
from phenokit.linalg import first_scores
from phenokit.resample import Permutations, effect_sizes
from phenokit.rrpp.absorbed import columns_of
from phenokit.rrpp.anova import TermTests, anova_table, f_p_values
from phenokit.rrpp.draws import tested_between
from phenokit.rrpp.hypotheses import Hypothesis
from phenokit.rrpp.levels import Rows
from phenokit.rrpp.means import averaged_rows
from phenokit.rrpp.problem import Problem
from phenokit.rrpp.solution import Solution
from phenokit.rrpp.strata import Stratum, blocks_refusal
from phenokit.rrpp.studentised import anchored, describe_test

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Kind = Literal["regression_score", "predicted_line", "cac", "null"]


def _along(deviations: Floats, direction: Floats) -> Floats:
    return _core.matmul(deviations, direction[:, None])[:, 0] / (np.linalg.norm(direction) or 1)


@dataclass(frozen=True, eq=False, repr=False)
class Allometry(TermTests):
    """The slopes of a response on size.

    Attributes
    ----------
    table : DataFrame
        An ANOVA of the common slope within groups, and of separate slopes beyond it.
    slopes : DataFrame
        The common slope, then each group's own; NaN where a group has one size only.

    References
    ----------
    Drake, A. G. and Klingenberg, C. P. (2008). The pace of morphological change: historical
    transformation of skull shape in St Bernard dogs. Proceedings of the Royal Society B 275, 71–76.
    """

    slopes: pd.DataFrame
    _problem: Problem
    _size: str
    _groups: Factor

    @property
    def _x(self) -> Floats:
        return np.asarray(self._problem.design.variables[self._size])[:, 0]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """For each specimen: `size` as in the formula, `group`, the `regression_score` along
        the fit's coefficients of size, `predicted_line`, the common allometric component `cac`, the
        first residual shape component `rsc1`, and `size_shape`, the first principal component of
        shape and size together."""
        import pandas as pd

        problem, x = self._problem, self._x - self._x.mean()
        y, fitted = (
            values - values.mean(axis=0) for values in (problem.response(), problem.fitted())
        )
        slope, design = self.slopes.to_numpy()[0], problem.design
        if (self._size,) in design.terms and not problem.curvature(self._size):
            own = problem.coefficients()[design.span((self._size,)).start]
            slope = slope if np.isnan(own[0]) else own
        simple = Solution.of(
            np.column_stack([np.ones(len(x)), x]), y, problem.whitening
        ).coefficients[1]
        cac, line = _along(y, simple), first_scores(fitted)
        columns = {
            "size": self._x,
            "group": pd.Categorical.from_codes(self._groups.codes, pd.Index(self._groups.labels)),
            "regression_score": _along(y, slope),
            "predicted_line": line if np.sum(line * x) >= 0 else -line,
            "cac": cac,
            "rsc1": first_scores(y - np.outer(cac, simple / (np.linalg.norm(simple) or 1))),
            "size_shape": first_scores(np.column_stack([y, x])),
        }
        return pd.DataFrame(columns, problem.frame.index())

    @property
    def ids(self) -> Ids | None:
        """The specimens of `corrected`."""
        return self._problem.frame.data.ids

    @property
    def corrected(self) -> Any:
        """Each specimen moved along the common slope to the mean size. Groups stay apart."""
        moved = self._problem.response() - np.outer(
            self._x - self._x.mean(), self.slopes.to_numpy()[0]
        )
        return self._problem.frame.response.in_own_form(moved, self._problem.frame.index())

    def shape_at(self, size: Any, group: str | None = None) -> Any:
        """The fit's prediction at one size or several, in the units of the data's column.

        It averages over the specimens of `group`, or over all.
        """
        problem, design = self._problem, self._problem.design
        sizes = as_floats(size, "size").ravel()
        used = set(columns_used(design.formula.variables[self._size]))
        if len(used) != 1:
            raise InputError(f"{self._size} is made of several columns; use the fit's predict")
        if group is not None and str(group) not in self._groups.labels:
            raise unknown("group", group, self._groups.labels)
        evaluate = Evaluator(Dataset({used.pop(): sizes}), design.learnt)
        nodes = design.formula.variables.items()
        with np.errstate(all="ignore"):
            held = {
                label: evaluate.numbers(node)
                for label, node in nodes
                if label not in design.factors and set(columns_used(node)) == set(evaluate.data)
            }
        if not all(np.isfinite(values).all() for values in held.values()):
            raise InputError(f"{self._size} is not defined for a size of {listing(sizes.tolist())}")
        chosen = np.arange(problem.n)
        if group is not None:
            chosen = chosen[self._groups.codes == self._groups.labels.index(str(group))]
        at_sizes = ({k: x[i] for k, x in held.items()} for i in range(len(sizes)))
        rows = [averaged_rows(design, Factor.single(len(chosen)), chosen, at) for at in at_sizes]
        found = problem.estimates(Rows.whole(np.vstack(rows)), sizes.tolist(), "the shape at size")
        shapes = problem.frame.response.in_own_form(found, sizes)
        return shapes[0] if np.ndim(size) == 0 and problem.frame.response.is_shape else shapes

    def plot(
        self, ax: Axes | None = None, *, kind: Kind = "regression_score", term: str | None = None
    ) -> Axes:
        """Draw one of the `scores` against size, by group, or the null distributions."""
        from phenokit.rrpp.plot import plot_allometry

        if kind == "null" or term is not None:
            return super().plot(ax, term=term)
        return plot_allometry(self.scores, kind, self._size, ax)


def _size_label(problem: Problem, size: str | None) -> str:
    numeric = [label for label in problem.design.variables if label not in problem.design.factors]
    return problem.covariate(size or (numeric[0] if len(numeric) == 1 else "size"))


def _default_groups(problem: Problem) -> Factor:
    factors = [x for label, x in problem.design.factors.items() if (label,) != problem.subjects]
    return reduce(Factor.cross, factors) if factors else Factor.single(problem.n)


def allometry(
    problem: Problem,
    heading: str,
    size: str | None,
    groups: Any,
    permutations: Permutations,
    classical: bool,
) -> Allometry:
    import pandas as pd

    problem, design = problem.whitened_for(permutations), problem.design
    if design.formula.offsets:
        raise InputError(
            "allometry takes a fit without an offset; to test isometry, use test_coefficients"
        )
    label = _size_label(problem, size)
    factor = _default_groups(problem) if groups is None else problem.factor(groups, "groups")
    x, indicators = np.asarray(design.variables[label]), np.eye(len(factor.levels))[factor.codes]
    x = x - x.mean()
    # Beside its own square, size would get the slope at a size of zero.
    of_size = {label, *problem.curvature(label)}
    signed, terms = problem.signed, [x for x in design.terms if of_size.isdisjoint(x)]
    absorbed = signed.absorbed if signed.absorbs_subjects else None
    if absorbed is None:
        design.check_size()
    others = columns_of(design, (x for x in terms if absorbed is None or x != absorbed.term))
    matrix = np.hstack([np.ones_like(x), others, indicators, x, x * indicators[:, 1:]])
    if absorbed is None:
        grouping = np.vstack([design.groupings(), factor.codes.astype(np.uint32)])
        solution = Solution.of(
            matrix, signed.response(), problem.whitening, grouping, imaginary=signed.imaginary
        )
    else:
        solution = absorbed.solved_within(matrix)
    columns = np.arange(matrix.shape[1])
    at = len(columns) - len(factor.levels)
    if at not in solution.kept or solution.df_residual == 0:
        raise InputError(
            f"{label} must vary within the groups, and leave residual degrees of freedom once each "
            "has its own slope; choose larger groups"
        )
    models = {
        "common slope": (columns[:at], columns[at : at + 1]),
        "separate slopes": (columns[: at + 1], columns[at + 1 :]),
    }
    tests = {name: Hypothesis.of(solution.columns, *model) for name, model in models.items()}
    tests = {name: test for name, test in tests.items() if test.df}
    stratum = Stratum.of_rows(problem, solution, permutations, problem.subject_factor)
    if not problem.varies_within((label,), stratum.blocks):
        raise blocks_refusal(label)
    draws = tested_between(stratum, [models[name] for name in tests], classical)
    df, ss, f = np.array([test.df for test in tests.values()]), draws.ss[0], draws.f[0]
    if not classical:
        effects = (_core.matmul(test.term, solution.effects) for test in tests.values())
        ss = np.array([solution.squares(effect) for effect in effects])
        with np.errstate(divide="ignore", invalid="ignore"):
            f = ss / df / (solution.rss / solution.df_residual)
    table = anova_table(
        [*tests, "Residuals"],
        [*df, solution.df_residual],
        [*ss, solution.rss],
        {"f": f, "z": effect_sizes(draws.f).z, "p": f_p_values(draws.f)},
        (problem.n - design.intercept, signed.total),
    )
    null = draws.f if classical else anchored(draws.f, f)

    solution, direction = solution.parts()[0], tests["common slope"].term
    common = _core.matmul(direction, solution.effects) / np.sum(direction * solution.columns[at])
    rows = np.eye(len(columns))[at:]
    rows[:, at] = 1
    own = _core.matmul(solution.combinations(rows), solution.effects)
    own[~solution.estimable(rows)] = np.nan
    names = ["common", *factor.labels][: 1 if len(own) == 1 else None]
    slopes = problem.frame.response.frame(
        np.vstack([common, own])[: len(names)], pd.Index(names, name="slope")
    )
    settings = {"formula": design.formula.text, "size": label, **permutations.settings}
    settings["equal_variance"] = classical
    method = describe_test(settings, zip(tests, draws.methods, strict=True))
    within = f" within {listing(factor.labels)}" if len(own) > 1 else ""
    description = f"{heading}\nSlopes on {label}{within}\n{method}"
    return Allometry(
        table, null, "F", description, slopes, problem, label, factor, settings=settings
    )
