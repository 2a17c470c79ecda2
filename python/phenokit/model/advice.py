"""From failed checks to a sentence: what is wrong, and which model to try."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit.errors import listing
from phenokit.family import DISPERSION, MEAN, ZERO, Family, Rows, Zeros, apply_link, as_family
from phenokit.formula import Columns, Design, Name, as_written
from phenokit.model.dependence import Dependence
from phenokit.model.likelihood import Likelihood, intercept
from phenokit.model.specification import Model
from phenokit.structure import Correlation

OVERALL = "the fitted values"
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
    if family.categories:
        return None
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
        # Zero inflation gets an extra AIC penalty, because it can mimic a long tail.
        found[rival] = (
            np.nan_to_num(-2 * loglik, nan=np.inf)
            + 2 * len(extra)
            + 2 * (rival.zeros != family.zeros)
        )
    return min(found, key=found.__getitem__)


def switching(model: Model, name: str, link: str | None = None, name_link: bool = False) -> str:
    """The arguments that give a model another family."""
    family = model.family
    if as_family(model.specification.family).zeros == "truncated" and not name.startswith("quasi"):
        family = replace(family, zeros="truncated")
    lacking = DISPERSION in model.designs and not as_family(name).traits.dispersion
    text = family.instead(name, link)
    if link and "link=" not in text and (name_link or model.specification.link not in (None, link)):
        text += f' with link="{link}"'
    return text + " without dispersion=" * lacking


def _outliers(family: Family, check: Check) -> str:
    rows = (
        f"Row {listing(check.detail)} lies"
        if len(check.detail) == 1
        else f"Rows {listing(check.detail)} lie"
    )
    return f"{rows} further out than the {family.title} family allows"


def correlation_advice(
    found: Dependence, fitted: Correlation | None, gaussian: bool, call: str = ""
) -> str:
    """For a model whose `residual=` is `fitted`, and that another `call` may have to replace."""
    remedy = found.remedy(gaussian)
    if fitted and set(fitted.axes) == set(remedy.axes) and remedy.blocks in ((), fitted.blocks):
        if fitted.nugget:
            return (
                f"{found.describe()}: try more predictors, or a smooth of {fitted.axes[0]} in gam."
            )
        remedy = replace(fitted, nugget=True)
    return f"{found.describe()}: try {call}residual={remedy!r}."


@dataclass(frozen=True)
class Adviser:
    """Remedies that the function which made a fit will accept."""

    model: Model
    design: Design
    """With every variable of the mean, those in smooths too."""
    takes_family: bool

    @property
    def family(self) -> Family:
        return self.model.family

    def _call(self, arguments: str) -> str:
        return arguments if self.takes_family else f"glmm with {arguments}"

    def _written(self, label: str) -> str:
        """A variable as a formula must spell it."""
        designs = [self.design, *self.model.designs.values()]
        nodes = {str(x): x for design in designs for x in design.formula.right_side}
        node = Name(label) if label in self.model.frame.data else nodes.get(label)
        return as_written(node) if node else label

    @property
    def _may_be_quasi(self) -> bool:
        return self.family.zeros == "plain" and not self.model.is_mixed

    def _rival(self, rival: Family, name_link: bool = False) -> str:
        family, renamed = self.family, rival.name != self.family.name
        parts = [switching(self.model, rival.name, rival.link, name_link)] * renamed
        parts += ['zero_inflation="~ 1"'] * (rival.zeros != family.zeros)
        quasi = ' or "quasipoisson"' * (self._may_be_quasi and parts == ['family="nbinom1"'])
        quasi *= not (family.quasi or (self.model.smoothed and DISPERSION in self.model.designs))
        reasons = {
            "negative_binomial": ", whose variance grows with the square of the mean",
            "nbinom1": f"{quasi}, whose variance grows in proportion to the mean",
        }
        reason = reasons.get(rival.name, "") * (renamed and len(parts) == 1)
        return (
            self._call(" and ".join(parts) if " with" in parts[0] else " with ".join(parts))
            + reason
        )

    def _dispersion(self, against: str) -> str | None:
        """A model of the dispersion with a variable added, or all those of the mean."""
        family, given = self.family, self.model.designs.get(DISPERSION)
        if not family.traits.dispersion or (family.quasi and self.model.smoothed):
            return None
        present = [":".join(map(self._written, term)) for term in (given.terms if given else ())]
        labels = self.design.variables if against == OVERALL else [against]
        if not (added := [x for x in map(self._written, labels) if x not in present]):
            return None
        return f'dispersion="~ {" + ".join(present + added)}"'

    def _underdispersion(self) -> str:
        family = self.family
        if family.traits.support == "trials" and self._may_be_quasi:
            return switching(self.model, "quasibinomial")
        if family.traits.support == "count" and family.name != "com_poisson":
            return switching(self.model, "com_poisson")
        return "fewer predictors" if family.discrete else "another family"

    def _zeros(self, too_many: bool) -> str:
        family = self.family
        if family.zeros == "inflated" and family.name != "tweedie":
            return 'hurdle="~ 1" in place of zero_inflation='
        remedy = 'zero_inflation="~ 1"' if too_many else 'hurdle="~ 1"'
        if family.quasi:
            other = "beta_binomial" if family.traits.support == "trials" else "nbinom1"
            return f"{switching(self.model, other)} with {remedy}"
        if family.name == "tweedie" and not (too_many and family.zeros == "plain"):
            replaced = " in place of zero_inflation=" * (family.zeros == "inflated")
            return f'{switching(self.model, "gamma")} with hurdle="~ 1"{replaced}'
        return remedy

    def _fault(self, failed: dict[str, Check]) -> tuple[str, str]:
        """The chief fault, and a remedy in case no other family does better."""
        family, zeros, outliers = self.family, failed.get("zeros"), failed.get("outliers")
        if check := failed.get("dispersion"):
            amount = (
                f"{check.statistic:.3g} times the variance that the {family.title} family allows"
            )
            if not check.above:
                return f"The data are underdispersed, with {amount}", self._underdispersion()
            also = f", and {zeros.detail}" if zeros and zeros.above else ""
            fixed = not (self.model.smoothed or self.model.is_mixed)
            remedies = [self._dispersion(OVERALL), "more predictors"]
            remedies.append("a random effect" + " in glmm" * fixed)
            return f"The data are overdispersed, with {amount}{also}", ", or ".join(
                filter(None, remedies)
            )
        if zeros:
            return f"There are {zeros.detail}", self._zeros(zeros.above)
        if check := failed.get("spread"):
            change = "grows" if check.above else "shrinks"
            return (
                f"The spread of the residuals {change} with {check.detail}",
                self._dispersion(check.detail) or "more predictors",
            )
        if outliers and "uniformity" not in failed:
            longer = self._call("a family with a longer tail")
            return _outliers(family, outliers), f"checking the entries, or {longer}"
        return (
            f"The residuals do not have the shape of the {family.title} distribution",
            f"{self._call('another family')}, or more predictors",
        )

    def _curvature(self, against: str) -> str:
        link, name = self._call("another link"), self._written(against)
        if against == OVERALL:
            return f"an interaction, or {link}"
        if against not in self.model.frame.design.variables:
            return f"a larger k in the smooth of {name}, or {link}"
        smooth = f"s({name})" + " in gam" * (not self.model.smoothed)
        return f"poly({name}, 2) or {smooth} in place of {name}, or {link}"

    def _correlation(self, found: Dependence) -> str:
        model, family, call = self.model, self.family, ""
        if not (model.is_mixed or model.smoothed):
            call = "glmm with "
        if family.quasi:
            other = "beta_binomial" if family.traits.support == "trials" else "nbinom1"
            call += f"{switching(model, other)} and "
        advice = correlation_advice(found, model.specification.residual, family.is_normal, call)
        advice += " Leave out quadrature=." * (model.specification.nodes > 1)
        unweighted = family.is_normal and not model.likelihood.responses.used.all()
        return advice + " Drop the rows without a weight first." * unweighted

    def verdict(self, rows: Rows, failed: dict[str, Check]) -> str:
        others = {name: check for name, check in failed.items() if name != "autocorrelation"}
        if len(others) == len(failed):
            return self._verdict(rows, failed)
        found: Dependence = failed["autocorrelation"].detail
        if not others:
            return self._correlation(found)
        # Along one series, a wrong form of the mean looks like correlation too.
        if "curvature" in others and found.is_serial and not found.along.blocks:
            return f"{self._verdict(rows, others)} {self._correlation(found)}"
        cause = f"{self._correlation(found)} That alone can make other checks fail."
        return f"{cause} {self._verdict(rows, others)}"

    def _verdict(self, rows: Rows, failed: dict[str, Check]) -> str:
        family = self.family
        if not failed:
            return f"No check finds fault with the {family.title} model."
        curvature, outliers = failed.get("curvature"), failed.get("outliers")
        if curvature and (
            abs(curvature.statistic) > STRONG_CURVATURE
            or not failed.keys() & {"dispersion", "zeros", "spread"}
        ):
            remedy = self._curvature(curvature.detail)
            if family.link == "identity" and (rival := _best_rival(family, rows)):
                remedy = f"{self._rival(rival, name_link=True)}; or {remedy}"
            return (
                f"The residuals curve with {curvature.detail}, so the mean has the wrong form: "
                f"try {remedy}."
            )
        fault, remedy = self._fault(failed)
        too_few = any(name in failed and not failed[name].above for name in ("dispersion", "zeros"))
        if not (too_few and family.traits.dispersion is None) and (
            rival := _best_rival(family, rows)
        ):
            spread = fault.startswith("The spread") and "dispersion=" in remedy
            remedy = self._rival(rival) + f"; or {remedy}" * spread
        if outliers and len(outliers.detail) <= FEW_OUTLIERS and not fault.startswith("Row"):
            fault = f"{_outliers(family, outliers)}, and may be the cause of what follows. {fault}"
        return f"{fault}: try {remedy}."
