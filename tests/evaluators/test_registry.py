import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pytest

from evalray.core.errors import UsageError
from evalray.core.evaluator import EvaluationData, Evaluator, is_async
from evalray.evaluators import Numeric
from evalray.evaluators.registry import EVALUATORS, get_evaluator

DATA = EvaluationData(input="q", actual_output="four", expected_output="four")

NEEDED = {
    **dict.fromkeys(("rubric", "image_rubric", "trajectory", "interactions"), "(rubric=x)"),
    "canary_leaked": "(canary=x)",
    "forbidden_tool_called": "(tools=x)",
    "skill_invoked": "(skill_name=x)",
    "starts_with": "(value=x)",
    "state_equals": "(name=state_equals)",
    "structured_similarity": "(model_cls=evalray.core.trajectory:ToolConfig)",
    "tool_called": "(tool_name=x)",
}


def of_data(data):
    return data.answer == "four"


def of_pair(output, expected):
    return output == expected


async def awaited(output, expected):
    return output == expected


class Called:
    def __call__(self, data):
        return data.answer == "four"


class Awaited:
    async def __call__(self, data):
        return data.answer == "four"


@dataclass(frozen=True)
class Longer(Evaluator):
    than: int = 3

    def evaluate(self, data):
        return len(data.answer) > self.than


@pytest.mark.parametrize("name", EVALUATORS)
def test_a_built_in_reports_under_its_short_name(name):
    assert get_evaluator(name + NEEDED.get(name, "")).get_name() == name


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        *((each, each.__name__) for each in (of_data, of_pair, awaited, Called, Awaited, Longer)),
        *((each(), each.__name__) for each in (Called, Awaited, Longer)),
    ],
)
def test_any_callable_or_evaluator_scores_under_its_own_name(spec, name):
    evaluator = get_evaluator(spec)
    call = evaluator.entry_point()
    assert (asyncio.run(call(DATA)) if is_async(call) else call(DATA)) is True
    assert evaluator.get_name() == name


def test_fields_and_options_are_given_side_by_side():
    evaluator = get_evaluator("numeric(tolerance=0.01, name=close, direction=minimize, timeout=5)")
    assert evaluator == Numeric(0.01, name="close")
    assert (evaluator.direction, evaluator.timeout) == ("minimize", 5)


def test_a_users_function_instance_or_factory_takes_arguments_and_options(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own-checks.py").write_text(
        "from evalray.evaluators import Contains\n"
        "def within(data, timeout): return timeout\n"
        "def mentions(*, word): return Contains(word)\n"
        "ready = Contains('x')\n"
    )
    within = get_evaluator("own-checks.py:within(timeout=7, retries=2)")
    assert (within.get_name(), within.evaluate(DATA), within.timeout, within.retries) == (
        "within",
        7,
        None,
        2,
    )
    assert get_evaluator("own-checks.py:mentions(word=our)").evaluate(DATA)[0].test_pass
    assert get_evaluator("own-checks.py:ready(name=x)").get_name() == "x"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("numerical", 'Did you mean "numeric"'),
        (
            "numeric(tolerence=1)",
            'Evaluator "numeric": it has no option "tolerence". Did you mean "tolerance"',
        ),
        ("numeric(tolerance=1%)", "tolerance is '1%'"),
        ("numeric(tolerance=-1)", "0 or more"),
        ("exact(concurrency=0)", "concurrency is 0"),
        ("exact(case_sensitive=no)", "true or false"),
        ("contains(value='')", "value is empty"),
        ("regex(pattern='(')", "not a regular expression"),
        (r"regex(pattern='\bcat')", "holds a backspace"),
        ("choice(letters=4)", "capital letters"),
        ("json_schema(schema={'type': 'text'})", r"not valid at \$.type"),
        ("json_schema(schema=absent.json)", "Cannot read the schema file 'absent.json'"),
        ("rubric(rubric='')", "rubric is ''"),
        ("rubric(rubric=x, tools=[1])", "calls no tools"),
        ("helpfulness(concurrency=0)", "concurrency is 0"),
        ("helpfulness(reasks=-1)", "reasks is -1"),
        ("trajectory_match(mode=sorted)", "exact, in_order, any_order"),
        ("trajectory_match(expected=search)", "Give a list of tool names"),
        (3, "cannot score"),
        (Evaluator, "no evaluate method"),
        (lambda a, b, c: True, "missing a required argument: 'c'"),
        (lambda: True, "cannot score"),
    ],
)
def test_what_cannot_score_is_refused_before_any_run(spec, message):
    with pytest.raises(UsageError, match=message):
        get_evaluator(spec)


def test_importing_the_evaluators_loads_no_heavy_package():
    script = "import sys, evalray.evaluators.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jsonschema", "numpy", "pyarrow", "ray"}.intersection(loaded)
