"""The options that relate a model's levels or its residuals: trees, kinships, time and space."""

import ast
import math
from typing import Any

import click

import phenokit as pk
from phenokit.cli.options import FILE, by_column, together
from phenokit.cli.script import Script
from phenokit.cli.tables import read_side_table
from phenokit.cli.trees import read_tree, rooting_options, transform_option


def _argument(node: ast.expr) -> Any:
    """A literal, in which a bare word is a column's name."""
    if ast.unparse(node) in ("inf", "float('inf')"):
        return math.inf
    if isinstance(node, ast.List | ast.Tuple):
        return [_argument(item) for item in node.elts]
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def _correlation(context: Any, option: Any, text: str | None) -> Any:
    if text is None:
        return None
    try:
        match ast.parse(text.strip().removeprefix("pk."), mode="eval").body:
            case ast.Call(ast.Name("ar1" | "matern" as name), given, named):
                arguments = [_argument(node) for node in given]
                return getattr(pk, name)(
                    *arguments, **{str(x.arg): _argument(x.value) for x in named}
                )
    except pk.InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise click.BadParameter('write it as "ar1(year, within=site)" or "matern([x, y])"')


residual_option = click.option(
    "--residual",
    metavar="MODEL",
    callback=_correlation,
    help='Correlation in time or space, as "ar1(year, within=site)" or "matern([x, y])".',
)
structure_options = together(
    click.option("--tree", type=FILE, help="Relates the levels of the species' random term."),
    rooting_options,
    transform_option,
    click.option(
        "--kinship",
        multiple=True,
        metavar="COLUMN=FILE",
        callback=by_column,
        help="A labelled covariance matrix among a grouping's levels.",
    ),
    click.option(
        "--pedigree",
        multiple=True,
        metavar="COLUMN=FILE",
        callback=by_column,
        help="The ids, sires and dams of a grouping's levels.",
    ),
    residual_option,
)


def structure_files(given: dict[str, Any]) -> list[Any]:
    return [given["tree"], *given["kinship"].values(), *given["pedigree"].values()]


def read_structures(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `lmm` and `glmm` that `structure_options` give, without the unused."""
    if both := given["kinship"].keys() & given["pedigree"].keys():
        raise click.UsageError(f"give {min(both)!r} a --kinship or a --pedigree, not both")
    script = Script()
    read_tree(script, given)
    cov: dict[str, Any] = {x: read_side_table(path, given) for x, path in given["kinship"].items()}
    cov |= {x: pk.Pedigree(read_side_table(path, given)) for x, path in given["pedigree"].items()}
    found = {"tree": script.get("tree"), "cov": cov or None}
    found |= {name: given[name] for name in ("transform", "residual")}
    return {name: value for name, value in found.items() if value is not None}
