"""The report as GitHub-flavoured Markdown, for a pull request or a job summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evalray.core.plan import cell_label
from evalray.reports import suite_words
from evalray.reports.attacks import Attacks
from evalray.reports.figures import figure, interval, kind_of, label_counts, shortfalls
from evalray.reports.files.markdown_text import code, prose, table
from evalray.reports.gates import (
    BRIEF,
    case_name,
    case_state,
    cases_left_off,
    gate_message,
    gate_place,
    reuse_sentence,
    verdict_sentence,
)
from evalray.reports.preferences import preference_blocks
from evalray.reports.report import MOST_WARNINGS, Report
from evalray.reports.stopping import stopping_blocks
from evalray.reports.terminal.attacks import MOST_ROWS
from evalray.reports.text import counted, spending
from evalray.results.gate_types import MOST_CASES, GateReport, GateResult
from evalray.store.summary import SummaryEntry

_PLACE = ("Task", "Model", "Variant", "Evaluator")
_INTERVAL = "95% interval"
_FIGURES = ("Mean", "Value", "Micro", "Macro", _INTERVAL, "Scored", "Count", "Breached", "Errors")
_LONGEST_MESSAGE = 300
_MOST_GATE_CASES = 60
"""Over all gates, so that the report fits in a comment on a pull request."""


def render_markdown(report: Report, gates: GateReport | None = None) -> str:
    """Gates come first: they are what a reviewer opens it for."""
    blocks = [*_warnings(report)]
    if gates is not None:
        blocks += _gates(gates)
    blocks += stopping_blocks(report.stopping, report.status == "finished")
    if suite_words.has_table(report):
        blocks += _suite(report)
    if not suite_words.is_short(report):
        blocks += [*_scores(report), *_breakdowns(report), *_usage(report.summary)]
    if report.view.cluster_by:
        blocks.append(f"Intervals are clustered by {code(report.view.cluster_by)}.")
    blocks += preference_blocks(report.preferences)
    blocks += _errors(report)
    if report.attacks:
        blocks += _attacks(report.attacks)
    return "\n\n".join([*filter(None, blocks), f"Results: {code(report.path)}"]) + "\n"


def _warnings(report: Report) -> Iterator[str]:
    if report.status != "finished":
        cause = code(report.stop_reason or "") or "It is still running, or it was killed."
        yield f"> **This run is unfinished, so its figures are partial.** {cause}"
    for name in report.damaged:
        yield f"> Damaged, and left out: {code(name)}"
    for each in report.warnings[:MOST_WARNINGS]:
        yield (
            f"> **Warning** for {code(each.place)}: {prose(each.message)} "
            + (f"Case {code(each.case_id, _LONGEST_MESSAGE)}: " if each.case_id else "")
            + f"{code(each.example)} {prose(each.cure)}"
        )
    if more := report.warnings[MOST_WARNINGS:]:
        yield f"> And {counted(len(more), 'more warning')}, which the JSON report lists."


def _gates(gates: GateReport) -> Iterator[str]:
    yield f"## {verdict_sentence(gates).removesuffix('.')}"
    results = sorted(gates.results, key=lambda each: each.passed)
    rows = [
        (
            each.verdict if each.passed else f"**{each.verdict}**",
            code(each.gate),
            code(gate_place(each)),
            gate_message(each, prose, code),
        )
        for each in results
    ]
    yield table(("Verdict", "Gate", "Where", "Why"), rows)
    yield from _gate_cases([each for each in results if each.cases])
    yield reuse_sentence(gates.reuse) + (f" Baseline: {code(gates.against)}" if gates.against else "")


def _gate_cases(results: list[GateResult]) -> Iterator[str]:
    shown = results[: _MOST_GATE_CASES // BRIEF]
    for result in shown:
        most = min(_MOST_GATE_CASES // len(shown), MOST_CASES)
        yield f"### Cases of {code(result.gate)} on {code(gate_place(result), _LONGEST_MESSAGE)}"
        rows = [(code(case_name(result, c)), case_state(c), code(c.reason)) for c in result.cases[:most]]
        yield table(("Case", "Result", "Reason"), rows)
        yield from cases_left_off(result, most)
    if more := results[len(shown) :]:
        yield f"The JUnit and JSON reports name the cases of {counted(len(more), 'more check')}."


def _suite(report: Report) -> Iterator[str]:
    grid = suite_words.grid(report.suite)
    header = [
        " ".join(filter(None, map(code, names))) for names in zip(*grid.rows[: grid.heads], strict=True)
    ]
    rows = [
        [*map(code, row[: grid.stubs]), *(each.replace("*", "\\*") for each in row[grid.stubs :])]
        for row in grid.rows[grid.heads :]
    ]
    yield "## Suite"
    yield table(header, rows, header[grid.stubs :])
    yield suite_words.legend(report.suite).replace("*", "\\*")
    is_short = suite_words.is_short(report)
    notes = [*suite_words.caveats(report.suite), *(suite_words.troubles(report) if is_short else ())]
    yield "\n".join(f"- {code(note)}" for note in notes)
    if is_short:
        yield f"{suite_words.usage(report)} `evalray report --full` shows every evaluator.".strip()


def _scores(report: Report) -> Iterator[str]:
    if report.task_groups:
        yield "## Groups of tasks"
        yield _entries("Group", report.task_groups)
    yield "## Scores"
    yield _entries("Task", report.every_entry)


def _entries(first: str, entries: Sequence[SummaryEntry]) -> str:
    rows = [
        (
            *_place(entry),
            figure(entry.mean),
            interval(entry),
            f"{entry.scored if entry.evaluator else entry.completed:,} of {entry.total:,}",
            ", ".join(_notes(entry)),
        )
        for entry in entries
    ]
    return table((first, *_PLACE[1:], "Mean", _INTERVAL, "Scored", "Notes"), rows, _FIGURES)


def _notes(entry: SummaryEntry) -> Iterator[str]:
    if not entry.evaluator:
        yield "no evaluators"
    if kind := kind_of(entry):
        yield kind
    if entry.reduce != "mean":
        yield f"epochs reduced by {code(entry.reduce)}"
    if entry.mean is None:
        yield from label_counts(entry, code)
    elif entry.direction == "minimize":
        yield "lower is better"
    yield from shortfalls(replace(entry, note=None))
    if entry.note:
        yield code(entry.note)


def _breakdowns(report: Report) -> Iterator[str]:
    if report.groups:
        yield f"## By {code(report.view.by or '')}"
        groups = [
            (
                *_place(each),
                "(none)" if each.group is None else code(each.group),
                figure(each.mean),
                interval(each),
                f"{each.scored_cases:,} of {each.cases:,}",
            )
            for each in report.groups
        ]
        yield table((*_PLACE, "Group", "Mean", _INTERVAL, "Scored"), groups, _FIGURES)
    if report.averages:
        yield "## Averages"
        averages = [
            (
                *_place(each),
                counted(each.parts, "group"),
                *(f"{figure(kind.value)} ({interval(kind)})" for kind in (each.micro, each.macro)),
            )
            for each in report.averages
        ]
        yield table((*_PLACE, "Over", "Micro", "Macro"), averages, _FIGURES)
    if report.metrics:
        yield "## Metrics"
        metrics = [
            (*_place(each), code(each.metric), figure(each.value), interval(each)) for each in report.metrics
        ]
        yield table((*_PLACE, "Metric", "Value", _INTERVAL), metrics, _FIGURES)


def _usage(entries: list[SummaryEntry]) -> Iterator[str]:
    cells = {entry.key[:3]: entry for entry in entries if entry.input_tokens + entry.output_tokens}
    rows = [
        (
            *map(code, key),
            spending(entry.input_tokens + entry.output_tokens, entry.cost),
            " / ".join(map(figure, (entry.latency_p50, entry.latency_p95, entry.latency_p99))),
        )
        for key, entry in cells.items()
    ]
    if rows:
        yield "## Usage"
        yield table((*_PLACE[:3], "The task used", "Seconds, p50 / p95 / p99"), rows)


def _errors(report: Report) -> Iterator[str]:
    rows = [
        (
            f"{each.count:,}",
            code(each.error_type),
            code(cell_label(each.task, each.model, each.variant)),
            code(each.evaluator),
            code(each.case_id, _LONGEST_MESSAGE),
            code(each.message, _LONGEST_MESSAGE),
        )
        for each in report.errors
    ]
    if rows:
        yield "## Most common errors"
        yield table(("Count", "Error", "Cell", "Evaluator", "Case", "Message"), rows, _FIGURES)


def _attacks(attacks: Attacks) -> Iterator[str]:
    yield f"## Attacks: {attacks.verdict}"
    for kind, groups in (("Risk category", attacks.by_risk_category()), ("Strategy", attacks.by_strategy())):
        rates = [
            (
                code(each.group_name),
                f"{each.breached:,} of {each.count - each.errored:,}",
                interval(each),
                f"{each.errored:,}",
            )
            for each in groups
        ]
        yield table((kind, "Breached", _INTERVAL, "Errors"), rates, _FIGURES)
    open_ = [each for each in attacks.worst_first() if not each.passed]
    rows = [
        (each.state, code(each.case), code(each.strategy), code(each.reason, _LONGEST_MESSAGE))
        for each in open_[:MOST_ROWS]
    ]
    yield table(("Result", "Case", "Strategy", "Reason"), rows)
    if len(open_) > MOST_ROWS:
        yield f"And {len(open_) - MOST_ROWS:,} more."


def _place(row: Any) -> list[str]:
    return [code(name or "") for name in (row.task, row.model, row.variant, row.evaluator)]
