"""Trees in Newick and NEXUS files."""

from collections import Counter
from collections.abc import Sequence

from phenokit.errors import InputError, check_choice, listing
from phenokit.io.files import PathLike, as_path, naming_file, read_text, write_text
from phenokit.tree import Tree, check_tree, parse_trees


def read_tree(path: PathLike, which: int | str | None = None) -> Tree:
    """Read a Newick or NEXUS file, whatever its extension.

    A SIMMAP tree, of version 1.0 or 1.5, becomes a `PaintedTree`.
    Names are kept as written, underscores included. Branch lengths are never invented.

    Parameters
    ----------
    path : path
    which : int or str, optional
        The tree's position from 0, or its name. Needed if the file holds several.
    """
    if isinstance(path, str) and path.lstrip().startswith("(") and path.rstrip().endswith(";"):
        raise InputError("read_tree takes the path of a file; for text, use Tree.from_newick")
    with naming_file(path):
        return Tree.from_newick(read_text(path), which)


def read_trees(path: PathLike) -> list[Tree]:
    """Read every tree of a Newick or NEXUS file, such as a sample from a posterior."""
    with naming_file(path):
        return parse_trees(read_text(path), None, None)[1]


def _token(name: str) -> str:
    """A name as one word of NEXUS, in which a bare underscore would stand for a space."""
    plain = name.isascii() and name.replace(".", "").isalnum()
    return name if plain else "'" + name.replace("'", "''") + "'"


def _nexus_text(trees: list[Tree]) -> str:
    tree = trees[0]
    for position, other in enumerate(trees):
        if odd := sorted(set(other.tips) ^ set(tree.tips)):
            raise InputError(
                f"the trees of a NEXUS file share their tips, but trees 0 and {position} differ in "
                f"{listing(odd)}; write Newick"
            )
    spellings = Counter(tip.lower() for tip in tree.tips)
    if alike := [tip for tip in tree.tips if spellings[tip.lower()] > 1]:
        raise InputError(f"NEXUS cannot tell {listing(alike)} apart; rename them, or write Newick")
    numbers = {tip: str(number) for number, tip in enumerate(tree.tips, 1)}
    texts = [each.rename(numbers).to_newick() for each in trees]
    names = [_token(each.name or f"tree{number}") for number, each in enumerate(trees, 1)]
    lines = [
        "#NEXUS",
        "BEGIN TAXA;",
        f"\tDIMENSIONS NTAX={len(tree)};",
        "\tTAXLABELS",
        *(f"\t\t{_token(tip)}" for tip in tree.tips),
        "\t;",
        "END;",
        "BEGIN TREES;",
        "\tTRANSLATE",
        ",\n".join(f"\t\t{number} {_token(tip)}" for tip, number in numbers.items()),
        "\t;",
        *(
            f"\tTREE {name} = {'[&R] ' * text.startswith('(')}{text}"
            for name, text in zip(names, texts, strict=True)
        ),
        "END;",
    ]
    return "\n".join(lines)


def write_tree(tree: Tree | Sequence[Tree], path: PathLike, format: str | None = None) -> None:
    """Write a tree, with every digit of its branch lengths. A painted one is written as SIMMAP.

    Parameters
    ----------
    tree : Tree or list of them
    path : path
    format : {"newick", "nexus"}, optional
        By default NEXUS for a name that ends in `.nex`, `.nexus` or `.nxs`, and else Newick.
    """
    check_choice("format", format, [None, "newick", "nexus"])
    trees = [check_tree(x) for x in (tree if isinstance(tree, list | tuple) and tree else [tree])]
    suffix = as_path(path).suffix.lower()
    as_nexus = suffix in (".nex", ".nexus", ".nxs") if format is None else format == "nexus"
    text = _nexus_text(trees) if as_nexus else "\n".join(x.to_newick() for x in trees)
    write_text(path, text + "\n")
