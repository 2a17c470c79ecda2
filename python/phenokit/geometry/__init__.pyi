from .mesh import MILLIMETRES as MILLIMETRES
from .mesh import Mesh as Mesh
from .mesh import SurfacePoints as SurfacePoints
from .mesh import as_mesh as as_mesh
from .placement import check_placement as check_placement
from .plot import draw_mesh as draw_mesh
from .plot import surface_layer as surface_layer
