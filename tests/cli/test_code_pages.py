"""On Windows, a pipe or a file gets the ANSI code page, and a character outside it is an error."""

import io
import sys

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from phenokit.cli import main
from phenokit.runtime.console import printable

X = np.linspace(0, 3, 30)
DATA = pd.DataFrame({"x": X, "y": np.sin(X) + np.cos(17 * X) / 5, "sex": ["♀", "♂"] * 15})
every_page = pytest.mark.parametrize("page", ["cp1252", "cp1250", "cp932", "ascii"])


def redirect(monkeypatch, page):
    streams = [io.TextIOWrapper(io.BytesIO(), page, write_through=True) for _ in range(2)]
    monkeypatch.setattr(sys, "stdout", streams[0])
    monkeypatch.setattr(sys, "stderr", streams[1])
    return [stream.buffer for stream in streams]


@every_page
@pytest.mark.parametrize(
    "words", [["glm", "-f", "y ~ sex", "--format", "csv"], ["gam", "-f", "y ~ sex + s(x, k=4)"]]
)
def test_a_command_redirected_writes_what_it_would_to_a_file(tmp_path, monkeypatch, page, words):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    output, _ = redirect(monkeypatch, page)
    for place in ([], ["-o", str(tmp_path / "out")]):
        with pytest.raises(SystemExit, match="0"):
            main([*words, str(tmp_path / "data.csv"), "--no-diagnose", *place])
    assert output.getvalue() == (tmp_path / "out").read_bytes()
    assert "sex♂" in output.getvalue().decode()


def test_an_error_keeps_the_users_text(monkeypatch):
    _, errors = redirect(monkeypatch, "cp1252")
    with pytest.raises(SystemExit, match="1"):
        main(["glm", "żaba♀.csv", "-f", "y ~ x"])
    assert errors.getvalue().decode().startswith("error: żaba♀.csv")


@every_page
def test_a_script_can_print_results(monkeypatch, page):
    output, _ = redirect(monkeypatch, page)
    fit = pk.gam("y ~ sex + s(x, k=4)", DATA)
    print(fit, fit.diagnose(), pk.Dataset({"♂": np.ones((3, 2))}))
    assert ("sex♂" if page == "cp932" else "sex\\u2642") in output.getvalue().decode(page)


@pytest.mark.parametrize(
    ("page", "shown"),
    [("utf-8", "χ² Δλ é"), ("cp1252", "chi² Deltalambda é"), ("cp1250", "chi2 Deltalambda é")],
)
def test_only_what_the_code_page_lacks_is_spelt_out(monkeypatch, page, shown):
    redirect(monkeypatch, page)
    assert printable("χ² Δλ é") == shown
