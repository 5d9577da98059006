"""The runs in a folder, each with its models, tags and headline scores."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from evalray.core.errors import EvalrayError, UsageError
from evalray.core.plan import Tag
from evalray.results.statistics import current_summary
from evalray.results.stopping.account import Account, account_of
from evalray.results.suite import Suite, build_suite
from evalray.store.finding import is_glob, run_folders
from evalray.store.folder import Folder
from evalray.store.parallel import overlapped
from evalray.store.record import RunRecord
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

DAMAGED = "damaged"
_MOST_READERS = 8
_RECORDED = ("stop_reason", "created_at", "started_at", "ended_at", "tags", "git_commit", "git_dirty")


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """What a list of runs says about one of them."""

    name: str
    """Its path within the folder that was searched, or its own name if it is that folder."""
    folder: Folder
    record: RunRecord | None = None
    """With each figure as an evaluator of its own. None if run.json cannot be read."""
    summary: list[SummaryEntry] = field(default_factory=list)
    suite: Suite = field(default_factory=Suite)
    """The headline scores."""
    problem: str | None = None
    """Why it has no figures."""

    @property
    def status(self) -> str:
        return DAMAGED if self.problem or self.record is None else self.record.status

    @property
    def models(self) -> dict[str, dict[str, Tag]]:
        """The tags of each model."""
        cells = self.record.cells if self.record else ()
        return {cell.model: cell.tags for cell in cells if cell.model}

    @property
    def stopping(self) -> Account | None:
        return account_of(self.record, self.summary) if self.record and self.summary else None

    def to_dict(self) -> dict[str, Any]:
        recorded = self.record.model_dump(mode="json", include=set(_RECORDED)) if self.record else {}
        return {
            "name": self.name,
            "path": self.folder.uri,
            "status": self.status,
            "problem": self.problem,
            **dict.fromkeys(_RECORDED) | {"tags": {}} | recorded,
            "models": [{"model": model, "tags": tags} for model, tags in self.models.items()],
            "tasks": list(dict.fromkeys(cell.task for cell in self.record.cells)) if self.record else [],
            "suite": asdict(self.suite),
            "stopping": self.stopping and asdict(self.stopping),
        }


def find_runs(location: str) -> dict[str, Folder]:
    """The folder of each run at any depth in a folder, URI or glob, by name. It reads none of them."""
    found = run_folders(location)
    if not found and not is_glob(location) and not (root := Folder(location)).exists(""):
        raise UsageError(f"{root.uri}: there is no such folder. Give the folder that holds your runs.")
    return {path or own_name(folder): folder for path, folder in found.items()}


def read_run(name: str, folder: Folder, open_tables: Callable[[Folder], Tables] = Tables) -> StoredRun:
    """Reads no rows of a finished run whose stored summary will do. Damage is a `problem`, not an error."""
    record = None
    try:
        tables = open_tables(folder)
        record = tables.stored
        summary = current_summary(tables)
        record = tables.record
        if record.status == "finished":
            _check_summary(folder, record, summary)
    except EvalrayError as error:
        return StoredRun(name=name, folder=folder, record=record, problem=str(error))
    suite = build_suite(record, summary)
    return StoredRun(name=name, folder=folder, record=record, summary=summary, suite=suite)


def list_runs(location: str) -> list[StoredRun]:
    """The one that was last launched comes first."""
    found = find_runs(location)
    threads = min(_MOST_READERS, max((folder.threads for folder in found.values()), default=1))
    return newest_first(list(overlapped(lambda each: read_run(*each), found.items(), threads)))


def newest_first(runs: Sequence[StoredRun]) -> list[StoredRun]:
    return sorted(runs, key=lambda run: -run.record.started_at.timestamp() if run.record else 0)


def _check_summary(folder: Folder, record: RunRecord, summary: Sequence[SummaryEntry]) -> None:
    """A launch may have ended between the two reads, or a copy of the folder may be half done."""
    planned = {(*c.key, name) for c in record.cells for name in [e.name for e in c.evaluators] or [""]}
    if planned != {entry.key for entry in summary}:
        raise UsageError(
            f"{folder.uri}: its summary is of another launch than its run.json. "
            "If it stays so, run the command that made this run again."
        )


def own_name(folder: Folder) -> str:
    return folder.describe("").rstrip("/").rpartition("/")[2]
