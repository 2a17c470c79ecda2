"""Simulated trials of lines in several environments."""

import numpy as np
import pandas as pd
import phenokit as pk


def trial(seed=0, lines=40, environments=6, replicates=2, empty=0.25, related=False):
    """Records with two common factors, the lines' kinship, and their true effects."""
    rng, ids = np.random.default_rng(seed), [f"L{i:03}" for i in range(lines)]
    names = [f"E{j}" for j in range(environments)]
    markers = rng.binomial(2, 0.4, (lines, min(lines, 150)))
    kinship = pk.genomic_relationship(markers, ids=ids) + 0.01 * np.eye(lines)
    loadings = np.array([rng.uniform(0.7, 1.3, environments), np.linspace(-0.8, 0.8, environments)])
    effects = rng.normal(size=(lines, 2)) @ loadings + rng.normal(0, 0.5, (lines, environments))
    effects = np.linalg.cholesky(kinship) @ effects if related else effects
    line, env = np.nonzero(rng.random(effects.shape) >= empty)
    block = np.tile(np.arange(replicates), len(line)) + replicates * env.repeat(replicates)
    line, env = line.repeat(replicates), env.repeat(replicates)
    x, blocks = rng.normal(size=len(env)), rng.normal(0, 0.4, replicates * environments)
    data = {
        "line": np.array(ids)[line],
        "env": np.array(names)[env],
        "block": block.astype(str),
        "x": x,
        "y": rng.normal(env + 0.3 * x + effects[line, env] + blocks[block], 0.7),
    }
    return pd.DataFrame(data), kinship, pd.DataFrame(effects, ids, names)
