"""The options that read a tree and root it."""

from typing import Any

import click

from phenokit.cli.options import together
from phenokit.cli.script import Name, Script
from phenokit.tree import TRANSFORMS

ROOTS = {"midpoint": "tree.root_at_midpoint", "as-written": "tree.root_as_written"}

rooting_options = together(
    click.option(
        "--outgroup", multiple=True, metavar="TIP", help="Root the tree by these tips; repeat it."
    ),
    click.option("--root", type=click.Choice(list(ROOTS)), help="Root an unrooted tree here."),
)


def _transform(context: Any, parameter: Any, text: str | None) -> Any:
    if text is None:
        return None
    name, fixed, value = text.partition("=")
    name = click.Choice(TRANSFORMS).convert(name, parameter, context)
    try:
        return (name, float(value)) if fixed else name
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a number") from None


transform_option = click.option(
    "--transform",
    metavar="MODEL",
    callback=_transform,
    help=f"The model of evolution: {', '.join(TRANSFORMS)}. Its parameter is estimated unless it "
    "is given, as in lambda=0.5.  [default: lambda]",
)


def read_tree(script: Script, given: dict[str, Any]) -> Name | None:
    """Give `script` the value `tree`, rooted as the options say, if there is a tree."""
    outgroup, root = given["outgroup"], given["root"]
    if outgroup and root:
        raise click.UsageError("give --outgroup or --root, not both")
    if given["tree"] is None:
        if outgroup or root:
            raise click.UsageError("--outgroup and --root apply to a tree; give --tree")
        return None
    tree = script.call("tree", "pk.read_tree", given["tree"])
    if outgroup:
        script.call("tree", "tree.root_by_outgroup", list(outgroup))
    elif root:
        script.call("tree", ROOTS[root])
    return tree
