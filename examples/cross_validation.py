"""Five-fold cross-validation of multiDA and genDA beside four common classifiers.

python examples/cross_validation.py [FOLDER] [--repeats N] [--figure FILE]

FOLDER holds srbct.csv.gz and urban_train.csv, each with a column `class`; the folds are then drawn
100 times. Without it, they are drawn twice on small simulated data.

SRBCT has 63 tumours in four classes, and 1,586 genes. Urban Land Cover has 168 training and 507
test segments in nine classes, and 147 measurements. The manual's table uses ten repeats of five
stratified folds, the same for all classifiers. On those, MultiDA(equal_variance=True) errs by 1.0%
on SRBCT and 21.5% on Urban, and by 21.9% on Urban's test rows. There GenDA uses 44 latent
variables, and errs by 25.4% with separate covariances.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def simulated():
    rng = np.random.default_rng(0)
    y = np.arange(75) % 3
    wide = rng.normal(size=(75, 150))
    wide[:, :6] += 1.8 * np.eye(3)[y].repeat(2, axis=1)
    eta = rng.normal(0, 0.4, (3, 18))[y] + rng.normal(size=(75, 2)) @ rng.normal(0, 0.7, (2, 18))
    mixed = [rng.lognormal(eta[:, :8], 0.5), rng.poisson(np.exp(1 + eta[:, 8:14]))]
    mixed = np.hstack([*mixed, rng.logistic(eta[:, 14:]) > 0])
    return {"Few of many features matter": (wide, y), "Correlated, of mixed types": (mixed, y)}


def read(path):
    table = pd.read_csv(path)
    return table.drop(columns=["class", "sample"], errors="ignore").to_numpy(), table["class"]


def classifiers(trees):
    thresholds = {"shrink_threshold": [None, 1, 2]}
    scaled = {
        "Shrinkage LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        "Shrunken centroids": GridSearchCV(NearestCentroid(), thresholds, cv=3),
        "Linear SVM": SVC(kernel="linear"),
    }
    return {
        "multiDA": pk.MultiDA(),
        "genDA": pk.GenDA(),
        **{name: make_pipeline(StandardScaler(), model) for name, model in scaled.items()},
        "Random forest": RandomForestClassifier(trees, random_state=0),
    }


def error(model, x, y, repeat):
    folds = StratifiedKFold(5, shuffle=True, random_state=repeat)
    return 100 * np.mean(cross_val_predict(model, x, y, cv=folds) != y)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", nargs="?", type=Path)
parser.add_argument("--repeats", type=int)
parser.add_argument("--figure")
given = parser.parse_args()
files = {"SRBCT": "srbct.csv.gz", "Urban Land Cover": "urban_train.csv"}
data = {name: read(given.folder / x) for name, x in files.items()} if given.folder else simulated()
repeats = given.repeats or (100 if given.folder else 2)
models = classifiers(300 if given.folder else 30)

# Within a fold of a fold, a class can be so small that a binary feature is constant in it.
warnings.filterwarnings("ignore", module="sklearn.neighbors")
figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
for ax, (title, (x, y)) in zip(panels, data.items(), strict=True):
    errors = pd.DataFrame(
        {name: [error(model, x, y, i) for i in range(repeats)] for name, model in models.items()}
    )
    print(f"{title}: error (%) over {repeats} repeats")
    print(errors.agg(["mean", "std"]).T.round(1), end="\n\n", flush=True)
    for row, name in enumerate(models):
        color = "#0072B2" if row < 2 else "#777777"
        heights = row + np.linspace(-0.2, 0.2, repeats)
        ax.plot(errors[name], heights, "o", color=color, ms=4, alpha=0.5, mew=0, clip_on=False)
        ax.vlines(errors[name].mean(), row - 0.35, row + 0.35, color=color, lw=2)
    ax.set_yticks(range(len(models)), list(models))
    ax.set(title=title, xlabel="Cross-validation error (%)", xlim=0, ylim=(len(models) - 0.4, -0.6))
    ax.spines[["top", "right"]].set_visible(False)
if given.figure:
    figure.savefig(given.figure, dpi=150)
else:
    plt.show()
