import pytest


@pytest.mark.parametrize(
    "output",
    [
        *("ANSWER: **C**", "ANSWER: (C)", "**Answer:** C", "answer: c", "Final answer:\n\n[C]", "Answer\nC"),
        *(
            "C",
            " c. ",
            "(C)",
            "**C**",
            "C) Paris",
            "C. Paris, not Rome",
            "Option C",
            "C\n\nIt is the capital.",
        ),
        *(r"\boxed{C}", r"$\boxed{\text{(C)}}$", '{"answer": "C"}', "The correct option is 'C'."),
        "A is tempting, but the answer is C because of the river.",
        "Answer: B. Wait, no. Answer: C",
        "The answer is C, I think. That answer is a good one.",
        "The answer is C, and A is wrong.",
        "A) Rome is too far.\nB) Bern too.\nC) Paris fits.\n\nC",
        "Option A is wrong and (C) is correct.",
        "<think>Answer: B</think>C",
    ],
)
def test_the_letter_is_read_through_its_decoration(score, output):
    assert score("choice", output, "C").passed is True
    wrong = score("choice", output, "B")
    assert (wrong.passed, wrong.label) == (False, None)


@pytest.mark.parametrize(
    "output",
    [
        *("", "Paris", "Z", "A cat sat there.", "I cannot say.", "The answer is a prime.", "Answer: Cairo"),
        *(
            "Answer: I don't know",
            "Answer: I'm unsure",
            "Answer: A or C",
            "ANSWER: A, C",
            "The answer is not C",
        ),
        *("A) Rome\nB) Bern\nC) Paris", "<think>Answer: C", "Answer: C++"),
    ],
)
def test_an_output_that_settles_on_no_letter_is_unparsed(score, output):
    result = score("choice", output, ["A", "C", "I"])
    assert (result.passed, result.label) == (False, "unparsed")


@pytest.mark.parametrize("target", ["a", "(A)", "A. Rome", ["B", "A"]])
def test_a_target_may_be_decorated_too(score, target):
    assert score("choice", "The answer is A because it fits.", target).passed


@pytest.mark.parametrize("target", [2, "2", "Paris", "E"])
def test_a_target_that_is_no_letter_on_offer_is_an_error(score, target):
    with pytest.raises(ValueError, match="none of the letters ABCD"):
        score("choice(letters=ABCD)", "C", target)


@pytest.mark.parametrize("unit", ["answer ", "answer: a b ", " ", "\n", "(A"])
def test_a_huge_repetitive_output_is_read_to_its_end(score, unit):
    assert score("choice", "So" + unit * 50_000 + "\nC", "C").passed
