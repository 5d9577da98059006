"""preferences/: a run within the run for each pairwise judge, whose cases are pairs of outcomes."""

from urllib.parse import quote, unquote

from evalray.store.folder import Folder
from evalray.store.record import RECORD_FILE

PREFERENCES = "preferences"
REMOVED = "removed"
"""A file that takes a judge out of the reports. Its verdicts stay, in case it is added again."""


def judge_folder(run: Folder, name: str) -> Folder:
    return run.below(f"{PREFERENCES}/{quote(name, safe='').replace('.', '%2E')}")


def judge_folders(run: Folder, *, removed_too: bool = False) -> dict[str, Folder]:
    found = {unquote(name): run.below(f"{PREFERENCES}/{name}") for name in run.names(PREFERENCES)}
    return {
        name: folder
        for name, folder in found.items()
        if not name.startswith(".")
        and folder.is_file(RECORD_FILE)
        and (removed_too or not folder.is_file(REMOVED))
    }
