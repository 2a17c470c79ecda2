"""Each piece of advice, followed as it is written."""

import json
import re
import shlex
import warnings

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from phenokit.cli import main

RNG, N = np.random.default_rng(4), 240
X, SITE = RNG.uniform(-1, 1, N), np.arange(N) % 12
MEAN = np.exp(1.5 + 0.8 * X + RNG.normal(0, 0.15, 12)[SITE])
KEPT = RNG.random(N) > 0.3
CLUMPED = RNG.poisson(RNG.gamma(1.5, MEAN / 1.5))
EVEN = RNG.binomial(12, MEAN / 14)
DATA = pd.DataFrame(
    {
        "depth": X,
        "body mass": X,
        "site": SITE,
        "clumped": CLUMPED,
        "clumped1": CLUMPED + 1,
        "even": EVEN,
        "even1": EVEN + 1,
        "gappy": RNG.poisson(2 * MEAN) * KEPT,
        "amount": RNG.gamma(2, MEAN / 2),
        "fanned": X + RNG.normal(0, np.exp(X)),
        "bent": 3 * X**2 - 1 + RNG.normal(0, 0.3, N),
        "share": RNG.beta(2, 3, N),
        "won": RNG.binomial(1, 0.5, N),
        "steady": RNG.integers(9, 12, N),
        "varied": RNG.binomial(20, RNG.beta(2, 2, N)),
        "w": RNG.uniform(0.5, 2, N),
    }
).assign(catch=lambda d: d.amount * KEPT, cover=lambda d: np.where(KEPT, d.share, d.won))
TERMS = {"glm": "depth", "glmm": "depth + (1 | site)", "gam": "s(depth, k=4)"}
TERMS["lmm"] = TERMS["glmm"]


def attempt(model, response, options, terms=None):
    """The fit, or None, and all that the user is told."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = getattr(pk, model)(f"{response} ~ {terms or TERMS[model]}", DATA, **options)
        except pk.InputError as error:
            return None, str(error)
    return fit, " ".join(str(x.message) for x in caught)


def alternatives(advice, model, options):
    """The function and the arguments of each way to follow some advice."""
    for clause in re.split(r"[;,] or |\. Or |; ", advice):
        if given := dict(re.findall(r'(\w+)="([^"]*)"', clause)):
            dropped = re.findall(r"(?:without|in place of) (\w+)=", clause)
            dropped += ["zero_inflation", "hurdle"] * ("without the model of the zeros" in clause)
            kept = {name: value for name, value in options.items() if name not in dropped}
            function = "glmm" if "glmm with" in clause else model
            yield function, kept | given
            for other in re.findall(r'" or "(\w+)"', clause):
                yield function, kept | {"family": other}


@pytest.mark.parametrize("model", ["glm", "glmm", "gam"])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("clumped", {"family": "truncated_poisson"}),
        ("won", {"family": "truncated_poisson"}),
        ("amount", {"family": "truncated_poisson"}),
        ("catch", {"family": "poisson", "hurdle": "~ 1"}),
        ("catch", {"family": "poisson", "zero_inflation": "~ 1"}),
        ("catch", {"family": "gamma"}),
        ("won", {"family": "gamma", "dispersion": "~ depth"}),
        ("cover", {"family": "beta", "hurdle": "~ 1"}),
        ("clumped", {"family": "binomial", "link": "probit"}),
        ("share", {"family": "binomial"}),
        ("clumped1", {"family": "truncated_poisson", "dispersion": "~ depth"}),
        ("won", {"family": "beta_binomial", "dispersion": "~ depth"}),
        ("clumped", {"family": "quasipoisson", "hurdle": "~ 1"}),
        ("catch", {"family": "tweedie", "hurdle": "~ 1"}),
    ],
)
def test_a_refusal_names_a_model_that_is_accepted(model, response, options):
    fit, told = attempt(model, response, options)
    ways = list(alternatives(told, model, options))
    assert fit is None
    assert ways, told
    for function, followed in ways:
        fit, then = attempt(function, response, followed)
        assert fit, (told, then)


def test_a_refused_binomial_is_told_of_what_its_function_accepts():
    options = {"family": "binomial", "weights": "w"}
    [(_, followed)] = alternatives(attempt("glm", "won", options)[1], "glm", options)
    assert attempt("glm", "won", followed)[0].family == "quasibinomial"
    assert "family=" not in attempt("glmm", "won", options)[1]


@pytest.mark.parametrize("model", ["glm", "glmm"])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("even1", {"family": "truncated_negative_binomial"}),
        ("even", {"family": "truncated_nbinom1", "zero_inflation": "~ 1"}),
        ("even", {"family": "negative_binomial", "dispersion": "~ 1"}),
    ],
)
def test_the_simpler_family_that_a_note_names_fits_as_well(model, response, options):
    fit, told = attempt(model, response, options)
    function, followed = next(alternatives(told, model, options))
    simpler, then = attempt(function, response, followed)
    assert simpler.loglik == pytest.approx(fit.loglik, abs=1e-3)
    assert "family=" not in then


VERDICTS = [
    ("clumped", {"family": "poisson"}),
    ("clumped1", {"family": "truncated_poisson"}),
    ("clumped", {"family": "truncated_poisson", "zero_inflation": "~ 1"}),
    ("gappy", {"family": "poisson"}),
    ("even1", {"family": "truncated_poisson"}),
    ("amount", {}),
    ("fanned", {}),
    ("cbind(varied, 20 - varied)", {"family": "binomial", "link": "probit"}),
]


@pytest.mark.parametrize(
    ("model", "response", "options"),
    [(model, *case) for model in TERMS for case in VERDICTS if model != "lmm" or not case[1]],
)
def test_a_verdict_names_a_better_model(model, response, options):
    fit = attempt(model, response, options)[0]
    verdict = fit.diagnose(simulations=299).verdict
    ways = list(alternatives(verdict, model, options))
    assert ways, verdict
    for function, followed in ways:
        better, told = attempt(function, response, followed)
        assert better, (verdict, told)
        assert not better.aic > fit.aic - 4, verdict
        assert ("truncated" in followed.get("family", "")) == ("truncated" in str(options))


def test_a_mixed_model_is_not_sent_to_a_quasi_likelihood():
    for model in ("glm", "glmm"):
        fit = attempt(model, "cbind(steady, 20 - steady)", {"family": "binomial"})[0]
        assert ("quasi" in fit.diagnose(simulations=299).verdict) == (model == "glm")


@pytest.mark.parametrize("model", ["glm", "lmm"])
@pytest.mark.parametrize("term", ["`body mass`", "I(`body mass`/2)"])
def test_the_terms_in_a_verdict_can_be_pasted(model, term):
    terms = TERMS[model].replace("depth", term)
    verdict = attempt(model, "bent", {}, terms)[0].diagnose().verdict
    power, smooth, old = re.search(r"try (.*) or (.*) in gam in place of (.*),", verdict).groups()
    for function, new in ((model, power), ("gam", smooth)):
        assert attempt(function, "bent", {}, terms.replace(old, new))[0].diagnose().ok


def run(capsys, *words):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, words)))
    return stopped.value.code, "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["glm", "gam"])
@pytest.mark.parametrize(
    ("response", "family"),
    [("gappy", "poisson"), ("fanned", "gaussian"), ("catch", "gamma"), ("even", "nb")],
)
def test_the_command_line_is_advised_in_its_own_options(
    tmp_path, capsys, command, response, family
):
    DATA.to_csv(table := tmp_path / "data.csv", index=False)
    words = [command, table, "-f", f"{response} ~ {TERMS[command]}", "--family", family]
    told = run(capsys, *words)[1]
    assert not re.search(r'\w="', told)
    status, then = run(capsys, *words, *shlex.split(re.findall(r'--[\w-]+ "[^"]*"', told)[-1]))
    assert status == 0
    assert then != told
    assert "warning" not in then


@pytest.mark.parametrize("extra", [[], ["--reml"], ["--anova", "2"]])
def test_the_json_of_a_mixed_model_holds_its_variances(tmp_path, capsys, extra):
    DATA.to_csv(table := tmp_path / "data.csv", index=False)
    formula = "log(amount) ~ depth + (depth | site)"
    run(capsys, "glm", table, "-f", formula, "-o", tmp_path / "fit.json", *extra)
    report = json.loads((tmp_path / "fit.json").read_text())
    fit = attempt("lmm" if "--reml" in extra else "glmm", "log(amount)", {}, formula[13:])[0]
    assert [x["sd"] for x in report["variances"]] == pytest.approx(fit.variances["sd"].tolist())
    correlation = fit.correlations["site"].iloc[0, 1]
    assert report["correlations"]["site"][0]["depth"] == pytest.approx(correlation)
