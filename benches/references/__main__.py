"""python -m benches.references [METHOD or PATTERN ...] records the peers' answers.

A peer that gives no answer keeps its earlier answer, unless the inputs have changed.
"""

import importlib.metadata
import json
import sys
import warnings
from contextlib import closing, suppress
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

import numpy as np

from benches.method import Method, Peer
from benches.references import FILE, abridged, comparable, fingerprint
from benches.timing import Inputs, R, RSession

# With no time at all, R would not run the job.
ONCE = 1e-9
PATIENCE_SECONDS = 60


def _in_r(peer: R, inputs: Inputs, r: RSession) -> tuple[str, Any] | None:
    found = r.time(
        replace(peer, setup=f"set.seed(1); {peer.setup}"), inputs, ONCE, PATIENCE_SECONDS
    )
    if found is None or found.answer is None:
        return None
    versions = []
    for package in dict.fromkeys(peer.packages or ("base",)):
        parts = r.time(R(f"packageVersion('{package}')", packages=()), {}, ONCE).answer
        versions.append(f"{package} {'.'.join(f'{part:.0f}' for part in parts)}")
    return f"R: {', '.join(versions)}", found.answer


def _in_python(name: str, peer: Peer, inputs: Inputs) -> tuple[str, Any] | None:
    versions = []
    for word in name.replace(",", "").split():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{word} {importlib.metadata.version(word)}")
    with suppress(ImportError):
        return f"Python: {', '.join(versions)}", peer(inputs)
    return None


def _record(method: Method, before: dict[str, Any], r: RSession) -> dict[str, Any]:
    n = min(method.sizes)
    inputs, peers = method.inputs(n), {}
    given = {"n": n, "inputs": fingerprint(inputs)}
    same_inputs = before and np.isclose(before["inputs"], given["inputs"]) and before["n"] == n
    for name, peer in method.peers.items():
        if not (isinstance(peer, R) or callable(peer)):
            continue
        found = _in_r(peer, inputs, r) if isinstance(peer, R) else _in_python(name, peer, inputs)
        if found is None:
            print(f"{method.name}: {name} is not installed, or too slow", file=sys.stderr)
            if same_inputs and name in before["peers"]:
                peers[name] = before["peers"][name]
            continue
        answer = abridged(found[1])
        # A count or an array's shape shows that the job was done, and not that it was done right.
        if answer["length"] > 2 or not all(x.is_integer() for x in answer["entries"]):
            peers[name] = {"version": found[0], **answer}
    return {**given, "numpy": np.__version__, "peers": peers}


def main(patterns: list[str]) -> None:
    warnings.simplefilter("ignore")
    methods = comparable()
    chosen = [name for name in methods if any(fnmatch(name, pattern) for pattern in patterns)]
    if not chosen:
        sys.exit("no row with a comparable peer has such a name")
    records = json.loads(FILE.read_text("utf-8")) if FILE.exists() else {}
    with closing(RSession()) as r:
        for name in chosen:
            print(name, flush=True)
            records[name] = _record(methods[name], records.get(name, {}), r)
            lines = (
                f"{json.dumps(key)}: {json.dumps(record, separators=(',', ':'), allow_nan=False)}"
                for key, record in sorted(records.items())
                if key in methods and record["peers"]
            )
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
