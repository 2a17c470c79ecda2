"""A genDA fit in the user's units."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from phenokit.data import Floats
from phenokit.discriminant.encoding import Encoding
from phenokit.discriminant.variational import Estimates
from phenokit.model import critical_value
from phenokit.result import Result


@dataclass(frozen=True, eq=False)
class Component:
    """The model of all classes, or of one. Its arrays have a row for each of the user's columns."""

    encoding: Encoding
    estimates: Estimates
    errors: Floats | None
    own: int | None
    """For the model of one class, that class's place among its means."""

    def _scaled(self, rows: Floats, fill: float = np.nan) -> Floats:
        return self.encoding.restored(rows * self.encoding.link_scale[:, None], fill)

    @property
    def latent_names(self) -> list[str]:
        return [f"LV{number + 1}" for number in range(self.estimates.model.latent)]

    @property
    def means(self) -> Floats:
        means = self._scaled(self.estimates.table[:, : self.estimates.model.classes])
        means += self.encoding.restored(self.encoding.link_center)[:, None]
        return means if self.own is None else means[:, [self.own]]

    @property
    def loadings(self) -> Floats:
        return self._scaled(self.estimates.loadings, 0)

    def _natural(self, dispersions: Floats) -> Floats:
        """The standard deviation, r, or the share of extra zeros."""
        model, natural = self.estimates.model, np.exp(dispersions)
        natural[: model.gaussians] = (self.encoding.scale / np.sqrt(natural))[: model.gaussians]
        inflated = model.has_family("zero_inflated_poisson")
        natural[inflated] = expit(dispersions[inflated])
        natural[model.has_family("poisson", "bernoulli")] = np.nan
        return self.encoding.restored(natural)

    @property
    def dispersions(self) -> Floats:
        return self._natural(self.estimates.table[:, -1])

    @property
    def standardised_loadings(self) -> Floats:
        """Each column's correlations with the latent variables, on the scale of its link."""
        model, loadings = self.estimates.model, self.estimates.loadings
        own = np.exp(-self.estimates.table[:, -1])
        own[model.gaussians :] = np.log1p(own[model.gaussians :])
        own[model.has_family("poisson", "zero_inflated_poisson")] = 1e-6
        own[model.has_family("bernoulli")] = np.pi**2 / 3
        return self.encoding.restored(loadings / np.sqrt((loadings**2).sum(1) + own)[:, None], 0)

    def coefficients(
        self, features: pd.Index, classes: list[str], confidence: float
    ) -> pd.DataFrame:
        """`classes` name the means after the first, which is the intercept."""
        k, last = self.estimates.model.classes, self.estimates.table.shape[1] - 1
        means = self.means
        means[:, 1:] -= means[:, :1]
        columns = {"estimate": np.column_stack([means, self.loadings, self.dispersions])}
        if self.errors is not None:
            effects = range(last + 2, last + 1 + k) if self.own is None else []
            se = self._scaled(self.errors[:, [self.own or 0, *effects, *range(k, last + 1)]])
            critical = critical_value(np.inf, confidence)
            columns |= {"se": se, "lower": columns["estimate"] - critical * se}
            columns["upper"] = columns["estimate"] + critical * se
            at, error = self.estimates.table[:, -1], np.minimum(self.errors[:, last], 50)
            se[:, -1] = np.abs(self._natural(at + 1e-6 * error) - self._natural(at)) * 1e6
            ends = [self._natural(at + sign * critical * error) for sign in (-1, 1)]
            columns["lower"][:, -1], columns["upper"][:, -1] = np.sort(ends, axis=0)
        terms = ["(Intercept)", *classes, *self.latent_names, "dispersion"]
        index = pd.MultiIndex.from_product([features, terms], names=["feature", "term"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        varies = np.repeat(self.encoding.families != "constant", len(terms))
        return table[varies & table["estimate"].notna()]


@dataclass(frozen=True, eq=False, repr=False)
class LatentSummary(Result):
    """The columns of a latent-variable model.

    Attributes
    ----------
    table : pandas.DataFrame
        One row a column: its `family`; whether that was `chosen` from the data; its `dispersion`;
        and its `communality`, the share of its variance within classes, on the scale of its link,
        that the latent variables explain. With separate covariances the last two are the medians
        over the classes.
    bound : float
        A lower bound on the log-likelihood.
    converged : bool

    References
    ----------
    Hui, F. K. C., Warton, D. I., Ormerod, J. T., Haapaniemi, V. and Taskinen, S. (2017).
    Variational approximations for generalized linear latent variable models. Journal of
    Computational and Graphical Statistics 26, 35-43.
    """

    table: pd.DataFrame
    n_specimens: int
    classes: tuple[str, ...]
    bound: float
    converged: bool

    def _heading(self) -> str:
        settings, table = self.settings, self.table
        covariance = (
            "common covariance" if settings["common_covariance"] else "separate covariances"
        )
        classes = f"{len(self.classes)} classes with {covariance}" if self.classes else "no classes"
        families = ", ".join(f"{n:,} {name}" for name, n in Counter(table["family"]).most_common())
        latent = f"{settings['n_latent']} latent variable{'s' * (settings['n_latent'] != 1)}"
        return (
            f"genDA: {self.n_specimens:,} specimens, {len(table):,} features, {classes}\n"
            f"{latent}{' and row effects' * settings['row_effects']}; variational bound "
            f"{self.bound:.2f}{'' if self.converged else ' (not converged)'}\n"
            f"Families: {families}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table
