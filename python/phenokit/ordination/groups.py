"""Ordinations that separate groups: canonical variates and between-group principal components."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import (
    Factor,
    Floats,
    Observations,
    as_factor,
    dimensions,
    following_rows,
    in_order_of,
)
from phenokit.errors import InputError, listing
from phenokit.ordination.principal import centered, component_count
from phenokit.ordination.result import Ordination
from phenokit.ordination.space import Space, observe, specimen_index
from phenokit.runtime import check_memory
from phenokit.shape import Unaligned, superimposed
from phenokit.structure import TipCovariance, fit_transform, one_row_a_tip
from phenokit.tree import (
    LAMBDA,
    TransformSpec,
    Tree,
    as_transform,
    check_has_tree,
    check_tree,
    indexed_by_species,
    tree_settings,
)

if TYPE_CHECKING:
    import pandas as pd

# With fewer specimens for each dimension, the separation in fitted scores is mostly overfitting.
SPECIMENS_PER_DIMENSION = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupOrdination(Ordination):
    """An ordination of group means, with leave-one-out scores and classification.

    `variance` is the variance between groups along each axis. For `cva`, `shape_at` follows the
    regression of shape on the scores; for `between_group_pca`, it follows the axes.

    The superimposition and the principal components never see the groups, and are not repeated for
    each specimen that is left out. The axes of each refit are rotated to match those of the whole
    sample. Leaving a specimen out moves its own group's mean away from it, so accuracy on pure
    noise tends to fall below chance.

    Attributes
    ----------
    cross_validated : bool
        Whether `scores` are `cv_scores`, as they are with fewer than two specimens for each
        dimension of the data, or else `fitted_scores`. The plot always shows `cv_scores`.

    References
    ----------
    Campbell, N. A. and Atchley, W. R. (1981). The geometry of canonical variate analysis.
    Systematic Zoology 30, 268–280.

    Cardini, A. and Polly, P. D. (2020). Cross-validated between group PCA scatterplots: a solution
    to spurious group separation? Evolutionary Biology 47, 85–95.
    """

    cross_validated: bool
    _groups: Factor
    _groups_name: Any
    _fitted_scores: Floats
    _means: Floats
    _cv_scores: Floats
    _cv_distances: Floats

    @property
    def fitted_scores(self) -> pd.DataFrame:
        """Scores on the axes fitted to all specimens. They exaggerate the separation."""
        return self._by_specimen(self._fitted_scores, self.ids)

    @property
    def cv_scores(self) -> pd.DataFrame:
        """Each specimen's scores on axes fitted to all the others."""
        return self._by_specimen(self._cv_scores, self.ids)

    @property
    def means(self) -> pd.DataFrame:
        """The fitted scores of each group's mean."""
        import pandas as pd

        return pd.DataFrame(self._means, self._levels("group"), list(self.components), copy=True)

    @property
    def distances(self) -> pd.DataFrame:
        """Between fitted group means: Mahalanobis for `cva`, and otherwise Euclidean."""
        import pandas as pd
        from scipy.spatial.distance import pdist, squareform

        means = self.means
        return pd.DataFrame(squareform(pdist(means)), means.index, means.index)

    @property
    def classification(self) -> pd.DataFrame:
        """Each specimen's `group`, and the one `predicted` from all the other specimens."""
        import pandas as pd

        levels = self._levels()
        columns = {"group": levels[self._groups.codes], "predicted": levels[self._predicted()]}
        return pd.DataFrame(columns, specimen_index(self.ids))

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts of specimens by true group (rows) and cross-validated prediction (columns)."""
        import pandas as pd

        counts = np.zeros((len(self._groups.levels),) * 2, np.int64)
        np.add.at(counts, (self._groups.codes, self._predicted()), 1)
        return pd.DataFrame(counts, self._levels("group"), self._levels("predicted"))

    @property
    def accuracy(self) -> float:
        """The share of specimens that cross-validation classifies rightly."""
        return float(np.mean(self._predicted() == self._groups.codes))

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the groups' own accuracies; guessing gives one over their number."""
        return float(np.mean(np.diag(self.confusion) / self._groups.counts))

    def predict(self, new: Any) -> pd.Series:
        """The group whose mean is nearest to each new specimen."""
        import pandas as pd

        deviations, ids = self._space.deviations(new)
        weights, offsets, levels = self._classifier
        nearest = (_core.matmul(deviations, weights) - offsets).argmax(axis=1)
        return pd.Series(levels.take(nearest), specimen_index(ids), name="predicted", copy=False)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats, Any]:
        """The weights and offsets of each group's nearness, and the groups."""
        means = self._means
        return self._axes @ means.T, np.square(means).sum(axis=1) / 2, self._levels().array

    def _predicted(self) -> Any:
        return self._cv_distances.argmin(axis=1)

    def _levels(self, name: str | None = None) -> pd.Index:
        import pandas as pd

        return pd.Index(self._groups.levels, name=name, tupleize_cols=False)

    def _shown_scores(self) -> Floats:
        return self._cv_scores

    def _axis_label(self, component: int) -> str:
        return f"{super()._axis_label(component)}, cross-validated"

    def _default_color(self) -> Any:
        import pandas as pd

        groups = pd.Categorical.from_codes(self._groups.codes, self._levels())
        return pd.Series(groups, name=self._groups_name)

    def _heading(self) -> str:
        count = len(self._groups.levels)
        lines = [super()._heading()]
        if self.settings.get("components"):
            lines.append(f"Fitted to {self.settings['components']} principal components")
        if self.settings.get("tree"):
            transform = as_transform(self.settings["transform"])
            lines.append(f"On a tree, under {transform or 'Brownian motion'}")
        lines.append(
            f"Leaving one out, {self.accuracy:.1%} are classified rightly into {count} groups "
            f"(balanced {self.balanced_accuracy:.1%}, chance {1 / count:.1%})"
        )
        if self.cross_validated:
            lines.append("The scores are cross-validated, since the specimens are few")
        return "\n".join(lines)


def _as_groups(groups: Any, data: Observations) -> Factor:
    values = in_order_of(data.ids, len(data), groups, "groups")
    factor = as_factor(values, "groups").complete("the group", data.ids)
    if len(factor.levels) < 2:
        raise InputError(f"groups needs at least 2 levels; got only {listing(factor.levels)}")
    single = [level for level, n in zip(factor.levels, factor.counts, strict=True) if n == 1]
    if single:
        raise InputError(
            f"groups {listing(single)} have one specimen each, which cannot be cross-validated; "
            "drop or merge them"
        )
    count = len(factor.levels)
    check_memory(f"the distances to {count:,} groups", 2, len(data), count, remedy="merge groups")
    return factor


def _on_tree(
    tree: Tree, transform: Any, data: Observations, groups: Factor, scores: Floats
) -> TipCovariance:
    """The species' covariance within groups, scaled to a mean variance of 1."""
    tips, design = one_row_a_tip(tree, data.ids), np.eye(len(groups.levels))[groups.codes]
    covariance = TipCovariance.of(tree, tips, fit_transform(transform, tree, tips, scores, design))
    depths = _core.tree_depths((covariance.parents, covariance.lengths))[covariance.nodes]
    return replace(covariance, lengths=covariance.lengths / np.mean(depths * covariance.scales**2))


def _ordinate(
    x: Any,
    groups: Any,
    canonical: bool,
    components: int | None,
    tree: Tree | None = None,
    transform: Any = None,
) -> GroupOrdination:
    name, groups = getattr(groups, "name", None), following_rows(x, groups)
    x = x if tree is None else indexed_by_species(x, check_tree(tree).tips)
    data = observe(x)
    factor = _as_groups(groups, data)
    center, deviations = centered(data)
    # Between-group PCA keeps the variables' units; canonical variates must not depend on them.
    real = dimensions(data.values, deviations, data.names, one_unit=not canonical)
    n, kept = real.scores.shape
    if not kept:
        raise InputError("x does not vary beyond its rounding error: all specimens are the same")
    few = n < SPECIMENS_PER_DIMENSION * kept
    if canonical:
        # One specimen is left out, and what remains must still fill the space within groups.
        most = n - len(factor.levels) - 1
        default = min(most, n // SPECIMENS_PER_DIMENSION)
        kept = component_count(default if components is None else components, kept)
        if kept > most:
            raise InputError(
                f"{n} specimens in {len(factor.levels)} groups support at most {most} "
                f"components; got components={components}"
            )
    real = real[:kept]
    reduced, basis = real.scores, real.projection
    settings: dict[str, Any] = {"components": kept} if canonical else {}
    covariance, means = None, factor.means(reduced)
    if tree is not None:
        related = _on_tree(tree, transform, data, factor, reduced)
        covariance, design = related.core, related.apply(np.eye(len(means))[factor.codes])
        whitened = related.apply(reduced)
        root = linalg.lstsq(design.sum(axis=1, keepdims=True), whitened)[0]
        center, reduced = center + real.patterns @ root, reduced - root
        means = linalg.lstsq(design, whitened) - root
        settings |= tree_settings(tree, related.transform)
    weights, between, held_out, distances = _core.group_axes(
        reduced, factor.codes.tolist(), canonical, covariance
    )
    signs = _core.leading_signs(real.axes @ weights)
    weights, held_out = weights * signs, held_out * signs
    fitted, axes = _core.matmul(reduced, weights), basis @ weights
    patterns = axes
    if canonical:
        # Canonical axes are oblique: shapes follow the regression of the data on the scores.
        covariances = real.squares[:, np.newaxis] * weights
        if covariance is not None:
            whitened = covariance.whiten(reduced)
            covariances = linalg.product(whitened.T, linalg.product(whitened, weights))
        patterns = real.patterns @ (covariances / (covariances * weights).sum(axis=0))
    return GroupOrdination(
        method="Canonical variates" if canonical else "Between-group principal components",
        ids=data.ids,
        total_variance=float(between.sum() / (n - 1)),
        cross_validated=few,
        settings=settings,
        _prefix="CV" if canonical else "bgPC",
        _space=Space.of(x, data, center),
        _scores=held_out if few else fitted,
        _variance=between / (n - 1),
        _axes=axes,
        _patterns=patterns,
        _groups=factor,
        _groups_name=name,
        _fitted_scores=fitted,
        _means=factor.means(fitted) if tree is None else linalg.product(means, weights),
        _cv_scores=held_out,
        _cv_distances=distances,
    )


def cva(
    x: Any,
    groups: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = LAMBDA,
    components: int | None = None,
    unaligned: Unaligned = "refuse",
) -> GroupOrdination:
    """Find the canonical variates, which best separate groups relative to the variation within.

    Parameters
    ----------
    x : Alignment, frame or array_like
        One row a specimen.
    groups : one label a specimen
        Matched by id.
    tree : Tree, optional
        The rows are its species. The means and the covariance within groups are then those of
        generalised least squares, so that a clade of near copies does not count many times.
        Leaving a species out refits both exactly, at the same λ. It is then classified by its
        distance to the means, without its place on the tree, as `predict` does.
    transform : str or (str, float)
        The model of evolution, as in `lm`.
    components : int, optional
        How many leading principal components of `x` to use. By default all, up to half the
        number of specimens. Traits are standardised first, so that their units do not matter;
        coordinates and the scores of an ordination are not.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    GroupOrdination
        Fitted scores have unit pooled variance within groups. A specimen is classified by its
        Mahalanobis distance, with equal prior probabilities.

    Notes
    -----
    Like `manova`, Mahalanobis distances and likelihoods, this works in the dimensions that the data
    really have, so rounding error is not mistaken for one. Each column's precision is read from its
    values: their common step, or up to seven significant digits. Single precision is assumed in any
    case, up to 1e-4 of the SD. A component must exceed 1.5 times the largest that such errors would
    make, and 1e-7 of the first. Steps over 2% of the SD, as in counts, are taken as exact.

    For the leading components of traits in their own units, pass `pca(x, components=k).scores`.
    """
    check_has_tree(transform, tree)
    return _ordinate(superimposed(x, unaligned), groups, True, components, tree, transform)


def between_group_pca(x: Any, groups: Any, *, unaligned: Unaligned = "refuse") -> GroupOrdination:
    """Find the principal components of group means, weighted by the groups' sizes.

    Parameters
    ----------
    x : Alignment, frame or array_like
        One row a specimen.
    groups : one label a specimen
        Matched by id.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.

    Returns
    -------
    GroupOrdination
        The axes are orthonormal, so distances keep their units. A specimen is classified by its
        Euclidean distance.
    """
    return _ordinate(superimposed(x, unaligned), groups, False, None)
