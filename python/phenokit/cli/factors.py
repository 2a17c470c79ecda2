"""phenokit factors"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import naming_options
from phenokit.cli.options import FILE, fit_options, id_option, threads_option
from phenokit.cli.tables import read_traits, table_options, trait_options
from phenokit.errors import InputError
from phenokit.io import read_text

EXPLORING = ("n_factors", "method", "rotation")
SPELLING = {"traits": "--traits", "id": "--id", "method": "--method", "rotation": "--rotation"}


@click.command()
@click.argument("table", type=FILE)
@click.option("--n-factors", type=click.IntRange(1), help="[default: by parallel analysis]")
@click.option("--method", type=click.Choice(["minres", "ml"]), help="[default: minres]")
@click.option(
    "--rotation",
    type=click.Choice(["oblimin", "promax", "varimax", "none"]),
    help="[default: oblimin]",
)
@click.option("--model", help="Test this model instead: lavaan's syntax, or a file that holds it.")
@click.option("--scores", type=FILE, help="Write each row's factor scores here.")
@trait_options
@id_option
@table_options("--missing")
@fit_options
@threads_option
def factors(table: Path, model: str | None, **given: Any) -> None:
    """Explore the traits of TABLE for common factors, or test a model of them.

    \b
    phenokit factors plants.csv --id line --drop site --scores scores.csv
    phenokit factors plants.csv --model "size =~ height + mass + leaf; seed =~ length + width"
    """
    options = {name: given[name] for name in EXPLORING if given[name] is not None}
    if model is not None and options:
        raise click.UsageError(
            "--model gives the factors; leave out --n-factors, --method and --rotation"
        )
    file = None if model is None or "=~" in model else Path(model)
    output.check(given, [table, file], given["scores"])
    data = read_traits(table, given)
    with pk.options(threads=given["threads"]), naming_options(SPELLING):
        fit: Any
        if model is not None:
            fit = pk.cfa(read_text(file) if file else model, data)
            shown = fit.parameters
        else:
            if "n_factors" not in options:
                options["n_factors"] = _counted(data, given)
            fit = pk.efa(data, **options)
            shown = fit.loadings.assign(uniqueness=fit.uniquenesses).rename_axis("trait")
        if given["figure"] is not None:
            output.save_plot(fit.plot, given["figure"])
        if given["scores"] is not None:
            pk.write_table(fit.scores, given["scores"])
        output.write_result(fit, given, table=shown)


def _counted(data: Any, given: dict[str, Any]) -> int:
    if not (count := pk.parallel_analysis(data, method=given["method"] or "minres").n_factors):
        raise InputError(
            "parallel analysis finds no factor: the traits correlate no more than independent ones "
            "would. To fit some all the same, give --n-factors"
        )
    return count
