"""Whether residuals that are close in time or space are alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Design, columns_used
from phenokit.model.grouping import Grouping
from phenokit.structure import CorrelatedLevels, Correlation, ar1, coordinates_of, crossed, matern

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str] | None

TIMES = re.compile(r"(?i)(.*_)?(time|year|yr|month|week|day|date|doy|hour|age|visit)s?(_.*)?")
MAPS = [
    [re.compile(f"(?i){x}") for x in pair]
    for pair in (
        ("x(_?coord)?|utm_?[xe]", "y(_?coord)?|utm_?[yn]"),
        ("east(ing)?", "north(ing)?"),
        ("(decimal)?_?lon(g|gitude)?", "(decimal)?_?lat(itude)?"),
        ("col(umn)?|range", "row"),
    )
]
MOST_TIMES, MOST_GROUPS, FEWEST_PAIRS = 6, 4, 8
NEIGHBOURS, LAGS, BINS, SAMPLED = 4, 20, 12, 1500


@dataclass(frozen=True, eq=False)
class Dependence:
    """Residuals along one direction. Rows at one point are pooled, and points are in order."""

    along: Correlation
    values: Floats
    """One row a point."""
    points: Floats
    blocks: Indices
    replicated: bool
    """Whether some points have several rows."""
    expected: Floats
    """What fitting a mean to a point's block takes from its products with the others."""

    @classmethod
    def of(
        cls, along: Correlation, data: Dataset, residuals: Floats, *, curved: bool, centred: bool
    ) -> Dependence:
        """Residuals lose a common curve if `curved`, and each block's mean if `centred`."""
        points, blocks = coordinates_of(along, data), crossed(along.blocks, data).codes
        order = np.lexsort([*points.T[::-1], blocks])
        points, blocks = points[order], blocks[order]
        is_new = np.append(True, (np.diff(blocks) != 0) | np.diff(points, axis=0).any(axis=1))
        firsts = np.flatnonzero(is_new)
        roots = np.sqrt(np.diff(firsts, append=len(order)))[:, None]
        values = np.add.reduceat(residuals[order], firsts) / roots
        points, blocks, expected = points[firsts], blocks[firsts], np.zeros(len(firsts))
        # A wrong form of the mean has its own check.
        x = (points[:, 0] - points[:, 0].mean()) / (points[:, 0].std() or 1)
        basis = _core.span((np.vander(x, 3 if curved else 1) * roots).T)[0]
        values = values - linalg.product(basis.T, linalg.product(basis, values))
        if centred and len(sizes := np.bincount(blocks)) < len(blocks):
            values -= (np.add.reduceat(values, np.cumsum(sizes) - sizes) / sizes[:, None])[blocks]
            squares = np.bincount(blocks, np.square(values).sum(axis=1))
            expected = -(squares / np.maximum(sizes * (sizes - 1), 1))[blocks]
        return cls(along, values, points, blocks, not is_new.all(), expected)

    @property
    def is_serial(self) -> bool:
        return self.along.kind == "ar1"

    def _lagged(self, lag: int) -> tuple[Indices, Indices]:
        earlier = np.flatnonzero(self.blocks[lag:] == self.blocks[:-lag])
        return earlier, earlier + lag

    def _nearest(self) -> tuple[Indices, Indices]:
        from scipy.spatial import KDTree

        count, apart = len(self.points), 2 * np.ptp(self.points, axis=0).sum() + 1
        places = np.column_stack([self.points, apart * self.blocks])
        near = KDTree(places).query(places, np.arange(min(NEIGHBOURS + 1, count)) + 1)[1]
        own = np.arange(count)[:, None]
        a, b = np.divmod(np.unique(np.minimum(own, near) * count + np.maximum(own, near)), count)
        kept = (a != b) & (self.blocks[a] == self.blocks[b])
        return a[kept], b[kept]

    def _products(self, a: Indices, b: Indices) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.values[a], self.values[b]) - self.expected[a])

    @cached_property
    def variance(self) -> float:
        return max(float(np.square(self.values).sum(axis=1).mean() - self.expected.mean()), 1e-300)

    @cached_property
    def test(self) -> tuple[float, float] | None:
        """The correlation of neighbours, and its Z. The products' own spread is its error, so
        unequal variances do not count as correlation."""
        products = self._products(*(self._lagged(1) if self.is_serial else self._nearest()))
        if len(products) < FEWEST_PAIRS or not products.any():
            return None
        return products.mean() / self.variance, products.sum() / np.sqrt(products @ products)

    @property
    def table(self) -> pd.DataFrame:
        """The autocorrelation at each lag, or the variogram in bins of distance."""
        import pandas as pd

        if self.is_serial:
            lags = range(1, min(max(np.bincount(self.blocks).max() // 2, 1), LAGS) + 1)
            each = [self._products(*self._lagged(lag)) / self.variance for lag in lags]
            rows = [(x.mean(), np.sqrt(x @ x) / len(x), len(x)) for x in each]
            return pd.DataFrame(rows, pd.Index(lags, name="lag"), ["correlation", "se", "pairs"])
        some = np.sort(np.random.default_rng(0).permutation(len(self.points))[:SAMPLED])
        a, b = np.nonzero(np.triu(self.blocks[some, None] == self.blocks[some], 1))
        products = linalg.product(self.values[some], self.values[some].T)
        halves = (products[a, a] + products[b, b]) / 2 - products[a, b]
        distances = np.linalg.norm(self.points[some[a]] - self.points[some[b]], axis=1)
        bins = (2 * BINS * distances / distances.max()).astype(np.int64)
        pairs = pd.DataFrame({"distance": distances, "semivariance": halves / self.variance})
        groups = pairs[bins < max(BINS, bins.min() + 1)].groupby(
            bins[bins < max(BINS, bins.min() + 1)]
        )
        return groups.mean().assign(pairs=groups.size()).set_index("distance")

    @property
    def _fills_a_grid(self) -> bool:
        cells = np.prod([len(np.unique(x)) for x in self.points.T], dtype=float)
        return bool(cells <= 2 * np.bincount(self.blocks).max())

    def remedy(self, gaussian: bool) -> Correlation:
        """A structure that takes these rows."""
        if self.is_serial and not self.replicated:
            return self.along
        if not self.replicated and (self.points % 1 == 0).all() and self._fills_a_grid:
            return replace(self.along, kind="ar1", nugget=gaussian)
        return replace(self.along, kind="matern", nugget=gaussian)

    def describe(self) -> str:
        assert self.test
        within = f" within {':'.join(self.along.blocks)}" * bool(self.along.blocks)
        kind = "serial correlation along" if self.is_serial else "spatial correlation over"
        axes = " and ".join(self.along.axes)
        return (
            f"The residuals have {kind} {axes}{within} ({self.test[0]:.2f} between neighbours), "
            "so the standard errors and P values may be far too small"
        )


def _is_number(data: Dataset, name: str) -> bool:
    values = data.quantity(name)
    if hasattr(values, "categories"):
        return bool(values.ordered or values.categories.dtype.kind in "iuf")
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"


def grouping_columns(groupings: Iterable[Grouping]) -> list[tuple[str, ...]]:
    """The columns of each grouping; or for a correlation, those that name its series."""
    return [
        g.known.source.given.blocks
        if isinstance(g.known, CorrelatedLevels)
        else tuple(name for node in g.term.by for name in columns_used(node))
        for g in groupings
    ]


def own_directions(
    data: Dataset,
    design: Design,
    groupings: Iterable[Grouping] = (),
    residual: Correlation | None = None,
) -> list[Correlation]:
    """A model's covariates within each of its groups, and any two that are named as a map's."""
    groups, covariates = grouping_columns(groupings), list[str]()
    for own in [design, *(x for g in groupings for x in g.designs)]:
        factors = [columns_used(own.formula.variables[x]) for x in own.factors]
        labels = [name for names in factors for name in names]
        for name in (x for x in own.formula.predictor_columns if x in data):
            if name not in labels and _is_number(data, name):
                covariates.append(name)
            elif data.array(name).ndim == 1:
                groups.append((name,))
    # A year that is a factor, or has random effects, is still a time.
    numbers = [x for x in dict.fromkeys(y for x in groups for y in x) if _is_number(data, x)]
    times = dict.fromkeys([*filter(TIMES.fullmatch, covariates + numbers), *covariates])
    groups = [x for x in dict.fromkeys(groups) if x and not any(map(TIMES.fullmatch, x))]
    groups = sorted(groups, key=lambda x: -len(crossed(x, data).levels))[:MOST_GROUPS]
    pairs = product(list(times)[:MOST_TIMES], [*groups, ()])
    found = [ar1(time, group) for time, group in pairs if time not in group]
    for patterns in MAPS:
        axes = [next(filter(x.fullmatch, covariates + numbers), "") for x in patterns]
        apart = [x for x in [*groups, ()] if all(axes) and not set(x) & set(axes)]
        found += [Correlation("matern", tuple(axes), x) for x in apart]
    if residual:
        kind: Any = "ar1" if len(residual.axes) == 1 else "matern"
        found.append(
            Correlation(kind, residual.axes, residual.blocks, geographic=residual.geographic)
        )
    return list(dict.fromkeys(found))


def dependences(
    data: Dataset,
    residuals: Floats,
    own: list[Correlation],
    along: Names,
    within: Names,
    centred: Sequence[tuple[str, ...]] = (),
) -> list[Dependence]:
    """Those that can be tested, the strongest first: along the user's columns, or else the model's
    `own`. `centred` names the groups whose means the residuals have lost."""
    if along is None and within is not None:
        raise InputError('within= needs a time or coordinates, as in along="year", within="site"')
    wanted = own
    if along is not None:
        named = ar1(along, within)
        named = named if len(named.axes) == 1 else matern(along, within=within)
        groups = dict.fromkeys([*(x.within for x in own), *centred] if within is None else [])
        wanted = [
            named,
            *(replace(named, within=x) for x in groups if x and not set(x) & set(named.axes)),
        ]
    found = []
    for x in wanted:
        curved = x.kind == "ar1" and any(x.axes == y.axes for y in own)
        lost = x.within in centred
        found.append(Dependence.of(x, data, residuals, curved=curved, centred=lost))
    if along is not None and not any(x.test for x in found):
        raise InputError(f"fewer than {FEWEST_PAIRS} pairs of rows are neighbours along {along}")
    return sorted((x for x in found if x.test), key=lambda x: -round((x.test or (0, 0))[1], 8))
