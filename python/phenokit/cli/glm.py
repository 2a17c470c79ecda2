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
    regression_options,
    result_options,
    threads_option,
)
from phenokit.cli.tables import read_table, table_options
from phenokit.errors import InputError
from phenokit.family import as_family
from phenokit.formula import parse_formula

MIXED_OPTIONS = {"quadrature": "--quadrature"}


@click.command()
@click.argument("table", type=FILE)
@click.option("-f", "--formula", required=True, help='Such as "count ~ habitat + (1 | site)".')
@regression_options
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
@click.option(
    "--anova", type=click.Choice(["1", "2", "3"]), help="Give this type of deviance table instead."
)
@table_options("--missing")
@result_options
@threads_option
def glm(
    table: Path, formula: str, figure: Path | None, destination: Path | None, **given: Any
) -> None:
    """Fit a generalised linear model to TABLE, a text file or a workbook, and check it.

    \b
    phenokit glm plants.csv --formula "fronds ~ diameter" --family negative_binomial
    """
    output.check_outputs([destination, figure], [table])
    output.check_figure(figure)
    options = {name: given[name] for name in REGRESSION_OPTIONS}
    sides = (options[name] or "" for name in ("dispersion", "zero_inflation", "hurdle"))
    formulas = [formula, *(x if "~" in x else f"~ {x}" for x in sides if x)]
    mixed = any(parse_formula(x, random=True).random for x in formulas)
    if given["quadrature"] != 1 and (given["reml"] or not mixed):
        raise click.UsageError("--quadrature is for random effects without --reml; leave it out")
    model: Any = pk.glmm if mixed else pk.glm
    options |= {"like_r": given["like_r"]}
    if mixed:
        options |= {name: given[name] for name in MIXED_OPTIONS}
    with pk.options(threads=given["threads"]), naming_options(REGRESSION_OPTIONS | MIXED_OPTIONS):
        if given["reml"]:
            model, options = pk.lmm, _linear_options(options, mixed)
        fit = model(formula, read_table(table, given, id=given["id_column"]), **options)
        result = fit.anova(int(given["anova"])) if given["anova"] else fit
        diagnosis = output.diagnosis_of(fit) if given["diagnose"] else None
        if figure is not None:
            _draw(fit, diagnosis, figure)
    output.write_result(result, given["format"], destination, fit)
    output.write_verdict(diagnosis, given["format"], destination)


def _linear_options(options: dict[str, Any], mixed: bool) -> dict[str, Any]:
    """Those of `lmm`, if the others ask for nothing else."""
    family = as_family(options["family"], options["link"])
    sides = any(options[name] for name in ("dispersion", "zero_inflation", "hurdle"))
    if sides or not mixed or (family.name, family.link) != ("gaussian", "identity"):
        raise InputError(
            "--reml is for the Gaussian family with the identity link, random effects, and no "
            "model of the dispersion or the zeros; leave it out"
        )
    return {"weights": options["weights"]}


def _draw(fit: Any, diagnosis: Any, path: Path) -> None:
    """The fit over the data, and the quantile residuals."""
    kinds = ["qq", "residuals"] if diagnosis else []
    effect = len(fit.coef) > 1 or not kinds
    drawing, panels = output.new_figure(effect + len(kinds))
    if effect:
        fit.plot_effect(ax=panels[0])
    for ax, kind in zip(panels[int(effect) :], kinds, strict=True):
        diagnosis.plot(ax, kind=kind)
    output.save_figure(drawing, path)
