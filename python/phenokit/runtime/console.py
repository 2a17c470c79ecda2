"""Text that standard output can hold, whatever its encoding."""

import sys
import unicodedata

_SPELLINGS = {"²": "2", "×": "x", "±": "+/-", "−": "-", "–": "-", "≤": "<=", "≥": ">=", "→": "->"}


def _spelt(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith(("GREEK SMALL LETTER", "GREEK CAPITAL LETTER")) and name.count(" ") == 3:
        letter = name.split()[-1].replace("LAMDA", "LAMBDA")
        return letter.capitalize() if character.isupper() else letter.lower()
    return _SPELLINGS.get(character) or character.encode("ascii", "backslashreplace").decode()


def printable(text: str) -> str:
    """The text, with each character spelt out or escaped that `print` would fail on.

    On Windows, output that goes to a file or a pipe is in a code page, such as 1252.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(x): _spelt(x) for x in set(text) if not x.encode(encoding, "ignore")}
    return text.translate(lacking)
