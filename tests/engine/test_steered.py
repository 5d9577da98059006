"""A steered run follows its order, stops where it is told to, and is then a finished run."""

import asyncio
import os
import signal
import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace

import duckdb
import pytest

from evalray import Run, get_model
from evalray.api.plans import direct_plan
from evalray.core.errors import Interrupted, RunUnfinished, UsageError
from evalray.core.options import RunOptions
from evalray.core.source import Source
from evalray.engine.driver import execute
from evalray.engine.steered import run as steered_run
from evalray.models.registry import as_model
from evalray.store.folder import Folder
from evalray.store.record import read_record
from tests.support.runs import calls, note_call, numbered, slow_on_ray, stored_keys, write_cases
from tests.support.steering import Scripted, order

CAP = 4
# Six caps of rows may be started beyond the complete prefix, and a unit that has begun is dealt out whole.
AHEAD = 6 * CAP + 12


class Notes(list):
    note = list.append

    def update(self, progress):
        pass


def launch(steering, models="ab", cases=300, evaluators=("exact",), fails=(), cells=None, **options):
    log = os.path.abspath("calls.log")

    async def answer(case):
        name = get_model().name.removeprefix("openai/")
        note_call(f"{name} {case.name}", log)
        if name in fails or int(case.name) in fails:
            raise ValueError("no")
        return case.input

    source = Source(write_cases("cases.jsonl", numbered(cases)))
    options = {"out": "run", "engine": "inline", "no_trial": True, "concurrency": CAP} | options
    clients = [as_model(f"openai/{name}") for name in models]
    plan = direct_plan([answer], source, evaluators, clients, RunOptions(**options))
    if cells:
        plan = replace(plan, cells=tuple(map(cells, plan.cells)))
    execute(plan, notes := Notes(), steering=steering)
    return notes


def stops(**prefixes):
    return {f"openai/{name}": prefix for name, prefix in prefixes.items()}


def called(model):
    """Positions, in the order of their calls."""
    with open("calls.log") as lines:
        return [int(case) for name, case in map(str.split, lines) if name == model]


def record():
    return read_record(Folder("run"))


@pytest.fixture(autouse=True)
def server(serve):
    return serve()


@slow_on_ray
def test_each_cell_runs_a_prefix_of_the_order_and_little_more(engine):
    notes = launch(Scripted(stops(a=10, b=40)), engine=engine)

    for model, prefix in (("a", 10), ("b", 40)):
        assert set(order(300)[:prefix]) <= set(called(model)) <= set(order(300)[: prefix + AHEAD])
    stored = record()
    assert (stored.status, stored.stopping.evaluators) == ("finished", ["exact"])
    assert {each.model: each.draws for each in stored.stopping.cells} == stops(a=10, b=40)
    assert stored_keys("run").total() == stored_keys("run", "scores").total() == calls().total()
    assert not os.path.exists("run/parts") and len(os.listdir("run/cases")) == 1
    assert "answer / openai/a stops after 10 of 300 cases." in notes


@pytest.mark.slow
def test_a_settled_run_makes_no_more_calls_until_it_is_run_without_a_steering():
    launch(Scripted(stops(a=10, b=20)))
    paid, decided = calls(), record().stopping

    launch(Scripted(stops(a=10, b=20)))
    assert (calls(), record().stopping, record().status) == (paid, decided, "finished")

    launch(None)
    assert calls() == Counter(f"{model} {n}" for model in "ab" for n in range(300))
    assert (record().stopping, record().status) == (None, "finished")
    assert [entry["scored"] for entry in Run.open("run").summary().to_pylist()] == [300, 300]


@pytest.mark.slow
def test_a_stricter_rule_goes_on_from_the_stored_rows():
    launch(Scripted(stops(a=10, b=10)))
    launch(Scripted(stops(a=10, b=90)))

    assert set(calls().values()) == {1} and len(called("a")) <= 10 + AHEAD
    assert set(order(300)[:90]) <= set(called("b"))


@pytest.mark.slow
def test_a_case_runs_with_all_its_epochs():
    launch(Scripted(stops(a=10)), models="a", epochs=3)

    keys = stored_keys("run")
    assert all(keys["answer", "openai/a", "", str(n), e] == 1 for n in order(300)[:10] for e in range(3))
    assert keys.total() <= 3 * 10 + AHEAD


@pytest.mark.slow
@slow_on_ray
def test_a_slow_judge_that_decides_holds_the_tasks_back(engine):
    async def judge(output, expected):
        await asyncio.sleep(0.05)
        return output == expected

    launch(Scripted(stops(a=20), needs=["judge"]), models="a", evaluators=["exact", judge], engine=engine)

    assert 20 <= calls().total() <= 20 + AHEAD
    assert stored_keys("run", "scores").total() == 2 * calls().total()


@pytest.mark.slow
def test_a_failed_case_is_told_and_only_it_is_tried_again():
    failing = order(300)[3]
    launch(steering := Scripted(stops(a=30)), models="a", fails=(failing,), retries=0)
    assert (failing, 0, "exact") in steering.values["answer", "openai/a", ""]
    paid = calls()

    launch(Scripted(stops(a=30)), models="a", fails=(failing,), retries=0)

    assert calls() - paid == {f"a {failing}": 1} and record().status == "finished"


@pytest.mark.slow
def test_a_cell_that_cannot_run_stops_the_others_spending():
    with pytest.raises(RunUnfinished, match="failed alike"):
        launch(Scripted({}), fails=("a",), retries=0)

    assert len(called("b")) < 150 and record().stopping.decision is None


@pytest.mark.slow
def test_a_kept_cell_takes_part_with_its_stored_scores():
    launch(None, models="a")
    launch(steering := Scripted(stops(a=20, b=20)), models="b", add=True)

    assert len(steering.values["answer", "openai/a", ""]) == len(called("a")) == 300
    assert 20 <= len(called("b")) <= 20 + AHEAD
    assert [cell.kept for cell in record().cells] == [True, False] and record().status == "finished"


@pytest.mark.slow
def test_cells_that_cannot_run_together_take_few_long_turns(monkeypatch):
    monkeypatch.setattr(steered_run, "_FIRST_TURN", 20)

    def apart(cell):
        return replace(cell, resources={"memory": 1000} if "a" in cell.key[1][-1] else {})

    launch(Scripted(stops(a=50, b=100)), cases=600, cells=apart)

    with open("calls.log") as lines:
        models = [line[0] for line in lines]
    assert models[:60] == ["a"] * 20 + ["b"] * 20 + ["a"] * 20
    assert set(order(600)[:50]) <= set(called("a")) <= set(order(600)[:60])
    assert set(order(600)[:100]) <= set(called("b")) <= set(order(600)[: 100 + AHEAD])


def test_a_steering_that_fails_stops_the_run_with_its_error():
    class Broken(Scripted):
        def tell(self, scores):
            raise UsageError("A score is out of range.")

    with pytest.raises(UsageError, match="out of range"):
        launch(Broken({}))

    assert calls().total() <= 2 * AHEAD and record().status == "unfinished"


def test_chosen_cases_are_refused_before_any_call():
    with pytest.raises(UsageError, match="--case"):
        launch(Scripted({}), case_ids=["1"])

    assert not calls()


def test_a_termination_during_a_query_is_a_clean_stop():
    class Querying(Scripted):
        def begin(self, folder, record):
            with closing(duckdb.connect(config={"threads": 1})) as db:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
                db.execute("SELECT sum(hash(n)) FROM range(1_000_000_000) t(n)")

    with pytest.raises(Interrupted):
        launch(Querying({}))
