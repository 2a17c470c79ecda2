"""Digitised points, before superimposition."""

from dataclasses import dataclass

from phenokit.data import Floats, Indices


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Coordinates of specimens, with their ids."""

    coords: Floats
    ids: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    sliders: Indices | None = None
    surfaces: Indices | None = None
    links: Indices | None = None
    pairs: Indices | None = None
    size_problem: str | None = None
