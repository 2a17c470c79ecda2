"""Views of modular structure: the map and the eigenanalysis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.geometry import MAX_COORDINATES
from phenokit.covariation.sample import Sample, as_modules
from phenokit.data import Factor, Floats
from phenokit.errors import InputError
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.tree import TransformSpec

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.tree import Tree

BINS = 10
# A dimension is relevant by this margin, relative to the first standard deviation.
MARGIN = 1e-3
MATRICES = ("total", "within", "between", "independent")


def _with_modules(
    x: Any, modules: Any, tree: Tree | None, transform: TransformSpec
) -> tuple[Sample, Factor]:
    sample = Sample.of(x, tree, transform)
    if sample.space.center.size > MAX_COORDINATES:
        raise InputError(
            f"this takes at most {MAX_COORDINATES} variables; got {sample.space.center.size}"
        )
    return sample, as_modules(modules, sample)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModuleMap(Result):
    """The size of each covariance, with the variables sorted by module.

    Attributes
    ----------
    matrix : DataFrame
        Absolute covariances, labelled by module and variable.
    edges : ndarray
        Those of ten equal bins over the range of the entries off the diagonal.
    table : DataFrame
        Their mean within each module and between each two.

    References
    ----------
    Burns, M. D., Collyer, M. L. and Sidlauskas, B. L. (2023). Simultaneous integration and
    modularity underlie the exceptional body shape diversification of characiform fishes. Evolution,
    746–762, doi:10.1093/evolut/qpac070.
    """

    matrix: pd.DataFrame
    edges: Floats
    table: pd.DataFrame
    _description: str

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the heat map, with the two lowest bins blank."""
        from phenokit.covariation.plot import heat_map

        return heat_map(self, ax)

    def _heading(self) -> str:
        return f"Module map of {self._description}: mean absolute covariances"

    def _summary(self) -> pd.DataFrame:
        return self.table


def module_map(
    x: Any,
    modules: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = "brownian",
    unaligned: Unaligned = "refuse",
) -> ModuleMap:
    """Map the absolute covariances within and between modules.

    Parameters
    ----------
    x : Alignment, frame or array_like
    modules : one label for each landmark or variable
    tree : Tree, optional
        Map the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Give a test's `transform` to describe what it tested.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    x = superimposed(x, unaligned)
    import pandas as pd

    sample, factor = _with_modules(x, modules, tree, transform)
    order = sample.columns(np.argsort(factor.codes, kind="stable"))
    codes = np.repeat(factor.codes, sample.width)[order]
    sizes = np.abs(sample.covariance)[np.ix_(order, order)]
    apart = ~np.eye(len(order), dtype=bool)
    member = np.eye(len(factor.levels))[codes]
    counts = member.T @ apart @ member
    means = member.T @ (sizes * apart) @ member / np.where(counts > 0, counts, np.nan)
    labels = [np.array(factor.labels)[codes], np.array(sample.space.columns)[order]]
    index = pd.MultiIndex.from_arrays(labels, names=["module", "variable"])
    return ModuleMap(
        matrix=pd.DataFrame(sizes, index, index),
        edges=np.linspace(sizes[apart].min(), sizes[apart].max(), BINS + 1),
        table=pd.DataFrame(means, list(factor.labels), list(factor.labels)),
        _description=sample.describe(),
        settings=sample.settings,
    )


def relevant_dimensions(eigenvalues: Floats, variances: Floats) -> int:
    """The length of the leading run of eigenvalues that stand above the sorted variances."""
    roots = np.sqrt(np.maximum(eigenvalues, 0))
    above = roots - np.sqrt(np.sort(variances)[::-1][: len(roots)]) > MARGIN * roots[0]
    return int(np.argmin(np.append(above, False)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModuleEigenanalysis(Result):
    """Four matrices of equal trace, compared (Burns, Collyer and Sidlauskas 2023).

    They are the covariance (`total`), its blocks `within` modules, those `between` them with the
    variances, and the variances alone (`independent`).

    Attributes
    ----------
    eigenvalues : DataFrame
        One column a matrix. Those of `between` can be negative.
    relevant : int
        The leading dimensions in which `total` stands above `independent`.
    cosines : DataFrame
        For each relevant dimension, `|cos|` of the angle from the total's axis to each other's.
    table : DataFrame
        One row a matrix: the `proportion` of variance in the relevant dimensions, and `krzanowski`,
        the agreement of their space with the total's, from 0 to 1.

    References
    ----------
    Burns, M. D., Collyer, M. L. and Sidlauskas, B. L. (2023). Simultaneous integration and
    modularity underlie the exceptional body shape diversification of characiform fishes. Evolution,
    746–762, doi:10.1093/evolut/qpac070.
    """

    eigenvalues: pd.DataFrame
    relevant: int
    cosines: pd.DataFrame
    table: pd.DataFrame
    _description: str

    def plot(self, ax: Axes | None = None, *, components: int = 20) -> Axes:
        """Draw the leading eigenvalues of the four matrices."""
        from phenokit.covariation.plot import spectra

        return spectra(self, ax, components)

    def _heading(self) -> str:
        return f"Module eigenanalysis of {self._description}: {self.relevant} relevant dimensions"

    def _summary(self) -> pd.DataFrame:
        return self.table


def module_eigenanalysis(
    x: Any,
    modules: Any,
    *,
    tree: Tree | None = None,
    transform: TransformSpec = "brownian",
    unaligned: Unaligned = "refuse",
) -> ModuleEigenanalysis:
    """Compare the covariance with what its parts within and between modules would give alone.

    Parameters
    ----------
    x : Alignment, frame or array_like
    modules : one label for each landmark or variable
    tree : Tree, optional
        Analyse the evolutionary covariance of species.
    transform : str or (str, float)
        The model of evolution, as in `lm`. Give a test's `transform` to describe what it tested.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    x = superimposed(x, unaligned)
    import pandas as pd

    sample, factor = _with_modules(x, modules, tree, transform)
    total, codes = sample.covariance, np.repeat(factor.codes, sample.width)
    same, alone = codes[:, np.newaxis] == codes, np.eye(len(codes), dtype=bool)
    found = [_core.symmetric_eigen(total * kept) for kept in (True, same, ~same | alone, alone)]
    index = pd.RangeIndex(1, len(codes) + 1, name="dimension")
    values = pd.DataFrame(np.transpose([own for own, _ in found]), index, list(MATRICES))
    relevant = relevant_dimensions(found[0][0], total.diagonal())
    overlaps = np.array([found[0][1][:, :relevant].T @ axes[:, :relevant] for _, axes in found])
    cosines = np.abs(overlaps.diagonal(axis1=1, axis2=2)).T
    table = {
        "proportion": values.head(relevant).sum() / np.trace(total),
        "krzanowski": np.sum(overlaps**2, axis=(1, 2)) / (relevant or np.nan),
    }
    return ModuleEigenanalysis(
        eigenvalues=values,
        relevant=relevant,
        cosines=pd.DataFrame(cosines[:, 1:], index[:relevant], list(MATRICES[1:])),
        table=pd.DataFrame(table),
        _description=sample.describe(),
        settings=sample.settings,
    )
