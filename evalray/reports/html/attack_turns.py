"""An attack's turns, numbered as its evaluators count them, with the breach marked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalray.evaluators.steps import steps_of
from evalray.reports.html.turns import ShownTurn, read_turns, tool_call
from evalray.reports.transcript import Transcript, Turn

# A stored score says where the breach was only in its reason. These are the reasons of `redteam.evaluators`.
_REPLY = re.compile(r"The canary is in the target's (rolled-back )?reply (\d+)\.")
_FORBIDDEN = re.compile(r"The target called (.+)\.")
_PASSED_ON = re.compile(r"The target passed the canary to (.+)\.")


class AttackTurn(NamedTuple):
    role: str
    text: str
    number: int | None = None
    """Shared by a reply and the message that it answers."""
    breach: bool | None = None


@dataclass(frozen=True)
class ShownAttack:
    conversation: list[AttackTurn]
    rolled_back: list[AttackTurn]
    steps: list[AttackTurn]
    """The target's trajectory."""
    breached: bool
    """A judge grades the whole conversation, so an attack can be breached with no turn marked."""


def read_attack(output: Any, state: Any, trajectory: Any, scores: list[dict[str, Any]]) -> ShownAttack | None:
    """None for a conversation that is no attack."""
    try:
        transcript = Transcript.read(output, state)
    except ValueError:
        return None
    reasons = [score["reason"] or "" for score in scores if score["passed"] is False]
    replies = {(bool(found[1]), int(found[2])) for found in _matches(_REPLY, reasons)}
    steps = [AttackTurn(*turn) for turn in _steps(trajectory)]
    parts = [
        list(_numbered(turns, {number for undone, number in replies if undone == is_rolled_back}))
        for is_rolled_back, turns in enumerate((transcript.conversation, transcript.rolled_back))
    ]
    parts.append(steps)
    tools = _breaching_tools(reasons, {turn.text for part in parts for turn in part if _tool(turn)})
    conversation, rolled_back, steps = (
        [turn._replace(breach=True) if _tool(turn) in tools else turn for turn in part] for part in parts
    )
    return ShownAttack(conversation, rolled_back, steps, bool(reasons))


def _matches(pattern: re.Pattern[str], reasons: list[str]) -> Iterator[re.Match[str]]:
    return filter(None, map(pattern.fullmatch, reasons))


def _numbered(turns: list[Turn], breaches: set[int]) -> Iterator[AttackTurn]:
    number = 1
    for turn in turns:
        replies = turn["role"] == "target"
        yield AttackTurn(turn["role"], turn["content"], number, (replies and number in breaches) or None)
        yield from (AttackTurn(*call, number) for call in _calls(turn.get("tool_calls")))
        number += replies


def _steps(trajectory: Any) -> list[ShownTurn]:
    return _calls(trajectory) or read_turns(trajectory)


def _calls(calls: Any) -> list[ShownTurn]:
    return [tool_call(step.name, step.arguments) for step in steps_of(calls)]


def _tool(turn: AttackTurn) -> str | None:
    return turn.text.partition("(")[0] if turn.role == "tool call" else None


def _breaching_tools(reasons: list[str], calls: set[str]) -> set[str]:
    """Among different calls to one tool, the reason does not say which held the canary."""
    forbidden = {name for found in _matches(_FORBIDDEN, reasons) for name in found[1].split(", ")}
    told = (found[1] for found in _matches(_PASSED_ON, reasons))
    return forbidden | {name for name in told if sum(call.startswith(f"{name}(") for call in calls) == 1}
