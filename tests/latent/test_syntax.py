import contextlib

import phenokit as pk
import pytest
from factor_models import MODEL, TEXT, simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from phenokit.latent.model import read_model
from phenokit.latent.syntax import MAX_CHARACTERS


def entries(model, identify="marker"):
    read = read_model(model, identify, False)
    values = [None if free else value for free, value in zip(read.free, read.value, strict=True)]
    return dict(zip(read.names, values, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "f=~a+b+c+d;g=~w+x+y+z;",
        "\ufeff# no; f =~ q\r\n f =~ a + b +\r\n  c + d ! nor\r\n\r\ng = ~ w + x\n + y + z",
        "f =~ 1*a + b\nf =~ c + `d`\ng =~ 1.0e+0 * w + x + y + z + 0*a\nf ~~ g\na ~~ a",
    ],
)
def test_spellings_of_one_model(text):
    assert entries(text) == entries(MODEL)


def test_modifiers():
    read = entries("f =~ NA*a + -.5*b + (-2)*c + start(0.3)*d; a + b ~~ 0.1*d; c ~~ 2*c")
    assert [read[f"f=~{name}"] for name in "abcd"] == [None, -0.5, -2, None]
    assert (read["a~~d"], read["b~~d"], read["c~~c"]) == (0.1, 0.1, 2)
    assert entries("f =~ k*a + k*b + c")["f=~b"] == 1
    assert entries("f =~ a + b + c", "variance")["f~~f"] == 1


def test_a_dict_fixes_loadings():
    assert entries({"f": {"a": None, "b": 2, "c": None}}) == entries("f =~ NA*a + 2*b + c")
    assert entries({"f": {"d": 0, "a": None, "b": None}})["f=~a"] == 1
    assert entries({"f": dict.fromkeys("abc")}, "variance")["f=~a"] is None


def test_unusual_names():
    names = {"a": "Na/K ratio", "b": "größe", "c": "leaf.width", "d": "2nd"}
    fit = pk.cfa("f =~ `Na/K ratio` + größe + leaf.width + 2nd", simulate().rename(columns=names))
    assert list(fit.loadings.index) == list(names.values())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("", "1 to 100 factors"),
        ("f =~ a + b +", "line 1.*name is missing"),
        ("f =~ a + b\n\ng =~ c d", "line 3.*'c d' is not one name"),
        ("f = a + b + c", "needs one operator"),
        ("f =~ a + b + c\nf ~ w", "~ is not part of a factor model"),
        ("f =~ a + c(1, 2)*b", "cannot stand before"),
        ("f =~ a + 1 2*b", "cannot stand before"),
        ("f =~ a + 1e999*b", "cannot stand before"),
        ("f =~ a + b + a", "f =~ a twice"),
        ("f =~ a + b + c; h =~ f + w", "both a factor and an indicator"),
        ("f =~ a + b + c; f ~~ a", "must join two traits"),
        ("f =~ NA*a + b + c", "nothing sets the scale of factor 'f'"),
        ("f =~ a + b + c; a ~~ -1*a", "cannot be fixed at -1"),
        ({"f": "abc"}, "needs a list of traits"),
        ({"f": {"a": "1"}}, "must be a number"),
        (["a", "b"], "must be a dict"),
    ],
)
def test_faults_are_located(model, message):
    with pytest.raises(pk.InputError, match=message):
        entries(model)


def test_limits():
    names = "+".join(f"y{j}" for j in range(5000))
    refused = {
        "f =~ " + "a" * MAX_CHARACTERS: "200,000 characters",
        f"{names} ~~ {names}": "10,000 terms",
        f"f =~ {names}": "limit is 3,000",
        "f =~ " + "(" * 100_000 + "1*a": "cannot stand before",
        "f =~ " + "1" * 100_000 + "e*a": "cannot stand before",
    }
    for text, message in refused.items():
        with pytest.raises(pk.InputError, match=message):
            entries(text)


PIECES = [*"fgabck01.e()`#;++*~é", "=~", "=~", "~~", ":=", "NA", "-2", "start"]
MODIFIERS = st.sampled_from(["", "", "", "NA*", "0*", "1*", "-0.5*", "k*", "m*", "start(2)*"])
TERMS = st.builds(str.__add__, MODIFIERS, st.sampled_from("abcdwx"))
SUMS = st.lists(TERMS, min_size=1, max_size=5, unique_by=lambda term: term[-1]).map("+".join)
STATEMENTS = st.one_of(
    st.builds(
        "{} =~ {}".format,
        st.sampled_from("fg"),
        SUMS,
    ),
    st.builds("{} ~~ {}".format, st.sampled_from("abc"), TERMS),
    st.builds("{} ~~ {}{}".format, st.sampled_from("fg"), MODIFIERS, st.sampled_from("fg")),
)


@settings(max_examples=200)
@given(
    st.text(max_size=60) | st.lists(st.sampled_from([*PIECES, " ", "\n"]), max_size=30).map("".join)
)
def test_any_text_is_a_model_or_an_input_error(text):
    with contextlib.suppress(pk.InputError):
        assert read_model(text, "marker", False).factors


@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
@settings(max_examples=60)
@given(st.lists(STATEMENTS, min_size=1, max_size=4).map("\n".join))
def test_any_model_is_fitted_or_refused(text):
    data = simulate(80)
    with contextlib.suppress(pk.InputError):
        fit = pk.cfa(text, data)
        assert fit.loglik <= fit.fit_indices["saturated_loglik"] + 1e-6
    with contextlib.suppress(pk.InputError):
        fit = pk.bayesian_cfa(text, data, chains=1, draws=10, warmup=10, thin=1)
        assert fit.scores.notna().all().all()
