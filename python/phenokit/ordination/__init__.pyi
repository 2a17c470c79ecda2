from .plot import plot_ends as plot_ends
from .principal import centered as centered
from .principal import component_count as component_count
from .result import PRINTED_COMPONENTS as PRINTED_COMPONENTS
from .result import Ordination as Ordination
from .space import Space as Space
from .space import observe as observe
