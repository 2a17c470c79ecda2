"""Find the factors among many traits, confirm them, and learn a network of their scores.

python examples/factors_to_network.py [FOLDER [FIGURE.png]]

FOLDER holds bfi.csv, the 25 personality items of R's psych package. Without a folder, 20 traits of
wheat are simulated. The rows are taken as unrelated; for relatives, see rice_pipeline.py.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk


def simulate_traits() -> pd.DataFrame:
    """Leaves and rust both act on spikes, and spikes on minerals."""
    rng = np.random.default_rng(1)
    leaf, rust, spike, mineral = rng.normal(size=(4, 500))
    spike += 0.5 * leaf - 0.5 * rust
    mineral -= 0.4 * spike
    factors = {"leaf": leaf, "rust": rust, "spike": spike, "mineral": mineral}
    return pd.DataFrame(
        {
            f"{name}{i + 1}": loading * factor / factor.std() + rng.normal(0, 0.5, 500)
            for name, factor in factors.items()
            for i, loading in enumerate([0.9, 0.8, 0.8, 0.7, -0.6])
        }
    )


if sys.argv[1:]:
    traits = pd.read_csv(Path(sys.argv[1], "bfi.csv"), index_col="id").filter(regex=r"^[ACENO]\d$")
else:
    traits = simulate_traits()

parallel = pk.parallel_analysis(traits)
explored = pk.efa(traits, parallel.n_factors)
model = explored.to_cfa(cutoff=0.3)
confirmed = pk.cfa(model, traits)
network = pk.consensus_network(confirmed.scores, threshold=0.85)
print(pk.kmo(traits), parallel, explored, model, confirmed, network, sep="\n\n")

figure, panels = plt.subplots(2, 2, figsize=(12, 11), layout="constrained")
pk.correlation_map(traits).plot(panels[0, 0])
parallel.plot(panels[0, 1])
explored.plot(panels[1, 0])
network.plot(panels[1, 1], labels="strength")
if sys.argv[2:]:
    figure.savefig(sys.argv[2], dpi=150)
else:
    plt.show()
