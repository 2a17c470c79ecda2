"""The markers' names, and their places on the chromosomes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import (
    Factor,
    Floats,
    Indices,
    as_factor,
    as_floats,
    as_ids,
    columns_of,
    id_text,
    id_texts,
    index_ids,
    is_frame,
    match_ids,
)
from phenokit.errors import InputError, listing, unknown
from phenokit.genomics import Markers

if TYPE_CHECKING:
    import pandas as pd

# The first of each that a map has is taken.
SPELLINGS = {
    "marker": (
        "marker",
        "markerid",
        "markername",
        "snp",
        "snpid",
        "snpname",
        "rs",
        "rsid",
        "rs#",
        "locus",
        "id",
        "name",
    ),
    "chromosome": ("chromosome", "chr", "chrom", "#chrom", "scaffold", "contig", "lg"),
    "position": ("position", "pos", "bp", "ps", "mb", "cm"),
}


def find_markers(names: pd.Index, wanted: Any) -> Indices:
    """The places of one marker or several. Those without names go by their numbers."""
    wanted = [wanted] if np.isscalar(wanted) else list(wanted)
    labels: Any = np.fromiter(wanted, object)
    places = names.get_indexer(labels)
    if (places < 0).any():
        texts = id_texts(names)
        known = dict(zip(texts, range(len(texts)), strict=True))
        if absent := [x for x in map(id_text, wanted) if x not in known]:
            raise unknown("marker", absent[0], texts)
        places = np.array([known[id_text(x)] for x in wanted])
    return places.astype(np.int64)


def _distinct(names: Any) -> pd.Index:
    """A name that repeats, as PLINK's "." does, gets the marker's number."""
    import pandas as pd

    index = pd.Index(names, name="marker", tupleize_cols=False)
    if index.is_unique:
        return index
    repeats = zip(names, index.duplicated(keep=False), strict=True)
    return pd.Index([f"{x}#{i}" if own else x for i, (x, own) in enumerate(repeats)], name="marker")


def _map_columns(table: Any) -> dict[str, Any]:
    if not (is_frame(table) or isinstance(table, Mapping)):
        raise InputError("map must be a table with the columns marker, chromosome and position")
    columns = dict(table) if isinstance(table, Mapping) else columns_of(table)
    spelt = {
        re.sub(r"[\s._]", "", str(name).casefold()): np.asarray(own)
        for name, own in columns.items()
    }
    found: dict[str, Any] = {
        role: next((spelt[name] for name in names if name in spelt), None)
        for role, names in SPELLINGS.items()
    }
    if lacking := [role for role in ("chromosome", "position") if found[role] is None]:
        raise InputError(
            f"map has no column {listing(lacking)}, but {listing(list(columns))}; rename it"
        )
    if found["marker"] is None and is_frame(table):
        found["marker"] = index_ids(table)
    return found


@dataclass(frozen=True, eq=False)
class Genome:
    names: pd.Index
    chromosomes: Factor | None = None
    positions: Floats | None = None
    alleles: Factor | None = None

    @classmethod
    def of(cls, source: Markers, table: Any) -> Genome:
        if not len(source.names):
            raise InputError("there are no markers; they are the columns, with one row a line")
        alleles = source.file and source.file[0].alleles[source.file[1]]
        if table is None and source.file:
            files, kept = source.file
            return cls(
                _distinct(source.names), files.chromosomes[kept], files.positions[kept], alleles
            )
        if table is None:
            return cls(_distinct(source.names))
        columns, names = _map_columns(table), source.names
        rows, count = np.arange(len(columns["position"])), len(names)
        is_named = not isinstance(names, range) and list(names) != list(range(count))
        if is_named and columns["marker"] is None:
            raise InputError("map does not name its markers; give it a column 'marker'")
        if is_named:
            remedy = "Add those markers to the map, or drop them."
            rows = match_ids(names, as_ids(columns["marker"]), ("markers", "map"), remedy=remedy)
        elif len(rows) != count:
            raise InputError(
                f"map has {len(rows):,} rows, but there are {count:,} markers; name both, so that "
                "they can be matched"
            )
        elif columns["marker"] is not None:
            names = as_ids(columns["marker"])
        chromosomes = as_factor(columns["chromosome"][rows], "the map's chromosomes")
        positions = as_floats(columns["position"][rows], "the map's positions")
        if (lost := np.flatnonzero((chromosomes.codes < 0) | ~np.isfinite(positions))).size:
            unplaced = listing([names[i] for i in lost.tolist()])
            raise InputError(
                f"map has no place for {unplaced}; drop those markers, or "
                "give them a chromosome of their own, such as 0"
            )
        return cls(_distinct(names), chromosomes, positions, alleles)

    def on_each_chromosome(self, markers: Indices) -> list[Indices]:
        if self.chromosomes is None:
            return [markers]
        markers = markers[np.argsort(self.chromosomes.codes[markers], kind="stable")]
        return np.split(markers, np.flatnonzero(np.diff(self.chromosomes.codes[markers])) + 1)

    def columns(self, markers: Indices) -> dict[str, Any]:
        """What a table shows of these markers. Chromosomes are in their natural order."""
        import pandas as pd

        def labelled(factor: Factor) -> Any:
            own = pd.Categorical.from_codes(factor.codes[markers], pd.Index(factor.labels))
            return own.reorder_categories(sorted(factor.labels, key=_natural))

        found = {"chromosome": self.chromosomes, "position": self.positions, "allele": self.alleles}
        return {
            name: labelled(own) if isinstance(own, Factor) else own[markers]
            for name, own in found.items()
            if own is not None
        }


def _natural(label: str) -> list[Any]:
    """So that 2 comes before 10, and both before X."""
    parts = re.split(r"(\d+)", label)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]
