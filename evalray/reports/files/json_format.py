"""Reports for programs to read."""

import json
from dataclasses import asdict, replace
from typing import Any

from evalray.core.secrets import redact_json
from evalray.reports.report import Report


def dumps(document: dict[str, Any]) -> str:
    """Strict JSON in ASCII, so that it is as safe on a terminal as in a pipe."""
    return json.dumps(redact_json(document), indent=2, allow_nan=False) + "\n"


def render_json(report: Report, **additions: Any) -> str:
    return dumps(report_document(report) | additions)


def report_document(report: Report) -> dict[str, Any]:
    averages = [*report.averages, *report.task_averages]
    document = asdict(replace(report, attacks=None, summary=report.every_entry, averages=averages))
    del document["attacks"], document["further"], document["task_averages"]
    if report.attacks:
        document["redteam"] = report.attacks.to_summary()
    return document
