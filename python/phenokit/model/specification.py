"""From formulas, data and a family's name to a likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenokit.data import Dataset, as_dataset, as_factor
from phenokit.errors import InputError, check_choice, listing
from phenokit.family import (
    DISPERSION,
    MEAN,
    SHAPE,
    ZERO,
    Family,
    Responses,
    as_family,
    as_responses,
)
from phenokit.formula import (
    FACTORS,
    Call,
    Chain,
    Columns,
    Constant,
    Design,
    Evaluator,
    Formula,
    ModelFrame,
    Name,
    dot_columns,
    learnt_from,
    model_frame,
    parse_formula,
)
from phenokit.model.grouping import PREFIXES
from phenokit.model.laplace import MixedLikelihood
from phenokit.model.likelihood import Likelihood, intercept, unit_dispersion
from phenokit.model.ordinal import categories_of, ranked_outcomes
from phenokit.model.residual import Residual
from phenokit.model.terms import RandomStructure
from phenokit.structure import Correlation, Penalty, as_correlation, correlated_columns
from phenokit.tree import TransformSpec, Tree

GIVEN_OFFSET, GIVEN_WEIGHTS = "(offset)", "(weights)"
MAX_GRID = 10_000
RESCUING_NODES, RESCUING_GRID = (5, 15), 750
"""The fewest and the most that stand in for Laplace's approximation where it fails, for an effect
and for a level."""
THRESHOLD = "threshold: "
NEVER = 50.0
"""A cut point that no row reaches."""


@dataclass(frozen=True, eq=False)
class Specification:
    """All that a regression needs but its rows. `weights` and `offset` name columns.

    The fields' names and defaults are part of the format of a saved fit; see `stored.py`.
    """

    formula: str
    family: str = "gaussian"
    link: str | None = None
    dispersion: str | None = None
    dispersion_link: str = "log"
    zero_inflation: str | bool | None = None
    hurdle: str | bool | None = None
    weights: str | None = None
    offset: str | None = None
    cov: Any = None
    """A tree or a matrix for the one grouping, or a mapping of those by grouping."""
    transform: TransformSpec = None
    restricted: bool = False
    penalties: Mapping[str, Tree | Penalty] = field(default_factory=dict)
    knots: Mapping[str, Any] = field(default_factory=dict)
    select: bool = False
    nodes: int = 1
    """Of adaptive quadrature over each random effect."""
    like_r: bool = False
    """Whether inference takes the variances as known, as R's packages do."""
    residual: Correlation | None = None

    def __post_init__(self) -> None:
        as_correlation(self.residual)

    @property
    def correlated_columns(self) -> list[str]:
        """The times, coordinates and series that its correlations read."""
        return correlated_columns(self.residual) + correlated_columns(self.cov)

    def on(self, data: Any, weights: Any, offset: Any = None) -> tuple[Specification, Dataset]:
        """With the user's weights and offset, which become columns if they are arrays."""
        data, names = as_dataset(data), dict[str, Any]()
        given = (("weights", weights, GIVEN_WEIGHTS), ("offset", offset, GIVEN_OFFSET))
        for role, values, column in given:
            names[role] = values
            if not isinstance(values, str | None):
                data = data.assign(**{column: data.variable(values, role)})
                names[role] = column
        return replace(self, **names), data


def known_covariances(cov: Any, tree: Tree | None) -> Any:
    """The one of `cov=` and `tree=` that the user gave."""
    if cov is not None and tree is not None:
        raise InputError(
            "give cov or tree, not both; cov can map one grouping to a tree and another to a matrix"
        )
    return cov if tree is None else tree


@dataclass(frozen=True, eq=False)
class Model:
    """A specification on some data. `frame` has the rows of `data` that are complete, and
    `designs` the design of each predictor that the user gave a formula."""

    specification: Specification
    data: Dataset
    frame: ModelFrame
    designs: dict[int, Design]
    likelihood: Likelihood
    smoothed: bool = False
    """Whether it is fitted as an additive model. Its smooths' columns are not in `likelihood`."""

    @property
    def is_mixed(self) -> bool:
        """Whether it has random terms, or correlated residuals."""
        return isinstance(self.likelihood, MixedLikelihood)

    @property
    def structure(self) -> RandomStructure:
        if isinstance(self.likelihood, MixedLikelihood):
            return self.likelihood.structure
        return RandomStructure(self.likelihood.rows, ())

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records."""
        names = ("formula", "dispersion", "dispersion_link", "zero_inflation", "hurdle")
        given = {name: getattr(self.specification, name) for name in names}
        if residual := self.specification.residual:
            given["residual"] = repr(residual)
        return given | {"family": self.family.name, "link": self.family.link}

    @property
    def family(self) -> Family:
        return self.likelihood.family

    @cached_property
    def classical(self) -> bool:
        """Whether it is a GLM in the narrow sense, with a deviance and expected information."""
        family = self.family
        exponential = family.traits.scaled or family.name in (
            "poisson",
            "binomial",
            "negative_binomial",
        )
        simple = family.quasi or list(self.designs) == [MEAN]
        return (
            exponential
            and simple
            and family.zeros == "plain"
            and not (
                self.frame.design.formula.random or self.smoothed or self.specification.residual
            )
        )

    @property
    def scaled(self) -> bool:
        """Whether the dispersion is estimated from the residuals, after the fit."""
        return self.classical and self.family.traits.scaled

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all the coefficients."""
        names: list[str] = []
        for slot, columns in enumerate(self.likelihood.columns):
            if (own_categories := self.family.categories) and slot == SHAPE:
                cuts = own_categories.threshold_names
                names += [f"{THRESHOLD}{cuts[j]} - {cuts[0]}" for j in own_categories.estimated]
            elif columns.width and slot >= SHAPE and not own_categories:
                names.append(self.family.traits.shapes[slot - SHAPE])
            elif columns.width and slot < SHAPE:
                own = self.designs[slot].columns if slot in self.designs else ("(Intercept)",)
                names += [PREFIXES[slot] + name for name in own]
        return (*names, *self.likelihood.other_names)

    def by_quadrature(self) -> Model | None:
        """If that can stand in for an approximation that has spikes."""
        likelihood, (fewest, most) = self.likelihood, RESCUING_NODES
        spiky = isinstance(likelihood, MixedLikelihood) and likelihood.has_spikes
        if not spiky or likelihood.nodes > 1:
            return None
        if (nodes := min(_most_nodes(self.structure, RESCUING_GRID), most)) < fewest:
            return None
        specification = replace(self.specification, nodes=nodes)
        return replace(
            self, specification=specification, likelihood=replace(likelihood, nodes=nodes)
        )

    def with_sum_coding(self) -> Model:
        design = self.frame.design.with_sum_coding()
        columns = Columns.of(design, self.likelihood.columns[MEAN].offset)
        frame, likelihood = (
            replace(self.frame, design=design),
            self.likelihood.with_columns(MEAN, columns),
        )
        return replace(
            self, frame=frame, designs=self.designs | {MEAN: design}, likelihood=likelihood
        )


def _check_formula(argument: str, given: Any) -> None:
    if not isinstance(given, str | bool | None):
        raise InputError(
            f'{argument} must be a formula, such as "~ 1" or "~ x"; got {type(given).__name__}'
        )


def side_formula(argument: str, text: Any, mean: Formula, data: Dataset, random: bool) -> Formula:
    _check_formula(argument, text)
    text = "~ 1" if text is True else text
    text = text if "~" in text else f"~ {text}"
    formula = parse_formula(text, mean.predictor_columns, random=True, smooths=True, data=data)
    if formula.smooths:
        raise InputError(f"{argument} takes no smooths; for a curve, use ns(x, 4). Got {text!r}")
    if formula.random and not random:
        raise InputError(f"only glmm takes random effects in {argument}; got {text!r}")
    if formula.responses or not (formula.terms or formula.intercept or formula.random):
        raise InputError(
            f'{argument} takes terms and no response, as in "~ 1" or "~ x"; got {text!r}'
        )
    return learnt_from(formula.having(mean.learnt), data)


def _family(options: Specification) -> Family:
    dispersion, dispersion_link = options.dispersion, options.dispersion_link
    inflation, hurdle = options.zero_inflation, options.hurdle
    for argument in ("dispersion", "zero_inflation", "hurdle"):
        _check_formula(argument, getattr(options, argument))
    family = as_family(options.family, options.link)
    check_choice("dispersion_link", dispersion_link, ("log", "identity"))
    if family.name == "ordinal" and (dispersion or inflation or hurdle):
        raise InputError("the ordinal family takes no model of its dispersion or zeros; remove it")
    if dispersion and family.traits.dispersion is None:
        other = "negative_binomial" if family.name == "poisson" else "beta_binomial"
        raise InputError(
            f"the {family.title} family has no dispersion to model; use {family.instead(other)}"
            + (", if there are several trials a row" if other == "beta_binomial" else "")
        )
    if dispersion_link != "log" and not dispersion:
        raise InputError('dispersion_link needs a formula, such as dispersion="~ x"')
    if inflation and hurdle and hurdle is not True:
        raise InputError("give zero_inflation or hurdle, not both")
    if inflation or hurdle:
        if family.quasi or family.name == "ordered_beta":
            others = {"quasipoisson": "nbinom1", "quasibinomial": "beta_binomial"}
            remedy = "it has zeros of its own, so leave that out"
            if family.quasi:
                remedy = f"for whole counts, use {family.instead(others[family.name])}"
            raise InputError(f"the {family.title} family takes no model of the zeros; {remedy}")
        apart = (
            hurdle
            or family.zeros == "truncated"
            or not (family.discrete or family.name == "tweedie")
        )
        if apart and family.name == "tweedie":
            raise InputError('for amounts behind a hurdle, use family="gamma" or "lognormal"')
        family = replace(family, zeros="hurdle" if apart else "inflated")
    return replace(family, linear_dispersion=dispersion_link == "identity")


def _outcomes_as_numbers(formula: Formula, data: Dataset) -> tuple[Formula, Dataset]:
    """A binomial response of two labels, with the second as the success."""
    match formula.responses:
        case (Name(name),) if (values := data.array(name)).dtype.kind in "OUS":
            factor = as_factor(values, repr(name))
        case (Call(function) as call,) if function in FACTORS:
            name, factor = str(call), Evaluator(data, {})(call).factor
        case _:
            return formula, data
    if len(factor.levels) != 2 and not all(isinstance(x, bool) for x in factor.levels):
        raise InputError(
            f"a binomial response needs two outcomes; {name!r} has {listing(factor.labels)}"
        )
    if isinstance(response := formula.responses[0], Call):
        success = Constant(factor.levels[-1], f'"{factor.labels[-1]}"')
        return replace(formula, responses=(Chain(response.arguments[0], (("==", success),)),)), data
    return formula, data.assign(**{name: np.where(factor.codes < 0, np.nan, factor.codes)})


def _check_informative(family: Family, responses: Responses, label: str, dispersion: bool) -> None:
    y = responses.y if len(responses.weight) == 1 else responses.y[responses.used]
    if y[0] == y[-1] and (y == y[0]).all():
        at_edge = y[0] == 0 or (y[0] == 1 and family.traits.support != "count")
        if at_edge or family.traits.dispersion:
            raise InputError(
                f"the response {label} is {y[0]:g} in every row, so there is nothing to fit"
            )
    binomial = family.instead("binomial") + " without dispersion=" * dispersion
    if family.name == "beta_binomial" and responses.size.max() == 1:
        raise InputError(f"single trials cannot be overdispersed; use {binomial}")
    if family.name == "ordered_beta" and not ((y > 0) & (y < 1)).any():
        raise InputError(f"the response {label} is all zeros and ones; use {binomial}")
    if family.name in ("gaussian", "gamma") and not 1e-154 < np.ptp(y) < 1e154:
        raise InputError("the response's squares overflow or vanish; change its units")


def _most_nodes(structure: RandomStructure, grid: int = MAX_GRID) -> int:
    """For each effect. Only the levels of one factor can be integrated over one by one."""
    if structure.residual:
        return 1
    first = structure.groupings[0].factor
    if any(
        g.known or g.loads or not np.array_equal(g.factor.codes, first.codes) for g in structure
    ):
        return 1
    return max(int((grid + 0.5) ** (1 / sum(len(g.effects) for g in structure))), 1)


def _check_quadrature(structure: RandomStructure, nodes: int) -> None:
    if nodes == 1 or nodes <= (most := _most_nodes(structure)):
        return
    raise InputError(
        f"the effects of a level make too large a grid; use quadrature={most}"
        if most > 1
        else "quadrature needs one grouping of a few effects, without fa(), a tree or a kinship; "
        "leave it out to use Laplace's approximation"
    )


def specify(
    specification: Specification,
    given: Dataset,
    *,
    random: bool = False,
    smooths: bool = False,
    learnt: Mapping[str, Any] | None = None,
) -> Model:
    """`random` asks for random terms. `smooths` allows smooths, and random terms beside them.
    `learnt` is what the formulas of a saved fit took from its data."""
    family, formula, data = _family(specification), specification.formula, given
    dispersion, zero_inflation = specification.dispersion, specification.zero_inflation
    offset, taken = specification.offset, (specification.weights, specification.offset)
    others = [name for name in dot_columns(data) if name not in taken]
    mean = parse_formula(formula, others, random=random or smooths, smooths=smooths, data=data)
    mean = mean.having(learnt or {})
    others_given = mean.random or mean.smooths or mean.offsets or offset is not None
    if not (mean.terms or mean.intercept or others_given):
        raise InputError(f"{formula!r} has neither terms nor an intercept; use ~ 1 for the mean")
    if offset is not None:
        mean = replace(mean, offsets=(*mean.offsets, Name(offset)))
    mixed = bool(random or mean.random or specification.residual)
    if family.quasi and mixed:
        raise InputError(
            "random effects need a likelihood, which a quasi-likelihood is not; "
            + (
                'use family="nbinom1" for counts, or "tweedie" for amounts'
                if family.name == "quasipoisson"
                else 'use family="beta_binomial" for successes out of trials, or "ordered_beta" '
                "for proportions without trials"
            )
        )
    formulas, weights = {}, None
    if dispersion:
        formulas[DISPERSION] = side_formula("dispersion", dispersion, mean, data, random)
    if zeros := zero_inflation or specification.hurdle:
        formulas[ZERO] = side_formula(
            "zero_inflation" if zero_inflation else "hurdle", zeros, mean, data, random
        )
    if family.traits.support == "trials":
        mean, data = _outcomes_as_numbers(mean, data)
    elif family.name == "ordinal":
        mean, data, labels = ranked_outcomes(mean, data)
    also = [data.array(name) for side in formulas.values() for name in side.columns]
    also += map(data.array, specification.correlated_columns)
    if specification.weights is not None:
        also.append(weights := data.variable(specification.weights, "weights"))
    frame, values = model_frame(mean, data, also, sparse=True, predicting=smooths)
    label = formula.partition("~")[0].strip()
    if values.shape[1] == 2 and "cbind" not in label and len(mean.responses) > 1:
        raise InputError(
            f"{label} lists two responses; write I({label}) for a sum, or "
            "cbind(successes, failures)"
        )
    responses = as_responses(
        family,
        values,
        None if weights is None else weights[frame.kept],
        label,
        frame.index,
        not mixed,
    )
    if family.name == "ordinal":
        family = replace(family, categories=categories_of(responses, labels, label))
    _check_informative(family, responses, label, bool(dispersion))
    designs = {MEAN: frame.design}
    designs |= {slot: Design.of(side, frame.data, sparse=True) for slot, side in formulas.items()}
    columns = {
        slot: Columns.of(design, design.offset(frame.data)) for slot, design in designs.items()
    }
    likelihood = Likelihood.of(family, responses, columns).with_responses(responses)
    model = Model(specification, given, frame, designs, likelihood, smooths)
    likelihood = _with_constants(model)
    if mixed:
        known = specification.cov, specification.transform
        structure = RandomStructure.of(frame, *known, formulas, _residual(model))
        _check_quadrature(structure, specification.nodes)
        likelihood = replace(
            MixedLikelihood.around(likelihood, structure), nodes=specification.nodes
        )
    elif specification.cov is not None or specification.transform is not None:
        raise InputError("cov= and transform= belong to a random term, such as (1 | species)")
    return replace(model, likelihood=likelihood)


def _residual(model: Model) -> Residual | Correlation | None:
    """A Gaussian's own residuals are correlated. Any other model gets latent effects."""
    family, given = model.family, model.specification.residual
    sides = (x.formula.random for slot, x in model.designs.items() if slot != MEAN)
    if not given or not family.is_normal or family.linear_dispersion or any(sides):
        return given
    if not model.likelihood.responses.used.all():
        raise InputError("with residual=, weights must be positive; drop the rows that have none")
    return Residual.of(given, model.frame.data)


def _with_constants(model: Model) -> Likelihood:
    """The likelihood, with a coefficient for each parameter that has no formula."""
    likelihood, family = model.likelihood, model.family
    y, rows = likelihood.responses.y, likelihood.rows
    if model.scaled:
        return likelihood.with_columns(DISPERSION, unit_dispersion(family, likelihood.responses))
    if family.traits.dispersion and DISPERSION not in model.designs:
        likelihood = likelihood.with_columns(DISPERSION, intercept(rows))
    for slot in range(SHAPE, SHAPE + len(family.traits.shapes)):
        edge = slot - SHAPE
        unseen = family.name == "ordered_beta" and not (y == edge).any()
        columns = Columns.constant(rows, NEVER * (2 * edge - 1)) if unseen else intercept(rows)
        likelihood = likelihood.with_columns(slot, columns)
    return likelihood
