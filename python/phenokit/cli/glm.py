"""phenokit glm"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.messages import naming_options
from phenokit.cli.options import (
    FILE,
    REGRESSION_OPTIONS,
    fit_options,
    regression_options,
    threads_option,
)
from phenokit.cli.regression import anova_option, write_regression
from phenokit.cli.structures import read_structures, structure_files, structure_options
from phenokit.cli.tables import read_table, table_options
from phenokit.errors import InputError
from phenokit.family import as_family
from phenokit.formula import parse_formula

MIXED_OPTIONS = {"quadrature": "--quadrature"}


@click.command()
@click.argument("table", type=FILE)
@click.option("-f", "--formula", required=True, help='Such as "count ~ habitat + (1 | site)".')
@regression_options
@structure_options
@click.option(
    "--reml", is_flag=True, help="Fit a Gaussian mixed model by REML, with t and F tests."
)
@click.option(
    "--quadrature",
    type=int,
    default=1,
    metavar="NODES",
    help="Integrate over one grouping with so many nodes.  [default: 1, Laplace's approximation]",
)
@click.option("--like-r", is_flag=True, help="Test few rows or groups as glmmTMB and lme4 do.")
@anova_option
@table_options("--missing")
@fit_options
@threads_option
def glm(table: Path, formula: str, **given: Any) -> None:
    """Fit a generalised linear model to TABLE, a text file or a workbook, and check it.

    \b
    phenokit glm plants.csv --formula "fronds ~ diameter" --family negative_binomial
    """
    output.check(given, [table, *structure_files(given)])
    options = {name: given[name] for name in REGRESSION_OPTIONS if name != "residual"}
    structures = read_structures(given)
    sides = (options[name] or "" for name in ("dispersion", "zero_inflation", "hurdle"))
    formulas = [formula, *(x if "~" in x else f"~ {x}" for x in sides if x)]
    mixed = bool(structures) or any(parse_formula(x, random=True).random for x in formulas)
    if given["quadrature"] != 1 and (given["reml"] or not mixed):
        raise click.UsageError("--quadrature is for random effects without --reml; leave it out")
    model: Any = pk.glmm if mixed else pk.glm
    options |= {"like_r": given["like_r"]}
    if mixed:
        options |= {name: given[name] for name in MIXED_OPTIONS}
    with pk.options(threads=given["threads"]), naming_options(REGRESSION_OPTIONS | MIXED_OPTIONS):
        if given["reml"]:
            model, options = pk.lmm, _linear_options(options, mixed)
        data = read_table(table, given, id=given["id_column"])
        fit = model(formula, data, **options, **structures)
        write_regression(fit.anova(given["anova"]) if given["anova"] else fit, fit, given)


def _linear_options(options: dict[str, Any], mixed: bool) -> dict[str, Any]:
    """Those of `lmm`, if the others ask for nothing else."""
    family = as_family(options["family"], options["link"])
    sides = any(options[name] for name in ("dispersion", "zero_inflation", "hurdle"))
    if sides or not mixed or (family.name, family.link) != ("gaussian", "identity"):
        raise InputError(
            "--reml is for the Gaussian family with the identity link, random effects, and no "
            "model of the dispersion or the zeros; leave it out"
        )
    return {name: options[name] for name in ("weights", "like_r")}
