"""Reads data whose columns already have types: Parquet, Arrow, pandas and Ray Data."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.datasets.files import DataFile
from evalray.datasets.records import Origin, Record, check_columns, shown
from evalray.datasets.schema import CASES
from evalray.datasets.shaped import from_stored

_BATCH_ROWS = 512


def read_parquet(file: DataFile, source: Source) -> Iterator[Record]:
    with file.open_seekable() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        yield from read_arrow(parquet.iter_batches(_BATCH_ROWS, file.span), file.name)


def read_arrow(batches: Iterable[pa.RecordBatch | pa.Table], name: str) -> Iterator[Record]:
    number = 0
    for batch in batches:
        origin = Origin(name, "row", _labels_of(batch.schema))
        columns = batch.schema.names
        check_columns(columns, name)
        stored = set(CASES.names).issubset(columns)
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            try:
                rows = batch.slice(start, _BATCH_ROWS).to_pylist(maps_as_pydicts="strict")
                rows = list(map(from_stored, rows)) if stored else rows
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise DatasetError(
                    f"{name}, from row {number + 1}: a value cannot be read: {shown(error, 200)}. "
                    "Correct it, or drop its column."
                ) from None
            for row in rows:
                number += 1
                yield origin, number, row


def _labels_of(schema: pa.Schema) -> dict[str, list[str]]:
    try:
        return class_labels(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}


def class_labels(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """The names of each column that is a ClassLabel or a list of them, from the `datasets` library's JSON."""
    inner = {name: each.get("feature", each) for name, each in features.items() if isinstance(each, dict)}
    return {
        name: each["names"]
        for name, each in inner.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel" and each.get("names")
    }


def read_dataframe(frame: Any) -> Iterator[Record]:
    """Not through Arrow, which refuses a column of mixed types and gives every dict the same keys."""
    origin = Origin("The DataFrame", "row")
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns]
    check_columns(names, origin.name)
    for start in range(0, len(frame), _BATCH_ROWS):
        part = frame.iloc[start : start + _BATCH_ROWS].astype(object)
        for number, cells in enumerate(part.where(part.notna(), None).to_numpy(), start + 1):
            yield origin, number, dict(zip(names, cells, strict=True))


def read_ray_dataset(dataset: Any, limit: int | None) -> Iterator[Record]:
    # Only a deep copy has a context of its own.
    dataset = type(dataset).copy(dataset if limit is None else dataset.limit(limit), _deep_copy=True)
    # Positions, and the ids of equal rows, must not depend on which block is ready first.
    dataset.context.execution_options.preserve_order = True
    return read_arrow(dataset.iter_batches(batch_size=None, batch_format="pyarrow"), "The Ray Dataset")
