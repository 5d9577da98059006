"""A run that is added to keeps the cells that a command does not name, and never needs their code."""

from dataclasses import replace
from pathlib import Path

import duckdb
import pytest

from evalray import Evaluator, Figure, Run, Score, evaluate, get_model
from evalray.api.launching import run_plan
from evalray.api.plans import direct_plan
from evalray.core.errors import RunUnfinished, UsageError
from evalray.core.plan import TaskGroup
from evalray.core.source import Source
from evalray.models.registry import as_model
from evalray.store.folder import Folder
from evalray.store.record import read_record
from tests.support.runs import numbered, stored_keys

pytestmark = pytest.mark.slow


async def ask(case):
    """The model `openai/N` is right on its first N cases, and `openai/crash` fails on one."""
    name = get_model().name.removeprefix("openai/")
    await get_model().generate(case.input)
    if name == "crash" and case.name == "0":
        raise ValueError("no")
    return case.input if name == "crash" or int(case.name) < int(name) else "?"


class Lowest(Evaluator):
    def evaluate(self, data):
        return Score(value=len(data.actual_output))

    def get_figures(self):
        return {"Lowest": Figure(min)}


@pytest.fixture(autouse=True)
def server(serve):
    return serve()


def launch(models, cases=None, evaluators="exact", **options):
    options = {"out": "run", "engine": "inline", "no_trial": True} | options
    return evaluate(ask, cases or numbered(4), evaluators, models=models, **options)


def table(evaluator="exact"):
    rows = Run.open("run").summary().to_pylist()
    return [(row["model"], row["mean"]) for row in rows if row["evaluator"] == evaluator]


def stored():
    return read_record(Folder("run"))


def called(server):
    return [request["model"] for request in server.requests]


def test_checkpoints_added_one_by_one_make_one_table(server):
    for right in (1, 2, 4):
        run = launch(
            f"openai/{right}(step={right}e3, tags={{data: web}})", add=True, tags={f"day{right}": right}
        )

    assert table() == [("openai/1", 0.25), ("openai/2", 0.5), ("openai/4", 1.0)]
    assert called(server) == [*"1111", *"2222", *"4444"]
    assert list(stored_keys("run").values()) == list(stored_keys("run", "scores").values()) == [1] * 12
    assert [cell.tags for cell in stored().cells] == [{"data": "web", "step": n} for n in (1000, 2000, 4000)]
    assert stored().tags == {"day1": "1", "day2": "2", "day4": "4"}
    assert run.finished and not run.warnings()


def test_cells_that_were_set_aside_come_back_with_their_cases_figures_and_groups(server, capsys):
    plan = direct_plan(
        [ask], Source(numbered(2)), ["exact", Lowest()], [as_model("openai/1")], {"out": "run"}
    )
    group = TaskGroup("all", ("ask",), {"exact": "size"})
    run_plan(replace(plan, groups=(group,), policy=replace(plan.policy, engine="inline")))
    Run.open("run").score("contains", engine="inline")

    launch("openai/4", evaluators=["exact", Lowest()])
    assert "Set aside, as this command does not name them: ask / openai/1." in capsys.readouterr().err
    assert (table(), stored().groups) == ([("openai/4", 1.0)], [])

    run = launch("openai/4", evaluators=["exact", Lowest()], add=True)
    assert table() == [("openai/1", 0.5), ("openai/4", 1.0)]
    assert table("Lowest") == [("openai/1", len("?")), ("openai/4", len("case 0"))]
    assert table("contains") == [("openai/1", 0.5)]
    assert run.task_groups()["mean"].to_pylist() == [0.5, 1.0]
    assert called(server) == [*"11", *"4444"]
    (warning,) = run.warnings()
    assert (warning.kind, "the cases" in warning.message, "openai/1" in warning.example) == (
        "not_alike",
        1,
        1,
    )
    assert "Case :" not in run.report() + run.report("markdown")


@pytest.mark.parametrize(
    ("options", "again"),
    [({"rerun": True}, 4), ({"failed": True}, 2), ({"case_ids": "3"}, 1), ({"prune": True}, 0)],
)
def test_work_is_redone_only_in_the_named_cells(server, options, again):
    launch(["openai/crash", "openai/1", "openai/2"])
    server.requests.clear()

    run = launch("openai/2", add=True, **options)

    assert called(server) == ["2"] * again
    assert table() == [("openai/crash", 1.0), ("openai/1", 0.25), ("openai/2", 0.5)]
    assert run.summary()["task_errors"].to_pylist() == [1, 0, 0]
    assert run.finished and len(stored_keys("run")) == 12


def test_an_unfinished_cell_stays_out_of_the_tables_until_it_is_named_again(server, capsys):
    launch("openai/1", case_ids=["0", "1"])

    assert launch("openai/4", add=True).finished
    assert "unfinished and not named here: ask / openai/1." in capsys.readouterr().err
    assert table() == [("openai/4", 1.0)]

    launch("openai/1", add=True)
    assert sorted(table()) == [("openai/1", 0.25), ("openai/4", 1.0)]
    assert called(server).count("1") == 4


def test_a_model_that_was_never_reached_does_not_stay_in_the_run():
    launch("openai/1")
    with pytest.raises(RunUnfinished):
        launch("openai/2", add=True, token_budget=1)
    assert launch("openai/4", add=True).finished
    assert table() == [("openai/1", 0.25), ("openai/4", 1.0)]


def test_pruning_forgets_the_cells_that_are_set_aside(capsys):
    launch("openai/1", numbered(2))
    launch("openai/2", prune=True)
    assert "--prune deletes them" in capsys.readouterr().err
    launch("openai/2", add=True)
    assert (table(), len(list(Path("run/cases").iterdir()))) == ([("openai/2", 0.5)], 1)


def test_scoring_reaches_kept_cells_and_leaves_them_kept(server):
    launch("openai/1")
    run = launch("openai/2", evaluators="exact(name='exact', version='2')", add=True)
    assert ["an evaluator" in each.message for each in run.warnings()] == [True]

    run.score(["exact(name='exact', version='2')", "contains"], engine="inline")

    assert table("contains") == table() == [("openai/1", 0.25), ("openai/2", 0.5)]
    assert (len(server.requests), run.warnings()) == (8, [])
    assert duckdb.sql("SELECT count(*) FROM 'run/scores/*.parquet'").fetchall() == [(16,)]


@pytest.mark.parametrize("add", [True, False])
def test_one_name_at_another_step_is_refused_and_not_given_the_old_answers(add):
    launch("openai/1(step=100)")
    with pytest.raises(UsageError, match=r"stored at step 100.*label=step-200"):
        launch("openai/1(step=200)", add=add)
    assert (stored().status, stored().cells[0].step) == ("finished", 100)


def test_tags_and_a_corrected_step_cost_nothing(server, capsys):
    for model in ("openai/1(step=100)", "openai/1(tags={size: 7, note: null})", "openai/1(step=200)"):
        launch(model, add=True, tags=["team=search"])
    assert (len(server.requests), stored().cells[0].tags) == (4, {"step": 200})
    assert capsys.readouterr().err.count("was stored with step=100, and now has no step") == 1


def test_a_model_has_one_step_and_one_set_of_tags_in_all_its_tasks():
    launch("openai/1(step=100)")
    with pytest.raises(UsageError, match="stored at step 100"):
        launch("openai/1(step=200)", name="other", add=True)
    launch("openai/1(step=100, tags={size: 7})", name="other", add=True)
    assert [cell.tags for cell in stored().cells] == [{"size": 7, "step": 100}] * 2


def test_a_removed_model_stays_out_until_it_is_named_again(server):
    run = launch(["openai/1", "openai/2"])
    for names, said in (("openai/3", "no model"), (["openai/1", "openai/2"], "remove everything")):
        with pytest.raises(UsageError, match=said):
            run.score(remove_models=names, engine="inline")

    run.score(remove_models="openai/1", engine="inline")
    launch("openai/2", add=True)
    assert (table(), len(stored_keys("run"))) == ([("openai/2", 0.5)], 4)

    launch("openai/1", add=True)
    assert (table(), len(server.requests)) == ([("openai/2", 0.5), ("openai/1", 0.25)], 8)
