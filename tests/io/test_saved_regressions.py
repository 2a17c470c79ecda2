"""A saved regression comes back as it was, whatever its options, and searches for nothing."""

import dataclasses
import json
import re
import typing
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_array_equal
from phenokit import _core
from phenokit.additive import layout, margins, smooths
from phenokit.family.definition import FAMILIES
from phenokit.model import Solution, Specification, grouping, stored
from public_methods import Study
from saved_fits import REGRESSIONS, regression_answers, regression_table

pytestmark = [
    pytest.mark.filterwarnings("ignore::phenokit.DataWarning"),
    pytest.mark.filterwarnings("ignore::phenokit.ConvergenceWarning"),
]

S = Study()
TABLE = regression_table(S)
GAPPY = TABLE.assign(y=TABLE["y"].mask(TABLE["x"] < 0.3), t0=TABLE["t0"].mask(TABLE["x"] > 1.8))
CLADE = pk.simulate_tree(8, seed=3)
CLADE_TABLE = TABLE.assign(species=np.resize(CLADE.tips[:7], S.n))
WALK = pk.random_walk(range(14))
RESPONSES = {
    "real": "y",
    "positive": "exp(y)",
    "non-negative": "count",
    "count": "count",
    "categories": "count",
    "trials": "cbind(count, 30 - count)",
    "open unit": "I((count + 1) / 32)",
    "unit": "I(count / 30)",
}


def _of_family(name):
    support = pk.family.as_family(name).traits.support
    return lambda: pk.glm(f"{RESPONSES[support]} ~ x + group", TABLE, name)


def _gam(terms, table=TABLE, **options):
    return lambda: pk.gam(f"y ~ {terms}", table, **options)


def _shapes(**options):
    return pk.lmm("shape ~ group + (1 | site)", S.data, **options)


def _distances():
    values = TABLE[["t0", "t1", "t2"]].to_numpy()
    matrix = pd.DataFrame(np.abs(values[:, None] - values).sum(axis=2), S.ids, S.ids)
    columns = GAPPY.set_index("id")
    return pk.lmm("d ~ t0 + (1 | site)", {"d": matrix, **columns[["t0", "site"]]})


FITS = {name: _of_family(name) for name in FAMILIES} | {
    "truncated": lambda: pk.glm("I(count + 1) ~ x", TABLE, "truncated_poisson", "sqrt"),
    "hurdle": lambda: pk.glm("count ~ x", TABLE, "gamma", hurdle="~ scale(t0)"),
    "linear dispersion": lambda: pk.glm("y ~ x", TABLE, dispersion="x", dispersion_link="identity"),
    "quasi dispersion": lambda: pk.glm("count ~ x", TABLE, "quasipoisson", dispersion="~ group"),
    "labels": lambda: pk.glm("session ~ ns(x, 2)", TABLE, "binomial", "probit"),
    "declared labels": lambda: pk.glm("C(session) ~ x", TABLE, "binomial"),
    "separated": lambda: pk.glm("I(x > 1) ~ x", TABLE, "binomial"),
    "aliased": lambda: pk.glm("y ~ x + I(2 * x) + group", TABLE, weights=np.arange(S.n) % 3),
    "exact": lambda: pk.glm("I(2 * x + 1e9) ~ I(x + 2000)", TABLE),
    "dropped": lambda: pk.glm("y ~ poly(x, 2)", GAPPY, dispersion="~ center(t0)"),
    "dot": lambda: pk.glm("y ~ . - t1", TABLE[["t1", "x", "group", "y"]], dispersion="~ ."),
    "lmm dropped": lambda: pk.lmm("y ~ bs(x, 4) + offset(t1) + (scale(t0) || site)", GAPPY, False),
    "lmm aliased": lambda: pk.lmm("y ~ x + I(2 * x) + (1 | group/site)", TABLE, method="em"),
    "lmm held lambda": lambda: pk.lmm("y ~ x + (1 | id)", TABLE, tree=S.tree, transform="lambda"),
    "lmm precision": lambda: pk.lmm(
        "y ~ x + (1 | year)", TABLE, cov=pk.Penalty(WALK.matrix + np.eye(14))
    ),
    "lmm two covariances": lambda: pk.lmm(
        "y ~ x + (1 | id) + (x | species)",
        CLADE_TABLE,
        cov={"id": S.kinship, "species": CLADE},
        transform=("kappa", 0.5),
    ),
    **{x: lambda x=x: _shapes(estimator=x) for x in ("pooled", "separate", "surrogate")},
    "components": lambda: _shapes(estimator="components", components=2),
    "one variable": lambda: _shapes().variable(3),
    "distances": _distances,
    "many on a tree": lambda: pk.lmm(
        "t0 + t1 ~ x + (1 | species)", CLADE_TABLE, tree=CLADE, transform="ou"
    ),
    "glmm gaussian": lambda: pk.glmm("y ~ x + (x | site)", GAPPY, dispersion="~ t0"),
    "glmm kinship": lambda: pk.glmm("count ~ x + (1 | id)", TABLE, "poisson", cov=S.kinship),
    **{x: _gam(f's(x, bs="{x}", k=6)') for x in ("tp", "ts", "cr", "cc", "ps", "cp", "gp")},
    **{x: _gam(f's(x, site, bs="{x}", k=4)') for x in ("fs", "sz")},
    **{x: _gam(f"{x}(x, t0, k=4)", method="ML") for x in ("te", "ti", "t2")},
    "surface": _gam(
        "s(x, scale(t0), k=8) + s(t1, k=4, fx=True) + s(t2, k=4, sp=[2, -1])", select=True
    ),
    "by": _gam("group + s(x, by=group, k=4) + s(t0, by=t1, k=4)", GAPPY),
    "by ordered": _gam("s(x, k=4) + s(x, by=ordered(group), k=4)"),
    "knots": _gam('s(x, bs="cc", k=5) + s(t0, bs="gp", k=4)', knots={"x": (0, 2), "t0": range(5)}),
    "random slope": _gam('I(2 * x) + x + s(x, site, bs="re")'),
    "walk": _gam('s(year, bs="mrf")', penalties={"year": WALK}),
    "reduced kinship": _gam('s(id, bs="mrf", k=6)', penalties={"id": S.kinship}),
    "small tree": _gam('s(species, bs="mrf")', CLADE_TABLE, tree=CLADE),
    "forest": _gam('s(id, bs="mrf") + ti(x, id, bs=["cr", "mrf"], k=[3, "full"])', tree=S.tree),
    "forest of groups": _gam('s(x, animal, bs="fs", k=3)'),
    "random alone": _gam("x + (1 | species)", CLADE_TABLE, tree=CLADE, transform="ou"),
    "parametric": _gam("x + group"),
    "gam dispersion": _gam("s(x, k=5)", dispersion="~ t0", weights="x"),
    "gam zeros": lambda: pk.gam("count ~ s(x, k=4)", TABLE, "poisson", zero_inflation=True),
    "gam quasi": lambda: pk.gam("count ~ s(x, k=4)", TABLE, "quasipoisson"),
    "gam tweedie": lambda: pk.gam("count ~ s(x, k=4)", TABLE, "tweedie"),
}
FITS |= {f"stored {name}": lambda make=make: make(S) for name, make in REGRESSIONS.items()}


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "fit.zip")
    return pk.load(tmp_path / "fit.zip")


def assert_same(loaded, fit, new):
    assert type(loaded) is type(fit)
    assert str(loaded) == str(fit)
    found = regression_answers(loaded, new)
    for key, expected in regression_answers(fit, new).items():
        assert_array_equal(found[key], expected, key)


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_regression_is_the_same_to_the_last_bit(name, tmp_path):
    fit = FITS[name]()
    loaded = reloaded(fit, tmp_path)
    loaded.save(tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == (tmp_path / "fit.zip").read_bytes()
    new = CLADE_TABLE[:3].assign(x=[0.1, 1.0, 2.5], species=CLADE.tips[-3:])
    assert_same(loaded, fit, new)
    assert loaded.to_dict() == fit.to_dict()


def test_smooths_that_are_held_as_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(smooths, "SMALL_MATRIX", 0)
    fit = pk.gam('y ~ group + s(x, by=group, bs="ps", k=8) + te(t0, t1, bs="ps", k=[4, 9])', TABLE)
    assert {x.storage for x in fit._estimation.layout.smooths} == {"sparse"}
    monkeypatch.undo()
    assert_same(reloaded(fit, tmp_path), fit, TABLE[:3])


def test_a_loaded_regression_answers_its_other_questions(tmp_path):
    questions = [
        lambda x: x.anova(2),
        lambda x: x.simulate(2),
        lambda x: x.diagnose(simulations=299),
        lambda x: x.score(TABLE[:5]),
        lambda x: x.cross_validate(folds=2),
        lambda x: pk.compare_models(pk.glm("y ~ 1", TABLE), x),
    ]
    fits = [
        pk.glm("y ~ ns(x, 2) + session", TABLE),
        pk.lmm("y ~ x + (1 | site)", TABLE),
        pk.glmm("y ~ x + (1 | site)", TABLE),
        pk.gam('y ~ s(x, bs="cr") + s(site, bs="re")', TABLE, knots={"x": [0, 0.5, 1, 2]}),
    ]
    for fit in fits:
        loaded = reloaded(fit, tmp_path)
        for ask in questions:
            assert str(ask(loaded)) == str(ask(fit))
    many = _shapes()
    assert str(reloaded(many, tmp_path).anova(permutations=9)) == str(many.anova(permutations=9))


def test_loading_searches_for_nothing_and_builds_no_basis(tmp_path, monkeypatch):
    fit = pk.gam(
        'count ~ s(x, k=5) + te(t0, t1, k=3) + ns(t2, 2) + s(id, bs="mrf")',
        TABLE,
        "nb",
        tree=S.tree,
    )
    fit.save(tmp_path / "fit.zip")
    for name in ("fit_model", "thin_plate", "cubic_spline"):
        monkeypatch.delattr(_core, name)
    monkeypatch.delattr(margins, "make_margin")
    monkeypatch.setattr(pk.formula.transforms, "place_knots", None)
    monkeypatch.setattr(layout, "LEAST_FOREST", 10**6)
    with monkeypatch.context() as patch:  # Only the bands beyond the data need this.
        patch.delattr(_core, "margin_diagonalised")
        loaded = pk.load(tmp_path / "fit.zip")
        assert_array_equal(loaded.predict(TABLE), fit.predict(TABLE))
    assert_array_equal(loaded.predict(TABLE, se=True), fit.predict(TABLE, se=True))


def test_effects_that_a_release_scales_otherwise_are_refused(tmp_path, monkeypatch):
    names = ("lmm", "glmm", "gam-random")
    for name in names:
        REGRESSIONS[name](S).save(tmp_path / f"{name}.zip")
    standardising = grouping._standardising
    monkeypatch.setattr(grouping, "_standardising", lambda *given: 2 * standardising(*given))
    for name in names:
        with pytest.raises(pk.InputError, match=f"{name}.zip.*groupings/0/standardising"):
            pk.load(tmp_path / f"{name}.zip")


@pytest.mark.parametrize("column", ["y", "x", "w", "site", "kinship"])
@pytest.mark.parametrize("model", [pk.lmm, pk.glmm])
def test_data_that_were_changed_in_place_are_never_saved(model, column, tmp_path):
    data = {name: S.columns[name].copy() for name in ("x", "y", "site")} | {"w": np.ones(S.n)}
    sites = np.unique(data["site"])
    values = np.eye(len(sites)) + 0.2
    kinship = pd.DataFrame(values, sites, sites, copy=False)
    fit = model("y ~ x + (1 | site)", data, weights="w", cov=kinship)
    expected = fit.predict(TABLE, se=True)
    if column == "kinship":
        values[0, 1] = values[1, 0] = 0.3
    else:
        data[column][0] = data[column][1] if column == "site" else data[column][0] + 0.5
    with pytest.raises(pk.InputError, match="changed in place"):
        fit.save(tmp_path / "fit.zip")
    assert_array_equal(fit.predict(TABLE, se=True), expected)


def test_a_regression_keeps_only_the_columns_that_it_uses(tmp_path):
    table = TABLE.assign(locality="a secret cave")
    reloaded(pk.glmm("y ~ x + (1 | site)", table, dispersion="~ t0", weights="x"), tmp_path)
    fit = json.loads(zipfile.ZipFile(tmp_path / "fit.zip").read("manifest.json"))["fit"]
    assert {x["name"] for x in fit["data"]["variables"]} == {"x", "y", "site", "t0"}


def test_every_field_of_a_specification_is_stored_and_documented():
    """A file leaves out the defaults, so the page fixes them for good."""
    page = (Path(__file__).parents[2] / "docs" / "saved-format.md").read_text("utf-8")
    rows = re.findall(r"^\| (.*?) \| `(.*?)` \|", page.split("### Specification")[1], re.MULTILINE)
    absent = {name: json.loads(x) for names, x in rows for name in re.findall(r"`(\w+)`", names)}
    for field in dataclasses.fields(Specification)[1:]:
        default = None if field.default is dataclasses.MISSING else field.default
        assert absent.pop(field.name, "a row in docs/saved-format.md") == default, field.name
        hint = typing.get_type_hints(Specification)[field.name]
        plain = set(typing.get_args(hint) or [hint]) <= {str, bool, int, float, type(None)}
        assert plain or field.name in stored.STRUCTURED, f"add {field.name} to STRUCTURED"
    assert not absent


def test_every_field_of_a_solution_comes_back(tmp_path):
    for name in ("glm", "glmm", "gam", "gam-random"):
        fit = REGRESSIONS[name](S)
        pair = [x._estimation.solution for x in (fit, reloaded(fit, tmp_path))]
        for field in dataclasses.fields(Solution):
            own, back = (getattr(x, field.name) for x in pair)
            if getattr(own, "size", 1):
                np.testing.assert_equal(back, own, f"{field.name} of {name}")
