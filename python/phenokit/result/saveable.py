"""The `save` of every fit that predicts or transforms."""

from abc import abstractmethod

from phenokit.result.record import Stored
from phenokit.runtime import PathLike, one_job


class Saveable:
    """A fit that `load` can bring back."""

    @one_job
    def save(self, path: PathLike) -> None:
        """Write the fit to a file, which `phenokit.load` reads in this release and later ones.

        The file is a ZIP of JSON and arrays, without code, and may have any name. The fit is first
        restored from what was written, so one that would not load is refused while you still have
        the data. So is a fit whose arrays you have changed in place. Only then is an existing file
        replaced. `load` lists the data that the file contains.
        """
        from phenokit.result.container import write_fit

        write_fit(path, *self._stored())

    @abstractmethod
    def _stored(self) -> Stored:
        """The specification and the estimates, whose `kind` tells `load` what restores them."""
