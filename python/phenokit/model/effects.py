"""What every model with a linear predictor can be asked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import as_floats, id_text
from phenokit.errors import InputError
from phenokit.model.back_transform import BackTransform, log_response
from phenokit.model.contrasts import Adjust, Comparisons, ratio_of
from phenokit.model.inverse import STEPS, inverted
from phenokit.model.points import Grid
from phenokit.model.predictor import Predictor, Scale
from phenokit.result import Result, citation_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_PRINTED_LETTERS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Table(Result):
    """A table, under a heading that says what it holds."""

    table: pd.DataFrame
    heading: str
    _model: type = Result

    @property
    def citation(self) -> str:
        """The citation of the model that the table describes."""
        return citation_of(self._model, self.version)

    def _heading(self) -> str:
        return self.heading

    def _summary(self) -> pd.DataFrame:
        return self.table


@dataclass(frozen=True, eq=False, repr=False)
class Contrasts(Table):
    """Comparisons of marginal means, from `.contrasts()`.

    Attributes
    ----------
    table : DataFrame
        One row a contrast. The limits exclude zero exactly when `p_adjusted` is significant.
    letters : Series
        When all pairs are compared: levels that share a letter do not differ, by `p_adjusted`.
    """

    _letters: pd.Series | None = None

    @property
    def letters(self) -> pd.Series:
        if self._letters is None:
            raise InputError("letters need all pairs; leave out reference= and weights=")
        return self._letters

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each contrast with its limits, as a ratio where it is one."""
        from phenokit.model.plot_effects import plot_contrasts

        return plot_contrasts(self.table, self.settings["confidence"], ax)

    def _heading(self) -> str:
        letters = self._letters
        if letters is None or len(letters) > MAX_PRINTED_LETTERS:
            return self.heading
        sets: dict[str, list[str]] = {}
        for key, marks in letters.items():
            *within, level = map(id_text, key if isinstance(key, tuple) else (key,))
            sets.setdefault(", ".join(within), []).append(f"{level} ({marks or 'untested'})")
        shown = "; ".join(f"in {x}: " * bool(x) + ", ".join(own) for x, own in sets.items())
        return f"{self.heading}\nLevels that share a letter do not differ: {shown}"


def _method(adjust: str) -> str:
    return "not adjusted" if adjust == "none" else f"adjusted by {adjust.title()}'s method"


def as_names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _held(grid: Grid) -> str:
    fixed = [
        f"{name} = {x[0]}" if name in grid.factors else f"{name} = {x[0]:.4g}"
        for name, x in grid.values.items()
        if name not in grid.by and x.shape == (1,)
    ]
    notes = [f"Averaged over {', '.join(grid.averaged)}"] * bool(grid.averaged)
    notes += [grid.describe_nests()] * bool(grid.nests)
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
        back_transform: bool = False,
        letters: bool = False,
        adjust: Adjust = "holm",
    ) -> Table:
        """The model's mean for each level of some predictors, also called least-squares means.

        Other numeric predictors are held at their means. Other factors are averaged over their
        levels with equal weights, on the scale of the link. Random effects are zero.

        Parameters
        ----------
        by : str or list of str
            The columns whose levels, or values in `at`, make the rows.
        at : mapping, optional
            One value or several for any predictor, as `{"depth": [5, 10]}`.
        scale : {"response", "link"}
        confidence : float
            Of each interval by itself.
        back_transform : bool
            For a response such as `log(y)`, `log(y + 1)` or `sqrt(y)`, give the means on the scale
            of y. They are then medians, and after `log(y)` geometric means.
        letters : bool
            Add a column of letters, shared by the levels of the last of `by` that do not differ.
        adjust : {"holm", "tukey", "bonferroni", "none"}
            For the letters, as in `contrasts`.

        Returns
        -------
        Table
            Its `.table` has `estimate se lower upper`.

        Notes
        -----
        A factor is nested if each of its labels occurs within one level of another, or if the
        formula has it only within another, as in `care/field`. Its levels are averaged within each
        outer level, and the outer levels then have equal weights. Only combinations that occur get
        a row. An empty cell of crossed factors leaves its means NaN.

        `back_transform` undoes `log`, `log2`, `log10`, `log1p`, `sqrt`, `asin`, `logit`, powers,
        and arithmetic with constants, as in `asin(sqrt(cover/100))`. The limits are transformed,
        and `se` comes from the delta method.

        With a model of the zeros, means and figures include the zeros, while contrasts and letters
        compare only the predictor of the conditional mean.
        """
        import pandas as pd

        predictor, grid = self._predictor, self._grid(as_names(by), at)
        columns: dict[str, Any] = predictor.evaluate(grid, scale, confidence)
        heading = f"Marginal means of {predictor.label}, on the scale of the {scale}"
        settings: dict[str, Any] = {"scale": scale, "confidence": confidence}
        if back_transform:
            if scale == "link":
                raise InputError('give back_transform=True or scale="link", not both')
            back = BackTransform.of(predictor.frame, predictor.y)
            columns, settings["back_transform"] = back.columns(columns), True
            heading = f"Marginal means of {predictor.label}, transformed back to {back.label}"
        elif predictor.link == "identity" and log_response(predictor.frame.design.formula):
            heading = f"Marginal means of {predictor.label}, as logarithms"
            heading += "; back_transform=True undoes those"
        if letters:
            if not grid.by:
                raise InputError("letters compare the levels of a predictor; name one with by=")
            columns["letters"] = Comparisons.of(predictor, grid, adjust, confidence).letters()
            within = f" within {' and '.join(grid.by[:-1])}" * (len(grid.by) > 1)
            shared = f"Levels that share a letter{within} do not differ; P {_method(adjust)}"
            heading, settings["adjust"] = "\n".join([heading, shared, *predictor.caveats]), adjust
        table = pd.DataFrame(columns, grid.index).rename(columns={"fit": "estimate"})
        return Table(table, heading + _held(grid), type(self), settings=settings)

    def inverse_predict(
        self,
        mean: float | Sequence[float],
        x: str,
        *,
        at: Mapping[str, Any] | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """The value of a predictor at which the mean reaches some level, such as an LD50 or L50.

        Parameters
        ----------
        mean : float or list of float
            The levels, on the scale of the response: 0.5 for an LD50.
        x : str
            A numeric column, which may be transformed or smoothed in the formula.
        at : mapping, optional
            One value for any other predictor; the rest are as in `marginal_means`. For `x`, the
            two ends of the range to search, which is by default that of the data.
        confidence : float

        Returns
        -------
        DataFrame
            `estimate se lower upper`, one row a level. `se` is by the delta method, as in MASS's
            `dose.p`. The limits are Fieller's: the outermost places where the confidence band holds
            the level. A limit beyond the range that was searched is infinite.
        """
        import pandas as pd

        held, levels = dict(at or {}), as_floats(np.ravel(mean), "mean")
        grid = self._grid([x], held)
        if x in grid.factors or any(np.size(held[name]) > 1 for name in held if name != x):
            raise InputError("x must be a numeric column, and at= one value for any other")
        ends = as_floats(held[x] if x in held else self._predictor.frame.data.quantity(x), repr(x))
        if not np.ptp(ends) > 0:
            raise InputError(f"give a range to search, as in at={{{x!r}: [lowest, highest]}}")
        steps = np.linspace(ends.min(), ends.max(), STEPS)
        means = self.marginal_means(x, at=held | {x: steps}, confidence=confidence).table
        rows = [inverted(x, steps, means, level) for level in levels.tolist()]
        return pd.DataFrame(
            rows, pd.Index(levels, name="mean"), ["estimate", "se", "lower", "upper"]
        )

    def contrasts(
        self,
        column: str,
        *,
        by: str | Sequence[str] | None = None,
        reference: Any = None,
        weights: Mapping[str, Mapping[Any, float]] | None = None,
        at: Mapping[str, Any] | None = None,
        adjust: Adjust = "holm",
        confidence: float = 0.95,
    ) -> Contrasts:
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
        adjust : {"holm", "tukey", "bonferroni", "none"}
            How `p_adjusted` and the limits allow for the number of contrasts, within each level
            of `by`.
        confidence : float

        Returns
        -------
        Contrasts
            Its `.table` has `estimate se lower upper statistic p p_adjusted`; and the ratio or
            odds ratio under a log or logit link, or for a response such as `log(y)`.

        Notes
        -----
        With "tukey" (from the studentised range, for all pairs only) and "bonferroni", the limits
        hold for the whole set at once. With "none", each holds by itself. With "holm" they are
        Bonferroni's, except that a contrast which only a later step of Holm's method rejects has
        that step's error rate. The whole set can then cover less often than each contrast does.

        After `log(y + 1)`, the ratios are ratios of y + 1.

        Under separation, as when a group has only zeros, a mean, contrast or prediction can be
        infinite on the scale of the link. It then has no `se`. One that could be anything, such as
        the difference of two such groups, is NaN. The P value and the one finite limit come from
        refitting with the quantity held fixed, and `statistic` is the t or z that has this P. The
        likelihood ratio is read as a two-sided mid-P, so n Poisson zeros put the mean below 3 / n
        with 95% confidence. That is wider than the profile limit of `confint`, 1.92 / n.

        Each such limit takes about 15 refits. Beyond 40 to 400 of them in a call, depending on the
        size of the model, and for an average over a very large factor, there is a warning, P is NaN
        and the limits are infinite. `gam` treats its parametric terms in this way, but not its
        smooths or its model of the zeros.
        """
        import pandas as pd

        predictor, grid = self._predictor, self._grid([*as_names(by), column], at)
        found = Comparisons.of(predictor, grid, adjust, confidence, reference, weights)
        scale = "" if predictor.link == "identity" else f", on the {predictor.link} scale"
        lines = [f"Contrasts of {predictor.label}{scale}; P and limits {_method(adjust)}"]
        if not scale and (logged := log_response(predictor.frame.design.formula)):
            lines.append(f"Ratios are of the geometric means of {logged[1]}")
        pairs = reference is None and weights is None
        return Contrasts(
            found.table(ratio_of(predictor)),
            "\n".join([*lines, *predictor.caveats]) + _held(grid),
            type(self),
            pd.Series(found.letters(), grid.index, name="letters") if pairs else None,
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
        log: Literal["x", "y", "xy"] | None = None,
        letters: bool = False,
        adjust: Adjust = "holm",
        label: str | None = None,
        color: str | None = None,
    ) -> Axes:
        """Draw the marginal mean against a predictor, with its interval, over the data.

        An ordinal response is drawn as its mean score, on an axis of its categories.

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
            Whether to draw the data. Under a log or identity link, they are rescaled to the offset
            of the curve, which `at={"effort": 1}` sets. More than 300 points are drawn in a tint of
            their curve's colour.
        back_transform : bool
            For a response such as `log(y)`, draw on the scale of y. The curve is then a median.
        log : {"x", "y", "xy"}, optional
            The axes to make logarithmic. Responses of zero are drawn as triangles at the foot.
        letters : bool
            Over each level of a factor, write letters that it shares with those that do not
            differ from it, within its level of `by`.
        adjust : {"holm", "tukey", "bonferroni", "none"}
            For the letters, as in `contrasts`.
        label, color : str, optional
            For laying several fits on the same axes.
        """
        from phenokit.model.plot_effects import Curves, plot_effect

        tests = adjust if letters else None
        curves = Curves.of(self._predictor, x, by, at, confidence, back_transform, log, tests)
        return plot_effect(curves, ax, points, label, color)
