"""Simulated studies for the manual's pages on regression, genetics and latent variables."""

from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
from genomes import polygenic, ring, siblings, write_plink
from scipy.signal import lfilter


def _regression(rng, known):
    rng, tree = np.random.default_rng(1), pk.simulate_tree(30, seed=1)
    data = pd.DataFrame({"species": np.repeat(tree.tips, 8), "site": rng.integers(12, size=240)})
    data["depth"] = rng.uniform(0, 6, 240)
    inherited = tree.simulate(seed=1).iloc[:, 0][data["species"]].to_numpy()
    sites = rng.normal(0, 0.4, 12)[data["site"]]
    data["count"] = rng.poisson(np.exp(1 + np.sin(data["depth"]) + 0.5 * inherited + sites))
    data.to_csv("fish.csv", index=False)
    pk.write_tree(tree, "fish.nwk")
    return {}


def _glm(rng, known):
    rng = np.random.default_rng(3)
    diameter = rng.uniform(10, 90, 120)
    fronds = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + 0.027 * diameter)))
    cover = np.array(["bare", "sparse", "dense"])[np.digitize(fronds, [10, 25])]
    plants = pd.DataFrame({"diameter": diameter, "fronds": fronds, "cover": cover})
    plants.to_csv("plants.csv", index=False)
    pond = np.arange(160) // 20
    mean = np.exp(2.5 - 0.7 * (pond % 2) + rng.normal(0, 0.3, 8)[pond])
    fish = np.array(["absent", "present"])[pond % 2]
    return {"sweeps": pd.DataFrame({"tadpoles": rng.poisson(mean), "fish": fish, "pond": pond})}


def _effects(rng, known):
    rng = np.random.default_rng(1)
    habitat, depth = np.repeat(["dune", "heath", "marsh"], 20), rng.uniform(1, 50, 60)
    mass = depth**0.5 * np.exp(np.repeat([0, 0.1, 0.8], 20) + rng.normal(0, 0.4, 60))
    pd.DataFrame({"habitat": habitat, "depth": depth, "mass": mass}).to_csv(
        "roots.csv", index=False
    )
    return {}


def _variances(rng, known):
    rng = np.random.default_rng(1)
    site, family = np.arange(240) // 30, np.arange(240) // 5
    height = rng.normal(20 + rng.normal(0, 1, 8)[site] + rng.normal(0, 0.4, 48)[family])
    table = pd.DataFrame({"height": height, "population": site, "family": family})
    table.to_csv("seedlings.csv", index=False)
    return {}


def _time_and_space(rng, known):
    rng = np.random.default_rng(1)
    noise = lfilter([0.5], [1, -0.85], rng.normal(size=(10, 60)))[:, 30:]
    data = {"site": np.repeat(list("abcdefghij"), 30), "year": np.tile(range(1990, 2020), 10)}
    data["mass"] = (20 + rng.normal(size=(10, 1)) + noise).ravel()
    pd.DataFrame(data).to_csv("chicks.csv", index=False)
    return {}


def _genomics(rng, known):
    rng = np.random.default_rng(1)
    lines = pd.Index([f"L{number}" for number in range(400)], name="id")
    markers = 2 * rng.binomial(1, rng.uniform(0.1, 0.9, 150), (400, 150))
    effects = rng.normal(0, 0.09, (150, 3)) @ [[1, 0.7, 0.4], [0, 0.7, -0.6], [0, 0, 0.7]]
    values = markers @ effects + rng.normal(size=(400, 3))
    records = pd.DataFrame(values, lines, ["height", "biomass", "grain"])[:350]
    records["trial"] = rng.choice(["north", "south"], 350)
    records.loc[records.index[:40], "grain"] = np.nan
    records.to_csv("records.csv")
    pd.DataFrame(markers, lines).add_prefix("snp").to_csv("markers.csv")
    return {}


def _environments(rng, known):
    rng = np.random.default_rng(1)
    lines = [f"L{number}" for number in range(80)]
    effects = rng.normal(size=(80, 2)) @ [np.ones(6), np.linspace(-1, 1, 6)]
    cells = pd.DataFrame(rng.normal(effects, 0.4), lines, list("ABCDEF")).stack()
    cells = cells.rename_axis(["line", "env"]).reset_index(name="grain")
    plots = pd.concat([cells.sample(frac=0.7, random_state=1)] * 2)
    plots.assign(grain=rng.normal(5 + plots["grain"], 0.6)).to_csv("plots.csv", index=False)
    return {"G": pk.genomic_relationship(rng.binomial(2, 0.4, (80, 200)), ids=lines)}


def _scans(rng, known):
    counts, places = siblings(rng, 300, 2000, 10)
    coords = ring(20) + 0.02 * polygenic(rng, counts, np.full(40, 0.15)).reshape(300, 20, 2)
    coords[:, 3:7, 1] += 0.018 * counts[["m450"]].to_numpy()
    coords[:, 10:13, 0] += 0.018 * counts[["m1520"]].to_numpy()
    write_plink(Path("mice"), counts, places)
    aligned = pk.gpa(pk.Landmarks(coords * rng.uniform(1, 2, (300, 1, 1)), counts.index))
    return {"jaws": aligned.join(pd.DataFrame({"sex": ["F", "M"] * 150}, counts.index))}


def _g_matrices(rng, known):
    rng = np.random.default_rng(1)
    angles, line = np.arange(24) * np.pi / 12, np.arange(300) // 5
    wing = np.column_stack([1.6 * np.cos(angles), np.sin(angles)])
    bends = np.array([wing * np.cos(k * angles)[:, None] for k in (2, 3, 4)])
    scores = rng.normal(0, [0.04, 0.02, 0.01], (60, 3))[line] + rng.normal(0, 0.02, (300, 3))
    aligned = pk.gpa(wing + np.tensordot(scores, bends, 1) + rng.normal(0, 0.005, (300, 24, 2)))
    return {
        name: {"shape": aligned.coords[rows], "line": line[rows]}
        for name, rows in (("northern_wings", line < 30), ("southern_wings", line >= 30))
    }


def _classification(rng, known):
    rng = np.random.default_rng(0)
    tumour = pd.Series(np.repeat(["BL", "EWS", "NB", "RMS"], 20), name="tumour")
    genes = pd.DataFrame(rng.normal(size=(80, 2000))).add_prefix("g")
    genes.loc[tumour.isin(["BL", "NB"]), "g0":"g4"] += 2
    genes.loc[tumour.isin(["EWS", "NB"]), "g5":"g9"] += 2
    kind, vigour = np.arange(150) % 3, rng.normal(size=150)
    plants = {
        "height": rng.normal(20 + 3 * kind + 2 * vigour, 1),
        "girth": rng.normal(9 - kind + vigour, 0.5),
        "galls": rng.poisson(np.exp(1 + 0.7 * (kind == 1) + 0.5 * vigour)),
        "hairy": rng.logistic(kind - 1 + vigour) > 0,
    }
    gradient, effort = rng.normal(size=(40, 2)), rng.normal(0, 0.5, (40, 1))
    counts = rng.poisson(np.exp(1 + effort + gradient @ rng.normal(0, 0.7, (2, 12))))
    return {
        "genes": genes,
        "tumour": tumour,
        "plants": pd.DataFrame(plants)[2:],
        "unknown": pd.DataFrame(plants)[:2],
        "species": np.array(["elm", "oak", "ash"])[kind[2:]],
        "counts": pd.DataFrame(counts).add_prefix("sp"),
    }


def _factors(rng, known):
    rng = np.random.default_rng(1)
    factors = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 400)
    values = np.repeat(factors, 3, axis=1) * [0.9, 0.8, -0.6, 0.9, 0.8, 0.7]
    values += rng.normal(0, 0.6, values.shape)
    values[rng.random(values.shape) < 0.05] = np.nan
    lines = pd.Index([f"line{number}" for number in range(400)], name="id")
    names = ["height", "mass", "tillers", "length", "width", "volume"]
    pd.DataFrame(values, lines, names).to_csv("rice.csv")
    return {}


def _networks(rng, known):
    rng = np.random.default_rng(1)
    traits = pd.DataFrame(rng.normal([90, 12], [8, 2], (400, 2)), columns=["flowering", "tillers"])
    traits["biomass"] = rng.normal(0.4 * traits["flowering"] + 2 * traits["tillers"], 4)
    traits["height"] = rng.normal(20 + traits["flowering"], 8)
    traits["grain"] = rng.normal(0.5 * traits["biomass"], 3)
    traits.to_csv("wheat.csv", index=False)
    return {}


STUDIES = {
    "regression": _regression,
    "glm": _glm,
    "effects": _effects,
    "variances": _variances,
    "time-and-space": _time_and_space,
    "genomics": _genomics,
    "environments": _environments,
    "g-matrices": _g_matrices,
    "scans": _scans,
    "classification": _classification,
    "factors": _factors,
    "networks": _networks,
}
