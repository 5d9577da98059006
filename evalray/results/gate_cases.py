"""Finds the cases behind a gate's result, and the reason for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from evalray.core.secrets import redact
from evalray.core.values import grouped
from evalray.results.gate_types import MOST_CASES, GateCase, GateResult
from evalray.results.view import VERDICT, View, case_scores_sql
from evalray.store.database import spill_early
from evalray.store.record import RunRecord
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

_LONGEST_REASON = 300
_LONGEST_VALUE = 120
_KEY = ("task", "model", "variant", "evaluator")

_MISSES = """
SELECT result, task, case_id, 'failed' AS state, value, if(minimize, -value, value) AS rank
FROM ({case_scores}) JOIN asked USING (task, model, variant, evaluator)
WHERE reducer = '{reducer}' AND if(minimize, value > bound, value < bound)
"""
_ERRORS = """
SELECT result, task, case_id, 'crashed' AS state, NULL::DOUBLE AS value, NULL::DOUBLE AS rank
FROM outcomes JOIN asked USING (task, model, variant) WHERE status <> 'ok'
UNION ALL
SELECT result, task, case_id, 'unscored', NULL, NULL
FROM scores JOIN asked USING (task, model, variant, evaluator) WHERE status = 'error'
"""
_WORST = f"""
SELECT result, task, case_id, state, value, count(*) OVER (PARTITION BY result) FROM (
    SELECT result, task, case_id, if(count(rank) > 0, 'failed', min(state)) AS state,
        min(value) AS value, min(rank) AS rank
    FROM ({{found}}) GROUP BY result, task, case_id
)
QUALIFY row_number() OVER (PARTITION BY result ORDER BY rank, task, length(case_id), case_id) <= {MOST_CASES}
ORDER BY rank, task, length(case_id), case_id
"""
# Of a case's epochs, the one that best shows why the case is listed.
_REASONS = f"""
SELECT DISTINCT ON (result, task, case_id) result, task, case_id,
    left(coalesce(crash, fault, nullif(reason, '')), 5000), left(expected, 5000), left(output, 5000)
FROM (
    SELECT task, model, variant, case_id, epoch, outcome_id, expected, output,
        CASE WHEN status <> 'ok' THEN coalesce(error, error_type, status) END AS crash
    FROM outcomes
) JOIN asked USING (task, model, variant, case_id) LEFT JOIN (
    SELECT outcome_id, evaluator, reason, {VERDICT} AS verdict,
        if(direction = 'minimize', -value, value) AS merit,
        CASE WHEN status = 'error' THEN coalesce(error, error_type) END AS fault
    FROM scores SEMI JOIN asked USING (task, model, variant, case_id)
) USING (outcome_id, evaluator)
WHERE verdict IS NOT true OR state IN ('failed', 'worse')
ORDER BY result, task, case_id, state = 'unscored' AND fault IS NOT NULL DESC,
    state = 'crashed' AND crash IS NOT NULL DESC, verdict IS false DESC, crash IS NOT NULL DESC, merit, epoch
"""


def tasks_of(record: RunRecord, name: str) -> list[str]:
    """The tasks of the group of this name, or else the task itself."""
    return next((list(each.tasks) for each in record.groups if each.name == name), [name])


def with_cases(
    tables: Tables, results: list[GateResult], entries: Sequence[SummaryEntry]
) -> list[GateResult]:
    """Gates against a baseline have chosen their cases already, and gain only the reasons."""
    return _with_reasons(tables, _with_own_cases(tables, results, entries))


def _with_own_cases(
    tables: Tables, results: list[GateResult], entries: Sequence[SummaryEntry]
) -> list[GateResult]:
    by_key = {entry.key: entry for entry in entries}
    asked = [
        _question(number, result, entry)
        for number, result in enumerate(results)
        if not result.passed and result.gate in ("threshold", "max_errors", "regression") and not result.cases
        for task in tasks_of(tables.record, result.task)
        if (entry := by_key.get((task, result.model, result.variant, result.evaluator)))
    ]
    if not asked:
        return results
    misses = [
        _MISSES.format(case_scores=case_scores_sql(View(reduce=reducer)), reducer=reducer)
        for reducer in {each["reducer"] for each in asked} - {""}
    ]
    found = _ask(tables, _WORST.format(found=" UNION ALL ".join([*misses, _ERRORS])), asked)
    results = list(results)
    for number, rows in grouped(found, lambda row: row[0]).items():
        cases = [
            GateCase(
                task=task, case_id=case_id, state=state, detail="" if value is None else f"scored {value:.4g}"
            )
            for _, task, case_id, state, value, _ in rows
        ]
        results[number] = replace(results[number], cases=cases, more_cases=rows[0][-1] - len(cases))
    return results


def _question(number: int, result: GateResult, entry: SummaryEntry) -> dict[str, Any]:
    """Without a reducer, only errors are asked for. A corpus figure is not made of its cases' values."""
    missed = result.gate == "threshold" and result.verdict == "failed" and not entry.corpus
    bound = float(result.limit or 0)
    return {
        **dict(zip(_KEY, entry.key, strict=True)),
        "result": number,
        "reducer": entry.reduce if missed else "",
        "minimize": entry.direction == "minimize",
        # A case with full marks is not to blame for a threshold that nothing could meet.
        "bound": min(max(bound, 0.0), 1.0) if entry.binary else bound,
    }


def _with_reasons(tables: Tables, results: list[GateResult]) -> list[GateResult]:
    asked = [
        {name: getattr(result, name) for name in _KEY}
        | {"result": number, "task": case.task, "case_id": case.case_id, "state": case.state}
        for number, result in enumerate(results)
        for case in result.cases
        if case.state not in ("missing", "changed")
    ]
    reasons = {row[:3]: _reason(*row[3:]) for row in (_ask(tables, _REASONS, asked) if asked else ())}
    return [
        replace(each, cases=[replace(c, reason=reasons.get((n, c.task, c.case_id), "")) for c in each.cases])
        for n, each in enumerate(results)
    ]


def _reason(given: str | None, expected: str | None, output: str | None) -> str:
    """Many checks give no reason, and then the target and the output are the best there is."""
    if given is not None:
        return _cut(given, _LONGEST_REASON)
    parts = (("target", expected), ("output", output))
    return ", ".join(f'{name} "{_cut(text, _LONGEST_VALUE)}"' for name, text in parts if text is not None)


def _cut(text: str, longest: int) -> str:
    text = redact(text)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def _ask(tables: Tables, query: str, asked: list[dict[str, Any]]) -> list[Any]:
    with spill_early(tables.connect()) as db:
        db.register("asked", pa.Table.from_pylist(asked))
        return db.execute(query).fetchall()
