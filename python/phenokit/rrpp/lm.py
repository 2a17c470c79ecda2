"""`lm`: from a formula and data to a fit."""

from dataclasses import replace
from typing import Any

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
from phenokit.errors import InputError, warn
from phenokit.formula import (
    Call,
    Formula,
    ModelFrame,
    Name,
    Term,
    columns_used,
    dot_columns,
    model_frame,
    parse_formula,
)
from phenokit.rrpp.fit import LinearModel, design_faults
from phenokit.rrpp.phylogenetic import named_by_tips, tree_whitening
from phenokit.rrpp.problem import Problem
from phenokit.shape import Unaligned, with_superimposed
from phenokit.structure import IDENTITY, Covariance, DenseWhitening, Penalty, Weights, Whitening
from phenokit.tree import LAMBDA, TransformSpec, Tree, check_has_tree, tree_settings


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
    if isinstance(cov, Penalty):
        raise InputError("cov is a Penalty, which is a precision; pass the inverse of its .matrix")
    cov = cov.matrix if isinstance(cov, Covariance) else cov
    values, labels = split_square(cov, "cov")
    ids = frame.data.ids if labels is None else _covariance_ids(labels, frame.data)
    if (ids is None or labels is None) and len(values) == frame.given:
        cov = values[np.ix_(frame.kept, frame.kept)]
    return DenseWhitening.matched(cov, ids, len(frame.kept))


def _check_testable(problem: Problem, response: Floats) -> None:
    if problem.fit.df_residual == 0:
        raise InputError(
            f"{problem.design.formula.text!r} has no residual degrees of freedom: its "
            f"{problem.fit.rank} parameters fit the {problem.n} rows exactly. Remove a term "
            "or add specimens; an id, or a number held as text, takes a parameter for each value"
        )
    if (response[1] == response[0]).all() and (response == response[0]).all():
        raise InputError("the response is constant, so there is no variation to explain")
    if not 0 < problem.total < np.inf:
        raise InputError("the response's squares overflow or vanish; change its units")


def lm(
    formula: str,
    data: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    cov: Any = None,
    weights: Any = None,
    subjects: str | None = None,
    correction: Correction | None = None,
    unaligned: Unaligned = "refuse",
) -> LinearModel:
    """Fit a linear model to any number of response variables.

    Parameters
    ----------
    formula : str
        As in R, such as `"shape ~ log(size) * species"`. The response may be columns joined by
        `+`, a matrix, coordinates or a distance matrix.
    data : Dataset, Alignment, pandas or polars frame, or dict of arrays
        Rows that lack a value are dropped, with a warning.
    tree : Tree, optional
        Fit by phylogenetic least squares. Tips are matched to the rows' ids, or to a column that
        names them. With several individuals a species, name that column as `subjects`.
    transform : {"lambda", "brownian", "ou", "eb", "kappa", "delta"} or (str, float)
        The model of evolution on the tree, as in `Tree.transform`. A name estimates its parameter
        by REML, and a pair such as `("lambda", 0.5)` fixes it. `"brownian"` takes the tree as it
        is, as R does; a little error at the tips then makes P far too small.
    cov : array or frame of shape (n, n), optional
        The covariance among the rows, up to a factor. A labelled one is matched by name.
    weights : str or array, optional
        Each row's precision: a column's name, or the values.
    subjects : str, optional
        The column that says which rows are repeated measures of one subject. It joins the
        model as a factor, and the tests respect it.
    correction : {"cailliez", "lingoes"}, optional
        For a distance matrix: an additive correction that makes it Euclidean, to the distances or
        to their squares. By default they are partitioned as given.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Examples
    --------
    >>> data = {"mass": [2.0, 3.0, 4.0, 8.0, 9.0, 10.0], "sex": list("FFFMMM")}
    >>> lm("mass ~ sex", data).anova().table.loc["sex", ["df", "ss", "f"]].round(6).tolist()
    [1.0, 54.0, 54.0]
    """
    given = data
    data = as_dataset(data) if tree is None or subjects is not None else named_by_tips(data, tree)
    check_has_tree(transform, tree)
    if tree is not None and (cov is not None or weights is not None):
        raise InputError("give tree, cov or weights, but only one; see tree.covariance()")
    if cov is not None and weights is not None:
        raise InputError("give cov or weights, not both; weights are a diagonal cov of 1 / weights")
    parsed = parse_formula(formula, dot_columns(data))
    subject_term = None
    if subjects is not None:
        parsed, subject_term = _with_subjects(parsed, subjects)
    if not parsed.terms and not parsed.intercept:
        raise InputError(f"{formula!r} has neither terms nor an intercept; use ~ 1 for the mean")
    weights = None if weights is None else data.variable(weights, "weights")
    data = with_superimposed(data, given, parsed.columns, unaligned)
    also = [] if weights is None else [weights]
    frame, response = model_frame(parsed, data, also, correction=correction)
    if correction is not None and frame.response.distances is None:
        raise InputError("correction= is for a response that is a distance matrix; leave it out")
    if len(parsed.responses) == 1 and frame.response.labels:
        refuse_row_numbers(response, frame.response.labels)
    response = frame.less_offset(response)
    # The fit looks up groups and blocks later, when the user's arrays may have changed.
    responses = {name for node in parsed.responses for name in columns_used(node)}
    frame = replace(frame, data=frame.data.snapshot(sparing=responses))
    whitening = _whitening(frame, cov, weights)
    if tree is not None:
        whitening = tree_whitening(tree, transform, data, frame, response, subjects)
    problem = Problem.of(frame, response, whitening, subject_term)
    _check_testable(problem, response)
    if faults := design_faults(problem):
        warn(". ".join(faults))
    settings = {"formula": formula, "method": problem.whitening.method, "subjects": subjects}
    settings |= tree_settings(tree, getattr(whitening, "transform", None))
    return LinearModel(problem, settings=settings)
