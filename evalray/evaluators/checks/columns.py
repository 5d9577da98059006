"""The plainest text checks over columns of outputs and targets. A run uses them in place of `evaluate`.

A value is null unless it is text. Each check gives columns of the scores table, where a null in `passed`
leaves the row to `evaluate`. `regex` is not here, because Arrow's dialect is not Python's.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.columns import beyond_ascii, is_filled, patched, stripped
from evalray.core.reasoning import MAY_HOLD_REASONING, final_answer
from evalray.evaluators.checks.plain import mismatch
from evalray.evaluators.checks.text import comparable
from evalray.evaluators.targets import graded_text

Verdicts = dict[str, pa.Array]


def exact(outputs: pa.Array, targets: pa.Array, case_sensitive: bool) -> Verdicts:
    answers, targets = (stripped(_comparable(each, case_sensitive)) for each in (_answers(outputs), targets))
    known = pc.and_(pc.not_equal(answers, ""), pc.not_equal(targets, ""))
    return {"passed": pc.if_else(known, pc.equal(answers, targets), None), "answer": answers}


def contains_target(outputs: pa.Array, targets: pa.Array, case_sensitive: bool) -> Verdicts:
    answers = _answers(outputs)
    texts = (pc.fill_null(_comparable(each, case_sensitive), "") for each in (answers, stripped(targets)))
    found = pa.array(map(operator.contains, *(each.to_pylist() for each in texts)), pa.bool_())
    return {"passed": pc.if_else(pc.and_(is_filled(answers), is_filled(targets)), found, None)}


def contains(outputs: pa.Array, values: list[str], case_sensitive: bool) -> Verdicts:
    graded = _graded(outputs)
    texts = graded if case_sensitive else _lowered(graded, str.lower)
    matches = (pc.match_substring(texts, each if case_sensitive else each.lower()) for each in values)
    return {"passed": pc.if_else(is_filled(graded), reduce(pc.or_, matches), None)}


def starts_with(outputs: pa.Array, value: str, case_sensitive: bool) -> Verdicts:
    texts = _graded(outputs) if case_sensitive else _lowered(_graded(outputs), str.lower)
    return {"passed": pc.starts_with(texts, value if case_sensitive else value.lower())}


def equals(outputs: pa.Array, targets: pa.Array, value: str | None) -> Verdicts:
    texts, wanted = _graded(outputs), targets if value is None else pa.repeat(value, len(outputs))
    passed = pc.equal(texts, wanted)
    failed = pc.fill_null(pc.invert(passed), False)
    reasons = pa.array(
        map(mismatch, *(each.filter(failed).to_pylist() for each in (texts, wanted))), pa.string()
    )
    return {
        "passed": passed,
        "reason": pc.replace_with_mask(pa.nulls(len(texts), pa.string()), failed, reasons),
    }


def _answers(outputs: pa.Array) -> pa.Array:
    return patched(outputs, pc.match_substring_regex(outputs, MAY_HOLD_REASONING), final_answer)


def _graded(outputs: pa.Array) -> pa.Array:
    where = pc.match_substring_regex(outputs, MAY_HOLD_REASONING)
    return patched(outputs, where, lambda output: graded_text(output, final_answer(output)))


def _comparable(texts: pa.Array, case_sensitive: bool) -> pa.Array:
    in_python = partial(comparable, case_sensitive=case_sensitive)
    unusual = pc.or_(beyond_ascii(texts), pc.match_substring_regex(texts, "\r"))
    return patched(texts, unusual, in_python) if case_sensitive else _lowered(texts, in_python, unusual)


def _lowered(texts: pa.Array, in_python: Callable[[str], str], where: pa.Array | None = None) -> pa.Array:
    where = beyond_ascii(texts) if where is None else where
    return pc.if_else(where, patched(texts, where, in_python), pc.ascii_lower(texts))
