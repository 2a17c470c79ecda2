"""The one reader of matrices among levels, which knows a covariance from a precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from phenokit import _core, linalg
from phenokit.data import (
    SYMMETRY_TOLERANCE,
    Floats,
    Ids,
    Indices,
    as_floats,
    canonical_order,
    check_symmetric,
    check_unique,
    index_ids,
    is_frame,
    is_pandas,
    split_square,
)
from phenokit.errors import InputError, NotPositiveDefiniteError, listing
from phenokit.result import Result
from phenokit.structure.pedigree import Pedigree
from phenokit.tree import Tree

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

SINGLE_ROUNDING = 1e-6
"""The relative rounding that any matrix may have, as if it were held in single precision."""
FLOOR = 1e-7
"""Eigenvalues below this share of the mean variance are raised to it, to invert a covariance."""


class Square(NamedTuple):
    """A symmetric matrix, with its rows in an order set by their ids alone."""

    values: Floats
    ids: Ids | None
    shown: Indices
    """The position here of each of the user's rows."""


def read_square(given: Any, name: str) -> Square:
    """From an array or a frame, which must be finite and symmetric."""
    if is_pandas(given) and given.ndim == 2 and given.index.equals(given.columns):
        values, ids = given.to_numpy(), index_ids(given)
    else:
        values, ids = split_square(given, name)
    # A frame is often stored by columns, which serve as well as the rows.
    stored = as_floats(values.T if values.flags.f_contiguous else values, name)
    if len(stored) < 2:
        raise InputError(f"{name} must have at least 2 rows; got {len(stored)}")
    check_unique(ids or (), name)
    order, matrix = canonical_order(ids, len(stored)), np.empty(stored.shape)
    asymmetry, largest = _core.select_lines(stored, order.tolist(), matrix)
    if not asymmetry <= SYMMETRY_TOLERANCE * largest < np.inf:
        check_symmetric(as_floats(values, name), ids, name)
    return Square(matrix, ids and tuple(ids[i] for i in order.tolist()), np.argsort(order))


def _rounding(matrix: Floats) -> float:
    """How far the rounding of its entries can move an eigenvalue."""
    for decimals in (3, 4, 5):
        if all(np.abs(x - x.round(decimals)).max() < 1e-12 for x in (matrix[0], matrix)):
            return np.sqrt(len(matrix)) * 10.0**-decimals
    return 0.0


def has_factor(matrix: Floats, added: float) -> bool:
    """Whether a matrix is positive definite, with so much added to its diagonal."""
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += added
    try:
        linalg.cholesky(shifted)
    except NotPositiveDefiniteError:
        return False
    return True


def check_semidefinite(
    matrix: Floats, ids: Ids | None, name: str, proof: Callable[[float], Any] = lambda _: False
) -> None:
    """Refuse a covariance with an eigenvalue that is too negative to be rounding.

    `proof(x)` is a caller's quick proof that the entries that it uses are positive definite with
    `x` added to their diagonal. Only if that fails is the matrix factorised.
    """
    if not (np.diag(matrix) > 0).any():
        raise InputError(
            f"{name} is not a covariance, for it has no positive diagonal; pass relationships, "
            "not distances"
        )
    allowed = SINGLE_ROUNDING * np.sqrt(len(matrix)) * np.diag(matrix).max()
    if proof(allowed):
        return
    allowed += _rounding(matrix)
    if proof(allowed) or has_factor(matrix, allowed):
        return
    values, vectors = _core.symmetric_eigen(matrix)
    weights, labels = np.abs(vectors[:, -1]), ids or range(len(values))
    worst = [labels[i] for i in np.argsort(-weights)[:5] if weights[i] > weights.max() / 3]
    raise InputError(
        f"{name} is indefinite, so it is not a covariance: its least eigenvalue is "
        f"{values[-1]:.3g}, too negative to be rounding, and {listing(worst)} weigh most in it. "
        "Check their entries; was it estimated pair by pair? For markers, use genomic_relationship"
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class LabelledMatrix(Result):
    """A symmetric matrix among labelled levels.

    Attributes
    ----------
    levels : tuple
    values : ndarray
    description : str

    References
    ----------
    Rue, H. and Held, L. (2005). Gaussian Markov Random Fields. Chapman and Hall.
    """

    levels: Ids
    values: Floats
    description: str
    _kind: ClassVar[str]

    def __init__(self, matrix: Any) -> None:
        vars(self).update(vars(self._read(matrix, f"the {self._kind}")))

    @classmethod
    def _of(cls, levels: Ids, values: Floats, description: str) -> Self:
        made = object.__new__(cls)
        Result.__init__(made)
        made.__setstate__({"levels": levels, "values": values, "description": description})
        return made

    @classmethod
    def _read(cls, given: Any, name: str) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            raise InputError(f"{name} is text; read a tree with read_tree or Tree.from_newick")
        values, ids, shown = read_square(given, name) if is_frame(given) else (None,) * 3
        if values is None or ids is None:
            raise InputError(
                f"{name} is unlabelled, and levels are matched by label alone; give a tree, or a "
                "frame such as pd.DataFrame(matrix, pd.Index(levels, name='level'), levels)"
            )
        levels = tuple(ids[i] for i in np.asarray(shown).tolist())
        return cls._of(levels, values[shown][:, shown], f"a given {cls._kind}")

    @property
    def matrix(self) -> pd.DataFrame:
        """The matrix as a frame, with the levels as its index and columns."""
        import pandas as pd

        index = pd.Index(self.levels, name="level", tupleize_cols=False)
        frame = pd.DataFrame(self.values, index, index, copy=True)
        frame.attrs["matrix"] = self._kind.split()[0]
        return frame

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the matrix."""
        from phenokit.structure.plot import plot_matrix

        return plot_matrix(self.levels, self.values, self._kind.split()[0], ax)

    def _heading(self) -> str:
        levels = f"{len(self.levels)} levels: {listing(self.levels)}"
        return f"{type(self).__name__}: {self.description} over {levels}"


class Covariance(LabelledMatrix):
    """Marks a labelled matrix as a covariance among levels, as a kinship is.

    The frames from `genomic_relationship`, `pedigree_relationship` and `Tree.covariance` are
    marked already.

    Parameters
    ----------
    matrix : frame
        With the levels as its index and its columns.

    Notes
    -----
    An unmarked frame is a covariance in `cov=`. In `penalties=` of `gam`, it is a precision if
    nothing off its diagonal is positive beyond rounding, and is otherwise refused until it is
    marked.

    Examples
    --------
    >>> import pandas as pd
    >>> Covariance(pd.DataFrame([[1, 0.5], [0.5, 1]], ["a", "b"], ["a", "b"])).levels
    ('a', 'b')
    """

    _kind = "covariance matrix"


class Penalty(LabelledMatrix):
    """Marks a labelled matrix as a precision among levels: the inverse of a covariance.

    `random_walk` and `neighbour_graph` make one too.

    Parameters
    ----------
    matrix : frame
        With the levels as its index and its columns.
    """

    _kind = "precision matrix"


def kind_of(given: Any) -> str | None:
    if isinstance(given, LabelledMatrix):
        return given._kind.split()[0]
    return given.attrs.get("matrix") if is_pandas(given) else None


def as_covariance(given: Any, name: str) -> Any:
    """A frame or an array, from a tree, a pedigree or a matrix. An unmarked one is a covariance."""
    if isinstance(given, Pedigree):
        return given.relationship()
    if isinstance(given, Tree):
        given.check_rooted()
        return given.covariance()
    if kind_of(given) != "precision":
        return given.matrix if isinstance(given, Covariance) else given
    penalty = Penalty._read(given, name)
    if not has_factor(penalty.values, -1e-12 * np.abs(penalty.values).max()):
        raise InputError(
            f"{name} is a precision that has no inverse, as a random walk's has none, so it gives "
            'no covariance; use it in gam, with s(level, bs="mrf") and penalties='
        )
    inverse = linalg.inverse(penalty.values)
    return Covariance._of(penalty.levels, (inverse + inverse.T) / 2, "").matrix


def as_penalty(given: Any, name: str) -> Penalty:
    """A precision, from a marked matrix or from an unmarked one that can only be a precision."""
    given = given.relationship() if isinstance(given, Pedigree) else given
    if (kind := kind_of(given)) == "covariance":
        own = Covariance._read(given, name)
        check_semidefinite(own.values, own.levels, name)
        variances, axes = _core.symmetric_eigen(own.values)
        root = axes / np.sqrt(np.maximum(variances, FLOOR * variances.mean()))
        return Penalty._of(own.levels, linalg.product(root, root.T), "a covariance")
    penalty = Penalty._read(given, name)
    values = penalty.values
    between = values - np.diag(values.diagonal())
    if kind is None and values.diagonal().any() and between.max() > 1e-9 * np.abs(values).max():
        raise InputError(
            f"{name} has positive entries off its diagonal, so it could be a covariance or a "
            "precision; say which, with pk.Covariance(frame) for a kinship or a similarity, or "
            "pk.Penalty(frame) for the inverse of one"
        )
    return penalty
