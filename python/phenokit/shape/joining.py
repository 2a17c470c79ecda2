"""Joining a table to digitised specimens, whose real names may be those of their images."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phenokit.data import Dataset, Ids, Indices, as_dataset, id_text, join_keys, match_ids
from phenokit.errors import InputError

_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z][A-Za-z0-9]{0,4}$")
_CHOOSE = "read the file with id_column='image' to go by the images, or id_column='id' to go by ID="


def file_name(path: str) -> str:
    """The last part of a path from any system."""
    return path.replace("\\", "/").rpartition("/")[2].strip()


def image_stem(path: str) -> str:
    """The name of an image, without its folder or extension.

    >>> image_stem("C:\\\\wings/bee.12.JPG")
    'bee.12'
    """
    return _EXTENSION.sub("", file_name(path))


def _rows_by(names: Sequence[Any], keys: Sequence[Any]) -> Indices | None:
    # The second test avoids a search for near misses that would never be shown.
    first = id_text(names[0]).lstrip("0")
    if len(set(names)) < len(names) or all(id_text(key).lstrip("0") != first for key in keys):
        return None
    try:
        return match_ids(names, keys, ("", ""))
    except InputError:
        return None


def _rows_by_image(stems: Sequence[str], keys: Sequence[Any]) -> Indices | None:
    """Where `keys` name every image, with or without its folder or extension."""
    rows = _rows_by(stems, keys)
    return _rows_by(stems, [image_stem(id_text(key)) for key in keys]) if rows is None else rows


def _rows_for_counter(ids: Ids, stems: list[str], table: Dataset, keys: Ids) -> Indices | None:
    """The table's rows for specimens whose ids may be a mere counter, if the images give them."""
    by_id, by_image = _rows_by(ids, keys), _rows_by_image(stems, keys)
    numbered = all(stem.isdecimal() for stem in stems)
    if by_id is None:
        if by_image is not None and numbered:
            raise InputError(
                "the table's ids match the numbers of the images, not those after ID=; "
                "if they are meant, read the file with id_column='image'"
            )
        return by_image
    witnesses = {"ids": by_image} | {
        f"column {name!r}": _rows_by_image(stems, table.array(name).tolist())
        for name in table
        if not numbered and table.array(name).dtype.kind == "O" and table.array(name).ndim == 1
    }
    for witness, rows in witnesses.items():
        if rows is not None and not np.array_equal(rows, by_id):
            raise InputError(
                f"ID= gives the specimens other rows than their images do in the table's "
                f"{witness}, so ID= may be a mere counter; join on the images' column, or {_CHOOSE}"
            )
    return by_id


def with_fields(data: Dataset, fields: Mapping[str, Any]) -> Dataset:
    """Add a file's own fields, except where a variable has the name already."""
    return data.assign(**{name: values for name, values in fields.items() if name not in data})


def join_specimens(data: Dataset, fields: Mapping[str, Any], table: Any, on: str | None) -> Dataset:
    """`data` with the columns of `table`, and then with the remaining fields of its own file."""
    images, ids = fields.get("image"), data.ids
    # A `stored_id` column means that the user chose the ids, so they are trusted.
    if (
        ids is not None
        and images is not None
        and "stored_id" not in fields
        and all(id_text(label).isdecimal() for label in ids)
        and all(isinstance(image, str) for image in images)
    ):
        other = as_dataset(table)
        key, keys = join_keys(table, other, on)
        rows = _rows_for_counter(ids, [image_stem(image) for image in images], other, keys)
        if rows is not None:
            return with_fields(data.join_rows(other, rows, key), fields)
    return with_fields(data.join(table, on), fields)
