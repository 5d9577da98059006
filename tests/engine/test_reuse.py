"""A second launch on the same folder does what is missing or changed, and nothing else."""

import os
import shutil
import sys
from pathlib import Path

import duckdb
import pytest

from evalray import evaluate, get_model
from evalray.datasets.snapshot import take_snapshot
from tests.support.endpoint import echo
from tests.support.runs import by_id, calls, note_call, numbered, slow_on_ray, stored_keys, write_cases


def prompted(prefix):
    async def ask(case):
        return (await get_model().generate(prefix + case.input)).text

    return ask


def launch(task=None, cases=None, models="openai/a", **options):
    options = {"out": "run", "engine": "inline"} | options
    return evaluate(task or prompted(""), cases or numbered(4), "exact", models=models, **options)


@pytest.mark.parametrize(
    ("change", "new_calls", "rows", "said"),
    [
        ({}, 0, 4, "4 reused."),
        ({"concurrency": 2, "actors": 3, "timeout": 9, "retries": 2}, 0, 4, "4 reused."),
        ({"models": "openai/a(input_price=2, max_concurrency=1)"}, 0, 4, "4 reused."),
        ({"cases": numbered(4)[::-1]}, 0, 4, "4 reused."),
        ({"models": ["openai/a", "openai/b"]}, 4, 8, "openai/b: 4 new."),
        ({"cases": numbered(6)}, 2, 6, "4 reused, 2 new."),
        ({"epochs": 3}, 8, 12, "4 reused, 8 new."),
        ({"models": "openai/b"}, 4, 4, "Set aside, as this command does not name them: ask / openai/a."),
        ({"models": "openai/a(temperature=0.5)"}, 4, 4, "4 to run again (changed: model)."),
        ({"models": "openai/a(revision='2')"}, 4, 4, "4 to run again (changed: model)."),
        ({"task": prompted("Please: ")}, 4, 4, "4 to run again (changed: task code)."),
        (
            {"cases": [*numbered(3), {"id": "3", "input": "new"}]},
            1,
            4,
            "1 to run again (changed: case content)",
        ),
        ({"version": "2"}, 4, 4, "4 to run again (changed: version)."),
        ({"rerun": True}, 4, 4, "4 to run again."),
    ],
)
def test_only_changed_work_runs_again(serve, capsys, change, new_calls, rows, said):
    server = serve()
    launch()

    launch(**change)

    assert len(server.requests) == 4 + new_calls
    assert list(stored_keys("run").values()) == list(stored_keys("run", "scores").values()) == [1] * rows
    assert said in capsys.readouterr().err


def test_superseded_rows_are_kept_until_pruned_and_come_back_for_free(serve):
    server = serve()
    launch()
    launch(prompted("Please: "))
    assert duckdb.sql("SELECT count(*) FROM 'run/superseded/outcomes/*.parquet'").fetchall() == [(4,)]

    run = launch(prune=True)

    assert len(server.requests) == 8
    assert by_id(run)["0"].output == "case 0"
    assert not list(Path("run").glob("superseded/*/*"))


def fails_without_file(case):
    note_call(case.name)
    return Path("needed").read_text() if case.name == "1" else case.input


@slow_on_ray
def test_a_resume_retries_error_rows_only(engine):
    assert by_id(launch(fails_without_file, models=(), engine=engine))["1"].status == "error"
    Path("needed").write_text("case 1")

    run = launch(fails_without_file, models=(), engine=engine)

    assert calls() == {"0": 1, "1": 2, "2": 1, "3": 1}
    assert run.summary()["passed"].to_pylist() == [4]


def test_the_work_of_a_damaged_file_is_redone(serve, capsys):
    server = serve()
    launch()
    (published,) = Path("run/outcomes").iterdir()
    published.write_bytes(published.read_bytes()[:-20])

    launch()

    assert published.name in capsys.readouterr().err
    assert sorted(map(echo, server.requests[4:])) == [f"case {n}" for n in range(4)]
    assert list(stored_keys("run", "scores").values()) == [1] * 4


@pytest.mark.slow
def test_workers_see_a_module_as_it_is_now(ray_cluster, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for answer in ("0.25", "0.125"):
        Path("edited.py").write_text(f"def task(case): return {answer}\ndef score(data): return {answer}\n")
        sys.modules.pop("edited", None)

        run = evaluate("edited:task", numbered(2), "edited:score", out="run")

        assert (by_id(run)["0"].output, run.summary()["mean"][0].as_py()) == (float(answer),) * 2


@pytest.fixture
def parsed(monkeypatch):
    """The sources that launches have parsed."""
    sources = []

    def noting(source, folder, readers):
        sources.append(source)
        return take_snapshot(source, folder)

    monkeypatch.setattr("evalray.engine.records.take_snapshot", noting)
    return sources


def echoed(case):
    note_call(case.name)
    return case.input


def test_an_unchanged_file_is_parsed_once(parsed):
    path = write_cases("cases.jsonl", numbered(4))
    launch(echoed, path, models=None)

    run = launch(echoed, path, models=None, epochs=2)

    assert len(parsed) == 1
    assert len(list(run.results())) == calls().total() == 8


def test_an_edit_that_keeps_a_files_size_and_time_is_seen():
    path = write_cases("cases.jsonl", numbered(4))
    launch(echoed, path, models=None)
    before = os.stat(path)
    Path(path).write_text(Path(path).read_text().replace("case 3", "CASE 3"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    run = launch(echoed, path, models=None)

    assert by_id(run)["3"].output == "CASE 3"
    assert calls() == {"0": 1, "1": 1, "2": 1, "3": 2}


def test_a_file_that_was_saved_while_it_was_read_is_not_taken_for_its_earlier_content(monkeypatch):
    path = Path(write_cases("cases.jsonl", numbered(4)))
    earlier = path.read_text()

    def saving_first(source, folder, readers):
        path.write_text(earlier.replace("case 3", "another case"))
        return take_snapshot(source, folder)

    with monkeypatch.context() as saving:
        saving.setattr("evalray.engine.records.take_snapshot", saving_first)
        assert by_id(launch(echoed, path, models=None))["3"].output == "another case"
    path.write_text(earlier)

    assert by_id(launch(echoed, path, models=None))["3"].output == "case 3"


def test_an_unchanged_file_is_parsed_again_if_the_run_has_lost_its_copy(parsed):
    path = write_cases("cases.jsonl", numbered(4))
    launch(echoed, path, models=None)
    shutil.rmtree("run/cases")

    launch(echoed, path, models=None, epochs=2)

    assert (len(parsed), calls().total()) == (2, 8)
