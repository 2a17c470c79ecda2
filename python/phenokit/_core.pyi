import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Indices = NDArray[np.int64]

__version__: str

# linalg

def matmul(a: _Floats, b: _Floats) -> _Floats: ...
def symmetric_eigen(a: _Floats) -> tuple[_Floats, _Floats]: ...

# io

# shape

# resample

# whiten

# rrpp

# tree

# phylo

# covariation
