"""Modularity, by the covariance ratio."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.geometry import separate_movements
from phenokit.covariation.models import NullCovariance
from phenokit.covariation.nulls import Simulation, choose_null, refuse_blocks
from phenokit.covariation.result import ModuleTest
from phenokit.covariation.sample import Sample, as_modules, of_order_one
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.resample import Permutations, as_permutations, check_confidence, resampled
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import LAMBDA, TransformSpec, pools_trees

if TYPE_CHECKING:
    from phenokit.tree import Tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Modularity(ModuleTest):
    """The mean, over pairs of modules, of the covariance between them relative to that within.

    Modules make it small, so P is the lower tail, and a more negative Z is a stronger effect.

    References
    ----------
    Adams, D. C. (2016). Evaluating modularity in morphometric data: challenges with the RV
    coefficient and a new test measure. Methods in Ecology and Evolution 7, 565–572.
    """

    # The sample as it was measured, after its turn.
    _measured: Sample

    _name = "CR"
    _tail = -1

    def bootstrap(self, permutations: int | Permutations | None = None) -> Floats:
        """The ratio in resamples of the specimens, the observed value first.

        By default, with the number of draws and the seed of the test. With `like_r`, each ratio of
        landmarks is geomorph's mean over 45 orientations.
        """
        own = self.settings
        if permutations is None:
            permutations = Permutations(own["permutations"], seed=own["seed"], like_r=own["like_r"])
        if own["null"] == "geometric":
            raise InputError("the ratio of E has no interval; test with another null to get one")
        sample, permutations = self._measured, as_permutations(permutations)
        schedule = permutations.schedule(len(sample), sample.ids, bootstrap=True)
        codes, samples = self._modules.codes.tolist(), iter([sample])
        if permutations.like_r and sample.space.has_landmarks:
            samples = map(sample.turned, np.radians(np.arange(-44, 45, 2)))
        ratios = [
            resampled(_core.bootstrap_ratios, of_order_one(turn.values), codes, schedule).mean(1)
            for turn in samples
        ]
        return np.mean(ratios, axis=0)

    def interval(
        self, confidence: float = 0.95, permutations: int | Permutations | None = None
    ) -> tuple[float, float]:
        """The central quantiles of `bootstrap`.

        They show how the ratio varies among samples of this size. Noise draws it towards 1, so this
        is not a confidence interval for the population's ratio.
        """
        check_confidence(confidence)
        values = self.bootstrap(permutations)
        if len(values) < 2:
            raise InputError("an interval needs draws; give permutations=999")
        # A resample of one specimen has no ratio.
        low, high = np.nanquantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
        return float(low), float(high)


def _typical_angle(sample: Sample, codes: Indices) -> float:
    deviations = sample.deviations - sample.deviations.mean(axis=0)
    shapes = of_order_one(deviations).reshape(len(sample), sample.units, sample.width)
    return _core.typical_angle(shapes, codes.tolist())


def _contiguous(sample: Sample, labels: list[int], permutations: Permutations) -> Floats:
    if not sample.superimposed:
        raise InputError("null='contiguous' needs superimposed landmarks")
    data, schedule = of_order_one(sample.values), permutations.schedule(0)
    return resampled(_core.contiguous_ratios, data, labels, sample.space.center, schedule)


@pools_trees
def modularity(
    x: Any,
    modules: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    null: str | NullCovariance | None = None,
    separate: bool = False,
    rotate: bool = True,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> Modularity:
    """Test whether variables covary more within modules than between them.

    Parameters
    ----------
    x : Alignment, frame or array_like
        Superimposed landmarks, or traits.
    modules : one label for each landmark or variable
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Its parameter is estimated from all variables.
    null : {"spatial", "permutation", "geometric", "self_similar", "contiguous"}, optional
        By default "spatial" for superimposed landmarks: are the modules more distinct than
        distance and superimposition explain? For traits, and with `like_r=True`, "permutation"
        shuffles the labels; that is not a valid test after a common superimposition.
        The result of `spatial_null` spares fitting it again.
    separate : bool
        First remove each module's own position, size and orientation.
    rotate : bool
        The ratio depends a little on how shapes lie to the axes. By default they are turned in
        the first two dimensions to the angle at which it is nearest its average.
    permutations : int or Permutations
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    Modularity
        The test, each pair of modules in `pairs`, and a bootstrap `interval`.

    Notes
    -----
    `spatial_null` describes the null models. `null="contiguous"` needs no model: it compares the
    modules with random convex regions of the same sizes. A simple outline has few such partitions,
    and the hypothesis is often one of them, so that P cannot be small.
    """
    x = superimposed(x, unaligned)
    permutations = as_permutations(permutations)
    refuse_blocks(permutations, "a test of modularity does not shuffle specimens")
    given = common = Sample.of(x, tree, transform)
    factor = as_modules(modules, given, least_columns=2)
    codes, labels = factor.codes, factor.codes.tolist()
    null, model = choose_null(null, given, permutations, ("permutation", "contiguous"))
    rotate = rotate and given.space.has_landmarks
    angle = 0.0
    if rotate:
        parts = given.without(separate_movements(given, codes) if separate else None)
        angle = _typical_angle(parts, codes)
        common = given.turned(angle)
    discarded = separate_movements(common, codes) if separate else None
    sample = common.without(discarded)
    if null == "permutation":
        schedule = permutations.schedule(sample.units)
        values = resampled(_core.shuffled_ratios, of_order_one(sample.values), labels, schedule)
    else:
        tested = given.for_module_tests() if model is None else model._sample
        if tested is not given:
            common = tested.turned(angle) if rotate else tested
            discarded = separate_movements(common, codes) if separate else None
        if model is None:
            values = _contiguous(common.without(discarded), labels, permutations)
        else:
            draws = Simulation.of(model, codes, permutations, angle=angle, discarded=discarded)
            values = draws.measured("ratios")
        if null != "geometric" and values[0].all():
            # Scaled to the ratio of the data as given, which keeps their order.
            as_given = Permutations(0).schedule(len(sample), bootstrap=True)
            observed = resampled(
                _core.bootstrap_ratios, of_order_one(sample.values), labels, as_given
            )
            values = values / values[0] * observed
    if not np.isfinite(values).all():
        raise InputError(
            "the covariance ratio is undefined, because a module, given or drawn, has no "
            "covariance within it; drop the constant variables, or merge the smallest modules"
        )
    return Modularity(
        null=values.mean(axis=1),
        _sample=given,
        _measured=sample,
        _modules=factor,
        _values=values,
        settings={"null": null, "separate": separate, "rotate": rotate}
        | given.settings
        | permutations.settings,
    )
