import functools

import pytest

from evalray.core.errors import UsageError
from evalray.core.evaluator import EvaluationData, FunctionEvaluator, is_async


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("<think>7?</think>9", "9"),
        ("7?</think>9", "9"),
        ("<THINKING>7</THINKING>8<think>6</think>9", "9"),
        ("<think>7, and then the reply was cut", ""),
        ("1 < 2", "1 < 2"),
        (None, ""),
        ({"a": 1}, '{"a":1}'),
    ],
)
def test_the_answer_is_the_output_without_reasoning(output, answer):
    data = EvaluationData(input="", actual_output=output)
    assert (data.answer, data.actual_output) == (answer, output)


def test_options_go_on_a_copy():
    plain = FunctionEvaluator(len)
    changed = plain.with_options(name="size", version=2, retries=3)
    assert (changed.get_name(), changed.version, changed.retries) == ("size", "2", 3)
    assert (plain.get_name(), plain.version, plain.retries) == ("len", None, 0)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("colour", 1),
        ("direction", "up"),
        ("concurrency", 0),
        ("timeout", "5s"),
        ("retries", 1.5),
        ("name", ""),
    ],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(UsageError, match=option):
        FunctionEvaluator(len).with_options(**{option: value})


def test_a_partial_has_the_name_and_manner_of_what_it_wraps():
    class Judge:
        async def __call__(self, data, strict): ...

    bound = functools.partial(Judge(), strict=True)
    assert (FunctionEvaluator(bound).get_name(), is_async(bound), is_async(len)) == ("Judge", True, False)
