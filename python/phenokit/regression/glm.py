"""`glm`: from a formula and data to a fit."""

from typing import Any, Literal

from phenokit.model import Specification
from phenokit.regression.fit import GeneralizedLinearModel
from phenokit.runtime import one_job


@one_job
def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    dispersion: str | None = None,
    dispersion_link: Literal["log", "identity"] = "log",
    zero_inflation: str | bool | None = None,
    hurdle: str | bool | None = None,
    weights: Any = None,
    offset: Any = None,
    like_r: bool = False,
) -> GeneralizedLinearModel:
    """Fit a generalised linear model, with models of the dispersion and the zeros if wanted.

    Parameters
    ----------
    formula : str
        As in R, such as `"count ~ habitat + offset(log(effort))"`. A binomial response is 0 or 1,
        two labels (the second in order is the success), `cbind(successes, failures)`, or a
        proportion with its trials as `weights`.
    data : Dataset, pandas or polars frame, or dict of arrays
        Rows that lack a value are dropped, with a warning.
    family : str
        `gaussian`, `lognormal`, `gamma`, `tweedie`; `poisson`, `quasipoisson`,
        `negative_binomial`, `nbinom1`, `com_poisson`; `binomial`, `quasibinomial`,
        `beta_binomial`; `beta`, `ordered_beta`; `ordinal`. Put `truncated_` before a count's family
        if zeros cannot be seen.
    link : str, optional
        By default `identity` for the Gaussian, `logit` for proportions and ordered categories, and
        otherwise `log`. The others are `sqrt`, `inverse`, `probit`, `cloglog` and `cauchit`, where
        the family allows them.
    dispersion : str, optional
        A formula for the log of the family's dispersion parameter, such as `"~ size"`.
    dispersion_link : {"log", "identity"}
        With "identity", the formula is for the quantity in which the variance is linear: σ², 1/θ,
        α, 1/shape, or φ or 1/φ.
    zero_inflation : str, optional
        A formula for the logit of π, the probability of an extra zero. Then P(0) = π + (1 − π)
        f(0).
    hurdle : str, optional
        A formula for the logit of P(0). The family then describes only the other values, so the
        Gamma, log-normal and beta can have zeros too.
    weights : str or array, optional
        Precisions for the Gaussian, log-normal, Gamma and Tweedie, and trials for a proportion.
        Otherwise they multiply each row's log density, as frequencies do.
    offset : str or array, optional
        Added to the linear predictor, as `offset()` in the formula is.
    like_r : bool
        Give z and χ² tests even where few rows estimate the dispersion, as `glm.nb` and glmmTMB do.

    Notes
    -----
    **Families.** With mean μ and n trials, the variances are:

    - `gaussian`: σ². `lognormal`: σ² for log y. Its coefficients are those of a linear model of log
      y, and its predictions are arithmetic means.
    - `gamma`: μ² / shape. `tweedie`: φμᵖ, with p estimated between 1 and 2.
    - `poisson`: μ. `quasipoisson`: φμ. `negative_binomial`: μ + μ² / θ. `nbinom1`: μ(1 + α).
      `com_poisson`: about φμ, where φ = 1 / ν.
    - `binomial`: μ(1 − μ) / n. `quasibinomial`: φ times that. `beta_binomial`: μ(1 − μ)(φ + n) /
      (n(φ + 1)).
    - `beta`: μ(1 − μ) / (1 + φ). `ordered_beta` is a beta with cut points for exact 0 and 1.

    A response outside the family's range is an error that names the rows and a family that fits. A
    quasi-likelihood has no log-likelihood or AIC. A density and a probability are on different
    scales, so AIC compares a continuous family with a count family only roughly, and only when the
    counts are large.

    **Ordered categories.** `family="ordinal"` is the cumulative model P(Y ≤ k) = F(τₖ − xβ) of R's
    `clm`, with the `logit` or `probit` link. The response is numbers, an ordered categorical, or
    labels whose order the formula lists in `ordered(y, levels = c(...))`. It may have 100
    categories, and those that do not occur are left out. The thresholds τ replace the intercept,
    and have only Wald errors. In fitted values, predictions, marginal means and simulations, a
    number counts as itself and a label as its rank from 1. The scale of the link is xβ − τ₁, the
    logit or probit of exceeding the lowest category.

    **Standard errors.** The Gaussian, log-normal, Gamma, Poisson, binomial, negative binomial and
    quasi-likelihoods follow R's `glm` and `glm.nb`. Their errors come from the expected information
    with θ taken as known, and an estimated dispersion is Pearson's, with t and F tests. Profiles of
    a negative binomial hold θ at its estimate. All other models follow glmmTMB, and use the
    observed information of all parameters, with z and χ² tests. `dispersion="~ 1"` asks for that
    treatment in any family that has a likelihood and a dispersion.

    Maximum likelihood underestimates a dispersion in small samples. With n rows and p coefficients
    of the mean, if n − p is under 100 or n is under 10p, standard errors are therefore multiplied
    by √(n / (n − p)), and tests and limits use t and F on n − p degrees of freedom.

    **Estimates that the data do not determine.** Each of these gives a warning.

    - Separation, or a group of only zeros: the coefficients concerned are ±∞ without standard
      errors, and `converged` is false. A coefficient that only those rows inform, but that does not
      separate them, is NaN. The other coefficients, `confint` and `anova` remain valid, and means
      and contrasts get one-sided limits.
    - A maximum at the edge of the mean's range, as under a binomial's `log` link or a Poisson's
      `identity`: the estimates are the best within range, also in `glmm` and `gam`. The rows on the
      edge enter the information by their squared score, and limits of predictions stop at the edge.
    - A truncated negative binomial with θ = 0: the counts follow a logarithmic series, and the
      intercept is −∞. Expected counts, slopes and tests remain valid.
    - No overdispersion: θ is ∞, or α is 0, and the fit is the Poisson's.
    - No extra zeros: the logit of π is −∞.
    - A group that is fitted exactly and has its own dispersion: the likelihood has no maximum, and
      `converged` is false.
    - A column that earlier columns determine: its coefficient is NaN, as is any prediction that
      depends on it. This gives no warning if nested factors are the cause.

    **Size.** Nearly collinear or badly scaled columns are orthogonalised for the fit. One large
    factor with treatment coding is never expanded into columns. It may have a million levels,
    beside 10,000 other columns, if the product of the two numbers is at most 200 million.

    **Differences from R.** These differ from R's `glm`, MASS, glmmTMB and DHARMa, also in `glmm`:

    - Counts without overdispersion give an infinite θ, with a warning. Tests of a negative
      binomial's terms refit θ; MASS holds it fixed, which inflates χ².
    - The Gamma log-likelihood is at its maximum, not at φ = deviance / n. Weights are precisions in
      a Gaussian, Gamma or Tweedie, where glmmTMB multiplies the log density.
    - The log-normal models the mean and SD of log y, where glmmTMB models those of y.
    - Profile limits are exact roots, with t quantiles for a Gaussian or log-normal.
    - Fractional counts or successes are an error, except in a quasi-likelihood.
    - Where extra zeros leave Laplace's approximation without a maximum, one grouping is integrated
      by quadrature; glmmTMB's log-likelihood is then too high.
    - Quantile residuals come from the exact distribution function, not from simulations, and in a
      mixed model are taken around one draw of the effects given the data. The test of dispersion
      uses Pearson residuals, and its P is at least 2 / (simulations + 1). Outliers are rows beyond
      an exact Bonferroni limit.

    Examples
    --------
    >>> data = {"pups": [6, 8, 7, 2, 4, 3], "inbred": ["no"] * 3 + ["yes"] * 3}
    >>> glm("pups ~ inbred", data, "poisson").predict({"inbred": ["no", "yes"]}).round(6).tolist()
    [7.0, 3.0]
    """
    given = Specification(
        formula, family, link, dispersion, dispersion_link, zero_inflation, hurdle, like_r=like_r
    )
    return GeneralizedLinearModel._fit(*given.on(data, weights, offset))._announced()
