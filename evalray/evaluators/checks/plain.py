"""The deterministic evaluators of Strands Evals. On the same data they give the same scores."""

from dataclasses import dataclass, field
from typing import Any

from evalray.core.score import Score
from evalray.core.trajectory import Session
from evalray.core.values import from_json, to_json
from evalray.evaluators.judges.conversation import of_named_agent
from evalray.evaluators.judges.rubric import check_text
from evalray.evaluators.listing import Check
from evalray.evaluators.skills import skill_loads
from evalray.evaluators.steps import HOW_TO_TRACE, steps_taken
from evalray.evaluators.targets import Data, check_flag, graded_output, is_stored_text, shown

_NO_TRAJECTORY = Score(passed=False, reason=f"The outcome has no trajectory. {HOW_TO_TRACE}")


def _compared(actual: Any, expected: Any) -> Score:
    passed = bool(actual == expected)
    if not (passed or isinstance(expected, str)):
        # An outcome has been through the store, where a tuple or a pydantic object becomes plain JSON.
        passed = actual == from_json(to_json(expected))
    return Score(passed=passed, reason=None if passed else mismatch(actual, expected))


def mismatch(actual: Any, expected: Any) -> str:
    return f"Got {shown(actual)}, not {shown(expected)}."


@dataclass(frozen=True)
class Equals(Check):
    """Passes when the output is `value`, or without one the target, to the last character."""

    value: Any = None
    version = "2"

    def score(self, data: Data) -> Score:
        return _compared(graded_output(data), data.expected_output if self.value is None else self.value)

    def _score_columns(self, outputs: Any, targets: Any) -> dict[str, Any] | None:
        from evalray.evaluators.checks import columns

        is_text = self.value is None or is_stored_text(self.value)
        return columns.equals(outputs, targets, self.value) if is_text else None


@dataclass(frozen=True)
class StartsWith(Check):
    """Passes when the output begins with `value`."""

    value: str
    case_sensitive: bool = True
    version = "2"

    def __post_init__(self) -> None:
        check_flag("case_sensitive", self.case_sensitive)

    def score(self, data: Data) -> Score:
        text, start = str(graded_output(data)), str(self.value)
        passed = text.startswith(start) if self.case_sensitive else text.lower().startswith(start.lower())
        return Score(passed=passed)

    def _score_columns(self, outputs: Any, targets: Any) -> dict[str, Any] | None:
        from evalray.evaluators.checks import columns

        is_text = is_stored_text(self.value)
        return columns.starts_with(outputs, self.value, self.case_sensitive) if is_text else None


@dataclass(frozen=True)
class ToolCalled(Check):
    """Passes when the trajectory, a Session or a list of names, calls or messages, calls the tool."""

    tool_name: str
    version = "2"

    def __post_init__(self) -> None:
        check_text("tool_name", self.tool_name)

    def score(self, data: Data) -> Score:
        if not isinstance(data.actual_trajectory, Session | list):
            return _NO_TRAJECTORY
        called = [step.name for step in steps_taken(of_named_agent(data))]
        return Score(passed=self.tool_name in called, reason=f"Called: {shown(called)}.")


@dataclass(frozen=True)
class SkillInvoked(Check):
    """Passes when the agent loaded the skill. Asking for it in vain is not enough."""

    skill_name: str
    version = "2"

    def __post_init__(self) -> None:
        check_text("skill_name", self.skill_name)

    def score(self, data: Data) -> Score:
        if data.actual_trajectory is None:
            return _NO_TRAJECTORY
        loads = skill_loads(of_named_agent(data).actual_trajectory)
        loaded = [skill.name for skill in loads if skill.loaded]
        return Score(passed=self.skill_name in loaded, reason=f"Loaded: {shown(loaded)}.")


@dataclass(frozen=True)
class StateEquals(Check):
    """Passes when the environment state called `name` is `value`, or without one as the case expects."""

    name: str = field()
    value: Any = None

    def score(self, data: Data) -> Score:
        actual = [each.state for each in data.actual_environment_state or () if each.name == self.name]
        if not actual:
            return Score(passed=False, reason=f"The outcome has no state called {shown(self.name)}.")
        if self.value is not None:
            return _compared(actual[0], self.value)
        for expected in data.expected_environment_state or ():
            if expected.name == self.name:
                return _compared(actual[0], expected.state)
        raise ValueError(
            f"The case expects no state called {shown(self.name)}. "
            "Add it to expected_environment_state, or give the evaluator a `value`."
        )
