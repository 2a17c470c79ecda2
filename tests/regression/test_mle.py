import pickle

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from regression_cases import counts
from scipy import special

AGES = np.random.default_rng(0).normal(3700, 1300, 300)


def normal(mean, sd):
    return -0.5 * ((AGES - mean) / sd) ** 2 - np.log(sd)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "Nelder-Mead"},
        {"bounds": {"sd": (0, None)}},
        {"method": "annealing", "bounds": {"mean": (0, 1e4), "sd": (1, 1e4)}},
    ],
)
def test_every_method_finds_the_normal_from_afar(options):
    fit = pk.mle(normal, {"mean": 1, "sd": 1}, **options)
    sd = AGES.std()
    assert_allclose(
        fit.coef[["estimate", "se"]], [[AGES.mean(), sd / 300**0.5], [sd, sd / 600**0.5]], 1e-6
    )
    assert (fit.converged, fit.n_observations) == (True, 300)


def test_agrees_with_glm_on_profiles_too():
    data = counts()
    x, y = data.x.to_numpy() + 100, data.y.to_numpy()
    fit = pk.mle(
        lambda a, b: y * (a + b * x) - np.exp(a + b * x) - special.gammaln(y + 1), {"a": 0, "b": 0}
    )
    expected = pk.glm("y ~ x", {"x": x, "y": y}, "poisson")
    assert_allclose(fit.coef.iloc[:, :2], expected.coef.iloc[:, :2], 1e-5)
    assert_allclose(fit.confint(), expected.confint(), 1e-5)
    assert fit.aic == pytest.approx(expected.aic)
    assert fit.plot().get_ylabel() == "b"
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.coef.equals(fit.coef)
    with pytest.raises(pk.InputError, match="pickled without"):
        copy.confint()


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_in_mid_search_reaches_the_caller(error):
    def failing(mean, sd):
        if mean > 3690:
            raise error("mine")
        return normal(mean, sd)

    with pytest.raises(error, match="mine"):
        pk.mle(failing, {"mean": 3000, "sd": 1000})


@pytest.mark.parametrize(("sd", "most"), [(1000, 120), (100_000, 200)], ids=["convex", "concave"])
def test_a_smooth_surface_takes_few_calls(sd, most):
    calls = []
    pk.mle(lambda mean, sd: calls.append(mean) or normal(mean, sd), {"mean": 3000, "sd": sd})
    assert len(calls) < most


def test_annealing_leaves_a_lesser_peak():
    def peaks(x):
        return np.logaddexp(-(x**2), 2 - (x - 8) ** 2)

    assert pk.mle(peaks, {"x": 1}).coef.loc["x", "estimate"] == pytest.approx(0, abs=1e-6)
    found = pk.mle(peaks, {"x": 1}, method="annealing", bounds={"x": (-10, 10)})
    assert found.coef.loc["x", "estimate"] == pytest.approx(8)


def test_a_maximum_at_a_bound_has_a_one_sided_interval():
    with pytest.warns(pk.DataWarning, match="edge of the range.*'p'"):
        fit = pk.mle(lambda p: 20 * np.log1p(-p), {"p": 0.5}, bounds={"p": (0, 1)})
    assert_allclose(fit.confint().loc["p"], [0, 1 - np.exp(-3.841459 / 40)], atol=1e-6)


@pytest.mark.parametrize("loglik", [lambda a, b: -((a + b) ** 2), lambda a, b: a**2 + b**2])
def test_no_maximum_is_reported(loglik):
    with pytest.warns(pk.ConvergenceWarning, match="No clear maximum"):
        assert not pk.mle(loglik, {"a": 1, "b": 2}).converged


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        ({"mean": 0}, {}, "must be a function of 'mean'"),
        ({"mean": 0, "sd": -1}, {}, "not finite at the start"),
        ({"mean": 0, "sd": 1}, {"method": "annealing"}, "give both ends for 'mean', 'sd'"),
        ({"mean": 0, "sd": 1}, {"bounds": {"sd": (2, 3)}}, "holds its start"),
        ([0, 1], {}, "one number for each"),
    ],
)
def test_bad_input(start, options, message):
    with pytest.raises(pk.InputError, match=message):
        pk.mle(normal, start, **options)


def test_the_search_evaluates_no_point_twice():
    points = []

    def recorded(mean, sd):
        points.append((mean, sd))
        return normal(mean, sd)

    pk.mle(recorded, {"mean": 3000, "sd": 1000})
    # The first call checks the start, and the last gives the log-likelihood.
    assert len(set(points)) == len(points[1:-1])
