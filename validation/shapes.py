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


def faint(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _decay(lambda d: 0.1 * np.exp(-((d / 0.3) ** 2)) + (d == 0), shape)


def two_ranges(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _decay(lambda d: np.exp(-((d / 0.05) ** 2)) + 0.2 * np.exp(-d / 0.4), shape)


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
DENSE_NOISES: dict[Noise, str] = {faint: "faint decay", two_ranges: "decay at two ranges"}


def _dense(name: str, count: int, slides: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A dome in 3D on which all but the last 12 points slide, or an open curve in 2D."""
    steps = np.arange(count)
    if name == "dome":
        radii, angles = np.sqrt((steps + 0.5) / count), steps * np.pi * (3 - np.sqrt(5))
        u, v = 2 * radii * np.cos(angles), radii * np.sin(angles)
        points = np.column_stack([u, v, -0.15 * u**2 - 0.4 * v**2])
        sliding = {"surfaces": steps[:-12]}
    else:
        angles = steps * 1.5 * np.pi / count
        points = np.column_stack([2 * np.cos(angles), np.sin(angles)])
        sliding = {"curves": steps[:-2][steps[1:-1] % 20 > 0, None] + np.arange(3)}
    points -= points.mean(axis=0)
    return points / np.linalg.norm(points), sliding if slides else {}


@cache
def template(name: str, slides: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The mean shape, and its sliders if they are to slide."""
    if " of " in name:
        return _dense(name.split()[0], int(name.split()[-1]), slides)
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
    share: float = EFFECT_SHARE

    def __str__(self) -> str:
        slid = {None: "", "procrustes": ", slid by distance"}.get(self.criterion, ", slid")
        several = f", {self.modules} modules" if self.modules > 2 else ""
        tree = f", {self.tree} tree" if self.tree else ""
        noise = (NOISES | DENSE_NOISES)[self.noise]
        return f"{self.shape}, n = {self.n}, {noise}{slid}{several}{tree}"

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
            share = np.sqrt(self.share / (1 - self.share))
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
