"""Reads CSV and TSV. Every cell is a string."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from evalray.core.source import Source
from evalray.datasets.fields import lay_out
from evalray.datasets.files import DataFile
from evalray.datasets.records import (
    MAX_ROW_CHARACTERS,
    TOO_LARGE,
    Origin,
    Record,
    RowError,
    check_columns,
    folded,
)
from evalray.datasets.text import read_lines

_HEADER_WITHIN_LINES = 30
_SNIFFED_CHARACTERS = 2000
_DELIMITERS = ",;\t|"
_QUOTING = "Put a cell that holds a separator, a line break or a quote in quotes, and double its own quotes."


@dataclass(frozen=True)
class _Header:
    lines_above: int
    delimiter: str
    names: list[str]
    spaced: bool
    """A space follows every delimiter, as when the file is typed."""


def read_csv(file: DataFile, source: Source) -> Iterator[Record]:
    origin = Origin(file.name, "line")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = read_lines(file, source.encoding)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    if top and "\0" in top[0]:
        raise origin.error(1, "this is not plain text. If it is UTF-16, say so with --encoding utf-16-le.")
    header = _find_header(top, "\t" if file.format == "tsv" else ",", folded(source.input or "input"))
    rows = _filled_rows(chain(top[header.lines_above :], lines), header, origin)
    number, titles = next(rows, (1, []))
    if not titles:
        return
    names = _column_names(titles)
    unnamed = [name for name, title in zip(names, titles, strict=False) if not title.strip()]
    check_columns(names, origin.place(number))
    try:
        lay_out(source, tuple(names))
    except RowError as error:
        raise origin.error(number, str(error)) from None
    for number, cells in rows:
        if len(cells) != len(names) and (len(cells) < len(names) or "".join(cells[len(names) :]).strip()):
            problem = f"the header has {len(names)} columns, but this row has {len(cells)}."
            short = "Give every row a cell for each column, even an empty one."
            raise origin.error(number, f"{problem} {_QUOTING if len(cells) > len(names) else short}")
        row = dict(zip(names, cells, strict=False))
        for name in unnamed:
            if not row[name]:
                del row[name]
        yield origin, number, row


def _column_names(titles: list[str]) -> list[str]:
    names = [title.strip() for title in titles]
    while not names[-1]:
        names.pop()
    return [name or f"column {index}" for index, name in enumerate(names, 1)]


def _filled_rows(lines: Iterator[str], header: _Header, origin: Origin) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, after the number of its first line."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True)
    number = header.lines_above + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = header.lines_above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise origin.error(number, f"a quote is never closed, or {TOO_LARGE}") from None
        cause = "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"
        raise origin.error(number, f"{cause}. {_QUOTING}") from None


def _find_header(top: list[str], usual_delimiter: str, input_name: str) -> _Header:
    """The row that names the input column. Only narrower rows, such as a title, may stand above it."""
    candidates: list[_Header] = []
    for index in range(len(top)):
        candidate = _as_header(top, index, usual_delimiter)
        if len(candidate.names) > (len(candidates[-1].names) if candidates else 0):
            candidates.append(candidate)
    naming = (each for each in reversed(candidates) if input_name in map(folded, each.names))
    several_columns = (each for each in candidates if len(each.names) > 1)
    return next(chain(naming, several_columns, candidates), _Header(0, usual_delimiter, [], False))


def _as_header(top: list[str], index: int, usual_delimiter: str) -> _Header:
    sniffer = csv.Sniffer()
    sniffer.preferred = [usual_delimiter, *_DELIMITERS]
    try:
        delimiter = sniffer.sniff(top[index][:_SNIFFED_CHARACTERS], _DELIMITERS).delimiter
    except csv.Error:
        delimiter = usual_delimiter
    cells, *below = islice(csv.reader(top[index:], delimiter=delimiter), 2)
    spaced = all(cell[:1] == " " for cell in cells[1:]) and any(
        cell[:1] == " " for row in below for cell in row[1 : len(cells)]
    )
    names = [cell.strip(' "') for cell in cells if cell.strip()]
    return _Header(index, delimiter, names, spaced)
