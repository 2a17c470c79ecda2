"""phenokit convert"""

from pathlib import Path
from typing import Any

import click

from phenokit.cli import output
from phenokit.cli.reading import landmark_options, read_landmarks, written_format_option
from phenokit.io import files_of


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="LANDMARKS... [OUTPUT]")
@click.option(
    "-o", "--output", "destination", type=click.Path(path_type=Path), help="Or - to print."
)
@written_format_option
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
    output.write_landmarks(
        read_landmarks(paths[0] if len(paths) == 1 else paths, given), given["format"], destination
    )
