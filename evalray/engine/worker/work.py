"""The pieces of work that a worker runs: a case for the task stage, a judgement for the judge stage."""

import asyncio
import contextvars
import functools
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pyarrow as pa

from evalray.core.messages import Reply, Usage
from evalray.core.scope import Endpoint
from evalray.core.secrets import redact
from evalray.core.values import storable
from evalray.engine.failure import Failure
from evalray.engine.printing.printed import Echo, Printed
from evalray.fingerprint.reads import ReadLog, current_log
from evalray.store.steps import CellSteps

Row = dict[str, Any]
SPANS = "spans"
"""The key under which an outcome's row takes its spans to the committer."""

_STORED = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_COUNTS = attrgetter(*_STORED)
_LONGEST_NAME = 300
_EARLY_ROWS = 50
_EARLY_FAILURES = 40


class EarlyFailures:
    """Tells when most of the first rows to start fail alike. The first to end would favour errors."""

    def __init__(self) -> None:
        self._started = 0
        self._failures: Counter[str] = Counter()

    def enrol(self) -> bool:
        self._started += 1
        return self._started <= _EARLY_ROWS

    def verdict(self, label: str, failure: Failure) -> str | None:
        self._failures[failure.type] += 1
        if self._failures[failure.type] != _EARLY_FAILURES:
            return None
        return (
            f"{label} was stopped early, because {_EARLY_FAILURES} of its first {_EARLY_ROWS} cases failed "
            f"alike. --fail-on-error 1 runs it regardless. {failure.columns()['error'][:500]}"
        )


@dataclass(eq=False, kw_only=True)
class Work(ABC):
    """What the items of one cell, or of one evaluator in one cell, have in common."""

    group: str
    label: str
    lane: str
    """Lanes get fair shares of their limit, so that a slow one cannot starve the rest."""
    limit: str
    is_async: bool
    timeout: float
    retries: int
    reads: ReadLog
    model: Any = None
    weights: str = ""
    sandboxed: bool = False
    early: EarlyFailures | None = None
    steps: CellSteps | None = None
    endpoints: tuple[Endpoint, ...] | None = None
    """The models whose prices and limits an SDK's requests get. None leaves such requests alone."""
    keeps_printed: bool = False
    echo: Echo | None = None
    """Where printed lines go to be shown as they come."""
    context: contextvars.Context = field(init=False, default_factory=contextvars.Context)
    """Each attempt runs in a copy, so that nothing one case sets is seen by the next."""

    def __post_init__(self) -> None:
        self.context.run(current_log.set, self.reads)

    @abstractmethod
    def call(self, row: Row) -> Any:
        """Runs the user's code."""

    def shortcut(self, row: Row) -> Row | None:
        """The row to store, where that is plain without a call."""
        return None

    @abstractmethod
    def success(self, item: "Item", result: Any) -> Row:
        """The row to store. An exception makes an error row."""

    @abstractmethod
    def failure(self, item: "Item", failure: Failure) -> Row: ...

    def salvage(self, item: "Item", failure: Failure) -> Row | None:
        """The row to store, where a failed attempt left something to score. It is then not retried."""
        return None

    def size(self, row: Row) -> int:
        """About the bytes of a row to store, if such rows can be large."""
        return 0

    @abstractmethod
    def key(self, row: Row) -> str:
        """Names the item across processes."""

    @abstractmethod
    def record(self, row: Row) -> str:
        """Names the item across launches, for as long as its code and its input are the same."""

    def tag(self, row: Row) -> str:
        """Stands before each printed line that is shown."""
        cell = f"{self.label} " if self.echo and self.echo.names_cells else ""
        return f"{cell}{row['case_id']}" + (f", epoch {row['epoch']}" if row["epoch"] else "")

    def describe(self, row: Row) -> str:
        return f"the task {self.label} on case {row['case_id']!r}"


@dataclass(eq=False, slots=True)
class Block:
    """Finished rows of a unit, which leave the worker together."""

    unit: str
    rows: int = 0
    size: int = 0
    last: bool = False
    tables: list[pa.Table] = field(default_factory=list)


@dataclass(eq=False)
class OpenUnit:
    """A unit on a worker, from the queueing of its items until their rows are committed."""

    id: str
    remaining: int
    filling: Block
    committed: asyncio.Queue[Block | None]
    """Units that share a ticket share this."""
    tables: list[pa.Table] = field(default_factory=list)
    """Committed, and in no block yet. Only the commit thread touches them."""


@dataclass(eq=False, slots=True)
class BatchUse:
    asked: dict[str, int] = field(default_factory=dict)
    """How often each content was sent to a batch service."""
    tokens: int = 0
    cost: float = 0.0


@dataclass(eq=False, slots=True)
class Item:
    work: Work
    row: Row
    unit: OpenUnit
    max_suspects: int | None = None
    """After a crash: the item is watched, and at most this many suspects run at once."""
    is_suspect: bool = False
    early: bool = False
    attempts: int = 0
    started_at: float = 0.0
    duration: float = 0.0
    spending: Row | None = None
    last_reply: Reply | None = None
    spans: Sequence[Any] = ()
    """Those of its latest attempt, until its row takes them."""
    so_far: Callable[[str], Any] | None = None
    """See `keep_on_failure`."""
    printed: Printed | None = None
    batch_use: BatchUse | None = None

    def spend(self, reply: Reply, usage: Usage | None, cost: float | None) -> None:
        self.last_reply = reply
        counts = zip(_STORED, _COUNTS(usage), strict=True) if usage else ()
        spending = self.spending = self.spending or {}
        for name, amount in (("model_calls", 1), ("cost", cost), *counts):
            if amount is not None:
                spending[name] = spending.get(name, 0) + amount
        if reply.time_to_first_token is not None:
            spending.setdefault("time_to_first_token", reply.time_to_first_token)
        if cost is None:
            spending["cost_incomplete"] = True

    def note_answer(self, asked: str, reply: Reply) -> None:
        """Notes what answered a call to the model named `asked`, and what had to be changed for it."""
        row = self.spending = self.spending or {}
        if reply.model and isinstance(reply.model, str):
            row["served_models"] = _listing(row.get("served_models"), asked, reply.model[:_LONGEST_NAME])
        for change in reply.adjusted:
            row["adjusted_settings"] = _listing(row.get("adjusted_settings"), asked, change)

    def miss_cost(self) -> None:
        """Notes that it may have made a call that its row leaves out."""
        self.last_reply = self.last_reply or Reply()
        self.spending = (self.spending or {}) | {"cost_incomplete": True}


@functools.lru_cache(maxsize=1024)
def _listing(listed: str | None, model: str, value: str) -> str:
    """A JSON object of lists, with `value` in that of `model`."""
    lists = json.loads(listed or "{}")
    lists[model] = sorted({*lists.get(model, ()), storable(redact(value))})
    return json.dumps(lists, sort_keys=True)


def to_rows(table: pa.Table, shared: Row) -> list[Row]:
    """As `to_pylist`, with `shared` in every row. Copying one dict is far quicker than growing many."""
    blank = dict.fromkeys(table.column_names) | shared
    rows = [blank.copy() for _ in range(len(table))]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count < len(rows):
            for row, value in zip(rows, column.to_pylist(), strict=True):
                row[name] = value
    return rows


def to_table(rows: list[Row], schema: pa.Schema) -> pa.Table:
    """Absent columns are null, and other keys are ignored."""
    present = set[str]().union(*rows)
    given = pa.array(rows, pa.struct([each for each in schema if each.name in present]))
    columns = [
        given.field(each.name) if each.name in present else pa.nulls(len(rows), each.type) for each in schema
    ]
    return pa.table(columns, schema=schema)
