"""workspaces/: the folders that cases start from, for workers that do not share the driver's disk."""

import os
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from evalray.core.errors import StoreError
from evalray.core.values import digest
from evalray.datasets.workspaces import folder_digest
from evalray.store.folder import Folder

if TYPE_CHECKING:
    from evalray.store.lease import Lease

WORKSPACES = "workspaces"
MOST_BYTES = 1 << 30


def send_workspace(lease: "Lease", source: str, content: str, note: Callable[[str], None]) -> None:
    """Stores the folder `source` once. `content` is the digest that its cases hold."""
    if holds_workspace(lease.folder, source, content) or not os.path.isdir(source):
        return
    try:
        if _size(source) > MOST_BYTES:
            note(f"The workspace {source} is over {MOST_BYTES >> 30} GB, so every worker needs its own copy.")
        # A downloaded row can name any folder, but cannot know the digest of one that is private.
        elif folder_digest(source) == content:
            lease.write(_archive(source, content), _packed(source))
    except OSError as error:
        raise StoreError(f"The workspace {source} cannot be read: {error}.") from None


def holds_workspace(folder: Folder, source: str, content: str) -> bool:
    return folder.is_file(_archive(source, content))


def fetch_workspace(folder: Folder, source: str, content: str, target: Path) -> None:
    path = _archive(source, content)
    data = folder.read_bytes(path)
    try:
        stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd")
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            # Unlike "data", this lets a link point anywhere. Nothing is written through one that leads out.
            archive.extractall(target, filter="tar")
    except (OSError, tarfile.TarError) as error:
        raise StoreError(f"{folder.describe(path)} cannot be unpacked: {error}.") from None


def _archive(source: str, content: str) -> str:
    # The digest leaves out .git and the files' modes, in which two folders may still differ.
    return f"{WORKSPACES}/{digest(source, content)}.tar.zst"


def _size(source: str) -> int:
    total = 0
    for parent, _, files in os.walk(source):
        total += sum(os.lstat(os.path.join(parent, name)).st_size for name in files)
        if total > MOST_BYTES:
            break
    return total


def _packed(source: str) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        with (
            pa.output_stream(file.name, compression="zstd") as stream,
            tarfile.open(fileobj=stream, mode="w|") as archive,
        ):
            archive.add(os.path.realpath(source), ".", filter=_portable)
        return file.read()


def _portable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if member.isdir():
        member.mode = 0o755
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isdev() else member
