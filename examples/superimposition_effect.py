"""Independent landmarks covary after any superimposition, in a pattern that the mean shape sets."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import phenokit as pk

TRIANGLES = {
    "Equilateral": [[-1, 0], [1, 0], [0, 3**0.5]],
    "Flat": [[-1, 0], [1, 0], [0, 0.5]],
    "Tall": [[-0.5, 0], [0.5, 0], [0.4, 2]],
}
REGISTRATIONS = {
    "As simulated": lambda x: x,
    "Centred": lambda x: x - x.mean(axis=1, keepdims=True),
    "Two-point": lambda x: pk.bookstein(x, (0, 1)).coords,
    "Procrustes": lambda x: pk.gpa(x, principal_axes=False).coords,
}
NAMES = ["x0", "y0", "x1", "y1", "x2", "y2"]

rng = np.random.default_rng(0)
figure, rows = plt.subplots(6, 5, figsize=(11, 11), layout="constrained", height_ratios=[2, 3] * 3)
for (name, mean), shapes, matrices in zip(TRIANGLES.items(), rows[::2], rows[1::2], strict=True):
    raw = mean + rng.normal(0, 0.06, (500, 3, 2))
    covariances = []
    for (method, register), ax in zip(REGISTRATIONS.items(), shapes, strict=False):
        coords = register(raw)
        pk.plot_shapes(coords, ax, links=[(0, 1), (1, 2), (2, 0)]).set_title(method)
        covariances.append(np.cov(coords.reshape(len(coords), -1).T))
    # The geometric null predicts the last of these from the mean shape alone.
    covariances.append(pk.geometric_null(coords).expected.to_numpy())
    shapes[-1].set_axis_off()
    matrices[-1].set_title("Geometric null, cP")
    matrices[0].set_ylabel(name)
    for covariance, ax in zip(covariances, matrices, strict=True):
        image = ax.imshow(covariance / covariance.max(), "RdBu_r", vmin=-1, vmax=1)
        ax.set(xticks=range(6), xticklabels=NAMES, yticks=range(6), yticklabels=NAMES)
figure.colorbar(image, ax=rows, shrink=0.4, label="Covariance, relative to the largest variance")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "superimposition_effect.png", dpi=120)
