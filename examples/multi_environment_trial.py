"""A sparse trial of 120 lines at eight sites, from the choice of a model to a selection.

python examples/multi_environment_trial.py [FIGURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk

# Every line has a general merit, and a response to rainfall. Each is grown at about half the sites.
rng = np.random.default_rng(2)
lines, sites = [f"L{i:03}" for i in range(120)], [f"{mm} mm" for mm in range(250, 650, 50)]
markers = rng.binomial(2, rng.beta(2, 2, (12, 300)).repeat(10, axis=0))
kinship = pk.genomic_relationship(markers, ids=lines)
values = (markers - markers.mean(axis=0)) @ rng.normal(0, 0.03, (300, 10))
loadings = np.vstack([np.linspace(0.7, 1.4, 8), np.linspace(-1, 1, 8), 0.4 * np.eye(8)])
truth = pd.DataFrame(values @ loadings + np.linspace(3, 6, 8), lines, sites)
cells = truth.stack().rename_axis(["line", "site"]).reset_index(name="truth")
grown = rng.random(len(cells)) < 0.5
plots = pd.concat([cells[grown]] * 2, ignore_index=True)
plots["grain"] = rng.normal(plots["truth"], 0.4)

terms = {
    "one correlation": "(1 | line) + (1 | line:site)",
    "no correlation": "diag(0 + site | line)",
    "one factor": "fa(0 + site | line, 1)",
    "two factors": "fa(0 + site | line, 2)",
    "three factors": "fa(0 + site | line, 3)",
}
fits = {name: pk.lmm(f"grain ~ site + {own}", plots) for name, own in terms.items()}
print(pk.compare_models(fits), end="\n\n")
print(fits["two factors"].cross_validate(by="line", within="site", folds=5), end="\n\n")

# With the kinship, relatives inform the cells that were not grown.
fit = pk.gblup(f"grain ~ site + {terms['two factors']}", plots, kinship, id="line", permanent=False)
print(fit, fit.factor_loadings["line"].round(2), sep="\n\n", end="\n\n")
untested = cells[~grown]
for name, model in (fits | {"two factors and the kinship": fit}).items():
    error = np.sqrt(np.mean((model.predict(untested) - untested["truth"]) ** 2))
    print(f"Error in the untested cells, with {name}: {error:.3f}")

merit, scores = fit.breeding_values, fit.factor_scores["line"]
best = merit.nlargest(6).index
predicted = cells.assign(grain=fit.predict(cells)).pivot_table("grain", "site", "line")
print(predicted[best].round(2))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
left.scatter(merit, scores["factor2"], s=12, color="0.7")
for line in best:
    left.scatter(merit[line], scores.loc[line, "factor2"], label=line)
    right.plot(predicted[line] - predicted.mean(axis=1), marker="o")
left.set(xlabel="Breeding value over all sites (t/ha)", ylabel="Score on factor 2")
right.set(xlabel="Rainfall at the site", ylabel="Predicted advantage (t/ha)")
right.tick_params("x", rotation=45)
left.locator_params("x", nbins=5)
figure.legend(loc="outside right upper", title="Selected")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=150)
else:
    plt.show()
