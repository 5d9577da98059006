"""From a stored row back to the `Case` that a task receives."""

import json
from collections.abc import Mapping
from typing import Any

from evalray.core.case import Case
from evalray.core.values import decode, from_json


def case_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a Case, from a snapshot row or an outcome row. No call shares a value."""
    fields = {
        "name": row["case_id"],
        "input": decode(row["input"], row["input_type"]),
        "expected_output": decode(row["expected"], row["expected_type"]),
        "metadata": from_json(row["metadata"]),
    }
    if others := row["case_fields"]:
        fields.update(json.loads(others))
    return fields


def to_case(row: Mapping[str, Any], case_type: type[Case[Any, Any]] = Case) -> Case[Any, Any]:
    """Unless the dataset set a session id, each call makes a new one."""
    return case_type.model_validate(case_fields(row), by_name=True)
