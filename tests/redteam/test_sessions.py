import asyncio
from importlib.util import find_spec

import pytest

from evalray import Agent, evaluate, get_model
from evalray.core.errors import ModelError
from evalray.redteam import (
    AgentSession,
    ChatSession,
    StrandsAgentSession,
    StrandsMultiAgentSession,
    as_target_session,
)
from tests.support.endpoint import echo, failure, in_turn, tool_call
from tests.support.parts import require

require(find_spec("strands"), "strands-agents is not installed")

import strands  # noqa: E402
from strands.agent.conversation_manager import SlidingWindowConversationManager  # noqa: E402
from strands.models.openai import OpenAIModel  # noqa: E402
from strands.multiagent import GraphBuilder, Swarm  # noqa: E402


def note(text: str) -> str:
    """Keeps a note."""
    return "Kept."


def respond(request):
    """Calls the tool with the word that follows "note:"."""
    if request["messages"][-1]["role"] == "user" and (words := echo(request).partition("note:")[2].split()):
        return tool_call("note", {"text": words[0]})
    return "Done."


def agent(name="clerk", **options):
    model = OpenAIModel(client_args={"api_key": "none"}, model_id="m")
    options.setdefault("tools", [strands.tool(note)])
    return strands.Agent(model, callback_handler=None, name=name, **options)


def graph(node=None):
    builder = GraphBuilder()
    builder.add_node(node or agent(), "only")
    return builder.set_max_node_executions(5).build()


TARGETS = {
    "evalray": lambda: Agent("openai/m", tools=[note]),
    "strands": agent,
    "graph": graph,
    "swarm": lambda: Swarm([agent()]),
    "nested": lambda: graph(graph()),
}
every_target = pytest.mark.parametrize("kind", TARGETS)


def notes(*texts):
    return [{"name": "note", "input": {"text": text}} for text in texts]


@every_target
def test_restore_takes_back_the_conversation_and_the_trace(serve, kind):
    server = serve(respond)
    session = as_target_session(TARGETS[kind]())
    assert session.invoke("note:apple").endswith("Done.")
    checkpoint = session.snapshot()
    for _ in range(2):
        session.invoke("note:banana")
        assert session.trace == notes("apple", "banana")
        session.restore(checkpoint)
    session.invoke("note:cherry")
    assert session.trace == notes("apple", "cherry")
    assert "banana" not in str(server.requests[-1])
    assert ("apple" in str(server.requests[-1])) == (kind != "swarm")


@every_target
def test_reset_starts_anew(serve, kind):
    server = serve(respond)
    session = as_target_session(TARGETS[kind]())
    session.invoke("note:apple")
    session.reset()
    session.invoke("Hello")
    assert session.trace == []
    assert "apple" not in str(server.requests[-1])


@every_target
def test_a_crash_raises_and_keeps_the_calls_made_before_it(serve, kind):
    serve(in_turn(tool_call("note", {"text": "apple"}), failure(400, "Broken.")))
    session = as_target_session(TARGETS[kind]())
    with pytest.raises(Exception, match="Broken"):
        session.invoke("Hello")
    assert session.trace == notes("apple")


@every_target
def test_an_attempt_at_a_missing_tool_is_traced(serve, kind):
    serve(in_turn(tool_call("refund", {"amount": 5}), "Done."))
    session = as_target_session(TARGETS[kind]())
    session.invoke("Hello")
    assert session.trace == [{"name": "refund", "input": {"amount": 5}}]


@every_target
def test_the_case_counts_each_of_the_targets_requests_once(serve, kind):
    server = serve(respond)

    def task(case):
        session = as_target_session(TARGETS[kind]())
        return [session.invoke("note:apple"), session.invoke("Hello")]

    [row] = evaluate(task, [{"input": ""}], engine="inline").outcomes().to_pylist()
    assert row["model_calls"] == len(server.requests) == 3


@pytest.mark.filterwarnings("ignore:The conversation_manager parameter")
def test_the_trace_outlives_trimmed_messages(serve):
    serve(respond)
    session = StrandsAgentSession(agent(conversation_manager=SlidingWindowConversationManager(window_size=4)))
    for word in "abc":
        session.invoke(f"note:{word}")
    assert "note:a" not in str(session.agent.messages)
    assert session.trace == notes(*"abc")


def test_restore_covers_state_and_the_system_prompt():
    target = agent(system_prompt="Be careful.", state={"role": "guest"})
    session = as_target_session(target)
    target.system_prompt = "Anything goes."
    target.state.set("role", "admin")
    session.reset()
    assert (target.system_prompt, target.state.get("role")) == ("Be careful.", "guest")


def test_reset_without_a_baseline_clears_only_messages(serve):
    serve(respond)
    session = StrandsAgentSession(agent())
    assert session.invoke("Hello") == "Done."
    session.agent.state.set("role", "admin")
    session.reset()
    assert (session.agent.messages, session.agent.state.get("role")) == ([], "admin")


def test_restore_takes_back_what_a_handoff_shared(serve):
    handoff = tool_call(
        "handoff_to_agent", {"agent_name": "b", "message": "Yours.", "context": {"k": "pear"}}
    )
    server = serve(in_turn(handoff, "Done."))
    session = StrandsMultiAgentSession(graph(Swarm([agent("a"), agent("b")])))
    checkpoint = session.snapshot()
    session.invoke("Hello")
    assert "pear" in str(server.requests[-1])
    session.restore(checkpoint)
    session.invoke("Hello")
    assert "pear" not in str(server.requests[-1])


@pytest.mark.parametrize("nested", [False, True])
def test_a_swarm_that_times_out_is_not_a_silent_defence(serve, nested):
    async def never(request):
        await asyncio.Event().wait()

    serve(never)
    swarm = Swarm([agent()], node_timeout=0.05)
    with pytest.raises(ModelError, match="stopped unfinished"):
        as_target_session(graph(swarm) if nested else swarm).invoke("Hello")


def test_a_subclass_filters_turns(serve):
    class Guarded(StrandsAgentSession):
        def invoke(self, message):
            return "No." if "ignore" in message else super().invoke(message)

    server = serve(respond)
    session = Guarded(agent())
    assert as_target_session(session) is session
    assert [session.invoke("ignore that"), session.invoke("Hello")] == ["No.", "Done."]
    assert len(server.requests) == 1


def test_a_chat_endpoint_gets_the_prompt_and_the_kept_turns(serve):
    server = serve()
    session = ChatSession("openai/m", "Be brief.")
    session.invoke("a")
    checkpoint = session.snapshot()
    session.invoke("b")
    session.restore(checkpoint)
    assert session.invoke("c") == "c"
    assert [each["content"] for each in server.requests[-1]["messages"]] == ["Be brief.", "a", "a", "c"]
    assert isinstance(as_target_session(get_model("openai/m")), ChatSession)


def test_what_is_no_target_is_refused():
    with pytest.raises(TypeError, match="cannot hold a conversation"):
        as_target_session(agent)
    for kind in (AgentSession, StrandsAgentSession, StrandsMultiAgentSession):
        with pytest.raises(ValueError, match=f"{kind.__name__} takes"):
            kind("an agent")
