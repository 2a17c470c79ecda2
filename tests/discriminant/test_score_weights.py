import numpy as np
import pandas as pd
import phenokit as pk
import pytest


@pytest.mark.parametrize("index", [None, [f"s{i}" for i in range(60)]])
def test_weights_follow_their_rows(index):
    rng = np.random.default_rng(0)
    y = pd.Series(np.arange(60) % 2, index)
    x = pd.DataFrame(rng.normal(size=(60, 3)) + y.to_numpy()[:, None], index, list("abc"))
    model = pk.MultiDA().fit(x, y)
    right = (y == model.predict(x)).astype(float)
    assert model.score(x, y) < 1
    assert model.score(x.sort_values("a"), y, right[::-1]) == 1
    assert model.score(x, y[::-1], right.to_numpy()) == 1
