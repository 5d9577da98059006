"""What one launch sends to its workers."""

import pickle
import traceback
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from evalray.core.case import Case
from evalray.core.errors import UsageError
from evalray.core.evaluator import Evaluator, is_async
from evalray.core.scope import Endpoint
from evalray.fingerprint.reads import Reader
from evalray.store.folder import Folder

T = TypeVar("T")

Resources = tuple[tuple[str, float], ...]


def as_resources(amounts: Mapping[str, float] | None) -> Resources:
    return tuple(sorted((name, amount) for name, amount in (amounts or {}).items() if amount))


class ValueNotSent(UsageError):
    """Users' code needs a value that only the driver has. Inline it would run."""


def _unpickled(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except (TypeError, AttributeError, RecursionError, pickle.UnpicklingError) as error:
        if any(frame.f_code.co_name == "<module>" for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise  # An import has failed, and only the traceback can say why.
        raise ValueNotSent(
            f"A value that it uses cannot be rebuilt from its pickle ({type(error).__name__}: {error}). "
            "To run on Ray, move the value into a module that you import, or make it inside the task."
        ) from error


class Pickled(Generic[T]):
    """Users' code, packed until a worker needs it and is ready to import it. Inline it stays as it is."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._packed: bytes | None = None
        self._opened = True
        self.after_import: Callable[[], None] | None = None
        """Runs in the worker, once the code's modules are loaded."""

    def pack(self) -> None:
        from evalray.engine.pickling import dumps

        self._packed = self._packed or dumps(self._value)

    def open(self) -> T:
        if not self._opened:
            assert self._packed is not None
            value = _unpickled(self._packed)
            if self.after_import:
                self.after_import()
            self._value, self._opened = value, True
        return self._value

    def peek(self) -> T:
        """The value, on the driver."""
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        assert self._packed is not None
        return {"_packed": self._packed, "_opened": False, "after_import": self.after_import}


Host = Callable[[Pickled[Any], Callable[..., Any]], Callable[..., Any]]
"""Given users' code and the function built from it, gives the function to call."""


@dataclass(frozen=True)
class Scorer:
    """An evaluator as a cell uses it."""

    name: str
    fingerprint: str
    direction: str
    waits: bool
    """It runs in the judge stage, many outcomes at once."""
    concurrency: int | None
    evaluator: Pickled[Evaluator[Any, Any]]
    reader: Reader
    resources: Resources = ()
    """With any, it waits for a pipeline of its own, since tasks may hold the very devices that it needs."""

    @property
    def limit(self) -> str:
        return f"evaluator {self.name}"


def waits(evaluator: Evaluator[Any, Any]) -> bool:
    # With a timeout, a user's evaluator may call a model. Our checks call none, and only on the main
    # thread can a regular expression be interrupted.
    may_wait = evaluator.timeout and not type(evaluator).__module__.startswith("evalray.evaluators.checks.")
    limited = evaluator.concurrency or may_wait or as_resources(evaluator.resources)
    return is_async(evaluator.entry_point()) or bool(limited)


@dataclass(frozen=True)
class TaskCode:
    function: Pickled[Any] | None
    """None passes on the answers that the dataset holds."""
    client: Pickled[Any]
    case_type: Pickled[type[Case[Any, Any]]]
    timeout: float
    retries: int
    stops_early: bool
    reader: Reader
    trace: bool = False
    probe: Pickled[Callable[[], Awaitable[None]]] | None = None
    """Absent too when the cell has no case left to run."""
    weights: str = ""
    """What the model loads into an actor, if anything."""
    sandboxed: bool = False


@dataclass(frozen=True)
class CellSpec:
    task: str
    model: str
    variant: str
    fingerprint: str
    scorers: tuple[Scorer, ...]
    code: TaskCode | None = None
    """Absent when stored outcomes are only scored."""

    @property
    def weights(self) -> str:
        return self.code.weights if self.code else ""


@dataclass(frozen=True, repr=False)
class WorkerSpec:
    folder: Folder
    launch: int
    cells: tuple[CellSpec, ...]
    budgeted: bool
    judges_stop_early: bool
    floors: dict[tuple[str, str, str], int] = field(default_factory=dict)
    """For each cell that was ever forced to rerun, the first launch whose work counts."""
    redone_in: int = 0
    """The latest launch that asked for chosen cases or for scores anew, which no earlier batch may answer."""
    endpoints: tuple[Endpoint, ...] | None = ()
    """The models that the plan names. None if the requests of SDKs are not intercepted."""
    verbose: bool = False
    steered: bool = False
    """Committed scores are told to the driver, and no commit waits for its time."""
    log_levels: dict[str, int] = field(default_factory=dict)
    """The driver's, by logger. A main script's call of `basicConfig` is not made again in a worker."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def parcels(self) -> dict[Pickled[Any], str]:
        """Each piece of users' code, with what to call it in a message."""
        found: dict[Pickled[Any], str] = {}
        for cell in self.cells:
            found |= {scorer.evaluator: f'The evaluator "{scorer.name}"' for scorer in cell.scorers}
            if code := cell.code:
                parts = (code.function, code.client, code.case_type, code.probe)
                found |= {part: f'The task "{cell.task}"' for part in parts if part is not None}
        return found

    def scorers(self) -> list[Scorer]:
        return [scorer for cell in self.cells for scorer in cell.scorers]

    def readers(self, *, tasks: bool) -> frozenset[Reader]:
        """Those of the tasks, or else of the evaluators."""
        if tasks:
            return frozenset(cell.code.reader for cell in self.cells if cell.code)
        return frozenset(scorer.reader for scorer in self.scorers())

    def has_scorers(self, *, waiting: bool, resources: Resources = ()) -> bool:
        return any((each.waits, each.resources) == (waiting, resources) for each in self.scorers())
