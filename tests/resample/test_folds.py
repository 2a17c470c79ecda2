import numpy as np
import phenokit as pk
import pytest
from phenokit.data import as_factor
from phenokit.resample.folds import given_folds, level_folds, row_folds


def test_folds_of_rows_follow_the_ids_and_balance_every_stratum():
    rng = np.random.default_rng(0)
    ids, strata, order = np.arange(41), rng.integers(3, size=41), rng.permutation(41)
    folds = row_folds(41, 4, 1, list(ids), strata).codes
    assert (row_folds(41, 4, 1, list(ids[order]), strata[order]).codes == folds[order]).all()
    assert (row_folds(41, 4, 2, list(ids), strata).codes != folds).any()
    for rows in (ids >= 0, *(strata == code for code in range(3))):
        assert np.ptp(np.bincount(folds[rows], minlength=4)) <= 1


def test_folds_keep_each_level_whole():
    groups = as_factor(np.repeat(list("abcdefg"), 3), "groups")
    folds = level_folds(groups, 3, 1)
    assert groups.determines(folds)
    assert sorted(folds.counts) == [6, 6, 9]
    assert (level_folds(groups, 7, 1).codes == groups.codes).all()
    with pytest.raises(pk.InputError, match="the levels 'b' are in several folds"):
        given_folds(as_factor(np.arange(21) < 4, "folds"), groups)
