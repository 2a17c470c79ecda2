"""Errors and warnings that name a command's options, in place of Python's arguments."""

import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from phenokit.errors import InputError

# Quoted text and the calls of a formula are the user's own words.
_ARGUMENT = re.compile(
    r"(?<!\w)'[^']*'|\w\([^()]*\)"
    r"|(?<![\w-])(?P<name>[a-z_]+)=(?P<value>\[[^\]]*\]|'[^']*'|\"[^\"]*\"|-?\w+(?:\.\d+)?)?"
)
_RESIDUAL = re.compile(r'residual=pk\.(\w+\((?:"(?:[^"\\]|\\.)*"|\("inf"\)|[^()"])*\))')
_FLAGS = {"scale=False": "--unscaled", "missing=False": "--missing none"}
_FLAGS |= {"normalize=True": "--normalize auto"}
_PHRASES = {
    "confint() still gives a one-sided limit, and anova() a test": "--anova 2 still gives a test",
    "confint() still gives one-sided limits, and anova() a test": "--anova 2 still gives a test",
    " in glmm": "",
    " in gam": " in phenokit gam",
    "glmm with ": "leaving out --reml, with ",
}


def _as_option(residual: re.Match[str]) -> str:
    return f"--residual {shlex.quote(residual[1])}"


def in_options(message: object, options: Mapping[str, str]) -> str:
    """A message with each argument that has an option spelt as that option.

    >>> in_options("give skip=2 or missing=['NA']", {"skip": "--skip", "missing": "--na"})
    "give --skip 2 or --na 'NA'"
    """

    def respelt(match: re.Match[str]) -> str:
        if (option := options.get(match["name"])) is None:
            return match[0]
        value = match["value"] or ""
        if match["name"] == "quotes":
            return option.replace("quotes", "no-quotes") if value == "False" else option
        value = {"[]": "''", "[...]": ""}.get(value, value.strip("[]"))
        return _FLAGS.get(match[0], f"{option} {value}".rstrip())

    text = str(message)
    if "residual" in options:
        text = _RESIDUAL.sub(_as_option, text)
    for phrase, spelling in _PHRASES.items() if "family" in options else ():
        text = re.sub(re.escape(phrase) + r"(?!(?<=\w)\w)", spelling, text)
    return _ARGUMENT.sub(respelt, text)


@contextmanager
def naming_options(options: Mapping[str, str]) -> Iterator[None]:
    """Respell the errors and warnings of a block."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except InputError as error:
        raise InputError(in_options(error, options)) from None
    for warning in caught:
        warnings.warn(in_options(warning.message, options), warning.category, stacklevel=3)
