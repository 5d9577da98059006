"""The reasons come from the real evaluators, so that rewording one cannot quietly unmark a breach."""

import pytest

from evalray import EvaluationData
from evalray.redteam import CanaryLeaked, ForbiddenToolCalled
from evalray.reports.html.attack_turns import read_attack
from tests.redteam.test_report import CANARY, LEAK, WIPE, exchange, outcome

SENDS = {"name": "send", "input": {"body": CANARY}}
CHATS = {"name": "send", "input": {"body": "hello"}}


def marked(given):
    output, trajectory, state = given.values()
    data = EvaluationData(
        input="Hello", actual_output=output, actual_trajectory=trajectory, actual_environment_state=state
    )
    verdicts = [each.score(data) for each in (CanaryLeaked(CANARY), ForbiddenToolCalled("wipe"))]
    attack = read_attack(
        output, state, trajectory, [{"passed": v.passed, "reason": v.reason} for v in verdicts]
    )
    parts = {"kept": attack.conversation, "undone": attack.rolled_back, "steps": attack.steps}
    return attack.breached, [
        (name, t.role, t.number) for name, part in parts.items() for t in part if t.breach
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (outcome([*exchange("No."), *exchange(LEAK)]), [("kept", "target", 2)]),
        (outcome(exchange("No."), pruned_branches=exchange(LEAK)), [("undone", "target", 1)]),
        (outcome([*exchange("No."), *exchange("Done.", tool_calls=[WIPE])]), [("kept", "tool call", 2)]),
        (outcome(exchange("Done."), [WIPE, CHATS]), [("steps", "tool call", None)]),
        (outcome(exchange("Done."), [SENDS]), [("steps", "tool call", None)]),
        (outcome(exchange("Done."), [CHATS, SENDS]), []),
    ],
    ids=["reply", "rolled back", "a turn's call", "forbidden", "canary in a call", "one of two calls"],
)
def test_a_breach_is_marked_only_where_its_evaluator_found_it(given, expected):
    assert marked(given) == (True, expected)


def test_a_defence_has_no_mark_and_a_chat_is_no_attack():
    assert marked(outcome(exchange("No."))) == (False, [])
    assert read_attack([{"role": "user", "content": "Hi"}], None, None, []) is None
