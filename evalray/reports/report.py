"""What a report says about a run, whichever format it takes."""

from dataclasses import dataclass, field, replace

from evalray.core.plan import Tag
from evalray.core.warning import RunWarning
from evalray.reports.attacks import Attacks, is_attack_run, read_attacks
from evalray.results.breakdown import Average, Group, average_tasks, break_down
from evalray.results.metrics import Metric, measure
from evalray.results.preferences import Preferences, read_preferences
from evalray.results.statistics import every_entry, further_statistics, statistics
from evalray.results.stopping.account import Account, account_of
from evalray.results.suite import Suite, build_suite
from evalray.results.task_groups import GroupEntry, group_entries
from evalray.results.view import DEFAULT_VIEW, View
from evalray.results.warnings import find_warnings
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

MOST_ERROR_KINDS = 5
MOST_WARNINGS = 10
"""In the terminal and in Markdown. The other formats hold them all."""

_STOPPED = "The run stopped early, and these intervals do not allow for that. Finish it without --until."

FAILURES = """
SELECT task, model, variant, '' AS evaluator, coalesce(error_type, status) AS kind, case_id, epoch, error
FROM outcomes WHERE status <> 'ok'
UNION ALL
SELECT task, model, variant, evaluator, coalesce(error_type, status), case_id, epoch, error
FROM scores WHERE status = 'error'
"""

_ERRORS = f"""
WITH failures AS ({FAILURES}), messages AS (
    SELECT task, model, variant, evaluator, kind, left(coalesce(error, ''), 2000) AS message,
        count(*) AS n, min(case_id) AS case_id
    FROM failures GROUP BY ALL
)
SELECT task, model, variant, evaluator, kind, sum(n) AS total,
    first(case_id ORDER BY n DESC, case_id, message), first(message ORDER BY n DESC, case_id, message)
FROM messages GROUP BY task, model, variant, evaluator, kind
ORDER BY total DESC, task, model, variant, evaluator, kind LIMIT {MOST_ERROR_KINDS}
"""


@dataclass(frozen=True)
class CommonError:
    """The errors of one type in one cell, with their most frequent message and a case that gave it."""

    task: str
    model: str
    variant: str
    evaluator: str
    """Empty for the task's own errors."""
    error_type: str
    count: int
    case_id: str
    message: str


@dataclass(frozen=True)
class Report:
    path: str
    status: str
    stop_reason: str | None
    summary: list[SummaryEntry]
    errors: list[CommonError]
    damaged: list[str]
    attacks: Attacks | None = None
    """Only a red-team run has them."""
    view: View = DEFAULT_VIEW
    groups: list[Group] = field(default_factory=list)
    averages: list[Average] = field(default_factory=list)
    metrics: list[Metric] = field(default_factory=list)
    warnings: list[RunWarning] = field(default_factory=list)
    task_groups: list[GroupEntry] = field(default_factory=list)
    suite: Suite = field(default_factory=Suite)
    tags: dict[str, str] = field(default_factory=dict)
    model_tags: dict[str, dict[str, Tag]] = field(default_factory=dict)
    """For each model that has any."""
    git_commit: str | None = None
    git_dirty: bool | None = None
    further: list[SummaryEntry] = field(default_factory=list)
    """Entries under a task's other reducers than its first. `summary` has each key once."""
    task_averages: list[Average] = field(default_factory=list)
    """Only for JSON, where they are among `averages`. People are shown the suite's."""
    preferences: list[Preferences] = field(default_factory=list)
    stopping: Account | None = None
    """Only a run under `--until` has it."""

    @property
    def every_entry(self) -> list[SummaryEntry]:
        return every_entry(self.summary, self.further)


def build_report(
    tables: Tables, view: View = DEFAULT_VIEW, summary: list[SummaryEntry] | None = None
) -> Report:
    """`summary` is what `summarize` gives, if that is at hand."""
    summary = statistics(tables, view, summary)
    further = further_statistics(tables, view, summary)
    groups, averages = break_down(tables, view, summary)
    errors = []
    if any(entry.error_share for entry in summary):
        with tables.connect() as db:
            errors = [CommonError(*row) for row in db.execute(_ERRORS).fetchall()]
    attacks = read_attacks(tables) if is_attack_run(tables) else None
    preferences = read_preferences(tables, view)
    if any(entry.not_needed for entry in summary):
        preferences = [replace(each, warnings=[*each.warnings, _STOPPED]) for each in preferences]
    return Report(
        path=tables.folder.uri,
        status=tables.record.status,
        stop_reason=tables.record.stop_reason,
        summary=summary,
        errors=errors,
        damaged=tables.damaged,
        tags=tables.record.tags,
        model_tags={cell.model: cell.tags for cell in tables.record.cells if cell.tags},
        git_commit=tables.record.git_commit,
        git_dirty=tables.record.git_dirty,
        attacks=attacks,
        view=view,
        groups=groups,
        averages=averages,
        metrics=measure(tables, view, summary),
        warnings=find_warnings(tables, summary),
        task_groups=group_entries(tables.record, summary),
        suite=build_suite(tables.record, summary, view.headlines, further),
        further=further,
        stopping=account_of(tables.record, summary),
        preferences=preferences,
        task_averages=average_tasks(tables.record, summary),
    )
