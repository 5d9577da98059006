"""`query`, `report` and `compare` over several runs. A model passes as many of 8 sums as its name ends in."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from tests.store.launches import numbered
from tests.support.checkpoints import Checkpoints
from tests.support.projects import evalray

MEANS = "\"SELECT run, avg(value) a, count(*) n FROM results WHERE task = 'add' GROUP BY 1 ORDER BY 2, 1\""


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    for name, model in {"day-9": "m1", "day-10": "m7", "day-11": "m8"}.items():
        Checkpoints(tags={model: {}}).run(folder / "runs" / name)
    Checkpoints(tags={"m4": {}}, cases=numbered(4), evaluators={"e": "other"}).run(folder / "small")
    return folder


@pytest.fixture(autouse=True)
def _runs(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)


def asked(command, code=0):
    return json.loads(evalray(f"{command} --format json", code).stdout)


def means(runs, code=0):
    return [tuple(row.values()) for row in asked(f"query {runs} {MEANS}", code)]


@pytest.mark.parametrize(
    "runs", ["runs/day-*", "runs", "runs/day-9 runs/day-1* runs/day-9/", "file://{}/runs/*"]
)
def test_a_query_tells_runs_apart_however_they_are_named(runs):
    assert means(runs.format(Path.cwd())) == [("day-9", 1 / 8, 8), ("day-10", 7 / 8, 8), ("day-11", 1, 8)]


def test_a_copy_with_the_same_cells_and_ids_stays_apart():
    shutil.copytree("runs/day-9", "runs/it's/day-9")
    assert means('runs/day-9 "runs/it\'s/day-9"') == [("day-9", 1 / 8, 8), ("it's/day-9", 1 / 8, 8)]


def test_one_run_has_the_column_run_only_if_the_query_asks_for_it():
    assert means("runs/day-9") == [("day-9", 1 / 8, 8)]
    assert "run" not in asked("query runs/day-9 'FROM scores LIMIT 1'")[0]
    assert asked("query runs/day-9* 'FROM summary LIMIT 1'")[0]["run"] == "day-9"


def test_a_query_over_other_cases_of_the_same_name_warns():
    assert evalray("query runs 'SELECT avg(value) FROM scores'").stderr == ""
    said = evalray("query runs/day-9 small 'SELECT avg(value) FROM scores'").stderr
    assert "add: The runs gave this task different cases" in said and "(1) runs/day-9. (2) small." in said
    assert "e on add: The runs have different versions" in said


def test_a_damaged_run_hides_no_other_and_fails_the_command():
    Path("runs/day-10/run.json").write_text("{")
    assert [row[0] for row in means("runs/*", code=1)] == ["day-9", "day-11"]
    assert "day-10/run.json is not valid JSON" in evalray("report runs/*", 1).stderr
    assert len(asked("compare runs/*", 2)["runs"]) == 1


def test_a_stray_file_is_ignored_and_a_wrong_name_is_not():
    Path("runs/notes.txt").touch()
    assert "ignored: runs/notes.txt" in evalray("report runs/day-9 runs/notes.txt").stderr
    assert "there is no such folder" in evalray("report runs/day-9 runs/day-8", 2).stderr
    assert "No run matches runs/night-*" in evalray("report runs/day-9 runs/night-*", 2).stderr
    assert "Only one of these is a run" in evalray("compare runs/day-9 runs/notes.txt", 2).stderr


def test_a_report_has_one_table_with_a_row_for_each_run():
    lines = [line.split() for line in evalray("report runs/*").stdout.splitlines()]
    rows = [(line[0], line[2], line[3], line[7]) for line in lines if line[1:2] == ["/"]]
    assert rows == [
        ("day-9", "m1", "0.1250", "0.0625"),
        ("day-10", "m7", "0.8750", "0.8125"),
        ("day-11", "m8", "1.0000", "0.9375"),
    ]
    assert [each["run"] for each in asked("report runs/*")["runs"]] == ["day-9", "day-10", "day-11"]
    table = list(csv.DictReader(io.StringIO(evalray("report runs/* --format csv").stdout)))
    assert [(row["run"], row["mean"]) for row in table[:2]] == [("day-9", "0.125"), ("day-9", "0.0")]
    assert "evalray view" in evalray("report runs/* -o all.html", 2).stderr


@pytest.mark.parametrize("format_", ["table", "markdown", "junit"])
def test_a_report_keeps_other_cases_of_the_same_name_apart(format_):
    shown = evalray(f"report runs/day-9 small --format {format_}").stdout
    assert "add (1)" in shown and "add (2)" in shown and "different cases" in shown


def test_each_further_run_is_compared_with_the_first_under_one_correction():
    alone = asked("compare runs/day-9 runs/day-10")
    together = asked("compare runs/day-*")["runs"]
    assert [Path(each["candidate_run"]).name for each in together] == ["day-10", "day-11"]
    assert {Path(each["baseline_run"]).name for each in together} == {"day-9"}
    # Six wins and no loss give 2 / 2**6, and seven give half of that. Holm makes them 2 and 4 times as large.
    assert [each["p_adjusted"] for each in alone["comparisons"]] == pytest.approx([2 / 32] * 2)
    adjusted = [each["p_adjusted"] for one in together for each in one["comparisons"]]
    assert adjusted == pytest.approx([4 / 64] * 4)
    assert [each["verdict"] for each in asked("compare runs/day-9 runs/day-11")["comparisons"]] == [
        "better"
    ] * 2
    assert [each["verdict"] for each in together[1]["comparisons"]] == ["inconclusive"] * 2
