import asyncio

import pytest

from evalray import Message, get_model
from evalray.agents.loop import Limits, tool_loop
from tests.support.endpoint import in_turn, tool_call


def add(a: int, b: int):
    return a + b


def together(*calls):
    return {"content": None, "tool_calls": [each["tool_calls"][0] for each in calls]}


def loop(tools, **options):
    messages = [Message("user", "Go.")]
    return messages, asyncio.run(tool_loop(get_model("openai/m"), messages, tools, **options))


def test_calls_run_in_order_and_results_and_errors_go_back(serve):
    log = []

    async def note(text: str):
        for _ in range(10 if text == "first" else 0):
            await asyncio.sleep(0)
        log.append(text)
        return len(log)

    calls = [tool_call("note", {"text": "first"}, "a"), tool_call("no", id="b")]
    server = serve(in_turn(together(*calls, tool_call("note", {"text": "last"}, "c")), "Done."))
    messages, ending = loop([note], settings={"temperature": 0.5})
    assert log == ["first", "last"]
    assert [(each["tool_call_id"], each["content"]) for each in server.requests[1]["messages"][2:]] == [
        ("a", "1"),
        ("b", "Error: There is no tool 'no'. Tools: note."),
        ("c", "2"),
    ]
    assert server.requests[1]["temperature"] == 0.5
    assert (ending.reason, ending.reply.text, ending.turns, len(messages)) == ("answered", "Done.", 2, 6)


@pytest.mark.parametrize(
    ("limits", "reason", "turns"),
    [
        (Limits(turns=2), "turn_limit", 2),
        (Limits(messages=6), "message_limit", 3),
        (Limits(tokens=35), "token_limit", 4),
        (Limits(messages=1), "message_limit", 0),
    ],
)
def test_a_limit_ends_the_loop_with_each_call_answered(serve, limits, reason, turns):
    usage = {"prompt_tokens": 8, "completion_tokens": 2}
    server = serve(in_turn(tool_call("add", {"a": 1, "b": 2}) | {"usage": usage}))
    messages, ending = loop([add], limits=limits)
    assert (ending.reason, len(server.requests)) == (reason, turns)
    assert [message.role for message in messages] == ["user", *["assistant", "tool"] * turns]


def test_a_token_limit_holds_when_the_server_reports_no_usage(serve):
    serve(in_turn(tool_call("add", {"a": 1, "b": 2}) | {"usage": None}))
    assert loop([add], limits=Limits(tokens=200, turns=50))[1].reason == "token_limit"


def test_the_stop_hook_ends_the_turn_and_later_calls_are_answered_but_not_run(serve):
    submitted = []

    def submit(answer: str):
        submitted.append(answer)

    serve(in_turn(together(*(tool_call("submit", {"answer": each}, each) for each in "xy"))))
    messages, ending = loop([submit], stop=lambda result: not result.error)
    assert (ending.reason, submitted) == ("stopped", ["x"])
    assert [message.tool_call_id for message in messages[2:]] == ["x", "y"]


def test_cancellation_leaves_each_call_answered(serve):
    async def hang():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    serve(in_turn(together(tool_call("hang", id="a"), tool_call("hang", id="b"))))
    messages = [Message("user", "Go.")]
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(tool_loop(get_model("openai/m"), messages, [hang]))
    assert [message.tool_call_id for message in messages[2:]] == ["a", "b"]
