"""One module for each subject, with its `METHODS`. Its docstring opens with its title."""

import pkgutil
from importlib import import_module

from benches.method import Method


def methods_by_subject() -> dict[str, list[Method]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: import_module(f"{__name__}.{name}").METHODS for name in names}


def title(subject: str) -> str:
    return import_module(f"{__name__}.{subject}").__doc__.partition(".")[0]
