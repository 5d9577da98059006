"""What a gate asks for, and what checking it gives."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evalray.core.errors import UsageError, check_number
from evalray.results.reuse import Reuse
from evalray.results.task_groups import GroupEntry
from evalray.store.summary import SummaryEntry

Kind = Literal["finished", "whole_run", "threshold", "max_errors", "max_cost", "regression", "new_failures"]
Verdict = Literal["passed", "failed", "regressed", "inconclusive"]
CaseState = Literal["failed", "crashed", "worse", "unscored", "missing", "changed", "flaky", "new"]

MOST_CASES = 20
"""How many cases a result names."""


@dataclass(frozen=True, kw_only=True)
class Gates:
    """What a run must meet. All but `max_cost` hold for each cell on its own."""

    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The worst mean that passes, by evaluator: a floor, or a ceiling where lower is better.

    Here and in `margin`, `GROUP:EVALUATOR` names the figure of one group of tasks, or of one task.
    """
    max_errors: float | None = None
    """The largest share of rows that may end in an error."""
    max_cost: float | None = None
    """The most that the run's outcomes and scores may have cost in all, reused ones included."""
    against: str | os.PathLike[str] | None = None
    """The folder of a finished run to hold this one against."""
    margin: float | Mapping[str, float] | None = None
    """The largest drop from it that passes: for every evaluator, or for those named."""
    no_new_failures: bool = False
    """No case that passed in it may fail now."""

    def __post_init__(self) -> None:
        if not isinstance(self.thresholds, Mapping):
            raise UsageError('thresholds must name their evaluators, as in {"exact": 0.8}.')
        for name, value in self.thresholds.items():
            check_number(f'The threshold of "{name}"', value, -math.inf, math.inf, "a number")
        if self.max_errors is not None:
            check_number("max_errors", self.max_errors, 0, 1, "a share from 0 to 1")
        if self.max_cost is not None:
            check_number("max_cost", self.max_cost, 0, math.inf, "0 or more")
        margins = list(self.margin.values()) if isinstance(self.margin, Mapping) else [self.margin]
        margins = [each for each in margins if each is not None]
        for margin in margins:
            check_number("The margin", margin, 0, math.inf, "0 or more")
        if self.against == "":
            raise UsageError("against is empty. Give the folder of a stored run.")
        if not isinstance(self.no_new_failures, bool):
            raise UsageError(f"no_new_failures is {self.no_new_failures!r}. Give True or False.")
        if self.against is not None and not margins and not self.no_new_failures:
            raise UsageError(
                "against needs a margin: the largest drop that may pass, such as 0.02. "
                "For a small suite, give --no-new-failures instead."
            )
        if self.against is None and self.no_new_failures:
            raise UsageError("--no-new-failures needs against: the folder of the run to compare with.")
        if self.against is None and margins:
            raise UsageError("A margin needs against: the folder of the run to compare with.")

    @property
    def has_margin(self) -> bool:
        return self.margin is not None and self.margin != {}

    def __bool__(self) -> bool:
        return bool(self.thresholds) or (self.max_errors, self.max_cost, self.against) != (None, None, None)


def gate_names(task: str, evaluator: str, *, group: bool) -> list[str]:
    """What a gate may call a figure, the most exact first. An evaluator alone stands for each task."""
    return [f"{task}:{evaluator}", *([] if group else [evaluator])]


def limit_for(entry: SummaryEntry, limits: Mapping[str, float]) -> float | None:
    names = gate_names(entry.task, entry.evaluator, group=isinstance(entry, GroupEntry))
    return next((limits[name] for name in names if name in limits), None)


@dataclass(frozen=True, kw_only=True)
class GateCase:
    """A case behind a gate's result. A `flaky` or `new` one did not count against the run."""

    task: str
    case_id: str
    state: CaseState
    detail: str = ""
    """Its value, or how it did in each run."""
    reason: str = ""
    """The error or the evaluator's reason, or else the target and the output."""


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """One gate at one place. The names are empty for a gate on the whole run."""

    gate: Kind
    task: str = ""
    model: str = ""
    variant: str = ""
    evaluator: str = ""
    verdict: Verdict
    value: float | None = None
    """The mean, share of errors, cost or count of new failures. For a regression, the change in the mean."""
    limit: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    message: str
    cases: list[GateCase] = field(default_factory=list)
    """The worst first, and at most `MOST_CASES`."""
    more_cases: int = 0
    """How many were left off that list."""
    cases_needed: int | None = None
    """For an inconclusive regression gate, about how many paired cases in all would settle it."""
    left_out: list[str] = field(default_factory=list)
    """On a cell's first result for new failures, its evaluators that give no pass or fail."""

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


def result_at(entry: SummaryEntry, gate: Kind, verdict: Verdict, message: str, **figures: Any) -> GateResult:
    names = {name: getattr(entry, name) for name in ("task", "model", "variant", "evaluator")}
    return GateResult(gate=gate, verdict=verdict, message=message, **names, **figures)


@dataclass(frozen=True)
class GateReport:
    results: list[GateResult]
    reuse: Reuse
    against: str | None = None

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)

    def __bool__(self) -> bool:
        """`assert run.check(...)` must not pass by default."""
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        results = [asdict(result) for result in self.results]
        return {
            "passed": self.passed,
            "against": self.against,
            "results": results,
            "reuse": self.reuse.to_dict(),
        }
