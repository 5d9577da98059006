"""A reply that the server broke off is never an answer, by any route."""

import asyncio

import pytest

from evalray import ModelError, get_model
from evalray.models.failures import Transient
from evalray.models.providers import strands_wire
from tests.support.endpoint import Response, in_turn

ERROR = {"message": "The engine died.", "code": 502}


def body(route, text, reason="stop", choice=None, **more):
    if route == "anthropic":
        return Response(200, {"content": [{"type": "text", "text": text}], "stop_reason": reason, **more})
    said = {"message": {"content": text}} if route == "chat" else {"text": text}
    return Response(200, {"choices": [{**said, "finish_reason": reason, **(choice or {})}], **more})


def ask(route, server):
    model = get_model("anthropic/m" if route == "anthropic" else "openai/m", base_url=server.url)
    return asyncio.run(model.complete("a") if route == "completions" else model.generate("a"))


@pytest.fixture(params=["chat", "completions", "anthropic"])
def route(request):
    return request.param


def test_a_broken_reply_is_asked_for_again(route, serve):
    broken = [body(route, "4", word) for word in ("ERROR", "insufficient_system_resource")]
    broken += [body(route, "4", error=ERROR), body(route, "4", error="The engine died.")]
    broken += [body(route, "4", choice={"error": ERROR})] * (route != "anthropic")
    whole = body(route, "42", error={"message": "", "code": 0})
    server = serve(in_turn(*(answer for each in broken for answer in (each, whole))))
    assert {ask(route, server).text for _ in broken} == {"42"}
    assert len(server.requests) == 2 * len(broken)


@pytest.mark.parametrize(
    ("how", "cause"),
    [({"reason": "abort"}, "lost 3 replies.*abort"), ({"error": ERROR}, "lost 3 replies.*engine died")],
)
def test_a_reply_that_always_breaks_is_an_error_that_names_the_cause(route, serve, how, cause):
    with pytest.raises(ModelError, match=cause):
        ask(route, serve(in_turn(body(route, "4", **how))))


@pytest.mark.parametrize("how", [{"reason": "abort"}, {"error": ERROR}, {"error": "The engine died."}])
def test_a_reply_that_was_broken_off_counts_as_a_call(route, serve, scope, how):
    ask(route, serve(in_turn(body(route, "4", **how), body(route, "42"))))
    assert scope.events == ["admit", "answered"] * 2


def test_every_word_for_the_token_limit_is_length(route, serve):
    words = ["length", "max_tokens", "MAX_TOKENS", "model_length", "max_output_tokens"]
    server = serve(in_turn(*(body(route, "4", word) for word in words)))
    assert {ask(route, server).finish_reason for _ in words} == {"length"}


def test_a_strands_model_that_passes_the_word_on_is_asked_again():
    with pytest.raises(Transient, match="abort"):
        strands_wire.read_reply([{"messageStop": {"stopReason": "abort"}}])
