"""PLINK's binary files: who is in them, and which markers are autosomal."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from phenokit.data import Factor, Floats, Ids, Indices, as_factor, id_text
from phenokit.errors import InputError, listing, unknown

SUFFIXES = (".bed", ".bim", ".fam")
# XY, the pseudoautosomal region, is diploid in both sexes and counts, as in PLINK.
NOT_AUTOSOMES = frozenset({"X", "Y", "MT", "Z", "W"})
# PLINK writes X, Y, XY and MT as the four numbers after the autosomes, by default the human 22.
HUMAN, HUMAN_OTHERS = 22, {"23", "24", "26"}
CATTLE, DOG, MOST_NUMBERED = 29, 38, 99
SAMPLED_MARKERS = 500
LEAST_EXPECTED = 30


def _chromosome(code: Any) -> str:
    text = re.sub(r"^(CHR)?0*(?=.)", "", id_text(code).upper())
    return "MT" if text in ("M", "MITO") else text


def _columns(path: Path, wanted: tuple[int, ...], widths: tuple[int, ...]) -> list[list[str]]:
    """Some fields of each line. Quotes and `#` within a line are text."""
    columns: list[list[str]] = [[] for _ in wanted]
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if len(fields := line.split()) not in widths:  # An id may hold a space.
                    fields = line.strip().split("\t" if "\t" in line else " ")
                if line.isspace() or fields[0].upper() in ("#FID", "#CHROM"):
                    continue
                if len(fields) in widths:
                    for column, position in zip(columns, wanted, strict=True):
                        column.append(fields[position])
                elif not line.startswith("#"):
                    raise InputError(
                        f"{path}, line {number}: expected 6 fields, found {len(line.split())}; "
                        "write the files again with plink --make-bed"
                    )
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}; save it as UTF-8 text") from None
    return columns


def chromosome_factor(codes: Sequence[str]) -> Factor:
    """With `chr01` and `1` as one level."""
    spelt = as_factor(np.array(codes, object), "chromosomes")
    return as_factor(np.array([*map(_chromosome, spelt.labels)], object), "chromosomes")[
        spelt.codes
    ]


@dataclass(frozen=True, eq=False)
class MarkerFile(ABC):
    """Genotypes that come with their map."""

    path: Path
    ids: Ids
    names: list[str]
    chromosomes: Factor
    positions: Floats
    """Negative for the markers that PLINK passes over."""
    alleles: Factor
    """Those that are counted."""

    @abstractmethod
    def counts(self, markers: Indices) -> Any:
        """One row a line, with NaN for a missing call."""

    def _numbered_others(self) -> set[str]:
        return set()

    def markers_on(self, chromosomes: Sequence[Any] | None) -> Indices:
        """The markers of some chromosomes, or else of the autosomes."""
        present = self.chromosomes.labels
        if chromosomes is None:
            chosen = set(present) - NOT_AUTOSOMES - self._numbered_others()
            if present and not chosen:
                raise InputError(
                    f"{self.path} has no autosomal markers; to count those on {listing(present)}, "
                    "give them as chromosomes="
                )
        else:
            given = [chromosomes] if np.isscalar(chromosomes) else chromosomes
            chosen = set(map(_chromosome, given))
            absent = sorted(chosen - set(present))
            # A range of numbers may well include a chromosome without markers.
            if absent and (len(absent) == len(chosen) or not "".join(absent).isdecimal()):
                raise unknown("chromosome", absent[-1], present)
        return self._on(chosen)

    def _on(self, chosen: set[str]) -> Indices:
        wanted = np.array([label in chosen for label in self.chromosomes.labels], bool)
        return np.flatnonzero(wanted[self.chromosomes.codes] & ~(self.positions < 0))


@dataclass(frozen=True, eq=False)
class Plink(MarkerFile):
    sexes: Any

    @classmethod
    def open(cls, given: Path) -> Plink:
        import pandas as pd

        stem = given.with_suffix("") if given.suffix in SUFFIXES else given
        bed, bim, fam = paths = [Path(f"{stem}{suffix}") for suffix in SUFFIXES]
        if absent := [str(path) for path in paths if not path.is_file()]:
            raise InputError(
                f"PLINK markers need a .bed, a .bim and a .fam, but there is no {listing(absent)}; "
                "the name of a VCF must end in .vcf or .vcf.gz, and for a table of counts, pass "
                "read_table(path)"
            )
        families, ids, sexes = _columns(fam, (0, 1, 4), (6,))
        codes, names, places, letters = _columns(bim, (0, 1, -3, -2), (5, 6))
        if bed.stat().st_size != 3 + len(names) * -(-len(ids) // 4):
            raise InputError(
                f"cannot read {bed}: its size is not that of the {len(ids):,} lines of its .fam "
                f"and the {len(names):,} markers of its .bim; write the three again with "
                "plink --make-bed"
            )
        if len(set(ids)) < len(ids):
            ids = [f"{family}_{own}" for family, own in zip(families, ids, strict=True)]
        positions = pd.to_numeric(np.array(places, object), errors="coerce").astype(float)
        alleles = as_factor(np.array(letters, object), "alleles")
        return cls(
            bed, tuple(ids), names, chromosome_factor(codes), positions, alleles, np.array(sexes)
        )

    @cached_property
    def _reader(self) -> Any:
        try:
            from bed_reader import open_bed
        except ImportError as error:
            message = "PLINK files need bed-reader: pip install 'phenokit[plink]'"
            raise ImportError(message) from error
        return open_bed(self.path, len(self.ids), len(self.names), num_threads=1)

    def counts(self, markers: Indices) -> Any:
        try:
            return self._reader.read(np.s_[:, markers], dtype="float32", order="C")
        except (ValueError, OSError) as error:
            raise InputError(
                f"cannot read {self.path}: {error}; write it again with plink --make-bed"
            ) from None

    def _heterozygotes(self, chromosomes: set[str]) -> Any:
        """For males and for females, the heterozygous calls and all calls in some markers."""
        markers = self._on(chromosomes)
        counts = self.counts(markers[:: len(markers) // SAMPLED_MARKERS + 1])
        by_sex = (counts[self.sexes == sex] for sex in "12")
        return np.array([[np.sum(own == 1), np.sum(own >= 0)] for own in by_sex]).T

    def _is_haploid(self, chromosome: str, usual: Any) -> bool | None:
        """Whether one sex lacks heterozygotes here, or None if the calls cannot tell."""
        found, calls = self._heterozygotes({chromosome})
        expected = usual * calls
        telling = expected >= LEAST_EXPECTED
        if (telling & (found < expected / 5)).any():
            return True
        return False if telling[0] and found[0] > expected[0] / 2 else None

    def _numbered_others(self) -> set[str]:
        """The numbers that stand for X, Y and MT, which the files do not state."""
        present = self.chromosomes.labels
        numbers = sorted(int(x) for x in present if x.isdecimal() and len(x) < 10)
        highest = max(numbers, default=0)
        if highest > MOST_NUMBERED or {"X", "Z"} & set(present):
            return set()
        last = [str(x) for x in numbers[1:] if x > max(highest - 4, 10)]
        if last and np.isin(self.sexes, ["1", "2"]).any():
            found, calls = self._heterozygotes(set(present) - NOT_AUTOSOMES - set(last))
            haploid = [self._is_haploid(x, found / np.maximum(calls, 1)) for x in last]
            if True in haploid and None not in haploid[: (first := haploid.index(True))]:
                after = zip(last[first:], haploid[first:], strict=True)
                xy = str(int(last[first]) + 2)
                return {x for x, shown in after if shown or (shown is None and x != xy)}
            if set(haploid) == {False}:
                return set()
        if highest <= HUMAN or highest in (CATTLE, DOG) or NOT_AUTOSOMES & set(present):
            return set()
        if highest <= HUMAN + 4 and HUMAN not in numbers:
            return HUMAN_OTHERS
        raise InputError(
            f"{self.path.with_suffix('.bim')} numbers its chromosomes up to {highest}, and PLINK "
            "writes X, Y and MT as numbers too. They must stay out of the relationships, so give "
            "the autosomes, as in chromosomes=range(1, 23) for humans or range(1, 30) for cattle"
        )
