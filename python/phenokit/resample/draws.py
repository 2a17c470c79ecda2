"""Permutation settings, and the P and Z of a null distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, ParamSpec

import numpy as np

from phenokit import _core
from phenokit.data import Dataset, Factor, Floats, Indices, as_factor, canonical_order, in_order_of
from phenokit.errors import InputError, check_choice, whole_number
from phenokit.runtime import distribute

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_SEED = 0
MAX_PERMUTATIONS = 100_000_000
# Values that agree this closely are one arrangement, rounded differently.
TIES = 1e-10

Effect = Literal["box-cox", "log"]
_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Permutations:
    """How a test resamples. Wherever one is accepted, a plain number stands for `n`.

    Parameters
    ----------
    n : int
        Random draws, up to 10⁸. The observed arrangement counts as one more, so 999 gives
        P ≥ 0.001. With 0, a test gives its statistics alone.
    seed : int, optional
        The default is fixed, so a script always gives the same numbers.
    blocks : str or labels, optional
        A column's name, or one label a row. Rows are exchanged only within a block.
    like_r : bool
        Draw what R's RRPP and geomorph draw, so that their P and Z reproduce: R's generator,
        `n` as the default seed, rows in the data's order, and their null distributions.
        It implies `equal_variance=True`, and RRPP's unadjusted means of groups.

    Notes
    -----
    **Differences from R.** Values within a relative 1e-10 of the observed one are ties, and count
    in full; RRPP leaves ties to rounding. A block of one row stays in place, where RRPP draws other
    rows for it. The order of the rows affects P only with `like_r`.

    Besides the defaults that `like_r=True` restores (the null of `pairwise`, the tests of
    coefficients and the intervals of `predict` among them), these differ between `lm` and RRPP:

    - With `cov` or a tree, and as many variables as rows, RRPP centres the whitened data again, and
      its table is wrong. Its `weights` fails; ours equals a diagonal `cov` of `1 / weights`.
    - RRPP whitens by a Cholesky factor, so P depends on the order of the rows. We use the symmetric
      root up to 1,000 rows, and beyond that a Cholesky factor in the order of the ids. A tree's
      whitening depends on the tree alone.
    - Raw randomisation of whitened data permutes them about their mean, so the origin does not
      matter.
    - A named error term gives the same F, but its units are permuted whole. A term that is constant
      within subjects or blocks is tested among them, or refused; RRPP gives no test, or P = 1.
    - Factorial trajectories are not projected on principal axes, as with R's `pca = FALSE`, so
      their Z differs even with `like_r`. Slopes are the model's own, not those of regressed fitted
      values.
    - With `cov`, `pairwise` refits by GLS, and reports variances in the response's units.
    - MANOVA leaves out null eigenvalues, and extended PGLS is exact GLS; both move late digits. A
      model's Z comes from its likelihood ratio against the mean, so it does not depend on the
      units.

    And these differ from geomorph:

    - `symmetry`: geomorph's index of asymmetry includes the mean shape, so it is about 1; ours is 0
      for a symmetric specimen. geomorph permutes all rows freely, mirror images included, and its
      table for size ignores the nested error. `like_r=True` gives its tests where the error is the
      residual.
    - `pls`: geomorph counts a tie as a half, as it does for the covariance ratio; for that of a
      plain matrix it also leaves out the observed case. We count both in full. The signs of axes
      may differ.
    - `compare_effects`: geomorph weights each Z by the spread of its null on its own Box-Cox scale,
      so equal effects can differ. `like_r=True` gives its result.
    - `eigenvalue_variance`: geomorph discards small eigenvalues, and fails near perfect
      integration. We keep those above 1e-16 of the first, and give 1 in the limit.

    Notes
    -----
    Draw i depends only on the seed and i. The number of threads changes no bit of a result, and the
    order of rows that have ids changes nothing beyond rounding. Another processor can change the
    last digits.

    In blocks, the default test of a linear model removes the blocks' means. It flips the signs of
    whole blocks if ten or more inform the test. Otherwise it flips single rows, and also permutes
    them if blocks have fewer than five. A call is refused if the blocks leave it nothing to test.
    `disparity`, `evolutionary_rates` and `pls` refuse groups, or a set of variables, that are
    constant within every block. `like_r` also whitens by the Cholesky factor, as RRPP does.

    For P, values within a relative 1e-10 of the observed one are ties, and count in full. `upper`
    is a linearly interpolated quantile of the same values. For Z, the Box-Cox power, between −5 and
    5, is the one that makes the random values most nearly normal. If any value is zero or less, all
    are first shifted so that the smallest is 1e-4. If all are equal, Z is 0.

    Examples
    --------
    >>> Permutations(2, like_r=True).draws(5)[0]
    array([0, 1, 2, 3, 4])
    """

    n: int = 999
    seed: int | None = field(default=None, kw_only=True)
    blocks: Any = field(default=None, kw_only=True, compare=False)
    like_r: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", whole_number("permutations", self.n, 0, MAX_PERMUTATIONS))
        if self.seed is not None:
            limits = (1 - 2**31, 2**31 - 1) if self.like_r else (-(2**63), 2**64 - 1)
            object.__setattr__(self, "seed", whole_number("seed", self.seed, *limits))

    @property
    def effective_seed(self) -> int:
        """The seed in use."""
        if self.seed is not None:
            return self.seed
        return self.n if self.like_r else DEFAULT_SEED

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of these."""
        blocks = self.blocks if self.blocks is None or isinstance(self.blocks, str) else "given"
        seed = self.effective_seed
        return {"permutations": self.n, "seed": seed, "blocks": blocks, "like_r": self.like_r}

    def block_factor(
        self, n: int, ids: Sequence[Any] | None = None, data: Dataset | None = None
    ) -> Factor | None:
        """The block of each of `n` rows."""
        if self.blocks is None or isinstance(self.blocks, Factor):
            return self.blocks
        if not isinstance(self.blocks, str):
            labels = in_order_of(ids, n, self.blocks, "blocks")
        elif data is not None:
            labels = data.array(self.blocks)
        else:
            raise InputError(
                f"there is no table to find blocks={self.blocks!r} in; give the labels"
            )
        return as_factor(labels, "blocks").complete("blocks", ids)

    def schedule(
        self,
        n: int,
        ids: Sequence[Any] | None = None,
        *,
        data: Dataset | None = None,
        order: Indices | None = None,
        bootstrap: bool = False,
        flips: str | None = None,
    ) -> _core.Schedule:
        """The schedule for `n` rows. The draws follow `order`, by default that of the ids.

        With `flips`, the "rows" or whole "blocks" change sign and stay in place.
        """
        if order is None:
            order = canonical_order(None if self.like_r else ids, n)
        sizes = [n]
        if (blocks := self.block_factor(n, ids, data)) is not None:
            if n > 1 and self.n > 0 and blocks.counts.max() == 1:
                raise InputError("every block has one row, so nothing can be permuted")
            order = order[np.argsort(blocks.codes[order], kind="stable")]
            sizes = blocks.counts.tolist()
        seed = self.effective_seed % 2**64
        scheme = f"flip {flips}" if flips else "bootstrap" if bootstrap else "permute"
        return _core.Schedule(order, sizes, self.n, seed, self.like_r, scheme)

    def draws(self, rows: int, *, bootstrap: bool = False) -> Indices:
        """The arrangements of so many rows without ids, one a row, the observed one first."""
        return self.schedule(rows, bootstrap=bootstrap).draws().astype(np.int64)


def as_permutations(permutations: int | Permutations) -> Permutations:
    return permutations if isinstance(permutations, Permutations) else Permutations(permutations)


def resampled(
    statistic: Callable[_Arguments, Floats], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Floats:
    """Call a function of the core that takes a schedule, and gives a row for each of its draws.

    Every such call goes through here, which gives it the executor and the checkpoint in force.
    """
    (schedule,) = (x for x in args if isinstance(x, _core.Schedule))
    if schedule.count == 1:
        return statistic(*args, **kwargs)
    return distribute(_some_draws, schedule.count, statistic, args, kwargs)


def _some_draws(
    statistic: Callable[..., Floats], args: Any, kwargs: Any, start: int, stop: int
) -> Floats:
    part = (x.part(start, stop) if isinstance(x, _core.Schedule) else x for x in args)
    return statistic(*part, **kwargs)


def describe_permutations(settings: Any, noun: str = "permutations") -> str:
    """A phrase for a heading, from the settings that a result recorded."""
    blocks = {None: "", "given": " within blocks"}.get(
        settings["blocks"], f" within {settings['blocks']}"
    )
    source = ", as in R" if settings["like_r"] else ""
    return f"{settings['permutations']} {noun}{blocks} (seed {settings['seed']}{source})"


def _as_tests(values: Floats) -> Floats:
    return np.asarray(values, np.float64).reshape(len(values), np.size(values) // len(values))


def p_values(values: Floats, *, adjusted: bool = False) -> Floats:
    """The upper-tail P of each column, whose row 0 is observed. Negate them for the lower tail.

    If `adjusted`, the columns are one family, and each is compared with the family's maximum.
    """
    return _core.p_values(_as_tests(values), adjusted)


def min_p_adjusted(values: Floats) -> Floats:
    """Adjusted P values by each draw's least P (Westfall and Young), for nulls of unlike shapes.

    Draws of one rank are told apart by their standardised values.
    """
    tested = ~np.isnan(values).any(axis=0) & (len(values) > 1)
    scores, adjusted = np.zeros((tested.sum(), len(values))), np.full(values.shape[1], np.nan)
    for score, test in zip(scores, values.T[tested], strict=True):
        deviations, margin = test - test.mean(), TIES * np.abs(test).mean()
        score += np.searchsorted(np.sort(test), test - margin)
        score += deviations / (np.abs(deviations) + (test.std() + margin or 1)) / 2
    if tested.any():
        adjusted[tested] = np.mean(scores.max(axis=0) >= scores[:, :1] - TIES, axis=1)
    return adjusted


class EffectSizes(NamedTuple):
    """For each test, `z = deviation / spread` after the Box-Cox transform with `power`."""

    z: Floats
    deviation: Floats
    spread: Floats
    power: Floats


def effect_sizes(values: Floats, effect: Effect = "box-cox") -> EffectSizes:
    """The Z of each column, whose row 0 is observed."""
    check_choice("effect", effect, ("box-cox", "log"))
    return EffectSizes(*_core.effect_sizes(_as_tests(values), effect == "log").T)


def two_sample_z(deviation: Floats, spread: Floats, names: Sequence[str]) -> pd.DataFrame:
    """Compare every two effects: `z` and its two-sided normal `p`, one row a pair."""
    import math

    import pandas as pd

    first, second = np.triu_indices(len(names), 1)
    gap = np.abs(deviation[first] - deviation[second])
    error = np.hypot(spread[first], spread[second])
    z = np.divide(gap, error, out=np.where(gap == 0, 0.0, np.nan), where=error > 0)
    p = [math.erfc(value / math.sqrt(2)) for value in z]
    return pd.DataFrame({"z": z, "p": p}, index=pair_index(names))


def pair_index(names: Sequence[str]) -> pd.Index:
    """Labels `a:b` for the pairs, in the order 0-1, 0-2, ..., 1-2, ..."""
    import pandas as pd

    return pd.Index([f"{a}:{b}" for a, b in combinations(names, 2)], name="pair")


def pairwise_table(
    values: Floats, names: Sequence[str], confidence: float = 0.95, *, min_p: bool = False
) -> pd.DataFrame:
    """One row for each pair of `names`, from one column of `values` for each."""
    import pandas as pd

    check_confidence(confidence)
    tested = len(values) > 1
    columns = {
        "statistic": values[0],
        "upper": np.quantile(values, confidence, axis=0) if tested else np.nan,
        "z": effect_sizes(values).z,
        "p": p_values(values),
        "p_adjusted": min_p_adjusted(values) if min_p else p_values(values, adjusted=True),
    }
    return pd.DataFrame(columns, index=pair_index(names))


def check_confidence(confidence: Any) -> None:
    if not (isinstance(confidence, float) and 0 < confidence < 1):
        raise InputError(f"confidence must lie between 0 and 1, as 0.95 does; got {confidence!r}")
