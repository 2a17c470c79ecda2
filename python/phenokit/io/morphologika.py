"""Morphologika's text files."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.io.columns import Columns
from phenokit.io.files import with_newlines
from phenokit.io.grid import Grid
from phenokit.io.names import ONE_WORD, as_text, fitted
from phenokit.io.request import Request, check_count, check_values, count_at, numbered_lines
from phenokit.shape import Landmarks

SIGNATURE = re.compile(
    r"(?:\A|[\r\n])[ \t]*\[(individuals|rawpoints|dimensions|names)\]", re.IGNORECASE
)

_HEADING = re.compile(r"\[([A-Za-z ]+)\]")
_ONE_NAME = re.compile(r"[\r\n]|^['\[]")


@dataclass(frozen=True)
class Section:
    line: int
    text: str

    def lines(self) -> list[tuple[int, str]]:
        lines = numbered_lines(self.text)
        return [(self.line + number - 1, line) for number, line in lines if line[0] != "'"]

    def words(self) -> list[str]:
        return [word for _, line in self.lines() for word in line.split()]

    def numbers(self) -> Floats:
        return _core.parse_stream(self.text, self.line)[0]


def _sections(text: str) -> dict[str, Section]:
    headings = [
        match
        for match in _HEADING.finditer(text)
        if not text[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2].strip()
    ]
    sections: dict[str, Section] = {}
    line, counted = 1, 0
    ends = [match.start() for match in headings[1:]] + [len(text)]
    for match, end in zip(headings, ends, strict=False):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        name = match[1].replace(" ", "").lower()
        if name in sections:
            raise InputError(f"line {line}: [{name}] occurs twice; read joined files as a list")
        sections[name] = Section(line, text[match.end() : end])
    for name in ("individuals", "landmarks", "dimensions", "rawpoints"):
        if name not in sections:
            raise InputError(f"the section [{name}] is absent; a Morphologika file needs it")
    return sections


def _names(section: Section, n: int, what: str) -> list[str]:
    names = [line for _, line in section.lines()]
    names = names if len(names) == n else section.words() if len(section.words()) == n else names
    check_count(section.line, n, len(names), what)
    return names


def _labels(sections: dict[str, Section], n: int) -> dict[str, Any]:
    heading, values = sections["labels"], sections["labelvalues"]
    names, words = heading.words(), values.words()
    rows = [words[start : start + len(names)] for start in range(0, len(words), len(names) or 1)]
    if len(words) != n * len(names):  # Then tabs part the values, which hold spaces.
        names = [name for _, line in heading.lines() for name in line.split("\t")]
        rows = [line.split("\t") for _, line in values.lines()]
        check_count(values.line, n * len(names), sum(map(len, rows)), "label values")
        if any(len(row) != len(names) for row in rows):
            raise InputError(f"line {values.line}: give each specimen {len(names)} label values")
    columns = Columns(Grid.of(names, rows, values.line))
    return {name: columns.values(column) for column, name in enumerate(columns.names)}


def _groups(section: Section, n: int) -> Any:
    words = section.words()
    counts = [count_at(section.line, word, "specimens in a group") for word in words[1::2]]
    check_count(section.line, n, sum(counts), "specimens in its groups")
    return np.repeat(np.array(words[: 2 * len(counts) : 2], dtype=object), counts)


def _wireframe(section: Section, p: int, width: int) -> Indices:
    """Links, or polygons cut into triangles."""
    rows = []
    for line, text in section.lines():
        corners = [count_at(line, word, "a landmark") for word in text.replace(",", " ").split()]
        if len(corners) < width or not all(1 <= corner <= p for corner in corners):
            raise InputError(f"line {line}: expected {width} landmarks from 1 to {p}; got {text!r}")
        if width == 2:
            rows += [corners[i : i + 2] for i in range(0, len(corners) - 1, 2)]
        else:
            rows += [[corners[0], *corners[i : i + 2]] for i in range(1, len(corners) - 1)]
    return np.array(rows, dtype=np.int64) - 1


def read_morphologika(text: str, request: Request) -> Landmarks:
    sections = _sections(with_newlines(text))
    n, p, k = (
        count_at(sections[name].line, " ".join(sections[name].words()), name)
        for name in ("individuals", "landmarks", "dimensions")
    )
    if k not in (2, 3) or not n * p:
        raise InputError(f"{n} individuals of {p} landmarks in {k} dimensions cannot be read")
    given = {name for name, section in sections.items() if name != "rawpoints" and section.lines()}
    ids = _names(sections["names"], n, "names") if "names" in given else None
    values = sections["rawpoints"].numbers()
    check_values(sections["rawpoints"].line, n, p * k, len(values), ids)
    table = _labels(sections, n) if {"labels", "labelvalues"} <= given else {}
    if "groups" in given:
        table["group"] = _groups(sections["groups"], n)
    if "images" in given:
        table["image"] = _names(sections["images"], n, "images")
    links, polygons = (
        _wireframe(sections[name], p, width) if name in given else None
        for name, width in (("wireframe", 2), ("polygons", 3))
    )
    coords = request.blank(values.reshape(n, p, k), 9999)
    return Landmarks(coords, ids, links=links, polygons=polygons, table=table)


def morphologika_text(landmarks: Landmarks) -> str:
    n, p, k = landmarks.coords.shape
    lines = ["[individuals]", str(n), "[landmarks]", str(p), "[dimensions]", str(k)]
    if landmarks.ids is not None:
        lines += ["[names]", *fitted(landmarks.ids, _ONE_NAME, "Morphologika")]
    if fields := landmarks._fields:
        columns = [
            fitted((as_text(value) or "NA" for value in values), ONE_WORD, "Morphologika")
            for values in fields.values()
        ]
        lines += ["[labels]", "\t".join(fitted(fields, ONE_WORD, "Morphologika")), "[labelvalues]"]
        lines += map("\t".join, zip(*columns, strict=True))
    lines.append("[rawpoints]")
    blocks = _core.format_blocks(landmarks.coords.reshape(-1, k), [p] * n, "NA")
    for specimen, block in enumerate(blocks, 1):
        lines += [f"'#{specimen}", block]
    for name, indices in (("wireframe", landmarks.links), ("polygons", landmarks.polygons)):
        if indices is not None:
            lines += [f"[{name}]", *(" ".join(map(str, row)) for row in (indices + 1).tolist())]
    return "\n".join([*lines, ""])
