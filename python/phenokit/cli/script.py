"""Calls that are made and written down in one step, so that the two cannot differ."""

import os
from dataclasses import dataclass
from typing import Any

import phenokit as pk

WIDTH = 88


@dataclass(frozen=True, repr=False)
class Name:
    """An argument that is the result of an earlier call."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Script:
    """Python statements, with the values that they gave."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {"pk": pk}
        self._lines = ["import phenokit as pk", ""]

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def call(self, name: str, function: str, /, *arguments: Any, **options: Any) -> Name:
        """`name = function(*arguments, **options)`, less the options that are None.

        `function` is `pk.something` or a method of an earlier result. Each argument is a `Name`,
        a path, or has a `repr` that gives it back.
        """
        given = [_plain(value) for value in arguments]
        named = {key: _plain(value) for key, value in options.items() if value is not None}
        owner, *attributes = function.split(".")
        callee = self[owner]
        for attribute in attributes:
            callee = getattr(callee, attribute)
        values = {key: self._value(value) for key, value in named.items()}
        self._values[name] = callee(*map(self._value, given), **values)

        parts = [*map(repr, given), *(f"{key}={value!r}" for key, value in named.items())]
        line = f"{name} = {function}({', '.join(parts)})"
        if len(line) > WIDTH:
            line = "\n".join([f"{name} = {function}(", *(f"    {part}," for part in parts), ")"])
        self._lines.append(line)
        return Name(name)

    def show(self, name: str) -> None:
        """Write down that a result is printed."""
        self._lines.append(f"print({name})")

    def _value(self, argument: Any) -> Any:
        return self[argument.name] if isinstance(argument, Name) else argument


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
