"""What a table of traits often holds that is no trait."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokit.data.arrays import Floats
from phenokit.data.square import refuse_triangle
from phenokit.errors import InputError, listing

LEFTOVER_NAME = re.compile(r"|Unnamed: \d+|row|index")
"""What pandas, polars and `read_table` call a column without a heading."""
COUNTER_NAME = re.compile(rf"{LEFTOVER_NAME.pattern}|X|\.\.\.1|level_0")
"""The same, with the names that R, readr and a second `reset_index` give."""
FEWEST_IDS = 30
"""So many whole measurements are almost never both close together and all different."""


def is_leftover(name: str, values: Any) -> bool:
    """Whether a column is the row numbers that R or pandas saved, or a sheet's empty margin."""
    if not LEFTOVER_NAME.fullmatch(name):
        return False
    import pandas as pd

    known = values[~pd.isna(values)]
    if not len(known):
        return True
    if known.dtype.kind not in "iuf" or (known != known.round()).any():
        return False
    return name in ("", "Unnamed: 0") or (name.isalpha() and len(set(known)) == len(known))


def refuse_numbering(values: Floats, names: Sequence[str]) -> None:
    """Refuse the columns that seem to number the rows, unless all do, as ranks would."""
    if len(values) < FEWEST_IDS:
        return
    found = []
    for j in (values[0] == values[0].round()).nonzero()[0]:
        known = values[~np.isnan(values[:, j]), j]
        is_dense = FEWEST_IDS <= len(known) <= np.ptp(known) + 1 <= 2 * len(known)
        if is_dense and (known == known.round()).all() and len(np.unique(known)) == len(known):
            found.append(names[j])
    if 0 < 2 * len(found) < len(names):
        raise numbering_error(found)


def numbering_error(names: Sequence[str]) -> InputError:
    return InputError(
        f"the columns {listing(names)} number the rows, as ids do, and would be analysed as "
        "traits; drop them or make them the index. If they are ranks, divide them by the number of "
        "rows"
    )


def refuse_row_numbers(values: Floats, names: Sequence[str]) -> None:
    """Refuse, beside other columns, the row numbers that R or pandas saved, or a mere counter."""
    starts = np.flatnonzero(np.isin(values[0], (0, 1))).tolist()
    found = [names[j] for j in starts if (np.diff(values[:, j]) == 1).all()]
    if len(values) < FEWEST_IDS:
        found = [name for name in found if COUNTER_NAME.fullmatch(name)]
    suspects = (j for j, name in enumerate(names) if name in ("", "Unnamed: 0"))
    found += [names[j] for j in suspects if is_leftover(names[j], values[:, j])]
    if found and len(names) > 1:
        raise numbering_error(list(dict.fromkeys(found)))


def refuse_correlations(values: Floats, names: Sequence[str], labels: Any) -> None:
    """Refuse a correlation or covariance matrix. `labels` are its rows', if it is square."""
    if set(names) <= set(texts := list(map(str, labels))):
        values = values[[texts.index(name) for name in names]]
    refuse_triangle(values, "data")
    if len(values) == len(names) > 2 and np.allclose(values, values.T, atol=0):
        raise InputError(
            "data is a symmetric matrix, but must have one row an individual; "
            "pass the rows, not their correlations"
        )


def refuse_stray_text(name: str, values: Any) -> None:
    """Name the word that has turned a column of numbers into text."""
    import pandas as pd

    if values.ndim != 1 or values.dtype.kind not in "OU":
        return
    cells = pd.Series(np.asarray(values, object)).dropna()
    words = cells[pd.to_numeric(cells, errors="coerce").isna()]
    if 0 < 2 * len(words) < len(cells):
        raise InputError(
            f"the column {name!r} is not numeric, as it has {listing(words.unique().tolist(), 3)} "
            f"among its numbers, first at position {words.index[0]}; correct such cells, or make "
            "them missing (NaN)"
        )
