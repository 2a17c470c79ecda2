"""Trees in Newick and NEXUS files."""

from phenokit.errors import InputError
from phenokit.io.files import PathLike, naming_file, read_text, write_text
from phenokit.tree.tree import Tree, check_tree, parse_trees


def read_tree(path: PathLike, which: int | str | None = None) -> Tree:
    """Read a Newick or NEXUS file, whatever its extension.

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


def write_tree(tree: Tree, path: PathLike) -> None:
    """Write a tree as Newick, with every digit of its branch lengths."""
    write_text(path, check_tree(tree).to_newick() + "\n")
