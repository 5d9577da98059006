"""What a front door asks the engine to do. A plan is frozen."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple, get_args

from evalray.core.case import Case
from evalray.core.errors import UsageError
from evalray.core.evaluator import Evaluator
from evalray.core.messages import Usage
from evalray.core.scope import Endpoint
from evalray.core.source import Source

Engine = Literal["ray", "inline"]
Weighting = Literal["size", "equal"]
Tag = str | int | float

DEFAULT_CONCURRENCY = 32
LOCAL_CONCURRENCY = 512
"""Local weights need enough calls in flight to sort into batches."""
DEFAULT_TIMEOUT = 3600.0
PLAIN_EVALUATOR_TIMEOUT = 600.0
"""For an evaluator that only computes. While it is stuck, so is every score behind it."""
STEP = "step"
"""The tag of a model that says how far its training had come. It is a number."""
PAIRED_BY = "paired_by"
"""The setting of a cell whose cases hold their prompts: the field of their metadata that says what is asked.

A comparison pairs cases that agree in that field, whatever their prompts.
"""
IMPORTED = "imported"
"""The setting of a cell that replays another tool's log: a hash of that log."""


class Forecast(NamedTuple):
    """The requests of one case that can be told without running it."""

    calls: Sequence[Usage]
    """Output tokens are the most that a reply may have, or 0 if there is no limit."""
    leaves_out: str = ""
    """What else the task may send, in words."""


@dataclass(frozen=True, eq=False)
class Cell:
    """One task, model and variant, with its dataset and evaluators. An absent name is ""."""

    task: str
    source: Source
    function: Callable[..., Any] | None
    """Takes a Case; a class is built once per actor. None scores the answers that the source holds."""
    model: str = ""
    variant: str = ""
    client: Any = None
    """The `Model` that `get_model()` gives inside the task."""
    evaluators: tuple[Evaluator[Any, Any], ...] = ()
    epochs: int = 1
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    """What each actor reserves: `CPU`, `GPU`, `memory` in bytes, or a custom resource."""
    version: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that shape the work. They are fingerprinted and stored, so they hold no secret."""
    case_type: type[Case[Any, Any]] = Case
    trace: bool = False
    """Collects every case's spans. Their Session is the trajectory, unless the task gives one."""
    probe: Callable[[], Awaitable[None]] | None = None
    """Runs in each actor before its first case of any cell. An error stops the run as bad usage."""
    sandboxed: bool = False
    """Each case has a sandbox, of which hundreds at once would be too many."""
    may_use_sdk: bool = False
    """The task may call its model with credentials of its own, so `client` need not have any."""
    other_models: tuple[Endpoint, ...] = ()
    """The prices and limits of models, other than `client`, that the task may call through an SDK."""
    forecast: Callable[[Case[Any, Any], Any], Awaitable[Forecast]] | None = None
    """For a dry run, from a case and `client`. It calls no model and no code of the user's."""
    tags: Mapping[str, Tag] = field(default_factory=dict)
    """Those of its model. They are in no fingerprint."""

    headline: str | None = None
    """The evaluator, or figure, that stands for the task. Default: the first."""
    reduce: tuple[str, ...] = ()
    """How reports turn a case's epochs into a value. Like `headline`, it is in no fingerprint."""

    def __post_init__(self) -> None:
        check_evaluator_names(self.evaluators)

    def figures(self) -> list[str]:
        return [name for each in self.evaluators for name in each.get_figures() or [each.get_name()]]

    def may_give(self, name: str) -> bool:
        """The keys of a dict are known only once an evaluator has returned it."""
        prefixes = tuple(f"{each.get_name()}." for each in self.evaluators)
        return name in self.figures() or f"{name}.".startswith(prefixes)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.task, self.model, self.variant

    @property
    def is_local(self) -> bool:
        """Its model computes inside the actors."""
        return self.client is not None and bool(self.client.is_local)


@dataclass(frozen=True)
class Policy:
    """How a run is carried out. Nothing here changes a fingerprint."""

    out: str | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    local_concurrency: int | None = None
    """Takes the place of `concurrency` for the cases of a plan that has only local models."""
    actors: int | None = None
    engine: Engine = "ray"
    address: str | None = None
    may_go_inline: bool = False
    """No engine and no address were asked for, so code that cannot reach Ray runs in this process."""
    fail_on_error: float = 0.05
    add: bool = False
    """The stored cells that the plan does not name stay in the run."""
    rerun: bool = False
    case_ids: tuple[str, ...] = ()
    failed: bool = False
    """With `case_ids`, it chooses cases to run again. No others then run."""
    prune: bool = False
    verbose: bool = False
    no_trial: bool = False
    no_intercept: bool = False
    wait_for_model: float = 120.0
    token_budget: int | None = None
    cost_budget: float | None = None
    log_to: tuple[str, ...] = ()
    """The trackers to which a front door sends the figures, once they are stored."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """They join those that the run has."""
    until: str | None = None
    """The rule by which the run stops early. The next three are its settings."""
    confidence: float = 0.95
    seed: int = 0
    cluster_by: str | None = None


@dataclass(frozen=True)
class TaskGroup:
    """Tasks that are also reported as one, for each model and variant. It changes no fingerprint."""

    name: str
    members: "tuple[str | TaskGroup, ...]"
    """Names of tasks, and groups within this one, which are reported too."""
    weights: Mapping[str, Weighting] = field(default_factory=dict)
    """The figures that the group has, by name. With none, it only holds its members.

    Each is an average over all the tasks below the group that have the figure, at whatever depth. By
    `size` a task counts for its number of cases, and by `equal` all tasks count the same.
    """

    def __post_init__(self) -> None:
        for name, weighting in self.weights.items():
            if weighting not in get_args(Weighting):
                raise UsageError(
                    f'The group "{self.name}" weights {name} by {weighting!r}. Give size or equal.'
                )

    @property
    def tasks(self) -> list[str]:
        """All that lie below it, once each."""
        below = ([each] if isinstance(each, str) else each.tasks for each in self.members)
        return list(dict.fromkeys(chain.from_iterable(below)))


def flat_groups(groups: "Iterable[str | TaskGroup]") -> Iterator[TaskGroup]:
    """Each group, followed by those within it."""
    for each in groups:
        if isinstance(each, TaskGroup):
            yield each
            yield from flat_groups(each.members)


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    policy: Policy = field(default_factory=Policy)
    groups: tuple[TaskGroup, ...] = ()

    def __post_init__(self) -> None:
        if not self.cells:
            raise UsageError("There is nothing to run.")
        seen = set()
        for cell in self.cells:
            if cell.key in seen:
                raise UsageError(f"{cell_label(*cell.key)} is listed twice. Give each its own name.")
            seen.add(cell.key)
        self._check_groups()

    def _check_groups(self) -> None:
        tasks = {cell.task for cell in self.cells}
        named: dict[str, TaskGroup] = {}
        for group in flat_groups(self.groups):
            if group.name in tasks or named.setdefault(group.name, group) != group:
                raise UsageError(f'The group "{group.name}" has the name of a task or another group.')
            if lacking := [task for task in group.tasks if task not in tasks]:
                raise UsageError(
                    f'The group "{group.name}" holds "{lacking[0]}", which is no task of this run.'
                )


def joined(plans: Sequence[Plan]) -> Plan:
    """One plan that does the work of all, under the policy of the first."""
    cells = tuple(cell for plan in plans for cell in plan.cells)
    return Plan(cells, plans[0].policy, tuple(group for plan in plans for group in plan.groups))


def cell_label(task: str, model: str, variant: str) -> str:
    return " / ".join(part for part in (task, model, variant) if part)


def check_evaluator_names(evaluators: tuple[Evaluator[Any, Any], ...]) -> None:
    names = [name for each in evaluators for name in dict.fromkeys([each.get_name(), *each.get_figures()])]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f'Two evaluators are named "{name}". Give one of them another `name`.')
