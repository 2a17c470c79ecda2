"""One analysis under each of several trees, maps or imputations, and its pooled answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice, quietly
from phenokit.result import Result
from phenokit.runtime import distribute

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pooled(Result):
    """A table that was computed under each of several trees, maps or imputations.

    Attributes
    ----------
    table : DataFrame
        The means, with the uncertainty among the variants added. `se`, `lower` and `upper` widen by
        Rubin's rules. `p` is the mean P, which is that against the mixture of their nulls, and `z`
        shrinks to match; the tests of `lm` instead take the effects' spread out of the statistic.
        `among_sd` is the SD of the estimate or statistic among the variants.
    each : DataFrame
        Every variant's own table.

    Notes
    -----
    The trees must have the same tips. Each is analysed with the same draws, through any executor or
    checkpoint. Let B be the variance of an estimate among m variants. `se` is the square root of
    the mean variance plus (1 + 1/m)B. Each confidence limit widens likewise, but not beyond the
    farthest variant's. `z` is the mean Z over √(1 + (1 + 1/m)B), where B is that of Z.

    A wrong tree makes independent blocks covary, under every tree of a sample alike. So `pls` and
    `integration` also simulate 30 null data sets, each evolved on one tree and tested on others,
    and keep that P if it is the larger. With large blocks and a very uncertain tree, this removes
    most of the excess of false positives, but not all.

    References
    ----------
    Nakagawa, S. and de Villemereuil, P. (2019). A general method for simultaneously accounting for
    phylogenetic and species sampling uncertainty via Rubin's rules in comparative analysis.
    Systematic Biology 68, 632–641.
    """

    table: pd.DataFrame
    _values: Floats
    _columns: tuple[str, ...]
    _noun: str
    _description: str

    @property
    def each(self) -> pd.DataFrame:
        import pandas as pd

        frames = [pd.DataFrame(x, self.table.index, list(self._columns)) for x in self._values]
        return pd.concat(frames, keys=range(len(frames)), names=[self._noun])

    def plot(self, ax: Axes | None = None, *, by: str | None = None) -> Axes:
        """Draw one column in each variant, and pooled: by default the estimate, or else P."""
        from phenokit.resample.plot import plot_variants

        usual = [name for name in ("estimate", "p") if name in self._columns]
        by = by or [*usual, *self._columns][0]
        check_choice("by", by, self._columns)
        return plot_variants(self.table[by], self._values[..., self._columns.index(by)], ax)

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        return self.table


def _named_errors(measure: Callable[[Any], Any], variant: Any, place: str) -> Any:
    try:
        return measure(variant)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _some(
    measure: Callable[[Any], Floats], variants: Sequence[Any], noun: str, start: int, stop: int
) -> Floats:
    with quietly():
        places = range(start + 1, stop + 1)
        return np.array([_named_errors(measure, variants[i], f"{noun} {i}") for i in places])


def under_each(
    measure: Callable[[Any], Floats], variants: Sequence[Any], noun: str, first: Floats
) -> Floats:
    """`first`, which is the measure of the first variant, and that of each other, as one array.

    The others go through the executor and the checkpoint in force, so `measure` must pickle. They
    do not repeat the first's warnings.
    """
    if len(variants) == 1:
        return first[None]
    others = distribute(_some, len(variants) - 1, measure, variants, noun)
    return np.concatenate([first[None], others])


def variance_among(values: Floats) -> Floats:
    """What the variants along the first axis add to the variance of their mean's error."""
    count = len(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.var(values, axis=0) * (count + 1) / max(count - 1, 1))


def _pooled_columns(each: dict[str, Floats], confidence: float) -> dict[str, Floats]:
    pooled = {name: values.mean(axis=0) for name, values in each.items()}
    main = next((name for name in ("estimate", "statistic", "f") if name in each), None)
    if "z" in each and "p" in each:
        pooled["z"] = pooled["z"] / np.sqrt(1 + variance_among(each["z"]))
    if main is None:
        return pooled
    among = variance_among(each[main])
    if main == "estimate" and "se" in each:
        pooled["se"] = np.sqrt(np.mean(each["se"] ** 2, axis=0) + among)
    if main == "estimate" and "lower" in each and "upper" in each:
        widening = among * NormalDist().inv_cdf((1 + confidence) / 2) ** 2
        for name, sign, keep in (("lower", -1, np.fmax), ("upper", 1, np.fmin)):
            margin = np.sqrt(np.mean((each[name] - each[main]) ** 2, axis=0) + widening)
            # No limit lies beyond all the variants' own, and so none beyond a parameter's range.
            farthest = sign * np.max(sign * each[name], axis=0)
            pooled[name] = keep(pooled[main] + sign * margin, farthest)
    return pooled | {"among_sd": np.sqrt(among * len(each[main]) / (len(each[main]) + 1))}


def _as_table(found: Any) -> pd.DataFrame:
    import pandas as pd

    if isinstance(found, Result):
        found = found._pooling_table()
    elif isinstance(found, int | float | np.number):
        found = pd.Series({"value": found})
    if isinstance(found, pd.Series):
        found = found.to_frame("estimate")
    if not isinstance(found, pd.DataFrame) or (table := found.select_dtypes("number")).empty:
        raise InputError(
            "the analysis must give a number, a series or a frame of numbers, or a result with "
            "such a table"
        )
    return table


def _like(
    analysis: Callable[[Any], Any], index: pd.Index, columns: pd.Index, variant: Any
) -> Floats:
    table = _as_table(analysis(variant))
    if not (table.index.equals(index) and table.columns.equals(columns)):
        alike = set(table.index) == set(index) and set(table.columns) == set(columns)
        if not alike or not index.is_unique:
            raise InputError(
                "its table has other rows or columns than the first, so cannot be pooled"
            )
        table = table.loc[index, columns]
    return table.to_numpy(np.float64)


def pool(
    analysis: Callable[[Any], Any],
    variants: Sequence[Any],
    noun: str,
    confidence: float = 0.95,
    heading: str | None = None,
) -> Pooled:
    """Run an analysis on each variant, which `noun` names, and pool its tables.

    `confidence` is that of any limits in them. The heading is by default the first result's.
    """
    found = analysis(variants[0])
    first = _as_table(found)
    measure = partial(_like, analysis, first.index, first.columns)
    values = under_each(measure, variants, noun, first.to_numpy(np.float64))
    pooled = pooled_from(found, values, noun, confidence, heading)
    # Some tests err alike under every wrong tree, and know how to allow for that.
    revise = getattr(found, "_revised_for_trees", None) if noun == "tree" else None
    return pooled if revise is None else revise(pooled, variants)


def pooled_from(
    found: Any, values: Floats, noun: str, confidence: float = 0.95, heading: str | None = None
) -> Pooled:
    """As `pool`, from what the first variant gave and the values of every variant's table."""
    import pandas as pd

    first, count = _as_table(found), len(values)
    columns = tuple(map(str, first.columns))
    with np.errstate(invalid="ignore"):
        each = dict(zip(columns, np.moveaxis(values, 2, 0), strict=True))
        table = pd.DataFrame(_pooled_columns(each, confidence), first.index)
    settings = dict(found.settings) if isinstance(found, Result) else {}
    lines = [f"Pooled over {count} {noun}{'s' * (count > 1)}"]
    if heading is not None:
        lines.insert(0, heading)
    elif isinstance(found, Result):
        lines = [f"{lines[0]}; the table has their means, and the first gave:", found._heading()]
    if isinstance(transform := settings.get("transform"), tuple):
        settings["transform"] = transform[0]
    return Pooled(
        table=table,
        _values=values,
        _columns=columns,
        _noun=noun,
        _description="\n".join(lines),
        settings=settings | {"pooled": noun, "variants": count},
    )
