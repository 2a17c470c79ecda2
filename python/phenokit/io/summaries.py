"""Step 2 of reading a table: rows that summarise others, found by their labels and arithmetic.

A label alone proves nothing, since a specimen may be called Max and a site SD. A row is a summary
if its numbers are the statistic of a block of other rows, more closely than chance allows.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit._core import Workbook
from phenokit.data import Floats, Indices
from phenokit.errors import InputError, listing, warn
from phenokit.io.heading import pattern_of
from phenokit.io.spellings import COMMA, DECIMAL, POINT, WORD, as_number, is_numeric, readings

if TYPE_CHECKING:
    from phenokit.io.grid import Grid


def _sd(x: Floats, ddof: int = 1) -> float:
    return float(x.std(ddof=ddof)) if len(x) > 1 else math.nan


# The values that each statistic may have been given.
_STATISTICS: dict[str, Callable[[Floats], list[Any]]] = {
    "sum": lambda x: [x.sum()],
    "mean": lambda x: [x.mean()],
    "sd": lambda x: [_sd(x), _sd(x, 0)],
    "se": lambda x: [_sd(x) / math.sqrt(len(x))],
    "variance": lambda x: [_sd(x) ** 2, _sd(x, 0) ** 2],
    "cv": lambda x: [_sd(x) / x.mean(), 100 * _sd(x) / x.mean()],
    "median": lambda x: [np.median(x)],
    "min": lambda x: [x.min()],
    "max": lambda x: [x.max()],
    "range": lambda x: [np.ptp(x)],
    "count": lambda x: [len(x)],
}
# For each statistic, its unambiguous labels, and those that could also name a specimen.
_LABELS = {
    "sum": (
        "total totals subtotal subtotals sum summe gesamt zwischensumme totale totaal totalt somme",
        "sums suma soma summa all overall σ ∑ 合計 合计 итого",
    ),
    "mean": (
        "mean means average averages avg mittelwert durchschnitt moyenne promedio gemiddelde",
        "ave av media média medel overall all 平均 среднее",
    ),
    "sd": ("stdev stddev deviation standardabweichung stabw", "sd std dev écart"),
    "se": ("stderr", "se sem error err"),
    "variance": ("variance varianz", "var"),
    "cv": ("", "cv"),
    "median": ("median médiane mediana", ""),
    "min": ("minimum", "min"),
    "max": ("maximum", "max"),
    "range": ("", "range"),
    "count": ("count anzahl", "n counts total"),
}
_PLAIN = {word for plain, _ in _LABELS.values() for word in plain.split()} | {"summary"}
_MEANINGS: dict[str, list[str]] = defaultdict(list, summary=[])
for _statistic, _words in _LABELS.items():
    for _word in " ".join(_words).split():
        _MEANINGS[_word].append(_statistic)
SUMMARY_WORDS = {*_MEANINGS, "s.d.", "s.e.", "s.e.m.", "c.v.", "grand", "sub", "standard", "st"}

_LETTERS = re.compile(r"[^\W_]+|∑")
_FILLERS = {"grand", "sub", "standard", "st", "std", "of", "sd", "se", "sem", "overall", "all", "n"}
_ASIDE = re.compile(r"\s?(\(|±|\+/-).*")
_CODE = re.compile(r"\)\S*\d")
_COUNT = re.compile(r"n\s?=\s?\d+", re.IGNORECASE)
_MOST_COLUMNS, _TRIED, _FOOT = 12, 20, 8
# The matching digits that rule out chance: beside a word such as `max`, and with no label at all.
_SOME_DIGITS, _MANY_DIGITS = 2.0, 4.5


@dataclass(frozen=True)
class _Label:
    text: str
    column: int
    statistics: tuple[str, ...]
    # Whether the label has an unambiguous word, and whether it has no other words.
    plain: bool
    alone: bool


def _label(text: str, column: int) -> _Label | None:
    if _CODE.search(text):  # In `SD(M)92-1357`, the brackets are part of an id and no aside.
        return None
    words = _LETTERS.findall(re.sub(r"\b(\w)\.", r"\1", _ASIDE.sub("", text).casefold()))
    if _COUNT.fullmatch(text):
        return _Label(text, column, ("count",), True, True)
    keys = [word for word in words[:1] + words[1:][-1:] if word in _MEANINGS]
    plain, alone = not _PLAIN.isdisjoint(keys), all(x in _MEANINGS or x in _FILLERS for x in words)
    if not keys or not (plain or alone or not any(map(str.isdigit, text))):
        return None
    return _Label(text, column, tuple(s for key in keys for s in _MEANINGS[key]), plain, alone)


def _last_place(cell: str, mark: str) -> tuple[float, float]:
    """The unit of a number's last digit, and of its last digit other than zero."""
    digits, _, exponent = cell.lower().rstrip("% ").partition("e")
    power = int(exponent[:4] or 0) - len(digits.partition(mark)[2]) - 2 * cell.endswith("%")
    digits = re.sub(r"\D", "", digits)
    zeros = len(digits) - len(digits.rstrip("0"))
    return 10.0 ** np.clip(power, -300, 300), 10.0 ** np.clip(power + zeros, -300, 300)


class _Search:
    """The summaries of one table. Rows are positions in `grid.rows`."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.n = grid, len(grid.rows)
        self.found = np.zeros(self.n, bool)
        self.labels: dict[int, _Label] = {}
        self.values = cache(self._values)
        for column, words in grid.words.items():
            for text in words.notable:
                if text[-1:].isdecimal() and "=" not in text and text[0] in "0123456789-":
                    continue
                if label := _label(text, column):
                    if label.alone and not label.plain and self.is_series(column):
                        label = replace(label, plain=True)
                    for row in np.flatnonzero(words.holds([text])).tolist():
                        if row not in self.labels or label.plain > self.labels[row].plain:
                            self.labels[row] = label

    def cells(self, row: int) -> list[str]:
        cells = self.grid.cells.row(self.grid.rows[row], 200)
        return [as_number(cells[i]) if i < len(cells) else "" for i in self.grid.columns[:200]]

    def is_series(self, column: int) -> bool:
        """Whether a column holds numbered ids, among which even `Max` is no name."""
        ids = self.grid.column(column, 10)[: max(3, self.n - 4)]
        return len(set(ids)) == len(ids) > 2 and all(any(map(str.isdigit, x)) for x in ids)

    def unlabelled(self) -> list[int]:
        """The rows that lack the first column, or all the text that the others have."""
        plain, seen = self.grid.numbers
        gaps = [x.holds([""]) for x in self.grid.words.values() if "" in x.notable]
        first = self.grid.words[0].holds([""]) if seen[0] & WORD else np.isnan(plain[0])
        rows = first | (
            np.all(gaps, axis=0) if gaps and len(gaps) == len(self.grid.words) else False
        )
        return np.flatnonzero(rows).tolist() if 2 * np.count_nonzero(rows) < self.n else []

    def adding_up(self) -> list[int]:
        """The last rows in which one column holds about the sum or the mean of the rows above."""
        plain, seen = self.grid.numbers
        rows = range(max(3, self.n - 4), self.n)
        filled = (i for i in reversed(range(len(seen))) if not seen[i] & WORD)
        column = next((i for i in filled if not np.isnan(plain[i, rows.start :]).any()), None)
        if column is None or not rows:
            return list(rows)
        head = plain[column, : rows.start]
        total, count, found = float(head.sum()), len(head), []
        if math.isnan(total):
            total, count = float(np.nansum(head)), int(np.count_nonzero(~np.isnan(head)))
        for row, x in zip(rows, plain[column, rows.start :].tolist(), strict=True):
            sums = any(math.isclose(x * scale, total, rel_tol=0.01) for scale in (1, 1000))
            if sums or math.isclose(x * count, total, rel_tol=0.001) or not seen[column] & DECIMAL:
                found.append(row)
            total, count = total + x, count + 1
        return found

    def _values(self, column: int, mark: str) -> Floats:
        """A column under a decimal mark, with NaN for whatever is no number."""
        plain, seen = self.grid.numbers
        other = POINT if mark == "," else COMMA
        if not seen[column] & WORD and (seen[column] & DECIMAL or not seen[column] & other):
            return plain[column]
        cells, stored = self.grid.column(column), self.grid.stored(column)
        value = {cell: readings(as_number(cell)).get(mark, np.nan) for cell in set(cells)}
        return np.where(np.isnan(stored), [value[cell] for cell in cells], stored)

    def blocks(self, row: int) -> Iterator[Indices]:
        """The sets of rows that a row may summarise."""
        start = row
        while start and self.found[start - 1]:
            start -= 1
        top, lines = start, self.grid.lines
        while top and not self.found[top - 1] and start - top < 10_000:
            top -= 1
        yield np.arange(top, start)
        if (gaps := np.flatnonzero(np.diff(lines[top:start]) > 1)).size:
            yield np.arange(top + gaps[-1] + 1, start)
        records = np.flatnonzero(~self.found[:row])
        if top:
            yield records
        if (label := self.labels.get(row)) is None:
            return
        # `North mean`, or `Mean` beside the group's own cell.
        named = {*_LETTERS.findall(label.text), *self.cells(row)} - {""}
        for column, words in list(self.grid.words.items())[:_MOST_COLUMNS]:
            if 2 * words.distinct <= self.n or self.n < 100:
                for first, text in zip(*words.first_cells(), strict=True):
                    if text in named and (column, text) != (label.column, label.text):
                        yield records[words.firsts[records] == first]
        if label.plain:  # It may stand above its rows.
            below = np.setdiff1d(np.arange(row + 1, self.n), list(self.labels))
            yield below
            if (gaps := np.flatnonzero(np.diff(below) > 1)).size:
                yield below[: gaps[0] + 1]

    def _digits(self, column: int, cell: str, block: Indices, statistic: str) -> float | None:
        """How many digits of a cell agree with a statistic; None if it is another number."""
        for mark, value in readings(cell).items():
            x = self.values(column, mark)[block]
            x = x[np.isfinite(x)]
            if statistic == "count" and value == len(block):
                return 1 + math.log10(value + 1) / 4
            unit, significant = _last_place(cell, mark)
            for expected in _STATISTICS[statistic](x) if len(x) else ():
                # The rows may be shown rounded, and their sum taken before that.
                slack = min(math.sqrt(len(x)) * unit, 1e-3 * abs(value)) if unit < 1 else 0
                if abs(expected - value) <= max(0.51 * unit, slack, 1e-9 * abs(value)):
                    spread = abs(value) if statistic in ("sum", "sd", "variance") else x.std()
                    return max(0.0, math.log10(spread / significant * 2)) if spread > 0 else 0.0
        return None

    def evidence(self, row: int, statistics: tuple[str, ...], share: float = 1) -> float | None:
        """The digits in which a row agrees with a block, if that `share` of its numbers do."""
        cells = enumerate(_ASIDE.sub("", cell) for cell in self.cells(row))
        numbers = [(column, cell) for column, cell in cells if is_numeric(cell)][:_MOST_COLUMNS]
        least = 1 if row in self.labels and self.labels[row].plain else 2
        for block in self.blocks(row) if numbers and statistics else ():
            if len(block) >= least:
                digits = [
                    max((self._digits(i, cell, block, s) for s in statistics), key=_or_less)
                    for i, cell in numbers
                ]
                agreeing = [one for one in digits if one is not None]
                if len(agreeing) >= share * len(numbers):
                    return sum(agreeing)
        return None

    def has_id(self, row: int) -> bool:
        """Whether a row's first cell continues a series of ids, such as `s1`, `s2`."""
        own = self.cells(row)[0]
        if not any(map(str.isdigit, own)) or 0 not in self.grid.words:
            return False
        above = self.grid.rows[:row][~self.found[:row]][-50:]
        return pattern_of(own) in map(
            pattern_of, self.grid.cells.column(above, self.grid.columns[0])
        )

    def leads_summary(self, row: int, alone_of_its_kind: bool) -> bool:
        """Whether the next row is labelled as a summary too, as `Max` below `Min` at the foot."""
        if (label := self.labels.get(row + 1)) is None:
            return False
        at_foot = all(later in self.labels for later in range(row + 1, self.n))
        pair = (self.labels[row].statistics, label.statistics) == (("min",), ("max",))
        return label.plain or (alone_of_its_kind and at_foot and pair)

    def is_summary(self, row: int, unlabelled: bool, alone_of_its_kind: bool) -> bool:
        label = self.labels.get(row)
        follows = bool(row and self.found[row - 1])
        if label is not None and label.plain:
            cells = self.cells(row)
            if not any(is_numeric(_ASIDE.sub("", cell)) for cell in cells):
                return label.alone and set(cells) <= {"", label.text, Workbook.UNCALCULATED}
            digits = self.evidence(row, label.statistics, share=0.5)
            return digits is not None and (digits >= _SOME_DIGITS or not self.has_id(row))
        if label is not None:
            beside = follows or self.leads_summary(row, alone_of_its_kind)
            if not (beside or alone_of_its_kind or "" in self.cells(row)) or self.has_id(row):
                return False
            digits = self.evidence(row, label.statistics, share=0.5 if follows else 1)
            return digits is not None and (
                beside or digits >= _SOME_DIGITS or not all(self.cells(row))
            )
        if self.has_id(row):
            return False
        kinds = tuple(_STATISTICS) if follows else ("sum", "mean")
        found = (self.evidence(row, (kind,)) for kind in kinds)
        digits = max(found, key=_or_less)
        if digits is None or unlabelled:
            return digits is not None
        return digits >= (_SOME_DIGITS if follows else _MANY_DIGITS)

    def run(self) -> None:
        unlabelled = set(self.unlabelled()) - self.labels.keys()
        kinds: dict[Any, list[int]] = defaultdict(list)
        for row in sorted({*self.labels, *unlabelled, *self.adding_up()}):
            label = self.labels.get(row)
            kinds[(label.column, label.statistics) if label else row in unlabelled or -row].append(
                row
            )
        # A label that mostly marks ordinary rows is a level, as the site N or the size average is.
        for _ in range(2):
            kind_of = {row: kind for kind, rows in kinds.items() for row in rows}
            misses: dict[Any, int] = defaultdict(int)
            self.found[:] = False
            for row in sorted({*kind_of, *range(max(0, self.n - _FOOT), self.n)}):
                kind = kind_of.get(row)
                if misses[kind] < _TRIED and (kind is not None or (row and self.found[row - 1])):
                    alone = len(kinds.get(kind, ())) == 1
                    self.found[row] = self.is_summary(row, row in unlabelled, alone)
                    misses[kind] += not self.found[row]
            levels = [k for k, rows in kinds.items() if 2 * self.found[rows].sum() < len(rows)]
            chance = [row for kind in levels for row in kinds[kind] if self.found[row]]
            sure = [row for row in chance if self.is_certain(row)]
            if len(sure) == len(chance):
                return
            kinds = {k: rows for k, rows in kinds.items() if k not in levels} | {
                -x: [x] for x in sure
            }

    def is_certain(self, row: int) -> bool:
        """Whether a match is a summary although others of its kind are not."""
        label = self.labels.get(row)
        digits = self.evidence(row, label.statistics if label else ("sum", "mean"))
        return (digits or 0) >= (_SOME_DIGITS if self.found[row:].all() else _MANY_DIGITS)

    def suspects(self) -> list[int]:
        """Rows that are labelled or placed as summaries, but whose numbers do not bear that out."""
        rows, texts = [], [label.text for label in self.labels.values()]
        for row, label in self.labels.items():
            if label.plain and label.alone and not self.found[row] and len(texts) < 10_000:
                cells = self.cells(row)
                leads = not any(cells[: label.column]) or not cells[0]
                same = [x for x, other in self.labels.items() if other.text == label.text]
                if leads and (len(same) == 1 or self.found[same].any()):
                    rows.append(row)
                elif len(same) > _TRIED and not self.found[same].any():
                    break
        last = int(np.flatnonzero(self.found)[-1]) if self.found.any() else -1
        if 2 * last >= self.n >= self.n - last and self.n - last <= _FOOT:
            rows += [row for row in range(last + 1, self.n) if self.is_stranger(row)]
        return sorted(set(rows))

    def is_stranger(self, row: int) -> bool:
        """Whether a row below the last summary has no id, or lacks text that the records have."""
        first, records = self.cells(row)[0], np.flatnonzero(~self.found[:row])[:50]
        if self.has_id(row) or not len(records) or 0 not in self.grid.words:
            return not first
        ids = self.grid.cells.column(self.grid.rows[records], self.grid.columns[0])
        gaps = self.cells(row).count("") > self.cells(records[0]).count("")
        return first not in ids and (gaps or all(any(map(str.isdigit, x)) for x in ids))


def _or_less(digits: float | None) -> float:
    return -1.0 if digits is None else digits


@np.errstate(all="ignore")
def summary_rows(grid: Grid) -> list[int]:
    """The positions in `grid.rows` of the summaries, which the user is told of."""
    choice = grid.reading.summaries
    # In an ANOVA table, the total belongs.
    if choice == "keep" or len(grid.rows) < 2 or "df" in map(str.casefold, grid.header[:10]):
        return []
    search = _Search(grid)
    first = [label for label in search.labels.values() if label.column == 0 and label.alone]
    search.run()
    if len({x.text for x in first}) > 1 and 2 * len(first) > search.n and not search.found.any():
        return []  # A table of statistics, one a row.
    if (suspects := search.suspects()) and choice is None:
        name = next(filter(None, search.cells(suspects[0])), "")
        raise InputError(
            f"line {grid.lines[suspects[0]]}: the row {name!r} looks like a summary, but its "
            "numbers are not those of the other rows; remove it, or say what it is with "
            "summaries='drop' or summaries='keep'"
        )
    rows = sorted({*np.flatnonzero(search.found).tolist(), *suspects})
    if rows and choice is None:
        lines = listing(grid.lines[rows].tolist())
        warn(
            f"line {lines} holds the totals or other statistics of the rows, and was left out"
            if len(rows) == 1
            else f"lines {lines} hold totals or other statistics of the rows, and were left out"
        )
    return rows
