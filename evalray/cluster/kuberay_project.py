"""The current folder as an archive that fits in a ConfigMap."""

import io
import logging
import os
import zipfile
from pathlib import Path

from evalray.config.resolve import find_job
from evalray.core.errors import UsageError

MOST_ARCHIVED = 1_000_000
"""Kubernetes takes 1 MiB in a ConfigMap."""
_MOST_READ = 20 * MOST_ARCHIVED
_NEVER = frozenset({"__pycache__", "node_modules", "venv"})
_RESULTS = frozenset({"runs", "logs"})


def job_in_project(job: str) -> Path:
    """The job's path from the current folder."""
    path = find_job(job)
    if not path.is_relative_to(Path.cwd()):
        raise UsageError(
            f"{path} is outside the current folder, which is all that reaches the pods. "
            "Run the command in a folder that holds the job and its files."
        )
    return path.relative_to(Path.cwd())


def pack_project(job: Path) -> bytes:
    sizes = _files()
    if job not in sizes:
        raise UsageError(
            f"{job} would not reach the pods: it is hidden, or .gitignore or .rayignore names it. "
            "Move it, or change the rule."
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(sizes):
            archive.write(path)
    if packed.tell() > MOST_ARCHIVED:
        raise _too_large(sizes)
    return packed.getvalue()


def _files() -> dict[Path, int]:
    """What Ray would upload, less results and hidden files: .env holds keys."""
    from ray._private.runtime_env.packaging import _dir_travel

    root, sizes, total = Path.cwd(), {}, 0

    def left_out(path: Path) -> bool:
        unwanted = path.name.startswith(".") or path.name in _NEVER or not os.access(path, os.R_OK)
        results = path.parent == root and path.name in _RESULTS
        return path != root and (total > _MOST_READ or unwanted or results)

    def take(path: Path) -> None:
        nonlocal total
        if path.is_file():
            sizes[path.relative_to(root)] = size = path.stat().st_size
            total += size

    _dir_travel(root, [left_out], take, include_gitignore=True, logger=logging.getLogger(__name__))
    if total > _MOST_READ:
        raise _too_large(sizes)
    return sizes


def _too_large(sizes: dict[Path, int]) -> UsageError:
    largest = sorted(sizes, key=lambda path: -sizes[path])[:3]
    return UsageError(
        f"{Path.cwd()} does not fit in a ConfigMap, which takes 1 MB once zipped. Among the largest: "
        f"{', '.join(f'{path} ({sizes[path] / 1e6:.1f} MB)' for path in largest)}. "
        "Move data to object storage, and list what the job does not need in .rayignore."
    )
