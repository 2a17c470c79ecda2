"""Real data and the peers' results, from the `shared` folder beside the repository."""

import json
from functools import cache
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(*parts):
    """A path under `shared`; the test is skipped if that folder is not there."""
    if not SHARED.exists():
        pytest.skip("the shared data are not available")
    return SHARED.joinpath(*parts)


def morphometrics(name):
    return shared("data", "morphometrics", name)


@cache
def cases(topic):
    """The results of each reference case of a topic."""
    text = shared("reference", "morphometrics", f"{topic}.json").read_text("utf-8")
    return {name: case["results"] for name, case in json.loads(text)["cases"].items()}
