"""What a sandbox holds when its case begins."""

import asyncio
import base64
import os
import re
import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalray.core.errors import UsageError
from evalray.sandbox.base import ExecResult, SandboxError
from evalray.sandbox.box import Box
from evalray.sandbox.process import Child, Launch
from evalray.sandbox.scratch import Scratch

SETUP_TIMEOUT = 600.0
_SHOWN = 2000
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


@dataclass(frozen=True)
class Workspace:
    """A copy of `folder` or a clone of `git`, then `files` over it, then `setup` run inside the sandbox."""

    files: Mapping[str, str | bytes] = field(default_factory=dict)
    folder: str | os.PathLike[str] | None = None
    git: str | None = None
    git_ref: str | None = None
    setup: str | None = None

    def __post_init__(self) -> None:
        if self.folder and self.git:
            raise UsageError("A workspace comes from a folder or from git. Remove one of the two.")
        if self.git_ref and self.git_ref.startswith("-"):
            raise UsageError(f'"{self.git_ref}" is not a git ref. Give a branch, a tag or a commit.')

    @classmethod
    def of(cls, metadata: Mapping[str, Any] | None) -> "Workspace":
        """From the reserved keys of a case's metadata."""
        given = metadata or {}
        keys = ("workspace", "workspace_git", "workspace_git_ref", "setup")
        return cls(
            decode_files(given.get("files") or {}), *(str(given[k]) if given.get(k) else None for k in keys)
        )

    async def fill(self, box: Box) -> None:
        if self.folder:
            await asyncio.to_thread(_copy, os.fspath(self.folder), box.scratch.workspace)
        if self.git:
            await _clone(self.git, self.git_ref, box.scratch)
        for path, contents in self.files.items():
            await box.write_file(path, contents)
        if self.setup:
            _check("The workspace's setup", await box.exec(self.setup, timeout=SETUP_TIMEOUT))


def decode_files(files: Any) -> dict[str, str | bytes]:
    """A case holds each file as its text, or as {"base64": ...}."""
    if not isinstance(files, Mapping):
        raise UsageError(f"`files` maps paths to contents, and cannot be a {type(files).__name__}.")
    decoded: dict[str, str | bytes] = {}
    for path, value in files.items():
        try:
            decoded[path] = value if isinstance(value, str | bytes) else _from_base64(value["base64"])
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError(f'`files`, {path}: give the text, or {{"base64": ...}}.') from None
    return decoded


def _from_base64(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)


def _copy(source: str, target: Path) -> None:
    def copy_regular(file: str, to: str) -> None:
        if stat.S_ISREG(mode := os.lstat(file).st_mode):
            shutil.copyfile(file, to)
            os.chmod(to, mode & 0o777 | stat.S_IWUSR)

    if not os.path.isdir(source):
        raise SandboxError(f"The workspace {source} is not a folder on this node. Share it, or use `files`.")
    try:
        shutil.copytree(source, target, symlinks=True, copy_function=copy_regular, dirs_exist_ok=True)
    except OSError as error:
        raise SandboxError(f"The workspace {source} could not be copied: {error}") from error
    for folder, _, _ in os.walk(target):
        os.chmod(folder, 0o755)


async def _clone(url: str, ref: str | None, scratch: Scratch) -> None:
    """On the worker, since the sandbox has neither the network nor the user's credentials.

    By way of a second repository, so that the workspace gets neither the URL, which may hold a token,
    nor the commits after `ref`, which may hold the answer.
    """
    whole, target = str(scratch.path / "origin"), str(scratch.workspace)
    steps = [
        ["-c", "protocol.ext.allow=never", "clone", "--bare", "--", url, whole],
        [f"--git-dir={whole}", "update-ref", "refs/start", f"{ref or 'HEAD'}^{{commit}}"],
        ["init", "--initial-branch=main", target],
        ["-C", target, "fetch", "--update-head-ok", "--update-shallow", whole, "refs/start:refs/heads/main"],
        ["-C", target, "reset", "--hard"],
    ]
    env = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    for step in steps:
        child = await Child.start(Launch(["git", *step], env))
        _check(f"Cloning {url}{f' at {ref}' if ref else ''}", await child.finish(None, SETUP_TIMEOUT, _SHOWN))
    await asyncio.to_thread(shutil.rmtree, whole)


def _check(what: str, result: ExecResult) -> None:
    if not result.ok:
        how = (
            f"took over {SETUP_TIMEOUT:g} s"
            if result.timed_out
            else f"failed with exit code {result.returncode}"
        )
        message = f"{what} {how}.\n{(result.stdout + result.stderr)[-_SHOWN:]}"
        raise SandboxError(re.sub(r"://[^/@\s]+@", "://", message).strip())
