"""Whether chosen species have grown more alike than their ancestors were."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Indices, is_pandas
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.evolution.history import null_histories, unblocked
from phenokit.evolution.species import Species
from phenokit.resample import Permutations, describe_permutations, p_values, resampled
from phenokit.result import Result
from phenokit.runtime import check_memory
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import (
    LAMBDA,
    Transform,
    TransformSpec,
    Tree,
    describe_transform,
    pools_trees,
    tree_settings,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MEASURES = ("C1", "C2", "C3", "C4", "Ct1", "Ct2", "Ct3", "Ct4")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Convergence(Result):
    """Measures of convergence, averaged over pairs of species, with their tests.

    Let D be the distance between two tips, and M the greatest distance between any nodes of their
    two lineages. C2 is M − D. C1 divides that by M, C3 by the change along both lineages, and C4 by
    the change along all branches of their clade. These can be high for mere outliers.

    Ct1 to Ct4 measure M between each ancestor and the other lineage at the same time, and are
    negative for divergence. Sister species have none, and a fossil's lineage ends at its age.

    References
    ----------
    Stayton, C. T. (2015). The definition, recognition, and interpretation of convergent evolution,
    and two new measures for quantifying and assessing the significance of convergence. Evolution
    69, 2140–2153.

    Grossnickle, D. M. et al. (2024). Challenges and advances in measuring phenotypic convergence.
    Evolution 78, 1355–1371.
    """

    _species: Species
    _pairs: Indices
    # One row a pair, and one a draw with the observed first.
    _by_pair: Floats
    _null: Floats
    _transform: Transform | None

    @property
    def table(self) -> pd.DataFrame:
        """One row a measure: its `statistic`, the null's `expected` median, and `p`."""
        import pandas as pd

        known, p = ~np.isnan(self._null[0]), np.full(len(MEASURES), np.nan)
        p[known] = p_values(self._null[:, known])
        expected = np.median(self._null[1:], axis=0) if len(self._null) > 1 else np.nan
        columns = {"statistic": self._null[0], "expected": expected, "p": p}
        return pd.DataFrame(columns, pd.Index(MEASURES, name="measure"), copy=True)

    @property
    def pairs(self) -> pd.DataFrame:
        """One row a pair of species: the measures, and the `distance` between them."""
        import pandas as pd

        names = np.array(self._species.tree.tips, object)[self._pairs]
        index = pd.MultiIndex.from_arrays(list(names.T), names=["first", "second"])
        return pd.DataFrame(self._by_pair, index, [*MEASURES, "distance"], copy=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the phylomorphospace, with the lineages of the chosen species picked out."""
        from phenokit.evolution.plot_history import converging_lineages

        return converging_lineages(self._species, np.unique(self._pairs), ax)

    def plot_null(self, ax: Axes | None = None, *, statistic: str = "C1") -> Axes:
        """Draw one measure's null distribution and its observed value."""
        import pandas as pd

        from phenokit.resample import plot_nulls

        check_choice("statistic", statistic, self.table.dropna(subset="statistic").index.tolist())
        null = pd.DataFrame({"": self._null[:, MEASURES.index(statistic)]})
        return plot_nulls(null, {"": self.table["p"][statistic]}, statistic, ax)

    def _heading(self) -> str:
        count = len(self._pairs)
        return (
            f"Convergence of {len(np.unique(self._pairs))} species, in {count} "
            f"pair{'s' * (count > 1)}, among {self._species.describe()}\n"
            f"{describe_transform(self._transform)}; "
            f"{describe_permutations(self.settings, 'simulations')}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table


def _lineages(tips: Any, tree: Tree) -> list[Indices]:
    """The tips of each independent origin."""
    given = list(tips.values()) if isinstance(tips, Mapping) else tips
    if isinstance(given, list | tuple) and not all(map(np.isscalar, given)):
        found = [np.unique(tree._choose([x] if np.isscalar(x) else x)) for x in given]
    elif is_pandas(tips) and tips.ndim == 1 and tips.dtype.kind == "b":
        found = list(np.sort(tree.tip_of(list(tips.index[tips]), allow_spare=True))[:, None])
    else:
        found = list(np.sort(tree._choose(given))[:, None])
    found = [lineage for lineage in found if len(lineage)]
    if len(found) < 2:
        raise InputError(f"convergence needs at least 2 species or lineages; got {len(found)}")
    if (twice := np.flatnonzero(np.bincount(np.concatenate(found)) > 1)).size:
        raise InputError(
            f"tips names {listing([tree.tips[i] for i in twice])} twice; name each once"
        )
    return found


@pools_trees
def convergence(
    x: Any,
    tree: Tree,
    tips: Any,
    *,
    transform: TransformSpec = LAMBDA,
    permutations: int | Permutations = 999,
    unaligned: Unaligned = "refuse",
) -> Convergence:
    """Measure how far some species have converged, and test that against evolution by chance.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id. Variables must share their units.
    tree : Tree or list of them
        Tips may differ in age.
    tips : names, or lists of names
        The species, chosen without a look at `x`. With a list for each independent origin, only
        pairs from different origins count, and every two origins count alike.
    transform : str or (str, float)
        The model under which histories are simulated, as in `disparity_through_time`. `"brownian"`
        is convevol's, and `"ou"` asks whether a single optimum explains the pattern. Ancestors are
        always the Brownian estimates.
    permutations : int or Permutations
        The number of simulated histories. With `like_r`, C4 is convevol's, which divides by the
        distances between all nodes of the clade.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    species, permutations = Species.of(superimposed(x, unaligned), tree, 4), unblocked(permutations)
    lineages = _lineages(tips, tree)
    chosen, sizes = np.concatenate(lineages), np.array([len(own) for own in lineages])
    check_memory(
        f"the pairs of {len(chosen):,} species", 200, len(chosen) ** 2, remedy="name fewer"
    )
    origins, both = np.repeat(np.arange(len(sizes)), sizes), np.triu_indices(len(chosen), 1)
    rows = np.column_stack(both)[origins[both[0]] != origins[both[1]]]
    pairs, weights = chosen[rows], 1 / sizes[origins[rows]].prod(axis=1)
    fitted, evolved, schedule = null_histories(species, transform, permutations)
    tree.check_invertible(tree.lengths)
    inputs = tree._branches, evolved, tree.tip_nodes[pairs].tolist()
    by_pair = resampled(_core.convergence, *inputs, None, permutations.like_r, schedule.part(0, 1))
    null = resampled(_core.convergence, *inputs, weights.tolist(), permutations.like_r, schedule)
    if np.isnan(null[0, MEASURES.index("Ct1")]):
        warn("no ancestor lies between these species while both lived, so there are no Ct measures")
    return Convergence(
        _species=species,
        _pairs=pairs,
        _by_pair=by_pair.reshape(len(pairs), -1),
        _null=null[:, : len(MEASURES)],
        _transform=fitted,
        settings=permutations.settings | tree_settings(tree, fitted),
    )
