"""phenokit anova"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.analysis import analyse, analysis_options, input_files
from phenokit.cli.options import fit_options
from phenokit.cli.running import running
from phenokit.cli.script import Script


@click.command()
@click.argument("landmarks", required=False)
@analysis_options
@fit_options
def anova(**given: Any) -> None:
    """Align LANDMARKS and test a linear model by permutation.

    LANDMARKS is a file, a folder or a pattern. The formula can use `shape`, `size` and the columns
    of the table. Without LANDMARKS, the response comes from the table as well.

    \b
    phenokit anova skulls.tps --data specimens.csv --formula "shape ~ log(size) * species"
    """
    output.check(given, input_files(given))
    script = Script()
    with running(given):
        analyse(script, given)
        if given["figure"] is not None:
            _draw(script.get("aligned"), script["fit"], script["anova"], given["figure"])
    output.write_result(script["anova"], given, saved=script["fit"])


def _draw(aligned: Any, fit: Any, result: Any, path: Path) -> None:
    """The morphospace, coloured by the model's first factor, and the null distributions."""
    tested = result.settings["permutations"] > 0 and result.table["p"].notna().any()
    drawing, panels = output.new_figure(1 + (aligned is not None and tested))
    if aligned is not None:
        shapes = aligned[list(fit.ids)] if fit.dropped else aligned
        groups = fit.factors
        pk.pca(shapes).plot(panels[0], color=None if groups.empty else groups.iloc[:, 0])
    if tested or aligned is None:
        result.plot(panels[-1])
    output.save_figure(drawing, path)
