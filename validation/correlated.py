"""Tests, limits and forecasts where rows are correlated in time or space."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk
from scipy.spatial.distance import cdist

from validation.harness import Section, Study

XY = ["east", "north"]


def autoregression(
    rng: np.random.Generator, shape: tuple[int, ...], rho: Any, df: float = np.inf
) -> Any:
    """Along the second axis, with a variance of one."""
    noise = (
        rng.normal(size=shape) if np.isinf(df) else rng.standard_t(df, shape) * (1 - 2 / df) ** 0.5
    )
    for t in range(1, shape[1]):
        noise[:, t] = rho * noise[:, t - 1] + np.sqrt(1 - rho**2) * noise[:, t]
    return noise


def _covers(limits: Any, truth: float) -> float:
    return float(limits["lower"] <= truth <= limits["upper"])


@dataclass(frozen=True)
class Series:
    """The last year is forecast. `fitted_nugget` is whether the model has one."""

    sites: int = 10
    years: int = 30
    rho: float = 0.85
    nugget: float = 0.0
    fitted_nugget: bool = False
    df: float = np.inf
    family: str = "gaussian"
    smooth: bool = False
    limits: bool = False
    trend: float = 1.5

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        site, year = np.divmod(np.arange(self.sites * (self.years + 1)), self.years + 1)
        noise = autoregression(rng, (self.sites, self.years + 1), self.rho, self.df).ravel()
        noise = (1 - self.nugget) ** 0.5 * noise + self.nugget**0.5 * rng.normal(size=len(site))
        y = noise + rng.normal(size=self.sites)[site] + effect * self.trend * year / self.years
        if self.family != "gaussian":
            y = rng.poisson(np.exp(2 + y / 2)) if self.family == "poisson" else rng.logistic(y) > 0
        whole = pd.DataFrame({"site": site, "year": year, "y": y})
        data, future = whole[year < self.years], whole[year == self.years][:1]
        formula = ("y ~ s(year)" if self.smooth else "y ~ year") + " + (1 | site)" * (
            self.sites > 1
        )
        residual = pk.ar1("year", "site", self.fitted_nugget)
        with warnings.catch_warnings(action="ignore"):
            if self.smooth:
                return {
                    "a smooth trend": pk.gam(formula, data, self.family, residual=residual)
                    .smooths["p"]
                    .item()
                }
            if self.family == "gaussian":
                fit: Any = pk.lmm(formula, data, residual=residual)
            else:
                fit = pk.glmm(formula, data, self.family, residual=residual)
            found = {"a trend": fit.coef["p"]["year"]}
            if self.family != "gaussian":
                found["a trend, by anova"] = fit.anova().table["p"].item()
            if self.limits and not effect:
                limits = fit.variance_intervals().filter(like="correlation(", axis=0).iloc[0]
                found["limits of the correlation"] = _covers(limits, self.rho)
                forecast = fit.predict(future, interval="prediction").iloc[0]
                found["a forecast's limits"] = _covers(forecast, future["y"].item())
        return found


@dataclass(frozen=True)
class Field:
    """The tested covariate varies as smoothly as the field. One more site is kriged."""

    sites: int = 100
    length: float = 0.12
    smoothness: float = 0.5
    fitted_smoothness: float = 0.5
    neighbours: int | None = None
    family: str = "gaussian"
    limits: bool = False

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        points = rng.uniform(size=(self.sites + 1, 2))
        a = cdist(points, points) * (2 * self.smoothness) ** 0.5 / self.length
        root = np.linalg.cholesky(
            np.exp(-a) * (1 + a * (self.smoothness > 1)) + 1e-9 * np.eye(len(a))
        )
        x, y = (root @ rng.normal(size=(len(a), 2))).T
        y = 0.8**0.5 * y + 0.35 * effect * x
        gaussian = self.family == "gaussian"
        y = rng.normal(y, 0.2**0.5) if gaussian else rng.poisson(np.exp(1.5 + 0.7 * y))
        data = pd.DataFrame(points, columns=XY).assign(x=x, y=y)
        residual = pk.matern(XY, self.fitted_smoothness, gaussian, neighbours=self.neighbours)
        with warnings.catch_warnings(action="ignore"):
            if gaussian:
                fit: Any = pk.lmm("y ~ x", data[1:], residual=residual)
            else:
                fit = pk.glmm("y ~ x", data[1:], self.family, residual=residual)
            found = {"a covariate": fit.coef["p"]["x"]}
            if not effect:
                found["kriging's limits"] = _covers(
                    fit.predict(data[:1], interval="prediction").iloc[0], y[0]
                )
            if self.limits and not effect:
                found["limits of the range"] = _covers(
                    fit.variance_intervals().loc["range | Residual"], self.length
                )
        return found


def field_trial(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    row, column = np.divmod(np.arange(96), 8)
    noise = autoregression(rng, (12, 8), 0.6).T.copy()
    for i in range(1, 12):
        noise[:, i] = 0.5 * noise[:, i - 1] + 0.75**0.5 * noise[:, i]
    line = np.concatenate([rng.permutation(24) for _ in range(4)])
    y = noise.T.ravel() + 0.4 * effect * rng.normal(size=24)[line]
    data = pd.DataFrame({"row": row, "column": column, "line": line, "y": y}).sample(
        90, random_state=rng
    )
    fit = pk.lmm("y ~ C(line)", data, residual=pk.ar1(["row", "column"]))
    return {"lines, by F": fit.anova().table["p"].item()}


def unequal_arms(
    rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    site = np.arange(60) // 6
    treated = np.arange(60) % 6 == 0
    y = rng.normal(3 * effect * treated + rng.normal(size=10)[site], 1 + 2 * treated)
    with warnings.catch_warnings(action="ignore"):
        fit = pk.lmm(
            "y ~ treated + (1 | site)",
            {"y": y, "treated": treated, "site": site},
            dispersion="~ treated",
        )
        return {"a treatment": fit.coef["p"].iloc[1]}


@dataclass(frozen=True)
class Shapes:
    """Twenty variables whose variances fall geometrically, with white noise as digitising adds."""

    subjects: int = 10
    rho: tuple[float, float] = (0.8, 0.8)
    """Of the first and the last variable."""
    noise: float = 0.0

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        subject, time = np.divmod(np.arange(self.subjects * 12), 12)
        y = autoregression(rng, (self.subjects, 12, 20), np.linspace(*self.rho, 20)).reshape(-1, 20)
        y = (y + rng.normal(size=(self.subjects, 20))[subject]) * 0.8 ** np.arange(20)
        arm = subject % 2
        y += rng.normal(0, self.noise, y.shape) + effect * 0.03 * ((1 + arm) * time)[:, None] * (
            np.arange(20) < 5
        )
        data = {"y": y, "time": time, "arm": arm, "subject": subject}
        formula = "y ~ time * arm + (1 | subject)" if self.subjects > 1 else "y ~ time"
        with warnings.catch_warnings(action="ignore"):
            fit = pk.lmm(formula, data, residual=pk.ar1("time", "subject", self.noise > 0))
            p = fit.anova(permutations=draws).table["p"]
        return {
            f"{term}, by permutation": p[term] for term in ("time", "arm", "time:arm") if term in p
        }


@dataclass(frozen=True)
class Check:
    """The effect is a correlation of 0.4 from year to year, or a field."""

    kind: str

    def __call__(
        self, rng: np.random.Generator, effect: bool, draws: pk.Permutations
    ) -> dict[str, float]:
        site, year = np.divmod(np.arange(150), 15)
        noise = autoregression(rng, (10, 15, 8), 0.4 * effect).reshape(150, 8)
        data: dict[str, Any] = {"site": site, "year": year, "x": rng.normal(size=150)}
        y = noise + rng.normal(size=(10, 8))[site]
        formula, along = "y ~ x + year + (1 | site)", None
        with warnings.catch_warnings(action="ignore"):
            if self.kind == "field":
                points, along = rng.uniform(size=(150, 2)), XY
                root = np.linalg.cholesky(np.exp(-cdist(points, points) / 0.1))
                y = rng.normal(effect * root @ rng.normal(size=150))
                fit: Any = pk.glm(
                    "y ~ x", data | {"y": y, "east": points[:, 0], "north": points[:, 1]}
                )
            elif self.kind == "counts":
                fit = pk.glmm(
                    formula, data | {"y": rng.poisson(np.exp(2 + y[:, 0] / 2))}, "negative_binomial"
                )
            else:
                fit = pk.lmm(formula, data | {"y": y if self.kind == "many" else y[:, 0]})
            return {"diagnose": fit.diagnose(along=along).table["p"]["autocorrelation"]}


SCENARIOS: dict[str, Any] = {
    "10 series of 30, ρ = 0.85": Series(limits=True),
    "10 series of 8, ρ = 0.5": Series(years=8, rho=0.5, limits=True),
    "1 series of 30, ρ = 0.5": Series(1, rho=0.5, limits=True, trend=3),
    "1 series of 30, ρ = 0.85": Series(1, limits=True, trend=4),
    "10 series of 30 with a nugget of 0.4": Series(nugget=0.4, fitted_nugget=True),
    "10 series of 30 with heavy tails": Series(df=3),
    "10 Poisson series of 20, ρ = 0.7": Series(years=20, rho=0.7, family="poisson"),
    "10 binary series of 20, ρ = 0.7": Series(years=20, rho=0.7, family="binomial", trend=2.5),
    "1 Poisson series of 40, ρ = 0.6": Series(1, 40, 0.6, family="poisson", trend=3),
    "6 series of 30, ρ = 0.7": Series(6, rho=0.7, smooth=True),
    "1 series of 100, ρ = 0.6": Series(1, 100, 0.6, smooth=True),
    "an exponential field of 100 sites": Field(limits=True),
    "the same with 10 neighbours": Field(neighbours=10),
    "a field that is smoother than the model": Field(smoothness=1.5),
    "a Poisson field of 60 sites": Field(60, family="poisson"),
    "24 lines on a grid of 12 × 8, with 6 plots missing": field_trial,
    "10 treated rows with three times the SD of 50 others": unequal_arms,
    "20 variables in 10 series of 12": Shapes(),
    "the same with digitising error": Shapes(noise=0.3),
    "the same with ρ from 0.9 to 0": Shapes(rho=(0.9, 0.0), noise=0.3),
    "20 variables in 1 series of 12": Shapes(1, (0.5, 0.5)),
    "20 variables in 4 series of 12, with ρ from 0.9 to 0": Shapes(4, (0.9, 0.0), 0.3),
    "10 Gaussian series of 15": Check("one"),
    "10 series of 15 counts": Check("counts"),
    "8 variables in 10 series of 15": Check("many"),
    "150 sites": Check("field"),
}
SECTION = Section(
    "Correlation in time and space",
    """
Each model has the `residual=` or `dispersion=` that its scenario calls for, and several series
have random intercepts too. Tests are those of `coef` unless another is named. For limits, a false
positive is a 95% interval that misses the truth. The rows of `diagnose` are for its test of
autocorrelation in a model without `residual=`; its power is against a correlation of 0.4, or a
field with half the variance.
""",
    [
        *(Study(name, trial) for name, trial in SCENARIOS.items()),
        Study(
            "10 series of 30 with a nugget that the model lacks", Series(nugget=0.4), valid=False
        ),
    ],
)
