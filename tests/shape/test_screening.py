import numpy as np
import phenokit as pk
import pytest
from digitising import read, sample, total_ss
from numpy.testing import assert_allclose, assert_array_equal

either_dimension = pytest.mark.parametrize("k", [2, 3])


def spoilt(coords, shove=0.25):
    coords = np.array(coords)
    coords[1, :, 0] *= -1
    coords[2, [3, 7]] = coords[2, [7, 3]]
    coords[4, 5, 1] += shove * np.linalg.norm(coords[4] - coords[4].mean(axis=0))
    return pk.Landmarks(coords, [f"s{i}" for i in range(len(coords))])


def assert_diagnosed(table):
    assert table.loc[["s1", "s2", "s4"], ["cause", "landmarks"]].to_numpy().tolist() == [
        ["mirrored", ()],
        ["swapped", (3, 7)],
        ["astray", (5,)],
    ]


@either_dimension
@pytest.mark.parametrize("shove", [0.1, 1000])
def test_each_error_is_ranked_first_and_named(k, shove):
    found = pk.outliers(spoilt(sample(k=k), shove))
    assert_diagnosed(found.table)
    assert set(found.table.index[:3]) == {"s1", "s2", "s4"}
    assert sum(map(bool, found.causes)) == 3
    assert "swapped" in repr(found)


@pytest.mark.parametrize("name", ["plethodon", "hummingbirds", "ratland", "mosquito", "pupfish"])
def test_errors_are_found_in_real_data(name):
    assert_diagnosed(pk.outliers(spoilt(read(name))).table)


def test_sound_specimens_get_no_cause():
    found = pk.outliers(sample(500, 30))
    assert not any(found.causes)
    lower, upper = np.quantile(found.distance, [0.25, 0.75])
    assert_allclose(found.threshold, upper + 1.5 * (upper - lower))
    assert not pk.outliers(sample(noise=0)).flagged.any()


@either_dimension
@pytest.mark.parametrize("rows", [[0], [3, 8], list(range(1, 20, 2))])
def test_mirrored_specimens_are_named_and_flipped(k, rows):
    sound = pk.Landmarks(sample(k=k), [f"s{i}" for i in range(20)])
    mixed = pk.flip_mirrored(sound, rows)
    with pytest.raises(pk.InputError, match=", ".join(f"'s{row}'" for row in rows) + r"\. If"):
        pk.gpa(mixed)
    assert total_ss(pk.gpa(mixed, mirrored="keep")) > 10 * total_ss(pk.gpa(sound))
    assert_allclose(pk.flip_mirrored(mixed).coords, sound.coords)
    with pytest.raises(pk.InputError, match="look mirrored"):
        pk.gpa(sound).transform(mixed[rows])


def test_noise_on_a_flat_shape_is_not_mirroring():
    coords = np.pad(sample(200, 12), ((0, 0), (0, 0), (0, 1)))
    coords[..., 2] = np.random.default_rng(0).normal(0, 0.05, (200, 12))
    assert_array_equal(pk.flip_mirrored(coords), coords)


def test_incomplete_specimens_can_be_flipped():
    coords = sample()
    coords[3, 2] = np.nan
    assert_allclose(pk.flip_mirrored(pk.flip_mirrored(coords, [3, 4])), coords)


@either_dimension
def test_the_plots_name_the_suspects(k):
    found = pk.outliers(spoilt(sample(k=k)))
    ax = found.plot()
    ax.figure.canvas.draw()
    assert {"s1: mirrored", "s2: landmarks 3 and 7 swapped", "s4: landmark 5 astray"} <= {
        text.get_text() for text in ax.texts
    }
    assert found.plot(specimen="s4").get_title() == "s4: landmark 5 astray"
