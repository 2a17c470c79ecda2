"""What all samplers share: the settings of a run, and one container for its draws."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
