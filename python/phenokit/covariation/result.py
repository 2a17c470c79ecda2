"""What the tests of covariation share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from phenokit.covariation.sample import Sample
from phenokit.data import Factor, Floats
from phenokit.resample import NullTest, describe_permutations, effect_sizes, p_values, pair_index
from phenokit.tree import as_pair, published_tables_note

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

NULLS = {
    "spatial": "spatial (covariance decays with distance between landmarks)",
    "geometric": "geometric (superimposed noise; the statistic is that of E = Σ − cP)",
    "self_similar": "self_similar (bending that is alike at every scale)",
    "contiguous": "contiguous (other connected partitions of the same sizes)",
    "permutation": "permutation (the classical shuffle)",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CovariationTest(NullTest):
    """A test with a choice of nulls, which `settings["null"]` names."""

    _sample: Sample
    _flipped: bool = False
    _residual: bool = False

    @property
    def transform(self) -> tuple[str, float] | None:
        """The tree's transform and its parameter; None under Brownian motion or without a tree."""
        return as_pair(self._sample.transform)

    def _null_lines(self) -> str:
        sample, null = self._sample, self.settings["null"]
        draws = describe_permutations(self.settings)
        if null != "permutation":
            draws = draws.replace("permutations", "draws")
        name = (
            "permutation (of the signs of the tree's contrasts)" if self._flipped else NULLS[null]
        )
        text = f"Null: {name}, {draws}"
        if null != "permutation" and sample.slid_by_bending_energy:
            text += "\nTested on the digitised landmarks, slid by Procrustes distance"
        if self._residual:
            text += "\nTested on the covariance that the null model leaves"
        if null == "permutation" and sample.superimposed:
            text += "\nThe shuffle is not a valid test here: it finds structure in aligned noise"
        return text + published_tables_note(sample.transform, self.settings["like_r"])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModuleTest(CovariationTest):
    """A test whose statistic is a mean over the pairs of modules."""

    _modules: Factor
    # One column a pair.
    _values: Floats

    @property
    def pairs(self) -> pd.DataFrame:
        """One row a pair of modules: `statistic z p p_adjusted`."""
        import pandas as pd

        values = self._values
        columns = {
            "statistic": values[0],
            "z": effect_sizes(values).z,
            "p": p_values(self._tail * values),
            "p_adjusted": p_values(self._tail * values, adjusted=True),
        }
        return pd.DataFrame(columns, pair_index(self._modules.labels))

    def plot_modules(self, ax: Axes | None = None, *, interactive: bool = False) -> Any:
        """Draw the mean shape, with its landmarks coloured by module."""
        from phenokit.covariation.plot import modules

        return modules(self._sample.space, self._modules).draw(ax, interactive)

    def _heading(self) -> str:
        how = ", each aligned on its own" if self.settings.get("separate") else ""
        return (
            f"{type(self).__name__} of {self._sample.describe()}, in "
            f"{len(self._modules.levels)} modules{how}\n{self._null_lines()}"
        )

    def _summary(self) -> pd.DataFrame:
        import pandas as pd

        return self.table if self._values.shape[1] == 1 else pd.concat([self.table, self.pairs])
