"""The priors of a Bayesian factor model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from phenokit.data import Floats, as_floats, is_pandas
from phenokit.errors import InputError, listing, unknown
from phenokit.latent.model import FACTOR, INTERCEPT, LOADING, RESIDUAL, Model
from phenokit.latent.traits import as_correlation, is_regular

Block = tuple[list[int], float, list[float]]
PerTrait = float | Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class FactorPriors:
    """The priors of `bayesian_cfa`. The defaults suit traits whose variance is near 1.

    All but the last two take a number, or a dict from traits to numbers; other traits then keep
    the default.

    Parameters
    ----------
    loading_mean, loading_variance
        The normal prior of each free loading: by default, mean 0 and variance 100.
    intercept_mean, intercept_variance
        The normal prior of each intercept: by default, mean 0 and variance 1,000.
    residual_shape, residual_rate
        The gamma prior of each residual precision: by default, shape 1 and rate 0.5. Residuals that
        covary have the inverse-Wishart prior that gives each of them this one.
    factor_scale : float or DataFrame
        The scale matrix of the factors' inverse-Wishart prior. A number, by default 1, multiplies
        the identity.
    factor_df : float, optional
        Its degrees of freedom. The default, one more than the number of factors, makes each
        correlation uniform.
    """

    loading_mean: PerTrait = 0.0
    loading_variance: PerTrait = 100.0
    intercept_mean: PerTrait = 0.0
    intercept_variance: PerTrait = 1000.0
    residual_shape: PerTrait = 1.0
    residual_rate: PerTrait = 0.5
    factor_scale: Any = 1.0
    factor_df: float | None = None

    def _per_trait(self, name: str, traits: tuple[str, ...]) -> Floats:
        given = getattr(self, name)
        if isinstance(given, Mapping) or is_pandas(given):
            given = {str(trait): value for trait, value in given.items()}
            if absent := [trait for trait in given if trait not in traits]:
                raise InputError(f"{name}: {unknown('trait', absent[0], traits)}")
            values = as_floats(
                [given.get(trait, getattr(FactorPriors, name)) for trait in traits], name
            )
        else:
            values = as_floats([given] * len(traits), name)
        is_mean = name.endswith("mean")
        if values.ndim != 1 or not (np.isfinite(values) & (is_mean | (values > 0))).all():
            kind = "a finite number" if is_mean else "a positive number"
            raise InputError(f"{name} must be {kind}, or a dict of those by trait; got {given!r}")
        return values

    def _factor_prior(self, factors: tuple[str, ...]) -> tuple[float, Floats]:
        q, scale = len(factors), self.factor_scale
        if is_pandas(scale) and scale.ndim == 2:
            scale = scale.rename(index=str, columns=str).reindex(index=factors, columns=factors)
        scale = as_floats(scale, "factor_scale")
        scale = scale * np.eye(q) if scale.ndim == 0 else scale
        is_square = (
            scale.shape == (q, q) and np.isfinite(scale).all() and (np.diag(scale) > 0).all()
        )
        if not (is_square and np.allclose(scale, scale.T) and is_regular(as_correlation(scale))):
            raise InputError(
                "factor_scale must be a positive number, or a positive definite matrix for the "
                f"factors {listing(factors)}"
            )
        df = q + 1 if self.factor_df is None else self.factor_df
        if not (isinstance(df, int | float | np.number) and q - 1 < df < np.inf):
            raise InputError(f"factor_df must be a number above {q - 1}; got {df!r}")
        return float(df), scale


def as_priors(priors: Any) -> FactorPriors:
    """Accept None, or a dict of the same settings."""
    if isinstance(priors, FactorPriors):
        return priors
    if not isinstance(priors, Mapping | None):
        raise InputError(f"priors must be a FactorPriors or a dict; got {type(priors).__name__}")
    names = [field.name for field in fields(FactorPriors)]
    if absent := [name for name in priors or () if name not in names]:
        raise unknown("prior setting", absent[0], names)
    return FactorPriors(**(priors or {}))


def _groups(model: Model, part: int) -> list[list[int]]:
    """The sets of traits, or of factors, that covary. Within one, every pair must."""
    names = model.factors if part == FACTOR else model.traits
    between = (model.part == part) & (model.row != model.column)
    if (fixed := between & ~model.free).any():
        raise InputError(
            f"bayesian_cfa can fix {model.where(fixed)} only at 0; free it, or use cfa"
        )
    partners = [{i} for i in range(len(names))]
    for i, j in zip(model.row[between].tolist(), model.column[between].tolist(), strict=True):
        partners[i].add(j)
        partners[j].add(i)
    for i, own in enumerate(partners):
        for j in own:
            if lacking := partners[j] - own:
                raise InputError(
                    f"in bayesian_cfa, all that covary with {names[j]!r} must covary with each "
                    f"other; free {names[i]} ~~ {names[min(lacking)]}, or use cfa"
                )
    return [sorted(own) for i, own in enumerate(partners) if i == min(own)]


def _residual_blocks(model: Model, shape: Floats, rate: Floats) -> list[Block]:
    blocks, variances = [], model.variances(RESIDUAL)
    for members in _groups(model, RESIDUAL):
        own = variances[members]
        names = listing([model.traits[j] for j in members])
        if model.free[own].all():
            if np.ptp(shape[members]) > 0:
                raise InputError(
                    f"the residuals of {names} covary, so they need one residual_shape"
                )
            freedom = 2 * shape[members[0]] + len(members) - 1
            blocks.append((members, freedom, np.diag(2 * rate[members]).ravel().tolist()))
        elif len(members) > 1:
            raise InputError(f"the residuals of {names} covary, so their variances must be free")
        elif model.value[own[0]] == 0:
            name = model.traits[members[0]]
            raise InputError(
                f"{names} has no residual variance, as when it is a factor's only trait; add "
                f"traits, or fix that variance above 0, as in '{name} ~~ 0.1*{name}'"
            )
    return blocks


def _factor_blocks(model: Model, df: float, scale: Floats) -> list[Block]:
    blocks, variances = [], model.variances(FACTOR)
    for members in _groups(model, FACTOR):
        rigid = [k for k in members if not model.free[variances[k]] and k in model.markers]
        if not rigid:
            # Each block has its margin of the prior for all factors.
            freedom = df - len(variances) + len(members)
            blocks.append((members, freedom, scale[np.ix_(members, members)].ravel().tolist()))
        elif len(members) > 1:
            raise InputError(
                f"factor {model.factors[rigid[0]]!r} has both a fixed variance and a fixed "
                "loading; free one of them (NA* frees the first loading), or use cfa"
            )
    return blocks


def core_priors(
    priors: FactorPriors, model: Model, origin: Floats, traits: Floats, factors: Floats
) -> tuple[list[tuple[float, float]], list[Block], list[Block]]:
    """The priors for the model in standard units.

    On the priors' own scale, the data's means lie at `origin`, and `traits` and `factors` are the
    standard units.
    """
    if model.is_shared.any():
        raise InputError(
            f"bayesian_cfa cannot hold {model.where(model.is_shared)} equal; fix them, or use cfa"
        )

    def of(name: str) -> Floats:
        return priors._per_trait(name, model.traits)

    mean, variance = np.zeros(len(model.part)), np.ones(len(model.part))
    for part, name, shift in ((LOADING, "loading", 0.0), (INTERCEPT, "intercept", origin)):
        own = model.part == part
        mean[own] = (of(f"{name}_mean") - shift)[model.row[own]]
        variance[own] = of(f"{name}_variance")[model.row[own]]
    units = model.multipliers(traits, factors)
    df, scale = priors._factor_prior(model.factors)
    return (
        list(zip((mean / units).tolist(), (units**2 / variance).tolist(), strict=True)),
        _residual_blocks(model, of("residual_shape"), of("residual_rate") / traits**2),
        _factor_blocks(model, df, scale / np.outer(factors, factors)),
    )
