"""Mirrored and unaligned specimens, row numbers, and new columns in another order."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
GROUPS = np.tile(["a", "b", "c"], 12)
IDS = [f"s{i}" for i in range(36)]
SHAPES = 5 * RNG.normal(size=(11, 2)) + np.tile(RNG.normal(0, 0.5, (3, 11, 2)), (12, 1, 1))
SHAPES = SHAPES + RNG.normal(0, 0.1, SHAPES.shape)
LABELS = [f"point {letter}" for letter in "kjihgfedcba"]


def turned(coords):
    c, s = np.cos(angles := np.linspace(-1, 1, len(coords))), np.sin(angles)
    centred = coords - coords.mean(axis=1, keepdims=True)
    return centred @ np.array([[c, s], [-s, c]]).transpose(2, 0, 1)


@pytest.mark.parametrize(
    "method", [pk.gpa, pk.weighted_gpa, pk.resistant_gpa, pk.bookstein, pk.partial_warps]
)
def test_one_argument_flips_or_keeps_mirror_images(method):
    def numbers(result):
        return result.scores if method is pk.partial_warps else result.coords

    mixed = pk.flip_mirrored(pk.Landmarks(SHAPES, IDS), [4, 9])
    with pytest.raises(pk.InputError, match=r"'s4', 's9'.*mirrored='flip'.*mirrored='keep'"):
        method(mixed)
    assert_allclose(numbers(method(mixed, mirrored="flip")), numbers(method(SHAPES)), atol=1e-6)


def test_flips_are_recorded_and_reach_new_specimens():
    mixed = pk.flip_mirrored(pk.Landmarks(SHAPES, IDS), [4, 9])
    aligned = pk.gpa(mixed, mirrored="flip")
    assert aligned.table.query("flipped").index.tolist() == ["s4", "s9"]
    assert_allclose(aligned.transform(mixed[[4]]).coords[0], aligned.coords[4], atol=1e-9)
    again = pk.gpa(SHAPES).transform(mixed, mirrored="flip")
    assert_allclose(again.coords, aligned.coords, atol=1e-9)


def test_averages_of_left_and_right_take_one_side():
    sound, pairs = pk.Landmarks(SHAPES, IDS), np.arange(36) // 2
    mixed = pk.flip_mirrored(sound, [0, 3, 4, 9])
    with pytest.raises(pk.InputError, match="mirrored='flip'"):
        mixed.average(pairs)
    assert_allclose(mixed.average(pairs, mirrored="flip").coords, sound.average(pairs).coords)
    assert not np.allclose(mixed.average(pairs, mirrored="keep").coords, sound.average(pairs))


def with_groups(x):
    return x.to_dataset().assign(g=GROUPS) if hasattr(x, "ids") else {"coords": x, "g": GROUPS}


def linear(x, **how):
    name = "shape" if isinstance(x, pk.Alignment) else "coords"
    return pk.lm(f"{name} ~ g", with_groups(x), **how).r2


ANALYSES = {
    "lm": linear,
    "eigenvalues": lambda x, **how: pk.eigenvalue_variance(x, **how).statistic,
    "pca": lambda x, **how: pk.pca(x, **how).variance,
    "cva": lambda x, **how: pk.cva(x, GROUPS, **how).variance,
    "between": lambda x, **how: pk.between_group_pca(x, GROUPS, **how).variance,
    "error": lambda x, **how: (
        pk.measurement_error(x, np.arange(36) // 3, GROUPS, permutations=0, **how).icc
    ),
}


@pytest.mark.parametrize("analysis", ANALYSES.values(), ids=list(ANALYSES))
@pytest.mark.parametrize(
    "form",
    [pk.Landmarks, np.array, lambda x: pk.Landmarks(x).to_frame()],
    ids=["landmarks", "array", "frame"],
)
def test_one_argument_aligns_or_keeps_unaligned_landmarks(analysis, form):
    raw = turned(SHAPES)
    with pytest.raises(pk.InputError, match=r"not superimposed.*unaligned='keep'"):
        analysis(form(raw))
    assert_allclose(analysis(form(raw), unaligned="align"), analysis(pk.gpa(raw)))
    assert_allclose(analysis(form(raw), unaligned="keep"), analysis(raw.reshape(36, -1)))


def test_every_other_analysis_refuses_unaligned_landmarks():
    tree = pk.simulate_tree(36, seed=0)
    raw, modules = pk.Landmarks(turned(SHAPES), tree.tips), np.arange(11) // 6
    for method, *arguments in [
        (pk.pca, raw, tree),
        (pk.pls, SHAPES[:, 0], raw),
        (pk.lmm, "coords ~ 1 + (1 | g)", with_groups(raw)),
        *((f, raw, modules) for f in (pk.integration, pk.modularity, pk.module_eigenanalysis)),
        *((f, raw, modules) for f in (pk.module_map, pk.k_modules)),
        *((f, raw) for f in (pk.global_integration, pk.geometric_null, pk.spatial_null)),
        *((f, raw, tree) for f in (pk.phylo_signal, pk.ancestral_states, pk.evolutionary_rates)),
    ]:
        with pytest.raises(pk.InputError, match="not superimposed"):
            method(*arguments)


@pytest.mark.parametrize("classifier", [pk.MultiDA, pk.GenDA])
def test_classifiers_refuse_unaligned_landmarks(classifier):
    raw = pk.Landmarks(turned(SHAPES))
    with pytest.raises(pk.InputError, match=r"not superimposed.*X\.coords"):
        classifier().fit(raw, GROUPS)
    assert len(pk.MultiDA().fit(raw.coords, GROUPS).predict(raw)) == 36


def test_landmarks_that_end_far_from_the_first_are_no_path():
    order = np.arange(11)
    last = np.linalg.norm(SHAPES[0] - SHAPES[0, 0], axis=1).argmax()
    order[[last, -1]] = order[[-1, last]]
    with pytest.raises(pk.InputError, match="not superimposed"):
        pk.lm("y ~ g", {"y": turned(SHAPES[:, order]), "g": GROUPS})


def test_unaligned_landmarks_are_found_in_any_units():
    for unit in (1e-4, 1, 1e4):
        with pytest.raises(pk.InputError, match="not superimposed"):
            pk.pca(pk.Landmarks(unit * (SHAPES + RNG.normal(0, 15, (36, 1, 2)))))


def test_every_kind_of_superimposition_passes():
    aligned = pk.gpa(turned(SHAPES))
    form = aligned.coords * np.geomspace(10, 90, 36)[:, None, None]
    others = [pk.bookstein(SHAPES), pk.resistant_gpa(SHAPES), aligned[:, :3], aligned[:, 4:]]
    for coords in [aligned.coords, form, SHAPES, *(x.coords for x in others)]:
        assert len(pk.pca(coords).scores) == len(pk.pca(pk.Landmarks(coords)).scores) == 36


def test_row_numbers_are_no_variable():
    traits = pd.DataFrame(RNG.normal(size=(36, 2)), columns=["a", "b"])
    for name, numbers in [("Unnamed: 0", 3 * np.arange(36)), ("row", np.arange(1, 37))]:
        with pytest.raises(pk.InputError, match=f"'{name}' number the rows"):
            pk.pca(traits.assign(**{name: numbers}))
        with pytest.raises(pk.InputError, match=f"'{name}' number the rows"):
            pk.lm("y ~ g", {"y": traits.assign(**{name: numbers}), "g": GROUPS})
    with pytest.raises(pk.InputError, match="'X' number the rows"):
        pk.pca(traits[:12].assign(X=np.arange(1, 13)))
    assert len(pk.pca(traits[:12].assign(age=np.arange(1, 13))).components) == 3
    assert len(pk.pca(traits.rank().assign(year=1980 + np.arange(36))).components) == 3


def renamed(table, spelling):
    return table.set_axis([spelling(j // 2, "xy"[j % 2]) for j in range(22)], axis=1)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda j, axis: f"{axis}{j}",
        lambda j, axis: f"{axis.upper()}{j + 1}",
        lambda j, axis: f"{j + 1}.{axis.upper()}",
        lambda j, axis: f"{LABELS[j]}_{axis}",
    ],
)
def test_new_columns_are_matched_to_landmarks_by_name(spelling):
    aligned = pk.gpa(pk.Landmarks(SHAPES, IDS, labels=LABELS))
    table = renamed(aligned.to_frame(), spelling).sample(frac=1, axis=1, random_state=0)
    components = pk.pca(aligned)
    assert_allclose(components.transform(table), components.scores, atol=1e-12)
    assert_allclose(components.transform(table.iloc[3]), components.scores[3:4], atol=1e-12)
    assert_allclose(aligned.transform(table).coords, aligned.transform(aligned).coords)
    assert_array_equal(pk.cva(aligned, GROUPS).predict(table), GROUPS)
    assert_array_equal(pk.MultiDA().fit(aligned, GROUPS).predict(table), GROUPS)

    of_table = pk.pca(table)
    assert_allclose(of_table.transform(aligned), of_table.scores, atol=1e-12)
    assert_array_equal(pk.MultiDA().fit(table, GROUPS).predict(aligned), GROUPS)


def test_names_that_do_not_match_are_refused():
    aligned = pk.gpa(pk.Landmarks(SHAPES, IDS, labels=LABELS))
    fit, table = pk.pca(aligned), aligned.to_frame()
    assert_array_equal(pk.MultiDA().fit(aligned, GROUPS).predict(aligned[:, ::-1]), GROUPS)
    with pytest.raises(pk.InputError, match="look like coordinates"):
        fit.transform(table.rename(columns={"point a_x": "size"}))
    with pytest.raises(pk.InputError, match="point a"):
        fit.transform(pk.Landmarks(SHAPES, labels=["other", *LABELS[:-1]]))
