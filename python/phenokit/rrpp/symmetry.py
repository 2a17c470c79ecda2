"""Bilateral symmetry: individual, directional and fluctuating variation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Dataset, Factor, Floats, Indices, as_factor
from phenokit.errors import InputError, check_choice, listing
from phenokit.resample import Permutations, as_permutations, describe_permutations, effect_sizes
from phenokit.rrpp.anova import TermTests, anova_table, f_p_values
from phenokit.rrpp.disparity import permuted_means
from phenokit.rrpp.explained import (
    explained,
    explained_after_flips,
    narrowed,
    over_residual,
    reweighted,
    within,
)
from phenokit.rrpp.labels import factor_of, labelled
from phenokit.rrpp.measurement import describe_errors
from phenokit.rrpp.sides import Sides, matching_sides, object_sides
from phenokit.rrpp.solution import sum_of_squares
from phenokit.runtime import with_progress
from phenokit.shape import Landmarks, Mirrored, as_specimens, drawn_links, semilandmarks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

TERMS = ("individual", "side", "individual:side")


@dataclass(frozen=True, eq=False, repr=False)
class Symmetry(TermTests):
    """The analysis of a bilateral structure.

    Attributes
    ----------
    table : DataFrame
        The ANOVA of shape. `side` is directional asymmetry and `individual:side` is fluctuating
        asymmetry, which is tested where there are replicates.
    size_table : DataFrame or None
        The same for centroid size, under matching symmetry.
    individuals, sides : tuple of str
        Individuals are in their order of first appearance, in all that follows.
    symmetric, asymmetric, fluctuating : ndarray of shape (individuals, landmarks, dimensions)
        The mean of the two sides; the grand mean plus their difference; and the same without the
        average difference.
    side_means : ndarray of shape (2, landmarks, dimensions)
    index : DataFrame
        The Procrustes distance between each individual's sides, as it is (`asymmetry`) and without
        the average difference (`fluctuating`). The first is 0 for a symmetric individual.

    Notes
    -----
    Degrees of freedom are those of the design, and are not multiplied by the dimensions of shape.
    `individual` and `side` are tested against `individual:side`, and that against the replicates.

    - For `individual`, matching symmetry flips the signs of the residual means. Object symmetry
      exchanges each individual's symmetric and asymmetric variance per dimension.
    - For `side`, the two sides are exchanged within each individual.
    - For `individual:side`, matching symmetry permutes residuals within each individual. Object
      symmetry flips the sign of each replicate's residual asymmetry.

    No residual leaves its individual, so some may have been digitised less precisely than others.
    Those get less weight in the null model's directional asymmetry.

    As in geomorph, the table and the components of object symmetry come from shapes that were
    aligned and projected once before mirroring. That lowers sums of squares by about the squared
    Procrustes distance, which is 0.2% to 1.6% on real data. `index`, and any analysis with sliding,
    leave that step out.

    References
    ----------
    Klingenberg, C. P., Barluenga, M. and Meyer, A. (2002). Shape analysis of symmetric structures:
    quantifying variation among individuals and asymmetry. Evolution 56, 1909–1920.
    """

    size_table: pd.DataFrame | None
    individuals: tuple[str, ...]
    sides: tuple[str, ...]
    index: pd.DataFrame
    symmetric: Floats
    _differences: Floats
    _links: Indices | None

    @property
    def mean(self) -> Floats:
        return self.symmetric.mean(axis=0)

    @property
    def side_means(self) -> Floats:
        return self.mean + np.multiply.outer([0.5, -0.5], self._differences.mean(axis=0))

    @property
    def asymmetric(self) -> Floats:
        return self.mean + self._differences

    @property
    def fluctuating(self) -> Floats:
        return self.asymmetric - self._differences.mean(axis=0)

    def to_dataset(self) -> Dataset:
        """One row an individual, with `symmetric`, `asymmetric`, `fluctuating` and `asymmetry`."""
        shapes = {name: getattr(self, name) for name in ("symmetric", "asymmetric", "fluctuating")}
        return Dataset({**shapes, "asymmetry": self.index["asymmetry"]}, self.individuals)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["directional", "fluctuating", "symmetric", "null"] = "directional",
        term: str | None = None,
        **style: Any,
    ) -> Any:
        """Draw the average difference between the sides, each individual's fluctuating or
        symmetric component, or the null distributions.

        `style` goes to `plot_difference` for the first, and to `plot_shapes` for the components.
        """
        from phenokit.plot import literal
        from phenokit.shape import plot_difference, plot_shapes

        check_choice("kind", kind, ("directional", "fluctuating", "symmetric", "null"))
        if kind == "null" or term is not None:
            return super().plot(ax, term=term)
        style = {"links": self._links} | style
        if kind != "directional":
            return plot_shapes(Landmarks(getattr(self, kind), self.individuals), ax, **style)
        first, second = self.side_means
        # Asymmetry is too small to see, so the longest arrow gets a tenth of the shape's width.
        longest = np.linalg.norm(first - second, axis=1).max()
        magnify = max(1, round(0.1 * np.ptp(first) / longest)) if longest > 1e-9 else 1
        defaults: dict[str, Any] = {"kind": "vectors", "names": self.sides, "magnify": magnify}
        style = defaults | style
        drawn = plot_difference(first, second, ax, **style)
        if not style.get("interactive"):
            start, end = (f"side {x}" if x.isdecimal() else x for x in map(str, self.sides))
            direction = f"From {start} to {end}"
            drawn.set_title(literal(f"{direction}, magnified {style['magnify']:g}×"))
        return drawn


def _test(
    values: Floats, reduced: list[Factor], term: Factor, others: list[Factor], draws: Any
) -> Floats:
    """In each draw, the F of `term` after the `reduced` factors, in a model with `others` too.

    The design is balanced, so main effects are orthogonal. After two, `term` is their cells.
    """
    return _test_of(within(values - values.mean(axis=0), *reduced), reduced, term, others, draws)


def _test_of(
    residuals: Floats, reduced: list[Factor], term: Factor, others: list[Factor], draws: Any
) -> Floats:
    factors = [term, *reduced, *others]
    sums, dfs = explained(residuals, factors, draws), [len(x.levels) - 1 for x in factors]
    if len(reduced) == 2:
        sums[0], dfs[0] = sums[0] - sums[1] - sums[2], dfs[1] * dfs[2]
    ratio = over_residual(sums[0], np.sum(sums, axis=0), sum_of_squares(residuals))
    return ratio * (len(residuals) - 1 - sum(dfs)) / dfs[0]


def _test_by_flips(
    values: Floats, reduced: Factor, term: Factor, draws: Permutations, order: Indices
) -> Floats:
    """As `_test`, by flipping the signs of residuals, whose variances may then differ."""
    means = (np.eye(len(reduced.levels)) / np.sqrt(reduced.counts))[:, reduced.codes]
    residuals = reweighted(within(values, reduced), means, term)
    factors = [term, reduced, Factor.single(len(values))]
    own, other, mean = explained_after_flips(residuals, factors, draws, order)
    ratio = over_residual(own - mean, own + other - mean, sum_of_squares(residuals))
    df = len(term.levels) - 1
    return ratio * (len(values) - len(reduced.levels) - df) / df


def _paired_f(cells: Floats, dimensions: tuple[int, int], draws: Permutations) -> Floats:
    """Symmetric over asymmetric variance. The two lie in different subspaces, so what each
    individual exchanges is its variance per dimension in each."""
    parts = [(cells[:, 0] + sign * cells[:, 1]) for sign in (1, -1)]
    squares = np.concatenate([np.sum((x - x.mean(axis=0)) ** 2, axis=1) for x in parts])
    count, weights = len(cells), np.array(dimensions, np.float64)
    kind = Factor(np.repeat([0, 1], count), (0, 1))
    paired = replace(draws, blocks=Factor(np.tile(np.arange(count), 2), tuple(range(count))))
    means = (
        permuted_means(squares / weights[kind.codes], kind, paired.schedule(2 * count)) * weights
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return means[:, 0] / means[:, 1]


def _main_effects(
    values: Floats, cells: Floats, sides: Sides, draws: Permutations, classical: bool
) -> list[Floats]:
    """F of individual and of side against their interaction, in each draw."""
    if draws.like_r and len(values) == 2 * len(cells):
        schedule = draws.schedule(len(values))
        return [
            _test(values, [], sides.individual, [sides.side], schedule),
            _test(values, [sides.individual], sides.side, [], schedule),
        ]
    count, means = len(cells), cells.reshape(2 * len(cells), -1)
    individual = Factor(np.repeat(np.arange(count), 2), sides.individual.levels)
    side = Factor(np.tile([0, 1], count), sides.side.levels)
    within_sides, within_individuals = (
        replace(draws, blocks=x).schedule(2 * count) for x in (side, individual)
    )
    if sides.dimensions:
        among = _paired_f(cells, sides.dimensions, draws)
    elif classical:
        among = _test(means, [side], individual, [], within_sides)
    else:
        among = _test_by_flips(means, side, individual, draws, np.arange(2 * count))
    return [among, _test(means, [individual], side, [], within_individuals)]


def _interaction(
    values: Floats, sides: Sides, observed: float, draws: Permutations, classical: bool
) -> Floats:
    """F of the interaction against the replicates, in each draw.

    Unless the test is `classical`, no residual leaves its individual, whose error may be its own.
    """
    individual, side, n = sides.individual, sides.side, len(values) // 2
    if draws.like_r or not sides.dimensions:
        residuals = within(values - values.mean(axis=0), individual, side)
        if not classical:
            directional = (2.0 * side.codes[None] - 1) / np.sqrt(2 * n)
            residuals = reweighted(residuals, directional, individual)
            draws = replace(draws, blocks=individual)
        schedule = draws.schedule(2 * n, order=None if draws.like_r else sides.order)
        return _test_of(residuals, [individual, side], individual.cross(side), [], schedule)
    # Mirror images are not new data, but each replicate's asymmetry is.
    asymmetry, order = values[:n] - values[n:], sides.order[:n]
    if classical:
        f = _test(asymmetry, [], individual[:n], [], draws.schedule(n, order=order))
    else:
        f = _test_by_flips(asymmetry, Factor.single(n), individual[:n], draws, order)
    return f * (observed / f[0] if 0 < f[0] < np.inf else 1)


def _anova(
    values: Floats, sides: Sides, draws: Permutations, classical: bool
) -> tuple[pd.DataFrame, Floats, Floats]:
    """The table, the null F of its tested terms, and the mean of each individual's two sides."""
    values = values - values.mean(axis=0)
    crossed, count = sides.individual.cross(sides.side), len(sides.individual.levels)
    own_cells, values = crossed.means(values).reshape(count, 2, -1), narrowed(values)[0]
    means = crossed.means(values)
    cells, replicates = means.reshape(count, 2, -1), len(values) // (2 * count)
    difference = cells[:, 0] - cells[:, 1]
    directional = difference.mean(axis=0, keepdims=True)
    ss = [
        2 * replicates * sum_of_squares(cells.mean(axis=1)),
        replicates * count * sum_of_squares(directional) / 2,
        replicates * sum_of_squares(difference - directional) / 2,
    ]
    df, labels = [count - 1, 1, count - 1], list(TERMS)
    tests: list[Callable[[], Any]] = [
        partial(_main_effects, values, cells, sides, draws, classical)
    ]
    if replicates > 1:
        ss.append(sum_of_squares(values - means[crossed.codes]))
        df, labels = [*df, len(values) - 2 * count], [*labels, "Residuals"]
        with np.errstate(divide="ignore", invalid="ignore"):
            observed = np.divide(ss[2] / df[2], ss[3] / df[3])
        tests.append(partial(_interaction, values, sides, observed, draws, classical))
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.vstack([test() for test in with_progress(tests)]).T.copy()
    tested = {"f": f[0], "z": effect_sizes(f).z, "p": f_p_values(f)}
    return anova_table(labels, df, ss, tested, (len(values) - 1, sum(ss))), f, own_cells


def _index(sides: Sides) -> pd.DataFrame:
    import pandas as pd

    means = sides.individual.cross(sides.side).means(sides.exact.reshape(len(sides.exact), -1))
    differences = means[::2] - means[1::2]
    parts = {"asymmetry": differences, "fluctuating": differences - differences.mean(axis=0)}
    lengths = {name: np.linalg.norm(part, axis=1) for name, part in parts.items()}
    return pd.DataFrame(lengths, pd.Index(sides.individual.labels, name="id"))


def symmetry(
    x: Any,
    subjects: Any = None,
    *,
    side: Any = None,
    pairs: Any = None,
    replicates: Any = None,
    data: Any = None,
    curves: Any = None,
    surfaces: Any = None,
    criterion: str = "bending_energy",
    mirrored: Mirrored = "refuse",
    permutations: int | Permutations = 999,
    equal_variance: bool = False,
) -> Symmetry:
    """Align both sides, and split shape variation into symmetric and asymmetric parts.

    Give `side` for matching symmetry (two wings), or `pairs` for object symmetry (a skull).

    Parameters
    ----------
    x : Landmarks, Dataset or array_like of shape (specimens, landmarks, 2 or 3)
    subjects : str or labels
        Which individual each row is. Rows of the same individual and side are replicates. Under
        object symmetry, each row is by default an individual of its own.
    side : str or labels, optional
        Two levels. If one side is the mirror image of the other, it is reflected.
    pairs : array_like of shape (pairs, 2), optional
        Mirror-image landmarks, counted from 0; the rest are on the midline. By default the
        landmarks' own.
    replicates : str or labels, optional
        Which replicate each row is. It is used only to check that no row occurs twice.
    data : Dataset or frame, optional
        Where names are looked up.
    curves, surfaces, criterion
        Semilandmarks, as in `gpa`.
    mirrored : {"refuse", "flip", "keep"}
        As in `gpa`, for specimens that are mirror images of the rest of their side.
    permutations : int or Permutations
    equal_variance : bool
        Use the classical test, which exchanges residuals among individuals, and so assumes that all
        were measured equally precisely. `like_r` implies it.
    """
    draws = as_permutations(permutations)
    classical = bool(equal_variance or draws.like_r)
    if draws.blocks is not None:
        raise InputError("symmetry sets its own blocks, from the individuals and sides")
    source, table = labelled(x, data)
    if table is not None and isinstance(x, str | Dataset):
        source = Landmarks(
            source, table.ids, size_problem="the sizes are not known" if "shape" in table else None
        )
    points = as_specimens(source)
    n, given = len(points.coords), {"subjects": subjects, "side": side, "replicates": replicates}
    factors = {
        k: factor_of(v, k, source, table, points.ids, n) for k, v in given.items() if v is not None
    }
    pairs = points.pairs if pairs is None and side is None else pairs
    if (side is None) == (pairs is None) or (side is not None and subjects is None):
        raise InputError(
            "give subjects and side for matching symmetry, or else pairs for object symmetry"
        )
    who = factors.get("subjects") or as_factor(np.array(points.ids or range(n), object), "ids")
    if "replicates" in factors:
        rows = (who.cross(factors["side"]) if side is not None else who).cross(
            factors["replicates"]
        )
        if (twice := rows.counts > 1).any():
            names = listing(rows[twice[rows.codes]].labels)
            raise InputError(f"several rows have the same individual, side and replicate: {names}")
    sliders, patches = semilandmarks(points, curves, surfaces)
    alignment = {
        "curves": sliders,
        "surfaces": patches,
        "criterion": criterion,
        "mirrored": mirrored,
    }
    if side is None:
        sides = object_sides(points, who, pairs, alignment)
    else:
        sides = matching_sides(points, who, factors["side"], alignment)

    shapes, f, cells = _anova(sides.coords.reshape(len(sides.coords), -1), sides, draws, classical)
    varies = sides.size is not None and np.ptp(sides.size) > 1e-12 * sides.size[0]
    sizes = (
        _anova(sides.size[:, None], sides, draws, classical)[0]
        if varies and sides.size is not None
        else None
    )
    order = np.argsort(who.first_rows)
    cells = cells[order].reshape(len(order), 2, *sides.coords.shape[1:])
    kind = "Object" if side is None else "Matching"
    repeats, index = len(sides.side) // (2 * len(order)), _index(sides).iloc[order]
    description = (
        f"{kind} symmetry: {len(order)} individuals, {repeats} of each side{sides.note}\n"
        f"{describe_permutations(draws.settings)}, {describe_errors(classical)}; "
        "individual and side are tested against individual:side"
    )
    return Symmetry(
        shapes,
        f,
        "F",
        description,
        sizes,
        tuple(index.index.tolist()),
        sides.side.labels,
        index,
        cells.mean(axis=1) + sides.coords.mean(axis=0),
        cells[:, 0] - cells[:, 1],
        drawn_links(points),
        settings={
            "symmetry": kind.lower(),
            "criterion": criterion,
            "equal_variance": classical,
            **draws.settings,
        },
    )
