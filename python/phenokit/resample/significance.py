"""A statistic with its null distribution, P and Z."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from phenokit.data import Floats
from phenokit.resample.draws import effect_sizes, p_values
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NullTest(Result):
    """A statistic and its null distribution.

    Attributes
    ----------
    null : ndarray
        The statistic in each draw, the observed value first.
    """

    null: Floats
    _name: ClassVar[str]
    # -1 where small values speak against the null.
    _tail: ClassVar[int] = 1

    @property
    def statistic(self) -> float:
        return float(self.null[0])

    @cached_property
    def p(self) -> float:
        """The share of `null` that reaches the observed value."""
        return float(p_values(self._tail * self.null)[0])

    @cached_property
    def z(self) -> float:
        """The observed value's standard deviate, after a Box-Cox transform of `null`."""
        return float(effect_sizes(self.null).z[0])

    @property
    def table(self) -> pd.DataFrame:
        """One row: `statistic z p`."""
        import pandas as pd

        return pd.DataFrame({"statistic": self.statistic, "z": self.z, "p": self.p}, [self._name])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the result's main figure, which by default is that of `plot_null`."""
        return self.plot_null(ax)

    def plot_null(self, ax: Axes | None = None) -> Axes:
        """Draw the null distribution and the observed value."""
        import pandas as pd

        from phenokit.resample.plot import plot_nulls

        return plot_nulls(pd.DataFrame({"": self.null}), {"": self.p}, self._name, ax)

    def _summary(self) -> pd.DataFrame:
        return self.table
