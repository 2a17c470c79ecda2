"""The individuals of a scan: their traits, covariates, markers and relationships."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Dataset, Floats, Ids, Indices, as_dataset, canonical_order
from phenokit.errors import InputError, listing, warn
from phenokit.formula import (
    Design,
    describe_dropped,
    dot_columns,
    incomplete_rows,
    learnt_from,
    parse_formula,
)
from phenokit.genomics import Kinship, Markers, Matching, Variables, as_aligned, read_responses
from phenokit.shape import drawn_links

LEAST_CONTRASTS = 6
NEGLIGIBLE = 1e-6
"""A principal component with less of the first one's standard deviation is rounding."""


def _check_one_order(to_markers: Matching, to_kinship: Matching, rows: Indices) -> None:
    """What has no ids goes by position, and so the other two must be in the same order."""
    lacking = {
        "data": not to_markers.has_ids,
        "markers": to_markers.kinship.ids is None,
        "kinship": to_kinship.kinship.ids is None,
    }
    in_kinship = np.argsort(to_kinship.kinship.shown)[to_kinship.lines[rows]]
    if any(lacking.values()) and not np.array_equal(to_markers.lines[rows], in_kinship):
        name = max(lacking, key=lacking.__getitem__)
        first, second = (other for other in lacking if other != name)
        raise InputError(
            f"{first} and {second} list the lines in different orders, and the rows of {name} "
            "could follow either; label them" + ", with ids=" * (name == "markers")
        )


def _components(residuals: Floats, sizes: Floats, is_shape: bool) -> tuple[Floats, Floats]:
    """The scores, and the change of the traits for a unit of each. Traits other than coordinates
    are first standardised, so that their units do not matter."""
    spreads = np.sqrt(np.mean(residuals**2, axis=0))
    varies = spreads > 1e-11 * sizes
    if not varies.any():
        raise InputError(
            "the response is constant, or the covariates determine it; there is nothing to scan"
        )
    units = np.where(varies, spreads.max() if is_shape else spreads, 0)
    left, lengths, right = linalg.svd(residuals / np.where(varies, units, np.inf))
    kept = lengths > NEGLIGIBLE * lengths[0]
    return (left * lengths)[:, kept], right[:, kept].T * units


@dataclass(frozen=True, eq=False)
class Sample:
    """In an order that depends on the ids alone."""

    data: Dataset
    rows: Indices
    """Each individual's in `data`."""
    dropped: Ids
    markers: Markers
    kinship: Kinship | None
    lines: Indices
    """Each individual's in `kinship`."""
    fixed: Floats
    """Orthonormal columns that span the constant, the covariates and any given markers."""
    scores: Floats
    """The residuals' principal components."""
    axes: Floats
    variables: Variables
    mean: Floats
    links: Indices | None

    @property
    def contrasts(self) -> int:
        return len(self.rows) - self.fixed.shape[1]

    @classmethod
    def read(
        cls,
        text: str,
        table: Any,
        markers: Markers,
        kinship: Kinship | None,
        column: str | None,
        given: Floats,
    ) -> Sample:
        """`given` has the counts of the markers that are covariates, one row a line."""
        data = as_dataset(table)
        formula = parse_formula(text, [x for x in dot_columns(data) if x != column], data=data)
        values, names, shape = as_aligned(*read_responses(formula, data))
        recorded = ~np.isnan(values).all(axis=1)
        lines = Kinship.of_markers(markers.ids, markers.lines)
        matching = Matching.of(table, data, lines, column, formula.columns, recorded)
        given = given[matching.lines]
        lost = np.isnan(values).any(axis=1) | np.isnan(given).any(axis=1)
        lost = recorded & (lost | incomplete_rows(formula.right_side, data))
        rows = np.flatnonzero(recorded & ~lost)
        related = matching
        if kinship is not None:
            related = Matching.of(table, data, kinship, column, formula.columns, recorded)
            _check_one_order(matching, related, rows)
        labels = matching.labels if matching.has_ids else None

        def ids_of(own: Indices) -> Ids:
            return tuple(labels[matching.lines[row]] if labels else row for row in own.tolist())

        copies = np.bincount(matching.lines[rows], minlength=markers.lines)
        if (repeated := rows[copies[matching.lines[rows]] > 1]).size:
            raise InputError(
                f"the lines {listing(dict.fromkeys(ids_of(repeated)))} have several rows, which "
                "would count as independent; average each line's records"
            )
        if dropped := ids_of(np.flatnonzero(lost)):
            warn(describe_dropped(dropped))
        rows = rows[canonical_order(ids_of(rows), len(rows))]
        if len(rows) <= LEAST_CONTRASTS:
            raise InputError(
                f"only {len(rows)} individuals have all the traits and covariates; fill in the "
                "gaps, or scan fewer traits"
            )
        design = Design.of(learnt_from(formula, data), own := data[rows])
        covariates = np.hstack([design.matrix(), given[rows]])
        fixed = _core.span(np.vstack([np.ones(len(rows)), covariates.T]))[0].T
        if len(rows) - fixed.shape[1] < LEAST_CONTRASTS:
            raise InputError(
                f"{fixed.shape[1]} fixed effects leave too little of {len(rows)} individuals; drop "
                "some terms"
            )
        variables = Variables(names, shape or (1,))
        y = values[rows] - design.offset(own)[:, None]
        centred = y - y.mean(axis=0)
        residuals = centred - linalg.product(fixed, linalg.product(fixed.T, centred))
        source = table.get(str(formula.responses[0])) if isinstance(table, Mapping) else table
        has_links = variables.is_shape and not hasattr(source, "columns")
        return cls(
            data,
            rows,
            dropped,
            markers.of_lines(matching.lines[rows]),
            kinship,
            related.lines[rows],
            fixed,
            *_components(residuals, np.abs(y).max(axis=0), variables.is_shape),
            variables,
            values[rows].mean(axis=0).reshape(variables.shape),
            drawn_links(source) if has_links else None,
        )
