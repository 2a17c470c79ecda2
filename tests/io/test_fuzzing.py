"""A short run of the fuzzer, and every failure that longer ones have found."""

import fuzzing
import phenokit as pk
import pytest

CASES = {"landmarks": 800, "tables": 300, "workbooks": 60, "indices": 200, "trees": 500}


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_damaged_input_gives_a_result_or_an_input_error(target, tmp_path):
    numbers = range(CASES.get(target, 150))
    accepted = [fuzzing.attempt(target, 0, number, tmp_path / "input") for number in numbers]
    assert 0 < sum(accepted) < len(accepted)


def test_a_markups_row_that_ends_before_its_coordinates(read):
    with pytest.raises(pk.InputError, match="line 3: the row is cut short"):
        read("# Fiducial List file\n# columns = a,b,c,d,x,y,z\n1,2,3,4,5")


def test_a_huge_coordinate_beside_a_stated_size_does_not_overflow(read):
    assert read("id,size,x1,y1,x2,y2\na,3,1,1e308,3,1e308").coords.max() == 1e308


# Each of these took time in the square of its length: hours at this one.
@pytest.mark.parametrize(
    "text",
    [
        "id,a" + " " * 2_000_000 + "b\n1,2",
        "id,pos" + "xpos" * 500_000 + "1\n1,2",
        "# Fiducial List file" + "\r" * 2_000_000 + "a",
    ],
    ids=["blanks in a header", "axes in a header", "returns in markups"],
)
def test_a_long_run_of_one_thing_is_refused(read, text):
    with pytest.raises(pk.InputError):
        read(text)


@pytest.mark.parametrize("value", ["start(1e308)", "1e-320"])
def test_an_extreme_value_in_a_factor_model_is_refused(value):
    with pytest.raises(pk.InputError, match="too far from 1"):
        pk.cfa(f"f =~ {value}*t0 + t1 + t2", fuzzing.traits())


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_a_singular_factor_model_gives_no_error_of_numpy():
    model = "f =~ NA*t0 + a*t1 + a*t2 + start(0.5)*t3 + 0.1*t4; t0 + t1 ~~ (-0.1)*t4"
    try:
        fit = pk.cfa(f"{model}; f ~~ {2**63}*f", fuzzing.traits())
    except pk.InputError:
        fit = None
    # Whether the matrix is exactly singular depends on the processor's rounding.
    assert fit is None or not fit.converged
