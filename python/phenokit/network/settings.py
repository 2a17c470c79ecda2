"""What a search is told, checked and in the form that the core reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit.data import Floats, columns_of, is_frame
from phenokit.errors import InputError, check_choice, check_seed, number_within, whole_number
from phenokit.network.sample import Sample

Marks = NDArray[np.bool_]
"""`marks[a, b]` if an edge may point from a to b, so an undirected edge is marked both ways."""

ALGORITHMS = {
    "hc": "hill climbing",
    "tabu": "tabu search",
    "mmhc": "MMHC",
    "rsmax2": "RSMAX2",
    "pc_stable": "PC-stable",
    "exact": "exact search",
}
ALIASES = {"hill_climbing": "hc", "pc": "pc_stable"}
SCORES = {"bic": "BIC", "aic": "AIC", "bge": "BGe", "loglik": "Log-likelihood"}
MAX_RESTARTS = 10**8


@dataclass(frozen=True)
class Criterion:
    """A score: a penalty for each parameter, or BGe's prior."""

    name: str
    penalty: float
    prior: tuple[float, float] | None

    @classmethod
    def of(cls, sample: Sample, score: str, prior: Mapping[str, float] | None) -> Criterion:
        name = str(score).casefold().removesuffix("-g")
        check_choice("score", name, SCORES)
        if name != "bge":
            if prior is not None:
                raise InputError('prior belongs to score="bge"; choose that score, or drop it')
            return cls(name, {"bic": math.log(sample.rows) / 2, "aic": 1, "loglik": 0}[name], None)
        if not isinstance(prior, Mapping | None):
            raise InputError(f"prior must be a dict with 'mean_weight' or 'df'; got {prior!r}")
        given = {"mean_weight": 1, "df": len(sample.names) + 2} | dict(prior or {})
        for key in given:
            check_choice("a key of prior", key, ("mean_weight", "df"))
        weight = number_within("the prior's mean_weight", given["mean_weight"], 0)
        df = number_within("the prior's df", given["df"], len(sample.names) + 1)
        return cls(name, 0, (weight, df))


def as_marks(sample: Sample, edges: Any, name: str) -> Marks:
    """From `(from, to)` pairs, or from a frame with those columns."""
    if is_frame(edges):
        columns = columns_of(edges)
        ends = [columns[k] for k in ("from", "to") if k in columns]
        edges = zip(*(ends if len(ends) == 2 else columns.values()), strict=True)
    marks = np.zeros((len(sample.names),) * 2, bool)
    expected = f"{name} must be a list of (from, to) pairs of traits"
    if not isinstance(edges, Iterable | None):
        raise InputError(f"{expected}; got {edges!r}")
    for edge in () if edges is None else edges:
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise InputError(f"{expected}; got the item {edge!r}")
        start, end = map(sample.position, edge)
        if start == end:
            raise InputError(f"{name} joins {sample.names[start]!r} to itself; remove that edge")
        marks[start, end] = True
    return marks


def check_acyclic(sample: Sample, arcs: Marks, name: str) -> None:
    sorter = TopologicalSorter[int]()
    for start, end in np.argwhere(arcs).tolist():
        sorter.add(end, start)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " → ".join(sample.names[i] for i in error.args[1])
        raise InputError(f"{name} form a cycle, {cycle}; remove one of them") from None


def _knowledge(sample: Sample, required: Any, forbidden: Any) -> tuple[Marks, Marks]:
    """The arcs that are allowed, and the pairs that must be joined."""
    wanted, barred = (
        as_marks(sample, required, "required"),
        as_marks(sample, forbidden, "forbidden"),
    )
    allowed = ~(barred | (wanted.T & ~wanted) | np.eye(len(wanted), dtype=bool))
    if len(clashes := np.argwhere(wanted & ~allowed & ~allowed.T)):
        start, end = (sample.names[i] for i in clashes[0])
        raise InputError(f"the edge {start} → {end} is both required and forbidden; choose one")
    if wanted.any():
        check_acyclic(sample, wanted & allowed & ~allowed.T, "the required edges")
    return allowed, wanted | wanted.T


def algorithm_name(algorithm: str) -> str:
    name = str(algorithm).casefold().translate(str.maketrans(".- ", "___"))
    name = ALIASES.get(name, name)
    check_choice("algorithm", name if name in ALGORITHMS else algorithm, ALGORITHMS)
    return name


@dataclass(frozen=True, eq=False)
class Search:
    algorithm: str
    criterion: Criterion
    allowed: Marks
    required: Marks
    max_parents: int
    restarts: int
    alpha: float
    seed: int
    errors: Floats | None

    @classmethod
    def of(
        cls,
        sample: Sample,
        distinct_rows: int,
        algorithm: str,
        *,
        score: str,
        prior: Mapping[str, float] | None,
        required: Any,
        forbidden: Any,
        max_parents: int | None,
        restarts: int,
        alpha: float,
        seed: int,
    ) -> Search:
        algorithm, traits = algorithm_name(algorithm), len(sample.names)
        if max_parents is None:
            if algorithm in ("hc", "tabu", "exact") and distinct_rows <= traits + 1:
                raise InputError(
                    f"with {traits} traits and about {distinct_rows} distinct rows the correlation "
                    "matrix is singular or nearly so, and any trait can be fitted perfectly; "
                    'set max_parents, or use algorithm="mmhc"'
                )
            max_parents = traits
        elif algorithm == "pc_stable":
            raise InputError("PC-stable cannot limit the parents; drop max_parents")
        return cls(
            algorithm,
            Criterion.of(sample, score, prior),
            *_knowledge(sample, required, forbidden),
            min(whole_number("max_parents", max_parents, 0, 10**6), sample.rows - 3),
            whole_number("restarts", restarts, 0, MAX_RESTARTS),
            number_within("alpha", alpha, 0, 1),
            check_seed(seed),
            sample.uncertainty.errors if sample.uncertainty else None,
        )

    def settings(self, sample: Sample) -> dict[str, Any]:
        """What a result records."""

        def pairs(marks: Marks) -> list[tuple[str, str]]:
            return sorted((sample.names[a], sample.names[b]) for a, b in np.argwhere(marks))

        barred = ~(self.allowed | self.required | np.eye(len(self.allowed), dtype=bool))
        return {
            "algorithm": self.algorithm,
            "score": self.criterion.name,
            "prior": self.criterion.prior,
            "required": pairs(self.required & self.allowed),
            "forbidden": pairs(barred),
            "max_parents": self.max_parents,
            "restarts": self.restarts,
            "alpha": self.alpha,
            "seed": self.seed,
        }
