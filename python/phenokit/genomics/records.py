"""Phenotypic records, each tied to its line of the relationship matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core
from phenokit.data import (
    Dataset,
    Floats,
    Ids,
    Indices,
    as_dataset,
    as_ids,
    check_finite,
    check_not_singular,
    column_labels,
    id_column,
    id_text,
)
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.formula import (
    Design,
    Evaluator,
    Formula,
    Name,
    describe_dropped,
    dot_columns,
    incomplete_rows,
    is_missing,
    learnt_from,
    parse_formula,
)
from phenokit.genomics.kinship import Kinship
from phenokit.genomics.parameters import Parameters

MAX_TRAITS = 30
MAX_RECORDS = 20_000


def _responses(formula: Formula, data: Dataset) -> tuple[Floats, tuple[str, ...]]:
    """One column a trait, with NaN where it was not recorded."""
    if not formula.responses:
        raise InputError(f'the formula needs a response, as in "yield {formula.text.strip()}"')
    blocks, names = [], list[str]()
    for node in formula.responses:
        seen = (
            np.ones(len(data), bool) if isinstance(node, Name) else ~incomplete_rows([node], data)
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


def _column_of_lines(data: Dataset, known: set[str], used: list[str]) -> Ids | None:
    """The column that names these lines, or that seems meant to."""
    most, remedy = min(len(known), len(data)), "choose the column with id="
    arrays = ((name, data.array(name)) for name in data if name not in used)
    columns = {name: as_ids(x) for name, x in arrays if x.ndim == 1}
    columns = {name: x for name, x in columns.items() if 4 * len(set(x)) ** 2 > most}
    if (name := id_column(columns, known, "lines", remedy, sole=True)) is None:
        # Names that the kinship spells otherwise must fail to match.
        return next((x for x in columns.values() if _is_text(x) and 2 * len(set(x)) > most), None)
    if not _is_text(columns[name]):
        raise InputError(f"the lines could be named in {name!r}; {remedy}")
    return columns[name]


def _is_text(labels: Ids) -> bool:
    return any(isinstance(label, str) for label in labels)


def _line_ids(
    data: Dataset, column: str | None, kinship: Kinship, used: list[str]
) -> tuple[Ids | None, Kinship]:
    """Whatever names each row's line. A column of ids must never be passed over for positions."""
    ids = data.own_ids if column is None else as_ids(data.array(column))
    if ids is None and (named := [name for name in data if name.casefold() == "id"]):
        ids = as_ids(data.array(named[0]))
    if ids is None and kinship.ids is not None:
        ids = _column_of_lines(data, set(map(id_text, kinship.ids)), used)
    if ids is not None:
        return ids, kinship.numbered_for(ids, insist=column is not None)
    if data.ids is not None:
        kinship.check_row_numbers(data.ids, "data")
    return data.ids, kinship


def _lines(kinship: Kinship, ids: Ids | None, recorded: Any) -> Indices:
    """Each row's line, or -1 for a sheet's empty row, which has neither an id nor a record."""
    if ids is None or kinship.ids is None or recorded.all():
        return kinship.lines_of(ids, len(recorded), "data")
    rows = np.flatnonzero(recorded | np.logical_not(is_missing(np.fromiter(ids, object))))
    lines = np.full(len(ids), -1)
    lines[rows] = kinship.lines_of(tuple(ids[row] for row in rows.tolist()), len(rows), "data")
    return lines


def repeated_traits(lines: Indices, values: Floats) -> NDArray[np.bool_]:
    """Whether some line has several records of each trait."""
    return np.array([np.bincount(lines[~np.isnan(own)]).max(initial=0) > 1 for own in values.T])


@dataclass(frozen=True, eq=False)
class Records:
    """Rows with at least one trait, in an order that does not depend on the user's."""

    formula: str
    traits: tuple[str, ...]
    values: Floats
    """Less the formula's offset."""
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
    """Whether just one side had ids, so that they could not be used."""
    permanent: bool

    @classmethod
    def read(
        cls, text: str, table: Any, relationships: Any, column: str | None, permanent: bool | None
    ) -> Records:
        check_choice("permanent", permanent, (None, True, False))
        data, kinship = as_dataset(table), Kinship.of(relationships)
        formula = parse_formula(
            text, [name for name in dot_columns(data) if name != column], random=True, data=data
        )
        if formula.random:
            raise InputError(
                f"remove {formula.random[0]} from the formula: the lines' random effect comes from "
                "kinship, and any other effect must be fixed"
            )
        values, traits = _responses(formula, data)
        ids, kinship = _line_ids(data, column, kinship, formula.columns)
        kinship.refuse_lost_ids(table, ids, "data")
        recorded = ~np.isnan(values).all(axis=1)
        lines = _lines(kinship, ids, recorded)
        lost = recorded & incomplete_rows(formula.right_side, data)
        dropped = tuple((ids or range(len(data)))[row] for row in np.flatnonzero(lost).tolist())
        rows = np.flatnonzero(recorded & ~lost)
        if not 3 <= len(rows) <= MAX_RECORDS:
            raise InputError(
                f"{len(rows):,} rows have a record and all its predictors, but a fit takes 3 to "
                f"{MAX_RECORDS:,}"
            )
        if dropped:
            warn(describe_dropped(dropped))
        fitted = data if len(rows) == len(data) else data[rows]
        design = Design.of(formula if fitted is data else learnt_from(formula, data), fitted)
        labels = kinship.ids or ids
        repeats = bool(repeated_traits(lines[rows], values[rows]).any())
        if permanent and not repeats:
            raise InputError(
                "no line has two records of a trait, so a permanent effect cannot be told from the "
                "residual; drop permanent="
            )
        records = cls(
            text,
            traits,
            values[rows] - design.offset(fitted)[:, None],
            design.columns,
            design.matrix(),
            kinship,
            lines[rows],
            labels,
            data.snapshot(()),
            rows,
            dropped,
            (ids is None) != (kinship.ids is None),
            repeats if permanent is None else bool(permanent),
        )
        records = records.take(np.lexsort([*records.design.T, *records.values.T, records.lines]))
        records._check_columns()
        if records.permanent:
            records._check_not_copies()
        return records

    @property
    def parameters(self) -> Parameters:
        diagonal = float(np.diag(self.kinship.matrix)[self.lines].mean())
        return Parameters(self.traits, self.permanent, diagonal or 1.0)

    def _check_columns(self) -> None:
        """Refuse a fixed effect, or a trait, that the others determine."""
        span, kept = _core.span(self.design.T)
        if aliased := [term for j, term in enumerate(self.terms) if j not in kept]:
            raise InputError(
                f"the records do not determine the effect of {listing(aliased)}; merge that level "
                "with another, or remove the term"
            )
        complete = ~np.isnan(self.values).any(axis=1)
        values = self.values[complete]
        if values.shape[1] > 1 and len(values) > values.shape[1] + len(kept):
            span = span if complete.all() else _core.span(self.design[complete].T)[0]
            residuals = values - span.T @ (span @ values)
            if (np.abs(residuals).max(axis=0) > 1e-12 * np.abs(values).max(axis=0)).all():
                check_not_singular(residuals.T @ residuals, self.traits)

    def _check_not_copies(self) -> None:
        for trait, values in zip(self.traits, self.values.T, strict=True):
            seen = ~np.isnan(values)
            steps, within = np.diff(values[seen]), np.diff(self.lines[seen]) == 0
            if within.any() and steps.any() and not steps[within].any():
                raise InputError(
                    f"each line's records of {trait!r} are identical, so they are copies and not "
                    "replicates; keep one of them for each line, and leave the others missing"
                )

    def take(self, chosen: Any) -> Records:
        fields = ("values", "design", "lines", "rows")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})
