"""Joins the cases of two cells in DuckDB, and reduces the pairs to what the formulas need."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalray.core.plan import PAIRED_BY
from evalray.results.comparison import UNPAIRED, CellKey, Flip
from evalray.results.corpus import paired_bootstrap
from evalray.results.view import View, case_scores_sql, field_sql
from evalray.stats.corpus import CUSTOM, from_resamples
from evalray.stats.intervals import Moments, standard_error
from evalray.stats.paired import Inference
from evalray.store.aggregates import Aggregated, read_aggregated
from evalray.store.corpus import SUMS, read_corpus
from evalray.store.database import Connection
from evalray.store.record import EvaluatorRecord
from evalray.store.schema import SCHEMAS
from evalray.store.tables import Tables

_CELL = ("task", "model", "variant")
_MEANS = ("baseline_mean", "candidate_mean", "delta")

_TABLES = """
CREATE TABLE tries (cell INTEGER, case_id TEXT, content TEXT, crashed BOOLEAN, cluster TEXT);
CREATE TABLE marks (
    cell INTEGER, evaluator TEXT, case_id TEXT, status TEXT, value DOUBLE, passed BOOLEAN, sums DOUBLE[],
    epoch INTEGER, answer TEXT
);
"""

_CASES = """
CREATE OR REPLACE TABLE cases AS
SELECT case_id,
    min(content) FILTER (cell = $baseline) AS b_content, min(content) FILTER (cell = $candidate) AS c_content,
    bool_and(crashed) FILTER (cell = $baseline) AS b_crashed,
    bool_and(crashed) FILTER (cell = $candidate) AS c_crashed,
    min(cluster) AS cluster
FROM tries WHERE cell IN ($baseline, $candidate) GROUP BY case_id
"""

_MARKS = "FROM marks WHERE cell IN ($baseline, $candidate) AND evaluator = $evaluator"

# `scores` stands in for the view of that name, with the side as its model and a row for every crash.
_PAIRS = f"""
CREATE OR REPLACE TABLE pairs AS
WITH scores AS (
    SELECT '' AS task, cell AS model, '' AS variant, '' AS evaluator, $direction AS direction, * FROM (
        SELECT cell, case_id, status, coalesce(value, $blank) AS value, passed, epoch, answer {_MARKS}
        UNION ALL
        SELECT cell, case_id, 'scored', $worst::DOUBLE, false, NULL, NULL
        FROM tries WHERE cell IN ($baseline, $candidate) AND crashed AND $crashes_lose
    )
), reduced AS (
    SELECT case_id, min(value) FILTER (model = $baseline) AS b, min(value) FILTER (model = $candidate) AS c
    FROM ({{case_scores}}) GROUP BY case_id
), marked AS (
    SELECT case_id, bool_or(status = 'scored' AND coalesce(value, $blank) IS NOT NULL) AS valued,
        bool_or(status = 'error') AS erred,
        bool_or(status = 'not_applicable') AS skipped
    {_MARKS} GROUP BY case_id
), joined AS (
    SELECT case_id, cluster, b, c, b_crashed, c_crashed,
        -- Means of the same epochs in another order can differ by rounding.
        if(abs(c - b) <= 1e-14 * abs(b), 0, c - b) AS difference,
        CASE WHEN c_crashed IS NULL THEN 'only_baseline'
            WHEN b_crashed IS NULL THEN 'only_candidate'
            WHEN b_content IS DISTINCT FROM c_content THEN 'content_differs'
            WHEN valued AND b IS NOT NULL AND c IS NOT NULL THEN NULL
            WHEN if($crashes_lose, b_crashed AND c_crashed, b_crashed OR c_crashed) THEN 'crashed'
            WHEN erred THEN 'evaluator_error'
            WHEN skipped THEN 'not_applicable'
            ELSE 'no_value' END AS cause
    FROM cases LEFT JOIN reduced USING (case_id) LEFT JOIN marked USING (case_id)
)
SELECT *, CASE WHEN c_crashed THEN -1 WHEN b_crashed THEN 1
    ELSE sign(difference) * if($direction = 'minimize', -1, 1) END AS result
FROM joined
"""

_COUNTS = """
SELECT count(*) AS pairs, avg(b) AS baseline_mean, avg(c) AS candidate_mean, avg(difference) AS delta,
    count(*) FILTER (result > 0) AS wins, count(*) FILTER (result < 0) AS losses,
    count(*) FILTER (result = 0) AS ties,
    count(*) FILTER (b_crashed) AS baseline_crashes, count(*) FILTER (c_crashed) AS candidate_crashes,
    count(*) FILTER (difference > 0) AS ups, count(*) FILTER (difference < 0) AS downs,
    bool_and(b IN (0, 1) AND c IN (0, 1)) AS whole,
    bool_and(least(b, c) >= 0 AND greatest(b, c) <= 1) AS shares
FROM pairs WHERE cause IS NULL
"""

_CLUSTERS = """
SELECT count(*), sum(pow(total - size * $mean, 2)), sum(size * size) FROM (
    SELECT sum(difference) AS total, count(*) AS size FROM pairs
    WHERE cause IS NULL AND cluster IS NOT NULL GROUP BY cluster
    UNION ALL
    SELECT difference, 1 FROM pairs WHERE cause IS NULL AND cluster IS NULL
)
"""

_FLIPS = """
SELECT case_id, b, c, CASE WHEN c_crashed THEN 'candidate' WHEN b_crashed THEN 'baseline' END
FROM pairs WHERE cause IS NULL AND result = $result
ORDER BY abs(difference) DESC, length(case_id), case_id LIMIT $most
"""

_CORPUS_ROWS = """
SELECT cell AS part, coalesce('=' || cluster, '#' || case_id) AS cluster, sums
FROM marks JOIN pairs USING (case_id)
WHERE cause IS NULL AND status = 'scored' AND cell IN (?, ?) AND evaluator = ?
"""


@dataclass(frozen=True)
class Paired:
    figures: dict[str, Any]
    """Fields of a `Comparison`."""
    differences: Moments | None
    """`binary` says that both values of every pair are 0 or 1."""
    ups: int
    downs: int
    span: float
    pass_rates: bool
    only_labels: bool
    bootstrap: Inference | None = None
    """Takes the place of `differences` for a corpus figure."""
    stderr: float | None = None
    """Of the difference."""
    clusters: int = 0


def _why_unpaired(stored: list[Aggregated | None], pairs: int) -> str | None:
    for side, each in zip(("baseline", "candidate"), stored, strict=True):
        if each is None or each.problem:
            return f"The {side} has no figure. Its report says why."
    if any(each and each.cases != pairs for each in stored):
        return (
            "This figure is stored only for all of a side's scored cases, and the sides' cases differ. "
            "Run both on the same cases, and run again to retry any errors."
        )
    return None


class Pairing:
    """The few columns that pairing needs, from one run or two. Cells go by number.

    Where answers are `recorded` in the dataset, a case's fingerprint covers its answer and whatever was
    logged beside it. Cases are then the same if their input and target are.
    """

    def __init__(self, db: Connection, view: View, *, recorded: bool, votes: bool = False) -> None:
        self._db = db
        self._view = view
        self._recorded = recorded
        self._votes = votes
        self._sides: dict[str, int] = {}
        self._aggregated: dict[tuple[int, str], Aggregated] = {}
        db.execute(_TABLES)

    def load(
        self, tables: Tables, cells: Mapping[CellKey, int], evaluators: Collection[EvaluatorRecord]
    ) -> None:
        asked = {cell.key: cell.settings.get(PAIRED_BY, "") for cell in tables.record.cells}
        rows = [dict(zip(_CELL, key, strict=True), cell=n, asked=asked[key]) for key, n in cells.items()]
        self._db.register("chosen", pa.Table.from_pylist(rows))
        source = "FROM source JOIN chosen USING (task, model, variant)"
        field = self._view.cluster_by
        content = ["input", "expected"] if self._recorded else ["case_fingerprint"]
        hashed = "md5(to_json([input, expected]))" if self._recorded else "case_fingerprint"
        if by_field := any(row["asked"] for row in rows):
            hashed = f"coalesce(md5(json_extract(metadata, '/' || nullif(asked, ''))), {hashed})"
        self._stream(tables, "outcomes", *content, "status", *(["metadata"] if field or by_field else []))
        self._db.execute(
            f"INSERT INTO tries SELECT cell, case_id, {hashed}, status <> 'ok', {field_sql(field)} {source}"
        )
        summed = any(each.corpus not in (None, CUSTOM) for each in evaluators)
        votes = self._votes
        extra = [*(["item", "metadata"] if summed else []), *(["epoch", "answer"] if votes else [])]
        self._stream(tables, "scores", "evaluator", "status", "value", "passed", *extra)
        more = f"{SUMS if summed else 'NULL'}, {'epoch, answer' if votes else 'NULL, NULL'}"
        if any(each.corpus == CUSTOM for each in evaluators):
            stored = read_aggregated(tables).items()
            self._aggregated |= {(cells[key[:3]], key[3]): each for key, each in stored if key[:3] in cells}
        self._db.execute(
            f"INSERT INTO marks SELECT cell, evaluator, case_id, status, value, passed, {more} {source} "
            "WHERE list_contains(?, evaluator)",
            [list({each.name for each in evaluators})],
        )

    def _stream(self, tables: Tables, name: str, *columns: str) -> None:
        chosen = [*_CELL, "case_id", *columns]
        schema = pa.schema([SCHEMAS[name].field(column) for column in chosen])
        self._db.register("source", pa.RecordBatchReader.from_batches(schema, tables.batches(name, chosen)))

    def pair(
        self, baseline: int, candidate: int, evaluator: EvaluatorRecord, flips: int, reducer: str
    ) -> Paired:
        sides = {"baseline": baseline, "candidate": candidate}
        if sides != self._sides:
            self._db.execute(_CASES, sides)
            self._sides = sides
        chosen = {**sides, "evaluator": evaluator.name}
        scale = self._one(
            "SELECT least(min(value), 0) AS low, max(value) AS high, bool_and(value IN (0, 1)) AS whole, "
            f"bool_or(status = 'scored') AS scored {_MARKS}",
            chosen,
        )
        low, high = scale["low"], max(scale["high"] or 0.0, 1.0)
        worst = high if evaluator.direction == "minimize" else low
        # No sums can stand for a crash: there is no worst perplexity.
        crashes_lose = not evaluator.corpus
        # A row of a corpus figure may hold only an item. Its case is paired, and neither won nor lost.
        rules = {"worst": worst, "crashes_lose": crashes_lose, "blank": None if crashes_lose else 0.0}
        self._db.execute(
            _PAIRS.format(case_scores=case_scores_sql(View(reduce=reducer))),
            {**chosen, "direction": evaluator.direction, **rules},
        )
        figures = self._one(_COUNTS)
        ups, downs, whole, shares = (figures.pop(name) for name in ("ups", "downs", "whole", "shares"))
        pass_rates = bool(scale["whole"] or whole or (shares and reducer != "mean"))
        paired = Paired(
            figures=figures | {"unpaired": self._unpaired(), "flips": self._flips(flips)},
            differences=None,
            ups=ups,
            downs=downs,
            span=1.0 if pass_rates else high - low,
            pass_rates=pass_rates,
            only_labels=bool(scale["scored"]) and scale["high"] is None and not evaluator.corpus,
        )
        if not figures["pairs"]:
            return paired
        if evaluator.corpus:
            unvalued = {"ties": 0} if scale["high"] is None else {}
            return self._with_corpus(replace(paired, figures=paired.figures | unvalued), evaluator)
        sample = self._sample(figures["delta"], figures["pairs"], whole)
        return replace(paired, differences=sample, stderr=standard_error(sample), clusters=sample.clusters)

    def _with_corpus(self, paired: Paired, evaluator: EvaluatorRecord) -> Paired:
        """The means of the rows give way to the corpus figures, or to the reason that there are none."""
        figures: dict[str, Any] = paired.figures | dict.fromkeys(_MEANS)
        sides = [self._sides["baseline"], self._sides["candidate"]]
        if evaluator.corpus == CUSTOM:
            stored = [self._aggregated.get((side, evaluator.name)) for side in sides]
            if note := _why_unpaired(stored, figures["pairs"]):
                return replace(paired, figures=figures | {"note": note})
            series = [np.array(each.figures) for each in stored if each]
            shared, blocks = min(map(len, series)), min(each.blocks for each in stored if each)
            if self._view.cluster_by is not None:
                shared, figures["note"] = 1, "There is no test, as the stored resamples are not clustered."
            elif not blocks:
                figures["note"] = "There is no test for a figure that is itself a spread or a bound."
            elif shared == 1 < blocks:
                figures["note"] = "There is no test, as the figure was too slow to resample."
            before, after = (each[:shared] for each in series)
        else:
            corpus = read_corpus(self._db, str(evaluator.corpus), _CORPUS_ROWS, [*sides, evaluator.name])
            if (
                corpus is None
                or len(corpus.parts) < 2
                or not all(np.isfinite(p[0]) for p in corpus.parts.values())
            ):
                return replace(paired, figures=figures | {"note": "The paired cases give no finite figure."})
            (before, after), blocks = (corpus.parts[side] for side in sides), corpus.blocks
        differences = after - before
        figures |= dict(zip(_MEANS, map(float, (before[0], after[0], differences[0])), strict=True))
        stderr, bootstrap = from_resamples(differences, blocks).stderr, paired_bootstrap(differences, blocks)
        return replace(paired, figures=figures, bootstrap=bootstrap, stderr=stderr, clusters=blocks)

    def rows(self, query: str, values: dict[str, Any] | None = None) -> list[Any]:
        """Of a query over `tries` and `marks`, or over the `pairs` of the latest call of `pair`."""
        return self._db.execute(query, values).fetchall()

    def _one(self, query: str, values: dict[str, Any] | None = None) -> dict[str, Any]:
        result = self._db.execute(query, values)
        return dict(zip((column[0] for column in result.description), result.fetchall()[0], strict=True))

    def _sample(self, mean: float, count: int, binary: bool) -> Moments:
        clusters, residuals, sizes = self._db.execute(_CLUSTERS, {"mean": mean}).fetchall()[0]
        return Moments(mean, count, clusters, residuals, sizes, binary)

    def _unpaired(self) -> dict[str, int]:
        counts = dict(self._db.execute("SELECT cause, count(*) FROM pairs GROUP BY cause").fetchall())
        return {cause: counts[cause] for cause in UNPAIRED if cause in counts}

    def _flips(self, most: int) -> list[Flip]:
        return [
            Flip(case_id=case_id, result="win" if sign > 0 else "loss", baseline=b, candidate=c, crashed=side)
            for sign in (-1, 1)
            for case_id, b, c, side in self._db.execute(_FLIPS, {"result": sign, "most": most}).fetchall()
        ]
