"""The genetic covariance of shapes, or of many traits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, Ids, Indices
from phenokit.errors import InputError, number_within, unknown, whole_number
from phenokit.formula import describe_dropped
from phenokit.genomics.moments import Contrasts
from phenokit.genomics.variables import Variables
from phenokit.result import Entries, Record, Result, Saveable, Stored, provenance

if TYPE_CHECKING:
    import pandas as pd

PRINTED_AXES = 5


@dataclass(frozen=True, eq=False, repr=False)
class WideGblup(Saveable, Result):
    """The genetic covariance of aligned landmarks, or of more traits than REML can take.

    `gblup` returns this for landmarks, for more than 30 traits, and for more traits than records.

    Attributes
    ----------
    formula : str
    traits : tuple of str
        The variables; for landmarks, their coordinates.
    n : int
        The number of records.
    dropped : tuple
        The ids, or else the positions, of the records that lacked a predictor.

    Notes
    -----
    The estimator is MINQUE, at variance ratios that are pooled over the variables. It is unbiased
    for any number of variables, and equals the MANOVA estimator in a balanced design. The estimate
    is then moved to the nearest positive semidefinite matrix with the same trace, which leaves few
    axes. Merely dropping negative eigenvalues would count noise as genetic variance. The first
    axis's variance is still too high where lines are few. Breeding values are shrunk along each
    genetic axis by that axis's own heritability.

    Permanent effects, further kernels and uncorrelated random terms are allowed. Time grows with
    the cube of the number of records, and a pedigree is turned into a matrix.

    References
    ----------
    Rao, C. R. (1971). Estimation of variance and covariance components: MINQUE theory. Journal of
    Multivariate Analysis 1, 257-275.

    Klingenberg, C. P. and Leamy, L. J. (2001). Quantitative genetics of geometric shape in the
    mouse mandible. Evolution 55, 2342-2352.
    """

    formula: str
    traits: tuple[str, ...]
    n: int
    dropped: Ids
    _mean: Floats
    _links: Indices | None
    _basis: Floats
    """The records' principal components, one a column. Matrices are of the scores on those."""
    _parts: tuple[str, ...]
    _matrices: Floats
    _contrasts: Contrasts
    _summaries: Floats
    _diagonal: float
    _lines: Ids | None
    _recorded: int
    _predicted: Floats
    _terms: tuple[str, ...]
    _coefficients: Floats
    _saturated: bool
    """Whether the records are too few to span all the ways in which the variables can vary."""

    @property
    def _variables(self) -> Variables:
        return Variables(self.traits, self._mean.shape)

    @property
    def _dimensions(self) -> int:
        """Those that selection could act along. Superimposition takes some from landmarks."""
        if not self._variables.is_shape:
            return len(self.traits)
        points, axes = self._mean.shape
        whole = points * axes - axes * (axes + 1) // 2 - 1
        return max(whole * self._saturated, self._basis.shape[1])

    @property
    def mean(self) -> Floats:
        """The mean of the records, in the form of one of them."""
        return self._mean

    def covariance(self, term: str) -> pd.DataFrame:
        """The variables' covariance for one of the rows of `variances`."""
        if term not in self._parts:
            raise unknown("term", term, self._parts)
        own = self._matrices[self._parts.index(term)]
        return self._variables.square(linalg.product(self._basis, own, self._basis.T))

    @property
    def genetic_covariance(self) -> pd.DataFrame:
        """G: the breeding values have this covariance times the kinship."""
        return self.covariance("genetic")

    @property
    def residual_covariance(self) -> pd.DataFrame:
        return self.covariance("residual")

    @property
    def variances(self) -> pd.Series:
        """Each variance component, summed over the variables."""
        import pandas as pd

        totals = np.trace(self._matrices, axis1=1, axis2=2)
        return pd.Series(totals, pd.Index(self._parts, name="term"), name="variance")

    @property
    def parameters(self) -> pd.DataFrame:
        """`estimate se lower upper` of the total `genetic_variance`, and of its `heritability`."""
        import pandas as pd

        index = pd.Index(["genetic_variance", "heritability"], name="parameter")
        return pd.DataFrame(self._summaries, index, ["estimate", "se", "lower", "upper"], copy=True)

    @property
    def heritability(self) -> float:
        """The total genetic variance over the sum of `variances`."""
        return float(self._summaries[1, 0])

    @property
    def genetic_share(self) -> float:
        """`heritability`, with the genetic variance multiplied by the kinship's mean diagonal."""
        genetic = self.heritability * self._diagonal
        return genetic / (genetic + 1 - self.heritability)

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        """The positive genetic variances from the greatest on, and their axes."""
        values, axes = linalg.eigh(self._matrices[0])
        kept = np.flatnonzero(values > 1e-10 * self.variances.sum())[::-1]
        loadings = linalg.product(self._basis, axes[:, kept])
        largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(len(kept))]
        return values[kept], loadings * np.sign(largest)

    @property
    def _axis_names(self) -> list[str]:
        return [f"G{i + 1}" for i in range(len(self._eigen[0]))]

    @property
    def axes(self) -> pd.DataFrame:
        """The eigenvectors of G that have any variance, one a column. The first is g_max."""
        import pandas as pd

        return pd.DataFrame(self._eigen[1], self._variables.index, self._axis_names, copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """Each axis's genetic `variance`, and its `share` and the `cumulative` one."""
        import pandas as pd

        values = self._eigen[0]
        shares = values / values.sum()
        columns = {"variance": values, "share": shares, "cumulative": shares.cumsum()}
        return pd.DataFrame(columns, pd.Index(self._axis_names, name="axis"))

    @property
    def breeding_values(self) -> pd.DataFrame:
        """For every line of the kinship, with records or not, as deviations in each variable."""
        import pandas as pd

        index = self._lines and pd.Index(self._lines, name="id", tupleize_cols=False)
        return pd.DataFrame(
            linalg.product(self._predicted, self._basis.T), index, list(self.traits)
        )

    @property
    def coef(self) -> pd.DataFrame:
        """The fixed effects by generalised least squares, one row a term."""
        import pandas as pd

        index = pd.Index(self._terms, name="term")
        return pd.DataFrame(self._coefficients, index, list(self.traits), copy=True)

    def response(self, gradient: Any) -> Any:
        """Gβ, the change of the mean in one generation of selection.

        Parameters
        ----------
        gradient : array, Series or dict
            β: in the form of one record, or by the variables' names, with 0 for those left out.

        Returns
        -------
        array or Series
            For landmarks, the displacement of each. `evolvability` gives limits for its length.
        """
        import pandas as pd

        beta = self._variables.gradients(gradient)[1]
        if len(beta) > 1:
            raise InputError("give one gradient; evolvability takes several")
        change = self._basis @ (self._matrices[0] @ (beta[0] @ self._basis))
        if self._variables.is_shape:
            return change.reshape(self._mean.shape)
        return pd.Series(change, self._variables.index, name="response")

    def _along(self, axis: int, sd: float, signs: str) -> dict[str, Floats]:
        values, axes = self._eigen
        if not len(values):
            raise InputError("the genetic variance is estimated as 0, so it has no axis")
        axis, sd = whole_number("axis", axis, 0, len(values) - 1), number_within("sd", sd, 0)
        name, change = (
            f"G{axis + 1} ({values[axis] / values.sum():.0%})",
            sd * values[axis] ** 0.5 * axes[:, axis],
        )
        return {f"{name}, {sign}{sd:g} SD": change if sign == "+" else -change for sign in signs}

    def _draw(self, changes: dict[str, Floats], ax: Any, style: dict[str, Any]) -> Any:
        from phenokit.genomics.plot_covariances import plot_changes

        return plot_changes(
            self._variables, self._mean, changes, ax, {"links": self._links} | style
        )

    def plot(self, ax: Any = None, *, axis: int = 0, sd: float = 2, **style: Any) -> Any:
        """Draw a genetic axis as a change of the mean shape, or else as a profile of the traits.

        Parameters
        ----------
        ax : matplotlib axes, optional
        axis : int
            Counting from 0, which is `G1`.
        sd : float
            How many genetic standard deviations from the mean to draw.
        **style
            Passed to `plot_difference`, such as `kind=`, `links=`, `magnify=` or `mesh=`.
        """
        return self._draw(self._along(axis, sd, "+"), ax, style)

    def plot_axis(self, axis: int = 0, ax: Any = None, *, sd: float = 2, **style: Any) -> Any:
        """As `plot`, but draw both ends of the axis; for shapes, on a pair of axes."""
        return self._draw(self._along(axis, sd, "−+"), ax, style)

    def plot_response(
        self, gradient: Any, ax: Any = None, *, magnify: float | None = None, **style: Any
    ) -> Any:
        """Draw a selection gradient beside the response to it.

        Parameters
        ----------
        gradient
            As for `response`.
        ax : pair of matplotlib axes, optional
            For traits, one.
        magnify : float, optional
            Of the response; by default, so that it is a tenth of the shape's size. The gradient is
            drawn as long as the response.
        **style
            As for `plot`.
        """
        change, beta = np.ravel(self.response(gradient)), self._variables.gradients(gradient)[1][0]
        if not (length := np.linalg.norm(change)) > 0:
            raise InputError("no genetic variance lies along this gradient, so nothing responds")
        angle = np.degrees(np.arccos(min(change @ beta / length / np.linalg.norm(beta), 1)))
        if magnify is None and self._variables.is_shape:
            size = np.linalg.norm(self._mean - self._mean.mean(axis=0))
            magnify = float(f"{size / 10 / length:.2g}")
        factor = 1 if magnify is None else number_within("magnify", magnify, 0)
        title = f"Response, at {angle:.0f}°" + f", ×{factor:g}" * (factor != 1)
        changes = {
            "Direction of selection": factor * beta * length / np.linalg.norm(beta),
            title: factor * change,
        }
        return self._draw(changes, ax, style)

    def _heading(self) -> str:
        share, _, lower, upper = self._summaries[1]
        lines = [
            f"Genetic covariance by moments: {self.formula}",
            f"{self.n} records of {self._recorded} lines; {len(self.traits)} variables; "
            f"{len(self._eigen[0])} genetic axes",
            f"Heritability of the total variance {share:.3f}; "
            f"{100 * self.settings['confidence']:g}% limits {lower:.3f} to {upper:.3f}",
        ]
        if abs(self.genetic_share - share) > 0.005:
            lines.append(
                f"Its genetic share is {self.genetic_share:.3f}, given the kinship's scale"
            )
        return "\n".join(lines + [describe_dropped(self.dropped)] * bool(self.dropped))

    def _summary(self) -> pd.DataFrame | None:
        return self.table.head(PRINTED_AXES) if len(self._eigen[0]) else None

    def _stored(self) -> Stored:
        entries: Entries = {
            "kind": "wide gblup",
            "formula": self.formula,
            "traits": self.traits,
            "records": self.n,
            "dropped": self.dropped,
            "mean": self._mean,
            "links": self._links,
            "basis": self._basis,
            "parts": self._parts,
            "covariances": self._matrices,
            "contrasts": self._contrasts.rows,
            "contrast_weights": self._contrasts.weights,
            "parameters": self._summaries,
            "diagonal": self._diagonal,
            "lines": self._lines,
            "recorded_lines": self._recorded,
            "breeding_values": self._predicted,
            "design_columns": self._terms,
            "coefficients": self._coefficients,
            "saturated": self._saturated,
        }
        return entries | provenance(self), restore_wide_gblup


def restore_wide_gblup(record: Record) -> WideGblup:
    traits, mean = record.texts("traits", "traits"), record.value("mean", np.ndarray)
    record.require(mean.ndim in (1, 2) and mean.size == len(traits), "mean", "have each trait")
    basis = record.floats("basis", "traits", "axes")
    rows = record.floats("contrasts", "contrasts", "axes")
    return WideGblup(
        record.text("formula"),
        traits,
        record.whole("records"),
        record.labels("dropped"),
        record.floats("mean", *mean.shape),
        record.maybe(record.indices, "links", None, 2, below=len(mean)),
        basis,
        record.texts("parts", "parts"),
        record.floats("covariances", "parts", "axes", "axes"),
        Contrasts(rows, record.floats("contrast_weights", "contrasts")),
        record.floats("parameters", 2, 4),
        record.number("diagonal", 0),
        record.maybe(record.labels, "lines", "lines"),
        record.whole("recorded_lines"),
        record.floats("breeding_values", "lines", "axes"),
        record.texts("design_columns", "terms"),
        record.floats("coefficients", "terms", "traits"),
        record.flag("saturated"),
        **record.provenance(confidence=float),
    )
