import re
import runpy
from pathlib import Path

import numpy as np
import phenokit as pk
import pytest
from phenokit.cli import main
from regression_cases import counts

RNG = np.random.default_rng(5)
DATA = counts(n=400)
MEAN = np.exp(1.5 + 0.7 * DATA.x.to_numpy())


@pytest.mark.parametrize(
    ("family", "y", "verdict"),
    [
        ("poisson", RNG.poisson(MEAN), "^No check finds fault"),
        (
            "poisson",
            RNG.negative_binomial(2, 2 / (2 + MEAN)),
            'overdispersed.*try family="negative_binomial"',
        ),
        ("poisson", RNG.negative_binomial(MEAN / 3, 0.25), 'overdispersed.*try family="nbinom1"'),
        ("quasipoisson", RNG.negative_binomial(MEAN / 3, 0.25), "^No check finds fault"),
        ("poisson", RNG.poisson(MEAN) * (RNG.random(400) > 0.3), 'zeros.*try zero_inflation="~ 1"'),
        (
            "poisson",
            RNG.binomial(np.ceil(1.5 * MEAN).astype(int), MEAN / np.ceil(1.5 * MEAN)),
            "underdispersed.*com_poisson",
        ),
        ("poisson", RNG.poisson(np.exp(2 - 0.5 * DATA.x**2)), r"curve with x.*poly\(x, 2\)"),
        ("poisson", RNG.poisson(MEAN) + 40 * (DATA.index == 17), "^Row 17 lies further out"),
        ("gaussian", RNG.normal(DATA.x, np.exp(DATA.x / 2)), 'grows with x: try dispersion="~ x"'),
        ("gaussian", RNG.gamma(2, MEAN), 'family="gamma" with link="log"'),
        ("gamma", RNG.gamma(2, MEAN), "^No check finds fault"),
        ("binomial", RNG.random(400) < MEAN / (3 + MEAN), "^No check finds fault"),
    ],
)
def test_the_verdict_names_the_fault_and_the_remedy(family, y, verdict):
    diagnosis = pk.glm("y ~ x", DATA.assign(y=y), family).diagnose()
    assert re.search(verdict, diagnosis.verdict), diagnosis
    assert str(diagnosis).endswith(diagnosis.verdict)


def test_overdispersed_proportions():
    data = DATA.assign(
        k=np.random.default_rng(1).binomial(20, np.random.default_rng(2).beta(2, 3, 400))
    )
    formula = "cbind(k, 20 - k) ~ x"
    assert "beta_binomial" in pk.glm(formula, data, "binomial").diagnose().verdict
    assert pk.glm(formula, data, "beta_binomial").diagnose().ok
    assert pk.glm(formula, data, "quasibinomial").diagnose().ok


def test_the_plots_show_the_residuals():
    diagnosis = pk.glm("y ~ x + g", DATA, "poisson").diagnose()
    qq, _, leverage, variance = diagnosis.figure().axes
    np.testing.assert_allclose(
        qq.collections[-1].get_offsets()[:, 1], diagnosis.residuals["quantile"]
    )
    assert leverage.collections[0].get_offsets()[:, 0].sum() == pytest.approx(4)
    assert "Negative binomial: quadratic" in variance.get_legend_handles_labels()[1]


def test_the_command(tmp_path, capsys):
    table, saved, figure = (tmp_path / name for name in ("in.csv", "out.csv", "fit.png"))
    counts(theta=2).to_csv(table, index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["glm", str(table), "--formula", "y ~ x + g", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    status, printed, _ = run("--family", "poisson")
    assert (status, "overdispersed" in printed) == (0, True)
    assert run("--family", "nbinom2", "-o", saved, "--figure", figure)[0] == 0
    expected = pk.glm("y ~ x + g", counts(theta=2), "nbinom2").coef
    np.testing.assert_allclose(pk.read_table(saved)[expected.columns], expected, 1e-9)
    assert figure.read_bytes().startswith(b"\x89PNG")
    status, _, error = run("--family", "gamma")
    assert (status, error.count("\n"), "is zero in" in error) == (1, 1, True)


def test_the_example(tmp_path, monkeypatch, capsys):
    example = Path(__file__).resolve().parents[2] / "examples" / "overdispersion.py"
    monkeypatch.setattr("sys.argv", [str(example), str(tmp_path / "tour.pdf")])
    runpy.run_path(str(example))
    printed = capsys.readouterr().out
    assert "overdispersed" in printed
    assert "No check finds fault with the negative binomial" in printed


@pytest.mark.parametrize("seed", [0, 1])
def test_random_numbers_are_not_those_that_the_data_were_simulated_with(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=500)
    fit = pk.glm("y ~ x", {"x": x, "y": rng.random(500) < 0.3 + 0.3 * x}, "binomial")
    assert abs(np.corrcoef(x, fit.diagnose(seed=seed).residuals["quantile"])[0, 1]) < 0.15

    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=500), np.arange(500) // 5
    y = x + rng.normal(size=100)[g] + rng.normal(size=500)
    fit = pk.lmm("y ~ x + (1 | g)", {"x": x, "y": y, "g": g})
    assert np.polyfit(x, fit.simulate(seed=seed)[0], 1)[0] == pytest.approx(1, abs=0.25)
    assert fit.diagnose(seed=seed).ok


@pytest.mark.parametrize("family", [None, "gaussian", "poisson"])
def test_the_seed_does_not_decide_the_uniformity_of_a_mixed_model(family):
    rng, g, p = np.random.default_rng(1), np.arange(200) % 20, []
    for seed in [0] * 10 + list(range(1, 11)):
        mean = 1 + rng.normal(0, 0.5, 20)[g]
        data = {"g": g, "y": rng.poisson(np.exp(mean)) if family == "poisson" else rng.normal(mean)}
        fit = pk.glmm("y ~ (1 | g)", data, family) if family else pk.lmm("y ~ (1 | g)", data)
        p.append(fit.diagnose(seed=seed).table.loc["uniformity", "p"])
    assert min(p) > 0.02


def test_the_command_fits_by_reml(tmp_path, capsys):
    table, saved, formula = tmp_path / "in.csv", tmp_path / "out.csv", "z ~ x + (1 | site)"
    data = DATA.assign(site=np.arange(400) % 8, z=lambda d: d.z + d.site / 4)
    data.to_csv(table, index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["glm", str(table), "-f", formula, "--reml", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    assert run("-o", saved, "--figure", tmp_path / "fit.png")[0] == 0
    expected = pk.lmm(formula, data).coef
    np.testing.assert_allclose(pk.read_table(saved)[expected.columns], expected, 1e-6)
    assert "df_error" in run("--anova", 2, "--format", "json")[1]
    assert '"df"' in run("--format", "json")[1]
    assert "--reml is for the Gaussian" in run("--family", "poisson")[2]
