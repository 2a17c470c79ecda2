"""Units of length, as files spell them."""

import re
import unicodedata

_PREFIXES = {"nano": "nm", "micro": "um", "milli": "mm", "centi": "cm", "": "m"}
_OTHERS = {"μm": "um", "micron": "um", "microns": "um", "inch": "in", "inches": "in", "in_i": "in"}


def unit_name(spelt: str) -> str:
    """`nm`, `um`, `mm`, `cm`, `m` or `in` for any spelling of these; any other unit as it is."""
    text = unicodedata.normalize("NFKC", spelt).strip(' \t"[],').casefold()
    if metric := re.fullmatch(r"(nano|micro|milli|centi|)met(?:er|re)s?(?: \[\w+)?", text):
        return _PREFIXES[metric[1]]
    return _OTHERS.get(text, text if text in (*_PREFIXES.values(), "in") else spelt.strip())
