"""`glmm`: generalised linear models with random effects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Floats
from phenokit.errors import check_choice, whole_number
from phenokit.family import DISPERSION, MEAN
from phenokit.formula import as_type
from phenokit.mixed.latent_scale import LatentScale
from phenokit.mixed.likelihood_tests import random_ratio_tests
from phenokit.model import (
    Bootstrap,
    Estimation,
    LaplaceVariances,
    MixedLikelihood,
    Profiler,
    RandomStructure,
    RandomTerms,
    Refit,
    Specification,
    Table,
    Variances,
    bounded_limits,
    critical_value,
    known_covariances,
    r_squared,
    share_table,
)
from phenokit.regression import GeneralizedLinearModel
from phenokit.resample import check_confidence
from phenokit.result import Stored
from phenokit.runtime import one_job
from phenokit.structure import Correlation
from phenokit.tree import TransformSpec, Tree

if TYPE_CHECKING:
    import pandas as pd


MAX_NODES = 100
SLIGHT = 0.01
"""Below this relative bias of the variances, the restricted likelihood changes nothing."""


def _bootstrap(replicates: int | None, seed: int) -> Bootstrap | None:
    return None if replicates is None else Bootstrap.of(replicates, seed)


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedMixedModel(RandomTerms, GeneralizedLinearModel):
    """A fitted generalised linear mixed model, from `glmm`.

    Fitted values, residuals and the deviance include the random effects. Marginal means, contrasts
    and effect plots are those of a group whose random effects are zero.

    References
    ----------
    Kristensen, K., Nielsen, A., Berg, C. W., Skaug, H. and Bell, B. M. (2016). TMB: automatic
    differentiation and Laplace approximation. Journal of Statistical Software 70, 1–21.
    """

    @property
    def _likelihood(self) -> MixedLikelihood:
        assert isinstance(self._estimation.likelihood, MixedLikelihood)
        return self._estimation.likelihood

    @property
    def _structure(self) -> RandomStructure:
        return self._conditional.structure

    def anova(
        self, type: Literal[1, 2, 3] = 1, *, bootstrap: int | None = None, seed: int = 0
    ) -> Table:
        """Likelihood-ratio tests of the terms of the mean.

        Parameters
        ----------
        type : {1, 2, 3}
            As for `glm`.
        bootstrap : int, optional
            Take P from this many refits to responses that are simulated without the term.
        seed : int

        Returns
        -------
        Table
            Its `.table` has `df deviance df_error f p`. The ratio is turned into an F, whose
            denominator counts the groups that replicate the term.
        """
        return self._anova(as_type(type), _bootstrap(bootstrap, seed))

    def confint(
        self,
        confidence: float = 0.95,
        *,
        method: Literal["profile", "wald"] = "profile",
        terms: str | Sequence[str] | None = None,
        bootstrap: int | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Confidence limits, `lower` and `upper`, as for `glm` but allowing for few groups.

        With `bootstrap`, the cutoff of the profile comes from that many simulated responses.
        Bootstraps run on any executor or checkpoint that `options` sets.
        """
        if not (draws := _bootstrap(bootstrap, seed)):
            return super().confint(confidence, method=method, terms=terms)
        check_choice("the method of a bootstrap", method, ("profile",))
        check_confidence(confidence)
        positions = self._positions(terms)
        cutoffs = draws.cutoffs(self._estimation, positions, confidence)
        return self._limits(positions, self._profiler.limits(positions, cutoffs))

    def bootstrap(self, replicates: int = 999, *, seed: int = 0) -> pd.DataFrame:
        """The estimates from responses that are simulated from the fit, one replicate a row.

        The columns are the coefficients of every formula, and each random effect's SD. Their
        percentiles make intervals only where there are many groups; `confint` holds with few.
        """
        import pandas as pd

        estimation, count = self._estimation, self._likelihood.fixed.width
        refit = Refit.of(self._likelihood, estimation.solution.coefficients)
        values = Bootstrap.of(replicates, seed, "replicates").run(estimation, [refit])[1]
        values[:, estimation.estimates.aliased] = np.nan
        covariances = (self._structure.at(x).covariances(x) for x in values[:, count:])
        spreads = np.sqrt([np.concatenate([[], *map(np.diag, x)]) for x in covariances])
        names = [f"sd({effect} | {group})" for group, effect in self.variances.index]
        fixed, columns = values[:, :count], list(self._model.names[:count])
        if categories := self._model.family.categories:
            width = len(self._likelihood.spans[MEAN])
            thresholds = categories.thresholds(fixed[:, width:].T).T - fixed[:, :1]
            fixed, columns = np.hstack([fixed[:, 1:width], thresholds]), list(self.table.index)
        return pd.DataFrame(np.hstack([fixed, spreads]), columns=[*columns, *names])

    @cached_property
    def _for_variances(self) -> Estimation:
        """The restricted fit, where the fixed effects use up a share of the groups."""
        estimation, few = self._estimation, self._estimation.few_groups.get(MEAN)
        plain = self._likelihood.nodes == 1 and not estimation.limits
        if few and plain and np.trace(few.bias) > SLIGHT:
            likelihood = replace(self._likelihood, restricted=True)
            start, free = estimation.solution.coefficients, np.ones(likelihood.width, bool)
            if (solution := likelihood.local_maximum_with_covariance(start, free)).converged:
                model = replace(self._model, likelihood=likelihood)
                return Estimation(model, solution, [])
        return estimation

    def _variance_model(self) -> Variances:
        whole, restricted = self._estimation, self._for_variances
        assert isinstance(restricted.likelihood, MixedLikelihood)
        # Without a REML fit, use the REML correction of the working linear model.
        slots = (x for x in whole.few_groups if x != MEAN or restricted is whole)
        added = [whole.restriction(x) for x in slots if np.trace(whole.few_groups[x].bias) > SLIGHT]
        given = restricted.likelihood, whole.solution, self._model.designs.get(DISPERSION)
        return LaplaceVariances(*given, restrictions=added).model()

    def _spread_profile(self, position: int) -> tuple[Callable[[float], float], float]:
        """The deviance that holding an entry of Λ loses, and where that is zero. Where the
        restricted likelihood was not fitted, its working model's stands in, with the Bartlett
        correction of a variance on ν degrees of freedom, 1 + 1 / 3ν."""
        from scipy.optimize import minimize_scalar

        whole, estimation, first = (
            self._estimation,
            self._for_variances,
            self._likelihood.fixed.width,
        )
        excess, values = estimation.profile(), estimation.estimates.values
        grouping = [g for g in self._structure for _ in g.free[0]][position - first]
        slot, factor = grouping.slot, grouping.factor
        few, restricted = whole.few_groups.get(slot), slot == MEAN and estimation is not whole
        if restricted or not few or np.trace(few.bias) <= SLIGHT:
            return (lambda x: excess({position: x})), values[position]
        restriction, own = whole.restriction(slot), np.arange(first, len(values)) == position

        def deviance(x: float) -> float:
            total = excess({position: x}) + restriction(np.where(own, x, values[first:]))
            return total if total < np.inf else 1e10

        most = 3 * values[position] + (self._likelihood.unit if slot == MEAN else 1)
        least = minimize_scalar(deviance, bounds=(0, most), options={"xatol": 1e-3 * most})
        among = sum(map(factor.determines, whole.design_matrix(slot).T))
        bartlett = 1 + 1 / (3 * max(len(factor.levels) - among, 1))
        return (lambda x: max(deviance(x) - least.fun, 0) / bartlett), least.x

    def _spread_limits(self, position: int, confidence: float) -> Floats:
        """Of an entry on the diagonal of Λ that is alone in its row and column."""
        estimates, critical = (
            self._for_variances.estimates,
            float(critical_value(np.inf, confidence)),
        )
        (excess, best), values = self._spread_profile(position), estimates.values.copy()
        values[position] = best
        profiler = Profiler(
            replace(estimates, values=values),
            lambda held: excess(x) if (x := held[position]) >= 0 else np.inf,
            self.loglik,
        )
        each, zero = estimates.each(), excess(0.0) < critical**2
        lower = 0 if zero else profiler.limit(each, position, -1, critical)
        return np.array([lower, profiler.limit(each, position, 1, critical)])

    def _correlation_limits(self, confidence: float) -> dict[str, list[Any]]:
        estimation, first, rows = self._for_variances, self._likelihood.fixed.width, {}
        excess, estimates = estimation.profile(), estimation.estimates
        for group, points, places in self._structure.correlated:
            for i, (name, (_, bounds)) in enumerate(
                zip(points.names, points.parameters, strict=True)
            ):
                at = first + places[i]
                se = float(np.linalg.norm(estimates.root[at]))
                own = partial(lambda at, x: excess({at: x}), at)
                ends = bounded_limits(own, estimates.values[at], se, bounds, confidence)
                estimate = points.reported(i, self._conditional.theta[places[i]])
                rows[f"{name} | {group}"] = [estimate, *points.reported_limits(i, ends), "profile"]
        return rows

    @one_job
    def variance_intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """`estimate lower upper method` for the SD of each random effect, and for each of
        `correlation_parameters`.

        An effect that is correlated with others gets Wald limits on the log scale. The others get
        profile limits. With few groups, both come from the restricted likelihood.
        """
        import pandas as pd

        estimates, critical = self._for_variances.estimates, critical_value(np.inf, confidence)
        start, rows, reported = self._likelihood.fixed.width, {}, iter(self.variances["sd"])
        factors = self._structure.factors(estimates.values[start:])
        for g, factor in zip(self._structure, factors, strict=True):
            (down, across), raw = g.free, g.transform @ factor / g.scale**0.5
            for i, size in enumerate(np.repeat(g.sizes, g.sizes)):
                sd, name = float(np.linalg.norm(raw[i])), f"sd({g.effects[i]} | {g.name})"
                if size == 1 == down.count(i):
                    limits = self._spread_limits(start + down.index(i), confidence)
                    limits *= abs(g.transform[i, i]) / g.scale**0.5
                    rows[name] = [next(reported), *limits, "profile"]
                    continue
                slopes = g.transform[i, down] * raw[i, across] / (sd**2 * g.scale**0.5 or np.nan)
                se = np.linalg.norm(slopes @ estimates.root[start : start + len(down)])
                with np.errstate(over="ignore"):
                    limits = sd * np.exp(critical * se * np.array([-1, 1]))
                rows[name] = [next(reported), *limits, "wald"]
            start += len(down)
        rows |= self._correlation_limits(confidence)
        columns = ["estimate", "lower", "upper", "method"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("term")

    @property
    def variance_explained(self) -> pd.DataFrame:
        """The `variance` and `share` of the fixed effects, each grouping and the residual, on the
        scale of the link. For a binomial, the residual is that of one trial."""
        scale = LatentScale(self._likelihood, self._estimation.estimates)
        variances = np.append(scale.fixed, scale.variances(scale.estimates.values))
        return share_table([self._structure.groupings[g].name for g in scale.groupings], variances)

    @property
    def r2(self) -> pd.Series:
        """The `marginal` R², of the fixed effects, and the `conditional`, with the random ones.

        Both are on the scale of the link (Nakagawa, Johnson and Schielzeth 2017). The residual
        variance is π²/3, 1 or π²/6 for one trial under the logit, probit or cloglog link. Under a
        log link it is log(1 + variance / mean²) at the mean response, zeros included. Otherwise it
        comes from the delta method.
        """
        return r_squared(self.variance_explained)

    @one_job
    def repeatability(self, confidence: float = 0.95) -> pd.DataFrame:
        """Each grouping's share of the variance that the fixed effects leave, on the scale of the
        link (with a kinship, the heritability): `estimate lower upper`."""
        import pandas as pd

        scale = LatentScale(self._likelihood, self._for_variances.estimates)
        variances, rows = self.variance_explained["variance"].iloc[1:], []
        counts = [len(g.free[0]) for g in self._structure]
        for which, g in enumerate(scale.groupings):
            position = self._likelihood.fixed.width + sum(counts[:g]) if counts[g] == 1 else None
            ends = np.zeros(2) if position is None else self._spread_limits(position, confidence)
            limits = scale.share_limits(which, position, ends, confidence)
            rows.append([variances.iloc[which] / variances.sum(), *limits])
        index = variances.index[:-1].rename("group")
        return pd.DataFrame(rows, index, ["estimate", "lower", "upper"])

    @one_job
    def random_tests(self, *, bootstrap: int | None = None, seed: int = 0) -> Table:
        """Likelihood-ratio tests of leaving out each random term: `df loglik statistic p`.

        P allows for a variance of zero being on the boundary, or else comes from so many
        `bootstrap` replicates without the term. An intercept is not tested while a slope is
        correlated with it.
        """
        full, draws = self._likelihood, _bootstrap(bootstrap, seed)

        @cache
        def without(fewer: RandomStructure) -> Estimation:
            simpler = replace(full, structure=fewer) if len(fewer.start) else full.fixed
            return Estimation(replace(self._model, likelihood=simpler), simpler.maximise(), [])

        def simulated_p(fewer: RandomStructure, ratio: float) -> float:
            assert draws
            values = (null := without(fewer)).solution.coefficients
            larger = Refit.of(full, np.append(values[: full.fixed.width], full.theta_start))
            return draws.p(null, Refit.of(null.likelihood, values), larger, ratio)

        table = random_ratio_tests(
            self._structure,
            self.loglik,
            lambda x: without(x).solution.loglik,
            simulated_p if draws else None,
        )
        heading = self._title("Likelihood-ratio tests of the random effects")
        heading += f"\nP from {draws.description}" if draws else ""
        return Table(table, heading, type(self), settings=asdict(draws) if draws else {})

    def _details(self, lines: list[str]) -> list[str]:
        if (nodes := self._likelihood.nodes) > 1:
            lines[-1] += f"; adaptive quadrature with {nodes} nodes"
        return lines

    def _stored(self) -> Stored:
        from phenokit.mixed import stored

        return stored.store_generalized_mixed_model(self), stored.restore_generalized_mixed_model

    def _heading(self) -> str:
        lines = [self._title("Generalised linear mixed model"), self._measures()]
        return "\n".join(lines + self._describe_terms())


@one_job
def glmm(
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
    cov: Any = None,
    tree: Tree | None = None,
    transform: TransformSpec = None,
    residual: Correlation | None = None,
    quadrature: int = 1,
    like_r: bool = False,
) -> GeneralizedMixedModel:
    """Fit a generalised linear mixed model, by maximising the Laplace approximation.

    Parameters
    ----------
    formula : str
        With random effects as in `lmm`, such as `"count ~ habitat + (1 | site)"`.
    data, family, link, dispersion, dispersion_link, zero_inflation, hurdle, weights, offset
        As in `glm`. The family must have a likelihood. The formulas of the dispersion and the zeros
        take random effects too.
    cov, tree, transform
        As in `lmm`: a kinship or a tree among a grouping's levels, and its model of evolution.
    residual : Correlation, optional
        From `ar1` or `matern`. For a Gaussian it is as in `lmm`. Any other family gets a latent
        effect for each row, on the scale of the link. The formula then needs no random term.
    quadrature : int
        The number of nodes of adaptive Gauss-Hermite quadrature, for a model with one grouping. One
        node is the Laplace approximation. Use about 15 where a level has only a few binary
        responses. The limits are 100 nodes an effect, and 10,000 a level.
    like_r : bool
        Take the variances as known, with the z and χ² tests of glmmTMB and lme4, in place of t and
        F tests that count the groups.

    Notes
    -----
    **Few groups.** Tests, limits and contrasts use t and F, with degrees of freedom that count the
    groups behind each term. Standard errors allow for the downward bias of variances under maximum
    likelihood; the estimates are unchanged. For G equal groups and k columns that are constant
    within them, this multiplies the standard error by √(G / (G − k)), and uses t on G − k degrees
    of freedom. In general, it is one step of Fisher scoring on the restricted likelihood of the
    working linear model, with Satterthwaite's degrees of freedom from its expected information. A
    likelihood ratio for q coefficients is converted to F by equating it with G log(1 + qF / df).
    Terms of the zeros or the dispersion count the groups of their own formula.

    **Random effects on the zeros or the dispersion** are independent of those on the mean. Their
    groupings are named as in `zero: site` and `dispersion: site`, and they are predicted, simulated
    and tested like the others. `parameters` is then for a level whose effect is zero. A factor
    cannot be both fixed and random in one formula.

    **The search.** A likelihood can have several peaks, so a small or doubtful fit is searched from
    up to three starts. With extra zeros or a random dispersion, the Laplace approximation is
    unbounded where a level's curvature vanishes. If no search then finds a peak, a model with one
    grouping is fitted by quadrature, and says so when printed. With several groupings there is a
    warning. The model may have 1,000 fixed coefficients.

    Examples
    --------
    >>> data = {"eggs": [1, 2, 1, 5, 7, 6, 14, 11, 16], "nest": list("aaabbbccc")}
    >>> glmm("eggs ~ (1 | nest)", data, "poisson").variances["sd"].round(1).tolist()
    [0.9]
    """
    given = Specification(
        formula, family, link, dispersion, dispersion_link, zero_inflation, hurdle
    )
    given = replace(
        given,
        cov=known_covariances(cov, tree),
        transform=transform,
        residual=residual,
        nodes=whole_number("quadrature", quadrature, 1, MAX_NODES),
        like_r=bool(like_r),
    )
    return GeneralizedMixedModel._fit(*given.on(data, weights, offset))._announced()
