import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

SAME = {
    "18": [
        "It costs $18.00.",
        "**18**",
        "_18_",
        "USD18",
        "Rs.18",
        "18 m^2",
        "18 cm² of CO2",
        "答案是18。",
        18.0,
    ],
    "1000": [r"\boxed{1,000}", r"1{,}000", r"1\,000", r"1,\!000", "1\u202f000", "1e3", "10^3", "1 thousand"],
    "1234567.5": ["1,234,567.50", "12,34,567.5", r"1.2345675 \times 10^{6}", "1.2345675 million"],
    "-5": [
        "\u22125",
        "-$5",
        "$-5",
        r"-\$5",
        "x=-5",
        "It fell to \u20135.",
        "(-5)",
        "答案是-5",
        r"\frac{-10}{2}",
    ],
    "5": [
        "pages 3-5",
        "- 5",
        "10 - 5",
        "(2)-5",
        "well--5",
        "Done...5",
        "1,2,5",
        "+5",
        "x_1 = 5 = y_2",
        "\uff15",
    ],
    "0.5": ["1/2", ".5", r"\frac{1}{2}", r"\dfrac12", "½", "50%", r"50\%", "5e-1", "5\u00d710⁻¹", "2^{-1}"],
    "2.5": [
        "2 1/2",
        r"2\frac{1}{2}",
        "2½",
        r"\approx2.5",
        r"\boxed{x = 2.5 \text{ kg}} after 3 days",
        "3 5/2",
    ],
    "50%": ["50", "0.5", "50 percent", "50 %"],
    "Half of 6 is 3.\n#### 3": [r"\boxed{2}, no: \boxed{3}", "2\n3\nI hope that H2O helps."],
}


@pytest.mark.parametrize(("target", "output"), [(t, output) for t in SAME for output in SAME[t]])
def test_a_number_is_read_however_it_is_written(score, target, output):
    assert score("numeric", output, target).passed is True


@pytest.mark.parametrize(
    ("output", "target"),
    [
        ("180", 18),
        ("18 or rather 19", 18),
        ("-18", 18),
        ("1,018", 18),
        ("<think>7?</think>9", 7),
        ("0.5%", "50%"),
        ("2 million", "2 billion"),
        ("0.3333333333333333", "1/3"),
        ("9007199254740993", 9007199254740992),
    ],
)
def test_another_number_is_a_plain_miss(score, output, target):
    result = score("numeric", output, target)
    assert (result.passed, result.label) == (False, None)


@pytest.mark.parametrize(
    "output",
    [
        None,
        "No idea.",
        "<think>3",
        "3/0",
        "3e999999999",
        r"\boxed{2\sqrt{3}}",
        r"\boxed{\sqrt{3}}",
        r"3 \boxed{x}",
    ],
)
def test_an_output_without_a_number_is_unparsed(score, output):
    result = score("numeric", output, 3)
    assert (result.passed, result.label) == (False, "unparsed")


@pytest.mark.parametrize("target", ["many", True, float("nan"), {"value": 3}, [3, "many"]])
def test_a_target_without_a_number_is_an_error(score, target):
    with pytest.raises(ValueError, match="holds no final number"):
        score("numeric", "3", target)


def test_the_tolerance_is_exact_and_includes_its_bound(score):
    passed = [score("numeric(tolerance=0.3)", output, 1).passed for output in ("1.3", "0.7", "1.3000001")]
    assert passed == [True, True, False]


def test_any_of_several_targets_will_do_and_zero_is_one(score):
    assert score("numeric", "0", [4, 0]).passed and score("numeric", "0.0", 0).passed


@given(st.integers(-(10**15), 10**15), st.sampled_from(["{:,}", "{}", "${:,}.", "{:e}", r"\boxed{{{:,}}} 7"]))
def test_a_formatted_number_equals_itself_and_not_its_neighbour(score, cents, layout):
    output = "From 3 - 1 we get " + layout.format(Decimal(cents) / 100)
    assert score("numeric", output, f"{cents}/100").passed
    assert not score("numeric", output, f"{cents + 1}/100").passed


@pytest.mark.parametrize(
    "unit", ["9", "11,", "1,000", ",000", "1 ", "1/", "-", "a", r"\boxed{", r"\frac{1", "^", "²"]
)
def test_a_huge_repetitive_output_is_read_to_its_end(score, unit):
    assert score("numeric", "1" + unit * 100_000 + " so it is 42", 42).passed


@pytest.mark.parametrize(("model", "correct"), [("175b_verification", 742), ("6b_finetuning", 286)])
def test_it_agrees_with_openais_gsm8k_labels_on_every_row(score, test_data, model, correct):
    problems, solutions = (
        [json.loads(line) for line in (test_data / "gsm8k" / name).read_bytes().splitlines()]
        for name in ("test.jsonl", "solutions.jsonl")
    )
    pairs = zip(problems, solutions, strict=True)
    passed = [score("numeric", row[model]["solution"], problem["answer"]).passed for problem, row in pairs]
    assert passed == [row[model]["is_correct"] for row in solutions]
    assert sum(passed) == correct
