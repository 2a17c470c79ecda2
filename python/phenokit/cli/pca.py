"""phenokit pca"""

from functools import partial
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.analysis import data_files, read_data, shape_options
from phenokit.cli.options import FILE, fit_options, threads_option
from phenokit.cli.script import Script
from phenokit.cli.trees import read_tree, rooting_options


@click.command()
@click.argument("landmarks")
@click.option("-d", "--data", type=FILE, help="A table with one row a specimen, for --color.")
@click.option("--color", metavar="COLUMN", help="Colours the figure's specimens.")
@click.option("--tree", type=FILE, help="Draw this phylogeny in the morphospace.")
@rooting_options
@click.option("--scores", type=FILE, help="Write each specimen's scores here.")
@click.option("--like-r", is_flag=True, help="Align as geomorph does.")
@shape_options
@fit_options
@threads_option
def pca(**given: Any) -> None:
    """Align LANDMARKS, and give the principal components of their shapes.

    \b
    phenokit pca skulls.tps --data specimens.csv --color species --figure morphospace.pdf
    """
    if given["color"] and not given["data"]:
        raise click.UsageError("--color names a column; give its table with --data")
    output.check(given, [*data_files(given), given["tree"]], given["scores"])
    script = Script()
    with pk.options(threads=given["threads"]):
        data = script[read_data(script, given).name]
        read_tree(script, given)
        result = pk.pca(script["aligned"], script.get("tree"))
        if given["figure"] is not None:
            color = given["color"] and data[given["color"]]
            output.save_plot(partial(result.plot, color=color), given["figure"])
        if given["scores"] is not None:
            pk.write_table(result.scores, given["scores"])
        output.write_result(result, given)
