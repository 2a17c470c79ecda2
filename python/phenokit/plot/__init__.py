"""The style that all figures share, and the primitives that they are drawn with."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
