"""What a stored run gives reason to doubt.

The summary's counts say where to look, and each search stops at the first rows that settle it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.score import UNPARSED
from evalray.core.warning import RunWarning, quoted
from evalray.results.kept import kept_warnings
from evalray.results.mixed import mixed_warnings
from evalray.results.served import served_warnings
from evalray.store.record import trial_key
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

MANY_SHARE = 0.1
MANY_ROWS = 3
FEWEST_ALIKE = 5
"""In fewer cases, the answers may well be the same by chance."""
_FEW_TOKENS = 5
_NO_TRAJECTORY = "The outcome has no trajectory."

_CELL = ("task", "model", "variant")
_ENTRY = (*_CELL, "evaluator")
_Key = tuple[str, ...]


def find_warnings(tables: Tables, summary: Sequence[SummaryEntry]) -> list[RunWarning]:
    found = [*trial_warnings(tables), *row_warnings(tables, summary)]
    # Reports cut the list short, and these bear on every figure.
    return sorted(found, key=lambda each: each.kind not in ("earlier_version", "second_try", "not_alike"))


def trial_warnings(tables: Tables) -> list[RunWarning]:
    """What the trial of the run's present evaluators found. It holds for all models and variants alike."""
    found = (
        replace(finding, task=cell.task, evaluator=evaluator.name)
        for cell in tables.record.cells
        for evaluator in cell.evaluators
        for finding in tables.record.trials.get(trial_key(cell, evaluator), ())
    )
    return list(dict.fromkeys(found))


def row_warnings(tables: Tables, summary: Sequence[SummaryEntry]) -> list[RunWarning]:
    checks = (_no_trajectory, _truncated, _unparsed, _same_answer, _partial_cost)
    found = (warning for check in checks for warning in check(tables, summary))
    return [*mixed_warnings(tables), *kept_warnings(tables.record), *served_warnings(tables), *found]


def _no_trajectory(tables: Tables, summary: Sequence[SummaryEntry]) -> Iterator[RunWarning]:
    never_passed = [entry.key for entry in summary if entry.passed == 0]
    for key, row in _uniform(tables, "scores", never_passed, "reason", _says_no_trajectory).items():
        yield _warning(
            "no_trajectory",
            key,
            "No outcome has a trajectory, so every case fails whatever the agent did.",
            row["case_id"],
            _NO_TRAJECTORY,
            "Record one with --trace or @eval_task(TracedHandler()), or return Outcome(trajectory=...).",
        )


def _says_no_trajectory(reason: str | None) -> bool:
    return (reason or "").startswith(_NO_TRAJECTORY)


def _truncated(tables: Tables, summary: Sequence[SummaryEntry]) -> Iterator[RunWarning]:
    cut: dict[_Key, SummaryEntry] = {
        entry.key[:3]: entry
        for entry in summary
        if _are_many(entry.truncated, entry.completed)
        and not _is_cut_on_purpose(entry)
        and _may_have_lost(entry)
    }
    found = _first(tables, "outcomes", cut, ["output"], {"finish_reason": "length"})
    for key, row in found.items():
        yield _warning(
            "truncated",
            key,
            f"{cut[key].truncated:,} of {cut[key].completed:,} answers were cut off at the token limit.",
            row["case_id"],
            _answer(row),
            "Raise the model's max_tokens, or ask for a shorter answer. Reasoning counts towards the limit.",
        )


def _may_have_lost(entry: SummaryEntry) -> bool:
    """Where nearly every row passes, the few that were cut off had given their answers first."""
    misses = entry.completed - (entry.passed or 0)
    return _are_many(misses, entry.completed) or 2 * entry.truncated >= entry.completed


def _is_cut_on_purpose(entry: SummaryEntry) -> bool:
    """As when a model is given a token or two for the letter of a choice."""
    is_short = 0 < entry.output_tokens <= _FEW_TOKENS * entry.completed
    return is_short and entry.truncated == entry.completed and bool(entry.passed) and not entry.unparsed


def _unparsed(tables: Tables, summary: Sequence[SummaryEntry]) -> Iterator[RunWarning]:
    missed: dict[_Key, SummaryEntry] = {e.key: e for e in summary if _are_many(e.unparsed, e.scored)}
    scores = _first(tables, "scores", missed, ["outcome_id"], {"label": UNPARSED})
    wanted = [(row["outcome_id"],) for row in scores.values()]
    outcomes = _first(tables, "outcomes", wanted, ["output", "finish_reason"], {}, ["outcome_id"])
    for key, score in scores.items():
        entry, outcome = missed[key], outcomes[score["outcome_id"],]
        if outcome["finish_reason"] == "length":
            cure = "This one was cut off at the token limit: raise the model's max_tokens."
        elif not (outcome["output"] or "").strip():
            cure = "Check that the task returns its answer."
        else:
            cure = (
                "If the output does hold an answer, ask in the prompt for the form that the evaluator "
                "reads, or choose another evaluator."
            )
        message = (
            f"No answer could be read in {entry.unparsed:,} of {entry.scored:,} outputs. They are misses."
        )
        yield _warning("unparsed", key, message, outcome["case_id"], _answer(outcome), cure)


def _same_answer(tables: Tables, summary: Sequence[SummaryEntry]) -> Iterator[RunWarning]:
    epochs = {cell.key: cell.epochs for cell in tables.record.cells}
    counts: dict[_Key, int] = {
        entry.key[:3]: entry.completed
        for entry in summary
        if entry.completed >= FEWEST_ALIKE * epochs[entry.key[:3]]
    }
    alike = _uniform(tables, "outcomes", counts, "output")
    # One answer to every case is right where they all have the one target.
    one_target = _uniform(tables, "outcomes", alike, "expected", bool)
    # A task may be scored by its likelihoods or its actions, and rightly have no output.
    failing = {entry.key[:3] for entry in summary if entry.passed == 0 and not entry.unparsed}
    for key, row in alike.items():
        if key not in one_target and (row["output"] or key in failing):
            yield _warning(
                "same_answer",
                key,
                f"All {counts[key]:,} answers are the same.",
                row["case_id"],
                _answer(row),
                "Check that each case's input reaches the model, and that the task does not return an "
                "error or a default as its answer.",
            )


def _partial_cost(tables: Tables, summary: Sequence[SummaryEntry]) -> Iterator[RunWarning]:
    """As when a reply is lost, or a run that began without prices is resumed with them."""
    left: set[_Key] = {entry.key[:3] for entry in summary if entry.cost}
    for key, rows in _grouped(tables, "outcomes", left, ["cost", "input_tokens", "cost_incomplete"], {}):
        has_no_cost = pc.and_(pc.is_null(rows["cost"]), pc.greater(rows["input_tokens"], 0))
        unpriced = rows.filter(pc.or_kleene(has_no_cost, rows["cost_incomplete"]))
        if len(unpriced):
            left.remove(key)
            yield _warning(
                "partial_cost",
                key,
                "Some calls have no known cost, so the cost is only a part of what was paid.",
                unpriced["case_id"][0].as_py(),
                "A model had no prices, or a reply was lost or stated no usage.",
                "Take the whole cost from the provider's own records.",
            )


def _are_many(count: int, total: int) -> bool:
    return count >= MANY_ROWS and count >= MANY_SHARE * total


def _answer(outcome: dict[str, Any]) -> str:
    return f"The output is {quoted(outcome['output'])}." if outcome["output"] else "The output is empty."


def _warning(kind: str, key: _Key, message: str, case_id: str, example: str, cure: str) -> RunWarning:
    place = dict(zip(_ENTRY, key, strict=False))
    return RunWarning(kind=kind, **place, message=message, case_id=case_id, example=example, cure=cure)


def _first(
    tables: Tables,
    table: str,
    keys: Collection[_Key],
    columns: list[str],
    where: dict[str, str],
    by: Sequence[str] = (),
) -> dict[_Key, dict[str, Any]]:
    """For each key, the first row that has the values of `where`."""
    left, found = set(keys), {}
    for key, rows in _grouped(tables, table, left, columns, where, by):
        found[key] = rows.slice(0, 1).to_pylist()[0]
        left.remove(key)
    return {key: found[key] for key in keys if key in found}


def _uniform(
    tables: Tables,
    table: str,
    keys: Collection[_Key],
    column: str,
    holds: Callable[[str | None], bool] = lambda _: True,
) -> dict[_Key, dict[str, Any]]:
    """A row for each key whose rows, errors apart, have one value in `column`, of which `holds` is true."""
    left, where = set(keys), {"status": "scored" if table == "scores" else "ok"}
    found: dict[_Key, dict[str, Any]] = {}
    for key, rows in _grouped(tables, table, left, [column], where):
        value = found.setdefault(key, rows.slice(0, 1).to_pylist()[0])[column]
        same = rows[column].null_count if value is None else pc.equal(rows[column], value).true_count
        if same < len(rows) or not holds(value):
            left.remove(key)
    return {key: found[key] for key in keys if key in left and key in found}


def _grouped(
    tables: Tables,
    table: str,
    keys: set[_Key],
    columns: list[str],
    where: dict[str, str],
    by: Sequence[str] = (),
) -> Iterator[tuple[_Key, pa.RecordBatch]]:
    """The rows of each of `keys`, a batch at a time. The caller removes a key to get no more of it."""
    names = by or (_ENTRY if table == "scores" else _CELL)
    for batch in tables.batches(table, [*names, "case_id", *where, *columns]) if keys else ():
        present = [set(batch[name].unique().to_pylist()) for name in names]
        for key in [key for key in keys if all(map(set.__contains__, present, key))]:
            wanted = dict(zip(names, key, strict=True)) | where
            matches = reduce(pc.and_, (pc.equal(batch[name], value) for name, value in wanted.items()))
            if matches.true_count:
                yield key, batch.filter(matches)
        if not keys:
            return
