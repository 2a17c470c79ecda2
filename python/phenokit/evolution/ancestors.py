"""Ancestral shapes and traits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, positions
from phenokit.evolution.species import Species, column_squares
from phenokit.resample import under_each, variance_among
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import Tree, check_sample, check_tree, is_sample

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PRINTED_NODES, PRINTED_VARIABLES = 10, 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ancestors(Result):
    """The estimated state of each ancestor, in the order of `tree.ancestor_nodes`, root first.

    References
    ----------
    Schluter, D., Price, T., Mooers, A. Ø. and Ludwig, D. (1997). Likelihood of ancestor states in
    adaptive radiation. Evolution 51, 1699–1711.
    """

    _species: Species
    _deviations: Floats
    _variances: Floats
    # The share of a sample's trees that have each clade.
    _support: Floats | None = None

    @property
    def tree(self) -> Tree:
        return self._species.tree

    @property
    def coords(self) -> Floats:
        """The states in the form of the data: `(ancestors, landmarks, dimensions)` for shapes."""
        return self._species.space.at(self._deviations)

    @property
    def states(self) -> pd.DataFrame:
        """One row an ancestor, indexed by node, and one column a variable."""
        return self._by_node(self.coords.reshape(self._deviations.shape))

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `states`. Intervals take t with n − 1 degrees of freedom."""
        return self._by_node(np.sqrt(self._variances))

    @property
    def support(self) -> pd.Series:
        """For each ancestor, the share of the trees that have its clade."""
        import pandas as pd

        nodes = pd.Index(self.tree.ancestor_nodes, name="node")
        return pd.Series(1.0 if self._support is None else self._support, nodes, name="support")

    @property
    def root(self) -> Floats:
        """The state at the root, which is the GLS mean."""
        return self._species.space.at(self._deviations[0])

    def of(self, tips: Any) -> Floats:
        """The state of the most recent common ancestor of some tips."""
        return self._species.space.at(self._at_nodes()[self.tree.common_ancestor(tips)])

    def plot(
        self,
        ax: Axes | None = None,
        *,
        variable: Any = None,
        layout: str | None = None,
        links: Any = None,
        magnify: float = 1,
    ) -> Axes:
        """Draw the shapes on the tree, or one variable against time with 95% intervals.

        Parameters
        ----------
        variable : str or int, optional
            The variable to draw. By default, shapes if there are at most 40 species, and
            otherwise the first variable.
        layout : {"rectangle", "fan"}, optional
            Draw the tree instead, with each branch coloured by the variable at its middle.
        links : array_like of shape (n_links, 2), optional
            The landmarks to join in the shapes.
        magnify : float
            Exaggerates each shape's difference from the root, which is drawn behind it in grey.
        """
        import pandas as pd

        from phenokit.evolution.plot import MAX_SHAPES, phenogram, shapes_on_tree

        space = self._species.space
        if (
            variable is None
            and layout is None
            and space.has_shapes
            and len(self.tree) <= MAX_SHAPES
        ):
            root = self._deviations[0]
            shapes = space.at(root + magnify * (self._at_nodes() - root))
            return shapes_on_tree(self.tree, shapes, space.links if links is None else links, ax)
        names = space.columns
        column = int(positions(variable or 0, len(names), names, "variable")[0])
        values = space.center.ravel()[column] + self._at_nodes()[:, column]
        if layout is not None:
            middles = pd.Series((values + values[self.tree.parents]) / 2, name=names[column])
            return self.tree.plot(ax, layout=layout, branches=middles)
        errors = np.sqrt(self._variances[:, column])
        return phenogram(self.tree, values, errors, names[column], ax)

    def _at_nodes(self) -> Floats:
        species, tree = self._species, self.tree
        nodes = np.empty((len(tree.parents), self._deviations.shape[1]))
        nodes[tree.tip_nodes[species.tips]] = species.deviations
        nodes[tree.ancestor_nodes] = self._deviations
        return nodes

    def _by_node(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        nodes = pd.Index(self.tree.ancestor_nodes, name="node")
        return pd.DataFrame(values, nodes, list(self._species.space.columns), copy=True)

    def _heading(self) -> str:
        nodes, variables = self._variances.shape
        cut = nodes > PRINTED_NODES or variables > PRINTED_VARIABLES
        pooled = "" if self._support is None else f", pooled over {self.settings['variants']} trees"
        return (
            f"Brownian estimates for {nodes} ancestors of {self._species.describe()}{pooled}"
            f"{' (the first are shown)' if cut else ''}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.states.iloc[:PRINTED_NODES, :PRINTED_VARIABLES]


def _estimates(species: Species) -> tuple[Floats, Floats]:
    """The ancestors' deviations, and the variances of their errors."""
    covariance = species.covariance().core
    states, errors = covariance.ancestors(species.deviations)
    rates = column_squares(covariance.whiten(species.deviations - states[0])) / (len(species) - 1)
    return states, np.outer(errors, rates)


def _in_other_tree(species: Species, tree: Tree) -> Floats:
    """For each clade of the species' own tree, its tips' common ancestor in another: the state,
    its variance, and last whether that ancestor has no further tips."""
    own = species.tree
    places = tree.tip_of(own.tips)
    spans = np.searchsorted(
        own.tip_nodes, [own.ancestor_nodes, own._clade_ends[own.ancestor_nodes]]
    )
    tips = np.append(tree.tip_nodes[places], 0)
    nodes, last = (f.reduceat(tips, spans.T.ravel())[::2] for f in (np.minimum, np.maximum))
    while (short := (tree._clade_ends[nodes] <= last) | (tree._child_counts[nodes] == 0)).any():
        nodes = np.where(short, tree.parents[nodes], nodes)
    sizes = np.ptp(np.searchsorted(tree.tip_nodes, [nodes, tree._clade_ends[nodes]]), axis=0)
    found = _estimates(replace(species, tree=tree, tips=places[species.tips]))
    rows = np.searchsorted(tree.ancestor_nodes, nodes)
    return np.column_stack([found[0][rows], found[1][rows], sizes == np.ptp(spans, axis=0)])


def ancestral_states(
    x: Any, tree: Tree | Sequence[Tree], *, unaligned: Unaligned = "refuse"
) -> Ancestors:
    """Estimate the shape, or the traits, of every ancestor by maximum likelihood.

    The model is Brownian motion, so the estimates are also those of squared-change parsimony
    weighted by branch length.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id.
    tree : Tree or list of Tree
        With a sample, the ancestors are those of its first tree, so put a consensus first. Each is
        the common ancestor of its tips in every tree, and `se` includes the spread among those.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Examples
    --------
    >>> tree = Tree.from_newick("(a:1,b:3);")
    >>> ancestral_states({"a": 0.0, "b": 8.0}, tree).root
    array([2.])
    """
    trees = check_sample(tree) if is_sample(tree) else (check_tree(tree),)
    species = Species.of(superimposed(x, unaligned), trees[0], least=2)
    states, variances = _estimates(species)
    if not is_sample(tree):
        return Ancestors(_species=species, _deviations=states, _variances=variances)
    first = np.column_stack([states, variances, np.ones(len(states))])
    each = under_each(partial(_in_other_tree, species), trees, "tree", first)
    states, variances = np.split(each[..., :-1], 2, axis=2)
    return Ancestors(
        _species=species,
        _deviations=states.mean(axis=0),
        _variances=variances.mean(axis=0) + variance_among(states),
        _support=each[..., -1].mean(axis=0),
        settings={"pooled": "tree", "variants": len(trees)},
    )
