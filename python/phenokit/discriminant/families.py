"""Each column's family: named by the user, or chosen from the data."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from phenokit.data import Factor, Floats, Indices
from phenokit.errors import InputError, listing, unknown
from phenokit.family import Family, Responses, Rows, as_family

CONTINUOUS = ("gaussian", "lognormal")
COUNTS = ("poisson", "negative_binomial", "zero_inflated_poisson")
FAMILIES = (*CONTINUOUS, *COUNTS, "bernoulli")
MAX_COUNT = 1e12
# The margin in log-likelihood that a less usual family needs to be chosen.
MARGIN = 2.0


def _family_name(name: Any) -> str:
    spelling = "auto" if name is None else re.sub(r"[\s_.-]", "", str(name).casefold())
    if spelling in ("auto", "constant"):
        return "auto"
    if spelling in ("zip", "zipoisson", "zeroinflatedpoisson"):
        return "zero_inflated_poisson"
    try:
        family = as_family(name)
    except InputError:
        raise unknown("family", name, FAMILIES) from None
    found = "bernoulli" if family.name == "binomial" else family.name
    if found not in FAMILIES or family.zeros != "plain":
        raise InputError(f"GenDA has no family {name!r}; choose from {listing(FAMILIES)}")
    return found


def named_families(families: Any, labels: tuple[Any, ...]) -> Any:
    """Each column's family as the user gave it, with "auto" for the rest."""
    if isinstance(families, pd.Series) and not isinstance(families.index, pd.RangeIndex):
        families = families.to_dict()
    if isinstance(families, Mapping):
        known = set(labels)
        for label in (label for label in families if label not in known):
            raise unknown("column", label, labels)
        families = [families.get(label) for label in labels]
    elif not pd.api.types.is_list_like(families):
        return np.full(len(labels), _family_name(families), object)
    if len(families) != len(labels):
        raise InputError(f"families has {len(families)} entries, but X has {len(labels)} columns")
    return np.array([_family_name(name) for name in families], object)


def class_totals(values: Floats, codes: Indices) -> tuple[Floats, Floats]:
    """The sum and the number of each class's observed values. Every class has a row."""
    classes, seen = Factor(codes, tuple(range(codes.max() + 1))), ~np.isnan(values)
    sizes = classes.counts[:, None]
    totals = classes.means(np.where(seen, values, 0)) * sizes
    return totals, np.round(classes.means(seen.astype(float)) * sizes)


def class_means(values: Floats, codes: Indices) -> Floats:
    """Zero where a class has no observed value."""
    totals, counts = class_totals(values, codes)
    return totals / np.maximum(counts, 1)


def overdispersion(counts: Floats, means: Floats, weights: Floats | float = 1.0) -> Floats:
    """A moment estimate of a negative binomial's 1 / r, for each column."""
    shares = weights * ~np.isnan(counts) / (1 + means) ** 2
    excess = np.nansum(shares * ((counts - means) ** 2 - means), axis=0)
    return np.clip(excess / np.maximum((shares * means**2).sum(axis=0), 1e-10), 1e-4, 50)


def _normal_fit(values: Floats, codes: Indices) -> tuple[Floats, Floats]:
    """The log-likelihood of each column about its class means, and the log of its variance."""
    size = np.nanmax(np.abs(values), axis=0)
    residuals = values / size - class_means(values / size, codes)[codes]
    ln_variance = np.log(np.maximum(np.nanmean(residuals**2, axis=0), 1e-24)) + 2 * np.log(size)
    return -0.5 * (~np.isnan(values)).sum(axis=0) * (
        ln_variance + np.log(2 * np.pi) + 1
    ), ln_variance


def _count_fits(counts: Floats, codes: Indices) -> Floats:
    """The log-likelihood of each column under each of `COUNTS`, with a mean for each class."""
    seen = ~np.isnan(counts)
    responses = Responses(np.where(seen, counts, 0).ravel())

    def loglik(family: Family, means: Floats, *others: Floats | float) -> Floats:
        predictors = (np.log(np.maximum(means, 1e-10))[codes], *others)
        flat = [np.broadcast_to(x, counts.shape).ravel() for x in predictors]
        densities = Rows.of(family, *flat, responses=responses).log_density()
        return (densities.reshape(counts.shape) * seen).sum(axis=0)

    totals, sizes = class_totals(counts, codes)
    means, zeros = totals / np.maximum(sizes, 1), class_totals(1.0 * (counts == 0), codes)[0]
    ln_r = -np.log(overdispersion(counts, means[codes]))
    clumped = [loglik(as_family("negative_binomial"), means, ln_r + x) for x in (-0.5, 0, 0.5, 1)]
    share, rates = np.full(counts.shape[1], 0.3), means
    for _ in range(20):
        extra = zeros * share / (share + (1 - share) * np.exp(-rates))
        share = np.clip(extra.sum(axis=0) / sizes.sum(axis=0), 1e-8, 1 - 1e-8)
        rates = totals / np.maximum(sizes - extra, 1e-8)
    inflated = loglik(Family("poisson", "log", "inflated"), rates, 0, np.log(share / (1 - share)))
    return np.array([loglik(as_family("poisson"), means), np.max(clumped, axis=0), inflated])


def choose_families(values: Floats, codes: Indices) -> Any:
    """The family that best fits each column about its class means. All columns vary."""
    low, high, missing = np.nanmin(values, axis=0), np.nanmax(values, axis=0), np.isnan(values)
    fits = np.full((len(FAMILIES), values.shape[1]), -np.inf)
    fits[0], ln_variance = _normal_fit(values, codes)
    logs = np.log(values[:, low > 0])
    fits[1, low > 0] = _normal_fit(logs, codes)[0] - np.nansum(logs, axis=0) - MARGIN
    binary = ((values == low) | (values == high) | missing).all(axis=0)
    whole = ((values == np.round(values)) | missing).all(axis=0)
    counted = np.flatnonzero(whole & ~binary & (low >= 0) & (high <= MAX_COUNT))
    if len(counted):
        counts = values[:, counted]
        extra = 0.5 * np.log(len(values)) * np.array([[0], [1], [1]])
        fits[2:5, counted] = _count_fits(counts, codes) + MARGIN - extra
        # A density overrates values that sit on a few whole numbers, unless they are scores that
        # vary too little to be counts.
        variance = np.exp(ln_variance[counted])
        fits[:2, counted[(variance < 1) & (variance > 0.5 * np.nanmean(counts, axis=0))]] = -np.inf
    fits[5, binary] = np.inf
    return np.array(FAMILIES, object)[fits.argmax(axis=0)]
