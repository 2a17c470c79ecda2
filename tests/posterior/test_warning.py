import numpy as np
import phenokit as pk
import pytest
from phenokit.posterior import Posterior


def test_a_total_effective_size_is_compared_with_a_total():
    draws = np.random.default_rng(0).normal(size=(4, 60, 1))
    with pytest.warns(pk.ConvergenceWarning, match=r"\d in all, under the 400 needed"):
        Posterior(draws, ("a",), settings={}).warn_unless_converged()
