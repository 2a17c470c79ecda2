"""How a covariance matrix lets a population respond to selection."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats
from phenokit.errors import InputError, check_seed, listing, whole_number
from phenokit.family import generator
from phenokit.genomics.estimates import NEGLIGIBLE, Estimate, rank
from phenokit.genomics.moments import Moments, cross_scored, inverted, quantiles, wishart
from phenokit.genomics.problem import UNIFORM, Problem
from phenokit.genomics.records import MAX_TRAITS
from phenokit.genomics.reml import FOR_NETWORKS
from phenokit.genomics.result import COLUMNS
from phenokit.genomics.variables import Variables
from phenokit.model import as_names, critical_value
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

STATISTICS = ["evolvability", "respondability", "conditional_evolvability", "autonomy"]
MEAN = "mean"
POWERS = np.array([0, 0.3, 0.55, 0.75, 0.9, 1, 1.15, 1.4, 2, 3])
"""Of the eigenvalues: a path from equal ones, through the estimates, and beyond."""
ZERO, MOST_UNEQUAL = 1e-12, 1e9


@dataclass(frozen=True, eq=False, repr=False)
class Evolvability(Result):
    """The response to selection along unit gradients β, and its means over all directions.

    Attributes
    ----------
    table : DataFrame
        `estimate se lower upper`, by direction and statistic: the evolvability βᵀGβ, the
        respondability ‖Gβ‖, the conditional evolvability 1 / βᵀG⁻¹β, and the autonomy, which is
        that over the evolvability. The direction `"mean"` comes first.
    eigenvalues : ndarray
        Of G, from the greatest evolvability of any direction to the least.
    responses : DataFrame
        Gβ for each unit gradient.

    References
    ----------
    Hansen, T. F. and Houle, D. (2008). Measuring and comparing evolvability and constraint in
    multivariate characters. Journal of Evolutionary Biology 21, 1201-1219.
    """

    table: pd.DataFrame
    eigenvalues: Floats
    responses: pd.DataFrame
    _estimate: Estimate
    _notes: tuple[str, ...]

    @property
    def means(self) -> pd.DataFrame:
        """The rows of `table` for all directions."""
        return self.table.iloc[: len(STATISTICS)].droplevel(0)

    @property
    def covariance(self) -> pd.DataFrame:
        """The matrix that was measured, after `means`, `given` and `components`."""
        own = self._estimate
        return own.variables.square(own.in_variables(own.in_variables(own.matrix).T))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each direction's evolvability, respondability and conditional evolvability."""
        from phenokit.genomics.plot_covariances import plot_evolvability

        return plot_evolvability(self.table, self.eigenvalues, self.settings["confidence"], ax)

    def _heading(self) -> str:
        return "\n".join([f"Evolvability; dimensions: {len(self.eigenvalues)}", *self._notes])

    def _summary(self) -> pd.DataFrame:
        table = self.table if len(self.responses) else self.means
        return table.dropna(how="all").dropna(axis=1, how="all")


def _approximate_means(values: Floats) -> Floats:
    """Hansen and Houle's, in the form of `direction_means`."""
    size = values.shape[1]
    with np.errstate(all="ignore"):
        own, inverse, squared = (
            x.var(axis=1, ddof=min(size - 1, 1)) / x.mean(axis=1) ** 2
            for x in (values, 1 / values, values**2)
        )
        harmonic = 1 / np.mean(1 / values, axis=1)
        ratio = harmonic / values.mean(axis=1)
    excess = own + inverse - 1 + ratio + 2 * own * inverse / (size + 2)
    means = (
        np.sqrt(np.mean(values**2, axis=1)) * (1 - squared / (4 * (size + 2))),
        harmonic * (1 + 2 * inverse / (size + 2)),
        ratio * (1 + 2 * excess / (size + 2)),
    )
    return np.nan_to_num(np.column_stack(means))


def _statistics(matrices: Floats, gradients: Floats, dimensions: int, like_r: bool) -> Floats:
    """By matrix, direction and statistic. `gradients` has a column for each."""
    values, axes = linalg.eigh(matrices)
    values = np.where(values > ZERO * values[:, -1:], values, 0)
    weights = np.square(linalg.product(axes.mT, gradients))
    along = np.einsum("mi,mig->mg", values, weights)
    length = np.sqrt(np.einsum("mi,mig->mg", values**2, weights))
    with np.errstate(divide="ignore", invalid="ignore"):
        beyond = np.where(values[..., None] > 0, 0, weights).sum(axis=1) > ZERO
        inverse = np.einsum("mi,mig->mg", np.where(values > 0, 1 / values, 0), weights)
        conditional = np.where(beyond, 0, 1 / inverse)
        each = np.stack([along, length, conditional, np.minimum(conditional / along, 1)], axis=-1)
    values = np.pad(values, ((0, 0), (0, max(dimensions - values.shape[1], 0))))
    others = _approximate_means(values) if like_r else _core.direction_means(values)
    return np.concatenate([np.column_stack([values.mean(axis=1), others])[:, None], each], axis=1)


def _autonomy(
    observed: float, df: float, size: int, confidence: float, count: int, rng: np.random.Generator
) -> list[float]:
    """`se lower upper` along one gradient. It is 1 − R², whose distribution is known."""
    if size == 1:
        return [0, 1, 1]
    whole, others, left = (rng.gamma(x / 2, 2, count) for x in (df, size - 2, df - size + 1))
    odds = max(1 / observed - 1, 0) ** 0.5
    grid = np.append(0, max(odds, df**-0.5) * 2 ** np.arange(-5, 5.1, 0.125))
    simulated = np.hypot(np.outer(grid, whole**0.5) + rng.standard_normal(count), others**0.5)
    simulated /= left**0.5
    ends = inverted(grid, simulated, odds, confidence)[[2, 0]]
    return [np.std(1 / (1 + simulated[np.searchsorted(grid, odds)] ** 2)), *1 / (1 + ends**2)]


def _constraint_means(
    values: Floats, df: float, confidence: float, count: int, rng: np.random.Generator
) -> Floats:
    """`se lower upper` of the mean conditional evolvability and autonomy of a sample covariance.

    Sampling spreads the eigenvalues, so it is simulated from ones that are less spread.
    """
    errors, values = wishart(df, len(values), count, rng), values / (unit := values.max())

    def simulated(power: float) -> tuple[Floats, Floats]:
        roots = values ** (power / 2)
        spectra = linalg.eigvalsh(errors * roots * roots[:, None])
        means = _core.direction_means(np.vstack([roots**2, spectra]))[:, 1:]
        return means[0], means[1:]

    observed = _core.direction_means(values[None])[0, 1:]
    truths, draws = map(np.array, zip(*map(simulated, POWERS), strict=True))
    powers = inverted(POWERS, -draws[..., 1], -observed[1], confidence)
    autonomy = np.interp(powers[[2, 0]], POWERS, truths[:, 1], right=0)
    truth, own = simulated(min(powers[1], 1))
    ratios = quantiles(own[:, 0] / truth[0], [(1 + confidence) / 2, (1 - confidence) / 2])
    conditional = unit * observed[0] * np.append(own[:, 0].std() / own[:, 0].mean(), 1 / ratios)
    return np.array([conditional, [own[:, 1].std(), *autonomy]])


def _by_moments(
    own: Estimate, gradients: Floats, confidence: float, count: int, seed: int
) -> Floats:
    """`se lower upper`, by direction and statistic."""
    moments, size = own.moments, len(own.matrix)
    assert moments
    dimensions = max(own.dimensions, size)
    table = np.full((1 + gradients.shape[1], len(STATISTICS), 3), np.nan)
    table[0, 0] = np.divide(moments.trace(confidence), dimensions)
    shape = own.matrix if own.matrix.any() else moments.between
    length = _statistics(shape[None], gradients[:, :0], dimensions, False)[0, 0, 1]
    table[0, 1] = np.multiply(moments.norm(confidence), length / np.linalg.norm(shape))
    for rows, beta in zip(table[1:], gradients.T, strict=True):
        rows[0] = moments.variance(beta, confidence)
        rows[1] = moments.response(beta, confidence)
    if own.is_wide or rank(moments.between) < size or (df := moments.df[0]) < size:
        return table
    estimates = _statistics(moments.between[None], gradients, size, False)[0]
    spectrum, rng = linalg.eigvalsh(moments.between), generator(seed, "constraint")
    table[0, 2:] = _constraint_means(spectrum, df, confidence, count, rng)
    for rows, (*_, conditional, autonomy) in zip(table[1:], estimates[1:], strict=True):
        # It is a residual variance, on the degrees of freedom that the other directions leave.
        left = df - size + 1
        rows[2] = Moments.of_sample(np.array([[conditional * df / left]]), left).trace(confidence)
        rows[3] = _autonomy(autonomy, df, size, confidence, 10 * count, generator(seed, "autonomy"))
    return table


def _by_draws(each: Floats, centre: Floats, confidence: float) -> Floats:
    """`se lower upper`, from the statistics of each draw and those of the draws' mean.

    Noise spreads eigenvalues, once from the truth to that mean and again from it to the draws. The
    limit on the truth's side moves by both, or independent traits would never look so.
    """
    lower, median, upper = quantiles(each, [(1 - confidence) / 2, 0.5, (1 + confidence) / 2])
    factors = np.square(np.divide(centre, median, out=np.ones_like(centre), where=median > 0))
    lower[:, 1] *= np.minimum(factors[:, 1], 1)
    upper[:, 2:] *= np.maximum(factors[:, 2:], 1)
    upper[:, 2:] = np.minimum(upper[:, 2:], np.column_stack([upper[:, 0], np.ones(len(upper))]))
    return np.stack([each.std(axis=0, ddof=1), lower, upper], axis=-1)


def _around(errors: Floats, estimates: Floats, each: Floats, confidence: float) -> Floats:
    """The same for REML's evolvability and respondability, whose draws may be normal ones made
    semidefinite. Those lie too high, and lack a variance's skew."""
    se, lower, upper = np.moveaxis(errors, -1, 0)
    median = np.median(each, axis=0)
    margin = critical_value(np.inf, confidence) * se
    skewed = estimates + margin + margin**2 / (4 * np.maximum(estimates, median))
    lower = (lower - (median - estimates).clip(0)).clip(0)
    return np.stack([se, lower, np.maximum(upper, skewed)], axis=-1)


def _posterior(moments: Moments) -> Floats:
    """Draws of G by the sampler of `bayesian_gblup`, from contrasts with these mean squares."""
    size, counts = len(moments.between), [round(df) for df in moments.df]
    if size > (most := min(MAX_TRAITS, min(counts) - 2)):
        raise InputError(f"these lines determine at most {max(most, 0)} components; ask for fewer")
    values = np.zeros((sum(counts), size))
    for first, count, matrix in zip(
        (0, counts[0]), counts, (moments.between, moments.within), strict=True
    ):
        values[first : first + size] = count**0.5 * linalg.positive_root(matrix).T
    kinship, lines = np.diag(np.repeat([1.0, 0.0], counts)), np.arange(len(values))
    names = tuple(f"PC{i + 1}" for i in range(size))
    problem = Problem(kinship, lines, values[:, :0], values, names, False, ())
    entries, (rows, columns) = (
        np.concatenate(list(problem.sample(UNIFORM, FOR_NETWORKS).entries)),
        np.tril_indices(size),
    )
    draws = np.empty((len(entries), size, size))
    draws[:, rows, columns] = draws[:, columns, rows] = entries[:, : len(rows)]
    return draws


def _leading(own: Estimate, components: Any, seed: int) -> Estimate:
    """Within the first principal components: of the records if it is wide, and else its own."""
    most = min(len(own.matrix), int(own.moments.df[0])) if own.moments else len(own.matrix)
    count = whole_number("components", components, 1, most)
    if own.contrasts:
        weights = own.contrasts.weights
        sizes = np.abs(weights) * np.where(weights > 0, *own.contrasts.moments.df)
        axes, [moments] = cross_scored([own.contrasts], [sizes], count)
        basis, draws = own.in_variables(axes), _posterior(moments)
        return Estimate(own.variables, moments.estimate, draws, basis=basis)
    within = own.within(linalg.eigh(own.matrix)[1][:, ::-1][:, :count])
    if (contrasts := own.rows(generator(seed, "rows"))) is None:
        return within
    axes, [moments] = cross_scored([contrasts], [contrasts.weights], count)
    return replace(within, moments=moments.mapped(axes.T @ within.in_variables(np.eye(count))))


def _given(own: Estimate, names: Any) -> Estimate:
    """The covariance of the other traits, where these do not change."""
    if own.is_wide:
        raise InputError("given= needs a G of full rank; fit only the traits that matter")
    held = own.variables.positions(names, "given")
    free = np.delete(np.arange(len(own.matrix)), held)
    if not free.size:
        raise InputError("given= holds every trait constant; leave one free")

    def conditional(x: Floats) -> Floats:
        cross = x[..., free[:, None], held]
        inverse = linalg.pinv(x[..., held[:, None], held])
        return x[..., free[:, None], free] - linalg.product(cross, inverse, cross.mT)

    variables = Variables(tuple(own.variables.names[i] for i in free), (len(free),))
    matrix, moments = conditional(own.matrix), own.moments
    # A trait that the held ones determine has a conditional variance of zero, up to rounding.
    left = np.diag(matrix) > NEGLIGIBLE * np.diag(own.matrix)[free]
    matrix *= np.outer(left, left)
    if moments:
        if (df := moments.df[0] - len(held)) < 2:
            raise InputError(f"df is too low to hold {len(held)} traits constant; hold fewer")
        moments = Moments.of_sample(matrix * moments.df[0] / df, df)
    draws = None if own.draws is None else conditional(own.draws)
    return replace(own, variables=variables, matrix=matrix, draws=draws, moments=moments)


@one_job
def evolvability(
    covariance: Any,
    gradients: Any = None,
    *,
    df: float | None = None,
    means: Any = None,
    given: str | Sequence[str] | None = None,
    components: int | None = None,
    confidence: float = 0.95,
    draws: int = 499,
    seed: int = 0,
    like_r: bool = False,
) -> Evolvability:
    """Evolvability, respondability, conditional evolvability and autonomy.

    Parameters
    ----------
    covariance : fit, matrix or stack of matrices
        A fit of `gblup` or `bayesian_gblup`, whose genetic covariance is measured; a matrix; or
        posterior draws of one.
    gradients : array, Series, dict or frame, optional
        Directions of selection, one a row, which are scaled to unit length. Labelled ones are
        matched by name, with 0 for a trait that they leave out. Means over all directions are
        given in any case.
    df : float, optional
        The degrees of freedom of a sample covariance. Without them a matrix has no limits.
    means : array, Series or dict, optional
        Divide each trait by its mean, so that evolvabilities are proportional changes.
    given : str or list of str, optional
        Traits that stabilising selection holds constant. The others' conditional covariance is
        measured.
    components : int, optional
        Keep to the first principal components: of the matrix, or of the records of a `WideGblup`,
        which has no conditional evolvability otherwise. Gradients are projected on them.
    confidence : float
    draws, seed : int
        Of the simulations behind the limits of a sample covariance.
    like_r : bool
        Approximate the means as the R package evolvability does, which can err by 10%.

    Notes
    -----
    The means over all directions are exact integrals over the eigenvalues. Integration is 1 less
    the autonomy. The G of a fit is the covariance that multiplies the kinship. Inbred lines vary by
    about twice that in a genomic kinship, whereas among unrelated lines it is their whole
    covariance.

    The limits depend on the input:

    - A fit of a few traits, or a stack of draws such as MCMCglmm's: the posterior. Sampling error
      spreads eigenvalues apart, so the limit on the side of less constraint is moved outwards. A
      fit that needed the solvers of `lmm` gives normal draws instead, whose limits for evolvability
      covered 91% to 92% in 200 simulated pedigrees of 300.
    - A `WideGblup`: its mean squares among and within lines. With `components`, the posterior, from
      each record's scores on axes that other records chose.
    - A matrix with `df`: the Wishart distribution, which assumes normal data.

    Examples
    --------
    >>> found = evolvability([[2, 1], [1, 2]], [1, 0])
    >>> found.table["estimate"][0].round(2).tolist()
    [2.0, 2.24, 1.5, 0.75]
    """
    import pandas as pd

    check_confidence(confidence)
    draws, own = (
        whole_number("draws", draws, 99, 100_000),
        Estimate.of(covariance, df, "covariance"),
    )
    check_seed(seed)
    notes = []
    if means is not None:
        units = own.variables.rows(means, "the means", np.nan)[1]
        if len(units) > 1 or not (units > 0).all():
            raise InputError("means needs one positive value for each trait, on a ratio scale")
        own = own.divided(units[0])
        notes.append("Traits are divided by their means")
    variances = np.diag(own.matrix)[np.diag(own.matrix) > 0]
    if not own.is_wide and variances.max(initial=0) > MOST_UNEQUAL * variances.min(initial=np.inf):
        raise InputError(
            "the traits' variances are so unequal that their units would decide every direction; "
            "divide by their means, with means=, or standardise them"
        )
    if given is not None:
        own = _given(own, held := as_names(given) if isinstance(given, str) else list(given))
        notes.append(f"Held constant: {listing(held)}")
    if components is not None:
        own = _leading(own, components, seed)
        notes.append(f"Within the first {components} principal components")
    labels, betas = (
        own.variables.gradients(gradients)
        if gradients is not None
        else ([], np.zeros((0, len(own.variables.names))))
    )
    betas = own.along(betas.T / np.linalg.norm(betas, axis=1))
    if components is not None:
        if ((lengths := np.linalg.norm(betas, axis=0)) < 1e-8).any():
            raise InputError("a gradient lies wholly outside those components; keep more of them")
        betas = betas / lengths

    dimensions = max(own.dimensions, len(own.matrix))
    estimates = _statistics(own.matrix[None], betas, dimensions, like_r)[0]
    errors = np.full((*estimates.shape, 3), np.nan)
    if own.draws is not None:
        each = _statistics(own.draws, betas, dimensions, like_r)
        centre = _statistics(own.draws.mean(axis=0)[None], betas, dimensions, like_r)[0]
        errors = _by_draws(each, centre, confidence)
        if own.is_bayesian:
            estimates = each.mean(axis=0)
        else:
            errors[:, :2] = _around(errors[:, :2], estimates[:, :2], each[..., :2], confidence)
    elif own.moments:
        errors = _by_moments(own, betas, confidence, draws, seed)
        if components is not None:
            # Cross-fitted scores are unbiased, but noisier than their degrees of freedom imply.
            plain = replace(own, moments=Moments.of_sample(own.matrix, own.moments.df[0]))
            others = _by_moments(plain, betas, confidence, draws, seed)
            errors[..., 1] = np.minimum(errors[..., 1], others[..., 1])
            errors[..., 2] = np.maximum(errors[..., 2], others[..., 2])
    else:
        notes.append("The matrix is taken as known; for limits, give its df, or pass a fit")
    if own.is_wide or (own.moments and own.moments.df[0] < dimensions):
        estimates[:, 2:] = np.nan
        notes.append("Conditional evolvability and autonomy need fewer dimensions: give components")
    elif rank(own.matrix) < dimensions:
        notes.append("The matrix is singular, so most directions have no conditional evolvability")
    errors[..., 1] = np.minimum(errors[..., 1], np.nan_to_num(estimates, nan=np.inf))
    errors[..., 2] = np.maximum(errors[..., 2], np.nan_to_num(estimates, nan=-np.inf))

    pairs = [(label, statistic) for label in [MEAN, *labels] for statistic in STATISTICS]
    index = pd.MultiIndex.from_tuples(pairs, names=["direction", "statistic"])
    table = np.column_stack([estimates.ravel(), errors.reshape(-1, 3)])
    spectrum = np.pad(linalg.eigvalsh(own.matrix)[::-1].clip(0), (0, dimensions - len(own.matrix)))
    responses = own.in_variables(linalg.product(own.matrix, betas)).T
    return Evolvability(
        pd.DataFrame(table, index, COLUMNS),
        spectrum,
        pd.DataFrame(responses, pd.Index(labels, name="direction"), list(own.variables.names)),
        replace(own, draws=None, moments=None, contrasts=None),
        tuple(notes),
        settings={
            "df": df,
            "components": components,
            "confidence": confidence,
            "draws": draws,
            "seed": seed,
            "like_r": like_r,
        },
    )
