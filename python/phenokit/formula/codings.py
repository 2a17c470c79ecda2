"""How a factor's levels become columns."""

from dataclasses import dataclass

import numpy as np

from phenokit.data import Floats
from phenokit.errors import unknown

CODINGS = ("treatment", "sum", "helmert", "poly")


@dataclass(frozen=True)
class Coding:
    """One of `CODINGS`. `named` tells a coding that the formula asked for from a default."""

    name: str = "treatment"
    baseline: str | None = None
    named: bool = False

    def contrasts(self, levels: tuple[str, ...]) -> tuple[Floats, list[str]]:
        """One row a level, and a suffix for each column."""
        count, suffixes = len(levels), self.suffixes(levels)
        if self.name == "sum":
            return np.vstack([np.eye(count - 1), -np.ones(count - 1)]), suffixes
        if self.name == "helmert":
            steps = np.diag(np.arange(count)) - np.triu(np.ones((count, count)), 1)
            return steps[:, 1:], suffixes
        if self.name == "poly":
            scores = np.arange(count, dtype=np.float64)
            return Polynomials.fit(scores, count - 1)(scores), suffixes
        return np.delete(np.eye(count), self.reference(levels), axis=1), suffixes

    def suffixes(self, levels: tuple[str, ...]) -> list[str]:
        count = len(levels)
        if self.name == "treatment":
            reference = self.reference(levels)
            return [*levels[:reference], *levels[reference + 1 :]]
        if self.name == "poly":
            return [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count))][: count - 1]
        return [str(column) for column in range(1, count)]

    def reference(self, levels: tuple[str, ...]) -> int:
        """The position of the level that treatment coding gives no column."""
        if self.baseline is not None and self.baseline not in levels:
            raise unknown("level", self.baseline, levels)
        return 0 if self.baseline is None else levels.index(self.baseline)


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Polynomials of degree 1 and up that are orthonormal over some values."""

    centre: float
    constant: float
    recurrence: Floats
    """Column j gives x times polynomial j in terms of polynomials 0 to j + 1."""

    @classmethod
    def fit(cls, x: Floats, degree: int) -> "Polynomials":
        centre, constant = float(x.mean()), len(x) ** -0.5
        basis = np.full((degree + 1, len(x)), constant)
        recurrence = np.zeros((degree + 1, degree))
        for j in range(degree):
            new = (x - centre) * basis[j]
            for _ in range(2):
                along = basis[: j + 1] @ new
                recurrence[: j + 1, j] += along
                new -= along @ basis[: j + 1]
            recurrence[j + 1, j] = np.linalg.norm(new)
            basis[j + 1] = new / recurrence[j + 1, j]
        return cls(centre, constant, recurrence)

    def __call__(self, x: Floats) -> Floats:
        basis = np.full((len(self.recurrence), len(x)), self.constant)
        for j, weights in enumerate(self.recurrence.T):
            new = (x - self.centre) * basis[j] - weights[: j + 1] @ basis[: j + 1]
            basis[j + 1] = new / weights[j + 1]
        return basis[1:].T
