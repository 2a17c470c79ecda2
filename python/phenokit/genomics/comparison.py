"""`compare_covariances`: how alike two or more covariance matrices are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, listing, whole_number
from phenokit.family import generator
from phenokit.genomics.estimates import NEGLIGIBLE, Estimate, rank
from phenokit.genomics.moments import cross_scored
from phenokit.genomics.result import COLUMNS
from phenokit.genomics.similarity import (
    Path,
    Simulator,
    correlations,
    cosines,
    log_ratios,
    power,
    similarities,
)
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.runtime import check_memory, one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

SIMILARITIES = {"random_skewers": 0, "krzanowski": 0, "pca_similarity": 0, "matrix_correlation": -1}
"""Each with its least value."""
DISTANCE = "riemann_distance"
TESTED = [*COLUMNS, "adjusted", "p"]
SIMULATED_SKEWERS, MOST_COMPONENTS, EXPLAINED = 128, 10, 0.95
INFINITE = -np.log(NEGLIGIBLE) - 1


@dataclass(frozen=True, eq=False, repr=False)
class CovarianceComparison(Result):
    """How alike covariance matrices are.

    With more than two, each table is indexed by the `first` and the `second` of a pair too.

    Attributes
    ----------
    table : DataFrame
        `estimate se lower upper adjusted p` for random skewers, Krzanowski's index, PCA similarity,
        the correlation of the correlations, and the Riemannian distance. Noise makes an `estimate`
        less alike than the truth; `adjusted` and the limits allow for that. P tests that the
        matrices are proportional, and for the distance that they are equal.
    relative_eigenvalues : DataFrame
        `estimate se lower upper` of the first's variance over the second's, along `relative_axes`.
    relative_axes : DataFrame
        Unit directions, one a column.
    subspace : DataFrame
        Krzanowski's common subspace of all the matrices: the eigenvalues of the sum of their
        projections, with the columns of `table`. One that all share reaches their number.
    subspace_axes : DataFrame
    skewers : DataFrame
        The `sd` of the cosines, and `p_unrelated`: the chance that two random vectors are as alike
        as their mean, which is evolqg's P. It says nothing of whether the matrices are equal.

    Notes
    -----
    - `random_skewers` is the mean cosine between the responses to random selection gradients.
    - `krzanowski` is the overlap of the leading subspaces, from 0 to 1.
    - `pca_similarity` is the overlap of all axes, weighted by their variances.
    - `matrix_correlation` is the correlation of the traits' correlations.
    - `riemann_distance` is the length of the vector of the logs of the relative eigenvalues.

    The limits come from repeating the estimation by simulation, along a path from equal matrices to
    more different ones than were seen. They reach 1 where the matrices may be equal. Tests of
    posterior draws are conservative.

    References
    ----------
    Cheverud, J. M. and Marroig, G. (2007). Comparing covariance matrices: random skewers method
    compared to the common principal components model. Genetics and Molecular Biology 30, 461-469.

    Krzanowski, W. J. (1979). Between-groups comparison of principal components. Journal of the
    American Statistical Association 74, 703-707.
    """

    table: pd.DataFrame
    relative_eigenvalues: pd.DataFrame
    relative_axes: pd.DataFrame
    subspace: pd.DataFrame
    subspace_axes: pd.DataFrame
    skewers: pd.DataFrame
    names: tuple[Any, ...]
    _notes: tuple[str, ...]

    def plot(self, ax: Axes | None = None, *, kind: str = "similarity") -> Axes:
        """Draw the `"similarity"` measures, the `"relative"` eigenvalues or the `"subspace"`."""
        from phenokit.genomics import plot_covariances as draw

        check_choice("kind", kind, ("similarity", "relative", "subspace"))
        level = self.settings["confidence"]
        if kind == "relative":
            return draw.plot_relative(self.relative_eigenvalues, self.names, level, ax)
        if kind == "subspace":
            return draw.plot_subspace(self.subspace, len(self.names), level, ax)
        return draw.plot_similarities(
            self.table[self.table.index.get_level_values(-1) != DISTANCE], level, ax
        )

    def _heading(self) -> str:
        return "\n".join([f"Comparison of the covariances {listing(self.names)}", *self._notes])

    def _summary(self) -> pd.DataFrame:
        return self.table.dropna(axis=1, how="all")


def _read(given: tuple[Any, ...], df: Any) -> dict[Any, Estimate]:
    if len(given) == 1 and isinstance(given[0], Mapping | list | tuple):
        given = given[0]  # type: ignore[assignment]
    named = dict(given if isinstance(given, Mapping) else enumerate(given))
    if len(named) < 2:
        raise InputError("give two or more matrices or fits: one by one, or as a dict by name")
    if isinstance(df, Mapping) or hasattr(df, "to_dict"):
        if strangers := [name for name in dict(df) if name not in named]:
            raise InputError(
                f"df names {listing(strangers)}, but the matrices are {listing(named)}"
            )
        df = [df.get(name) for name in named]
    dfs = list(df) if np.ndim(df) else [df] * len(named)
    if len(dfs) != len(named):
        raise InputError(f"df has {len(dfs)} values for {len(named)} matrices")
    each = {
        name: Estimate.of(x, own, f"matrix {name!r}")
        for (name, x), own in zip(named.items(), dfs, strict=True)
    }
    if len({x.is_uncertain for x in each.values()}) > 1:
        bare = [name for name, x in each.items() if not x.is_uncertain]
        raise InputError(
            f"the matrices {listing(bare)} have no df, and would count as known exactly; give df, "
            "with a huge one for a hypothesis, and None for each fit"
        )
    first = max((x.variables for x in each.values()), key=lambda own: own.labelled)
    return {name: x.ordered_as(first, f"matrix {name!r}") for name, x in each.items()}


def _weight(own: Estimate) -> float:
    """An estimate's weight in the pooled matrix."""
    return (own.moments.df[0] if own.moments else 1) / max(float(np.trace(own.matrix)), 1e-100)


def _common_axes(each: Sequence[Estimate], components: int | None) -> Floats | None:
    """The leading axes of the pooled matrix, if they are asked for or the matrices need them."""
    size = len(each[0].variables.names)
    fewest = min((x.moments.df[0] for x in each if x.moments), default=np.inf)
    is_wide = any(x.is_wide for x in each) or fewest < size
    if not is_wide and components is None and rank(np.sum([x.matrix for x in each], 0)) == size:
        return None
    roots = [x.in_variables(linalg.positive_root(x.matrix * _weight(x))) for x in each]
    axes, lengths, _ = linalg.svd(np.hstack(roots))
    most = int(np.sum(lengths**2 > NEGLIGIBLE * lengths[0] ** 2))
    if most < 2:
        raise InputError("the matrices have fewer than two dimensions of variance between them")
    if components is not None:
        return axes[:, : whole_number("components", components, 2, most)]
    enough = int(np.searchsorted(np.cumsum(lengths**2), EXPLAINED * np.sum(lengths**2))) + 1
    return axes[:, : max(int(min(enough, MOST_COMPONENTS, fewest / 4)), 2) if is_wide else most]


def _within(each: Sequence[Estimate], basis: Floats, seed: int) -> list[Estimate]:
    """Along the pooled matrix's leading axes, with moments that are not biased by their choice."""
    sets = [x.rows(generator(seed, f"rows {i}")) for i, x in enumerate(each)]
    known = [(own, x) for own, x in zip(sets, each, strict=True) if own]
    if len(known) < len(each) or basis.shape[1] == len(basis):
        return [x.within(basis) for x in each]
    sizes = [own.weights * _weight(x) for own, x in known]
    axes, moments = cross_scored([own for own, _ in known], sizes, basis.shape[1])
    found = [replace(x.within(axes), moments=own) for x, own in zip(each, moments, strict=True)]
    return [
        replace(x, matrix=own.estimate) if x.is_wide else x
        for x, own in zip(found, moments, strict=True)
    ]


def _signed(axes: Floats) -> Floats:
    axes = axes / np.linalg.norm(axes, axis=0).clip(1e-300)
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def _relative_axes(first: Estimate, second: Estimate) -> Floats:
    whitening = power(first.matrix + second.matrix, -0.5)
    axes = linalg.eigh(linalg.product(whitening, first.matrix, whitening))[1][:, ::-1]
    return _signed(first.in_variables(linalg.product(whitening, axes)))


def _rows(estimates: Floats, errors: list[list[float]], width: int) -> Floats:
    """The limits always hold the estimate."""
    rows = np.column_stack([estimates, errors or np.full((len(estimates), width - 1), np.nan)])
    rows[:, 2], rows[:, 3] = np.minimum(rows[:, 2], estimates), np.maximum(rows[:, 3], estimates)
    return rows


def _relative(
    pair: Sequence[Estimate], simulators: Sequence[Simulator], confidence: float
) -> tuple[Floats, Floats]:
    """The row of the distance, and those of the relative eigenvalues."""
    distance, *logs = log_ratios([x.matrix[None] for x in pair])[0]
    distance = np.inf if np.abs(logs).max() > INFINITE else distance
    summary, errors = [], []
    if simulators:
        followed = Path(simulators, proportional=False).follow(log_ratios)
        summary = [followed.summary(0, 1, np.inf, confidence)]
        errors = [followed.shifted(k + 1, confidence) for k in range(len(logs))]
        if np.abs(followed.observed[1:]).max() > INFINITE:
            # From an estimate of zero, a ratio could be anything.
            summary = [[np.nan, 0, np.inf, np.nan, np.nan]]
            errors = [[np.nan, -np.inf, np.inf]] * len(logs)
    rows, spans = _rows(np.array(logs), errors, 4), _rows(np.array([distance]), summary, 6)
    for own in (rows, spans) if np.isfinite(distance) else ():
        # A limit this extreme comes only from simulated estimates that were singular.
        gaps = own[:, 2:4] - own[:, :1]
        own[:, 2:4] = np.where(np.abs(gaps) > INFINITE / 2, np.copysign(np.inf, gaps), own[:, 2:4])
    spans[spans < 1e-9] = 0
    ratios = np.exp(np.where(np.abs(rows) > INFINITE, np.copysign(np.inf, rows), rows))
    ratios[:, 1] = np.where(np.abs(logs) > INFINITE, np.nan, rows[:, 1] * np.exp(rows[:, 0]))
    return spans, ratios


@one_job
def compare_covariances(
    *covariances: Any,
    df: Any = None,
    dimensions: int | None = None,
    components: int | None = None,
    skewers: int = 10_000,
    confidence: float = 0.95,
    draws: int = 499,
    seed: int = 0,
) -> CovarianceComparison:
    """Compare covariance matrices by random skewers, common subspaces and relative eigenvalues.

    Parameters
    ----------
    *covariances : fits, matrices or stacks of posterior draws
        Two or more, as for `evolvability`, from independent samples; or one dict of them by name.
        Labelled ones are matched by trait. Shapes must come from one superimposition.
    df : number, list or dict, optional
        The degrees of freedom of each sample covariance, with None for a fit. Without them,
        matrices have no limits or tests.
    dimensions : int, optional
        Of Krzanowski's subspaces. By default, just under half of all.
    components : int, optional
        Compare within this many principal components of the pooled matrix. Where the variables
        outnumber the degrees of freedom, the default is those with 95% of its variance, but at most
        10, and at most a quarter of the degrees of freedom. A singular estimate has infinite
        relative eigenvalues, which fewer components may avoid.
    skewers : int
        The number of random gradients.
    confidence : float
    draws, seed : int
        Of the simulations behind the limits and tests.

    Examples
    --------
    >>> found = compare_covariances(np.diag([4, 2, 1]), np.diag([2, 4, 1]))
    >>> found.relative_eigenvalues["estimate"].round(2).tolist()
    [2.0, 1.0, 0.5]
    """
    import pandas as pd
    from scipy.special import betainc

    check_confidence(confidence)
    draws, rng = whole_number("draws", draws, 99, 100_000), generator(seed, "skewers")
    named, notes = _read(covariances, df), []
    names, each = tuple(named), list(named.values())
    variables = each[0].variables
    if len(variables.names) < 2:
        raise InputError("a comparison needs two or more traits")
    if (basis := _common_axes(each, components)) is not None:
        each = _within(each, basis, seed)
        notes.append(f"Within {basis.shape[1]} principal components of the pooled matrix")
    size = len(each[0].matrix)
    if empty := [name for name, x in zip(names, each, strict=True) if not x.matrix.any()]:
        raise InputError(f"the matrices {listing(empty)} are estimated as 0, so they have no shape")
    kept = max((size - 1) // 2, 1) if dimensions is None else dimensions
    kept = whole_number("dimensions", kept, 1, size - 1)
    notes.append(f"Krzanowski's subspaces have {kept} of the {size} dimensions")
    count = whole_number("skewers", skewers, 100, 10_000_000)
    check_memory(
        "the comparison", 4, size, count + 4 * len(each) * draws * size, remedy="give components"
    )
    gradients = rng.standard_normal((count, size)).T

    has_correlations = basis is None and size > 2
    ends = dict(list(SIMILARITIES.items())[: 3 + has_correlations])
    measures = partial(similarities, dimensions=kept, of_traits=has_correlations)
    few = partial(measures, skewers=gradients[:, :SIMULATED_SKEWERS])
    simulators = [
        Simulator.of(x, draws, generator(seed, f"matrix {i}"))
        for i, x in enumerate(each)
        if x.is_uncertain
    ]

    def alike(chosen: Sequence[int], least: Sequence[float]) -> Floats:
        """The rows of the last measures, whose least values these are."""
        estimates = measures([each[i].matrix[None] for i in chosen], gradients)[0]
        wanted, errors = range(len(estimates) - len(least), len(estimates)), []
        if simulators:
            followed = Path([simulators[i] for i in chosen], proportional=True).follow(few)
            if len(chosen) == 2:
                a, b = (simulators[i].centre[None] for i in chosen)
                followed = followed.with_skewers(cosines(a, b, gradients).mean())
            pairs = zip(wanted, least, strict=True)
            errors = [followed.summary(k, -1, end, confidence) for k, end in pairs]
        return _rows(estimates[wanted], errors, 6)

    pairs = list(combinations(range(len(each)), 2))
    tables, relatives, axes, spreads = [], [], [], []
    for pair in pairs:
        first, second = (each[i] for i in pair)
        rows = alike(pair, [*ends.values(), *[1.0] * kept])
        if has_correlations and any(
            np.ptp(correlations(x.matrix[None])) < 1e-12 for x in (first, second)
        ):
            rows[len(ends) - 1] = np.nan
        own = [simulators[i] for i in pair if simulators]
        distance, ratios = _relative([first, second], own, confidence)
        tables.append(np.vstack([rows[: len(ends)], distance]))
        relatives.append(ratios)
        axes.append(_relative_axes(first, second))
        angles = cosines(first.matrix[None], second.matrix[None], gradients)[0]
        half = betainc((size - 1) / 2, 0.5, max(1 - angles.mean() ** 2, 0)) / 2
        spreads.append([angles.std(ddof=1), half if angles.mean() > 0 else 1 - half])
    shared = rows[len(ends) :] if len(each) == 2 else alike(range(len(each)), [1.0] * kept)
    leading = np.hstack([linalg.eigh(x.matrix)[1][:, -kept:] for x in each])
    if not simulators:
        notes.append("The matrices are taken as known; for limits and tests, give df, or pass fits")
    elif any(np.isinf(x[-1, 0]) for x in tables):
        notes.append("A matrix is singular; for relative eigenvalues, try fewer components")

    def index(labels: Sequence[str], name: str) -> pd.Index:
        if len(each) == 2:
            return pd.Index(labels, name=name)
        rows = [(names[i], names[j], x) for i, j in pairs for x in labels]
        return pd.MultiIndex.from_tuples(rows, names=["first", "second", name])

    relative = index([f"R{i + 1}" for i in range(size)], "axis")
    common = pd.Index([f"H{i + 1}" for i in range(kept)], name="axis")
    couples = pd.MultiIndex.from_tuples(
        [(names[i], names[j]) for i, j in pairs], names=["first", "second"]
    )
    return CovarianceComparison(
        pd.DataFrame(np.vstack(tables), index([*ends, DISTANCE], "statistic"), TESTED),
        pd.DataFrame(np.vstack(relatives), relative, COLUMNS),
        pd.DataFrame(np.hstack(axes), variables.index, relative),
        pd.DataFrame(shared, common, TESTED),
        pd.DataFrame(
            _signed(each[0].in_variables(linalg.svd(leading)[0][:, :kept])), variables.index, common
        ),
        pd.DataFrame(spreads, couples, ["sd", "p_unrelated"]),
        names,
        tuple(notes),
        settings={
            "dimensions": kept,
            "components": None if basis is None else size,
            "skewers": count,
            "confidence": confidence,
            "draws": draws,
            "seed": seed,
        },
    )
