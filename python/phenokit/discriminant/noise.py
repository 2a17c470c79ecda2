"""The variance by which multiDA weights each class's mean, moderated across the features."""

import math

from phenokit import _core
from phenokit.data import Floats

# A moderated variance has a t's long tail, on twice its nominal degrees of freedom. By simulation,
# that keeps false features as rare as under equal variances; the nominal ones cost much power.
TAIL_DF = 2.0


def class_noise(squares: Floats, counts: Floats, penalty: float) -> list[list[float]]:
    """Each class's variance ratio, and the weights of the pooled variance and of its own squares.

    A class's variance in a feature is the feature's scale, times the class's ratio, times an
    inverse chi-square of its own. The spread of the last is found by moments, and sets how far each
    feature's own variance is believed, as in a moderated t test.
    """
    rows = counts.tolist()
    ratios, variances, features = _core.variance_ratios(squares, rows)
    dfs, total = [n - 1 for n in rows], sum(rows) - len(rows)
    varied = sum(df > 0 for df in dfs)
    if features == 0 or varied < 2:
        return [[1.0] * len(rows), [1.0] * len(rows), [0.0] * len(rows)]
    # James-Stein shrinkage: among few features, ratios near one may be chance.
    logs = [math.log(ratio) for ratio in ratios]
    centre = sum(df * x for df, x in zip(dfs, logs, strict=True)) / total
    evidence = features / 2 * sum(df * (x - centre) ** 2 for df, x in zip(dfs, logs, strict=True))
    kept = 1 - (varied - 1) / max(evidence, varied - 1)
    ratios = [math.exp(kept * (x - centre)) for x in logs]
    mean = sum(df * ratio for df, ratio in zip(dfs, ratios, strict=True)) / total
    ratios = [ratio / mean if df else 1.0 for df, ratio in zip(dfs, ratios, strict=True)]

    shared, own = [], []
    for df, ratio, variance in zip(dfs, ratios, variances, strict=True):
        # With no variance of its own, a class's share of the squares has a beta distribution.
        share = df / total
        expected = share * (1 - share) / (total / 2 + 1)
        # Two standard errors of that variance, relative to it.
        chance = 2 * math.sqrt((2 + 12 / df) / features) if df else 0.0
        excess = max(variance / expected - 1 - chance, 0.0) if df else 0.0
        weight = excess / (1 + excess)
        # To pass the penalty as seldom as a normal would, a t² must be `tail` times larger.
        stretch = min(penalty * weight * (1 - share) ** 2 / (TAIL_DF * df), 30) if df else 0.0
        tail = math.expm1(stretch) / stretch if stretch else 1.0
        shared.append(tail * ratio * (1 - weight))
        own.append(tail * weight / df if df else 0.0)
    return [ratios, shared, own]
