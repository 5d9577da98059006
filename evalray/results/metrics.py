"""Statistics other than the mean, with bootstrap intervals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from evalray.core.errors import UsageError
from evalray.results.statistics import KEY
from evalray.results.stopping.stopped import refuse_stopped
from evalray.results.view import View, case_scores_sql, field_sql
from evalray.stats.bootstrap import CONFUSION, bootstrap, named_statistic
from evalray.stats.descriptive import MISSES
from evalray.store.database import spill_early
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables


@dataclass(frozen=True)
class Metric:
    task: str
    model: str
    variant: str
    evaluator: str
    metric: str
    value: float | None
    stderr: float | None
    ci_low: float | None
    ci_high: float | None


def measure(tables: Tables, view: View, entries: list[SummaryEntry]) -> list[Metric]:
    """Each of `view.metrics` for every entry that defines it. One entry's values are held at a time."""
    metrics: list[Metric] = []
    for name in dict.fromkeys(view.metrics):
        refuse_stopped(entries, f"The metric {name}")
        labelled = name in MISSES
        chosen = [e for e in entries if (e.labels.keys() & CONFUSION if labelled else e.mean is not None)]
        if not chosen and any(entry.scored for entry in entries):
            needs = f"the labels {', '.join(CONFUSION)}" if labelled else "numbers"
            raise UsageError(
                f"The metric {name} needs an evaluator that gives {needs}, and this run has none."
            )
        for own, tasks in view.split(tables.record):
            metrics += _drawn(tables, own, name, [entry for entry in chosen if entry.task in tasks])
    return metrics


def _drawn(tables: Tables, view: View, name: str, entries: list[SummaryEntry]) -> Iterator[Metric]:
    source = _labels_sql(view) if name in MISSES else case_scores_sql(replace(view, by=None))
    with spill_early(tables.connect()) as db:
        db.execute(f"CREATE TEMP TABLE drawn AS SELECT {KEY}, cluster, value FROM ({source})")
        for entry in entries:
            # Ordered, so that a seed gives the same interval however the rows were stored.
            query = f"""SELECT value, dense_rank() OVER (ORDER BY cluster) AS rank
                FROM drawn WHERE ({KEY}) = (?, ?, ?, ?) ORDER BY rank, value"""
            rows = db.execute(query, entry.key).fetchnumpy()
            found = bootstrap(rows["value"], named_statistic(name), clusters=rows["rank"], seed=view.seed)
            yield Metric(*entry.key, name, found.value, found.stderr, found.ci_low, found.ci_high)


def _labels_sql(view: View) -> str:
    return f"""
    SELECT {KEY}, coalesce('=' || shared, '#' || case_id) AS cluster,
        list_position({list(CONFUSION)}, label) - 1 AS value
    FROM scores LEFT JOIN (SELECT outcome_id, {field_sql(view.cluster_by)} AS shared FROM outcomes)
        USING (outcome_id)
    WHERE status = 'scored' AND label IN {CONFUSION}
    """
