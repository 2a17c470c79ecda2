"""Traits that others determine."""

from collections.abc import Sequence

import numpy as np

from phenokit import _core
from phenokit.data.arrays import Floats
from phenokit.errors import InputError, listing

SINGULAR = 1e-10


def check_not_singular(products: Floats, names: Sequence[str]) -> None:
    """Refuse centred cross-products, or covariances, in which a trait is a sum of others."""
    lengths = np.sqrt(np.diag(products))
    correlations = products / lengths / lengths[:, None]
    try:
        if np.diag(np.linalg.cholesky(correlations)).min() ** 2 > SINGULAR:
            return
    except np.linalg.LinAlgError:
        pass
    weights = np.abs(_core.symmetric_eigen(correlations)[1][:, -1])
    involved = sorted(names[i] for i in np.flatnonzero(weights > 1e-3 * weights.max()).tolist())
    raise InputError(
        f"the correlation matrix is singular: one of {listing(involved, 12)} is a linear "
        "combination of the rest; drop one of them"
    )
