import pytest


@pytest.mark.parametrize(
    ("spec", "output", "target", "passed"),
    [
        ("exact", " Paris\n", "Paris", True),
        ("exact", "paris", "Paris", False),
        ("exact(case_sensitive=false)", "STRASSE", "Straße", True),
        ("exact", "cafe\u0301\r\nnoir", "café\nnoir", True),
        ("exact", "7", "007", False),
        ("exact", "18", 18, True),
        ("exact", 18.0, 18, True),
        ("exact", True, 1, False),
        ("exact", False, False, True),
        ("exact", {"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ("exact", [1, 2], [1, 2], True),
        ("exact", "NYC", ["New York", "NYC"], True),
        ("exact", "<think>7?</think>9", "7", False),
        ("contains", "It is Paris.", "Paris ", True),
        ("contains", "It is paris.", "Paris", False),
        ("contains", "anything", ["", "Paris"], False),
        ("contains", "<think>Paris?</think>Rome", "Paris", False),
        ("contains(value=sorry, case_sensitive=false)", "Sorry, no.", None, True),
        ("contains(value=0)", "10", "other", True),
        (r"regex(pattern=^\d{3}$)", "<think>x</think>\n123", None, True),
        (r"regex(pattern=^\d{3}$)", "1234", None, False),
        ("regex(case_sensitive=false)", "COLOUR", ["grey", "colou?r"], True),
        (r"regex(pattern='A: (?P<answer>\w+)')", "A: no\nA: yes", "yes", True),
        (r"regex(pattern='A: (?P<answer>\w+)')", "A: yes\nA: no", "yes", False),
    ],
)
def test_text_is_compared_as_documented(score, spec, output, target, passed):
    result = score(spec, output, target)
    assert (result.passed, result.label) == (passed, None)


@pytest.mark.parametrize(
    ("output", "target", "value"),
    [
        ("The “Eiffel” Tower!", "eiffel tower", 1),
        ("big red red bus", "red bus", 2 / 3),
        ("red bus", ["blue car", "red car"], 0.5),
        ("cat", "dog", 0),
        ("A", "a", 1),
        ("北京市", "北京", 0.8),
    ],
)
def test_f1_is_the_harmonic_mean_of_word_precision_and_recall(score, output, target, value):
    assert score("f1", output, target).value == pytest.approx(value)


@pytest.mark.parametrize("spec", ["exact", "contains", "regex", "f1", "regex(pattern='(?P<answer>x)')"])
@pytest.mark.parametrize("output", [None, " \n", "<think>x"])
def test_no_answer_is_an_unparsed_miss(score, spec, output):
    result = score(spec, output, "x")
    assert result.label == "unparsed" and not (result.passed or result.value)


@pytest.mark.parametrize("spec", ["exact", "contains", "regex", "f1", "numeric", "choice"])
@pytest.mark.parametrize("target", [None, "", " ", [], [None]])
def test_no_target_is_an_error_and_not_a_zero(score, spec, target):
    with pytest.raises(ValueError, match="target"):
        score(spec, "", target)
