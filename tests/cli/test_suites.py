"""A job of several tasks, from its file to every report of it."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from evalray import Run
from evalray.cli.main import cli
from evalray.cli.output import fail_on_gates
from evalray.reports.notebook import report_html
from evalray.reports.report import build_report
from evalray.store.folder import Folder
from evalray.store.tables import Tables
from tests.support.projects import own_imports

pytestmark = pytest.mark.slow

SOLVER = """
import collections

tries = collections.Counter()

def answer(case, skill):
    task, number = case.input.split()
    if (task, number, skill) == ("spell", "9", 2):
        raise ValueError("boom")
    tries[case.input, skill] += 1
    return "yes" if int(number) < skill and tries[case.input, skill] == 1 else "no, yes"
"""
JOB = """
models: []
variants:
  =weak: {task_parameters: {skill: 2}}
  strong: {task_parameters: {skill: 8}}
tasks:
  inline:
    add: {func: "suite_solver:answer", dataset: add.jsonl, evaluators: [contains, exact], headline: exact}
    spell: {func: "suite_solver:answer", dataset: spell.jsonl, evaluators: [exact, contains]}
    code: {func: "suite_solver:answer", dataset: code.jsonl, evaluators: [exact], epochs: 3, reduce: REDUCE}
"""


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def write_project(folder, reduce="[pass@3, pass@1]"):
    (folder / "suite_solver.py").write_text(SOLVER)
    (folder / "job.yaml").write_text(JOB.replace("REDUCE", reduce))
    for task in ("add", "spell", "code"):
        rows = ({"id": n, "input": f"{task} {n}", "target": "yes"} for n in range(10))
        (folder / f"{task}.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    write_project(folder)
    with pytest.MonkeyPatch.context() as patch, own_imports(folder):
        patch.chdir(folder)
        done = invoke("run", "job.yaml", "--inline", "--out", "run", "--threshold", "exact=0.9")
    return folder / "run", done


def test_the_default_summary_is_the_table_and_still_shows_errors(ran):
    out, done = ran
    rows = [line.split() for line in done.stdout.splitlines()]

    assert rows[0] == ["task", "evaluator", "=weak", "strong"]
    assert rows[1][:3] == ["add", "exact", "0.2000"]
    assert rows[5][4] == f"*{(0.2 + 2 / 9 + 0.2) / 3:.4f}"
    assert "spell / =weak: 1 task error" in done.stdout and "ValueError: boom" in done.stdout
    page, markdown = report_html(build_report(Tables(Folder(str(out))))), Run(out).report("markdown")
    assert all("0.8000" in text and "boom" in text and "contains" not in text for text in (page, markdown))
    assert "contains" in invoke("report", out, "--full").stdout


def test_failed_gates_are_announced_once(ran):
    assert (ran[1].exit_code, ran[1].output.count("Gates failed")) == (3, 1)


def test_failed_gates_are_announced_on_standard_error_when_the_report_goes_to_a_file(ran, tmp_path, capfd):
    gates = Run(ran[0]).check(thresholds={"exact": 0.9})
    with (tmp_path / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdout", log)
        with pytest.raises(RuntimeError):
            fail_on_gates(gates, "table")

    assert capfd.readouterr().err.count("Gates failed") == 1


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, [("add", "mean", 0.8), ("code", "pass@3", 0.8), ("code", "pass@1", 0.8 / 3)]),
        ({"reduce": "mean"}, [("add", "mean", 0.8), ("code", "mean", 0.8 / 3)]),
        (
            {"reduce": ["pass@2", "pass^2"]},
            [("add", "mean", 0.8), ("code", "pass@2", 1.6 / 3), ("code", "pass^2", 0)],
        ),
    ],
)
def test_each_task_gets_the_reducers_that_it_has_the_epochs_for(ran, asked, expected):
    entries = Run(ran[0]).summary(**asked).to_pylist()
    own = [
        e for e in entries if (e["variant"], e["evaluator"]) == ("strong", "exact") and e["task"] != "spell"
    ]

    assert [(e["task"], e["reduce"], pytest.approx(e["mean"])) for e in own] == expected
    assert own[0]["note"] == (
        "a plain mean, as pass@2 needs 2 epochs" if len(asked.get("reduce", "")) == 2 else None
    )


def test_compare_leads_with_the_mean_of_the_paired_differences(ran):
    (found,) = Run(ran[0]).compare().suite
    differences = np.array([0, 0, 1, 1, 1, 1, 1, 1, 0, 0])
    # The baseline crashed on a case of spell that the candidate failed, which is no difference in value.
    margin = stats.t.ppf(0.975, 27) * stats.sem(differences) / math.sqrt(3)

    assert (found.verdict, found.covers) == ("better", ["add", "spell", "code"])
    assert (found.delta, found.ci_low) == pytest.approx((0.6, 0.6 - margin))
    assert invoke("compare", ran[0]).stdout.startswith(
        "Suite: strong against =weak\n  The candidate is better."
    )


def test_csv_and_sql_have_the_entries_of_the_json(ran, tmp_path):
    invoke("report", ran[0], "-o", tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    entries = json.loads(Run(ran[0]).report("json"))["summary"]
    means = [each["mean"] for each in entries]

    assert (list(rows[0]), [float(row["mean"]) for row in rows]) == (list(entries[0]), means)
    assert rows[0]["variant"] == "'=weak"
    assert Run(ran[0]).query("SELECT mean FROM summary")["mean"].to_pylist() == means


@pytest.mark.parametrize(
    ("reduce", "flags", "said"),
    [
        ("pass3", [], 'Task "code": There is no reducer "pass3"'),
        ("any", ["--reduce", "pass@4"], "no task has them"),
        ("any", ["--headline", "exat"], 'Did you mean "exact"'),
        ("any, headline: contains", [], 'Task "code" has no evaluator "contains"'),
    ],
)
def test_a_slip_is_refused_before_anything_runs(tmp_path, monkeypatch, reduce, flags, said):
    write_project(tmp_path, reduce)
    monkeypatch.chdir(tmp_path)
    with own_imports(tmp_path):
        done = invoke("run", "job.yaml", "--inline", "--out", "run", *flags)

    assert (done.exit_code, said in done.stderr, Path("run").exists()) == (2, True, False)
