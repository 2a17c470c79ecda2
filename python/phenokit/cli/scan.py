"""phenokit scan"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.analysis import data_files, read_data, shape_options
from phenokit.cli.messages import naming_options
from phenokit.cli.options import FILE, result_options, seed_option
from phenokit.cli.running import running, running_options
from phenokit.cli.script import Script
from phenokit.cli.tables import read_side_table
from phenokit.errors import InputError
from phenokit.genomics import is_vcf

PASSED_ON = ("components", "statistic", "exact", "min_maf", "max_missing")
SPELLING = {x: f"--{x.replace('_', '-')}" for x in (*PASSED_ON, "chromosomes", "given")}
SPELLING |= {"id": "--line", "blocks": "--blocks"}
MOST_DRAWN = 4


@click.command()
@click.argument("landmarks", required=False)
@click.option("-d", "--data", type=FILE, help="A text file or a workbook, one row an individual.")
@click.option("-f", "--formula", help='Such as "shape ~ log(size) + sex".  [default: shape ~ 1]')
@click.option("--markers", type=FILE, required=True, help="A VCF, a PLINK .bed file or a table.")
@click.option("--map", type=FILE, help="The chromosome and position of each marker of a table.")
@click.option("--kinship", type=FILE, help="A labelled matrix.  [default: from other chromosomes]")
@click.option("--unrelated", is_flag=True, help="Use no kinship.")
@click.option("--line", metavar="COLUMN", help="Names each row's genotypes.  [default: the ids]")
@click.option("--given", multiple=True, metavar="MARKER", help="Make this marker a covariate.")
@click.option("--components", type=int, help="How many principal components to test together.")
@click.option("--statistic", type=click.Choice(["robust", "score", "wald"]), default="robust")
@click.option("--exact", is_flag=True, help="Approximate no P, not even those above 0.01.")
@click.option("--min-maf", type=float, default=0.0, help="Leave out markers of rarer alleles.")
@click.option("--max-missing", type=float, default=1.0, help="And those missing more often.")
@click.option("--chromosomes", metavar="A,B,...", help="Of a VCF or .bed.  [default: autosomes]")
@click.option("-n", "--permutations", default=0, help="For the threshold.  [default: Bonferroni's]")
@seed_option
@click.option("--blocks", metavar="COLUMN", help="Permute unrelated individuals within these.")
@click.option("--peaks", type=FILE, help="Write the peaks to this table.")
@click.option("--effects", type=FILE, help="Save a figure of the best peaks' effects.")
@shape_options
@result_options
@running_options
def scan(**given: Any) -> None:
    """Test each marker for an effect on the shapes in LANDMARKS, or on the traits of a table.

    It prints the peaks, unless --output gets a row for each marker. --figure gets the Manhattan and
    QQ plots.

    \b
    phenokit scan skulls.tps --data mice.csv --markers mice.bed --formula "shape ~ log(size)" \\
      --output markers.csv --figure scan.png --effects effects.png
    """
    if given["formula"] is None and given["landmarks"] is None:
        raise click.UsageError("give a landmark file, or --data and --formula")
    if given["unrelated"] and given["kinship"]:
        raise click.UsageError("give --kinship or --unrelated, not both")
    markers = given["markers"]
    inputs = [*data_files(given), *(given[name] for name in ("map", "kinship", "scheduler"))]
    inputs += [markers, markers.with_suffix(".bim"), markers.with_suffix(".fam")]
    output.check(given, inputs, given["peaks"], given["effects"])
    output.check_figure(given["effects"])
    script = Script()
    data = script[read_data(script, given | {"like_r": False}).name]
    has_map = (
        is_vcf(markers) or markers.suffix.lower() == ".bed" or Path(f"{markers}.bed").is_file()
    )
    kinship, places = (given[x] and read_side_table(given[x], given) for x in ("kinship", "map"))
    draws = pk.Permutations(given["permutations"], seed=given["seed"], blocks=given["blocks"])
    with running(given), naming_options(SPELLING):
        try:
            found = pk.genome_scan(
                given["formula"] or "shape ~ 1",
                data,
                markers if has_map else read_side_table(markers, given),
                False if given["unrelated"] else kinship,
                map=places,
                id=given["line"],
                given=given["given"],
                permutations=draws,
                chromosomes=given["chromosomes"] and given["chromosomes"].split(","),
                **{name: given[name] for name in PASSED_ON},
            )
        except InputError as error:
            raise InputError(str(error).replace("kinship=False", "--unrelated")) from None
    output.write_result(found, given)
    if given["peaks"] is not None:
        pk.write_table(found.peaks(), given["peaks"])
    if given["figure"] is not None:
        _draw_scan(found, given["figure"])
    if given["effects"] is not None:
        best = found.peaks().index[:MOST_DRAWN].tolist() or None
        output.save_plot(lambda: found.plot_effect(best), given["effects"])


def _draw_scan(found: Any, path: Path) -> None:
    figure, (along, quantiles) = output.new_figure(2)
    along.get_gridspec().set_width_ratios([5, 2])
    figure.set_size_inches(13, 4)
    found.plot(along)
    found.plot_qq(quantiles)
    output.save_figure(figure, path)
