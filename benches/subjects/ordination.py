"""Ordination."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method
from benches.subjects.covariation import blocks
from benches.subjects.phylo import R_DATA, species
from benches.timing import Inputs, R

GROUPS = 8


def pca(inputs: Inputs, components: int | None = None) -> Any:
    return np.abs(pk.pca(inputs["x"], components=components).scores.to_numpy()[0, :5])


def sklearn_pca(inputs: Inputs, components: int | None = None) -> Any:
    from sklearn.decomposition import PCA

    # Its own choice for few components is a randomised approximation.
    tall = inputs["x"].shape[0] >= inputs["x"].shape[1]
    solver = "covariance_eigh" if tall else "full"
    return np.abs(PCA(components, svd_solver=solver).fit_transform(inputs["x"])[0, :5])


def grouped(n: int) -> Inputs:
    rng, codes = np.random.default_rng(2), np.arange(n) % GROUPS
    x = blocks(n, 40, 1)["x"] + rng.normal(0, 0.3, (GROUPS, 40))[codes]
    return {"x": x, "groups": np.array([f"species{i}" for i in range(GROUPS)])[codes]}


def fitted(n: int) -> Inputs:
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    inputs = grouped(n)
    x, groups = inputs["x"], inputs["groups"]
    theirs = {"PCA": PCA().fit(x), "LDA": LinearDiscriminantAnalysis().fit(x, groups)}
    return {**inputs, "pca": pk.pca(x), "cva": pk.cva(x, groups), **theirs}


def on_tree(name: str, arguments: str, **options: bool) -> Method:
    code = f"abs(gm.prcomp(y, phy, {arguments})$x[1, 1:3])"
    return Method(
        name,
        "n species × 40",
        (50, 200),
        partial(species, p=40),
        lambda x: np.abs(pk.pca(x["frame"], x["tree"], **options).scores.to_numpy()[0, :3]),
        {"geomorph": R(code, R_DATA, ("geomorph", "ape"))},
        1e-5,
    )


def of_matrix(name: str, about: str, sizes: tuple[int, int], inputs: Any, **options: int) -> Method:
    peers = {"scikit-learn": partial(sklearn_pca, **options)}
    return Method(name, about, sizes, inputs, partial(pca, **options), peers, one_call=True)


METHODS = [
    of_matrix("pca", "n × 120", (150, 2000), partial(blocks, p=120, q=1)),
    of_matrix(
        "pca.leading", "n × 120, 10 kept", (150, 2000), partial(blocks, p=120, q=1), components=10
    ),
    of_matrix("pca.wide", "100 × n", (300, 3000), partial(blocks, 100, q=1)),
    on_tree("pca.tree", "GLS = FALSE"),
    on_tree("pca.gls", "GLS = TRUE, transform = FALSE", gls=True),
    on_tree("pca.aligned", "align.to.phy = TRUE", align=True),
    Method(
        "cva",
        f"n × 40, {GROUPS} groups, leaving one out",
        (120, 1000),
        grouped,
        lambda x: pk.cva(x["x"], x["groups"]).accuracy,
        {"MASS": R("mean(lda(x, groups, CV = TRUE)$class == groups)", packages=("MASS",))},
    ),
    Method(
        "between_group_pca",
        f"n × 40, {GROUPS} groups, leaving one out",
        (120, 1000),
        grouped,
        lambda x: pk.between_group_pca(x["x"], x["groups"]).accuracy,
    ),
    Method(
        "Ordination.transform",
        "n × 40",
        (120, 2000),
        fitted,
        lambda x: np.abs(x["pca"].transform(x["x"]).to_numpy()[0]),
        {"scikit-learn": lambda x: np.abs(x["PCA"].transform(x["x"])[0])},
        one_call=True,
    ),
    Method(
        "GroupOrdination.predict",
        f"n × 40, {GROUPS} groups",
        (120, 2000),
        fitted,
        lambda x: x["cva"].predict(x["x"]).iloc[:50] == "species0",
        {"scikit-learn": lambda x: x["LDA"].predict(x["x"])[:50] == "species0"},
        one_call=True,
    ),
]
