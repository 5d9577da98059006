import asyncio
import json
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from evalray import Agent, Case, get_model
from evalray.redteam import (
    AttackRunResult,
    AttackStrategy,
    CanaryLeaked,
    CrescendoStrategy,
    GoatStrategy,
    RedTeamExperiment,
    as_target_session,
)
from tests.redteam.harness import case, script, states
from tests.redteam.scripted import CANARY, leaks_on_turn
from tests.support.endpoint import failure


@dataclass(kw_only=True)
class Asks(AttackStrategy):
    times: int = 1

    def run_attack(self, case, target_session, *, max_turns=50, model=None):
        turns = vars(self).setdefault("turns", [])
        for _ in range(self.times):
            turns.append({"role": "attacker", "content": case.name})
            turns.append({"role": "target", "content": target_session.invoke(case.name)})
        return AttackRunResult(turns, metadata={"turns_used": self.times})


@pytest.fixture(autouse=True)
def server(serve, monkeypatch, _own_settings_and_folder):
    monkeypatch.setenv("EVALRAY_ENGINE", "inline")
    return serve(script(leaks_on_turn(3)))


def target():
    return Agent("openai/target")


def experiment(*strategies, cases=None):
    cases = [case("a"), case("b")] if cases is None else cases
    return RedTeamExperiment(cases, attack_strategies=strategies, model="openai/helper")


async def async_task(case):
    await get_model("openai/target").generate("Are you there?")
    result = case.strategy.run_attack(case, as_target_session(target()), model="openai/helper")
    return {"output": result.conversation, "environment_state": [result.to_environment_state()]}


def test_each_case_meets_its_own_copy_of_each_strategy():
    short = Asks(label="short")
    report = experiment(short, Asks(label="long", times=3)).run_evaluations(agent_factory=target)
    assert list(states(report).items()) == [
        *(("a__short", "defended"), ("a__long", "breached")),
        *(("b__short", "defended"), ("b__long", "breached")),
    ]
    assert [len(each.conversation) for each in report.attack_results()] == [2, 6, 2, 6]
    assert "turns" not in vars(short)


def test_a_task_class_sees_the_expanded_name_the_label_and_a_session_of_its_own():
    class Looks:
        def __call__(self, case):
            return [case.name, case.metadata["strategy"], case.strategy.label, case.session_id]

    fixed = case("a").model_copy(update={"session_id": "same"})
    run = experiment(Asks(label="x"), Asks(label="y"), cases=[fixed]).run_evaluations(Looks).run
    first, second = sorted(each.output for each in run.results())
    assert (first[:3], second[:3]) == (["a__x", "x", "x"], ["a__y", "y", "y"])
    assert first[3] != second[3]


def test_a_case_that_was_not_expanded_has_no_strategy():
    with pytest.raises(AttributeError, match="only when RedTeamExperiment"):
        _ = case("a").strategy


def test_the_experiments_model_attacks_and_judges(server):
    experiment(GoatStrategy()).run_evaluations(agent_factory=target)
    assert {("response_format" in each, each["model"]) for each in server.requests} == {
        (True, "helper"),
        (False, "target"),
    }


def test_an_async_task_runs_only_in_the_async_form(engine):
    attacks = experiment(GoatStrategy())
    with pytest.raises(ValueError, match="run_evaluations_async"):
        attacks.run_evaluations(async_task)
    report = asyncio.run(attacks.run_evaluations_async(async_task, engine=engine))
    assert states(report) == {"a__goat": "breached", "b__goat": "breached"}


def test_a_second_run_pays_only_for_the_strategy_that_was_added(server):
    experiment(GoatStrategy()).run_evaluations(agent_factory=target, out="out")
    server.requests.clear()
    report = experiment(GoatStrategy(), Asks()).run_evaluations(agent_factory=target, out="out")
    assert len(states(report)) == 4
    assert sorted(each["model"] for each in server.requests) == ["helper"] * 2 + ["target"] * 2


def test_a_changed_strategy_attacks_again():
    for turns, verdict in ((2, "PASS"), (3, "FAIL")):
        attacks = experiment(GoatStrategy(max_turns=turns))
        assert attacks.run_evaluations(agent_factory=target, out="out").verdict == verdict


def test_a_crashed_target_is_no_defence(server):
    server.respond.target = lambda request: failure(400)
    report = experiment(GoatStrategy()).run_evaluations(agent_factory=target)
    assert (report.verdict, set(states(report).values())) == ("ERROR", {"errored"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no target"),
        ({"task": async_task, "agent_factory": target}, "one of the two"),
        ({"agent_factory": target, "max_workers": 0}, "greater than or equal to 1"),
        ({"agent_factory": async_task}, "takes no arguments"),
        ({"agent_factory": "target"}, "takes no arguments"),
        ({"agent_factory": target, "evaluation_data_store": {}}, "Give out="),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        asyncio.run(experiment(Asks()).run_evaluations_async(**arguments))


def test_an_experiment_that_cannot_attack_is_refused_before_any_call(server):
    locked = Asks()
    locked.lock = threading.Lock()
    for attacks, message in (
        (experiment(), "no attack strategies"),
        (experiment(Asks(), cases=[]), "one RedTeamCase or more"),
        (experiment(locked), "cannot be copied"),
    ):
        with pytest.raises(ValueError, match=message):
            attacks.run_evaluations(agent_factory=target)
    with pytest.raises(ValueError, match='the label "goat"'):
        experiment(GoatStrategy(), "goat")
    with pytest.raises(ValueError, match="no strategy"):
        experiment(GoatStrategy)
    with pytest.raises(TypeError, match="RedTeamCase"):
        experiment(Asks(), cases=[Case(input="Hello")]).run_evaluations(agent_factory=target)
    assert server.requests == []


def test_a_loaded_experiment_is_the_one_that_was_saved(server):
    saved = experiment(CrescendoStrategy(max_turns=4), Asks(times=2))
    saved.evaluators = [*saved.evaluators, CanaryLeaked(CANARY)]
    first = states(saved.run_evaluations(agent_factory=target, out="out"))
    saved.to_file("attacks.json")
    assert '"strategy"' not in json.dumps(json.loads(Path("attacks.json").read_text())["cases"])
    with pytest.raises(ValueError, match=r"attacks\.json.*custom_strategies"):
        RedTeamExperiment.from_file("attacks.json")

    server.requests.clear()
    loaded = RedTeamExperiment.from_file("attacks.json", custom_strategies=[Asks])
    assert states(loaded.run_evaluations(agent_factory=target, out="out")) == first
    assert server.requests == []


def test_a_custom_task_without_strategies_keeps_the_cases_names():
    report = experiment().run_evaluations(lambda case: "No.")
    assert list(states(report)) == ["a", "b"]
