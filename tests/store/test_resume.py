import json
import subprocess
import sys

import pytest

from evalray.core.errors import UsageError
from evalray.store.folder import Folder
from evalray.store.pending import CellStanding
from evalray.store.record import read_record
from evalray.store.schema import KILLED
from evalray.store.writer import RunWriter
from tests.store.launches import ROOT, Launch, contents, numbered, stored

pytestmark = pytest.mark.slow


def test_a_first_launch_runs_everything_and_leaves_only_published_files(tmp_path):
    launch = Launch(models={"a": "1", "b": "2"}, epochs=2).run(tmp_path)

    keys = sorted((m, f"c{n}", epoch) for m in "ab" for n in range(8) for epoch in (0, 1))
    assert sorted(launch.ran) == keys
    assert launch.standings == [CellStanding(new=16)] * 2
    assert stored(tmp_path / "outcomes", "model", "case_id", "epoch") == keys
    assert stored(tmp_path / "scores", "model", "case_id", "epoch") == keys
    assert stored(tmp_path, "model", "mean") == [("a", 0.5), ("b", 0.5)]
    names = ["cases", "outcomes", "run.json", "scores", "spans", "summary.parquet"]
    assert sorted(each.name for each in tmp_path.iterdir()) == names
    assert read_record(Folder(tmp_path)).status == "finished"


def test_a_first_launch_finds_its_work_without_duckdb(tmp_path):
    script = (
        "import sys; from tests.store.launches import *\n"
        "with RunWriter(Folder(sys.argv[1]), print) as writer:\n"
        "    Launch().begin(writer)\n"
        "    print(len(writer.pending().tasks), writer.spent(), 'duckdb' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    assert printed == "2 (0, 0.0) False\n"


def test_repeating_a_finished_command_does_nothing_and_rewrites_no_table(tmp_path):
    Launch().run(tmp_path)
    before = contents(tmp_path)
    again = Launch().run(tmp_path)

    assert again.ran == again.judged == []
    assert again.standings == [CellStanding(reused=8, scores_reused=8)]
    assert {**contents(tmp_path), "run.json": None} == {**before, "run.json": None}


def test_additions_run_alone_and_leave_the_published_files_as_they_are(tmp_path):
    Launch().run(tmp_path)
    before = contents(tmp_path / "outcomes")
    more = Launch(cases=numbered(9), epochs=2, evaluators={"e": "e1", "f": "f1"}).run(tmp_path)

    assert sorted(more.ran) == sorted([("m", "c8", 0)] + [("m", f"c{n}", 1) for n in range(9)])
    assert more.standings == [CellStanding(reused=8, new=10, scores_reused=8, scores_missing=8)]
    assert len(more.judged) == 8 + 2 * 10
    assert before.items() < contents(tmp_path / "outcomes").items()
    assert len(list((tmp_path / "cases").iterdir())) == 1


def test_many_small_additions_do_not_pile_up_as_files(tmp_path, monkeypatch):
    monkeypatch.setattr("evalray.store.compaction.MOST_SMALL_FILES", 3)
    Launch().run(tmp_path)
    first = contents(tmp_path / "outcomes")
    for count in range(9, 13):
        Launch(cases=numbered(count)).run(tmp_path)

    assert first.items() < contents(tmp_path / "outcomes").items()
    assert len(contents(tmp_path / "outcomes")) <= 3
    assert len(stored(tmp_path / "outcomes", "case_id")) == 12


def test_changed_work_runs_again_and_its_old_rows_are_kept_aside(tmp_path):
    Launch(models={"a": "1", "b": "1"}).run(tmp_path)
    changed = Launch(cases={**numbered(8), "c3": "edited"}, models={"a": "1", "b": "2"}).run(tmp_path)

    assert sorted(changed.ran) == [("a", "c3", 0)] + [("b", f"c{n}", 0) for n in range(8)]
    assert changed.standings == [CellStanding(reused=7, changed=1, scores_reused=7), CellStanding(changed=8)]
    old = sorted([("a", "c3")] + [("b", f"c{n}") for n in range(8)])
    assert stored(tmp_path / "superseded/outcomes", "model", "case_id") == old
    assert stored(tmp_path / "superseded/scores", "model", "case_id") == old
    assert stored(tmp_path / "superseded/spans", "model", "case_id") == sorted(old * 2)
    assert stored(tmp_path / "spans", "outcome_id") == sorted(stored(tmp_path / "outcomes", "outcome_id") * 2)


@pytest.mark.parametrize(
    "between", [{"models": {"m": "v2"}}, {"cases": numbered(2)}, {"evaluators": {"e": "e2"}}]
)
def test_undoing_a_change_revives_the_old_rows_for_free(tmp_path, between):
    Launch().run(tmp_path)
    first = stored(tmp_path / "scores", "outcome_id", "evaluator_fingerprint")
    Launch(**between).run(tmp_path)
    assert stored(tmp_path / "scores", "outcome_id", "evaluator_fingerprint") != first
    undone = Launch().run(tmp_path)

    assert undone.ran == undone.judged == []
    assert stored(tmp_path / "scores", "outcome_id", "evaluator_fingerprint") == first
    assert not set(first) & set(stored(tmp_path / "superseded/scores", "outcome_id", "evaluator_fingerprint"))


def test_pruning_deletes_superseded_rows_and_remembers_what_they_cost(tmp_path):
    Launch().run(tmp_path)
    Launch(models={"m": "v2"}).run(tmp_path)
    Launch(models={"m": "v3"}).run(tmp_path, prune=True)

    assert not (tmp_path / "superseded").exists()
    with RunWriter(Folder(tmp_path), print) as writer:
        assert writer.spent() == (3 * 8 * 7, 3 * 8 * 0.5)
    assert len(Launch().run(tmp_path).ran) == 8


def test_spending_that_left_no_row_carries_over(tmp_path):
    with RunWriter(Folder(tmp_path), print) as writer:
        Launch().begin(writer)
        writer.record_spending(900, 1.25)
    Launch().run(tmp_path, finish=False)
    with RunWriter(Folder(tmp_path), print) as writer:
        assert writer.spent() == (900, 8 * 0.5)


def test_reused_outcomes_follow_their_cases_to_new_positions(tmp_path):
    Launch(cases={"c0": "a", "c1": "b"}).run(tmp_path)
    moved = Launch(cases={"c2": "c", "c1": "b", "c0": "a"}).run(tmp_path)

    assert moved.ran == [("m", "c2", 0)]
    assert stored(tmp_path / "outcomes", "position", "case_id") == [(0, "c2"), (1, "c1"), (2, "c0")]


def test_errors_are_retried_once_a_launch_unless_they_killed_their_process(tmp_path):
    failing = {"c1": "ValueError", "c2": KILLED}
    first = Launch(failing=failing).run(tmp_path)
    assert (len(first.ran), len(first.judged)) == (8, 8)
    assert Launch().run(tmp_path, asking={"retry_errors": False}).ran == []
    second = Launch().run(tmp_path)

    assert (second.ran, second.judged) == ([("m", "c1", 0)], [("c1", "e")])
    assert second.standings == [CellStanding(reused=7, retried=1, scores_reused=7)]
    assert stored(tmp_path / "outcomes", "case_id", "status")[1:3] == [("c1", "ok"), ("c2", "error")]
    assert stored(tmp_path / "superseded/outcomes", "case_id", "status") == [("c1", "error")]


def test_failed_judgements_are_retried_without_any_task(tmp_path):
    Launch(misjudged={"c1": "Timeout", "c4": "Timeout", "c5": KILLED}).run(tmp_path)
    second = Launch().run(tmp_path)

    assert (second.ran, sorted(second.judged)) == ([], [("c1", "e"), ("c4", "e")])
    assert stored(tmp_path / "scores", "status") == [("error",)] + [("scored",)] * 7


def test_scoring_alone_covers_failed_outcomes_and_only_the_named_evaluators(tmp_path):
    Launch(failing={"c1": "ValueError"}, evaluators={}).run(tmp_path)
    assert stored(tmp_path / "scores", "status") == [] != list((tmp_path / "scores").iterdir())
    scoring = Launch(cases=numbered(9), evaluators={"e": "1", "f": "1"})
    scoring.run(tmp_path, asking={"tasks": False, "wanted": {("t", "m", ""): ["f"]}})

    assert (scoring.ran, sorted(scoring.judged)) == ([], [(f"c{n}", "f") for n in range(8)])


def test_a_sample_is_the_same_each_time_and_the_same_in_every_cell(tmp_path):
    plan = {"cases": numbered(20), "models": {"a": "1", "b": "1"}, "commit_rows": 5}
    Launch(**plan, evaluators={}).run(tmp_path)

    def sampled(**asking):
        return Launch(**plan).run(tmp_path, asking={"tasks": False, **asking})

    first = sampled(sample=6)
    assert (len(first.judged), len(set(first.judged))) == (6, 3)
    assert [each.scores_missing for each in first.standings] == [20, 20]
    assert sampled(sample=6).judged == []
    assert len(sampled(sample=10).judged) == 4
    assert sampled(sample=10, seed=1).judged != []


def test_a_rerun_survives_an_interruption_and_spares_cells_that_it_did_not_name(tmp_path):
    both = {"a": "1", "b": "1"}
    Launch(models=both).run(tmp_path)
    interrupted = Launch(models={"a": "1"})
    with RunWriter(Folder(tmp_path), print) as writer:
        interrupted.begin(writer, rerun_tasks=True)
        interrupted.do_tasks(writer, writer.pending().tasks[:1])
    assert read_record(Folder(tmp_path)).status == "unfinished"

    assert Launch(models=both).run(tmp_path).ran == [("a", "c5", 0), ("a", "c6", 0), ("a", "c7", 0)]


def test_rerunning_an_evaluator_leaves_tasks_and_other_evaluators_alone(tmp_path):
    both = {"e": "1", "f": "1"}
    Launch(evaluators=both).run(tmp_path)
    again = Launch(evaluators=both).run(tmp_path, rerun_evaluators={("t", "m", ""): ["f"]})

    assert (again.ran, {name for _, name in again.judged}) == ([], {"f"})
    assert stored(tmp_path / "scores", "evaluator", "launch") == [("e", 1)] * 8 + [("f", 2)] * 8


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "mine"}, "holds notes.txt and no run.json"),
        ({"cases/mine.csv": "a,b"}, "holds cases and no run.json"),
        ({"lease/flat.pdf": "mine"}, "holds lease and no run.json"),
        ({"run.json": "[1]"}, "not written by evalray"),
        ({"run.json": '{"format_'}, "not valid JSON"),
        ({"run.json": json.dumps({"format_version": 3, "cells": "new"})}, "version 3.*Upgrade evalray"),
    ],
)
def test_a_folder_that_cannot_be_continued_is_refused_and_left_as_it_was(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        Launch().run(tmp_path)
    assert contents(tmp_path) == {name: text.encode() for name, text in files.items()}


def test_a_file_is_no_run_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(UsageError, match="is a file"):
        Launch().run(tmp_path / "out")
    with pytest.raises(UsageError, match="is not a run"):
        read_record(Folder(tmp_path / "out"))
