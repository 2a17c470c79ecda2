"""Users' text, in formats that cannot hold all of it."""

import re
from collections.abc import Iterable
from typing import Any

from phenokit.data import id_text
from phenokit.errors import listing, warn

ONE_LINE = re.compile(r"[\r\n]")
ONE_WORD = re.compile(r"\s|^[\"'\[]")


def as_text(value: Any) -> str:
    """A classifier's value, or nothing if it is missing."""
    import pandas as pd

    return "" if pd.isna(value) else id_text(value)


def fitted(names: Iterable[str], forbidden: re.Pattern[str], format: str) -> list[str]:
    """Names with an underscore for whatever a format forbids in them."""
    names = list(names)
    fit = [forbidden.sub("_", name) or "_" for name in names]
    if changed := dict.fromkeys(old for old, new in zip(names, fit, strict=True) if old != new):
        warn(f"{format} cannot hold the names {listing(changed)}; underscores were put in")
    return fit
