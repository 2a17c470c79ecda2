"""A tree as the covariance among the rows of a linear model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Indices,
    as_dataset,
    as_factor,
    as_floats,
    as_ids,
    has_row_numbers,
    index_ids,
)
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.formula import Design, Formula, ModelFrame, Name, Term
from phenokit.rrpp.absorbed import columns_of
from phenokit.rrpp.problem import REGIME
from phenokit.structure import (
    BY_REGIME,
    Individuals,
    Likelihood,
    Process,
    TipCovariance,
    maximise,
    one_row_a_tip,
    too_little_left,
)
from phenokit.tree import (
    PaintedTree,
    Tree,
    as_transform,
    check_tree,
    is_default,
    species_column,
)


def named_by_tips(given: Any, tree: Tree) -> Dataset:
    """The data, with the species as ids if the rows have none, so that order cannot matter."""
    data = as_dataset(given)
    numbered = data.ids is None or (has_row_numbers(given) and data.ids == index_ids(given))
    column = species_column(data, check_tree(tree).tips) if numbered else None
    if column is None:
        return data
    return data.with_ids(data.array(column))


def painted_tree(tree: Any, regimes: Any) -> PaintedTree:
    """The regimes, which must be painted on `tree` if that is given too."""
    if not isinstance(regimes, PaintedTree):
        raise InputError(
            "regimes must be a painted tree, or a list of them: from tree.paint(...), a SIMMAP "
            "file or, for states that are known at the tips, fit_discrete(states, tree).maps(100)"
        )
    if tree is not None and tree is not regimes:
        tips = regimes.tip_of(check_tree(tree).tips)
        # Two trees are the same if their covariances are, and then so is any product with them.
        probe = np.cos(np.arange(len(tips)) ** 2.0)[:, None] + 0.5
        own, theirs = (
            _core.TreeCovariance(x._branches, nodes, np.ones(len(tips))).multiply(probe)
            for x, nodes in ((tree, tree.tip_nodes), (regimes, regimes.tip_nodes[tips]))
        )
        if np.abs(own - theirs).max() > 1e-4 * np.abs(own).max():
            raise InputError(
                "the regimes are painted on another tree than tree=, with other clades or branch "
                "lengths; leave tree= out to use theirs"
            )
    return regimes


def asked_process(
    tree: Tree,
    transform: Any,
    estimates_error: bool,
    by_regime: str | None,
    root: str,
    reml: bool,
    penalised: bool,
) -> Process:
    """The model of evolution that the arguments of `lm` describe."""
    check_tree(tree)
    check_choice("root", root, ("fixed", "stationary"))
    if by_regime is not None:
        check_choice("by_regime", by_regime, BY_REGIME)
    needs_pull = root == "stationary" or by_regime in ("optima", "both")
    if is_default(transform) and (needs_pull or estimates_error):
        transform = "ou" if needs_pull else "brownian"
    found = as_transform(transform)
    if needs_pull and (found is None or found.model != "ou" or found.value == 0):
        raise InputError(
            'optima and a stationary root need transform="ou", with an α above 0 if it is fixed'
        )
    if penalised and not reml:
        raise InputError("the penalised likelihood is a restricted one; leave out reml=False")
    process = Process(
        tree, found, root == "stationary", estimates_error, None, by_regime, reml, penalised
    )
    is_lambda = process.model == "lambda" and process.estimates_transform
    if estimates_error and is_lambda and tree.is_ultrametric:
        raise InputError(
            "on a tree whose tips are of one age, λ and an error at the tips are the same "
            'parameter; give tip_error=True with transform="brownian" or "ou", or λ alone'
        )
    return process


def _tree_of(tree: Tree, given: Any, kept: Any) -> Tree:
    """The tree without the species that were dropped for missing values."""
    if kept is None or len(kept) == len(tree):
        return tree
    tree.tip_of(as_factor(np.array(given, object), "the species").levels)
    return tree.prune([tree.tips[tip] for tip in tree.tip_of(kept, allow_spare=True)])


def _check_regimes(tree: PaintedTree, optima: bool) -> None:
    if len(tree.states) < 2:
        raise InputError(f"the tree has the one regime {listing(tree.states)}; leave out regimes=")
    tips = np.bincount(tree.node_states[tree.tip_nodes], minlength=len(tree.states))
    if empty := [state for state, count in zip(tree.states, tips, strict=True) if not count]:
        raise InputError(
            f"no tip with data is in the regime {listing(empty)}, so its "
            f"{'optimum' if optima else 'rate'} cannot be estimated; paint the tree again, with "
            "those branches in another regime"
        )
    times = tree.times.sum(axis=0)
    if brief := [state for state, time in zip(tree.states, times, strict=True) if time == 0]:
        raise InputError(f"the regime {listing(brief)} lasts no time; paint it on whole branches")


def _variances(errors: Any, frame: ModelFrame) -> Floats:
    """The squares of the rows' standard errors."""
    errors = as_floats(errors, "tip_error")[frame.kept]
    if errors.ndim != 1:
        raise InputError(
            "tip_error must be one standard error a species; for several variables give their root "
            "mean square, or fit each variable alone"
        )
    if (bad := np.flatnonzero(~(np.isfinite(errors) & (errors >= 0)))).size:
        raise InputError(
            "tip_error must hold standard errors, which are finite and not negative, but "
            f"{frame.index()[bad[0]]!r} has {errors[bad[0]]}; correct it or drop the row"
        )
    return errors**2


@dataclass(frozen=True, eq=False)
class AmongSpecies:
    """A linear model with one row a tip, in the tree's order, and without the regimes' term."""

    design: Floats
    columns: tuple[str, ...]
    response: Floats

    @classmethod
    def of(
        cls, design: Design, response: Floats, tips: Indices, *, means: bool, optima: bool = False
    ) -> AmongSpecies:
        """From rows of these tips. Of `means`, a term that tells all species apart is left out."""
        terms = [term for term in design.terms if not (optima and term == (REGIME,))]
        if not means:
            order, positions = np.argsort(tips), design.positions(terms)
            matrix, response = design.matrix()[order][:, positions], response[order]
        else:
            species = as_factor(tips, "the species")
            terms = [term for term in terms if not _tells_apart(design, term, species)]
            positions = design.positions(terms)
            matrix = species.means(columns_of(design, terms, intercept=design.intercept))
            response = species.means(response)
        return cls(matrix, tuple(design.columns[i] for i in positions), response)

    def likelihood(self, process: Process) -> Likelihood | None:
        optima = len(process.painted.states) - 1 if process.optima_differ else 0
        options = {"reml": process.reml, "penalised": process.penalised}
        return Likelihood.of(self.response, self.design, optima=optima, **options)


def _tells_apart(design: Design, term: Term, species: Factor) -> bool:
    cells = design.grouping(term)
    return cells is not None and cells.determines(species)


def matched_tips(
    tree: Tree, data: Dataset, frame: ModelFrame, subjects: str | None
) -> tuple[Tree, Indices]:
    """The tree of a frame's species, and the position among its tips of each row."""
    codes: Any = slice(None)
    if subjects is not None:
        species = as_factor(frame.data.array(subjects), subjects)
        given, kept, codes = data.array(subjects), species.levels, species.codes
    elif (column := species_column(data, check_tree(tree).tips)) is not None:
        given, kept = data.array(column), as_ids(frame.data.array(column))
    else:
        given, kept = data.ids, frame.data.ids  # type: ignore[assignment]
    tree = _tree_of(check_tree(tree), given, kept)
    return tree, one_row_a_tip(tree, kept)[codes]


def tree_whitening(
    process: Process,
    by_default: bool,
    errors: Any,
    data: Dataset,
    frame: ModelFrame,
    response: Floats,
    subjects: str | None,
) -> TipCovariance:
    """The whitening of a frame's rows, with whatever the process leaves open estimated.

    A transform that is there `by_default` gives way to Brownian motion if it cannot be.
    """
    tree, tips = matched_tips(process.tree, data, frame, subjects)
    known = None if errors is None else _variances(errors, frame)[np.argsort(tips)]
    process = replace(process, tree=tree, known_errors=known)
    if process.by_regime:
        _check_regimes(process.painted, process.optima_differ)
    if process.optima_differ and not frame.design.intercept:
        raise InputError("with optima, the intercept is the first regime's; keep it")
    if process.estimated or known is not None or process.penalised:
        model = AmongSpecies.of(frame.design, response, tips, means=subjects is not None)
        if (likelihood := model.likelihood(process)) is not None:
            found = maximise(process, likelihood)
            process = found.process
            if not found.converged:
                warn("the search for the model of evolution did not converge; use a simpler one")
        elif by_default and process.is_plain and process.model == "lambda":
            process = replace(process, transform=None)
        else:
            raise too_little_left()
    return (TipCovariance if subjects is None else Individuals).of_process(process, tips)


def weights_column(process: Process, weights: Floats, data: Dataset) -> Dataset:
    """The data with the weights of all optima but the first by name, given those of each row.

    Maps differ in their roots and in the order of their states, but then share their coefficients.
    """
    states = process.painted.states
    others = tuple(sorted(states)[1:])
    data = data.assign(**{REGIME: weights[:, [states.index(x) for x in others]]})
    data._column_names[REGIME] = others
    return data


def with_optima(formula: Formula) -> Formula:
    """The formula with the regimes' term, which comes after its other main effects."""
    if REGIME in formula.columns:
        raise InputError(
            f"the optima enter the model as the term {REGIME!r}, so the formula must not use a "
            "column of that name; leave it out, or rename it"
        )
    terms = tuple(sorted([*formula.terms, (REGIME,)], key=len))
    return replace(formula, terms=terms, variables=formula.variables | {REGIME: Name(REGIME)})


def at_optima(process: Process, new: Dataset) -> Dataset:
    """New rows, with the names in any column of regimes turned into weights."""
    if not process.optima_differ:
        return new
    states = process.painted.states
    if REGIME not in new or new.array(REGIME).ndim != 1:
        raise InputError(f"new rows need a column {REGIME!r}, with one of {listing(states)}")
    names = [str(name) for name in new.array(REGIME)]
    for name in set(names):
        check_choice("a regime", name, states)
    return weights_column(process, np.eye(len(states))[[states.index(x) for x in names]], new)


def process_faults(process: Process) -> list[str]:
    """What a reader must know of a model of evolution that the data cannot pin down."""
    pull, height = process.parameters[0], process.tree.height
    if process.pull_is_confounded:
        return [
            "α cannot be told from the rate: the data fit as well under any stronger pull, which "
            "leaves no phylogenetic signal. Only the stationary variance, rate / 2α, is estimated"
            + ". Error in species' values looks like this: try lm with tip_error=True"
            * (not process.estimates_error and process.known_errors is None)
        ]
    if process.optima_differ and process.estimates_transform and pull * height < 0.01:
        return [
            "α is near 0, where it cannot be told from the optima: they stand for trends, and "
            'only their products with α are estimated. Compare by_regime="rates"'
        ]
    # These ranges end by convention, but for the early burst's 0, which is Brownian motion.
    is_cut = process.estimates_transform and process.model in ("delta", "eb") and pull != 0
    if is_cut and pull in _core.process_range(process.core):
        return [
            f"the estimate of {pull:.4g} is the end of the range that is searched, so its interval "
            "is cut off there. Another transform= may fit much better"
        ]
    return []
