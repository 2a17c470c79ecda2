import signal
import sys

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    # A run in a shell's background inherits an ignored SIGINT, and tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
