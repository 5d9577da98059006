"""A run folder on any `pyarrow.fs` file system, addressed by relative paths."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.fs

from evalray.core.errors import StoreError, UsageError
from evalray.datasets.locations import (
    OBJECT_STORES,
    explain,
    is_refusal,
    listing,
    missing_bucket,
    open_uri,
    public,
    within,
)
from evalray.store import objects
from evalray.store.layout import table_of
from evalray.store.parquet import Offsets, read_groups, row_bytes, write_groups
from evalray.store.schema import FILE_SCHEMAS

SMALL_FILE = 2 << 20
"""Up to this size, a file of an object store is fetched in one request."""

# Arrow's S3 client keeps 25 connections.
_LOCAL_SCANNERS = 4
_REMOTE_THREADS = 24
_RELISTINGS = 8
# A file of GCS that goes away after it was opened counts as closed, which is a ValueError.
_PARSE_ERRORS = (OSError, pa.ArrowException, ValueError)


class FileGone(StoreError):
    """A file is not there, perhaps because a writer has just merged it into another."""


class DamagedFile(StoreError):
    """A file can be fetched, and is not the Parquet that was written."""


class Folder:
    """Every write is atomic: a file is absent, or whole."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        location = os.fspath(path)
        if "://" in location:
            self.uri = public(location)
            try:
                self.filesystem, root = open_uri(location)
            except (OSError, ValueError, ImportError, pa.ArrowException) as error:
                cause = explain(Exception(str(error).replace(location, self.uri)))
                raise UsageError(f"{self.uri} cannot be opened: {cause}.") from None
        else:
            self.uri = location = root = os.path.abspath(os.path.expanduser(location))
            self.filesystem = pyarrow.fs.LocalFileSystem()
        self._location = location
        self._root: str = root.rstrip("/")
        self.is_local: bool = self.filesystem.type_name == "local"
        self.is_object_store: bool = self.filesystem.type_name in OBJECT_STORES
        self.threads = _REMOTE_THREADS if self.is_object_store else 1
        """How many requests are worth making at once."""
        self.scanners = max(_LOCAL_SCANNERS, self.threads)
        """How many files are worth decoding at once."""

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        return Folder, (self._location,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folder) and other._location == self._location

    def __hash__(self) -> int:
        return hash(self._location)

    def __repr__(self) -> str:
        return f"Folder({self.uri!r})"

    def below(self, path: str) -> "Folder":
        """The folder at `path`. It shares this one's client, which takes a request or two to make."""
        if not path:
            return self
        folder = object.__new__(Folder)
        location = within(self._location, quote(path) if "://" in self._location else path)
        vars(folder).update(vars(self), _location=location, uri=public(location), _root=self.resolve(path))
        return folder

    @property
    def location(self) -> str:
        """As `uri`, with any credentials. It opens the folder again, and is never shown."""
        return self._location

    def resolve(self, path: str) -> str:
        """`path` as `filesystem` knows it."""
        return f"{self._root}/{path}" if path else self._root or "/"

    def describe(self, path: str) -> str:
        """`path` as a message names it."""
        base = self.uri.partition("?")[0] if "://" in self.uri else self.uri
        return f"{base.rstrip('/')}/{path}" if path else base

    def check_access(self) -> None:
        """Raises UsageError if the keys are refused or the bucket is missing, which no retry can mend."""
        if not self.is_object_store:
            return
        try:
            # Unlike a look at one file, a listing says why it was refused.
            held = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self._root, allow_not_found=True))
        except OSError as error:
            kind = UsageError if is_refusal(error) else StoreError
            raise kind(f"Cannot open {self.describe('')}: {_cause(error)}.") from None
        if not held and (cause := missing_bucket(self.filesystem, self._root)):
            raise UsageError(f"Cannot open {self.describe('')}: {cause}.")

    def exists(self, path: str) -> bool:
        return bool(self._kind(path) != pyarrow.fs.FileType.NotFound)

    def is_file(self, path: str) -> bool:
        return bool(self._kind(path) == pyarrow.fs.FileType.File)

    def names(self, directory: str = "") -> list[str]:
        """The files and folders directly in `directory`, sorted."""
        return sorted(info.base_name for info in self._select(directory, recursive=False))

    def entries(self, directory: str = "") -> dict[str, bool]:
        """As `names`, each with whether it is a folder."""
        found = self._select(directory, recursive=False)
        return {info.base_name: info.type == pyarrow.fs.FileType.Directory for info in found}

    def files(self, directory: str = "") -> dict[str, int]:
        """The size of every file at any depth under `directory`, sorted by path."""
        found = sorted(self._select(directory, recursive=True), key=lambda info: info.path)
        start = len(self._root) + 1
        return {info.path[start:]: info.size for info in found if info.is_file}

    def read_bytes(self, path: str) -> bytes:
        with self._errors("read", path):
            if self.is_object_store:
                return objects.fetch(self.filesystem, self.resolve(path))
            with self.filesystem.open_input_file(self.resolve(path)) as source:
                return bytes(source.read())

    def scan(
        self,
        path: str,
        rows: Offsets | None = None,
        columns: Sequence[str] | None = None,
        data: bytes | None = None,
    ) -> Iterator[pa.Table]:
        """A Parquet file, one row group at a time. `rows` ascend, and `data` is its content, if fetched.

        Columns that are newer than the file are null. Without `columns`, those newer than evalray come too.
        """
        try:
            with self._open(path) if data is None else pa.BufferReader(data) as source:
                remote = self.is_object_store and not isinstance(source, pa.BufferReader)
                yield from read_groups(source, table_of(path), rows, columns, remote)
        except _PARSE_ERRORS as error:
            raise self._diagnose(path, error) from None

    def read_table(
        self, path: str, columns: Sequence[str] | None = None, rows: Offsets | None = None
    ) -> pa.Table:
        if columns is None and table_of(path) in FILE_SCHEMAS:
            columns = FILE_SCHEMAS[table_of(path)].names
        return pa.concat_tables(self.scan(path, rows, columns))

    def read_rows(self, path: str, rows: Sequence[int] | Offsets) -> pa.Table:
        """The rows at these offsets, in this order. Only the row groups that hold them are read."""
        asked = np.asarray(rows, dtype=np.int64)
        ascending, order = np.unique(asked, return_inverse=True)
        table = self.read_table(path, rows=ascending)
        return table if np.array_equal(asked, ascending) else table.take(order)

    def row_bytes(self, path: str) -> float:
        try:
            with self.filesystem.open_input_file(self.resolve(path)) as source:
                return row_bytes(source)
        except _PARSE_ERRORS as error:
            raise self._diagnose(path, error) from None

    def write_bytes(self, path: str, data: bytes, *, parents: bool = True) -> None:
        with self._create(path, parents) as sink:
            sink.write(data)

    def write_table(self, path: str, table: pa.Table) -> None:
        self.write_tables(path, table.schema, [table])

    def write_tables(
        self, path: str, schema: pa.Schema, pieces: Iterable[pa.Table], *, parents: bool = True
    ) -> None:
        with self._create(path, parents) as sink:
            write_groups(sink, schema, pieces)

    def make_directory(self, directory: str) -> None:
        if not self.is_object_store:
            with self._errors("create", directory):
                self.filesystem.create_dir(self.resolve(directory))

    def copy(self, source: str, target: str) -> None:
        """The target's folder must exist."""
        with self._errors("copy", source):
            if self.is_object_store:
                objects.copy(self.filesystem, self.resolve(source), self.resolve(target))
                return
            with self._open(source) as content, self._create(target, parents=False) as sink:
                shutil.copyfileobj(content, sink)

    def move(self, source: str, target: str, *, parents: bool = True) -> None:
        """On an object store the source is a file, and for a moment it is in both places."""
        if parents:
            self.make_directory(target.rpartition("/")[0])
        with self._errors("write", target):
            if not self.is_object_store:
                self.filesystem.move(self.resolve(source), self.resolve(target))
                return
            objects.copy(self.filesystem, self.resolve(source), self.resolve(target))
        self.delete_file(source)

    def delete(self, path: str) -> None:
        """Removes a file, or a folder with all that it holds. What is absent is no error."""
        self._remove(self.filesystem.delete_file if self.is_file(path) else self.filesystem.delete_dir, path)

    def delete_file(self, path: str) -> None:
        self._remove(self.filesystem.delete_file, path)

    def delete_if_empty(self, directory: str) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.resolve(directory))

    def _remove(self, delete: Callable[[str], None], path: str) -> None:
        with suppress(FileGone), self._errors("delete", path):
            if self.is_object_store:
                objects.remove(self.filesystem, delete, self.resolve(path))
            else:
                delete(self.resolve(path))

    def _open(self, path: str) -> pa.NativeFile:
        source = self.filesystem.open_input_file(self.resolve(path))
        if not self.is_object_store or source.size() > SMALL_FILE:
            return source
        with source:
            return pa.BufferReader(source.read_buffer())

    @contextmanager
    def _create(self, path: str, parents: bool) -> Iterator[Any]:
        directory = path.rpartition("/")[0]
        if parents:
            self.make_directory(directory)
        if self.is_object_store and not objects.opens_empty(self.filesystem):
            with self._errors("write", path), self._upload(path) as sink:
                yield sink
            return
        draft = f"{directory}/.{uuid.uuid4().hex}.tmp".lstrip("/")
        opened = self._local_file(draft) if self.is_local else self._upload(draft)
        try:
            with self._errors("write", path), opened as sink:
                yield sink
            self.move(draft, path, parents=False)
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(self.resolve(draft))
            raise

    @contextmanager
    def _local_file(self, path: str) -> Iterator[Any]:
        with open(self.resolve(path), "wb") as sink:
            yield sink
            sink.flush()
            # The rename and the deletions that follow must not reach the disk before the bytes do.
            os.fsync(sink.fileno())

    @contextmanager
    def _upload(self, path: str) -> Iterator[Any]:
        # Arrow completes an upload when its stream is closed, even by an error, so it opens last.
        sink = pa.BufferOutputStream()
        yield sink
        with self.filesystem.open_output_stream(self.resolve(path), compression=None) as stream:
            stream.write(sink.getvalue())

    def _kind(self, path: str) -> Any:
        with self._errors("read", path):
            return self.filesystem.get_file_info(self.resolve(path)).type

    def _select(self, directory: str, recursive: bool) -> list[Any]:
        path = self.resolve(directory)
        with self._errors("list", directory):
            # Arrow gives up a local listing if an entry is deleted while it looks at it.
            for _ in range(_RELISTINGS):
                with suppress(FileNotFoundError):
                    return listing(self.filesystem, path, recursive=recursive)
            return listing(self.filesystem, path, recursive=recursive)

    def _diagnose(self, path: str, error: Exception) -> StoreError:
        # Arrow raises OSError for a bad page and for a dropped connection alike. Only bytes that
        # arrive whole and still do not parse are damage.
        data = self.read_bytes(path)
        try:
            for _ in read_groups(pa.BufferReader(data), table_of(path)):
                pass
        except _PARSE_ERRORS as damage:
            return DamagedFile(f"{self.describe(path)} is damaged: {_cause(damage)}.")
        return StoreError(f"Cannot read {self.describe(path)}: {_cause(error)}.")

    @contextmanager
    def _errors(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = FileGone if isinstance(error, FileNotFoundError) else StoreError
            raise kind(f"Cannot {verb} {self.describe(path)}: {_cause(error)}.") from None


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number and not is_refusal(error) else explain(error)
