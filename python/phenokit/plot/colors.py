"""Specimens as points, coloured by a group or by a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices, as_factor, in_order_of
from phenokit.errors import InputError
from phenokit.plot.scene import Points, Scale
from phenokit.plot.style import MAIN, MUTED, PALETTE, group_styles


@dataclass(frozen=True, eq=False)
class Group:
    """The specimens that are drawn alike."""

    rows: Indices
    color: str | Scale
    marker: str = "o"
    label: str | None = None

    def points(self, coords: Floats, ids: Sequence[Any] | None) -> Points:
        """This group's rows of `coords`, smaller and paler the more rows there are."""
        size = float(np.clip(6.5 * (150 / len(coords)) ** 0.25, 2, 6.5))
        names = self.rows.tolist() if ids is None else [ids[row] for row in self.rows]
        alpha = 0.9 if len(coords) < 500 else 0.6
        return Points(coords[self.rows], self.color, size, alpha, self.marker, self.label, names)


def variable_name(values: Any) -> str | None:
    """The name of a series, for a legend."""
    name = getattr(values, "name", None)
    return None if name is None else str(name)


def _is_measurement(values: Any) -> bool:
    if values.dtype.kind not in "iuf" or hasattr(values, "categories"):
        return False
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) > len(PALETTE) or bool((distinct != np.round(distinct)).any())


def color_groups(color: Any, ids: Sequence[Any] | None, n: int) -> list[Group]:
    """Split `n` specimens by the user's `color`. Those that lack a value are grey."""
    if color is None or isinstance(color, str):
        from matplotlib.colors import is_color_like, to_hex

        if color is not None and not is_color_like(color):
            raise InputError(
                f"color={color!r} is not a colour; to colour by a variable, pass its values, "
                f"as in color=data[{color!r}]"
            )
        return [Group(np.arange(n), to_hex(color or MAIN))]
    values = in_order_of(ids, n, color, "color")
    if values.ndim == 1 and _is_measurement(values):
        known = np.isfinite(values)
        scale = Scale(values[known].astype(float), variable_name(color) or "")
        groups = [Group(np.flatnonzero(known), scale)]
    else:
        factor = as_factor(values, "color")
        known = factor.codes >= 0
        groups = [
            Group(np.flatnonzero(factor.codes == code), *style, label)
            for code, (label, style) in enumerate(zip(factor.labels, group_styles(), strict=False))
        ]
    return (
        groups if known.all() else [*groups, Group(np.flatnonzero(~known), MUTED, "X", "missing")]
    )
