"""phenokit network"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import naming_options
from phenokit.cli.options import FILE, fit_options, id_option, seed_option
from phenokit.cli.running import running, running_options
from phenokit.cli.tables import read_traits, table_options, trait_options

SPELLING = {
    x: f"--{x.replace('_', '-')}" for x in ("algorithm", "score", "max_parents", "threshold")
}
SPELLING |= {"required": "--require", "forbidden": "--forbid", "replicates": "--bootstrap"}


@click.command()
@click.argument("table", type=FILE)
@click.option(
    "--algorithm",
    default="tabu",
    show_default=True,
    help="Or hc, mmhc, rsmax2, pc_stable or exact.",
)
@click.option("--score", default="bic", show_default=True, help="Or aic, loglik or bge.")
@click.option("--require", nargs=2, multiple=True, metavar="FROM TO", help="An edge that must be.")
@click.option("--forbid", nargs=2, multiple=True, metavar="FROM TO", help="An edge that cannot be.")
@click.option("--max-parents", type=click.IntRange(0), help="The most edges into one trait.")
@click.option(
    "--bootstrap",
    type=click.IntRange(1),
    metavar="SAMPLES",
    help="Average over so many samples, and give each edge's strength.",
)
@click.option("--threshold", type=float, help="The least strength that is kept.  [default: 0.5]")
@seed_option
@trait_options
@id_option
@table_options("--missing")
@fit_options
@running_options
def network(table: Path, **given: Any) -> None:
    """Learn a Gaussian Bayesian network of the traits in TABLE, and list its edges.

    \b
    phenokit network plants.csv --bootstrap 500 --forbid grain flowering --figure network.pdf
    """
    if given["threshold"] is not None and not given["bootstrap"]:
        raise click.UsageError("--threshold applies to the edges' strengths; give --bootstrap")
    output.check(given, [table, given["scheduler"]])
    data = read_traits(table, given)
    names = ("algorithm", "score", "max_parents", "seed", "threshold")
    options = {name: given[name] for name in names} | {"replicates": given["bootstrap"]}
    options |= {
        "required": list(given["require"]) or None,
        "forbidden": list(given["forbid"]) or None,
    }
    learn: Any = pk.bootstrap_network if given["bootstrap"] else pk.learn_network
    with running(given), naming_options(SPELLING):
        fit = learn(data, **{name: x for name, x in options.items() if x is not None})
        if given["figure"] is not None:
            output.save_plot(fit.plot, given["figure"])
        output.write_result(fit, given, table=fit.edges)
