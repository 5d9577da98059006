"""Finds the files behind a path, a glob, a folder or a URI."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem

from evalray.core.errors import DatasetError, StoreError
from evalray.core.secrets import redact
from evalray.datasets.locations import explain, is_outage, listing, missing_bucket, open_uri, public
from evalray.datasets.records import shown

FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_ENDINGS = ", ".join(FORMATS)
WILDCARD = re.compile(r"[*?\[]")
_SHEET = re.compile(r"(?<=\.xlsx)#([^/?]+)(?=\?|$)", re.IGNORECASE)
_URI = re.compile(r"([a-z][a-z0-9+.-]*://[^/]*[^*\[?]*?)(?:/([^/?]*[*\[][^?]*))?(\?.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class DataFile:
    name: str
    """As messages show it."""
    system: FileSystem
    path: str
    sheet: str | None = None
    """Of a workbook, if its location names one."""
    span: range | None = None
    """The only bytes to read, or of a Parquet file the only row groups."""

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path.lower()).suffix)

    @property
    def format(self) -> str | None:
        path = PurePosixPath(self.path.lower())
        return FORMATS.get((path.with_suffix("") if self.compression else path).suffix)

    def open(self) -> pa.NativeFile:
        if self.span is not None:
            part = self.system.open_input_file(self.path).get_stream(self.span.start, len(self.span))
            return pa.input_stream(part, compression=None, buffer_size=1 << 20)
        return self.system.open_input_stream(self.path, compression=self.compression, buffer_size=1 << 20)

    @contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """For formats that are read from their end. A compressed stream cannot seek, so it is copied."""
        if not self.compression:
            with self.system.open_input_file(self.path) as stream:
                yield stream
            return
        with tempfile.TemporaryFile() as copy, self.open() as stream:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def split_sheet(location: str) -> tuple[str, str | None]:
    """`cases.xlsx#Maths` as the workbook and the sheet."""
    named = _SHEET.search(location)
    return _SHEET.sub("", location), named[1] if named else None


def shown_location(location: str) -> str:
    return shown(redact(public(location)), 300)


@contextmanager
def opening(name: str) -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        kind = StoreError if is_outage(error) else DatasetError
        raise kind(f"{name}: cannot be opened: {shown(explain(error), 300)}.") from None


def is_one_file(location: str) -> bool:
    with opening(shown_location(location)):
        system, path, _ = _resolve(split_sheet(location)[0])
        return bool(system.get_file_info(path).type == FileType.File)


def find_files(location: str) -> list[DataFile]:
    """The files at `location`, in order of their paths. There is at least one."""
    location, sheet = split_sheet(location)
    name = shown_location(location)
    with opening(name):
        system, path, prefix = _resolve(location)
        info = system.get_file_info(path)
        if info.type == FileType.File:
            return [_named_file(DataFile(name, system, path, sheet))]
        is_folder = info.type == FileType.Directory
        if not is_folder and (cause := missing_bucket(system, path)):
            raise DatasetError(f"{name}: {cause}.")
        if not is_folder and not WILDCARD.search(path):
            raise DatasetError(f"{name}: there is no such file or folder. Check the path.")
        found = _within(system, path) if is_folder else _matching(system, path)
        files = [
            DataFile(
                shown(prefix + each if prefix else _local_name(each, location), 300), system, each, sheet
            )
            for each in sorted(set(found))
        ]
    if readable := [file for file in files if file.format]:
        return readable
    problem = "the folder holds no dataset file" if is_folder else "no dataset file matches"
    raise DatasetError(f"{name}: {problem}. Check the path. A dataset's name ends in one of {_ENDINGS}.")


def _named_file(file: DataFile) -> DataFile:
    if file.format is None:
        raise DatasetError(
            f"{file.name}: the name does not end in a known format. Save or rename it as one of {_ENDINGS}."
        )
    return file


def split_uri(location: str) -> tuple[str, ...] | None:
    """What comes before a URI's wildcards, which no URI may hold; the pattern; and the options."""
    uri = _URI.fullmatch(location)
    return uri.groups("") if uri else None


def _resolve(location: str) -> tuple[FileSystem, str, str]:
    """The file system, the path or pattern in it, and the scheme to show before its paths."""
    if not location:
        raise DatasetError("The dataset's path is empty. Name a file, a folder or a glob.")
    uri = split_uri(location)
    if uri is None:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(location)), ""
    fixed, pattern, query = uri
    system, path = open_uri(fixed + query)
    return system, f"{path}/{pattern}" if pattern else path, location[: location.index("://") + 3]


def _local_name(path: str, location: str) -> str:
    return path if os.path.isabs(os.path.expanduser(location)) else os.path.relpath(path)


def _is_hidden(name: str) -> bool:
    """Editors, Spark and Arrow keep their own files under these prefixes."""
    return name.startswith((".", "_", "~$"))


def _entries(system: FileSystem, folder: str) -> list[FileInfo]:
    return listing(system, folder or "/")


def _within(system: FileSystem, folder: str) -> Iterator[str]:
    for entry in _entries(system, folder):
        if not _is_hidden(entry.base_name):
            yield from _files_of(system, entry)


def _files_of(system: FileSystem, entry: FileInfo) -> Iterator[str]:
    if entry.type == FileType.Directory:
        yield from _within(system, entry.path)
    elif entry.type == FileType.File:
        yield entry.path


def _matching(system: FileSystem, pattern: str) -> Iterator[str]:
    parts = pattern.split("/")
    # A folder that exists is taken by its name, even if that has brackets in it.
    fixed = next(index for index, part in enumerate(parts) if WILDCARD.search(part))
    while system.get_file_info("/".join(parts[: fixed + 1])).type == FileType.Directory:
        fixed += 1
    return _walk(system, "/".join(parts[:fixed]), parts[fixed:])


def _walk(system: FileSystem, folder: str, parts: list[str]) -> Iterator[str]:
    part, rest = parts[0], parts[1:]
    if part == "**" and rest:
        yield from _walk(system, folder, rest)
    for entry in _entries(system, folder):
        if not fnmatchcase(entry.base_name, part) or (_is_hidden(entry.base_name) and not _is_hidden(part)):
            continue
        if not rest:
            yield from _files_of(system, entry)
        elif entry.type == FileType.Directory:
            yield from _walk(system, entry.path, parts if part == "**" else rest)
