"""The result of a genome scan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import linalg
from phenokit.data import Floats, Ids, Indices
from phenokit.errors import InputError, listing, number_within
from phenokit.formula import describe_dropped
from phenokit.genomics import Variables
from phenokit.resample import describe_permutations
from phenokit.result import Result
from phenokit.scan.genome import find_markers
from phenokit.scan.peaks import GREATEST_LEAD, interval

if TYPE_CHECKING:
    import pandas as pd

PRINTED = 10
INFLATED, TELLING_MARKERS = 1.2, 1000
UNTESTED = {
    "constant": "constant",
    "determined": "determined by the covariates",
    "filtered": "too rare or too often missing",
}
KINSHIPS = {
    "none": "taken as unrelated",
    "given": "with the given kinship",
    "other chromosomes": "with a kinship from the other chromosomes",
}


def adjusted(p: Floats, least: Floats) -> Floats:
    """The share of the arrangements, the observed one among them, in which some P is as small."""
    shares = (1 + np.searchsorted(np.sort(least), p, "right")) / (len(least) + 1)
    return np.where(np.isnan(p), np.nan, shares)


@dataclass(frozen=True, eq=False, repr=False)
class GenomeScan(Result):
    """A test of each marker, from `genome_scan`.

    Attributes
    ----------
    formula : str
    traits : tuple of str
        The variables; for landmarks, their coordinates.
    n : int
        The number of individuals.
    dropped : tuple
        The ids, or else the positions, of those that lacked a trait, a covariate or a given marker.
    dimensions : int
        How many principal components were tested together, which is the statistic's mean under
        the null hypothesis.

    References
    ----------
    Zhou, X. and Stephens, M. (2014). Efficient multivariate linear mixed model algorithms for
    genome-wide association studies. Nature Methods 11, 407-409.

    Churchill, G. A. and Doerge, R. W. (1994). Empirical threshold values for quantitative trait
    mapping. Genetics 138, 963-971.
    """

    formula: str
    traits: tuple[str, ...]
    n: int
    dropped: Ids
    dimensions: int
    _share: float
    """Of the residual variance, in the tested components."""
    _table: pd.DataFrame
    _leads: Indices
    """The row of the best marker in each one's peak, or -1."""
    _least: Floats | None
    _slots: Indices
    _effects: Any
    """On the principal components, in the rows `_slots`."""
    _axes: Floats
    _mean: Floats
    _links: Indices | None

    @property
    def _p(self) -> Floats:
        return self._table["p"].to_numpy()

    @property
    def _variables(self) -> Variables:
        return Variables(self.traits, self._mean.shape)

    @property
    def table(self) -> pd.DataFrame:
        """One row a marker, in the order of the input.

        - `chromosome`, `position`: with a map.
        - `allele`: the one that is counted, for VCF and PLINK files.
        - `frequency`, `calls`: of that allele, and the individuals that have a call.
        - `effect`, `se`: for one trait, the change for each copy.
        - `explained`: the effect's share of the variance that the covariates leave.
        - `statistic`, `p`: the statistic is nearly χ² on `dimensions` degrees of freedom.
        - `p_adjusted`: with permutations, the genome-wide P.
        - `status`: `exact` or `approximate`; without a P, `constant`, `determined` or `filtered`.
        """
        return self._table

    @property
    def mean(self) -> Floats:
        """Of the traits, in the form of one individual's."""
        return self._mean

    @property
    def inflation(self) -> float:
        """λ: the median P as a χ² on one degree of freedom, over that distribution's median.

        It exceeds 1 where relatedness is ignored, but also where many markers are linked to genes.
        """
        from scipy.special import chdtri

        p = self._p[~np.isnan(self._p)]
        return float(chdtri(1, np.median(p)) / chdtri(1, 0.5)) if len(p) else np.nan

    def threshold(self, alpha: float = 0.05, *, fdr: bool = False) -> float:
        """The P that some marker falls below with the chance `alpha`, if none has an effect.

        It is from the permutations if there are any, and else Bonferroni's. With `fdr`, it is
        Benjamini and Hochberg's for that false discovery rate among markers, not among loci.
        """
        alpha = number_within("alpha", alpha, 0, 1)
        if fdr:
            p = np.sort(self._p[~np.isnan(self._p)])
            cutoffs = alpha * np.arange(1, len(p) + 1) / len(p)
            return float(cutoffs[p <= cutoffs].max(initial=alpha / max(len(p), 1)))
        if self._least is None:
            return alpha / max(int(np.sum(~np.isnan(self._p))), 1)
        if not (rank := int(alpha * (len(self._least) + 1) + 1e-9)):
            needed = int(np.ceil(1 / alpha - 1))
            raise InputError(f"alpha={alpha:g} takes at least {needed:,} permutations")
        return float(np.sort(self._least)[min(rank, len(self._least)) - 1])

    def peaks(self, below: float | None = None, *, drop: float = 2) -> pd.DataFrame:
        """The best marker of each locus, from the least P on.

        A marker belongs to a better one of its chromosome if their r² is 0.1 or more, or if that
        one's effect accounts for a third of its normal deviate. To find a second locus beside a
        first, scan again with `given=`.

        Parameters
        ----------
        below : float, optional
            The P that a peak must fall below, of at most 0.001. By default, `threshold()`.
        drop : float
            With a map, `lower` and `upper` are the markers that flank those of the peak whose
            -log10 P is within so much of the best.

        Returns
        -------
        DataFrame
            Those markers' rows of `table`, with `markers`: how many of the peak's are below.
        """
        if below is None:
            below = min(self.threshold(), GREATEST_LEAD)
        elif number_within("below", below, 0) > GREATEST_LEAD:
            raise InputError(
                f"below must be at most {GREATEST_LEAD}; for other markers, see .table"
            )
        p, least = self._p, 10 ** -number_within("drop", drop, 0)
        rows = np.flatnonzero((self._leads == np.arange(len(p))) & (p < below))
        rows = rows[np.argsort(p[rows], kind="stable")]
        table, members = self._table.iloc[rows], np.flatnonzero(self._leads >= 0)
        leads = self._leads[members]
        counts = np.bincount(leads[p[members] < below], minlength=len(p))[rows]
        table = table.drop(columns=["calls", "status"]).assign(markers=counts)
        if "position" in table:
            places, codes = (
                self._table["position"].to_numpy(),
                self._table["chromosome"].cat.codes.to_numpy(),
            )
            others = {x: np.sort(places[(codes == x) & (p >= 0)]) for x in np.unique(codes[rows])}
            near = p[members] * least <= p[leads]
            ends = [interval(places[members[near & (leads == x)]], others[codes[x]]) for x in rows]
            for column, (name, own) in enumerate(
                zip(("lower", "upper"), np.reshape(ends, (-1, 2)).T, strict=True)
            ):
                table.insert(2 + column, name, own)
        return table

    def _change(self, marker: Any) -> tuple[Any, Floats]:
        if marker is None and np.isnan(self._p).all():
            raise InputError("no marker could be tested; see the column status of .table")
        if marker is not None and not np.isscalar(marker):
            raise InputError("name one marker at a time")
        row = (
            np.nanargmin(self._p) if marker is None else find_markers(self._table.index, marker)[0]
        )
        name, status = self._table.index[[int(row)]].tolist()[0], self._table["status"].iloc[row]
        if status in UNTESTED:
            raise InputError(f"marker {name!r} is {UNTESTED[status]}, so it has no effect to give")
        if self._slots[row] < 0:
            raise InputError(
                f"so large a scan keeps only the effects of the markers with the lesser P values; "
                f"scan again with only={name!r}"
            )
        return name, linalg.product(self._effects[self._slots[row]].astype(float), self._axes)

    def effect(self, marker: Any = None) -> Any:
        """The traits' change for each copy of the counted allele, by generalised least squares.

        Parameters
        ----------
        marker : optional
            Its name, or its number if the markers have none. By default, the one with the least P.

        Returns
        -------
        array or Series
            For landmarks, the displacement of each.
        """
        import pandas as pd

        name, change = self._change(marker)
        if self._variables.is_shape:
            return change.reshape(self._mean.shape)
        return pd.Series(change, self._variables.index, name=name)

    def plot(self, ax: Any = None, *, label: int = 5) -> Any:
        """Draw the Manhattan plot, with the threshold and the names of the best `label` peaks."""
        from phenokit.scan.plot import plot_manhattan

        rule = "Bonferroni" if self._least is None else "permutations"
        return plot_manhattan(self._table, self.peaks(), self.threshold(), rule, label, ax)

    def plot_qq(self, ax: Any = None) -> Any:
        """Draw the P values against those of markers without an effect."""
        from phenokit.scan.plot import plot_qq

        return plot_qq(self._p, self.inflation, ax)

    def plot_effect(
        self, marker: Any = None, ax: Any = None, *, magnify: float | None = None, **style: Any
    ) -> Any:
        """Draw a marker's effect as a change of the mean shape, or else as a profile of the traits.

        Parameters
        ----------
        marker : optional
            As for `effect`, or several, which are drawn to one scale.
        ax : matplotlib axes, optional
        magnify : float, optional
            By default, a shape changes by a tenth of its size.
        **style
            Passed to `plot_difference`, such as `kind=`, `links=` or `mesh=`.
        """
        from phenokit.genomics import plot_changes
        from phenokit.plot import PALETTE

        markers = [marker] if marker is None or np.isscalar(marker) else list(marker)
        if not 0 < len(markers) <= len(PALETTE):
            raise InputError(f"name 1 to {len(PALETTE)} markers; got {len(markers)}")
        effects = dict(map(self._change, markers))
        longest = max(map(np.linalg.norm, effects.values()))
        if magnify is None and self._variables.is_shape and longest:
            size = np.linalg.norm(self._mean - self._mean.mean(axis=0))
            magnify = float(f"{size / 10 / longest:.2g}")
        factor = 1 if magnify is None else number_within("magnify", magnify, 0)
        ending = ", one copy" + f", ×{factor:g}" * (factor != 1)
        changes = {
            (name if isinstance(name, str) else f"Marker {name}") + ending: factor * change
            for name, change in effects.items()
        }
        return plot_changes(
            self._variables, self._mean, changes, ax, {"links": self._links} | style
        )

    def _heading(self) -> str:
        settings, counts = self.settings, self._table["status"].value_counts()
        tested, size = counts["exact"] + counts["approximate"], len(self.traits)
        traits = f"{size:,} variables in {self.dimensions} dimensions" if size > 1 else "one trait"
        if self._share < 1 - 1e-9:
            traits += f", which hold {self._share:.1%} of the variance"
        rule = "Bonferroni" if self._least is None else describe_permutations(settings)
        untested = [f"{counts[x]:,} {why}" for x, why in UNTESTED.items() if counts[x]]
        is_suspect = settings["kinship"] == "none" and tested >= TELLING_MARKERS
        test = settings["statistic"].replace("wald", "Wald")
        lines = [
            f"Genome scan by the {test} test: {self.formula}",
            f"{self.n:,} individuals, {KINSHIPS[settings['kinship']]}",
            f"{tested:,} markers; {traits}",
            f"Given {listing(settings['given'])}" * bool(settings["given"]),
            f"Not tested: {', '.join(untested)}" * bool(untested),
            describe_dropped(self.dropped) if self.dropped else "",
            f"Inflation {self.inflation:.3f}; 5% threshold P < {self.threshold():.2g}, by {rule}",
            "Are they related, or from several populations? Then give a map or a kinship"
            * bool(is_suspect and self.inflation > INFLATED),
        ]
        count = len(self.peaks())
        lines.append(
            f"{count} peak{'s' * (count > 1)}" + f"; the best {PRINTED}" * (count > PRINTED)
            if count
            else "No peak passes the threshold"
        )
        return "\n".join(filter(None, lines))

    def _summary(self) -> pd.DataFrame | None:
        table = self.peaks().head(PRINTED)
        hidden = ["allele", "frequency", "se", "statistic", "markers"]
        return table.drop(columns=hidden, errors="ignore") if len(table) else None
