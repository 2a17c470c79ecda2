"""Classifiers for wide and mixed-type data. Their modules import scikit-learn, which is slow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
