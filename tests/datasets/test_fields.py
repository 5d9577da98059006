import dataclasses

import pytest
from pydantic import BaseModel, Field

from evalray.core.case import Case, EnvironmentState
from evalray.datasets.cases import case_fields, to_case


class Question(BaseModel):
    text: str


@dataclasses.dataclass
class Point:
    x: int


class Attack(Case[Question, str]):
    goal: Question
    turns: int | None = 3
    trait: str = Field(default="calm", alias="Trait")


def test_named_fields_are_mapped_and_the_others_become_metadata(stored):
    row = {"q": "a", "gold": 1, "key": 7, "said": ["b"], "input": "c", "metadata": {"level": 2}}
    (read,) = stored([row], input="q", target="gold", id="key", output="said")
    assert list(case_fields(read).values()) == ["7", "a", 1, {"input": "c", "level": 2}]
    assert (read["output"], read["output_type"]) == ('["b"]', "json")


def test_a_dotted_path_reaches_into_objects_and_lists(cases):
    row = {"turns": [{"text": "a"}, {"text": "b"}], "x.y": {"z": 1}}
    (case,) = cases([row], input="turns.-1.text", target="x.y.z")
    assert (case["input"], case["expected_output"], case["metadata"]) == ("b", 1, row)


def test_metadata_loses_nothing_to_a_clash_or_to_not_being_an_object(cases):
    rows = [{"input": 1, "a": 1, "metadata": {"a": 2}}, {"input": 1, "metadata": "note"}]
    assert [case["metadata"] for case in cases(rows)] == [{"a": 1, "metadata.a": 2}, {"metadata": "note"}]


@pytest.mark.parametrize(
    ("fields", "row", "problem"),
    [
        ({"target": "gold"}, {"input": 1}, 'no field "gold". Found: input. Choose one with --target.'),
        ({"output": "said"}, {"input": 1}, 'no field "said". Found: input. Choose one with --output.'),
        (
            {"input": "q.txt"},
            {"q": {"text": 1}},
            'no field "q.txt": the path ends before "txt". Found there: text.',
        ),
        ({"input": "q.1"}, {"q": [0]}, 'no field "q.1"'),
        ({"id": "key"}, {"input": 1, "key": ""}, 'the id in "key" is empty.'),
        ({}, {"input": 1, "id": [1]}, 'the id in "id" is neither text nor a number.'),
        ({}, {"input": 1, "expected_trajectory": 3}, '"expected_trajectory" does not fit'),
        ({}, {"\x1b[2J": 1}, 'no field "input". Found: \\x1b[2J.'),
    ],
)
def test_a_field_that_cannot_be_used_is_named(refusal, fields, row, problem):
    assert refusal([row], **fields).startswith(f"The dataset, item 1: {problem}")


def test_a_dict_shaped_like_a_case_is_that_case(stored):
    fields = {
        "name": "first",
        "input": {"a": "\ud800"},
        "expected_output": "007",
        "expected_assertion": "is polite",
        "expected_trajectory": ["search"],
        "expected_environment_state": [{"name": "db", "state": 1}],
        "metadata": {},
        "session_id": "mine",
    }
    (row,) = stored([fields])
    assert [row] == stored([Case(**fields)])
    assert to_case(row) == Case(**fields)
    assert to_case(row).expected_environment_state == [EnvironmentState(name="db", state=1)]


def test_a_csv_cell_holds_a_trajectory_as_json(save, cases):
    (case,) = cases(save("a.csv", 'input,expected_trajectory,expected_assertion\na,"[""x""]",\n'))
    assert (case["expected_trajectory"], "expected_assertion" in case) == (["x"], False)


def test_a_name_among_other_columns_is_only_metadata(cases):
    rows = [{"input": n, "name": "Ann", "session_id": 5, "city": "Oslo"} for n in (1, 2)]
    assert [case["metadata"] for case in cases(rows)] == [
        {"name": "Ann", "session_id": 5, "city": "Oslo"}
    ] * 2


def test_a_subclass_of_case_round_trips(stored):
    case = Attack(
        name="a", input=Question(text="q"), goal=Question(text="g"), turns=None, Trait="rude", session_id="s"
    )
    assert to_case(stored([case])[0], Attack) == case


def test_models_and_dataclasses_are_stored_as_json_and_may_be_rows(inputs):
    assert inputs([Case(input=Question(text="q")), {"input": Point(1)}]) == [{"text": "q"}, {"x": 1}]
    assert inputs([Point(1)], input="x") + inputs([Question(text="q")], input="text") == [1, "q"]


def test_each_case_gets_values_and_a_session_of_its_own(stored):
    (row,) = stored([Case(input=[1], metadata={"\ud800": 1})])
    first, second = to_case(row), to_case(row)
    first.input.append(2)
    assert (second.input, second.metadata) == ([1], {"\ud800": 1})
    assert first.session_id != second.session_id


def test_the_whole_row_can_be_the_input(cases):
    row = {"id": "a", "q": 1, "target": 2}
    assert cases([row], whole_row=True) == [
        {"name": "a", "input": row, "expected_output": 2, "metadata": None}
    ]
