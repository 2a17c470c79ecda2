"""Small, awkward data sets for `glmm`, and glmmTMB's log-likelihood on each.

`python -m validation.awkward` runs glmmTMB again, in about a quarter of an hour. It needs `Rscript`
on the path, with glmmTMB and jsonlite.
"""

import json
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import phenokit as pk
from scipy.special import expit

from validation.harness import Section, markdown_table

SETS, TOLERANCE = 1000, 1e-3
STORED = Path(__file__).with_suffix(".csv")
COUNTS = ("poisson", "negative_binomial", "nbinom1")
MODELS = (
    *((family, "") for family in COUNTS),
    *((family, "zero_inflation") for family in ("poisson", "poisson", *COUNTS)),
    *((family, "hurdle") for family in ("poisson", "negative_binomial", "gamma", "beta")),
    *((family, "") for family in ("gaussian", "gamma", "binomial", "binomial", "beta_binomial")),
    *((family, "") for family in ("beta", "ordered_beta", "tweedie", "com_poisson")),
    ("binomial", "zero_inflation"),
    ("truncated_poisson", ""),
    ("truncated_negative_binomial", ""),
)
"""Families, each with its model of the zeros."""
TERMS = ("(1 | g)", "(1 | g)", "(1 | g) + (1 | h)", "(x | g)", "(1 | g) + (0 + x | g)")


@dataclass(frozen=True)
class Case:
    data: dict[str, Any]
    options: dict[str, str]
    """Those of `glmm`, with the formula."""

    @property
    def checksum(self) -> float:
        return float(self.data["y"] @ self.data["x"])

    def fit(self, **options: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return pk.glmm(data=self.data, **self.options | options)


def _responses(rng: np.random.Generator, family: str, eta: Any, ln_spread: Any, trials: Any) -> Any:
    mean, share, spread = np.exp(eta.clip(max=5)), expit(eta - 1), np.exp(ln_spread)
    match family.removeprefix("truncated_"):
        case "gaussian":
            return rng.normal(eta, spread)
        case "gamma":
            return rng.gamma(2 / spread, mean * spread / 2).clip(min=1e-6)
        case "poisson":
            return rng.poisson(mean)
        case "negative_binomial" | "com_poisson":
            size = (2 if family != "com_poisson" else 20) / spread
            return rng.poisson(rng.gamma(size, mean / size))
        case "nbinom1":
            return rng.poisson(rng.gamma(mean / spread, spread))
        case "binomial":
            return rng.binomial(trials, share)
        case "tweedie":
            return rng.gamma(2 * rng.poisson(mean**0.5 / spread), spread * mean**0.5 / 2)
    drawn = rng.beta(8 * share / spread, 8 * (1 - share) / spread).clip(1e-6, 1 - 1e-6)
    if family == "beta_binomial":
        return rng.binomial(trials, drawn)
    if family == "ordered_beta":
        latent = rng.logistic(eta - 1)
        return np.where(latent < -2, 0, np.where(latent > 2, 1, drawn))
    return drawn


def case(number: int) -> Case:
    """Four to twelve groups of three to eight rows. Effects range from none to a SD of 1.5."""
    rng = np.random.default_rng([2020, number])
    family, zeros = MODELS[number % len(MODELS)]
    groups = int(rng.integers(4, 13))
    g = np.repeat(np.arange(groups), rng.integers(3, 9, groups))
    n = len(g)
    x, h, f = rng.normal(size=n).round(2), np.arange(n) % 4, rng.permutation(n) % 2

    def effects(codes: Any) -> Any:
        return rng.normal(0, rng.choice([0, 0.3, 0.8, 1.5]), codes.max() + 1)[codes]

    terms = str(rng.choice(TERMS))
    eta = rng.uniform(0, 2) + 0.5 * x + 0.3 * f + effects(g)
    eta += ("h" in terms) * effects(h) + ("x" in terms) * 0.5 * x * effects(g)
    counted = family in ("binomial", "beta_binomial")
    trials = np.full(n, 1 if family == "binomial" and not zeros and number % 48 < 24 else 8)
    response = "cbind(y, n - y)" if counted else "y"
    options = {
        "formula": f"{response} ~ {rng.choice(['x', 'x + f'])} + {terms}",
        "family": family,
    }
    if family == "binomial":
        options["link"] = str(rng.choice(["logit", "logit", "probit", "cloglog"]))
    ln_spread = np.full(n, rng.uniform(-1, 0.5))
    if "poisson" not in family and family != "binomial" and rng.random() < 0.4:
        side = options["dispersion"] = str(rng.choice(["~ x", "~ f", "~ (1 | g)"]))
        ln_spread += 0.4 * {"~ x": x, "~ f": f}.get(side, effects(g))
    y = _responses(rng, family, eta, ln_spread, trials).astype(float)
    if family.startswith("truncated") or (zeros == "hurdle" and family in COUNTS):
        for _ in range(50):
            y = np.where(y > 0, y, _responses(rng, family, eta, ln_spread, trials))
        y = y.clip(min=1)
    if zeros:
        side = options[zeros] = str(rng.choice(["~ 1", "~ 1", "~ x", "~ f", "~ (1 | g)"]))
        logit = rng.uniform(-2.5, 0) + 0.7 * {"~ 1": 0, "~ x": x, "~ f": f}.get(side, effects(g))
        y[rng.random(n) < expit(logit)] = 0
    if (zeros or family in COUNTS) and rng.random() < 0.25:
        y[g == 0] = 0
    return Case({"y": y.round(6), "n": trials, "x": x, "f": f, "g": g, "h": h}, options)


def stored() -> Any:
    """`checksum loglik converged` of each data set. The log-likelihood is NaN where glmmTMB failed,
    and `converged` is false where it gave a warning about its search or its Hessian."""
    return np.genfromtxt(STORED, delimiter=",", names=True)


def _outcome(number: int, theirs: Any) -> list[bool]:
    """One entry for each column of the table."""
    own = case(number)
    assert abs(own.checksum - theirs["checksum"]) < 1e-4, "run python -m validation.awkward"
    fit, trusted = own.fit(), bool(theirs["converged"])
    failed = not fit._estimation.solution.converged
    below = fit.loglik < theirs["loglik"] - TOLERANCE
    impossible = below and theirs["loglik"] > 0 and fit._model.family.discrete
    if below and not impossible and (exact := fit._model.by_quadrature()):
        fit = own.fit(quadrature=exact.likelihood.nodes)
    if below and fit._likelihood.nodes > 1:
        impossible = fit.converged and theirs["loglik"] > fit.loglik + 1
    doubted = below and not trusted
    return [True, not trusted, failed, below and trusted, doubted, doubted and impossible]


def comparison() -> str:
    kinds: dict[str, list[list[bool]]] = {}
    with pk.options(threads=1, progress=False):
        for number, theirs in enumerate(stored()):
            family, zeros = MODELS[number % len(MODELS)]
            kind = {"zero_inflation": "Extra zeros", "hurdle": "A hurdle"}.get(zeros, "Others")
            kind = "Truncated" if family.startswith("truncated") else kind
            kinds.setdefault(kind, []).append(_outcome(number, theirs))
    kinds["All"] = [row for rows in kinds.values() for row in rows]
    header = ["Models", "Sets", "glmmTMB failed", "We failed", "Below its maximum"]
    header += ["Below where it failed", "Of those, impossible"]
    return markdown_table(header, ([x, *map(str, np.sum(y, axis=0))] for x, y in kinds.items()))


SECTION = Section(
    "Convergence on small, awkward data",
    f"""
`glmm` beside glmmTMB on 4 to 12 groups of 3 to 8 rows, in eleven families. The sets have random
slopes, crossed groupings, variances of zero, groups of zeros, and fixed or random effects in the
models of the dispersion and the zeros. A fit failed if its search or its Hessian did, and is below
if its log-likelihood is lower than glmmTMB's by more than {TOLERANCE}. A value of glmmTMB's is
impossible if it is positive for counts, or more than 1 above the maximum that quadrature finds.
""",
    [],
    comparison,
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            {"data": {k: v.tolist() for k, v in x.data.items()}, "checksum": x.checksum} | x.options
            for x in map(case, range(SETS))
        ]
        (given := Path(folder, "cases.json")).write_text(json.dumps(cases))
        subprocess.run(["Rscript", STORED.with_suffix(".R"), given, STORED], check=True)


if __name__ == "__main__":
    main()
