"""Landmarks that were placed automatically, with how far to trust them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit.data import Floats
from phenokit.errors import listing
from phenokit.shape import Landmarks, centroid_sizes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Among this many sound specimens, one that needs this many times the usual deformation is noted,
# unless even that is slight.
ENOUGH_TO_COMPARE, UNUSUAL, SLIGHT = 5, 3, 0.15
# A specimen this many times larger or smaller than most may be in other units.
OTHER_UNITS = 8


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Placement(Landmarks):
    """`Landmarks` from `place_landmarks`, each in its own mesh's coordinates.

    A failed specimen has only missing landmarks. Any selection from these is plain `Landmarks`.

    Attributes
    ----------
    doubt : ndarray of shape (n_specimens, n_landmarks)
        The distance expected between each point and its true place, in the mesh's units. It is 0
        for a known landmark, and NaN for a missing one.
    failed : dict
        For the id of each specimen that got no landmarks, the reason.

    References
    ----------
    Lüthi, Gerig, Jud and Vetter (2018). Gaussian process morphable models. IEEE Transactions on
    Pattern Analysis and Machine Intelligence 40: 1860-1873.

    Zhang, Porto, Rolfe, Kocatulum and Maga (2022). Automated landmarking via multiple templates.
    PLoS ONE 17: e0278035.
    """

    doubt: Floats
    failed: dict[str, str]
    _attempts: Floats
    _quality: Mapping[str, Any]

    def __init__(
        self,
        landmarks: Landmarks,
        doubt: Floats,
        attempts: Floats,
        quality: Mapping[str, Any],
        failed: dict[str, str],
        settings: Mapping[str, Any],
    ) -> None:
        own = {"doubt": doubt, "failed": failed, "_attempts": attempts, "_quality": quality}
        self.__setstate__(vars(landmarks) | own | {"settings": settings})

    @property
    def quality(self) -> pd.DataFrame:
        """One row a specimen.

        `doubt` is the mean over its placed points, and `missing` and `known` count landmarks.
        `templates` counts those that fitted, and `mirrored` says whether their mirror images did.
        `covered` is the share of the template's area that lies on the mesh, and `used` the share
        of the mesh's that lies on the template. `deformation` is the template's root mean square
        strain. `problem` is empty unless the specimen failed.
        """
        import pandas as pd

        placed, failed = self.doubt > 0, self.failed
        with np.errstate(invalid="ignore"):
            doubt = np.nansum(self.doubt, axis=1) / placed.sum(axis=1)
        columns = {"doubt": doubt, "missing": np.isnan(self.doubt).sum(axis=1), **self._quality}
        columns["problem"] = [failed.get(name, "") for name in self.ids or ()]
        return pd.DataFrame(columns, pd.Index(self.ids or (), name="id"))

    @property
    def notes(self) -> dict[str, str]:
        """For the id of each specimen that did not fail but deserves a look, the reason."""
        ids, deformation = np.array(self.ids), self._quality["deformation"]
        sound = self._quality["templates"] > 0
        usual = np.median(deformation[sound]) if sound.sum() >= ENOUGH_TO_COMPARE else np.inf
        unusual = ids[sound & (deformation > max(UNUSUAL * usual, SLIGHT))].tolist()
        partial = ids[sound & np.isnan(self.doubt).any(axis=1)].tolist()
        lacks = "it lacks part of the template, so some landmarks are missing"
        differs = f"it differs from the template over {UNUSUAL} times as much as most specimens"
        notes = dict.fromkeys(partial, lacks) | dict.fromkeys(unusual, differs)
        sizes = centroid_sizes(self._attempts[sound])
        if len(sizes) and sizes.all():
            ratios = sizes / np.sort(sizes)[len(sizes) // 2]
            for name, ratio in zip(ids[sound].tolist(), ratios, strict=True):
                if not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
                    notes[name] = f"it is {ratio:.3g} times the usual size; check its units"
        return notes

    def _relative_doubt(self) -> Floats:
        """In percent of the specimen's root mean square radius, so that units do not matter."""
        radii = centroid_sizes(self._attempts) / np.sqrt(self.doubt.shape[1])
        return 100 * self.doubt / np.where(radii > 0, radii, 1)[:, None]

    @property
    def worst_first(self) -> list[str]:
        """The ids: of failed specimens, of those with notes, and then by doubt over size."""
        ids, notes = self.ids or (), self.notes
        doubt = np.ma.masked_invalid(self._relative_doubt()).mean(axis=1).filled(np.inf)
        keys = (-doubt, [name not in notes for name in ids], np.isfinite(doubt))
        return [ids[row] for row in np.lexsort((ids, *keys))]

    def drop_failed(self) -> Landmarks:
        """The specimens that got landmarks."""
        failed = self.failed
        return self[[name not in failed for name in self.ids or ()]]

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw each landmark's doubt in all specimens. `style` goes to matplotlib's `scatter`."""
        from phenokit.surface.plot import plot_doubt

        return plot_doubt(self, ax, style)

    def plot_sheet(self, meshes: Any, specimens: Any = 12) -> Figure:
        """Draw meshes from above, below and the side, with their points coloured by doubt.

        Parameters
        ----------
        meshes : dict of meshes by id, as from `read_meshes`
        specimens : int or list of ids
            A number takes that many from `worst_first`.
        """
        from phenokit.surface.plot import plot_sheet

        return plot_sheet(self, meshes, specimens)

    def _heading(self) -> str:
        count, failed = self.settings["templates"], self.failed
        lines = [f"{super()._heading()}, placed from {count} template{'s' * (count != 1)}"]
        return "\n".join(lines + [f"Failed: {listing(failed)}"] * bool(failed))

    def _summary(self) -> pd.DataFrame:
        return self.quality[["doubt", "missing", "covered", "deformation"]]
