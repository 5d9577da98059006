"""Checks a large dataset's files in parts, which other processes read at the same time.

Those processes say nothing. One that meets an error, a warning or a path to look up gives its part up, and
the driver reads on from there by itself. So every message is that of a dataset read in one process.
"""

import logging
import re
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from logging.handlers import BufferingHandler

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalray.core.source import Source
from evalray.datasets.blocks import Block, checked
from evalray.datasets.files import DataFile
from evalray.datasets.normalise import CHECKED, Normaliser
from evalray.datasets.readers import files_of, read_records
from evalray.datasets.records import Origin

FEWEST_ROWS = 200_000
"""With fewer, starting the readers takes about as long as they save."""
PART_BYTES = 32 << 20
PART_ROWS = 65_536

# A part ends with a row, so the number of its last row is that of its last line.
_ROW_END = re.compile(rb"\}\r?\n")
_SEARCHED_BYTES = 1 << 18
_BLOCK = CHECKED.append(pa.field("part", pa.int32()))

Read = Callable[[], Iterator[pa.Table]]
ReadTasks = Callable[[Sequence[Read], bool], Generator[pa.Table, None, None]]
"""Runs the reads, which are of local files if the flag is set, and yields their tables in order."""


class GivenUp(Exception):
    """The readers cannot go on, and leave the remaining rows to the driver."""


@dataclass(frozen=True)
class _Part:
    file: DataFile
    version: tuple[int, int | None]
    """By this a reader knows that it has the file which the driver saw."""


def checked_rows(
    source: Source, normaliser: Normaliser, readers: ReadTasks | None
) -> Generator[Block, None, None]:
    """All of the source's rows. The first chunk is checked here, and tells whether `readers` will pay."""
    is_plain = not (source.limit or source.rows or source.transform)
    files = files_of(source) if readers and is_plain else []
    records = islice(read_records(source, files), source.limit)
    blocks = checked(records, normaliser)
    for first in islice(blocks, 1):
        yield first
        parts = _parts(source, files, first) if first.chunk_end() and not normaliser.looks_up_paths else []
        if not readers or len(parts) < 2:
            break
        taken = 0
        with suppress(GivenUp):
            for block in _read(source, parts, readers, skipped=len(first)):
                if (empty := pc.index(pc.fill_null(block.table["input"], ""), "").as_py()) >= 0:
                    normaliser.warn_of_empty(block.origins[empty], block.table["number"][empty].as_py())
                taken += len(block)
                yield block
            return
        blocks = checked(islice(records, taken, None), normaliser)
    yield from blocks


def _parts(source: Source, files: list[DataFile], first: Block) -> list[_Part]:
    """Empty for a small dataset."""
    row_bytes = first.table["characters"].to_numpy().mean()
    parts, rows = [], 0.0
    try:
        for file in files:
            if file.format == "xlsx":
                return []
            version = _version(file)
            spans: Sequence[range | None] = [None]
            if file.format == "parquet" and not file.compression:
                spans, count = _row_groups(file)
                rows += count
            else:
                rows += version[0] / row_bytes
                if file.format == "jsonl" and not (file.compression or source.encoding):
                    spans = _byte_ranges(file, version[0])
            parts += [_Part(replace(file, span=span), version) for span in spans]
    except (OSError, pa.ArrowException):
        return []  # Reading the file says what is wrong with it.
    return parts if rows >= FEWEST_ROWS else []


def _version(file: DataFile) -> tuple[int, int | None]:
    found = file.system.get_file_info(file.path)
    return found.size or 0, found.mtime_ns


def _byte_ranges(file: DataFile, size: int) -> list[range]:
    edges = {0, size}
    with file.open_seekable() as stream:
        for start in range(PART_BYTES, size, PART_BYTES):
            if found := _ROW_END.search(stream.read_at(min(_SEARCHED_BYTES, size - start), start)):
                edges.add(start + found.end())
    return [range(*each) for each in pairwise(sorted(edges))]


def _row_groups(file: DataFile) -> tuple[list[range], int]:
    """And the number of rows."""
    with file.open_seekable() as stream:
        footer = pq.read_metadata(stream)
    edges, rows = {0, footer.num_row_groups}, 0
    for group in range(footer.num_row_groups):
        if (rows := rows + footer.row_group(group).num_rows) >= PART_ROWS:
            edges.add(group + 1)
            rows = 0
    return [range(*each) for each in pairwise(sorted(edges))], footer.num_rows


def _read(source: Source, parts: list[_Part], readers: ReadTasks, skipped: int) -> Iterator[Block]:
    """The rows after the first `skipped`, with their numbers in their files. Raises GivenUp."""
    options = replace(source, data=None)
    reads = [partial(_check, options, part, number) for number, part in enumerate(parts)]
    local = any(part.file.system.type_name == "local" for part in parts)
    current = before = last = 0
    with closing(readers(reads, local)) as tables:
        for table in filter(len, tables):
            if table["part"].null_count or table["part"][0] != table["part"][-1]:
                raise GivenUp
            number = table["part"][0].as_py()
            if any(not (part.file.span and part.file.span.start) for part in parts[current + 1 : number + 1]):
                last = 0  # Another file has begun.
            if number != current:
                current, before = number, last
            numbers, file = pc.add(table["number"], before), parts[number].file
            last = numbers[-1].as_py()
            table = table.select(CHECKED.names).set_column(CHECKED.names.index("number"), "number", numbers)
            origin = Origin(file.name, "row" if file.format == "parquet" else "line")
            if block := Block(table, [origin] * len(table))[skipped:]:
                yield block
            skipped = max(0, skipped - len(table))


def _check(source: Source, part: _Part, number: int) -> Iterator[pa.Table]:
    """Runs in a reader. A row of nulls gives the part up."""
    normaliser = Normaliser(source, warns=False)
    warnings, logger = BufferingHandler(sys.maxsize), logging.getLogger(__package__)
    with ExitStack() as until, suppress(Exception):  # The driver will meet the same fault, and name it.
        logger.addHandler(warnings)
        until.callback(logger.removeHandler, warnings)
        if _version(part.file) != part.version:
            raise GivenUp
        for block in checked(read_records(source, [part.file]), normaliser):
            if warnings.buffer or normaliser.looks_up_paths:
                raise GivenUp
            yield block.table.append_column("part", pa.repeat(pa.scalar(number, pa.int32()), len(block)))
        if not warnings.buffer:
            return
    yield pa.Table.from_pylist([{}], _BLOCK)
