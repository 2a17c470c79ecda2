"""A fitted additive model, and the questions that it answers."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from phenokit.additive.checks import basis_table
from phenokit.additive.concurvity import concurvity_table
from phenokit.additive.evaluated import Evaluated
from phenokit.additive.predictor import AdditivePredictor
from phenokit.additive.recipe import estimate
from phenokit.additive.search import given_lambdas
from phenokit.additive.summary import AdditiveSummary
from phenokit.data import (
    Dataset,
    as_dataset,
)
from phenokit.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    check_choice,
    check_seed,
    warn,
    whole_number,
)
from phenokit.family import DISPERSION
from phenokit.formula import TYPE_NAMES, ModelFrame, as_type
from phenokit.model import (
    GIVEN_OFFSET,
    MAX_SIMULATIONS,
    Diagnosis,
    LaplaceVariances,
    MixedLikelihood,
    Names,
    Scale,
    Specification,
    Table,
    Variances,
    wald_table,
    with_numeric_outcomes,
)
from phenokit.resample import Permutations, as_permutations, describe_permutations
from phenokit.result import Stored
from phenokit.runtime import check_memory, one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveModel(AdditiveSummary):
    """A fitted generalised additive model, from `gam`.

    Notes
    -----
    **Bands.** Predictions, samples, scores, marginal means, contrasts and figures share one
    distribution, while `coef` and `vcov` are at the estimated smoothness. Unless the fit has
    `like_r=True`, three things are added to the posterior of the coefficients:

    - The uncertainty of the smoothness. Each poorly determined λ in turn is integrated over its
      REML likelihood, under a prior that is flat in a small standard deviation. An effect that is
      estimated as none therefore still widens the band. A well-determined λ enters to first order.
    - Variation that the basis lacks. A basis keeps only a few patterns of the process that its
      penalty describes. The rest is added beyond the ends of a spline of one variable, to its slope
      there too, and at the unobserved levels of an `mrf` of reduced rank, also within tensors.
    - The small number of levels. In a tensor or `fs` with G observed levels, an unobserved level
      has the variance of a t distribution on G − 1 degrees of freedom.

    A group that `re` or `fs` has not seen is predicted with the variance among groups. Beside
    `(1 | g)`, or an `re`, `fs` or `mrf` of up to 100 levels, the parametric terms, bands, means and
    contrasts have Satterthwaite's degrees of freedom.

    **Marginal means.** The effects of `re`, `fs` and a tensor with an `re` margin are zero, unless
    `by` or `at` names their groups. An `mrf` is averaged over the fitted groups, and so are curves
    or slopes with no shared term beside them, such as an `fs` without `s(x)`. The limits are then
    for those groups, and not for their population.

    Two columns that are one-to-one move together if one is a copy of the other, if both are
    factors, or if one is a number that only rises or only falls along three or more ordered values
    of the other. Any other number, such as a trait of each species, is held at its mean. A factor
    that is not named is averaged over its fitted values, with the columns that are tied to it. A
    value that the data lack is an error, unless the other column is a plain copy. To set both
    columns, give both in `at`; lists of the same length are paired.

    References
    ----------
    Wood, S. N. (2011). Fast stable restricted maximum likelihood and marginal likelihood estimation
    of semiparametric generalized linear models. Journal of the Royal Statistical Society B 73:
    3-36.

    Wood, S. N., Pya, N. and Säfken, B. (2016). Smoothing parameter and model selection for general
    smooth models. Journal of the American Statistical Association 111: 1548-1563.
    """

    @classmethod
    def _fit(cls, specification: Specification, data: Dataset) -> Self:
        estimation = estimate(specification, data)
        method = "REML" if specification.restricted else "ML"
        own = {"method": method, "select": specification.select, "like_r": specification.like_r}
        return cls(estimation, settings=estimation.model.settings | own)

    def _stored(self) -> Stored:
        from phenokit.additive.stored import restore_additive_model, store_additive_model

        return store_additive_model(self), restore_additive_model

    @cached_property
    def _predictor(self) -> AdditivePredictor:
        return AdditivePredictor.of(self._estimation)

    def _variance_model(self) -> Variances:
        own = self._estimation
        if not isinstance(own.likelihood, MixedLikelihood):
            raise InputError(
                'the model has no random term to derive from; write (1 | g) for s(g, bs="re")'
            )
        estimated = (free for _, free in given_lambdas(own.layout, own.variables))
        lambdas = list(zip(own.solution.lambdas.tolist(), estimated, strict=True))
        likelihood = replace(own.likelihood, restricted=True)
        return LaplaceVariances(
            likelihood, own.solution, own.model.designs.get(DISPERSION), lambdas
        ).model()

    def _marginal(self) -> tuple[float, float]:
        estimation, model = self._estimation, self._model
        # Drop the sum-to-zero constraint, so that the likelihood is that of `(1 | species)`.
        centred = any(x.spec.is_known_covariance for x in estimation.layout.smooths)
        if model.specification.restricted or centred:
            specification = replace(model.specification, restricted=False)
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                estimation = estimate(specification, model.data, as_random=True)
            if not estimation.solution.converged:
                warn(f"the refit of {self.formula} by ML did not converge", ConvergenceWarning)
        return estimation.marginal_parameters, estimation.solution.loglik

    def anova(self, type: Literal[1, 2, 3] = 1) -> Table:
        """Wald tests of the parametric terms, and then those of `smooths`.

        Parameters
        ----------
        type : {1, 2, 3}
            Which parametric terms each is adjusted for: those before it, all that do not contain
            it, or all others. Every test is adjusted for all the smooths.

        Returns
        -------
        Table
            Its `.table` has `df statistic p`. A Wald statistic is F if the scale is estimated, and
            otherwise χ². Beside random effects of few groups, P is from F on Satterthwaite's df.
        """
        import pandas as pd

        number = as_type(type)
        terms = wald_table(self._model.frame.design, self._estimation.parametric, number)
        if np.isinf(self._estimation.df) and self._estimation.few_groups:
            terms["statistic"] *= terms["df"]
        smooths = self.smooths.rename(columns={"ref_df": "df"})[terms.columns]
        heading = f"{self._title('ANOVA')}\nType {TYPE_NAMES[number]} Wald tests"
        heading += self._ratios_note
        table = pd.concat([terms, smooths])
        return Table(table, heading, self.__class__, settings={"type": number})

    def predict_terms(
        self, new: Any = None, se: bool = False, *, unconditional: bool = False
    ) -> pd.DataFrame:
        """Each term's contribution to the linear predictor, one a column.

        With the intercept, any offset and any terms such as `(1 | g)`, they add up to it. With
        `se`, the result has the two blocks of columns `["fit"]` and `["se"]`.
        """
        import pandas as pd

        offset = 0.0 if new is not None and GIVEN_OFFSET in self._model.data else None
        points = self._points(self._predictor, new, offset)
        terms = Evaluated.of(self._estimation, points.data).contributions(
            bool(unconditional and se)
        )
        if not terms:
            raise InputError("the model has no terms")
        fit = points.frame({name: x.estimate for name, x in terms.items()})
        if not se:
            return fit
        errors, count = points.frame({name: x.se for name, x in terms.items()}), len(terms)
        codes = [[0] * count + [1] * count, [*range(count)] * 2]
        columns = pd.MultiIndex([["fit", "se"], list(terms)], codes, verify_integrity=False)
        return pd.DataFrame(np.hstack([fit.to_numpy(), errors.to_numpy()]), fit.index, columns)

    def sample(
        self,
        n: int = 1000,
        new: Any = None,
        *,
        scale: Scale = "response",
        unconditional: bool = False,
        offset: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Draws of the mean from its posterior, one a column, for the rows that `predict` gives.

        Each draw is a whole set of curves, so that any function of them, such as a change between
        two times, has its uncertainty too.
        """
        import pandas as pd

        check_choice("scale", scale, ("response", "link"))
        predictor = replace(self._predictor.choosing(True, (), unconditional), kriges=False)
        points, estimation = self._points(predictor, new, offset), self._estimation
        n = whole_number("n", n, 1, MAX_SIMULATIONS)
        values = len(points.index) + estimation.layout.width + len(estimation.solution.modes)
        values += estimation.n if estimation.conditional else 0
        check_memory(f"{n:,} draws", 3, n, values, remedy="lower n, or draw at fewer rows")
        draws = predictor.draws(points, n, check_seed(seed))
        draws = predictor.means(points, draws) if scale == "response" else draws
        if len(draws) < len(points.index):
            known, draws = draws, np.full((len(points.index), n), np.nan)
            draws[points.complete] = known
        return pd.DataFrame(draws, points.index, copy=False)

    @one_job
    def check_basis(self, permutations: int | Permutations = 999) -> Table:
        """Whether each smooth's `k` is large enough.

        `raise_k` needs a smooth to use over 60% of its basis.

        Returns
        -------
        Table
            Its `.table` has the `size` of each basis, its `edf`, the `k_index`, which is below 1
            where neighbouring residuals are alike, its permutation `p`, and `raise_k`: whether
            that is significant in a smooth that uses most of its basis.
        """
        draws, residuals = as_permutations(permutations), self.residuals
        own = residuals["deviance" if np.isfinite(self.deviance) else "pearson"].to_numpy()
        if (given := self._estimation.conditional) and given.structure.residual:
            own = given.residual_product("whiten", own[:, None].copy())[:, 0]
        heading = f"{self._title('Basis sizes')}\n{describe_permutations(draws.settings)}"
        return Table(
            basis_table(self._estimation, own, draws), heading, type(self), settings=draws.settings
        )

    @one_job
    def concurvity(self) -> pd.DataFrame:
        """The share of each smooth's variance that the other terms could reproduce, from 0 to 1.

        `observed` is for the fitted curve, and `worst` for the most affected curve of its basis.
        Near 1, the data cannot say which term has the effect. Terms such as `(1 | g)` do not count.
        Unlike mgcv, we leave out the intercept, which would make `worst` 1 for every `re`.
        """
        return concurvity_table(self._estimation)

    @property
    def _diagnosed(self) -> ModelFrame:
        frame, variables = self._model.frame, self._estimation.variables
        smoothed = {k: x[:, None] for k, x in variables.items() if isinstance(x, np.ndarray)}
        design = replace(frame.design, variables=smoothed | dict(frame.design.variables))
        return replace(frame, design=design)

    def diagnose(
        self,
        *,
        along: Names = None,
        within: Names = None,
        simulations: int | None = None,
        seed: int = 0,
    ) -> Diagnosis:
        """Check the model by its quantile residuals, as for `glm`, and check its basis sizes."""
        found = super().diagnose(along=along, within=within, simulations=simulations, seed=seed)
        verdict, sizes = found.verdict, self.check_basis(Permutations(199, seed=seed)).table
        if small := sizes.index[sizes["raise_k"]].tolist():
            verdict += (
                f" Neighbouring residuals are alike along {', '.join(small)}: try doubling k."
            )
        return replace(found, verdict=verdict)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        term: str | int = 0,
        confidence: float = 0.95,
        unconditional: bool = False,
        residuals: bool = False,
    ) -> Axes:
        """Draw one smooth, on the scale of the link.

        Parameters
        ----------
        ax : Axes, optional
        term : str or int
            Its name or position in `smooths`.
        confidence : float
        unconditional : bool
            As in `predict`.
        residuals : bool
            Add partial residuals to the curve of one variable.
        """
        from phenokit.additive.plot import plot_smooth

        return plot_smooth(self._estimation, term, ax, confidence, unconditional, residuals)

    def figure(self, **options: Any) -> Figure:
        """All the smooths, one a panel. The options are those of `plot`."""
        from phenokit.additive.plot import plot_smooths

        return plot_smooths(self, len(self._estimation.layout.parts), options)

    def plot_species(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        new: Any = None,
        species: Sequence[Any] | None = None,
        tree: Any = None,
        truth: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
        log: Literal["x", "y", "xy"] | None = None,
    ) -> Figure:
        """A panel for each species, with its predicted trend and band, beside its tip of the tree.

        Random effects of other factors, such as sites, are at zero. Other predictors are at their
        mean or their commonest level, which the figure names.

        Above 15 species, the tree continues from one column of panels to the next. The species may
        also come from a term such as `(1 | species)`.

        Parameters
        ----------
        x, by : str, optional
            The columns of the time and the species. By default, the first that are smoothed.
        new : frame, optional
            The rows to draw; by default the fit's data. Each species is predicted at every `x`.
        species : list, optional
            Up to 60 to draw; by default all, those that only the tree knows included.
        tree : Tree, optional
            By default the species' penalty, if that is a tree.
        truth : str, optional
            A column of true means, to draw as well.
        confidence, unconditional
            As in `predict`.
        log : {"x", "y", "xy"}, optional
            The axes to make logarithmic. Responses of zero are drawn as triangles at the foot.
        """
        from phenokit.additive.plot_species import plot_species

        predictor, model = replace(self._predictor, unconditional=bool(unconditional)), self._model
        data = with_numeric_outcomes(model, model.data if new is None else as_dataset(new))
        return plot_species(predictor, data, x, by, species, tree, truth, confidence, log)
