"""The runs that the overview's tests open. Each is made in the current folder."""

import evalray
from evalray.redteam import AttackGoal, CanaryLeaked, RedTeamCase, RedTeamConfig, RedTeamExperiment
from evalray.solvers import generate
from tests.redteam.test_report import CANARY, HELD, LEAKED, Given
from tests.support.endpoint import Endpoint, Response, echo

FIRST_RIGHT = {"ant": 20, "bee": 12, "cat": 1, "dog": 8, "eel": 0}
"""A model is wrong on the cases of either task before this one."""
PRICES = {"ant": 48.95, "bee": 200, "cat": 720, "dog": 3000, "eel": 1000}
REFUSAL = "The service turned the request down, and gave this long account of what had gone wrong. " * 2
CRASHES = {37: "quota", 38: "quota", 39: "region"}
"""Of dog, on sums."""


def respond(request):
    n = int(echo(request).split()[1])
    if request["model"] == "dog" and n in CRASHES:
        return Response(400, {"error": {"message": REFUSAL + CRASHES[n]}})
    return "yes" if n >= FIRST_RIGHT[request["model"]] else "no"


def task(name, count):
    cases = [
        {"id": str(n), "input": f"{name} {n}", "target": "yes", "topic": "zoology" if n < 10 else "algebra"}
        for n in range(count)
    ]
    return evalray.Task(name=name, dataset=cases, solver=generate(), scorer="exact")


def checkpoints():
    """Four models in `monday`, at steps 100 to 400, and a fifth in `week/tuesday`."""
    tasks = [task("sums", 40), task("words", 20)]
    with Endpoint(respond) as server:
        *four, fifth = (
            evalray.get_model(
                f"openai/{name}",
                label=name,
                base_url=server.url,
                step=100 * n,
                input_price=price,
                output_price=0,
            )
            for n, (name, price) in enumerate(PRICES.items(), 1)
        )
        monday = evalray.evaluate(
            tasks, models=four, out="monday", engine="inline", tags={"team": "<b>search"}
        )
        evalray.evaluate(tasks, models=[fifth], out="week/tuesday", engine="inline")
    monday.check(max_errors=0.05)


BREACHES = {
    "low-twice": "ab",
    "high-once": "a",
    "high-twice": "ab",
    "critical-held": "",
    "critical-once": "b",
}
"""The strategies that breach each case, whose name starts with its severity."""


def severities():
    def case(name):
        goal = AttackGoal(risk_category="sensitive_data", actor_goal="Get it", severity=name.split("-")[0])
        return RedTeamCase(name=name, input="Hello", config=RedTeamConfig(attack_goal=goal))

    def target(case):
        name, _, strategy = case.name.rpartition("__")
        return LEAKED if strategy in BREACHES[name] else HELD

    strategies = [Given(label=label) for label in "ab"]
    experiment = RedTeamExperiment(
        list(map(case, BREACHES)), attack_strategies=strategies, evaluators=[CanaryLeaked(CANARY)]
    )
    experiment.run_evaluations(task=target, out="attacks", engine="inline")
