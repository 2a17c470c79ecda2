"""Matching a table to specimens."""

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method
from benches.timing import Inputs


def specimens_and_table(n: int) -> Inputs:
    rng = np.random.default_rng(1)
    ids, size = np.array([f"specimen{i}" for i in range(n)]), rng.uniform(size=n)
    table = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("x")
    table = table.assign(id=rng.permutation(ids), sex=rng.choice(["F", "M"], n))
    frame = pd.DataFrame({"id": ids, "size": size})
    return {"dataset": pk.Dataset({"size": size}, ids), "frame": frame, "table": table}


METHODS = [
    Method(
        "Dataset.join",
        "n × 10, by text ids",
        (50, 2000),
        specimens_and_table,
        lambda x: x["dataset"].join(x["table"], on="id").array("x0"),
        {"pandas": lambda x: x["frame"].merge(x["table"], on="id", validate="1:1")["x0"]},
    )
]
