"""From files to aligned shapes with their table, and on to an ANOVA."""

from typing import Any

import click

from phenokit.cli.messages import naming_options
from phenokit.cli.options import FILE, draw_options, mirrored_option, together
from phenokit.cli.reading import landmark_options, read_landmarks
from phenokit.cli.running import running_options
from phenokit.cli.script import Name, Script
from phenokit.cli.tables import read_table, table_options
from phenokit.cli.trees import read_tree, rooting_options, transform_option
from phenokit.errors import InputError
from phenokit.io import files_of
from phenokit.shape import is_aligned

alignment_options = together(
    click.option("--sliders", type=FILE, help="Semilandmarks to slide: before, slider, after."),
    click.option("--exclude", multiple=True, metavar="ID", help="Leave out this specimen."),
    click.option("--estimate-missing", is_flag=True, help="Fill in missing landmarks by spline."),
    mirrored_option,
    landmark_options("landmark-"),
)
shape_options = together(
    click.option("--on", "--id", "on", metavar="COLUMN", help="The table's ids.  [default: id]"),
    table_options(),
    alignment_options,
)
record_options = together(
    click.option("--landmarks", metavar="FILE", help="Align these, and add `shape` and `size`."),
    shape_options,
)
"""For a command whose argument is the table."""
analysis_options = together(
    click.option("-d", "--data", type=FILE, help="A text file or a workbook, one row a specimen."),
    click.option("-f", "--formula", required=True, help='Such as "shape ~ log(size) * species".'),
    click.option(
        "--type",
        type=click.Choice(["1", "2", "3", "I", "II", "III"]),
        help="Sums of squares.  [default: 1]",
    ),
    draw_options,
    click.option("--equal-variance", is_flag=True, help="Classical RRPP, for equal dispersions."),
    click.option("--like-r", is_flag=True, help="Align, permute and test as geomorph does."),
    click.option("--blocks", metavar="COLUMN", help="Permute within these groups only."),
    click.option("--tree", type=FILE, help="Newick or NEXUS, for phylogenetic least squares."),
    rooting_options,
    transform_option,
    click.option("--weights", metavar="COLUMN", help="Each row's precision."),
    click.option("--subjects", metavar="COLUMN", help="What the rows are repeated measures of."),
    click.option("--error", nargs=2, multiple=True, metavar="TERM ERROR", help="An error term."),
    shape_options,
    running_options,
)


def data_files(given: dict[str, Any]) -> list[Any]:
    landmarks = [] if given["landmarks"] is None else files_of([given["landmarks"]])
    return [*landmarks, given["data"], given["sliders"]]


def input_files(given: dict[str, Any]) -> list[Any]:
    return [*data_files(given), given["tree"], given["scheduler"]]


def read_data(script: Script, given: dict[str, Any]) -> Name:
    """The table, or the aligned landmarks with any table joined to them."""
    return _table(script, given) if given["landmarks"] is None else _shapes(script, given)


def analyse(script: Script, given: dict[str, Any]) -> None:
    """Give `script` the values `fit`, `permutations` and `anova`, and those that lead to them."""
    draws = {"seed": given["seed"], "blocks": given["blocks"], "like_r": given["like_r"] or None}
    permutations = script.call("permutations", "pk.Permutations", given["permutations"], **draws)
    data = read_data(script, given)
    tree = read_tree(script, given)
    rows = {name: given[name] for name in ("transform", "weights", "subjects")}
    script.call("fit", "pk.lm", given["formula"], data, tree=tree, **rows)
    kind = int(given["type"]) if (given["type"] or "").isdecimal() else given["type"]
    test = {
        "error": dict(given["error"]) or None,
        "equal_variance": given["equal_variance"] or None,
    }
    script.call("anova", "fit.anova", type=kind, permutations=permutations, **test)


def _table(script: Script, given: dict[str, Any]) -> Name:
    if given["data"] is None:
        raise InputError("give a landmark file, a table with --data, or both")
    if given["exclude"] or given["estimate_missing"]:
        raise InputError("--exclude and --estimate-missing apply to a landmark file; give one")
    read_table(given["data"], given, script, "data", id=given["on"])
    return Name("data")


def _shapes(script: Script, given: dict[str, Any]) -> Name:
    read_landmarks(given["landmarks"], given, script, "landmark-")
    points = Name("landmarks")
    if given["exclude"]:
        script.call("landmarks", "landmarks.drop", list(given["exclude"]))
    if given["estimate_missing"]:
        points = script.call("completed", "pk.estimate_missing", points)
    if given["sliders"] is None and is_aligned(script[points.name]):
        aligned = script.call("aligned", "pk.Alignment.as_given", points)
    else:
        curves = given["sliders"] and script.call("sliders", "pk.read_sliders", given["sliders"])
        aligned = script.call(
            "aligned",
            "pk.gpa",
            points,
            curves=curves,
            mirrored=given["mirrored"],
            like_r=given["like_r"] or None,
        )
    if given["data"] is None:
        return aligned
    read_table(given["data"], given, script)
    with naming_options({"on": "--on", "id_column": "--id-column", "text": "--text"}):
        return script.call("data", "aligned.join", Name("table"), on=given["on"])
