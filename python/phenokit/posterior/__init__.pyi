from .draws import Posterior as Posterior
from .sampling import Sampling as Sampling
