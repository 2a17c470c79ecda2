"""Each family against SciPy or a slow definition, and against itself."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from phenokit.family import Family, Responses, Rows, apply_link, as_family, invert_link
from phenokit.family.definition import FAMILIES
from scipy import optimize, special, stats

# The ordinal family needs its thresholds, and is tested with its regressions.
LIKELIHOODS = [name for name in FAMILIES if not name.startswith(("quasi", "ordinal"))]
VARIANTS = [as_family(name) for name in LIKELIHOODS] + [
    Family("poisson", "log", "inflated"),
    Family("poisson", "sqrt", "truncated"),
    Family("negative_binomial", "log", "hurdle"),
    Family("nbinom1", "identity", "inflated", linear_dispersion=True),
    Family("binomial", "cloglog", "hurdle"),
    Family("beta_binomial", "probit", "inflated"),
    Family("beta", "cauchit"),
    Family("gamma", "inverse", "hurdle"),
    Family("tweedie", "log", "inflated"),
]


def rows_of(family, y, *predictors, size=1.0):
    responses = Responses(np.atleast_1d(np.asarray(y, float)), np.array([size], float))
    return Rows.of(family, *predictors, responses=responses)


def typical(family, n):
    size = 7.0 if family.traits.support == "trials" else 1.0
    rows = rows_of(family, np.zeros(n), 0.6, 0.4, -0.8, -0.5, 1.7, size=size)
    return rows.with_response(rows.simulate(1, 3)[0])


@given(st.floats(-4, 9), st.floats(-3, 8))
def test_densities_and_tails_match_scipy(eta, ln_dispersion):
    mean, d, share = np.exp(eta), np.exp(ln_dispersion), special.expit(eta / 2)
    peers = {
        "gaussian": stats.norm(eta, d),
        "lognormal": stats.lognorm(min(d, 5), scale=mean),
        "gamma": stats.gamma(d, scale=mean / d),
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(d, d / (d + mean)),
        "nbinom1": stats.nbinom(mean / d, 1 / (1 + d)),
        "binomial": stats.binom(30, share),
        "beta_binomial": stats.betabinom(30, share * d, (1 - share) * d),
        "beta": stats.beta(share * d, (1 - share) * d),
    }
    for name, peer in peers.items():
        family = as_family(name)
        size = 30 if family.traits.support == "trials" else 1
        y = peer.ppf([0.01, 0.4, 0.99])
        y = y.clip(1e-9, 1 - 1e-9) if name == "beta" else y
        predictors = (
            eta / 2 if family.link == "logit" else eta,
            np.log(min(d, 5) if name == "lognormal" else d),
        )
        rows = rows_of(family, y / size, *predictors, size=size)
        density = peer.logpmf(y) if family.discrete else peer.logpdf(y)
        assert_allclose(rows.log_density(), density, 1e-8, 1e-8, err_msg=name)
        assert_allclose(
            rows.cdf(), [peer.cdf(y - family.discrete), peer.cdf(y)], 0, 1e-8, err_msg=name
        )
        assert_allclose(
            [rows.mean[0] * size, rows.variance[0] * size**2],
            peer.stats(),
            1e-8,
            1e-12,
            err_msg=name,
        )


SPREADS = [(0.05, 0.3), (2.5, 0.1), (3, 1), (4, 30), (60, 1), (900, 0.5), (900, 90), (300, 5e3)]


@pytest.mark.parametrize(("mean", "phi"), [*SPREADS, (5000, 20), (1e-9, 2), (7.3, 0.03)])
def test_com_poisson_is_its_series(mean, phi):
    y = np.arange(10_000.0)

    def log_mass(ln_rate):
        return special.log_softmax(y * ln_rate - special.gammaln(y + 1) / phi)

    expected = log_mass(
        optimize.brentq(lambda x: np.exp(log_mass(x)) @ y - mean, -30, 90, xtol=1e-14)
    )
    rows, mass = rows_of(as_family("com_poisson"), y, np.log(mean), np.log(phi)), np.exp(expected)
    assert_allclose(rows.log_density(), expected, 1e-8, 1e-8)
    assert_allclose(rows.cdf(), [mass.cumsum() - mass, mass.cumsum()], 0, 1e-10)
    assert rows.variance[0] == pytest.approx(mass @ (y - mean) ** 2, rel=1e-9)


@pytest.mark.parametrize(("mean", "phi"), [*SPREADS, (1e7, 3), (1e7, 1e6)])
def test_com_poisson_draws_and_scores_at_any_spread(mean, phi):
    rows = rows_of(as_family("com_poisson"), np.zeros(20_000), np.log(mean), np.log(phi))
    rows = rows.with_response(rows.simulate(1, 0)[0])
    below, through = rows.cdf()
    uniform = below + np.random.default_rng(0).random(rows.count) * (through - below)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert_scores_are_slopes(rows.take(np.arange(20)))


@pytest.mark.parametrize(("phi", "power"), [(2, 1.5), (0.5, 1.1), (0.003, 1.4), (1, 1.95)])
def test_tweedie_is_a_poisson_sum_of_gammas(phi, power):
    mean, y, j = 3, np.array([2.5, 3.1, 3.4]), np.arange(1, 5000)[:, None]
    count = stats.poisson(mean ** (2 - power) / (phi * (2 - power)))
    total = stats.gamma(
        j * (2 - power) / (power - 1), scale=phi * (power - 1) * mean ** (power - 1)
    )
    rows = rows_of(as_family("tweedie"), y, np.log(mean), np.log(phi), 0, special.logit(power - 1))
    assert_allclose(np.exp(rows.log_density()), (count.pmf(j) * total.pdf(y)).sum(axis=0), 1e-9)
    assert_allclose(rows.cdf()[1], count.pmf(0) + (count.pmf(j) * total.cdf(y)).sum(axis=0), 1e-9)


def assert_scores_are_slopes(rows):
    for slot, values in enumerate(rows.predictors):
        up, down = (rows.with_predictor(slot, values + step) for step in (1e-5, -1e-5))
        assert_allclose(
            rows.score()[slot], (up.log_density() - down.log_density()) / 2e-5, 1e-6, 1e-7
        )
        assert_allclose(rows.mean_slopes()[slot], (up.mean - down.mean) / 2e-5, 1e-6, 1e-7)


@pytest.mark.parametrize("family", VARIANTS, ids=lambda x: f"{x.title} {x.link}")
def test_scores_are_the_slopes_of_the_density(family):
    assert_scores_are_slopes(typical(family, 40))


@pytest.mark.parametrize("family", VARIANTS, ids=lambda x: f"{x.title} {x.link}")
def test_draws_follow_the_distribution(family):
    rows = typical(family, 4000)
    (below, through), y = rows.cdf(), rows.responses.y
    uniform = below + np.random.default_rng(0).random(len(y)) * (through - below)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert abs(y.mean() - rows.mean[0]) < 4 * np.sqrt(rows.variance[0] / len(y))
    if family.name != "lognormal":  # Its sample variance is too wild.
        assert y.var() == pytest.approx(rows.variance[0], rel=0.2)
    if family.discrete:
        assert_allclose(through - below, np.exp(rows.log_density()), atol=1e-10)


def test_a_huge_theta_is_the_poisson():
    poisson = rows_of(as_family("poisson"), [0, 3, 40, 500], 3.0)
    clumped = replace(poisson.with_predictor(1, 35.0), family=as_family("nbinom2"))
    assert_allclose(clumped.log_density(), poisson.log_density(), 1e-11)


@pytest.mark.parametrize(
    "link", ["identity", "log", "sqrt", "inverse", "logit", "probit", "cloglog", "cauchit"]
)
def test_links_invert(link):
    mean = np.array([1e-6, 0.2, 0.5, 0.999])
    assert_allclose(invert_link(link, apply_link(link, mean))[0], mean, 1e-9)
