"""Principal coordinates of a distance matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import (
    Correction,
    Distances,
    Floats,
    Gower,
    as_observations,
    gower,
    id_text,
    is_pandas,
    match_ids,
)
from phenokit.errors import InputError
from phenokit.ordination.result import Ordination
from phenokit.ordination.space import Space

if TYPE_CHECKING:
    import pandas as pd

NO_VARIABLES = "principal coordinates come from distances, and have no variables; see .scores"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrincipalCoordinates(Ordination):
    """Points whose distances are as near as can be to those given.

    Gower's matrix −½JD²J is decomposed as it is, so Euclidean distances give principal components.
    The components are the axes with positive eigenvalues. `total_variance` is that of the
    distances, to which negative eigenvalues contribute, so the proportions can add up to over 1.
    There are no variables, and so no loadings or shapes.

    Attributes
    ----------
    eigenvalues : Series
        Those of Gower's matrix that are not zero, the negative ones last.
    negative_share : float
        The negative eigenvalues' share in the sum of the sizes of all; 0 for Euclidean distances.
    constant : float
        The constant of Cailliez's or Lingoes' correction, or 0 without one.

    References
    ----------
    Gower, J. C. (1966). Some distance properties of latent root and vector methods used in
    multivariate analysis. Biometrika 53, 325–338.
    """

    _gower: Gower

    @property
    def eigenvalues(self) -> pd.Series:
        import pandas as pd

        values = self._gower.eigenvalues
        return pd.Series(values, pd.RangeIndex(1, len(values) + 1, name="axis"), name="eigenvalue")

    @property
    def negative_share(self) -> float:
        return self._gower.negative_share

    @property
    def constant(self) -> float:
        return self._gower.constant

    @property
    def loadings(self) -> pd.DataFrame:
        raise InputError(NO_VARIABLES)

    @property
    def center(self) -> Floats:
        raise InputError(NO_VARIABLES)

    def shape_at(self, *scores: Any, **named: Any) -> Floats:
        """An error, since distances have no variables."""
        raise InputError(NO_VARIABLES)

    def transform(self, new: Any) -> pd.DataFrame:
        """The scores of new specimens, from a row of distances to the fitted ones for each.

        Columns of a frame are matched to the fitted specimens by id.
        """
        if is_pandas(new) and new.ndim == 1:
            new = new.to_frame().T
        data, n = as_observations(new, "the new distances", distances=True), len(self._scores)
        distances = np.atleast_2d(data.values)
        if self.ids is not None and data.names is not None:
            sides = ("the fitted specimens", "the new columns")
            ids = tuple(map(id_text, self.ids))
            distances = distances[:, match_ids(ids, data.names, sides, remedy="")]
        if distances.shape[1:] != (n,) or distances.min() < 0:
            raise InputError(f"each new specimen needs its distances to the {n} fitted ones")
        constant = self.constant * (distances > 0)
        is_lingoes = self._gower.correction == "lingoes"
        squares = distances**2 + 2 * constant if is_lingoes else (distances + constant) ** 2
        return self._by_specimen(_core.matmul(squares - self._space.center, self._axes), data.ids)

    def _heading(self) -> str:
        count, negative = len(self._variance), self._gower.imaginary.shape[1]
        lines = [
            f"{self.method} of the distances among {len(self._scores)} specimens: "
            f"{count} component{'s' * (count > 1)}"
        ]
        if self.constant:
            name = str(self._gower.correction).capitalize()
            lines.append(f"{name}'s correction, with the constant {self.constant:.4g}")
        if negative:
            lines.append(
                f"The distances are not Euclidean: {negative} negative eigenvalue"
                f"{'s make' if negative > 1 else ' makes'} up {self.negative_share:.1%} of all by "
                "size, so the proportions add up to over 1; see correction="
            )
        return "\n".join(lines)


def principal_coordinates(
    distances: Distances, count: int, correction: Correction | None, settings: dict[str, Any]
) -> PrincipalCoordinates:
    found, df = gower(distances.values, correction), len(distances) - 1
    scores = np.ascontiguousarray(found.real[:, :count])
    values = found.eigenvalues[: scores.shape[1]]
    # Gower's (1968) formula places a point by its squared distances, less the diagonal of G.
    diagonal = np.sum(found.real**2, axis=1) - np.sum(found.imaginary**2, axis=1)
    return PrincipalCoordinates(
        method="Principal coordinates",
        ids=distances.ids,
        total_variance=float(found.eigenvalues.sum() / df),
        settings=settings,
        _prefix="PCo",
        _space=Space(diagonal),
        _scores=scores,
        _variance=values / df,
        _axes=-scores / values / 2,
        _patterns=scores,
        _gower=found,
    )
