"""`glm`: from a formula and data to a fit."""

from typing import Any, Literal

from phenokit.model import Specification
from phenokit.regression.fit import GeneralizedLinearModel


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
        two labels, `cbind(successes, failures)`, or a proportion with its trials as `weights`.
    data : Dataset, pandas or polars frame, or dict of arrays
        Rows that lack a value are dropped, with a warning.
    family : str
        `gaussian`, `lognormal`, `gamma`, `tweedie`; `poisson`, `quasipoisson`,
        `negative_binomial`, `nbinom1`, `com_poisson`; `binomial`, `quasibinomial`,
        `beta_binomial`; `beta`, `ordered_beta`; `ordinal`. Put `truncated_` before a count's family
        if zeros cannot be seen.
    link : str, optional
        By default `identity` for the Gaussian, `logit` for proportions and ordered categories,
        and otherwise `log`.
    dispersion : str, optional
        A formula for the family's dispersion parameter, such as `"~ size"`.
    dispersion_link : {"log", "identity"}
        With "identity", the variance is linear in the dispersion's predictors.
    zero_inflation : str, optional
        A formula for the probability of an extra zero.
    hurdle : str, optional
        A formula for the probability of a zero, where the family gives only the other values.
    weights : str or array, optional
        Precisions for the Gaussian, log-normal, Gamma and Tweedie, and trials for a proportion.
        Otherwise they multiply each row's log density, as frequencies do.
    offset : str or array, optional
        Added to the linear predictor, as `offset()` in the formula is.
    like_r : bool
        Give z and χ² tests even where few rows estimate the dispersion, as `glm.nb` and glmmTMB do.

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
