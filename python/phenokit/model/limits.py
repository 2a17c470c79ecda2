"""Estimates that have run off to infinity, and what that says about the data.

A row whose log density no longer changes with a predictor holds no information on it. If the other
rows cannot determine some coefficients, then those have no finite maximum.
"""

from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import listing
from phenokit.family import DISPERSION, MEAN, SHAPE, ZERO, Rows, invert_link
from phenokit.model.advice import switching
from phenokit.model.estimates import Estimates
from phenokit.model.likelihood import FAR, Mask, Solution
from phenokit.model.specification import Model

FLAT = 1e-5
UNBOUNDED = 300
"""A standard error of a row's predictor that only an infinite estimate gives."""


@dataclass(frozen=True)
class Limit:
    slot: int
    coefficients: dict[int, float]
    """The limit of each by position; NaN if nothing bears on it."""
    message: str
    flat: Mask
    """The rows that it fits perfectly."""


def _may_be_flat(rows: Rows, slot: int) -> bool:
    values, family = rows.predictors[slot], rows.family
    ends = np.array([values.min(), values.max()])
    if slot != MEAN:
        return bool(np.abs(ends).max() > FAR) and not (
            slot == DISPERSION and family.linear_dispersion
        )
    if family.link in ("identity", "sqrt", "inverse"):
        return False
    low, high = invert_link(family.link, ends)[0]
    unit = np.abs(rows.responses.y).max() if family.name in ("gaussian", "tweedie") else 1
    return bool(
        family.zeros != "plain" or low < 1e-4 * unit or (family.link != "log" and high > 1 - 1e-4)
    )


def _flat_rows(rows: Rows, slot: int) -> Mask:
    if slot == SHAPE and rows.family.name == "tweedie":
        return np.ones(rows.count, bool)  # Rounding in its series swamps so small a slope.
    moved = (rows.with_predictor(slot, rows.predictors[slot] + shift) for shift in (-0.3, 0.3))
    return np.all([np.abs(it.score()[slot]) < FLAT for it in moved], axis=0)


def _costs_nothing(model: Model, rows: Rows, direction: dict[int, float]) -> bool:
    """Rare events make each zero flat, though all the zeros together may hold an estimate firm."""
    columns = model.likelihood.columns[MEAN]
    change = np.abs(columns.matrix()[:, list(direction)] @ np.array(list(direction.values())))
    return rows.total(np.abs(rows.score()[MEAN]) * (change > 1e-6 * change.max())) < 100 * FLAT


def _groups(model: Model, slot: int, flat: Mask) -> str:
    """The levels, or else the cells, that lie wholly among the flat rows."""
    design = model.designs.get(slot)
    for term in design.terms if design else ():
        if design and (groups := design.grouping(term)) is not None:
            whole = np.bincount(groups.codes[~flat], minlength=len(groups.levels)) == 0
            if whole.any() and not flat.all():
                names = ":".join(label for label in term if label in design.factors)
                return f"{names} is {listing(np.array(groups.labels)[whole].tolist())}"
    return ""


def _explain_mean(model: Model, flat: Mask, names: str) -> str:
    y, where = model.likelihood.responses.y[flat], _groups(model, MEAN, flat)
    if where and model.family.zeros != "plain":
        return (
            f"Where {where} the response is all zeros, or never above its least value, so "
            f"{names} cannot be estimated. Merge or drop the group"
        )
    if where and (y == y[0]).all():
        kind = "An all-zero group" if y[0] == 0 else "A group of all successes"
        return (
            f"{kind} (separation): where {where} the response is always {y[0]:g}, so the estimates "
            f"of {names} are infinite and have no standard errors. confint() still gives a "
            "one-sided limit, and anova() a test; or merge the group with another"
        )
    return (
        f"Separation: the predictors fit {int(flat.sum())} of the {len(flat)} rows perfectly"
        f"{where and f', as where {where}'}, so the estimates of {names} are infinite and have no "
        "standard errors. confint() still gives one-sided limits, and anova() a test; or drop or "
        "merge the predictors"
    )


def _explain(model: Model, slot: int, flat: Mask, names: str, predictor: Floats) -> str:
    family, where = model.family, _groups(model, slot, flat)
    if slot == MEAN:
        return _explain_mean(model, flat, names)
    where = "" if flat.all() else f" where {where}" if where else f" in {int(flat.sum())} rows"
    if slot == DISPERSION and (limit := family.traits.limit):
        value = "infinite" if family.traits.power < 0 else "zero"
        fewer = f", or {switching(model, 'com_poisson')} for underdispersion" * (limit == "poisson")
        advice = f". This is the {limit} fit: use {switching(model, limit)}{fewer}" * bool(
            flat.all()
        )
        return (
            f"The estimate of {family.traits.dispersion} is {value}{where}, because the data "
            f"are not overdispersed{advice}"
        )
    if slot == DISPERSION and family.name == "com_poisson" and (predictor[flat] > 0).all():
        return (
            f"The estimate of phi is infinite{where}, because the counts vary more than a "
            "geometric distribution, the widest of this family; use "
            + switching(model, "negative_binomial")
        )
    if slot == ZERO:
        high = predictor[flat] > 0
        value = "1" if high.all() else "0 or 1" if high.any() else "0"
        kind = "a zero" if family.zeros == "hurdle" else "an extra zero"
        return (
            f"The probability of {kind} is estimated as exactly {value}{where}, so the estimates "
            f"of {names} are infinite. Simplify or drop the model of the zeros"
        )
    if slot == SHAPE and family.name == "tweedie":
        y, high = model.likelihood.responses.y, predictor[0] > 0
        other = switching(model, "gamma") + ' with hurdle="~ 1"' * (
            family.zeros == "plain" and not y.all()
        )
        if not high and (y % 1 == 0).all():
            other = switching(model, "nbinom1")
        elif not high and not model.structure.groupings:
            other = switching(model, "quasipoisson")
        return f"The power is at its limit of {1 + high}; use {other}"
    return f"The estimates of {names} are infinite{where}; simplify the model"


def _ordinal_limits(model: Model, solution: Solution) -> list[Limit]:
    """Thresholds can run off together with the mean's coefficients while every row stays uncertain,
    so these are known by their standard errors, on the latent scale."""
    matrix, width = model.likelihood.columns[MEAN].matrix(), model.likelihood.columns[MEAN].width
    count = model.likelihood.spans[SHAPE + 1].stop
    sizes = np.append(np.sqrt((matrix**2).mean(axis=0)), np.ones(count - width))
    errors = np.hypot(np.linalg.norm(solution.root, axis=1), np.sqrt(solution.diagonal))[:count]
    rows = Estimates((), solution.coefficients[:width], solution.root[:width])
    rows = replace(rows, diagonal=solution.diagonal[:width])
    if not rows.variances(matrix)[model.likelihood.responses.used].max() > UNBOUNDED**2:
        return []
    far = np.flatnonzero(errors * sizes > UNBOUNDED / 10).tolist()
    names = listing([model.names[i] for i in far if 0 < i < width])
    message = (
        f"Separation: the predictors order some categories perfectly, so the estimates of {names} "
        "are infinite and have no standard errors. anova() still gives a test; or merge groups or "
        "categories"
    )
    return [Limit(MEAN, {i: np.copysign(np.inf, solution.coefficients[i]) for i in far}, message)]


def find_limits(model: Model, solution: Solution) -> list[Limit]:
    if model.family.categories:
        return _ordinal_limits(model, solution)
    likelihood, limits = model.likelihood, []
    rows, used = likelihood.at(solution), likelihood.responses.used
    for slot, span in enumerate(likelihood.spans[: len(rows.predictors)]):
        if not span or not _may_be_flat(rows, slot):
            continue
        flat = _flat_rows(rows, slot) & used
        if slot == MEAN:
            y, size = rows.responses.y, rows.responses.size
            flat &= (y <= 0) | (y == 1) | (np.rint(y * size) == 1) & (rows.family.zeros == "hurdle")
        if not flat.any():
            continue
        free = np.ones(likelihood.width, bool)
        free[[vector[-1][0] for vector in solution.null]] = False
        null = _core.null_space(likelihood.columns[slot], (used & ~flat).astype(float), free[span])
        direction: dict[int, float] = {}
        for vector in null:
            distance = solution.coefficients[span[vector[-1][0]]]
            for position, value in vector:
                direction[span[position]] = direction.get(span[position], 0) + distance * value
        if direction and (slot != MEAN or _costs_nothing(model, rows, direction)):
            every = model.names
            names = listing([every[position] for position in sorted(direction)])
            unseen = slot == MEAN and rows.family.zeros == "hurdle"
            ends = {i: np.nan if unseen else np.copysign(np.inf, x) for i, x in direction.items()}
            message = _explain(model, slot, flat | ~used, names, rows.predictors[slot])
            limits.append(Limit(slot, ends, message, flat))
    return limits
