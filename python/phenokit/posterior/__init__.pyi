from .draws import Posterior as Posterior
from .sampling import Sampling as Sampling
from .stored import restore_posterior as restore_posterior
from .stored import store_posterior as store_posterior
