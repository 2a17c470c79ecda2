"""Trees of known shape."""

from phenokit import _core
from phenokit.errors import check_choice, whole_number
from phenokit.tree.tree import MAX_SEED, Tree

MAX_TIPS = 10_000_000


def simulate_tree(n_tips: int, shape: str = "random", *, seed: int = 0) -> Tree:
    """An ultrametric tree of height 1, with tips `t1`, `t2`, ...

    Parameters
    ----------
    n_tips : int
    shape : {"random", "balanced", "ladder"}
        A pure-birth (Yule) tree; one whose clades are halved; or one whose tips leave a single
        stem at equal intervals.
    seed : int

    Examples
    --------
    >>> simulate_tree(3, "ladder").to_newick()
    '(t1:1.0,(t2:0.5,t3:0.5):0.5);'
    """
    check_choice("shape", shape, ("random", "balanced", "ladder"))
    n_tips = whole_number("n_tips", n_tips, 2, MAX_TIPS)
    parents, lengths = _core.simulate_tree(n_tips, shape, whole_number("seed", seed, 0, MAX_SEED))
    ancestors, names = set(parents.tolist()), (f"t{i + 1}" for i in range(n_tips))
    labels = ["" if node in ancestors else next(names) for node in range(len(parents))]
    return Tree(parents, lengths, tuple(labels))
