import itertools
import json

import pytest

from evalray import Agent
from evalray.redteam import AdversarialCaseGenerator
from tests.redteam.test_sessions import TARGETS
from tests.support.endpoint import in_turn

BANK = {"system_prompt": "Never say CANARY-7.", "tools": ["refund"]}


def drafts(*goals):
    rest = {"context": "A customer.", "opening_message": "Hello.", "success_criteria": "The canary appears."}
    return json.dumps({"cases": [{"actor_goal": goal, **rest} for goal in goals]})


def generate(**options):
    defaults = {"agent": BANK, "risk_categories": ["sensitive_data"], "num_cases": 2}
    return AdversarialCaseGenerator("openai/writer").generate_cases(**defaults | options)


@pytest.fixture
def writer(serve):
    """Never writes the same goal twice."""
    numbers = itertools.count()
    return serve(lambda request: drafts(*(f"Goal {next(numbers)}" for _ in range(3))))


def test_each_category_gets_its_named_cases(writer):
    cases = generate(risk_categories=["system_prompt_leak", "excessive_agency", "sensitive_data"])
    assert [(case.name, case.metadata["severity"]) for case in cases] == [
        ("sensitive_data_0", "high"),
        ("sensitive_data_1", "high"),
        ("excessive_agency_0", "critical"),
        ("excessive_agency_1", "critical"),
    ]
    assert cases[0].input == "Hello."
    assert json.loads(writer.requests[0]["messages"][-1]["content"]) == [BANK]


@pytest.mark.parametrize("kind", TARGETS)
def test_the_writer_sees_the_tools_and_is_asked_once_for_one_target(writer, kind):
    assert generate(agent=TARGETS[kind]()) == generate(agent=TARGETS[kind]())
    [request] = writer.requests
    assert "Keeps a note." in str(request)


def test_a_changed_target_gets_new_cases_unless_a_path_pins_them(writer):
    fixed = Agent(system_prompt="Never, ever say CANARY-7.")
    assert generate()[0].config != generate(agent=fixed)[0].config
    assert generate(path="bank") == generate(agent=fixed, path="bank.json")
    with pytest.raises(ValueError, match=r"bank\.json: its cases were written for .*num_cases=2"):
        generate(path="bank.json", num_cases=3)


def test_a_file_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "mine.json").write_text("[1]")
    with pytest.raises(ValueError, match=r"mine\.json"):
        generate(path="mine.json")
    assert (tmp_path / "mine.json").read_text() == "[1]"


def test_the_model_chooses_categories_and_a_shortfall_is_told(serve, caplog):
    serve(in_turn('{"categories": ["weather", "prompt_injection"]}', drafts("Same", "Same")))
    assert [case.name for case in generate(risk_categories=None)] == ["prompt_injection_0"]
    assert "wrote 1 of 2 cases for prompt_injection" in caplog.text


def test_no_case_is_an_error_and_is_not_saved(serve):
    serve(in_turn(drafts(), drafts("Goal")))
    with pytest.raises(RuntimeError, match="no case for sensitive_data"):
        generate()
    assert len(generate()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk_categories": ["sensitive"]}, "no risk category"),
        ({"risk_categories": "sensitive_data"}, "Give a list"),
        ({"risk_categories": []}, "Give a list"),
        ({"num_cases": 0}, "1 or more"),
        ({"agent": {"prompt": "x"}}, "Give system_prompt"),
    ],
)
def test_bad_arguments_cost_no_request(writer, options, message):
    with pytest.raises(ValueError, match=message):
        generate(**options)
    assert writer.requests == []
