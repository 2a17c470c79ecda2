"""phenokit modularity"""

from typing import Any

import click

from phenokit.cli import output
from phenokit.cli.analysis import alignment_options, data_files, read_data
from phenokit.cli.options import FILE, draw_options, result_options
from phenokit.cli.running import running, running_options
from phenokit.cli.script import Script
from phenokit.cli.trees import read_tree, rooting_options, transform_option


@click.command()
@click.argument("landmarks")
@click.option("--modules", required=True, metavar="A,A,B,...", help="Each landmark's module.")
@click.option("--integration", is_flag=True, help="Test the modules' integration instead.")
@click.option("--tree", type=FILE, help="Analyse the evolutionary covariance of species.")
@rooting_options
@transform_option
@draw_options
@click.option("--like-r", is_flag=True, help="Align, permute and test as geomorph does.")
@alignment_options
@result_options
@running_options
def modularity(**given: Any) -> None:
    """Align LANDMARKS, and test whether they covary more within modules than between them.

    \b
    phenokit modularity jaws.tps --modules body,body,body,ramus,ramus,ramus
    """
    given["data"] = None
    output.check(given, [*data_files(given), given["tree"], given["scheduler"]])
    script, modules = Script(), [name.strip() for name in given["modules"].split(",")]
    with running(given):
        shapes, tree = read_data(script, given), read_tree(script, given)
        draws = {"seed": given["seed"], "like_r": given["like_r"] or None}
        permutations = script.call(
            "permutations", "pk.Permutations", given["permutations"], **draws
        )
        test = "pk.integration" if given["integration"] else "pk.modularity"
        options = {"tree": tree, "transform": given["transform"], "permutations": permutations}
        script.call("result", test, shapes, modules, **options)
        if given["figure"] is not None:
            output.save_plot(script["result"].plot, given["figure"])
        output.write_result(script["result"], given)
