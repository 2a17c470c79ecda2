"""From formulas, data and a family's name to a likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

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
from phenokit.model.likelihood import Likelihood, intercept, unit_dispersion

GIVEN_OFFSET = "(offset)"
PREFIXES = {MEAN: "", DISPERSION: "dispersion: ", ZERO: "zero: "}
NEVER = 50.0
"""A cut point that no row reaches."""


class Options(NamedTuple):
    link: str | None
    dispersion: str | None
    dispersion_link: str
    zero_inflation: str | bool | None
    hurdle: str | bool | None


@dataclass(frozen=True, eq=False)
class Model:
    """`designs` holds the design of each predictor that the user gave a formula."""

    frame: ModelFrame
    designs: dict[int, Design]
    likelihood: Likelihood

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
            and not self.frame.design.formula.random
        )

    @property
    def scaled(self) -> bool:
        """Whether the dispersion is estimated from the residuals, after the fit."""
        return self.classical and self.family.traits.scaled

    @property
    def names(self) -> tuple[str, ...]:
        """Of all the coefficients."""
        names: list[str] = []
        for slot, columns in enumerate(self.likelihood.columns):
            if columns.width and slot >= SHAPE:
                names.append(self.family.traits.shapes[slot - SHAPE])
            elif columns.width:
                own = self.designs[slot].columns if slot in self.designs else ("(Intercept)",)
                names += [PREFIXES[slot] + name for name in own]
        return (*names, *self.likelihood.other_names)

    def with_sum_coding(self) -> Model:
        design = self.frame.design.with_sum_coding()
        columns = Columns.of(design, self.likelihood.columns[MEAN].offset)
        frame, likelihood = (
            replace(self.frame, design=design),
            self.likelihood.with_columns(MEAN, columns),
        )
        return Model(frame, self.designs | {MEAN: design}, likelihood)


def _side_formula(argument: str, text: Any, mean: Formula, data: Dataset) -> Formula:
    text = "~ 1" if text is True else text
    text = text if "~" in text else f"~ {text}"
    formula = parse_formula(text, mean.predictor_columns, random=True, data=data)
    if formula.responses or formula.random or not (formula.terms or formula.intercept):
        raise InputError(
            f'{argument} takes fixed terms and no response, as in "~ 1" or "~ x"; got {text!r}'
        )
    return learnt_from(formula, data)


def _family(name: str, options: Options) -> Family:
    link, dispersion, dispersion_link, inflation, hurdle = options
    for argument in ("dispersion", "zero_inflation", "hurdle"):
        if not isinstance(given := getattr(options, argument), str | bool | None):
            raise InputError(
                f'{argument} must be a formula, such as "~ 1" or "~ x"; got {type(given).__name__}'
            )
    family = as_family(name, link)
    check_choice("dispersion_link", dispersion_link, ("log", "identity"))
    if dispersion and family.traits.dispersion is None:
        other = "negative_binomial" if family.name == "poisson" else "beta_binomial"
        raise InputError(
            f'the {family.title} family has no dispersion to model; use family="{other}"'
        )
    if dispersion_link != "log" and not dispersion:
        raise InputError('dispersion_link needs a formula, such as dispersion="~ x"')
    if inflation and hurdle and hurdle is not True:
        raise InputError("give zero_inflation or hurdle, not both")
    if inflation or hurdle:
        if family.quasi or family.name == "ordered_beta":
            others = {"quasipoisson": "nbinom1", "quasibinomial": "beta_binomial"}
            raise InputError(
                f"the {family.title} family takes no model of the zeros; "
                f'use family="{others.get(family.name, "beta")}"'
            )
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


def _check_informative(family: Family, responses: Responses, label: str) -> None:
    y = responses.y if len(responses.weight) == 1 else responses.y[responses.used]
    if y[0] == y[-1] and (y == y[0]).all():
        at_edge = y[0] == 0 or (y[0] == 1 and family.traits.support != "count")
        if at_edge or family.traits.dispersion:
            raise InputError(
                f"the response {label} is {y[0]:g} in every row, so there is nothing to fit"
            )
    if family.name == "beta_binomial" and responses.size.max() == 1:
        raise InputError('single trials cannot be overdispersed; use family="binomial"')
    if family.name == "ordered_beta" and not ((y > 0) & (y < 1)).any():
        raise InputError(f'the response {label} is all zeros and ones; use family="binomial"')
    if family.name in ("gaussian", "gamma") and not 1e-154 < np.ptp(y) < 1e154:
        raise InputError("the response's squares overflow or vanish; change its units")


def specify(
    formula: str,
    data: Any,
    family_name: str,
    options: Options,
    weights: Any,
    offset: Any,
    *,
    random: bool = False,
    smooths: bool = False,
) -> Model:
    family = _family(family_name, options)
    _, dispersion, _, zero_inflation, hurdle = options
    data = as_dataset(data)
    taken = {given for given in (weights, offset) if isinstance(given, str)}
    others = [name for name in dot_columns(data) if name not in taken]
    mean = parse_formula(formula, others, random=random, smooths=smooths, data=data)
    others_given = mean.random or mean.smooths or mean.offsets or offset is not None
    if not (mean.terms or mean.intercept or others_given):
        raise InputError(f"{formula!r} has neither terms nor an intercept; use ~ 1 for the mean")
    if offset is not None:
        if not isinstance(offset, str):
            data, offset = (
                data.assign(**{GIVEN_OFFSET: data.variable(offset, "offset")}),
                GIVEN_OFFSET,
            )
        mean = replace(mean, offsets=(*mean.offsets, Name(offset)))
    formulas = {}
    if dispersion:
        formulas[DISPERSION] = _side_formula("dispersion", dispersion, mean, data)
    if zeros := zero_inflation or hurdle:
        formulas[ZERO] = _side_formula(
            "zero_inflation" if zero_inflation else "hurdle", zeros, mean, data
        )
    if family.traits.support == "trials":
        mean, data = _outcomes_as_numbers(mean, data)
    also = [data.array(name) for side in formulas.values() for name in side.columns]
    if weights is not None:
        also.append(weights := data.variable(weights, "weights"))
    frame, values = model_frame(mean, data, also, sparse=True, predicting=smooths)
    label = formula.partition("~")[0].strip()
    if values.shape[1] == 2 and "cbind" not in label and len(mean.responses) > 1:
        raise InputError(
            f"{label} lists two responses; write I({label}) for a sum, or "
            "cbind(successes, failures)"
        )
    responses = as_responses(
        family, values, None if weights is None else weights[frame.kept], label, frame.index
    )
    _check_informative(family, responses, label)
    designs = {MEAN: frame.design}
    designs |= {slot: Design.of(side, frame.data, sparse=True) for slot, side in formulas.items()}
    columns = {
        slot: Columns.of(design, design.offset(frame.data)) for slot, design in designs.items()
    }
    model = Model(frame, designs, Likelihood.of(family, responses, columns))
    return replace(model, likelihood=_with_constants(model))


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
