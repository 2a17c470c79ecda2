"""Outlines."""

import phenokit as pk

from benches.outlines import PYEFD, SKIMAGE, described, leaves, masks, traced
from benches.survey.method import Method
from benches.timing import Inputs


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
