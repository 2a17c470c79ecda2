"""phenokit outlines"""

from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import naming_options
from phenokit.cli.options import fit_options, threads_option
from phenokit.io import image_files

_TRACING = ("scale", "objects", "label", "background", "threshold", "min_area")
_OPTIONS = {name: f"--{name.replace('_', '-')}" for name in (*_TRACING, "flip", "normalize")}
_NORMALIZE: dict[str, bool | str] = {
    "auto": True,
    "mean": "mean",
    "ellipse": "ellipse",
    "none": False,
}


def _labels(context: Any, option: Any, values: tuple[str, ...]) -> list[int | str] | None:
    return [int(value) if value.isdecimal() else value for value in values] or None


def coefficient_table(fourier: pk.EllipticFourier) -> Any:
    """The coefficients, after each specimen's size if that is known."""
    table = fourier.to_frame()
    if fourier.size_problem is None:
        table.insert(0, "size", fourier.size)
    return table


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="IMAGES...")
@click.option("--harmonics", type=int, help="[default: enough for 99.99% of the power]")
@click.option(
    "--normalize",
    type=click.Choice(list(_NORMALIZE)),
    default="auto",
    show_default=True,
    help="How to remove size, orientation and start. Momocs uses the ellipse.",
)
@click.option("--flip", multiple=True, metavar="ID", help="Reflect this specimen first.")
@click.option("--scale", type=float, help="Units per pixel.")
@click.option(
    "--objects",
    type=click.Choice(["one", "largest", "all"]),
    default="one",
    show_default=True,
    help="Which to trace in each image.",
)
@click.option(
    "--label",
    multiple=True,
    callback=_labels,
    metavar="VALUE",
    help="The specimen's number or colour in a label image. Repeat it to join parts.",
)
@click.option("--background", type=click.Choice(["light", "dark"]), help="[default: the border's]")
@click.option("--threshold", type=float, help="From the background (0) to the object (1).")
@click.option("--min-area", type=float, help="Objects of fewer pixels are specks.")
@fit_options
@threads_option
def outlines(paths: tuple[str, ...], **given: Any) -> None:
    """Trace masks or silhouettes, and give their elliptic Fourier coefficients.

    IMAGES are a folder or files. A table has a row for each specimen, and text is a guide to the
    number of harmonics.

    \b
    phenokit outlines leaves --output coefficients.csv --figure outlines.png
    """
    output.check(given, [file for path in paths for file in image_files(path)])
    with pk.options(threads=given["threads"]), naming_options(_OPTIONS):
        traced = pk.read_outlines(list(paths), **{name: given[name] for name in _TRACING})
        normalize, flip = _NORMALIZE[given["normalize"]], list(given["flip"]) or None
        fourier = pk.elliptic_fourier(traced, given["harmonics"], normalize, flip=flip)
    if given["figure"] is not None:
        figure, (shapes, errors) = output.new_figure(2)
        fourier.plot(shapes)
        fourier.plot_harmonics(errors)
        output.save_figure(figure, given["figure"])
    output.write_result(fourier, given, table=coefficient_table(fourier))
