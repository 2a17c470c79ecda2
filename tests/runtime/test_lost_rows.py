from unittest.mock import Mock

import pytest

cluster = pytest.importorskip("phenokit.runtime.cluster")


@pytest.mark.parametrize(
    ("status", "living", "expected"),
    [("lost", {}, None), ("finished", {}, None), ("finished", {"worker": 1}, "rows")],
)
def test_slow_rows_are_awaited_only_while_their_worker_lives(status, living, expected):
    future = Mock(status=status, **{"result.side_effect": [TimeoutError, "rows"]})
    client = Mock(**{"submit.return_value": future, "nthreads.return_value": living})
    assert cluster.Cluster(client, sum, 1)._fetch(future, "worker") == expected
    assert future.cancel.called == (expected is None)
