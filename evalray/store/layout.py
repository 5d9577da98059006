"""Where the rows of a table lie in a run folder, and what tells one row from another."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import pyarrow as pa

from evalray.store.schema import SCHEMAS

if TYPE_CHECKING:
    from evalray.store.folder import Folder

PARTS = "parts"
SUPERSEDED = "superseded"
DAMAGED = "damaged"
TRACKERS = "trackers"
SUMMARY = "summary.parquet"
FIGURES = "figures.parquet"

IDENTITY = {
    "outcomes": ("outcome_id",),
    "scores": ("outcome_id", "evaluator", "evaluator_fingerprint", "status", "launch"),
    "spans": ("outcome_id", "trace_id", "span_id"),
}
"""Rows that agree in these columns are copies of one row, which an interrupted merge left behind."""


class FileKind(IntEnum):
    PUBLISHED = 0
    SUPERSEDED = 1
    PART = 2


@dataclass(frozen=True, slots=True)
class TableFile:
    table: str
    place: FileKind
    path: str
    size: int


def parts_directory(launch: int, writer: str) -> str:
    return f"{PARTS}/{launch}/{writer}"


def table_of(path: str) -> str:
    """A file lies in the folder of its table, except a part, whose name begins with that of its table."""
    top = path.removeprefix(f"{SUPERSEDED}/").partition("/")[0]
    return path.rpartition("/")[2].partition("-")[0] if top == PARTS else top


def files_in(folder: "Folder", directory: str) -> list[TableFile]:
    """The files of outcomes, scores and spans at any depth under `directory`."""
    place = {PARTS: FileKind.PART, SUPERSEDED: FileKind.SUPERSEDED}.get(directory.partition("/")[0])
    return [
        TableFile(table_of(path), place or FileKind.PUBLISHED, path, size)
        for path, size in folder.files(directory).items()
        if table_of(path) in SCHEMAS and path.endswith(".parquet") and "/." not in path
    ]


def table_files(folder: "Folder") -> list[TableFile]:
    """Every file that holds outcomes, scores or spans, current or not."""
    return [file for directory in (PARTS, *SCHEMAS, SUPERSEDED) for file in files_in(folder, directory)]


def identities(table: str, rows: pa.Table) -> list[tuple[object, ...]]:
    return list(zip(*(rows[name].to_pylist() for name in IDENTITY[table]), strict=True))
