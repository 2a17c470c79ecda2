"""The quantities that are reported of a genetic and a residual covariance matrix."""

from collections.abc import Sequence

import numpy as np

from phenokit.data import Floats

PARTS = ("genetic", "residual")


def parameter_names(traits: Sequence[str]) -> list[str]:
    """Covariances by pair, then heritabilities, then correlations."""

    def pairs(kind: str, offset: int) -> list[str]:
        places = np.transpose(np.tril_indices(len(traits), offset)).tolist()
        return [f"{part}_{kind}[{traits[b]},{traits[a]}]" for part in PARTS for a, b in places]

    shares = [f"heritability[{trait}]" for trait in traits]
    return [*pairs("covariance", 0), *shares, *pairs("correlation", -1)]


def parameters(entries: Floats, traits: int) -> Floats:
    """Their values, from the two lower triangles, which lie along the last axis."""
    rows, columns = np.tril_indices(traits)
    parts = entries.reshape(*entries.shape[:-1], 2, -1)
    variances, apart = parts[..., rows == columns], rows != columns
    spreads = np.sqrt(variances)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = parts[..., apart] / spreads[..., rows[apart]] / spreads[..., columns[apart]]
    shares = variances[..., 0, :] / variances.sum(axis=-2)
    return np.concatenate([entries, shares, correlations.reshape(*entries.shape[:-1], -1)], axis=-1)


def lower_triangles(matrices: Floats) -> Floats:
    rows, columns = np.tril_indices(matrices.shape[-1])
    return matrices[:, rows, columns].ravel()
