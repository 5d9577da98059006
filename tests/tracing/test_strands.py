import pytest
from opentelemetry import trace

from evalray.core.trajectory import AgentInvocationSpan, InferenceSpan, ToolExecutionSpan
from evalray.tracing.collector import collect
from evalray.tracing.mapping import to_session
from tests.support.traced import SYSTEM_PROMPT, look_up_then_answer, strands_agent

LATEST = "gen_ai_latest_experimental"
each_mode = pytest.mark.parametrize("mode", ["", LATEST, f"{LATEST},gen_ai_span_attributes_only"])


@pytest.fixture
def spans_of(serve, monkeypatch):
    serve(look_up_then_answer)

    def converse(mode, *prompts):
        monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", mode)
        # Strands reads the mode once, when it makes its tracer.
        monkeypatch.setattr("strands.telemetry.tracer._tracer_instance", None)
        with collect() as bucket:
            agent = strands_agent()
            for prompt in prompts:
                agent(prompt)
        return bucket.spans()

    return converse


@each_mode
def test_each_turn_of_an_agent_is_a_trace(spans_of, mode):
    session = to_session(spans_of(mode, "red", "blue"), "s")
    assert len(session.traces) == 2
    for turn, key in zip(session.traces, ["red", "blue"], strict=True):
        (agent,), (tool,) = turn.spans_of(AgentInvocationSpan), turn.spans_of(ToolExecutionSpan)
        assert (agent.user_prompt, agent.agent_response) == (key, f"Found: value of {key}\n")
        assert (agent.system_prompt, agent.available_tools[0].name) == (SYSTEM_PROMPT, "look_up")
        assert (tool.tool_call.name, tool.tool_call.arguments) == ("look_up", {"key": key})
        assert (tool.tool_result.content, tool.tool_result.error) == (f"value of {key}", None)
        assert tool.agent_span_id == tool.span_info.parent_span_id == agent.span_info.span_id
    last = session.traces[0].spans_of(InferenceSpan)[-1]
    assert [(message.role, message.content[0].content_type) for message in last.messages] == [
        ("user", "text"),
        ("assistant", "tool_use"),
        ("user", "tool_result"),
        ("assistant", "text"),
    ]


@each_mode
def test_a_tool_that_raises_has_an_error(spans_of, mode):
    (tool,) = to_session(spans_of(mode, "missing"), "s").spans_of(ToolExecutionSpan)
    assert "no such key" in tool.tool_result.error
    assert "no such key" in tool.tool_result.content


@pytest.mark.parametrize("mode", ["", LATEST])
def test_the_session_equals_that_of_strands_evals(spans_of, mode):
    mappers = pytest.importorskip("strands_evals.mappers")
    spans = spans_of(mode, "red", "blue")
    theirs = mappers.StrandsInMemorySessionMapper().map_to_session(spans, "s")
    # They round times through a float.
    times = {"traces": {"__all__": {"spans": {"__all__": {"span_info": {"start_time", "end_time"}}}}}}
    assert to_session(spans, "s").model_dump(mode="json", exclude=times) == theirs.model_dump(
        mode="json", exclude=times
    )


def test_modes_may_be_mixed_in_one_trace(spans_of):
    with collect() as bucket, trace.get_tracer("test").start_as_current_span("both"):
        spans_of("", "red")
        spans_of(LATEST, "blue")
    (turns,) = to_session(bucket.spans(), "s").traces
    assert [agent.user_prompt for agent in turns.spans_of(AgentInvocationSpan)] == ["red", "blue"]


def test_tool_definitions_are_read_where_strands_gives_them(spans_of):
    (agent,) = to_session(spans_of("gen_ai_tool_definitions", "red"), "s").spans_of(AgentInvocationSpan)
    (tool,) = agent.available_tools
    assert (tool.description, tool.parameters["required"]) == ("Gives the value of a key.", ["key"])
