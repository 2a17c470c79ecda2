"""What every result shares: immutability, provenance and printing."""

from __future__ import annotations

import html
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit._core import __version__
from phenokit.result.citation import citation_of
from phenokit.result.export import plain, public_attributes
from phenokit.runtime import one_job, printable

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 60


def read_only(value: Any) -> Any:
    """An array as a view that cannot be written to; anything else as it is."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _format_number(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e10 else f"{value:.5g}"


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """The base of all results.

    A subclass is a `@dataclass(frozen=True, eq=False, repr=False)` with `_heading` and `_summary`.
    Its arrays are read-only, and its public frames and dicts are handed out as copies.
    It can be pickled to send to another process; to keep a fit across releases, use `save`.

    If the output's encoding lacks a character, as redirected output on Windows may, a printed
    result spells it out, as in `chi2` for χ². `python -X utf8` lets every character through.

    Attributes
    ----------
    settings : dict
        The choices that the numbers depend on.
    version : str
        The version of phenokit that computed them.
    """

    settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    version: str = field(default=__version__, kw_only=True)

    def __post_init__(self) -> None:
        self.__setstate__(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: read_only(value) for name, value in state.items()})

    if not TYPE_CHECKING:  # A visible hook would make every misspelt attribute pass the checker.

        def __getattribute__(self, name):
            value = object.__getattribute__(self, name)
            if name.startswith("_"):
                return value
            pandas = sys.modules.get("pandas")
            mutable = (dict, pandas.DataFrame, pandas.Series) if pandas else dict
            return value.copy() if isinstance(value, mutable) else read_only(value)

    @property
    def citation(self) -> str:
        """The works that describe the method, and then the software, one a line."""
        return citation_of(type(self), self.version)

    def to_dict(self) -> dict[str, Any]:
        """Every public attribute, and the class's name as `"type"`, in a form that JSON can hold.

        A frame becomes the arguments of `pandas.DataFrame`, and a series those of `pandas.Series`.
        A missing number becomes None, and an infinite one the text `"Infinity"` or `"-Infinity"`.
        """
        return plain({"type": type(self).__name__} | public_attributes(self))

    @abstractmethod
    def _heading(self) -> str:
        """A line or a few that say what was done."""

    def _summary(self) -> pd.DataFrame | None:
        """The table to print under the heading."""
        return None

    def _pooling_table(self) -> Any:
        """What is pooled over a sample of trees."""
        return getattr(self, "table", None)

    @one_job
    def __repr__(self) -> str:
        table = self._summary()
        if table is None:
            return printable(self._heading())
        text = table.to_string(float_format=_format_number, na_rep="", max_rows=MAX_ROWS)
        return printable("\n".join([self._heading(), "", *map(str.rstrip, text.splitlines())]))

    @one_job
    def _repr_html_(self) -> str:
        heading = html.escape(self._heading()).replace("\n", "<br>")
        table = self._summary()
        body = (
            ""
            if table is None
            else table.to_html(float_format=_format_number, na_rep="", max_rows=MAX_ROWS, border=0)
        )
        # The classes stop a notebook from typesetting dollar signs in the users' names.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{body}</div>'
