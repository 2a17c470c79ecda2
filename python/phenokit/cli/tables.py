"""The options with which every command reads a table."""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli.messages import naming_options
from phenokit.cli.options import Decorator, together
from phenokit.cli.script import Script
from phenokit.io import find_column

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
DIALECT = ("sheet", "decimal", "encoding", "separator", "quotes", "summaries")
"""The options that tables of coordinates have too."""
TABLE_OPTIONS = {name: f"--{name}" for name in (*DIALECT, "header", "skip", "dates", "text")} | {
    "missing": "--na"
}


def _separator(context: Any, option: Any, value: str | None) -> str | None:
    return value and _SEPARATORS.get(value.lower(), value)


def _header(context: Any, option: Any, value: str | None) -> int | list[str] | None:
    return None if value is None else int(value) if value.isdecimal() else value.split(",")


def dialect_options(prefix: str = "", name: str = "") -> Decorator:
    """The options of `DIALECT`, spelt `--{prefix}sheet` and given as `{name}sheet`."""

    def option(own: str, **more: Any) -> Decorator:
        return click.option(f"--{prefix}{own}", f"{name}{own}", **more)

    return together(
        option("sheet", metavar="NAME", help="Of a workbook; or its position from 0."),
        option("decimal", type=click.Choice([".", ","]), help="The mark in numbers like 1,234."),
        option("encoding", metavar="NAME", help="Such as cp1250 or shift_jis."),
        option("separator", metavar="CHARACTER", callback=_separator, help="Or tab, or space."),
        click.option(
            f"--{prefix}quotes/--{prefix}no-quotes",
            f"{name}quotes",
            default=None,
            help="Trust quotation marks, or take them as text.",
        ),
        option("summaries", type=click.Choice(["drop", "keep"]), help="Rows such as Total."),
    )


def table_options(*missing: str) -> Decorator:
    """Those of `read_table`. `missing` are further spellings of `--na`."""
    return together(
        dialect_options(),
        click.option(
            "--header",
            metavar="0|1|2|A,B,...",
            callback=_header,
            help="The table's rows of names, or names for one without.",
        ),
        click.option("--skip", type=click.IntRange(0), help="Lines above the table."),
        click.option(
            "--na", *missing, "na", multiple=True, metavar="CODE", help="A missing value's code."
        ),
        click.option(
            "--dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="The order in 01/02/2024."
        ),
        click.option("--text", multiple=True, metavar="COLUMN", help="Keep this column as text."),
    )


def read_table(
    path: Path | str,
    given: dict[str, Any],
    script: Script | None = None,
    name: str = "table",
    spelling: dict[str, str] = TABLE_OPTIONS,
    **own: Any,
) -> Any:
    """A table, as the options of `table_options` ask; in `script`, as `name`."""
    script = script or Script()
    options = {key: given[key] for key in (*DIALECT, "header", "skip", "dates")}
    options |= {"missing": list(given["na"]) or None, "text": list(given["text"]) or None}
    with naming_options(spelling):
        script.call(name, "pk.read_table", path, **options | own)
    return script[name]


def by_id(data: Any) -> Any:
    """With any column `id` as the index."""
    named = [name for name in data.columns if name.casefold() == "id"]
    return data.set_index(named[0]) if named and data.index.name is None else data


trait_options = together(
    click.option("--traits", metavar="A,B,...", help="[default: all columns but the ids]"),
    click.option("--drop", multiple=True, metavar="COLUMN", help="No trait; may be repeated."),
)


def read_traits(path: Path, given: dict[str, Any]) -> Any:
    """The columns that `trait_options` choose, indexed by any ids."""
    data = by_id(read_table(path, given, id=given["id_column"]))

    def spelt(names: Any) -> list[str]:
        return [data.columns[find_column(list(data.columns), name.strip())] for name in names]

    chosen = spelt(given["traits"].split(",")) if given["traits"] else data.columns
    dropped = spelt(given["drop"])
    return data[[name for name in chosen if name not in dropped]]


def read_new_rows(path: Path, given: dict[str, Any], **own: Any) -> Any:
    """The rows to predict, which are read as the first table is, but from `--new-sheet`."""
    spelling = TABLE_OPTIONS | {"sheet": "--new-sheet"}
    return read_table(path, given, spelling=spelling, sheet=given["new_sheet"], **own)


def read_side_table(path: Path | str, given: dict[str, Any]) -> Any:
    """A matrix or a pedigree, which has the first table's locale but its own layout."""
    options = {name: given[name] for name in ("decimal", "encoding")}
    with naming_options({name: TABLE_OPTIONS[name] for name in options}):
        return pk.read_table(path, **options)


new_sheet_option = click.option(
    "--new-sheet", metavar="NAME", help="The sheet with the rows to predict."
)
