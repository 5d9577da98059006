import itertools
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.datasets.cases import case_fields
from evalray.datasets.snapshot import take_snapshot


@pytest.fixture
def snapshot(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("snapshots"), itertools.count()
    return lambda data, **fields: take_snapshot(Source(data, **fields), folder / str(next(numbers)))


@pytest.fixture
def stored(snapshot):
    """The rows of a source's snapshot."""

    def read(data, **fields):
        taken = snapshot(data, **fields)
        tables = (pq.ParquetFile(taken.folder / chunk.name).read() for chunk in taken.chunks)
        return [row for table in tables for row in table.to_pylist()]

    return read


@pytest.fixture
def cases(stored):
    return lambda data, **fields: [case_fields(row) for row in stored(data, **fields)]


@pytest.fixture
def inputs(cases):
    return lambda data, **fields: [case["input"] for case in cases(data, **fields)]


@pytest.fixture
def refusal(snapshot):
    def message(data, **fields):
        with pytest.raises(DatasetError) as raised:
            snapshot(data, **fields)
        return str(raised.value)

    return message


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a file in the current folder, byte for byte, and gives its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write
