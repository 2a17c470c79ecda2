from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Indices = NDArray[np.int64]

__version__: str

# linalg

def matmul(a: _Floats, b: _Floats) -> _Floats: ...
def symmetric_eigen(a: _Floats) -> tuple[_Floats, _Floats]: ...

# io

def parse_tps(text: str) -> dict[str, Any]: ...
def parse_stream(
    text: str, first_line: int, label_before: int | None = None, label_after: int | None = None
) -> tuple[_Floats, list[str]]: ...
def parse_column(cells: str) -> tuple[_Floats, bool] | None: ...

# shape

_Fit = tuple[_Floats, _Floats, _Floats, int, bool, list[int]]

def gpa(
    coords: _Floats, principal_axes: bool, project: bool, follow_first: bool, max_iterations: int
) -> _Fit: ...
def align_to(coords: _Floats, reference: _Floats, project: bool) -> _Fit: ...
def warp(points: _Floats, reference: _Floats, target: _Floats) -> _Floats: ...
def bending_energy_matrix(reference: _Floats) -> _Floats: ...

# resample

# whiten

# rrpp

# tree

# phylo

# ordination

def center(data: _Floats) -> tuple[_Floats, _Floats]: ...
def principal_axes(data: _Floats) -> tuple[_Floats, _Floats, _Floats]: ...
def leading_signs(axes: _Floats) -> _Floats: ...
def group_axes(
    data: _Floats, groups: list[int], mahalanobis: bool
) -> tuple[_Floats, _Floats, _Floats, _Floats]: ...

# covariation
