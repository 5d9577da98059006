"""run.json: the latest plan without its code or secrets, and how far the run has come."""

import json
import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evalray.core.errors import UsageError
from evalray.core.evaluator import Bounds, Direction
from evalray.core.plan import STEP, Tag, Weighting
from evalray.core.secrets import redact_json
from evalray.core.values import digest, storable
from evalray.core.warning import RunWarning
from evalray.store.folder import Folder
from evalray.store.schema import FORMAT_VERSION

RECORD_FILE = "run.json"

CellKey = tuple[str, str, str]
Status = Literal["running", "finished", "unfinished"]


def now() -> datetime:
    return datetime.now(UTC)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # A later release's fields are kept.


class FigureRecord(_Record):
    name: str
    direction: Direction = "maximize"
    corpus: str | None = None
    metadata: dict[str, Any] | None = None
    bounds: Bounds | None = None


class EvaluatorRecord(_Record):
    name: str
    fingerprint: str
    code: str | None = None
    """What `fingerprint` was before any file or variable that it reads had changed, if one has."""
    direction: Direction = "maximize"
    corpus: str | None = None
    """The formula in `evalray.stats.corpus` that gives its figure in place of the mean, or `custom`."""
    metadata: dict[str, Any] | None = None
    """That of its `Figure`."""
    bounds: Bounds | None = None
    """The lowest and the highest value that it declares. They are in no fingerprint."""
    settings: dict[str, Any] = {}
    added: bool = False
    """It came from `evalray score`, and not from the plan."""
    figures: list[FigureRecord] = []
    """Those that it declares, unless that is one under its own name."""
    keys: list[str] = []
    """Those of the dicts that it returned, as found when the run last finished."""
    source: str | None = None
    """Only in what `reported` gives: the name of the evaluator that this is a figure of."""

    def reported(self) -> "dict[str, EvaluatorRecord]":
        """A record for each of its figures, under the key by which the evaluator returns its score."""
        if not self.figures and not self.keys:
            return {self.name: self}
        found = {each.name: each.model_dump() for each in self.figures}
        if self.corpus:
            found[self.name] = {}
        for key in self.keys:
            found.setdefault(key, {"name": key if key == self.name else f"{self.name}.{key}", "corpus": None})
        shared = {"figures": [], "keys": [], "source": self.name}
        return {key: self.model_copy(update=own | shared) for key, own in found.items()}


class CellRecord(_Record):
    task: str
    model: str = ""
    variant: str = ""
    fingerprint: str
    epochs: int = 1
    dataset: str
    """The id of its snapshot under cases/."""
    stamp: str | None = None
    """A hash of the files and options that gave that snapshot, if it depends on nothing else."""
    cases: int
    recorded: bool = False
    """Its answers came with the dataset, and no task ran."""
    evaluators: list[EvaluatorRecord] = []
    settings: dict[str, Any] = {}
    prices: dict[str, Any] | None = None
    """Its model's at the latest launch, and their `source`. They are in no fingerprint."""
    parts: dict[str, str] = {}
    """The fingerprints that make up `fingerprint`, so that a change can be named."""
    headline: str | None = None
    """The evaluator that stands for the task. Like `reduce`, it is in no fingerprint."""
    reduce: list[str] = []
    """The task's own reducers. The first gives its figures, and with none that is the mean."""
    earlier: list[str] = []
    """Former fingerprints, oldest first. Their outcomes count for the keys that have not run since."""
    tags: dict[str, Tag] = {}
    """Those of its model. They are in no fingerprint."""
    kept: bool = False
    """The latest plan did not name it, and `add` kept it as it was stored."""

    @property
    def step(self) -> int | float | None:
        step = self.tags.get(STEP)
        return None if isinstance(step, str) else step

    @property
    def key(self) -> tuple[str, str, str]:
        return self.task, self.model, self.variant

    def reported(self) -> "CellRecord":
        """With each figure as an evaluator of its own."""
        figures = [figure for each in self.evaluators for figure in each.reported().values()]
        return self.model_copy(update={"evaluators": figures})


class GroupRecord(_Record):
    name: str
    parent: str | None = None
    tasks: list[str]
    """All that lie below it, at whatever depth."""
    weights: dict[str, Weighting] = {}


def trial_key(cell: CellRecord, evaluator: EvaluatorRecord) -> str:
    return digest(cell.dataset, evaluator.fingerprint, evaluator.direction)


class Floor(_Record):
    """A forced rerun: a cell's outcomes, or one evaluator's scores of them, count from `launch` on."""

    task: str
    model: str
    variant: str
    evaluator: str | None = None
    launch: int

    @property
    def key(self) -> tuple[str, str, str, str | None]:
        return self.task, self.model, self.variant, self.evaluator


class Choice(_Record):
    """The cases that a command asks to run again."""

    case_ids: list[str] = []
    failed: bool = False


class CellStop(_Record):
    task: str
    model: str
    variant: str
    draws: int
    """The prefix of the order at which it stopped. It may have rows beyond, which were paid for by then."""
    cases: int = 0
    """How many of its cases lie in that prefix."""
    order: str = ""
    """The task whose order of cases it follows. Tasks on one dataset share theirs."""

    @property
    def key(self) -> CellKey:
        return self.task, self.model, self.variant


class Stopping(_Record):
    """The rule by which the run stops early, and what it has decided."""

    rule: str
    settings: dict[str, Any] = {}
    seed: int = 0
    confidence: float = 0.95
    cluster_by: str | None = None
    evaluators: list[str] = []
    """Those whose scores decide."""
    decision: dict[str, Any] | None = None
    """None until the run is settled."""
    cells: list[CellStop] = []
    """Those that have stopped."""


class RunRecord(_Record):
    format_version: int = FORMAT_VERSION
    status: Status = "running"
    """A writer that was killed leaves `running` behind."""
    stop_reason: str | None = None
    launch: int = 0
    cells: list[CellRecord] = []
    groups: list[GroupRecord] = []
    set_aside: list[CellRecord] = []
    """Cells that left the run, and whose rows lie in superseded/. `add` brings them back."""
    groups_set_aside: list[GroupRecord] = []
    floors: list[Floor] = []
    reruns: list[int] = []
    """The launches that chose cases to run again. Each has a file in reruns/."""
    choice: Choice | None = None
    """What the last of those was asked for, until its cases have run. The same request goes on with them."""
    stopping: Stopping | None = None
    """With it, a finished run may lack outcomes."""
    trials: dict[str, list[RunWarning]] = {}
    """What the trial of an evaluator on a dataset found, under their `trial_key`."""
    spent_tokens: int = 0
    spent_cost: float = 0.0
    versions: dict[str, str] = {}
    tags: dict[str, str] = {}
    git_commit: str | None = None
    """Of the working folder, at the latest launch of a plan."""
    git_dirty: bool | None = None
    """Whether tracked files differed from that commit."""
    created_at: datetime = Field(default_factory=now)
    started_at: datetime = Field(default_factory=now)
    ended_at: datetime | None = None

    @property
    def known_cells(self) -> list[CellRecord]:
        return [*self.set_aside, *self.cells]

    def to_bytes(self) -> bytes:
        fields = self.model_dump(mode="json")
        # Names are left alone: rows are matched to the plan by them.
        owners = [each for cell in fields["cells"] for each in (cell, *cell["evaluators"])]
        free_form = [fields["stop_reason"], *(each["settings"] for each in owners)]
        fields["stop_reason"], *settings = redact_json(free_form, then=storable)
        for owner, redacted in zip(owners, settings, strict=True):
            owner["settings"] = redacted
        tagged = [each for each in (fields, *fields["cells"]) if each["tags"]]
        for owner in tagged:
            owner["tags"] = redact_json(owner["tags"], then=storable)
        return json.dumps(fields, indent=2).encode() + b"\n"


def package_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("evalray", "ray", "pyarrow"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def read_record(folder: Folder) -> RunRecord:
    folder.check_access()
    if not folder.is_file(RECORD_FILE):
        cause = f"it holds no {RECORD_FILE}" if folder.exists("") else "there is no such folder"
        raise UsageError(f"{folder.uri} is not a run: {cause}. Give the folder that a run wrote to.")
    place = folder.describe(RECORD_FILE)
    try:
        fields = json.loads(folder.read_bytes(RECORD_FILE))
    except ValueError as error:
        raise UsageError(f"{place} is not valid JSON: {error}. Restore it, or use another folder.") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise UsageError(f"{folder.uri} is not a run: its {RECORD_FILE} was not written by evalray.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{folder.uri} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "evalray reads. Upgrade evalray."
        )
    try:
        return RunRecord.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise UsageError(f"{place}, {field}: {first['msg']}. Restore it, or use another folder.") from None
