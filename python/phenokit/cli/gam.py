"""phenokit gam"""

from pathlib import Path
from typing import Any

import click
import numpy as np

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import naming_options
from phenokit.cli.options import (
    FILE,
    REGRESSION_OPTIONS,
    by_column,
    fit_options,
    regression_options,
    threads_option,
)
from phenokit.cli.regression import beside, write_regression
from phenokit.cli.script import Script
from phenokit.cli.structures import residual_option
from phenokit.cli.tables import (
    new_sheet_option,
    read_new_rows,
    read_side_table,
    read_table,
    table_options,
)
from phenokit.cli.trees import read_tree, rooting_options
from phenokit.data import as_dataset
from phenokit.errors import InputError
from phenokit.formula import parse_formula


def _numbers(option: str, text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise click.UsageError(
            f"{option} takes numbers with commas between; got {text!r}"
        ) from None


def _spelt_like(tree: Any, names: tuple[Any, ...]) -> Any:
    """Newick writes spaces as underscores, and a table seldom does."""
    tips = set(tree.tips)
    spelling = {x.replace("_", " "): x for x in names if isinstance(x, str) and x not in tips}
    spare = tips.difference(names)
    return tree.rename(lambda x: spelling.get(x.replace("_", " "), x) if x in spare else x)


def _penalties(
    formula: str, data: Any, new: Any, tree: Any, given: dict[str, Any]
) -> dict[str, Any]:
    """Those that the options give, and a random walk for any other numeric `mrf` variable."""
    from phenokit.additive import check_numbers, field_levels, tip_variable

    found: dict[str, Any] = {
        name: read_side_table(path, given) for name, path in given["penalty"].items()
    }
    found |= {
        name: pk.neighbour_graph(read_side_table(path, given))
        for name, path in given["neighbours"].items()
    }
    parsed = parse_formula(formula, list(data), smooths=True)
    levels = {
        k: x
        for k, x in field_levels(parsed, as_dataset(data), list(found)).items()
        if k not in found
    }
    later = {} if new is None else field_levels(parsed, as_dataset(new), list(found))
    if tree is not None:
        tree = _spelt_like(
            tree, tuple(x for own in (*levels.values(), *later.values()) for x in own)
        )
        found[tip_variable(levels, tree)] = tree
    periods = {name: _numbers("--period", text)[0] for name, text in given["period"].items()}
    for name in (x for x in levels if x not in found):
        own = levels[name] + later.get(name, ())
        if any(isinstance(level, str) for level in own):
            check_numbers(name, np.array(own, object), could_be_ids=False)
            raise InputError(f"{name!r} needs a penalty; give --tree, --neighbours or --penalty")
        found[name] = pk.random_walk(list(own), period=periods.pop(name, None))
    if periods:
        raise InputError(
            f'--period needs a numeric variable with bs="mrf"; got {next(iter(periods))!r}'
        )
    return found


@click.command()
@click.argument("table", type=FILE)
@click.option("-f", "--formula", required=True, help='Such as "y ~ s(time) + habitat".')
@regression_options
@residual_option
@click.option("--tree", type=FILE, help='The penalty of the species\' smooth with bs="mrf".')
@rooting_options
@click.option(
    "--neighbours",
    multiple=True,
    metavar="COLUMN=FILE",
    callback=by_column,
    help="A table of pairs.",
)
@click.option(
    "--penalty",
    multiple=True,
    metavar="COLUMN=FILE",
    callback=by_column,
    help="A labelled precision matrix.",
)
@click.option(
    "--period",
    multiple=True,
    metavar="COLUMN=LENGTH",
    callback=by_column,
    help="Make a random walk cyclic.",
)
@click.option(
    "--knots",
    multiple=True,
    metavar="COLUMN=A,B",
    callback=by_column,
    help="Ends or knots of cr, cc or ps.",
)
@click.option("--method", type=click.Choice(["REML", "ML"], case_sensitive=False), default="REML")
@click.option("--select", is_flag=True, help="Let whole smooths shrink to zero.")
@click.option("--predictions", type=FILE, help="Write the rows with fit, se, lower and upper.")
@click.option("--new", type=FILE, help="The rows to predict.  [default: all of TABLE]")
@click.option("--like-r", is_flag=True, help="Test and draw bands as mgcv does.")
@click.option("--unconditional", is_flag=True, help="With --like-r, mgcv's wider bands.")
@click.option("--leave-out", metavar="COLUMN", help="Cross-validate over its levels instead.")
@click.option("--forecast", metavar="COLUMN", help="Cross-validate over its later values instead.")
@table_options("--missing")
@new_sheet_option
@fit_options
@click.option("--species-figure", type=FILE, help="Save each species' trend beside the tree.")
@threads_option
def gam(table: Path, formula: str, **given: Any) -> None:
    """Fit a generalised additive model to TABLE, a text file or a workbook.

    A numeric variable with bs="mrf" follows a random walk over its values in TABLE and --new.

    \b
    phenokit gam trends.csv --tree tree.nwk --predictions trends_fit.csv \\
      -f 'y ~ s(time) + te(time, species, bs="mrf", k=[8, "full"])'
    """
    figures = {"figure": given["figure"], "plot_species": given["species_figure"]}
    inputs = [
        table,
        given["tree"],
        given["new"],
        *given["neighbours"].values(),
        *given["penalty"].values(),
    ]
    output.check(given, inputs, given["predictions"], given["species_figure"])
    output.check_figure(given["species_figure"])
    if given["new"] and not given["predictions"]:
        raise click.UsageError("--new needs --predictions, the file to write")
    data = read_table(table, given, id=given["id_column"])
    wide = {"unconditional": given["unconditional"]}
    new = read_new_rows(given["new"], given) if given["new"] else None
    script = Script()
    read_tree(script, given)
    penalties = _penalties(formula, data, new, script.get("tree"), given)
    knots = {name: _numbers("--knots", text) for name, text in given["knots"].items()}
    options = {name: given[name] for name in (*REGRESSION_OPTIONS, "method", "select", "like_r")}
    with pk.options(threads=given["threads"]), naming_options(REGRESSION_OPTIONS):
        fit = pk.gam(formula, data, penalties=penalties, knots=knots, **options)
        result: Any = fit
        if given["leave_out"] or given["forecast"]:
            result = fit.cross_validate(given["leave_out"], time=given["forecast"], **wide)
        if given["predictions"]:
            rows = data if new is None else new
            pk.write_table(beside(rows, fit.predict(rows, True, **wide)), given["predictions"])
        for name, path in figures.items():
            if path is not None:
                output.save_figure(getattr(fit, name)(**wide), path)
        write_regression(result, fit, given, draw=False)
