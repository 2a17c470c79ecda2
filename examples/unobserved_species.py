"""Predict the trends of species that were never observed, with and without their phylogeny.

python examples/unobserved_species.py [FOLDER]

FOLDER holds phylo_trends_30.csv and phylo_trends_30.nwk. Without it, five data sets are simulated.
"""

import sys
from pathlib import Path

import pandas as pd
import phenokit as pk

PHYLOGENETIC = 'y ~ s(time, k=10) + te(step, species, bs=["mrf", "mrf"], k=[8, 12])'
EXCHANGEABLE = 'y ~ s(time, k=10) + s(time, species, bs="fs", k=8)'

if len(sys.argv) > 1:
    trees = pk.read_trees(Path(sys.argv[1], "phylo_trends_30.nwk"))
    table = pk.read_table(Path(sys.argv[1], "phylo_trends_30.csv"))
    sets = [rows.assign(step=rows["time"]) for _, rows in table.groupby("seed")]
else:
    trees = [pk.simulate_tree(12, seed=seed) for seed in range(5)]
    sets = [
        pk.simulate_trends(tree, unobserved=["t3", "t7"], forecast=5, seed=seed)
        for seed, tree in enumerate(trees)
    ]

results = []
for tree, data in zip(trees, sets, strict=True):
    penalties = {"step": pk.random_walk(range(1, 51)), "species": tree}
    fit, rival = pk.gam(PHYLOGENETIC, data, penalties=penalties), pk.gam(EXCHANGEABLE, data)
    hidden = data[data.groupby("species")["y"].transform("count") == 0]
    scores = fit.score(hidden, truth="truth")
    results.append(
        {
            "ratio": scores.crps / rival.score(hidden, truth="truth").crps,
            "coverage": scores.coverage,
        }
    )
summary = pd.DataFrame(results)

print(fit, "\n")
print(fit.cross_validate("species"), "\n")
print(
    f"On the unobserved species, the tree's CRPS is {summary['ratio'].median():.2f} of the fs "
    f"smooth's at the median, and lower in {(summary['ratio'] < 1).sum()} of {len(summary)}.\n"
    f"Its 95% bands cover {summary['coverage'].mean():.1%} of their true trends."
)
fit.plot_species(truth="truth").savefig("unobserved_species.png", dpi=150)
