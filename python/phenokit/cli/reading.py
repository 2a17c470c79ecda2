"""The options with which every command reads landmarks."""

import warnings
from typing import Any

import click

from phenokit.cli.messages import naming_options
from phenokit.cli.options import Decorator, together
from phenokit.cli.script import Script
from phenokit.cli.tables import DIALECT, dialect_options
from phenokit.io import FORMATS, WRITTEN_FORMATS, RaggedWarning

_NAMES = ("n_dims", "id_column", "landmark_column", "labels", "missing", "scale", "frame", "match")


def _missing(context: Any, option: Any, value: str | None) -> float | bool | None:
    if value is None:
        return None
    return False if value.lower() == "none" else click.FLOAT(value, option, context)


_own_options = together(
    click.option(
        "--from", "source_format", type=click.Choice(FORMATS), help="[default: by content]"
    ),
    click.option(
        "--n-dims", "--dims", type=click.IntRange(2, 3), help="For a file that does not state them."
    ),
    click.option("--id-column", metavar="NAME", help="The landmark file's ids, such as image."),
    click.option("--landmark-column", metavar="NAME", help="The landmarks of a long table."),
    click.option("--labels", metavar="A,B,...", help="The landmarks of a wide table."),
    click.option("--frame", type=click.Choice(["RAS", "LPS"]), help="Of points in 3D."),
    click.option(
        "--missing", metavar="NUMBER", callback=_missing, help="Marks missing landmarks; or none."
    ),
    click.option("--scale", type=float, help="Units per pixel, for specimens without SCALE."),
    click.option("--unscaled", is_flag=True, help="Ignore SCALE, keeping sizes in pixels."),
    click.option("--match", type=click.Choice(["label", "position"]), help="Between files."),
    click.option("--drop-empty", is_flag=True, help="Leave out records not yet digitised."),
    click.option(
        "--resample", metavar="N[,N...]", help="Put N evenly spaced points on each curve."
    ),
)


written_format_option = click.option(
    "--format", "--to", type=click.Choice(WRITTEN_FORMATS), help="[default: by extension]"
)


def landmark_options(prefix: str = "") -> Decorator:
    """Beside a table's own options, those for a table of coordinates take a `prefix`."""
    return together(_own_options, dialect_options(prefix, "landmark_"))


def read_landmarks(
    source: Any, given: dict[str, Any], script: Script | None = None, prefix: str = ""
) -> Any:
    """The landmarks, as the options of `landmark_options` ask; in `script`, as `landmarks`."""
    script = script or Script()
    if given["unscaled"] and given["scale"] is not None:
        raise click.UsageError("give --scale or --unscaled, not both")
    counts = (given["resample"] or "").split(",")
    if given["resample"] is not None and not all(n.strip().isdecimal() for n in counts):
        raise click.UsageError("--resample takes whole numbers, such as 20 or 20,35")
    options = {name: given[name] for name in _NAMES} | {"format": given["source_format"]}
    options |= {name: given[f"landmark_{name}"] for name in DIALECT}
    spelling = {name: f"--{name.replace('_', '-')}" for name in _NAMES} | {"format": "--from"}
    spelling |= {name: f"--{prefix}{name}" for name in DIALECT}
    options["labels"] = given["labels"] and given["labels"].split(",")
    options["scale"] = False if given["unscaled"] else given["scale"]
    with naming_options(spelling):
        if given["drop_empty"] or given["resample"]:
            warnings.simplefilter("ignore", RaggedWarning)
        script.call("landmarks", "pk.read_landmarks", source, **options)
    if given["drop_empty"]:
        script.call("landmarks", "landmarks.drop_empty")
    if given["resample"] is not None:
        points = list(map(int, counts)) if counts[1:] else int(counts[0])
        script.call("landmarks", "landmarks.resample_curves", points)
    return script["landmarks"]
