"""What a test of covariation must allow for when its tree is one of a sample.

Every variable shares the true tree. Under any other tree, the contrasts of independent blocks are
correlated in the same way, so the blocks seem to covary under every tree of the sample. Neither
sign flips nor rescaled contrasts undo that, and no spread among the trees' results shows it. So
the null is simulated on one tree and tested on others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phenokit import _core
from phenokit.covariation.sample import Sample
from phenokit.data import Floats
from phenokit.resample import Pooled, under_each, variance_among
from phenokit.tree import Tree

SIMULATIONS, DRAWS = 30, 49
# How many trees each simulation, and the data, are tested under.
OTHER_TREES, MOST_TREES = 3, 30
# The data sets and trees from which eigenvalues are calibrated, and the most variables a species.
CALIBRATIONS, MOST_VARIABLES = 10, 3


def _excess(
    test: Callable[..., Any], traits: Any, sizes: list[int], trees: Sequence[Tree]
) -> float:
    """The correlation's mean distance above its permutations, which is nearly free of the blocks'
    eigenvalues."""
    modules = np.repeat(np.arange(len(sizes)), sizes)
    draws = [test(traits, modules, tree=tree, permutations=DRAWS).null for tree in trees]
    values = np.arctanh(np.clip(draws, 0, 1 - 1e-12))
    return float(np.mean((values[:, 0] - values[:, 1:].mean(axis=1)) / values[:, 1:].std(axis=1)))


def _null_excess(
    test: Callable[..., Any], spectra: list[Floats], trees: Sequence[Tree], number: int
) -> Floats:
    """That of independent blocks which evolve on one tree, under the next few."""
    count = min(len(trees) - 1, OTHER_TREES)
    own, *others = (trees[(number + i) % len(trees)] for i in range(count + 1))
    traits = own.simulate(rate=np.concatenate(spectra), seed=number)
    return np.array(_excess(test, traits, [len(x) for x in spectra], others))


def _spectrum(whitened: Floats) -> Floats:
    """A block's eigenvalues as shares, from rows of one length, so that outlying rows make none."""
    squares = _core.principal_axes(whitened, 1)[2]
    if len(squares) > 2:
        lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
        squares = _core.principal_axes(whitened / lengths.clip(1e-300), 1)[2]
    return np.asarray(squares / squares.sum())


def _concentrations(test: Callable[..., Any], traits: Any, sizes: list[int], tree: Tree) -> Floats:
    """For each block, the sum of its squared shares of variance under this tree."""
    modules = np.repeat(np.arange(len(sizes)), sizes)
    whitened = test(traits, modules, tree=tree, permutations=0)._sample.values
    return np.array(
        [np.sum(_spectrum(x) ** 2) for x in np.split(whitened, np.cumsum(sizes)[:-1], 1)]
    )


def _true_spectra(
    test: Callable[..., Any], blocks: list[Sample], observed: Floats, trees: Sequence[Tree]
) -> list[Floats]:
    """The blocks' eigenvalues, shrunk towards their mean to undo what spreads them.

    Sampling and a wrong tree both do, and blocks that seem to have fewer dimensions would show less
    of the wrong tree in the simulations. Equal eigenvalues show how much of the `observed`
    concentrations is due to that.
    """
    sizes = [min(x.values.shape[1], MOST_VARIABLES * len(x)) for x in blocks]
    simulated = (
        (
            trees[i % len(trees)].simulate(sum(sizes), seed=SIMULATIONS + i),
            trees[(i + 1) % len(trees)],
        )
        for i in range(CALIBRATIONS)
    )
    equal = np.mean([_concentrations(test, x, sizes, tree) for x, tree in simulated], axis=0)
    spectra = []
    for block, size, real in zip(blocks, sizes, np.maximum(observed - equal, 0), strict=True):
        shares = _spectrum(block.values)
        uneven = np.pad(shares, (0, size - len(shares))) - 1 / size
        kept = np.sqrt(real / max(np.sum(uneven**2), real, 1e-300))
        spectra.append(1 / size + min(kept, 1 - 1e-6) * uneven)
    return spectra


def allowing_for_wrong_trees(
    test: Callable[..., Any], blocks: list[Sample], pooled: Pooled, trees: Sequence[Tree]
) -> Pooled:
    """The pooled test of some blocks, with the simulated null's P if that is the larger."""
    import pandas as pd
    from scipy.special import ndtri, stdtr

    table = pooled.table
    if np.isnan(table["p"].iloc[0]) or table["among_sd"].iloc[0] < 1e-9:
        return pooled
    scores = [_core.principal_axes(_core.center(block.deviations)[1])[0] for block in blocks]
    traits = pd.DataFrame(np.hstack([x / np.linalg.norm(x) for x in scores]), blocks[0].ids)
    sizes = [x.shape[1] for x in scores]
    observed = _excess(test, traits, sizes, trees[:MOST_TREES])
    apparent = np.mean([_concentrations(test, traits, sizes, x) for x in trees[:CALIBRATIONS]], 0)
    draw = partial(_null_excess, test, _true_spectra(test, blocks, apparent, trees), trees)
    null = under_each(draw, range(SIMULATIONS), "simulation", draw(0))
    p = stdtr(SIMULATIONS - 1, (null.mean() - observed) / np.sqrt(variance_among(null)))
    revised = {"z": table["z"].clip(upper=-ndtri(p)), "p": table["p"].clip(lower=p)}
    return replace(pooled, table=table.assign(**revised))
