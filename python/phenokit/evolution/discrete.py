"""The evolution of a discrete character."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices
from phenokit.errors import (
    ConvergenceWarning,
    InputError,
    check_seed,
    listing,
    warn,
    whole_number,
)
from phenokit.evolution.characters import rate_pattern, root_prior, square, tip_likelihoods
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.runtime import check_memory, one_job
from phenokit.tree import PaintedTree, Tree, check_tree, pools_trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MODELS = {"er": "Equal rates", "sym": "Symmetric rates", "ard": "All rates different"}
# With more changes than this on a branch of average length, a state keeps no trace of the past.
SATURATED = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiscreteFit(Result):
    """A Markov model of a discrete character, with the states of the ancestors.

    Attributes
    ----------
    tree : Tree
    states : tuple of str
    loglik : float
    n_parameters : int

    References
    ----------
    Pagel, M. (1994). Detecting correlated evolution on phylogenies: a general method for the
    comparative analysis of discrete characters. Proceedings of the Royal Society B 255, 37–45.

    Huelsenbeck, J. P., Nielsen, R. and Bollback, J. P. (2003). Stochastic mapping of morphological
    characters. Systematic Biology 52, 131–158.
    """

    tree: Tree
    states: tuple[str, ...]
    loglik: float
    n_parameters: int
    _character: tuple[tuple[Indices, Floats], Floats, list[float] | None]
    _pattern: Indices
    # With zeros on the diagonal.
    _rates: Floats
    _marginal: Floats
    _slopes: Floats

    @property
    def aic(self) -> float:
        return 2 * (self.n_parameters - self.loglik)

    @property
    def n_observations(self) -> int:
        """The number of species."""
        return len(self.tree)

    @property
    def rates(self) -> pd.DataFrame:
        """Q: the rate of change from each row's state to each column's. Rows sum to zero."""
        return self._square(self._rates - np.diag(self._rates.sum(axis=1)))

    @property
    def ancestors(self) -> pd.DataFrame:
        """Each ancestor's marginal probability of each state, indexed by node, the root first."""
        import pandas as pd

        nodes = self.tree.ancestor_nodes
        return pd.DataFrame(self._marginal[nodes], pd.Index(nodes, name="node"), list(self.states))

    @property
    def tips(self) -> pd.DataFrame:
        """The same for the tips, which imputes those whose state is unknown."""
        import pandas as pd

        index = pd.Index(self.tree.tips, name="id")
        return pd.DataFrame(self._marginal[self.tree.tip_nodes], index, list(self.states))

    @property
    def changes(self) -> pd.DataFrame:
        """The expected number of changes from each row's state to each column's, over all maps."""
        return self._square(self._rates * self._slopes)

    @property
    def times(self) -> pd.Series:
        """The expected time in each state, over all maps."""
        import pandas as pd

        return pd.Series(self._slopes.diagonal(), list(self.states), name="time", copy=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """`intervals()` at 95%."""
        return self.intervals()

    @one_job
    def intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """One row a rate: `estimate lower upper`, by profile likelihood. `upper` is infinite if
        the data allow any greater rate."""
        import pandas as pd

        check_confidence(confidence)
        if not self.n_parameters:
            raise InputError("the rates were given, so they have no intervals; leave out rates=")
        cells = [np.argwhere(self._pattern == j) for j in range(self.n_parameters)]
        rates = [float(self._rates[tuple(own[0])]) for own in cells]
        drop = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / 2
        limits = _core.discrete_limits(self._character, self._pattern.ravel(), rates, drop)
        columns = {"estimate": rates, "lower": limits[:, 0], "upper": limits[:, 1]}
        return pd.DataFrame(columns, pd.Index(list(map(self._named, cells)), name="change"))

    def maps(self, n: int = 100, *, seed: int = 0) -> list[PaintedTree]:
        """Stochastic maps: whole histories, drawn given the tips and the rates."""
        tree, n = self.tree, whole_number("n", n, 1, 10**7)
        size = len(tree.parents) + (self._rates * self._slopes).sum()
        check_memory(f"{n:,} maps", 8, n, size, remedy="draw fewer")
        rates = self._rates.ravel().tolist()
        drawn = _core.discrete_maps(self._character, rates, n, check_seed(seed))
        return [PaintedTree._over(tree, self.states, *parts) for parts in drawn]

    def painted(self) -> PaintedTree:
        """The tree with each branch in the likeliest state of the node that it leads to."""
        return PaintedTree._by_branch(self.tree, self.states, self._marginal.argmax(axis=1))

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw the tree with a pie of probabilities at each node. `style` goes to `Tree.plot`."""
        import pandas as pd

        pies = pd.DataFrame(self._marginal, columns=list(self.states))
        style = {"pies": pies, "branches": False, "ages": True, **style}
        return self.tree.plot(ax, **style)

    @property
    def _coding(self) -> dict[str, list[float]]:
        """The data: each species' likelihood of each state."""
        table = self._character[1][:, np.argsort(self.states)]
        return dict(zip(self.tree.tips, table.tolist(), strict=True))

    def _named(self, cells: Indices) -> str:
        pairs = [(self.states[a], self.states[b]) for a, b in cells.tolist()]
        if len(pairs) == 2 and pairs[0] == pairs[1][::-1]:
            return " <-> ".join(pairs[0])
        count = len(self.states)
        return "all" if len(pairs) == count * (count - 1) else ", ".join(map(" -> ".join, pairs))

    def _square(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            values, pd.Index(self.states, name="from"), pd.Index(self.states, name="to")
        )

    def _heading(self) -> str:
        model = MODELS.get(
            self.settings["model"], "Given rates" if not self.n_parameters else "Rates"
        )
        return (
            f"{model} among {len(self.states)} states of {len(self.tree)} species; "
            f"{self.settings['root']} prior at the root\n"
            f"Log likelihood {self.loglik:.3f}, AIC {self.aic:.2f}; "
            f"{(self._rates * self._slopes).sum():.1f} changes expected"
        )

    def _summary(self) -> pd.DataFrame:
        return self.rates


@pools_trees
def fit_discrete(
    states: Any, tree: Tree, model: Any = "er", *, root: Any = "equal", rates: Any = None
) -> DiscreteFit:
    """Fit the rates at which a discrete character changes, and estimate its ancestral states.

    The Markov (Mk) model is fitted by maximum likelihood, from several starting values.

    Parameters
    ----------
    states : series, dict or frame
        One state a species, matched to the tips by id. A missing value, `"?"` or `"-"` is unknown.
        For uncertain species, give a frame with one column of probabilities a state; a polymorphic
        species has 1 in each of its states. States that differ only in case or spaces are refused,
        and a rare state that is nearly spelt like another gives a warning, unless the series is
        categorical.
    tree : Tree or list of them
    model : {"er", "sym", "ard"} or frame
        One rate, one for each pair of states, or one for each direction. In a frame from row to
        column, changes with the same number share a rate, and those with 0 cannot happen.
    root : {"equal", "fitzjohn"} or dict
        The states' probabilities at the root: equal, in proportion to their likelihoods, or given.
    rates : frame, optional
        Fix the rates at this matrix, from row to column, instead of estimating them.

    Examples
    --------
    >>> tree = Tree.from_newick("(((a:1,b:1):1,c:2):1,(d:1,e:1):2);")
    >>> fit = fit_discrete({"a": "sea", "b": "sea", "c": "sea", "d": "land", "e": "land"}, tree)
    >>> fit.ancestors.idxmax(axis=1).tolist()[1:]
    ['sea', 'sea', 'land']
    """
    check_tree(tree).check_rooted()
    if not tree.height:
        raise InputError("the tree's branches have no length; give some with tree.with_lengths")
    names, table = tip_likelihoods(states, tree)
    character = tree._branches, table, root_prior(root, names)
    pattern, estimates = rate_pattern(model, names), list[float]()
    if rates is None:
        estimates, converged = _core.discrete_rates(character, pattern.ravel())
        matrix = np.append(estimates, 0)[pattern]
        _check_estimates(matrix, names, tree, converged)
    else:
        matrix = square(rates, names, "rates")
    loglik, marginal, slopes = _core.discrete_summary(character, matrix.ravel().tolist())
    return DiscreteFit(
        tree=tree,
        states=names,
        loglik=loglik,
        n_parameters=len(estimates),
        _character=character,
        _pattern=pattern,
        _rates=matrix,
        _marginal=marginal,
        _slopes=slopes,
        settings={
            "model": model.lower() if isinstance(model, str) and rates is None else "given",
            "root": root if isinstance(root, str) else "given",
        },
    )


def _check_estimates(rates: Floats, names: tuple[str, ...], tree: Tree, converged: bool) -> None:
    changes = rates.sum(axis=1) * tree.lengths[1:].mean()
    if fast := [names[state] for state in np.flatnonzero(changes > SATURATED)]:
        warn(
            f"at the fitted rates, lineages leave {listing(fast)} many times on a typical branch, "
            "so the tree says little about those rates, or about ancestors in those states; see "
            ".intervals()"
        )
    elif not converged:
        warn("the search for the rates did not converge; try a simpler model", ConvergenceWarning)
