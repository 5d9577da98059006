"""A report as text, in any of its formats."""

import io
import json
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from evalray.core.names import unknown
from evalray.reports.files.json_format import render_json
from evalray.reports.report import Report, build_report
from evalray.reports.rows import write_csv
from evalray.reports.stopping import summary
from evalray.reports.terminal.table import print_table
from evalray.results.view import DEFAULT_VIEW, View
from evalray.store.folder import Folder
from evalray.store.summary import SummaryEntry, entries_table
from evalray.store.tables import Tables

if TYPE_CHECKING:
    from typing import IO

    from evalray.results.gates import GateReport

FORMATS = ("table", "json", "markdown", "html", "junit", "csv")
SUFFIXES = {
    ".txt": "table",
    ".json": "json",
    ".md": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
    ".csv": "csv",
}


def format_of(file: str) -> str | None:
    """The format that a file's name asks for."""
    return SUFFIXES.get(PurePath(file.partition("?")[0] if "://" in file else file).suffix.lower())


def render(
    tables: Tables,
    format: str = "table",
    view: View = DEFAULT_VIEW,
    gates: "GateReport | None" = None,
    baseline: str | None = None,
) -> str:
    text = io.StringIO()
    write_report(build_report(tables, view), format, text, gates=gates, tables=tables, baseline=baseline)
    return text.getvalue()


def flat_entries(entries: list[SummaryEntry]) -> pa.Table:
    """With labels as the JSON report has them."""
    table = entries_table(entries)
    labels = [json.dumps(each.labels, ensure_ascii=False) if each.labels else None for each in entries]
    return table.set_column(table.schema.get_field_index("labels"), "labels", pa.array(labels, pa.string()))


def csv_rows(report: Report) -> pa.Table:
    rows = flat_entries(report.every_entry)
    if report.stopping is None:
        return rows
    return rows.append_column(
        "stopping", pa.repeat(summary(report.stopping, report.status == "finished"), len(rows))
    )


def write_report(
    report: Report,
    format_: str,
    file: "IO[str]",
    gates: "GateReport | None" = None,
    *,
    tables: Tables | None = None,
    baseline: str | None = None,
    **additions: Any,
) -> None:
    """Only HTML uses `tables` and `baseline`, and only JSON takes `additions`."""
    if format_ == "table":
        print_table(report, file)
        if gates is not None:
            from evalray.reports.gates import print_gates

            print_gates(gates, file)
    elif format_ == "json":
        file.write(render_json(report, **additions, **({} if gates is None else {"gates": gates.to_dict()})))
    elif format_ == "markdown":
        from evalray.reports.files.markdown import render_markdown

        file.write(render_markdown(report, gates))
    elif format_ == "junit":
        from evalray.reports.files.junit import render_junit

        file.write(render_junit(report, gates))
    elif format_ == "csv":
        write_csv(csv_rows(report).to_reader(), file)
    elif format_ == "html":
        from evalray.reports.html.page import render_html

        file.write(render_html(tables or Tables(Folder(report.path)), report, baseline, gates))
    else:
        raise unknown("format", format_, FORMATS)
    file.flush()
