from .choosing import representatives as representatives
from .placement import Placement as Placement
from .placing import place as place
