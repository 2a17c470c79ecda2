"""What all samplers share: the settings of a run, and one container for its draws."""

from phenokit.posterior.draws import Posterior
from phenokit.posterior.sampling import Sampling

__all__ = ["Posterior", "Sampling"]
