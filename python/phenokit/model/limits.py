"""Estimates that have run off to infinity or to a boundary, and what that says about the data.

A row whose log density no longer changes with a predictor holds no information on it. If the other
rows cannot determine some coefficients, then those have no finite maximum. Slopes are taken on
logarithmic scales, and at the fitted dispersion, so that no threshold depends on units.
"""

from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core
from phenokit.data import Floats
from phenokit.errors import listing
from phenokit.family import DISPERSION, MEAN, SHAPE, ZERO, Family, Responses, Rows, invert_link
from phenokit.formula import Columns
from phenokit.model.advice import switching
from phenokit.model.estimates import Estimates, NullVector
from phenokit.model.laplace import MixedLikelihood
from phenokit.model.likelihood import FAR, Likelihood, Mask, Solution
from phenokit.model.specification import Model

FLAT = 1e-5
UNBOUNDED = 300
"""A standard error of a row's predictor that only an infinite estimate gives."""
MOST_SUSPECTS = 20
"""The most terms that are refitted, to see whether the others separate the rows without them."""

Direction = dict[int, float]
"""A change in some coefficients, by position."""


@dataclass(frozen=True)
class Limit:
    slot: int
    coefficients: dict[int, float]
    """The limit of each by position; NaN if nothing bears on it."""
    message: str
    flat: Mask
    """The rows that it fits perfectly."""


def _typical_response(rows: Rows) -> float:
    """One, unless the response has units."""
    family = rows.family
    measured = family.traits.support in ("real", "non-negative")
    return float(np.abs(rows.responses.y).mean()) if measured else 1.0


def _may_be_flat(rows: Rows, slot: int) -> bool:
    values, family = rows.predictors[slot], rows.family
    ends = np.array([values.min(), values.max()])
    if slot != MEAN:
        return bool(np.abs(ends).max() > FAR) and not (
            slot == DISPERSION and family.linear_dispersion
        )
    if family.link in ("identity", "sqrt"):
        return False
    means = invert_link(family.link, ends)[0]
    certain = family.link not in ("log", "inverse") and means.max() > 1 - 1e-4
    return bool(family.zeros != "plain" or means.min() < 1e-4 * _typical_response(rows) or certain)


def _slopes(rows: Rows, slots: tuple[int, ...], shift: float = 0.0) -> Floats:
    """The size of each row's slope as some predictors move together, after a `shift` that way."""
    family, inverse = rows.family, slots == (MEAN,) and rows.family.link == "inverse"
    for slot in slots:
        values = rows.predictors[slot]
        rows = rows.with_predictor(slot, values * np.exp(shift) if inverse else values + shift)
    slopes = rows.score()[list(slots)].sum(axis=0) * (rows.predictors[MEAN] if inverse else 1)
    # The equations of a quasi-likelihood have the units of the response.
    return np.abs(slopes) / (_typical_response(rows) if family.quasi else 1)


def _is_level(rows: Rows, *slots: int) -> Mask:
    return np.all([_slopes(rows, slots, shift) < FLAT for shift in (-0.3, 0.3)], axis=0)


def flat_rows(rows: Rows, slot: int = MEAN) -> Mask:
    """The rows that have no information left on a predictor."""
    family, y = rows.family, rows.responses.y
    if not _may_be_flat(rows, slot):
        return np.zeros(rows.count, bool)
    if slot == SHAPE and family.name == "tweedie":
        return np.ones(rows.count, bool)  # Rounding in its series swamps so small a slope.
    flat = _is_level(rows, slot) & rows.responses.used
    if slot != MEAN or _is_truncated(family, "nbinom1"):
        return flat
    least = (np.rint(y * rows.responses.size) == 1) & (family.zeros in ("hurdle", "truncated"))
    return flat & ((y <= 0) | least | (y == 1) & (family.traits.support in ("trials", "unit")))


def _is_truncated(family: Family, name: str) -> bool:
    return family.name == name and family.zeros in ("hurdle", "truncated")


def series_rows(rows: Rows) -> Mask:
    """The rows of a truncated negative binomial whose θ and mean have vanished together. Their
    counts then follow Fisher's logarithmic series."""
    family, low = rows.family, rows.predictors[DISPERSION] < -FAR
    logs = family.link == "log" and not family.linear_dispersion
    if not (_is_truncated(family, "negative_binomial") and logs and low.any()):
        return np.zeros(rows.count, bool)
    return low & _is_level(rows, MEAN, DISPERSION) & rows.responses.used


def _change(likelihood: Likelihood, slot: int, direction: Direction) -> Floats:
    """The change in one linear predictor along a direction of the coefficients."""
    step = np.array([direction.get(i, 0.0) for i in likelihood.spans[slot]])
    return np.asarray(likelihood.columns[slot].matrix() @ step)


def _unseen(likelihood: Likelihood, solution: Solution, slot: int, flat: Mask) -> list[NullVector]:
    """The ways in which the coefficients can move without changing the other rows."""
    span, free = likelihood.spans[slot], np.ones(likelihood.width, bool)
    free[[vector[-1][0] for vector in solution.null]] = False
    weights = (likelihood.responses.used & ~flat).astype(float)
    null = _core.null_space(likelihood.columns[slot], weights, free[span])
    return [[(span[i], value) for i, value in vector] for vector in null]


def _travelled(null: list[NullVector], solution: Solution) -> Direction:
    """The part of the estimates that lies along those ways."""
    direction = Direction()
    for vector in null:
        # A coefficient that no row bears on stays at its start of zero.
        distance = solution.coefficients[vector[-1][0]] or 1.0
        for position, value in vector:
            direction[position] = direction.get(position, 0) + distance * value
    return direction


def _needed(model: Model, solution: Solution, slot: int, null: list[NullVector]) -> Direction:
    """Without the terms that only ride along, since the others separate the same rows."""
    design, likelihood = model.designs.get(slot), model.likelihood
    spans = [design.span(term) for term in design.terms] if design else []
    first, pivots = likelihood.spans[slot].start, {vector[-1][0] for vector in null}
    suspects = [own for span in spans if (own := {first + i for i in span} & pivots)]
    if len(null) == 1 or len(suspects) > MOST_SUSPECTS:
        return _travelled(null, solution)
    if isinstance(likelihood, MixedLikelihood):
        solution = (likelihood := likelihood.fixed).maximise()
    unit = _typical_response(likelihood.at(solution)) if model.family.quasi else 1
    least, held = (
        solution.loglik - 100 * FLAT * unit * likelihood.responses.weight.mean(),
        set[int](),
    )
    for own in reversed(suspects):
        if held | own != pivots:
            without = likelihood.maximise(dict.fromkeys(held | own, 0.0))
            if without.loglik > least:
                held, solution = held | own, without
    return _travelled([vector for vector in null if vector[-1][0] not in held], solution)


def _groups(model: Model, slot: int, rows: Mask, direction: Direction) -> str:
    """The levels or cells that make up some rows, if the terms that move have such."""
    design, found, left = model.designs.get(slot), [], rows & model.likelihood.responses.used
    others, first = model.likelihood.responses.used & ~rows, model.likelihood.spans[slot].start
    for term in design.terms if design and others.any() else ():
        assert design
        groups = design.grouping(term)
        if groups is None or not any(first + i in direction for i in design.span(term)):
            continue
        whole = np.bincount(groups.codes[others], minlength=len(groups.levels)) == 0
        whole &= np.bincount(groups.codes[left], minlength=len(groups.levels)) > 0
        if whole.any():
            names = ":".join(label for label in term if label in design.factors)
            found.append(f"{names} is {listing(np.array(groups.labels)[whole].tolist())}")
            left = left & ~whole[groups.codes]
    return "" if left.any() else " or ".join(found)


def series_note(where: str = "", names: str = "the intercept") -> str:
    return (
        f"The counts{where} have the longest tail that a truncated negative binomial can, that of "
        f"a logarithmic series. So the mean before truncation is 0, and the estimates of {names} "
        "are infinite. The expected counts, the other coefficients and the tests of terms hold"
    )


def _explain_mean(model: Model, flat: Mask, names: str, where: str) -> str:
    y = model.likelihood.responses.y[flat]
    if _is_truncated(model.family, "nbinom1") and y.max() > 1:
        return series_note(where and f" where {where}", names)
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


def _explain(model: Model, slot: int, flat: Mask, direction: Direction, predictor: Floats) -> str:
    family, where = model.family, _groups(model, slot, flat, direction)
    names, everywhere = _names(model, direction), (flat | ~model.likelihood.responses.used).all()
    if slot == MEAN:
        return _explain_mean(model, flat, names, where)
    where = "" if everywhere else f" where {where}" if where else f" in {int(flat.sum())} rows"
    narrow = (predictor[flat] * family.traits.power < 0).all()
    if slot == DISPERSION and narrow and (limit := family.traits.limit):
        value = "infinite" if family.traits.power < 0 else "zero"
        fewer = f", or {switching(model, 'com_poisson')} for underdispersion" * (limit == "poisson")
        advice = f". This is the {limit} fit: use {switching(model, limit)}{fewer}" * bool(
            everywhere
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
        elif not high and not model.is_mixed:
            other = switching(model, "quasipoisson")
        return f"The power is at its limit of {1 + high}; use {other}"
    return f"The estimates of {names} are infinite{where}; simplify the model"


def _names(model: Model, direction: Direction) -> str:
    every = model.names
    return listing([every[position] for position in sorted(direction)])


def _infinite(direction: Direction) -> Direction:
    return {position: np.copysign(np.inf, x) for position, x in direction.items()}


def _limit(model: Model, solution: Solution, rows: Rows, slot: int) -> Limit | None:
    likelihood, flat = model.likelihood, flat_rows(rows, slot)
    null = _unseen(likelihood, solution, slot, flat) if flat.any() else []
    if not (direction := _travelled(null, solution)):
        return None
    change = np.abs(_change(likelihood, slot, direction))
    moved = flat & (change >= 1e-6 * change.max())
    # With rare events each zero has a tiny score, but their sum may keep the estimate finite.
    if slot == MEAN and rows.total(_slopes(rows, (MEAN,)) * moved) > 100 * FLAT:
        return None
    needed = _needed(model, solution, slot, null)
    unobserved = (
        slot != ZERO and rows.family.zeros == "hurdle" and not rows.responses.y[moved].any()
    )
    ends = dict.fromkeys(direction, np.nan) | ({} if unobserved else _infinite(needed))
    message = _explain(model, slot, moved, needed, rows.predictors[slot])
    if idle := {i: x for i, x in direction.items() if i not in needed}:
        message += f". No row is left to estimate {_names(model, idle)} from"
    return Limit(slot, ends, message, moved)


def _series_limit(model: Model, solution: Solution, rows: Rows) -> Limit | None:
    likelihood, flat, counted = model.likelihood, series_rows(rows), rows.responses.y > 0
    if not (flat & counted).any():
        return None
    null = _unseen(likelihood, solution, DISPERSION, flat | ~counted)
    if not (direction := _travelled(null, solution)):
        return None
    # The mean's predictor falls as far as log θ.
    change = _change(likelihood, DISPERSION, direction)
    target = Responses(change, weight=(counted & rows.responses.used).astype(float))
    columns: Columns = replace(likelihood.columns[MEAN], offset=np.zeros(1))
    steps = Likelihood.of(Family("gaussian", "identity"), target, {MEAN: columns}).maximise()
    sizes = np.abs(steps.coefficients) * (np.abs(columns.matrix()).sum(axis=0) / rows.count)
    falling = {int(i): steps.coefficients[i] for i in np.flatnonzero(sizes > 1e-8 * sizes.max())}
    where = _groups(model, DISPERSION, flat, direction)
    note = series_note(where and f" where {where}", _names(model, falling))
    return Limit(
        MEAN,
        _infinite(direction | falling),
        f"The estimate of theta is 0. {note}",
        np.zeros_like(flat),
    )


def _ordinal_limits(model: Model, solution: Solution) -> list[Limit]:
    """Thresholds can run off together with the mean's coefficients while every row stays uncertain,
    so these are known by their standard errors, on the latent scale."""
    matrix, width = model.likelihood.columns[MEAN].matrix(), model.likelihood.columns[MEAN].width
    count = model.likelihood.spans[SHAPE + 1].stop
    sizes = np.append(np.sqrt((matrix**2).mean(axis=0)), np.ones(count - width))
    errors = np.hypot(np.linalg.norm(solution.root, axis=1), np.sqrt(solution.diagonal))[:count]
    rows = Estimates((), solution.coefficients[:width], solution.root[:width])
    rows = replace(rows, diagonal=solution.diagonal[:width])
    if not (
        flat := (rows.variances(matrix) > UNBOUNDED**2) & model.likelihood.responses.used
    ).any():
        return []
    far = np.flatnonzero(errors * sizes > UNBOUNDED / 10).tolist()
    names = listing([model.names[i] for i in far if 0 < i < width])
    message = (
        f"Separation: the predictors order some categories perfectly, so the estimates of {names} "
        "are infinite and have no standard errors. anova() still gives a test; or merge groups or "
        "categories"
    )
    return [Limit(MEAN, _infinite({i: solution.coefficients[i] for i in far}), message, flat)]


def find_limits(model: Model, solution: Solution) -> list[Limit]:
    if model.family.categories:
        return _ordinal_limits(model, solution)
    rows, spans = model.likelihood.at(solution), model.likelihood.spans
    slots = (slot for slot in range(len(rows.predictors)) if spans[slot])
    each = [_limit(model, solution, rows, slot) for slot in slots]
    return [limit for limit in (*each, _series_limit(model, solution, rows)) if limit]


def edge_notes(model: Model, solution: Solution) -> list[str]:
    """For a maximum at which some means have reached the edge of their range."""
    if not solution.edge:
        return []
    family, names = model.family, model.frame.index()[solution.edge].tolist()
    ends = np.unique(np.rint(solution.predictors[MEAN][solution.edge]))
    values = " or ".join(f"{x:g}" for x in invert_link(family.link, ends)[0])
    return [
        f"The maximum is on a boundary: the mean is {values} in "
        f"{'row' if len(names) == 1 else 'rows'} {listing(names)}, and the {family.link} link "
        f'would take it further. The estimates are the best within range; link="'
        f'{family.traits.links[0]}" has no boundary'
    ]
