"""The null hypotheses of the tests among modules."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from phenokit import _core
from phenokit.covariation.models import NullCovariance, fit_model
from phenokit.covariation.sample import Sample, turned
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, warn
from phenokit.resample import Permutations

MODELS = ("spatial", "geometric", "self_similar")
# The share of all variance that may lie in removed directions before a model is doubted.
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


def is_tied(model: NullCovariance, modules: int, discarded: Floats | None = None) -> bool:
    """Whether superimposition, rather than chance, can set the first axes of PLS in the draws.

    It ties the rigid movements of two modules, which then correlate perfectly. Further covariance
    turns the axes away from those and lowers r, as do the errors of a fitted model: a high r is no
    evidence. The r of the covariance that the model leaves has neither fault.
    Scores that leave the directions `discarded` out have so many fewer dimensions.
    """
    dimensions = round(np.trace(model._registration.projection))
    if discarded is not None:
        dimensions = min(dimensions, discarded.shape[1] - len(discarded))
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
    widths: list[int]
    # What is taken from each covariance before it is measured.
    pattern: Floats | None
    schedule: _core.Schedule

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
        residual: bool = False,
    ) -> Simulation:
        """Each landmark keeps its observed covariance in a draw, or else each of `whole_modules`.

        The shapes are turned by `angle`, and then lose the directions `discarded`. If `residual`,
        and under the geometric null, the model's covariance is taken from each draw's.
        """
        sample, model = fitted._sample, fitted.model
        refuse_blocks(permutations, f"the {model} null does not shuffle specimens")
        order = sample.columns(np.argsort(codes, kind="stable"))
        rows = sample.contrasts()
        size = np.abs(rows).max()
        rows = rows / size
        modelled = _core.matmul(rows, fitted._registration.projection.T)
        unaligned = (rows - modelled) @ fitted._registration.rigid.T
        if not sample.is_selection and np.sum(unaligned**2) > UNEXPLAINED * np.sum(rows**2):
            warn(
                "the specimens still differ much in position, size or orientation, which the "
                f"{model} null does not model; run gpa on just these landmarks"
            )
        covariance = fitted._expected / size**2
        if angle:
            turn = partial(turned, width=sample.width, angle=angle)
            modelled, covariance = turn(modelled), turn(turn(covariance).T)
        covariance = covariance[np.ix_(order, order)]
        discarded = np.empty((0, len(order))) if discarded is None else discarded[:, order]
        widths = (np.bincount(codes) * sample.width).tolist()
        groups = widths if whole_modules else [sample.width] * sample.units
        data = modelled.take(order, axis=1)
        core = _core.NullModel(data, covariance, groups, discarded)
        pattern = None
        if residual or model == "geometric":
            kept = np.eye(len(order)) - discarded.T @ discarded
            pattern = kept @ covariance @ kept
        return cls(core, data, widths, pattern, permutations.schedule(0))
