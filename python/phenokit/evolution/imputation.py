"""Species' traits from records with gaps, and from several individuals a species."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, Ids, as_floats, column_labels, is_frame, positions, split_ids
from phenokit.errors import check_choice, check_seed, whole_number
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.runtime import one_job
from phenokit.structure import GappedFit, Process
from phenokit.tree import (
    LAMBDA,
    MODELS,
    TransformSpec,
    Tree,
    as_pair,
    as_transform,
    check_tree,
    indexed_by_species,
    tree_settings,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PRINTED_SPECIES, PRINTED_VARIABLES = 10, 6
MAX_DRAWS = 10_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Imputation(Result):
    """The traits of every tip, from `phylo_impute`.

    References
    ----------
    Goolsby, E. W., Bruggeman, J. and Ané, C. (2017). Rphylopars: fast multivariate phylogenetic
    comparative methods for missing data and within-species variation. Methods in Ecology and
    Evolution 8, 22–27.
    """

    _fit: GappedFit
    _ids: Ids
    _names: tuple[str, ...]
    _given: Floats
    """The data's rows and then, without a covariance within, a blank one for each other tip."""
    _root: tuple[Floats, Floats]
    _rows: Floats
    _tips: tuple[Floats, Floats]

    def _frame(self, values: Floats, index: Any) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, pd.Index(index, name="id"), list(self._names), copy=True)

    @property
    def means(self) -> pd.DataFrame:
        """Each tip's expected traits, also of tips that have no data."""
        return self._frame(self._tips[0], self._fit.process.tree.tips)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `means`, given the covariances."""
        return self._frame(self._tips[1], self._fit.process.tree.tips)

    @property
    def completed(self) -> pd.DataFrame:
        """The data's own rows, with each gap at its expected value."""
        return self._filled(self._rows)

    def _filled(self, rows: Floats) -> pd.DataFrame:
        filled = np.where(np.isnan(self._given), rows, self._given)
        return self._frame(filled[: len(self._ids)], self._ids)

    def draws(self, n: int = 20, *, seed: int = 0) -> list[pd.DataFrame]:
        """Copies of the data with each gap drawn given all other cells: multiple imputation."""
        drawn = self._fit.draws(whole_number("n", n, 1, MAX_DRAWS), check_seed(seed))
        return [self._filled(rows) for rows in drawn]

    def _covariance(self, root: Floats) -> pd.DataFrame:
        return self._frame(_core.matmul(root, root.T), self._names).rename_axis(None)

    def rate_matrix(self) -> pd.DataFrame:
        """The covariance among the variables that a unit of branch length adds."""
        return self._covariance(self._fit.roots()[0])

    @property
    def within(self) -> pd.DataFrame | None:
        """The covariance among the individuals of a species, if some species has several."""
        return None if self._fit.records.within is None else self._covariance(self._fit.roots()[1])

    @property
    def root(self) -> Floats:
        """The state at the root."""
        return self._root[0]

    @property
    def loglik(self) -> float:
        """That of the known cells; restricted unless `reml=False`."""
        return self._fit.loglik

    @property
    def transform(self) -> tuple[str, float] | None:
        """The tree's transform and its parameter, or None under Brownian motion."""
        return as_pair(self._fit.process.transform)

    @cached_property
    def _covariance_of_factors(self) -> Floats:
        hessian = _core.gaps_hessian(self._fit.records, self._fit.estimates)
        values, vectors = linalg.eigh(hessian)
        # A direction in which the likelihood is flat leaves its parameters without limits.
        return _core.matmul(vectors * (2 / values.clip(1e-9)), vectors.T)

    def _slopes(self) -> list[Floats]:
        """Each covariance's derivatives in all the parameters, as (variables, variables, those)."""
        count, slopes, place = len(self._names), [], 0
        for number, root in enumerate(self._fit.roots()):
            diagonal = number == 1 and self._fit.records.within == "diagonal"
            i, j = np.diag_indices(count) if diagonal else np.tril_indices(count)
            slope = np.zeros((count, count, len(self._covariance_of_factors)))
            half = root[:, None, i] * root[None, :, j]
            slope[..., place : place + len(i)] = half + half.transpose(1, 0, 2)
            slopes.append(slope)
            place += len(i)
        return slopes

    @one_job
    def parameters(self, confidence: float = 0.95) -> pd.DataFrame:
        """`estimate lower upper` for the transform, the root, and each variance and correlation.

        The transform's limits are by profile likelihood. The others are Wald's, for the logarithms
        of variances and Fisher's z of correlations.
        """
        import pandas as pd

        check_confidence(confidence)
        fit, names, rows = self._fit, self._names, {}
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        if (transform := fit.process.transform) is not None and transform.estimated:
            limits = _core.gaps_limits(fit.records, fit.estimates, z**2)
            rows[MODELS[transform.model].symbol] = [transform.value, *limits]
        for name, root, error in zip(names, *self._root, strict=True):
            rows[f"root[{name}]"] = [root, root - z * error, root + z * error]

        def sides(slope: Floats) -> Floats:
            variance = np.einsum("i,ij,j", slope, self._covariance_of_factors, slope)
            return np.array([0.0, -1, 1]) * min(z * np.sqrt(variance), 300)

        for kind, root, slope in zip(("rate", "within"), fit.roots(), self._slopes(), strict=False):
            matrix = _core.matmul(root, root.T)
            spreads = np.sqrt(np.diag(matrix))
            relative = slope / np.outer(spreads, spreads)[..., None]
            for a, name in enumerate(names):
                rows[f"{kind}[{name}]"] = list(matrix[a, a] * np.exp(sides(relative[a, a])))
            if kind == "rate" or fit.records.within == "full":
                for a, b in combinations(range(len(names)), 2):
                    r = np.clip(matrix[a, b] / spreads[a] / spreads[b], 1e-12 - 1, 1 - 1e-12)
                    change = relative[a, b] - r * (relative[a, a] + relative[b, b]) / 2
                    limits = np.tanh(np.arctanh(r) + sides(change / (1 - r**2)))
                    rows[f"{kind} correlation[{names[a]}, {names[b]}]"] = list(limits)
        table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "lower", "upper"])
        return table.rename_axis("parameter")

    def plot(self, ax: Axes | None = None, *, variable: Any = 0) -> Axes:
        """Draw one variable's mean in each tip, with its 95% interval and the known values."""
        from phenokit.evolution.plot_models import plot_imputed

        column = int(positions(variable, len(self._names), self._names, "variable")[0])
        tree, (means, errors) = self._fit.process.tree, self._tips
        known = tree.tip_of(self._ids, allow_spare=True), self._given[: len(self._ids), column]
        return plot_imputed(
            tree, means[:, column], errors[:, column], known, self._names[column], ax
        )

    def _heading(self) -> str:
        given, process = self._given[: len(self._ids)], self._fit.process
        return (
            f"Traits of {len(process.tree)} species, from {len(given)} rows of {len(self._names)} "
            f"variables with {np.isnan(given).sum()} missing cells (the first are shown)\n"
            f"{process.describe()}; {'restricted ' * process.reml}log likelihood {self.loglik:.6g}"
        )

    def _summary(self) -> pd.DataFrame:
        return self.means.iloc[:PRINTED_SPECIES, :PRINTED_VARIABLES]


@one_job
def phylo_impute(
    x: Any,
    tree: Tree,
    *,
    transform: TransformSpec = LAMBDA,
    within: Literal["full", "diagonal"] = "full",
    reml: bool = True,
) -> Imputation:
    """Estimate every species' traits from records with missing cells or several individuals.

    The traits' evolutionary covariance is fitted to the known cells, so each gap borrows from
    relatives and from the other traits. Whether a cell is missing must not depend on its own value.

    To test a model on such data, use `lm(..., missing="impute")`. That draws the gaps under the
    model itself, with its predictors and any `subjects`, and pools the fits. It still drops rows
    that lack a predictor, or all of the response.

    Parameters
    ----------
    x : frame or series
        Up to 30 traits, with NaN where missing. Its index, or a column, names the species. They may
        repeat, and tips may be absent.
    tree : Tree
    transform : str or (str, float)
        The model of evolution, as in `lm`.
    within : {"full", "diagonal"}
        Where species repeat, whether the deviations of individuals are correlated among traits.
    reml : bool
        False maximises the ordinary likelihood.

    Examples
    --------
    >>> tree = Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> found = phylo_impute({"a": 1.0, "c": 5.0, "d": 5.0}, tree, transform="brownian")
    >>> round(float(found.means.loc["b"].item()), 2)
    2.14
    """
    check_choice("within", within, ("full", "diagonal"))
    x = indexed_by_species(x, check_tree(tree).tips)
    given, ids = split_ids(x, "x")
    tips = tree.tip_of(ids, allow_spare=True)
    values = as_floats(given, "x").reshape(len(tips), -1).copy()
    labels = x.columns if is_frame(x) else [x.name] if getattr(x, "name", None) else ()
    names = tuple(str(name) for name in labels if str(name).casefold() != "id")
    names = names if len(names) == values.shape[1] else column_labels(values.shape[1:])
    repeated = len(np.unique(tips)) < len(tips)
    if not repeated:
        absent = np.setdiff1d(np.arange(len(tree)), tips)
        tips = np.append(tips, absent)
        values = np.vstack([values, np.full((len(absent), len(names)), np.nan)])
    process = Process(tree, as_transform(transform), reml=bool(reml))
    fit = GappedFit.of(process, tips, values, names, within if repeated else None)
    root, rows, of_tips = fit.predictions()
    if not repeated:
        known, order = ~np.isnan(values), np.argsort(tips)
        of_tips = np.where(known, values, rows[0])[order], np.where(known, 0, rows[1])[order]
    settings = tree_settings(tree, fit.process.transform) | {"reml": process.reml}
    return Imputation(
        _fit=fit,
        _ids=tuple(ids or ()),
        _names=names,
        _given=values,
        _root=(root[0][0], root[1][0]),
        _rows=rows[0],
        _tips=of_tips,
        settings=settings | {"within": fit.records.within},
    )
