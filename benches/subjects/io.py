"""Reading and writing files. They lie in the page cache."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, R

FOLDER = Path(tempfile.gettempdir(), "phenokit-benches")


def saved(name: str, format: str, shape: tuple[int, int, int]) -> Inputs:
    """A file of pixel coordinates, made once so that writing it sets no memory peak."""
    path = FOLDER / "-".join([*map(str, shape), name])
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        coords = np.random.default_rng(1).uniform(1000, 4000, shape).round(5)
        ids = [f"specimen{i}" for i in range(len(coords))]
        pk.write_landmarks(pk.Landmarks(coords, ids), path, format)
    return {"path": str(path), "dims": shape[2]}


def ours(inputs: Inputs) -> Any:
    return pk.read_landmarks(inputs["path"]).coords[-1].T


def with_pandas(inputs: Inputs) -> Any:
    table = pd.read_csv(inputs["path"], index_col="id")
    return table.to_numpy()[-1].reshape(-1, inputs["dims"]).T


def geomorph(call: str) -> R:
    return R(f"a <- {call}; a[, , dim(a)[3]]", packages=("geomorph",))


def workload(name: str, format: str, shape: tuple[int, int, int], **peers: Any) -> Method:
    inputs = partial(saved, f"landmarks.{'csv' if format == 'wide' else format}", format, shape)
    about = " × ".join(f"{size:,}" for size in shape)
    return large(f"read-{name}", inputs, ours, peers, about=about)


TPS = geomorph('readland.tps(path, specID = "ID", warnmsg = FALSE)')
CSV = geomorph("{t <- read.csv(path, row.names = 1); arrayspecs(t, ncol(t) / dims, dims)}")

SKULLS, SIZES = "n × 100 × 3", (30, 500)


def measurements(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    species = [f"Genus species{i}" for i in range(40)]
    described = {"species": rng.choice(species, n), "sex": rng.choice(["F", "M"], n)}
    traits = {f"trait{j}": rng.normal(50, 10, n).round(3) for j in range(8)}
    ids = [f"specimen{i}" for i in range(n)]
    return pd.DataFrame({"id": ids, **described, "year": rng.integers(1990, 2025, n), **traits})


def expression(n: int) -> pd.DataFrame:
    values = np.random.default_rng(1).normal(5, 1, (300, n)).round(4)
    return pd.concat([measurements(300)["id"], pd.DataFrame(values).add_prefix("gene")], axis=1)


def catalogue(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    texts = {
        "image": [f"photos/IMG_{i:06}.JPG" for i in range(n)],
        "site": rng.choice([f"Mývatn, shore {i}" for i in range(50)], n),
        "date": np.datetime_as_string(rng.integers(9000, 20_000, n).astype("M8[D]")),
        "note": [f"seen at {metres} m" for metres in rng.integers(5000, size=n)],
    }
    return pd.concat([pd.DataFrame(texts), measurements(n).iloc[:, :5]], axis=1)


def in_file(name: str, write: Callable[[str], Any]) -> dict[str, Any]:
    FOLDER.mkdir(exist_ok=True)
    write(str(FOLDER / name))
    return {"path": str(FOLDER / name)}


def table_file(make: Callable[[int], pd.DataFrame], suffix: str, n: int) -> Inputs:
    table = make(n)
    return {"table": table, **in_file(f"table{suffix}", partial(pk.write_table, table))}


def last_cell(read: Callable[[str], pd.DataFrame]) -> Callable[[Inputs], Any]:
    return lambda inputs: read(inputs["path"]).iloc[-1, -1]


def with_polars(path: str) -> Any:
    import polars as pl

    return pl.read_csv(path).to_pandas()


def polars_write(inputs: Inputs) -> Any:
    import polars as pl

    return done(pl.from_pandas(inputs["table"]).write_csv(inputs["path"]))


def done(_: Any) -> int:
    return 0


def table(name: str, about: str, sizes: tuple[int, int], make: Any) -> Method:
    peers = {"pandas": last_cell(pd.read_csv), "polars": last_cell(with_polars)}
    inputs = partial(table_file, make, ".csv")
    return Method(name, about, sizes, inputs, last_cell(pk.read_table), peers)


def landmark_file(format: str, n: int) -> Inputs:
    suffix = {"wide": "csv", "long": "long.csv", "slicer": "mrk.json"}.get(format, format)
    inputs = saved(f"landmarks.{suffix}", format, (n, 100, 3))
    return {**inputs, "copy": f"{inputs['path']}.copy.{suffix}"}


def pandas_long(inputs: Inputs) -> Any:
    rows = pd.read_csv(inputs["path"])
    specimens, points = (pd.factorize(rows[name])[0] for name in ("specimen", "landmark"))
    coords = np.full((specimens.max() + 1, points.max() + 1, 3), np.nan)
    coords[specimens, points] = rows[["x", "y", "z"]]
    return coords[-1].T


def reading(format: str, sizes: tuple[int, int] = SIZES, **peers: Any) -> Method:
    inputs = partial(landmark_file, format)
    return Method(f"read_landmarks.{format}", SKULLS, sizes, inputs, ours, peers)


def writing(format: str, sizes: tuple[int, int] = SIZES, **peers: Any) -> Method:
    def inputs(n: int) -> Inputs:
        file = landmark_file(format, n)
        landmarks = pk.read_landmarks(file["path"], n_dims=3)
        return {**file, "landmarks": landmarks, "coords": landmarks.coords}

    def write(inputs: Inputs) -> int:
        pk.write_landmarks(inputs["landmarks"], inputs["copy"], format)
        return 0

    return Method(f"write_landmarks.{format}", SKULLS, sizes, inputs, write, peers)


def folder(n: int) -> Inputs:
    landmarks = pk.read_landmarks(landmark_file("tps", n)["path"])[:, :40]
    return in_file(f"markups-{n}", partial(pk.write_landmarks, landmarks, format="slicer"))


def sliders(n: int, width: int = 3) -> Inputs:
    rows = pd.DataFrame(pk.sliders_along(range(n + 2)) + 1, columns=["before", "slide", "after"])
    return in_file("sliders.csv", partial(pk.write_table, rows.iloc[:, :width]))


def mesh(suffix: str, n: int) -> Inputs:
    import trimesh

    side = round(np.sqrt(n))
    ring = trimesh.creation.torus(3, 1, major_sections=side, minor_sections=side)
    return in_file(f"mesh.{suffix}", ring.export)


def with_trimesh(inputs: Inputs) -> int:
    import trimesh

    return len(trimesh.load_mesh(inputs["path"], process=inputs["path"].endswith("stl")).vertices)


def mesh_to_write(suffix: str, n: int) -> Inputs:
    inputs = mesh(suffix, n)
    return {**inputs, "mesh": pk.read_mesh(inputs["path"])}


def write_mesh(inputs: Inputs) -> int:
    pk.write_mesh(inputs["mesh"], inputs["path"])
    return 0


def write_with_trimesh(inputs: Inputs) -> int:
    import trimesh

    own = inputs["mesh"]
    trimesh.Trimesh(own.vertices, own.faces, process=False).export(inputs["path"])
    return 0


def write_table(inputs: Inputs) -> int:
    pk.write_table(inputs["table"], inputs["path"])
    return 0


def alignment(n: int) -> Inputs:
    coords = np.random.default_rng(1).normal(size=(n + 1, 100, 3))
    return in_file("alignment.phenokit", pk.gpa(coords[0] + coords[1:] / 50).save)


TALL = "n rows of 3 texts and 9 numbers"
WRITE_TPS = R("writeland.tps(A, copy); 0", "A <- aperm(coords, c(2, 3, 1))", ("geomorph",))
METHODS = [
    table("read_table", TALL, (100, 20_000), measurements),
    table("read_table.wide", "300 rows of n numbers", (100, 1000), expression),
    table("read_table.text", "n rows of 7 texts and 2 numbers", (100, 10_000), catalogue),
    Method(
        "read_table.xlsx",
        TALL,
        (100, 500),
        partial(table_file, measurements, ".xlsx"),
        last_cell(pk.read_table),
        {"pandas with calamine": last_cell(partial(pd.read_excel, engine="calamine"))},
    ),
    Method(
        "write_table",
        TALL,
        (100, 20_000),
        partial(table_file, measurements, ".csv"),
        write_table,
        {"polars": polars_write},
    ),
    Method(
        "write_table.xlsx",
        TALL,
        (100, 500),
        partial(table_file, measurements, ".xlsx"),
        write_table,
        {"pandas": lambda x: done(x["table"].to_excel(x["path"], index=False))},
    ),
    reading("tps", geomorph=TPS),
    reading("nts", geomorph=geomorph("readland.nts(path)")),
    reading("morphologika", geomorph=geomorph("read.morphologika(path)")),
    reading("wide", pandas=with_pandas),
    reading("long", pandas=pandas_long),
    reading("slicer", (10, 50)),
    Method("read_landmarks.folder", "n Slicer files of 40 points", (10, 50), folder, ours),
    writing("tps", geomorph=WRITE_TPS),
    *map(writing, ("nts", "morphologika", "morphoj", "wide", "long")),
    writing("slicer", (10, 50)),
    Method(
        "read_sliders",
        "n rows",
        (50, 500),
        sliders,
        lambda x: pk.read_sliders(x["path"]),
        {"pandas": lambda x: pd.read_csv(x["path"]) - 1},
    ),
    Method(
        "read_links",
        "n rows",
        (50, 500),
        partial(sliders, width=2),
        lambda x: pk.read_links(x["path"]),
        {"pandas": lambda x: pd.read_csv(x["path"]) - 1},
    ),
    *(
        Method(
            f"read_mesh.{suffix}",
            "n vertices",
            (900, 10_000),
            partial(mesh, suffix),
            lambda x: len(pk.read_mesh(x["path"]).vertices),
            {"trimesh": with_trimesh},
        )
        for suffix in ("ply", "stl", "obj")
    ),
    *(
        Method(
            f"write_mesh.{suffix}",
            "n vertices",
            (900, 10_000),
            partial(mesh_to_write, suffix),
            write_mesh,
            {"trimesh": write_with_trimesh},
        )
        for suffix in ("ply", "stl", "obj")
    ),
    Method("load", f"an alignment, {SKULLS}", SIZES, alignment, lambda x: pk.load(x["path"]).size),
]
METHODS += [
    workload("tps", "tps", (2000, 100, 2), geomorph=TPS),
    workload("tps-50mb", "tps", (3050, 500, 3)),
    workload("tps-50mb-tiny-specimens", "tps", (450_000, 4, 2)),
    workload("nts", "nts", (2000, 100, 3), geomorph=geomorph("readland.nts(path)")),
    workload(
        "morphologika", "morphologika", (500, 100, 3), geomorph=geomorph("read.morphologika(path)")
    ),
    workload("csv", "wide", (2000, 100, 3), geomorph=CSV, pandas=with_pandas),
]
