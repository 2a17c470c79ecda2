"""What a GBLUP gives, however it was fitted."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats, Ids
from phenokit.errors import InputError, check_choice, unknown
from phenokit.formula import describe_dropped
from phenokit.genomics.accuracy import CrossValidation, cross_validate, without
from phenokit.genomics.decorrelation import independent_rows
from phenokit.genomics.marker_effects import marker_effects
from phenokit.genomics.markers import as_markers
from phenokit.genomics.parameters import Parameters, below
from phenokit.genomics.prediction import predict
from phenokit.genomics.problem import Problem
from phenokit.genomics.records import Records
from phenokit.genomics.relationship import marker_options
from phenokit.model import Derives, Random, as_names, critical_value
from phenokit.network import as_predictions, with_posterior
from phenokit.result import Result, Saveable, Stored
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from phenokit.genomics.solved import Solved

COLUMNS = ["estimate", "se", "lower", "upper"]
CAUTION = "The rows are predicted breeding values taken for data, which show many false edges"
VISIBLE = 0.005
"""The genetic share is printed if it differs from the heritability by more."""


@dataclass(frozen=True, eq=False, repr=False)
class GenomicModel(Derives, Saveable, Result):
    """Variance components and breeding values.

    For one trait, the heritability is a float and the breeding values are a Series. For several,
    they are a Series and a frame.
    """

    _parameters: Floats
    _converged: bool
    _records: Records
    _problem: Problem
    _means: Floats
    """One column a trait, and one row a target: the lines, the fixed effects and further levels."""
    _errors: Floats
    """NaN for a fixed effect that a trait's records do not determine."""

    @abstractmethod
    def _predict(self, problem: Problem) -> Floats:
        """The targets' means, with the same model fitted to other records."""

    @abstractmethod
    def _genetic_draws(self) -> Floats:
        """Posterior draws of the genetic covariance."""

    def _withholding(self, held: Any) -> Floats:
        """The breeding values of some records, from a fit to the others."""
        problem, lines = without(self, held)
        return self._predict(problem)[lines]

    def _stored(self) -> Stored:
        from phenokit.genomics.stored import restore_gblup, store_gblup

        return store_gblup(self), restore_gblup

    @cached_property
    def _layout(self) -> Parameters:
        return self._records.parameters

    @property
    def _solved(self) -> Solved | None:
        return None

    def _gap_cost(self, cells: int) -> float:
        """The multiplications that a fit spends on so many missing cells."""
        return np.inf

    @property
    def _line_errors(self) -> Floats:
        return self._errors[: self._records.fixed.start]

    @property
    def _interval_errors(self) -> Floats:
        return self._line_errors

    @property
    def parameters(self) -> pd.DataFrame:
        """`estimate se lower upper` for each covariance, share of variance and correlation.

        Their names are such as `genetic_correlation[height,yield]`.
        """
        import pandas as pd

        names = pd.Index(self._layout.names, name="parameter")
        return pd.DataFrame(self._parameters, names, COLUMNS, copy=True)

    @property
    def formula(self) -> str:
        return self._records.formula.text

    @property
    def converged(self) -> bool:
        return self._converged

    @property
    def traits(self) -> tuple[str, ...]:
        return self._records.traits

    @property
    def n(self) -> int:
        """The number of rows with a record."""
        return len(self._records.values)

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of the records that lacked a predictor."""
        return self._records.frame.dropped

    def _matrix(self, kind: str, column: str = "estimate") -> Floats:
        if kind not in self._layout.places:
            raise InputError("this fit has no permanent effects, which need repeated records")
        matrix = np.eye(len(self.traits)) * (column != "se")
        cells = below(len(matrix), -int(kind.endswith("correlation")))
        own = self._parameters[self._layout.places[kind], COLUMNS.index(column)]
        matrix[cells] = matrix.T[cells] = own
        return matrix

    def _frame(self, kind: str, column: str = "estimate") -> pd.DataFrame:
        import pandas as pd

        traits = pd.Index(self.traits)
        return pd.DataFrame(self._matrix(kind, column), traits.rename("trait"), traits)

    @property
    def genetic_covariance(self) -> pd.DataFrame:
        """Σu: the breeding values have this covariance times the kinship."""
        return self._frame("genetic_covariance")

    @property
    def residual_covariance(self) -> pd.DataFrame:
        return self._frame("residual_covariance")

    @property
    def permanent_covariance(self) -> pd.DataFrame:
        """Σp, the covariance of effects that a line's records share but its relatives do not."""
        return self._frame("permanent_covariance")

    def covariance(self, term: str) -> pd.DataFrame:
        """The traits' covariance for one of the columns of `variances`, such as a random term."""
        if term not in self._layout.parts:
            raise unknown("term", term, self._layout.parts)
        return self._frame(f"{term}_covariance")

    @property
    def genetic_correlation(self) -> pd.DataFrame:
        """The traits' genetic correlations. Their uncertainty is in `parameters`."""
        return self._frame("genetic_correlation")

    @property
    def residual_correlation(self) -> pd.DataFrame:
        return self._frame("residual_correlation")

    @property
    def variances(self) -> pd.DataFrame:
        """One row a trait: `genetic residual heritability`, and the last one's `se lower upper`.

        After `residual` come any `permanent` and the formula's random terms, each by the variance
        that it adds to an average record.
        """
        import pandas as pd

        parts, places = self._layout.parts, self._layout.places
        own = [np.diag(self._matrix(f"{part}_covariance")) for part in parts]
        table = np.column_stack([*own, self._parameters[places["heritability"]]])
        columns = [*parts, "heritability", *COLUMNS[1:]]
        return pd.DataFrame(table, pd.Index(self.traits, name="trait"), columns)

    def _by_trait(self, kind: str) -> Any:
        import pandas as pd

        values = self._parameters[self._layout.places[kind], 0]
        traits = pd.Index(self.traits, name="trait")
        return (
            float(values[0])
            if len(traits) == 1
            else pd.Series(values, traits, name=kind, copy=True)
        )

    @property
    def heritability(self) -> Any:
        """σ²u over the sum of all the variances, which assumes a kinship with a diagonal of 1.

        For inbred lines it understates the genetic part of the variance: report `genetic_share`.
        """
        return self._by_trait("heritability")

    @property
    def genetic_share(self) -> Any:
        """The fraction of a record's variance that is genetic: the heritability to report.

        It is `heritability` with σ²u multiplied by the kinship's mean diagonal, so it does not
        depend on how the kinship is scaled. The limits are in `parameters`.
        """
        return self._by_trait("genetic_share")

    def _by_line(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        labels, shown = self._records.labels, self._records.kinship.shown
        index = labels and pd.Index([labels[i] for i in shown], name="id", tupleize_cols=False)
        return pd.DataFrame(values[shown], index, list(self.traits))

    def _squeezed(self, values: Floats) -> Any:
        table = self._by_line(values)
        return table.iloc[:, 0] if len(self.traits) == 1 else table

    @property
    def breeding_values(self) -> Any:
        """The prediction for every line of the kinship, with records or not, in its order."""
        recorded = np.isin(self._records.kinship.shown, self._records.lines)
        return as_predictions(self._squeezed(self._means), recorded, self._genetic_draws)

    @property
    def breeding_value_se(self) -> Any:
        """Each prediction's root mean squared error, allowing for the variances' uncertainty."""
        return self._squeezed(self._interval_errors)

    @property
    def _reliabilities(self) -> Floats:
        genetic = np.diag(self._matrix("genetic_covariance"))
        if self._records.genetic and self._solved:
            genetic = self._solved.target_variances
        prior = np.outer(self._records.kinship.diagonal, genetic)
        errors = self._line_errors**2
        return np.clip(1 - np.divide(errors, prior, out=np.ones_like(prior), where=prior > 0), 0, 1)

    @property
    def reliability(self) -> Any:
        """The share of each breeding value's variance that its prediction explains, if the
        variances are as estimated."""
        return self._squeezed(self._reliabilities)

    def _position(self, trait: str | None) -> int:
        if trait is None and len(self.traits) > 1:
            raise InputError(f"name one of the traits, as in trait={self.traits[0]!r}")
        if trait is not None and trait not in self.traits:
            raise unknown("trait", trait, self.traits)
        return 0 if trait is None else self.traits.index(trait)

    @one_job
    def ranking(self, trait: str | None = None) -> pd.DataFrame:
        """The lines from the highest breeding value down: `estimate se lower upper reliability
        records`.

        `se` is `breeding_value_se`, and the limits are a normal approximation.
        """
        own, records = self._position(trait), self._records
        margins = critical_value(np.inf, self.settings["confidence"]) * self._interval_errors
        means, counts = self._means[: len(margins)], np.zeros(margins.shape, int)
        np.add.at(counts, records.lines, ~np.isnan(records.values))
        columns = {
            "se": self._interval_errors,
            "lower": means - margins,
            "upper": means + margins,
            "reliability": self._reliabilities,
            "records": counts,
        }
        table = self._by_line(self._means).iloc[:, own].to_frame("estimate")
        table = table.assign(**{k: x[records.kinship.shown, own] for k, x in columns.items()})
        return table.sort_values("estimate", ascending=False, kind="stable")

    @one_job
    def marker_effects(
        self, markers: Any, *, min_maf: float = 0.0, max_missing: float = 1.0, ploidy: int = 2
    ) -> Any:
        """Each marker's effect for one copy of the counted allele, as ridge regression gives it.

        The arguments must be those from which `genomic_relationship` made the kinship, which is
        checked. Markers that it left out have no effect. A line's breeding value is the sum of the
        effects times its counts, less the markers' means. Of calls in letters, the allele counted
        is the first in ACGT. The effects are shrunk; to test them, use `genome_scan`.
        """
        import pandas as pd

        options = marker_options(ploidy, False, min_maf, max_missing)
        source, kinship = as_markers(markers, None, options[0], None), self._records.kinship
        effects = marker_effects(kinship, self._means[: len(kinship)], source, options)
        table = pd.DataFrame(effects, pd.Index(source.names, name="marker"), list(self.traits))
        return table.iloc[:, 0] if len(self.traits) == 1 else table

    @property
    def coef(self) -> pd.DataFrame:
        """The fixed effects, `estimate se`, by term; or by trait and term if there are several.

        An effect that a trait's records do not determine, such as that of an environment in which
        it was not measured, is NaN.
        """
        import pandas as pd

        fixed, terms = self._records.fixed, self._records.frame.design.columns
        index = pd.MultiIndex.from_product([self.traits, terms], names=["trait", "term"])
        means, errors = (own[fixed].T.ravel() for own in (self._means, self._errors))
        columns = {"estimate": np.where(np.isnan(errors), np.nan, means), "se": errors}
        return pd.DataFrame(columns, index.droplevel(0) if len(self.traits) == 1 else index)

    def predict(
        self, new: Any = None, *, random: Random = True, exclude: str | Sequence[str] | None = None
    ) -> pd.DataFrame | pd.Series:
        """The expected traits of new rows, or else of the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            With the predictors, and with its lines named as the records' were. A line that the
            kinship lacks counts as unrelated, with a warning.
        random : bool, str or list of str
            The groupings whose effects to add: `genetic`, any `permanent`, and the formula's.
        exclude : str or list of str, optional
            Groupings to leave out.
        """
        table = predict(self, new, random, as_names(exclude))
        return table.iloc[:, 0].rename("fit") if len(self.traits) == 1 else table

    def decorrelated(self, *, root: str = "symmetric", like_r: bool = False) -> pd.DataFrame:
        """The breeding values of the lines with records, freed of their genomic dependence.

        This is the table for `learn_network`. It carries the posterior of the genetic covariance,
        from which the network is then learnt.

        Parameters
        ----------
        root : {"symmetric", "cholesky"}
            As in `decorrelate`.
        like_r : bool
            Carry nothing, so that a network takes the rows for data, as bnlearn does. That repeats
            published analyses, and joins most pairs of independent traits.

        Notes
        -----
        The network then tests each partial genetic covariance by a Wald test at `alpha`, with its
        posterior variance. A search by score keeps to the edges that these tests support, and
        prunes and directs them. Each bootstrap replicate is a posterior draw of Σu, and standard
        errors of edges and interventions come from that posterior too.

        You may select, rename and rescale the columns, and keep the table with `to_pickle` or
        `to_parquet`. A CSV file, an array or a merge loses the draws. A network then refuses the
        table, which it recognises by a mark below the ninth digit of each value.
        """
        import pandas as pd

        kinship = self._records.kinship
        recorded = np.flatnonzero(np.isin(kinship.shown, self._records.lines))
        lines = kinship.shown[recorded]
        known = root == "symmetric" and not self._solved and self._problem.basis.eigen()
        eigen = (known.values, known.vectors) if known else None
        values, rows = independent_rows(self._means[lines], kinship, lines, root, eigen)
        index = self._by_line(self._means).index[recorded[rows]].rename("id")
        independent = pd.DataFrame(values, index, list(self.traits))
        if like_r:
            independent.attrs["caution"] = CAUTION
            return independent
        draws = self._genetic_draws() if len(self.traits) > 1 else np.empty((0, 1, 1))
        return with_posterior(independent, draws)

    @one_job
    def cross_validate(self, folds: Any = 5, *, seed: int = 0) -> CrossValidation:
        """How well lines without any record are predicted. Each fold has its own variances.

        A fold needs three records, so leave-one-out is not possible. By REML, the fit's
        eigendecomposition is reused wherever that is quicker.

        Parameters
        ----------
        folds : int, str or sequence
            The number of random folds of lines; or each row's fold, as a column's name or values.
        seed : int
            Seeds the random folds.
        """
        return cross_validate(self, folds, seed)

    def plot(
        self, ax: Axes | None = None, *, kind: str | None = None, trait: str | None = None
    ) -> Axes:
        """Draw the genetic correlations, or for one trait the ranked breeding values.

        Parameters
        ----------
        kind : {"correlation", "heritability", "breeding_values"}, optional
        trait : str, optional
            Whose breeding values to draw.
        """
        from phenokit.genomics import plot as genomics

        ranked = len(self.traits) == 1 or trait is not None
        kind = kind or ("breeding_values" if ranked else "correlation")
        check_choice("kind", kind, ("correlation", "heritability", "breeding_values"))
        level = self.settings["confidence"]
        if kind == "heritability":
            return genomics.plot_heritabilities(self.variances, level, ax)
        if kind == "breeding_values":
            name = self.traits[self._position(trait)]
            return genomics.plot_ranking(self.ranking(trait), name, level, ax)
        if len(self.traits) == 1:
            raise InputError('correlations need several traits, as in "height + yield ~ 1"')
        tables = [self._frame("genetic_correlation", own) for own in ("estimate", "lower", "upper")]
        return genomics.plot_correlations(tables, level, ax)

    @property
    def _residual_lines(self) -> list[str]:
        return [f"The residuals are correlated, by {self._records.kernels.residual!r}"]

    def _describe(self, method: str, *notes: str) -> str:
        records = self._records
        lines, recorded = len(records.kinship), len(set(records.lines.tolist()))
        counts = f"{self.n} records of {recorded} lines"
        if gaps := int(np.isnan(records.values).sum()):
            counts += f", with {gaps} missing cells"
        if lines > recorded:
            counts += f"; {lines - recorded} more lines are predicted without records"
        if records.permanent:
            counts += "\nEach line has a permanent effect beside its breeding value"
        if records.genetic:
            counts += (
                f"\nThe kinship relates {len(records.genetic.effects)} effects of each line; "
                "variances and breeding values are those of an average record"
            )
        for own in records.further:
            counts += f"\n{own.name} is random, with {own.grouping.nodes} levels"
        if records.kernels.residual:
            counts += "".join(f"\n{line}" for line in self._residual_lines)
        if records.kernels.dispersion:
            counts += "\nThe residual variance is the records' geometric mean; see dispersion_coef"
        if self._shares_differ:
            counts += (
                f"\nThe kinship's mean diagonal is {self._layout.diagonal:.3g}: genetic_share "
                "allows for that, and heritability does not"
            )
        for a in np.flatnonzero(np.isnan(self._errors[records.fixed]).any(axis=0)):
            counts += f"\nSome fixed effects on {self.traits[a]} are NaN, for want of its records"
        if records.matching.by_position:
            counts += "\nRows were matched to the kinship by position, for want of ids"
        dropped = describe_dropped(self.dropped) if self.dropped else ""
        return "\n".join(filter(None, [f"{method}: {self.formula}", counts, dropped, *notes]))

    @property
    def _shares_differ(self) -> bool:
        return bool(np.max(np.abs(self.genetic_share - self.heritability)) > VISIBLE)

    def _summary(self) -> pd.DataFrame:
        table, places = self.parameters, self._layout.places
        kinds = np.repeat(list(places), [own.stop - own.start for own in places.values()])
        main = ["repeatability", "genetic_share", "heritability", "genetic_correlation"]
        shown = np.isin(kinds, main) | (len(self.traits) == 1)
        return table[shown & ((kinds != "genetic_share") | self._shares_differ)].rename_axis(None)
