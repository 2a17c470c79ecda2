"""Trees in Newick and NEXUS files."""

from collections import Counter
from collections.abc import Sequence

from phenokit.errors import InputError, check_choice, listing
from phenokit.io.files import PathLike, as_path, naming_file, read_text, write_text
from phenokit.tree import Tree, check_tree, parse_trees


def read_tree(path: PathLike, which: int | str | None = None) -> Tree:
    """Read a tree from a Newick, NEXUS or SIMMAP file, whatever its extension.

    Parameters
    ----------
    path : path
    which : int or str, optional
        The tree's position from 0, or its name. Needed if the file holds several.

    Notes
    -----
    **Syntax.** Nested comments, BEAST and Mesquite annotations, `TRANSLATE` tables, quoted names,
    unquoted names with spaces, polytomies, nodes with one child and branches of length 0 are all
    accepted, at any depth. An error gives the line and column. Underscores stay underscores, and a
    label after `)` belongs to an ancestor.

    In NEXUS, a tip may be a key of `TRANSLATE`, a taxon's name or a taxon's number, in any letter
    case. The taxa are those of the `TAXA` or `DATA` block that `LINK TAXA` names. Numbers that
    could refer to several blocks are an error.

    **Branch lengths** are never invented. A tree with missing or negative lengths can be pruned and
    drawn, but not analysed. Tips at zero distance from each other or from the root make the
    Brownian covariance singular: an analysis names them and stops, unless it estimates λ below 1.

    **Rooting.** The tree counts as unrooted if the file marks it `[&U]` or calls it a `utree`. So
    does an unmarked tree in the form that RAxML and IQ-TREE write: three branches at the base, no
    other polytomy, no branch above the base, tips whose depths differ by over 1%, and lengths with
    more than two decimals. Any other tree is rooted as it is written.

    **SIMMAP** 1.0 (`a:{sea,1:land,2}`, from phytools and RevBayes) and 1.5
    (`a:[&map={sea,1,land}]3`) give a `PaintedTree`. The format lists a branch's states from the
    child back to the parent. A file is read the other way if only then every branch starts in its
    parent's state.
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
    """Write a tree, with every digit of its branch lengths. A painted tree becomes SIMMAP 1.0.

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
