"""What the caller says about a landmark file, and the steps that all its readers share."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import InputError, check_choice


@dataclass(frozen=True)
class Request:
    """The options of `read_landmarks`, and the remarks that a reader has for the caller."""

    dims: int | None = None
    missing: float | bool | None = None
    scale: float | bool = True
    id: str | None = None
    landmark: str | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_choice("dims", self.dims, [None, 2, 3])
        number = int | float | np.number
        if self.missing is True or not isinstance(self.missing, number | None):
            raise InputError(f"missing must be a number or False; got {self.missing!r}")
        if self.scale is not False and not (
            isinstance(self.scale, number) and 0 < float(self.scale) < np.inf
        ):
            raise InputError(f"scale must be True, False or a positive number; got {self.scale!r}")

    def blank(self, points: Floats, usual: Collection[float] = ()) -> None:
        """Make NaN the points that hold the caller's code for missing, or else the format's."""
        codes: Any = (
            usual if self.missing is None else [] if self.missing is False else [self.missing]
        )
        for code in codes:
            points[(points == code).all(axis=-1)] = np.nan
