"""The README's picture: a simulated radiation of fishes, in which one clade evolves faster.

python examples/picture.py [FIGURE.png]
"""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import phenokit as pk
from PIL import Image

simulated = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "gallery_data.py"))
species, tree, water = (simulated[name] for name in ("species", "tree", "water"))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.8), dpi=130, layout="constrained")
pk.pca(species, tree).plot(left, color=water, shapes="wireframe")
left.spines[["top", "right"]].set_visible(False)
left.set_title("Shapes of 80 species on their phylogeny")
pk.branch_rates(species, tree).plot(right, layout="fan", labels=False)
right.set_title("The rate of shape evolution on each branch")

# A palette of 256 colours keeps the file small.
figure.canvas.draw()
image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
image.quantize(256).save(sys.argv[1] if len(sys.argv) > 1 else "picture.png", optimize=True)
