"""python -m validation [SUBJECT ...] rewrites those sections of docs/validation.md, or all."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path

import validation
from validation import harness

PAGE = Path(__file__).resolve().parents[1] / "docs" / "validation.md"
INTRODUCTION = f"""# Validation

`make validate` regenerates this page by simulation; `make validate STUDIES=name` regenerates the
section of one module in `validation/`.

False positives are rejections at P ≤ 0.05 among {harness.NULL_SETS:,} data sets in which the null
hypothesis is true. Chance alone gives 3.7% to 6.4%. A rate above {harness.SUSPECT:.0%} is measured
again on {harness.CONFIRMING_SETS:,} new ones. Power is the same rate among {harness.POWER_SETS}
data sets with an effect. Each data set has {harness.PERMUTATIONS} permutations, from its own seed.
""".strip()


def main(names: list[str]) -> int:
    found = [m.name for m in pkgutil.iter_modules(validation.__path__) if m.name != "__main__"]
    modules = {name: importlib.import_module(f"validation.{name}") for name in found}
    sections = {name: m.SECTION for name, m in modules.items() if hasattr(m, "SECTION")}
    if not set(names) <= set(sections):
        sys.exit(f"choose from {', '.join(sections)}")
    rendered = {name: harness.render(sections[name]) for name in names or sections}
    old = re.split(r"\n(?=## )", PAGE.read_text("utf-8")) if PAGE.exists() else []
    texts = {text.splitlines()[0].removeprefix("## "): text.strip() for text in old}
    texts |= {sections[name].title: text for name, (text, _) in rendered.items()}
    parts = [texts[section.title] for section in sections.values() if section.title in texts]
    PAGE.write_text("\n\n".join([INTRODUCTION, *parts]) + "\n", "utf-8")
    faults = [fault for _, faults in rendered.values() for fault in faults]
    for fault in faults:
        print(f"exceeds its level: {fault}", file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
