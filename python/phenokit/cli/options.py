"""Options that several commands have."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)
TABLE_FORMATS = ("text", "csv", "tsv", "json")


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def by_column(context: Any, option: Any, items: tuple[str, ...]) -> dict[str, str]:
    """The callback of an option that is repeated as COLUMN=VALUE."""
    if not all("=" in item for item in items):
        raise click.UsageError(f"{option.opts[0]} takes a column, = and its value")
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items)}


figure_option = click.option(
    "--figure", "--plot", "figure", type=FILE, help="Save a figure as PNG, PDF or SVG."
)
mirrored_option = click.option(
    "--mirrored",
    type=click.Choice(["refuse", "flip", "keep"]),
    help="What to do with mirror images of the majority.  [default: refuse]",
)
threads_option = click.option("--threads", type=int, help="[default: one for each core]")
id_option = click.option(
    "--id", "id_column", metavar="COLUMN", help="Names the rows.  [default: id]"
)
table_result_options = together(
    click.option(
        "--format",
        type=click.Choice(TABLE_FORMATS, case_sensitive=False),
        help="[default: by extension, or text]",
    ),
    click.option("-o", "--output", "destination", type=FILE, help="Write the table to this file."),
)
result_options = together(table_result_options, figure_option)
save_option = click.option(
    "--save", type=FILE, help="Keep the fit, for phenokit predict or pk.load."
)
fit_options = together(result_options, save_option)
seed_option = click.option("--seed", type=int, help="The default is fixed, so that runs repeat.")
draw_options = together(
    click.option("-n", "--permutations", type=int, default=999, show_default=True), seed_option
)
dispersion_option = click.option(
    "--dispersion", metavar="FORMULA", help='A model of the dispersion, as "~ size".'
)
diagnose_option = click.option(
    "--diagnose/--no-diagnose", default=True, help="Check the fit, and say what to try."
)
REGRESSION_OPTIONS = {
    name: f"--{name.replace('_', '-')}"
    for name in (
        "family",
        "link",
        "dispersion",
        "dispersion_link",
        "zero_inflation",
        "hurdle",
        "weights",
        "residual",
    )
}
"""The option for each argument that all regressions take."""
regression_options = together(
    click.option(
        "--family", default="gaussian", show_default=True, help="Such as poisson or gamma."
    ),
    click.option("--link", help="[default: the family's]"),
    dispersion_option,
    click.option("--dispersion-link", type=click.Choice(["log", "identity"]), default="log"),
    click.option("--zero-inflation", metavar="FORMULA", help='A model of extra zeros, as "~ 1".'),
    click.option("--hurdle", metavar="FORMULA", help="A model of all the zeros."),
    click.option("--weights", metavar="COLUMN", help="Precisions, trials or frequencies."),
    id_option,
    diagnose_option,
)
