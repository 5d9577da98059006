"""Whether a run passes as a test, and the words for why it does not."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from evalray.core.plan import cell_label
from evalray.reports.gates import case_lines, gate_message, gate_place, reuse_sentence
from evalray.reports.report import MOST_WARNINGS
from evalray.reports.text import counted, number, one_line
from evalray.results.gate_cases import tasks_of
from evalray.results.gates import GateReport, GateResult, Gates, check
from evalray.results.statistics import statistics
from evalray.results.view import View
from evalray.results.warnings import find_warnings
from evalray.store.reruns import FAILED_OUTCOME, FAILED_SCORE
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

MOST_CASES = 10
_MOST_NAMES = 100
_LONGEST = 300

# Not `scored - passed` of the summary, since a row may have a value and no verdict.
_COUNTS = "SELECT task, model, variant, evaluator, count(*) FROM scores WHERE NOT passed GROUP BY ALL"
_FAILURES = f"""
WITH faults AS (
    SELECT outcome_id, '' AS evaluator, true AS is_error, coalesce(error, error_type) AS reason
    FROM outcomes WHERE {FAILED_OUTCOME}
    UNION ALL
    SELECT outcome_id, evaluator, status = 'error',
        if(status = 'error', coalesce(error, error_type), reason)
    FROM scores WHERE {FAILED_SCORE}
), listed AS (
    SELECT task, model, variant, case_id, epoch, evaluator, is_error, left(reason, 2000) AS reason,
        left(input, 2000) AS input, left(expected, 2000) AS expected, left(output, 2000) AS output,
        dense_rank() OVER (ORDER BY position, task, model, variant) AS rank
    FROM faults JOIN outcomes USING (outcome_id)
    WHERE list_contains($blamed, [task, model, variant, evaluator, is_error::TEXT])
)
SELECT * FROM (
    SELECT *, max(rank) OVER () AS total FROM listed
    QUALIFY epoch = min(epoch) OVER (PARTITION BY rank)
) WHERE rank <= $most ORDER BY rank, evaluator
"""


@dataclass(frozen=True)
class Verdict:
    summary: str
    failure: str
    """Empty for a pass."""


def judge(tables: Tables, gates: Gates, view: View) -> Verdict:
    """An evaluator is held to the gates that name it. Without one, every case has to pass it."""
    report, entries = check(tables, gates, view), statistics(tables, view)
    cells = {entry.key[:3] for entry in entries}
    gated = [each for each in report.results if each.gate in ("threshold", "regression", "new_failures")]
    problems = [_problem(each) for each in report.results if not each.passed]
    with tables.connect() as db:
        failures = {row[:4]: row[4] for row in db.execute(_COUNTS).fetchall()}
    blamed, checked = set(), set()
    for entry in entries:
        own = [
            each
            for each in gated
            if (each.model, each.variant, each.evaluator) == entry.key[1:]
            and entry.task in (each.task, *tasks_of(tables.record, each.task))
        ]
        if own or entry.passed is not None:
            checked.add(entry.key[:3])
        # The gate on new failures names its own cases. Those that failed before are not to blame.
        if not all(each.passed or each.gate == "new_failures" for each in own):
            blamed.add(entry.key)
        elif not own and (failed := failures.get(entry.key)):
            blamed.add(entry.key)
            place = one_line(f"{cell_label(*entry.key[:3])}, {entry.evaluator}")
            problems.append(
                f"failed: {place}. {failed:,} of {entry.due:,} did not pass, and it has no threshold."
            )
    problems += [
        f"inconclusive: {one_line(cell_label(*cell))}. "
        "No evaluator gave a pass or a fail, and none has a threshold."
        for cell in sorted(cells - checked)
    ]
    warnings = [f"Warning: {each}" for each in find_warnings(tables, entries)[:MOST_WARNINGS]]
    let_through = [line for each in report.results if each.passed for line in case_lines(each, MOST_CASES)]
    summary = "\n  ".join(map(one_line, [*_figures(entries, report), *let_through, *warnings]))
    if not problems:
        return Verdict(summary, "")
    cases = list(_cases(tables, entries, blamed))
    results = f"To read a case: evalray show {one_line(shlex.quote(tables.folder.uri))} CASE"
    return Verdict(summary, "\n".join([*cases[:1], *problems, *cases[1:], "", results]))


def _problem(result: GateResult) -> str:
    place = " on ".join(filter(None, (result.gate, gate_place(result))))
    cases = case_lines(result) if result.gate == "new_failures" else []
    return "\n  ".join([one_line(f"{result.verdict}: {place}. {gate_message(result)}"), *cases])


def _figures(entries: list[SummaryEntry], report: GateReport) -> Iterator[str]:
    for cell, own in groupby(entries, lambda entry: entry.key[:3]):
        figures = (
            f"{each.evaluator} {'no mean' if each.mean is None else number(each.mean)} "
            f"({each.scored:,} of {each.total:,} scored)"
            for each in own
            if each.evaluator
        )
        yield f"{cell_label(*cell)}: {', '.join(figures) or 'no evaluators'}"
    if report.reuse.reused:
        yield reuse_sentence(report.reuse)


def _cases(
    tables: Tables, entries: list[SummaryEntry], blamed: set[tuple[str, str, str, str]]
) -> Iterator[str]:
    """First a line that names them, which is all that pytest's short summary shows."""
    errors = {key for entry in entries for key in (entry.key, (*entry.key[:3], ""))}
    wanted = [*([*key, "false"] for key in blamed), *([*key, "true"] for key in errors)]
    with tables.connect() as db:
        rows = db.sql(_FAILURES, params={"blamed": wanted, "most": _MOST_NAMES}).to_arrow_table().to_pylist()
    if not rows:
        return
    names, total = list(dict.fromkeys(one_line(row["case_id"], 60) for row in rows)), rows[0]["total"]
    yield f"{counted(total, 'failing case')}: {', '.join(names)}{', ...' if total > _MOST_NAMES else ''}"
    has_cells = len({entry.key[:3] for entry in entries}) > 1
    for _, some in groupby((row for row in rows if row["rank"] <= MOST_CASES), lambda row: row["rank"]):
        first = (faults := list(some))[0]
        place = f" of {cell_label(first['task'], first['model'], first['variant'])}" * has_cells
        yield "\n" + one_line(
            f"Case {first['case_id']}{place}" + f", epoch {first['epoch']}" * bool(first["epoch"])
        )
        for label, column in (("input", "input"), ("target", "expected"), ("output", "output")):
            if first[column] is not None:
                yield f"  {label}: {one_line(first[column], _LONGEST)}"
        for fault in faults:
            what = f"{fault['evaluator'] or 'the task'} {'raised' if fault['is_error'] else 'failed'}"
            yield "  " + one_line(": ".join(filter(None, (what, fault["reason"]))), _LONGEST)
    if total > MOST_CASES:
        yield f"\nAnd {total - MOST_CASES:,} more."
