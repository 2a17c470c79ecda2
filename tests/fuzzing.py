"""A mutation fuzzer for the parsers, through the public functions.

Whatever the input, a parser gives a result or an `InputError`, in bounded time and memory.

Usage: python tests/fuzzing.py [--seconds 30] [--seed 0] [--long] [TARGET ...]
"""

import argparse
import io
import random
import re
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import phenokit as pk
import samples
from linear_models import simulated

MAX_BYTES = 400_000
HANG_SECONDS = 3
MAX_GROWTH_MB = 300
ADDRESS_SPACE = 6 << 30

TOKEN = re.compile(rb'"[^"\n]{0,30}"|[-+]?[\d.]+|[A-Za-z_]+|\r\n|.', re.S)
NUMBERS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-0",
    "00",
    "0.5",
    "1e308",
    "-1e308",
    "1e-320",
    "1e999",
    "nan",
    "inf",
    "NA",
    "9999",
    "65536",
    "4294967296",
]
NUMBERS += ["2147483647", "9223372036854775808", "9" * 18, "9" * 5000, "²", "٣", "1_0", "0x10"]
ODDITIES = [*"\0\t\n\r \"'`\\,;:=#()[]{}<>|~^*-./é\x0c\x1c\x85\u2028\ufeffİß", "\U0001f480"]
ODDITIES += ["null", "true", "[]", "{}", '""', "[[1]]", '{"a": 1}', '"\\ud800"', "TRUE", "&#0;"]
OPTIONS = {
    "n_dims": [2, 3],
    "missing": [False, -1, 0],
    "scale": [False, 0.5],
    "id_column": ["id", "image", "x1"],
    "landmark_column": ["landmark", "id"],
    "decimal": [",", "."],
    "format": [
        "tps",
        "nts",
        "morphologika",
        "table",
        "fcsv",
        "slicer",
        "stereomorph",
        "pts",
        "ckpt",
        "pp",
        "amira",
    ],
}


class Case(random.Random):
    """The random choices of one case."""

    long_runs = 0


def mutated(rng, corpus):
    tokens = TOKEN.findall(rng.choice(corpus))
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6])):
        start = rng.randrange(len(tokens) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 2, 3, 8, 20])
        other = TOKEN.findall(rng.choice(corpus))
        numeric = [i for i, token in enumerate(tokens[:2000]) if token[-1:].isdigit()]
        match rng.choices(range(8), [8, 8, 8, 8, 3, 2, 1, rng.long_runs])[0]:
            case 0:
                del tokens[start:stop]
            case 1 if numeric:
                tokens[rng.choice(numeric)] = rng.choice(NUMBERS).encode()
            case 2:
                tokens[start:stop] = [rng.choice(ODDITIES).encode()]
            case 3:
                first = rng.randrange(len(other))
                tokens[start:stop] = other[first : first + rng.choice([1, 1, 2, 5, 20])]
            case 4:
                tokens[start:stop] *= rng.randint(2, 4)
            case 5:
                del tokens[start:]
            case 6:
                tokens[start:stop] = [rng.randbytes(rng.randint(1, 4))]
            case _:
                # Long runs show what takes quadratic time, or recurses.
                run = b"".join(tokens[start:stop]) or rng.choice(ODDITIES).encode()
                tokens[start:stop] = [run * (MAX_BYTES // 2 // len(run))]
                break
    return b"".join(tokens)[:MAX_BYTES]


def encoded(texts):
    return [text.encode() for text in texts]


def text_of(*texts):
    corpus = encoded(texts)
    return lambda rng: mutated(rng, corpus)


@cache
def workbook_parts():
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in (["id", "x1", "y1", "x2", "y2", "adult"], ["a", 1, 2.5, 3, "=1+1", True]):
        book.active.append(row)
    book.active["A3"].number_format = "yyyy-mm-dd"
    book.active["A3"] = 44000
    book.save(stream)
    with zipfile.ZipFile(stream) as archive:
        names = [x for x in archive.namelist() if not re.search("theme|Props", x)]
        return {x: archive.read(x).replace(b"<v />", b"<v>2</v>") for x in names}


def workbook(rng):
    parts, stream = workbook_parts(), io.BytesIO()
    victim = rng.choice([*parts, *["xl/worksheets/sheet1.xml"] * 8, None])
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in parts.items():
            content = mutated(rng, [content]) if name == victim else content
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue() if victim else mutated(rng, [stream.getvalue()])


def read_landmarks(path, rng):
    chosen = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.06}
    landmarks = pk.read_landmarks(path, **chosen)
    assert len(landmarks) == len(landmarks.table) > 0
    assert repr(landmarks)
    assert not np.isinf(landmarks.coords).any()


def read_table(path, rng):
    table = pk.read_table(path, rng.choice([None, None, None, "id", 0]))
    assert table.columns.is_unique


def read_indices(path, rng):
    assert (rng.choice([pk.read_sliders, pk.read_links])(path) >= 0).all()


def read_trees(path, rng):
    for tree in pk.read_trees(path)[:3] if rng.random() < 0.5 else [pk.read_tree(path, 0)]:
        assert repr(tree)
        assert pk.Tree.from_newick(tree.to_newick()).tips == tree.tips


@cache
def specimens():
    return pk.Dataset(simulated(24, 2) | {"w": np.arange(1.0, 25), "n": np.arange(24) % 4})


def fit_formula(path, rng):
    text = path.read_bytes().decode(errors="surrogateescape")
    if re.search(r"\b(s|te)\(", text):
        model = pk.gam
    elif "|" in text:
        model = pk.glmm if "offset" in text else pk.lmm
    else:
        model = pk.glm if "offset" in text else pk.lm
    assert len(model(text, specimens()).coef) >= 0


@cache
def traits():
    rng = np.random.default_rng(0)
    common = rng.normal(size=40)
    return pk.Dataset({f"t{i}": common + rng.normal(0, 0.5, 40) for i in range(6)})


def fit_factors(path, rng):
    assert len(pk.cfa(path.read_bytes().decode(errors="surrogateescape"), traits()).loadings)


LANDMARKS = [*samples.SETS.values(), *samples.SINGLES.values(), *samples.OTHER_LANDMARKS]
# For each target, what makes an input and what reads it.
TARGETS = {
    "landmarks": (text_of(*LANDMARKS), read_landmarks),
    "tables": (text_of(*samples.TABLES), read_table),
    "workbooks": (workbook, lambda path, rng: rng.choice([read_table, read_landmarks])(path, rng)),
    "indices": (text_of(*samples.INDICES), read_indices),
    "trees": (text_of(*samples.TREES), read_trees),
    "formulas": (text_of(*samples.FORMULAS), fit_formula),
    "factors": (text_of(*samples.FACTOR_MODELS), fit_factors),
}


def attempt(target, seed, number, path, long=False):
    """Whether the case of this seed and number is accepted. Its input is left at `path`."""
    make, read = TARGETS[target]
    rng = Case(f"{seed} {number}")
    rng.long_runs = 200 * long
    path.write_bytes(make(rng))
    with warnings.catch_warnings(), suppress(pk.InputError):
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", pk.DataWarning)
        read(path, rng)
        return True
    return False


class Hang(BaseException):
    """Not an `Exception`, so that no reader mistakes it for damage."""


@contextmanager
def bounded():
    """Fail a case that takes too much of the processor's time, or of memory."""
    import resource

    def ring(*_):
        raise Hang

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    if growth > MAX_GROWTH_MB:
        raise MemoryError(f"{growth:.0f} MB")


def campaign(target, seed, seconds, long, folder):
    """Print the first case of each failure, and keep its input. Gives the number of failures."""
    path, seen, number = folder / "input", set(), 0
    for warm in range(30):  # The imports must not count as a hang.
        with suppress(Exception):
            attempt(target, "warm", warm, path)
    end = time.process_time() + seconds
    while time.process_time() < end:
        try:
            with bounded():
                attempt(target, seed, number, path, long)
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = ([x for x in frames if "phenokit" in Path(x.filename).parts] or frames)[-1]
            if (kind := f"{type(error).__name__} at {frame.filename}:{frame.lineno}") not in seen:
                seen.add(kind)
                kept = path.rename(folder / f"{target}-{seed}-{number}")
                print(f"{kept}: {kind}: {str(error)[:120]!r}", flush=True)
        number += 1
    print(f"{target}: {number:,} inputs, {len(seen)} kinds of failure", flush=True)
    return len(seen)


def main():
    import resource

    parser = argparse.ArgumentParser(description="Fuzz the parsers. Needs Linux.")
    parser.add_argument("targets", nargs="*", default=list(TARGETS), metavar="|".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=30, help="of processor time a target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--long", action="store_true", help="repeat parts up to a great length")
    given, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="fuzzing-"))
    print(f"After a crash, the last input is {folder / 'input'}", flush=True)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    how = (given.seed, given.seconds, given.long, folder)
    return min(1, sum(campaign(target, *how) for target in given.targets))


if __name__ == "__main__":
    sys.exit(main())
