"""What setting a trait, or selecting on it, does to the others."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing
from phenokit.network.sample import Sample
from phenokit.network.settings import Marks
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Intervention(Result):
    """The predicted means of a network's traits after an intervention or a selection.

    Attributes
    ----------
    table : DataFrame
        One row a trait: its mean `before` and `after`, the `change` with its `se`, and whether it
        is `determined`. If it is not, those are NaN, and the `lowest` and `highest` change span
        the directions that the data leave open.
    open_edges : tuple of (str, str)
        The undirected edges on which the answers depend. Settle them with `required=`.

    Notes
    -----
    For a single network, the span covers its equivalent graphs. For an averaged one, each
    undirected edge may point either way that makes no cycle. Beyond 4,096 such choices the span
    comes from a sample of them, and the result says so. Selection regresses every trait on the
    selected ones, so it needs no directions.

    References
    ----------
    Maathuis, M. H., Kalisch, M. and Bühlmann, P. (2009). Estimating high-dimensional intervention
    effects from observational data. Annals of Statistics 37, 3133-3164.
    """

    table: pd.DataFrame
    open_edges: tuple[tuple[str, str], ...]
    _spreads: Floats

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The traits whose response depends on a direction that the data leave open."""
        return tuple(self.table.index[~self.table["determined"]])

    def plot(self, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
        """Each trait's change in standard deviations, with its interval or its range."""
        from phenokit.network.plot import plot_intervention

        table = self.table[["change", "se", "lowest", "highest"]].div(self._spreads, axis=0)
        return plot_intervention(table, list(self.settings["values"]), confidence, ax)

    def _heading(self) -> str:
        verb, link = ("Setting", "to") if self.settings["how"] == "set" else ("Selecting", "at")
        values = ", ".join(f"{k} {link} {x:.5g}" for k, x in self.settings["values"].items())
        lines = [f"{verb} {values}"]
        if self.undetermined:
            edges = [f"{a} — {b}" for a, b in self.open_edges]
            lines.append(
                f"The effect on {listing(self.undetermined)} is undetermined: the data leave the "
                f"direction of {listing(edges)} open. Settle what you know with required=."
            )
        if not self.settings["complete"]:
            lines.append("The ranges come from a sample of the possible directions.")
        return "\n".join(lines)

    def _summary(self) -> pd.DataFrame:
        ranges = [] if self.undetermined else ["lowest", "highest", "determined"]
        return self.table.drop(columns=ranges)


def _targets(sample: Sample, traits: Any, value: float | None) -> tuple[Indices, Floats]:
    if not hasattr(traits, "items"):
        own = sample.means[sample.position(traits)] + 1 if value is None else value
        traits, value = {traits: own}, None
    if value is not None or not len(traits):
        raise InputError('give one trait and its value, or a dict such as {"height": 120}')
    for name, own in traits.items():
        if not (isinstance(own, Real) and math.isfinite(own)):
            raise InputError(f"the value of {name!r} must be a finite number; got {own!r}")
    values = {sample.position(name): float(own) for name, own in traits.items()}
    return np.array(list(values)), np.array(list(values.values()))


def _open_edges(pattern: Marks, targets: Indices, equivalent: bool) -> Indices:
    """The undirected edges at the targets; or anywhere downstream, if nothing ties directions."""
    reached = np.isin(np.arange(len(pattern)), targets)
    while not equivalent and (further := pattern[reached].any(axis=0) & ~reached).any():
        reached |= further
    return np.argwhere(np.triu(pattern & pattern.T & (reached | reached[:, None])))


def _selection(sample: Sample, targets: Indices, shifts: Floats) -> tuple[Floats, Floats]:
    """Each trait's change and its standard error, from its regression on the targets."""
    sample.check_predictors(len(targets))
    unit = np.outer(sample.spreads[targets], sample.spreads[targets])
    products = sample.scatter[:, targets]
    inverse = linalg.inverse(products[targets] / unit) / unit
    slopes = products @ inverse
    left = np.maximum(sample.scatter.diagonal() - (slopes * products).sum(axis=1), 0)
    errors = np.sqrt(left / (sample.rows - len(targets) - 1) * (shifts @ inverse @ shifts))
    changes = slopes @ shifts
    changes[targets], errors[targets] = shifts, 0
    return changes, errors


def intervene(
    sample: Sample,
    dag: Marks,
    pattern: Marks,
    equivalent: bool,
    traits: str | Mapping[str, float],
    value: float | None,
    how: str,
) -> Intervention:
    import pandas as pd

    check_choice("how", how, ("set", "select"))
    targets, values = _targets(sample, traits, value)
    shifts, complete = values - sample.means[targets], True
    if how == "set":
        sample.check_predictors(dag.sum(axis=0).max())
        moves = list(zip(targets.tolist(), shifts.tolist(), strict=True))
        lowest, highest, complete = _core.network_effects(
            sample.scatter, pattern, equivalent, moves
        )
        errors = _core.network_effect_errors(sample.scatter, sample.rows, dag, moves)
    else:
        lowest, errors = _selection(sample, targets, shifts)
        highest = lowest
    if sample.uncertainty:

        def changes(scatter: Floats) -> Floats:
            if how == "set":
                return _core.network_effects(scatter, dag, False, moves)[0]
            return _selection(replace(sample, scatter=scatter), targets, shifts)[0]

        errors = sample.uncertainty.standard_errors(changes)
    spreads, shown = sample.spreads, sample.shown
    rounding = 1e-8 * spreads * np.abs(shifts / spreads[targets]).max()
    determined = highest - lowest <= rounding
    change = np.where(determined, lowest, np.nan)
    columns = {
        "before": sample.means,
        "after": sample.means + change,
        "change": change,
        "se": np.where(change == 0, 0, np.where(determined, errors, np.nan)),
        "lowest": lowest,
        "highest": highest,
        "determined": determined,
    }
    names = sample.names
    blamed: Any = [] if determined.all() else _open_edges(pattern, targets, equivalent)
    given = dict(zip((names[i] for i in targets), values.tolist(), strict=True))
    index = pd.Index([names[i] for i in shown.tolist()], name="trait")
    return Intervention(
        pd.DataFrame({name: own[shown] for name, own in columns.items()}, index, copy=False),
        tuple(sorted((min(names[a], names[b]), max(names[a], names[b])) for a, b in blamed)),
        spreads[shown],
        settings={"how": how, "values": given, "complete": complete},
    )
