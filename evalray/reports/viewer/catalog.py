"""The runs in the served folder. A request names one of those that were found, and never a path."""

from collections.abc import Callable

from evalray.core.errors import EvalrayError
from evalray.core.values import digest
from evalray.reports.viewer.confined import Confined, is_within, outside
from evalray.reports.viewer.open_run import OpenRun, version_of
from evalray.reports.viewer.recent import Recent
from evalray.results.history import StoredRun, find_runs, newest_first, read_run
from evalray.store.finding import searched_folder
from evalray.store.folder import Folder
from evalray.store.parallel import overlapped
from evalray.store.record import read_record

MOST_OPEN_RUNS = 8
MOST_OPEN_ROWS = 2_400_000
"""Of outcomes and scores. Beyond either bound, the run that was read longest ago is closed."""
_MOST_READERS = 8


class NoSuchRun(EvalrayError):
    pass


class Catalog:
    def __init__(self, location: str, note: Callable[[str], None]) -> None:
        """Raises UsageError if there is no such folder."""
        self._location = location
        self._note = note
        self.root = searched_folder(location)
        self._refused: set[str] = set()
        self._listed: dict[str, tuple[str, StoredRun]] = {}
        least = MOST_OPEN_ROWS // MOST_OPEN_RUNS
        self._open: Recent[OpenRun] = Recent(MOST_OPEN_ROWS, lambda run: max(run.rows, least))
        self.folders = self._find()
        """As they were last found."""

    def run(self, name: str) -> OpenRun:
        folder = self.folders.get(name) or self._find().get(name)
        if folder is None:
            raise NoSuchRun(f'{self.root.uri} has no run "{name}".')
        return self._open.get(name, lambda: OpenRun(folder))

    def listing(self) -> tuple[list[StoredRun], str]:
        """Every run, the latest first, and a version of the whole. Only a run that has changed is read."""
        folders, threads = self._find(), min(self.root.threads, _MOST_READERS)
        listed = dict(zip(folders, overlapped(self._entry, folders.items(), threads), strict=True))
        self._listed = listed
        version = digest(*(digest(name, own, run.problem or "") for name, (own, run) in listed.items()))
        return newest_first([run for _, run in listed.values()]), version

    def _entry(self, named: tuple[str, Folder]) -> tuple[str, StoredRun]:
        name, folder = named
        try:
            record = read_record(folder)
            now = self.run(name).latest() if record.status == "running" else None
            version = now.version if now else version_of(folder, record)
        except EvalrayError as error:
            return "", StoredRun(name=name, folder=folder, problem=str(error))
        known = self._listed.get(name)
        if known and known[0] == version and not known[1].problem:
            return known
        return version, read_run(name, folder, lambda _: now.tables) if now else read_run(name, folder)

    def _find(self) -> dict[str, Folder]:
        found = {}
        for name, folder in find_runs(self._location).items():
            if not folder.is_local:
                found[name] = folder
            elif is_within(folder.resolve(""), self.root):
                found[name] = Confined(folder, self.root)
            elif name not in self._refused:
                self._refused.add(name)
                self._note(outside(folder.uri, self.root))
        self.folders = found
        return found
