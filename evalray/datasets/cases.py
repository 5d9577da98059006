"""From a stored row back to the `Case` that a task receives."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from evalray.core.case import Case
from evalray.core.values import decode, from_json

JSON_EVIDENCE = {
    "trajectory": "actual_trajectory",
    "interactions": "actual_interactions",
    "environment_state": "actual_environment_state",
    "output_metadata": "output_metadata",
}
# What `model_validate` calls, after a third of its time on options.
_validate_case: Callable[[dict[str, Any]], Case[Any, Any]] = Case.__pydantic_validator__.validate_python


def case_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a Case, from a snapshot row or an outcome row. No call shares a value."""
    fields = {
        "name": row["case_id"],
        "input": row["input"],
        "expected_output": row["expected"],
        "metadata": None,
    }
    # Most rows are text alone, and skip these calls.
    if row["input_type"] != "text":
        fields["input"] = decode(row["input"], row["input_type"])
    if row["expected_type"] != "text":
        fields["expected_output"] = decode(row["expected"], row["expected_type"])
    if row["metadata"] is not None:
        fields["metadata"] = from_json(row["metadata"])
    if others := row["case_fields"]:
        fields.update(json.loads(others))
    return fields


def evidence_fields(outcome: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an `EvaluationData`, as plain values."""
    fields = case_fields(outcome)
    fields["actual_output"] = decode(outcome["output"], outcome["output_type"])
    fields["finish_reason"] = outcome["finish_reason"]
    for column, name in JSON_EVIDENCE.items():
        if outcome[column] is not None:
            fields[name] = from_json(outcome[column])
    return fields


def to_case(row: Mapping[str, Any], case_type: type[Case[Any, Any]] = Case) -> Case[Any, Any]:
    """Unless the dataset set a session id, each call makes a new one."""
    if case_type is Case:
        return _validate_case(case_fields(row))
    return case_type.model_validate(case_fields(row), by_name=True)
