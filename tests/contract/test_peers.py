"""Our answers against those that `make references` recorded from the peers, on simulated data."""

import inspect
import json

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from public_methods import CASES

from benches import references

RECORDS = json.loads(references.FILE.read_text("utf-8"))
WITHOUT_PEER = {
    "our own method": "branch_rates flip_mirrored spatial_null spread_points choose_templates",
    "in no released package": "geometric_null k_modules module_eigenanalysis module_map",
    "only a paper's script does this; our benchmark in NumPy is recorded": "decorrelate",
    "geomorph measures from the mean, and we from the median": "outliers",
    "each peer fits another deformation, so the tests use the known truth": "place_landmarks",
    "draws random numbers of its own": "simulate_tree simulate_trends",
    "the tests of meshes run trimesh itself": "read_mesh read_meshes write_mesh",
    "the tests read the file back": "write_landmarks write_table write_tree",
    "estimates nothing": "Covariance concatenate load options plot_difference plot_shapes",
}


@pytest.mark.filterwarnings("ignore:left out because", "ignore:like_r=True stopped")
@pytest.mark.parametrize("name", RECORDS)
def test_the_answer_is_the_peers(name, monkeypatch, tmp_path):
    monkeypatch.setattr("benches.subjects.io.FOLDER", tmp_path)
    record, method = RECORDS[name], references.comparable().get(name)
    assert method, f"no benchmark with a peer is called {name} any more: run `make references`"
    inputs = method.inputs(record["n"])
    cause = (
        f"The peers' inputs were drawn by NumPy {record['numpy']}, and this is {np.__version__}. "
        "If NumPy, the benchmark or our simulations give other inputs now, record them again: "
        f"make references METHODS={name}"
    )
    assert references.fingerprint(inputs) == pytest.approx(record["inputs"], rel=1e-6), (
        f"The inputs have changed, so this says nothing about the method. {cause}"
    )
    ours = references.abridged(method.ours(inputs))
    for theirs in record["peers"].values():
        message = f"The peer is {theirs['version']}. {cause}"
        assert ours["length"] == theirs["length"], message
        assert_allclose(ours["entries"], theirs["entries"], method.tolerance, err_msg=message)


def test_every_public_method_has_a_recorded_peer_or_a_reason():
    functions = {name for name in pk.__all__ if inspect.isfunction(getattr(pk, name))}
    public = {name.partition(".")[0] for name in (*CASES, *functions)}
    # The contenders in NumPy are our own code.
    compared = {
        name.partition(".")[0] for name, x in RECORDS.items() if x["peers"].keys() - {"NumPy"}
    }
    assert public - compared == set(" ".join(WITHOUT_PEER.values()).split())
