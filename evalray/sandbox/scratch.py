"""The node's folder for sandboxes. Each case's folder is locked while it lives, so leftovers are known."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalray.sandbox.base import SandboxError

_PREFIX = "case-"


def node_folder() -> Path:
    folder = Path(tempfile.gettempdir()).resolve() / f"evalray-sandboxes-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise SandboxError(f"{folder} is not a folder of this user's. Remove it, or set TMPDIR.")
    return folder


def try_lock(path: Path, flags: int = 0) -> int | None:
    """A descriptor that holds the lock until it is closed or this process dies."""
    descriptor = os.open(path, os.O_RDONLY | flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


class Scratch:
    """One case's workspace and its /tmp."""

    def __init__(self) -> None:
        parent = node_folder()
        with _locked(parent, fcntl.LOCK_SH):  # Or a sweep could find the folder before it is locked.
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            self._lock = try_lock(self.path)
        self.workspace, self.tmp = self.path / "workspace", self.path / "tmp"
        self.workspace.mkdir()
        self.tmp.mkdir()

    def remove(self) -> None:
        _remove(self.path)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def sweep() -> None:
    """Removes the folders of cases whose actors were killed."""
    parent = node_folder()
    with _locked(parent, fcntl.LOCK_EX):
        folders = list(parent.glob(f"{_PREFIX}*"))
    for folder in folders:
        with suppress(FileNotFoundError):
            if (lock := try_lock(folder)) is not None:
                _remove(folder)
                os.close(lock)


def _remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Folders without permissions, or nested too deeply for Python. Neither tool follows links.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, check=False)
