"""Datasets on the Hugging Face Hub, and folders that are laid out like one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from evalray.core.errors import DatasetError
from evalray.core.extras import import_extra
from evalray.core.secrets import redact
from evalray.datasets.files import shown_location
from evalray.datasets.hub_layout import matching, split_files
from evalray.datasets.mirror import Mirror
from evalray.datasets.records import shown

_FORM = "hf://datasets/OWNER/NAME[@REVISION][/FILES][?subset=NAME&split=NAME]"
_LOCATION = re.compile(
    r"hf://(?:datasets/)?+(?P<repo>[^/@?]+/[^/@?]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/?]+|[^/?]+))?(?:/(?P<files>[^?]*))?(?:\?(?P<query>.*))?"
)


@dataclass(frozen=True)
class _Wanted:
    repo: str
    files: str | None = None
    revision: str | None = None
    subset: str | None = None
    split: str | None = None


def is_on_hub(location: str) -> bool:
    return location.startswith("hf://")


def locate(
    location: str, subset: str | None = None, split: str | None = None, revision: str | None = None
) -> list[str]:
    """Where the rows are. From the Hub, only the files that are asked for are fetched, into its cache."""
    name = shown_location(location)
    if not is_on_hub(location):
        if not (subset or split):
            return [location]
        if "://" in location:
            return split_files(name, Mirror(location, name), subset, split)
        folder = Path(location).expanduser()
        if not folder.is_dir():
            raise DatasetError(f"{name}: there is no such folder. A subset or split needs one, or hf://.")
        return split_files(name, lambda _patterns: folder, subset, split)
    given = {"subset": subset, "split": split, "revision": revision}
    wanted = replace(_parse(location, name), **{key: value for key, value in given.items() if value})
    fetch = _pinned(partial(_download, name, wanted.repo), wanted.revision)
    if not wanted.files:
        return split_files(name, fetch, wanted.subset, wanted.split)
    if wanted.subset or wanted.split:
        raise DatasetError(f"{name}: it names files and also a subset or split. Give one or the other.")
    if found := matching(fetch, [wanted.files, f"{wanted.files.rstrip('/')}/**"]):
        return found
    raise DatasetError(f"{name}: no dataset file matches. Check the path.")


def _parse(location: str, name: str) -> _Wanted:
    parts = _LOCATION.fullmatch(location)
    options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True)) if parts else {}
    if parts is None or not options.keys() <= {"subset", "split", "revision"}:
        raise DatasetError(f"{name}: this is not of the form {_FORM}.")
    revision = options.pop("revision", parts["revision"] and unquote(parts["revision"]))
    return _Wanted(parts["repo"], parts["files"], revision, **options)


def _pinned(
    download: Callable[[str | None, list[str]], Path], revision: str | None
) -> Callable[[list[str]], Path]:
    """A branch may move between two downloads, so later ones ask for the commit that the first found."""

    def fetch(patterns: list[str]) -> Path:
        nonlocal revision
        folder = download(revision, patterns)
        revision = folder.name
        return folder

    return fetch


def _download(name: str, repo: str, revision: str | None, patterns: list[str]) -> Path:
    snapshot_download = import_extra("huggingface_hub", "hub").snapshot_download
    # The library's `*` crosses folders, and its `**/` needs at least one.
    allowed = [pattern.replace("**/", "*") for pattern in patterns]
    try:
        return Path(snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=allowed))
    except (OSError, ValueError) as error:
        cause = shown(redact(" ".join(str(error).split())), 400)
        raise DatasetError(
            f"{name}: cannot be fetched at revision {shown(revision or 'main')}: {cause} "
            "Check the name and the revision. A private or gated dataset needs HF_TOKEN."
        ) from None
