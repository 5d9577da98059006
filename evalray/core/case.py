"""What a task receives and what it gives back."""

import os
import random
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

# Its own generator, which a task's `random.seed` leaves alone.
_draws = random.Random()
os.register_at_fork(after_in_child=_draws.seed)


def _session_id() -> str:
    """A version 4 UUID. `uuid.uuid4` makes a system call for each, and costs more than the rest of a case."""
    bits = _draws.getrandbits(128)
    text = bits.to_bytes(16).hex()
    return f"{text[:8]}-{text[8:12]}-4{text[13:16]}-{'89ab'[bits >> 62 & 3]}{text[17:20]}-{text[20:]}"


class EnvironmentState(BaseModel):
    """A named piece of the world after a task has acted on it."""

    name: str
    state: Any


class CaseContent(BaseModel, Generic[InputT, OutputT]):
    """The fields that tasks and evaluators both see."""

    input: InputT
    name: str | None = None
    expected_output: OutputT | None = None
    expected_assertion: str | None = None
    expected_trajectory: list[Any] | None = None
    expected_interactions: list[dict[str, Any]] | None = None
    expected_environment_state: list[EnvironmentState] | None = None
    metadata: dict[str, Any] | None = None


class Case(CaseContent[InputT, OutputT], Generic[InputT, OutputT]):
    """One row of a dataset. Inside a run, `name` is the case's id."""

    model_config = ConfigDict(extra="forbid")

    session_id: str = Field(default_factory=_session_id)


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a task returns when it has more to report than its output."""

    output: Any = None
    trajectory: Any = None
    interactions: list[dict[str, Any]] | None = None
    environment_state: list[Any] | None = None
    metadata: dict[str, Any] | None = None
    input: Any = None
    """Stored in place of the case's input, when the task worked from another."""
    finish_reason: str | None = None
    """Why the task ended. By default, why its last model call did."""
