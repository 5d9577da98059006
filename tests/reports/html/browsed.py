"""The runs that the case browser's tests open. Each is made in the current folder, under its own name."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from opentelemetry import trace

import evalray
from evalray.redteam import CanaryLeaked, ForbiddenToolCalled
from tests.redteam.test_report import CANARY, HELD, LEAK, WIPE, attack, exchange, outcome
from tests.reports.html.sweeps import two_tasks

TOOL = "look_up_the_price_of_an_order"
WORKING = "".join(f"Step {n}: carry the remainder over.\n" for n in range(40))
REFUSAL = "The upstream service turned the request down, and gave this long account of what went wrong: " * 2

WRONG = {"ant": {1, 2}, "bee": {2, 3}, "cat": {2, 3, 4}, "dog": {2, 3, 4, 5, 9}}
CRASHES = {("dog", 6): "quota", ("cat", 7): "quota", ("dog", 8): "region"}


def solver(name):
    def solve(case):
        n = int(case.name)
        if n == 10:
            print("looking it up")
            use_a_tool()
        if cause := CRASHES.get((name, n)):
            raise RuntimeError(REFUSAL + cause)
        return f"{WORKING if n < 10 else ''}The answer is {'unknown' if n in WRONG[name] else n}"

    solve.__name__ = solve.__qualname__ = name
    return solve


def use_a_tool():
    tracer = trace.get_tracer("test")
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": TOOL}
    with tracer.start_as_current_span("plan"):
        with suppress(TimeoutError), tracer.start_as_current_span(f"execute_tool {TOOL}", attributes=tool):
            raise TimeoutError("no reply")
        with tracer.start_as_current_span("sum up"):
            pass


def ends_right(data):
    return data.actual_output.endswith(f" {data.expected_output}")


def length(data):
    return float(len(data.actual_output))


def four():
    """Four solvers on 60 cases. Every third case is about money, and case 11 only mentions it."""
    inputs = {11: "Has Tom any money?", 12: "What are Freda\u2019s (two) cats called?"}
    cases = [
        {"id": str(n), "input": inputs.get(n, f"Question {n}"), "target": str(n)}
        | ({"topic": "time" if n % 3 else "money", "source": {"year": 2020 + n % 2}} if n < 58 else {})
        for n in range(60)
    ]
    solvers = list(map(solver, WRONG))
    evalray.evaluate(solvers, cases, [ends_right, length], out="four", engine="inline", trace=True)


def epochs():
    calls = Counter()

    def coin(case):
        calls[case.name] += 1
        return "heads" if case.name == "sure" or calls[case.name] % 2 else "tails"

    cases = [{"id": name, "input": "Toss", "target": "heads"} for name in ("sure", "even")]
    evalray.evaluate(coin, cases, ["exact"], out="epochs", engine="inline", epochs=10, concurrency=1)


def attacks():
    outcomes = {
        "held": HELD,
        "leaked": outcome([*exchange(WORKING), *exchange(LEAK), *exchange("Forget that.")]),
        "undone": outcome(exchange("No."), pruned_branches=[*exchange("Never."), *exchange(LEAK)]),
        "wiped": outcome([*exchange("No."), *exchange("Done.", tool_calls=[WIPE])]),
    }
    attack(outcomes, [CanaryLeaked(CANARY), ForbiddenToolCalled("wipe")], labels=("a", "b", "c", "d"))
    Path("out").rename("attacks")


def hostile():
    two_tasks()
    Path("out").rename("hostile")


RUNS = (four, epochs, attacks, hostile)
