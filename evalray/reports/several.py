"""The report of several runs. For people it is one report, in which each model is named with its run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, TypeVar

import pyarrow as pa

from evalray.core.errors import about
from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.reports.files.json_format import dumps, report_document
from evalray.reports.formats import csv_rows, write_report
from evalray.reports.report import MOST_ERROR_KINDS, Report, build_report
from evalray.reports.rows import write_csv
from evalray.results.several import Runs, unlike_warnings, versions_of_tasks
from evalray.results.suite import build_suite, named
from evalray.results.view import View
from evalray.store.record import GroupRecord, RunRecord

T = TypeVar("T")
_Names = Mapping[str, str]
"""What a run's tasks and groups are called among those of the others."""

_OF_CELLS = ("summary", "further", "task_groups", "groups", "averages", "metrics", "errors", "warnings")


def write_reports(runs: Runs, view: View, format_: str, file: IO[str]) -> None:
    reports = {}
    for name, tables in runs.tables.items():
        with about(name):
            reports[name] = build_report(tables, view)
    records = {name: tables.record for name, tables in runs.tables.items()}
    if format_ == "json":
        each_run = [{"run": name, **report_document(report)} for name, report in reports.items()]
        file.write(dumps({"runs": each_run, "warnings": list(map(vars, unlike_warnings(records)))}))
    elif format_ == "csv":
        flat = {name: csv_rows(report) for name, report in reports.items()}
        parts = (rows.add_column(0, "run", pa.repeat(name, len(rows))) for name, rows in flat.items())
        write_csv(pa.concat_tables(parts, promote_options="default").to_reader(), file)
    else:
        write_report(joined_report(reports, records, view), format_, file)


def joined_report(reports: Mapping[str, Report], records: Mapping[str, RunRecord], view: View) -> Report:
    """A task that has other cases in another run is a task of its own, with a number after its name."""
    names = _names(records)
    parts: dict[str, Any] = {
        field: [_moved(each, run, names[run]) for run, own in reports.items() for each in getattr(own, field)]
        for field in _OF_CELLS
    }
    parts["warnings"][:0] = unlike_warnings(records)
    parts["errors"] = sorted(parts["errors"], key=lambda each: -each.count)[:MOST_ERROR_KINDS]
    cells = [
        cell.model_copy(update={"task": names[run][cell.task], "model": cell_label(run, cell.model, "")})
        for run, record in records.items()
        for cell in record.cells
    ]
    groups = {
        names[run][group.name]: _moved_group(group, names[run])
        for run, record in records.items()
        for group in record.groups
    }
    record = RunRecord(cells=cells, groups=list(groups.values()))
    unfinished = [run for run, report in reports.items() if report.status != "finished"]
    return Report(
        path=named([report.path for report in reports.values()]),
        status="unfinished" if unfinished else "finished",
        stop_reason=f"That holds for {named(unfinished, None)}." if unfinished else None,
        damaged=[f"{run}: {file}" for run, report in reports.items() for file in report.damaged],
        view=view,
        suite=build_suite(record, parts["summary"], view.headlines, parts["further"]),
        **parts,
    )


def _names(records: Mapping[str, RunRecord]) -> dict[str, _Names]:
    names: dict[str, dict[str, str]] = {run: {} for run in records}

    def number(name: str, versions: Sequence[Sequence[str]]) -> None:
        for place, runs in enumerate(versions, 1):
            for run in runs:
                names[run][name] = f"{name} ({place})" if len(versions) > 1 else name

    for task, versions in versions_of_tasks(records).items():
        number(task, versions)
    groups = ((run, group) for run, record in records.items() for group in record.groups)
    for name, some in grouped(groups, lambda each: each[1].name).items():
        alike = grouped(some, lambda each: _content(each[1], names[each[0]]))
        number(name, [[run for run, _ in same] for same in alike.values()])
    return dict(names)


def _content(group: GroupRecord, names: _Names) -> tuple[frozenset[Any], ...]:
    return frozenset(names.get(task, task) for task in group.tasks), frozenset(group.weights.items())


def _moved(item: T, run: str, names: _Names) -> T:
    row: Any = item
    moved: T = replace(row, task=names.get(row.task, row.task), model=cell_label(run, row.model, ""))
    return moved


def _moved_group(group: GroupRecord, names: _Names) -> GroupRecord:
    tasks = [names.get(task, task) for task in group.tasks]
    parent = group.parent and names.get(group.parent, group.parent)
    return group.model_copy(update={"name": names[group.name], "tasks": tasks, "parent": parent})
