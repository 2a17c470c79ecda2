"""A saved fit comes back as it was."""

import ast
import datetime
import inspect
import json
import subprocess
import sys
import zipfile
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.result import Saveable
from phenokit.result.container import read_fit, write_fit
from public_methods import CASES, FACTORS, Study
from saved_fits import FITS, FOLDER, answers, new_specimens

pytestmark = pytest.mark.filterwarnings("ignore::phenokit.DataWarning")

SAVED = ("GenDA", "MultiDA", "bayesian_cfa", "between_group_pca", "bookstein", "bootstrap_network")
SAVED += ("cfa", "consensus_network", "cva", "efa", "fit_network", "gpa", "gpa.sliding")
SAVED += ("gblup", "gblup.random", "bayesian_gblup")
SAVED += ("learn_network", "lm", "pca", "pca.tree", "resistant_gpa", "weighted_gpa")


def _gappy(s):
    table = s.table.sample(frac=1, random_state=1).drop(columns="id")
    return table.assign(y=table["y"].mask(table["x"] < 0.3), t0=table["t0"].mask(table["x"] > 1.8))


def _separate(s, **more):
    table = s.table.set_index("id")[["t0", "t1", "x", "count"]]
    return pk.GenDA(n_latent=1, common_covariance=False, **more).fit(table, s.groups)


def _estimated(s):
    return pk.gpa(pk.estimate_missing(pk.flip_mirrored(s.damaged)))


VARIANTS = {
    "flipped": lambda s: pk.gpa(pk.estimate_missing(s.damaged), mirrored="flip"),
    **{
        form: lambda s, form=form: pk.weighted_gpa(s.landmarks, form, max_iterations=20)
        for form in ("directions", "separable", "full")
    },
    "given variances": lambda s: pk.weighted_gpa(s.landmarks, np.arange(8.0)),
    "weighted sliding": lambda s: pk.weighted_gpa(s.landmarks, curves=pk.sliders_along(range(4))),
    "pls": lambda s: pk.pls(s.aligned, s.traits, permutations=9).x,
    "pca of weighted": lambda s: pk.pca(pk.weighted_gpa(s.landmarks)),
    "pca scaled": lambda s: pk.pca(s.traits, scale=True),
    "lm dropped": lambda s: pk.lm("scale(y) ~ bs(x, 4) + center(t0) + offset(t1)", _gappy(s)),
    "lm absorbed": lambda s: pk.lm("y ~ animal", Study(n=96).table),
    "lm matrix": lambda s: pk.lm("y ~ m", {"y": s.columns["y"], "m": s.table[["t0", "t1"]]}),
    "genda without factors": lambda s: pk.GenDA(n_latent=0).fit(s.traits, s.groups),
    "lm dot": lambda s: pk.lm("y ~ . - t1", s.table[["t1", "x", "group", "y"]]),
    "lm aliased": lambda s: pk.lm('y ~ x + I(2 * x) + relevel(group, "b")', s.table),
    "lm estimated": lambda s: pk.lm("shape ~ x", _estimated(s).join(s.table)),
    "lm individuals": lambda s: pk.lm(
        "y ~ x",
        s.table,
        tree=pk.Tree.from_newick("((a:1,b:1):1,c:2);"),
        transform=("ou", 0.5),
        subjects="group",
    ),
    "multida listed": lambda s: pk.MultiDA(
        1, False, [[["a", "b"], ["c"]]], {"a": 0.5, "b": 0.25, "c": 0.25}
    ).fit(s.traits, s.groups),
    "genda separate": lambda s: _separate(s, row_effects=True, standard_errors=True),
    "genda unpooled": lambda s: _separate(s, pooling=0),
    "genda errors": lambda s: pk.GenDA(n_latent=1, standard_errors=True).fit(s.traits, s.groups),
    "cfa gaps": lambda s: pk.cfa(FACTORS, _gappy(s), scores="bartlett"),
    "network bge": lambda s: pk.learn_network(s.traits, score="bge", forbidden=[("t0", "t1")]),
}
ALL = {name: CASES[name] for name in SAVED} | VARIANTS
ALL |= {
    f"stored {name}": make
    for name, make in FITS.items()
    if name == "lm" or name.startswith(("lm-", "gpa-", "pca-"))
}


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "fit.zip")
    return pk.load(tmp_path / "fit.zip")


def test_whatever_predicts_or_transforms_can_be_saved():
    kinds = [x for name in pk.__all__ if inspect.isclass(x := getattr(pk, name))]
    acts = ("predict", "transform", "intervene")
    lacking = {
        kind.__name__
        for kind in kinds
        if any(callable(getattr(kind, act, None)) for act in acts)
        and getattr(kind, "_stored", Saveable._stored) is Saveable._stored
    }
    # A tree's `transform` rescales the tree itself, which `write_tree` writes. `Fitted` is a base.
    assert lacking == {"Tree", "PaintedTree", "Fitted"}


@pytest.mark.parametrize("name", ALL)
def test_a_loaded_fit_is_the_same_to_the_last_bit(name, tmp_path):
    fit = ALL[name](Study())
    loaded, new = reloaded(fit, tmp_path), new_specimens()
    assert type(loaded) is type(fit)
    assert loaded.to_dict() == fit.to_dict()
    assert str(loaded) == str(fit)
    for key, expected in answers(fit, new).items():
        assert_array_equal(answers(loaded, new)[key], expected)
    if isinstance(fit, pk.LinearModel):
        assert loaded.anova(permutations=9).to_dict() == fit.anova(permutations=9).to_dict()
    if isinstance(fit, pk.GenDA):
        pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients(), check_exact=True)
        pd.testing.assert_frame_equal(loaded.correlations("a"), fit.correlations("a"))
    loaded.save(tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == (tmp_path / "fit.zip").read_bytes()


@pytest.mark.parametrize("name", FITS)
def test_files_of_earlier_releases_give_their_numbers(name):
    expected, fit = (
        json.loads((FOLDER / "expected.json").read_text()),
        pk.load(FOLDER / f"{name}.zip"),
    )
    found = answers(fit, expected["new"])
    assert found.keys() == expected[name].keys()
    # Sliding and the variational scores stop at a tolerance. Degrees of freedom come from finite
    # differences, whose rounding depends on the processor.
    loose = {"gpa-sliding": 1e-5, "genda": 1e-5, "gblup": 1e-4, "lmm-kinship": 1e-4}
    tolerance = loose.get(name, 1e-6 if name.startswith(("lmm", "gam", "gblup")) else 1e-9)
    for key, numbers in expected[name].items():
        assert_allclose(found[key], numbers, tolerance, tolerance)
    assert str(fit)
    assert fit.plot().has_data()


def test_a_loaded_fit_answers_its_other_questions(tmp_path):
    s = Study()
    slid = CASES["gpa.sliding"](s)[s.ids[5:]]
    questions = [
        (s.fit, lambda x: x.pairwise("group", **s.test)),
        (s.fit, lambda x: x.allometry(**s.test)),
        (s.fit, lambda x: x.disparity(s.table.set_index("id")["site"], **s.test)),
        (s.fit, lambda x: x.predict({"size": 5.0, "group": "a"}, confidence=0.9, **s.test)),
        (s.fit, lambda x: pk.compare_models(pk.lm("shape ~ group", s.data), x, **s.test)),
        (VARIANTS["lm estimated"](s), lambda x: x.disparity(s.groups, **s.test)),
        (slid, lambda x: pk.modularity(x, [0] * 4 + [1] * 4, **s.test)),
        (slid[:, 1:], lambda x: pk.pca(x)),
        (pk.weighted_gpa(s.landmarks), pk.geometric_null),
        (CASES["MultiDA"](s), lambda x: x.partition_weights("y2")),
        (CASES["bootstrap_network"](s), lambda x: x.at_threshold(0.2)),
        (pk.GenDA(n_latent=2).fit(s.traits), lambda x: pd.DataFrame(x.transform(s.traits))),
    ]
    for fit, ask in questions:
        assert ask(reloaded(fit, tmp_path)).to_dict() == ask(fit).to_dict()


@pytest.mark.parametrize("align", [pk.gpa, pk.weighted_gpa, pk.resistant_gpa])
def test_surfaces_slide_as_they_did(align, tmp_path):
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, 4)] * 2))
    dome = np.column_stack([x, 1.5 * y, -(x**2 + y**2) / 3])
    coords = dome + np.random.default_rng(0).normal(0, 0.02, (8, 16, 3))
    fit = align(coords[:6], surfaces=[5, 6, 9, 10])
    new = reloaded(fit, tmp_path).transform(coords[6:])
    assert new.slid.max() > 0
    assert_array_equal(new.coords, fit.transform(coords[6:]).coords)


NEXT_YEAR = """
import sys, numpy, phenokit as pk
aligned = pk.load("alignment.zip").transform(numpy.load("new.npy"))
assert "sklearn" not in sys.modules
print(*pk.load("classifier.zip").predict_proba(aligned).ravel().tolist())
"""


def test_another_process_aligns_and_classifies_new_specimens(tmp_path):
    s = Study()
    aligned = pk.gpa(s.landmarks[:40], curves=pk.sliders_along(range(4, 8)))
    model, new = pk.MultiDA().fit(aligned, s.groups), s.landmarks[40:]
    aligned.save(tmp_path / "alignment.zip")
    model.save(tmp_path / "classifier.zip")
    np.save(tmp_path / "new.npy", new.coords)
    printed = subprocess.check_output([sys.executable, "-c", NEXT_YEAR], cwd=tmp_path)
    expected = model.predict_proba(aligned.transform(new))
    assert list(map(float, printed.split())) == expected.ravel().tolist()


@pytest.mark.parametrize("kind", [pk.MultiDA, pk.GenDA])
def test_a_classifier_brings_specimens_into_its_frame(kind, tmp_path):
    s = Study()
    aligned, new = pk.gpa(s.landmarks[:40]), s.landmarks[40:]
    model = reloaded(kind().fit(aligned, s.groups), tmp_path)
    expected = model.predict_table(aligned.transform(new))
    assert ((expected["predicted"] == "b") == (s.groups[40:] == "b")).mean() > 0.8
    pd.testing.assert_frame_equal(model.predict_table(new), expected)
    turned = pk.gpa(new.with_coords(new.coords[..., ::-1] * [-1, 1]), principal_axes=False)
    for separate in (turned, pk.gpa(s.landmarks)[40:]):
        assert_allclose(model.predict_proba(separate), expected.iloc[:, 1:], atol=1e-3)


def test_gaps_do_not_let_unaligned_specimens_through():
    s = Study()
    model = pk.GenDA(n_latent=1).fit(s.aligned, s.groups)
    aligned, digitised = s.aligned.coords.copy(), s.coords.copy()
    aligned[0, :3] = digitised[0, :3] = np.nan
    assert_allclose(model.predict_proba(aligned)[1:], model.predict_proba(s.aligned)[1:])
    with pytest.raises(pk.InputError, match="estimate_missing"):
        model.predict_proba(digitised)


def test_a_model_keeps_only_the_columns_that_it_uses(tmp_path):
    table = Study().table.assign(locality="a secret cave")
    loaded = reloaded(pk.lm("y ~ x", table), tmp_path)
    text = zipfile.ZipFile(tmp_path / "fit.zip").read("manifest.json").decode()
    assert [x["name"] for x in json.loads(text)["fit"]["data"]["variables"]] == ["x", "y"]
    assert "secret" not in text
    with pytest.raises(pk.InputError, match="no column 'group'"):
        loaded.disparity("group")


def test_no_file_names_a_class_or_a_private_attribute():
    classes = {name for name in pk.__all__ if inspect.isclass(getattr(pk, name))}
    for path in FOLDER.glob("*.zip"):
        text = zipfile.ZipFile(path).read("manifest.json").decode()
        assert not [x for x in ('"_', "phenokit.", *(f'"{x}"' for x in classes)) if x in text]


def test_the_format_documents_every_entry():
    page = (Path(__file__).parents[2] / "docs" / "saved-format.md").read_text("utf-8")
    for module in Path(pk.__file__).parent.glob("*/stored.py"):
        page += ast.get_docstring(ast.parse(module.read_text("utf-8")))

    def names(node):
        for key, x in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(key, str):
                yield key
            free = key in FREE_FORM and not (isinstance(x, dict) and "coefficients" in x)
            if isinstance(x, dict | list) and not free:
                yield from names(x)

    for path in FOLDER.glob("*.zip"):
        manifest = json.loads(zipfile.ZipFile(path).read("manifest.json"))
        if manifest["fit"]["kind"] in ("multida", "genda"):
            manifest["fit"]["parameters"] = None
        assert {x for x in names(manifest) if f"`{x}`" not in page} == set(), path.name


FREE_FORM = ("settings", "fit_indices", "estimates")
DAYS = pd.to_datetime(["2020-01-01", "2021-06-01 12:00:01", "2022-01-01"], format="ISO8601")
LEVELS = {
    "text": ["é", "$array", "nan"],
    "whole": [2**60 + 1, 2**60, 3],
    "boolean": [True, False, True],
    "ordered": pd.Categorical(["b", "a", "c"], ["c", "unused", "b", "a"], ordered=True),
    "intervals": pd.cut([1, 5, 9], 3),
    "nullable": pd.array([1, 2, 3], "Int64"),
    "datetimes": DAYS,
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "dates": [x.date() for x in DAYS],
    "times": [datetime.time(hour) for hour in (1, 2, 3)],
    "durations": DAYS - DAYS[0],
    "periods": DAYS.to_period("M"),
    "decimals": [Decimal("1.10"), Decimal(2), Decimal(3)],
    "uuids": [UUID(int=i) for i in range(3)],
    "paths": [Path("photos", x) for x in "abc"],
    "bytes": [b"a", b"b", b"\xff"],
}


@pytest.mark.parametrize("name", LEVELS)
def test_columns_and_ids_of_every_type(name, tmp_path):
    column = pd.Series(LEVELS[name]).iloc[[0, 1, 2] * 3].reset_index(drop=True)
    table = pd.DataFrame({"y": np.arange(9.0) ** 2, "g": column})
    table.index = pd.MultiIndex.from_arrays([column, range(9)])
    fit = pk.lm("y ~ C(g)", table)
    loaded = reloaded(fit, tmp_path)
    assert loaded.ids == fit.ids
    pd.testing.assert_frame_equal(loaded.coef, fit.coef, check_exact=True)
    assert_array_equal(loaded.predict(table), fit.predict(table))


def test_frames_are_stored_whole(tmp_path):
    index = pd.MultiIndex.from_product([["a"], [1, 2, 3]], names=["site", None])
    frame = pd.DataFrame({x: LEVELS[x] for x in ("text", "ordered", "datetimes")}, index)
    frame[7] = [np.nan, np.inf, -0.0]
    odd = {1: None, "$x": (np.inf, pd.NA), 2: Enum("Sex", {"FEMALE": "f"}, type=str).FEMALE}
    entries = {"frame": frame, "series": frame[7], "odd": odd}

    def restore(record):
        return [record.value(name) for name in entries]

    write_fit(tmp_path / "parts.zip", entries, restore)
    values = read_fit(tmp_path / "parts.zip", restore)
    with pytest.raises(pk.InputError, match="would not load: the entry fit/spare"):
        write_fit(tmp_path / "parts.zip", entries | {"spare": 1}, restore)
    pd.testing.assert_frame_equal(values[0], frame, check_exact=True)
    pd.testing.assert_series_equal(values[1], frame[7], check_exact=True)
    assert values[2] == odd


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    s, path = Study(), tmp_path / "fit.zip"
    path.write_text("earlier")
    with pytest.raises(pk.InputError, match="table/values holds a value of type object"):
        pk.gpa(s.landmarks.replace(table={"camera": [object()] * 48})).save(path)
    data = {"y": s.columns["y"].copy(), "x": s.columns["x"]}
    fit = pk.lm("y ~ x", data)
    data["y"][3] += 1e-6
    with pytest.raises(pk.InputError, match="changed in place"):
        fit.save(path)
    with pytest.raises(pk.InputError, match="folder does not exist"):
        s.aligned.save(tmp_path / "nowhere" / "fit.zip")
    with pytest.raises(ValueError, match="not fitted"):
        pk.MultiDA().save(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["earlier"]
