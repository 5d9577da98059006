"""The meanings in `case_query`, as SQL.

`n` numbers the cases from 0, by dataset and then position. `outcomes` and `scores` stream the run's own
rows, and `tried` and `marks` keep their verdicts. What the reader types is a parameter, never SQL.
"""

from evalray.reports.html.case_query import LONGEST_PREVIEW, CaseQuery, searched_sql
from evalray.reports.html.causes import CAUSE_ID
from evalray.results.view import field_sql

CELL = ("task", "model", "variant")
_OUTCOMES = """SELECT *, (first + position)::INT AS n
    FROM outcomes JOIN cells USING (task, model, variant) JOIN datasets USING (dataset)"""
_SCORES = """SELECT *, list_position($evaluators::TEXT[], evaluator)::INT AS slot
    FROM scores JOIN cells USING (task, model, variant)"""

VERDICT_COLUMNS = {
    "outcomes": [*CELL, "case_id", "epoch", "position", "status"],
    "scores": [*CELL, "case_id", "epoch", "evaluator", "direction", "status", "value", "passed"],
}
KEEP_DATASETS = "CREATE TABLE datasets AS SELECT unnest(range(len($1))) AS dataset, unnest($1) AS first"
KEEP_OUTCOMES = (
    f"CREATE TABLE tried AS SELECT n, cell, epoch, case_id, status <> 'ok' AS erred FROM ({_OUTCOMES})"
)
KEEP_SCORES = f"""
CREATE TABLE marks AS
SELECT n, cell, epoch, slot, passed, status = 'error' AS erred, status = 'task_failed' AS task_failed,
    if(direction = 'minimize', -value, value) AS merit
FROM ({_SCORES}) JOIN tried USING (cell, case_id, epoch)
"""

_CELLS = "($cells::INT[] IS NULL OR list_contains($cells::INT[], cell))"
_SLOT = "($slot::INT IS NULL OR slot = $slot::INT)"
_IN_SCOPE = f"""
SELECT n, cell, epoch, erred, NULL::BOOLEAN AS passed, NULL::DOUBLE AS merit, false AS is_score
FROM tried WHERE {_CELLS}
UNION ALL
SELECT n, cell, epoch, erred, passed, merit, true FROM marks WHERE {_CELLS} AND {_SLOT}
"""

RESULTS = f"""
SELECT n, (is_score OR $slot::INT IS NULL)::INT AS in_scope, (passed IS true)::INT AS passed,
    (passed IS false)::INT AS failed, erred::INT AS erred, (merit IS NOT NULL)::INT AS valued,
    coalesce(merit, 0) AS merit
FROM ({_IN_SCOPE}) WHERE $slot::INT IS NULL OR is_score OR erred
"""

_TRY = "if(task_failed, 0, passed::TINYINT)"
# Rates can differ only where the case has both a pass and a miss, which spares most of the finer grouping.
FLIPS = f"""
SELECT n FROM (
    SELECT n, slot, avg({_TRY}) AS rate FROM marks SEMI JOIN (
        SELECT n FROM marks WHERE {_SLOT} GROUP BY n HAVING min({_TRY}) < max({_TRY})
    ) USING (n)
    WHERE {_SLOT} GROUP BY n, slot, cell
) GROUP BY n, slot HAVING min(rate) < max(rate)
"""
LOSSES = f"""
SELECT n FROM marks WHERE cell IN ($fails, $passes) AND {_SLOT} GROUP BY n, slot
HAVING coalesce(
    avg(if(cell = $fails, {_TRY}, NULL)) < avg(if(cell = $passes, {_TRY}, NULL)),
    avg(if(cell = $fails, merit, NULL)) < avg(if(cell = $passes, merit, NULL))
)
"""


def with_field(key: str, datasets: int) -> tuple[str, dict[str, list[str]]]:
    """The query, and the columns that it reads. With one dataset, `n` is known without reading the cell."""
    cell, source = (CELL, _OUTCOMES) if datasets > 1 else ((), "SELECT *, position::INT AS n FROM outcomes")
    query = f"SELECT n FROM ({source}) WHERE {field_sql(key)} IS NOT DISTINCT FROM $value::TEXT"
    return query, {"outcomes": [*cell, "position", "metadata"]}


_ERROR = ("status", "error_type", "error")
_KIND = "coalesce(error_type, status) AS kind"
CAUSE_COLUMNS = {
    "outcomes": [*CELL, "position", *_ERROR],
    "scores": [*CELL, "case_id", "epoch", "evaluator", *_ERROR],
}
WITH_CAUSE = f"""
SELECT n FROM (SELECT *, '' AS evaluator, {_KIND} FROM ({_OUTCOMES}) WHERE status <> 'ok' AND {_CELLS})
WHERE {CAUSE_ID} = $cause
UNION ALL
SELECT n FROM tried SEMI JOIN (
    FROM (SELECT *, {_KIND} FROM ({_SCORES}) WHERE status = 'error' AND {_CELLS} AND {_SLOT})
    WHERE {CAUSE_ID} = $cause
) USING (cell, case_id, epoch)
"""

_TEXTS = ("input", "expected", "output")
SEARCH_COLUMNS = {
    "outcomes": [*CELL, "case_id", "position", "status", "error", *_TEXTS, *(f"{t}_type" for t in _TEXTS)],
    "scores": [*CELL, "case_id", "epoch", "evaluator", "status", "label", "reason", "error"],
}
_OUTCOME_TEXTS = ("case_id", *map(searched_sql, _TEXTS), "if(status = 'ok', NULL, coalesce(error, status))")
_SCORE_TEXTS = ("label", "coalesce(nullif(error, ''), reason)")


def with_words(count: int) -> str:
    """The patterns are $word0, $word1 and so on. Each may be found in another row of the case."""
    words = [f"word{number}" for number in range(count)]

    def found(texts: tuple[str, ...]) -> str:
        tests = (" OR ".join(f"regexp_matches({text}, ${word}, 'i')" for text in texts) for word in words)
        return ", ".join(f"{test} AS {word}" for test, word in zip(tests, words, strict=True))

    return f"""
    SELECT n FROM (
        FROM (SELECT n, {found(_OUTCOME_TEXTS)} FROM ({_OUTCOMES}) WHERE {_CELLS})
        WHERE {" OR ".join(words)}
        UNION ALL
        SELECT n, {", ".join(words)} FROM tried JOIN (
            FROM (
                SELECT cell, case_id, epoch, {found(_SCORE_TEXTS)} FROM ({_SCORES})
                WHERE status <> 'task_failed' AND {_CELLS} AND {_SLOT}
            ) WHERE {" OR ".join(words)}
        ) USING (cell, case_id, epoch)
    ) GROUP BY n HAVING {" AND ".join(f"bool_or({word})" for word in words)}
    """


def _listed(filters: list[str]) -> str:
    return "verdicts" + "".join(f" SEMI JOIN {name} USING (n)" for name in filters)


def counts(filters: list[str]) -> str:
    """In the order of `KINDS`, over `verdicts`, `flips` and the tables of cases that `filters` name."""
    return f"""
    SELECT count(*), count(*) FILTER (fail), count(*) FILTER (n IN (FROM flips)), count(*) FILTER (error),
        count(*) FILTER (pass)
    FROM {_listed(filters)}
    """


def page(query: CaseQuery, filters: list[str]) -> str:
    kind = {"all": "true", "flip": "n IN (FROM flips)"}.get(query.kind, query.kind)
    order = "share, merit, n" if query.order == "worst" else "n"
    return f"SELECT n FROM {_listed(filters)} WHERE {kind} ORDER BY {order} LIMIT $size OFFSET $skipped"


_SHOWN = "n IN (SELECT unnest($shown::INT[]))"
NAMES = f"SELECT DISTINCT n, dataset, case_id FROM tried JOIN cells USING (cell) WHERE {_SHOWN}"
TALLIES = f"""
SELECT n, cell, count(*) AS outcomes, count(*) FILTER (NOT erred AND passed) AS passed,
    count(*) FILTER (NOT erred AND NOT passed) AS failed, count(*) FILTER (erred) AS errors
FROM (
    SELECT n, cell, bool_or(erred) AS erred, bool_and(passed) AS passed
    FROM ({_IN_SCOPE}) WHERE {_SHOWN} GROUP BY n, cell, epoch
) GROUP BY n, cell ORDER BY cell
"""
PREVIEW_COLUMNS = [*CELL, "position", "input", "input_type"]
PREVIEWS = (
    f"SELECT n, any_value(left({searched_sql('input')}, {LONGEST_PREVIEW})) FROM ({_OUTCOMES}) GROUP BY n"
)
