"""What a run under `--until` decided, when each cell stopped, and what that saved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalray.store.record import RunRecord
from evalray.store.summary import SummaryEntry

_DECIDED = ("best", "winner", "tied", "passed", "narrow", "gates")


@dataclass(frozen=True, kw_only=True)
class StoppedCell:
    task: str
    model: str
    variant: str
    stopped_at: int | None
    """The cases on which its stop was decided. None if it was not stopped."""
    cases: int
    outcomes: int
    """Those that it has, with any that had begun by the time that it stopped."""
    total: int


@dataclass(frozen=True, kw_only=True)
class DecidedFigure:
    """A mean that the rule went by. Its interval holds that of all cases, with the rule's confidence."""

    task: str
    model: str
    variant: str
    evaluator: str
    mean: float | None
    ci_low: float
    ci_high: float
    cases: int
    total_cases: int


@dataclass(frozen=True, kw_only=True)
class Account:
    rule: str
    settings: dict[str, Any]
    seed: int
    confidence: float
    cluster_by: str | None
    settled: bool
    """The rule has its answer. It has none in an unfinished run, nor where the cases ran out first."""
    best: str | None = None
    winner: dict[str, str] | None = None
    tied: list[str] = field(default_factory=list)
    passed: bool | None = None
    narrow: bool | None = None
    gates: list[dict[str, Any]] = field(default_factory=list)
    figures: list[DecidedFigure]
    cells: list[StoppedCell]
    outcomes: int
    total: int
    saved: float
    """The share of `total` that was not run, for having been stopped."""

    @property
    def is_early(self) -> bool:
        return any(each.stopped_at is not None for each in self.cells)


def account_of(record: RunRecord, entries: Sequence[SummaryEntry]) -> Account | None:
    if (stopping := record.stopping) is None:
        return None
    decision, stops = stopping.decision or {}, {each.key: each.cases for each in stopping.cells}
    of_cell = {entry.key[:3]: entry for entry in entries}
    cells = [
        StoppedCell(
            task=cell.task,
            model=cell.model,
            variant=cell.variant,
            stopped_at=stops.get(cell.key),
            cases=cell.cases,
            outcomes=entry.completed + entry.task_errors,
            total=entry.total,
        )
        for cell in record.cells
        if (entry := of_cell.get(cell.key))
    ]
    total, names = sum(each.total for each in cells), DecidedFigure.__dataclass_fields__
    return Account(
        **stopping.model_dump(include={"rule", "settings", "seed", "confidence", "cluster_by"}),
        settled=bool(decision.get("winner") or decision.get("narrow") or decision.get("passed") is not None),
        **{name: decision[name] for name in _DECIDED if name in decision},
        figures=[
            DecidedFigure(**{name: each[name] for name in names}) for each in decision.get("figures", ())
        ],
        cells=cells,
        outcomes=sum(each.outcomes for each in cells),
        total=total,
        saved=sum(each.total - each.outcomes for each in cells if each.stopped_at is not None)
        / max(total, 1),
    )
