"""From failed checks to a sentence: what is wrong, and which model to try."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit.errors import listing
from phenokit.family import DISPERSION, MEAN, ZERO, Family, Rows, Zeros, apply_link
from phenokit.formula import Columns
from phenokit.model.likelihood import Likelihood, intercept

MAX_TRIAL_ROWS = 20_000
STRONG_CURVATURE = 0.4
FEW_OUTLIERS = 2
WORTHWHILE = 4.0
"""The fall in AIC that makes another model worth suggesting."""


@dataclass(frozen=True)
class Check:
    statistic: float
    p: float
    above: bool = True
    """Whether the data show more than the model expects."""
    detail: Any = None


def _rivals(family: Family, rows: Rows) -> list[Family]:
    """Other distributions that the same responses could have."""
    y, support = rows.responses.y, family.traits.support
    zeros: list[Zeros] = [family.zeros]
    if family.zeros == "plain" and (y == 0).any():
        zeros.append("inflated")
    if support == "trials":
        link = family.link if family.link not in ("log", "identity") else "logit"
        names = ["binomial", "beta_binomial"] if rows.responses.size.max() > 1 else []
        return [Family(name, link, kind) for name in names for kind in zeros]
    counts = support == "real" and y.min() >= 0 and (y % 1 == 0).all()
    if family.discrete or counts:
        names = ["poisson", "negative_binomial", "nbinom1"]
        return [Family(name, "log", kind) for name in names for kind in zeros]
    if support in ("real", "positive") and y.min() > 0:
        return [Family(name, "log") for name in ("gaussian", "gamma", "lognormal")]
    return []


def _best_rival(family: Family, rows: Rows) -> Family | None:
    """The rival of least AIC, each with a mean that is a line in the link of this fit's."""
    rows = rows.take(np.arange(0, rows.count, -(-rows.count // MAX_TRIAL_ROWS)))
    mean = rows.mean
    if family.traits.support != "trials":
        mean = np.maximum(mean, max(0.05 * np.abs(mean).mean() * (mean.min() <= 0), 1e-300))
    own = (
        -2 * rows.loglik()
        + 2 * bool(family.traits.dispersion)
        + 2 * (family.zeros == "inflated")
        - WORTHWHILE
    )
    found: dict[Family | None, float] = {None: own}
    for rival in _rivals(family, rows):
        if (rival.name, rival.zeros) == (family.name, family.zeros):
            continue
        line = np.clip(apply_link(rival.link, mean), -700, 700)
        columns = {
            MEAN: Columns(rows.count, 2, [(0, np.ones(rows.count)), (1, line)], [], np.zeros(1))
        }
        extra = [DISPERSION] * bool(rival.traits.dispersion) + [ZERO] * (
            rival.zeros in ("inflated", "hurdle")
        )
        columns |= {slot: intercept(rows.count) for slot in extra}
        responses = (
            rows.responses
            if rival.traits.support != "count"
            else replace(rows.responses, size=np.ones(1))
        )
        loglik = Likelihood.of(rival, responses, columns).maximise().loglik
        # Extra zeros must earn more than AIC asks, since they can mimic a long tail.
        found[rival] = (
            np.nan_to_num(-2 * loglik, nan=np.inf)
            + 2 * len(extra)
            + 2 * (rival.zeros != family.zeros)
        )
    return min(found, key=found.__getitem__)


def _try(family: Family, rival: Family) -> str:
    parts = [f'family="{rival.name}"'] * (rival.name != family.name)
    parts += ['zero_inflation="~ 1"'] * (rival.zeros != family.zeros)
    reasons = {
        "negative_binomial": ", whose variance grows with the square of the mean",
        "nbinom1": ' or "quasipoisson", whose variance grows in proportion to the mean',
    }
    reason = reasons.get(rival.name, "") if len(parts) == 1 and rival.name != family.name else ""
    return " with ".join(parts) + reason


def _fault(family: Family, failed: dict[str, Check]) -> tuple[str, str]:
    """The chief fault, and a remedy in case no other family does better."""
    zeros, outliers = failed.get("zeros"), failed.get("outliers")
    if check := failed.get("dispersion"):
        amount = (
            f"with {check.statistic:.3g} times the variance that the {family.title} family allows"
        )
        if not check.above:
            other = "quasibinomial" if family.traits.support == "trials" else "com_poisson"
            remedy = f'family="{other}"' if family.discrete else "another family"
            return f"The data are underdispersed, {amount}", remedy
        also = f", and {zeros.detail}" if zeros and zeros.above else ""
        return (
            f"The data are overdispersed, {amount}{also}",
            'more predictors, dispersion="~ x" or a random effect',
        )
    if zeros:
        remedy = (
            'zero_inflation="~ 1"' if zeros.above and family.zeros == "plain" else 'hurdle="~ 1"'
        )
        return (
            f"There are {zeros.detail}",
            remedy if not family.quasi else f'family="nbinom1" with {remedy}',
        )
    if check := failed.get("spread"):
        name = "x" if check.detail == "the fitted values" else check.detail
        remedy = f'dispersion="~ {name}"' if family.traits.dispersion else "more predictors"
        return (
            f"The spread of the residuals {'grows' if check.above else 'shrinks'} with "
            f"{check.detail}",
            remedy,
        )
    if outliers and "uniformity" not in failed:
        return _outliers(family, outliers), "checking the entries, or a family with a longer tail"
    return (
        f"The residuals do not have the shape of the {family.title} distribution",
        "another family, or more predictors",
    )


def _outliers(family: Family, check: Check) -> str:
    rows = (
        f"Row {listing(check.detail)} lies"
        if len(check.detail) == 1
        else f"Rows {listing(check.detail)} lie"
    )
    return f"{rows} further out than the {family.title} family allows"


def advise(family: Family, rows: Rows, failed: dict[str, Check]) -> str:
    if not failed:
        return f"No check finds fault with the {family.title} model."
    curvature, outliers = failed.get("curvature"), failed.get("outliers")
    if curvature and (
        abs(curvature.statistic) > STRONG_CURVATURE
        or not failed.keys() & {"dispersion", "zeros", "spread"}
    ):
        overall = curvature.detail == "the fitted values"
        remedy = (
            "another link, or an interaction"
            if overall
            else f"poly({curvature.detail}, 2), another link or a smooth"
        )
        if family.link == "identity" and (rival := _best_rival(family, rows)):
            remedy = f'family="{rival.name}" with link="{rival.link}", or {remedy}'
        return (
            f"The residuals curve with {curvature.detail}, so the mean has the wrong form: "
            f"try {remedy}."
        )
    fault, remedy = _fault(family, failed)
    too_few = any(name in failed and not failed[name].above for name in ("dispersion", "zeros"))
    if not (too_few and family.traits.dispersion is None) and (rival := _best_rival(family, rows)):
        remedy = _try(family, rival) + (
            f"; or {remedy}" if remedy.startswith("dispersion=") else ""
        )
    if outliers and len(outliers.detail) <= FEW_OUTLIERS and not fault.startswith("Row"):
        fault = f"{_outliers(family, outliers)}, and may be the cause of what follows. {fault}"
    return f"{fault}: try {remedy}."
