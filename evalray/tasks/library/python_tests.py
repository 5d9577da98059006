"""Completing a Python function, as in HumanEval (Chen et al., 2021, arXiv:2107.03374)."""

import copy
import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from evalray.core.case import CaseContent
from evalray.core.errors import DatasetError
from evalray.core.evaluator import NamedEvaluator
from evalray.core.identity import stored_as
from evalray.core.loops import run_sync
from evalray.core.score import Score
from evalray.core.source import Source
from evalray.evaluators.judges.tasks import evidence_named
from evalray.evaluators.targets import Data, check_flag
from evalray.models.base import Ability
from evalray.models.options import given_settings
from evalray.sandbox.base import SandboxSpec
from evalray.sandbox.session import current_sandbox, open_sandbox
from evalray.tasks.library.assembly import Config, assemble, isolated, opening, seconds
from evalray.tasks.library.likelihood import raw_prompt, raw_task
from evalray.tasks.library.project import command_evidence
from evalray.tasks.library.python_source import Piece, continued_body, solution_pieces
from evalray.tasks.library.toolchains import script
from evalray.tasks.solvers.state import TaskState
from evalray.tasks.task import Task, task
from evalray.tasks.workspaces import case_workspace

_COMPLETE = (
    "Complete the Python function that the user begins. Reply with the whole function in one code block."
)
_VERSION = "2"
"""Of the way in which an answer is read and its test is run."""
_RAW_SETTINGS = {"stop": ["\nclass ", "\ndef ", "\nif ", "\nprint"], "max_tokens": 1024}
"""OpenAI's API takes four stop sequences at most, so `continued_body` cuts off what they let through."""
_CAN_FAIL = re.compile(r"assert|raise|exit|fail", re.IGNORECASE)
_CHECKS = re.compile(r"^\s*(assert|raise)\b", re.MULTILINE)
_CALLS_CHECK = re.compile(r"^[^#\n\"']*(?<!def )(?<![\w.])check\(", re.MULTILINE)


def _test_program(case: CaseContent[Any, Any]) -> str:
    metadata = case.metadata or {}
    test, entry_point = metadata.get("test"), metadata.get("entry_point")
    if not (isinstance(test, str) and test.strip() and isinstance(case.input, str)):
        raise DatasetError(
            'python_tests needs the start of a function as input, and its test in a field "test".'
        )
    if not (_CAN_FAIL.search(test) or _CHECKS.search(case.input)):
        raise DatasetError("The test asserts nothing, so any solution would pass. Add an assert to it.")
    if not re.search(r"^def check\(", test, re.MULTILINE) or _CALLS_CHECK.search(test):
        return test
    if not entry_point:
        raise DatasetError('Nothing calls the test\'s check(). Name the function in a field "entry_point".')
    return f"{test}\n\ncheck({entry_point})\n"


async def _run(
    case: CaseContent[Any, Any], answer: str, runner: str, timeout: float, raw: bool
) -> dict[str, Any]:
    entry_point, token = (case.metadata or {}).get("entry_point"), secrets.token_hex(16)
    job = {
        "solution": [Piece(case.input + answer)] if raw else solution_pieces(case.input, answer, entry_point),
        "test": _test_program(case),
        "token": token,
    }
    command = ["python3", "-B", "-c", runner]
    result = await current_sandbox().exec(command, input=json.dumps(job), timeout=timeout)
    _, finished, fault = result.stdout.partition(token)
    return command_evidence(result) | {
        "finished": bool(finished),
        "output": result.stderr[-2000:],
        "test_fault": fault,
        "version": _VERSION,
    }


@stored_as("RequireTest")
@dataclass(frozen=True)
class RequireTest:
    """Refuses a sample that cannot be scored before the model is paid for it."""

    async def __call__(self, state: TaskState) -> None:
        _test_program(state.case)


@stored_as("ContinueFunction")
@dataclass(frozen=True)
class ContinueFunction:
    ability: ClassVar[Ability] = "complete"
    strip_prompt: bool
    """Many tokenizers join a line break to the indentation after it. Alone, it ends the function."""

    async def __call__(self, state: TaskState) -> None:
        chosen = given_settings(state.model.options) | state.settings
        defaults = {name: value for name, value in _RAW_SETTINGS.items() if name not in chosen}
        whole = raw_prompt(state)
        prompt = whole.rstrip("\n") if self.strip_prompt else whole
        reply = await state.model.complete(prompt, **defaults, **state.settings)
        text = reply.text if prompt == whole else reply.text.removeprefix("\n")
        state.messages.append(reply.message)
        # Whoever chooses the stop sequences may want to keep helpers that follow the function.
        state.output = text if "stop" in chosen else continued_body(state.case.input, text)
        state.finish_reason = reply.finish_reason if state.output == text else "stop"


@stored_as("RunProgram")
@dataclass(frozen=True)
class RunProgram:
    timeout: float
    runner: str = script("run_program.py")
    raw: bool = False

    async def __call__(self, state: TaskState) -> None:
        state.evidence["program"] = await _run(state.case, state.output, self.runner, self.timeout, self.raw)


@stored_as("ProgramFinished")
@dataclass(frozen=True)
class ProgramFinished(NamedEvaluator):
    """Passes when the test program, and each test that it defines, ran to its end."""

    timeout_of_test: float = field(default=10, compare=False)
    sandbox: SandboxSpec | None = field(default=None, compare=False)
    """With the timeout, for an outcome that an earlier version tested. The task's fingerprint covers both."""
    raw: bool = field(default=False, compare=False)
    name: str | None = field(default="tests", kw_only=True)
    version = _VERSION
    score_bounds = (0, 1)

    def in_sandbox(self, sandbox: SandboxSpec) -> Self:
        placed = copy.copy(self)
        object.__setattr__(placed, "sandbox", sandbox)
        return placed

    def evaluate(self, data: Data) -> Score:
        found = evidence_named(data, "program")
        if found.get("version") != _VERSION:
            found = run_sync(self._test_again(data))
        if found["test_fault"]:
            raise DatasetError(found["test_fault"])
        if found["finished"]:
            return Score(passed=True)
        if found["timed_out"]:
            return Score(passed=False, label="timeout", reason="The test ran out of time.")
        if found["returncode"] == 0:
            return Score(passed=False, label="exited", reason="The program exited before the test's end.")
        last_line = found["output"].strip().rpartition("\n")[2]
        return Score(passed=False, label="failed", reason=last_line or f"Exit code {found['returncode']}.")

    async def _test_again(self, data: Data) -> dict[str, Any]:
        if self.sandbox is None:
            raise ValueError("An earlier version tested this answer. Resume the run to test it again.")
        async with open_sandbox(self.sandbox, await case_workspace(data.metadata or {})):
            return await _run(
                data, data.actual_output or "", RunProgram.runner, self.timeout_of_test, self.raw
            )


@task
def python_tests(dataset: Source, config: Config) -> Task:
    """Completes a function, which passes if the sample's test program runs to its end."""
    timeout, raw = seconds(config, "test_timeout", 10), config.get("raw", False)
    check_flag("raw", raw)
    scorer = ProgramFinished(timeout, raw=raw)
    testing = {
        "sandbox": isolated(config),
        "requires": ("python3",),
        "collect": [RunProgram(timeout, raw=raw)],
    }
    if raw:
        check_flag("strip_prompt", strip := config.get("strip_prompt", True))
        return raw_task(
            dataset, config, [RequireTest(), *opening(config), ContinueFunction(strip)], scorer, **testing
        )
    return assemble(dataset, config, [RequireTest(), *opening(config, _COMPLETE)], [scorer], 300, **testing)
