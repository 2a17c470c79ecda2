"""Is a monitored population declining? Simulated counts, from the first check to a forecast.

python examples/monitored_population.py [FIGURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
from scipy.signal import lfilter

# Twelve sites drift up and down for 25 years, with no trend. One survey in eight is missed.
rng, sites, years = np.random.default_rng(4), 12, np.arange(2000, 2025)
drift = lfilter([0.3], [1, -0.85], rng.normal(size=(sites, 60)))[:, -len(years) :]
counts = pd.DataFrame(
    {
        "site": np.repeat([f"site {i + 1}" for i in range(sites)], len(years)),
        "year": np.tile(years, sites),
        "count": rng.poisson(np.exp(3 + rng.normal(0, 0.5, (sites, 1)) + drift)).ravel(),
    }
).sample(frac=7 / 8, random_state=0)
formula = "count ~ I(year - 2012) + (1 | site)"

naive = pk.glmm(formula, counts, "negative_binomial")
checks = naive.diagnose()
print(naive.coef, checks.verdict, sep="\n\n", end="\n\n")

fit = pk.glmm(formula, counts, "poisson", residual=pk.ar1("year", within="site"))
print(fit, fit.variance_intervals(), fit.diagnose().verdict, sep="\n\n", end="\n\n")
print("Change from one year to the next:", fit.ratios().iloc[1:], sep="\n", end="\n\n")

fits = {"independent": naive, "AR(1)": fit}
print(pk.compare_models(fits), end="\n\n")
for name, model in fits.items():
    scores = model.cross_validate(time="year", horizon=2)
    print(
        f"Forecasts two years ahead, {name}: CRPS {scores.crps:.2f}, coverage {scores.coverage:.0%}"
    )

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
checks.plot(left, kind="autocorrelation")
future = np.arange(2000, 2033)
forecast = fit.predict({"site": "site 1", "year": future}, se=True)
seen = counts[counts["site"] == "site 1"]
right.fill_between(future, forecast["lower"], forecast["upper"], alpha=0.25, linewidth=0)
right.plot(future, forecast["fit"], label="Expected count, with 95% limits")
right.plot(seen["year"], seen["count"], "ko", markersize=4, label="Counted")
right.set(xlabel="Year", ylabel="Count at site 1", ylim=(0, None))
right.legend(frameon=False, fontsize="small")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=120)
