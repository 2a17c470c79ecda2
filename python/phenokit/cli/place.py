"""phenokit place"""

import warnings
from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import in_options, naming_options
from phenokit.cli.options import FILE, threads_option
from phenokit.cli.reading import written_format_option
from phenokit.errors import InputError, quietly
from phenokit.io import files_of, write_table
from phenokit.runtime import atomic_write

ON_A_PAGE = 12
_OPTIONS = {"known": "--known", "mirrored": "--mirrored", "frame": "--frame"}


def _write_sheet(placed: pk.Placement, meshes: Any, path: Path) -> None:
    """A PDF has every specimen, from the worst; a picture has its first page."""
    if path.suffix.lower() != ".pdf":
        return output.save_figure(placed.plot_sheet(meshes, ON_A_PAGE), path)
    from matplotlib.backends.backend_pdf import PdfPages

    ids = placed.worst_first
    with atomic_write(path) as temporary, PdfPages(temporary) as pages:
        for start in range(0, len(ids), ON_A_PAGE):
            pages.savefig(placed.plot_sheet(meshes, ids[start : start + ON_A_PAGE]), dpi=200)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="MESHES...")
@click.option(
    "-t",
    "--template",
    "templates",
    type=FILE,
    nargs=2,
    multiple=True,
    metavar="MESH LANDMARKS",
    help="A mesh and its landmarks. Repeat it for several.",
)
@click.option(
    "--choose", type=int, metavar="N", help="Only name N meshes to digitise as templates."
)
@click.option("--known", metavar="LANDMARKS", help="Landmarks that some meshes have already.")
@click.option("--spread", type=int, metavar="N", help="Add N even points to the one template.")
@click.option(
    "--mirrored",
    type=click.Choice(["refuse", "keep"]),
    default="refuse",
    show_default=True,
    help="What to do with mirror images of the template.",
)
@click.option(
    "-o",
    "--output",
    "destination",
    type=click.Path(path_type=Path),
    help="A file, or a folder of Slicer's markups.  [default: print a CSV table]",
)
@written_format_option
@click.option(
    "--frame",
    type=click.Choice(["RAS", "LPS"]),
    help="For files that state their own. Give LPS if the markups do and the meshes do not.",
)
@click.option("--quality", type=FILE, help="Write a table with a row for each specimen.")
@click.option("--doubt", type=FILE, help="Write a table of every point's doubt.")
@click.option("--sheet", type=FILE, help="Save pictures: of all in a PDF, or of the 12 worst.")
@threads_option
def place(paths: tuple[str, ...], templates: Any, destination: Path | None, **given: Any) -> None:
    """Carry a template's landmarks to MESHES, which are a folder or files.

    Specimens that fail are named, and left out of the landmarks.

    \b
    phenokit place scans --choose 5
    phenokit place scans -t a.ply a.mrk.json -o landmarks.csv --sheet check.pdf
    """
    if bool(templates) == (given["choose"] is not None):
        raise click.UsageError("give --template MESH LANDMARKS, or --choose N to find templates")
    if given["spread"] is not None and len(templates) != 1:
        raise click.UsageError("--spread takes one --template")
    frame = {"frame": given["frame"]} if given["frame"] else {}
    meshes: Any = pk.read_meshes(list(paths), **frame)
    if given["choose"] is not None:
        with pk.options(threads=given["threads"]):
            return click.echo("\n".join(pk.choose_templates(meshes, given["choose"])))
    known_files = files_of([given["known"]]) if given["known"] else []
    output.check_outputs(
        [destination, given["quality"], given["doubt"], given["sheet"]],
        [*meshes.sources.values(), *(path for pair in templates for path in pair), *known_files],
    )
    output.check_figure(given["sheet"])
    surfaces = [pk.read_mesh(mesh, **frame) for mesh, _ in templates]
    landmarks = [pk.read_landmarks(points, **frame) for _, points in templates]
    known = pk.read_landmarks(given["known"], **frame) if given["known"] else None
    with pk.options(threads=given["threads"]), naming_options(_OPTIONS):
        if given["spread"] is not None:
            landmarks = [pk.spread_points(surfaces[0], given["spread"], landmarks[0])]
        # These specimens are listed below, a line each.
        warnings.filterwarnings("ignore", r".*`\.(failed|plot_sheet)")
        placed = pk.place_landmarks(meshes, surfaces, landmarks, known, mirrored=given["mirrored"])
    _write(placed, meshes, destination, given)


def _write(placed: pk.Placement, meshes: Any, destination: Path | None, given: Any) -> None:
    quality, failed = placed.quality, placed.failed
    for name, note in (failed | placed.notes).items():
        kind = "failed" if name in failed else "check"
        click.echo(f"{kind}: {name}: {in_options(note, _OPTIONS)}", err=True)
    if len(failed) < len(placed):
        output.write_landmarks(placed.drop_failed(), given["format"], destination)
    if given["quality"] is not None:
        write_table(quality, given["quality"])
    if given["doubt"] is not None:
        import pandas as pd

        columns = placed.labels or range(1, placed.doubt.shape[1] + 1)
        write_table(pd.DataFrame(placed.doubt, quality.index, list(columns)), given["doubt"])
    if given["sheet"] is not None:
        with quietly():
            _write_sheet(placed, meshes, given["sheet"])
    if len(failed) == len(placed):
        raise InputError("no specimen got landmarks")
