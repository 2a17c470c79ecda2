"""The null hypotheses of the tests among modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phenokit import _core, linalg
from phenokit.covariation.models import NullCovariance, fit_model
from phenokit.covariation.sample import Sample, turned
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, warn
from phenokit.resample import Permutations, resampled

MODELS = ("spatial", "geometric", "self_similar")
# The share of all variance that may lie in position, size and orientation without a warning.
UNEXPLAINED = 0.25
# With more specimens than this for each dimension of shape, superimposition outweighs chance.
SPECIMENS_PER_DIMENSION = 2


def choose_null(
    null: str | NullCovariance | None,
    sample: Sample,
    permutations: Permutations,
    others: tuple[str, ...],
) -> tuple[str, NullCovariance | None]:
    """The null that was asked for, or else the one that is valid here, and its model if any."""
    if isinstance(null, NullCovariance):
        if not np.array_equal(null._given.values, sample.values):
            raise InputError(
                "the null was fitted to other data, or another tree or transform; fit it to these"
            )
        # `geometric_null` describes the alignment as it is, which may not be what is tested.
        return null.model, fit_model(sample, "geometric") if null.model == "geometric" else null
    if null is None:
        null = "spatial" if sample.superimposed and not permutations.like_r else "permutation"
    check_choice("null", null, (*MODELS, *others))
    return null, fit_model(sample, null) if null in MODELS else None


def is_tied(model: NullCovariance, modules: int, columns: int | None = None) -> bool:
    """Whether superimposition, rather than chance, can set the first axes of PLS in the draws.

    The notes of `integration` say why a high r is then no evidence. Blocks of scores have no more
    dimensions than their `columns`.
    """
    dimensions = model._registration.dimensions
    dimensions = min(dimensions, columns or dimensions)
    many = len(model._sample) - 1 > SPECIMENS_PER_DIMENSION * dimensions
    return modules == 2 and many and model.model != "geometric"


def refuse_blocks(permutations: Permutations, reason: str) -> None:
    if permutations.blocks is not None:
        raise InputError(
            f"blocks do not apply, because {reason}; to set group differences aside, analyse the "
            "residuals from the groups' means"
        )


@dataclass(frozen=True, eq=False)
class Simulation:
    """Draws from a model, with the columns gathered by module.

    Draws and data are both taken through the model's own linear superimposition and sliding. The
    real ones differ from it a little, which would be enough to bias a comparison with the raw data.
    """

    core: _core.NullModel
    data: Floats
    # For each module, some orthonormal axes, and whether it is scored on them or loses them.
    modules: list[tuple[Floats, bool]]
    # What is taken from each covariance before it is measured.
    pattern: Floats | None
    schedule: _core.Schedule

    def measured(self, statistic: str | tuple[int, int]) -> Floats:
        """The "ratios", the "correlations", or a search for so many modules of units so wide."""
        return resampled(self.core.simulate, statistic, self.modules, self.pattern, self.schedule)

    @classmethod
    def of(
        cls,
        fitted: NullCovariance,
        codes: Indices,
        permutations: Permutations,
        *,
        whole_modules: bool = False,
        angle: float = 0,
        discarded: Floats | None = None,
        shown: Sequence[Floats | None] = (),
        residual: bool = False,
    ) -> Simulation:
        """Each landmark keeps its observed covariance in a draw, or else each of `whole_modules`.

        The shapes are turned by `angle`. They then lose the directions `discarded`, each of which
        lies within a module, or a module is scored on the axes that are `shown` for it. If
        `residual`, and under the geometric null, the model's covariance is taken from each draw's.
        """
        refuse_blocks(permutations, f"the {fitted.model} null does not shuffle specimens")
        sample, order = fitted._sample, np.argsort(codes, kind="stable")
        data = _registered(fitted).take(sample.columns(order), axis=1)
        data = turned(data, sample.width, angle) if angle else data
        model = fitted._model.arranged(order, angle)
        modules = []
        for code in range(codes.max() + 1):
            columns = sample.columns(np.flatnonzero(codes == code))
            lost = np.empty((0, len(columns))) if discarded is None else discarded[:, columns]
            axes = shown[code] if shown else None
            modules.append((lost[lost.any(axis=1)], False) if axes is None else (axes, True))
        widths = [axes.shape[1] for axes, _ in modules] if whole_modules else None
        core = _core.NullModel(model.core, data, widths, permutations.effective_seed % 2**64)
        subtracted = residual or fitted.model == "geometric"
        pattern = _measured_covariance(model.core, modules) if subtracted else None
        return cls(core, data, modules, pattern, permutations.schedule(0))


def _registered(fitted: NullCovariance) -> Floats:
    """The sample's contrasts after the model's superimposition, in the model's units."""
    rows = fitted._sample.contrasts()
    rows /= fitted._model.spread
    modelled, rigid = fitted._registration.applied(rows), fitted._registration.rigid
    unaligned = _core.matmul(rows, rigid.T) - _core.matmul(modelled, rigid.T)
    share = np.sum(unaligned**2) / np.einsum("ij,ij->", rows, rows)
    if not fitted._sample.is_selection and share > UNEXPLAINED:
        warn(
            "the specimens still differ much in position, size or orientation, which the "
            f"{fitted.model} null does not model; run gpa on just these landmarks"
        )
    return modelled


def _measured_covariance(
    covariance: _core.LandmarkCovariance, modules: list[tuple[Floats, bool]]
) -> Floats:
    """The model's covariance of the columns that are measured."""
    ends = np.cumsum([axes.shape[1] for axes, _ in modules])
    bands = []
    for (axes, scored), end in zip(modules, ends, strict=True):
        own = axes if scored else np.eye(axes.shape[1]) - _core.matmul(axes.T, axes)
        rows = covariance.times(np.pad(own, [(0, 0), (end - own.shape[1], ends[-1] - end)]))
        parts = zip(np.split(rows, ends[:-1], axis=1), modules, strict=True)
        bands.append(np.hstack([_as_measured(part, *module) for part, module in parts]))
    return np.vstack(bands)


def _as_measured(rows: Floats, axes: Floats, scored: bool) -> Floats:
    return _core.matmul(rows, axes.T) if scored else rows - linalg.product(rows, axes.T, axes)
