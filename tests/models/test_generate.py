import asyncio

import pytest

from evalray import Case, Outcome, get_model
from evalray.tasks.generate import generate, needs_model
from tests.support.endpoint import Endpoint, echo, in_turn, tool_call, truncated

CONVERSATION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]


def run(scope, value, respond=echo):
    with Endpoint(respond) as server:
        scope.model = get_model("openai/x", base_url=server.url)
        return asyncio.run(generate(Case(input=value))), server.requests[0]["messages"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("007", "007"),
        ({"q": "né"}, '{"q":"né"}'),
        ([{"role": "admin"}], '[{"role":"admin"}]'),
        ([], "[]"),
        (7, "7"),
        (None, "null"),
    ],
)
def test_an_input_goes_as_one_user_message(scope, value, text):
    assert run(scope, value) == (Outcome(text, finish_reason="stop"), [{"role": "user", "content": text}])


def test_a_list_of_messages_goes_as_a_conversation(scope):
    assert run(scope, CONVERSATION)[1] == CONVERSATION


def test_truncation_refusal_and_tool_calls_show_in_the_outcome(scope):
    answers = [truncated(), {"content": None, "refusal": "No."}, tool_call("add", {"a": 1}, id="c")]
    cut, refused, called = (run(scope, "a", in_turn(answer))[0] for answer in answers)
    assert cut == Outcome("", finish_reason="length")
    assert (refused.output, refused.metadata) == ("No.", {"refused": True})
    assert called.metadata["tool_calls"] == [
        {"id": "c", "name": "add", "arguments": {"a": 1}, "unparsed": None}
    ]


def test_only_a_marked_task_needs_a_model():
    assert needs_model(generate)
    assert not needs_model(lambda case: "a")
    assert not needs_model(None)
