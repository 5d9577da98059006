"""What is particular to the Responses API. `test_conformance.py` has what it shares with the others."""

import json
from pathlib import Path

import pytest

from evalray import ModelError, UsageError, evaluate, get_model
from evalray.agents.loop import tool_loop
from evalray.core.loops import run_sync
from evalray.core.messages import Message
from evalray.models.providers import openai
from evalray.models.request import Request, as_messages
from tests.models import dialects
from tests.support.endpoint import Endpoint, failure, in_turn
from tests.support.runs import numbered

SAYS = dialects.Responses()
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
TOOLS = [{"name": "weather"}]
QUESTION = Message("user", "Weather?")
CALL = SAYS.CALL | {"arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "wet"}


@pytest.fixture
def notes(monkeypatch):
    said = []
    monkeypatch.setattr(openai, "note", said.append)
    return said


@pytest.fixture
def server(scope, monkeypatch):
    """It stands in for OpenAI's own address."""
    monkeypatch.setattr(openai, "_HAVE_BOTH", ("127.0.0.1",))
    monkeypatch.setattr(openai, "_refused", set())
    with Endpoint(lambda request: "ok") as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        yield endpoint
    assert all(SAYS.takes(each) for each in endpoint.requests if "input" in each)


def ask(prompt="a", **arguments):
    return get_model("openai/m").generate_sync(prompt, **arguments)


def test_the_check_of_requests_refuses_what_the_api_would():
    good = {"model": "m", "input": [{"role": "user", "content": [{"type": "input_text", "text": "a"}]}]}
    chat_part = {"input": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}
    assert SAYS.takes(good)
    assert not any(SAYS.takes(good | bad) for bad in ({"seed": 1}, chat_part, {"tools": [{"name": "a"}]}))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("openai/m", {}, "responses"),
        ("openai/m", {"base_url": "https://eu.api.openai.com/v1"}, "responses"),
        ("azure/m", {"base_url": "https://mine.cognitiveservices.azure.com"}, "responses"),
        ("azure/m", {"base_url": "https://mine.openai.azure.com/openai/v1/responses"}, "responses"),
        ("azure/m", {"base_url": "https://mine.openai.azure.com/openai/deployments/m?api-version=1"}, "chat"),
        ("openai/m", {"base_url": "http://localhost:8000/v1"}, "chat"),
        ("openai/m", {"api": "chat"}, "chat"),
        ("groq/m", {}, "chat"),
        ("groq/m", {"api": "responses"}, "responses"),
    ],
)
def test_the_address_chooses_the_api_unless_the_user_does(name, options, expected):
    request = Request(as_messages("a"), (), None, {})
    assert get_model(name, **options).protocol_for(request).name == expected


def test_only_an_api_that_the_user_chose_is_in_the_identity():
    released = {"name": "openai/m", "revision": None, "settings": {}}
    assert get_model("openai/m").identity() == released
    assert get_model("openai/m", api="responses").identity() == released | {"api": "responses"}
    with pytest.raises(UsageError, match="'chat' or 'responses'"):
        get_model("openai/m", api="response")


def test_settings_a_schema_and_a_document_take_the_apis_words(server):
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}
    ask(
        [Message("user", [{"type": "file", "file": file}])],
        tools=TOOLS,
        schema={"title": "A verdict", "type": "object"},
        temperature=0,
        max_tokens=99,
        reasoning_effort="low",
        tool_choice="weather",
        extra_body={"reasoning": {"summary": "auto"}, "verbosity": "low", "logprobs": True},
    )
    shape = {"type": "json_schema", "name": "A_verdict", "strict": False}
    expected = {
        "input": [{"role": "user", "content": [{"type": "input_file", **file}]}],
        "store": False,
        "temperature": 0,
        "max_output_tokens": 99,
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": shape | {"schema": {"title": "A verdict", "type": "object"}}, "verbosity": "low"},
        "tool_choice": {"type": "function", "name": "weather"},
        "include": ["message.output_text.logprobs", "reasoning.encrypted_content"],
    }
    assert {name: server.requests[0][name] for name in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"extra_body": {"seed": 0}}, "seed"),
        ({"extra_body": {"n": 2}}, "n"),
        ({"max_tokens": 1}, "max_tokens below 16"),
        ({"prompt": [{"role": "user", "content": "a", "name": "Ann"}]}, "the names of speakers"),
    ],
)
def test_what_responses_lacks_goes_by_chat_or_gets_a_warning(server, notes, arguments, words):
    arguments = {"prompt": "a", **arguments}
    ask(**arguments)
    assert not notes
    get_model("openai/m", api="responses").generate_sync(**arguments)
    assert server.targets == [CHAT, RESPONSES]
    assert f"no place for: {words}." in notes[0]
    assert server.requests[1].get("max_output_tokens", 16) == 16


def test_a_setting_that_responses_lacks_goes_by_chat_or_is_on_record_and_a_stop_still_holds(server):
    server.respond = in_turn("4", "4\nQuestion: 5")
    settings = {"stop": "\n", "seed": 0, "presence_penalty": 1}
    assert not ask(**settings).adjusted
    reply = get_model("openai/m", api="responses").generate_sync("a", **settings)
    assert (reply.text, set(reply.adjusted), server.targets) == ("4", set(settings), [CHAT, RESPONSES])
    assert settings.keys() <= server.requests[0].keys()


def test_settings_that_ask_for_nothing_do_not_choose_chat(server, notes):
    ask(stop=[], frequency_penalty=0, extra_body={"n": 1})
    assert (server.targets, notes) == ([RESPONSES], [])


@pytest.mark.parametrize(
    "refusal",
    [
        failure(404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        failure(400, "Function tools with reasoning_effort are not supported. Use /v1/responses."),
        failure(400, "The chatCompletion operation does not work with the specified model, m."),
    ],
)
def test_a_model_that_refuses_chat_gets_responses_from_then_on(server, refusal):
    server.respond = in_turn(refusal, "ok")
    assert [ask(tools=TOOLS, seed=1, reasoning_effort="high").adjusted for _ in range(2)] == [("seed",)] * 2
    assert server.targets == [CHAT, RESPONSES, RESPONSES]
    assert server.requests[2]["reasoning"] == {"effort": "high"}


def test_a_model_that_has_only_chat_still_answers_and_a_missing_one_stops_the_run(server, scope, notes):
    server.respond = in_turn(failure(400, "The model 'm' is not supported with the Responses API."), "ok")
    assert [ask().text, ask().text, *server.targets] == ["ok", "ok", RESPONSES, CHAT, CHAT]
    assert "asked through chat completions" in notes[0]
    server.respond = in_turn(failure(404, "No such model."))
    with pytest.raises(ModelError, match="does not serve this model"):
        get_model("openai/other").generate_sync("a")
    assert len(scope.stops) == 1


def test_an_api_that_the_user_chose_is_not_changed(server):
    server.respond = in_turn(failure(404, "This model is only supported in v1/responses."))
    with pytest.raises(ModelError, match="v1/responses"):
        get_model("openai/m", api="chat").generate_sync("a")
    assert server.targets == [CHAT]


def sent_back(server, *output, text=None):
    server.respond = in_turn(SAYS.response(*output), "ok")
    reply = ask([QUESTION], tools=TOOLS)
    results = [Message("tool", "wet", (), call.id) for call in reply.tool_calls]
    ask([QUESTION, Message("assistant", text or reply.text, reply.tool_calls), *results], tools=TOOLS)
    return server.requests[-1]["input"][1:]


def test_reasoning_and_commentary_go_back_in_their_order(server):
    second = CALL | {"id": "fc_2", "call_id": "c2"}
    output = [SAYS.THOUGHT, SAYS.message("Looking.", phase="commentary"), CALL, second]
    assert sent_back(server, *output) == [*output, RESULT, RESULT | {"call_id": "c2"}]
    rewritten = {"role": "assistant", "content": "Other."}
    assert sent_back(server, *output[:3], text="Other.") == [rewritten, SAYS.THOUGHT, CALL, RESULT]


def test_the_tool_loop_sends_back_the_reasoning_of_every_turn(server, scope):
    def weather() -> str:
        """Today's weather."""
        return "wet"

    later = [SAYS.THOUGHT | {"id": "rs_2"}, CALL | {"id": "fc_2", "call_id": "c2"}]
    server.respond = in_turn(SAYS.response(SAYS.THOUGHT, CALL), SAYS.response(*later), "Rain.")
    run_sync(tool_loop(get_model("openai/m"), [QUESTION], [weather]), scope.loop)
    assert server.requests[2]["input"][1:] == [SAYS.THOUGHT, CALL, RESULT, *later, RESULT | {"call_id": "c2"}]


def test_no_id_goes_back_that_the_server_would_have_to_look_up(server):
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    assert sent_back(server, bare, CALL) == [{key: CALL[key] for key in CALL if key != "id"}, RESULT]


def test_the_answer_leaves_out_commentary_and_has_the_summary_and_log_probabilities(server):
    summary = [{"type": "summary_text", "text": each} for each in ("First.", "Second.")]
    token = {"token": "4", "bytes": [52], "logprob": -0.5, "top_logprobs": []}
    final = {"type": "output_text", "text": "4", "annotations": [], "logprobs": [token]}
    said = [SAYS.message("Maybe 5.", phase="commentary"), SAYS.message(final, phase="final_answer")]
    server.respond = in_turn(SAYS.response(SAYS.THOUGHT | {"summary": summary}, *said))
    reply = ask()
    assert (reply.text, reply.reasoning, reply.details.logprobs) == ("4", "First.\n\nSecond.", [token])


def test_an_incomplete_response_says_why_and_has_no_half_written_call(server):
    half = SAYS.CALL | {"arguments": "", "status": "incomplete"}
    cut = SAYS.response(half, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    server.respond = in_turn(cut, SAYS.cut_off("So", "content_filter"))
    first, second = ask(), ask()
    assert (first.tool_calls, first.finish_reason, second.finish_reason) == ((), "length", "content_filter")


def failed(code):
    return SAYS.response(SAYS.message("Half"), status="failed", error={"code": code, "message": "It failed."})


def test_a_response_that_failed_or_never_ended_is_no_answer(server, scope):
    unended = [SAYS.response(SAYS.message("Half"), status=each) for each in ("cancelled", "in_progress")]
    server.respond = in_turn(failed("server_error"), failed("rate_limit_exceeded"), "one", *unended, "two")
    assert (ask().text, ask().text, scope.events.count("throttled")) == ("one", "two", 1)


@pytest.mark.parametrize(("code", "kind"), [("invalid_prompt", "filtered"), ("image_too_large", None)])
def test_a_response_that_failed_for_its_input_is_not_asked_for_again(server, code, kind):
    server.respond = in_turn(failed(code))
    with pytest.raises(ModelError, match="It failed") as raised:
        ask()
    assert (getattr(raised.value.objection, "kind", None), len(server.requests)) == (kind, 1)


def test_a_background_response_is_refused_before_it_is_paid_for(server):
    with pytest.raises(ModelError, match="background"):
        ask(extra_body={"background": True})
    assert not server.requests


@pytest.mark.parametrize(("version", "cases", "is_mixed"), [(1, 3, True), (1, 2, False), (2, 3, False)])
def test_a_run_that_began_before_responses_says_that_it_goes_on_there(
    serve, monkeypatch, capsys, version, cases, is_mixed
):
    server = serve(lambda request: "ok")
    evaluate("generate", numbered(2), models="openai/m", out="run", engine="inline")
    record = Path("run/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": version}))
    monkeypatch.setattr(openai, "_HAVE_BOTH", ("127.0.0.1",))

    evaluate("generate", numbered(cases), models="openai/m", out="run", engine="inline")

    assert ["input" in each for each in server.requests] == [False, False, True][:cases]
    assert ("came from chat completions" in capsys.readouterr().err) == is_mixed
