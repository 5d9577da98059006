"""Chooses the reader for whatever a source holds."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from evalray.core.errors import DatasetError, StoreError
from evalray.core.secrets import redact
from evalray.core.source import Source
from evalray.datasets.files import DataFile, find_files, shown_location
from evalray.datasets.formats.csv_files import read_csv
from evalray.datasets.formats.json_files import read_json, read_json_lines
from evalray.datasets.formats.tables import (
    class_labels,
    read_arrow,
    read_dataframe,
    read_parquet,
    read_ray_dataset,
)
from evalray.datasets.formats.xlsx_files import read_xlsx
from evalray.datasets.hub import locate
from evalray.datasets.locations import explain, is_outage
from evalray.datasets.nested import noting_single_case
from evalray.datasets.records import Derived, Origin, Record, shown
from evalray.datasets.reshape import reshaped

_READERS: dict[str | None, Callable[[DataFile, Source], Iterator[Record]]] = {
    "jsonl": read_json_lines,
    "json": read_json,
    "csv": read_csv,
    "tsv": read_csv,
    "parquet": read_parquet,
    "xlsx": read_xlsx,
}
_IN_MEMORY = "The dataset"


def read_records(source: Source, files: Sequence[DataFile] = ()) -> Iterator[Record]:
    """`files` are the source's, if they have been found already."""
    return reshaped(_read_files(files, source) if files else _read(source), source)


def _read(source: Source) -> Iterator[Record]:
    data = source.data
    if isinstance(data, Derived):
        return data.read()
    if isinstance(data, str | os.PathLike):
        return _read_files(_find([data]), source)
    if _is_instance(data, "ray.data", "Dataset"):
        return read_ray_dataset(data, None if source.rows or source.transform else source.limit)
    if _is_instance(data, "datasets", "Dataset"):
        origin = Origin(_IN_MEMORY, "item", class_labels(data.features.to_dict()))
        return ((origin, number, row) for number, row in enumerate(data, 1))
    if _is_instance(data, "pandas", "DataFrame"):
        return read_dataframe(data)
    if hasattr(data, "__arrow_c_stream__"):
        batches = [data] if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data)
        return read_arrow(batches, "The table")
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes | BaseModel):
        raise DatasetError(
            f"A value of type {type(data).__qualname__} is not a dataset. "
            "Give a path, a list of dicts or Cases, an Arrow table, a DataFrame or a Ray Dataset."
        )
    return _read_items(iter(data), source)


def describe(source: Source) -> str:
    """The dataset as a whole, for a message."""
    if isinstance(source.data, str | os.PathLike):
        return shown_location(os.fspath(source.data))
    return source.data.name if isinstance(source.data, Derived) else _IN_MEMORY


def _is_instance(data: Any, module: str, name: str) -> bool:
    """Imports nothing: an object of a library that is not loaded cannot exist."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _read_items(items: Iterator[Any], source: Source) -> Iterator[Record]:
    origin = Origin(_IN_MEMORY, "item")
    for number, item in enumerate(items, 1):
        if number == 1 and isinstance(item, str | os.PathLike):
            yield from _read_files(_find(chain([item], items)), source)
        else:
            yield origin, number, item


def files_of(source: Source) -> list[DataFile]:
    """Empty unless the source is a path or a list of paths."""
    locations = source.data if isinstance(source.data, list | tuple) else [source.data]
    return list(_find(locations)) if locations and isinstance(locations[0], str | os.PathLike) else []


def _find(locations: Iterable[Any]) -> Iterator[DataFile]:
    files = []
    for number, location in enumerate(locations, 1):
        if not isinstance(location, str | os.PathLike):
            raise Origin(_IN_MEMORY, "item").error(
                number, "this is not a path. Give paths or rows, not both."
            )
        files += [file for path in locate(os.fspath(location)) for file in find_files(path)]
    yield from files


def _read_files(files: Iterable[DataFile], source: Source) -> Iterator[Record]:
    for file in files:
        try:
            records = _READERS[file.format](file, source)
            if file.format == "json" and not (source.rows or source.transform):
                records = noting_single_case(records, source.input)
            yield from _with_name(records, source.file_field, file) if source.file_field else records
        except (OSError, pa.ArrowException) as error:
            if is_outage(error):
                raise StoreError(f"{file.name}: cannot be read: {explain(error)}.") from None
            raise DatasetError(
                f"{file.name}: cannot be read: {shown(redact(str(error)).rstrip('. '), 300)}. "
                "Check that the file is whole and readable, and is what its name says."
            ) from None


def _with_name(records: Iterator[Record], field: str, file: DataFile) -> Iterator[Record]:
    path = PurePosixPath(file.path)
    name = (path.with_suffix("") if file.compression else path).stem
    for origin, number, row in records:
        if isinstance(row, dict) and field in row:
            raise origin.error(number, f'the row has a field "{shown(field)}". Choose another file_field.')
        yield origin, number, {**row, field: name} if isinstance(row, dict) else row
