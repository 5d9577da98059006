import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from evalray.cli.main import cli
from evalray.core.errors import UsageError
from evalray.results.curves import curves
from evalray.results.history import find_runs, list_runs
from tests.store.launches import numbered
from tests.support.checkpoints import Checkpoints


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history") / "run"
    Checkpoints().run(folder)
    return folder


@pytest.fixture
def copy(original):
    return lambda *paths: [shutil.copytree(original, path) for path in paths]


def points(curve):
    return [(point.model, point.step, point.mean) for point in curve.points]


def test_runs_are_found_at_any_depth_and_once_each(copy):
    copy("runs/day-10", "runs/day-9", "runs/team/a b#1", "runs/day-9/inner", "runs/.trash/old")
    Path("runs/a-link").symlink_to("day-10")
    Path("runs/team/loop").symlink_to("..")
    Path("runs/other").mkdir()
    Path("runs/other/run.json").write_text('{"tool": "another"}')
    assert list(find_runs("runs")) == ["day-9", "day-9/inner", "day-10", "team/a b#1"]
    assert [run.status for run in list_runs(Path("runs/team").absolute().as_uri() + "/a*")] == ["finished"]
    assert list(find_runs("runs/day-10")) == ["day-10"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("runs/day-1*", ["day-1", "day-10"]),
        ("runs/day-?/", ["day-1"]),
        ("runs/*/deep/run.json", ["x/deep"]),
        ("runs/**/deep", ["x/deep"]),
        ("runs/lr[3]", ["lr[3]"]),
        ("runs/none*", []),
    ],
)
def test_a_glob_finds_the_runs_that_it_matches(copy, pattern, names):
    copy("runs/day-1", "runs/day-10", "runs/x/deep", "runs/lr[3]")
    assert list(find_runs(pattern)) == names


def test_a_folder_that_is_absent_is_named():
    with pytest.raises(UsageError, match="nowhere: there is no such folder"):
        list_runs("nowhere")


def test_a_damaged_run_is_listed_and_hides_no_other(copy):
    copy("runs/cut", "runs/lost", "runs/summary", "runs/whole")
    Path("runs/cut/run.json").write_text("{")
    Path("runs/lost/run.json").unlink()
    Path("runs/summary/summary.parquet").write_text("no Parquet")
    found = {run.name: run for run in list_runs("runs")}
    assert [name for name, run in found.items() if run.status != "damaged"] == ["whole"]
    assert "not valid JSON" in found["cut"].problem
    assert "holds no run.json" in found["lost"].problem
    assert "summary.parquet is damaged" in found["summary"].problem


def test_the_rows_of_a_finished_run_are_not_read(copy):
    copy("runs/a")
    for file in Path("runs/a").glob("[os]*/*.parquet"):
        file.write_text("no Parquet")
    (run,) = list_runs("runs")
    assert [row.average.mean for row in run.suite.rows] == [3 / 16, 7 / 16]


def test_the_command_lists_the_latest_run_first(copy):
    copy("runs/a")
    Checkpoints(tags={"\x1b[2Jm6": {}}, tasks=("add",), failing={"c0": "Boom"}).run("runs/b", finish=False)
    latest, first = json.loads(CliRunner().invoke(cli, ["runs", "--format", "json"]).stdout)["runs"]
    assert (latest["name"], latest["status"], first["status"]) == ("b", "unfinished", "finished")
    assert first["models"] == [{"model": "m2", "tags": {"step": 100}}, {"model": "m4", "tags": {"step": 200}}]
    shown = CliRunner().invoke(cli, ["runs"]).stdout
    assert "  m4  step=200  average of 2 tasks 0.4375 [" in shown
    assert "\\x1b[2Jm6  add e 0.7143 [" in shown and "(7 of 8 scored)" in shown


def test_checkpoints_of_several_runs_make_one_curve_in_the_order_of_their_steps(copy):
    copy("runs/a")
    Checkpoints(tags={"m3": {"step": 150}, "m8": {}, "m5": {"step": 150, "series": "wide"}}).run("runs/b")
    found = {curve.name: curve for curve in curves(list_runs("runs"))}
    assert len(found) == 6 and next(iter(found.values())).is_suite
    assert points(found["", "add", "", "e"]) == [("m2", 100, 2 / 8), ("m3", 150, 3 / 8), ("m4", 200, 4 / 8)]
    assert [point.mean for point in found["", "suite", "", "average"].points] == [3 / 16, 5 / 16, 7 / 16]
    assert points(found["wide", "spell", "", "e"]) == [("m5", 150, 4 / 8)]


@pytest.mark.parametrize("change", [{"cases": numbered(6)}, {"evaluators": {"e": "stricter"}}])
def test_other_cases_or_another_evaluator_make_another_curve(copy, change):
    copy("runs/a")
    Checkpoints(tags={"m3": {"step": 300}}, **change).run("runs/b")
    found = curves(list_runs("runs"))
    assert sorted(len(curve.points) for curve in found) == [1, 1, 1, 2, 2, 2]
    assert all("One of 2 curves" in curve.note for curve in found)
