"""Models of evolution for each of many traits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.errors import InputError, listing
from phenokit.evolution.species import Species
from phenokit.resample import check_confidence
from phenokit.result import Result
from phenokit.shape import Unaligned, superimposed
from phenokit.structure import Process
from phenokit.tree import TransformSpec, Tree, as_transform, pools_trees

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TraitModels(Result):
    """Each trait's fit under each model of evolution.

    Attributes
    ----------
    table : DataFrame
        One row for each variable and model: the parameter's `estimate` with its profile limits
        `lower` and `upper`, then `rate root loglik aic weight`. An upper limit of infinity marks an
        α that cannot be told from its rate.

    References
    ----------
    Ho, L. S. T. and Ané, C. (2014). A linear-time algorithm for Gaussian and non-Gaussian trait
    evolution models. Systematic Biology 63, 397–408.
    """

    table: pd.DataFrame
    _description: str

    @property
    def weights(self) -> pd.DataFrame:
        """Akaike weights, with one row a variable and one column a model."""
        return self.table["weight"].unstack(sort=False)

    @property
    def best(self) -> pd.Series:
        """Each variable's model of lowest AIC."""
        return self.weights.idxmax(axis=1).rename("model")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each variable's Akaike weights as a stacked bar."""
        from phenokit.evolution.plot_models import plot_weights

        return plot_weights(self.weights, ax)

    def _heading(self) -> str:
        return self._description

    def _summary(self) -> pd.DataFrame:
        weights = self.weights
        best = self.best.value_counts().reindex(weights.columns, fill_value=0)
        return best.to_frame("best for").assign(**{"mean weight": weights.mean()})


@pools_trees
def trait_models(
    x: Any,
    tree: Tree,
    transforms: Sequence[TransformSpec] = ("brownian", "lambda", "ou", "eb"),
    *,
    reml: bool = True,
    confidence: float = 0.95,
    unaligned: Unaligned = "refuse",
) -> TraitModels:
    """Fit models of evolution to each variable on its own.

    For one model of all the variables together, or with predictors, errors or regimes, use `lm`.

    Parameters
    ----------
    x : Alignment, frame or series
        One row a species, matched to the tips by id.
    tree : Tree
        A list of trees gives a `Pooled` table.
    transforms : list of str or (str, float)
        The models, as in `lm`.
    reml : bool
        False maximises the ordinary likelihood, as phylolm and geiger do. That favours a pull.
    confidence : float
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    import pandas as pd
    from scipy.special import stdtrit

    check_confidence(confidence)
    species = Species.of(superimposed(x, unaligned), tree, least=4)
    listed = [transforms] if isinstance(transforms, str) else list(transforms)
    models = [as_transform(spec) for spec in listed]
    names = [
        "brownian" if x is None else x.model + ("" if x.value is None else f"={x.value:.12g}")
        for x in models
    ]
    if not names or len(set(names)) < len(names):
        raise InputError('transforms must list each model once, as in ["brownian", "ou"]')
    traits, variables = species.deviations[np.argsort(species.tips)], species.space.columns
    units = np.abs(traits).max(axis=0)
    if still := [name for name, x in zip(variables, np.ptp(traits, axis=0), strict=True) if not x]:
        raise InputError(f"nothing changes in {listing(still)}; leave it out")
    height = stdtrit(len(species) - 1, (1 + confidence) / 2) ** 2
    fits = []
    for model in models:
        fixed = model if model is None or model.value is not None else None
        lengths = tree.transformed_lengths(fixed)[0]
        if model is fixed or model is None or model.model != "lambda":
            tree.check_invertible(lengths)
        fits.append(_core.fit_each_trait(Process(tree, model).core, traits / units, reml, height))
    deviance, rate, root, estimate, lower, upper = np.array(fits).transpose(2, 1, 0)
    is_pull = np.array(names) == "ou"
    unbounded = is_pull & (upper >= _core.process_range(Process(tree, as_transform("ou")).core)[1])
    loglik = -deviance / 2 - (len(species) - bool(reml)) * np.log(units)[:, None]
    aic = 2 * (np.array([2 + (x is not None and x.value is None) for x in models]) - loglik)
    support = np.exp((aic.min(axis=1, keepdims=True) - aic) / 2)
    columns = {"estimate": estimate, "lower": lower, "upper": np.where(unbounded, np.inf, upper)}
    columns["rate"] = rate * units[:, None] ** 2
    columns["root"] = root * units[:, None] + species.space.center.reshape(-1, 1)
    columns |= {"loglik": loglik, "aic": aic, "weight": support / support.sum(axis=1)[:, None]}
    index = pd.MultiIndex.from_product([list(variables), names], names=["variable", "model"])
    lines = [f"Models of evolution, by {'REML' if reml else 'ML'}, for {species.describe()}"]
    if vague := [name for name, x in zip(variables, unbounded.any(axis=1), strict=True) if x]:
        lines.append(f"α cannot be told from the rate for {listing(vague)}")
    return TraitModels(
        table=pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index),
        _description="\n".join(lines),
        settings={"transforms": tuple(names), "reml": bool(reml), "confidence": confidence},
    )
