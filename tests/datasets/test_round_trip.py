"""Values on their whole way: from a dataset, through a task, to a stored run."""

import json

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from evalray import Run, evaluate
from evalray.jobs.resolve.job import resolve_job
from evalray.jobs.samples.sources import task_source
from tests.support.json_values import AWKWARD, JSON_VALUES, as_file

pytestmark = pytest.mark.slow


def echo(case):
    return case.input


def describe(case):
    return ascii([case.input, case.expected_output, case.metadata])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", None])
@settings(max_examples=4, suppress_health_check=list(HealthCheck), derandomize=True, deadline=None)
@given(values=st.lists(JSON_VALUES, min_size=25, max_size=40))
@example(values=AWKWARD)
def test_any_json_value_reaches_the_task_and_the_run_as_written(save, tmp_path_factory, name, values):
    rows = [{"id": n, "input": v, "target": v, "extra": v} for n, v in enumerate(values)]
    out = tmp_path_factory.mktemp("run")
    evaluate([echo, describe], save(name, as_file(name, rows)) if name else rows, engine="inline", out=out)
    results = {(each.task, each.case_id): each for each in Run.open(out).results()}
    for n, value in enumerate(values):
        echoed = results["echo", str(n)]
        assert results["describe", str(n)].output == ascii([value, value, {"extra": value}])
        stored = [echoed.input, echoed.expected, echoed.output, echoed.metadata]
        assert json.dumps(stored) == json.dumps([value, value, value, {"extra": value}])


def test_the_targets_of_a_job_reach_the_task_as_typed(save):
    words = ["no", "007", "1.10", "2024-01-05", "12:30", "1e3", "true", "null"]
    samples = "".join(f"      - {{id: s{n}, input: q, target: {word}}}\n" for n, word in enumerate(words))
    text = f"\ufeffmodels: [openai/m]\ntasks:\n  inline:\n    quiz:\n      samples:\n{samples}"
    source = task_source(resolve_job(save("job.yaml", text.replace("\n", "\r\n"))).tasks[0])
    run = evaluate(lambda case: case.expected_output, source.data, name="target", engine="inline", out="run")
    assert [each.output for each in sorted(run.results(), key=lambda each: each.case_id)] == words
