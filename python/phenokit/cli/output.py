"""Where a command's table and figure go."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from phenokit.cli.messages import in_options
from phenokit.cli.options import REGRESSION_OPTIONS, TABLE_FORMATS
from phenokit.errors import InputError, warn
from phenokit.io import specimen_files, table_text, write_table, write_text
from phenokit.runtime import as_path, atomic_write, check_writable, identity, is_stream

FIGURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".eps")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """Refuse, before any work, to write over an input or where writing would fail."""
    taken = {identity(path) for path in inputs if path is not None}
    for path in (path for path in outputs if path is not None and str(path) != "-"):
        check_writable(path)
        if is_stream(path):
            continue
        is_folder = os.path.isdir(as_path(path))
        for file in specimen_files(as_path(path), ".mrk.json") if is_folder else [path]:
            if identity(file) in taken:
                raise InputError(f"{file} would be overwritten while in use; choose another name")
        taken.add(identity(path))


def check_figure(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in FIGURE_FORMATS:
        raise InputError(f"cannot tell the format of {path}; end it in .png, .pdf or .svg")


def _records(table: Any) -> list[dict[str, Any]]:
    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    records = table.reset_index().to_dict("records")
    return [{name: finite(value) for name, value in row.items()} for row in records]


def _json(result: Any, fit: Any) -> str:
    report = {
        "version": result.version,
        "settings": result.settings,
        "table": _records(result.table),
    }
    if hasattr(fit, "variances"):
        report["variances"] = _records(fit.variances)
        report["correlations"] = {
            name: _records(x) for name, x in fit.correlations.items() if len(x) > 1
        }
    if len(getattr(fit, "parameters", ())):
        report["parameters"] = _records(fit.parameters.rename_axis("parameter"))
    return json.dumps(report, indent=2) + "\n"


def _text(result: Any, fit: Any) -> str:
    text = f"{result}\n"
    for note in getattr(fit, "notes", ()):
        text = text.replace(note, in_options(note, REGRESSION_OPTIONS))
    return text


def write_result(result: Any, format: str | None, path: Path | None, fit: Any = None) -> None:
    """Print a result's table, or write it to a file whose extension gives the default format.

    JSON holds the variances and other parameters of the regression `fit` that it comes from.
    """
    suffix = "" if path is None else path.suffix.lower().lstrip(".")
    if path is not None and suffix == "xlsx":
        return write_table(result.table, path)
    format = format or (suffix if suffix in TABLE_FORMATS else "text")
    if format in ("csv", "tsv"):
        text = table_text(result.table, "," if format == "csv" else "\t")
    else:
        text = (_json if format == "json" else _text)(result, fit)
    if path is None or str(path) == "-":
        return click.echo(text, nl=False)
    return write_text(path, text)


def diagnosis_of(fit: Any) -> Any:
    """The fit's checks, or None with a warning if it cannot be checked."""
    try:
        return fit.diagnose()
    except InputError as error:
        warn(f"the fit was not checked: {error}")
        return None


def write_verdict(diagnosis: Any, format: str | None, path: Path | None) -> None:
    """After a printed table, or else on standard error, where it cannot spoil a file."""
    if diagnosis is not None:
        in_text = path is None and format in (None, "text")
        verdict = in_options(diagnosis.verdict, REGRESSION_OPTIONS)
        click.echo("\n" * in_text + verdict, err=not in_text)


def new_figure(panels: int) -> tuple[Any, Any]:
    """A figure that needs no display, and its row of axes."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * panels, 4.5), layout="constrained")
    row = figure.subplots(1, panels, squeeze=False)[0]
    for ax in row:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, row


def save_figure(figure: Any, path: Path) -> None:
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=200)
