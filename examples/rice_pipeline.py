"""From markers and 47 rice traits to six factors, their genetic correlations and a network.

python examples/rice_pipeline.py [FOLDER [FIGURE.png]]

The analysis is that of Yu et al. (2019), G3 9, 1975-1986. FOLDER holds rice_pheno.csv,
rice_traits.csv and rice_snps.csv.gz. Without a folder, a smaller panel is simulated.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk


def read_panel(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The lines' records, each trait's factor and published loading, and the kinship."""
    records = pd.read_csv(folder / "rice_pheno.csv", index_col="id").query("in_paper == 1")
    traits = pd.read_csv(folder / "rice_traits.csv", index_col="code").query("available")
    markers = pd.read_csv(folder / "rice_snps.csv.gz", index_col="id")
    return records, traits, pk.genomic_relationship(markers, min_maf=0.05)


def simulate_panel() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Flowering and grain size both act on yield, and each is measured by four traits."""
    rng, lines = np.random.default_rng(1), [f"L{i}" for i in range(250)]
    markers = 2 * (rng.random((250, 400)) < rng.beta(1, 1, (25, 400)).repeat(10, axis=0))
    factors = (markers - markers.mean(axis=0)) @ rng.normal(0, 0.05, (400, 3))
    factors += rng.normal(0, 0.5, (250, 3))
    factors[:, 2] += 0.7 * factors[:, 0] - 0.6 * factors[:, 1]
    values = np.repeat(factors / factors.std(axis=0), 4, axis=1) * 0.8
    values += rng.normal(0, 0.6, values.shape)
    owners = np.repeat(["Flt", "Grm", "Yid"], 4)
    codes = [f"{factor}{i % 4 + 1}" for i, factor in enumerate(owners)]
    records = pd.DataFrame(values, lines, codes).assign(subpop=np.repeat(["IND", "JAP"], 125))
    traits = pd.DataFrame({"factor": owners, "published_loading": 0.8}, codes)
    return records, traits, pk.genomic_relationship(markers, ids=lines)


records, traits, kinship = read_panel(Path(sys.argv[1])) if sys.argv[1:] else simulate_panel()

# The posterior has several modes. The published signs lead to the published one.
model = {factor: list(own.index) for factor, own in traits.groupby("factor", sort=False)}
measured = records[traits.index]
factors = pk.bayesian_cfa(
    model, (measured - measured.mean()) / measured.std(), start=np.sign(traits["published_loading"])
)
loadings = factors.standardized_loadings.sum(axis=1)
gap = (loadings - traits["published_loading"]).abs().max()
print(factors.posterior.describe())
print(f"Standardised loadings differ from the published ones by at most {gap:.3f}\n")

scores = factors.scores.join(records["subpop"])
genetics = pk.bayesian_gblup(f"{' + '.join(model)} ~ subpop", scores, kinship)
print(genetics, end="\n\n")

independent = genetics.decorrelated()
network, consensus = pk.learn_network(independent), pk.consensus_network(independent)
later = {"Flt": independent["Flt"].std()}
print(network, consensus, sep="\n\n", end="\n\n")
print(network.intervene(later), network.intervene(later, how="select"), sep="\n\n")

figure, panels = plt.subplots(1, 3, figsize=(16, 5), layout="constrained", width_ratios=[2, 3, 3])
genetics.plot(panels[0], kind="heritability")
genetics.plot(panels[1])
network.plot(panels[2], labels="coefficient")
if sys.argv[2:]:
    figure.savefig(sys.argv[2], dpi=150)
else:
    plt.show()
