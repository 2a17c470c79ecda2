"""A fitted mixed model of many responses."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Floats
from phenokit.errors import InputError, check_choice, unknown
from phenokit.formula import as_type
from phenokit.mixed.anova import permutation_anova
from phenokit.mixed.estimators import ESTIMATORS
from phenokit.mixed.fit import MixedFit
from phenokit.mixed.single import MixedModel
from phenokit.model import (
    Diagnosis,
    Linear,
    Names,
    Random,
    Satterthwaite,
    correlation_advice,
    dependences,
    diagnose_many,
    effect_index,
    grouping_columns,
    own_directions,
    precisions_of,
)
from phenokit.resample import Permutations, as_permutations
from phenokit.rrpp import Anova
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class MultivariateMixedModel(MixedFit):
    """A linear mixed model of many responses, from `lmm`. Tables have one column a variable."""

    @property
    def estimator(self) -> str:
        return str(self.settings["estimator"])

    @property
    def _variables(self) -> list[str]:
        return list(self._problem.frame.response.columns)

    def _table(self, values: Floats, index: Any) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, index, self._variables, copy=False)

    def _coefficients(self) -> Floats:
        turn = self._problem.to_coefficients
        values = _core.matmul(turn, self._estimate.fixed.T)
        values[~turn.any(axis=1)] = np.nan
        return values

    @property
    def coef(self) -> pd.DataFrame:
        """The fixed effects, one row a column of the design."""
        return self._table(self._coefficients(), list(self._problem.design.columns))

    @property
    def coef_shapes(self) -> dict[str, Floats]:
        """Each row of `coef` in the response's own form, such as (landmarks, dimensions)."""
        shapes = self._coefficients().reshape(-1, *self._problem.frame.response.shape)
        return dict(zip(self._problem.design.columns, shapes, strict=True))

    def _by_level(self, grouping: int) -> Floats:
        return np.moveaxis(self._problem.structure.by_level(grouping, self._estimate.random), 0, -1)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the predicted deviations, with one row for each level and effect."""
        import pandas as pd

        tables = {}
        for g, own in enumerate(self._problem.structure):
            index = pd.MultiIndex.from_product(
                [own.labels, own.effects], names=[own.name, "effect"]
            )
            tables[own.name] = self._table(self._by_level(g).reshape(len(index), -1), index)
        return tables

    def random_shapes(
        self, group: str | None = None, effect: str | None = None
    ) -> dict[str, Floats]:
        """One effect of each level of a grouping, by default the first, in the response's form."""
        g = self._problem.structure.find(group)
        own = self._problem.structure.groupings[g]
        if effect is not None and effect not in own.effects:
            raise unknown("random effect", effect, own.effects)
        values = self._by_level(g)[:, 0 if effect is None else own.effects.index(effect)]
        return dict(
            zip(own.labels, values.reshape(-1, *self._problem.frame.response.shape), strict=True)
        )

    def _set_names(self) -> list[str]:
        if self.estimator == "separate":
            return self._variables
        ends = self._estimate.ends
        if self.estimator != "components":
            return ["all"]
        return [f"PC{a + 1}" if b == a + 1 else f"PC{a + 1} to PC{b}" for a, b in pairwise(ends)]

    @property
    def relative_cholesky(self) -> pd.DataFrame:
        """Λ, by column, with one row for each set of variables that shares it.

        Λ is the lower Cholesky factor of the random effects' covariance over the residual variance.
        """
        import pandas as pd

        return pd.DataFrame(self._relative_cholesky(), self._set_names(), self._parameter_names())

    @property
    def structures(self) -> pd.DataFrame:
        """The rows of `variances` as columns, for each set of variables that has its own Λ, and
        whether that fit is `singular` and `converged`."""
        import pandas as pd

        structure, estimate = self._problem.structure, self._estimate
        relative = [np.diagonal(x, axis1=1, axis2=2) for x in structure.covariances(estimate.theta)]
        relative.append(np.full((len(estimate.theta), 1), self._problem.unit))
        names = [
            f"{group}: {effect}" if effect else group for group, effect in effect_index(structure)
        ]
        table = pd.DataFrame(
            np.hstack(relative) * estimate.set_variances[:, None], self._set_names(), names
        )
        return table.assign(
            singular=structure.is_singular(estimate.theta), converged=estimate.converged
        )

    def variable_tests(self) -> pd.DataFrame:
        """For separate fits, each variable's `estimate se statistic p df` for each coefficient."""
        import pandas as pd

        if self.estimator != "separate":
            raise InputError(
                'tests of single variables need their own variances: fit with estimator="separate"'
            )
        problem, estimate, turn = self._problem, self._estimate, self._problem.to_coefficients
        arrays = problem.solution.basis, problem.solution.residuals
        found = problem.core.sensitivities(*arrays, problem.reml, estimate.theta.tolist())
        covariances = estimate.covariances * estimate.variances[:, None, None]
        hessians, slopes = map(np.array, zip(*found, strict=True))
        df = Satterthwaite.of(covariances, hessians, slopes, problem.divisor).df(turn)
        values = self._coefficients().T.ravel()
        errors = np.sqrt(((turn @ covariances) * turn).sum(axis=2)).ravel()
        errors[errors == 0] = np.nan
        columns = {"estimate": values, "se": errors, **Linear(values, errors, df.ravel()).tests()}
        index = pd.MultiIndex.from_product(
            [self._variables, problem.design.columns], names=["variable", "term"]
        )
        return pd.DataFrame(columns | {"df": df.ravel()}, index)

    def variable(self, name: str | int) -> MixedModel:
        """The model of one variable by itself, chosen by name or position."""
        names = self._variables
        if name not in names and not (
            isinstance(name, int | np.integer) and 0 <= name < len(names)
        ):
            raise unknown("variable", name, names)
        column = names.index(name) if isinstance(name, str) else name
        problem = self._problem.of_variable(int(column))
        problem.check_identifiable()
        fitted = problem.fitted(self.settings["method"])
        return MixedModel(*fitted, settings={**self.settings, "variable": names[column]})

    @property
    def fitted(self) -> pd.DataFrame:
        """The fitted values, with the random effects."""
        return self._table(self._fitted(), self._problem.frame.index())

    @property
    def residuals(self) -> pd.DataFrame:
        """The response less `fitted`."""
        return self._table(self._residuals(), self._problem.frame.index())

    def _kriged(self, data: Dataset) -> Floats:
        problem, own = self._problem, self._problem.structure.residual
        assert own
        roots, scales = problem.root_weights / own.scales, own.scales_of(data)
        sizes = precisions_of(
            data, problem.specification.weights, problem.root_weights**2 * problem.unit
        )
        scales = scales * np.sqrt(problem.unit / sizes)
        weights = own.kriged(data).weights
        return np.asarray(scales[:, None] * (weights @ (self._residuals() * roots[:, None])))

    def predict(self, new: Any = None, *, random: Random = True) -> pd.DataFrame:
        """Predict new rows, or else the fitted ones.

        Parameters
        ----------
        new : frame, dict or Dataset, optional
            A row that lacks a predictor gives NaN. An unseen level gets random effects of zero.
        random : bool, str or list of str
            The groupings whose effects to add. With False, the population's mean is predicted.
            With True, new rows are also forecast or kriged from any correlated residuals.
        """
        residual = self._problem.structure.residual
        kriges = bool(new is not None and random is True and residual and residual.points)
        used = self._used(random)
        points = self._new_data(new, used, kriges)
        values = np.full((len(points.index), len(self._variables)), np.nan)
        values[points.complete] = self._values(points.data, used)
        if kriges:
            values[points.complete] += self._kriged(points.data)
        return self._table(values, points.index)

    def predict_shapes(self, new: Any = None, *, random: Random = True) -> Floats:
        """`predict` in the response's own form, such as (rows, landmarks, dimensions)."""
        values = self.predict(new, random=random).to_numpy(copy=True)
        return values.reshape(-1, *self._problem.frame.response.shape)

    @one_job
    def anova(
        self,
        type: Literal[1, 2, 3] = 1,
        permutations: int | Permutations = 999,
        *,
        ss: Literal["strata", "smoother"] | None = None,
    ) -> Anova:
        """Test each fixed and random term by permuting the units that replicate it.

        A term that varies among subjects, or has a random slope, is tested among the subjects.
        Other terms are tested by permuting residuals within subjects.

        Parameters
        ----------
        type : {1, 2, 3}
            What a fixed term is adjusted for: the terms before it, all that do not contain it, or
            all others. Type 3 uses sum coding unless the formula names a coding.
        permutations : int or Permutations
        ss : {"strata", "smoother"}, optional
            With "strata", the table has least-squares sums of squares, and each F is against its
            own error. With "smoother", the default for the surrogate estimator, it has those of
            RRPP's `lmm.rrpp`. P and Z are the same for both, unless `like_r` asks for RRPP's null.

        Notes
        -----
        - A term that varies among subjects is tested by permuting whole subjects, weighted by their
          precision. Its F is against the variation among them.
        - A term with a random slope is tested by permuting the subjects' slopes, which also get
          random signs for a test of their mean.
        - A term that varies within subjects is tested by permuting residuals within subjects, with
          the random effects taken as fixed.
        - A random term is tested by permuting the residuals of the model without it, or whole inner
          levels if another grouping is nested in it. A grouping of more than 2,000 levels with
          another nested in it gets no test.

        A covariate that varies both among and within subjects is tested where most of the
        information on it lies. In a balanced design, the table is that of the split plot. More than
        400 subjects are merged into 400 bins of similar ones. The residuals are what is left when
        the random effects are taken as fixed. RRPP's null is not valid for a term that varies among
        subjects.

        With `residual=`, a term that varies among subjects is still tested by permuting them, and
        random terms get no P. Any other term is tested by flipping signs. With seven or more series
        or fields, each is flipped as a whole, which is valid whatever the correlation within it.
        With fewer, the residuals are whitened by the correlation under the null model, and about √n
        stretches of them are flipped. Each grouping's levels must hold whole series or fields, so
        make one that cuts across them, such as the observer, a fixed term.
        """
        title, draws = self._title("ANOVA"), as_permutations(permutations)
        return permutation_anova(
            self._problem, self._estimate, self.settings, title, as_type(type), draws, ss
        )

    def diagnose(self, *, along: Names = None, within: Names = None) -> Diagnosis:
        """Check whether residuals that are close in time or space are alike, in all variables at
        once. Any `residual=` is taken out of them.

        Parameters
        ----------
        along : str or list of str, optional
            A column of times, or columns of coordinates, along which to look for correlation. By
            default, the model's own covariates within its groups.
        within : str or list of str, optional
            The columns that name each series or field.
        """
        problem, given = self._problem, self._problem.specification.residual
        frame, residuals = problem.frame, self._residuals() * problem.root_weights[:, None]
        if own := problem.structure.residual:
            residuals = own.product("whiten", residuals / own.scales[:, None])
        directions = own_directions(frame.data, frame.design, problem.structure, given)
        centred = [x.within for x in directions if x.within]
        if given and given.blocks not in grouping_columns(problem.structure):
            centred = [x for x in centred if x != given.blocks]
        found = dependences(frame.data, residuals, directions, along, within, centred)
        call = 'estimator="pooled" and ' * (self.estimator != "pooled")
        advise = partial(correlation_advice, fitted=given, gaussian=True, call=call)
        return diagnose_many(residuals, frame, found, self._title("Diagnosis"), advise)

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["residuals", "qq", "variances"] = "residuals"
    ) -> Axes:
        """Draw the residuals' lengths against the fit or as a QQ plot, or shares of variance."""
        from phenokit.mixed.plot import plot_shares

        check_choice("kind", kind, ("residuals", "qq", "variances"))
        if kind == "variances":
            return plot_shares(self.variance_explained["share"], ax)
        return self._plot_residuals(kind, ax)

    def _heading(self) -> str:
        title, estimator = self._title("Multivariate mixed model"), ESTIMATORS[self.estimator]
        return "\n".join([title, f"With {estimator}", *self._describe_variances()])

    def _summary(self) -> pd.DataFrame:
        return self.coef.iloc[:, :6]
