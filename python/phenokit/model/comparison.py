"""What must hold before the likelihoods of fits with families are compared."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.model.fitted import Fitted

BINOMIAL = ("binomial", "beta_binomial")


def telling_apart(fits: Sequence[Any]) -> list[str]:
    """Each fit's formula, with whichever of its family's settings differ among the fits."""
    names = [fit.formula for fit in fits]
    for key in ("family", "link", "dispersion", "zero_inflation", "hurdle", "residual"):
        values = [getattr(fit, "settings", {}).get(key) for fit in fits]
        if len(set(values)) > 1 and (key != "link" or len(set(names)) < len(names)):
            prefix = "" if key in ("family", "link") else f"{key} "
            names = [
                f"{name}, {prefix}{x}" if x else name for name, x in zip(names, values, strict=True)
            ]
    return names


def _response(fit: Any) -> Floats | None:
    """The fitted values of the response in rising order, if the fit tells them."""
    if hasattr(fit, "response"):
        return np.sort(np.ravel(fit.response))
    if hasattr(fit, "fitted") and hasattr(fit, "residuals"):
        return np.sort(np.ravel(fit.fitted + fit.residuals))
    return None


def _counts(fit: Any) -> Floats:
    """How many observations each row stands for, in rising order."""
    if not isinstance(fit, Fitted):
        return np.ones(1)
    given = fit._model.likelihood.responses
    counts = given.weight * (given.size if fit.family in BINOMIAL else 1)
    return np.sort(np.broadcast_to(counts, len(given.y))[given.used])


def check_comparable(fits: Mapping[str, Any]) -> None:
    families = {name: str(getattr(fit, "family", "gaussian")) for name, fit in fits.items()}
    for name, family in families.items():
        if family.startswith("quasi"):
            raise InputError(
                f"{name!r} is a quasi-likelihood, which has no AIC; compare "
                'family="nbinom1" or "beta_binomial" instead, or test its terms with anova()'
            )
    if len({family in BINOMIAL for family in families.values()}) > 1:
        raise InputError(
            "a binomial likelihood is of counts of successes, and cannot be compared with that of "
            "another family"
        )
    responses = [(name, y) for name, fit in fits.items() if (y := _response(fit)) is not None]
    for (first, a), (second, b) in pairwise(responses):
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=1e-9 * np.abs(a).max()):
            raise InputError(
                f"{first!r} and {second!r} differ in their response or rows, so their likelihoods "
                'cannot be compared. In place of log(y), use y with family="lognormal"'
            )
    for (first, one), (second, other) in pairwise(fits.items()):
        if not np.allclose(_counts(one), _counts(other), rtol=1e-9, atol=0):
            raise InputError(
                f"{first!r} and {second!r} differ in how many observations their rows stand for, "
                "so their likelihoods cannot be compared; give both the same frequencies or trials"
            )
