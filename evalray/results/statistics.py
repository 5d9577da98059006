"""A run's summary entries, as a `View` sees them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from evalray.core.reducers import VOTE, epochs_needed
from evalray.core.values import grouped
from evalray.results.corpus import entry_corpus
from evalray.results.stopping.stopped import after_stopping, cut_short
from evalray.results.view import DEFAULT_VIEW, View, case_counts_sql, case_scores_sql, directed_sql
from evalray.stats.corpus import CUSTOM
from evalray.stats.intervals import Estimate, Moments, estimate
from evalray.store.database import Connection, spill_early
from evalray.store.layout import SUMMARY
from evalray.store.record import CellKey, CellRecord
from evalray.store.summary import SummaryEntry, by_key, estimate_columns, summarize, summary_entries
from evalray.store.tables import Tables

KEY = "task, model, variant, evaluator"


def statistics(
    tables: Tables, view: View = DEFAULT_VIEW, plain: list[SummaryEntry] | None = None
) -> list[SummaryEntry]:
    """Under each task's first reducer. `plain` is what `summarize` gives, if that is at hand.

    The view changes each mean, its interval and its bounds. Counts stay those of rows.
    """
    view.check(tables)
    entries = [_as_stored(e, view) if e.corpus == CUSTOM else e for e in plain or summarize(tables)]
    if view.seed or view.cluster_by is not None:
        entries = [e if e.corpus in (None, CUSTOM) else _redrawn(tables, e, view) for e in entries]
    viewed = {
        entry.key: entry
        for own, tasks in view.split(tables.record)
        for entry in _viewed(tables, own, [each for each in entries if each.task in tasks])
    }
    cells = grouped(tables.record.cells, lambda cell: cell.task)
    return after_stopping(tables, [_explained(viewed[e.key], view, cells[e.task]) for e in entries])


def further_statistics(tables: Tables, view: View, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """Under each task's other reducers, wherever they give another figure than those in `entries`."""
    views = list(view.split(tables.record, further=True))
    plain = summarize(tables) if views else []
    first = {entry.key: entry.reduce for entry in entries}
    return [
        entry
        for own, tasks in views
        for entry in after_stopping(tables, _viewed(tables, own, [e for e in plain if e.task in tasks]))
        if first[entry.key] != entry.reduce == own.reduce
    ]


def every_entry(entries: list[SummaryEntry], further: list[SummaryEntry]) -> list[SummaryEntry]:
    """Each entry, followed by those of its further reducers."""
    more = grouped(further, lambda entry: entry.key)
    return [each for entry in entries for each in (entry, *more.get(entry.key, ()))]


def whole_summary(tables: Tables, view: View = DEFAULT_VIEW) -> list[SummaryEntry]:
    entries = statistics(tables, view)
    return every_entry(entries, further_statistics(tables, view, entries))


def _explained(entry: SummaryEntry, view: View, cells: list[CellRecord]) -> SummaryEntry:
    """Says why a figure is not under the reducer that was wanted."""
    wanted, used = view.wanted(cells)[0], view.reducers(cells)[0]
    if entry.corpus and entry.mean is not None and wanted != "mean":
        note = f"from all epochs together, as {wanted} does not apply to a corpus figure"
        return replace(entry, note=", ".join(filter(None, [note, entry.note])))
    if entry.mean is None or entry.corpus or entry.reduce == wanted:
        return entry
    if used == wanted or entry.reduce != used:
        cause = f"it gives no {'answers' if used == VOTE else 'pass or fail'}"
    else:
        cause = f"{wanted} needs {epochs_needed(wanted)} epochs"
    return replace(entry, note=f"{'a plain mean' if entry.reduce == 'mean' else entry.reduce}, as {cause}")


def _viewed(tables: Tables, view: View, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    if view.reduce == "mean" and view.cluster_by is None:
        return entries
    with spill_early(tables.connect()) as db:
        db.execute(f"CREATE TEMP TABLE cases AS {case_scores_sql(replace(view, by=None))}")
        samples = by_key(db, samples_sql("cases", KEY), 4)
        bounds = {} if view.reduce == "mean" else _reduced_bounds(db, tables, view.reduce)
    viewed = []
    for entry in entries:
        if entry.corpus:
            viewed.append(entry)
            continue
        changes = estimate_columns(Estimate())
        if columns := samples.get(entry.key):
            reduced = entry.key in bounds
            sample = sample_of(columns, view, entry)
            changes = estimate_columns(estimate(sample, pooled=view.cluster_by is not None, share=reduced))
            changes["clusters"] = sample.clusters
        viewed.append(replace(entry, **changes, **bounds.get(entry.key, {})))
    return viewed


def stored_summary(tables: Tables) -> list[SummaryEntry] | None:
    """What `summarize` gave when the run finished. With it, `statistics` often reads no rows."""
    if tables.stored.status == "finished" and tables.folder.is_file(SUMMARY):
        cells = {cell.key for cell in tables.stored.cells}  # The record may have been narrowed.
        return [each for each in summary_entries(tables.folder.read_table(SUMMARY)) if each.key[:3] in cells]
    return None


def stopped_cells(tables: Tables) -> Collection[CellKey]:
    """Those of a finished run that `--until` left without some of their outcomes."""
    return cut_short(tables.stored, stored_summary(tables) or []) if tables.stored.stopping else ()


def current_summary(tables: Tables) -> list[SummaryEntry]:
    return statistics(tables, plain=stored_summary(tables))


def _as_stored(entry: SummaryEntry, view: View) -> SummaryEntry:
    """A custom figure is stored for all cases, with one set of resamples, and can be given no other way."""
    if entry.mean is None:
        return entry
    notes = [entry.note]
    if view.cluster_by is not None:
        entry = replace(entry, **estimate_columns(Estimate(entry.mean)), clusters=None)
        notes = ["no interval, as its stored resamples are not clustered"]
    elif view.seed:
        notes.append("its stored resamples have the seed 0")
    if view.by is not None:
        notes.append("no break-down, as it is stored only for all cases")
    return replace(entry, note=", ".join(filter(None, notes)) or None)


def _redrawn(tables: Tables, entry: SummaryEntry, view: View) -> SummaryEntry:
    with spill_early(tables.connect()) as db:
        corpus = entry_corpus(db, entry, replace(view, by=None))
    return replace(entry, **estimate_columns(corpus.whole()), clusters=corpus.blocks) if corpus else entry


def samples_sql(source: str, key: str) -> str:
    """The fields of a `Moments` for each `key` of a table of case scores."""
    return f"""
    WITH clusters AS (
        SELECT {key}, cluster, sum(value * weight) AS total, sum(weight) AS size,
            bool_and(value IN (0, 1)) AS whole
        FROM {source} GROUP BY ALL
    )
    SELECT {key}, any_value(mean) AS mean, bool_and(whole) AS "binary", sum(size) AS count,
        count(*) AS clusters, sum(pow(total - size * mean, 2)) AS squared_residuals,
        sum(size * size) AS squared_sizes
    FROM (
        SELECT *, sum(total) OVER whole_key / sum(size) OVER whole_key AS mean
        FROM clusters WINDOW whole_key AS (PARTITION BY {key})
    ) GROUP BY ALL
    """


def sample_of(columns: dict[str, Any], view: View, *entries: SummaryEntry) -> Moments:
    """Cases' means of passes and fails are fractions, yet they still make a pass rate."""
    rate = view.reduce == "mean" and all(entry.binary for entry in entries)
    return Moments(**columns | {"binary": columns["binary"] or rate})


def _reduced_bounds(db: Connection, tables: Tables, reducer: str) -> dict[Any, dict[str, Any]]:
    """For each entry that the reducer applies to, its mean if every unscored epoch failed, and passed."""
    cells = tables.record.cells
    db.execute("CREATE TEMP TABLE plan (task TEXT, model TEXT, variant TEXT, epochs INT, cases BIGINT)")
    db.executemany("INSERT INTO plan VALUES (?, ?, ?, ?, ?)", [(*c.key, c.epochs, c.cases) for c in cells])
    tries = "(epochs - skipped)"
    failing, passing = (directed_sql(reducer, n, tries) for n in ("passes", f"(passes + {tries} - scored)"))
    if reducer == VOTE:  # Any missing epoch is taken to be able to turn the vote.
        failing, passing = (f"if(scored = {tries}, {failing}, {end})" for end in (0, 1))
    query = f"""
    SELECT {KEY}, '{reducer}' AS reduce,
        sum(least(failing, passing)) / (count(failing) + any_value(cases) - count(*)) AS mean_low,
        (sum(greatest(failing, passing)) + any_value(cases) - count(*))
            / (count(failing) + any_value(cases) - count(*)) AS mean_high
    FROM (
        SELECT *, {failing} AS failing, {passing} AS passing
        FROM ({case_counts_sql(reducer)}) JOIN plan USING (task, model, variant) WHERE verdicts
    ) GROUP BY ALL HAVING sum(scored) > 0
    """
    return by_key(db, query, 4)
