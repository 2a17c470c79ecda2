"""Formulas mean what they mean in R 4.5, or are refused."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.formula import Design, parse_formula

X = np.array([1.0, 2, 4, 3, 7, 5, 9, 8, 6, 12, 10, 15])
DATA = pd.DataFrame(
    {
        "y": np.cos(X),
        "x": X,
        "a": list("pqr") * 4,
        "dose": [2, 3, 4] * 4,
        "code": ["1", "1", "x"] * 4,
        "size": pd.Categorical(["s", "m", "l"] * 4, ["s", "m", "l"], ordered=True),
    }
)
LINEAR_AND_QUADRATIC = np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6])


def columns(right, data=DATA):
    return pk.lm(f"y ~ {right}", data).design_matrix.to_numpy()[:, 1:]


@pytest.mark.parametrize(
    ("right", "values"),
    [
        ("scale(x, center = 3, scale = 2)", (X - 3) / 2),
        ("scale(x, 1, 1)", X - 1),
        ("scale(x, scale = 2)", (X - X.mean()) / 2),
        ("scale(x, 3)", (X - 3) / np.sqrt(((X - 3) ** 2).sum() / 11)),
        ("scale(x, scale = F)", X - X.mean()),
        ("scale(cbind(x, x^2), c(1, 2), c(3, 4))", np.c_[(X - 1) / 3, (X**2 - 2) / 4]),
        ("poly(x, 2, raw = T)", np.c_[X, X**2]),
        ("sin(2*pi*x/7)", np.sin(2 * np.pi * X / 7)),
        ("I(!x > 3 | x == 9)", (X <= 3) | (X == 9)),
        ("I(x > 2 & log(x - 2) > 0)", X > 3),
        ("I(code == 1)", [1, 1, 0] * 4),
        ('I(dose != "3")', [1, 0, 1] * 4),
        ("I(x * (factor(dose) == 3))", X * ([0, 1, 0] * 4)),
    ],
)
def test_numbers(right, values):
    assert_allclose(columns(right), np.reshape(values, (12, -1)), atol=1e-12)


@pytest.mark.parametrize(
    ("right", "rows"),
    [
        ("C(factor(dose), base = 2)", [[1, 0], [0, 0], [0, 1]]),
        ("C(dose, reference = 2)", [[0, 0], [1, 0], [0, 1]]),
        ("C(factor(dose), contr.treatment(3))", [[0, 0], [1, 0], [0, 1]]),
        ("C(dose, contr.treatment(3, 3))", [[1, 0], [0, 1], [0, 0]]),
        ("C(dose, contr.treatment, base = 3)", [[1, 0], [0, 1], [0, 0]]),
        ("C(a, contr.SAS)", [[1, 0], [0, 1], [0, 0]]),
        ("C(a, contr.sum(3))", [[1, 0], [0, 1], [-1, -1]]),
        ("relevel(factor(dose), ref = 2)", [[1, 0], [0, 0], [0, 1]]),
        ('C(relevel(a, "r"), sum)', [[0, 1], [-1, -1], [1, 0]]),
        ('factor(a, c("r", "unused", "q", "p"))', [[0, 1], [1, 0], [0, 0]]),
        ("factor(size)", LINEAR_AND_QUADRATIC),
        ("C(size)", LINEAR_AND_QUADRATIC),
        ("ordered(dose)", LINEAR_AND_QUADRATIC),
        ("factor(size, ordered = F)", [[0, 0], [1, 0], [0, 1]]),
    ],
)
def test_factors_also_on_a_new_row(right, rows):
    assert_allclose(columns(right), np.tile(rows, (4, 1)), atol=1e-12)
    fit = pk.lm(f"y ~ {right}", DATA)
    assert_allclose(fit.predict(DATA[1:2].to_dict("list")), fit.fitted[1:2])


@pytest.mark.parametrize(
    ("right", "in_r"),
    [
        (
            "ns(x, 3)",
            [
                [0.16441922, -0.41926901, 0.25484979],
                [0.17206737, 0.55073714, -0.32519506],
                [-1.08783443, 0.52397779, 1.56385664],
            ],
        ),
        ("ns(x)", [[-0.11454053], [0.31498646], [1.08813506]]),
        (
            "ns(x, knots = 5, Boundary.knots = c(2, 12))",
            [[-0.54951069, 0.32324158], [0.5640834, -0.16259107], [-0.41106335, 2.65356668]],
        ),
        (
            "splines::ns(x, 2, intercept = T)",
            [[0.56707065, -0.81994416], [0.50985617, -0.10348891], [0.40687011, 1.18613056]],
        ),
        (
            "bs(x, df = 3, degree = 2)",
            [
                [-0.91145218, 0.05194805, 0.0],
                [0.60714286, 0.39285714, 0.0],
                [0.21008403, -1.73257538, 2.52249135],
            ],
        ),
    ],
)
def test_splines_within_and_beyond_their_knots(right, in_r):
    design = Design.of(parse_formula(f"~ 0 + {right}"), pk.Dataset({"x": X}))
    new = design.variables_of(pk.Dataset({"x": [-1, 6.5, 20]}))
    assert_allclose(design.matrix(new, 3), in_r, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ scale(x, scale = 0)", "divides by 0"),
        ("y ~ scale(x, x)", "a number for each column"),
        ("y ~ C(dose, base = 4)", "position among the 3 levels"),
        ("y ~ C(dose, contr.treatment(2))", "number of levels"),
        ("y ~ C(a, sum, 1)", "too many"),
        ('y ~ C(a, sum, reference = "q")', "only treatment coding"),
        ('y ~ factor(a, levels = c("p", "q"))', "leaves out 'r'"),
        ("y ~ I(1 < x < 3)", "cannot be chained"),
        ('y ~ I(a < "q")', "== or !="),
        ("y ~ ns(dose, 6)", "lower df"),
        ("y ~ ns(x, 2.5)", "whole number"),
        ("y ~ T", "no column 'T'"),
        ("(y + x) ~ a", r"I\(y \+ x\)"),
    ],
)
def test_the_rest_is_refused(formula, message):
    with pytest.raises(pk.InputError, match=message):
        pk.lm(formula, DATA)


def test_a_column_hides_a_constant():
    data = DATA.assign(T=X, sex=["F", "M"] * 6)
    assert_allclose(columns("I(T^2)", data)[:, 0], X**2)
    assert_allclose(columns("C(sex, reference = F)", data)[:, 0], [0, 1] * 6)
    hidden, plain = (pk.glm("y ~ 1", data, dispersion=f"~ log({x})") for x in "Tx")
    assert hidden.loglik == pytest.approx(plain.loglik)


def test_an_unknown_comparison_drops_its_row_and_a_known_one_keeps_it():
    with pytest.warns(pk.DataWarning, match="2 rows dropped"):
        assert_allclose(columns("I(log(x - 2.5) > 0)")[:, 0], X[2:] > 3.5)
    data = DATA.assign(a=DATA.a.mask(X.round() % 14 == 1))
    with pytest.warns(pk.DataWarning, match="1 row dropped"):
        assert pk.lm('y ~ I(a != "p" | x > 14)', data).dropped == (0,)


@pytest.mark.parametrize("right", ["scale(x)", "poly(x, 2)", "ns(x, 3)"])
def test_transforms_learn_from_rows_that_lack_the_response(right):
    with pytest.warns(pk.DataWarning, match="dropped"):
        assert_allclose(columns(right, DATA.assign(y=DATA.y.mask(X == 15))), columns(right)[:-1])


def test_a_sum_within_cbind_is_one_response():
    fit = pk.lm("cbind(y + x, dose) ~ 1", DATA)
    assert_allclose(fit.coef, [[(DATA.y + X).mean(), 3]])


def test_a_binomial_response_may_be_declared_a_factor():
    data = DATA.assign(alive=["no", "yes", "yes"] * 4, fold=list("abcd") * 3)
    plain, declared, turned = (
        pk.glm(f"{y} ~ x", data, "binomial").coef["estimate"]
        for y in ("alive", "factor(alive)", 'relevel(alive, "yes")')
    )
    assert_allclose(declared, plain)
    assert_allclose(turned, -plain)
    fit = pk.gam("factor(alive) ~ x", data, "binomial")
    scores = [
        one.cross_validate(by="fold").table for one in (fit, pk.gam("alive ~ x", data, "binomial"))
    ]
    pd.testing.assert_frame_equal(*scores)
