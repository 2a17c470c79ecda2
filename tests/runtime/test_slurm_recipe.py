"""The manual's batch script, run as it is written, on local processes."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
import runs
from capped import linux_only
from phenokit.cli import main

MANUAL = Path(__file__).parents[2] / "docs" / "clusters.md"
# Stand-ins keep every process on this machine, on the loopback address. The command waits until
# the test has knocked at the cluster, and then draws fewer permutations.
STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "dask": 'exec "$PYTHON" -m dask "$@" --host 127.0.0.1',
    "phenokit": 'until [ -e go ]; do sleep 0.05; done; exec "$PYTHON" -m phenokit.cli "$@" -n 99',
}


def write_study():
    rng, ids = np.random.default_rng(0), [f"s{i}" for i in range(20)]
    coords = rng.normal(rng.normal(0, 5, (5, 2)), 0.1, (20, 5, 2))
    pk.write_landmarks(pk.Landmarks(coords, ids), "skulls.tps")
    pk.write_table(pd.DataFrame({"id": ids, "species": ["a", "b"] * 10}), "specimens.csv")


def run_locally(*words):
    study = ["skulls.tps", "-d", "specimens.csv", "-f", "shape ~ log(size) * species", "-n", "99"]
    with pytest.raises(SystemExit) as ending:
        main(["anova", *study, *words])
    return ending.value.code


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study()
    (programs := tmp_path / "bin").mkdir()
    for name, body in STAND_INS.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n", "utf-8")
        (programs / name).chmod(0o755)
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    given = {"PATH": path, "PYTHON": sys.executable, "SLURM_CPUS_PER_TASK": "1"}
    process = subprocess.Popen(["bash", "-c", script], env=os.environ | given, process_group=0)
    yield process
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@linux_only
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs OpenSSL")
def test_the_job_admits_only_its_own_key_and_leaves_none_behind(job, tmp_path, capsys):
    distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")

    def scheduler_files():
        assert job.poll() is None
        return [x for x in tmp_path.glob("*/scheduler.json") if x.read_bytes().endswith(b"}")]

    runs.wait_for(scheduler_files)
    (file,) = scheduler_files()
    address = json.loads(file.read_bytes())["address"]
    assert address.startswith("tls://127.0.0.1:")
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700

    def connect(place, **keys):
        security = distributed.Security(tls_ca_file=str(file.with_name("cert.pem")), **keys)
        return distributed.Client(place, security=security, timeout=0.5, set_as_default=False)

    def keys_in(folder):
        return {f"tls_client_{x}": str(folder / f"{x}.pem") for x in ("cert", "key")}

    another = "req -x509 -newkey ed25519 -nodes -subj /CN=phenokit -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *another.split()], check=True, capture_output=True)
    with pytest.raises(OSError):  # noqa: PT011
        connect(address, **keys_in(tmp_path))
    with pytest.raises(OSError):  # noqa: PT011
        connect(address.replace("tls", "tcp"), require_encryption=False)
    assert run_locally("--scheduler", str(file)) == 1
    assert "uses TLS" in capsys.readouterr().err

    security = distributed.Security(
        tls_ca_file=str(file.with_name("cert.pem")), **keys_in(file.parent)
    )
    with distributed.Client(address, security=security, set_as_default=False) as client:
        client.wait_for_workers(1)
        (worker,) = client.scheduler_info()["workers"].items()
    assert worker[0].startswith("tls://127.0.0.1:")
    assert worker[1]["nanny"].startswith("tls://127.0.0.1:")
    started = psutil.Process(job.pid).children(recursive=True)

    (tmp_path / "go").touch()
    assert job.wait(120) == 0
    assert run_locally("-o", "local.csv") == 0
    assert (tmp_path / "anova.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    assert not file.parent.exists()

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    runs.wait_for(lambda: not any(map(is_alive, started)))
