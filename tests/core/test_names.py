import json
import os.path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalray.core.errors import UsageError
from evalray.core.names import parse_call, resolve

TABLE = {"numeric": "json:loads", "never": "a_module_that_is_missing:x"}


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        (" exact ", "exact", {}),
        ("exact()", "exact", {}),
        ("openai/gpt-4.1:free(temperature=0)", "openai/gpt-4.1:free", {"temperature": 0}),
        ("f(a=-0.5, b='x, (y', c=None,)", "f", {"a": -0.5, "b": "x, (y", "c": None}),
        ("f(a=false, b=True, c=null, d=none)", "f", {"a": False, "b": True, "c": None, "d": "none"}),
        (
            "f(model=openai/gpt-4o, url=http://h:1/v1?a=b)",
            "f",
            {"model": "openai/gpt-4o", "url": "http://h:1/v1?a=b"},
        ),
        ("f(stop=[END, 'a b'], more={'k': true})", "f", {"stop": ["END", "a b"], "more": {"k": True}}),
        (r'f(a="\d+", b=\d{2}, c=[0-9]+)', "f", {"a": r"\d+", "b": r"\d{2}", "c": "[0-9]+"}),
        ("f(a=007, b=C#, c=New York, d=1+2)", "f", {"a": "007", "b": "C#", "c": "New York", "d": "1+2"}),
    ],
)
def test_a_call_is_split_into_name_and_arguments(text, name, arguments):
    assert parse_call(text) == (name, arguments)


@given(st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3)))
def test_a_python_literal_arrives_as_it_was(value):
    assert parse_call(f"f(a={value!r}, b=1)") == ("f", {"a": value, "b": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no name"),
        ("f(a=1", "does not end with"),
        ("f(0.5)", "is not key=value"),
        ("f(a=1,000)", "quotes around"),
        ("f(a=1, a=2)", "given twice"),
        ("f(a='x)", "Check its quotes"),
        ("f(a=[1, b=2)", "Check its quotes"),
        ("f(a=str('x'))", "not a Python literal"),
    ],
)
def test_a_malformed_call_is_refused_with_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        parse_call(text)


def test_a_built_in_loads_without_the_others():
    assert resolve("numeric", TABLE, "evaluator") is json.loads
    assert resolve("os.path.join", TABLE, "task") is os.path.join


@pytest.mark.parametrize(
    "name", ["shop.jobs:Job.size", "shop.jobs.Job.size", "shop/jobs.py:Job.size", "./shop/jobs.py:Job.size"]
)
def test_every_form_finds_the_users_code_from_the_current_folder(write_files, name):
    jobs = "from .sizes import SIZE\nclass Job:\n    size = SIZE"
    write_files({"shop/__init__.py": "", "shop/sizes.py": "SIZE = 7", "shop/jobs.py": jobs})
    assert resolve(name, TABLE, "task") == 7


@pytest.mark.parametrize("file", ["elsewhere/json.py", "elsewhere/my-task.py", "elsewhere/task.v2.py"])
def test_a_file_loads_whatever_it_is_called_and_sees_its_neighbours(write_files, file):
    write_files({file: "from beside import VALUE", "elsewhere/beside.py": "VALUE = [3]"})
    assert resolve(f"{file}:VALUE", TABLE, "task") == [3]
    assert __import__("json") is json


def test_two_files_of_one_name_stay_apart(write_files):
    write_files({"one/job.py": "VALUE = 1", "two/job.py": "VALUE = 2"})
    assert [resolve(f"{each}/job.py:VALUE", TABLE, "task") for each in ("one", "two", "one")] == [1, 2, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("numerc", 'no task "numerc". Did you mean "numeric"'),
        ("solvr:solve", 'no module "solvr".*Did you mean "solver"'),
        ("solver:solv", 'has no "solv". Did you mean "solve"'),
        ("solver.py", "as in solver.py:NAME"),
        ("solvr.py:solve", 'no file .*Did you mean "solver.py"'),
        ("needy:solve", r"importing needy raised ModuleNotFoundError: .*absent_package.*needy.py, line 2"),
        ("needy.solve", "importing needy raised ModuleNotFoundError"),
        ("broken.py:solve", "raised SyntaxError"),
        ("quits:solve", "raised SystemExit"),
    ],
)
def test_a_name_that_cannot_be_loaded_says_why(write_files, name, message):
    write_files(
        {
            "solver.py": "def solve(case): ...",
            "needy.py": "import os\nimport absent_package",
            "broken.py": "def solve(",
            "quits.py": "raise SystemExit(3)",
        }
    )
    with pytest.raises(UsageError, match=message):
        resolve(name, TABLE, "task")
