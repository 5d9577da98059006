"""Scores split by a metadata field, and averages over such groups or over tasks."""

from dataclasses import dataclass
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.values import grouped
from evalray.results.corpus import entry_corpus
from evalray.results.statistics import KEY, sample_of, samples_sql
from evalray.results.stopping.stopped import refuse_stopped
from evalray.results.suite import build_suite, is_rate, part_of
from evalray.results.view import View, case_scores_sql, field_sql
from evalray.stats.corpus import CUSTOM
from evalray.stats.intervals import Estimate, Moments, estimate, macro_average
from evalray.stats.weighted import weighted_estimate
from evalray.store.database import Connection, spill_early
from evalray.store.record import RunRecord
from evalray.store.summary import SummaryEntry, by_key, estimate_columns
from evalray.store.tables import Tables

MOST_GROUPS = 1000

# Each cluster's pull on the macro average. Summed before squaring, since a cluster may span groups.
_MACRO_SPREAD = f"""
WITH clusters AS (
    SELECT {KEY}, part, cluster, sum(value * weight) AS total, sum(weight) AS size FROM parts GROUP BY ALL
), pulls AS (
    SELECT {KEY}, cluster,
        (total - size * sum(total) OVER own / sum(size) OVER own) / sum(size) OVER own
            * sqrt(count(*) OVER own / greatest(count(*) OVER own - 1, 1)) AS pull
    FROM clusters WINDOW own AS (PARTITION BY {KEY}, part)
)
SELECT {KEY}, sum(pow(pull, 2)) AS spread
FROM (SELECT {KEY}, cluster, sum(pull) AS pull FROM pulls GROUP BY ALL) GROUP BY ALL
"""

# A row of a corpus figure may hold only an item.
_SCORED_CASES = f"""
SELECT {KEY}, part, count(DISTINCT case_id) AS n
FROM scores JOIN (SELECT outcome_id, {{field}} AS part FROM outcomes) USING (outcome_id)
WHERE status = 'scored' GROUP BY ALL
"""


@dataclass(frozen=True, kw_only=True)
class Group:
    """The cases of one summary entry that share a value of the field `View.by`."""

    task: str
    model: str
    variant: str
    evaluator: str
    group: str | None
    """None for the cases that lack the field."""
    mean: float | None = None
    stderr: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    cases: int
    """Those that have an outcome."""
    scored_cases: int


@dataclass(frozen=True, kw_only=True)
class Average:
    task: str | None
    """None in an average over tasks. Otherwise it is over this task's groups."""
    model: str
    variant: str
    evaluator: str
    parts: int
    """How many tasks or groups have a mean, and so count."""
    micro: Estimate
    """Every score counts the same."""
    macro: Estimate
    """Every task or group counts the same."""


def break_down(tables: Tables, view: View, entries: list[SummaryEntry]) -> tuple[list[Group], list[Average]]:
    if view.by is None:
        return [], []
    refuse_stopped(entries, "A break-down")
    found = [
        _break_down(tables, own, [each for each in _divisible(entries) if each.task in tasks])
        for own, tasks in view.split(tables.record)
    ]
    return [each for groups, _ in found for each in groups], [each for _, some in found for each in some]


def _break_down(tables: Tables, view: View, entries: list[SummaryEntry]) -> tuple[list[Group], list[Average]]:
    assert view.by is not None
    groups, averages = [], []
    with spill_early(tables.connect()) as db:
        sizes = _group_sizes(db, view.by)
        db.execute(f"CREATE TEMP TABLE parts AS {case_scores_sql(view)}")
        valued = by_key(db, f"SELECT {KEY}, part, count(*) AS n FROM parts GROUP BY ALL", 5)
        has_corpus = any(entry.corpus for entry in entries)
        scored = by_key(db, _SCORED_CASES.format(field=field_sql(view.by)), 5) if has_corpus else {}
        samples = by_key(db, samples_sql("parts", f"{KEY}, part"), 5)
        spreads = by_key(db, _MACRO_SPREAD, 4)
        corpora = {entry.key: entry_corpus(db, entry, view) for entry in entries if entry.corpus}
    for entry in entries:
        names: dict[str, Any] = dict(zip(KEY.split(", "), entry.key, strict=True))
        parts, corpus = [], corpora.get(entry.key)
        for group, cases in sizes.get(entry.key[:3], []):
            key, found = (*entry.key, group), Estimate()
            if corpus:
                found = corpus.part(group)
            elif key in samples:
                parts.append(sample_of(samples[key], view, entry))
                found = _estimate(parts[-1], view, entry)
            count = (scored if corpus else valued).get(key, {"n": 0})["n"]
            groups.append(
                Group(**names, group=group, cases=cases, scored_cases=count, **estimate_columns(found))
            )
        micro = Estimate(entry.mean, entry.stderr, entry.ci_low, entry.ci_high)
        if corpus:
            macro = corpus.macro()
        else:
            macro = macro_average(parts, spreads[entry.key]["spread"], share=entry.reduce != "mean")
        averages.append(
            Average(**names, parts=len(corpus.parts if corpus else parts), micro=micro, macro=macro)
        )
    return groups, averages


def average_tasks(record: RunRecord, entries: list[SummaryEntry]) -> list[Average]:
    """For the JSON report: the suite's average with each evaluator in turn as the headline."""
    cells = grouped(record.cells, lambda cell: cell.task)
    averages = []
    for name, own in grouped(entries, lambda entry: entry.evaluator).items():
        having = {entry.task for entry in own}
        narrowed = {"cells": [cell for cell in record.cells if cell.task in having], "groups": []}
        if not name or len(having) < 2:
            continue
        suite = build_suite(record.model_copy(update=narrowed), own, [name])
        covered = grouped((each for each in own if each.task in suite.covers), lambda each: each.key[1:3])
        for row in suite.rows:
            if found := row.average:
                some = covered[row.model, row.variant]
                parts = [part_of(each, cells[each.task], each.scored) for each in some]
                pooled = weighted_estimate(parts, share=all(map(is_rate, some)))
                averages.append(
                    Average(
                        task=None,
                        model=row.model,
                        variant=row.variant,
                        evaluator=name,
                        parts=len(some),
                        micro=Estimate() if any(each.corpus for each in some) else pooled,
                        macro=Estimate(found.mean, found.stderr, found.ci_low, found.ci_high),
                    )
                )
    return averages


def _divisible(entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """Those whose figure can be worked out for other sets of cases."""
    return [entry for entry in entries if entry.mean is not None and entry.corpus != CUSTOM]


def _estimate(sample: Moments, view: View, entry: SummaryEntry) -> Estimate:
    return estimate(sample, pooled=view.cluster_by is not None, share=entry.reduce != "mean")


def _group_sizes(db: Connection, field: str) -> dict[tuple[str, ...], list[tuple[str | None, int]]]:
    """Each cell's groups and how many cases they have. Numbers are in numeric order."""
    db.execute(f"""
        CREATE TEMP TABLE sizes AS
        SELECT task, model, variant, {field_sql(field)} AS part, count(DISTINCT case_id) AS cases
        FROM outcomes GROUP BY ALL
    """)
    [(count,)] = db.execute("SELECT count(DISTINCT part) FROM sizes").fetchall()
    if count > MOST_GROUPS:
        raise UsageError(
            f'The field "{field}" has {count:,} values, and a break-down shows at most {MOST_GROUPS:,}. '
            "Choose a coarser field, or use evalray query."
        )
    sizes: dict[tuple[str, ...], list[tuple[str | None, int]]] = {}
    for *cell, part, cases in db.execute("FROM sizes ORDER BY try_cast(part AS DOUBLE), part").fetchall():
        sizes.setdefault(tuple(cell), []).append((part, cases))
    return sizes
