import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.formula import Design, parse_formula

X = np.array([1.0, 2, 4, 3, 7, 5, 9, 8, 6, 12, 10, 15])
DATA = pk.Dataset(
    {
        "y": np.cos(X),
        "x": X,
        "a": list("pqr") * 4,
        "b": list("uv") * 6,
        "Snout.eye": X + 1,
        "head length": X**2,
        "flag": X > 5,
        "dose": pd.Categorical(["low", "mid", "high"] * 4, ["low", "mid", "high"], ordered=True),
    }
)


def design(right):
    return Design.of(parse_formula(f"y ~ {right}"), DATA)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b + x", "a b x a:b"),
        ("b + a:b", "b b:a"),
        ("a*b*x", "a b x a:b a:x b:x a:b:x"),
        ("a/b/x", "a a:b a:b:x"),
        ("(a + b)/x", "a b a:b:x"),
        ("a + b %in% a", "a a:b"),
        ("(a + b + x)^2 - a:x", "a b x a:b b:x"),
        ("a + a + b:a + a:b", "a a:b"),
        ("log( x )*a", "log(x) a log(x):a"),
    ],
)
def test_terms_are_those_of_r(right, terms):
    assert [":".join(term) for term in design(right).terms] == terms.split()


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("a*b", "(Intercept) aq ar bv aq:bv ar:bv"),
        ("a/b", "(Intercept) aq ar ap:bv aq:bv ar:bv"),
        ("0 + x + b + a", "x bu bv aq ar"),
        ("b - 1", "bu bv"),
        ("-1 + x:b", "x:bu x:bv"),
        ("x + x:b", "(Intercept) x x:bv"),
        ("flag + dose", "(Intercept) flagTrue dose.L dose.Q"),
    ],
)
def test_columns_are_those_of_r(right, columns):
    assert list(design(right).columns) == columns.split()


@pytest.mark.parametrize(
    ("right", "values"),
    [
        ("I(x^2)", X**2),
        ("I(x**2)", X**2),
        ("I(-x^2 / 2 + 1)", 1 - X**2 / 2),
        ("I(2^-x)", 2**-X),
        ("log(Snout.eye)", np.log(X + 1)),
        ("sqrt(`head length`)", X),
        ('Q("head length")', X**2),
        ("np.log(x, base = 2)", np.log2(X)),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("center(x)", X - X.mean()),
        ("I(x > 3 & x < 9)", (X > 3) & (X < 9)),
        ('I(a == "q")', np.arange(12) % 3 == 1),
        ("poly(x, 2, raw = TRUE)", np.column_stack([X, X**2])),
        ("C(a, sum)", [[1, 0], [0, 1], [-1, -1]] * 4),
        ("C(a, contr.helmert)", [[-1, -1], [1, -1], [0, 2]] * 4),
        ('C(a, Treatment("r"))', [[1, 0], [0, 1], [0, 0]] * 4),
        ('factor(a, reference="q")', [[1, 0], [0, 0], [0, 1]] * 4),
    ],
)
def test_transforms(right, values):
    assert_allclose(design(right).matrix()[:, 1:], np.reshape(values, (12, -1)))


def test_poly_is_orthonormal_with_positive_leading_coefficients():
    q, r = np.linalg.qr(np.vander(X, 4, increasing=True))
    assert_allclose(
        design("poly(x, 3)").matrix()[:, 1:], (q * np.sign(np.diag(r)))[:, 1:], atol=1e-12
    )


def test_new_data_get_the_transforms_and_levels_of_the_fit():
    fitted = design("poly(x, 2) + scale(Snout.eye):a")
    assert_allclose(fitted.matrix(fitted.variables_of(DATA[[7, 1]]), 2), fitted.matrix()[[7, 1]])
    with pytest.raises(pk.InputError, match=r"'a' has the level 'P'.*did you mean 'p'"):
        fitted.variables_of(DATA[:1].assign(a=["P"]))


def test_several_responses():
    for left in ("y + log(x)", "cbind(y, log(x))"):
        fit = pk.lm(f"{left} ~ a", DATA)
        assert list(fit.coef) == ["y", "log(x)"]
        assert_allclose(
            fit.fitted + fit.residuals, np.column_stack([np.cos(X), np.log(X)]), atol=1e-12
        )


def test_thousands_of_responses_need_no_recursion():
    columns = dict(
        zip(
            map("v{}".format, range(3000)),
            np.random.default_rng(0).normal(size=(3000, 12)),
            strict=True,
        )
    )
    fit = pk.lm(" + ".join(columns) + " ~ x", {**columns, "x": X})
    assert_array_equal(fit.coef.columns, list(columns))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x +", "expected a column.*found the end"),
        ("y ~ (x", r"expected '\)'"),
        ("y ~ head length", "backticks"),
        ("y = x", "expected '~'"),
        ("~ x", "needs a response"),
        ("y ~ x^2", r"write I\(x\^2\)"),
        ("y ~ x + 2", "not a term"),
        ("y ~ y + x", "both the response and a predictor"),
        ("y ~ x + (1 | a)", "mixed model|lmm"),
        ("y ~ open('notes.txt')", "cannot call 'open'"),
        ("y ~ x.sum()", "cannot call 'x.sum'"),
        ("y ~ log(x, 2, 3)", "wrong arguments"),
        ("y ~ log(a)", "'a' must be a regular array of real numbers"),
        ("y ~ poly(flag, 2)", "only 2 distinct values"),
        ("y ~ C(a, summ)", "did you mean 'sum'"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested more than"),
        ("y ~ " + "*".join(f"log(x + {i})" for i in range(40)), "more than 10,000 terms"),
    ],
    ids=lambda text: text[:25],
)
def test_bad_formulas_are_explained(formula, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lm(formula, DATA)


PIECES = [
    *"xab+-*/:^(),01 2|=.[]'",
    "I(",
    "C(",
    "log(",
    "poly(",
    "scale(",
    "cbind(",
    "flag",
    "==",
    "dose",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
@pytest.mark.filterwarnings("ignore::phenokit.DataWarning")
def test_any_text_gives_a_fit_or_an_input_error(right):
    try:
        fit = pk.lm(f"y ~ {right}", DATA)
    except pk.InputError:
        return
    assert_allclose(fit.fitted + fit.residuals, np.cos(X)[:, None], atol=1e-9)
