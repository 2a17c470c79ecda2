"""python -m validation [SUBJECT ...] rewrites those sections of docs/validation.md, or all."""

import importlib
import os
import pkgutil
import re
import sys
from pathlib import Path

import validation
from validation import harness
from validation.summary import summary

PAGE = Path(__file__).resolve().parents[1] / "docs" / "validation.md"


def main(names: list[str]) -> int:
    found = [m.name for m in pkgutil.iter_modules(validation.__path__) if m.name != "__main__"]
    modules = {name: importlib.import_module(f"validation.{name}") for name in found}
    sections = {name: m.SECTION for name, m in modules.items() if hasattr(m, "SECTION")}
    if not set(names) <= set(sections):
        sys.exit(f"choose from {', '.join(sections)}")
    rendered = {}
    for name in names or sections:
        if (variable := sections[name].needs) and variable not in os.environ:
            print(f"{name} is left as it is; to run it, set {variable}", file=sys.stderr)
        else:
            rendered[name] = harness.render(sections[name])
    old = re.split(r"\n(?=## )", PAGE.read_text("utf-8")) if PAGE.exists() else []
    texts = {text.splitlines()[0].removeprefix("## "): text.strip() for text in old}
    texts |= {sections[name].title: text for name, (text, _) in rendered.items()}
    parts = [texts[section.title] for section in sections.values() if section.title in texts]
    PAGE.write_text("\n\n".join([summary(parts), *parts]) + "\n", "utf-8")
    faults = [fault for _, faults in rendered.values() for fault in faults]
    for fault in faults:
        print(f"exceeds its level: {fault}", file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
