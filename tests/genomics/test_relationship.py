from functools import cache

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def counts(lines=30, markers=50, seed=0, gaps=0.1):
    rng = np.random.default_rng(seed)
    x = rng.binomial(2, rng.uniform(0, 1, markers) ** 2, (lines, markers)).astype(float)
    x[rng.random(x.shape) < gaps] = np.nan
    return x


def vanraden(x, method, min_maf=0, max_missing=1):
    f = np.nanmean(x, axis=0) / 2
    minor = np.minimum(f, 1 - f).round(12)
    kept = (minor > 0) & (minor >= min_maf) & (np.isnan(x).mean(axis=0) <= max_missing)
    w, variance = np.nan_to_num(x - 2 * f)[:, kept], (2 * f * (1 - f))[kept]
    return w @ w.T / variance.sum() if method == 1 else w / variance @ w.T / kept.sum()


@given(
    st.integers(0, 999),
    st.sampled_from([1, 2]),
    st.sampled_from([0, 0.1]),
    st.sampled_from([1, 0.1]),
)
def test_definition_whichever_allele_is_counted(seed, method, min_maf, max_missing):
    x = counts(37, 150, seed, gaps=seed % 2 / 10)
    x[:9, 3] = np.nan
    for own in (x, 2 - x):
        found = pk.genomic_relationship(own, method, min_maf=min_maf, max_missing=max_missing)
        assert_allclose(found, vanraden(x, method, min_maf, max_missing), atol=1e-12)


@pytest.mark.parametrize("gaps", [0, 0.03, 0.3])
def test_many_blocks_and_tiles_give_the_same_bits_on_any_threads(gaps):
    x = counts(1300, 2100, gaps=gaps)
    x[-1, -1] = 0.3  # One dosage among the calls.
    found = pk.genomic_relationship(x)
    assert_allclose(found, vanraden(x, 1), atol=1e-12)
    assert_array_equal(found, found.T)
    with pk.options(threads=1):
        assert_array_equal(pk.genomic_relationship(np.asfortranarray(x)), found)


def test_every_form_of_input(tmp_path):
    from bed_reader import to_bed

    x, ids = counts(), [f"L{i}" for i in range(30)]
    frame = pd.DataFrame(x, ids).add_prefix("m")
    to_bed(tmp_path / "v1.2.bed", x, {"iid": ids})
    frame.to_csv(tmp_path / "markers.csv", index_label="id")
    for markers, options in [
        (frame, {}),
        (frame.astype("Int8"), {}),
        (frame.reset_index(names="line"), {}),
        (frame.assign(ID=ids).reset_index(drop=True), {}),
        (pl.DataFrame({"id": ids} | frame.to_dict("list")).fill_nan(None), {}),
        (pk.read_table(tmp_path / "markers.csv"), {}),
        (np.ma.array(np.nan_to_num(x, nan=-9).astype(np.int8), mask=np.isnan(x)), {"ids": ids}),
        (x.astype(np.float32), {"ids": ids}),
        (x.tolist(), {"ids": ids}),
        (tmp_path / "v1.2.bed", {}),
        (str(tmp_path / "v1.2"), {}),
    ]:
        found = pk.genomic_relationship(markers, **options)
        assert list(found.index) == list(found.columns) == ids
        assert_allclose(found, vanraden(x, 1), atol=1e-12)
    assert found.attrs["markers"] == (np.nanmean(x, axis=0) % 2 > 0).sum()


@pytest.mark.parametrize("kind", ["i1", "u1", "i8", "f2", "f4", ">f8"])
def test_any_type_and_layout_of_array(kind):
    x = counts(gaps=0.05 * ("f" in kind))
    for markers in (x.astype(kind), np.asfortranarray(x, kind), x.astype(kind)[:, ::-1]):
        assert_allclose(pk.genomic_relationship(markers), vanraden(x, 1), atol=1e-12)
    upside_down = pk.genomic_relationship(x.astype(kind)[::-1]).to_numpy()
    assert_allclose(upside_down[::-1, ::-1], vanraden(x, 1), atol=1e-12)


def test_plink_families_and_faults(tmp_path):
    from bed_reader import to_bed

    (folder := tmp_path / "líneas 灯 (2)").mkdir()
    path = folder / "x.bed"
    to_bed(path, counts(4, gaps=0), {"fid": list("aabb"), "iid": list("1212")})
    assert list(pk.genomic_relationship(path)) == ["a_1", "a_2", "b_1", "b_2"]
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(pk.InputError, match=r"cannot read .*x\.bed"):
        pk.genomic_relationship(path)
    path.with_suffix(".fam").unlink()
    with pytest.raises(pk.InputError, match=r"no '.*x\.fam'"):
        pk.genomic_relationship(path)


def test_other_codings():
    x = counts(gaps=0)
    assert_allclose(pk.genomic_relationship(2 * x, ploidy=4), 2 * vanraden(x, 1), atol=1e-12)
    with pytest.warns(pk.DataWarning, match="multiply the markers by 2"):
        pk.genomic_relationship(x > 0)
    frame = pd.DataFrame(x).add_prefix("m").add_prefix("L", axis=0)
    for markers, options, message in [
        (frame - 1, {}, "of line 'L0' is -1.*add 1"),
        (frame.assign(m3=9), {}, "marker 'm3' of line 'L0' is 9"),
        (frame.assign(m3="AT"), {}, "'m3' are not numeric"),
        (frame.drop("L4").reindex(frame.index), {}, "'L4' have no marker calls"),
        (frame.rename({"L1": "L0"}), {}, "repeated"),
        (frame * 0, {}, "none of the 50 markers"),
        (frame, {"min_maf": 5}, "min_maf"),
        (frame, {"method": 3}, "method"),
        (x, {"ids": "abc"}, "3 ids"),
        (x[0], {}, "shape"),
        (np.zeros((50_000, 2), np.int8), {}, "transpose"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.genomic_relationship(markers, **options)


@given(st.integers(0, 999))
def test_pedigree_against_the_recursion(seed):
    rng = np.random.default_rng(seed)
    parents = {i: rng.integers(0, i, 2).tolist() for i in range(1, 15)}

    @cache
    def related(a, b):
        a, b = sorted((a, b))
        if a == 0:
            return 0
        return (
            1 + related(*parents[b]) / 2 if a == b else sum(related(a, p) for p in parents[b]) / 2
        )

    order = rng.permutation(list(parents)).tolist()
    table = pd.DataFrame([[i, *parents[i]] for i in order], columns=["plant", "p", "q"])
    expected = [[related(a, b) for b in order] for a in order]
    for form in (table, table.replace(0, np.nan), table.astype(str).set_index("plant")):
        assert_allclose(pk.pedigree_relationship(form), expected)


def test_pedigree_founders_and_faults():
    table = {
        "Mother": ["b", "c", None],
        "ID": ["c", "d", "a"],
        "father": ["a", "a", ""],
        "year": [1, 2, 0],
    }
    found = pk.pedigree_relationship(table)
    assert list(found) == ["c", "d", "a", "b"]
    assert found.loc["d"].tolist() == [0.75, 1.25, 0.75, 0.25]
    for change, message in [
        ({"father": ["d", "a", ""]}, "are their own ancestors"),
        ({"father": ["A", "a", ""]}, "'A' has no row, but 'a' has"),
        ({"ID": ["c", "c", "a"]}, "repeated"),
        ({"ID": ["c", None, "a"]}, "no id"),
        ({"ID": [1, 2, 0], "father": [0, 0, 0]}, "0 is both"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            pk.pedigree_relationship(table | change)
    with pytest.raises(pk.InputError, match="sire=, dam="):
        pk.pedigree_relationship({"id": [1, 2], "p": [0, 1], "q": [0, 0], "r": [0, 0]})


@pytest.mark.parametrize("method", [1, 2])
def test_dominance_is_heterozygosity_less_its_regression_on_the_count(method):
    rng = np.random.default_rng(1)
    markers = rng.choice(3, (30, 40), p=[0.5, 0.2, 0.3]).astype(float)
    markers[rng.random(markers.shape) < 0.1] = np.nan
    markers[:, 0] = np.arange(30) % 2
    left = np.zeros(markers.shape)
    for own, counts in zip(left.T[1:], markers.T[1:], strict=True):
        x = counts[called := ~np.isnan(counts)]
        own[called] = (x == 1) - np.polyval(np.polyfit(x, x == 1, 1), x)
        own /= own[called].std() if method == 2 else 1
    found = pk.genomic_relationship(markers, method, kind="dominance")
    assert_allclose(found, left @ left.T / np.square(left).sum() * 30, atol=1e-12)
    assert found.attrs["markers"] == 39
    squared = pk.genomic_relationship(markers, method).to_numpy() ** 2
    epistatic = pk.genomic_relationship(markers, method, kind="epistatic")
    assert_allclose(epistatic, squared / squared.diagonal().mean())
    for bad, message in [(markers // 2 * 2, "inbred"), (markers * 0.9, "round the dosages")]:
        with pytest.raises(pk.InputError, match=message):
            pk.genomic_relationship(bad, kind="dominance")
