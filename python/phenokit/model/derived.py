"""`derive`: any function of a fit's variances, by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError
from phenokit.formula import Expression
from phenokit.model.variance_profile import Derived, Surface
from phenokit.resample import check_confidence
from phenokit.runtime import one_job

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["estimate", "se", "lower", "upper"]
STEP, IMAGINARY = 1e-6, 1e-30
MAX_BARTLETT = 2.5

Expressions = str | Sequence[str] | Mapping[str, str]


class Named(NamedTuple):
    value: Callable[[Any], Any]
    """From the components, which lie along the last axis and may be complex."""
    effects: frozenset[tuple[str, str]] = frozenset()
    """Those whose covariances it depends on, each with its grouping."""


@dataclass
class Vocabulary:
    """The names of a fit's estimates. Its components are the numbers that those are made of."""

    names: dict[str, Named] = field(default_factory=dict)
    shown: list[str] = field(default_factory=list)
    """Enough of them to show what there is."""
    df: dict[str, float] = field(default_factory=dict)
    """Of each grouping's covariance."""
    count: int = 0
    """Of the components, where more may follow."""

    def add(self, spellings: Sequence[str], named: Named, *, shown: bool = False) -> None:
        free = [x for x in spellings if x not in self.names]
        self.names |= dict.fromkeys(free, named)
        self.shown += free[:shown]

    def add_parameter(self, spellings: Sequence[str], position: int, levels: int) -> None:
        """One of a structure among so many levels. Its deviance at the truth averages about
        1 + 1 / √levels, by simulation."""
        self.df[spellings[-1]] = levels**0.5 / 3
        used = frozenset([(spellings[-1], "")])
        self.add(spellings, Named(lambda x: x[..., position], used), shown=True)

    def add_covariance(
        self, groups: Sequence[str], effects: Sequence[str], positions: Indices, df: float
    ) -> None:
        """`groups` are the spellings of one grouping, and `positions` those of its matrix."""
        self.df[groups[0]] = df

        def add_pair(i: int, j: int) -> None:
            (a, b), (aa, ab, bb) = (effects[i], effects[j]), positions[[i, i, j], [i, j, j]]
            used = frozenset((groups[0], x) for x in (a, b))
            entry = Named(lambda x: x[..., ab], used)
            pairs = [f"({a}, {b} | {group})" for group in groups]
            self.add([f"cov{x}" for x in pairs], entry, shown=(i, j) == (0, 1))
            if i != j:
                ratio = Named(lambda x: x[..., ab] / np.sqrt(x[..., aa] * x[..., bb]), used)
                self.add([f"cor{x}" for x in pairs], ratio, shown=(i, j) == (0, 1))
                return
            alone = list(groups) * (len(effects) == 1)
            insides = alone + [f"{a} | {group}" for group in groups]
            self.add([f"var({x})" for x in insides] + alone, entry, shown=i < 3)
            self.add([f"sd({x})" for x in insides], Named(lambda x: np.sqrt(x[..., aa]), used))

        for i, j in np.ndindex(positions.shape):
            add_pair(i, j)

    def extend(self, other: Vocabulary, first: int) -> None:
        """With any further names, whose components start at `first`."""

        def shifted(named: Named) -> Named:
            return Named(lambda x: named.value(x[..., first:]), named.effects)

        self.names = {name: shifted(x) for name, x in other.names.items()} | self.names
        self.df = other.df | self.df

    def read(self, given: Expressions) -> dict[Any, Expression]:
        if isinstance(given, str | list | tuple):
            texts = [given] if isinstance(given, str) else given
            given = {x if isinstance(x, str) else str(i): x for i, x in enumerate(texts)}
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                f'expression must be text such as "{self.shown[0]}", or a list or dict of texts'
            )
        return {key: Expression.of(text, self.names, self.shown) for key, text in given.items()}

    def evaluate(self, expression: Expression, components: Any) -> Any:
        with np.errstate(all="ignore"):
            return expression({x: self.names[x].value(components) for x in expression.names})

    def bartlett(self, expression: Expression) -> float:
        """The mean of the deviance's rise at the truth. For a Wishart matrix on ν degrees of
        freedom it is about ν / (ν − c): c is 1/3 for a variance, and k − 1/2 for k effects."""
        used = [
            group for group, _ in set().union(*(self.names[x].effects for x in expression.names))
        ]
        shares = [
            (k - 1 / 2 if k > 1 else 1 / 3) / max(self.df[group], 0.5)
            for group, k in Counter(used).items()
        ]
        return 1 / max(1 - max(shares, default=0), 1 / MAX_BARTLETT)


@dataclass(frozen=True, eq=False)
class Profiled:
    """Components whose uncertainty is that of a restricted likelihood."""

    reported: Floats
    surface: Surface
    components: Callable[[Floats], Floats]
    """From a stack of the surface's parameters."""

    def summary(self, words: Vocabulary, expression: Expression, confidence: float) -> list[float]:
        steps = STEP * np.eye(count := len(self.surface.start))
        around = np.vstack([np.zeros(count), steps, -steps])

        def values(x: Floats) -> Floats:
            return words.evaluate(expression, self.components(x))

        def smooth(x: Floats) -> tuple[float, Floats]:
            # Differences are exact for covariances, however near zero; complex steps do the rest.
            own = self.components(x + around)
            slopes = (own[1 : count + 1] - own[count + 1 :]) / (2 * STEP)
            stepped = words.evaluate(expression, own[0] + IMAGINARY * 1j * slopes)
            return float(words.evaluate(expression, own[0])), stepped.imag / IMAGINARY

        derived = Derived(self.surface, expression.text, values, smooth)
        critical = NormalDist().inv_cdf((1 + confidence) / 2) * words.bartlett(expression) ** 0.5
        estimate = float(words.evaluate(expression, self.reported))
        lower, upper = (derived.limit(side, critical) for side in (-1, 1))
        if np.isnan(estimate):
            return [estimate, np.nan, lower, upper]
        return [estimate, derived.se, np.minimum(lower, estimate), np.maximum(upper, estimate)]


@dataclass(frozen=True, eq=False)
class Sampled:
    """Posterior draws of the components, one a row."""

    draws: Floats

    def summary(self, words: Vocabulary, expression: Expression, confidence: float) -> list[float]:
        values = words.evaluate(expression, self.draws)
        if not np.isfinite(values).all():
            raise InputError(
                f"{expression.text} has no value in {np.mean(~np.isfinite(values)):.1%} of the "
                "draws; derive the quantity inside its root, logarithm or ratio instead"
            )
        limits = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
        return [values.mean(), values.std(ddof=1), *limits]


class Variances(NamedTuple):
    """What `derive` needs of a fit."""

    words: Vocabulary
    uncertainty: Callable[[set[str]], Profiled | Sampled]
    """Given the groupings that are wanted."""


class Derives:
    """Gives `derive` to a fit that has `_variance_model`."""

    def _variance_model(self) -> Variances:
        raise NotImplementedError

    @one_job
    def derive(self, expression: Expressions, confidence: float = 0.95) -> pd.DataFrame:
        """Any function of the variances, covariances and structures' parameters.

        Parameters
        ----------
        expression : str, or a list or dict of them
            Such as `"var(animal) / (var(animal) + var(Residual))"` or `"cor(a, b | site)"`, with
            `var`, `sd`, `cov`, `cor`, arithmetic, and functions such as `sqrt` and `log`. A dict's
            keys name the rows.
        confidence : float

        Returns
        -------
        DataFrame
            `estimate se lower upper`, one row an expression. Limits come from the profile of the
            restricted likelihood, with a correction for few groups, and `se` from the delta method.
            A Bayesian fit gives the posterior's mean, SD and quantiles.

        Notes
        -----
        An expression joins these names with `+ - * / ^`, numbers and the functions of formulas. Put
        backticks round a name that has spaces or signs. The text is parsed, and never run as code.

        - `var(g)`, or just `g`, and `sd(g)`: a grouping with one effect, spelt as in `variances`,
          such as `site:year` or `animal (additive)`.
        - `var(x | g)`, `sd(x | g)`, `cov(a, b | g)`, `cor(a, b | g)`: a grouping's several effects,
          such as `(Intercept)` or `envB`; in `gblup`, its traits.
        - `Residual` and `sigma`: the residual variance and SD. In `glmm` and `gam` they are the
          family's own on the scale of the link, as in `variance_explained`.
        - `lambda`, `alpha`, `rate`, `kappa`, `delta`: the estimated parameter of a tree.
        - `correlation(year)`, `range`, `nugget`, `range[north]`: the rows of
          `correlation_parameters`. If two structures share a name, add the grouping, as in
          `(range | Residual)`.
        - `dispersion(armB)`: a row of `dispersion_coef`. If a Gaussian's `dispersion=` is one
          factor, `var(B | Residual)` and `sd(B | Residual)` are those of its level B.
        - `genetic`, `permanent`, `residual`: the groupings that `gblup` adds. Any row of its
          `parameters` is a name too, such as `genetic_correlation[a,b]`; for one trait,
          `heritability` is enough.

        The limits come from the restricted likelihood even for a fit by maximum likelihood. They do
        not depend on the scale of the function, and can reach 0, ±1 or infinity. With few levels,
        the cutoff is raised by Bartlett's factor for the grouping that has fewest, and for a
        structure's parameter by a factor that was set by simulation. They are therefore a little
        wider than those of `variance_intervals`.

        `se` is NaN for an estimate on the edge of its range, and a correlation is NaN if one of its
        variances is 0. An interval of ±1.96 `se` can cover as little as half the time.
        """
        import pandas as pd

        check_confidence(confidence)
        words, uncertainty = self._variance_model()
        expressions = words.read(expression)
        names = (words.names[name] for own in expressions.values() for name in own.names)
        known = uncertainty({group for named in names for group, _ in named.effects})
        rows = [known.summary(words, own, confidence) for own in expressions.values()]
        index = pd.Index(list(expressions), name="expression", tupleize_cols=False)
        return pd.DataFrame(rows, index, COLUMNS)
