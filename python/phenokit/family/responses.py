"""Responses and weights at the door: what a family accepts, and what to use when it does not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phenokit.data import Floats, as_floats
from phenokit.errors import InputError, listing
from phenokit.family.definition import Family

MAX_COUNT = 2.0**53
MAX_TRIALS = 1e9
HURDLE = '. Or model the zeros apart, with hurdle="~ 1"'

RowNames = Callable[[], Any]
"""Gives a label for each row, which only a message needs."""


def _one() -> Floats:
    return np.ones(1)


@dataclass(frozen=True, eq=False)
class Responses:
    """`size` and `weight` hold one value a row, or a single one for all."""

    y: Floats
    """For the binomial families, proportions."""
    size: Floats = field(default_factory=_one)
    """A binomial's trials; the precision of a Gaussian, log-normal, Gamma or Tweedie."""
    weight: Floats = field(default_factory=_one)
    """What each row's log density is multiplied by."""

    @property
    def used(self) -> Any:
        """Whether each row counts."""
        return np.broadcast_to(self.weight > 0, len(self.y))


def _is_whole(values: Floats, tolerance: float = 1e-7) -> Any:
    rounded = np.rint(values)
    exact = rounded == values
    return exact if exact.all() else np.abs(values - rounded) <= tolerance


def _suitable(family: Family, y: Floats) -> str:
    """Another family, for values like these."""
    low, high, whole = y.min(), y.max(), _is_whole(y).all()
    hurdle = family.zeros == "hurdle"
    if low < 0:
        return f"{family.instead('gaussian')} allows negative values"
    if whole and high <= MAX_COUNT:
        name = "binomial" if high <= 1 else "negative_binomial"
        name = family.name if family.traits.support == "count" else name
        untruncated = replace(family, zeros="plain") if low == 0 else family
        lacking = name == "binomial" and family.traits.dispersion is not None
        return f"{untruncated.instead(name)}{', without dispersion=,' * lacking} suits these values"
    if high <= 1:
        name = "beta" if (low > 0 or hurdle) and high < 1 else "ordered_beta"
        return f"{family.instead(name)} suits proportions like these"
    if low == 0 and not hurdle:
        return f"{family.instead('tweedie')} allows zeros among positive amounts"
    return f"{family.instead('gamma')} suits positive amounts"


def _refuse(bad: Any, subject: str, problem: str, remedy: str, names: RowNames) -> None:
    if bad.any():
        rows = np.asarray(names(), object)[bad].tolist()
        where = f"row {listing(rows)}" if len(rows) == 1 else f"{len(rows)} rows ({listing(rows)})"
        raise InputError(f"{subject} is {problem} in {where}; {remedy}")


def _check_range(family: Family, y: Floats, label: str, names: RowNames, quasi: bool) -> None:
    support, low, high = family.traits.support, y.min(), y.max()

    def refuse(bad: Any, problem: str, advice: str = "") -> None:
        remedy = f"the {family.title} family cannot give that, but {_suitable(family, y)}{advice}"
        _refuse(bad, f"the response {label}", problem, remedy, names)

    if support not in ("real", "categories") and low < 0:
        refuse(y < 0, "negative")
    if support == "trials" and high > 1:
        refuse(y > 1, "above 1", ". For counts out of a total, write cbind(successes, failures)")
    if support in ("unit", "open unit") and high > 1:
        refuse(y > 1, "above 1", ". Divide percentages by 100" * bool(high <= 100))
    if support == "open unit" and high == 1:
        refuse(y == 1, "exactly 1")
    if support in ("positive", "open unit") and family.zeros == "plain" and low == 0:
        refuse(y == 0, "zero", HURDLE * bool(y[y > 0].min(initial=high) < high))
    if support == "count":
        if not (whole := _is_whole(y)).all():
            advice = ". For rates, use counts with an offset()"
            advice += f", or {family.instead('quasipoisson')}" * quasi
            refuse(~whole, "not a whole number", advice)
        if high > MAX_COUNT:
            refuse(y > MAX_COUNT, "too large to be an exact count")
    if family.zeros == "truncated" and low == 0:
        refuse(y == 0, "zero", HURDLE)


def _check_trials(
    family: Family, given: Responses, counted: bool, label: str, names: RowNames, quasi: bool
) -> None:
    """`counted` is whether successes and failures were given."""
    y, trials = given.y, given.size
    bad = ~(_is_whole(y * trials, 1e-3) & _is_whole(trials)) | (trials > MAX_TRIALS)
    if family.quasi or not bad.any():
        return
    others = [family.instead("quasibinomial")] * quasi
    if counted or _is_whole(y).all():
        remedy = "correct the counts" if counted else "give whole weights, or none"
        remedy += "".join(f", or use {other}" for other in others)
    else:
        remedy = (
            "write cbind(successes, failures), or give each proportion's trials as weights=. "
            f"Without trials, {''.join(f'use {x}, or ' for x in others)}{_suitable(family, y)}"
        )
    problem = "not a whole number of successes out of a whole number of trials"
    _refuse(bad, f"the response {label}", problem, remedy, names)


def as_responses(
    family: Family, values: Floats, weights: Any, label: str, names: RowNames, quasi: bool = True
) -> Responses:
    """Check a response matrix of one column, or of successes and failures, against a family.

    `quasi` is whether the model could be a quasi-likelihood instead.
    """
    trials = family.traits.support == "trials"
    if values.shape[1] > 1 + trials:
        allowed = "one column, or cbind(successes, failures)" if trials else "one column"
        raise InputError(
            f"the {family.title} family needs a response of {allowed}; {label} has "
            f"{values.shape[1]}"
        )
    weight = _one() if weights is None else as_floats(weights, "weights").copy()
    if weight.ndim != 1:
        raise InputError("weights must be one column")
    bad = ~(np.isfinite(weight) & (weight >= 0))
    _refuse(bad, "the weight", "negative or infinite", "correct it or drop the row", names)
    y, size = values[:, 0].copy(), _one()
    if values.shape[1] == 2:
        remedy = "write cbind(successes, failures), where the failures are trials - successes"
        _refuse((values < 0).any(axis=1), f"a count of {label}", "negative", remedy, names)
        size = values.sum(axis=1)
        y /= np.where(size > 0, size, 1)
    elif trials or family.name in ("gaussian", "lognormal", "gamma", "tweedie"):
        size, weight = weight, _one()
    if not size.all():
        size, weight = np.where(size > 0, size, 1), weight * (size > 0)
    if not weight.any():
        raise InputError("every row has a weight of zero, or no trials")
    _check_range(family, y, label, names, quasi)
    if trials:
        _check_trials(family, Responses(y, size), values.shape[1] == 2, label, names, quasi)
    if family.discrete and not family.quasi:
        size = np.rint(size)
        y = np.rint(y * size) / size if trials else np.rint(y, out=y)
    return Responses(y, size, weight)
