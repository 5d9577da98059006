import re
from decimal import Decimal

import numpy as np
import pytest

from evalray.core.score import EvaluationOutput, Score, as_score


@pytest.mark.parametrize(
    ("verdict", "score"),
    [
        (True, Score(passed=True)),
        (np.bool_(False), Score(passed=False)),
        (1, Score(value=1.0)),
        (np.float32(0.5), Score(value=0.5)),
        (Decimal("0.25"), Score(value=0.25)),
        ("polite", Score(label="polite")),
        (Score(np.int64(2), np.bool_(True)), Score(2.0, True)),
        (Score.not_applicable("no tools"), Score(reason="no tools", applicable=False)),
    ],
)
def test_a_verdict_becomes_a_score_of_plain_types(verdict, score):
    assert repr(as_score(verdict)) == repr(score)


@pytest.mark.parametrize(
    ("verdict", "message"),
    [
        (None, "returned a NoneType"),
        ({"score": 1}, "returned a dict"),
        (float("nan"), "not a finite number"),
        (Score(value=float("inf")), "not a finite number"),
        (Score(reason="only this"), "no value, passed or label"),
        (Score(passed=re.match("a", "a")), "passed is a Match"),
        (Score(value="0.5"), "value is a str"),
        (Score(passed=True, reason=["a"]), "reason is a list"),
    ],
)
def test_what_is_no_verdict_is_refused(verdict, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_score(verdict)


def test_several_outputs_give_their_mean_and_pass_only_together():
    score = as_score(
        [
            EvaluationOutput(score=1, test_pass=True, reason="good"),
            EvaluationOutput(score=0.5, test_pass=False, reason="poor"),
            EvaluationOutput(score=0, test_pass=True, label="not_applicable"),
        ]
    )
    assert (score.value, score.passed, score.reason, len(score.details)) == (0.75, False, "good | poor", 3)


def test_no_outputs_are_not_a_zero():
    assert (as_score([]).applicable, as_score([]).value) == (False, None)
