"""The entries of a saved fit, each checked as it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
P = ParamSpec("P")
Entries = dict[str, Any]
"""What a kind of fit stores: plain values, arrays, frames, and further entries by name."""
Size = int | str | None
"""A length; a name, which stands for one length above 0 throughout a fit; or None for any."""
Stored = tuple[Entries, Callable[["Record"], Any]]
"""A fit's entries, and the function that restores it from them."""


class UnknownEntryError(ValueError):
    """A file holds something whose meaning only a later release can know."""


def provenance(result: Any) -> Entries:
    """The entries that every `Result` has."""
    return {"settings": result.settings, "fitted_by": result.version}


class Record:
    """Entries from a file. A null one is absent, and one that is never read is unknown."""

    def __init__(self, entries: Any, place: str, sizes: dict[str, int] | None = None) -> None:
        if not isinstance(entries, dict):
            raise ValueError(f"{place} must hold named entries")
        self._entries, self._place = entries, place
        self._unread = {name: None for name, value in entries.items() if value is not None}
        self._parts: list[Record] = []
        self.sizes = {} if sizes is None else sizes

    def __contains__(self, name: str) -> bool:
        return self._entries.get(name) is not None

    def require(self, condition: Any, name: str, rule: str) -> None:
        """Refuse the file unless the entry `name` follows a rule, such as "be positive"."""
        if not condition:
            raise ValueError(f"{self._place}/{name} must {rule}")

    def restored(self, restore: Callable[[Record], T]) -> T:
        """What `restore` makes of the entries, all of which it must read."""
        self._unread.pop("kind", None)  # It has chosen `restore`.
        fit = restore(self)
        for place in self.unread():
            raise UnknownEntryError(f"the entry {place}")
        return fit

    def unread(self) -> Iterator[str]:
        yield from (f"{self._place}/{name}" for name in self._unread)
        for part in self._parts:
            yield from part.unread()

    def value(self, name: str, kind: Any = object, rule: str = "have another form") -> Any:
        """An entry as it was stored, which must be an instance of `kind`."""
        self.require(name in self, name, "be present")
        self.require(isinstance(self._entries[name], kind), name, rule)
        self._unread.pop(name, None)
        return self._entries[name]

    def maybe(
        self, read: Callable[Concatenate[str, P], T], name: str, /, *a: P.args, **k: P.kwargs
    ) -> T | None:
        """As `read`, one of this record's methods, but None if the entry is absent."""
        return read(name, *a, **k) if name in self else None

    def optional(self, name: str, restore: Callable[[Record], T]) -> T | None:
        """What a part of this record restores to, or None if it is absent."""
        return restore(self.part(name)) if name in self else None

    def _part(self, entries: Any, name: str) -> Record:
        self._parts.append(Record(entries, f"{self._place}/{name}", self.sizes))
        return self._parts[-1]

    def part(self, name: str) -> Record:
        return self._part(self.value(name), name)

    def parts(self, name: str, length: Size = None) -> list[Record]:
        items = self.value(name, tuple, "be a list")
        self.check_shape(name, (len(items),), (length,))
        return [self._part(item, f"{name}/{i}") for i, item in enumerate(items)]

    def check_shape(self, name: str, shape: tuple[int, ...], wanted: tuple[Size, ...]) -> None:
        self.require(len(shape) == len(wanted), name, f"have {len(wanted)} axes, not {len(shape)}")
        for axis, (found, size) in enumerate(zip(shape, wanted, strict=True)):
            if isinstance(size, str):
                self.require(found, name, "not be empty")
                size = self.sizes.setdefault(size, found)
            rule = f"have length {size} along axis {axis}, not {found}"
            self.require(size in (None, found), name, rule)

    def kind(self, known: Collection[str], name: str = "kind") -> str:
        """A choice to which later releases may add."""
        if (kind := self.text(name)) not in known:
            raise UnknownEntryError(f"{kind!r} as {self._place}/{name}")
        return kind

    def text(self, name: str) -> str:
        return str(self.value(name, str, "be text"))

    def flag(self, name: str) -> bool:
        return bool(self.value(name, bool, "be true or false"))

    def whole(self, name: str, least: int = 0, greatest: int = 2**53) -> int:
        value = self.value(name, int, "be a whole number")
        self.require(least <= value <= greatest, name, f"lie from {least} to {greatest}")
        return int(value)

    def number(self, name: str, least: float = -math.inf) -> float:
        value = float(self.value(name, int | float, "be a number"))
        self.require(math.isfinite(value) and value >= least, name, f"be finite, from {least} up")
        return value

    def labels(self, name: str, length: Size = None) -> tuple[Any, ...]:
        """Ids, levels or names, of any type that can be looked up."""
        labels: tuple[Any, ...] = self.value(name, tuple, "be a list")
        self.check_shape(name, (len(labels),), (length,))
        hash(labels)
        return labels

    def texts(self, name: str, length: Size = None, among: Any = None) -> tuple[str, ...]:
        texts = self.labels(name, length)
        self.require(all(isinstance(x, str) for x in texts), name, "be a list of texts")
        for text in () if among is None else set(texts).difference(among):
            raise UnknownEntryError(f"{text!r} in {self._place}/{name}")
        return texts

    def array(self, name: str, kinds: str, *shape: Size) -> NDArray[Any]:
        """An array whose type is of one of NumPy's `kinds`."""
        array: NDArray[Any] = self.value(name, np.ndarray, "be an array")
        self.require(array.dtype.kind in kinds, name, f"not be of type {array.dtype}")
        self.check_shape(name, array.shape, shape)
        return array

    def floats(
        self, name: str, *shape: Size, finite: bool = True, positive: bool = False
    ) -> NDArray[np.float64]:
        array = self.array(name, "f", *shape).astype(np.float64, copy=False)
        self.require(not finite or np.isfinite(array).all(), name, "be finite")
        self.require(not (positive and (array <= 0).any()), name, "be positive")
        return array

    def indices(
        self, name: str, *shape: Size, below: int | str, least: int = 0, unique: bool = False
    ) -> NDArray[np.int64]:
        """Positions among `below` things."""
        array = self.array(name, "iu", *shape)
        count = self.sizes[below] if isinstance(below, str) else below
        inside = ((least <= array) & (array < count)).all()
        self.require(inside, name, f"lie from {least} to {count - 1}")
        self.require(not unique or len(np.unique(array)) == array.size, name, "not repeat")
        return array.astype(np.int64, copy=False)

    def settings(self, **needed: Any) -> dict[str, Any]:
        """The settings. Those that the fit acts on are `needed`: a type, or a tuple of choices."""
        settings: dict[str, Any] = self.value("settings", dict)
        for name, allowed in needed.items():
            self.require(name in settings, f"settings/{name}", "be present")
            if not isinstance(allowed, tuple):
                self.require(isinstance(settings[name], allowed), f"settings/{name}", "be valid")
            elif settings[name] not in allowed:
                raise UnknownEntryError(f"the setting {name}={settings[name]!r}")
        return settings

    def provenance(self, **needed: Any) -> dict[str, Any]:
        """The arguments that every `Result` takes; `needed` is as in `settings`."""
        return {"settings": self.settings(**needed), "version": self.text("fitted_by")}
