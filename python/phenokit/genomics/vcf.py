"""Genotypes in the Variant Call Format."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from phenokit.data import Indices, as_factor
from phenokit.errors import InputError, listing
from phenokit.genomics.plink import MarkerFile, chromosome_factor

FIXED_FIELDS = 9
MISSING, OTHER_PLOIDY = -1, -2
_CALL = re.compile(rb"[/|]?(\d+|\.)([/|](\d+|\.))*")


def _among(characters: bytes) -> Any:
    return np.isin(np.arange(256), list(characters))


_ALLELES, _SEPARATORS, _ENDS = _among(b".0123456789"), _among(b"/|"), _among(b":\t")


def is_vcf(path: Path) -> bool:
    return path.name.lower().endswith((".vcf", ".vcf.gz", ".vcf.bgz"))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as lines:
            yield from lines
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _count(field: bytes, ploidy: int) -> int:
    call = field.partition(b":")[0]
    if not _CALL.fullmatch(call):
        raise InputError(f"{call.decode(errors='replace')!r} is not a call such as 0/1")
    alleles = re.findall(rb"[^/|]+", call)
    if b"." in alleles:
        return MISSING
    return sum(int(x) > 0 for x in alleles) if len(alleles) == ploidy else OTHER_PLOIDY


def _counts(samples: bytes, ploidy: int) -> Any:
    """Each sample's alleles other than the reference, from the fields after FORMAT."""
    width = 2 * ploidy
    text = np.frombuffer(b"\t" + samples + b"\t" * width, np.uint8)
    starts = np.flatnonzero(text[:-width] == ord("\t"))
    calls = text[starts + np.arange(1, width + 1)[:, None]]
    alleles = calls[::2]
    counts = (alleles != ord("0")).sum(axis=0, dtype=np.int8)
    counts[(alleles == ord(".")).any(axis=0)] = MISSING
    usual = _ALLELES[alleles].all(axis=0) & _SEPARATORS[calls[1:-1:2]].all(axis=0)
    if (others := np.flatnonzero(~(usual & _ENDS[calls[-1]]))).size:
        fields = samples.split(b"\t")
        counts[others] = [_count(fields[sample], ploidy) for sample in others.tolist()]
    return counts


@dataclass(frozen=True, eq=False)
class Vcf(MarkerFile):
    calls: Any
    """One row a marker, in single bytes."""

    @classmethod
    def open(cls, path: Path, ploidy: int) -> Vcf:
        ids: list[str] = []
        sites, calls = [], bytearray()
        for number, line in enumerate(_lines(path), 1):
            line = line.removeprefix(b"\xef\xbb\xbf").rstrip()
            if line.startswith(b"#CHROM"):
                ids = line.decode(errors="replace").split("\t")[FIXED_FIELDS:]
            if not line or line.startswith(b"#"):
                continue
            try:
                if not ids:
                    raise InputError("no #CHROM line above it names any samples, between tabs")
                *fixed, samples = line.split(b"\t", FIXED_FIELDS)
                if len(fixed) < FIXED_FIELDS or samples.count(b"\t") + 1 != len(ids):
                    raise InputError(f"it does not have {FIXED_FIELDS + len(ids)} fields")
                if fixed[-1].partition(b":")[0] != b"GT" or not fixed[1].isdigit():
                    raise InputError("POS must be a whole number, and FORMAT must start with GT")
                calls += _counts(samples, ploidy).tobytes()
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}; export the file again") from None
            code, place, name, _, allele = (x.decode(errors="replace") for x in fixed[:5])
            sites.append((code, int(place), f"{code}:{place}" if name == "." else name, allele))
        if not sites:
            raise InputError(f"{path} has no markers")
        codes, places, names, letters = zip(*sites, strict=True)
        return cls(
            path,
            tuple(ids),
            list(names),
            chromosome_factor(codes),
            np.array(places, float),
            as_factor(np.array(letters, object), "alleles"),
            np.frombuffer(calls, np.int8).reshape(len(sites), -1),
        )

    def counts(self, markers: Indices) -> Any:
        calls = self.calls[markers]
        if (calls == OTHER_PLOIDY).any():
            marker, line = np.argwhere(calls == OTHER_PLOIDY)[0]
            raise InputError(
                f"{self.path}: marker {listing([self.names[markers[marker]]])} of line "
                f"{self.ids[line]!r} has another number of alleles than ploidy=; set that, or "
                "leave its chromosome out of chromosomes="
            )
        counts = calls.T.astype(np.float32, order="C")
        counts[counts < 0] = np.nan
        return counts
