"""Dates and times of day, as people spell them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: str(number)
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], *["sept"] * (number == 9))
}
_MONTH = "|".join(_MONTHS)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
_DATE = re.compile(
    r"(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/. ]|\. )(?P<b>\d\d?|[a-z]{3,9})(?:(?P=mark)|, | )"
    r"(?P<c>\d{4}|\d\d?)"
    rf"(?:(?:T|,? )(?P<clock>{_CLOCK}) ?(?P<half>[ap]m)? ?(?P<zone>{_ZONE})?)?",
    re.IGNORECASE | re.ASCII,
)
_ISO_DAYS = re.compile(r"(?:\d{4}-\d\d-\d\d\n)++", re.ASCII)
_MONTH_OR_TIME = re.compile(
    rf"(?:1[6-9]|20)\d\d[-/](?:0[1-9]|1[0-2])|\d\d?/(?:19|20)\d\d|(?:{_MONTH})[- ]\d{{4}}"
    rf"|\d\d?-(?:{_MONTH})|\d\d:\d\d|\d\d?:\d\d(?::\d\d(?:\.\d+)?| ?[ap]m)",
    re.IGNORECASE,
)
DATES = np.dtype("M8[us]")


def _match(text: str) -> re.Match[str] | None:
    """The parts of a date, unless it could be a code such as `1.2.10` or `3-1-12`."""
    match = _DATE.fullmatch(text)
    if match is None:
        return None
    parts = [match[name] for name in "abc"]
    words = [part.lower() for part in parts if part.isalpha()]
    if words:
        return match if len(words) == 1 and words[0] in _MONTHS else None
    years = [part for part in parts if len(part) == 4]
    if years:
        return match if match["mark"] != " " and "1500" < years[0] < "2200" else None
    padded = match["mark"] in ".-" and all(len(part) == 2 for part in parts)
    return match if padded or (match["mark"] == "/" and len(parts[2]) == 2) else None


def is_date(text: str) -> bool:
    """Whether text is spelt as a date, be it a possible one or not."""
    return _match(text) is not None


def is_time(text: str) -> bool:
    """Whether text is a date, a month of a year, a day of a month or a time of day."""
    return is_date(text) or _MONTH_OR_TIME.fullmatch(text) is not None


def _iso(match: re.Match[str], order: str, given: bool) -> str:
    """A date as ISO 8601 spells it, if `order` is that of its parts where they leave it open."""
    a, b, c = (match[name].lower() for name in "abc")
    if len(a) == 4 and a.isdigit():
        order = "ymd"
    elif a.isalpha():
        order = "mdy"
    elif order != "ymd" and (b.isalpha() or (not given and "." in match["mark"])):
        order = "dmy"
    year, month, day = ((a, b, c)[order.index(part)] for part in "ymd")
    if len(year) == 2 and given:
        year = f"{19 if year >= '69' else 20}{year}"
    text = f"{year:?>4}-{_MONTHS.get(month, month):0>2}-{day:0>2}"
    if not match["clock"]:
        return text
    hour, _, rest = match["clock"].partition(":")
    if half := (match["half"] or "").lower():
        hour = str(int(hour) % 12 + 12 * (half == "pm"))
    return f"{text}T{hour:0>2}:{rest}{(match['zone'] or '').upper().replace('UTC', 'Z')}"


def _parsed(texts: list[str]) -> Any:
    import pandas as pd

    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    return None if dates.hasnans else dates.tz_localize(None).to_numpy(DATES)


def read_dates(texts: Sequence[str], order: str | None = None) -> Any:
    """An array of dates; None unless each text is one, and all can be read in just one way.

    `order` is that of day, month and year, such as "dmy". It is needed where no day exceeds 12, and
    for years of two digits, which run from 1969 to 2068. Times with a zone are brought to UTC.
    """
    if not texts or not is_date(texts[0]):
        return None
    if _ISO_DAYS.fullmatch("\n".join([*texts, ""])):
        try:
            return np.array(texts, "M8[D]").astype(DATES)
        except ValueError:
            return None
    matches = [match for text in texts if (match := _match(text))]
    if len(matches) < len(texts):
        return None
    # A spreadsheet in another locale turns only some cells into dates, with day and month swapped.
    if (
        order is None
        and len({len(match["a"]) == 4 for match in matches if match["a"].isdigit()}) > 1
    ):
        return None
    orders = [order] if order else ["dmy", "mdy"]
    spelt = {tuple(_iso(match, one, bool(order)) for match in matches) for one in orders}
    found = [dates for one in spelt if (dates := _parsed(list(one))) is not None]
    return found[0] if len(found) == 1 else None


def as_days(values: Any) -> Any:
    """Dates as days since 1 January 1970, as R counts them, and durations as days."""
    if values.dtype.kind == "M":
        values = values.astype(DATES) - np.datetime64(0, "us")
    return values.astype("m8[us]") / np.timedelta64(1, "D")
