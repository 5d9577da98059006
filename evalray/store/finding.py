"""Finds the run folders that a folder, a URI or a glob stands for."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from evalray.core.errors import StoreError
from evalray.datasets.files import WILDCARD, split_uri
from evalray.store.folder import Folder
from evalray.store.parallel import overlapped
from evalray.store.record import RECORD_FILE

_TABLES = {"cases", "outcomes", "scores", "parts"}
_OWN = {
    *_TABLES,
    "spans",
    "steps",
    "batches",
    "preferences",
    "reads",
    "reruns",
    "workspaces",
    "superseded",
    "damaged",
    "lease",
    "trackers",
}
_NEVER_RUNS = {"node_modules", "__pycache__", "site-packages"}


@dataclass(frozen=True)
class _Listed:
    path: str
    is_run: bool
    below: list[str]
    """The names of the folders in it that are not a run's own."""


def run_folders(location: str) -> dict[str, Folder]:
    """The runs at any depth in a folder, or in the folders that a glob matches, under their relative paths.

    The folder itself has the path "". A folder that has lost its run.json, or cannot be listed, is included,
    so that reading it says what is wrong.
    """
    root, pattern = _split(location)
    root.check_access()
    paths = sorted(_runs_in(root, list(_matching(root, "", pattern))), key=natural_order)
    if root.is_local:
        # A link such as `latest` gives way to the run that it points to.
        real = {path: os.path.realpath(root.resolve(path)) for path in paths}
        base = os.path.realpath(root.resolve(""))
        direct = {real[path]: path for path in paths if real[path] == os.path.join(base, path).rstrip("/")}
        paths = [path for path in paths if direct.setdefault(real[path], path) == path]
    return {path: root.below(path) for path in paths}


def searched_folder(location: str) -> Folder:
    """The folder itself, or the part of a glob before its first wildcard."""
    return _split(location)[0]


def is_glob(location: str) -> bool:
    return bool(_split(location)[1])


def natural_order(name: str) -> list[str | int]:
    """A sort key by which step-900 comes before step-1000."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _split(location: str) -> tuple[Folder, list[str]]:
    """A folder, and the parts of a pattern within it. A name that exists is no pattern."""
    if uri := split_uri(location):
        fixed, pattern, options = uri
        root, parts = Folder(fixed + options), pattern.split("/")
    else:
        root, parts = Folder("/"), os.path.abspath(os.path.expanduser(location)).split("/")
    parts = [part for part in parts if part]
    while parts and (not WILDCARD.search(parts[0]) or (root.is_local and root.exists(parts[0]))):
        root = root.below(parts.pop(0))
    return root, parts


def _matching(root: Folder, path: str, parts: Sequence[str]) -> Iterator[str]:
    # What follows a match is searched at any depth anyway.
    if not parts or list(parts) == ["**"]:
        yield path
        return
    part, rest = parts[0], parts[1:]
    if part == RECORD_FILE and not rest and root.is_file(_joined(path, part)):
        yield path
    if part == "**":
        yield from _matching(root, path, rest)
    for name in _list(root, path).below:
        child = _joined(path, name)
        if part == "**" and not (root.is_local and os.path.islink(root.resolve(child))):
            yield from _matching(root, child, parts)
        elif part != "**" and fnmatchcase(name, part):
            yield from _matching(root, child, rest)


def _runs_in(root: Folder, level: list[str]) -> Iterator[str]:
    seen: set[str] = set()
    while level := [path for path in dict.fromkeys(level) if path not in seen and not _loops(root, path)]:
        seen.update(level)
        found = list(overlapped(partial(_list, root), level, root.threads))
        yield from (each.path for each in found if each.is_run)
        level = [_joined(each.path, name) for each in found for name in each.below]


def _loops(root: Folder, path: str) -> bool:
    """Whether it is a link to a folder that it lies within."""
    if not (path and root.is_local and os.path.islink(root.resolve(path))):
        return False
    target, above = os.path.realpath(root.resolve(path)), root.resolve(path)
    while above != (above := os.path.dirname(above)):
        if os.path.commonpath([target, os.path.realpath(above)]) == target:
            return True
    return False


def _list(root: Folder, path: str) -> _Listed:
    try:
        entries = root.entries(path)
    except StoreError:
        if not path:
            raise
        return _Listed(path, True, [])
    folders = {name for name, is_folder in entries.items() if is_folder}
    has_tables = len(_TABLES & folders) >= 3
    is_run = has_tables or (RECORD_FILE in entries and (bool(_OWN & folders) or _has_record(root, path)))
    skipped = _NEVER_RUNS | (_OWN if is_run else set())
    return _Listed(path, is_run, sorted(name for name in folders - skipped if not name.startswith(".")))


def _has_record(root: Folder, path: str) -> bool:
    """Other tools have files called run.json too."""
    try:
        return b'"format_version"' in root.read_bytes(_joined(path, RECORD_FILE))
    except StoreError:
        return True


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
