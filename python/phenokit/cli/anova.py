"""phenokit anova"""

from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.reading import FILE, landmark_options, read_landmarks
from phenokit.cli.running import running, running_options
from phenokit.errors import InputError


@click.command()
@click.argument("landmarks", required=False)
@click.option("-d", "--data", type=FILE, help="A CSV, TSV or XLSX table with one row a specimen.")
@click.option("-f", "--formula", required=True, help='Such as "shape ~ log(size) * species".')
@click.option("--on", "--id", "on", metavar="COLUMN", help="The table's ids.  [default: id]")
@click.option(
    "--type",
    type=click.Choice(["1", "2", "3", "I", "II", "III"]),
    help="Sums of squares.  [default: 1]",
)
@click.option("-n", "--permutations", type=int, default=999, show_default=True)
@click.option("--seed", type=int, help="The default is fixed, so that runs repeat.")
@click.option("--like-r", is_flag=True, help="Draw the permutations that R's RRPP draws.")
@click.option("--blocks", metavar="COLUMN", help="Permute within these groups only.")
@click.option("--tree", type=FILE, help="A Newick or NEXUS tree, for phylogenetic least squares.")
@click.option("--transform", type=click.Choice(["lambda", "ou", "eb"]), help="Estimate this model.")
@click.option("--weights", metavar="COLUMN", help="Each row's precision.")
@click.option("--subjects", metavar="COLUMN", help="What the rows are repeated measures of.")
@click.option("--error", nargs=2, multiple=True, metavar="TERM ERROR", help="Name an error term.")
@click.option("--sliders", type=FILE, help="Semilandmarks to slide: before, slider, after.")
@click.option(
    "--format",
    type=click.Choice(output.FORMATS, case_sensitive=False),
    help="[default: by extension, or text]",
)
@click.option("-o", "--output", "destination", type=FILE, help="Write the table to this file.")
@click.option("--figure", "--plot", "figure", type=FILE, help="Save a figure as PNG, PDF or SVG.")
@running_options
@landmark_options
def anova(landmarks: str | None, data: Path | None, figure: Path | None, **given: Any) -> None:
    """Align LANDMARKS and test a linear model by permutation.

    LANDMARKS is a file, a folder or a pattern. The formula can use `shape`, `size` and the columns
    of the table. Without LANDMARKS, the response comes from the table as well.

    \b
    phenokit anova skulls.tps --data specimens.csv --formula "shape ~ log(size) * species"
    """
    output.check_outputs(
        [given["destination"], figure, given["checkpoint"]],
        [landmarks, data, given["sliders"], given["tree"]],
    )
    output.check_figure(figure)
    permutations = pk.Permutations(
        given["permutations"], seed=given["seed"], blocks=given["blocks"], like_r=given["like_r"]
    )
    with running(given):
        aligned, dataset = _read(landmarks, data, given)
        rows = {name: given[name] for name in ("transform", "weights", "subjects")}
        fit = pk.lm(
            given["formula"], dataset, tree=given["tree"] and pk.read_tree(given["tree"]), **rows
        )
        result = fit.anova(given["type"], permutations, error=dict(given["error"]) or None)
        if figure is not None:
            _draw(aligned, fit, result, figure)
    output.write_result(result, given["format"], given["destination"])


def _read(landmarks: str | None, data: Path | None, given: dict[str, Any]) -> tuple[Any, Any]:
    if landmarks is None:
        if data is None:
            raise InputError("give a landmark file, a table with --data, or both")
        return None, pk.read_table(data, given["on"])
    points = read_landmarks(landmarks, given)
    aligned = pk.gpa(points, curves=given["sliders"] and pk.read_sliders(given["sliders"]))
    return aligned, aligned if data is None else aligned.join(pk.read_table(data), on=given["on"])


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
