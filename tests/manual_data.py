"""The files and variables that the manual's fragments take for granted."""

import os

import numpy as np
import pandas as pd
import phenokit as pk
from manual_models import STUDIES
from PIL import Image
from silhouettes import blob, coverage, turned

N = 48


def outlines(rng, points, ids, dimensions=2, noise=0.01):
    angles = np.arange(points) * 2 * np.pi / points
    ring = np.column_stack([2 * np.cos(angles), np.sin(angles), np.cos(2 * angles)])[:, :dimensions]
    coords = 10 + ring + rng.normal(0, noise, (len(ids), points, dimensions))
    return pk.Landmarks(coords * rng.uniform(1, 2, (len(ids), 1, 1)), ids)


def specimens(rng, ids):
    rows = np.arange(len(ids))
    animal = rng.normal(size=len(ids))[rows // 2]
    return pd.DataFrame(
        {
            "id": ids,
            "species": np.array(["a", "b", "c"])[rows // 4 % 3],
            "sex": np.array(["F", "M"])[rows // 12 % 2],
            "treatment": np.array(["fed", "starved"])[rows // 24],
            "habitat": np.array(["wet", "dry"])[rows // 6 % 2],
            "diet": np.array(["seeds", "leaves"])[rows // 8 % 2],
            "family": [f"family{row // 6}" for row in rows],
            "site": [f"site{row % 6}" for row in rows],
            "year": [f"year{row % 5}" for row in rows],
            "age": rng.uniform(1, 5, len(ids)),
            "mass": 9 + animal + rows % 5 + rng.normal(0, 0.3, len(ids)),
            "count": rng.negative_binomial(3, 3 / (3 + 3 * (1 + rows % 6))),
        }
        | {
            name: [f"animal{row // 2}" for row in rows]
            for name in ("animal", "individual", "specimen")
        }
        | {
            name: np.array(["left", "right"])[rows % 2]
            for name in ("side", "time", "stage", "session")
        }
    )


def prepare(page):
    """Write a page's files in the working folder, and return its variables."""
    rng = np.random.default_rng(0)
    ids = [f"skull_{number}" for number in range(N - 1)] + ["s17"]
    tree = pk.simulate_tree(N, seed=1)
    tree = tree.rename(dict(zip(tree.tips, ids, strict=True)))
    points = 46 if page == "superimposition" else 12
    landmarks = outlines(rng, points, ids, 3 if page == "superimposition" else 2)
    table = specimens(rng, ids)
    for name in ("skulls", "jaws", "species", "fossils"):
        pk.write_landmarks(landmarks, f"{name}.tps")
    for name in ("species", "salamanders"):
        pk.write_tree(tree, f"{name}.nwk")
    table.to_csv("specimens.csv", index=False)
    table.assign(species=ids).drop(columns="id").to_csv("traits.csv", index=False)
    table.assign(specimen=ids).drop(columns="id").to_excel("specimens.xlsx", index=False)
    aligned = pk.gpa(landmarks)
    data = aligned.join(table, on="id").assign(
        path=rng.normal(size=(N, 10)), group=table["diet"].array
    )
    models = [pk.lm(f"shape ~ {terms}", data) for terms in ("1", "species", "species * sex")]
    days, subject = np.tile(np.arange(8), 6), np.repeat(np.arange(6), 8)
    reaction = rng.normal(9, 3, 6)[subject] * days + rng.normal(250, 20, 6)[subject]
    animals = sorted(set(table["animal"]))
    variables = dict(zip(("small", "medium", "large"), models, strict=True)) | {
        "pk": pk,
        "landmarks": landmarks,
        "aligned": aligned,
        "table": table,
        "data": data,
        "tree": tree,
        "fit": models[-1],
        "components": pk.pca(aligned),
        "modules": [0] * 6 + [1] * 6,
        "pairs": [[point, 12 - point] for point in range(1, 6)],
        "ages": rng.normal(3500, 800, 50),
        "sleep": {"reaction": reaction + rng.normal(0, 5, N), "days": days, "subject": subject},
        "snakes": {"HS": rng.normal(size=(N, 3)), "SVL": table["age"], "Region": table["sex"]},
        "kinship": pd.DataFrame(0.2 + np.eye(len(animals)), animals, animals),
        "museum": landmarks[:9],
        "field": landmarks[9:],
        "coords": outlines(rng, 40, ids).coords,
        "digitising_variances": rng.uniform(1, 2, points),
    }
    variables["prey"] = variables["diet_matrix"] = pd.DataFrame(rng.normal(size=(N, 3)), ids)
    return variables | PARTICULARS.get(page, lambda *_: {})(rng, variables)


def write_text(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)


def _skulls(*_):
    """Three species that differ in shape, and a fossil of each."""
    rng = np.random.default_rng(2)
    ids, species = [f"skull_{number}" for number in range(N)], np.arange(N) % 3
    means = outlines(rng, 12, [0], noise=0).coords + rng.normal(0, 0.03, (3, 12, 2))
    age = rng.uniform(1, 5, N)
    coords = rng.normal(means[species], 0.03) * age[:, None, None] ** 0.3
    pk.write_landmarks(pk.Landmarks(coords, ids), "skulls.tps")
    fossils = pk.Landmarks(rng.normal(means, 0.03), [f"fossil_{number}" for number in range(3)])
    pk.write_landmarks(fossils, "fossils.tps")
    table = {"id": ids, "species": np.array(["a", "b", "c"])[species], "age": age}
    table |= {"sex": np.resize(["F", "M"], N), "mass": rng.lognormal(1 + age / 4, 0.1)}
    pd.DataFrame(table).to_csv("specimens.csv", index=False)
    return {}


def _modular(_, variables):
    """A face and a braincase, each of which has a factor of its own."""
    rng, landmarks = np.random.default_rng(3), variables["landmarks"]
    factors = np.repeat(rng.normal(size=(N, 2)), [5, 7], axis=1)[..., None]
    coords = outlines(rng, 12, landmarks.ids).coords + factors * rng.normal(0, 0.015, (12, 2))
    return {"aligned": pk.gpa(pk.Landmarks(coords, landmarks.ids))}


def _tables(*_):
    rows = ["007;12,5;25.3.2021", "008;14,25;26.3.2021", "009;NA;26.3.2021", "Total;26,75;"]
    write_text("fish.csv", "\n".join(["Lake survey", "tag;length;caught", *rows]))
    return {}


def _files(rng, known):
    write_text("sliders.nts", "1 2 3 0\n1 2 3\n2 3 4\n")
    write_text("links.nts", "1 2 2 0\n1 2\n2 3\n")
    return _skulls()


def _landmarks(rng, known):
    def record(name):
        arcs = [np.column_stack([np.linspace(0, 9, 8), rng.normal(y, 0.1, 8)]) + 5 for y in (2, 4)]
        parts = [5 + np.eye(3, 2) + rng.normal(0, 0.01, (3, 2)), *arcs]
        fixed, first, second = ("".join(f"{x} {y}\n" for x, y in part) for part in parts)
        return f"LM=3\n{fixed}CURVES=2\nPOINTS=8\n{first}POINTS=8\n{second}ID={name}\n"

    write_text("teeth.tps", "".join(map(record, "abcdef")))
    return _skulls()


def _ellipsoid(points):
    from scipy.spatial import ConvexHull

    return pk.Mesh(points, ConvexHull(points).simplices)


def _superimposition(rng, known):
    write_text("sliders.csv", "before,slide,after\n1,2,3\n2,3,4\n")
    sphere = rng.normal(size=(46, 3))
    sphere *= [3, 2, 1] / np.linalg.norm(sphere, axis=1, keepdims=True)
    coords = sphere + rng.normal(0, 0.01, (8, 46, 3))
    landmarks = pk.Landmarks(coords, list("abcdefgh"), surfaces=range(16, 46))
    meshes = dict(zip(landmarks.ids, map(_ellipsoid, coords), strict=True))
    return _skulls() | {"landmarks": landmarks, "meshes": meshes}


def _meshes(rng, known):
    from digitising import outward_ellipsoid

    egg, ids = outward_ellipsoid(600), [f"skull_{number}" for number in range(6)]
    skulls = egg.vertices + 0.03 * np.sin(egg.vertices @ rng.normal(size=(6, 3, 3)))
    for name, vertices in zip(ids, skulls, strict=True):
        pk.write_mesh(pk.Mesh(vertices, egg.faces), f"{name}.ply")
    pk.write_landmarks(pk.Landmarks(skulls[:, rng.permutation(600)[:40]], ids), "markups", "slicer")
    return {"landmarks": pk.read_landmarks("markups")}


def _placing(*_):
    from scans import POINTS, TEMPLATE, Animal

    os.mkdir("scans")
    animals = {f"bone_{number}": Animal(number) for number in range(1, 5)}
    for name, animal in animals.items():
        pk.write_mesh(animal.mesh(800), f"scans/{name}.ply")
    truth = pk.Landmarks([animal.at(POINTS) for animal in animals.values()], animals)
    pk.write_landmarks(truth, "digitised", "slicer")
    pk.write_mesh(TEMPLATE.mesh(800), "template.ply")
    pk.write_landmarks(pk.Landmarks(TEMPLATE.at(POINTS)[None]), "template.mrk.json")
    return {}


def _cleaning(*_):
    """Jaws of which one is mirrored, one lacks a landmark, and two have a digitising error."""
    ids = [f"jaw_{number}" for number in range(N)]
    coords = outlines(np.random.default_rng(3), 12, ids).coords.copy()
    coords[3, :, 0] = 40 - coords[3, :, 0]
    coords[5, 2] = np.nan
    coords[17, [6, 7]] = coords[17, [7, 6]]
    coords[30, 9] += 0.5
    pk.write_landmarks(pk.Landmarks(coords, ids), "jaws.tps")
    return {}


def _with_species(rng, known):
    tree = pk.simulate_tree(8, seed=2)
    animals = np.repeat(known["kinship"].index[:12], 4)
    return {
        "data": known["data"].assign(species=np.repeat(tree.tips, 6), animal=np.array(animals)),
        "tree": tree,
    }


def _phylogenetics(*_):
    """Sixty species, whose shapes depend on size and diet, and evolve fast in one clade."""
    rng = np.random.default_rng(1)
    tree = pk.simulate_tree(60, seed=3).rename(lambda tip: f"sp{tip[1:]}")
    node = min(tree.ancestor_nodes, key=lambda node: abs(len(tree.clade(node)) - 14))
    speeds = np.where(tree.paint({"fast": tree.clade(node)}).node_states, 5, 1)
    drift = tree.with_lengths(tree.lengths * speeds).simulate(24).to_numpy().reshape(60, 12, 2)
    growth, appetite = tree.simulate(2, seed=1).to_numpy().T
    eats_seeds = appetite > np.median(appetite)
    effects = np.outer(growth, rng.normal(size=24)) + np.outer(eats_seeds, rng.normal(size=24))
    coords = (
        outlines(rng, 12, [0], noise=0).coords + 0.03 * drift + 0.01 * effects.reshape(-1, 12, 2)
    )
    coords = rng.normal(coords, 0.005) * np.exp(growth / 4)[:, None, None]
    traits = {
        "species": np.array(tree.tips),
        "diet": np.where(eats_seeds, "seeds", "leaves"),
        "habitat": np.where(np.isin(tree.tips, tree.clade(node)), "cave", "surface"),
    }
    pk.write_tree(tree, "species.nwk")
    pk.write_landmarks(pk.Landmarks(coords, tree.tips), "species.tps")
    pd.DataFrame(traits).to_csv("traits.csv", index=False)
    shapes = pk.gpa(rng.normal(np.repeat(coords, 3, axis=0), 0.01)).coords
    individuals = {name: np.repeat(column, 3) for name, column in traits.items()}
    return {"individuals": individuals | {"sex": np.resize(["F", "M"], 180), "shape": shapes}}


def _leaves(rng, _):
    os.mkdir("leaves")
    ids, species = [f"leaf_{number}" for number in range(20)], np.resize(["a", "b"], 20)
    for name, kind in zip(ids, species, strict=True):
        lobes = [(3, 0.12, 0), *((k, rng.normal(0, 0.03), rng.uniform(0, 7)) for k in (2, 4, 5))]
        leaf = turned(blob(200, 2 + 0.3 * (kind == "b"), lobes), rng.uniform(0, 7))
        image = Image.fromarray(coverage(50 * leaf + 160, (320, 320), 1) == 0)
        image.save(f"leaves/{name}.png")
    image.save("fossil.png")
    pd.DataFrame({"id": ids, "species": species}).to_csv("leaves.csv", index=False)
    return {}


def _three_species(rng, known):
    """Species b differs from a and c, and shape changes with size."""
    table, ring = known["table"], outlines(rng, 12, [0], noise=0).coords - 10
    size, effects = rng.uniform(1, 2, (N, 1, 1)), rng.normal(0, 0.02, (2, 12, 2))
    means = ring + size * effects[0] + np.multiply.outer(table["species"].values == "b", effects[1])
    landmarks = pk.Landmarks(rng.normal(means, 0.03) * size, table["id"])
    data = pk.gpa(landmarks).join(table, on="id")
    return {"data": data, "fit": pk.lm("shape ~ log(size) + species", data)}


def _both_sides(rng, known):
    """Twelve individuals, each side of which was digitised twice."""
    rows, ids = np.arange(N), known["table"]["id"]
    who, side, session = rows // 4, rows // 2, np.array(["first", "second"])[rows % 2]
    coords = outlines(rng, 12, range(12), noise=0).coords[:1] + rng.normal(0, 0.05, (12, 12, 2))
    coords = rng.normal(coords[who] + rng.normal(0, 0.02, (24, 12, 2))[side], 0.01)
    table = {"id": ids, "individual": who, "side": np.array(["left", "right"])[side % 2]}
    table = pd.DataFrame(table | {"specimen": side, "session": session})
    landmarks = pk.Landmarks(coords, ids)
    return {"landmarks": landmarks, "aligned": pk.gpa(landmarks), "table": table}


PARTICULARS = {
    "covariation": _modular,
    "linear-models": _three_species,
    "permutations": _three_species,
    "symmetry": _both_sides,
    "outlines": _leaves,
    **STUDIES,
    "files": _files,
    "tables": _tables,
    **dict.fromkeys(("data", "formulas", "ordination", "saving"), _skulls),
    "landmarks": _landmarks,
    "superimposition": _superimposition,
    "meshes": _meshes,
    "placing": _placing,
    "cleaning": _cleaning,
    "mixed-models": _with_species,
    "phylogenetics": _phylogenetics,
    "shifts": _phylogenetics,
    "differences": _phylogenetics,
    "trees": _phylogenetics,
}
PAGES = {
    *PARTICULARS,
    *("cleaning", "data", "effects", "glm", "linear-models"),
    *("ordination", "permutations", "saving", "symmetry", "trees", "README"),
}
