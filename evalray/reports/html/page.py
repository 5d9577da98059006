"""A run's page as one file, and what it shares with the served page."""

from typing import Any

from evalray.reports import preferences, text
from evalray.reports.html import charts, shell
from evalray.reports.html.causes import read_causes
from evalray.reports.html.duels import duels_of_a_file
from evalray.reports.html.held_cases import read_cases
from evalray.reports.html.selection import dataset_numbers, register_cells, select
from evalray.reports.html.sides import Side, first_pair, ranked, rivals
from evalray.reports.html.steps import step_plots
from evalray.reports.report import Report
from evalray.results.gate_types import GateReport
from evalray.results.history import StoredRun
from evalray.results.last_check import LastCheck, read_last_check
from evalray.store.database import spill_early
from evalray.store.tables import Tables


def render_html(
    tables: Tables, report: Report, baseline: str | None = None, gates: GateReport | None = None
) -> str:
    """`baseline` names the model or variant with which the best of the others is compared first."""
    shown = overview(tables, report, baseline, gates)
    sides, datasets = shown["sides"], shown["datasets"]
    duels = duels_of_a_file(sides, shown["pair"], tables, report.view) if sides else {}
    compared = [found for duel in duels.values() for found in duel.found.comparisons]
    linked = [(datasets[c.candidate_cell], flip.case_id) for c in compared for flip in c.flips]
    with spill_early(tables.connect()) as db:
        register_cells(db, tables.record.cells)
        causes = read_causes(db) if report.errors else []
        selection = select(db, {*linked, *((cause.dataset, cause.case_id) for cause in causes)})
        held = read_cases(db, tables, selection)
    return shell.render_page(
        "page.html",
        served=False,
        **shown,
        duels=duels,
        breakdowns=charts.breakdowns(report),
        causes=causes,
        places={(case["dataset"], case["id"]) for case in held},
        data=shell.embedded({**shown["browser"], "cases": held, "totals": selection.totals}),
    )


def overview(
    tables: Tables, report: Report, baseline: str | None = None, gates: GateReport | None = None
) -> dict[str, Any]:
    """What the templates show without reading a row."""
    record = tables.record
    cells = record.cells
    title = report.path.rstrip("/").rpartition("/")[2]
    run = StoredRun(
        name=title, folder=tables.folder, record=record, summary=report.summary, suite=report.suite
    )
    names = [text.one_line(name) for name in charts.short_names([cell.key for cell in cells])]
    evaluators = dict.fromkeys(entry.evaluator for entry in report.summary if entry.evaluator)
    # A red-team run's strategies are not rivals, unless the reader says so.
    sides: list[Side] = [] if report.attacks and baseline is None else ranked(rivals(cells), report)
    return {
        "report": report,
        "record": record,
        "title": title,
        "names": names,
        "numbers": {cell.key: number for number, cell in enumerate(cells)},
        "datasets": dataset_numbers(cells),
        "browser": {"cells": names, "evaluators": list(evaluators)},
        "case_count": sum({cell.dataset: cell.cases for cell in cells}.values()),
        "per_cell": list({entry.key[:3]: entry for entry in report.summary}.values()),
        "boards": charts.boards([*report.task_groups, *report.summary], cells),
        "table": charts.suite_table(report.suite, cells),
        "curves": step_plots([run]),
        "check": read_last_check(tables) if gates is None else LastCheck.of(gates, record),
        "preference_words": preferences,
        "sides": sides,
        "pair": first_pair(sides, cells, baseline),
    }
