"""What all ordinations offer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, as_floats, is_pandas, positions
from phenokit.errors import InputError
from phenokit.ordination.source import KEY, ScoredPart
from phenokit.ordination.space import Space, specimen_index
from phenokit.result import Result, Saveable, Stored

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PRINTED_COMPONENTS = 10
# Components resolve no variable whose standard deviation is below this share of the greatest.
UNRESOLVED = 1e-7


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ordination(Saveable, Result):
    """Specimens on a few axes, with the maps between those axes and the variables.

    A component is chosen by its name, such as `"PC1"`, or by its position from 0.

    Attributes
    ----------
    method : str
        The kind of ordination.
    ids : tuple or None
        The ids of the specimens.
    total_variance : float
        The variance of all components, those not kept included.

    References
    ----------
    Mardia, K. V., Kent, J. T. and Bibby, J. M. (1979). Multivariate Analysis. Academic Press.
    """

    method: str
    ids: Ids | None
    total_variance: float
    _prefix: str
    _space: Space
    _scores: Floats
    _variance: Floats
    # Scores are deviations times `_axes`, and deviations are scores times `_patterns` transposed.
    _axes: Floats
    _patterns: Floats
    _part: ScoredPart | None = None

    @property
    def components(self) -> tuple[str, ...]:
        """The names of the components."""
        return tuple(f"{self._prefix}{i + 1}" for i in range(len(self._variance)))

    @property
    def scores(self) -> pd.DataFrame:
        """One row a specimen, and one column a component."""
        return self._by_specimen(self._scores, self.ids)

    @property
    def variance(self) -> pd.Series:
        """The variance that each component explains, with divisor n − 1."""
        import pandas as pd

        return pd.Series(self._variance, list(self.components), name="variance", copy=True)

    @property
    def proportion(self) -> pd.Series:
        """Each component's share of the total variance."""
        return (self.variance / self.total_variance).rename("proportion")

    @property
    def table(self) -> pd.DataFrame:
        """One row a component: `variance proportion cumulative`."""
        share = self.proportion
        return self.variance.to_frame().assign(proportion=share, cumulative=share.cumsum())

    @property
    def loadings(self) -> pd.DataFrame:
        """One row a variable: the weights that turn deviations from `center` into scores.

        They are per unit of each variable, also under `scale=True`. To compare variables that
        differ in their units, read `correlations`.
        """
        import pandas as pd

        return pd.DataFrame(self._axes, list(self._space.columns), list(self.components), copy=True)

    @property
    def correlations(self) -> pd.DataFrame:
        """Each variable's correlation with each principal component, or NaN if it is constant.

        Under `gls=True` they are evolutionary correlations, the loadings of phytools' `phyl.pca`.
        """
        import pandas as pd

        if self._prefix != "PC" or self.settings["components"] is not None:
            raise InputError(
                "correlations need all principal components of the variables; use pca(x), "
                "without components= or align="
            )
        parts = self._patterns * np.sqrt(self._variance)
        spreads = np.sqrt(np.square(parts).sum(axis=1, keepdims=True))
        if not self.settings["scale"]:
            spreads[spreads <= UNRESOLVED * spreads.max()] = np.nan
        return pd.DataFrame(parts / spreads, list(self._space.columns), list(self.components))

    @property
    def center(self) -> Floats:
        """The shape, or the values of the variables, at the origin."""
        return self._space.center

    def transform(self, new: Any) -> pd.DataFrame:
        """The scores of new specimens.

        Columns of a frame are matched by name. If the ordination is of an alignment, specimens
        that are not yet in its frame are first superimposed on it.

        Where one side is landmarks and the other a frame, names such as `x0`, `X1`, `1.X` or
        `nose_x` say which landmark and axis a column holds, in any order. Landmarks are matched by
        label if the two sides share any, and otherwise by number or position. Names that match only
        in part are an error. Arrays, and names such as `V1`, go by position. `Alignment.transform`
        and the classifiers follow the same rules.
        """
        deviations, ids = self._space.deviations(new)
        return self._by_specimen(_core.matmul(deviations, self._axes), ids)

    def shape_at(self, *scores: Any, **named: Any) -> Floats:
        """The shape, or the values of the variables, at a point of the ordination.

        Give the scores on the leading components, or scores by name; the others are zero.
        `shape_at([0.1, -0.05])`, `shape_at(0.1, -0.05)` and `shape_at(PC1=0.1, PC2=-0.05)` are
        the same. A table of scores, with one row a point, gives one shape for each.
        """
        if scores and named:
            raise InputError("give the scores in order or by name, but not both")
        point = self._point(named or (scores[0] if len(scores) == 1 else scores))
        return self._space.at(point @ self._patterns.T)

    def extremes(self, component: int | str = 0) -> Floats:
        """The two shapes at the least and the greatest score on a component."""
        (chosen,) = self._chosen([component])
        scores = self._shown_scores()[:, chosen]
        return self.shape_at({self.components[chosen]: [scores.min(), scores.max()]})

    def plot(
        self,
        ax: Axes | None = None,
        *,
        color: Any = None,
        components: Sequence[int | str] | None = None,
        enclose: str | None = None,
        shapes: str | None = None,
        links: Any = None,
        labels: Any = False,
        interactive: bool = False,
    ) -> Any:
        """Draw the morphospace, with equal scales on its axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        color : one value a specimen, or the name of a colour, optional
            Matched by id. Labels, and whole numbers of up to eight values, are groups; other
            numbers get a colour scale.
        components : sequence, optional
            One, two or three components. By default, the first two. One gives a strip a group.
        enclose : {"hull", "ellipse"}, optional
            Draw each group's convex hull, or the ellipse that holds 95% of a normal population.
        shapes : {"grid", "wireframe", "vectors", "backdrop"}, optional
            Draw the extreme shapes along both axes in that style, or a lattice of them behind.
            3D shapes show their first two dimensions.
        links : array_like of shape (n_links, 2), optional
            The landmarks to join in those shapes. By default, the links and curves of the data.
        labels : bool or one text a specimen
            True writes the ids. Labels that cannot avoid the others are left out, with a warning.
            The outermost specimens come first, and larger axes hold more labels.
        interactive : bool
            Return a plotly figure instead of matplotlib axes.
        """
        from phenokit.ordination.plot import morphospace

        scene = morphospace(self, color, components, enclose, shapes, links, labels)
        return scene.draw(ax, interactive)

    def plot_scree(self, ax: Axes | None = None, *, components: int = 20) -> Axes:
        """Draw the share of variance of the leading components, singly and cumulatively."""
        from phenokit.ordination.plot import scree

        return scree(self, ax, components)

    def plot_axis(self, component: int | str = 0, ax: Any = None, **style: Any) -> Any:
        """Draw the shapes at both ends of a component, each against the central shape.

        `ax` is a pair of matplotlib axes, and so is the result. `style` goes to `plot_difference`.
        """
        from phenokit.ordination.plot import plot_ends

        name = self.components[self._chosen([component])[0]]
        return plot_ends(self._space, self.extremes(component), name, ax, **style)

    def _chosen(self, components: Any) -> list[int]:
        """The positions of components that are given by name or by position."""
        names = self.components
        each = [components] if np.ndim(components) == 0 else components
        return [int(positions(one, len(names), names, "component")[0]) for one in each]

    def _point(self, given: Any) -> Floats:
        """The given scores, with zeros for the other components."""
        count = len(self._variance)
        if is_pandas(given) and all(isinstance(key, str) for key, _ in given.items()):
            given = dict(given.items())
        if isinstance(given, Mapping):
            chosen = self._chosen(list(given))
            values = as_floats(list(given.values()), "the scores").T
        else:
            values = np.atleast_1d(as_floats(given, "the scores"))
            chosen = list(range(values.shape[-1]))
        if len(chosen) > count or not np.isfinite(values).all():
            raise InputError(f"give finite scores on at most {count} components, one column each")
        point = np.zeros((*values.shape[:-1], count))
        point[..., chosen] = values
        return point

    def _by_specimen(self, scores: Floats, ids: Ids | None) -> pd.DataFrame:
        import pandas as pd

        # A result's own arrays are read-only, and any other is new.
        own = scores if scores.flags.writeable else scores.copy()
        table = pd.DataFrame(own, specimen_index(ids), self._columns.view(), copy=False)
        if self._part is not None:
            table.attrs[KEY] = self._part
        return table

    @cached_property
    def _columns(self) -> pd.Index:
        import pandas as pd

        return pd.Index(self.components)

    # A kind of ordination changes its figure through the next four methods.

    def _shown_scores(self) -> Floats:
        return self._scores

    def _axis_label(self, component: int) -> str:
        share = self._variance[component] / self.total_variance
        return f"{self.components[component]} ({share:.1%})"

    def _default_color(self) -> Any:
        return None

    def _branches(self) -> Floats | None:
        """Lines to draw beneath the specimens, as `(lines, 2, components)` scores."""
        return None

    def _stored(self) -> Stored:
        from phenokit.ordination.stored import restore_ordination, store_ordination

        return store_ordination(self), restore_ordination

    def _heading(self) -> str:
        count = len(self._variance)
        shown = f" (the first {PRINTED_COMPONENTS} are shown)" if count > PRINTED_COMPONENTS else ""
        return (
            f"{self.method} of {len(self._scores)} specimens and {self._space.center.size} "
            f"variables: {count} component{'s' if count > 1 else ''}{shown}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.table.head(PRINTED_COMPONENTS)
