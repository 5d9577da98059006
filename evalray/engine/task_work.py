"""From a case's row, through the user's task, to its outcome's row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from evalray.core.case import Case, Outcome
from evalray.core.values import encode, storable, to_json
from evalray.datasets.cases import to_case
from evalray.engine.failure import Failure
from evalray.engine.work import Item, Row, Work

_JSON_COLUMNS = {
    "metadata": "output_metadata",
    "trajectory": "trajectory",
    "interactions": "interactions",
    "environment_state": "environment_state",
}


@dataclass(eq=False, kw_only=True)
class TaskWork(Work):
    function: Callable[..., Any] | None
    case_type: type[Case[Any, Any]]
    constants: Row
    """The columns that every outcome of the cell shares on this worker."""
    outcome_ids: Iterator[str]

    def call(self, row: Row) -> Any:
        if self.function is None:
            return _recorded()
        return self.function(to_case(row, self.case_type))

    def success(self, item: Item, result: Any) -> Row:
        columns: Row = {"status": "ok"}
        if self.function is not None:
            if isinstance(result, Outcome):
                columns |= _reported(result)
                result = result.output
            columns["output"], columns["output_type"] = encode(result)
        return self._outcome(item, columns)

    def failure(self, item: Item, failure: Failure) -> Row:
        return self._outcome(
            item, {"status": "timeout" if failure.timed_out else "error"} | failure.columns()
        )

    def key(self, row: Row) -> str:
        return f"{self.group}/{row['epoch']}/{row['position']}"

    def _outcome(self, item: Item, columns: Row) -> Row:
        row = item.row | self.constants
        row["outcome_id"] = next(self.outcome_ids)
        row["attempts"] = item.attempts
        row["started_at"] = int(item.started_at * 1e6)
        row["duration"] = item.duration
        if (reply := item.last_reply) and item.spending:
            row |= item.spending
            row["finish_reason"] = reply.finish_reason and storable(reply.finish_reason)
            row["reasoning"] = reply.reasoning and storable(reply.reasoning)
        row |= columns
        return row


async def _recorded() -> None:
    """The answer is in the row already."""


def _reported(outcome: Outcome) -> Row:
    columns: Row = {}
    for field, column in _JSON_COLUMNS.items():
        if (value := getattr(outcome, field)) is not None:
            columns[column] = to_json(value)
    if outcome.input is not None:
        columns["input"], columns["input_type"] = encode(outcome.input)
    if outcome.finish_reason is not None:
        columns["finish_reason"] = storable(str(outcome.finish_reason))
    return columns
