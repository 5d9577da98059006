"""The test endpoint stands in for real servers, so OpenAI's own package must accept it."""

import pytest

from tests.support.endpoint import Endpoint, in_turn, tool_call

openai = pytest.importorskip("openai")

ASK = {"model": "x", "messages": [{"role": "user", "content": "one two three"}]}


def test_the_openai_package_reads_plain_and_streamed_answers():
    answers = in_turn("plain", "in four small words", tool_call("add", {"a": 1}, id="c"))
    with Endpoint(answers) as server, openai.OpenAI(base_url=server.url, api_key="none") as client:
        assert client.chat.completions.create(**ASK).choices[0].message.content == "plain"
        streamed = []
        for _ in range(2):
            with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
                streamed.append(stream.get_final_completion())
    words, called = streamed
    assert words.choices[0].message.content == "in four small words"
    assert (words.usage.prompt_tokens, words.usage.completion_tokens) == (3, 4)
    [call] = called.choices[0].message.tool_calls
    assert (call.id, call.function.name, call.function.arguments) == ("c", "add", '{"a": 1}')
    assert called.choices[0].finish_reason == "tool_calls"
