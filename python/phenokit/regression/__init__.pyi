from .fit import GeneralizedLinearModel as GeneralizedLinearModel
