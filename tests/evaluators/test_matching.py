import pytest

from evalray import EvaluationData
from evalray.evaluators import TrajectoryMatch
from tests.evaluators.samples import agent, call, session


def shares(actual, expected):
    data = EvaluationData(input="q", actual_trajectory=actual, expected_trajectory=expected)
    scores = [TrajectoryMatch(mode).score(data) for mode in ("exact", "in_order", "any_order")]
    assert all(score.passed == (score.value == 1) for score in scores)
    return tuple(score.value for score in scores)


@pytest.mark.parametrize(
    ("actual", "expected", "values"),
    [
        ("ab", "ab", (1, 1, 1)),
        ("abc", "ab", (2 / 3, 1, 1)),
        ("axb", "ab", (1 / 3, 1, 1)),
        ("ba", "ab", (0, 0.5, 1)),
        ("a", "aa", (0.5, 0.5, 0.5)),
        ("aa", "aa", (1, 1, 1)),
        ("", "a", (0, 0, 0)),
        ("a", "", (0, 1, 1)),
        ("", "", (1, 1, 1)),
    ],
)
def test_each_mode_gives_the_share_that_it_finds(actual, expected, values):
    assert shares(list(actual), list(expected)) == values


def test_arguments_count_where_they_are_expected_in_any_form_of_trajectory():
    traced = session([agent("q", "a"), call("get", {"n": 2}, "r", start=2), call("get", {"n": 1}, "r")])
    functions = [{"id": n, "function": {"name": "get", "arguments": f'{{"n": {n}}}'}} for n in "12"]
    listed = [{"name": "get", "input": {"n": n}} for n in (1, 2)]
    for actual in (traced, listed, [{"role": "assistant", "content": None, "tool_calls": functions}]):
        assert shares(actual, ["get", {"name": "get", "arguments": {"n": 1}}]) == (0.5, 0.5, 1)


@pytest.mark.parametrize(("actual", "expected"), [(None, ["a"]), (["a"], None), (["a"], [1])])
def test_a_missing_or_unreadable_trajectory_is_an_error(actual, expected):
    with pytest.raises(ValueError, match="trajectory"):
        shares(actual, expected)
