"""One latent-variable model in the core's units: its priors, its start, its fit and its size."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.discriminant.families import COUNTS, class_means, class_totals, overdispersion
from phenokit.errors import InputError, NotPositiveDefiniteError, warn
from phenokit.resample import deal_folds

# Prior variances, as multiples of a column's own: of a class mean, and of all its loadings in sum.
MEAN_VARIANCE, LOADINGS_VARIANCE = 10.0, 2.0
# The strength of the priors under which estimates are reported. They only keep them finite.
WEAK = 0.1
COLUMNS_AT_ONCE = 1000
SIZES = (0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 22, 32, 45, 64)
FOLDS, MOST_ROWS = 4, 2000
# Where every row needs a factorisation, an automatic size keeps a sweep below this many operations.
SWEEP_WORK = 1e8
MAX_PARAMETERS, MAX_LATENT = 5000, 200


@dataclass(frozen=True, eq=False)
class Model:
    """The Gaussian columns come first."""

    gaussians: int
    discrete: tuple[str, ...]
    classes: int
    latent: int
    row_effect: list[float] | None = None
    tight: bool = True
    quadrature: bool = False

    def has_family(self, *names: str) -> Indices:
        """The positions of the discrete columns with one of these families."""
        kinds = enumerate(self.discrete, self.gaussians)
        return np.array([column for column, name in kinds if name in names], np.int64)


@dataclass(frozen=True, eq=False)
class Priors:
    centers: Floats
    spreads: Floats
    mean_precision: float
    loading_precision: float
    dispersions: Floats
    dispersion_rows: float


@dataclass(frozen=True, eq=False)
class Problem:
    model: Model
    priors: Priors
    values: Floats
    classes: list[int]
    weights: list[float]


@dataclass(frozen=True, eq=False)
class Estimates:
    """`table` has a row for each column: its class means, its loadings and its dispersion."""

    model: Model
    table: Floats
    ln_row_sd: float
    cycles: int = 0
    converged: bool = False

    @property
    def packed(self) -> Floats:
        return np.append(self.table, self.ln_row_sd)

    @property
    def loadings(self) -> Floats:
        return self.table[:, self.model.classes : -1]

    def rows(self, values: Floats, classes: Indices | int) -> tuple[Floats, Floats]:
        """Each row's bound, and its scores with its standardised row effect last."""
        codes = np.broadcast_to(classes, len(values)).tolist()
        return _core.variational_rows(self.model, self.packed, values, codes)


def working_values(model: Model, values: Floats) -> Floats:
    """The data roughly on the scale of the linear predictor."""
    working = values.copy()
    counts, binary = model.has_family(*COUNTS), model.has_family("bernoulli")
    working[:, counts] = np.log(values[:, counts] + 0.5)
    working[:, binary] = 4 * values[:, binary] - 2
    return working


class StartingValues:
    """What the data suggest before any fit, for any number of latent variables."""

    def __init__(self, model: Model, values: Floats, codes: Indices, weights: Floats) -> None:
        self.model, self.values, self.codes, self.weights = model, values, codes, weights
        counts, binary = model.has_family(*COUNTS), model.has_family("bernoulli")
        working, shares = working_values(model, values), weights[:, None] * ~np.isnan(values)
        self.means = class_means(working, codes)
        residuals = np.nan_to_num(working - self.means[codes])
        rows = np.maximum(shares.sum(axis=0), 1)
        variances = (shares * residuals**2).sum(axis=0) / rows
        # A column that is constant within classes gets the variance that one deviant would add.
        self.variances = np.where(variances > 1e-12, variances, 1 / rows)
        standardised = residuals * np.sqrt(shares / (self.variances * weights.sum()))
        _, axes, self.eigenvalues = _core.principal_axes(standardised)
        self.axes = axes * np.sqrt(self.variances)[:, None]

        totals, sizes = class_totals(values, codes)
        overall = (totals.sum(axis=0) + 0.25) / (sizes.sum(axis=0) + 0.5)
        smoothed = (totals + 0.5 * overall) / (sizes + 0.5)
        self.centers, self.spreads = np.zeros(len(rows)), np.ones(len(rows))
        for link, natural in [(self.means, smoothed), (self.centers, overall)]:
            link[..., counts] = np.log(natural[..., counts])
            link[..., binary] = np.log(natural[..., binary] / (1 - natural[..., binary]))
        pooled = class_means(working[:, counts], np.zeros_like(codes))
        spreads = np.nansum((working[:, counts] - pooled) ** 2, axis=0) / len(values)
        self.spreads[counts] = np.maximum(spreads, 1)
        self.dispersions = self.variances.copy()
        # On the log scale, where the latent variables will share it.
        excess = overdispersion(values[:, counts], smoothed[:, counts][codes], weights[:, None])
        self.dispersions[counts] = np.log1p(excess)
        self.sample = self._fewer_rows()

    def _fewer_rows(self) -> tuple[Floats, list[int], list[float]]:
        """Complete Gaussian columns count only by their class means and pooled cross-products.

        Those need a row for each class, and a pair either side of one class along each axis.
        """
        values, codes, weights = self.values, self.codes, self.weights
        count, totals = 2 * len(self.eigenvalues), np.bincount(codes, weights)
        few = 0 < count < len(values) // 2 - len(totals)
        if few and not self.model.discrete and not np.isnan(values).any():
            host = int(totals.argmax())
            reach = self.axes * np.sqrt(self.eigenvalues * totals.sum() * count / totals[host])
            values = np.vstack([self.means, self.means[host] + reach.T, self.means[host] - reach.T])
            codes = np.append(np.arange(len(totals)), np.full(count, host))
            totals[host] /= 2
            weights = np.append(totals, np.full(count, totals[host] / count))
        return values, codes.tolist(), weights.tolist()

    def problem(self, latent: int, shrinkage: float) -> Problem:
        # Each latent variable lets a column fit more of its own noise, so the pull on the
        # dispersions grows with their number.
        priors = Priors(
            self.centers,
            self.spreads,
            shrinkage / MEAN_VARIANCE,
            shrinkage * max(latent, 2) / LOADINGS_VARIANCE,
            self.dispersions,
            shrinkage * max(1, 1.5 * (latent - 2)),
        )
        model = replace(self.model, latent=latent)
        return Problem(model, priors, *self.sample)

    def start(self, problem: Problem) -> Estimates:
        """From the principal components of the residuals."""
        model, found = problem.model, min(problem.model.latent, len(self.eigenvalues))
        loadings = np.zeros((len(self.variances), model.latent))
        loadings[:, :found] = 0.9 * self.axes[:, :found] * np.sqrt(self.eigenvalues[:found])
        explained, pull = (loadings**2).sum(axis=1), problem.priors.dispersion_rows
        left = 1 - explained / self.variances * self.weights.sum() / (self.weights.sum() + pull)
        table = np.column_stack([self.means.T, loadings, -np.log(self.dispersions * left)])
        counts = model.has_family(*COUNTS)
        table[counts, : model.classes] -= np.minimum(explained[counts, None], 4) / 2
        table[model.has_family("poisson", "bernoulli"), -1] = 0
        table[model.has_family("zero_inflated_poisson"), -1] = -1.5
        return Estimates(model, table, -1.0)


def with_weak_priors(problem: Problem) -> Problem:
    """And without the bounds that shrink estimates."""
    priors = replace(
        problem.priors,
        mean_precision=WEAK / MEAN_VARIANCE,
        loading_precision=WEAK,
        dispersion_rows=WEAK,
    )
    return replace(problem, model=replace(problem.model, quadrature=True), priors=priors)


def maximise(problem: Problem, start: Estimates, tolerance: float, cycles: int) -> Estimates:
    found, trace, converged = _core.variational_fit(problem, start.packed, tolerance, cycles)
    table = found[:-1].reshape(start.table.shape)
    return Estimates(problem.model, table, found[-1], len(trace), converged)


def triangular(estimates: Estimates, order: Indices) -> tuple[Estimates, list[int]]:
    """Rotate so that the first columns in `order` load on one more latent variable each.

    Also gives those columns. One that adds no direction of its own is passed over.
    """
    loadings = estimates.loadings
    anchors: list[int] = []
    rest, axes = loadings[order], np.zeros((loadings.shape[1], 0))
    while len(anchors) < loadings.shape[1] and (fresh := (rest**2).sum(axis=1) > 1e-6).any():
        first = int(np.argmax(fresh))
        axis = rest[first] / np.linalg.norm(rest[first])
        rest = rest - np.outer((rest * axis).sum(axis=1), axis)
        axes = np.column_stack([axes, axis])
        anchors.append(int(order[first]))
    spare = linalg.qr(axes, complete=True)[0][:, len(anchors) :]
    table, first = estimates.table.copy(), estimates.model.classes
    table[:, first:-1] = _core.matmul(loadings, np.column_stack([axes, spare]))
    for place, anchor in enumerate(anchors):
        table[anchor, first + place + 1 : -1] = 0
    return replace(estimates, table=table), anchors


def check_size_for_errors(model: Model) -> None:
    count = (model.gaussians + len(model.discrete)) * (model.classes + model.latent + 1)
    if count > MAX_PARAMETERS:
        raise InputError(
            f"standard errors take up to {MAX_PARAMETERS:,} parameters, and with n_latent="
            f"{model.latent} the model has {count:,}; lower n_latent, or use fewer columns"
        )


def standard_errors(problem: Problem, estimates: Estimates, anchors: list[int]) -> Floats:
    """Of `estimates.table`, and in further columns of each class mean less the first."""
    model, shape = estimates.model, estimates.table.shape
    free = np.ones(shape, bool)
    free[:, -1] = np.abs(estimates.table[:, -1]) < 12
    free[model.has_family("poisson", "bernoulli"), -1] = False
    for place, anchor in enumerate(anchors):
        free[anchor, model.classes + place + 1 : -1] = False
    has_rows = model.row_effect is not None and estimates.ln_row_sd > -5
    slots = np.flatnonzero(np.append(free, has_rows)).tolist()
    try:
        found = _core.variational_covariances(problem, estimates.packed, slots)
    except NotPositiveDefiniteError:
        warn("the fit is not a strict maximum, so it has no standard errors; try a lower n_latent")
        return np.full((shape[0], shape[1] + model.classes), np.nan)
    variances, with_first = (x[:-1].reshape(shape) for x in found)
    effects = (variances + variances[:, :1] - 2 * with_first)[:, : model.classes]
    return np.sqrt(np.column_stack([np.where(free, variances, np.nan), np.maximum(effects, 0)]))


def _folds(working: Floats, codes: Indices) -> list[tuple[StartingValues, Floats]]:
    """Residuals to fit and to hold out, dealt in an order that does not depend on the rows'."""
    residuals = working - class_means(working, codes)[codes]
    spread = np.sqrt(np.nansum(residuals**2, axis=0) / len(working))
    working, residuals = (x[:, spread > 1e-6] / spread[spread > 1e-6] for x in (working, residuals))
    keys = [np.nansum(x, axis=1).astype(np.float32) for x in (working**2, residuals**2)]
    order = np.lexsort((*keys, codes))[:: -(-len(codes) // MOST_ROWS)]
    working, codes, folds = working[order], codes[order], []
    for fold in range(FOLDS if working.shape[1] > 1 else 0):
        held = deal_folds(np.arange(len(codes)), FOLDS).codes == fold
        present, own = np.unique(codes[~held], return_inverse=True)
        means = np.full((codes.max() + 1, working.shape[1]), np.nan)
        means[present] = class_means(working[~held], own)
        residuals = np.nan_to_num(working - means[codes])
        model, n = Model(working.shape[1], (), 1, 0), len(own)
        initial = StartingValues(model, residuals[~held], np.zeros(n, int), np.ones(n))
        # A column that is constant in this fold would otherwise decide the score alone.
        initial.dispersions = initial.variances = np.maximum(initial.variances, 0.5)
        folds.append((initial, residuals[held]))
    return folds


def _affordable(model: Model, values: Floats, most: float) -> float:
    if not model.discrete and not np.isnan(values).any():
        return most
    work = [len(values) * size**2 * (len(model.discrete) + size) for size in SIZES]
    return min(most, max(8, SIZES[np.searchsorted(work, SWEEP_WORK) - 1]))


def size_for_correlations(model: Model, values: Floats, codes: Indices) -> int:
    """The model's own size, unless the data contradict it. Then as many as they can support.

    Few latent variables may predict best, and yet miss correlations that only a few columns share.
    Pairs of columns are tested against a Gaussian working model, at a Bonferroni level of 5%.
    """
    from scipy.special import ndtri

    most = min(MAX_LATENT, values.shape[1] - 1, len(codes) - model.classes)
    most = int(_affordable(model, values, most))
    if most <= model.latent:
        return model.latent
    working = working_values(model, values)
    working = np.nan_to_num(working - class_means(working, codes)[codes])
    spreads = np.sqrt((working**2).mean(axis=0))
    varies = spreads > 1e-6
    working, (n, p) = working[:, varies] / spreads[varies], (len(codes), int(varies.sum()))
    size, df = model.latent + (model.row_effect is not None), n - model.classes - 2
    if p <= size + 1 or df < 1:
        return model.latent
    initial = StartingValues(Model(p, (), 1, 0), working, np.zeros(n, int), np.ones(n))
    problem = initial.problem(size, 1.0)
    found = maximise(with_weak_priors(problem), initial.start(problem), 1e-3, 50)
    loadings = found.loadings
    loadings = loadings / np.sqrt((loadings**2).sum(axis=1) + np.exp(-found.table[:, -1]))[:, None]
    limit = -ndtri(0.05 / (p * min(p - 1, COLUMNS_AT_ONCE))) / np.sqrt(df)
    for first in range(0, p, COLUMNS_AT_ONCE):
        x, own = (
            working[:, first : first + COLUMNS_AT_ONCE],
            loadings[first : first + COLUMNS_AT_ONCE],
        )
        pair = linalg.product(x.T, x) / n, linalg.product(own, own.T)
        observed, implied = (np.arctanh(np.triu(r, 1).clip(-0.95, 0.95)) for r in pair)
        if (abs(observed - implied) > limit).any():
            return most
    return model.latent


def choose_size(model: Model, values: Floats, codes: Indices) -> int:
    """The number of latent variables, by the held-out likelihood of a Gaussian working model."""
    rows, columns = values.shape
    most = _affordable(model, values, min(columns - 1, 0.6 * (rows - codes.max() - 1), SIZES[-1]))
    folds = _folds(working_values(model, values), codes) if most >= 1 and rows >= FOLDS else []
    scores: dict[int, float] = {}
    best = 0
    for size in (size for size in SIZES if folds and size <= most):
        scores[size] = 0.0
        for initial, held in folds:
            problem = initial.problem(size, 1.0)
            scores[size] += (
                maximise(problem, initial.start(problem), 1e-3, 1).rows(held, 0)[0].sum()
            )
        best = max(scores, key=scores.__getitem__)
        if size >= max(2 * best, best + 3):
            break
    if best < 2:
        return best
    # A sharp peak marks a true number of factors. A gentle one marks correlations that tail off,
    # and then classes are told apart better by more factors than predict the columns best.
    half, double = np.interp([best / 2, 2 * best], list(scores), list(scores.values()))
    gentle = scores[best] - half < 3 * (scores[best] - double)
    return int(min(2 * best, most)) if gentle else best
