"""A case's workspace folder counts by what it holds, and not by where it lies."""

import hashlib
import json
import os
from pathlib import Path

from evalray.core.values import digest

DIGEST = "workspace_digest"


def folder_digest(folder: str) -> str:
    parts = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git", "__pycache__", ".dart_tool"})
        for path in (Path(parent, name) for name in sorted(files)):
            if path.is_file():
                with path.open("rb") as file:
                    parts += [str(path.relative_to(folder)), hashlib.file_digest(file, "sha256").hexdigest()]
    return digest(*parts)


def take_workspace(metadata: str, found: dict[str, str]) -> str:
    """`metadata`, a JSON object, without the path of its workspace. That goes to `found`, with its digest.

    A Ray job's files lie in another folder at each submission, and its cases must stay the same.
    """
    fields = json.loads(metadata)
    folder, content = fields.pop("workspace", None), fields.get(DIGEST)
    if not isinstance(folder, str) or not isinstance(content, str):
        return metadata
    found[folder] = content
    return json.dumps(fields)
