"""How a run's scores are looked at: what counts as one value, and which values are independent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from evalray.core.errors import UsageError
from evalray.core.plan import cell_label
from evalray.core.reducers import UNASKED, VOTE, epochs_needed, is_asked
from evalray.core.score import UNPARSED
from evalray.core.values import grouped, one_or_many
from evalray.stats.bootstrap import named_statistic
from evalray.stats.reducers import reduced_sql

if TYPE_CHECKING:
    from evalray.store.record import CellRecord, RunRecord
    from evalray.store.tables import Tables

_MOST_FIELDS_NAMED = 20

VERDICT = """CASE WHEN value IS NOT NULL THEN coalesce(
    passed, CASE WHEN value IN (0, 1) THEN (value = 0) = coalesce(direction = 'minimize', false) END
) END"""
"""Whether a row of `scores` passed. Null if it is neither a pass nor a fail."""
_ROWS = f"SELECT *, {VERDICT} AS verdict FROM scores"
# An evaluator is reduced in one way throughout a task, so that its cells can be compared.
_CASE_COUNTS = """
SELECT *, bool_and(judged = scored) OVER (PARTITION BY task, evaluator) AS verdicts
FROM (
    SELECT task, model, variant, evaluator, case_id,
        avg(value) AS mean, count(value) AS scored, {judged},
        count(*) FILTER (verdict) AS passes,
        count(*) FILTER (status = 'not_applicable') AS skipped,
        coalesce(bool_or(direction = 'minimize'), false) AS minimize
    FROM ({rows}) GROUP BY ALL
)
"""
_BALLOTS = f"""
SELECT *, count(answer) OVER (PARTITION BY task, model, variant, evaluator, case_id, answer) AS votes
FROM ({_ROWS})
"""
# A miss without an answer abstains. A pass without one comes from an evaluator that stores none.
_ELECTED = """
count(verdict) FILTER (answer IS NOT NULL OR NOT verdict) AS judged,
first(verdict ORDER BY votes DESC, epoch) FILTER (verdict IS NOT NULL) AS elected
"""
_ANSWERS = f"""
SELECT task, evaluator, count(answer) > 0, bool_or(verdict AND answer IS NULL),
    bool_or(status = 'scored' AND label IS DISTINCT FROM '{UNPARSED}')
FROM ({_ROWS}) GROUP BY ALL ORDER BY ALL
"""


def case_counts_sql(reducer: str) -> str:
    if reducer == VOTE:
        return _CASE_COUNTS.format(judged=_ELECTED, rows=_BALLOTS)
    return _CASE_COUNTS.format(judged="count(verdict) AS judged", rows=_ROWS)


@dataclass(frozen=True)
class View:
    reduce: str = UNASKED
    """How the epochs of a case become one value: mean, any, all, majority, vote, pass@K or pass^K."""
    by: str | None = None
    """A metadata field by which to break scores down."""
    cluster_by: str | None = None
    """A metadata field. Cases that share its value are not taken to be independent."""
    metrics: tuple[str, ...] = ()
    """Statistics other than the mean, such as median, p90 or f1."""
    seed: int = 0
    """Of the bootstrap that gives `metrics` and corpus figures their intervals."""
    further: tuple[str, ...] = ()
    """More reducers than `reduce`, each of which adds figures to a summary."""
    headlines: tuple[str, ...] = ()
    """Each is EVALUATOR or TASK=EVALUATOR, and overrides the headline that the run stores."""
    full: bool = False
    """A report of several tasks shows every cell and evaluator, and not only the suite table."""

    @classmethod
    def of(cls, reduce: str | Sequence[str] = UNASKED, **fields: Any) -> "View":
        """With any number of reducers."""
        first, *further = dict.fromkeys(one_or_many(reduce) or [UNASKED])
        return cls(reduce=first, further=tuple(further), **fields)

    def __post_init__(self) -> None:
        for reducer in (self.reduce, *self.further):
            epochs_needed(reducer)
        for name in self.metrics:
            named_statistic(name)
        if self.seed < 0:
            raise UsageError(f"The seed is {self.seed}. Choose 0 or more.")

    def wanted(self, cells: Sequence["CellRecord"]) -> list[str]:
        """The reducers that are asked of the task that these cells are of."""
        if is_asked(self.reduce):
            return [self.reduce, *self.further]
        return next((cell.reduce for cell in reversed(cells) if cell.reduce), ["mean"])

    def reducers(self, cells: Sequence["CellRecord"]) -> list[str]:
        """Those of `wanted` for which all of the cells have enough epochs, or else the mean."""
        epochs = min(cell.epochs for cell in cells)
        return [each for each in self.wanted(cells) if epochs_needed(each) <= epochs] or ["mean"]

    def split(self, record: "RunRecord", *, further: bool = False) -> Iterator[tuple["View", set[str]]]:
        """A view for each reducer, and the tasks whose first reducer it is, or else a `further` one."""
        chosen = slice(1, None) if further else slice(1)
        tasks = grouped(record.cells, lambda cell: cell.task)
        uses = ((each, task) for task, cells in tasks.items() for each in self.reducers(cells)[chosen])
        for reducer, some in grouped(uses, lambda use: use[0]).items():
            yield replace(self, reduce=reducer, further=()), {task for _, task in some}

    def check(self, tables: "Tables") -> None:
        """Refuses a view that no task of the run can give."""
        tasks = grouped((cell for cell in tables.record.cells if cell.evaluators), lambda cell: cell.task)
        shortest = [min(cells, key=lambda cell: cell.epochs) for cells in tasks.values()]
        for reducer in (self.reduce, *self.further) if shortest else ():
            needed, cell = epochs_needed(reducer), max(shortest, key=lambda cell: cell.epochs)
            if cell.epochs < needed:
                raise UsageError(
                    f"{reducer} needs {needed} epochs, and {cell_label(*cell.key)} has {cell.epochs}. "
                    f"Run it again with --epochs {needed}: finished work is reused."
                )
        if VOTE in (self.reduce, *self.further):
            _check_answers(tables)
        for field in (self.by, self.cluster_by):
            if field is not None:
                _check_field(tables, field)


DEFAULT_VIEW = View()


def field_sql(field: str | None) -> str:
    """A field of `outcomes.metadata`, as text. `a.b` is the key of that name, or else `b` within `a`."""
    if field is None:
        return "NULL::VARCHAR"
    pointer = "/" + field.replace("~", "~0").replace("/", "~1")
    # In hexadecimal, so that nothing in the name can be read as SQL.
    paths = dict.fromkeys(
        each.encode(errors="replace").hex() for each in (pointer, pointer.replace(".", "/"))
    )
    found = ", ".join(f"json_extract_string(metadata, decode(unhex('{path}')))" for path in paths)
    return f"coalesce({found})"


def directed_sql(reducer: str, passes: str, tries: str) -> str:
    """Over `case_counts_sql`. Where lower is better it is the chance of failing, so the direction holds."""
    passing = "elected::DOUBLE" if reducer == VOTE else reduced_sql(reducer, passes, tries)
    return f"abs(minimize::INTEGER - {passing})"


def case_scores_sql(view: View) -> str:
    """One row for each task, model, variant, evaluator and case_id that has a `value`.

    `weight` is what the case counts for in a mean, `cluster` is text that dependent cases share, and
    `part` is the case's value of `view.by`.
    """
    if view.reduce == "mean":
        cases = """SELECT task, model, variant, evaluator, case_id, avg(value) AS value, count(*) AS weight
            FROM scores WHERE status = 'scored' AND value IS NOT NULL GROUP BY ALL"""
    else:
        cases = f"""SELECT * FROM (
            SELECT task, model, variant, evaluator, case_id,
                if(verdicts, {directed_sql(view.reduce, "passes", "scored")}, mean) AS value,
                if(verdicts, 1, scored) AS weight
            FROM ({case_counts_sql(view.reduce)})
        ) WHERE value IS NOT NULL"""
    if view.by is None and view.cluster_by is None:
        return f"SELECT *, case_id AS cluster, NULL::VARCHAR AS part FROM ({cases})"
    return f"""
    SELECT cases.*, coalesce('=' || shared, '#' || case_id) AS cluster, part
    FROM ({cases}) AS cases LEFT JOIN (
        SELECT task, model, variant, case_id,
            min({field_sql(view.cluster_by)}) AS shared, min({field_sql(view.by)}) AS part
        FROM outcomes GROUP BY ALL
    ) USING (task, model, variant, case_id)
    """


def _check_answers(tables: "Tables") -> None:
    with tables.connect() as db:
        found = db.execute(_ANSWERS).fetchall()
    again = "If it was scored before it stored them, run evalray score with --rerun."
    for task, evaluator, has_answers, lacks_some, _ in found:
        if has_answers and lacks_some:
            raise UsageError(
                f'vote counts answers, and "{evaluator}" has passes without one on {task}. {again}'
            )
    if any(row[4] for row in found) and not any(row[2] for row in found):
        raise UsageError(
            "vote counts the answers that an evaluator read, and this run stores none. Score it with exact, "
            f"numeric, math, choice or regex, or with an evaluator that returns Score(answer=...). {again}"
        )


def _check_field(tables: "Tables", field: str) -> None:
    with tables.connect() as db:
        if db.execute(f"SELECT 1 FROM outcomes WHERE {field_sql(field)} IS NOT NULL LIMIT 1").fetchone():
            return
        if not db.execute("SELECT 1 FROM outcomes LIMIT 1").fetchone():
            return
        keys = (
            f"SELECT DISTINCT unnest(json_keys(metadata)) FROM outcomes ORDER BY 1 LIMIT {_MOST_FIELDS_NAMED}"
        )
        found = ", ".join(name for (name,) in db.execute(keys).fetchall())
    hint = f"Found: {found}." if found else "Its cases have no metadata."
    raise UsageError(f'{tables.folder.uri}: no case has a value for the metadata field "{field}". {hint}')
