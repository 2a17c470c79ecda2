"""Simulated networks, and slow definitions to check the fast ones against."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import multigammaln


def simulate(arcs, names, rows=2000, seed=0):
    """`arcs` maps (from, to) to a coefficient; `names` has parents first."""
    rng, data = np.random.default_rng(seed), {}
    for name in names:
        inherited = sum(slope * data[a] for (a, b), slope in arcs.items() if b == name)
        data[name] = 1 + inherited + rng.normal(size=rows)
    return pd.DataFrame(data)


def random_data(traits, rows, seed, density=0.4):
    rng, names = np.random.default_rng(seed), [f"t{i}" for i in range(traits)]
    pairs = [pair for pair in combinations(names, 2) if rng.random() < density]
    arcs = {pair: rng.choice([-1, 1]) * rng.uniform(0.3, 0.9) for pair in pairs}
    return simulate(arcs, names, rows, seed)


def arcs_of(frame):
    return set(zip(frame["from"], frame["to"], strict=True))


def skeleton(arcs):
    return {frozenset(arc) for arc in arcs}


def is_acyclic(arcs):
    arcs = set(arcs)
    while sinks := {b for _, b in arcs} - {a for a, _ in arcs}:
        arcs = {arc for arc in arcs if arc[1] not in sinks}
    return not arcs


def orientations(edges):
    ways = product(*(((a, b), (b, a)) for a, b in map(tuple, edges)))
    return [set(arcs) for arcs in ways if is_acyclic(arcs)]


def all_dags(names):
    pairs = list(combinations(names, 2))
    sizes = range(len(pairs) + 1)
    return [dag for k in sizes for edges in combinations(pairs, k) for dag in orientations(edges)]


def colliders(arcs):
    joined = skeleton(arcs)
    return {
        (a, b, c)
        for (a, c), (b, d) in product(arcs, arcs)
        if c == d and a < b and frozenset((a, b)) not in joined
    }


def equivalent_dags(arcs):
    return [dag for dag in orientations(arcs) if colliders(dag) == colliders(arcs)]


def regress(data, trait, arcs):
    parents = sorted(a for a, b in arcs if b == trait)
    design = np.column_stack([np.ones(len(data)), *(data[a] for a in parents)])
    slopes = np.linalg.lstsq(design, data[trait].to_numpy())[0]
    return dict(zip(parents, slopes[1:], strict=True)), data[trait].to_numpy() - design @ slopes


def bic(data, arcs):
    total, n = 0, len(data)
    for trait in data:
        slopes, residuals = regress(data, trait, arcs)
        df = n - len(slopes) - 1
        total -= n / 2 * np.log(2 * np.pi * (residuals @ residuals) / df) + df / 2
        total -= (len(slopes) + 2) * np.log(n) / 2
    return total


def bge(data, arcs, weight=1, df=None):
    n, p = data.shape
    df = df or p + 2
    ridge = weight * (df - p - 1) / (weight + 1)
    matrix = data.cov() * (n - 1) + ridge * np.eye(p)

    def marginal(names):
        size, a = len(names), df - p + len(names)
        return size and (
            size / 2 * (np.log(weight / (weight + n)) - n * np.log(np.pi) + a * np.log(ridge))
            + multigammaln((n + a) / 2, size)
            - multigammaln(a / 2, size)
            - (n + a) / 2 * np.linalg.slogdet(matrix.loc[names, names])[1]
        )

    parents = {trait: [a for a, b in arcs if b == trait] for trait in data}
    return sum(marginal([trait, *own]) - marginal(own) for trait, own in parents.items())


def changes(data, arcs, shifts):
    """The effects of setting traits, by summing over paths."""
    slopes = {trait: regress(data, trait, arcs)[0] for trait in data}

    def change(trait):
        return shifts.get(trait, None) or sum(b * change(a) for a, b in slopes[trait].items())

    return np.array([change(trait) for trait in data], float)
