"""Whether a mesh is where its landmarks are."""

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError
from phenokit.geometry.mesh import Mesh

# Distances from the mesh, as shares of the landmarks' root-mean-square radius: that of a landmark
# that was digitised on it, and the most for a mean shape that the mesh only resembles.
ON, NEAR = 0.01, 0.1
# A mistake is named if undoing it brings the landmarks this many times closer.
CLOSER = 4
MOST_TESTED = 200
_TURNED = (
    "it is half a turn from them, as Slicer's frames RAS and LPS are from each other; read both "
    "in one frame, with frame='RAS' or frame='LPS'"
)
_MISTAKES: list[tuple[list[float], str]] = [
    ([-1, -1, 1], _TURNED),
    *(
        ([factor] * 3, f"it is {factor:g} times their size; bring both to one unit")
        for ratio in (10, 25.4, 100, 1000)
        for factor in (ratio, 1 / ratio)
    ),
]


def check_placement(mesh: Mesh, landmarks: Floats, remedy: str | None) -> None:
    """Refuse a mesh unless three quarters of the landmarks are near it, or it is a part of theirs.

    `remedy` is for when no common mistake explains the gap. Without one, only such mistakes are
    refused.
    """
    if not len(mesh.faces):
        return
    radius = np.sqrt(landmarks.var(axis=0).sum())
    landmarks = landmarks[:: -(-len(landmarks) // MOST_TESTED)]
    distances = mesh.closest_points(landmarks).distance
    if (gap := np.quantile(distances, 0.75)) <= ON * radius:
        return
    box = np.array([[axis.min(), axis.max()] for axis in mesh.vertices.T]).T
    size = np.linalg.norm(box[1] - box[0])
    for factors, mistake in _MISTAKES:
        if size / 30 < radius * factors[2] < size:
            undone = mesh.closest_points(landmarks * factors).distance / factors[2]
            if np.quantile(undone, 0.75) < min(gap / CLOSER, NEAR * radius):
                raise InputError(f"the mesh is not where its landmarks are: {mistake}")
    if remedy and gap > NEAR * radius and not _is_part(box, landmarks, distances, ON * radius):
        raise InputError(
            f"the mesh is not where its landmarks are: a quarter of them are over {gap:.3g} units "
            f"from it; {remedy}"
        )


def _is_part(box: Floats, landmarks: Floats, distances: Floats, on: float) -> bool:
    """Whether the mesh is one bone, say: the landmarks that fall within its box lie on it."""
    low, high = box[0] - on, box[1] + on
    within = distances[((low <= landmarks) & (landmarks <= high)).all(axis=1)]
    return bool((within <= on).sum() >= max(3, 0.75 * len(within)))
