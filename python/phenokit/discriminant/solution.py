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
    rows: Floats | None = None
    """Each modelled column's observed cells, if estimates are to allow for their being few."""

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
    def _used(self) -> int:
        """The number of latent variables on which any column loads."""
        return int((abs(self.estimates.loadings) > 1e-3).any(axis=0).sum())

    def _overfitting(self, lost: int) -> Floats:
        """A Gaussian column's rows less `lost`, over its residual degrees of freedom; else 1."""
        model, ratios = self.estimates.model, np.ones(len(self.estimates.table))
        if self.rows is not None:
            n = self.rows[: model.gaussians]
            df = n - model.classes - self._used
            ratios[: model.gaussians] = np.maximum(n - lost, 1) / np.maximum(df, 1)
        return ratios

    @property
    def _linked_dispersions(self) -> Floats:
        """As in a regression, a variance is its sum of squares over the degrees of freedom."""
        return self.estimates.table[:, -1] - np.log(self._overfitting(0))

    @property
    def dispersions(self) -> Floats:
        return self._natural(self._linked_dispersions)

    @property
    def communalities(self) -> Floats:
        """A Gaussian column's is adjusted for the number of latent variables, as an R² is."""
        shares = (self.standardised_loadings**2).sum(axis=1)
        excess = self.encoding.restored(self._overfitting(self.estimates.model.classes)) - 1
        return np.maximum(shares - (1 - shares) * excess, 0)

    @property
    def standardised_loadings(self) -> Floats:
        """Each column's correlations with the latent variables, on the scale of its link."""
        model, loadings = self.estimates.model, self.estimates.loadings
        own = np.exp(-self.estimates.table[:, -1])
        own[model.gaussians :] = np.log1p(own[model.gaussians :])
        own[model.has_family("poisson", "zero_inflated_poisson")] = 1e-6
        own[model.has_family("bernoulli")] = np.pi**2 / 3
        return self.encoding.restored(loadings / np.sqrt((loadings**2).sum(1) + own)[:, None], 0)

    def _small_sample(self, errors: Floats, confidence: float) -> tuple[Floats, Floats, Floats]:
        """The errors, each column's critical value, and the bias of its dispersion in errors.

        A column is a regression on k classes and q latent variables. Over n rows a negative
        binomial's variance comes out too small by (k + q) / n, and has the relative error √(2 / n).
        """
        model, n = self.estimates.model, self.rows
        if n is None:
            zeros = np.zeros(len(errors))
            return errors, zeros + critical_value(np.inf, confidence), zeros
        k, q = model.classes, self._used
        df = np.maximum(n - k, 1)
        errors = errors * np.sqrt(n / df)[:, None]
        errors[:, k : k + model.latent + 1] *= np.sqrt(df / np.maximum(df - q, 1))[:, None]
        slack = (k + q) / np.sqrt(2 * np.maximum(n, 1))
        slack[: model.gaussians] = slack[model.has_family("zero_inflated_poisson")] = 0
        return errors, critical_value(df, confidence), slack

    def coefficients(
        self, features: pd.Index, classes: list[str], confidence: float
    ) -> pd.DataFrame:
        """`classes` name the means after the first, which is the intercept."""
        k, last = self.estimates.model.classes, self.estimates.table.shape[1] - 1
        means = self.means
        means[:, 1:] -= means[:, :1]
        columns = {"estimate": np.column_stack([means, self.loadings, self.dispersions])}
        if self.errors is not None:
            errors, critical, slack = self._small_sample(self.errors, confidence)
            effects = range(last + 2, last + 1 + k) if self.own is None else []
            se = self._scaled(errors[:, [self.own or 0, *effects, *range(k, last + 1)]])
            reach = self.encoding.restored(critical)[:, None] * se
            columns |= {"se": se, "lower": columns["estimate"] - reach}
            columns["upper"] = columns["estimate"] + reach
            at, error = self._linked_dispersions, np.minimum(errors[:, last], 50)
            se[:, -1] = np.abs(self._natural(at + 1e-6 * error) - self._natural(at)) * 1e6
            ends = [
                self._natural((at + x * error).clip(-300, 300))
                for x in (-critical - slack, critical)
            ]
            columns["lower"][:, -1], columns["upper"][:, -1] = np.sort(ends, axis=0)
        terms = ["(Intercept)", *classes, *self.latent_names, "dispersion"]
        index = pd.MultiIndex.from_product([features, terms], names=["feature", "term"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        varies = np.repeat(self.encoding.families != "constant", len(terms))
        return table[varies & table["estimate"].notna()]


@dataclass(frozen=True, eq=False, repr=False)
class LatentSummary(Result):
    """The columns of a fitted `GenDA`.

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

    Notes
    -----
    **Choice of families.** A column with two values is Bernoulli. Any other gets the family that
    fits best about its class means, by BIC, with a preference of two units of log-likelihood for
    counts over Gaussian, and for Gaussian over log-normal.

    A family that you named refuses a value outside its range. A chosen family moves any finite
    value to the nearest that it allows. The greatest is 10,000 training ranges above the training
    values. The least is as far below for a Gaussian, two standard deviations of the logs below for
    a log-normal, and zero for counts, whose fractions are kept. A Bernoulli column stays between
    its two training values.

    **The bound** on a cell is exact for the Gaussian, log-normal and Poisson. It is Knowles and
    Minka's for the negative binomial, whose variance is μ + μ²/r, and Jensen's for the
    zero-inflated Poisson (also called `zip`). For the Bernoulli, prediction uses Jaakkola and
    Jordan's, and estimates use quadrature. A missing cell drops out of its row's likelihood. A new
    row is classified by its bound in each class.

    **The number of latent variables** comes from four-fold cross-validation of a Gaussian factor
    model on the scale of the link. If its likelihood peaks sharply, that number is used. If it
    peaks gently, as when correlations tail off, twice that number is used. The choice is at most
    64, and lower for large tables with discrete or missing cells.

    **Priors.** Let d be the number of latent variables. Let s² be a continuous column's variance, 1
    for a binary column, and for counts the variance of log(y + ½), but at least 1.

    - A class mean is normal about the column's overall mean, with variance 10s².
    - A loading is normal about zero, with variance 2s² / max(d, 2).
    - A variance, or 1/r, has a conjugate prior that is centred on the variance within classes and
      worth max(1, 1.5(d − 2)) rows. With many latent variables this keeps dispersions large, which
      helps prediction.
    - The share of extra zeros has a prior that is centred on a half and worth one row.

    **Estimates.** Those priors serve only prediction, `score_samples` and `bound_`. Everything else
    comes from a second fit, in which each prior is worth about a tenth of a row. It is made when
    first needed, or when the model is saved. A Gaussian or log-normal column's variance is divided
    by its degrees of freedom: its rows, less the classes and the latent variables. Its communality
    is adjusted likewise, as an R² is.

    With separate covariances, estimates are of each class alone, unless it has fewer than three
    rows. A class of n rows has loadings on at most (n − 1) / 2 latent variables.

    **Correlations** are on the scale of the link, within classes, and leave out row effects. A
    column's own variance there is log(1 + 1/r) for a negative binomial, π²/3 for a Bernoulli, and
    zero for the Poissons, whose communality is therefore 1. A few latent variables may predict
    best, yet miss correlations among neighbouring columns. So if `n_latent` is automatic,
    `correlations` tests each pair of columns against the loadings, at a Bonferroni level of 5%. If
    any pair contradicts them, it fits as many latent variables as the data support, up to 200, and
    fewer for large tables with discrete or missing cells.

    **Ordination.** Loadings are zero above the diagonal and positive on it; a leading column that
    adds no direction is passed over. The plot of scores rotates them to their principal axes, so
    its axes are not the `LV1` and `LV2` of `scores_`. A row effect is normal, with an estimated
    variance. It suits columns with log or logit links, or Gaussian ones in a common unit.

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
