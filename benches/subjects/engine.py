"""One model through several functions. Each should cost about the same."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs

NESTED = "y ~ x + (1 | a) + (1 | b)"
SMOOTHS = 'y ~ x + s(a, bs="re") + s(b, bs="re")'


def nested(rows: int, counts: bool) -> Inputs:
    rng = np.random.default_rng(1)
    b, x = rng.integers(2000, size=rows), rng.normal(size=rows)
    mean = 0.3 * x + rng.normal(0, 0.5, 1000)[b // 2] + rng.normal(0, 0.4, 2000)[b]
    y = rng.poisson(np.exp(mean + 1)) if counts else rng.normal(mean)
    return {"y": y, "x": x, "a": b // 2, "b": b}


def related(lines: int) -> Inputs:
    rng = np.random.default_rng(1)
    markers = rng.binomial(2, rng.random((lines // 10, 2000)).repeat(10, axis=0))
    y = rng.normal(markers @ rng.normal(0, 0.03, 2000))
    kinship = pk.genomic_relationship(markers).to_numpy()
    return {"y": y, "x": rng.normal(size=lines), "kinship": kinship}


def fitted(function: str, formula: str, inputs: Inputs, **options: Any) -> Any:
    return getattr(pk, function)(formula, dict(inputs), **options).coef.iloc[1, :2]


def with_kinship(function: str, inputs: Inputs) -> Any:
    ids = [f"line{i}" for i in range(len(inputs["y"]))]
    data = {"y": inputs["y"], "x": inputs["x"], "id": ids}
    kinship = pd.DataFrame(inputs["kinship"], ids, ids)
    if function == "gblup":
        return pk.gblup("y ~ x", data, kinship).breeding_values.std()
    fit = getattr(pk, function)("y ~ x + (1 | id)", data, cov=kinship)
    return fit.random_effects["id"].std()


def _beside(name: str, inputs: Any, quickest: Any, others: dict[str, Any]) -> list[Method]:
    """Each spelling may take twice as long as the quickest. ML and REML differ a little."""
    peers, targets = {"quickest": quickest}, {"quickest": 0.5}
    return [
        large(f"engine-{name}-{x}", inputs, own, peers, targets, 0.02) for x, own in others.items()
    ]


_counts = partial(fitted, family="poisson")
METHODS = [
    *_beside(
        "nested",
        partial(nested, 20_000, False),
        partial(fitted, "lmm", NESTED),
        {x: partial(fitted, x, NESTED) for x in ("glmm", "gam")}
        | {"re": partial(fitted, "gam", SMOOTHS)},
    ),
    *_beside(
        "counts",
        partial(nested, 20_000, True),
        partial(_counts, "glmm", NESTED),
        {"gam": partial(_counts, "gam", NESTED), "re": partial(_counts, "gam", SMOOTHS)},
    ),
    *_beside(
        "kinship",
        partial(related, 1500),
        partial(with_kinship, "gblup"),
        {x: partial(with_kinship, x) for x in ("lmm", "glmm", "gam")},
    ),
]
