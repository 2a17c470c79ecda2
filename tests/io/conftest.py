"""Reading text as if it were a file."""

import phenokit as pk
import pytest


@pytest.fixture
def save(tmp_path):
    def save(text, name="sample.txt", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding) if isinstance(text, str) else text)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda text, **options: pk.read_landmarks(save(text), **options)
