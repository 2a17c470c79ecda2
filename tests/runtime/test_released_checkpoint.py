"""A file of format 1, written by 0.2.0 for the calls below without `equal_variance`."""

import shutil
from pathlib import Path

import numpy as np
import phenokit as pk
import pytest

WRITTEN = Path(__file__).with_name("written_by_0.2.0.checkpoint")


def questions(**test):
    row = np.arange(24)
    data = {"y": np.sin(np.outer(row, [1.3, 2.9, 4.1])), "x": np.cos(row * 0.7)}
    data |= {"a": (row % 3).astype(str), "b": (row // 12).astype(str)}
    fit = pk.lm("y ~ x + a * b", data)
    fit.anova(2, 9, **test)
    fit.manova(2, 9, **test)
    fit.test_coefficients(["x", "a1"], 0, 9, **test)
    fit.pairwise("a", None, 9, **test)
    fit.trajectories("a", "b", None, 9, **test)
    fit.allometry("x", "a", 9, **test)


def test_it_resumes_under_the_classical_test_alone(tmp_path):
    path = shutil.copy(WRITTEN, tmp_path)
    with pk.options(checkpoint=path):
        questions(equal_variance=True)
    assert Path(path).read_bytes() == WRITTEN.read_bytes()
    with pytest.raises(pk.InputError, match="computed otherwise"), pk.options(checkpoint=path):
        questions()
