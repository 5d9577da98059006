"""The viewer's pages. `routes` says where each is expected.

Each page carries its own style, script and policy. `script` is the server's own, such as the one that keeps
a page current. It may `morph` `#overview` and `#sections` into fresh copies, and load each `<lazy-part>`
again. Bad parameters raise `UsageError`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from evalray.core.errors import UsageError
from evalray.core.names import unknown
from evalray.core.values import from_json
from evalray.reports.html import charts, routes, shell
from evalray.reports.html.causes import read_causes
from evalray.reports.html.duels import Duel, duel
from evalray.reports.html.page import overview
from evalray.reports.html.selection import register_cells
from evalray.reports.html.sides import Side, sides_of_a_run
from evalray.reports.html.steps import step_plots
from evalray.reports.report import Report
from evalray.results.breakdown import break_down
from evalray.results.compare import compare
from evalray.results.comparison import Comparisons
from evalray.results.history import StoredRun
from evalray.results.pair_cells import across_runs
from evalray.store.database import spill_early
from evalray.store.record import RunRecord
from evalray.store.tables import Tables

PARTS = ("comparison", "groups", "causes")
_MOST_FIELDS = 50


def render_runs(location: str, runs: Sequence[StoredRun], script: str = "") -> str:
    """For `/`: the runs in `location`, in the order given, and the curves across them."""
    shown = {"location": location, "runs": runs, "curves": step_plots(runs)}
    return shell.render_page("runs.html", served=True, more=script, **shown)


def render_run(name: str, tables: Tables, report: Report, script: str = "") -> str:
    """For `/runs/NAME/`. It holds no cases, and fetches each of `PARTS` after the first paint."""
    shown = overview(tables, report) | {"title": name}
    data = shell.embedded(shown["browser"])
    return shell.render_page(
        "page.html", served=True, more=script, **shown, data=data, fields=_fields(tables)
    )


def render_part(tables: Tables, report: Report, query: Mapping[str, str]) -> str:
    """For `/runs/NAME/part`, with the request's query. It reads the whole run."""
    shown, part = overview(tables, report), query.get("part", "")
    if part == "comparison":
        sides = {side.name: side for side in shown["sides"]}
        if not sides:
            raise UsageError("This run has no two cells to compare.")
        a, b = (
            sides.get(query.get(k, ""), shown["sides"][n]) for k, n in zip("ab", shown["pair"], strict=True)
        )
        found = None if a is b else duel(a, b, tables, view=report.view, sides=len(sides))
        return shell.render("duel.html", served=True, **shown, duel=found)
    if part == "groups":
        view = replace(report.view, by=query.get("by") or None)
        view.check(tables)
        report = replace(report, view=view, groups=break_down(tables, view, report.summary)[0])
        shown |= {"report": report, "breakdowns": charts.breakdowns(report)}
        return shell.render("groups.html", served=True, **shown)
    if part == "causes":
        with spill_early(tables.connect()) as db:
            register_cells(db, tables.record.cells)
            return shell.render("causes.html", served=True, **shown, causes=read_causes(db))
    raise unknown("part", part, PARTS)


def render_comparison(
    runs: Mapping[str, RunRecord], query: Mapping[str, str], open_run: Callable[[str], Tables]
) -> str:
    """For `/compare`, with the request's query. `open_run` is only given names that are in `runs`."""
    chosen = [query.get(key, "") for key in "ab"]
    options = {name: list(sides_of_a_run(record.cells)) for name, record in runs.items()}
    found = _compared(chosen, runs, open_run) if all(chosen) and chosen[0] != chosen[1] else None
    return shell.render_page("compare.html", served=True, options=options, chosen=chosen, duel=found)


def _compared(chosen: list[str], runs: Mapping[str, RunRecord], open_run: Callable[[str], Tables]) -> Duel:
    names, parts = zip(*(each.partition(routes.SEPARATOR)[::2] for each in chosen), strict=True)
    labels = [": ".join(filter(None, each)) for each in zip(names, parts, strict=True)]
    try:
        if lacking := [name for name in names if name not in runs]:
            raise unknown("run", lacking[0], list(runs))
        opened = {name: open_run(name) for name in set(names)}
        ours, theirs = (opened[name] for name in names)
        if not any(parts) and across_runs(theirs.record.cells, ours.record.cells, None):
            return Duel(labels[0], labels[1], compare(ours, theirs, flips=0))
        a, b = map(_side, labels, (ours, theirs), parts)
    except UsageError as error:
        return Duel(labels[0], labels[1], Comparisons(comparisons=[]), problem=str(error))
    return duel(a, b, ours, theirs)


def _side(label: str, tables: Tables, name: str) -> Side:
    sides = sides_of_a_run(tables.record.cells)
    if name and name not in sides:
        raise unknown("model or cell", name, list(sides))
    return Side(label, sides[name].cells if name else tables.record.cells)


def _fields(tables: Tables) -> list[str]:
    """The metadata fields by which the first cases fall into groups."""
    first = next(tables.batches("outcomes", ["case_id", "metadata"]), None)
    sample = {} if first is None else {row["case_id"]: row["metadata"] for row in first[:1000].to_pylist()}
    values: dict[str, set[object]] = {}
    for metadata in map(from_json, sample.values()):
        for key, value in metadata.items() if isinstance(metadata, dict) else ():
            if isinstance(value, str | int | float):
                values.setdefault(key, set()).add(value)
    return [key for key, found in values.items() if len(found) < len(sample)][:_MOST_FIELDS]
