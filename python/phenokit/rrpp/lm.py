"""`lm`: from a formula and data to a fit."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from phenokit.data import (
    Correction,
    Dataset,
    Floats,
    as_dataset,
    check_unique,
    id_column,
    id_texts,
    refuse_row_numbers,
    split_square,
)
from phenokit.errors import InputError, check_choice, warn
from phenokit.formula import (
    Call,
    Design,
    Formula,
    ModelFrame,
    Name,
    Term,
    columns_used,
    dot_columns,
    model_frame,
    parse_formula,
)
from phenokit.rrpp.estimates import model_faults
from phenokit.rrpp.fit import LinearModel
from phenokit.rrpp.imputed import IMPUTATIONS, imputations
from phenokit.rrpp.phylogenetic import (
    asked_process,
    named_by_tips,
    painted_tree,
    tree_whitening,
    weights_column,
    with_optima,
)
from phenokit.rrpp.pooled import PooledLinearModel
from phenokit.rrpp.problem import REGIME, Problem
from phenokit.shape import Unaligned, with_superimposed
from phenokit.structure import (
    IDENTITY,
    Correlation,
    Covariance,
    DenseWhitening,
    Penalty,
    Process,
    Weights,
    Whitening,
)
from phenokit.tree import (
    LAMBDA,
    PaintedTree,
    TransformSpec,
    Tree,
    as_transform,
    check_has_tree,
    check_sample,
    is_default,
    is_sample,
    tree_settings,
)


def _with_subjects(formula: Formula, subjects: Any) -> tuple[Formula, Term]:
    """The formula with the subjects as a factor, and their term."""
    if not isinstance(subjects, str):
        raise InputError("subjects must be the name of a column of the data")
    own = [label for label, x in formula.variables.items() if list(columns_used(x)) == [subjects]]
    label = own[0] if own else subjects
    variables = formula.variables | {label: Call("C", (Name(subjects),))}
    terms = tuple(sorted(dict.fromkeys([*formula.terms, (label,)]), key=len))
    return replace(formula, terms=terms, variables=variables), (label,)


def _covariance_ids(labels: Any, data: Dataset) -> Any:
    """What a labelled covariance is matched by: the rows' ids, or a column that has them."""
    known = set(id_texts(labels))
    ids = [text for text in id_texts(data.ids or ()) if text in known]
    if len(ids) == len(data):
        return data.ids
    arrays = {name: x for name in data if (x := data.array(name)).ndim == 1}
    columns = {
        name: x
        for name, x in arrays.items()
        if x.dtype.kind in "OU" or (x.dtype.kind in "iuM" and len(known & {*id_texts(x)}) == len(x))
    }
    column = id_column(columns, labels, "the rows of cov", "index the rows by one of them", ids=ids)
    if column is not None:
        check_unique(columns[column], f"the column {column!r}, which names the rows of cov")
        return tuple(columns[column])
    if data.ids is None:
        raise InputError(
            "cov has labels, but the data have no ids to match them to; index the rows by id or "
            "add a column of ids, or pass cov.to_numpy() if it is in the order of the rows"
        )
    return data.ids


def _whitening(frame: ModelFrame, cov: Any, weights: Any) -> Whitening:
    if weights is not None:
        return Weights.checked(weights[frame.kept], frame.data.ids)
    if cov is None:
        return IDENTITY
    if isinstance(cov, Correlation):
        raise InputError(f"to estimate that correlation, use lmm with residual={cov!r}")
    if isinstance(cov, Penalty):
        raise InputError("cov is a Penalty, which is a precision; pass the inverse of its .matrix")
    cov = cov.matrix if isinstance(cov, Covariance) else cov
    values, labels = split_square(cov, "cov")
    ids = frame.data.ids if labels is None else _covariance_ids(labels, frame.data)
    if (ids is None or labels is None) and len(values) == frame.given:
        cov = values[np.ix_(frame.kept, frame.kept)]
    return DenseWhitening.matched(cov, ids, len(frame.kept))


def _check_testable(problem: Problem, response: Floats) -> None:
    problem = problem if response.size else problem.for_squares
    if problem.fit.df_residual == 0:
        raise InputError(
            f"{problem.design.formula.text!r} has no residual degrees of freedom: its "
            f"{problem.fit.rank} parameters fit the {problem.n} rows exactly. Remove a term "
            "or add specimens. A column of ids, or of numbers stored as text, uses one parameter "
            "for each value"
        )
    if response.size and (response[1] == response[0]).all() and (response == response[0]).all():
        raise InputError("the response is constant, so there is no variation to explain")
    if not 0 < problem.total < np.inf:
        raise InputError("the response is too large or too small to be squared; change its units")


def _check_optima(problem: Problem) -> None:
    if not np.isin(problem.design.span((REGIME,)), problem.fit.kept).all():
        raise InputError(
            f"a term of {problem.design.formula.text!r} already tells the regimes apart, so their "
            "optima cannot be estimated; remove it"
        )


def _fit(
    formula: str,
    data: Any,
    *,
    process: Process | None,
    by_default: bool,
    errors: Any,
    cov: Any,
    weights: Any,
    subjects: str | None,
    correction: Correction | None,
    unaligned: Unaligned,
) -> LinearModel:
    """One fit. `errors` are known ones at the tips; `by_default` is as in `tree_whitening`."""
    given, data = data, _named_rows(data, process, subjects)
    parsed = parse_formula(formula, dot_columns(data))
    subject_term = None
    if subjects is not None:
        parsed, subject_term = _with_subjects(parsed, subjects)
    if not parsed.terms and not parsed.intercept:
        raise InputError(f"{formula!r} has neither terms nor an intercept; use ~ 1 for the mean")
    weights = None if weights is None else data.variable(weights, "weights")
    errors = None if errors is None else data.variable(errors, "tip_error")
    data = with_superimposed(data, given, parsed.columns, unaligned)
    also = [] if weights is None else [weights]
    plain = all(x is None for x in (process, cov, weights, subjects))
    frame, response = model_frame(
        parsed, data, also, sparse=True, correction=correction, defer=plain
    )
    if correction is not None and frame.response.distances is None:
        raise InputError("correction= is for a response that is a distance matrix; leave it out")
    if len(parsed.responses) == 1 and response.size and frame.response.labels:
        refuse_row_numbers(response, frame.response.labels)
    response = frame.less_offset(response)
    # The fit looks up groups and blocks later, when the user's arrays may have changed.
    responses = {name for node in parsed.responses for name in columns_used(node)}
    frame = replace(frame, data=frame.data.snapshot(sparing=responses))
    whitening, settings = _whitening(frame, cov, weights), tree_settings(None, None)
    if process is not None:
        if subjects is None:
            frame.design.check_size()
        covariance = tree_whitening(process, by_default, errors, data, frame, response, subjects)
        whitening, process = covariance, covariance.process
        settings = tree_settings(process.tree, process.transform) | process.settings
        if process.optima_differ:
            data = weights_column(process, process.weights()[covariance.tips], frame.data)
            design = Design.of(with_optima(frame.design.formula), data)
            frame = replace(frame, data=data, design=design)
    problem = Problem.of(frame, response, whitening, subject_term)
    _check_testable(problem, response)
    if process is not None and process.optima_differ and subjects is None:
        _check_optima(problem)
    if faults := model_faults(problem):
        warn(". ".join(faults))
    named = {"formula": formula, "method": whitening.method, "subjects": subjects}
    return LinearModel(problem, settings=named | settings)


def _named_rows(data: Any, process: Process | None, subjects: str | None) -> Dataset:
    if process is None or subjects is not None:
        return as_dataset(data)
    return named_by_tips(data, process.tree)


def _trees(tree: Any, regimes: Any) -> list[Any]:
    """The tree of each fit, painted if there are regimes."""
    trees = check_sample(tree) if is_sample(tree) else [tree]
    if regimes is None:
        return list(trees)
    maps = check_sample(regimes, "map") if is_sample(regimes) else [regimes]
    if is_sample(tree) and len(trees) != len(maps):
        raise InputError(
            f"there are {len(trees)} trees, but regimes for {len(maps)}; paint each tree, and give "
            "those alone as regimes="
        )
    return [painted_tree(trees[i % len(trees)], painted) for i, painted in enumerate(maps)]


def _imputed(
    formula: str, data: Any, processes: list[Process], subjects: str | None
) -> list[dict[str, Any]]:
    """The data and the process of each fit. A sample's trees share the imputations."""
    data, count = _named_rows(data, processes[0], subjects), -(-IMPUTATIONS // len(processes))
    parsed = parse_formula(formula, dot_columns(data))
    return [
        {"data": filled, "process": process}
        for seed, process in enumerate(processes)
        for filled in imputations(parsed, data, process, subjects, count, seed)
    ]


class _Options(TypedDict, total=False):
    transform: TransformSpec
    tip_error: Any
    by_regime: Literal["rates", "optima", "both"] | None
    root: Literal["fixed", "stationary"]
    reml: bool
    penalised: bool
    cov: Any
    weights: Any
    subjects: str | None
    correction: Correction | None
    unaligned: Unaligned


@overload
def lm(
    formula: str,
    data: Any,
    *,
    tree: Tree | None = None,
    regimes: PaintedTree | None = None,
    missing: Literal["drop"] = "drop",
    **options: Unpack[_Options],
) -> LinearModel: ...


@overload
def lm(
    formula: str,
    data: Any,
    *,
    tree: Tree | Sequence[Tree] | None = None,
    regimes: PaintedTree | Sequence[PaintedTree] | None = None,
    missing: Literal["drop", "impute"] = "drop",
    **options: Unpack[_Options],
) -> LinearModel | PooledLinearModel: ...


def lm(
    formula: str,
    data: Any,
    *,
    tree: Tree | Sequence[Tree] | None = None,
    transform: TransformSpec = LAMBDA,
    tip_error: Any = False,
    regimes: PaintedTree | Sequence[PaintedTree] | None = None,
    by_regime: Literal["rates", "optima", "both"] | None = None,
    root: Literal["fixed", "stationary"] = "fixed",
    reml: bool = True,
    penalised: bool = False,
    missing: Literal["drop", "impute"] = "drop",
    cov: Any = None,
    weights: Any = None,
    subjects: str | None = None,
    correction: Correction | None = None,
    unaligned: Unaligned = "refuse",
) -> LinearModel | PooledLinearModel:
    """Fit a linear model to any number of response variables.

    Parameters
    ----------
    formula : str
        As in R, such as `"shape ~ log(size) * species"`. The response may be columns joined by
        `+`, a matrix, coordinates or a distance matrix.
    data : Dataset, Alignment, pandas or polars frame, or dict of arrays
        Rows that lack a value are dropped, with a warning.
    tree : Tree or list of Tree, optional
        Fit by phylogenetic least squares. Tips are matched to the rows' ids, or to a column that
        names them. With several individuals a species, name that column as `subjects`.
        A sample of trees gives a `PooledLinearModel`. `EvolutionModel` describes the methods.
    transform : {"lambda", "brownian", "ou", "eb", "kappa", "delta"} or (str, float)
        The model of evolution on the tree, as in `Tree.transform`. A name estimates its parameter
        by REML, and a pair such as `("lambda", 0.5)` fixes it. `"brownian"` takes the tree as it
        is, as R does; a little error at the tips then makes P far too small.
    tip_error : bool, str or array
        Error in the species' values: a column of standard errors, or True to estimate one variance.
        True takes the place of the default λ, which is the same parameter.
    regimes : PaintedTree or list of them, optional
        States along the branches; `tree` may then be left out. Many maps are pooled as trees are.
    by_regime : {"rates", "optima", "both"}, optional
        What differs among them: by default the optima under `transform="ou"`, and else the rates.
        Optima join the model as the term `regime`.
    root : {"fixed", "stationary"}
        Under Ornstein-Uhlenbeck, whether the root is at its optimum, or drawn from equilibrium.
    reml : bool
        False estimates the model of evolution by maximum likelihood, as phylolm and OUwie do.
    penalised : bool
        Estimate it by the leave-one-out likelihood of a shrunk covariance, which allows for
        correlations among any number of variables. They should share their units.
    missing : {"drop", "impute"}
        With a tree, "impute" keeps the rows that lack some of the response. It draws those cells
        20 times under the model, and gives a `PooledLinearModel`.
    cov : array or frame of shape (n, n), optional
        The covariance among the rows, up to a factor. A labelled one is matched by name.
    weights : str or array, optional
        Each row's precision: a column's name, or the values.
    subjects : str, optional
        The column that says which rows are repeated measures of one subject. It joins the
        model as a factor, and the tests allow for it: see `LinearModel.anova`.
    correction : {"cailliez", "lingoes"}, optional
        For a distance matrix: an additive correction that makes it Euclidean, to the distances or
        to their squares. By default they are partitioned as given.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    With `weights`, `cov` or `tree`, the response and the design are whitened, and the tests
    randomise the whitened residuals. Coefficients, fitted values and residuals stay in the
    response's units.

    A square, symmetric response with a zero diagonal is a distance matrix. Its sums of squares, and
    the distances between groups, come from Gower's matrix, as in vegan's `adonis2`. Coefficients,
    predictions, angles, trajectories and `manova` use its real principal coordinates. With over
    1,000 specimens the ANOVA does without those, so the first other question takes longer, and the
    heading omits the share of negative eigenvalues, which `pca` gives.

    A factor with many levels, such as the subjects or the families in `treatment / family`, is
    absorbed: it is fitted by its means, so that time and memory grow only in proportion to the
    rows. That needs an intercept and a factor that is in no further interaction and has four times
    as many columns as the other terms together. It is not possible with `cov`, and needs over 200
    levels with `weights`. A few questions still use a column for each level:

    - with `weights`, the intervals of `predict`, and any classical test but `anova`;
    - a penalised `manova`, if it is classical or has under 20 residual rows a variable;
    - type 3 sums of squares of an interaction of crossed factors;
    - `test_coefficients` with `like_r`;
    - `pairwise`, `test_coefficients` or `allometry` where the factor is neither the subjects nor
      the error term.

    Examples
    --------
    >>> data = {"mass": [2.0, 3.0, 4.0, 8.0, 9.0, 10.0], "sex": list("FFFMMM")}
    >>> lm("mass ~ sex", data).anova().table.loc["sex", ["df", "ss", "f"]].round(6).tolist()
    [1.0, 54.0, 54.0]
    """
    check_choice("missing", missing, ("drop", "impute"))
    estimates_error = isinstance(tip_error, bool | np.bool_) and bool(tip_error)
    errors = None if isinstance(tip_error, bool | np.bool_) else tip_error
    has_errors, imputes = estimates_error or errors is not None, missing == "impute"
    if cov is not None and weights is not None:
        raise InputError("give cov or weights, not both; weights are a diagonal cov of 1 / weights")
    if by_regime is not None and regimes is None:
        raise InputError("by_regime= needs regimes=, a painted tree")
    options = {"by_default": is_default(transform), "errors": errors, "cov": cov}
    options |= {"weights": weights, "subjects": subjects, "correction": correction}
    fit = partial(_fit, formula, unaligned=unaligned, **options)
    if tree is None and regimes is None:
        check_has_tree(transform, None)
        asked = {"tip_error": has_errors, "root": root != "fixed", "reml": not reml}
        for name, is_set in (asked | {"penalised": penalised, "missing": imputes}).items():
            if is_set:
                other = ", or use .manova(penalised=True)" * (name == "penalised")
                raise InputError(f"{name}= concerns evolution on a tree; pass tree= too{other}")
        return fit(data=data, process=None)

    if cov is not None or weights is not None:
        raise InputError("give tree, cov or weights, but only one; see tree.covariance()")
    if has_errors and subjects is not None:
        raise InputError("the individuals already show each species' error; leave out tip_error=")
    if regimes is not None and by_regime is None:
        pulled = (found := as_transform(transform)) is not None and found.model == "ou"
        by_regime = "optima" if pulled or root == "stationary" else "rates"
    model = (transform, estimates_error, by_regime, root, bool(reml), bool(penalised))
    processes = [asked_process(one, *model) for one in _trees(tree, regimes)]
    if not (is_sample(tree) or is_sample(regimes) or imputes):
        return fit(data=data, process=processes[0])

    # Each question fits the variants again, when the user's data may have changed.
    data, fit = deepcopy((data, fit))
    variants = [{"data": data, "process": process} for process in processes]
    noun = "tree" if is_sample(tree) else "map" if regimes is not None else "imputation"
    if imputes:
        if has_errors or regimes is not None or root != "fixed":
            raise InputError('missing="impute" takes no tip_error, regimes or root; leave one out')
        variants, noun = _imputed(formula, data, processes, subjects), "imputation"
    first = fit(**variants[0])
    shared = {"method": None, "transform": processes[0].model or "brownian"}
    return PooledLinearModel(
        _fit=fit,
        _variants=tuple(variants),
        _first=first,
        _noun=noun,
        settings={**first.settings, **shared, "pooled": noun, "variants": len(variants)},
    )
