"""The scorers of the built-in tasks. They read only stored evidence, so a run can be scored again."""

from dataclasses import dataclass, field
from typing import Any

from evalray.core.evaluator import NamedEvaluator
from evalray.core.identity import stored_as
from evalray.core.score import Score
from evalray.evaluators.judges.tasks import evidence_named
from evalray.evaluators.targets import Data


def _issues(data: Data) -> dict[str, Any]:
    found: dict[str, Any] = evidence_named(data, "analyze")
    if found["returncode"] != 0 and not (found["errors"] or found["warnings"] or found["infos"]):
        raise RuntimeError(f"The analyzer failed without reporting an issue: {found['output'][-500:]}")
    return found


@stored_as("Analyze")
@dataclass(frozen=True)
class Analyze(NamedEvaluator):
    """Passes when the analyzer finds no error."""

    name: str | None = field(default="analyze", kw_only=True)
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        found = _issues(data)
        reason = "Errors: {errors}. Warnings: {warnings}. Infos: {infos}.".format_map(found)
        return Score(passed=not found["errors"], reason=reason)


@stored_as("PassedTests")
@dataclass(frozen=True)
class PassedTests(NamedEvaluator):
    """The share of the tests that pass. It is 0 if they did not run to their end."""

    name: str | None = field(default="tests", kw_only=True)
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        found = evidence_named(data, "tests")
        if found is None:
            return Score.not_applicable("The sample has no tests.")
        if not found["finished"]:
            why = "ran out of time" if found["timed_out"] else "stopped before their end"
            return Score(0.0, False, reason=f"The tests {why}. {found['output'][-500:]}".strip())
        passed, total = found["passed"], found["total"]
        if not total:
            return Score(0.0, False, reason="No test ran.")
        return Score(passed / total, passed == total, reason=f"{passed} of {total} passed.")


@stored_as("CodeComposite")
@dataclass(frozen=True)
class CodeComposite(NamedEvaluator):
    """Analyzer 0.3, tests 0.5 and structure 0.2. A part that does not apply leaves its weight to the rest."""

    markers: tuple[tuple[str, ...], ...] = ()
    """What the code should hold besides the sample's required_widgets: one text of each group."""
    name: str | None = field(default="code", kw_only=True)
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        code = evidence_named(data, "code")
        if not code.strip():
            return Score(0.0, False, reason="The answer holds no code.")
        parts = {
            "analyzer": (3, self._analyzer(data)),
            "tests": (5, PassedTests().evaluate(data).value),
            "structure": (2, self._structure(code, (data.metadata or {}).get("required_widgets") or ())),
        }
        values = {name: value for name, (_, value) in parts.items() if value is not None}
        total = sum(parts[name][0] * value for name, value in values.items())
        return Score(
            total / sum(parts[name][0] for name in values),
            passed=values["analyzer"] > 0 and values.get("tests", 1) == 1,
            reason=", ".join(f"{name} {value:.2g}" for name, value in values.items()),
            metadata=values,
        )

    def _analyzer(self, data: Data) -> float:
        found = _issues(data)
        weight = found["warnings"] + found["infos"] / 2
        return 0.0 if found["errors"] else 1.0 if weight == 0 else 0.7 if weight <= 3 else 0.3

    def _structure(self, code: str, required: Any) -> float | None:
        if isinstance(required, str):
            required = required.replace(",", " ").split()
        groups = [*self.markers, *((name,) for name in required)]
        if not groups:
            return None
        found = sum(any(text in code for text in group) for group in groups)
        # One of the markers may be missing.
        full = len(groups) - bool(self.markers)
        return 1.0 if found >= full else 0.7 if found >= len(required) else 0.3


@stored_as("UsedMcp")
@dataclass(frozen=True)
class UsedMcp(NamedEvaluator):
    """Passes when a tool of an MCP server was called, and so was each of `required`."""

    required: tuple[str, ...] = ()
    name: str | None = field(default="mcp_used", kw_only=True)
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        called = evidence_named(data, "mcp_calls")
        missing = [name for name in self.required if name not in called]
        reason = f"Called: {', '.join(called) or 'none'}."
        reason += f" Not called: {', '.join(missing)}." if missing else ""
        return Score(passed=bool(called) and not missing, reason=reason)


@dataclass(frozen=True)
class UsedSkill(NamedEvaluator):
    """Passes when the model called the `skill` tool."""

    name: str | None = field(default="skill_used", kw_only=True)
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        return Score(passed="skill" in (data.output_metadata or {}).get("tool_calls", ()))
