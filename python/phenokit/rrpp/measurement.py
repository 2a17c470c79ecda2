"""Measurement error, from specimens that were digitised more than once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenokit import _core, linalg
from phenokit.data import (
    Dataset,
    Factor,
    Floats,
    Observations,
    as_observations,
    canonical_order,
    dimensions,
)
from phenokit.errors import InputError, listing
from phenokit.resample import Permutations, as_permutations, describe_permutations, effect_sizes
from phenokit.rrpp.anova import TermTests, anova_table, f_p_values
from phenokit.rrpp.explained import (
    explained,
    explained_after_flips,
    narrowed,
    over_residual,
    reweighted,
    within,
)
from phenokit.rrpp.labels import factor_of, labelled
from phenokit.rrpp.likelihood import leading
from phenokit.rrpp.solution import sum_of_squares
from phenokit.runtime import with_progress
from phenokit.shape import Unaligned, superimposed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

NAMES = ("Subjects", "Systematic error", "Systematic error:Groups")
ICCS = ("icc", "agreement", "consistency")


def describe_errors(classical: bool) -> str:
    return "assuming equal errors" if classical else "allowing for unequal errors"


def _remainder(values: Floats, basis: Floats) -> Floats:
    return values - _core.matmul(basis.T, _core.matmul(basis, values))


@dataclass(frozen=True, eq=False)
class Repeats:
    """The model of subjects and replicates, in orthonormal bases of one column a measurement."""

    deviations: Floats
    subjects: Factor
    replicates: Factor
    # The model without subjects; then, within subjects, the replicates and their interaction.
    pooled: Floats
    systematic: Floats
    interaction: Floats

    @classmethod
    def of(
        cls, deviations: Floats, subjects: Factor, replicates: Factor, groups: Factor | None = None
    ) -> Repeats:
        def indicators(factor: Factor) -> Floats:
            return np.equal.outer(factor.codes, np.arange(1, len(factor.levels))).astype(float)

        columns = main = indicators(replicates)
        if groups is not None:
            crossed = indicators(groups)[:, :, np.newaxis] * main[:, np.newaxis]
            columns = np.hstack([main, crossed.reshape(len(main), -1)])
        pooled, _ = _core.span(np.vstack([np.ones(len(main)), columns.T]))
        basis, kept = _core.span(within(columns, subjects).T)
        rank = int(np.searchsorted(kept, main.shape[1]))
        return cls(deviations, subjects, replicates, pooled, basis[:rank], basis[rank:])

    @property
    def dfs(self) -> list[int]:
        """Of subjects, replicates, their interaction with groups, and the residuals."""
        ranks = [len(self.systematic), len(self.interaction)]
        whole = len(self.subjects.levels) + sum(ranks)
        return [whole - len(self.pooled), *ranks, len(self.deviations) - whole]

    @cached_property
    def null_residuals(self) -> list[Floats]:
        """Those of the model without each of the three terms, and then of the whole model."""
        centred = within(self.deviations, self.subjects)
        additive = _remainder(centred, self.systematic)
        pooled = _remainder(self.deviations, self.pooled)
        return [pooled, centred, additive, _remainder(additive, self.interaction)]

    def roots(self) -> list[Floats]:
        """Matrices whose cross-products are those of the three terms and of the residuals."""
        pooled, centred, additive, residuals = self.null_residuals
        inner = _core.matmul(self.systematic, centred), _core.matmul(self.interaction, additive)
        return [pooled - residuals, *inner, residuals]

    def signal_to_noise(
        self, term: int, resample: Callable[..., list[Floats]], classical: bool
    ) -> Floats:
        """A term's sum of squares over the residual one, in each draw that `resample` explains."""
        residuals, inner = self.null_residuals[term], [self.systematic, self.interaction]
        if term != 1 and not classical:
            null = self.systematic if term else self.pooled
            residuals = reweighted(residuals, null, self.subjects)
        # Draws within subjects leave their means at zero.
        outer: list[Factor | Floats] = [] if term else [self.pooled, self.subjects]
        sums = resample(residuals, [*inner, *outer])
        modelled = sums[0] + sums[1] + (0 if term else sums[3])
        ss = sums[term - 1] if term else modelled - sums[2]
        return over_residual(ss, modelled, sum_of_squares(residuals))

    def iccs(self, product: Callable[[Floats], Any]) -> dict[str, tuple[Any, Any]]:
        """The numerator and denominator of each ICC, from the `product` of each root."""
        means = (product(root) / df for root, df in zip(self.roots(), self.dfs, strict=True) if df)
        between, systematic, random = means
        counts, sessions, df = self.subjects.counts, len(self.replicates.levels), self.dfs[-1]
        n = counts.sum()
        # The effective number of replicates, which is their number if all subjects have as many.
        r = (n - np.sum(counts**2) / n) / (len(counts) - 1)
        error = ((sessions - 1) * systematic + df * random) / (sessions - 1 + df)
        consistent = between + (r - 1) * random
        parts = [
            (between - error, between + (r - 1) * error),
            (between - random, consistent + r * sessions * (systematic - random) / n),
            (between - random, consistent),
        ]
        return dict(zip(ICCS, parts, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class MeasurementError(TermTests):
    """How much of the variation is the measuring.

    Attributes
    ----------
    table : DataFrame
        `df ss ms r2`; `share`, each kind of error's part of all error; `snr`, a sum of squares
        over that of random error; and its `z` and `p`.
    icc : Series
        Intraclass correlations: the plain `icc`, that of absolute `agreement`, and that of
        `consistency`, which ignores systematic error.
    icc_by_dimension : DataFrame
        The eigenvalues of the same ratios of cross-product matrices, from the most repeatable
        combination of variables to the least.

    Notes
    -----
    Systematic error is tested by permuting within subjects, and subjects by flipping the signs of
    residuals, so subjects may differ in their error.

    Let there be s subjects with r replicates, and let B, R and E be the mean squares of subjects,
    replicates and residuals, and W that of R and E pooled. Then `icc` is (B − W) / (B + (r − 1) W),
    and `consistency` is (B − E) / (B + (r − 1) E). `agreement` adds r (R − E) / s to the
    denominator of that. If subjects differ in their number of replicates, r is the effective
    number.

    References
    ----------
    Collyer, M. L. and Adams, D. C. (2024). Interrogating random and systematic measurement error in
    morphometric data. Evolutionary Biology 51, 179–207.
    """

    icc: pd.Series
    _plain: Repeats
    _measured: Observations

    @property
    def icc_by_dimension(self) -> pd.DataFrame:
        import pandas as pd

        real = dimensions(self._measured.values, self._plain.deviations, self._measured.names)
        axes = leading(real, self._plain.dfs[-1]).projection

        def cross_products(root: Floats) -> Floats:
            scores = _core.matmul(root, axes)
            return _core.matmul(scores.T, scores)

        columns = {}
        for name, (signal, whole) in self._plain.iccs(cross_products).items():
            root = linalg.inverse(linalg.cholesky(whole))
            columns[name] = linalg.eigvalsh(linalg.product(root, signal, root.T))[::-1]
        return pd.DataFrame(columns).rename_axis("dimension")

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["replicates", "null"] = "replicates",
        term: str | None = None,
    ) -> Axes:
        """Draw each subject's replicates, joined, on the first principal components; or the null
        distributions."""
        from phenokit.rrpp.plot import plot_replicates

        if kind == "null" or term is not None:
            return super().plot(ax, term=term)
        plain = self._plain
        return plot_replicates(plain.deviations, plain.subjects, plain.replicates, ax)

    def _heading(self) -> str:
        iccs = ", ".join(f"{name} {value:.4f}" for name, value in self.icc.items())
        return f"{self._description}\nIntraclass correlations: {iccs}"


def _check_design(subjects: Factor, replicates: Factor, groups: Factor | None) -> None:
    cells = subjects.cross(replicates)
    if (repeated := cells.counts > 1).any():
        names = listing(cells[repeated[cells.codes]].labels)
        raise InputError(
            f"several rows have the same subject and replicate: {names}; correct the labels"
        )
    if subjects.counts.max() == 1 or replicates.counts.max() == 1:
        raise InputError(
            "subjects must be measured more than once, with the replicates labelled alike "
            "for all of them (1, 2, ...)"
        )
    if groups is not None and not subjects.determines(groups):
        mixed = subjects[groups.codes != groups.codes[subjects.first_rows][subjects.codes]]
        raise InputError(
            f"subjects {listing(mixed.labels)} lie in several groups; give each one group"
        )


def _check_testable(plain: Repeats, df_residual: int) -> None:
    if plain.dfs[0] == 0 or df_residual <= 0:
        raise InputError(
            "no degrees of freedom are left for random error; measure more subjects repeatedly"
        )
    if not 0 < sum_of_squares(plain.deviations) < np.inf:
        raise InputError("the measurements are constant, or too large to square; check their units")


def measurement_error(
    x: Any,
    subjects: Any,
    replicates: Any,
    groups: Any = None,
    *,
    data: Any = None,
    permutations: int | Permutations = 999,
    equal_variance: bool = False,
    unaligned: Unaligned = "refuse",
) -> MeasurementError:
    """Split measurement error into its systematic and random parts.

    Parameters
    ----------
    x : Alignment, Dataset, array or str
        Aligned shapes or other measurements, with one row for each time that a subject was
        measured; or their name in `data`.
    subjects, replicates : str or labels
        Which subject each row is, and which session, digitiser or device measured it.
    groups : str or labels, optional
        Groups of subjects, to test whether the systematic error differs among them.
    data : Dataset or frame, optional
        Where names are looked up.
    permutations : int or Permutations
    equal_variance : bool
        Use the classical test, which exchanges residuals among subjects, and so assumes that all
        were measured equally precisely. `like_r` and blocks imply it.
    unaligned : {"refuse", "align", "keep"}
        What to do with landmarks that are clearly not superimposed. `"align"` calls `gpa`.
    """
    import pandas as pd

    draws = as_permutations(permutations)
    source, table = labelled(x, data)
    values = as_observations(superimposed(source, unaligned))
    ids = values.ids or (table.ids if table is not None and isinstance(x, str | Dataset) else None)
    given = {"subjects": subjects, "groups": groups, "replicates": replicates}
    factors = {
        k: factor_of(v, k, source, table, ids, len(values))
        for k, v in given.items()
        if v is not None
    }
    _check_design(factors["subjects"], factors["replicates"], factors.get("groups"))
    deviations = _core.center(values.matrix)[1]
    plain = Repeats.of(deviations, factors["subjects"], factors["replicates"])
    model = Repeats.of(narrowed(deviations)[0], **factors)
    hints = [factors[name] for name in factors if name != "subjects"]
    dfs, sums = model.dfs, [sum_of_squares(root) for root in model.roots()]
    _check_testable(plain, dfs[-1])

    blocks = draws.block_factor(len(values), ids, table)
    # Blocks keep their own means in each draw, which flipping signs would not.
    classical = bool(equal_variance or draws.like_r or blocks is not None)
    inner = plain.subjects if blocks is None else blocks.cross(plain.subjects)
    terms = range(2 + (groups is not None))
    snr = np.full((draws.n + 1, len(terms)), np.nan)
    for term in with_progress([term for term in terms if dfs[term]]):
        if term or classical:
            schedule = replace(draws, blocks=inner if term else blocks).schedule(len(values), ids)
            resample = partial(explained, schedule=schedule, hints=hints)
        else:
            order = canonical_order(ids, len(values))
            resample = partial(explained_after_flips, draws=draws, order=order, hints=hints)
        snr[:, term] = model.signal_to_noise(term, resample, classical)
    ss, df = (np.array([*x[: len(terms)], x[-1]]) for x in (sums, dfs))
    with np.errstate(invalid="ignore"):
        tested = {"share": np.append(np.nan, ss[1:] / ss[1:].sum()), "snr": snr[0]}
    result = anova_table(
        [*NAMES[: len(terms)], "Random error"],
        df,
        ss,
        tested | {"z": effect_sizes(snr).z, "p": f_p_values(snr * df[-1] / df[:-1].clip(1))},
        (len(values) - 1, sum_of_squares(deviations)),
    )
    parts = plain.iccs(sum_of_squares)
    icc = pd.Series({name: signal / whole for name, (signal, whole) in parts.items()}, name="icc")
    description = (
        f"Measurement error: {len(factors['subjects'].levels)} subjects, "
        f"{len(factors['replicates'].levels)} replicates; {describe_permutations(draws.settings)}, "
        f"{describe_errors(classical)}"
    )
    return MeasurementError(
        result,
        snr,
        "Signal-to-noise ratio",
        description,
        icc,
        plain,
        values,
        settings={"equal_variance": classical, **draws.settings},
    )
