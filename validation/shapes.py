"""Simulated landmarks, with and without modules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import phenokit as pk
from scipy.linalg import block_diag

REAL = Path(__file__).resolve().parents[2] / "shared" / "data" / "morphometrics"
DISTANCE_TO_MEAN = 0.05
EFFECT_SHARE = 0.4

Noise = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def _apart(shape: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(shape[:, None] - shape, axis=2)
    return distances / distances.max()


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


# Each kind of noise gives a root of the covariance of the coordinates, anew for each data set.


def isotropic(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return np.eye(shape.size)


def unequal(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return np.diag(np.repeat(rng.lognormal(0, 0.6, len(shape)), shape.shape[1]))


def directed(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    turns = np.linalg.qr(rng.normal(size=(*shape.shape, shape.shape[1]))).Q
    return block_diag(*(turns * np.geomspace(1, 3, shape.shape[1]) @ turns.mT))


def stretched(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return np.diag(np.tile(np.geomspace(3, 1, shape.shape[1]), len(shape)))


def _decay(curve: Callable[[np.ndarray], np.ndarray], shape: np.ndarray) -> np.ndarray:
    return np.kron(_root(curve(_apart(shape))), np.eye(shape.shape[1]))


def exponential(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _decay(lambda d: np.exp(-d / 0.3), shape)


def gaussian(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _decay(lambda d: np.exp(-((d / 0.3) ** 2)) + 0.05 * (d == 0), shape)


def spherical(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _decay(lambda d: np.where(d < 0.5, 1 - 3 * d + 4 * d**3, 0), shape)


def unequal_decay(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return unequal(rng, shape) @ directed(rng, shape) @ exponential(rng, shape)


def decay_and_errors(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return np.hstack([gaussian(rng, shape), 0.3 * unequal(rng, shape) @ directed(rng, shape)])


NOISES: dict[Noise, str] = {
    isotropic: "isotropic",
    unequal: "unequal variances",
    directed: "unequal directions",
    stretched: "one direction for all",
    exponential: "exponential decay",
    gaussian: "Gaussian decay",
    spherical: "spherical decay",
    unequal_decay: "decay times unequal directions",
    decay_and_errors: "decay plus unequal directions",
}


@cache
def template(name: str, slides: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The mean shape, and its sliders if they are to slide."""
    if name in ("ellipse", "helix"):
        angles = (np.arange(16) + 0.5) * np.pi / 8
        points = np.column_stack([3 * np.cos(angles), np.sin(angles), angles / 3])
        points = points[:, : 2 + (name == "helix")]
        points -= points.mean(axis=0)
        return points / np.linalg.norm(points), {}
    sliding = {}
    if slides:
        sliding["curves"] = pk.read_sliders(REAL / f"{name}_sliders.csv")
        if (surface := REAL / f"{name}_surface.csv").exists():
            sliding["surfaces"] = np.loadtxt(surface, int, skiprows=1) - 1
    return pk.gpa(pk.read_landmarks(REAL / f"{name}.tps")).mean, sliding


@dataclass(frozen=True)
class Scenario:
    shape: str
    noise: Noise
    n: int = 50
    criterion: str | None = None
    modules: int = 2
    tree: str | None = None

    def __str__(self) -> str:
        slid = {None: "", "procrustes": ", slid by distance"}.get(self.criterion, ", slid")
        several = f", {self.modules} modules" if self.modules > 2 else ""
        tree = f", {self.tree} tree" if self.tree else ""
        return f"{self.shape}, n = {self.n}, {NOISES[self.noise]}{slid}{several}{tree}"

    @property
    def labels(self) -> np.ndarray:
        """Equal stretches along the first axis."""
        along = template(self.shape, False)[0][:, 0]
        return np.argsort(np.argsort(along)) * self.modules // len(along)

    def sample(
        self, rng: np.random.Generator, effect: str | None = None
    ) -> tuple[pk.Alignment, pk.Tree | None]:
        """With an `effect`, a factor moves each module ("modular") or the whole ("integrated")."""
        shape, sliding = template(self.shape, bool(self.criterion))
        root = self.noise(rng, shape)
        if effect:
            parts = np.eye(self.modules)[self.labels] if effect == "modular" else np.ones((1, 1))
            loadings = rng.normal(size=(*shape.shape, 1)) * parts[:, None]
            loadings *= np.linalg.norm(root) / np.linalg.norm(loadings)
            share = np.sqrt(EFFECT_SHARE / (1 - EFFECT_SHARE))
            root = np.hstack([root, share * loadings.reshape(shape.size, -1)])
        # Sliders must not change places.
        spread = DISTANCE_TO_MEAN / (2 if sliding else 1) / np.linalg.norm(root)
        normals, tree = rng.normal(size=(self.n, root.shape[1])), None
        if self.tree:
            tree = pk.simulate_tree(self.n, self.tree, seed=int(rng.integers(2**31)))
            normals = np.linalg.cholesky(tree.covariance()) @ normals
        coords = shape + spread * (normals @ root.T).reshape(self.n, *shape.shape)
        landmarks = pk.Landmarks(coords, tree.tips if tree else None)
        return pk.gpa(landmarks, **sliding, criterion=self.criterion or "bending_energy"), tree
