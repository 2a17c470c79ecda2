"""From a folder of scans to a test of shape, with only three specimens digitised by hand."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import phenokit as pk
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

# Simulated bones: an egg with eight knobs, of which the first is taller on the island.
rng = np.random.default_rng(1)
knobs = Rotation.random(8, rng).apply([1, 0, 0])
heights = rng.uniform(0.15, 0.45, 8)
sphere = Rotation.random(2500, rng).apply([1, 0, 0])
faces = ConvexHull(sphere).simplices
faces = np.where(np.linalg.det(sphere[faces])[:, None] < 0, faces[:, ::-1], faces)
sites = {f"{site}_{i}": site for site in ("island", "mainland") for i in range(8)}
scratch = tempfile.TemporaryDirectory()
folder, tips = Path(scratch.name), {}
for name, site in sites.items():
    own = rng.normal(heights, 0.02) + 0.2 * (site == "island") * (np.arange(8) == 0)
    points = np.vstack([knobs, sphere])
    points *= (1 + np.exp(20 * (points @ knobs.T - 1)) @ own)[:, None] * rng.normal([9, 6, 4], 0.1)
    points = Rotation.random(None, rng).apply(points) + rng.normal(0, 50, 3)
    tips[name] = points[:8]
    pk.write_mesh(pk.Mesh(points[8:], faces), folder / f"{name}.ply")

# 1. Choose the specimens to digitise. Their landmarks would come from pk.read_landmarks.
meshes = pk.read_meshes(folder)
chosen = pk.choose_templates(meshes, 3)
digitised = pk.Landmarks([tips[name] for name in chosen], chosen)
templates = {name: meshes[name] for name in chosen}

# 2. Spread semilandmarks over the first template, and carry them to the others.
first = pk.spread_points(templates[chosen[0]], 100, digitised[0])
points = pk.place_landmarks(templates, templates[chosen[0]], first, known=digitised)

# 3. Place all points on all scans, and look at the worst.
placed = pk.place_landmarks(meshes, templates, points)
print(placed)
placed.plot_sheet(meshes, 6).savefig(sys.argv[1] if len(sys.argv) > 1 else "scans.png", dpi=120)

# 4. Slide, superimpose and test.
aligned = pk.gpa(placed.drop_failed(), meshes=meshes)
data = aligned.join({"id": list(sites), "site": list(sites.values())})
print(pk.lm("shape ~ site", data).anova())
scratch.cleanup()
