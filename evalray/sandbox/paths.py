"""Reads and writes a workspace from outside, where its links and special files must not be trusted."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalray.sandbox.base import PathError

LARGEST_READ = 32 << 20
LARGEST_LISTED = 1 << 20
MOST_LISTED = 5000
UNLISTED = frozenset(
    {
        ".git",
        ".dart_tool",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".venv",
        "__pycache__",
        "node_modules",
    }
)
_MOST_LINKS = 40
_DEEPEST_LISTED = 64
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class Confined:
    folder: Path
    root: str
    """The folder's path as commands see it, and so as absolute links spell it."""

    def read(self, path: str, limit: int = LARGEST_READ) -> bytes:
        with _explained(path), open(self._open(path, os.O_RDONLY), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise PathError(f"{path} has {size} bytes, and at most {limit} can be read.")
            return file.read(size)

    def write(self, path: str, contents: str | bytes) -> None:
        data = contents.encode(errors="replace") if isinstance(contents, str) else contents
        with _explained(path), open(self._open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.truncate()
            file.write(data)

    def subfolder(self, path: str) -> str:
        """The full path by which commands know a folder."""
        with _explained(path):
            parts = self._resolve(path)
            os.close(self._descend(parts, make=False))
        return str(PurePosixPath(self.root, *parts))

    def listing(self) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        room = LARGEST_READ
        for folder, subfolders, names in os.walk(self.folder):
            place = Path(folder).relative_to(self.folder)
            subfolders[:] = sorted(set(subfolders) - UNLISTED) if len(place.parts) < _DEEPEST_LISTED else []
            for name in sorted(names):
                if len(found) == MOST_LISTED:
                    return found
                if not os.path.islink(os.path.join(folder, name)):
                    with suppress(PathError):
                        found[str(place / name)] = data = self.read(
                            str(place / name), min(room, LARGEST_LISTED)
                        )
                        room -= len(data)
        return found

    def _resolve(self, path: str) -> list[str]:
        """The names that lead from the workspace to the path, with no link among them."""
        outside = PathError(f"{path} is outside the workspace, {self.root}.")
        parts: list[str] = []
        pending: list[str] = []

        def follow(target: PurePosixPath) -> None:
            if target.is_absolute():
                if not target.is_relative_to(self.root):
                    raise outside
                target = target.relative_to(self.root)
                parts.clear()
            pending.extend(reversed(target.parts))

        follow(PurePosixPath(path))
        links = 0
        while pending:
            name = pending.pop()
            if name == "..":
                if not parts:
                    raise outside
                parts.pop()
            elif (place := self.folder.joinpath(*parts, name)).is_symlink():
                if (links := links + 1) > _MOST_LINKS:
                    raise PathError(f"{path} leads through too many symbolic links.")
                follow(PurePosixPath(os.readlink(place)))
            else:
                parts.append(name)
        return parts

    def _descend(self, parts: list[str], *, make: bool) -> int:
        """Follows no link, since a running command may have made one after the path was resolved."""
        here = os.open(self.folder, _FOLDER)
        for name in parts:
            try:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=here)
                below = os.open(name, _FOLDER, dir_fd=here)
            finally:
                os.close(here)
            here = below
        return here

    def _open(self, path: str, flags: int) -> int:
        *folders, name = self._resolve(path) or ["."]
        parent = self._descend(folders, make=bool(flags & os.O_CREAT))
        try:
            # Without O_NONBLOCK, opening a FIFO waits for its other end.
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)
        finally:
            os.close(parent)
        if not stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise PathError(f"{path} is {'a directory' if stat.S_ISDIR(mode) else 'not a regular file'}.")
        return descriptor


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PathError(f"{path}: {error.strerror}.") from None
    except ValueError:
        raise PathError(f"{path!r} holds a character that no path can.") from None
