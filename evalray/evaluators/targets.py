"""What the built-in evaluators do when a target or an answer is not there."""

from typing import Any

from evalray.core.errors import UsageError
from evalray.core.evaluator import EvaluationData
from evalray.core.score import UNPARSED, Score
from evalray.core.values import as_text, storable

Data = EvaluationData[Any, Any]


def target_of(data: Data) -> Any:
    """Raises when there is none: a fault of the dataset must not pass for a wrong answer."""
    if is_blank(data.expected_output):
        raise ValueError(
            "The case has no target. Name the field that holds it with --target, or set expected_output."
        )
    return data.expected_output


def graded_output(data: Data) -> Any:
    """The output as it is, except that reasoning goes, and with it the blank lines that follow it."""
    output = data.actual_output
    return graded_text(output, data.answer) if isinstance(output, str) else output


def graded_text(output: str, answer: str) -> str:
    return output if answer == output else answer.lstrip()


def is_stored_text(value: Any) -> bool:
    """Whether a column of text can hold the value as it is."""
    return type(value) is str and storable(value) == value


def is_cut_off(data: Data) -> bool:
    # The trial before a run hides the reason, and passes over an evaluator that is seen to compare it.
    return isinstance(data.finish_reason, str) and data.finish_reason == "length"


def alternatives(target: Any) -> list[Any]:
    """A list stands for any of its items."""
    if not isinstance(target, list | tuple):
        return [target]
    found = [item for item in target if not is_blank(item)]
    if not found:
        raise ValueError(f"The target is {shown(target)}, which holds no answer to compare with.")
    return found


def references(data: Data) -> list[str]:
    return [as_text(each) for each in alternatives(target_of(data))]


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def unparsed(what: str) -> Score:
    return Score(passed=False, label=UNPARSED, reason=f"The output holds no {what}.")


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:79] + "…"


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UsageError(f"{name} is {shown(value)}. Give true or false.")
