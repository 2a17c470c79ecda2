"""phenokit report"""

from pathlib import Path
from typing import Any

import click

from phenokit.cli import output
from phenokit.cli.analysis import analysis_options, input_files
from phenokit.cli.options import FILE
from phenokit.cli.report.study import Study
from phenokit.cli.running import running
from phenokit.io import write_text


@click.command()
@click.argument("landmarks")
@analysis_options
@click.option(
    "--groups",
    "--pairwise",
    "groups",
    multiple=True,
    metavar="COLUMN",
    help="Compare these groups; a:b crosses two.  [default: each factor of the formula]",
)
@click.option("--links", type=FILE, help="Pairs of landmarks to join in the figures.")
@click.option("--mesh", type=FILE, help="One specimen's surface, on which to show the changes.")
@click.option("--mesh-of", metavar="ID", help="That specimen.  [default: the mesh file's name]")
@click.option("--title", help="[default: after the landmark file]")
@click.option("-o", "--output", "destination", type=FILE, default="report.html", show_default=True)
def report(destination: Path, **given: Any) -> None:
    """Analyse LANDMARKS, and write the whole study as one page that needs no other file.

    \b
    phenokit report skulls.tps --data specimens.csv --formula "shape ~ log(size) * species"
    """
    from phenokit.cli.report.sections import page

    if given["mesh_of"] and not given["mesh"]:
        raise click.UsageError("--mesh-of names the specimen of a mesh; give its file with --mesh")
    inputs = [*input_files(given), given["links"], given["mesh"]]
    output.check_outputs([destination, given["checkpoint"]], inputs)
    with running(given):
        text = page(Study.of(given))
    if str(destination) == "-":
        click.echo(text, nl=False)
    else:
        write_text(destination, text)
        click.echo(f"Wrote {destination}")
