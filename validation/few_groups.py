"""Tests and limits of `glmm` where few groups replicate a term."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import phenokit as pk
from scipy.special import expit

from validation.harness import Section, Study, Trial

CUTS = (-1.5, -0.3, 0.5, 1.8)


@dataclass(frozen=True)
class Scenario:
    """`t` is the tested column. It varies among the groups, but for `within` of its SD."""

    sizes: tuple[int, ...] = (10,) * 6
    family: str = "poisson"
    sd: float = 0.7
    effect: float = 1.6
    within: float = 0.0
    slope: bool = False
    plots: int = 1
    tree: bool = False
    skewed: bool = False
    spread: bool = False
    bootstrap: bool = False

    def data(self, rng: np.random.Generator, effect: bool) -> tuple[dict[str, Any], Any]:
        count, tree = len(self.sizes), None
        g = np.repeat(np.arange(count), self.sizes)
        t = g % 2 - 0.5 + rng.normal(0, self.within / 2, len(g))
        own = rng.exponential(size=count) - 1 if self.skewed else rng.normal(size=count)
        if self.tree:
            tree = pk.simulate_tree(count, seed=int(rng.integers(2**31)))
            traits = tree.simulate(2, seed=int(rng.integers(2**31))).to_numpy() / tree.height**0.5
            own, t = traits[:, 0], traits[g, 1]
        eta, plot = self.sd * own[g], g * self.plots + np.arange(len(g)) % self.plots
        if self.slope:
            t = rng.normal(0, 0.5, len(g))
            eta += rng.normal(0, 0.6, count)[g] * t
        eta += (
            rng.normal(0, 0.4, plot.max() + 1)[plot] * (self.plots > 1) + self.effect * effect * t
        )
        y = {
            "poisson": lambda: rng.poisson(np.exp(1.5 + eta)),
            "negative_binomial": lambda: rng.poisson(rng.gamma(3, np.exp(1.5 + eta) / 3)),
            "binomial": lambda: rng.binomial(1, expit(eta)),
            "gaussian": lambda: rng.normal(eta),
            "ordinal": lambda: np.digitize(rng.logistic(eta), CUTS),
        }[self.family]()
        return {"y": y, "t": t, "g": np.array(tree.tips)[g] if tree else g, "plot": plot}, tree

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        data, tree = self.data(rng, effect)
        terms = "(t | g)" if self.slope else "(1 | g/plot)" if self.plots > 1 else "(1 | g)"
        with warnings.catch_warnings(action="ignore"):
            fit = pk.glmm(f"y ~ t + {terms}", data, self.family, tree=tree, like_r=draws.like_r)
            if self.bootstrap and not draws.like_r:
                test = fit.anova(bootstrap=39, seed=draws.effective_seed)
                return {"anova by bootstrap": test.table["p"].item()}
            found = {"coef": fit.coef["p"]["t"], "anova": fit.anova().table["p"].item()}
            if self.spread and not effect:
                found["limits of the SD"] = _covers(fit.variance_intervals(), self.sd)
                mean, variance = np.exp(1.5 + self.sd**2 / 2), self.sd**2
                noise = np.pi**2 / 3 if self.family == "binomial" else np.log1p(1 / mean)
                share = variance / (variance + noise)
                found["limits of repeatability"] = _covers(fit.repeatability(), share)
        return found


@dataclass(frozen=True)
class Side:
    """`t` is tested in the model of the zeros or the dispersion, and in that of the mean. The
    `varying` predictors have random intercepts."""

    argument: str
    varying: tuple[str, ...] = ("mean", "side")
    groups: int = 6
    each: int = 40

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        g = np.repeat(np.arange(self.groups), self.each)
        t, spread = g % 2 - 0.5, self.argument == "dispersion"
        sd = 0.4 if spread else 0.8
        mean, side = (
            size * (rng.normal(size=self.groups)[g] * (name in self.varying) + 2.5 * effect * t)
            for name, size in (("mean", 0.5), ("side", sd))
        )
        counts = rng.poisson(np.exp(2 + mean)) * (rng.logistic(side - 0.5) < 0)
        data = {"y": rng.normal(mean, np.exp(side)) if spread else counts, "t": t, "g": g}
        first, second = ("~ t" + " + (1 | g)" * (x in self.varying) for x in ("mean", "side"))
        options: dict[str, Any] = {self.argument: second, "like_r": draws.like_r}
        with warnings.catch_warnings(action="ignore"):
            fit = pk.glmm(f"y {first}", data, "gaussian" if spread else "poisson", **options)
            name = "dispersion_coef" if spread else "zero_coef"
            found = {"coef": fit.coef["p"]["t"], name: getattr(fit, name)["p"]["t"]}
            if self.varying == ("mean", "side") and not (effect or draws.like_r):
                found["limits of the SD"] = _covers(fit.variance_intervals().iloc[1:], sd)
        return found


def _covers(table: Any, truth: float) -> float:
    return float(table["lower"].iloc[0] <= truth <= table["upper"].iloc[0])


SCENARIOS: dict[str, Trial] = {
    "6 Poisson groups of 10": Scenario(spread=True),
    "10 Poisson groups of 10": Scenario((10,) * 10),
    "6 groups with an SD of 0.2": Scenario(sd=0.2, effect=0.8),
    "8 groups of 2 to 40": Scenario((2, 3, 40, 5, 10, 30, 4, 8)),
    "8 groups with skewed effects": Scenario((10,) * 8, skewed=True),
    "8 negative binomial groups": Scenario((10,) * 8, "negative_binomial"),
    "10 binary groups of 20": Scenario((20,) * 10, "binomial", 1.0, 2.4, spread=True),
    "6 Gaussian groups of 3": Scenario((3,) * 6, "gaussian", effect=2.4),
    "a covariate that varies a little within 6 groups": Scenario(within=0.1),
    "a random slope in 8 groups": Scenario((12,) * 8, effect=0.9, slope=True),
    "4 plots in each of 6 sites": Scenario((12,) * 6, plots=4),
    "a trait of 12 species on a tree": Scenario((6,) * 12, effect=0.7, tree=True),
    "8 ordinal groups of 12": Scenario((12,) * 8, "ordinal", 1.0, 2.4),
    "6 groups of 40 that differ in their extra zeros too": Side("zero_inflation"),
    "6 groups of 40 with a hurdle that has no random effect": Side("hurdle", ("mean",)),
    "6 Gaussian groups of 40 that differ in their SD too": Side("dispersion"),
    "6 Gaussian groups of 40 that differ in their SD alone": Side("dispersion", ("side",)),
    "6 Poisson groups of 10; 39 replicates": Scenario(bootstrap=True),
}
SECTION = Section(
    "Generalised mixed models with few groups",
    """
The tested term varies among groups, whose SD is 0.7 on the scale of the link unless it is stated.
`anova` and the profile limits of `confint` share one criterion, and `coef` shares its with
contrasts and marginal means. For limits, a false positive is a 95% interval that misses the truth.
R's columns are those of `like_r=True`.
""",
    [Study(name, scenario) for name, scenario in SCENARIOS.items()],
    beside_r=True,
)
