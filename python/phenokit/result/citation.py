"""What to cite for a result."""

import inspect
import re

_SECTION = re.compile(r"^References\n-+\n(.*?)(?=^\S[^\n]*\n-{3,}$|\Z)", re.MULTILINE | re.DOTALL)
# A work starts after an empty line, or with its first author on the line after a full stop.
_START = re.compile(r"\n\n|(?<=\.)\n(?=[\w' -]+, [A-Z]\.)")


def citation_of(kind: type, version: str) -> str:
    """The works in the References of a class's docstring and its bases', then the software."""
    works = []
    for base in kind.__mro__:
        if base.__module__.startswith("phenokit.") and (
            section := _SECTION.search(inspect.cleandoc(base.__doc__ or ""))
        ):
            works += [" ".join(work.split()) for work in _START.split(section[1].strip())]
    software = f"phenokit {version}: statistics for high-dimensional phenotypes."
    return "\n".join(dict.fromkeys([*works, software]))
