"""phenokit gblup"""

from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.analysis import data_files, read_data, record_options
from phenokit.cli.messages import naming_options
from phenokit.cli.options import FILE, dispersion_option, fit_options, threads_option
from phenokit.cli.script import Script
from phenokit.cli.structures import residual_option
from phenokit.cli.tables import read_side_table

SOURCES = ("markers", "kinship", "pedigree")
SPELLING = {
    x: f"--{x.replace('_', '-')}" for x in ("min_maf", "chromosomes", "dispersion", "residual")
}
SPELLING |= {"id": "--line", "permanent": "--permanent"}


@click.command()
@click.argument("data", type=FILE, metavar="TABLE")
@click.option("-f", "--formula", required=True, help='Such as "height + grain ~ trial".')
@click.option("--markers", type=FILE, help="A PLINK .bed file, or a table with one row a line.")
@click.option("--kinship", type=FILE, help="A labelled relationship matrix.")
@click.option("--pedigree", type=FILE, help="A table of ids, sires and dams.")
@click.option("--line", metavar="COLUMN", help="Names each record's line.  [default: the ids]")
@click.option("--min-maf", type=float, default=0.0, help="Leave out markers of rarer alleles.")
@click.option("--chromosomes", metavar="A,B,...", help="Those of the PLINK file that count.")
@click.option(
    "--permanent/--no-permanent",
    default=None,
    help="An effect of each line's own.  [default: if lines have several records]",
)
@dispersion_option
@residual_option
@click.option("--like-r", is_flag=True, help="Align as geomorph does, and fit as rrBLUP does.")
@click.option("--breeding-values", type=FILE, help="Write every line's breeding values here.")
@record_options
@fit_options
@threads_option
def gblup(**given: Any) -> None:
    """Estimate heritabilities and breeding values from the records in TABLE.

    Give one of --markers, --kinship and --pedigree. Without any, the lines are unrelated, and need
    several records each.

    \b
    phenokit gblup plots.csv --markers lines.bed --line line --formula "height + grain ~ trial" \\
      --breeding-values values.csv
    """
    if sum(given[name] is not None for name in SOURCES) > 1:
        raise click.UsageError("give only one of --markers, --kinship and --pedigree")
    if not given["markers"] and (given["min_maf"] or given["chromosomes"]):
        raise click.UsageError("--min-maf and --chromosomes apply to markers; give --markers")
    inputs = [*data_files(given), *(given[name] for name in SOURCES)]
    if (markers := given["markers"]) is not None:
        inputs += [markers.with_suffix(".bim"), markers.with_suffix(".fam")]
    output.check(given, inputs, given["breeding_values"])
    script = Script()
    data = script[read_data(script, given).name]
    options = {name: given[name] for name in ("permanent", "dispersion", "residual", "like_r")}
    with pk.options(threads=given["threads"]), naming_options(SPELLING):
        fit: Any = pk.gblup(given["formula"], data, _kinship(given), id=given["line"], **options)
        if given["figure"] is not None:
            output.save_plot(fit.plot, given["figure"])
        if given["breeding_values"] is not None:
            pk.write_table(_breeding_values(fit), given["breeding_values"])
        output.write_result(fit, given, table=fit.parameters)


def _kinship(given: dict[str, Any]) -> Any:
    if (markers := given["markers"]) is not None:
        calls = markers if markers.suffix.lower() == ".bed" else read_side_table(markers, given)
        chromosomes = given["chromosomes"] and given["chromosomes"].split(",")
        return pk.genomic_relationship(calls, min_maf=given["min_maf"], chromosomes=chromosomes)
    if given["pedigree"] is not None:
        return pk.Pedigree(read_side_table(given["pedigree"], given))
    return given["kinship"] and read_side_table(given["kinship"], given)


def _breeding_values(fit: Any) -> Any:
    """One trait's lines are ranked; each of several has its standard error beside it."""
    if isinstance(fit, pk.WideGblup):
        return fit.breeding_values
    if len(fit.traits) == 1:
        return fit.ranking()
    return fit.breeding_values.join(fit.breeding_value_se, rsuffix="_se")
