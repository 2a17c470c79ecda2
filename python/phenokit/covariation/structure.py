"""Views of modular structure: the map and the eigenanalysis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.covariation.sample import Sample, as_modules
from phenokit.data import Factor, Floats, Indices
from phenokit.ordination import component_count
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
PLOTTED = 20


def _by_module(sample: Sample, factor: Factor) -> tuple[Indices, list[slice]]:
    """The order that sorts the columns by module, and where each module then lies."""
    ends = (np.cumsum(factor.counts) * sample.width).tolist()
    spans = [slice(*span) for span in pairwise([0, *ends])]
    return sample.columns(np.argsort(factor.codes, kind="stable")), spans


def _rooted(sample: Sample, order: Indices) -> Floats:
    """These columns, scaled so that their cross-products are covariances."""
    rows = sample.values.take(order, axis=1)
    rows /= np.sqrt(len(sample) - 1)
    return rows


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

    sample = Sample.of(x, tree, transform)
    factor = as_modules(modules, sample)
    order, spans = _by_module(sample, factor)
    codes, rows = np.repeat(factor.codes, sample.width)[order], _rooted(sample, order)
    sizes = _core.matmul(rows.T, rows)
    np.abs(sizes, out=sizes)
    # The variances step aside while the covariances are summarised.
    variances = sizes.diagonal().copy()
    np.fill_diagonal(sizes, sizes[0, 1])
    edges = np.linspace(sizes.min(), sizes.max(), BINS + 1)
    np.fill_diagonal(sizes, 0)
    widths = factor.counts * sample.width
    counts = np.outer(widths, widths) - np.diag(widths)
    sums = np.array([[sizes[a, b].sum() for b in spans] for a in spans])
    means = sums / np.where(counts > 0, counts, np.nan)
    np.fill_diagonal(sizes, variances)
    labels = [np.array(factor.labels)[codes], np.array(sample.space.columns)[order]]
    index = pd.MultiIndex.from_arrays(labels, names=["module", "variable"])
    return ModuleMap(
        matrix=pd.DataFrame(sizes, index, index, copy=False),
        edges=edges,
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

    relevant: int
    cosines: pd.DataFrame
    table: pd.DataFrame
    # The eigenvalues of each matrix without its zeros; of `between`, only the leading ones.
    _values: dict[str, Floats]
    _rows: Floats
    _spans: list[slice]
    _description: str

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """All eigenvalues, with one column for each matrix. Those of `between` can be negative.

        Beyond the relevant dimensions, those of `between` are computed when first asked for, which
        takes time as the cube of the number of variables. `leading` does not need them.
        """
        return self.leading(self._rows.shape[1])

    def leading(self, components: int = PLOTTED) -> pd.DataFrame:
        """The first rows of `eigenvalues`."""
        import pandas as pd

        count, values = component_count(components, self._rows.shape[1]), self._values
        if count > len(values["between"]):
            values = values | {"between": self._all_between}
        columns = {name: np.pad(own, (0, count))[:count] for name, own in values.items()}
        return pd.DataFrame(columns, pd.RangeIndex(1, count + 1, name="dimension"))

    @cached_property
    def _all_between(self) -> Floats:
        matrix = _core.matmul(self._rows.T, self._rows)
        variances = matrix.diagonal().copy()
        for span in self._spans:
            matrix[span, span] = 0
        np.fill_diagonal(matrix, variances)
        return _core.symmetric_eigenvalues(matrix)

    def plot(self, ax: Axes | None = None, *, components: int = PLOTTED) -> Axes:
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

    sample = Sample.of(x, tree, transform)
    order, spans = _by_module(sample, as_modules(modules, sample))
    rows = _rooted(sample, order)
    variances = np.einsum("ij,ij->j", rows, rows)
    _, axes, total = _core.principal_axes(rows)
    relevant = relevant_dimensions(total, variances)
    axes = axes[:, :relevant]

    # Each matrix's eigenvalues, and the overlaps of its leading axes with those of the total.
    found = {"total": (total, np.eye(relevant))}
    parts = [_core.principal_axes(rows[:, span], max(relevant, 1))[1:] for span in spans]
    overlaps = [
        _core.matmul(own.T, axes[span]) for (own, _), span in zip(parts, spans, strict=True)
    ]
    kept = np.concatenate([values[: own.shape[1]] for own, values in parts])
    found["within"] = (
        np.sort(np.concatenate([values for _, values in parts]))[::-1],
        np.vstack(overlaps)[np.argsort(-kept, kind="stable")[:relevant]],
    )
    size, count = np.sqrt(variances.max()), min(max(relevant, PLOTTED), len(order))
    widths = [span.stop - span.start for span in spans]
    values, between = _core.between_eigenpairs(rows / size, widths, count)
    found["between"] = (values * size**2, _core.matmul(between[:, :relevant].T, axes))
    # Equal variances keep the order of the data's columns.
    largest = np.lexsort([order, -variances])
    found["independent"] = (variances[largest], axes[largest[:relevant]])

    index = pd.RangeIndex(1, relevant + 1, name="dimension")
    table = {
        name: [values[:relevant].sum() / variances.sum(), np.sum(overlap**2) / (relevant or np.nan)]
        for name, (values, overlap) in found.items()
    }
    cosines = {name: np.abs(found[name][1].diagonal()) for name in list(found)[1:]}
    return ModuleEigenanalysis(
        relevant=relevant,
        cosines=pd.DataFrame(cosines, index),
        table=pd.DataFrame(table, ["proportion", "krzanowski"]).T,
        _values={name: values for name, (values, _) in found.items()},
        _rows=rows,
        _spans=spans,
        _description=sample.describe(),
        settings=sample.settings,
    )
