"""phenokit convert, and phenokit gpa"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.options import FILE, figure_option, mirrored_option, threads_option
from phenokit.cli.reading import landmark_options, read_landmarks
from phenokit.io import WRITTEN_FORMATS, files_of, landmarks_text

_FORMAT = click.option(
    "--format", "--to", type=click.Choice(WRITTEN_FORMATS), help="[default: by extension]"
)


def _source(paths: tuple[str, ...]) -> Any:
    return paths[0] if len(paths) == 1 else paths


def _write(landmarks: Any, format: str | None, destination: Path | None) -> None:
    if destination is None or str(destination) == "-":
        click.echo(landmarks_text(landmarks, format or "wide"), nl=False)
    else:
        pk.write_landmarks(landmarks, destination, format)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="LANDMARKS... [OUTPUT]")
@click.option(
    "-o", "--output", "destination", type=click.Path(path_type=Path), help="Or - to print."
)
@_FORMAT
@landmark_options()
def convert(paths: tuple[str, ...], destination: Path | None, **given: Any) -> None:
    """Write LANDMARKS, which are files, a folder or a pattern, in another format.

    \b
    phenokit convert skulls.nts skulls.tps
    phenokit convert markups/*.mrk.json --output skulls.csv
    """
    # A shell's pattern would otherwise make its last file the output.
    if destination is None and len(paths) != 2:
        raise click.UsageError("give one input and the output, or name the output with --output")
    if destination is None:
        paths, destination = paths[:1], Path(paths[1])
        if destination.exists() and destination.suffix.lower() == Path(paths[0]).suffix.lower():
            raise click.UsageError(f"{destination} may be an input; to replace it, use --output")
    output.check_outputs([destination], files_of(paths))
    _write(read_landmarks(_source(paths), given), given["format"], destination)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="LANDMARKS...")
@click.option("-o", "--output", "destination", type=FILE, help="[default: print a CSV table]")
@_FORMAT
@click.option("--sliders", type=FILE, help="Semilandmarks on curves: before, slider, after.")
@click.option("--surfaces", type=FILE, help="Semilandmarks on surfaces, one number a row.")
@click.option("--slide-curves", is_flag=True, help="Slide the points of the file's own curves.")
@click.option(
    "--criterion",
    type=click.Choice(["bending_energy", "procrustes"]),
    default="bending_energy",
    show_default=True,
)
@click.option("--like-r", is_flag=True, help="Align and slide as geomorph does.")
@mirrored_option
@figure_option
@threads_option
@landmark_options()
def gpa(
    paths: tuple[str, ...], destination: Path | None, figure: Path | None, **given: Any
) -> None:
    """Align LANDMARKS, and write their shapes with their centroid sizes.

    \b
    phenokit gpa skulls.tps --sliders sliders.nts --output aligned.csv
    """
    output.check_outputs(
        [destination, figure], [*files_of(paths), given["sliders"], given["surfaces"]]
    )
    output.check_figure(figure)
    if given["slide_curves"] and (given["sliders"] or given["surfaces"]):
        raise click.UsageError(
            "--slide-curves can renumber landmarks; use it without other sliders"
        )
    landmarks = read_landmarks(_source(paths), given)
    if given["slide_curves"]:
        landmarks = landmarks.with_sliders()
    curves, surfaces = (
        given[name] and pk.read_sliders(given[name], landmarks.coords.shape[1])
        for name in ("sliders", "surfaces")
    )
    with pk.options(threads=given["threads"]):
        aligned = pk.gpa(
            landmarks,
            curves,
            surfaces,
            given["criterion"],
            mirrored=given["mirrored"] or "refuse",
            like_r=given["like_r"],
        )
    _write(aligned, given["format"], destination)
    if figure is not None:
        from matplotlib.figure import Figure

        drawing = Figure(figsize=(6.5, 5), layout="constrained")
        aligned.plot(drawing.add_subplot(projection="3d" if landmarks.n_dims == 3 else None))
        output.save_figure(drawing, figure)
