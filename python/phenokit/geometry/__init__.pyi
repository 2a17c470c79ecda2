from .mesh import Mesh as Mesh
from .mesh import SurfacePoints as SurfacePoints
from .mesh import as_mesh as as_mesh
