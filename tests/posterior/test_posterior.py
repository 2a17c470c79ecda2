import pickle

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phenokit.posterior import Sampling
from scipy.signal import lfilter
from scipy.stats import norm, rankdata


def autoregressive(rho, chains=4, draws=1000, seed=0):
    noise = np.random.default_rng(seed).normal(size=(chains, draws + 500))
    return lfilter([1], [1, -rho], noise)[:, 500:]


def posterior_of(**draws):
    return pk.Posterior(np.stack(list(draws.values()), axis=2), list(draws))


@pytest.fixture
def awkward():
    shift = np.arange(4)[:, None]
    return posterior_of(
        free=autoregressive(0),
        slow=autoregressive(0.9),
        alternating=autoregressive(-0.5),
        heavy=autoregressive(0.3) / autoregressive(0.3, seed=1),
        apart=autoregressive(0.5) + shift,
        wider=autoregressive(0) * (1 + shift),
        tied=autoregressive(0.5).round(),
    )


def test_rhat_follows_its_definition(awkward):
    def rhat(x):
        z = norm.ppf((rankdata(x).reshape(x.shape) - 0.375) / (x.size + 0.25))
        n, within = z.shape[1], z.var(axis=1, ddof=1).mean()
        return np.sqrt((n - 1) / n + z.mean(axis=1).var(ddof=1) / within)

    for name in awkward:
        halves = awkward[name].reshape(8, -1)
        expected = max(rhat(halves), rhat(abs(halves - np.median(halves))))
        assert awkward.rhat[name] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("rho", [0, 0.8, 0.99])
def test_effective_size_of_an_autoregression(rho):
    posterior = posterior_of(x=autoregressive(rho, draws=100_000))
    assert posterior.ess_bulk["x"] == pytest.approx(400_000 * (1 - rho) / (1 + rho), rel=0.15)


@pytest.mark.filterwarnings("ignore")
def test_arviz_reads_the_draws_and_agrees(awkward):
    arviz = pytest.importorskip("arviz")
    exported = awkward.to_arviz()
    peers = {
        "rhat": arviz.rhat(exported),
        "ess_bulk": arviz.ess(exported, method="bulk"),
        "ess_tail": arviz.ess(exported, method="tail", prob=(0.05, 0.95)),
        "mcse": arviz.mcse(exported),
    }
    for column, peer in peers.items():
        assert_allclose(awkward.table[column], [float(peer[name]) for name in awkward], rtol=1e-3)
    assert arviz.summary(exported).index.tolist() == list(awkward)
    assert len(posterior_of(**{"Na/K": autoregressive(0)}).to_arviz().posterior.data_vars) == 1


def test_summary_uses_every_draw_of_odd_chains():
    x = autoregressive(0.2, 3, 101)
    row = posterior_of(x=x).summary(0.8).loc["x"]
    expected = [x.mean(), x.std(ddof=1), *np.quantile(x, [0.1, 0.9])]
    assert_allclose(row[["mean", "sd", "lower", "upper"]], expected)


def test_disagreement_in_place_or_in_spread_is_named(awkward):
    with pytest.warns(pk.ConvergenceWarning, match="disagree on 'apart', 'wider'"):
        awkward.warn_unless_converged()
    with pytest.warns(pk.ConvergenceWarning, match="effective sample size of 'slow'"):
        awkward.select(["free", "slow"]).warn_unless_converged()
    assert "NOT CONVERGED" in repr(awkward)
    assert awkward.select("free").converged


def test_constants_pass_but_stuck_or_broken_chains_do_not():
    ones = np.ones((4, 1000))
    assert posterior_of(x=autoregressive(0), fixed=0.1 * ones).converged
    assert not posterior_of(stuck=ones * np.arange(4)[:, None]).converged
    assert not posterior_of(broken=ones * np.nan).converged


def test_frames_pickles_and_plots(awkward):
    assert_array_equal(awkward.to_frame().loc[2, "slow"], awkward["slow"][2])
    assert pickle.loads(pickle.dumps(awkward)).table.equals(awkward.table)
    assert not awkward.draws.flags.writeable
    ax = awkward.plot()
    assert ax.child_axes[0].get_title("left") == "apart"
    assert len(ax.child_axes[0].lines) == 4


def test_bad_input(awkward):
    with pytest.raises(pk.InputError, match="did you mean 'slow'"):
        awkward["slwo"]
    with pytest.raises(pk.InputError, match="shape"):
        pk.Posterior(np.zeros((10, 2)), ["a", "b"])
    with pytest.raises(pk.InputError, match="chains must be a whole number"):
        Sampling(0, 100, 100, 1, 0)
    with pytest.raises(pk.InputError, match="raise thin"):
        Sampling(4, 10**8, 0, 1, 0).run(print, 10**6)
