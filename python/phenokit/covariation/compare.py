"""Comparing the strength of effects across data sets or hypotheses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.covariation.overall import EigenvalueVariance
from phenokit.data import Floats
from phenokit.errors import InputError, listing
from phenokit.model import holm
from phenokit.resample import NullTest, effect_sizes, two_sample_z
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EffectComparison(Result):
    """Two-sample Z tests between effects.

    Attributes
    ----------
    table : DataFrame
        One row a pair: `z`, its two-sided `p`, and Holm's `p_adjusted`.
    effects : DataFrame
        One row an analysis: its `statistic`, its effect size `z`, and the `se` of that.

    References
    ----------
    Adams, D. C. and Collyer, M. L. (2016). On the comparison of the strength of morphological
    integration across morphometric datasets. Evolution 70, 2623–2631.
    """

    table: pd.DataFrame
    effects: pd.DataFrame
    _name: str

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each effect size with its 95% interval."""
        from phenokit.covariation.plot import effects

        return effects(self, ax)

    def _heading(self) -> str:
        each = ", ".join(f"{name} {z:.4g}" for name, z in self.effects["z"].items())
        return f"Comparison of {self._name} effects\nZ: {each}"

    def _summary(self) -> pd.DataFrame:
        return self.table


def _by_name(results: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    given: Any = results
    if len(results) == 1 and isinstance(results[0], Mapping | list | tuple):
        given = results[0]
    pairs = [*(given.items() if isinstance(given, Mapping) else enumerate(given)), *named.items()]
    by_name = {str(name): result for name, result in pairs}
    if len(by_name) < max(len(pairs), 2):
        raise InputError("give at least 2 results, with different names")
    for name, result in by_name.items():
        if not isinstance(result, EigenvalueVariance | NullTest):
            raise InputError(
                f"result {name!r} is a {type(result).__name__}; give results of pls, integration, "
                "modularity, phylo_signal or eigenvalue_variance"
            )
        if not np.isfinite(result.z):
            raise InputError(f"result {name!r} has no finite effect size; run it with permutations")
    return by_name


def _welch_p(t: Floats, se: Floats, df: int) -> Floats:
    """The two-sided P of each pair, where each standard error is itself estimated on `df`."""
    from scipy.special import stdtr

    first, second = (se[side] ** 2 for side in np.triu_indices(len(se), 1))
    return 2 * stdtr(df * (first + second) ** 2 / (first**2 + second**2), -t)


def compare_effects(*results: Any, **named: Any) -> EffectComparison:
    """Test whether effect sizes differ, between each two analyses of one kind.

    Give the results by name, as in `compare_effects(males=first, females=second)`, in a dict, or
    plainly. They may be of `pls` and `integration`, `modularity`, `phylo_signal` or
    `eigenvalue_variance`, and must share their kind of null.

    Two effect sizes differ by `|Z₁ − Z₂|` over its standard error. The results must come from
    independent samples. Z grows with the number of specimens, so compare samples of similar size.

    Notes
    -----
    The standard error of one Z depends on the analysis.

    - PLS and integration: the larger of 1 and a jackknife over 25 groups of specimens, because Z
      varies more once there is a real effect. The test is conservative.
    - Modularity, and any results that were all made with `like_r=True`: 1, with each Z weighted by
      the spread of its transformed null distribution, as in geomorph.
    - Vrel: its own.
    - Phylogenetic signal: the larger of 1 and the spread of Z among 20 data sets simulated on the
      tree, with the data's λ and principal variances. P is then from Welch's t.
    """
    import pandas as pd

    by_name = _by_name(results, named)
    given = list(by_name.values())
    kinds = {result._name for result in given}
    nulls = {result.settings.get("null") for result in given}
    for what, found in (("statistic", kinds), ("null", nulls)):
        if len(found) > 1:
            raise InputError(f"the results must share one {what}; got {listing(sorted(found))}")
    z = np.array([result.z for result in given])
    like_r = all(result.settings.get("like_r") for result in given)
    plain = like_r and kinds != {"Vrel"}
    se = np.array([1.0 if plain else getattr(result, "se", 1.0) for result in given])
    # Null ratios lie near 1, where Box-Cox scales agree; for correlations they do not.
    weighted = like_r or kinds == {"CR"}
    weights = np.array([effect_sizes(r.null).spread[0] for r in given]) if weighted else 1.0
    table = two_sample_z(z * weights, se * weights, list(by_name))
    if not plain and hasattr(given[0], "_se_df"):
        table["p"] = _welch_p(table["z"].to_numpy(), se, given[0]._se_df)
    effects = {"statistic": [result.statistic for result in given], "z": z, "se": se}
    return EffectComparison(
        table=table.assign(p_adjusted=holm(table["p"].to_numpy())),
        effects=pd.DataFrame(effects, list(by_name)),
        _name=kinds.pop(),
        settings={"null": nulls.pop(), "like_r": like_r},
    )
