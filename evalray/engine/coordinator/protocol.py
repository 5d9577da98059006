"""What workers, the coordinator and the driver say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalray.core.progress import LaunchProgress
from evalray.core.scope import Endpoint, StopKind

UNLIMITED = 1 << 30
RUN_LIMIT = "run"
BLOCK_BYTES = 4 << 20
"""About the most that a unit reads, and that one block takes from a stage to the next."""
OPEN_TICKETS = 128
"""The most tickets that one actor has open. Each stays open until its slowest row ends."""
GRACE = 5.0
"""How many seconds past its timeout a row may hold up a process of Ray's, before the process is ended."""


@dataclass(frozen=True, slots=True)
class Unit:
    """Rows of one cell that travel through the pipeline together."""

    id: str
    cell: int
    lane: str
    pieces: tuple[tuple[str, Sequence[int]], ...]
    """Files of the run, each with row offsets."""
    epoch: int = 0
    needs: tuple[str, ...] | None = None
    """When given, the rows are stored outcomes that lack these evaluators' scores, and not cases."""
    epochs: Sequence[int] | None = None
    """When given, each row's own, in place of `epoch`."""
    rank: int = 0
    """In a steered run, that of its first row's draw."""
    share: float = 1.0
    """How much of a ticket it takes. A unit with few rows and bytes shares its ticket with others."""

    @property
    def size(self) -> int:
        return sum(len(rows) for _, rows in self.pieces)


@dataclass(frozen=True, slots=True)
class Rerun:
    """What is known of a unit whose worker died."""

    writers: tuple[str, ...]
    """The workers that had it before. What they committed stands."""
    max_suspects: dict[str, int]
    """For each suspect row, how many suspects may run beside each other."""
    blamed: dict[str, float]
    """Rows that were alone in a process when it died, each with the seconds for which it had run."""


@dataclass(frozen=True, slots=True)
class Claim:
    """Without a unit, either ask again later or, when `exhausted`, not at all."""

    unit: Unit | None = None
    rerun: Rerun | None = None
    exhausted: bool = False
    held_back: bool = False
    """There is work, beyond a horizon that may move at any moment."""
    more: tuple["Claim", ...] = ()
    """Further units for the same ticket."""


@dataclass(frozen=True, slots=True)
class Bounds:
    """What the driver of a steered run allows."""

    horizon: int
    """No unit of this rank or a higher one is dealt out."""
    stopped: frozenset[int] = frozenset()
    """The cells that start no more cases."""


@dataclass(frozen=True, slots=True)
class Stop:
    reason: str
    kind: StopKind = "unfinished"
    at_once: bool = True
    """Otherwise the requests in flight, which are paid for, may end first."""


@dataclass(frozen=True, slots=True)
class Demand:
    holding: int
    """The most permits that the worker may use until it reads the answer."""
    want: int
    blocked: bool = False
    """The lane waits for a model, and has no use for more."""


@dataclass(slots=True)
class ModelReport:
    """What one worker has seen of an endpoint since its last report."""

    endpoint: Endpoint
    demand: Demand = Demand(0, 0)
    accepted: int = 0
    """Requests in flight that the endpoint has not turned away."""
    succeeded: int = 0
    throttled: int = 0
    throttled_aside: int = 0
    """Further 429s of requests that wait aside. They say nothing of the endpoint's capacity."""
    unreachable: str | None = None
    longest_reply: int = 0
    unreserved_tokens: int = 0
    """Tokens used, less those that were reserved for the same calls."""


@dataclass(frozen=True, slots=True)
class Reservation:
    """Leave to send one request, unless `retry_in` says when to ask again."""

    tokens: int = 0
    cost: float = 0.0
    retry_in: float | None = None


@dataclass(slots=True)
class WorkerReport:
    """Counts are since the last report; demands and reservations are as they stand."""

    limits: dict[str, dict[str, Demand]] = field(default_factory=dict)
    """By limit, then by lane."""
    models: list[ModelReport] = field(default_factory=list)
    in_flight: int = 0
    done: int = 0
    errors: int = 0
    scores: int = 0
    tokens: int = 0
    cost: float = 0.0
    replayable_tokens: int = 0
    replayable_cost: float = 0.0
    """The change in what batches have cost for items that have no row yet."""
    batched: int = 0
    """Calls that wait for a batch, as they stand."""
    reserved_tokens: int = 0
    reserved_cost: float = 0.0
    abandoned_threads: int = 0
    cleared: list[str] = field(default_factory=list)
    """Watched rows that ended without killing the process."""
    queued: list[str] = field(default_factory=list)
    """Units whose rows now count in the demands."""
    closed: list[str] = field(default_factory=list)
    """Units whose rows are all committed."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Groups of rows that are given up for this launch, each with the reason."""
    notes: list[str] = field(default_factory=list)
    """For the user. Each text is shown once in a launch."""
    printed: str = ""
    """Lines that cases have printed, to be shown."""
    score_rows: list[bytes] = field(default_factory=list)
    """In a steered run, the scores that it has committed."""
    stop: Stop | None = None
    idle: bool = False


@dataclass(frozen=True, slots=True)
class Grant:
    lanes: dict[str, int]
    models: dict[tuple[str, str], int]
    given_up: dict[tuple[str, str], str]
    dropped: frozenset[str]
    stop: Stop | None
    paused: bool = False
    """No case and no call may start, because the driver is silent or the store is failing."""
    held_for: float = 0.0
    """The seconds for which the driver's lease cannot pass to another."""


@dataclass(frozen=True, slots=True)
class Status:
    progress: LaunchProgress
    notes: list[str]
    stop: Stop | None
    dropped: list[str]
    busy: bool
    """Some worker holds work that it has not committed."""
    workers: int
    deaths: int
    abandoned_threads: int
    at: float = 0.0
    """On the coordinator's clock."""
    replayable: tuple[int, float] = (0, 0.0)
    """Of the tokens and cost in `progress`, those that a later launch would count again."""


def endpoint_key(endpoint: Endpoint) -> tuple[str, str]:
    return endpoint.name, endpoint.url + "#batch" * endpoint.in_batch


def task_group(cell: int) -> str:
    return f"task {cell}"
