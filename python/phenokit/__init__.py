"""Statistics for high-dimensional phenotypes."""

from importlib import import_module
from typing import TYPE_CHECKING

from phenokit._core import __version__ as __version__

if TYPE_CHECKING:
    from phenokit._public import *  # noqa: F403
else:

    def __getattr__(name):
        # The methods load on first use, which keeps `import phenokit` instant.
        if not name.startswith("_") or name == "__all__":
            public = import_module("phenokit._public")
            if hasattr(public, name):
                return globals().setdefault(name, getattr(public, name))
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'phenokit' has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
