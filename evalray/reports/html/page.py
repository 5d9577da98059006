"""Puts the page together.

Jinja escapes what the overview shows. Cases travel as JSON, which the script turns into text nodes. Should
either slip, the page's policy lets only its own script and style run, and lets nothing be fetched.
"""

import base64
import hashlib
from typing import Any

import jinja2
from markupsafe import Markup

from evalray.core.errors import UsageError
from evalray.core.plan import cell_label
from evalray.core.values import storable, to_json
from evalray.reports import comparison_words, text
from evalray.reports.figures import kind_of
from evalray.reports.html import cases, charts
from evalray.reports.html.assets import read_script, read_style
from evalray.reports.html.case_query import address
from evalray.reports.html.causes import read_causes
from evalray.reports.html.held_cases import read_cases
from evalray.reports.html.selection import dataset_numbers, register_cells, select
from evalray.reports.report import Report
from evalray.reports.terminal.table import shortfalls
from evalray.results.compare import compare
from evalray.results.comparison import Comparisons
from evalray.store.database import spill_early
from evalray.store.tables import Tables

MOST_ATTACK_ROWS = 200
_FLIPS_OF_A_COMPARISON = 50


def render_html(tables: Tables, report: Report, baseline: str | None = None) -> str:
    """`baseline` names the model or variant with which the others are compared."""
    cells = tables.record.cells
    datasets = dataset_numbers(cells)
    compared = _compared(tables, report, baseline)
    flips = [(datasets[c.candidate_cell], flip.case_id) for c in compared.comparisons for flip in c.flips]
    with spill_early(tables.connect()) as db:
        register_cells(db, cells)
        causes = read_causes(db) if report.errors else []
        selection = select(db, flips)
        shown = read_cases(db, tables, selection)
    names = [text.one_line(name) for name in charts.short_names([cell.key for cell in cells])]
    evaluators = list(dict.fromkeys(entry.evaluator for entry in report.summary if entry.evaluator))
    style, script = read_style(), read_script()
    template = _templates().get_template("page.html")
    return template.render(
        report=report,
        record=tables.record,
        title=report.path.rstrip("/").rpartition("/")[2],
        names=names,
        per_cell=list({entry.key[:3]: entry for entry in report.summary}.values()),
        boards=charts.boards([*report.task_groups, *report.summary], cells),
        matrix=charts.matrix([*report.task_groups, *report.summary]),
        compared=compared,
        comparison_groups=charts.comparison_groups(compared.comparisons),
        breakdowns=charts.breakdowns(report),
        causes=causes,
        selection=selection,
        places={(case["dataset"], case["id"]): place for place, case in enumerate(shown)},
        datasets=datasets,
        data=_embedded(
            {"cells": names, "evaluators": evaluators, "cases": shown, "totals": selection.totals}
        ),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'",
    )


def _compared(tables: Tables, report: Report, baseline: str | None) -> Comparisons:
    """Unless one is asked for, a run with nothing to pair has no comparison, and nor has a red-team run."""
    if baseline is None and report.attacks:
        return Comparisons(comparisons=[])
    try:
        return compare(tables, baseline_name=baseline, view=report.view, flips=_FLIPS_OF_A_COMPARISON)
    except UsageError:
        if baseline is not None:
            raise
        return Comparisons(comparisons=[])


def _embedded(value: Any) -> Markup:
    """JSON without a "<", which alone can end a script element or open a comment in it."""
    return Markup(storable(to_json(value)).replace("<", "\\u003c"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": text.number, "counted": text.counted, "grouped": "{:,}".format}
    templates.globals |= {
        "Axis": charts.Axis,
        "address": address,
        "words": comparison_words,
        "cell_label": cell_label,
        "kind_of": kind_of,
        "shortfalls": shortfalls,
        "MOST_ATTACK_ROWS": MOST_ATTACK_ROWS,
        "MOST_EPOCHS": cases.MOST_EPOCHS,
    }
    return templates
