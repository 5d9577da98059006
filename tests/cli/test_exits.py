import shlex

import pytest

from evalray.cli.exits import resume_command


def test_the_command_to_go_on_survives_a_shell():
    typed = ["run", "--model", 'openai/x(revision="it\'s $HOME")']
    assert shlex.split(resume_command(typed, "runs/a b;c")) == ["evalray", *typed, "--out", "runs/a b;c"]


@pytest.mark.parametrize("typed", [["run", "--out", "a"], ["run", "--out=a"], ["score", "a"]])
def test_a_command_that_names_its_run_is_repeated_without_rerun(typed):
    assert shlex.split(resume_command([*typed, "--rerun"], "/elsewhere/a")) == ["evalray", *typed]


@pytest.mark.parametrize("key", ['"hunter2"', "'hunter2'", "hunter2"])
def test_the_command_to_go_on_holds_no_key(key):
    model = f'openai/x(api_key={key}, base_url="http://me:hunter2@127.0.0.1/v1", seed=1)'
    command = resume_command(["run", "--model", model], "a")
    assert "hunter2" not in command
    assert "seed=1" in command
