"""phenokit gpa"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.options import FILE, figure_option, mirrored_option, save_option, threads_option
from phenokit.cli.reading import landmark_options, read_landmarks, written_format_option
from phenokit.io import files_of


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="LANDMARKS...")
@click.option("-o", "--output", "destination", type=FILE, help="[default: print a CSV table]")
@written_format_option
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
@save_option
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
        [destination, figure, given["save"]],
        [*files_of(paths), given["sliders"], given["surfaces"]],
    )
    output.check_figure(figure)
    if given["slide_curves"] and (given["sliders"] or given["surfaces"]):
        raise click.UsageError(
            "--slide-curves can renumber landmarks; use it without other sliders"
        )
    landmarks = read_landmarks(paths[0] if len(paths) == 1 else paths, given)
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
    if given["save"] is not None:
        aligned.save(given["save"])
    output.write_landmarks(aligned, given["format"], destination)
    if figure is not None:
        from matplotlib.figure import Figure

        drawing = Figure(figsize=(6.5, 5), layout="constrained")
        aligned.plot(drawing.add_subplot(projection="3d" if landmarks.n_dims == 3 else None))
        output.save_figure(drawing, figure)
