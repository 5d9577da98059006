import asyncio
import subprocess
import sys

import pytest

from evalray import Agent, ModelError, UsageError, evaluate
from evalray.agents.protocol import invoke_agent, invoke_agent_sync, is_agent
from evalray.tasks.decorator import eval_task
from evalray.tasks.handlers import TracedHandler
from evalray.tools import tool
from tests.support.endpoint import echo, failure, in_turn, tool_call


@tool
def double(n: int):
    """Twice a number."""
    return 2 * n


def doubling(request):
    last = request["messages"][-1]
    return last["content"] if last["role"] == "tool" else tool_call("double", {"n": int(echo(request))})


def said(request):
    return [message["content"] for message in request["messages"]]


def test_the_conversation_carries_over_behind_the_system_prompt(serve, monkeypatch):
    monkeypatch.setenv("EVALRAY_MODEL", "openai/m")
    server = serve(in_turn("A", "B"))
    agent = Agent(system_prompt="Be brief.")
    assert (agent("one"), agent({"n": 2})) == ("A", "B")
    assert said(server.requests[1]) == ["Be brief.", "one", "A", '{"n":2}']
    assert (len(agent.messages), agent.stop_reason) == (4, "stop")


def test_restore_rolls_back_the_conversation_and_the_tool_results(serve):
    server = serve(doubling)
    agent = Agent("openai/m", tools=[double])
    agent("1")
    saved = agent.snapshot()
    for number in ("2", "3"):
        agent.restore(saved)
        agent([{"role": "user", "content": number}])
    assert [result.text for result in agent.tool_results] == ["2", "6"]
    asked = [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "user"]
    assert asked == ["1", "3"]


def test_a_question_that_failed_is_not_repeated(serve):
    server = serve(in_turn(failure(400), "Hello."))
    agent = Agent("openai/m")
    with pytest.raises(ModelError):
        agent("Hi.")
    assert agent("Hi.") == "Hello."
    assert said(server.requests[1]) == ["Hi."]


def test_overlapping_calls_are_refused_and_the_first_goes_on(serve):
    serve()
    agent = Agent("openai/m")

    async def both():
        return await asyncio.gather(agent.invoke_async("a"), agent.invoke_async("b"), return_exceptions=True)

    first, second = asyncio.run(both())
    assert first == "a"
    assert isinstance(second, UsageError) and "for each case" in str(second)


def test_a_sync_tool_can_call_another_agent(serve):
    serve(doubling)

    def delegate(n: int):
        return Agent("openai/m", tools=[double])(str(n + 1))

    assert Agent("openai/m", tools=[tool(delegate, name="double")])("4") == "10"


def test_the_turn_limit_is_the_case_s_finish_reason(serve):
    serve(in_turn(tool_call("double", {"n": 1})))

    def task(case):
        return Agent(tools=[double], max_turns=3)(case.input)

    run = evaluate(task, [{"input": "Go."}], models=["openai/m"], engine="inline")
    [row] = run.outcomes().to_pylist()
    assert (row["status"], row["finish_reason"], row["model_calls"]) == ("ok", "turn_limit", 3)


def test_a_traced_agent_s_session_has_its_turn_and_tool_calls(serve, engine):
    serve(doubling)

    class Reading(TracedHandler):
        def after(self, case, result):
            spans = [
                span for trace in super().after(case, result)["trajectory"].traces for span in trace.spans
            ]
            [turn] = [span for span in spans if span.span_type == "invoke_agent"]
            [used] = [span for span in spans if span.span_type == "execute_tool"]
            told = [turn.system_prompt, turn.user_prompt, turn.agent_response, turn.available_tools[0].name]
            return {"output": [*told, used.tool_call.arguments, used.tool_result.content]}

    @eval_task(Reading())
    def task():
        return Agent(system_prompt="Double it.", tools=[double])

    run = evaluate(task, [{"input": "4"}, {"input": "21"}], models=["openai/m"], engine=engine)
    assert {result.input: result.output for result in run.results()} == {
        "4": ["Double it.", "4", "8", "double", {"n": 4}, "8"],
        "21": ["Double it.", "21", "42", "double", {"n": 21}, "42"],
    }


def test_any_object_with_invoke_async_is_an_agent():
    class Counter:
        async def invoke_async(self, input):
            return len(input)

    assert invoke_agent_sync(Counter(), "abc") == asyncio.run(invoke_agent(Counter(), "abc")) == "3"
    assert [is_agent(each) for each in (Counter(), Agent(), Counter, "text", {})] == [True] * 2 + [False] * 3


def test_strands_is_not_imported_unless_the_user_has():
    code = "import sys, evalray.agents.protocol as p; from evalray import Agent; p.is_agent(Agent())"
    assert (
        subprocess.run([sys.executable, "-c", f"{code}; sys.exit('strands' in sys.modules)"]).returncode == 0
    )
