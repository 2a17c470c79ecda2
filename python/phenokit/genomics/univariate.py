"""The GBLUP of one trait, which is a regression like any other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit.data import Dataset, Factor, Floats
from phenokit.errors import InputError, check_seed
from phenokit.genomics.accuracy import CrossValidation, cross_validate
from phenokit.genomics.derived import vocabulary
from phenokit.genomics.prediction import with_lines
from phenokit.genomics.problem import Problem
from phenokit.genomics.reml import Gblup
from phenokit.genomics.solved import Solved
from phenokit.genomics.specification import AnimalModel
from phenokit.genomics.stacked import Stacked
from phenokit.mixed import MixedModel
from phenokit.model import (
    Estimated,
    FamilyPredictor,
    Fitted,
    NewData,
    RandomTerms,
    Scores,
    Scoring,
    Specification,
    Table,
    Variances,
)
from phenokit.resample import Permutations

if TYPE_CHECKING:
    import pandas as pd


def needs_sparse_solver(problem: Problem) -> bool:
    """For one trait. The spectral solver slows with every line that lacks a replicate."""
    lines = len(np.unique(problem.lines))
    return bool(problem.terms) or problem.is_too_large or problem.unknowns > max(lines / 2, 100)


@dataclass(frozen=True, eq=False, repr=False)
class UnivariateGblup(Gblup, RandomTerms, Fitted):
    """The GBLUP of one trait, from `gblup`.

    It is also the linear mixed model with the groupings `genetic`, any `permanent`, and the
    formula's, and its tests and predictions are those of `lmm`.

    The first use of such a method factorises the kinship again.
    """

    _theta: Floats

    predict = Fitted.predict
    coef = Fitted.coef

    @classmethod
    def _fit(cls, specification: Specification, data: Dataset) -> Any:
        return MixedModel._fit(specification, data)

    @cached_property
    def _mixed(self) -> MixedModel:
        fit = AnimalModel(self._records, self.settings["like_r"]).fitted(self._theta)
        return replace(fit, _estimate=replace(fit._estimate, converged=[self.converged]))

    @property
    def _estimation(self) -> Estimated:
        return self._mixed._estimation

    @property
    def _residual_lines(self) -> list[str]:
        structure, theta = self._conditional.structure, self._conditional.theta
        assert structure.residual
        return structure.residual.describe() + structure.correlation_notes(theta)

    def _title(self, analysis: str) -> str:
        return self._describe(analysis, "The fit did not converge" * (not self.converged))

    def _marginal(self) -> tuple[float, float]:
        return self._mixed._marginal()

    def _points(self, predictor: FamilyPredictor, new: Any, offset: Any) -> NewData:
        groupings, added = self._model.structure.groupings, AnimalModel(self._records).of_lines
        if new is None or not any(groupings[g].name in added for g in predictor.used):
            return super()._points(predictor, new, offset)
        given = with_lines(self._records, new)
        return replace(super()._points(predictor, given.data, offset), index=given.index)

    def _variance_model(self) -> Variances:
        if not (self._solved or needs_sparse_solver(self._problem)):
            return super()._variance_model()
        mixed, words = self._mixed, vocabulary(self._records)
        solved = self._solved or Solved.of(Stacked.of(self._records), self._theta)
        structure, (others, own) = mixed._problem.structure, mixed._components()
        words.extend(others, len(self._layout.parts))

        def components(theta: Floats, residual: Floats) -> Floats:
            parts = solved.reported([x @ x.mT for x in structure.factors(theta)], residual)
            return np.column_stack([parts[..., 0, 0], own(theta, residual)])

        return Variances(words, lambda _: mixed._profiled(components))

    def _withholding(self, held: Any) -> Floats:
        if needs_sparse_solver(self._problem):
            return self._by_engine(held)
        return super()._withholding(held)

    @property
    def reml(self) -> bool:
        return True

    @property
    def n_parameters(self) -> int:
        return self._records.design.shape[1] + len(self._theta) + 1

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`."""
        return self._mixed.residuals

    @property
    def dispersion_coef(self) -> pd.DataFrame:
        """`coef` for the log of the residual SD, if the fit has `dispersion=`."""
        return self._mixed.dispersion_coef

    def confint(self, confidence: float = 0.95, *, variances: bool = True) -> pd.DataFrame:
        """`lower` and `upper`: Satterthwaite's t intervals for the fixed effects and then, with
        `variances`, profile limits for each SD."""
        return self._mixed.confint(confidence, variances=variances)

    def anova(
        self,
        type: Literal[1, 2, 3] = 1,
        permutations: int | Permutations | None = None,
        *,
        statistic: Literal["f", "lr"] = "f",
        ss: Literal["strata", "smoother"] | None = None,
    ) -> Any:
        """Test the fixed terms, as `MixedModel.anova` does."""
        return self._mixed.anova(type, permutations, statistic=statistic, ss=ss)

    def random_tests(self) -> Table:
        """Likelihood-ratio tests of leaving out each random term, the genetic one included."""
        return self._mixed.random_tests()

    def _scores_of(self, scoring: Scoring, folds: Factor) -> Scores:
        order = np.argsort(self._records.rows)
        rows, codes = self._records.rows[order], folds.codes[order]
        splits = [(rows[codes != i], rows[codes == i]) for i in range(len(folds.levels))]
        return self._scored(splits, scoring, "lines")

    def cross_validate(  # type: ignore[override]
        self,
        folds: Any = None,
        *,
        by: str | None = None,
        within: str | None = None,
        time: str | None = None,
        horizon: int | None = None,
        truth: str | None = None,
        confidence: float = 0.95,
        unconditional: bool = False,
        seed: int = 0,
    ) -> CrossValidation | Scores:
        """Refit without some lines, whole groups or the later times, and predict what was left out.

        Parameters
        ----------
        folds : int, str or sequence, optional
            The number of random folds of lines, 5 by default; or each row's fold, as a column's
            name or values. With `by` or `time`, the number of their folds.
        by, within, time, horizon, truth, confidence, unconditional, seed
            As for any regression.

        Returns
        -------
        CrossValidation or Scores
            With `by` or `time`, the scores. Otherwise the accuracy for lines without records, which
            has them as `.scores`.
        """
        if by is None and within is None and time is None and horizon is None:
            scoring = Scoring(truth, confidence, bool(unconditional), check_seed(seed))
            if (
                truth
                and not np.isin(
                    self._records.rows, scoring.usable(self._model, self._model.data)
                ).all()
            ):
                raise InputError(f"{truth!r} is missing in some of the fitted rows; fill it in")
            return cross_validate(
                self, 5 if folds is None else folds, seed, partial(self._scores_of, scoring)
            )
        options: dict[str, Any] = {
            "within": within,
            "truth": truth,
            "confidence": confidence,
            "unconditional": unconditional,
        }
        return Fitted.cross_validate(
            self, by, time=time, folds=folds, horizon=horizon, seed=seed, **options
        )
