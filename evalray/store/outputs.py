"""Single files that a user names, such as reports: local, or on any store."""

import os
from pathlib import Path

from evalray.core.errors import StoreError, UsageError
from evalray.datasets.locations import public
from evalray.store.folder import Folder


def check_writable(file: str) -> None:
    """Raises UsageError for what can be known without writing."""
    if "://" in file:
        _remote(file)
        return
    path = Path(file).expanduser().absolute()
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise UsageError(f"{file}: this is not a file that can be written. Choose another.")


def write_text(file: str, text: str) -> None:
    try:
        if "://" in file:
            folder, name = _remote(file)
            folder.write_bytes(name, text.encode())
        else:
            Path(file).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. Choose another file.") from None
    except StoreError as error:
        raise UsageError(str(error)) from None


def _remote(file: str) -> tuple[Folder, str]:
    path, mark, options = file.partition("?")
    parent, _, name = path.rpartition("/")
    if not name or "://" not in parent:
        raise UsageError(f"{public(file)} names no file. Add a file's name to it.")
    folder = Folder(parent + mark + options)
    folder.check_access()
    return folder, name
