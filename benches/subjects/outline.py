"""Outlines."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs

HARMONICS = 30


def leaves(n: int, points: int = 500, stretch: float = 2) -> Inputs:
    """Lobed outlines, each turned and started at random."""
    rng = np.random.default_rng(1)
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False) + rng.uniform(0, 7, (n, 1))
    radius = 1 + 0.1 * np.cos(3 * angle)
    for k in range(2, 7):
        radius += rng.normal(0, 0.015, (n, 1)) * np.cos(k * angle + rng.uniform(0, 7, (n, 1)))
    z = radius * (stretch * np.cos(angle) + 1j * np.sin(angle)) * np.exp(7j * rng.random((n, 1)))
    return {"outlines": np.stack([z.real, z.imag], axis=2)}


def masks(n: int, side: int = 1000, dtype: type = bool) -> Inputs:
    rng = np.random.default_rng(1)
    z = np.add.outer(1j * np.linspace(-1, 1, side), np.linspace(-1, 1, side))
    radius, wave = np.abs(z), np.cos(5 * np.angle(z))
    inside = [radius < rng.uniform(0.6, 0.75) + rng.uniform(0, 0.15) * wave for _ in range(n)]
    return {"masks": np.array(inside, dtype)}


def _powers(coefficients: Any) -> Any:
    """The mean power of each harmonic, on which all normalisations agree."""
    return np.einsum("nhc,nhc->h", coefficients, coefficients) / len(coefficients)


def described(inputs: Inputs) -> Any:
    return _powers(pk.elliptic_fourier(inputs["outlines"], HARMONICS).coefficients)


def by_pyefd(inputs: Inputs) -> Any:
    from pyefd import elliptic_fourier_descriptors

    closed = (np.vstack([x, x[:1]]) for x in inputs["outlines"])
    return _powers(np.array([elliptic_fourier_descriptors(x, HARMONICS, True) for x in closed]))


def traced(inputs: Inputs) -> Any:
    return pk.read_outlines(inputs["masks"]).counts


def by_scikit_image(inputs: Inputs) -> Any:
    from skimage.measure import find_contours

    return [len(max(find_contours(mask, 0.5), key=len)) - 1 for mask in inputs["masks"]]


PYEFD, SKIMAGE = {"pyefd": by_pyefd}, {"scikit-image": by_scikit_image}


def coefficients(n: int) -> Inputs:
    return {"coefficients": pk.elliptic_fourier(leaves(n)["outlines"], 30).coefficients}


METHODS = [
    Method("elliptic_fourier", "n × 500 points", (30, 300), leaves, described, PYEFD),
    Method("read_outlines", "n masks of 1000 × 1000", (3, 30), masks, traced, SKIMAGE),
    Method(
        "fourier_outline",
        "n × 30 harmonics",
        (30, 300),
        coefficients,
        lambda inputs: pk.fourier_outline(inputs["coefficients"])[0],
    ),
]
METHODS += [
    large("fourier", partial(leaves, 2000), described, PYEFD, {"pyefd": 50}),
    large("fourier-round", partial(leaves, 2000, stretch=1), described, PYEFD, {"pyefd": 50}),
    large("tracing", partial(masks, 100), traced, SKIMAGE, {"scikit-image": 15}),
    large(
        "tracing-bytes", partial(masks, 100, dtype=np.uint8), traced, SKIMAGE, {"scikit-image": 15}
    ),
]
