"""From a case's row, through the user's task, to its outcome's row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from evalray.core.case import Case, EnvironmentState, Outcome, Replayed
from evalray.core.image_inputs import MEDIA_FILES, current_metadata
from evalray.core.scope import current_scope
from evalray.core.values import encode, from_json, storable, to_json
from evalray.datasets.cases import to_case
from evalray.datasets.shaped import LOGGED
from evalray.engine.failure import Failure
from evalray.engine.worker.work import SPANS, Item, Row, Work, to_rows
from evalray.tracing.bucket import case_bucket

_SESSION_ID = "session_id"
_FILLED_IN = ("status", "outcome_id", "attempts", "started_at", "duration")
_JSON_COLUMNS = {
    "metadata": "output_metadata",
    "trajectory": "trajectory",
    "interactions": "interactions",
    "environment_state": "environment_state",
}
_BULKY = ("input", "expected", "output", "metadata", "case_fields")
_ADDED_BULKY = (*_JSON_COLUMNS.values(), "printed", "reasoning")


@dataclass(eq=False, kw_only=True)
class TaskWork(Work):
    function: Callable[..., Any] | None
    case_type: type[Case[Any, Any]]
    constants: Row
    """The columns that every outcome of the cell shares on this worker."""
    outcome_ids: Iterator[str]
    trace: bool = False
    _width: int = field(init=False, default=0)
    """How many columns a row has until a task adds some."""

    def rows(self, cases: pa.Table, epoch: int) -> list[Row]:
        """Each becomes its outcome's row in place."""
        shared = dict.fromkeys(_FILLED_IN) | self.constants | {"epoch": epoch}
        self._width = len({*shared, *cases.column_names})
        return to_rows(cases, shared)

    def call(self, row: Row) -> Any:
        if self.function is None:
            return _recorded()
        case = to_case(row, self.case_type)
        if row["metadata"] and MEDIA_FILES in row["metadata"]:
            current_metadata.set(from_json(row["metadata"]))
        if self.trace and (scope := current_scope.get()):
            case_bucket(scope).is_trajectory = True
            row[_SESSION_ID] = case.session_id
        return self.function(case)

    def success(self, item: Item, result: Any) -> Row:
        if type(result) is str and result.isascii() and not self.trace:
            return self._outcome(item, {"status": "ok", "output": result, "output_type": "text"})
        columns: Row = {"status": "ok"}
        if self.function is None:
            columns |= _logged(item.row)
        else:
            if isinstance(result, Replayed):
                columns |= {"started_at": None, "duration": None} | result.columns
                result = result.outcome
            if isinstance(result, Outcome):
                columns |= _reported(result)
                result = result.output
            columns["output"], columns["output_type"] = encode(result)
            if self.trace and "trajectory" not in columns:
                columns["trajectory"] = _traced(item, item.row | columns)
        return self._outcome(item, columns)

    def failure(self, item: Item, failure: Failure) -> Row:
        return self._outcome(
            item, {"status": "timeout" if failure.timed_out else "error"} | failure.columns()
        )

    def salvage(self, item: Item, failure: Failure) -> Row | None:
        if item.so_far is None:
            return None
        columns = failure.columns()
        try:
            outcome = item.so_far(columns["error"])
            return None if outcome is None else self.success(item, outcome) | columns
        except Exception:  # It holds users' values, which may not be storable.
            return None

    def size(self, row: Row) -> int:
        size = 0
        for name in _BULKY if len(row) == self._width else _BULKY + _ADDED_BULKY:
            if text := row.get(name):
                size += len(text)
        return size

    def key(self, row: Row) -> str:
        return f"{self.group}/{row['epoch']}/{row['position']}"

    def record(self, row: Row) -> str:
        assert self.steps is not None
        return self.steps.log(row["case_id"], row["case_fingerprint"], row["epoch"]).record

    def _outcome(self, item: Item, columns: Row) -> Row:
        row = item.row
        row["outcome_id"] = next(self.outcome_ids)
        row["attempts"] = item.attempts
        row["started_at"] = int(item.started_at * 1e6)
        row["duration"] = item.duration
        if (reply := item.last_reply) and item.spending:
            row |= item.spending
            row["finish_reason"] = reply.finish_reason and storable(reply.finish_reason)
            row["reasoning"] = reply.reasoning and storable(reply.reasoning)
        if item.spans:
            row[SPANS], item.spans = item.spans, ()
        if item.printed:
            item.printed.end_line()
            row["printed"] = item.printed.text() or None
        row |= columns
        return row


async def _recorded() -> None:
    """The answer is in the row already."""


def _logged(row: Row) -> Row:
    """What a production log holds besides the answer moves from the case's fields to its own columns."""
    fields = from_json(row["case_fields"]) or {}
    if not (logged := fields.pop(LOGGED, None)):
        return {}
    columns = {
        "case_fields": to_json(fields) if fields else None,
        "trajectory": to_json(logged["trajectory"]),
    }
    if error := logged["error"]:
        columns |= {
            "status": "error",
            "error_type": "LoggedError",
            "error": storable(f"LoggedError: {error}"),
        }
    return columns


class _Reported(BaseModel, title="Outcome"):
    metadata: dict[Any, Any] | None
    interactions: list[dict[str, Any]] | None
    environment_state: list[EnvironmentState] | None


def _traced(item: Item, row: Row) -> str:
    from evalray.tracing.mapping import as_one_turn, to_session

    session = to_session(item.spans, row[_SESSION_ID])
    return to_json(as_one_turn(session, row["input"] or "", row["output"] or "", item.spans))


def _reported(outcome: Outcome) -> Row:
    # What evaluators could not read is the task's error, not theirs.
    _Reported.model_validate(outcome, from_attributes=True)
    columns: Row = {}
    for name, column in _JSON_COLUMNS.items():
        if (value := getattr(outcome, name)) is not None:
            columns[column] = to_json(value)
    if outcome.input is not None:
        columns["input"], columns["input_type"] = encode(outcome.input)
    if outcome.finish_reason is not None:
        columns["finish_reason"] = storable(str(outcome.finish_reason))
    return columns
