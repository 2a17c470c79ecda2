"""Counts, from a Poisson fit to a model that passes its checks, on simulated data.

python examples/overdispersion.py [FIGURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import phenokit as pk

rng = np.random.default_rng(3)
diameter = rng.uniform(10, 90, 120)
plants = {
    "diameter": diameter,
    "fronds": rng.poisson(rng.gamma(3, np.exp(1.5 + 0.027 * diameter) / 3)).clip(1),
}
formula = "fronds ~ diameter"

poisson = pk.glm(formula, plants, "poisson")
checks = poisson.diagnose()
print(poisson, checks, sep="\n\n", end="\n\n")

clumped = pk.glm(formula, plants, "negative_binomial")
print(clumped, clumped.diagnose().verdict, clumped.ratios(), sep="\n\n", end="\n\n")
print(pk.glm(formula, plants, "quasipoisson"), end="\n\n")

fits = {
    "linear": pk.glm(formula, plants),
    "Poisson": poisson,
    "negative binomial": clumped,
    "Gamma": pk.glm(formula, plants, "gamma"),
    "modelled variance": pk.glm(formula, plants, link="log", dispersion="~ diameter"),
}
print(pk.compare_models(fits))

figure, panels = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
clumped.plot(panels[0, 0], label="Negative binomial")
# A fit to log counts estimates the geometric mean, which lies below the mean.
logged = pk.glm("log(fronds) ~ diameter", plants)
logged.plot(
    panels[0, 0], back_transform=True, points=False, label="Fit to log counts", color="#D55E00"
)
checks.plot(panels[0, 1]).set_title("Poisson fit")
checks.plot(panels[1, 0], kind="variance").set_title("Poisson fit")
clumped.surface("(Intercept)", "diameter").plot(panels[1, 1])
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=150)
else:
    plt.show()
