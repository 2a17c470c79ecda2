"""The opening of the validation page, computed from the sections that follow it."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from textwrap import fill

from validation import harness

_TABLE = re.compile(r"^\| Test \| Scenario \| False positives \| Power.*\n.*((?:\n\|.*)+)", re.M)
_RATE = re.compile(r"([\d.]+)%(?: \(([\d.]+)% of [\d,]+\))?( \(assumptions broken\))?")


def _rates(section: str) -> Iterator[tuple[str, float, bool]]:
    """Each test with its scenario, its last measured rate, and whether its assumptions hold."""
    for table in _TABLE.findall(section):
        for row in table.strip().splitlines():
            test, scenario, shown, *_ = row.removeprefix("| ").split(" | ")
            if found := _RATE.match(shown):
                yield f"{test} ({scenario})", float(found[2] or found[1]), not found[3]


def summary(sections: Sequence[str]) -> str:
    found = [rate for section in sections for rate in _rates(section)]
    valid = [(name, rate) for name, rate, holds in found if holds]
    broken = [rate for _, rate, holds in found if not holds]
    limit = 100 * harness.SUSPECT
    high = [f"{name}, {rate}%" for name, rate in valid if rate > limit]
    verdict = f"Above {limit:g}% are: {'; '.join(high)}." if high else f"None is above {limit:g}%."
    paragraphs = [
        "Can you trust a P value or a confidence interval? This appendix answers by simulation, "
        "from data in which the truth is known. The tests check agreement with R's packages.",
        "A valid test at P ≤ 0.05 rejects about 5% of true null hypotheses. The main tables have "
        f"{len(valid):,} combinations of a test and a scenario that meets its assumptions. Their "
        f"median rate is {median(rate for _, rate in valid):.1f}%. {verdict}",
        f'Another {len(broken)} rows are marked "assumptions broken". They show what happens when '
        "a model is wrong for the data, or a classical method is chosen in place of the default, "
        f"and {sum(rate > limit for rate in broken)} of them are above {limit:g}%. Before you rely "
        "on a method, read the rows that are nearest to your own design. Most sections also give "
        "the power, and the coverage of 95% intervals.",
        f"A false-positive rate comes from {harness.NULL_SETS:,} data sets, so chance alone gives "
        f"3.7% to 6.4%. A rate above {limit:g}% is measured again on {harness.CONFIRMING_SETS:,} "
        f"new sets, and shown in parentheses. Power comes from {harness.POWER_SETS} data sets with "
        f"an effect. Each data set has {harness.PERMUTATIONS} permutations, from its own seed.",
        "`make validate` writes this page, and `make validate STUDIES=name` the section of one "
        "module in `validation/`.",
    ]
    return "\n\n".join(["# Validation", *(fill(text, 100) for text in paragraphs)])
