"""A fitted linear model, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from phenokit.errors import InputError
from phenokit.formula import (
    Formula,
    as_type,
    dot_columns,
    parse_formula,
)
from phenokit.resample import Effect, Permutations, as_permutations
from phenokit.result import Saveable, Stored
from phenokit.rrpp.allometry import Allometry, allometry
from phenokit.rrpp.anova import Anova, TermTests, analyse_variance
from phenokit.rrpp.coefficients import coefficient_tests
from phenokit.rrpp.disparity import Disparity, disparity
from phenokit.rrpp.estimates import LinearEstimates
from phenokit.rrpp.evolution import EvolutionModel, evolution_model
from phenokit.rrpp.manova import manova
from phenokit.rrpp.pairwise import Pairwise, pairwise
from phenokit.rrpp.phylogenetic import at_optima
from phenokit.rrpp.prediction import Prediction, new_data, predict
from phenokit.rrpp.studentised import is_classical
from phenokit.rrpp.trajectories import Trajectories, trajectories
from phenokit.structure import TipCovariance
from phenokit.tree import published_tables_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phenokit.model import Diagnosis, Names


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Saveable, LinearEstimates):
    """A fitted linear model, from `lm`.

    References
    ----------
    Collyer, M. L., Sekora, D. J. and Adams, D. C. (2015). A method for analysis of phenotypic
    change for phenotypes described by high-dimensional data. Heredity 115, 357–365.

    Adams, D. C. and Collyer, M. L. (2018). Phylogenetic ANOVA: group-clade aggregation, biological
    challenges, and a refined permutation procedure. Evolution 72, 1204–1215.
    """

    def evolution(self, confidence: float = 0.95) -> EvolutionModel:
        """The model of evolution of a fit on a tree: every parameter, with its interval."""
        return evolution_model(self._problem, self._title("Model of evolution"), confidence)

    def anova(
        self,
        type: Literal[1, 2, 3] | None = None,
        permutations: int | Permutations = 999,
        *,
        error: Mapping[str, str] | None = None,
        randomize: Literal["residuals", "raw"] = "residuals",
        statistic: Literal["f", "ss", "ms", "r2", "cohen_f"] = "f",
        effect: Effect = "box-cox",
        equal_variance: bool = False,
    ) -> Anova:
        """Test each term by randomising residuals. `Anova` describes the method.

        Parameters
        ----------
        type : {1, 2, 3}
            What a term is adjusted for: the terms before it, all that do not contain it, or all
            others. The default is 1, or 2 with `subjects=`. Type 3 uses sum coding unless the
            formula names a coding. It tests a factor that interacts with a covariate where that
            covariate is 0, so centre the covariate.
        permutations : int or Permutations
        error : mapping, optional
            Error terms other than the residuals, as `{"treatment": "treatment:family"}`.
        randomize : {"residuals", "raw"}
            With "raw", the response itself is permuted for every term, in the classical test.
        statistic : {"f", "ss", "ms", "r2", "cohen_f"}
            What P and Z are computed from. Any but "f" selects the classical test.
        effect : {"box-cox", "log"}
            The transform under which Z is standardised.
        equal_variance : bool
            Take all rows to be alike in dispersion, and use classical RRPP. `like_r` implies it.
            The default test is studentised, and holds its level when dispersions differ.

        Notes
        -----
        F divides by the residual mean square of the complete model, or by that of a named error
        term. In that case P and Z come from randomising the error term's units whole. Each unit is
        reduced to its mean, adjusted for what varies within units. Units of unequal size are
        weighted by their estimated precision, so their F in `null` can differ a little from the
        table's.

        With `subjects=`, terms that vary within subjects are tested within them, as in blocks.
        Other terms have the subjects as their error term. The subjects' own row is adjusted for the
        terms that vary within them, and randomised freely.

        Without an intercept, sums of squares are measured from zero, but the classical test cannot
        test the grand mean.
        """
        title, draws = self._titled("ANOVA", permutations)
        options = (error, randomize, statistic, effect, is_classical(equal_variance, draws))
        return analyse_variance(self._problem, title, self._type(type), draws, *options)

    def manova(
        self,
        type: Literal[1, 2, 3] | None = None,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["pillai", "wilks", "roy", "hotelling-lawley"] = "pillai",
        components: int | None = None,
        penalised: bool | None = None,
        error: Mapping[str, str] | None = None,
        equal_variance: bool = False,
    ) -> TermTests:
        """Test each term, and the whole model, by a statistic that allows for correlations.

        Parameters
        ----------
        type, permutations, error, equal_variance
            As in `anova`.
        statistic : {"pillai", "wilks", "roy", "hotelling-lawley"}
        components : int, optional
            How many principal components of the response to use. By default all, if the residuals
            have that many degrees of freedom, and otherwise half as many as they have.
        penalised : bool, optional
            Use all the variables instead, and shrink their covariance by as much as leave-one-out
            cross-validation chooses. That is the default of a fit with `penalised=True`.

        Returns
        -------
        TermTests
            Its table has `df components statistic z p`.

        Notes
        -----
        The components are the dimensions that the response really has, whatever its units and
        rounding. They are centred unless the model cannot fit a constant, so `~ 0 + group` has
        those of `~ group`.

        A penalised test also sees effects on minor axes. It standardises traits first, unless
        `equal_variance=True` or the fit has `penalised=True`, which gives mvMORPH's statistic. For
        P, the penalty is chosen once from the null model's residuals, and the draws rearrange the
        rows' precision. The default test divides each permutation's root by its expectation.

        The default test whitens each draw's residuals afresh. It studentises the statistic both by
        its expected sum of squares and by the draw's own dispersion, and keeps the larger P. With
        200 or more absorbed levels, the draws of a term that is not tested within them share their
        mean scale.
        """
        title, draws = self._titled("MANOVA", permutations)
        options = (statistic, components, penalised, error, is_classical(equal_variance, draws))
        return manova(self._problem, title, self._type(type), draws, *options)

    def test_coefficients(
        self,
        names: str | Sequence[str] | None = None,
        value: Any = 0.0,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["distance", "mahalanobis"] = "distance",
        equal_variance: bool = False,
    ) -> TermTests:
        """Test whether rows of `coef` equal `value`, each with all other columns in the model.

        Parameters
        ----------
        names : str or list of str, optional
            By default all but the intercept.
        value : float or array
            One number, or one for each variable, by name if they have names. Log traits on log
            size test isometry with 1.
        permutations : int or Permutations
        statistic : {"distance", "mahalanobis"}
            Whether the distance from `value` is Euclidean, or allows for the residual covariance.
        equal_variance : bool
            As in `anova`.

        Returns
        -------
        TermTests
            Its table has `statistic upper z p`.
        """
        title, draws = self._titled("Coefficient tests", permutations)
        classical = is_classical(equal_variance, draws)
        problem = self._problem.for_test(classical)
        return coefficient_tests(problem, title, names, value, draws, statistic, classical)

    @overload
    def predict(self, new: Any = None, *, confidence: None = None) -> Any: ...

    @overload
    def predict(
        self, new: Any = None, *, confidence: float, permutations: int | Permutations = 999
    ) -> Prediction: ...

    def predict(
        self,
        new: Any = None,
        *,
        confidence: float | None = None,
        permutations: int | Permutations = 999,
    ) -> Any:
        """The expected response for new rows, or for the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            It needs each column of the formula's right side. In a dict, a single value serves
            all rows. With optima, a column `regime` names the optimum that each row is at.
        confidence : float, optional
            Such as 0.95, to add intervals for the expected value of each variable. They come from
            a bootstrap of the residuals, scaled up by √(n / residual df).
        permutations : int or Permutations
            The bootstrap's draws.

        Returns
        -------
        ndarray of shape (rows, landmarks, dimensions), DataFrame or Prediction
            Shapes if the response was a shape, and else a frame; with `confidence`, a `Prediction`.
        """
        title, draws = self._titled("Prediction", permutations)
        covariance = self._problem.whitening
        if new is not None and isinstance(covariance, TipCovariance):
            new = at_optima(covariance.process, new_data(new))
        return predict(self._problem, title, new, confidence, draws)

    def pairwise(
        self,
        groups: Any,
        null: LinearModel | str | None = None,
        permutations: int | Permutations = 999,
        *,
        statistic: Literal["distance", "angle", "length", "variance"] = "distance",
        slopes: str | None = None,
        error: str | None = None,
        confidence: float = 0.95,
        equal_variance: bool = False,
    ) -> Pairwise:
        """Compare every two groups' least-squares means, slopes or variances.

        Parameters
        ----------
        groups : str, list of str, or labels
            A column, several columns to cross, or one label a row.
        null : LinearModel or formula, optional
            A smaller model, to test whether the groups differ by more than it predicts. By default
            each pair is tested against the hypothesis that those two groups are alike.
        permutations : int or Permutations
        statistic : {"distance", "angle", "length", "variance"}
            The distance between the two vectors, their angle in radians, the difference in their
            lengths, or the difference in the groups' residual variances.
        slopes : str, optional
            A covariate, to compare the groups' slopes on it instead of their means.
        error : str, optional
            A term whose units are permuted whole, as in `anova`.
        confidence : float
            For the `upper` limit and the letters.
        equal_variance : bool
            As in `anova`.
        """
        title, draws = self._titled("Pairwise tests", permutations)
        factor = self._problem.factor(groups, "groups", modelled=statistic != "variance")
        classical = is_classical(equal_variance, draws)
        if statistic == "variance":
            if any(argument is not None for argument in (null, slopes, error)):
                raise InputError("a test of variances takes no null, slopes or error")
            return disparity(self._problem, title, factor, False, draws, confidence, classical)
        options = (statistic, slopes, error, confidence, classical)
        return pairwise(
            self._problem.for_test(classical), title, factor, self._null(null), draws, *options
        )

    def disparity(
        self,
        groups: Any = None,
        permutations: int | Permutations = 999,
        *,
        partial: bool = False,
        equal_variance: bool = False,
        confidence: float = 0.95,
    ) -> Disparity:
        """The Procrustes variance of the residuals, whole or by group, with pairwise tests.

        The formula sets the centre: `shape ~ 1` measures spread about the grand mean, and
        `shape ~ species` about each species' own.

        Parameters
        ----------
        groups, permutations, confidence
            As in `pairwise`.
        partial : bool
            Multiply each group's variance by its size over n − 1, so that the parts add up to the
            whole sample's variance. The default test is the same.
        equal_variance : bool
            Use the classical test, which permutes the plain difference among all specimens. It has
            more power, but holds its level only if the groups' covariances have the same shape and
            no landmark was estimated. `like_r` implies it.
        """
        factor = None if groups is None else self._problem.factor(groups, "groups")
        title, draws = self._titled("Disparity", permutations)
        classical = is_classical(equal_variance, draws)
        return disparity(self._problem, title, factor, partial, draws, confidence, classical)

    def trajectories(
        self,
        groups: Any,
        points: Any = None,
        null: LinearModel | str | None = None,
        permutations: int | Permutations = 999,
        *,
        confidence: float = 0.95,
        equal_variance: bool = False,
    ) -> Trajectories:
        """Compare the size, direction and shape of each group's path through morphospace.

        Parameters
        ----------
        groups, null, permutations, confidence, equal_variance
            As in `pairwise`.
        points : str, labels or int, optional
            The factor whose levels are the points of a path. Give it as a categorical if sorting
            would put the levels in the wrong order. If each row of the response is itself a path,
            give its number of points; coordinates of shape (rows, points, dimensions) need none.
        """
        title, draws = self._titled("Trajectories", permutations)
        classical = is_classical(equal_variance, draws)
        options = (self._null(null), draws, confidence, classical)
        return trajectories(self._problem.for_test(classical), title, groups, points, *options)

    def allometry(
        self,
        size: str | None = None,
        groups: Any = None,
        permutations: int | Permutations = 999,
        *,
        equal_variance: bool = False,
    ) -> Allometry:
        """How the response changes with size, and whether the groups share one slope.

        The slopes are straight lines, even if the model has a power of size.

        Parameters
        ----------
        size : str, optional
            The formula's variable for size. By default its only covariate, or the one made of
            the column `size`.
        groups : str, list of str, or labels, optional
            By default, the combinations of the formula's factors.
        permutations, equal_variance
            As in `anova`.
        """
        title, draws = self._titled("Allometry", permutations)
        classical = is_classical(equal_variance, draws)
        return allometry(self._problem.for_test(classical), title, size, groups, draws, classical)

    def diagnose(self, *, along: Names = None, within: Names = None) -> Diagnosis:
        """Check for correlation in time or space, as `MultivariateMixedModel.diagnose` does."""
        from phenokit.rrpp.diagnosis import diagnose

        return diagnose(self._problem, along, within, self._title("Diagnosis"))

    def _null(self, null: LinearModel | str | None) -> str | Formula | None:
        if not isinstance(null, LinearModel):
            return null
        if null._problem.n != self._problem.n or set(null.ids or ()) != set(self.ids or ()):
            raise InputError(
                f"the null model {null.formula!r} was fitted to other rows; use the same"
            )
        return parse_formula(null.formula, dot_columns(null._problem.frame.data))

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["residuals", "leverage", "qq"] = "residuals"
    ) -> Axes:
        """Draw the residuals against the fit, against leverage, or as a normal QQ plot.

        For several variables, a residual is shown by its length, and the fit by its first
        principal component. The most extreme specimens are named.
        """
        from phenokit.rrpp.plot import plot_diagnostics

        return plot_diagnostics(self._problem, kind, ax)

    def _type(self, type: object) -> int:
        return as_type((2 if self._problem.subjects else 1) if type is None else type)

    def _titled(self, analysis: str, permutations: int | Permutations) -> tuple[str, Permutations]:
        """The heading of a test, and its draws."""
        draws = as_permutations(permutations)
        transform = getattr(self._problem.whitening, "transform", None)
        return self._title(analysis) + published_tables_note(transform, draws.like_r), draws

    def _stored(self) -> Stored:
        from phenokit.rrpp.stored import restore_linear_model, store_linear_model

        return store_linear_model(self), restore_linear_model
