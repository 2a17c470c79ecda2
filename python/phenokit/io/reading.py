"""What the caller says about a table, where the file leaves it open."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from phenokit.errors import InputError, check_choice, whole_number


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`. None leaves each to the file."""

    sheet: str | int | None = None
    decimal: str | None = None
    missing: Collection[Any] | None = None
    header: int | Sequence[str] | None = None
    encoding: str | None = None
    separator: str | None = None
    skip: int = 0
    quotes: bool | None = None
    summaries: str | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, [None, ".", ","])
        check_choice("quotes", self.quotes, [None, True, False])
        check_choice("summaries", self.summaries, [None, "keep", "drop"])
        check_choice("dates", self.dates, [None, "dmy", "mdy", "ymd"])
        whole_number("skip", self.skip, 0, 2**31)
        if self.names is None and self.header not in (None, 0, 1, 2):
            raise InputError(
                "header must be the number of rows of names (0, 1 or 2), or a list of names for "
                f"a table that has none; got {self.header!r}"
            )
        if self.separator is not None and not (
            isinstance(self.separator, str) and len(self.separator) == 1
        ):
            raise InputError(f"separator must be one character; got {self.separator!r}")

    @property
    def names(self) -> list[str] | None:
        """The names that the caller gives to a table without a header."""
        listed = isinstance(self.header, list | tuple) and all(
            isinstance(name, str) for name in self.header
        )
        return list(self.header) if listed else None  # type: ignore[arg-type]

    @property
    def codes(self) -> set[str]:
        """The caller's codes for a missing value."""
        return {str(code) for code in self.missing or ()}
