"""What every model with a linear predictor can be asked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from phenokit.model.contrasts import contrast_table
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor, Scale
from phenokit.result import Result, citation_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Table(Result):
    """A table, under a heading that says what it holds."""

    table: pd.DataFrame
    heading: str
    _model: type = Result

    @property
    def citation(self) -> str:
        """That of the model which the table describes."""
        return citation_of(self._model, self.version)

    def _heading(self) -> str:
        return self.heading

    def _summary(self) -> pd.DataFrame:
        return self.table


def as_names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _held(grid: Grid) -> str:
    fixed = [
        f"{name} = {x[0]}" if name in grid.factors else f"{name} = {x[0]:.4g}"
        for name, x in grid.values.items()
        if name not in grid.by and x.shape == (1,)
    ]
    notes = [f"Averaged over {', '.join(grid.averaged)}"] * bool(grid.averaged)
    notes += [f"{x} moves with {y}" for x, y in grid.leaders.items() if len(grid.values[x]) > 1]
    return "".join(f"\n{note}" for note in notes + [f"At {', '.join(fixed)}"] * bool(fixed))


class Effects(ABC):
    """Marginal means, contrasts and effect plots, for a result that has a `_predictor`."""

    @property
    @abstractmethod
    def _predictor(self) -> Predictor:
        """The estimates and the design that predictions come from."""

    def _grid(self, by: Sequence[str], at: Mapping[str, Any] | None) -> Grid:
        return self._predictor.grid(by, at)

    def marginal_means(
        self,
        by: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        scale: Scale = "response",
        confidence: float = 0.95,
    ) -> Table:
        """The model's mean for each level of some predictors.

        Other numeric predictors are held at their means. Other factors are averaged over, each
        level alike, on the scale of the link.

        Parameters
        ----------
        by : str or list of str
            The columns whose levels, or values in `at`, make the rows.
        at : mapping, optional
            One value or several for any predictor, as `{"depth": [5, 10]}`.
        scale : {"response", "link"}
        confidence : float

        Returns
        -------
        Table
            Its `.table` has `estimate se lower upper`.
        """
        import pandas as pd

        grid = self._grid(as_names(by), at)
        table = pd.DataFrame(self._predictor.evaluate(grid, scale, confidence), grid.index)
        heading = f"Marginal means of {self._predictor.label}, on the scale of the {scale}"
        settings = {"scale": scale, "confidence": confidence}
        return Table(
            table.rename(columns={"fit": "estimate"}),
            heading + _held(grid),
            type(self),
            settings=settings,
        )

    def contrasts(
        self,
        column: str,
        *,
        by: str | Sequence[str] | None = None,
        reference: Any = None,
        weights: Mapping[str, Mapping[Any, float]] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: Literal["holm", "tukey"] = "holm",
        confidence: float = 0.95,
    ) -> Table:
        """Compare the marginal means of a predictor's levels, on the scale of the link.

        Parameters
        ----------
        column : str
            By default, all pairs of its levels are compared.
        by : str or list of str, optional
            Compare within each level of these.
        reference : optional
            Compare each level with this one.
        weights : mapping, optional
            Contrasts of your own, as `{"a or b - c": {"a": 0.5, "b": 0.5, "c": -1}}`.
        at : mapping, optional
            As in `marginal_means`.
        adjust : {"holm", "tukey"}
            How `p_adjusted` allows for the number of contrasts, within each level of `by`.
        confidence : float
            Of each interval by itself.

        Returns
        -------
        Table
            Its `.table` has `estimate se lower upper statistic p p_adjusted`, and the ratio or
            odds ratio under a log or logit link.
        """
        predictor, grid = self._predictor, self._grid([*as_names(by), column], at)
        table = contrast_table(predictor, grid, reference, weights, adjust, confidence)
        scale = "" if predictor.link == "identity" else f", on the {predictor.link} scale"
        heading = f"Contrasts of {predictor.label}{scale}; P adjusted by {adjust.title()}'s method"
        return Table(
            table,
            "\n".join([heading, *predictor.caveats]) + _held(grid),
            type(self),
            settings={"adjust": adjust, "confidence": confidence},
        )

    def plot_effect(
        self,
        x: str | None = None,
        ax: Axes | None = None,
        *,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        confidence: float = 0.95,
        points: bool = True,
        back_transform: bool = False,
        label: str | None = None,
        color: str | None = None,
    ) -> Axes:
        """Draw the marginal mean against a predictor, with its interval, over the data.

        Parameters
        ----------
        x : str, optional
            A column. By default, the formula's first.
        ax : Axes, optional
        by : str, optional
            Draw one curve for each of its levels; for a number, at its mean and ± 1 SD.
        at : mapping, optional
            As in `marginal_means`.
        confidence : float
        points : bool
            Whether to draw the data. Under a log or identity link, they are moved to the offset
            of the curve.
        back_transform : bool
            For a response such as `log(y)`, draw on the scale of y. The curve is then a median.
        label, color : str, optional
            For laying several fits on the same axes.
        """
        from phenokit.model.plot_effects import plot_effect

        return plot_effect(
            self._predictor, x, ax, by, at, confidence, points, back_transform, label, color
        )
