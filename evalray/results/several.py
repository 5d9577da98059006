"""Several runs, as a command names them: by their folders, by a folder that holds them, or by a glob."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from evalray.core.errors import EvalrayError, UsageError
from evalray.core.values import grouped
from evalray.core.warning import RunWarning
from evalray.datasets.locations import public
from evalray.results.suite import named
from evalray.store.finding import is_glob, run_folders
from evalray.store.folder import Folder
from evalray.store.record import RECORD_FILE, RunRecord
from evalray.store.tables import Tables


@dataclass(frozen=True)
class Runs:
    tables: dict[str, Tables]
    """In the order given, each under its path within the folder that they share."""
    is_list: bool
    """False if one run was named as such. A glob gives the same form of output however many it matches."""
    ignored: list[str] = field(default_factory=list)
    """What a shell's glob brought along that is no run."""
    unreadable: list[str] = field(default_factory=list)
    """Why each run that is left out cannot be read."""

    @property
    def first(self) -> Tables:
        return next(iter(self.tables.values()))


def is_one_run(location: str) -> bool:
    if is_glob(location):
        return False
    folder = Folder(location)
    folder.check_access()
    return folder.is_file(RECORD_FILE)


def open_runs(locations: Sequence[str]) -> Runs:
    is_list = len(locations) > 1 or not is_one_run(locations[0])
    folders, ignored = named_runs(locations)
    tables, unreadable = {}, []
    for name, folder in folders.items():
        try:
            tables[name] = Tables(folder)
        except EvalrayError as error:
            if len(folders) == 1:
                raise
            unreadable.append(str(error))
    if not tables:
        raise UsageError("\n".join(unreadable))
    return Runs(tables, is_list, ignored, unreadable)


def named_runs(locations: Sequence[str]) -> tuple[dict[str, Folder], list[str]]:
    """At least one run, and the locations that hold none. A run that is named twice counts once."""
    found: dict[str, Folder] = {}
    ignored = []
    for location in locations:
        folders = [Folder(location)] if is_one_run(location) else _runs_within(location, len(locations) > 1)
        ignored += [] if folders else [public(location)]
        for folder in folders:
            found.setdefault(os.path.realpath(folder.resolve("")) if folder.is_local else folder.uri, folder)
    if not found:
        raise UsageError(f"None of these is a run: {named(ignored)}. Give the folders that runs wrote to.")
    return _by_name(list(found.values())), ignored


def _runs_within(location: str, may_be_empty: bool) -> list[Folder]:
    if is_glob(location):
        if not (folders := run_folders(location)):
            raise UsageError(f"No run matches {public(location)}. evalray runs FOLDER lists those there are.")
        return list(folders.values())
    folder = Folder(location)
    within = [] if folder.is_file("") else list(run_folders(location).values())
    if not within and not (may_be_empty and folder.exists("")):
        Tables(folder)  # It says why this is no run.
    return within


def _by_name(folders: Sequence[Folder]) -> dict[str, Folder]:
    paths = [folder.describe("").rstrip("/").split("/") for folder in folders]
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    names = ["/".join(path[shared:]) for path in paths]
    if len(set(names)) < len(names):  # They differ only in options, such as the endpoint.
        names = [folder.uri for folder in folders]
    return dict(zip(names, folders, strict=True))


def versions_of_tasks(records: Mapping[str, RunRecord]) -> dict[str, list[list[str]]]:
    """For each task, the names of the runs that have it, with those together that gave it the same cases."""
    datasets: dict[str, dict[str, frozenset[str]]] = {}
    for name, record in records.items():
        for task, cells in grouped(record.cells, lambda cell: cell.task).items():
            datasets.setdefault(task, {})[name] = frozenset(cell.dataset for cell in cells)
    return {task: list(grouped(own, own.__getitem__).values()) for task, own in datasets.items()}


def unlike_warnings(records: Mapping[str, RunRecord]) -> Iterator[RunWarning]:
    """Where one name stands for different things in different runs."""
    for task, versions in versions_of_tasks(records).items():
        if len(versions) > 1:
            yield _unlike("The runs gave this task different cases or prompts", versions, task)
    codes: dict[tuple[str, str], dict[str, set[str]]] = {}
    for name, record in records.items():
        for cell in record.cells:
            for each in cell.evaluators:
                own = codes.setdefault((cell.task, each.name), {})
                own.setdefault(name, set()).add(each.code or each.fingerprint)
    for (task, evaluator), own in codes.items():
        by_code = grouped(own.items(), lambda each: frozenset(each[1]))
        if len(by_code) > 1:
            versions = [[name for name, _ in some] for some in by_code.values()]
            yield _unlike("The runs have different versions of this evaluator", versions, task, evaluator)


def _unlike(finding: str, versions: list[list[str]], task: str, evaluator: str = "") -> RunWarning:
    return RunWarning(
        kind="unlike_runs",
        task=task,
        evaluator=evaluator,
        message=f"{finding}, so their scores do not measure the same thing.",
        case_id="",
        example=" ".join(f"({place}) {named(names)}." for place, names in enumerate(versions, 1)),
        cure="Do not pool them.",
    )
