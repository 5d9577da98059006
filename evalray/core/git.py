"""The git commit that a run is launched from."""

import os
import subprocess

COMMIT_VARIABLE = "EVALRAY_GIT_COMMIT"
"""For a copy of the code that has no .git, as on a cluster. It holds what `stated_commit` gave."""

_DIRTY = "-dirty"
_HEAD = "# branch.oid "
# With no optional locks, this cannot make a git command of the user's fail.
_STATUS = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]


def stated_commit() -> str | None:
    """The current folder's commit, with `-dirty` after it if tracked files differ. None if there is none."""
    if given := os.environ.get(COMMIT_VARIABLE, "").strip():
        return given
    try:
        status = subprocess.run(
            _STATUS, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=10
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.decode(errors="replace").splitlines()
    commit = next((line.removeprefix(_HEAD) for line in lines if line.startswith(_HEAD)), "")
    if not commit.isalnum():  # Before the first commit, git says "(initial)".
        return None
    return commit + (_DIRTY if any(not line.startswith("#") for line in lines) else "")


def git_state() -> tuple[str | None, bool | None]:
    """The commit, and whether tracked files differ from it."""
    commit = stated_commit()
    return (commit.removesuffix(_DIRTY), commit.endswith(_DIRTY)) if commit else (None, None)
