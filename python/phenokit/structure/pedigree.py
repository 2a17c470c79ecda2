"""A pedigree, whose relationships need never be held as a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, Indices, match_ids
from phenokit.errors import InputError, listing
from phenokit.result import Result
from phenokit.structure.parentage import read_parentage

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from scipy.sparse import csr_array

MAX_LINES = 40_000
"""Of a relationship matrix."""
BLOCK_ENTRIES = 4_000_000


def relationship_frame(matrix: Floats, ids: Ids | None) -> pd.DataFrame:
    import pandas as pd

    labels = None if ids is None else pd.Index(ids, name="id", tupleize_cols=False)
    frame = pd.DataFrame(
        matrix, labels, None if labels is None else labels.rename(None), copy=False
    )
    frame.attrs["matrix"] = "covariance"
    return frame


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Pedigree(Result):
    """Additive relationships, from each line's parents. It serves wherever a kinship does.

    `gblup` and `cov=` use its sparse inverse, so it may have hundreds of thousands of lines.

    Parameters
    ----------
    table : frame or dict
        One row a line, in any order, with its two parents. An unknown parent is empty or has a
        usual code, such as `0`, `*`, `-9` or `UNK`. Any other parent without a row of its own is a
        founder, and comes last.
    id, sire, dam : str, optional
        The columns, if they have no usual name and are not the only three.
    missing : sequence, optional
        The codes of an unknown parent, in place of the usual ones. An empty cell always is one.

    Attributes
    ----------
    ids : tuple
    parents : ndarray
        The positions of each line's sire and dam, or -1.

    Notes
    -----
    The usual codes of an unknown parent are zeros, negative numbers, signs such as `*` or `--`,
    words such as `UNK`, `NA` or `missing`, and `9999` if it is far above the other ids. Any other
    label that has no row, but is both parents of several lines, is probably such a code too. It is
    an error in a crossed pedigree without unknown parents, and otherwise a selfed founder, with a
    warning.

    Methods that need the matrix A itself, such as `bayesian_gblup`, take up to 40,000 lines.

    References
    ----------
    Henderson, C. R. (1976). A simple method for computing the inverse of a numerator relationship
    matrix used in prediction of breeding values. Biometrics 32, 69-83.

    Colleau, J.-J. (2002). An indirect approach to the extensive calculation of relationship
    coefficients. Genetics Selection Evolution 34, 409-421.

    Examples
    --------
    >>> family = {"id": ["c", "d", "e"], "sire": ["a", "a", "c"], "dam": ["b", "b", "d"]}
    >>> Pedigree(family).inbreeding["e"].item()
    0.25
    """

    ids: Ids
    parents: Indices
    _inbreeding: Floats

    def __init__(
        self,
        table: Any,
        *,
        id: str | None = None,
        sire: str | None = None,
        dam: str | None = None,
        missing: Sequence[Any] | None = None,
    ) -> None:
        if not isinstance(table, Pedigree):
            table = self._of(*read_parentage(table, {"id": id, "sire": sire, "dam": dam}, missing))
        vars(self).update(vars(table))

    @classmethod
    def _of(cls, ids: Ids, parents: Indices) -> Self:
        if len(ids) < 2:
            raise InputError(f"a pedigree must have 2 or more lines, but there are {len(ids)}")
        inbreeding, cycle = _core.inbreeding(parents)
        if cycle:
            names = listing([ids[line] for line in cycle])
            raise InputError(f"the lines {names} are their own ancestors; correct them")
        return cls._with(ids, parents, np.array(inbreeding))

    @classmethod
    def _with(cls, ids: Ids, parents: Indices, inbreeding: Floats) -> Self:
        made = object.__new__(cls)
        Result.__init__(made)
        made.__setstate__({"ids": ids, "parents": parents, "_inbreeding": inbreeding})
        return made

    def _ordered(self, order: Indices) -> Self:
        ids, places = tuple(self.ids[i] for i in order.tolist()), np.append(np.argsort(order), -1)
        return self._with(ids, places[self.parents[order]], self._inbreeding[order])

    def __len__(self) -> int:
        return len(self.ids)

    def _structure(self, scale: float = 1.0) -> _core.Structure:
        return _core.Structure(self.parents, self._inbreeding.tolist(), scale)

    @property
    def inbreeding(self) -> pd.Series:
        """Each line's inbreeding coefficient. Founders count as unrelated and not inbred."""
        import pandas as pd

        index = pd.Index(self.ids, name="id", tupleize_cols=False)
        return pd.Series(self._inbreeding, index, name="inbreeding", copy=True)

    @property
    def inverse(self) -> csr_array:
        """The inverse of the relationship matrix, in the order of `ids`."""
        from scipy.sparse import coo_array

        rows, columns, values = np.array(self._structure().precision()).T
        places = rows.astype(np.int64), columns.astype(np.int64)
        half = coo_array((np.where(rows == columns, values / 2, values), places), (len(self),) * 2)
        return (half + half.T).tocsr()

    def _among(self, lines: Indices) -> Floats:
        core, step = self._structure(), max(1, BLOCK_ENTRIES // len(self))
        matrix = np.empty((len(lines), len(lines)))
        for start in range(0, len(lines), step):
            units = np.equal.outer(np.arange(len(self)), lines[start : start + step]).astype(float)
            columns = core.root_times(core.root_times(units, True), False)
            matrix[:, start : start + step] = columns[lines]
        return (matrix + matrix.T) / 2

    def relationship(self, ids: Sequence[Any] | None = None) -> pd.DataFrame:
        """The matrix A among some lines, or all. Its diagonal is 1 plus the inbreeding."""
        if (count := len(self if ids is None else ids)) > MAX_LINES:
            raise InputError(
                f"a relationship matrix may have {MAX_LINES:,} lines, but this would have "
                f'{count:,}; gblup, and lmm with cov={{"id": pedigree}}, need none'
            )
        if ids is not None:
            lines = match_ids(tuple(ids), self.ids, ("ids", "the pedigree"))
            return relationship_frame(self._among(lines), tuple(self.ids[i] for i in lines))
        matrix = np.zeros((count, count))
        _core.pedigree_relationship(self.parents, matrix)
        return relationship_frame(matrix, self.ids)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the distribution of the inbreeding coefficients."""
        from phenokit.structure.plot import plot_inbreeding

        return plot_inbreeding(self._inbreeding, ax)

    def _heading(self) -> str:
        founders, inbred = (self.parents < 0).all(axis=1).sum(), (self._inbreeding > 0).sum()
        return (
            f"Pedigree of {len(self):,} lines: {founders:,} founders, {inbred:,} inbred; "
            f"mean inbreeding {self._inbreeding.mean():.3g}"
        )


def pedigree_relationship(
    pedigree: Any,
    *,
    id: str | None = None,
    sire: str | None = None,
    dam: str | None = None,
    missing: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """The additive relationship matrix A, whose diagonal is 1 plus the inbreeding coefficient.

    Parameters
    ----------
    pedigree : frame or dict
        One row a line, with its two parents.
    id, sire, dam, missing
        As for `Pedigree`.

    Examples
    --------
    >>> family = {"id": ["c", "d"], "sire": ["a", "a"], "dam": ["b", "b"]}
    >>> pedigree_relationship(family).loc["c"].to_dict()
    {'c': 1.0, 'd': 0.5, 'a': 0.5, 'b': 0.5}
    """
    return Pedigree(pedigree, id=id, sire=sire, dam=dam, missing=missing).relationship()
