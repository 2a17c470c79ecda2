"""Two-block partial least squares, and integration among modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.axes import PairedAxes, reduced
from phenokit.covariation.geometry import separate_movements
from phenokit.covariation.models import NullCovariance, fit_model
from phenokit.covariation.nulls import Simulation, choose_null, is_tied
from phenokit.covariation.parts import common_alignment
from phenokit.covariation.result import CovariationTest, ModuleTest
from phenokit.covariation.sample import Sample, as_modules, of_order_one
from phenokit.covariation.scores import Scored, shown_axes
from phenokit.covariation.uncertain_tree import allowing_for_wrong_trees
from phenokit.data import (
    Floats,
    Indices,
    canonical_order,
    check_unique,
    following_rows,
    match_ids,
)
from phenokit.errors import InputError, check_choice, unknown
from phenokit.ordination import Ordination
from phenokit.resample import Permutations, Pooled, as_permutations, effect_sizes, resampled
from phenokit.shape import Unaligned, superimposed
from phenokit.structure import fit_transform, one_row_a_tip
from phenokit.tree import LAMBDA, TransformSpec, check_has_tree, clade_contrasts, pools_trees

if TYPE_CHECKING:
    import pandas as pd

    from phenokit.tree import Tree

JACKKNIFE_GROUPS = 25
# With fewer species, the contrasts have too few patterns of signs to give a small P.
LEAST_FLIPPED = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartialLeastSquares(PairedAxes, CovariationTest):
    """The axes of two blocks, and a test of the correlation between their first scores."""

    _blocks: tuple[Sample, Sample]
    _name = "r-PLS"

    @property
    def se(self) -> float:
        """The standard error of `z` from one sample of specimens to another."""
        return _z_error(list(self._blocks), self.null)

    def _revised_for_trees(self, pooled: Pooled, trees: Sequence[Tree]) -> Pooled:
        return _for_wrong_trees(list(self._blocks), pooled, trees)

    def _heading(self) -> str:
        return (
            f"Partial least squares of {self._sample.describe_rows()}, in blocks of "
            f"{self.x.center.size} and {self.y.center.size} columns\n{self._null_lines()}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Integration(ModuleTest):
    """The mean, over pairs of modules, of the correlation between their first PLS scores.

    References
    ----------
    Rohlf, F. J. and Corti, M. (2000). Use of two-block partial least-squares to study covariation
    in shape. Systematic Biology 49, 740–753.
    """

    _name = "r-PLS"

    @property
    def se(self) -> float:
        """The standard error of `z` from one sample of specimens to another."""
        codes = range(len(self._modules.levels))
        return _z_error([self._sample.part(self._units(code)) for code in codes], self.null)

    def _revised_for_trees(self, pooled: Pooled, trees: Sequence[Tree]) -> Pooled:
        codes = range(len(self._modules.levels))
        return _for_wrong_trees([self._sample.part(self._units(x)) for x in codes], pooled, trees)

    def axes(self, *pair: Any) -> PairedAxes:
        """The axes of two modules, given by their labels; by default, of the first two."""
        codes = self._pair(pair)
        first, second = (self._sample.part(self._units(code)) for code in codes)
        a, b = (self._modules.labels[code] for code in codes)
        return PairedAxes(**PairedAxes._between(first, second, (a, b)))

    def extremes(self, *pair: Any, component: int | str = 0) -> Floats:
        """The two whole shapes with a pair of modules at the ends of their axes."""
        axes, ends = self.axes(*pair), np.array([self._sample.space.center] * 2)
        for code, block in zip(self._pair(pair), (axes.x, axes.y), strict=True):
            ends[:, self._units(code)] = block.extremes(component)
        return ends

    def plot_axis(self, *pair: Any, component: int | str = 0, ax: Any = None, **style: Any) -> Any:
        """Draw `extremes` against the mean shape. `style` goes to `plot_difference`."""
        from phenokit.ordination import plot_ends

        name = component if isinstance(component, str) else f"PLS{component + 1}"
        ends = self.extremes(*pair, component=component)
        return plot_ends(self._sample.space, ends, name, ax, **style)

    def _units(self, code: int) -> Indices:
        return np.flatnonzero(self._modules.codes == code)

    def _pair(self, pair: tuple[Any, ...]) -> list[int]:
        levels = self._modules.levels
        for label in pair:
            if label not in levels:
                raise unknown("module", label, levels)
        if pair and (len(pair) != 2 or pair[0] == pair[1]):
            raise InputError("name two different modules")
        return [levels.index(label) for label in pair or levels[:2]]


def _shuffled(blocks: list[Sample], permutations: Permutations) -> Floats:
    n, ids = len(blocks[0]), blocks[0].ids
    schedule = permutations.schedule(n, ids)
    if (strata := permutations.block_factor(n, ids)) is not None and permutations.n:
        for values in (block.deviations for block in blocks):
            if np.abs(values - strata.means(values)[strata.codes]).max() <= 1e-10 * np.ptp(values):
                raise InputError(
                    "one set of variables is constant within the blocks=, so permuting within them "
                    "tests nothing; analyse the blocks' means, without blocks="
                )
    matrices = [of_order_one(reduced(block.values)[0]) for block in blocks]
    return resampled(_core.permuted_correlations, matrices, True, schedule)


def _flips_contrasts(sample: Sample, permutations: Permutations) -> bool:
    """Whether to flip the signs of the tree's contrasts instead of shuffling the species.

    A transform that is slightly wrong leaves the same contrasts too large in every block, which a
    shuffle takes for covariation. Flips keep each contrast's size in place.
    """
    plain = not permutations.like_r and permutations.blocks is None
    return plain and sample.transform is not None and len(sample) >= LEAST_FLIPPED


def _independent(blocks: list[Sample], permutations: Permutations) -> Floats:
    """The correlation of each pair of blocks, in draws that make them independent."""
    first, n = blocks[0], len(blocks[0])
    if first.tree is None or not _flips_contrasts(first, permutations):
        return _shuffled(blocks, permutations)
    order = canonical_order(first.ids, n)
    tips = first.tree.tip_of(first.ids)[order]
    contrasts = [clade_contrasts(first.tree, tips, reduced(x.values[order])[0]) for x in blocks]
    schedule = permutations.schedule(n - 1, flips="rows")
    return resampled(
        _core.permuted_correlations, list(map(of_order_one, contrasts)), True, schedule
    )


def _for_wrong_trees(blocks: list[Sample], pooled: Pooled, trees: Sequence[Tree]) -> Pooled:
    if blocks[0].tree is None:
        return pooled
    transform = blocks[0].transform
    model: Any = transform.model if transform is not None and transform.estimated else transform
    test = partial(integration, transform=model)
    return allowing_for_wrong_trees(test, blocks, pooled, trees)


def _z_error(blocks: list[Sample], null: Floats) -> float:
    """A grouped jackknife of the correlation, carried through the transform that gives Z.

    Z has a standard error of 1 under the null alone: with a real effect it varies more.
    """
    n = len(blocks[0])
    count = min(n, JACKKNIFE_GROUPS)
    # Every so many rows in the order of the ids make a group, so the rows' own order is irrelevant.
    group = np.argsort(canonical_order(blocks[0].ids, n)) % count
    matrices = [of_order_one(reduced(block.values)[0]) for block in blocks]
    estimates = []
    for kept in (group != left_out for left_out in range(count)):
        centred = [matrix[kept] - matrix[kept].mean(axis=0) for matrix in matrices]
        observed = Permutations(0).schedule(int(kept.sum()))
        estimates.append(resampled(_core.permuted_correlations, centred, False, observed).mean())
    z, _, spread, power = (values[0] for values in effect_sizes(null))
    if not spread > 0 or null[0] <= 0:
        return 1.0
    slope = null[0] ** (power - 1) / spread * (1 - (1 + z**2) / len(null))
    return max(1.0, float(slope * np.sqrt((count - 1) * np.var(estimates))))


def _raised_to(correlations: Floats, observed: Floats) -> Floats:
    """Each column to the power that makes its first value that of the data as given."""
    own, wanted = np.log(np.clip([correlations[0], observed], 1e-12, 1 - 1e-12))
    return np.vstack([observed, correlations[1:] ** (wanted / own)])


def _simulated(
    model: NullCovariance,
    codes: Indices,
    parts: list[Sample],
    permutations: Permutations,
    residual: bool,
    **measured: Any,
) -> Floats:
    """The correlation of each pair of modules in draws from a model, that of `parts` first."""
    draws = Simulation.of(
        model, codes, permutations, whole_modules=True, residual=residual, **measured
    )
    values = draws.measured("correlations")
    if model.model == "geometric":
        return values
    if residual:
        # Without the model's covariance, a ratio can exceed 1.
        values = values / np.hypot(1, values)
    return _raised_to(values, _shuffled(parts, Permutations(0))[0])


def _matched(x: Any, y: Any, tree: Tree | None) -> tuple[Sample, Sample]:
    """Both blocks, not yet whitened, with their rows in the order of `x`."""
    first, second = Sample.unwhitened(x, tree), Sample.unwhitened(following_rows(x, y), tree, "y")
    if tree is not None:
        for block in (first, second):
            one_row_a_tip(tree, block.ids)
    if first.ids is not None and second.ids is not None and first.ids != second.ids:
        check_unique(first.ids, "x")
        second = second.rows(match_ids(first.ids, second.ids, ("x", "y"), allow_spare=False))
    if len(first) != len(second):
        raise InputError(f"x has {len(first)} specimens, but y has {len(second)}")
    ids = first.ids or second.ids
    return replace(first, ids=ids), replace(second, ids=ids)


def _common_source(
    blocks: tuple[Any, Any],
    samples: tuple[Sample, Sample],
    scored: list[Scored | None],
    strict: bool,
) -> tuple[Sample, int] | None:
    """`common_alignment` of the blocks, or of the coordinates behind those that are scores."""
    x, y = (own.coordinates if own else block for block, own in zip(blocks, scored, strict=True))
    changed = [name for name, own in zip("xy", scored, strict=True) if own and own.axes is None]
    if not changed:
        first, second = (
            replace(Sample.unwhitened(own.coordinates), ids=sample.ids) if own else sample
            for sample, own in zip(samples, scored, strict=True)
        )
        return common_alignment(x, y, first, second, strict=strict)
    try:
        first, second = _matched(x, y, None)
    except InputError:
        # Coordinates of different specimens are not of one superimposition.
        return None
    if strict and common_alignment(x, y, first, second, strict=True):
        raise InputError(
            "x and y come from parts of one superimposition, which makes them covary, but "
            f"{changed[0]} is not as pca gave it, or was loaded from a file; pass the parts "
            "themselves, or their scores unchanged (to average, do so before pca)"
        )
    return None


@pools_trees
def pls(
    x: Any,
    y: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    null: str | None = None,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> PartialLeastSquares:
    """Find the axes along which two blocks of variables covary most, and test the first pair.

    Parameters
    ----------
    x, y : Alignment, Ordination, frame or array_like
        Shapes, scores or traits of the same specimens, matched by id.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from both blocks together.
    null : {"permutation", "spatial"}, optional
        By default the rows of `x` are shuffled, unless the blocks are parts of one superimposition,
        or scores from `pca` of such parts. That alone makes them covary, so they get the spatial
        null of `integration`; with `like_r=True` they too are shuffled.
    permutations : int or Permutations
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    PartialLeastSquares
        The test, the table of `axes`, the scores, and each block as an ordination in `x` and `y`.

    Notes
    -----
    These blocks are recognised as parts of one superimposition, and get the spatial null:

    - selections from one `Alignment`, by `[:, landmarks]` or `drop`, also after `average`. Only
      these know which landmarks slid;
    - arrays or frames of any layout that together make up a superimposed shape;
    - other parts of Procrustes coordinates, as arrays of shape (specimens, landmarks, dimensions)
      or as frames with columns such as `x3`, `3.X` or `eye_x`;
    - the `pca` of such a part, or any rows and columns of its `scores`, also renamed or rescaled.

    These are refused, and the error gives the remedy: parts that share a landmark, residuals of
    parts, scores that were averaged or come from a saved ordination, flat columns without names
    that leave landmarks out, and bare arrays of all the scores of both parts.

    A frame of scores carries its part's coordinates in `.attrs`, and loses them in a file, an array
    or a join. A few leading scores can then not be recognised and are shuffled, which is not valid,
    so check that the heading says `Null: spatial`. Parts of only two landmarks each leave the test
    almost no power. Shapes that were aligned on their own are shuffled, and so tested for any
    covariation, including what mere nearness causes.

    On a tree, the test flips the signs of one block's contrasts between sister clades instead of
    shuffling species. A model of evolution that is slightly wrong makes the same contrasts too
    large in both blocks, which a shuffle would take for covariation. Species are shuffled under
    `transform="brownian"`, `like_r=True` or `blocks=`, and when there are fewer than 12.

    No test on one tree can allow for a wrong topology: a misplaced species deviates in both blocks,
    just as real covariation would make it. Give a sample of trees, and the P is at least that from
    independent blocks which are simulated on one tree of the sample and tested on the others.
    """
    x, y = (block.scores if isinstance(block, Ordination) else block for block in (x, y))
    x, y = superimposed(x, unaligned), superimposed(y, unaligned, "y")
    permutations = as_permutations(permutations)
    check_has_tree(transform, tree)
    check_choice("null", null, (None, "permutation", "spatial"))
    first, second = _matched(x, y, tree)
    shuffle = null == "permutation" or (null is None and permutations.like_r)
    scored = [Scored.of(x, first), Scored.of(y, second)]
    common = _common_source((x, y), (first, second), scored, strict=not shuffle)
    if common is None and null == "spatial":
        raise InputError(
            "null='spatial' needs two parts of one superimposition, as aligned[:, :6] and "
            "aligned[:, 6:] are"
        )
    fitted = None
    if tree is not None:
        # Each block has units of its own, and counts alike.
        blocks = [of_order_one(block.deviations) for block in (first, second)]
        both = np.hstack([block / np.linalg.norm(block) for block in blocks])
        fitted = fit_transform(transform, tree, one_row_a_tip(tree, first.ids), both)
    first, second = first.on_tree(tree, fitted), second.on_tree(tree, fitted)
    # The result's sample tells its heading whether the blocks were superimposed together.
    sample = (
        replace(first, superimposed=False) if common is None else common[0].on_tree(tree, fitted)
    )
    residual = False
    if common is None or shuffle:
        null, values = "permutation", _independent([first, second], permutations)
    else:
        codes = (np.arange(sample.units) >= common[1]).astype(np.int64)
        shown = shown_axes(scored, sample, codes)
        widths = np.bincount(codes) * sample.width
        columns = sum(
            w if axes is None else len(axes) for w, axes in zip(widths, shown, strict=True)
        )
        null, model = "spatial", fit_model(sample, "spatial")
        residual = is_tied(model, 2, columns)
        values = _simulated(model, codes, [first, second], permutations, residual, shown=shown)
    return PartialLeastSquares(
        **PairedAxes._between(first, second, ("x", "y")),
        _sample=sample,
        _blocks=(first, second),
        _flipped=null == "permutation" and _flips_contrasts(first, permutations),
        _residual=residual,
        null=values[:, 0],
        settings={"null": null} | sample.settings | permutations.settings,
    )


@pools_trees
def integration(
    x: Any,
    modules: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    null: str | NullCovariance | None = None,
    separate: bool = False,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> Integration:
    """Test whether modules covary with one another.

    Parameters
    ----------
    x : Alignment, frame or array_like
        Superimposed landmarks, or traits.
    modules : one label for each landmark or variable
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    null : {"spatial", "permutation", "geometric", "self_similar"}, optional
        By default "spatial" for superimposed landmarks: do the modules covary more than distance
        and superimposition explain? For traits, and with `like_r=True`, "permutation" shuffles
        one module's specimens; that is not a valid test after a common superimposition.
        The result of `spatial_null` spares fitting it again.
    separate : bool
        First remove each module's own position, size and orientation.
    permutations : int or Permutations
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    Integration
        The test, each pair of modules in `pairs`, and the `axes` of any pair.

    Notes
    -----
    `spatial_null` describes the null models, and `pls` what is done on a tree or a sample of trees.

    Superimposition ties the rigid movements of two modules, so that these correlate perfectly. With
    more than two specimens for each dimension of shape, that tie can set the first axes of PLS, and
    real covariation then lowers r by turning the axes away from it. In that case the model's
    covariance is subtracted from that of the data and of each draw, P and Z come from the r of what
    is left, and the heading says so. `separate=True` removes the tie, and needs no such step.
    """
    x = superimposed(x, unaligned)
    permutations = as_permutations(permutations)
    common = Sample.of(x, tree, transform)
    factor = as_modules(modules, common)
    null, model = choose_null(null, common, permutations, ("permutation",))
    discarded = separate_movements(common, factor.codes) if separate else None
    sample = common.without(discarded)
    parts = [
        sample.part(np.flatnonzero(factor.codes == code)) for code in range(len(factor.levels))
    ]
    residual = model is not None and not separate and is_tied(model, len(parts))
    if model is None:
        values = _independent(parts, permutations)
    else:
        discarded = separate_movements(model._sample, factor.codes) if separate else None
        values = _simulated(model, factor.codes, parts, permutations, residual, discarded=discarded)
    return Integration(
        null=values.mean(axis=1),
        _sample=sample,
        _modules=factor,
        _values=values,
        _residual=residual,
        _flipped=model is None and _flips_contrasts(sample, permutations),
        settings={"null": null, "separate": separate} | sample.settings | permutations.settings,
    )
