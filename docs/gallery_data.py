"""The simulated data behind the gallery of figures."""

import numpy as np
import pandas as pd
import phenokit as pk
from scipy.spatial import ConvexHull

rng = np.random.default_rng(1)

# A fish from the side, clockwise from the snout, and three smooth ways in which it varies.
x = np.array([0, 1, 2.4, 4.2, 6.4, 8.2, 10, 9.5, 10, 8.2, 6.4, 4.2, 2.4, 1])
y = np.array([0, 0.9, 1.5, 1.8, 1.3, 0.5, 1.4, 0, -1.4, -0.5, -1.2, -1.7, -1.4, -0.7])
outline = [(point, (point + 1) % 14) for point in range(14)]
deep_body = np.column_stack([0 * x, 0.2 * y * (x < 8)])
long_head = np.column_stack([-0.6 * np.exp(-x / 2), -0.25 * np.exp(-x / 2)])
wide_tail = np.column_stack([0.25 * (x == 10), 0.25 * y * (x > 8)])


def fish_with(scores, ids, size=1.0):
    coords = np.column_stack([x, y]) + np.tensordot(scores, [deep_body, long_head, wide_tail], 1)
    coords = rng.normal(coords, 0.03) * np.reshape(size, (-1, 1, 1))
    return pk.gpa(pk.Landmarks(coords, ids, links=outline))


# Ninety individuals from three habitats.
habitat, size = np.repeat(["lake", "marsh", "river"], 30), rng.lognormal(0, 0.25, 90)
means = np.repeat([[0.8, -0.6, 0], [0.2, 1.2, -0.5], [-1, -0.5, 0.6]], 30, axis=0)
scores = rng.normal(means, 0.3) + np.outer(np.log(size), [1.5, 0, 0])
fish = fish_with(scores, [f"fish{number}" for number in range(90)], size)
data = fish.to_dataset().assign(habitat=habitat)
lake, river = (fish[habitat == name] for name in ("lake", "river"))

# Eighty species. A clade moves to reefs, gains deep bodies, and evolves six times as fast.
tree = pk.simulate_tree(80, seed=5)
reef = tree.clade(min(tree.ancestor_nodes, key=lambda node: abs(len(tree.clade(node)) - 20)))
painted = tree.paint({"reef": reef}, background="open water")
evolving = tree.with_lengths(tree.lengths * np.where(painted.node_states, 6, 1))
drift = evolving.simulate(31, seed=2).to_numpy()
on_reef = np.isin(tree.tips, reef)
species = fish_with(0.4 * drift[:, :3] + np.outer(on_reef, [1.5, 0, -0.7]), tree.tips)
species = species.coords + 0.004 * drift[:, 3:].reshape(80, 14, 2)
species = pk.gpa(pk.Landmarks(species, tree.tips, links=outline))
water = painted.tip_states.rename("habitat")
diet = pd.cut(tree.simulate(seed=4)["trait1"], 3, labels=["algae", "plankton", "fish"])

# Population trends of six related species, one of them never surveyed.
relatives = pk.simulate_tree(6, seed=1)
surveys = pk.simulate_trends(relatives, 30, unobserved=["t3"], forecast=4, seed=1)
trends = pk.gam(
    'y ~ s(time) + te(step, species, bs=["mrf", "mrf"], k=[8, 6])',
    surveys,
    penalties={"step": pk.random_walk(range(1, 31)), "species": relatives},
)

# Overdispersed counts.
diameter = rng.uniform(10, 90, 120)
fronds = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + 0.027 * diameter)))
plants = {"diameter": diameter, "fronds": fronds}

# Expression of 200 genes in four kinds of tumour.
tumour = pd.Series(np.repeat(["A", "B", "C", "D"], 20), name="tumour")
genes = pd.DataFrame(rng.normal(size=(80, 200))).add_prefix("gene")
genes.loc[tumour.isin(["A", "C"]), "gene0":"gene4"] += 2.5

# Crop traits: nine that measure three factors, and five that act on each other.
factors = rng.normal(size=(300, 3)) @ [[1, 0, 0.6], [0, 1, 0.4], [0, 0, 0.7]]
model = {
    "plant": ["height", "leaves", "tillers"],
    "season": ["heading", "flowering", "harvest"],
    "grain": ["length", "width", "weight"],
}
names = [name for indicators in model.values() for name in indicators]
traits = pd.DataFrame(rng.normal(factors.repeat(3, axis=1), 0.6), columns=names)
crops = pd.DataFrame(rng.normal(size=(300, 5)), columns=["leaf", "rust", "spike", "grain", "zinc"])
crops["spike"] += 0.7 * crops["leaf"] - 0.6 * crops["rust"]
crops["grain"] += 0.8 * crops["spike"]
crops["zinc"] -= 0.5 * crops["spike"]

# Outlines of leaves from three species, which differ in their width and in their lobes.
kinds = pd.Series(np.repeat(["entire", "lobed", "narrow"], 15), name="species")
angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
forms = rng.normal(np.repeat([[0.7, 0.02], [0.62, 0.13], [0.45, 0.03]], 15, axis=0), [0.04, 0.02])
leaves = []
for width, lobes in forms:
    radius = 1 + lobes * np.cos(7 * angle) + 0.15 * np.exp(12 * (np.cos(angle) - 1))
    across = width * np.sin(angle) * (1 - 0.3 * np.cos(angle))
    leaves.append(radius[:, None] * np.column_stack([np.cos(angle), across]))

# The surface of a braincase with 60 landmarks, and one that is higher at the back.
height, turn = np.linspace(-1, 1, 3000), np.arange(3000) * np.pi * (3 - np.sqrt(5))
ring = np.sqrt(1 - height**2)
ball = np.column_stack([height, ring * np.cos(turn), ring * np.sin(turn)])
faces = ConvexHull(ball).simplices
inward = np.linalg.det(ball[faces]) < 0
faces[inward] = faces[inward, ::-1]
vertices = ball * [1.5, 1, 0.9] * (1 - 0.25 * np.outer(height, [0, 1, 1]))
braincase, flat = pk.Mesh(vertices, faces), vertices[25::50]
bulge = np.exp(-2 * np.square(flat - [-0.5, 0, 1]).sum(axis=1, keepdims=True))
domed = flat * (1 + 0.15 * bulge - 0.08 * np.exp(2 * flat[:, :1] - 3))

# A knobbly bone as a template, and two that are bent.
knobs = np.exp(25 * (ball @ ball[70::151].T - 1)) @ (0.1 + 0.3 * np.sin(np.arange(20) ** 2))
template = pk.Mesh(ball * (1 + knobs[:, None]) * [1.8, 1.1, 0.8], faces)
bent = template.vertices + 0.08 * np.sin(1.5 * template.vertices[:, ::-1])
scans = {"bone_1": pk.Mesh(bent, faces), "bone_2": pk.Mesh(bent * [1, 1.15, 1], faces)}

# A cross of 300 fish with 1,000 linked markers, two of which change their shape.
crossovers = rng.random((2, 300, 5, 200)) < np.append(0.5, np.full(199, 0.02))
counts = (crossovers.cumsum(axis=3) % 2).sum(axis=0).reshape(300, 1000)
markers = pd.DataFrame(counts, [f"fish{number}" for number in range(300)]).add_prefix("m")
chromosome, position = np.divmod(np.arange(1000), 200)
positions = {"marker": markers.columns, "chromosome": chromosome + 1, "position": position + 1}
effects = (counts[:, [290, 730]] - 1) @ [[0.22, 0, 0], [0, 0.18, 0]]
cross = fish_with(rng.normal(effects, 0.3), markers.index)
