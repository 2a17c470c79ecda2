"""phenokit lmm"""

from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.analysis import data_files, read_data, record_options
from phenokit.cli.messages import naming_options
from phenokit.cli.options import (
    FILE,
    REGRESSION_OPTIONS,
    diagnose_option,
    dispersion_option,
    draw_options,
    fit_options,
)
from phenokit.cli.regression import anova_option, write_regression
from phenokit.cli.running import running, running_options
from phenokit.cli.script import Script
from phenokit.cli.structures import read_structures, structure_files, structure_options


@click.command()
@click.argument("data", type=FILE, metavar="TABLE")
@click.option("-f", "--formula", required=True, help='Such as "mass ~ age + (age | animal)".')
@click.option("--ml", is_flag=True, help="Fit by maximum likelihood, and not by REML.")
@click.option("--weights", metavar="COLUMN", help="Each row's precision.")
@dispersion_option
@structure_options
@anova_option
@draw_options
@click.option("--like-r", is_flag=True, help="Align as geomorph does, and test as lmerTest does.")
@diagnose_option
@record_options
@fit_options
@running_options
def lmm(**given: Any) -> None:
    """Fit a linear mixed model to one trait, several or a shape, and check it.

    With several traits or a shape, --anova tests the terms by permutation.

    \b
    phenokit lmm growth.csv --formula "mass ~ age + diet + (age | animal)" --anova 2
    phenokit lmm counts.csv --formula "index ~ year" --residual "ar1(year, within=site)"
    phenokit lmm wings.csv --landmarks wings.tps --formula "shape ~ sex + (1 | line)"
    """
    output.check(given, [*data_files(given), *structure_files(given), given["scheduler"]])
    script = Script()
    data = script[read_data(script, given).name]
    options = {name: given[name] for name in ("weights", "dispersion", "like_r")}
    with running(given), naming_options(REGRESSION_OPTIONS):
        fit = pk.lmm(given["formula"], data, not given["ml"], **options, **read_structures(given))
        result: Any = fit
        if given["anova"] and isinstance(fit, pk.MixedModel):
            result = fit.anova(given["anova"])
        elif given["anova"]:
            draws = pk.Permutations(given["permutations"], seed=given["seed"] or 0)
            result = fit.anova(type=given["anova"], permutations=draws)
        write_regression(result, fit, given)
