"""The compact letter display of tests of all pairs."""

from string import ascii_letters
from typing import Any

import numpy as np


def letter_display(count: int, alike: Any) -> list[str]:
    """Letters for each group, such that two share one exactly when their pair is `alike`."""
    linked = np.eye(count, dtype=bool)
    linked[np.triu_indices(count, 1)] = alike
    linked |= linked.T
    covered, sets = np.zeros_like(linked), []
    for a, b in [*np.argwhere(np.triu(linked, 1)).tolist(), *((i, i) for i in range(count))]:
        if not covered[a, b]:
            members, fitting = {a, b}, linked[a] & linked[b]
            for other in range(count):
                if fitting[other]:
                    members.add(other)
                    fitting = fitting & linked[other]
            sets.append(sorted(members))
            covered[np.ix_(sets[-1], sets[-1])] = True
    few = len(sets) <= len(ascii_letters)
    names = ascii_letters if few else [str(number + 1) for number in range(len(sets))]
    marks = list(zip(names, map(set, sorted(sets)), strict=False))
    return [
        ("" if few else " ").join(k for k, members in marks if g in members) for g in range(count)
    ]
