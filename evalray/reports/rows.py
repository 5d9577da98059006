"""The rows of a query as a table, CSV or JSON. The last two are written a batch at a time."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from rich.cells import cell_len

from evalray.core.secrets import redact
from evalray.reports.text import counted, inert, one_line

MOST_TABLE_ROWS = 1000
_LONGEST_CELL = 80

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lines of columns, of which those numbered in `right` are flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, text: str) -> str:
        spare = " " * (widths[index] - cell_len(text))
        return spare + text if index in right else text + spare

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def write_table(reader: pa.RecordBatchReader, file: IO[str]) -> None:
    rows, cut = [], False
    for row in islice(_rows(reader), MOST_TABLE_ROWS + 1):
        cells = [one_line("NULL" if value is None else _text(value)) for value in row]
        cut |= any(len(cell) > _LONGEST_CELL for cell in cells)
        rows.append([one_line(cell, _LONGEST_CELL) for cell in cells])
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    numeric = [index for index, type_ in enumerate(reader.schema.types) if any(is_(type_) for is_ in kinds)]
    lines = aligned([list(map(one_line, reader.schema.names)), *rows[:MOST_TABLE_ROWS]], numeric)
    more = len(rows) > MOST_TABLE_ROWS
    footer = f"The first {MOST_TABLE_ROWS:,} rows" if more else counted(len(rows), "row")
    footer += ", with long values cut." if cut else "."
    print(
        *lines,
        "",
        footer + (" --format csv or json gives everything." if more or cut else ""),
        sep="\n",
        file=file,
    )


def write_csv(reader: pa.RecordBatchReader, file: IO[str]) -> None:
    writer = csv.writer(file)
    shown = inert if file.isatty() else str

    def cell(value: Any) -> Any:
        if type(value) in (int, float):
            return value
        text = "" if value is None else shown(_text(value))
        return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    writer.writerow(cell(redact(name)) for name in reader.schema.names)
    writer.writerows(map(cell, row) for row in _rows(reader))


def write_json(reader: pa.RecordBatchReader, file: IO[str]) -> None:
    """An array with an object on each line, in ASCII."""
    names = list(map(redact, reader.schema.names))
    file.write("[")
    for index, row in enumerate(_rows(reader)):
        file.write((",\n" if index else "\n") + json.dumps(dict(zip(names, row, strict=True))))
    file.write("\n]\n")


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}


def _rows(reader: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in reader:
        yield from zip(*(map(_plain, column.to_pylist()) for column in batch.columns), strict=True)


def _plain(value: Any) -> Any:
    """What JSON can hold."""
    match value:
        case str():
            return redact(value)
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case date() | time():
            return value.isoformat()
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:f}S"
        case list() | tuple():
            return list(map(_plain, value))
        case dict():
            return {redact(key): _plain(item) for key, item in value.items()}
        case bytes():
            return value.hex()
    return str(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
