"""The figures of a run that stopped early. Its stored rows are no fair sample, but its prefix is.

Rows beyond the prefix favour quick cases, and an ordinary interval does not allow for a stop that the
scores themselves brought about.
"""

from collections.abc import Sequence
from dataclasses import replace

from evalray.core.errors import UsageError
from evalray.core.plan import cell_label
from evalray.core.steering import TOLD
from evalray.core.values import grouped
from evalray.results.stopping.measure import Measure, Term
from evalray.results.stopping.order import Order, draw_order, read_clusters
from evalray.results.stopping.series import REPORTED, Series, tell_all
from evalray.stats.intervals import Estimate
from evalray.store.record import CellKey, CellStop, RunRecord
from evalray.store.summary import SummaryEntry, estimate_columns
from evalray.store.tables import Tables

_ALPHA = 0.05
"""That of every interval in a report's tables, whatever the confidence of the decision."""


def cut_short(record: RunRecord, entries: Sequence[SummaryEntry]) -> dict[CellKey, CellStop]:
    """The cells that were stopped, and lack outcomes for that reason."""
    lacking = {each.key[:3] for each in entries if each.completed + each.task_errors < each.total}
    return (
        {each.key: each for each in record.stopping.cells if each.key in lacking} if record.stopping else {}
    )


def after_stopping(tables: Tables, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """With the mean of each stopped cell's prefix, and an interval for that of all its cases."""
    stops, stopping = cut_short(tables.record, entries), tables.record.stopping
    if not stops or stopping is None:
        return entries
    cells, found = {cell.key: cell for cell in tables.record.cells}, {}
    cut = (each for each in entries if each.key[:3] in stops)
    series, orders = {}, {}
    for (name, dataset), some in grouped(
        cut, lambda e: (stops[e.key[:3]].order, cells[e.key[:3]].dataset)
    ).items():
        clusters = read_clusters(tables.folder, dataset, stopping.cluster_by)
        order = draw_order({name: clusters}, {name: 1}, stopping.seed)
        for entry in (each for each in some if each.mean is not None and not each.corpus):
            cell = cells[entry.key[:3]]
            figure = next(each for each in cell.evaluators if each.name == entry.evaluator)
            series[entry.key], orders[entry.key] = (
                Series(cell, figure, order.cases[name], entry.reduce),
                order,
            )
    tell_all(series, tables.batches("scores", TOLD))
    for key, each in series.items():
        found[key] = _estimate(each, orders[key], stops[key[:3]])
    return [_stopped(e, stops[e.key[:3]], found.get(e.key)) if e.key[:3] in stops else e for e in entries]


def refuse_stopped(entries: Sequence[SummaryEntry], what: str) -> None:
    for entry in (each for each in entries if each.not_needed):
        raise UsageError(
            f"{what} needs every case, and {cell_label(*entry.key[:3])} stopped early. "
            "Finish the run, by running it again without --until."
        )


def prefix_of(series: Series, stop: CellStop, population: int) -> int:
    """The longest that holds no case of the cell but those at which it stopped."""
    return int(series.cases.ranks[stop.cases]) if stop.cases < len(series.cases.ids) else population


def _estimate(series: Series, order: Order, stop: CellStop) -> Estimate | None:
    """None where not even the mean can be had from the prefix."""
    prefix = prefix_of(series, stop, len(order))
    try:
        bounds = None if series.problem else series.bounds
    except UsageError:
        bounds = None
    if bounds is None:
        if series.reducer != "mean":
            return None
        values = series.values(slice(stop.cases), REPORTED)
        counted = values.counted * (values.low == values.high)
        return Estimate(float(values.low @ counted / counted.sum()) if counted.any() else None)
    term = Term(series, 1, lambda cut: series.values(cut, REPORTED))
    found = Measure(series.key, [term], order, bounds).figure(prefix, _ALPHA)
    return (
        Estimate()
        if found["mean"] is None
        else Estimate(found["mean"], None, found["ci_low"], found["ci_high"])
    )


def _stopped(entry: SummaryEntry, stop: CellStop, found: Estimate | None) -> SummaryEntry:
    not_needed = entry.total - entry.completed - entry.task_errors
    note = entry.note
    if found is None and entry.mean is not None:
        note = "of every stored row, and with no interval, as none is valid after the stop"
    elif found and found.value is not None and found.ci_low is None:
        note = "no interval after the stop, as its scores have no known bounds"
    return replace(
        entry,
        **estimate_columns(found or Estimate(entry.mean)),
        mean_low=None,
        mean_high=None,
        note=note,
        pending=max(entry.pending - not_needed, 0),
        not_needed=not_needed,
        stopped_at=stop.cases,
    )
