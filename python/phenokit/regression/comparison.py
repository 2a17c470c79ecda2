"""Comparison of fitted models of any kind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Dimensions, Floats
from phenokit.errors import InputError, check_choice
from phenokit.latent import check_same_traits, ratio_scales
from phenokit.model import Fitted, check_comparable, telling_apart
from phenokit.resample import Permutations, as_permutations, effect_sizes, p_values, two_sample_z
from phenokit.result import Result
from phenokit.rrpp import (
    LinearModel,
    common_components,
    criteria,
    cross_validated,
    describe_test,
    differ_in_covariance,
    is_classical,
    likelihood_ratios,
    nested_tests,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Result):
    """Models of one response, in the order given.

    Attributes
    ----------
    table : DataFrame
        `parameters loglik aic delta_aic weight`. Linear models add `cov_trace`, the sum of squared
        residual covariances, and the likelihood ratio `lr` against the mean alone, with its
        permutation `z` and `p`. Another `criterion` takes the place of `aic`.
    best : str
        The model with the lowest criterion.

    References
    ----------
    Sakamoto, Y., Ishiguro, M. and Kitagawa, G. (1986). Akaike Information Criterion Statistics. D.
    Reidel.
    """

    table: pd.DataFrame
    _fits: Mapping[str, Any]
    _permutations: Permutations
    _ratios: Floats | None
    _description: str

    @property
    def best(self) -> str:
        return str(self.table[self.settings.get("criterion", "aic")].idxmin())

    @cached_property
    def nested(self) -> pd.DataFrame:
        """For fits from `lm`, an F test of each later model against the first. For others, a
        likelihood-ratio test of each against the one before. The earlier must be nested in it.
        That of factor models is corrected as their tests of fit are.

        Fits that each estimated the same transform of a tree are all tested under the estimate of
        the largest, as its own `anova` is.
        """
        if self._ratios is None:
            return _ratio_tests(self.table, ratio_scales(self._fits.values()))
        problems = {name: fit._problem for name, fit in self._fits.items()}
        return nested_tests(problems, self._permutations, self.settings["equal_variance"])

    @property
    def pairwise(self) -> pd.DataFrame:
        """Two-sample tests of whether two models' `z` differ."""
        if self._ratios is None:
            raise InputError("permutation tests compare fits from lm alone")
        effects = effect_sizes(self._ratios)
        return two_sample_z(effects.deviation, effects.spread, list(self._fits))

    def plot(self, ax: Axes | None = None, *, by: str | None = None) -> Axes:
        """Draw one column of the table, by default "delta_aic" or its like, for each model."""
        from phenokit.rrpp import plot_criterion

        return plot_criterion(
            self.table, by or f"delta_{self.settings.get('criterion', 'aic')}", ax
        )

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


def _ratio_tests(table: pd.DataFrame, scales: list[float]) -> pd.DataFrame:
    from scipy.special import chdtrc

    df, statistic = table["parameters"].diff(), 2 * table["loglik"].diff()
    if (df <= 0).any() or not (statistic[1:] > -1e-6).all():
        raise InputError(
            "a likelihood-ratio test needs each model nested in the next, so with fewer "
            "parameters and no higher a likelihood; reorder them, or compare by AIC"
        )
    statistic = statistic.clip(lower=0) / scales
    return table[["parameters", "loglik"]].assign(
        df=df, statistic=statistic, p=chdtrc(df, statistic)
    )


def _named(fits: tuple[Any, ...]) -> dict[str, Any]:
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping) else None
    models = list(fits if given is None else given.values())
    if any(hasattr(fit, "structures") for fit in models):
        raise InputError("a mixed model of many responses has no AIC; test its terms with .anova()")
    if any(hasattr(type(fit), "breeding_values") and not isinstance(fit, Fitted) for fit in models):
        raise InputError(
            "a GBLUP that is Bayesian, or of several traits, has no AIC; compare the fits of one "
            "trait by gblup, or their .cross_validate()"
        )
    if any("pooled" in getattr(fit, "settings", ()) for fit in models):
        raise InputError(
            "a pooled fit has no likelihood; compare its .variant(i), or on each tree with "
            "over_trees(lambda tree: compare_models(...), trees)"
        )
    if len(models) < 2 or not all(
        isinstance(fit, LinearModel) or hasattr(fit, "loglik") for fit in models
    ):
        raise InputError("compare_models needs two or more fits, as arguments, a list or a dict")
    codings = [getattr(fit, "_coding", None) for fit in models]
    if any(coding != codings[0] for coding in codings):
        raise InputError(
            "a fit of fit_discrete can only be compared with others of the same character in the "
            "same species"
        )
    if given is not None:
        names = list(map(str, given))
    else:
        names = [fit.settings["model"] for fit in models] if codings[0] else telling_apart(models)
    numbered = [
        f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)
    ]
    return dict(zip(numbered, models, strict=True))


def _reported_criteria(fits: Mapping[str, Any], marginal: bool) -> list[dict[str, float]]:
    counts = {name: fit.n_observations for name, fit in fits.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the models differ in their rows ({counts}); fit all to the same complete rows"
        )
    check_same_traits(fits.values())
    check_comparable(fits)
    pairs = [
        fit._marginal() if marginal and isinstance(fit, Fitted) else (fit.n_parameters, fit.loglik)
        for fit in fits.values()
    ]
    return [{"parameters": k, "loglik": loglik, "aic": 2 * (k - loglik)} for k, loglik in pairs]


def _by_criterion(table: pd.DataFrame, criterion: str, n: int) -> pd.DataFrame:
    """With AICc or BIC in place of AIC. AICc is infinite where too few rows are left."""
    k = table["parameters"]
    if criterion == "bic":
        extra = (np.log(n) - 2) * k
    else:
        extra = 2 * k * (k + 1) / (n - k - 1).clip(lower=0)
        if np.isinf(extra).all():
            raise InputError(f"AICc needs models with fewer than {n - 1} parameters")
    return table.assign(aic=table["aic"] + extra).rename(columns={"aic": criterion})


def _needs_penalty(fits: Mapping[str, LinearModel], common: Dimensions) -> bool:
    """Whether the ordinary likelihood would misjudge how the rows covary."""
    problems = {name: fit._problem for name, fit in fits.items()}
    freedom = min(fit.df_residual for fit in fits.values())
    on_trees = [fit.settings for fit in fits.values() if fit.settings.get("tree")]
    by_ml = bool(on_trees) and not any(settings.get("reml", True) for settings in on_trees)
    variables = next(iter(problems.values())).fit.residuals.shape[1]
    # Use leading components if the response has more dimensions than degrees of freedom.
    many = len(common) > freedom / 2 or (
        variables > freedom and len(common) == max(freedom // 2, 1)
    )
    # Even with a few variables, maximum likelihood favours OU by more than AIC's penalty.
    wide = many or (len(common) > 1 and not by_ml)
    return wide and freedom > 1 and differ_in_covariance(problems)


def compare_models(
    *fits: Any,
    criterion: Literal["aic", "aicc", "bic"] = "aic",
    permutations: int | Permutations = 999,
    components: int | None = None,
    penalised: bool | None = None,
    equal_variance: bool = False,
) -> ModelComparison:
    """Compare models of the same response by likelihood, AIC and permutation.

    Regressions of any kind share one convention. If one has a term such as `(1 | g)`, all are
    compared by their greatest marginal likelihood, in which smooths are random effects too.

    Parameters
    ----------
    *fits
        Two or more fits, a list of them, or a dict that names them.
    criterion : {"aic", "aicc", "bic"}
        What ranks and weights the models. AICc, for one response, allows for few rows. It and BIC
        take the number of rows as the sample size, as MuMIn does, even beside random effects.
    permutations : int or Permutations
    components : int, optional
        For linear models, how many principal components of the response the likelihood covers. By
        default all, if every model has that many residual degrees of freedom, and otherwise half
        as many as the largest model has.
    penalised : bool, optional
        For linear models, use the leave-one-out likelihood of a shrunk covariance of all the
        variables. That is the default where the models differ in their tree, model of evolution,
        `cov` or `weights` and the response has several dimensions, unless `components` or
        `like_r` is given, or all were fitted with `reml=False` to few variables.
    equal_variance : bool
        For linear models, as in their `anova`.

    Notes
    -----
    Fits of `glm`, `lmm`, `glmm`, `gam` and `gblup` can be mixed, if they have the same response,
    rows and frequencies.

    If any has a term such as `(1 | g)`, REML fits are refitted by maximum likelihood. The
    parameters counted are the fixed effects, the variances, the smoothing parameters and the
    family's own. An `mrf` smooth of a tree or kinship then counts as `(1 | species)` does, without
    its constraint to sum to zero.

    Otherwise the likelihood is taken at the estimated smooths and the most likely dispersion, and
    smooths count by their effective degrees of freedom.

    For fits of `lm`, the table's `lr` is the likelihood ratio against the mean alone, and `z` its
    effect size, which is free of units and 0 for `~ 1`. Z says how strong a model's signal is, and
    cannot favour `~ 1`, so choose by AIC. All models are judged in the same dimensions, so `loglik`
    can differ from a fit's own. `.nested` has an F test of each model against the first, and
    `.pairwise` compares their Z values.
    """
    import pandas as pd

    check_choice("criterion", criterion, ("aic", "aicc", "bic"))
    models, draws = _named(fits), as_permutations(permutations)
    description, ratios, settings, dispersion = "Model comparison", None, {}, 1.0
    if all(isinstance(fit, LinearModel) for fit in models.values()):
        problems = {name: fit._problem for name, fit in models.items()}
        classical = is_classical(equal_variance, draws)
        common = common_components(problems, components, classical=classical)
        rows = [criteria(problem, common) for problem in problems.values()]
        ratios = np.column_stack(
            [likelihood_ratios(x, common, draws, classical) for x in problems.values()]
        )
        settings = {"components": len(common), "equal_variance": classical, **draws.settings}
        dimensions = "1 dimension" if len(common) == 1 else f"{len(common)} dimensions"
        if penalised and components is not None:
            raise InputError("a penalised likelihood uses all the variables; leave out components=")
        if penalised is None:
            penalised = components is None and not draws.like_r and _needs_penalty(models, common)
        if penalised:
            scores, dispersion, count = cross_validated(problems, classical)
            rows = [row | score for row, score in zip(rows, scores, strict=True)]
            description += (
                f" by the penalised, leave-one-out likelihood of {count} variables "
                f"(dispersion {dispersion:.3g})\nlr, z and p are"
            )
        settings["penalised"] = bool(penalised)
        description += f" in {dimensions}\n{describe_test(settings)}"
    elif penalised:
        raise InputError("penalised= compares fits from lm alone; leave it out")
    else:
        regressions = [fit._model for fit in models.values() if isinstance(fit, Fitted)]
        marginal = any(model.is_mixed for model in regressions)
        rows = _reported_criteria(models, marginal)
        # Restricted likelihoods of different fixed effects are of different data.
        if marginal and any(model.specification.restricted for model in regressions):
            description += "; REML fits were refitted by maximum likelihood"
        if any(model.frame.design.formula.smooths for model in regressions):
            description += (
                "\nSmooths are integrated out as random effects are, and each penalty counts once"
                if marginal
                else "\nSmooths count by their effective degrees of freedom"
            )
    table = pd.DataFrame(rows, pd.Index(list(models), name="model"))
    if criterion != "aic":
        single = all(isinstance(fit, Fitted | LinearModel) for fit in models.values())
        single &= settings.get("components", 1) == 1
        if settings.get("penalised") or not (single or criterion == "bic"):
            raise InputError(
                "AICc is for one response, and neither it nor BIC for a penalised likelihood; use "
                'criterion="aic"'
            )
        table = _by_criterion(table, criterion, next(iter(models.values())).n_observations)
        settings["criterion"] = criterion
    table.insert(3, f"delta_{criterion}", table[criterion] - table[criterion].min())
    support = np.exp(-table[f"delta_{criterion}"] / (2 * dispersion))
    table.insert(4, "weight", support / support.sum())
    if ratios is not None:
        table = table.assign(lr=ratios[0], z=effect_sizes(ratios).z, p=p_values(ratios))
    return ModelComparison(table, models, draws, ratios, description, settings=settings)
