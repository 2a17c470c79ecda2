"""Phenotypic records, each tied to its line of the relationship matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phenokit.data import Dataset, Floats, Ids, Indices, as_dataset, check_finite
from phenokit.data.ids import as_ids, id_text
from phenokit.data.variables import column_labels
from phenokit.errors import InputError, listing, warn
from phenokit.formula import Design, Formula, parse_formula
from phenokit.formula.frame import describe_dropped, dot_columns, is_missing
from phenokit.formula.syntax import Name
from phenokit.formula.transforms import Evaluator, columns_used
from phenokit.genomics.kinship import Kinship

MAX_TRAITS = 30
MAX_RECORDS = 20_000


def _any_missing(data: Dataset, columns: Any) -> Any:
    missing = np.zeros(len(data), bool)
    for name in columns:
        missing |= is_missing(data.array(name))
    return missing


def _responses(formula: Formula, data: Dataset) -> tuple[Floats, tuple[str, ...]]:
    """One column a trait, with NaN where it was not recorded."""
    if not formula.responses:
        raise InputError(f'the formula needs a response, as in "yield {formula.text.strip()}"')
    blocks, names = [], list[str]()
    for node in formula.responses:
        seen = (
            np.ones(len(data), bool)
            if isinstance(node, Name)
            else ~_any_missing(data, columns_used(node))
        )
        rows = data if seen.all() else data[seen]
        with np.errstate(all="ignore"):
            values = Evaluator(rows, {}).numbers(node)
        if values.ndim == 0:
            raise InputError(f"the response {node} must be a column or a matrix")
        recorded = np.where(np.isnan(values), 0, values) if isinstance(node, Name) else values
        check_finite(recorded, str(node), rows.ids)
        own = data.column_names(str(node)) or column_labels(values.shape[1:])
        alone = len(formula.responses) == 1
        names += [str(node)] if values.ndim == 1 else [x if alone else f"{node}[{x}]" for x in own]
        blocks.append(np.full((len(data), len(own)), np.nan))
        blocks[-1][seen] = values.reshape(-1, len(own))
    if len(names) > MAX_TRAITS:
        raise InputError(
            f"there are {len(names)} traits, and the limit is {MAX_TRAITS}; "
            "reduce them to factors first, with efa or cfa"
        )
    return np.hstack(blocks), tuple(names)


def _line_ids(data: Dataset, column: str | None, kinship: Kinship, used: list[str]) -> Ids | None:
    """Whatever names each row's line. A column of ids must never be passed over for positions."""
    if column is not None:
        return as_ids(data.array(column))
    if data.own_ids is not None:
        return data.own_ids
    if named := [name for name in data if name.casefold() == "id"]:
        return as_ids(data.array(named[0]))
    known, likely, unknown = set(map(id_text, kinship.ids or ())), {}, []
    for name in data:
        if known and name not in used and data.array(name).ndim == 1:
            distinct = set(map(id_text, labels := as_ids(data.array(name))))
            is_varied = 4 * len(distinct) ** 2 > min(len(known), len(data))
            if is_varied and 2 * len(distinct & known) > len(distinct):
                likely[name] = labels
            elif 2 * len(distinct) > len(data) and isinstance(labels[0], str):
                unknown.append(labels)
    texts = [name for name, labels in likely.items() if isinstance(labels[0], str)]
    if len(texts) == len(likely) == 1:
        return likely[texts[0]]
    if likely:
        raise InputError(
            f"the lines could be named in {listing(likely)}; choose the column with id="
        )
    # Names that the kinship spells otherwise must fail to match, with their near misses shown.
    return unknown[0] if unknown else data.ids


@dataclass(frozen=True, eq=False)
class Records:
    """Rows with at least one trait, in an order that does not depend on the user's."""

    formula: str
    traits: tuple[str, ...]
    values: Floats
    terms: tuple[str, ...]
    design: Floats
    kinship: Kinship
    lines: Indices
    """Each record's line in `kinship`."""
    labels: Ids | None
    """The id of each line of `kinship`."""
    data: Dataset
    rows: Indices
    """Each record's row in `data`."""
    dropped: Ids
    by_position: bool

    @classmethod
    def read(cls, text: str, table: Any, relationships: Any, column: str | None) -> Records:
        data, kinship = as_dataset(table), Kinship.of(relationships)
        formula = parse_formula(text, [name for name in dot_columns(data) if name != column])
        values, traits = _responses(formula, data)
        ids = _line_ids(data, column, kinship, formula.columns)
        lines = kinship.lines_of(ids, len(data), "data")
        recorded = ~np.isnan(values).all(axis=1)
        lost = recorded & _any_missing(data, formula.predictor_columns)
        dropped = tuple((ids or range(len(data)))[row] for row in np.flatnonzero(lost).tolist())
        rows = np.flatnonzero(recorded & ~lost)
        if not 3 <= len(rows) <= MAX_RECORDS:
            raise InputError(
                f"{len(rows):,} rows have a record and all its predictors, but a fit takes 3 to "
                f"{MAX_RECORDS:,}"
            )
        if dropped:
            warn(describe_dropped(dropped))
        design = Design.of(formula, data if len(rows) == len(data) else data[rows])
        labels = kinship.ids or ids
        records = cls(
            text,
            traits,
            values[rows],
            design.columns,
            design.matrix(),
            kinship,
            lines[rows],
            labels,
            data.snapshot(()),
            rows,
            dropped,
            ids is None or kinship.ids is None,
        )
        return records.take(np.lexsort([*records.design.T, *records.values.T, records.lines]))

    def take(self, chosen: Any) -> Records:
        fields = ("values", "design", "lines", "rows")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})
