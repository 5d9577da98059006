from importlib.util import find_spec

import pytest

from evalray import evaluate
from evalray.agents.protocol import invoke_agent, invoke_agent_sync, is_agent
from tests.support.endpoint import failure, in_turn, tool_call, truncated
from tests.support.parts import require

require(find_spec("strands"), "strands-agents is not installed")

import strands  # noqa: E402
from strands.models.openai import OpenAIModel  # noqa: E402
from strands.multiagent import GraphBuilder, Swarm  # noqa: E402

USAGE = {"usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}}
ANSWER = {"content": "Noon."} | USAGE
COLUMNS = ("status", "output", "finish_reason", "model_calls", "input_tokens", "output_tokens")


@strands.tool
def clock() -> str:
    """The time."""
    return "12:00"


def agent(name="a"):
    model = OpenAIModel(client_args={"api_key": "none"}, model_id="m")
    return strands.Agent(model, tools=[clock], callback_handler=None, name=name)


def outcome(task):
    [row] = evaluate(task, [{"input": "Time?"}], engine="inline").outcomes().to_pylist()
    return tuple(row[name] for name in COLUMNS)


def called(case):
    return invoke_agent_sync(agent(), case.input)


async def awaited(case):
    return await invoke_agent(agent(), case.input)


@pytest.mark.parametrize("task", [called, awaited])
def test_the_case_has_the_agent_s_text_tokens_and_stop_reason(serve, task):
    serve(in_turn(tool_call("clock") | USAGE, ANSWER))
    assert outcome(task) == ("ok", "Noon.\n", "stop", 2, 20, 6)


def test_an_agent_s_earlier_calls_are_not_counted_again(serve):
    serve(in_turn(ANSWER))

    def twice(case):
        same = agent()
        return invoke_agent_sync(same, "One.") + invoke_agent_sync(same, "Two.")

    assert outcome(twice) == ("ok", "Noon.\nNoon.\n", "stop", 2, 20, 6)


def test_an_agent_that_raises_still_has_its_tokens_counted(serve):
    serve(in_turn(tool_call("clock") | USAGE, truncated("No") | USAGE))
    assert outcome(called) == ("error", None, None, 2, 20, 6)


def test_a_graph_is_an_agent(serve):
    serve(in_turn(ANSWER))

    def task(case):
        builder = GraphBuilder()
        builder.add_edge(builder.add_node(agent("a"), "a"), builder.add_node(agent("b"), "b"))
        graph = builder.set_max_node_executions(2).build()
        return is_agent(graph) and invoke_agent_sync(graph, case.input)

    assert outcome(task) == ("ok", "a: Noon.\nb: Noon.", "stop", 2, 20, 6)


def test_a_swarm_s_failure_is_raised_and_not_given_as_its_answer(serve):
    serve(in_turn(failure(400, "Malformed.")))
    with pytest.raises(Exception, match="Malformed"):
        invoke_agent_sync(Swarm([agent()]), "Time?")
