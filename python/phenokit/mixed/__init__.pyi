from .problem import Estimate as Estimate
from .problem import Problem as Problem
from .problem import check_estimate as check_estimate
from .single import MixedModel as MixedModel
from .stored import restore_generalized_mixed_model as restore_generalized_mixed_model
from .stored import restore_mixed_model as restore_mixed_model
