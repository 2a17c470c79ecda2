"""Ordinations: a few axes that summarise many variables, and the way back to shapes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
