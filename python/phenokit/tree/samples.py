"""A sample of trees, such as a posterior's, in the place of one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from phenokit.errors import InputError, listing
from phenokit.resample import Pooled, check_confidence, pool
from phenokit.runtime import one_job
from phenokit.tree.tree import Tree

_Arguments = ParamSpec("_Arguments")
_Found = TypeVar("_Found")


def is_sample(tree: object) -> bool:
    return isinstance(tree, list | tuple)


def check_sample(trees: Any, noun: str = "tree") -> tuple[Tree, ...]:
    """Refuse what is not a list of trees with the same tips."""
    if not is_sample(trees) or not trees or not all(isinstance(x, Tree) for x in trees):
        raise InputError(f"a sample of {noun}s must be a list of one or more, as read_trees gives")
    tips = set(trees[0].tips)
    if unlike := [i for i, tree in enumerate(trees) if set(tree.tips) != tips]:
        tree = trees[unlike[0]]
        own, name = set(tree.tips), f" ({tree.name!r})" * bool(tree.name)
        gaps = {"lacks": sorted(tips - own), "adds": sorted(own - tips)}
        differences = " and ".join(f"{verb} {listing(x)}" for verb, x in gaps.items() if x)
        others = f"; so do {noun}s {listing(unlike[1:])}" * (len(unlike) > 1)
        raise InputError(
            f"the {noun}s differ in their tips: {noun} {unlike[0]}{name} {differences}, beside "
            f"{noun} 0{others}. Keep the tips that all have, with [t.prune(tips) for t in trees]"
        )
    return tuple(trees)


def over_trees(
    analysis: Callable[[Tree], Any], trees: Sequence[Tree], *, confidence: float = 0.95
) -> Pooled:
    """Run any analysis on each of a sample of trees, and pool its answers.

    `lm`, `phylo_signal` and other tests do this themselves when `tree=` is a list.

    Parameters
    ----------
    analysis : function of a tree
        It gives a number, a series, a frame, or a result with a table. With an executor of
        processes or a checkpoint, it must pickle.
    trees : list of Tree
        All with the same tips.
    confidence : float
        That of any columns `lower` and `upper` beside `estimate`.

    Examples
    --------
    >>> trees = [Tree.from_newick(f"(a:{x},b:{x});") for x in (1, 3)]
    >>> float(over_trees(lambda tree: tree.height, trees).table.loc["value", "estimate"])
    2.0
    """
    check_confidence(confidence)
    if not callable(analysis):
        raise InputError("the analysis must be a function of one tree, and comes first")
    return pool(analysis, check_sample(trees), "tree", confidence)


def _on_tree(method: Callable[..., Any], arguments: dict[str, Any], tree: Tree) -> Any:
    return method(**arguments, tree=tree)


def pools_trees(method: Callable[_Arguments, _Found]) -> Callable[_Arguments, _Found]:
    """Let a method's `tree` be a sample, for which it gives a `Pooled` table."""
    signature = inspect.signature(method)

    @one_job
    @wraps(method)
    def pooling(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        if not is_sample(arguments.get("tree")):
            return method(*args, **kwargs)
        trees, confidence = arguments.pop("tree"), arguments.get("confidence", 0.95)
        return over_trees(partial(_on_tree, pooling, arguments), trees, confidence=confidence)

    return pooling
