import phenokit as pk
import pytest
from phenokit.formula import parse_formula


@pytest.mark.parametrize(
    ("text", "random"),
    [
        ("y ~ x + (1|a)", ["(1 | a)"]),
        ("y ~ (x||a) + x", ["(x || a)"]),
        ("y ~ x + (0 + x | a/b/c)", ["(0 + x | a)", "(0 + x | a:b)", "(0 + x | a:b:c)"]),
        ("y ~ . + (1 | a) + (1 | b:c)", ["(1 | a)", "(1 | b:c)"]),
    ],
)
def test_random_terms_are_set_apart_from_the_fixed(text, random):
    formula = parse_formula(text, ["y", "x", "a"], random=True)
    assert [str(term) for term in formula.random] == random
    assert formula.terms == (("x",),)
    assert formula.intercept
    assert "a" in formula.columns


@pytest.mark.parametrize(
    "text", ["y ~ (0 | a)", "y ~ (x | 1)", "y ~ (1 | a | b)", "y ~ x:(1 | a)", "y ~ x - (1 | a)"]
)
def test_malformed_random_terms_are_refused(text):
    with pytest.raises(pk.InputError):
        parse_formula(text, random=True)


def test_a_model_without_random_effects_points_to_lmm():
    with pytest.raises(pk.InputError, match=r"\(1 \| a\) needs a mixed model"):
        parse_formula("y ~ x + (1 | a)")
