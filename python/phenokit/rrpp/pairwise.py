"""Pairwise tests of least-squares means and slopes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from phenokit.data import Factor, Floats
from phenokit.errors import InputError, check_choice, listing
from phenokit.formula import Formula, Response
from phenokit.resample import Permutations, check_confidence, letter_display, pairwise_table
from phenokit.result import Result
from phenokit.rrpp.contrasts import contrasts, terms_telling_apart
from phenokit.rrpp.pairs import pair_draws
from phenokit.rrpp.problem import Problem
from phenokit.runtime import check_pairs

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

STATISTICS = {
    "distance": "Distance between",
    "angle": "Angle (radians) between",
    "length": "Difference in length of",
}


@dataclass(frozen=True, eq=False, repr=False)
class Pairwise(Result):
    """Tests of every two groups.

    Attributes
    ----------
    table : DataFrame
        One row a pair: the `statistic`, the `upper` confidence limit of its null distribution,
        `z`, `p`, and `p_adjusted`, which holds the error rate over all pairs.
    groups : tuple of str
    letters : Series
        Groups that share a letter do not differ, by `p_adjusted`.
    estimates : DataFrame
        What was compared: each group's least-squares mean, slope or variance.
    null : DataFrame
        The statistic of each pair in each permutation; row 0 is observed.

    Notes
    -----
    A least-squares mean is a group's prediction with each covariate at its mean, averaged equally
    over the levels of the other factors. A factor that is nested in the groups is averaged over the
    group's own levels. A slope is averaged in the same way. If an interaction has an empty cell,
    compare the cells instead. `like_r=True` takes RRPP's means, which average a group's own rows
    and so are not adjusted for other factors.

    By default each pair has its own null hypothesis, so a distant third group costs no power, and
    `upper` and `null` are rescaled to the observed statistic's units. Groups that share no subject
    are compared by randomising whole subjects. Among many groups of two to five, use at least 50
    draws for each pair.

    In the classical test all pairs share one null model: the fit without the terms that tell the
    groups apart. Its residuals are scaled up to the size of its errors and its fitted values are
    held fixed, because plain RRPP rejects too often with many variables. `like_r=True` is plain
    RRPP, whose null model drops only the last term; give `null=` unless that term is the groups.

    For `p_adjusted`, each pair is standardised by its own null distribution, and compared with the
    largest standardised value in each draw. The default test compares ranks first, because small
    groups have bounded null distributions.

    References
    ----------
    Collyer, M. L., Sekora, D. J. and Adams, D. C. (2015). A method for analysis of phenotypic
    change for phenotypes described by high-dimensional data. Heredity 115, 357–365.

    De Santis, R., Goeman, J. J., Hemerik, J., Davenport, S. and Finos, L. (2025). Inference in
    generalized linear models with robustness to misspecified variances. Journal of the American
    Statistical Association.
    """

    table: pd.DataFrame
    groups: tuple[str, ...]
    estimates: pd.DataFrame
    _null: Floats
    _response: Response
    _statistic: str
    _description: str

    @property
    def null(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._null, columns=self.table.index, copy=True)

    @property
    def letters(self) -> pd.Series:
        import pandas as pd

        differ = self.table["p_adjusted"].to_numpy() <= 1 - self.settings["confidence"] + 1e-12
        return pd.Series(
            letter_display(len(self.groups), ~differ), self.estimates.index, name="letters"
        )

    @property
    def _drawn_letters(self) -> pd.Series:
        """Without permutations a shared letter would claim what was never tested."""
        return self.letters if self.settings["permutations"] else self.letters.str[:0]

    @property
    def shapes(self) -> dict[str, Floats]:
        """Each group's mean (or slope) as coordinates, for `plot_difference`."""
        if not self._response.is_shape or self.settings["statistic"] == "variance":
            raise InputError("only the means or slopes of landmarks are shapes; see .estimates")
        coordinates = self.estimates.to_numpy().reshape(-1, *self._response.shape)
        return dict(zip(self.groups, coordinates, strict=True))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the statistic of each pair, starred where `p_adjusted` is significant."""
        from phenokit.rrpp.plot import plot_pairs

        return plot_pairs(
            self.table, self._drawn_letters, self._statistic, 1 - self.settings["confidence"], ax
        )

    def _heading(self) -> str:
        if self.table.empty or not self.settings["permutations"]:
            return self._description
        if self.table["p"].isna().any():
            return self._description
        letters = "; ".join(f"{group} {marks}" for group, marks in self.letters.items())
        return f"{self._description}\nGroups that share a letter do not differ: {letters}"

    def _summary(self) -> pd.DataFrame | None:
        return self.table


def pairwise(
    problem: Problem,
    heading: str,
    groups: Factor,
    null: str | Formula | None,
    permutations: Permutations,
    statistic: str,
    slopes: str | None,
    error: str | None,
    confidence: float,
    classical: bool,
) -> Pairwise:
    import pandas as pd

    check_choice("statistic", statistic, (*STATISTICS, "variance"))
    check_confidence(confidence)
    check_pairs(len(groups.levels), permutations.n)
    problem, in_variables = problem.whitened_for(permutations).signed.narrowed()
    what, differing, covariate = "mean", terms_telling_apart(problem, groups), None
    compared = "unadjusted means" if permutations.like_r else "least-squares means"
    if slopes is not None:
        covariate = problem.covariate(slopes)
        if curved := problem.curvature(covariate):
            raise InputError(
                f"{listing(curved)} makes the slope on {covariate} change along it; "
                "compare slopes in a model without that term"
            )
        what, differing = "slope", [term for term in differing if covariate in term]
        compared = f"slopes on {covariate}"
    vectors = contrasts(problem, groups, covariate, what, differing, null, error, permutations)
    values, settings, method = pair_draws(vectors, statistic, groups.labels, classical)
    settings |= {"error": error, "statistic": statistic, "slopes": slopes, "confidence": confidence}
    label = f"{STATISTICS[statistic]} {compared}"
    response = problem.frame.response
    return Pairwise(
        pairwise_table(values, groups.labels, confidence, min_p=not classical),
        groups.labels,
        response.frame(
            in_variables(vectors.observed)[:, : len(response.columns)],
            pd.Index(groups.labels, name="group"),
        ),
        values,
        response,
        label,
        f"{heading}\n{label}\n{method}",
        settings=settings,
    )
