"""The paired axes along which two blocks of variables covary most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.sample import Sample
from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.ordination import PRINTED_COMPONENTS, Ordination
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def reduced(values: Floats) -> tuple[Floats, Floats | None]:
    """The rows in no more columns than there are rows, and the basis if that took a new one."""
    if values.shape[1] < len(values):
        return values, None
    return _core.principal_axes(values)[:2]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairedAxes(Result):
    """The singular vectors of the covariance between two blocks.

    Attributes
    ----------
    x, y : Ordination
        Each block on its own axes, with `.loadings`, `.shape_at()`, `.extremes()`, `.plot_axis()`
        and `.transform()`. With a tree, their scores are in the units of the data.

    References
    ----------
    Rohlf, F. J. and Corti, M. (2000). Use of two-block partial least-squares to study covariation
    in shape. Systematic Biology 49, 740–753.
    """

    x: Ordination
    y: Ordination
    _names: tuple[str, str]
    _singular_values: Floats
    _scores: tuple[Floats, Floats]

    @staticmethod
    def _between(first: Sample, second: Sample, names: tuple[str, str]) -> dict[str, Any]:
        sizes = [np.abs(block.values).max() for block in (first, second)]
        (x, x_basis), (y, y_basis) = reduced(first.values), reduced(second.values)
        left, right, squares = _core.principal_axes(_core.matmul(x.T / sizes[0], y / sizes[1]))
        if not squares.size:
            raise InputError("the two blocks have no covariance at all, so they have no axes")
        left /= np.sqrt(squares)
        left = left if x_basis is None else _core.matmul(x_basis, left)
        right = right if y_basis is None else _core.matmul(y_basis, right)
        signs = _core.leading_signs(left)
        blocks = [(first, left * signs), (second, right * signs)]
        scores = tuple(_core.matmul(block.values, axes) for block, axes in blocks)
        ordinations = [
            Ordination(
                method=f"Partial least squares axes of {name}",
                ids=block.ids,
                total_variance=float(np.sum(block.values**2) / (len(block) - 1)),
                _prefix="PLS",
                _space=block.space,
                _scores=own if block.intercept is None else _core.matmul(block.deviations, axes),
                _variance=own.var(axis=0, ddof=1),
                _axes=axes,
                _patterns=axes,
            )
            for name, (block, axes), own in zip(names, blocks, scores, strict=True)
        ]
        return {
            "x": ordinations[0],
            "y": ordinations[1],
            "_names": names,
            "_singular_values": np.sqrt(squares) * sizes[0] * sizes[1] / (len(first) - 1),
            "_scores": scores,
        }

    @property
    def x_scores(self) -> pd.DataFrame:
        """The first block's scores, as they are correlated: with a tree, after whitening."""
        return self.x._by_specimen(self._scores[0], self.x.ids)

    @property
    def y_scores(self) -> pd.DataFrame:
        """The same for the second block."""
        return self.y._by_specimen(self._scores[1], self.y.ids)

    @property
    def axes(self) -> pd.DataFrame:
        """One row a pair of axes: `singular_value`, `proportion` of squared covariance, and `r`."""
        import pandas as pd

        values = self._singular_values
        squares = (values / values[0]) ** 2
        columns = {
            "singular_value": values,
            "proportion": squares / squares.sum(),
            "r": values / np.sqrt(self.x._variance) / np.sqrt(self.y._variance),
        }
        return pd.DataFrame(columns, list(self.x.components), copy=True)

    def plot(self, ax: Axes | None = None, *, component: int | str = 0, color: Any = None) -> Axes:
        """Draw the two blocks' scores against each other. `color` is as in `Ordination.plot`."""
        from phenokit.covariation.plot import paired_scores

        return paired_scores(self, ax, component, color)

    def _heading(self) -> str:
        return f"Partial least squares axes of {self._names[0]} and {self._names[1]}"

    def _summary(self) -> pd.DataFrame:
        return self.axes.head(PRINTED_COMPONENTS)
