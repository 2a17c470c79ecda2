"""Where a command's table and figure go."""

import json
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli.messages import in_options
from phenokit.cli.options import REGRESSION_OPTIONS, TABLE_FORMATS
from phenokit.errors import InputError
from phenokit.io import table_text, write_table, write_text
from phenokit.runtime import as_path, atomic_write, check_writable, identity, is_stream

FIGURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".eps")


def _files_at(path: Path) -> list[Path]:
    """The file itself, or the specimens' files that writing to a folder replaces."""
    if not os.path.isdir(as_path(path)):
        return [path]
    from phenokit.io import specimen_files

    return specimen_files(as_path(path), ".mrk.json")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """Refuse, before any work, to write over an input or where writing would fail."""
    taken = {identity(path) for path in inputs if path is not None}
    for path in (path for path in outputs if path is not None and str(path) != "-"):
        check_writable(path)
        if is_stream(path):
            continue
        for file in _files_at(path):
            if identity(file) in taken:
                raise InputError(f"{file} would be overwritten while in use; choose another name")
        taken.add(identity(path))


def check_figure(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in FIGURE_FORMATS:
        raise InputError(f"cannot tell the format of {path}; end it in .png, .pdf or .svg")


def check(given: dict[str, Any], inputs: Iterable[Any], *more: Path | None) -> None:
    """Check the outputs that the shared options name, and any `more`."""
    shared = (given.get(name) for name in ("destination", "figure", "save", "checkpoint"))
    check_outputs([*shared, *more], inputs)
    check_figure(given.get("figure"))


def _records(table: Any) -> list[dict[str, Any]]:
    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    counts_rows = table.index.name is None and list(table.index) == list(range(len(table)))
    records = table.reset_index(drop=counts_rows).to_dict("records")
    return [{name: finite(value) for name, value in row.items()} for row in records]


def _json(result: Any, fit: Any, table: Any) -> str:
    report = {"version": result.version, "settings": result.settings, "table": _records(table)}
    if hasattr(fit, "variances"):
        report["variances"] = _records(fit.variances)
        report["correlations"] = {
            name: _records(x) for name, x in fit.correlations.items() if len(x) > 1
        }
    if len(getattr(fit, "parameters", ())):
        report["parameters"] = _records(fit.parameters.rename_axis("parameter"))
    report["result"] = result.to_dict()
    if fit is not None and fit is not result:
        report["fit"] = fit.to_dict()
    return json.dumps(report, indent=2, default=str) + "\n"


def _text(result: Any, fit: Any) -> str:
    text = f"{result}\n"
    for note in getattr(fit, "notes", ()):
        text = text.replace(note, in_options(note, REGRESSION_OPTIONS))
    return text


def write_result(
    result: Any, given: dict[str, Any], fit: Any = None, *, table: Any = None, saved: Any = None
) -> None:
    """Print a result or write it to a file, as the options of `fit_options` ask.

    Delimited text and workbooks hold `table`, by default the result's own. JSON holds the whole
    result, and the regression `fit` that it comes from. `--save` keeps `saved`, or else the fit, or
    else the result.
    """
    if given.get("save") is not None:
        next(x for x in (saved, fit, result) if x is not None).save(given["save"])
    path, table = given["destination"], result.table if table is None else table
    suffix = "" if path is None else path.suffix.lower().lstrip(".")
    if path is not None and suffix == "xlsx":
        return write_table(table, path)
    format = given["format"] or (suffix if suffix in TABLE_FORMATS else "text")
    if format in ("csv", "tsv"):
        text = table_text(table, "," if format == "csv" else "\t")
    else:
        text = _json(result, fit, table) if format == "json" else _text(result, fit)
    if path is None or str(path) == "-":
        return click.echo(text, nl=False)
    return write_text(path, text)


def write_note(text: str, given: dict[str, Any]) -> None:
    """After a printed table, or else on standard error, where it cannot spoil a file."""
    in_text = given["destination"] is None and given["format"] in (None, "text")
    click.echo("\n" * in_text + text, err=not in_text)


def write_landmarks(landmarks: Any, format: str | None, destination: Path | None) -> None:
    from phenokit.io import landmarks_text

    if destination is None or str(destination) == "-":
        click.echo(landmarks_text(landmarks, format or "wide"), nl=False)
    else:
        pk.write_landmarks(landmarks, destination, format)


def save_plot(plot: Callable[[], Any], path: Path) -> None:
    """Save what a result's plot method draws on a figure of its own."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    drawn = plot()
    figure = (drawn.flat[0] if hasattr(drawn, "flat") else drawn).figure
    save_figure(figure, path)
    pyplot.close(figure)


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
