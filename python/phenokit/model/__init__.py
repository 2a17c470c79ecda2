"""The engine of all regression models: one specification, its solvers and one fitted base."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
