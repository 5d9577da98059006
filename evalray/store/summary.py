"""One entry for each cell and evaluator, reduced in DuckDB so that no rows are loaded."""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from evalray.core.score import UNPARSED
from evalray.stats.corpus import CUSTOM, FEWEST_FOR_PERCENTILES
from evalray.stats.intervals import Estimate, Moments, estimate
from evalray.store.aggregates import Aggregated, read_aggregated
from evalray.store.corpus import SUMS, read_corpus
from evalray.store.database import spill_early
from evalray.store.schema import KEY, SPENDING, conform
from evalray.store.streams import STREAMS_ARE_LARGE

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from evalray.store.tables import Tables

MOST_LABELS = 100


@dataclass(frozen=True, kw_only=True)
class SummaryEntry:
    """With an evaluator, `total` is `scored + task_errors + evaluator_errors + not_applicable + pending`."""

    task: str
    model: str
    variant: str
    evaluator: str
    """Empty in the one entry of a cell that has no evaluators."""
    direction: str | None = None
    mean: float | None = None
    stderr: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    mean_low: float | None = None
    """The lowest mean that the unscored rows allow, and next the highest. None if the scale is unknown."""
    mean_high: float | None = None
    reduce: str = "mean"
    """How the epochs of a case became one value."""
    corpus: str | None = None
    """The formula, where `mean` is a figure of the whole corpus, such as BLEU, with a bootstrap interval."""
    note: str | None = None
    """What could not be given for a corpus figure or a group, and why."""
    binary: bool = False
    """Whether every scored value is 0 or 1, so that the mean is a rate."""
    bounded: bool | None = None
    """Whether every scored value is from 0 to 1. None where there is no value, or for a corpus figure."""
    clusters: int | None = None
    """The independent draws behind `stderr`: cases, or clusters of cases. 0 if it is never to have one."""
    total: int
    completed: int = 0
    """Rows for which the task gave an output."""
    scored: int = 0
    passed: int | None = None
    """None where the evaluator gives no pass or fail."""
    task_errors: int = 0
    evaluator_errors: int = 0
    not_applicable: int = 0
    pending: int
    truncated: int = 0
    limited: int = 0
    """Outcomes that a limit on messages, tokens, turns or time ended."""
    unparsed: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    """The most common labels of scored rows, most common first."""
    input_tokens: int = 0
    """What the task spent, as are the next two. They are the same in every entry of a cell."""
    output_tokens: int = 0
    cost: float | None = None
    evaluator_input_tokens: int = 0
    evaluator_output_tokens: int = 0
    evaluator_cost: float | None = None
    latency_p50: float | None = None
    """Percentiles over the cell's outcomes, failed ones too: of seconds, of all tokens, and of cost."""
    latency_p95: float | None = None
    latency_p99: float | None = None
    tokens_p50: float | None = None
    tokens_p95: float | None = None
    tokens_p99: float | None = None
    cost_p50: float | None = None
    cost_p95: float | None = None
    cost_p99: float | None = None
    stopped_at: int | None = None
    """Where `--until` stopped the cell, the cases that its figure rests on. Only reports set it."""
    not_needed: int | None = None
    """The rows that such a cell never ran. They are then not `pending`."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.task, self.model, self.variant, self.evaluator

    @property
    def is_unresampled(self) -> bool:
        """It describes another figure, as a standard error does. A gate for all figures leaves it out."""
        return self.corpus == CUSTOM and self.mean is not None and self.clusters is None

    @property
    def error_share(self) -> float:
        return (self.task_errors + self.evaluator_errors) / self.due if self.due else 0.0

    @property
    def due(self) -> int:
        return self.total - (self.not_needed or 0)


_PERCENTS = (50, 95, 99)
_SPENT = {
    "latency": "duration",
    "tokens": "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)",
    "cost": "cost",
}

_ARROW_TYPES: dict[Any, pa.DataType] = {
    **{hint: pa.from_numpy_dtype(kind) for kind in (str, bool, int, float) for hint in (kind, kind | None)},
    dict[str, int]: pa.map_(pa.string(), pa.int64()),
}
SUMMARY = pa.schema([(each.name, _ARROW_TYPES[each.type]) for each in fields(SummaryEntry)])

_PERCENTILES = ", ".join(
    f"quantile_cont({column}, {[each / 100 for each in _PERCENTS]})[{place}] AS {name}_p{percent}"
    for name, column in _SPENT.items()
    for place, percent in enumerate(_PERCENTS, 1)
)

_OUTCOME_COUNTS = f"""
SELECT task, model, variant,
    count(*) FILTER (status = 'ok') AS completed,
    count(*) FILTER (status <> 'ok') AS task_errors,
    count(*) FILTER (finish_reason = 'length') AS truncated,
    count(*) FILTER (finish_reason IN ('message_limit', 'token_limit', 'turn_limit', 'time_limit'))
        AS limited,
    coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens,
    sum(cost) AS cost,
    {_PERCENTILES}
FROM outcomes GROUP BY ALL
"""

_SCORE_COUNTS = f"""
SELECT task, model, variant, evaluator,
    count(*) FILTER (status = 'scored') AS scored,
    sum(passed::INTEGER) FILTER (status = 'scored') AS passed,
    count(*) FILTER (status = 'error') AS evaluator_errors,
    count(*) FILTER (status = 'not_applicable') AS not_applicable,
    count(*) FILTER (status = 'scored' AND label = '{UNPARSED}') AS unparsed,
    coalesce(sum(input_tokens), 0) AS evaluator_input_tokens,
    coalesce(sum(output_tokens), 0) AS evaluator_output_tokens,
    sum(cost) AS evaluator_cost
FROM scores GROUP BY ALL
"""

# Two passes, because a difference of raw sums of squares loses every digit when values are large and close.
_SAMPLES = """
WITH means AS (
    SELECT task, model, variant, evaluator, avg(value) AS mean, bool_and(value IN (0, 1)) AS "binary",
        bool_and(value BETWEEN 0 AND 1) AS unit
    FROM scores WHERE status = 'scored' AND value IS NOT NULL GROUP BY ALL
), cases AS (
    SELECT task, model, variant, evaluator, {case}
    FROM scores WHERE status = 'scored' AND value IS NOT NULL {grouping}
)
SELECT task, model, variant, evaluator,
    any_value(mean) AS mean,
    any_value("binary") AS "binary",
    any_value(unit) AS unit,
    sum(size) AS count,
    count(*) AS clusters,
    sum(pow(total - size * mean, 2)) AS squared_residuals,
    sum(size * size) AS squared_sizes
FROM cases JOIN means USING (task, model, variant, evaluator) GROUP BY ALL
"""

_SAMPLES_OF_EPOCHS = _SAMPLES.format(
    case="case_id, sum(value) AS total, count(*) AS size", grouping="GROUP BY ALL"
)
_SAMPLES_OF_ROWS = _SAMPLES.format(case="value AS total, 1 AS size", grouping="")
"""With one epoch a row is a case, which saves a hash table as large as the run."""

_LABELS = f"""
SELECT task, model, variant, evaluator, list((label, n) ORDER BY n DESC, label) AS counts
FROM (
    SELECT task, model, variant, evaluator, label, count(*) AS n
    FROM scores WHERE status = 'scored' AND label IS NOT NULL
    GROUP BY task, model, variant, evaluator, label
    QUALIFY row_number() OVER (PARTITION BY task, model, variant, evaluator ORDER BY n DESC, label)
        <= {MOST_LABELS}
) GROUP BY ALL
"""

_CORPUS_ROWS = f"""
SELECT '' AS part, '#' || case_id AS cluster, {SUMS} AS sums
FROM scores WHERE status = 'scored' AND task = ? AND model = ? AND variant = ? AND evaluator = ?
"""


def by_key(db: "DuckDBPyConnection", query: str, width: int) -> dict[tuple[Any, ...], dict[str, Any]]:
    """Each row's other columns, under its first `width`."""
    result = db.execute(query)
    names = [column[0] for column in result.description][width:]
    return {row[:width]: dict(zip(names, row[width:], strict=True)) for row in result.fetchall()}


def estimate_columns(found: Estimate) -> dict[str, Any]:
    return {"mean": found.value, "stderr": found.stderr, "ci_low": found.ci_low, "ci_high": found.ci_high}


def _estimate(columns: dict[str, Any] | None, unscored: int) -> dict[str, Any]:
    if columns is None:
        return {}
    unit = columns.pop("unit")
    sample = Moments(**columns)
    found = estimate_columns(estimate(sample)) | {"binary": sample.binary, "clusters": sample.clusters}
    found["bounded"] = unit
    if not unscored:
        return found | {"mean_low": found["mean"], "mean_high": found["mean"]}
    if not unit:
        return found
    total, rows = sample.mean * sample.count, sample.count + unscored
    return found | {"mean_low": total / rows, "mean_high": min((total + unscored) / rows, 1.0)}


def _corpus_figures(tables: "Tables") -> dict[tuple[str, ...], dict[str, Any]]:
    formulas = {(*c.key, e.name): e.corpus for c in tables.record.cells for e in c.evaluators if e.corpus}
    if not formulas:
        return {}
    stored = read_aggregated(tables)
    figures: dict[tuple[str, ...], dict[str, Any]] = {}
    with spill_early(tables.connect()) as db:
        for key, formula in formulas.items():
            found, note, blocks = Estimate(), None, None
            if key in stored:
                found, note = stored[key].estimate(), _note(stored[key])
                blocks = stored[key].blocks if stored[key].figures else None
            elif formula != CUSTOM and (corpus := read_corpus(db, formula, _CORPUS_ROWS, key)):
                found, blocks = corpus.whole(), corpus.blocks
            figures[key] = estimate_columns(found) | {"corpus": formula, "note": note, "clusters": blocks}
    return figures


def _note(stored: Aggregated) -> str | None:
    resamples = len(stored.figures) - 1
    if stored.problem or stored.blocks < 2 or resamples >= FEWEST_FOR_PERCENTILES:
        return stored.problem
    return f"interval from {resamples} resamples" if resamples else "too slow to resample for an interval"


def summarize(tables: "Tables") -> list[SummaryEntry]:
    """Entries in the order of the plan, whether the run is finished or not."""
    repeats = any(cell.epochs > 1 for cell in tables.record.cells)
    sampling = _SAMPLES_OF_EPOCHS if repeats else _SAMPLES_OF_ROWS
    shared = (*KEY[:3], "status", *SPENDING)
    columns = {
        "outcomes": [*shared, "finish_reason", "duration"],
        "scores": [*shared, "evaluator", "value", "passed", "label", *(["case_id"] if repeats else [])],
    }
    with tables.stream(columns) as db:
        db.execute(STREAMS_ARE_LARGE)
        outcomes = by_key(db, _OUTCOME_COUNTS, 3)
        scores, samples, labels = (by_key(db, query, 4) for query in (_SCORE_COUNTS, sampling, _LABELS))
    entries, corpora = [], _corpus_figures(tables)
    for cell in tables.record.cells:
        total = cell.cases * cell.epochs
        directions: dict[str, str | None] = {each.name: each.direction for each in cell.evaluators}
        for name, direction in (directions or {"": None}).items():
            key = (cell.task, cell.model, cell.variant, name)
            counts = outcomes.get(key[:3], {}) | scores.get(key, {})
            ends = ("scored", "evaluator_errors", "not_applicable") if name else ("completed",)
            unscored = total - counts.get("scored", 0) - counts.get("not_applicable", 0)
            figures: dict[str, Any]
            if key in corpora:
                bound = None if unscored else corpora[key]["mean"]
                figures = corpora[key] | {"mean_low": bound, "mean_high": bound}
                if counts.get("scored") and figures["mean"] is None:
                    figures["note"] = figures["note"] or "its items are not sums that give a finite figure"
            else:
                figures = _estimate(samples.get(key), unscored)
            entry = SummaryEntry(
                task=cell.task,
                model=cell.model,
                variant=cell.variant,
                evaluator=name,
                direction=direction,
                total=total,
                pending=total - sum(counts.get(end, 0) for end in ("task_errors", *ends)),
                labels=dict(labels[key]["counts"]) if key in labels else {},
                **counts,
                **figures,
            )
            entries.append(entry)
    return entries


def summary_entries(table: pa.Table) -> list[SummaryEntry]:
    """Undoes `summary_table`."""
    return [SummaryEntry(**row) for row in conform(table, SUMMARY).to_pylist(maps_as_pydicts="strict")]


def entries_table(entries: list[SummaryEntry]) -> pa.Table:
    return pa.Table.from_pylist([asdict(entry) for entry in entries], schema=SUMMARY)


def summary_table(tables: "Tables") -> pa.Table:
    return entries_table(summarize(tables))
