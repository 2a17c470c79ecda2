"""A hypothesis among other partitions, and the search for the best one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.models import fit_model
from phenokit.covariation.nulls import Simulation, refuse_blocks
from phenokit.covariation.result import CovariationTest
from phenokit.covariation.sample import Sample, as_modules, of_order_one
from phenokit.covariation.structure import relevant_dimensions
from phenokit.data import Factor, Indices
from phenokit.errors import InputError, whole_number
from phenokit.resample import Permutations, as_permutations, resampled
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import LAMBDA, TransformSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phenokit.tree import Tree

MAX_MODULES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionRank(CovariationTest):
    """A hypothesis among random partitions, by the variance that its modules concentrate.

    `p` is the share of partitions that score as high. It is a description and not a test, because
    modules of neighbouring landmarks rank high even in superimposed noise.

    Attributes
    ----------
    relevant : int
        How many eigenvalues a score sums.
    partitions : ndarray of shape (draws, landmarks)
        The module of each landmark for each value of `null`, counted from 0.

    References
    ----------
    Burns, M. D., Collyer, M. L. and Sidlauskas, B. L. (2023). Simultaneous integration and
    modularity underlie the exceptional body shape diversification of characiform fishes. Evolution,
    746–762, doi:10.1093/evolut/qpac070.
    """

    relevant: int
    partitions: Indices

    _name = "Variance within modules"

    @property
    def rank(self) -> int:
        """The place of the hypothesis, from 1 for the best; ties go against it."""
        return round(self.p * len(self.null))

    def _heading(self) -> str:
        return (
            f"K-modules of {self._sample.describe()}, in {self.relevant} relevant dimensions\n"
            f"The hypothesis ranks {self.rank} of {len(self.null)} partitions; this is not a test"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BestPartition(CovariationTest):
    """The partition with the least covariance ratio that a search found.

    Each draw of `null` repeats the search, so P, the lower tail, allows for it.

    Attributes
    ----------
    modules : ndarray
        The module of each landmark, counted from 0 in order of appearance.

    References
    ----------
    Adams, D. C. (2016). Evaluating modularity in morphometric data: challenges with the RV
    coefficient and a new test measure. Methods in Ecology and Evolution 7, 565–572.
    """

    modules: Indices

    _name = "Least CR"
    _tail = -1

    def plot(self, ax: Axes | None = None, *, interactive: bool = False) -> Any:
        """Draw the modules on the mean shape."""
        from phenokit.covariation.plot import modules

        factor = Factor(self.modules, tuple(range(self.modules.max() + 1)))
        return modules(self._sample.space, factor).draw(ax, interactive)

    def _heading(self) -> str:
        sizes = ", ".join(map(str, np.bincount(self.modules)))
        return (
            f"Best partition of {self._sample.describe()}: modules of {sizes}\n{self._null_lines()}"
        )


def _ranked(
    sample: Sample, factor: Factor, fixed_sizes: bool, permutations: Permutations
) -> PartitionRank:
    if not fixed_sizes and sample.units < 2 * len(factor.levels):
        raise InputError(f"random modules need 2 {sample.unit}s each; use fixed_sizes=True")
    data = of_order_one(sample.values)
    relevant = relevant_dimensions(_core.principal_axes(data)[2], np.sum(data**2, axis=0))
    if relevant == 0:
        raise InputError("the variables do not covary, so all partitions score the same")
    schedule = permutations.schedule(sample.units)
    drawn = resampled(
        _core.partition_scores, data, factor.codes.tolist(), relevant, fixed_sizes, schedule
    )
    scores = drawn[:, 0] * np.abs(sample.values).max() ** 2 / (len(sample) - 1)
    settings = {"null": "permutation"} | sample.settings
    return PartitionRank(
        null=scores,
        relevant=relevant,
        partitions=drawn[:, 1:].astype(np.int64),
        _sample=sample,
        settings=settings | {"fixed_sizes": fixed_sizes} | permutations.settings,
    )


def _searched(sample: Sample, count: int, permutations: Permutations) -> BestPartition:
    draws = Simulation.of(
        fit_model(sample, "spatial"), np.zeros(sample.units, np.int64), permutations
    )
    null = draws.measured((count, sample.width))[:, 0]
    labels, _ = _core.best_partition(draws.data, sample.width, count)
    first = np.unique(labels, return_index=True)[1]
    return BestPartition(
        null=null,
        modules=np.argsort(np.argsort(first))[labels],
        _sample=sample,
        settings={"null": "spatial"} | sample.settings | permutations.settings,
    )


def k_modules(
    x: Any,
    modules: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    fixed_sizes: bool = False,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> PartitionRank | BestPartition:
    """Rank a hypothesis among random partitions, or search for the best partition.

    Parameters
    ----------
    x : Alignment, frame or array_like
        The search needs superimposed landmarks.
    modules : one label for each landmark or variable, or int
        Labels are ranked, by the sum of the leading eigenvalues of the covariance within modules.
        A number asks for the partition into that many modules with the least covariance ratio,
        tested against the same search in draws from the spatial null.
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    fixed_sizes : bool
        Rank among partitions with the hypothesis's sizes. The score favours unequal modules.
    permutations : int or Permutations
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Notes
    -----
    The search starts 20 times and moves single landmarks between modules. The least ratio need not
    lie at the true partition: it can set a few closely covarying landmarks apart. Every draw
    repeats the search, whose time and memory grow as the square of the number of landmarks.
    """
    x = superimposed(x, unaligned)
    permutations = as_permutations(permutations)
    refuse_blocks(permutations, "k_modules does not shuffle specimens")
    sample = Sample.of(x, tree, transform)
    if hasattr(modules, "__len__"):
        return _ranked(sample, as_modules(modules, sample), fixed_sizes, permutations)
    if not sample.superimposed or sample.units < 4 or fixed_sizes:
        raise InputError(
            "the search for modules needs at least 4 superimposed landmarks, and finds their "
            "sizes itself; for traits or fixed sizes, give one label each"
        )
    count = whole_number("modules", modules, 2, min(sample.units // 2, MAX_MODULES))
    return _searched(sample, count, permutations)
