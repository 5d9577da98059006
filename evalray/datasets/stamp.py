"""Knows a dataset by its bytes, so that a resume need not parse unchanged files again."""

import dataclasses
import hashlib
import os
from importlib import metadata

from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.core.values import digest
from evalray.datasets.files import find_files


def stamp(source: Source) -> str | None:
    """A hash of a source's local files, its options and the release that reads them.

    None for any other source, and under a limit, where hashing may take longer than parsing.
    """
    locations = source.data if isinstance(source.data, list | tuple) else [source.data]
    if source.limit is not None or not all(map(_is_local_path, locations)):
        return None
    options = [getattr(source, field.name) for field in dataclasses.fields(source) if field.name != "data"]
    try:
        parts = [metadata.version("evalray"), repr(options)]
        for file in (file for location in locations for file in find_files(os.fspath(location))):
            with open(file.path, "rb") as content:
                parts.append(file.sheet or "")
                parts += [os.path.basename(file.path), hashlib.file_digest(content, "sha256").hexdigest()]
    except (DatasetError, OSError, metadata.PackageNotFoundError):
        return None  # Reading the source says what is wrong with it.
    return digest(*parts)


def _is_local_path(location: object) -> bool:
    return isinstance(location, str | os.PathLike) and "://" not in os.fspath(location)
