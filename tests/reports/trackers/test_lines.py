"""What is sent, and what is refused, with no tracker installed."""

import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from evalray import evaluate
from evalray.cli.main import cli
from evalray.core.errors import UsageError
from evalray.reports.trackers.lines import Chart, chart_key, file_name, update
from evalray.reports.trackers.sending import lines_of
from evalray.reports.trackers.tracker import Tracker
from evalray.results.history import list_runs
from tests.support.checkpoints import Checkpoints
from tests.support.runs import numbered, write_cases


def chart(points, basis="a", key="t/e"):
    return Chart(key, basis, [(step, {"mean": value}) for step, value in points.items()])


def test_only_what_the_tracker_lacks_is_new():
    change = update([chart({1: 0.10000000149, 3: 0.3})], [chart({1: 0.1, 2: 0.2})])
    assert (change.new, change.replaces) == ([("t/e", 2, 0.2)], False)
    assert [step for _, step, _ in change.scalars] == [1, 2, 3]


def test_a_changed_figure_replaces_its_point_and_keeps_the_others():
    change = update([chart({1: 0.1, 2: 0.2})], [chart({2: 0.25})])
    assert (change.scalars, change.replaces) == ([("t/e", 1, 0.1), ("t/e", 2, 0.25)], True)


def test_another_measurement_never_joins_a_curve():
    wanted = [chart({2: 0.9}, "b")]
    change = update([chart({1: 0.1})], wanted)
    assert (change.new, change.replaces) == ([("t/e-b", 2, 0.9)], False)
    assert update(change.charts, wanted).new == []
    assert update([], [chart({1: 0.1}), chart({1: 0.9}, "b")]).new == [("t/e", 1, 0.1), ("t/e-b", 1, 0.9)]


def test_a_curve_that_was_measured_again_keeps_its_name():
    change = update([chart({1: 0.1})], [chart({1: 0.5, 2: 0.6}, "b")])
    assert (change.scalars, change.replaces) == ([("t/e", 1, 0.5), ("t/e", 2, 0.6)], True)


def test_names_cannot_leave_their_folder():
    assert chart_key("../lm-eval/é(x)", "acc,none", "pass@3") == "lm-eval/é_x_/acc_none/pass_at_3"
    names = {file_name(name) for name in ("../a", "/a", "_a", "..")}
    assert len(names) == 4 and not any("/" in name or name.startswith(".") for name in names)


def test_each_series_and_each_model_without_a_step_is_a_line():
    steps = {"m2": {"step": 1}, "m3": {"step": 1}, "m4": {"step": 1, "series": "wide"}, "m5": {"step": 0.5}}
    Checkpoints(tags=steps | {"m6": {}}, failing={"c7": "Boom"}).run("run")
    lines, notes = lines_of(*list_runs("run"), Tracker.of("mlflow(name=n)"))
    assert [line.name for line in lines] == ["n", "n / wide", "n / m6"]
    sent = {(name, step): value for each in lines[0].charts for name, step, value in each.scalars()}
    assert (sent["add/e", 1], sent["missing/add/e", 1]) == (pytest.approx(2 / 7), 1)
    assert sent["ci_low/suite/average", 1] < sent["suite/average", 1] == pytest.approx(3 / 14)
    assert "m3 is not sent to mlflow: m2 has the same step" in notes[0]
    assert "its step, 0.5, is not a whole number" in notes[1]


def test_a_model_with_pending_cases_waits():
    Checkpoints(tags={"m2": {"step": 1}}).run("run", finish=False, asking={"sample": 3})
    lines, notes = lines_of(*list_runs("run"), Tracker.of("wandb"))
    assert (lines, notes) == ([], ["m2 is not sent to wandb: some of its cases are pending."])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("mlfow", "mlflow"),
        ("mlflow(url=x)", "uri"),
        ("wandb(timeout=0)", "timeout is 0"),
        ("tensorboard(dir=3)", "Give text"),
        ("wandb", 'pip install "evalray[wandb]"'),
    ],
)
def test_a_tracker_that_cannot_work_is_refused_before_any_call(spec, words, serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    server = serve()
    flags = ["--dataset", write_cases("cases.jsonl", numbered(2)), "--model", "openai/m", "--inline"]
    result = CliRunner().invoke(cli, ["run", "--task", "generate", *flags, "--log-to", spec])
    assert result.exit_code == 2 and words in result.stderr
    with pytest.raises(UsageError, match="--log-to"):
        evaluate("generate", numbered(2), models="openai/m", engine="inline", log_to=spec)
    assert not server.requests and not Path("runs").exists()
