from .stored import restore_network as restore_network
from .uncertainty import as_predictions as as_predictions
from .uncertainty import hand_on as hand_on
from .uncertainty import with_posterior as with_posterior
