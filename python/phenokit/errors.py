"""Errors and warnings, and the wording that they share."""

import difflib
import inspect
import math
import operator
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """The input cannot be analysed. The message names the place and the remedy.

    Notes
    -----
    These hopeless requests are refused before the work starts. A small model of the first three
    kinds is fitted, and the fit says what is wrong with it.

    - More terms than rows, as from thirteen crossed factors on 500 rows.
    - No residual degrees of freedom, as from an id in an interaction. The saturated model of a
      complete contingency table is allowed.
    - Twice as many coefficients as rows, where the estimable ones use up 70% of the rows. A nested
      factor counts only for its occupied cells.
    - Smooths with over 1,000 coefficients and over twice as many as rows. Random effects and fields
      do not count.
    - Over 500,000 pairs of groups in a permutation test, or 100,000 in `contrasts`.
    - A formula of over 1,000,000 characters, 30 levels of nesting or 10,000 terms; or a design for
      `lm` of over 20,000 columns or 10⁹ entries.

    A request that cannot fit in memory raises an error that is both this and a `MemoryError`. The
    limit is the least of the machine's memory, its control group's and that of `ulimit -v`. If
    memory runs out later, the error is a plain `MemoryError`. The call's memory is then freed,
    except after a failed allocation inside the core's threads, when it stays taken until Python
    ends. After Ctrl-C, one thread may finish a large factorisation in the background.
    """


class SpecimenError(InputError):
    """The core refused one specimen, which it knows by position alone."""

    def __str__(self) -> str:
        return f"specimen {self.args[0]}: {self.args[1]}"


class NotPositiveDefiniteError(InputError):
    """A matrix has no Cholesky factor; the argument is the row at which that showed."""

    def __str__(self) -> str:
        return f"the matrix is not positive definite, from row {self.args[0]} on"


class SingularMatrixError(InputError):
    """A square matrix has no inverse."""

    def __str__(self) -> str:
        return "a matrix is singular; remove variables that are constant or sums of others"


class TooLargeError(InputError, MemoryError):
    """A request was refused, before any work, for the memory that it would take."""


class CheckpointError(InputError):
    """A checkpoint cannot serve this run."""


class DataWarning(UserWarning):
    """The analysis went ahead, but something in the data deserves a look."""


class ConvergenceWarning(DataWarning):
    """An iterative fit stopped before it met its tolerance."""


_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep `warn` silent on this thread, in work that repeats what has been warned of."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn, pointing at the caller's own line."""
    if _QUIET.get():
        return
    package = os.path.dirname(__file__) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Collection[Any], limit: int = 8) -> str:
    """Name the first few items, and count the rest.

    >>> listing(["a", "b", 3], limit=2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(repr(str(x)) if isinstance(x, str) else str(x) for x in islice(items, limit))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def nearest(name: object, candidates: Iterable[object]) -> str | None:
    """The candidate that `name` most likely misspells, if any is close."""
    folded = {str(candidate).casefold(): str(candidate) for candidate in candidates}
    matches = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def unknown(kind: str, name: object, candidates: Collection[Any]) -> InputError:
    """The error for a name that is not among `candidates`."""
    guess = nearest(name, candidates)
    hint = f"did you mean {guess!r}?" if guess else f"choose from {listing(candidates, 20)}"
    return InputError(f"there is no {kind} {name!r}; {hint}")


def check_choice(argument: str, value: object, choices: Collection[Any]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if value not in tuple(choices):
        raise InputError(f"{argument} must be one of {listing(choices, 20)}; got {value!r}")


@contextmanager
def naming_specimens(ids: Sequence[Any] | None) -> Iterator[None]:
    """Add the specimen's id to an error from the core."""
    try:
        yield
    except SpecimenError as error:
        if ids is None:
            raise
        position, problem = error.args
        raise InputError(f"specimen {ids[position]!r} (position {position}): {problem}") from None


def whole_number(argument: str, value: Any, least: int, greatest: int) -> int:
    """Refuse a setting that is not a whole number within these bounds."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= operator.index(value) <= greatest):
        raise InputError(
            f"{argument} must be a whole number from {least} to {greatest:,}; got {value!r}"
        )
    return operator.index(value)


def number_within(argument: str, value: Any, low: float, high: float = math.inf) -> float:
    """Refuse a setting that is not strictly between these bounds."""
    if not (isinstance(value, Real) and low < float(value) < high):
        bounds = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{argument} must be a number {bounds}; got {value!r}")
    return float(value)


def number_from(argument: str, value: Any, least: float, greatest: float) -> float:
    """Refuse a setting that is not a number within these bounds, or at one."""
    if not (isinstance(value, Real) and least <= float(value) <= greatest):
        raise InputError(
            f"{argument} must be a number from {least:g} to {greatest:g}; got {value!r}"
        )
    return float(value)


def check_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, 2**64 - 1)
