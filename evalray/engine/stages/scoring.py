"""From an outcome's row, through an evaluator, to its score's row. Both scoring stages use it."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.columns import patched
from evalray.core.evaluator import EvaluationData
from evalray.core.plan import cell_label
from evalray.core.reasoning import OPENED, STARTS, without_reasoning
from evalray.core.score import Score, aggregated, as_score
from evalray.core.trajectory import revived
from evalray.core.values import digest, storable, to_json
from evalray.datasets.cases import JSON_EVIDENCE, evidence_fields
from evalray.engine.failure import Failure
from evalray.engine.spec import Scorer
from evalray.engine.worker.work import Row
from evalray.store.schema import KEY, NAMED, SCORES

_IDENTITY = (*KEY, "outcome_id")
EVIDENCE = [
    *_IDENTITY,
    *JSON_EVIDENCE,
    *("status", "input", "input_type", "expected", "expected_type", "output", "output_type"),
    *("metadata", "case_fields", "finish_reason"),
]
"""The columns that scoring reads."""

_START_MARKER = "|".join(map(re.escape, STARTS))

_LONGEST_ANSWER = 200

TASK_FAILED: Row = {"status": "task_failed"}


def evaluation_data(outcome: Row, scorer: Scorer | None = None) -> EvaluationData[Any, Any]:
    """Made anew for each evaluator, so that none sees what another has changed."""
    fields = evidence_fields(outcome)
    if outcome["trajectory"] is not None:
        fields["actual_trajectory"] = revived(fields["actual_trajectory"])
    markers = scorer.evaluator.open().reasoning_markers if scorer else None
    if markers and isinstance(output := fields["actual_output"], str):
        fields["actual_output"] = without_reasoning(output, markers)
    return EvaluationData.model_validate(fields)


def verdict_columns(verdict: Any, scorer: Scorer) -> Row:
    """Raises TypeError or ValueError for a verdict that cannot be stored."""
    aggregator = getattr(scorer.evaluator.open(), "aggregator", None)
    if not isinstance(verdict, Mapping):
        return _columns(as_score(aggregated(verdict, aggregator)))
    if not verdict:
        return _columns(Score.not_applicable("The evaluator gave no scores."))
    scores = {}
    for name, each in verdict.items():
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"the evaluator returned a dict with the key {name!r}. Name each score by text.")
        try:
            scores[storable(name)] = _columns(as_score(aggregated(each, aggregator)))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f'for "{name}", {error}') from None
    failed = any(each.get("passed") is False for each in scores.values())
    return {"status": NAMED, "passed": False if failed else None, "details": to_json(scores)}


def _columns(score: Score) -> Row:
    columns: Row = {"status": "scored" if score.applicable else "not_applicable"}
    if score.applicable:
        value = score.passed if score.value is None else score.value
        columns["value"] = None if value is None else float(value)
        columns["passed"] = None if score.passed is None else bool(score.passed)
    if score.label is not None:
        columns["label"] = storable(str(score.label))
    if score.reason is not None:
        columns["reason"] = storable(str(score.reason))
    if score.metadata:
        columns["metadata"] = to_json(score.metadata)
    if score.details:
        columns["details"] = to_json(score.details)
    if score.item is not None:
        columns["item"] = to_json(score.item)
    if score.answer is not None:
        columns["answer"] = _stored_answer(score.answer)
    return columns


def _stored_answer(answer: str) -> str:
    """A vote only asks which answers are equal, so a long one is not stored twice."""
    if len(answer) > _LONGEST_ANSWER:
        return digest(answer)
    return answer if answer.isascii() else storable(answer)


def column_scores(unit: pa.Table, scorer: Scorer, launch: int) -> tuple[pa.Table | None, pa.Table]:
    """The scores that a built-in check can give a column at a time, and the outcomes that it leaves."""
    evaluator = scorer.evaluator.open()
    # Not inherited, since a subclass may evaluate otherwise.
    score = vars(type(evaluator)).get("_score_columns")
    if score is None or evaluator.reasoning_markers:
        return None, unit
    is_plain = pc.and_not(pc.equal(unit["status"], "ok"), _may_begin_in_reasoning(unit))
    outputs, targets = (
        pc.if_else(
            pc.and_(is_plain, pc.equal(unit[f"{name}_type"], "text")), unit[name], None
        ).combine_chunks()
        for name in ("output", "expected")
    )
    if (verdicts := score(evaluator, outputs, targets)) is None:
        return None, unit
    verdicts |= {"status": pa.repeat("scored", len(unit)), "value": verdicts["passed"].cast(pa.float64())}
    if (answers := verdicts.get("answer")) is not None:
        verdicts["answer"] = patched(answers, pc.greater(pc.utf8_length(answers), _LONGEST_ANSWER), digest)
    scores, left = score_table(unit, scorer, launch, pa.table(verdicts)), verdicts["passed"].is_null()
    return (scores.filter(pc.invert(left)), unit.filter(left)) if left.true_count else (scores, unit[:0])


def _may_begin_in_reasoning(unit: pa.Table) -> pa.ChunkedArray:
    in_input = pc.match_substring_regex(unit["input"], _START_MARKER)
    in_metadata = pc.match_substring(unit["output_metadata"], OPENED)
    return pc.fill_null(pc.or_kleene(in_input, in_metadata), False)


def error_columns(failure: Failure) -> Row:
    return {"status": "error"} | failure.columns()


def score_row(outcome: Row, scorer: Scorer, launch: int, columns: Row) -> Row:
    return {name: outcome[name] for name in _IDENTITY} | _shared(scorer, launch) | columns


def score_table(unit: pa.Table, scorer: Scorer, launch: int, verdicts: pa.Table) -> pa.Table:
    """What `score_row` gives for each outcome of the unit, a column at a time."""
    columns = {field.name: pa.nulls(len(unit), field.type) for field in SCORES}
    columns |= {name: verdicts[name] for name in verdicts.column_names} | {
        name: unit[name] for name in _IDENTITY
    }
    for name, value in _shared(scorer, launch).items():
        columns[name] = pa.repeat(pa.scalar(value, SCORES.field(name).type), len(unit))
    return pa.table(columns, schema=SCORES)


def _shared(scorer: Scorer, launch: int) -> Row:
    return {
        "evaluator": scorer.name,
        "evaluator_fingerprint": scorer.fingerprint,
        "direction": scorer.direction,
        "launch": launch,
    }


def score_label(outcome: Row, scorer: Scorer) -> str:
    cell = cell_label(outcome["task"], outcome["model"], outcome["variant"])
    return f'the evaluator "{scorer.name}" on case {outcome["case_id"]!r} of {cell}'


def score_key(outcome: Row, scorer: Scorer) -> str:
    return f"{outcome['outcome_id']}/{scorer.name}"
